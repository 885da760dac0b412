"""The elliptical densities in a fit: Gaussians, and multivariate t's."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from probclust.results.fit import Fit


class Shapes(NamedTuple):
    """NaN for a cluster of another kind, such as noise."""

    means: Float[np.ndarray, "k axes"]
    scales: Float[np.ndarray, "k axes axes"]
    """A Gaussian's is its covariance."""
    degrees: Float[np.ndarray, " k"]
    """Infinite for a Gaussian."""

    @property
    def elliptical(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self.scales).all(axis=(1, 2)))

    def projected(self, centre: np.ndarray, onto: np.ndarray) -> "Shapes":
        return Shapes((self.means - centre) @ onto, onto.T @ self.scales @ onto, self.degrees)


def shapes_of(fit: Any, drawn: Sequence[Hashable]) -> Shapes | None:
    """Each cluster's marginal over the drawn columns, if the fit has a mean for all of them."""
    if not isinstance(fit, Fit):
        return None
    k, d = fit.k, len(drawn)
    means, scales, degrees = np.full((k, d), np.nan), np.zeros((k, d, d)), []
    for columns, params in _parts(fit):
        here = np.array([axis for axis, name in enumerate(drawn) if name in columns], int)
        if len(here) and (own := _shapes(params, k, len(columns))):
            there = np.array([columns.index(drawn[axis]) for axis in here])
            means[:, here] = own.means[:, there]
            scales[:, here[:, None], here] = own.scales[:, there[:, None], there]
            degrees.append(own.degrees)
    if np.isnan(means).any(axis=1).all():
        return None
    if len(degrees) > 1:  # independent parts are elliptical together only if all are Gaussian
        scales[np.isfinite(degrees).any(axis=0)] = np.nan
    return Shapes(means, scales, degrees[0])


def _parts(fit: Fit) -> list[tuple[list[Hashable], dict[str, np.ndarray]]]:
    """Each family's columns, and its parameters under its own names for them."""
    if not hasattr(fit, "families"):
        return [(list(fit.columns), fit.params)]
    parts = fit._settled.family.parts_for(fit._table)  # type: ignore[attr-defined]
    return [([fit.columns[place] for place in part.positions], part.own(fit.params)) for part in parts]


def _shapes(params: dict[str, np.ndarray], k: int, d: int) -> Shapes | None:
    def named(name: str, *shape: int) -> np.ndarray:
        return params[name] if name in params and params[name].shape == shape else np.full(shape, np.nan)

    if "mean" not in params or params["mean"].size != k * d:
        return None
    heavy = np.isfinite(degrees := named("degrees", k))
    scales = np.where(heavy[:, None, None], named("scale", k, d, d), named("covariance", k, d, d))
    return Shapes(params["mean"].reshape(k, d), scales, np.where(heavy, degrees, np.inf))
