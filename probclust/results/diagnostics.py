"""Intervals, R-hat and effective sample sizes from draws."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probclust.errors import InputError
from probclust.inference.base import Draws

if TYPE_CHECKING:
    import pandas as pd

LARGEST_R_HAT = 1.05
_MOST_DIVERGING = 0.01
_MOST_WATCHED = 500  # elements of one parameter


class Diagnosis(NamedTuple):
    r_hat: float
    """The largest."""
    ess: float
    """The smallest."""
    diverging: float
    """The share of draws."""

    @property
    def fine(self) -> bool:
        return self.r_hat < LARGEST_R_HAT and self.diverging <= _MOST_DIVERGING


def r_hat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised split R-hat and bulk ESS (Vehtari et al. 2021) of chains x draws x elements.

    NaN for an element that never changes.
    """
    from numpyro.diagnostics import effective_sample_size, gelman_rubin
    from scipy.special import ndtri

    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, half : 2 * half]])
    series = np.ascontiguousarray(halves.reshape(-1, draws.shape[2]).T)
    for values in series:
        _, places, ties = np.unique(values, return_inverse=True, return_counts=True)
        ranks = np.cumsum(ties) - (ties - 1) / 2
        values[:] = ndtri((ranks - 3 / 8) / (len(values) + 1 / 4))[places]
    scores, varies = series.T.reshape(halves.shape), np.ptp(series, axis=1) > 0
    r_hat, ess = np.full((2, draws.shape[2]), np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        if varies.any():
            r_hat[varies], ess[varies] = (
                gelman_rubin(scores[..., varies]),
                effective_sample_size(scores[..., varies]),
            )
    return r_hat, ess


def diagnose(draws: Draws, k: int, by_parameter: bool) -> Diagnosis:
    """Over all chains: of the log density, of k where it is sampled, and if asked of stored parameters."""
    watched = [draws.sampler[name][..., None] for name in ("lp", "k") if name in draws.sampler]
    for values in draws.named.values() if by_parameter else ():
        flat = values[:, :, :k].reshape(*values.shape[:2], -1)
        flat = flat[..., np.ptp(flat, axis=(0, 1)) > 0]
        watched.append(flat[..., :: flat.shape[2] // _MOST_WATCHED + 1])
    r_hat, ess = r_hat_and_ess(np.concatenate(watched, axis=2))
    diverging = float(np.mean(draws.sampler.get("diverging", 0)))
    return Diagnosis(
        float(np.fmax.reduce(r_hat, initial=1)), float(np.fmin.reduce(ess, initial=np.inf)), diverging
    )


def tails_of(level: Any) -> np.ndarray:
    if isinstance(level, bool) or not isinstance(level, int | float) or not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return np.array([1 - level, 1 + level]) / 2


def off_the_bounds(frame: "pd.DataFrame", shares: Any, sizes: np.ndarray, tail: float) -> "pd.DataFrame":
    """Bootstrap intervals of the `shares`, no narrower at 0 and 1 than those of a count of none or all.

    No resample has a level that a cluster's rows lack, so they would claim certainty.
    """
    reach = tail ** (1 / np.maximum(sizes[frame["cluster"]], 1e-9))
    lower, upper = (
        np.where(frame["lower"] < 1e-6, 0, frame["lower"]),
        np.where(frame["upper"] > 1 - 1e-6, 1, frame["upper"]),
    )
    return frame.assign(
        lower=np.where(shares, np.minimum(lower, reach), frame["lower"]),
        upper=np.where(shares, np.maximum(upper, 1 - reach), frame["upper"]),
    )


def interval_table(
    draws: Draws,
    k: int,
    elements_of: Callable[[str], list[str]],
    tails: np.ndarray,
    estimate: Mapping[str, np.ndarray] | None,
) -> "pd.DataFrame":
    """The draws are a posterior's or, given the `estimate` at their centre, a bootstrap's."""
    import pandas as pd
    from scipy.special import ndtri

    parts = []
    for name, by_chain in draws.means.items():
        means, within = by_chain[draws.trusted, :k], draws.deviations[name][draws.trusted, :k]
        mean, deviation = (
            means.mean(axis=0).ravel(),
            np.sqrt((within**2).mean(axis=0) + means.var(axis=0)).ravel(),
        )
        mean, elements = mean if estimate is None else estimate[name].ravel(), elements_of(name)
        part = {"parameter": name, "cluster": np.repeat(np.arange(k), len(elements)), "element": elements * k}
        part |= {"mean": mean, "sd": deviation}
        if name in draws.named:
            values = draws.named[name][:, :, :k].reshape(len(draws.trusted), -1, mean.size)
            part["lower"], part["upper"] = np.quantile(values[draws.trusted], tails, axis=(0, 1))
            if draws.sampler and estimate is None:
                part["r_hat"], part["ess"] = r_hat_and_ess(values)
        else:
            part["lower"], part["upper"] = mean + ndtri(tails)[:, None] * deviation
        # Without what a cluster does not have, or what is 0 by construction.
        parts.append(pd.DataFrame(part)[np.isfinite(mean) & ((mean != 0) | (deviation != 0))])
    return pd.concat(parts, ignore_index=True)
