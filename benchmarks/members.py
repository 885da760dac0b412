"""What a fit does with new rows, from arrays and from frames, against scikit-learn."""

from functools import cache, partial

import numpy as np

from benchmarks.gaussian import clusters
from benchmarks.harness import Case

SIZES = {"small": (500, 6, 4), "middle": (20_000, 6, 4), "large": (300_000, 16, 8)}
# Ours, scikit-learn's, and a summary of the result that shows the work to be equal.
CALLS = {
    "predict": ("predict", "predict", lambda labels: np.bincount(labels).max() / len(labels)),
    "density": ("log_density", "score_samples", np.mean),
    "sample": (
        "sample",
        "sample",
        lambda rows: np.std(np.asarray(rows[0] if isinstance(rows, tuple) else rows)),
    ),
}


def on_new_rows(rng, model, call, shape, as_frame=False):
    x, k = clusters(rng, *shape, spread=4), shape[2]
    if as_frame:
        import pandas as pd

        x = pd.DataFrame(x).add_prefix("x")

    @cache
    def ours():
        import probclust as pc

        return pc.fit(getattr(pc, model)(k), x[:5000])

    @cache
    def scikit_learn():
        from sklearn.cluster import KMeans
        from sklearn.mixture import GaussianMixture

        return (KMeans if model == "KMeans" else GaussianMixture)(k, n_init=5, random_state=0).fit(x[:5000])

    def job(fitted, method):
        return partial(summary, getattr(fitted(), method)(len(x) if call == "sample" else x))

    *methods, summary = CALLS[call]
    jobs = {
        "probclust": partial(job, ours, methods[0]),
        "scikit-learn": partial(job, scikit_learn, methods[1]),
    }
    return f"{model}.{methods[0]}, {len(x)} x {shape[1]}{' frame' * as_frame}, k = {k}", jobs


def case(name, *arguments, **options):
    return Case(f"new-{name}", lambda rng: on_new_rows(rng, *arguments, **options), 2, repeats=20, cold=False)


CASES = [
    *(case(f"{call}-{size}", "GMM", call, shape) for call in CALLS for size, shape in SIZES.items()),
    *(case(f"nearest-{size}", "KMeans", "predict", shape) for size, shape in SIZES.items()),
    *(case(f"frame-{size}", "GMM", "predict", SIZES[size], as_frame=True) for size in ("small", "large")),
]
