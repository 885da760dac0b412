"""k-means: the limit of a Gaussian mixture with equal weights as its one shared variance goes to 0."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from probclust.data.arguments import whole_number
from probclust.data.blocks import Block, Blocks, pick
from probclust.data.scales import common_spread, fits_single_precision, require_distinct_rows, scales_of
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Need, Result, Space
from probclust.families.clusters import Clusters
from probclust.families.gaussian.forms import Scaling
from probclust.families.special import namespace
from probclust.geometry.nearest import rank_scores
from probclust.memory import require_memory
from probclust.models.base import LabelRule, Model, Structure, Total, slots_for
from probclust.models.population import Population
from probclust.runtime import pytree, quiet_product, static, stored

_CROWDING_LIMIT = {4: 1e4, 8: 1e9}  # by the bytes of a float
_LEAST_INERTIA = 1e-300


class CentreModel(Model):
    def start_methods(self, table: Table) -> tuple[Space, ...]:
        return ("raw",)

    def population(self, table: Table, params: Mapping[str, np.ndarray]) -> Population:
        return _CentrePopulation(table, params)


class _CentrePopulation(Population):
    @property
    def clusters(self) -> Clusters:
        return Clusters(None, self.table, self._flat)

    def restored(self) -> tuple[Structure, Any]:
        means, k, one = self.params["mean"], self.shape[1], np.float64(1)
        centre: Any = np.median(means[0], axis=0)
        unit: Any = np.float64(np.median(np.abs(means[0] - centre)) or 1)
        scaling = Scaling(centre, unit)
        centres = Centres(scaling, np.int32(k), one, one, k, single=False)
        scaled = scaling.rows(means, np.float64)
        return centres, CentreParams(scaled, np.array([centres.crowding(draw) for draw in scaled]))  # type: ignore[arg-type]


@dataclass(frozen=True)
class KMeans(CentreModel):
    """`k` centres that minimise the summed squared distance from each row to its nearest, the `inertia`.

    This is hard EM on `GMM(k, "tied_spherical")` with equal, fixed weights. It has no likelihood.
    """

    k: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", whole_number("k", self.k))

    def __repr__(self) -> str:
        return f"KMeans({self.k})"

    def bind(self, table: Table, need: Need, room: int) -> "Centres":
        if need != "likelihood":
            raise InputError(f"{self} has no likelihood, so no posterior: its engine is EM, without map")
        require_distinct_rows(table, self.k)
        require_memory(8 * self.k**2, f"the distances between {self.k:,} centres", "use a smaller k")
        return Centres.of(table, self.k, room)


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


class Scorer(NamedTuple):
    scores: Callable[[Array], Float[Array, "slots rows"]]
    """Minus half the squared distance from each row to each centre,"""
    lacks_length: bool
    """but for the row's own squared length, which is the same for every centre."""


def sum_by_label(terms: Any, labels: Int[Array, " rows"], slots: int) -> Any:
    def scatter(term: Array) -> Array:
        zeros = jnp.zeros((slots, *term.shape[1:]))
        return zeros.at[labels].add(term, mode="promise_in_bounds", wrap_negative_indices=False)

    return jax.tree.map(scatter, terms)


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

    @staticmethod
    def of(table: Table, k: int, room: int) -> "Centres":
        scales = scales_of(table)
        unit: Any = np.float64(common_spread(scales))
        centre: Any = scales.centre
        least = 1.0 if table.frequencies is None else table.frequencies.min()
        return Centres(
            Scaling(centre, unit),
            k=np.int32(k),
            n=np.float64(table.n),
            least_size=np.float64(least / 2),
            slots=slots_for(room, table),
            single=fits_single_precision(table, unit),
        )

    @property
    def d(self) -> int:
        return len(self.scaling.centre)

    @property
    def precision(self) -> type:
        return np.float32 if self.single else np.float64

    @property
    def runs_in_numpy(self) -> bool:
        return True

    def width(self) -> int:
        return 6 * self.d + 2 * self.slots

    def row_cost(self) -> float:
        return (self.d + 8) * (self.slots + 16)

    def rows_needed(self) -> int:
        return 30

    def blank(self) -> tuple[CentreParams, CentreStatistics]:
        mean: Any = np.zeros((self.slots, self.d))
        return CentreParams(mean, mean[:, 0]), CentreStatistics(self.active / self.k, mean)

    def with_log_joint(
        self, params: CentreParams, run: Callable[[Callable[[Block], Array]], Result]
    ) -> Result:
        return self.with_scorer(
            params, np.float64, lambda scorer: run(lambda block: scorer.scores(block.values))
        )

    def log_joint(self, params: CentreParams, block: Block) -> Array:
        rows = self.scaling.columns(block.values)
        if isinstance(rows, np.ndarray) and params.crowding.max() <= _CROWDING_LIMIT[4]:
            products = quiet_product(np.asarray(params.mean), rows) + self._constant(params)
            return products - 0.5 * np.einsum("dn,dn->n", rows, rows)
        deviations = rows - params.mean[:, :, None]
        return self._idle(deviations) - 0.5 * (deviations * deviations).sum(axis=1)

    def _constant(self, params: CentreParams) -> Any:
        return self._idle(params.mean) - 0.5 * (params.mean**2).sum(axis=1, keepdims=True)

    def _idle(self, like: Any) -> Any:
        return like.__array_namespace__().where(self.active, 0.0, -np.inf)[:, None]

    def with_scorer(self, params: CentreParams, dtype: Any, run: Callable[[Scorer], Result]) -> Result:
        """Call `run` with the fastest scorer that tells these centres apart."""
        dtype = np.dtype(dtype if self.single else np.float64)
        mean = params.mean.astype(dtype)
        constant = self._constant(params).astype(dtype)

        def expanded(values: Array) -> Array:
            rows = self.scaling.rows(values, dtype).T
            # With few columns XLA transposes a block faster than the matrix product does.
            return mean @ (stored(rows) if self.d <= 8 else rows) + constant

        def direct(values: Array) -> Array:
            return self.log_joint(params, Block(values, values[:, 0]))

        crowded = params.crowding.max() > _CROWDING_LIMIT[dtype.itemsize]
        return lax.cond(crowded, lambda: run(Scorer(direct, False)), lambda: run(Scorer(expanded, True)))

    def sweep(self, params: CentreParams, rule: LabelRule, total: Total, dtype: Any) -> CentreSums:
        def block_sums(scorer: Scorer, block: Block) -> CentreSums:
            labels = rank_scores(scorer.scores(block.values)).position
            if block.given is not None:
                labels = jnp.where(block.given >= 0, block.given, labels)
            deviations = self.scaling.rows(block.values, np.float64) - pick(params.mean, labels)
            weights = block.weights.astype(jnp.float64)
            weighted = deviations * weights[:, None]
            sizes, first = sum_by_label((weights, weighted), labels, self.slots)
            return CentreSums(sizes, first, jnp.vdot(weighted, deviations))

        return self.with_scorer(params, dtype, lambda scorer: total(partial(block_sums, scorer)))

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
            mean, placed = state
            slot = (self.active & ~placed).argmax()
            return mean.at[slot].set(self._badly_served_row(mean, placed, blocks)), placed.at[slot].set(True)

        start = statistics.mean, self.active & (statistics.shares > 0)
        mean = lax.while_loop(lambda state: (self.active & ~state[1]).any(), reseed, start)[0]
        return CentreParams(mean, self.crowding(mean)), jnp.zeros(())

    def crowding(self, mean: Any) -> Any:
        xp, lengths = namespace(mean), (mean**2).sum(axis=1)
        others = self.active[:, None] & ~xp.eye(self.slots, dtype=bool)
        gaps = lengths + xp.where(others, lengths[:, None] - 2 * mean @ mean.T, np.inf).min(axis=0)
        return xp.where(self.active, lengths / xp.maximum(gaps, _LEAST_INERTIA * (1 + lengths)), 0)

    def _badly_served_row(self, mean: Array, placed: Array, blocks: Blocks) -> Array:
        """Of a block of rows from all over the table, the farthest from any centre, scaled.

        If all of those sit on centres, the search goes on through the other rows.
        """

        def search(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            offset, _, _ = state
            block = blocks.gather((offset + blocks.count * np.arange(blocks.size)) % blocks.n_rows)
            rows = self.scaling.rows(block.values, np.float64)
            nearest = rank_scores(
                jnp.where(placed, -0.5 * (mean**2).sum(axis=1), -np.inf)[:, None] + mean @ rows.T
            )
            distances = ((rows - pick(mean, nearest.position)) ** 2).sum(axis=1)
            row = rows[distances.argmax()]
            return offset + 1, distances.max() > 1e-24 * (row**2).sum(), row

        start = jnp.int64(0), jnp.bool_(False), mean[0]
        return lax.while_loop(lambda state: ~state[1] & (state[0] < blocks.count), search, start)[2]

    def describe(self, draws: CentreParams) -> Mapping[str, np.ndarray]:
        return {"mean": self.scaling.restore(draws.mean[:, : self.k])}
