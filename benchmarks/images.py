"""Segmentation against ANTs Atropos, and colour quantisation against scikit-learn."""

import importlib.util
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Case, Job, SelfTimed, fresh_size

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
# Atropos's smoothing and iterations: the most accurate against the truth on a grid of them, with 5 or more.
TUNED = {"coarse": (1, 5), "fine": (1, 5), "volume": (0.3, 5)}


def quality(truth, mask, labels, probabilities) -> tuple[float, str]:
    from probclust.metrics import calibration_error

    truth, wrong, probabilities = truth[mask], labels[mask] != truth[mask], probabilities[mask]
    error, sure = (
        calibration_error(truth, probabilities, match=False),
        probabilities[wrong].max(axis=1) > 0.99,
    )
    return round(1 - wrong.mean(), 4), f"calibration error {error:.3f}, {sure.mean():.0%} of mistakes sure"


def atropos(image, truth, mask, smoothing, iterations):
    import ants

    k, radius = truth.max() + 1, "x".join("1" * image.ndim)
    given = {"a": ants.from_numpy(image.astype(np.float32)), "x": ants.from_numpy(mask.astype(np.float32))}
    start = time.perf_counter()
    found = ants.atropos(**given, i=f"KMeans[{k}]", m=f"[{smoothing},{radius}]", c=f"[{iterations},0]")
    seconds, probabilities = (
        time.perf_counter() - start,
        np.stack([own.numpy() for own in found["probabilityimages"]], -1),
    )
    probabilities /= np.maximum(probabilities.sum(axis=-1, keepdims=True), 1e-30)
    return SelfTimed(seconds, partial(quality, truth, mask, found["segmentation"].numpy() - 1, probabilities))


def recipe(name: str, fast: bool, rng: np.random.Generator) -> tuple[str, dict[str, Job]]:
    from images import brain, planted_image

    if name == "volume":
        _, truth, mask = brain(2)
        image = truth + 0.55 * rng.standard_normal(truth.shape)
    else:
        shape = fresh_size(rng, 256), fresh_size(rng, 256)
        (image, truth), mask = (
            planted_image(rng, shape, scale=8 if name == "coarse" else 2),
            np.ones(shape, bool),
        )

    def ours():
        import probclust as pc

        fit = pc.segment(image, truth.max() + 1, mask, pc.EM() if fast else None)
        return partial(quality, truth, mask, fit.labels, fit.responsibilities)

    jobs = {"probclust": ours}
    if importlib.util.find_spec("ants"):
        jobs["Atropos"] = partial(atropos, image, truth, mask, *TUNED[name])
    return f"{mask.sum():,} pixels, k = {truth.max() + 1}, {'EM()' if fast else 'default'}", jobs


def template(millimetres: int, rng: np.random.Generator) -> tuple[str, dict[str, Job]]:
    from images import brain

    image, truth, mask = brain(millimetres)

    def ours():
        import probclust as pc

        fit = pc.segment(image, 3, mask)
        return partial(quality, truth, mask, fit.labels, fit.responsibilities)

    return f"T1 at {millimetres} mm, {mask.sum():,} voxels, k = 3", {"probclust": ours}


def china() -> np.ndarray:
    from sklearn.datasets import load_sample_image

    return load_sample_image("china.jpg")


def photograph(pixels: int, rng: np.random.Generator) -> tuple[str, dict[str, Job]]:
    """china.jpg, mirrored until it has the size, so that every size has the same detail."""
    height, width = (int((pixels * ratio) ** 0.5) for ratio in (3 / 4, 4 / 3))
    image = np.pad(china(), [(0, height), (0, width), (0, 0)], "symmetric")[:height, :width].copy()

    def ours():
        import probclust as pc

        fit = pc.segment(image, 5)
        return fit.responsibilities.max(
            axis=-1
        ).mean(), f"mean top probability, {fit.labels.max() + 1} classes"

    return f"{height} x {width} x 3, k = 5", {"probclust": ours}


def colours(rng: np.random.Generator) -> tuple[str, dict[str, Job]]:
    image, seed = china(), int(rng.integers(2**31))

    def error(quantised):
        return -((quantised.reshape(image.shape) - image.astype(float)) ** 2).mean()

    def ours():
        import probclust as pc

        return partial(error, pc.quantise(image, 64, seed=seed).image)

    def scikit_learn():
        from sklearn.cluster import KMeans

        model = KMeans(64, random_state=seed).fit(image.reshape(-1, 3).astype(np.float32))
        return partial(error, model.cluster_centers_.round()[model.labels_])

    return "china.jpg, 64 colours", {"probclust": ours, "scikit-learn": scikit_learn}


CASES = [
    *(
        Case(f"potts-{'fast-' * fast}{name}", partial(recipe, name, fast), 10 if fast else 2, 3, patience=200)
        for fast in (False, True)
        for name in TUNED
    ),
    *(Case(f"potts-t1-{size}mm", partial(template, size), None, repeats=0, patience=300) for size in (2, 1)),
    Case("potts-size-1M", partial(photograph, 1_200_000), None, repeats=0, patience=300),
    Case("potts-size-12M", partial(photograph, 12_000_000), None, repeats=0, patience=600),
    Case("quantise", colours, 2, 3),
]
