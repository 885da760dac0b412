"""Gaussian clusters bound to a table."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust.data.scales import resolution
from probclust.data.table import Table
from probclust.families.base import Components, Result, Widening, mix
from probclust.families.gaussian import matrices as mat
from probclust.families.gaussian.codes import CODES, count_parameters, rows_to_estimate
from probclust.families.gaussian.collapse import SINGULAR_SHARE, find_collapse
from probclust.families.gaussian.constraints import Constraint, Covariances
from probclust.families.gaussian.forms import (
    Centred,
    Expanded,
    GaussianForm,
    GaussianParams,
    MomentSums,
    Scaling,
    Tied,
)
from probclust.families.gaussian.gaps import Gappy, GappyDiagonal, gap_counts, ladder_for
from probclust.families.gaussian.prior import NormalWishart, PseudoRows
from probclust.runtime import pytree, static

_CONDITION_LIMIT = {4: 1e4, 8: 1e9}  # by the bytes of a float
_EXPANDED_UP_TO = 128  # columns; beyond, the products of a block outgrow the cache


class Moments(NamedTuple):
    mean: Float[Array, "slots d"]
    covariance: Array


@pytree
class Gaussians(Components):
    code_number: Any
    constraint: Constraint
    scaling: Scaling
    least_pivot: Float[Array, " d"]
    prior: PseudoRows
    fast_form: type[Expanded] = static()
    fits_single: bool = static()
    single: bool = static(default=False)
    """Whether passes may run in float32."""
    ladder: tuple[int, ...] = static(default=())
    """The numbers of gaps in a row that blocks have code for, in rising order."""

    @property
    def runs_in_numpy(self) -> bool:
        return not self.ladder

    @property
    def hides_cells(self) -> bool:
        return bool(self.ladder)

    def reading(self, table: Table) -> "Gaussians":
        if not table.gaps:
            return self
        ladder = (self.d,) if self._diagonal else ladder_for(table)
        return self if ladder[-1] <= max(self.ladder, default=0) else replace(self, ladder=ladder)

    def row_order(self, table: Table) -> np.ndarray | None:
        return gap_counts(table) if len(self.ladder) > 1 else None

    @property
    def code(self) -> str:
        return CODES[self.code_number]

    @property
    def d(self) -> int:
        return len(self.least_pivot)

    @property
    def _diagonal(self) -> bool:
        return self.constraint.frame == "columns"

    @property
    def pooled(self) -> bool:
        """Whether passes keep only the covariance pooled over clusters."""
        return self.fast_form is Tied

    @property
    def _can_expand(self) -> bool:
        return not self.ladder and (self._diagonal or self.pooled or self.d <= _EXPANDED_UP_TO)

    def width(self, slots: int) -> int:
        if self.ladder:
            return 3 * slots * self.d
        if self._diagonal or self.pooled:
            return 4 * self.d
        return (self.d + 2) ** 2 // 2 if self._can_expand else slots * self.d

    def row_cost(self, slots: int) -> float:
        if self.ladder:
            return slots * (
                30 * self.d
                + (0 if self._diagonal else 2 * self.d**2 + 20 * self.ladder[len(self.ladder) // 2] ** 3)
            )
        if self._diagonal or self.pooled:
            return 4 * self.d * (slots + 8 + self.pooled * self.d / 2)
        return (self.d + 2) ** 2 * (slots + 4)

    def rows_needed(self) -> int:
        return 10 * rows_to_estimate(self.code, self.d)

    def blank(self, slots: int) -> tuple[GaussianParams, Moments]:
        covariances = self.constraint.blank(slots, self.d)
        zeros: Any = np.zeros((slots, self.d))
        return GaussianParams(zeros, covariances, zeros[:, 0], zeros[:, 0]), Moments(
            zeros, covariances.matrix
        )

    def form(self, params: GaussianParams) -> GaussianForm:
        if self.ladder:
            return (
                GappyDiagonal(self.scaling, params)
                if self._diagonal
                else Gappy(self.scaling, params, self.ladder)
            )
        return Centred(self.scaling, params)

    def with_form(self, params: GaussianParams, dtype: Any, run: Callable[[GaussianForm], Result]) -> Result:
        if not self._can_expand:
            return run(self.form(params))
        dtypes = [np.dtype(np.float32)] * (self.single and dtype == np.float32) + [np.dtype(np.float64)]
        forms = [partial(self.fast_form, self.scaling, params, dtype) for dtype in dtypes] + [
            partial(self.form, params)
        ]
        choice = (
            params.condition.max() > np.array([_CONDITION_LIMIT[dtype.itemsize] for dtype in dtypes])
        ).sum()
        return lax.switch(choice, [lambda make=make: run(make()) for make in forms])

    def roughly(self) -> "Gaussians":
        return replace(self, single=self.fits_single and not self.ladder)

    def summarise(self, params: GaussianParams, sizes: Array, sums: MomentSums) -> Moments:
        second, centred = sums.second, sums.centred > 0
        present = sizes > 0
        share = jnp.where(present, 1 / sizes, 0)
        shift = sums.first * share[:, None]
        scatter = second - mat.outer(second, shift) * mat.each(sizes, second)
        if self.pooled:
            scatter, second = scatter.sum(axis=0, keepdims=True), second.sum(axis=0, keepdims=True)
            share = 1 / sizes.sum(keepdims=True)
        covariance = scatter * mat.each(share, scatter)
        # A cluster can tighten so fast that its variance drowns in the rounding of the sums. Adding that
        # rounding keeps it positive definite for one step, and the next pass, being centred, resolves it.
        magnitude = mat.like(second, mat.diagonal(second) * share[:, None])
        noise = 8 * np.finfo(np.float64).eps
        if self.single:
            rough = 64 * np.finfo(np.float32).eps
            # Only a variance that fell a thousandfold in one step can be near float32's rounding.
            sudden = (mat.diagonal(covariance) < 16 * rough * mat.diagonal(magnitude)).any(axis=1)
            noise = mat.each(
                jnp.where(sudden & (params.condition.max() <= _CONDITION_LIMIT[4]), rough, noise), second
            )
        mean = shift + jnp.where(centred | ~present[:, None], params.mean, 0)
        return Moments(mean, jnp.broadcast_to(covariance + noise * magnitude, sums.second.shape))

    @property
    def widens(self) -> bool:
        return True

    def widened(self, sizes: Array, statistics: Moments, widening: Widening) -> Moments:
        own, unit = statistics.covariance, self.scaling.unit**2
        own += widening.pooling * ((own * mat.each(sizes / sizes.sum(), own)).sum(axis=0) - own)
        spreads = mat.diagonal(own)
        least = jnp.maximum(widening.least / unit, widening.least_share * spreads.mean(axis=0))
        return Moments(
            statistics.mean, own + mat.like(own, jnp.maximum(widening.added / unit, least - spreads))
        )

    def blend(self, old: Moments, new: Moments, share: Array) -> Moments:
        mean, within = mix(old, new, share)
        return Moments(
            mean, within + mat.outer(within, new.mean - old.mean) * mat.each(share * (1 - share), within)
        )

    def _with_prior_rows(self, sizes: Array, statistics: Moments, active: Array) -> tuple[Array, Array]:
        """Each cluster's mean and scatter once the prior's pseudo-rows are added."""
        prior, sample = self.prior, statistics.covariance
        regularised = prior.strength > 0
        kept = jnp.where(regularised, sizes / (sizes + prior.strength), 1)
        offset = statistics.mean - prior.mean
        scatter = sample * mat.each(sizes, sample) + mat.outer(sample, offset) * mat.each(
            kept * prior.strength, sample
        )
        # Under the prior a cluster that holds a far outlier must not be singular to rounding either.
        ridge = jnp.where(active[:, None], regularised * 100 * SINGULAR_SHARE * mat.diagonal(scatter), 1)
        return prior.mean + offset * kept[:, None], scatter + prior.scatter * prior.part + mat.like(
            sample, ridge
        )

    def assemble(
        self, mean: Any, covariance: Covariances, log_determinant: Any, active: Any
    ) -> GaussianParams:
        xp = mean.__array_namespace__()
        log_normaliser = -0.5 * log_determinant - xp.log(np.sqrt(2 * np.pi) * self.scaling.unit).sum()
        precisions = mat.diagonal_precision(covariance.whitener)
        by_column = (mean**2 + mat.diagonal(covariance.matrix)) * precisions
        # Where values repeat, rounding errors add up and do not cancel, so no one column may come near the
        # limit.
        condition = xp.maximum(by_column.sum(axis=1), 100 * by_column.max(axis=1))
        return GaussianParams(mean, covariance, log_normaliser, xp.where(active, condition, 0))

    def maximise(
        self, sizes: Array, statistics: Moments, previous: GaussianParams, active: Array
    ) -> tuple[GaussianParams, Any]:
        prior = self.prior
        mean, scatter = self._with_prior_rows(sizes, statistics, active)
        covariance = self.constraint.solve(scatter, sizes + prior.count, active, previous.covariance)
        whitener, log_determinant = covariance.whitener, jnp.log(covariance.pivots).sum(axis=1)
        log_prior = -0.5 * (
            prior.count * log_determinant
            + prior.part * mat.inner(mat.precision_of(whitener), prior.scatter)
            + prior.strength * (mat.apply(whitener, mean - prior.mean) ** 2).sum(axis=1)
        )
        # 1 / precision is the column's Cholesky pivot when it comes last, whatever the frame.
        least = jnp.maximum(SINGULAR_SHARE * mat.diagonal(covariance.matrix), self.least_pivot)
        regular = (prior.strength > 0) | (least * mat.diagonal_precision(whitener) < 1).all(axis=1)
        log_prior = jnp.where(active, jnp.where(regular, log_prior, jnp.nan), 0).sum()
        return self.assemble(mean, covariance, log_determinant, active), log_prior

    def _posterior(self, sizes: Array, statistics: Moments, active: Array) -> NormalWishart:
        mean, scatter = self._with_prior_rows(sizes, statistics, active)
        return NormalWishart.given(self.prior, self.constraint, mean, scatter, sizes, active)

    def expect(
        self, sizes: Array, statistics: Moments, previous: GaussianParams, active: Array
    ) -> tuple[GaussianParams, Any]:
        posterior = self._posterior(sizes, statistics, active)
        params = self.assemble(posterior.mean, *posterior.expected(), active)
        return params, -jnp.where(active, posterior.divergence(self.prior), 0).sum()

    def draw(
        self, key: Array, sizes: Array, statistics: Moments, previous: GaussianParams, active: Array
    ) -> GaussianParams:
        return self.assemble(*self._posterior(sizes, statistics, active).draw(key, self.constraint), active)

    def flaw(self, params: Any, sizes: np.ndarray, statistics: Moments, table: Table) -> str:
        if self.prior.strength > 0:
            return ""
        return find_collapse(
            params.covariance.matrix,
            params.covariance.whitener,
            sizes,
            rows_to_estimate(self.code, self.d),
            lambda: resolution(table) / np.asarray(self.scaling.unit),
        )

    def n_parameters(self, k: int) -> int:
        return k * self.d + count_parameters(self.code, k, self.d)

    def describe(self, draws: Any) -> dict[str, np.ndarray]:
        matrix, unit = draws.covariance.matrix, self.scaling.unit
        covariance = (
            mat.dense(matrix * unit**2) if self._diagonal else (matrix + matrix.mT) / 2 * np.outer(unit, unit)
        )
        return {"mean": self.scaling.restore(draws.mean), "covariance": covariance}
