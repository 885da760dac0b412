"""k-means: the limit of a Gaussian mixture with equal weights as its one shared variance goes to 0."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from probclust.data.arguments import whole_number
from probclust.data.blocks import Block, Blocks, pick
from probclust.data.scales import common_spread, fits_single_precision, require_distinct_rows, scales_of
from probclust.data.table import Table
from probclust.families.base import Result
from probclust.families.gaussian.forms import Scaling
from probclust.geometry.nearest import best_of
from probclust.geometry.spaces import Space
from probclust.models.base import LabelRule, Model, Structure, Total
from probclust.runtime import pytree, static

_CROWDING_LIMIT = {4: 1e4, 8: 1e9}  # by the bytes of a float
_LEAST_INERTIA = 1e-300


@dataclass(frozen=True)
class KMeans(Model):
    """`k` centres that minimise the summed squared distance from each row to its nearest, the `inertia`.

    This is hard EM on `GMM(k, "tied_spherical")` with equal, fixed weights. It has no likelihood.
    """

    k: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", whole_number("k", self.k))

    def __repr__(self) -> str:
        return f"KMeans({self.k})"

    def bind(self, table: Table, slots: int) -> "Centres":
        require_distinct_rows(table, self.k)
        scales = scales_of(table)
        unit: Any = np.float64(common_spread(scales))
        centre: Any = scales.centre
        least = 1.0 if table.frequencies is None else table.frequencies.min()
        return Centres(
            Scaling(centre, unit),
            k=np.int32(self.k),
            n=np.float64(table.n),
            least_size=np.float64(least / 2),
            slots=slots,
            single=fits_single_precision(table, unit),
        )


class CentreParams(NamedTuple):
    mean: Float[Array, "slots d"]
    crowding: Float[Array, " slots"]
    """A centre's squared length over its squared distance to the next: what expanding the square loses."""


class CentreSums(NamedTuple):
    """Sums of deviations from the centres, so that tight clusters keep their digits."""

    sizes: Float[Array, " slots"]
    first: Float[Array, "slots d"]
    inertia: Any


class CentreStatistics(NamedTuple):
    shares: Float[Array, " slots"]
    mean: Float[Array, "slots d"]


Scorer = Callable[[Array], tuple[Float[Array, "slots rows"], Any]]
"""Maps values to scores and offsets, such that a squared distance is offset - 2 x score."""


@pytree
class Centres(Structure):
    scaling: Scaling
    k: Any
    n: Any
    least_size: Any
    """A cluster with less is empty."""
    slots: int = static()
    single: bool = static()

    always_hard: ClassVar[bool] = True
    start_spaces: ClassVar[tuple[Space, ...]] = ("raw",)

    @property
    def d(self) -> int:
        return len(self.scaling.centre)

    @property
    def runs_in_numpy(self) -> bool:
        return True

    def width(self) -> int:
        return 3 * self.d + self.slots

    def row_cost(self) -> float:
        return (self.d + 10) * (self.slots + 20)

    def rows_needed(self) -> int:
        return 30

    def blank(self) -> tuple[CentreParams, CentreStatistics]:
        mean: Any = np.zeros((self.slots, self.d))
        return CentreParams(mean, mean[:, 0]), CentreStatistics(self.active / self.k, mean)

    def log_joint(self, params: CentreParams, block: Block, *, fast: bool) -> Array:
        if fast:
            return self.with_scorer(params, np.float64, lambda score: score(block.values)[0])
        deviations = self.scaling.rows(block.values, np.float64).T - params.mean[:, :, None]
        return self._idle(deviations) - 0.5 * (deviations * deviations).sum(axis=1)

    def _idle(self, like: Any) -> Any:
        return like.__array_namespace__().where(self.active, 0.0, -np.inf)[:, None]

    def with_scorer(self, params: CentreParams, dtype: Any, run: Callable[[Scorer], Result]) -> Result:
        """Call `run` with the fastest scorer that tells these centres apart."""
        dtype = np.dtype(dtype if self.single else np.float64)
        mean = params.mean.astype(dtype)
        constant = (self._idle(mean) - 0.5 * (params.mean**2).sum(axis=1, keepdims=True)).astype(dtype)

        def expanded(values: Array) -> tuple[Array, Any]:
            rows = self.scaling.rows(values, dtype)
            return mean @ rows.T + constant, (rows * rows).sum(axis=1)

        def direct(values: Array) -> tuple[Array, Any]:
            return self.log_joint(params, Block(values, values[:, 0]), fast=False), 0.0

        crowded = params.crowding.max() > _CROWDING_LIMIT[dtype.itemsize]
        return lax.cond(crowded, lambda: run(direct), lambda: run(expanded))

    def sweep(self, params: CentreParams, rule: LabelRule, total: Total, dtype: Any) -> CentreSums:
        def block_sums(score: Scorer, block: Block) -> CentreSums:
            labels = best_of(score(block.values)[0])[0]
            if block.given is not None:
                labels = jnp.where(block.given >= 0, block.given, labels)
            return self.sums(params, block, labels)

        return self.with_scorer(params, dtype, lambda score: total(lambda block: block_sums(score, block)))

    def sums(self, params: CentreParams, block: Block, labels: Int[Array, " rows"]) -> CentreSums:
        deviations = self.scaling.rows(block.values, np.float64) - pick(params.mean, labels)
        weights = block.weights.astype(jnp.float64)
        weighted = deviations * weights[:, None]

        def by_label(terms: Array) -> Array:
            zeros = jnp.zeros((self.slots, *terms.shape[1:]))
            return zeros.at[labels].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)

        return CentreSums(by_label(weights), by_label(weighted), (weighted * deviations).sum())

    def summarise(self, params: CentreParams, sums: CentreSums) -> tuple[Any, CentreStatistics]:
        present = sums.sizes > self.least_size
        mean = params.mean + jnp.where(present[:, None], sums.first / sums.sizes[:, None], 0)
        # The log-likelihood with the variance profiled out, so that tolerances mean what they do elsewhere.
        objective = -0.5 * self.n * self.d * jnp.log(jnp.maximum(sums.inertia, _LEAST_INERTIA))
        return objective, CentreStatistics(jnp.where(present, sums.sizes / self.n, 0), mean)

    def inertia(self, objective: Any) -> Any:
        """The inertia in the data's units at a value of the objective."""
        scaled = np.exp(-2 * objective / (self.n * self.d))
        return np.where(scaled > 2 * _LEAST_INERTIA, scaled * self.scaling.unit**2, 0)

    def maximise(
        self, statistics: CentreStatistics, previous: CentreParams, blocks: Blocks
    ) -> tuple[CentreParams, Any]:
        def reseed(state: tuple[Array, Array]) -> tuple[Array, Array]:
            mean, empty = state
            slot = empty.argmax()
            return mean.at[slot].set(self._farthest_row(mean, ~empty & self.active, blocks)), empty.at[
                slot
            ].set(False)

        empty = self.active & (statistics.shares == 0)
        mean = lax.while_loop(lambda state: state[1].any(), reseed, (statistics.mean, empty))[0]
        others = self.active & ~np.eye(self.slots, dtype=bool)
        gaps = jnp.where(others, ((mean[:, None] - mean) ** 2).sum(axis=-1), np.inf).min(axis=1)
        crowding = jnp.where(self.active, (mean**2).sum(axis=1) / (gaps + _LEAST_INERTIA), 0)
        return CentreParams(mean, crowding), 0.0

    def _farthest_row(self, mean: Array, placed: Array, blocks: Blocks) -> Array:
        """The row that the placed centres serve worst, scaled."""

        def search(index: Array, worst: tuple[Array, Array]) -> tuple[Array, Array]:
            block = blocks.block(index)
            rows = self.scaling.rows(block.values, np.float64)
            distances = ((rows.T - mean[:, :, None]) ** 2).sum(axis=1)
            distances = jnp.where(placed[:, None], distances, np.inf).min(axis=0) * (block.weights > 0)
            row = distances.argmax()
            return jnp.maximum(worst[0], distances[row]), jnp.where(
                distances[row] > worst[0], rows[row], worst[1]
            )

        return lax.fori_loop(0, blocks.count, search, (jnp.float64(-1), mean[0]))[1]

    def weights(self, params: CentreParams) -> np.ndarray:
        return np.full(self.k, 1 / self.k)

    def location(self, params: CentreParams) -> np.ndarray:
        return self.scaling.restore(params.mean[: self.k])

    def describe(self, params: CentreParams) -> Mapping[str, np.ndarray]:
        return {"mean": self.location(params)}
