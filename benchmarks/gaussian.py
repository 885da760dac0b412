"""Gaussian mixtures and k-means against scikit-learn, gmmx and faiss."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Case, fresh_size

ITERATIONS = 20
GMM_SHAPES = [(524288, 3, 8), (131072, 16, 16), (32768, 64, 16)]
KMEANS_SHAPES = [(1048576, 3, 16), (262144, 32, 32), (65536, 128, 256)]
FAITHFUL = Path(__file__).resolve().parents[2] / "shared/reference/gaussian/faithful.csv"
COVARIANCES = ["full", "tied", "diag", "spherical"]


def clusters(rng, rows, d, k, dtype=np.float64, spread=2.0):
    """Unit-variance clusters around centres from N(0, spread²)."""
    n = fresh_size(rng, rows)
    x = rng.standard_normal((n, d), dtype)
    centres = rng.normal(0, spread, (k, d)).astype(dtype)
    for part in np.array_split(x, 100):
        part += centres[rng.integers(k, size=len(part))]
    return x


def start(x, k):
    """A poor start that keeps every tool busy: each row goes to the nearest of the first k."""
    nearest = [
        (part @ x[:k].T - (x[:k] ** 2).sum(axis=1) / 2).argmax(axis=1) for part in np.array_split(x, 100)
    ]
    return np.concatenate(nearest)


def first_step(x, labels, k, covariance):
    """The parameters that the first M-step makes of the labels, for the tools that start from parameters."""
    groups = [x[labels == label].astype(float) for label in range(k)]
    weights = np.array([len(group) for group in groups]) / len(x)
    full = np.array([np.cov(group.T, bias=True) for group in groups])
    variances = np.diagonal(full, axis1=1, axis2=2)
    covariances = {
        "full": full,
        "tied": np.tensordot(weights, full, 1),
        "diag": variances,
        "spherical": variances.mean(axis=1),
    }
    return weights, np.array([group.mean(axis=0) for group in groups]), covariances[covariance]


def fixed_iterations(make_model, x, labels):
    import probclust as pc

    fit = pc.fit(make_model(pc), x, pc.EM(tol=0, max_iter=ITERATIONS + 1), init=labels)
    assert len(fit.labels) == len(x)
    return lambda: (-fit.inertia if hasattr(fit, "inertia") else fit.log_likelihood) / len(x)


def gmm(rng, shape, covariance, dtype):
    rows, d, k = shape
    x = clusters(rng, rows, d, k, dtype, spread=4 / np.sqrt(d))
    labels = start(x, k)
    while np.bincount(labels, minlength=k).min() < 4 * d:
        labels = start(x := rng.permutation(x), k)
    weights, means, covariances = first_step(x, labels, k, covariance)

    def scikit_learn():
        from sklearn.mixture import GaussianMixture

        model = GaussianMixture(
            k,
            covariance_type=covariance,
            tol=0,
            reg_covar=0,
            max_iter=ITERATIONS,
            init_params="random_from_data",
            weights_init=weights,
            means_init=means,
            precisions_init=np.linalg.inv(covariances) if covariance in ("full", "tied") else 1 / covariances,
        )
        model.fit_predict(x)
        return lambda: model.score(x)

    def gmmx():
        import gmmx

        model = gmmx.GaussianMixtureModelJax.from_squeezed(
            means.astype(dtype), covariances.astype(dtype), weights.astype(dtype)
        )
        model = gmmx.EMFitter(max_iter=ITERATIONS, tol=0, reg_covar=0).fit(x, model).gmm
        np.asarray(model.predict(x))
        return lambda: model.score(x)

    ours = partial(fixed_iterations, lambda pc: pc.GMM(k, covariance), x, labels)
    peer = {"gmmx": gmmx} if dtype == np.float32 else {"scikit-learn": scikit_learn}
    return f"{len(x)} x {d}, k = {k}", {"probclust": ours} | peer


def kmeans(rng, shape, spread):
    rows, d, k = shape
    x = clusters(rng, rows, d, k, np.float32, spread)
    labels = start(x, k)
    centres = np.array([x[labels == label].mean(axis=0, dtype=float) for label in range(k)], np.float32)

    def scikit_learn():
        from sklearn.cluster import KMeans

        model = KMeans(k, init=centres, n_init=1, max_iter=ITERATIONS, tol=0).fit(x)
        return -model.inertia_ / len(x)

    def faiss():
        import faiss

        model = faiss.Kmeans(d, k, niter=ITERATIONS, max_points_per_centroid=len(x))
        model.train(x, init_centroids=centres)
        return -model.index.search(x, 1)[0].mean(dtype=float)

    ours = partial(fixed_iterations, lambda pc: pc.KMeans(k), x, labels)
    return f"{len(x)} x {d}, k = {k}", {"probclust": ours, "scikit-learn": scikit_learn, "faiss": faiss}


def default_call(rng, shape, spread, model):
    rows, d, k = shape
    x = clusters(rng, rows, d, k, spread=spread)

    def ours():
        import probclust as pc

        fit = pc.fit(getattr(pc, model)(k), x)
        assert len(fit.labels) == len(x)
        return lambda: (fit.log_likelihood if model == "GMM" else -fit.inertia) / len(x)

    def scikit_learn():
        if model == "KMeans":
            from sklearn.cluster import KMeans

            return -KMeans(k, random_state=0).fit(x).inertia_ / len(x)
        from sklearn.mixture import GaussianMixture

        mixture = GaussianMixture(k, random_state=0)
        mixture.fit_predict(x)
        return lambda: mixture.score(x)

    return f"{len(x)} x {d}, k = {k}", {"probclust": ours, "scikit-learn": scikit_learn}


def sweep(rng):
    x = np.loadtxt(FAITHFUL, delimiter=",", skiprows=1)

    def ours():
        import probclust as pc

        best = pc.select(pc.GMM, x, k=range(1, 10), covariance=COVARIANCES).best
        assert len(best.labels) == len(x)
        return -best.bic

    def scikit_learn():
        from sklearn.mixture import GaussianMixture

        make = partial(GaussianMixture, n_init=10, tol=1e-6, max_iter=1000, random_state=0)
        return -min(make(k, covariance_type=kind).fit(x).bic(x) for kind in COVARIANCES for k in range(1, 10))

    return "faithful, 4 covariances x k = 1..9", {"probclust": ours, "scikit-learn": scikit_learn}


def memory(rng):
    x = clusters(rng, 10**7, 8, 64, spread=4)

    def ours():
        import probclust as pc

        fit = pc.fit(pc.GMM(64), x)
        assert len(fit.labels) == len(x)
        return fit.log_likelihood / len(x)

    return f"{len(x)} x 8 ({x.nbytes / 2**20:.0f} MB), k = 64, defaults", {"probclust": ours}


CASES = [
    *(
        Case(f"full-{shape[1]}", partial(gmm, shape=shape, covariance="full", dtype=np.float64), target)
        for shape, target in zip(GMM_SHAPES, (30, 15, 5), strict=True)
    ),
    *(
        Case(f"float32-{shape[1]}", partial(gmm, shape=shape, covariance="full", dtype=np.float32), 5)
        for shape in GMM_SHAPES
    ),
    *(
        Case(f"{kind}-{shape[1]}", partial(gmm, shape=shape, covariance=kind, dtype=np.float64), 5)
        for kind in COVARIANCES[1:]
        for shape in GMM_SHAPES
    ),
    *(Case(f"kmeans-{shape[1]}", partial(kmeans, shape=shape, spread=2), 2) for shape in KMEANS_SHAPES),
    *(Case(f"kmeans-noise-{shape[1]}", partial(kmeans, shape=shape, spread=0), 2) for shape in KMEANS_SHAPES),
    Case("default-apart", partial(default_call, shape=(200_000, 8, 10), spread=4, model="GMM"), 1, repeats=3),
    Case(
        "default-overlapping",
        partial(default_call, shape=(200_000, 8, 10), spread=1, model="GMM"),
        1,
        repeats=3,
    ),
    Case(
        "default-kmeans",
        partial(default_call, shape=(200_000, 8, 10), spread=1, model="KMeans"),
        1,
        repeats=3,
    ),
    *[Case("sweep", sweep, 10, cold_target=2)] * FAITHFUL.exists(),
    Case("memory", memory, None, repeats=1, patience=600),
]
