"""Gaussians over rows with gaps, which are summed out exactly.

With precision P, deviations r (0 in the gaps M) and g = P r, the missing deviations are normal with mean
-P_MM⁻¹ g_M and covariance P_MM⁻¹. So a row needs a factorisation only as large as its number of gaps, however
many patterns there are.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from probclust.data.blocks import Block, pick, round_up
from probclust.data.table import Table
from probclust.families.gaussian import matrices as mat
from probclust.families.gaussian.forms import Centred, GaussianParams, MomentSums, Scaling


def gap_counts(table: Table) -> np.ndarray:
    return table.remember("gap counts", lambda: np.isnan(table.values).sum(axis=1, dtype=np.int16))


def ladder_for(table: Table) -> tuple[int, ...]:
    """Room for the gaps of most rows, of nearly all, and of all. Each size costs a compilation."""

    def choose() -> tuple[int, ...]:
        shares = [1] if table.n_rows * table.n_columns < 2**14 else [0.3, 0.7, 0.9, 0.99, 1]
        counts = np.quantile(gap_counts(table), shares, method="higher")
        return tuple(
            sorted({min(count and round_up(int(count), 1), table.n_columns) for count in counts.tolist()})
        )

    return table.remember("ladder", choose)


class Completed(NamedTuple):
    deviations: Float[Array, "slots d rows"]
    """With the conditional means in the gaps, or with draws."""
    distances: Float[Array, "slots rows"]
    peaks: Float[Array, "slots rows"]
    """The log density of the observed cells at their means."""
    missing: Bool[Array, "d rows"]
    drawn: tuple[()] | None


class GappyDiagonal(Centred):
    def features(self, block: Block) -> Completed:  # type: ignore[override]
        missing = jnp.isnan(block.values).T
        deviations = jnp.where(missing, 0, super().features(block))
        deviations, distances, log_pivots = self._complete(deviations, missing, block.key)
        units = jnp.log(np.sqrt(2 * np.pi) * self.scaling.unit) @ missing.astype(np.float64)
        peaks = self.params.log_normaliser[:, None] + units - log_pivots / 2
        return Completed(deviations, distances, peaks, missing, None if block.key is None else ())

    def _complete(self, deviations: Array, missing: Array, key: Any) -> tuple[Array, Array, Array]:
        """The completed deviations, their squared distances, and the log determinants of P_MM."""
        whitener = self.params.covariance.whitener
        distances = ((deviations * whitener[:, :, None]) ** 2).sum(axis=1)
        if key is not None:
            deviations += jnp.where(missing, jax.random.normal(key, missing.shape), 0) / whitener[:, :, None]
        return deviations, distances, 2 * jnp.log(whitener) @ missing.astype(np.float64)

    def _hidden_scatter(self, missing: Array, responsibilities: Array) -> Array:
        """The weighted sum of the gaps' conditional covariances."""
        return responsibilities @ missing.T.astype(np.float64) / self.params.covariance.whitener**2

    def log_likelihoods(self, features: Any) -> Array:
        return features.peaks - features.distances / 2

    def distances(self, features: Completed) -> tuple[Array, Array, Any]:
        return features.distances, features.peaks, (~features.missing).sum(axis=0)

    def sums(self, features: Any, responsibilities: Array) -> MomentSums:
        return self.scaled_sums(features, responsibilities, 1.0)

    def scaled_sums(self, features: Completed, responsibilities: Array, precisions: Any) -> MomentSums:
        sums = super().sums(features.deviations, responsibilities * precisions)
        if features.drawn is not None:
            return sums
        return sums._replace(second=sums.second + self._hidden_scatter(features.missing, responsibilities))


class Gappy(GappyDiagonal):
    def __init__(self, scaling: Scaling, params: GaussianParams, ladder: tuple[int, ...]):
        super().__init__(scaling, params)
        self.ladder, self.d = ladder, params.mean.shape[1]
        self.precision = mat.precision_of(params.covariance.whitener)
        # A row with fewer gaps than there is room for has the rest in extra, independent columns.
        self.side = self.d + ladder[-1]
        extended = jnp.pad(self.precision, [(0, 0), (0, ladder[-1]), (0, ladder[-1])])
        self.extended = (extended + np.diag(np.arange(self.side) >= self.d)).reshape(len(extended), -1)

    def _with_room(self, missing: Array, run: Callable[..., Any], if_whole: Callable[[], Any]) -> Any:
        """Call `run(places, cells, whitener, pivots)` for the gaps, with the least room that will do."""
        ranks = np.tri(self.d, dtype=np.float32) @ missing.astype(np.float32)

        def with_room(room: int) -> Any:
            turns = np.arange(room, dtype=np.int32)
            places = (ranks <= turns[:, None, None]).sum(axis=1, dtype=np.int32)
            places = jnp.where(places < self.d, places, self.d + turns[:, None])
            cells = places[:, None] * self.side + places
            return run(places, cells, *mat.factorise_small(pick(self.extended, cells, axis=1)))

        choice = (ranks[-1].max() > np.array(self.ladder[:-1])).sum()
        return lax.switch(choice, [partial(with_room, room) if room else if_whole for room in self.ladder])

    def _complete(self, deviations: Array, missing: Array, key: Any) -> tuple[Array, Array, Array]:
        pull = self.precision @ deviations

        def complete(
            places: Array, cells: Array, whitener: Array, pivots: Array
        ) -> tuple[Array, Array, Array]:
            rows = places.shape[1]
            own = pick(
                pull.reshape(len(pull), -1), jnp.minimum(places, self.d - 1) * rows + np.arange(rows), 1
            )
            whitened = (whitener * jnp.where(places < self.d, own, 0)[:, None]).sum(axis=2)
            distances = (deviations * pull).sum(axis=1) - (whitened * whitened).sum(axis=1)
            if key is not None:
                whitened += jax.random.normal(key, places.shape)
            guesses, completed = -(whitener * whitened[:, :, None]).sum(axis=1), deviations
            for turn, place in enumerate(places):
                completed = jnp.where(np.arange(self.d)[:, None] == place, guesses[:, turn, None], completed)
            return completed, distances, jnp.log(pivots).sum(axis=1)

        return self._with_room(
            missing, complete, lambda: (deviations, (whole := (deviations * pull).sum(axis=1)), 0 * whole)
        )

    def _hidden_scatter(self, missing: Array, responsibilities: Array) -> Array:
        def scatter(places: Array, cells: Array, whitener: Array, pivots: Array) -> Array:
            covariances = (whitener[:, :, :, None] * whitener[:, :, None]).sum(axis=1)
            terms = (covariances * responsibilities[:, None, None]).reshape(len(whitener), -1).T
            sums = jax.ops.segment_sum(terms, cells.ravel(), self.side**2, mode="promise_in_bounds")
            return sums.T.reshape(-1, self.side, self.side)[:, : self.d, : self.d]

        return self._with_room(missing, scatter, lambda: jnp.zeros(self.precision.shape))
