"""Scales for the vector of a differentiable mixture, so that its steps do not depend on units."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probclust.models.independent import MixtureSums

if TYPE_CHECKING:
    from probclust.models.differentiable import DifferentiableMixture  # it loads NumPyro

DENSE_UP_TO = 200
"""Elements of the vector; beyond, only the diagonal of a curvature is kept."""
_LONGEST_LOG_STEP = 2


class Root(NamedTuple):
    """A square root of an inverse curvature: it turns a unit step into a standard deviation. NumPy or JAX."""

    factor: Any
    """A matrix, or a diagonal."""

    def apply(self, step: Any) -> Any:
        return self.factor @ step if self.factor.ndim == 2 else self.factor * step

    def pull_back(self, gradient: Any) -> Any:
        return gradient @ self.factor if self.factor.ndim == 2 else self.factor * gradient

    def undo(self, move: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.factor, move) if self.factor.ndim == 2 else move / self.factor

    @property
    def log_determinant(self) -> float:
        return float(
            np.linalg.slogdet(self.factor)[1] if self.factor.ndim == 2 else np.log(self.factor).sum()
        )


class Geometry:
    """What is known of the vector's scales before any data is seen."""

    def __init__(self, structure: "DifferentiableMixture"):
        self.structure, self.size = structure, structure.n_parameters()
        spread, logarithmic = np.ones(structure.places.shape), np.ones(structure.places.shape)
        for kind in structure.components.kinds:
            slots = list(kind.slots)
            spread[slots, 1 : 1 + kind.density.size] = kind.density.spread
            for parameter in kind.density.parameters:
                logarithmic[slots, 1 + parameter.span.start : 1 + parameter.span.stop] = (
                    parameter.logarithmic.ravel()
                )
        copies = structure.add_up(np.ones(spread.shape))
        self.spread, self.logarithmic = structure.add_up(spread) / copies, structure.add_up(logarithmic) > 0

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Which pairs of each cluster's parameters are free, and their places in the flattened matrix."""
        places = self.structure.places[:, 1 : 1 + self.structure.components.size]
        rows, columns = np.broadcast_arrays(places[:, :, None], places[:, None, :])
        free = (rows >= 0) & (columns >= 0)
        return free, (rows * self.size + columns)[free]

    def information(self, sums: MixtureSums) -> np.ndarray:
        """What the rows would say about each element if their labels were known."""
        own = sums.components.information
        of_odds = sums.counts * (1 - sums.counts / sums.counts.sum())
        of_slopes = np.repeat(of_odds[:, None], self.structure.n_slopes, axis=1)
        return self.structure.add_up(
            np.column_stack([of_odds, own if own.ndim == 2 else np.einsum("kii->ki", own), of_slopes])
        )

    def root(self, sums: MixtureSums, gradient: np.ndarray) -> Root:
        """From that information, with its correlations where they are known."""
        information = sums.components.information
        # Near a bound the information vanishes faster than the gradient: this keeps the step in proportion.
        diagonal = self.information(sums) + self.logarithmic * np.abs(gradient) / _LONGEST_LOG_STEP
        diagonal += self.structure.with_prior / self.spread**2
        scale = 1 / np.sqrt(np.where(diagonal > 1e-290, diagonal, np.inf))
        if information.ndim == 2 or self.size > DENSE_UP_TO:
            return Root(scale)
        flat = np.bincount(self._pairs[1], information[self._pairs[0]], self.size**2)
        matrix = flat.reshape(self.size, self.size) * scale * scale[:, None]
        np.fill_diagonal(matrix, 1 + 1e-7)
        return Root(scale[:, None] * np.linalg.inv(np.linalg.cholesky(matrix)).T)


def laplace(gradient: Callable[[np.ndarray], np.ndarray], mode: np.ndarray, rough: Root) -> Root:
    """The root of the true curvature at a mode, by differences of the gradient along `rough`."""
    if len(mode) > DENSE_UP_TO or not len(mode):
        return rough
    axes, step = rough.factor if rough.factor.ndim == 2 else np.diag(rough.factor), 1e-3
    at_mode = gradient(mode)
    curvature = np.array([(at_mode - gradient(mode + step * axis)) @ axes / step for axis in axes.T])
    if not np.isfinite(curvature).all():
        return Root(axes)
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    # The symmetric root keeps each element tied to its own cluster.
    return Root(axes @ (vectors / np.sqrt(np.maximum(np.abs(values), 0.01))) @ vectors.T)
