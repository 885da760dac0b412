"""What forming an image does to it that the Potts model knows nothing of: blur, rounding and saturation."""

from typing import Any, NamedTuple

import numpy as np

from probclust.data.scales import MAD_TO_SD, scales_of
from probclust.models.potts.lattice import Pixels

_SAMPLE = 8192
_LEAST_TRIPLES = 200
_SHARP = 2 / 3
_SATURATED = 0.002  # of the pixels, at one end of a channel
_FLAT = 0.25  # of the pixels
_LEAST_SPREAD = 1e-3


class Optics(NamedTuple):
    sharpness: float
    """1 for steps and independent noise, which the model assumes. It nears 0 as blur takes over."""
    noise: np.ndarray
    """Each channel's typical variance from one pixel to the next, away from saturation."""
    steps: np.ndarray
    """What each was rounded to, or 0."""
    limits: np.ndarray
    """2 x channels: the values at which each saturates, or infinities."""
    floor: np.ndarray
    """The variance that every class has besides its own."""
    specks: np.ndarray
    """The least variance, where there are so few values that noise can only swap one for another."""
    flat: bool
    """Whether much of the image has no noise at all."""

    @staticmethod
    def of(pixels: Pixels, k: int) -> "Optics":
        table, lattice = pixels.table, pixels.lattice
        rows = pixels.sample(_SAMPLE, np.random.default_rng(0))
        channels: Any = [np.unique(own[~np.isnan(own)], return_counts=True) for own in table.values[rows].T]
        channels = [own if len(own[0]) else (np.zeros(1), np.zeros(1)) for own in channels]
        # A few values are the classes themselves, not what is left of something finer.
        steps = np.array([_step(values) if len(values) > 2 * k else 0 for values, _ in channels])
        limits = np.array([_limits(*own) if len(own[0]) > 2 * k else (-np.inf, np.inf) for own in channels]).T

        near = lattice.strides[lattice.strengths > 0.5]
        triples = np.concatenate([pixels.around(rows, np.array([-one, 0, one])) for one in near])
        before, middle, after = table.values[triples[(triples >= 0).all(axis=1)].T].astype(np.float64)
        bends, slopes = (
            (before - 2 * middle + after) ** 2 / 6,
            ((after - middle) ** 2 + (middle - before) ** 2) / 4,
        )
        # Noise gives these a ratio of 1, a step 2/3, and a ramp 0.
        ratio = np.mean((np.nansum(bends, axis=0) + 1e-300) / (np.nansum(slopes, axis=0) + 1e-300))
        within = (middle > limits[0]) & (middle < limits[1]) & ~np.isnan(bends)
        noise = [
            np.median(own[kept]) if kept.any() else 0 for own, kept in zip(bends.T, within.T, strict=True)
        ]
        few = np.array([len(values) <= 2 * k for values, _ in channels])
        enough, least = len(middle) >= _LEAST_TRIPLES, (_LEAST_SPREAD * scales_of(table).spread) ** 2
        return Optics(
            min(ratio / _SHARP, 1) if enough else 1,
            MAD_TO_SD**2 * np.array(noise),
            steps,
            limits,
            np.maximum(steps**2 / 12, least),
            _specks(pixels, rows) * few * enough,
            bool(enough and (slopes == 0).all(axis=1).mean() > _FLAT),
        )


def _specks(pixels: Pixels, rows: np.ndarray) -> np.ndarray:
    """The variance at which a Gaussian gives another class's value the odds that it has as a lone speck."""
    strides = pixels.lattice.strides
    around = pixels.around(rows, np.concatenate([[0], strides, -strides]))
    middle, *others = pixels.table.values[around[(around >= 0).all(axis=1)].T].astype(np.float64)
    alike = np.ptp(others, axis=0) == 0
    jumps = np.nan_to_num(alike * (middle - others[0]) ** 2)
    count = np.count_nonzero(jumps, axis=0)
    odds = np.maximum((alike.sum(axis=0) - count) / np.maximum(count, 1), 2)
    return jumps.sum(axis=0) / np.maximum(count, 1) / (2 * np.log(odds))


def _step(values: np.ndarray) -> float:
    """The smallest gap, if it is also the usual one."""
    gaps = np.diff(values.astype(np.float64))
    return float(gaps.min()) if np.quantile(gaps, 0.25) < 1.01 * gaps.min() else 0


def _limits(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """An end at which values pile up."""
    least = max(_SATURATED * counts.sum(), 10)
    low, high = (counts[end] > max(least, counts[next_in]) for end, next_in in ((0, 1), (-1, -2)))
    return values[0] if low else -np.inf, values[-1] if high else np.inf
