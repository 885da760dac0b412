"""Fitted Gaussian clusters."""

from functools import cached_property
from typing import Any

import numpy as np

from probclust.data.table import chunks, find_distinct
from probclust.families.clusters import Clusters
from probclust.families.gaussian.codes import CODES
from probclust.families.gaussian.components import Gaussians
from probclust.families.gaussian.constraints import Constraint, Covariances
from probclust.families.gaussian.forms import Scaling, fast_form
from probclust.families.gaussian.matrices import is_diagonal
from probclust.families.gaussian.prior import PseudoRows
from probclust.runtime import parallel_map, quiet_product


def regress(centres: np.ndarray, covariance: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normal rows with conditional means in their gaps, and the squared distances of the other cells.

    With draws from the normal as `centres`, the gaps get conditional draws. `covariance` is a diagonal, a
    matrix, or a matrix for each row.
    """
    missing, d = np.isnan(values), values.shape[1]
    deviations = np.where(missing, 0, values - centres)
    if covariance.ndim == 1:
        return centres + deviations, deviations**2 @ (1 / covariance)
    if covariance.ndim == 2 and not missing.any():
        return values, np.einsum("ni,ni->n", quiet_product(deviations, np.linalg.inv(covariance)), deviations)
    shifts, distances = np.empty(values.shape), np.empty(len(values))
    for rows in chunks(len(values), d * d // 4 + 1):
        own = covariance if covariance.ndim == 2 else covariance[rows]
        firsts, patterns = (
            find_distinct(missing[rows] * np.float32(1)) if own.ndim == 2 else [slice(None)] * 2
        )
        hidden = missing[rows][firsts]
        inverses = np.linalg.inv(np.where(hidden[:, None] | hidden[:, :, None], np.eye(d), own))
        pull = np.einsum("nij,nj->ni", inverses[patterns], deviations[rows])
        shifts[rows] = np.einsum("...ij,...j->...i", own, pull)
        distances[rows] = np.einsum("ni,ni->n", pull, deviations[rows])
    return centres + shifts, distances


def _fast_generator(seed: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(seed))


class GaussianClusters(Clusters):
    matrix_name = "covariance"

    @cached_property
    def _matrices(self) -> Any:
        """Only the diagonals, if there is nothing else."""
        matrices = self.params[self.matrix_name]
        return np.diagonal(matrices, axis1=1, axis2=2).copy() if is_diagonal(matrices) else matrices

    def restored(self, count: int) -> tuple[Any, Any]:
        whitener: Any
        pivots: Any
        mean, matrices, d = self.by_column("mean"), self._matrices, self.table.n_columns
        diagonal = matrices.ndim == 2
        unit: Any = np.sqrt(
            np.median(matrices if diagonal else np.diagonal(matrices, axis1=1, axis2=2), axis=0)
        )
        centre: Any = np.median(mean, axis=0)
        scaling = Scaling(centre, unit)
        code = "VVI" if diagonal else "VVV"
        components = Gaussians(
            np.int32(CODES.index(code)),
            Constraint.of(code),
            scaling,
            0 * unit,
            PseudoRows.none(d, diagonal),
            fast_form(code, d),
            fits_single=False,
        )
        scaled = matrices / (unit**2 if diagonal else np.outer(unit, unit))
        whitener = scaled**-0.5 if diagonal else np.linalg.inv(np.linalg.cholesky(scaled))
        pivots = scaled if diagonal else np.diagonal(whitener, axis1=1, axis2=2) ** -2
        covariances = Covariances(scaled, whitener, pivots, pivots[:, 0], None)
        return components, components.assemble(
            scaling.rows(mean, np.float64), covariances, np.log(pivots).sum(axis=1), True
        )

    @cached_property
    def _roots(self) -> np.ndarray:
        return np.sqrt(self._matrices) if self._matrices.ndim == 2 else np.linalg.cholesky(self._matrices).mT

    def _noise(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = np.empty((len(labels), self.table.n_columns))
        parts = list(chunks(*noise.shape))

        def draw(job: tuple[slice, np.random.Generator]) -> None:
            own, clusters = job[1].standard_normal(out=noise[job[0]]), labels[job[0]]
            if self._matrices.ndim == 2:
                own *= self._roots.take(clusters, axis=0)
                return
            # Whole rows are moved faster as single elements.
            cells = own.view(np.dtype((np.void, own[0].nbytes)))[:, 0]
            for cluster, root in enumerate(self._roots):
                members = np.flatnonzero(clusters == cluster)
                cells[members] = quiet_product(own.take(members, axis=0), root).view(cells.dtype)[:, 0]

        # Each part has a generator, so any thread can draw it.
        seeds = rng.integers(2**63, size=len(parts[1:]))
        parallel_map(draw, list(zip(parts, [rng, *map(_fast_generator, seeds)], strict=False)))
        return noise

    def _stretch(self, labels: np.ndarray, distances: Any, cells: Any, rng: np.random.Generator) -> Any:
        """What each row's noise is multiplied by, given the distance and the number of its observed cells."""
        return 1.0

    def simulate(
        self, labels: np.ndarray, covariates: Any, rng: np.random.Generator, like: Any = None
    ) -> Any:
        rows, stretch = self._noise(labels, rng), self._stretch(labels, 0, 0, rng)

        def place(part: slice) -> None:
            if np.ndim(stretch):
                rows[part] *= stretch[part]
            rows[part] += self.params["mean"].take(labels[part], axis=0)

        parallel_map(place, list(chunks(*rows.shape)))
        return rows

    def normal_scores(self, values: np.ndarray) -> np.ndarray:
        clusters = zip(self.params["mean"], self._matrices, strict=True)
        distances = np.array([regress(mean, matrix, values)[1] for mean, matrix in clusters])
        cells = values.shape[1]
        # Cube roots of chi-squares are nearly normal (Wilson and Hilferty 1931; Paulson 1942).
        root, own, other = np.cbrt(distances / cells), 2 / (9 * cells), 2 / (9 * self._degrees)
        return ((1 - other) * root - (1 - own)) / np.sqrt(own + other * root**2)

    @property
    def _degrees(self) -> Any:
        return np.inf

    def expect_gaps(self, shares: np.ndarray, values: np.ndarray, covariates: Any) -> Any:
        clusters = zip(shares.T, self.params["mean"], self._matrices, strict=True)
        return sum(share[:, None] * regress(mean, matrix, values)[0] for share, mean, matrix in clusters)

    def draw_gaps(
        self, labels: np.ndarray, values: np.ndarray, covariates: Any, rng: np.random.Generator
    ) -> Any:
        means, noise, distances = np.empty(values.shape), self._noise(labels, rng), np.empty(len(values))
        for cluster, (mean, matrix) in enumerate(zip(self.params["mean"], self._matrices, strict=True)):
            rows = np.flatnonzero(labels == cluster)
            means[rows], distances[rows] = regress(mean, matrix, values[rows])
            noise[rows] = regress(noise[rows], matrix, 0 * values[rows])[0]
        return means + noise * self._stretch(labels, distances, (~np.isnan(values)).sum(axis=1), rng)
