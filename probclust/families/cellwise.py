"""Exponential families with an independent number in each column. A gap is simply left out of the sums."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probclust.data.blocks import Block
from probclust.data.dependence import independent_columns
from probclust.data.layout import Layout
from probclust.data.scales import column_means, resolution
from probclust.data.table import Table
from probclust.families.base import BuiltIn, Method
from probclust.families.clusters import Clusters
from probclust.families.gaussian.collapse import find_collapse_of_variances
from probclust.families.linear import UNBOUND, Exponential, mean_base, require_cells
from probclust.families.special import namespace
from probclust.runtime import pytree, static

Values = dict[str, Any]
"""Slots x d for each parameter."""


class CellParams(NamedTuple):
    values: Values
    natural: tuple[Any, ...]
    """Slots x d for each statistic."""
    normaliser: Float[Array, "slots d"]


@pytree
class Cells(Exponential):
    """Its statistics are each cluster's means of `statistics`, and last its share of observed cells."""

    unit: Any
    """A typical value in each column."""
    flat: bool = static()

    n_statistics: ClassVar[int] = 2

    @staticmethod
    @abstractmethod
    def allows(x: Any) -> Any: ...

    @abstractmethod
    def statistics(self, x: Any) -> Sequence[Any]:
        """Of order 1."""

    @abstractmethod
    def given(self, values: Values) -> CellParams:
        """NumPy or JAX."""

    @abstractmethod
    def typical(self) -> Values:
        """For one cluster that might hold all rows."""

    @abstractmethod
    def estimate(self, means: Sequence[Array], previous: Values) -> Values:
        """NaN where the likelihood has no maximum."""

    def log_base(self, x: Any) -> Any:
        return 0.0

    def variances(self, values: Values) -> np.ndarray | None:
        """For a continuous family, whose clusters can collapse."""
        return None

    @classmethod
    def of(cls, table: Table, unit: np.ndarray | None = None, **fields: Any) -> Any:
        """With a `unit`, only for scoring."""
        if unit is not None:
            return cls(**UNBOUND, unit=unit, flat=table.flat, **fields)
        cells = cls.of(table, np.abs(column_means(table)) + 1e-100, **fields)
        return replace(cells, base_term=table.remember(("base", cls), lambda: mean_base(table, cells.base)))

    def _safe(self, x: Any) -> Any:
        return namespace(x).where(self.allows(x), x, self.unit).astype(np.float64)

    def features(self, block: Block) -> Sequence[Any]:
        features = self.statistics(self._safe(block.values))
        if not self.gaps:
            return features
        observed = (block.values == block.values).astype(np.float64)
        return *(feature * observed for feature in features), observed

    def coefficients(self, params: CellParams) -> tuple[Sequence[Any], Any]:
        if self.gaps:
            return (*params.natural, -params.normaliser), np.zeros(len(params.normaliser))
        return params.natural, -params.normaliser.sum(axis=1)

    def base(self, block: Block) -> Any:
        x, xp = block.values, namespace(block.values)
        return xp.where(self.allows(x), self.log_base(self._safe(x)), xp.where(x == x, -np.inf, 0)).sum(
            axis=1
        )

    def blank(self, slots: int) -> tuple[CellParams, np.ndarray]:
        d = len(self.unit)
        values = {name: np.zeros((slots, d)) + value for name, value in self.typical().items()}
        return self.given(values), np.zeros((slots, self.n_statistics + 1, d))

    def summarise(self, params: CellParams, sizes: Array, sums: Sequence[Array]) -> Array:
        sums = sums if self.gaps else [*sums, jnp.broadcast_to(sizes[:, None], sums[0].shape)]
        return jnp.stack(sums, axis=1) * jnp.where(sizes > 0, 1 / sizes, 0)[:, None, None]

    def maximise(
        self, sizes: Array, statistics: Array, previous: CellParams, active: Array
    ) -> tuple[CellParams, Any]:
        *totals, observed = statistics.swapaxes(0, 1)
        values = self.estimate([total / observed for total in totals], previous.values)
        values = {
            name: jnp.where(observed > 0, value, previous.values[name]) for name, value in values.items()
        }
        return self.given(values), jnp.where(jnp.isfinite(sum(values.values())).all(), 0, np.nan)

    def flaw(self, params: CellParams, sizes: np.ndarray, statistics: Any, table: Table) -> str:
        variances = self.variances(params.values)
        return (
            ""
            if variances is None
            else find_collapse_of_variances(variances, sizes, lambda: resolution(table))
        )

    def n_parameters(self, k: int) -> int:
        return k * len(self.unit) * self.n_statistics

    def describe(self, draws: CellParams) -> dict[str, np.ndarray]:
        return {
            name: draws.values[name][..., 0] if self.flat else draws.values[name] for name in self.typical()
        }


class CellClusters(Clusters):
    def _values(self) -> Values:
        return {name: self.by_column(name) for name in self.family.parameter_names}

    def restored(self, count: int) -> tuple[Any, Any]:
        cells = self.family.cells(self.table, self.means(None)[:, 0].mean(axis=0))
        return cells, cells.given(self._values())

    def means(self, covariates: np.ndarray | None) -> np.ndarray:
        return self.family.mean_of(**self._values())[:, None]

    def smoothed(self, sizes: np.ndarray) -> dict[str, np.ndarray]:
        if not self.family.discrete:
            return {}
        name = self.family.parameter_names[0]  # the mean count
        return {name: (self.params[name].T + 0.5 / np.maximum(sizes, 1)).T}

    def simulate(
        self, labels: np.ndarray, covariates: Any, rng: np.random.Generator, like: Any = None
    ) -> Any:
        values = {name: value[labels] for name, value in self._values().items()}
        return self.family.draw_cells(rng, **values).astype(np.float64)


class CellFamily(BuiltIn):
    """A subclass has `mean_of` and `draw_cells`, which take its parameters by name."""

    components: ClassVar[type[Cells]]
    needs: ClassVar[str]

    def cells(self, table: Table, unit: np.ndarray | None = None) -> Any:
        return self.components.of(table, unit)

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        return super().choose_columns(table) if self.discrete else independent_columns(table, linear=False)

    def require_support(self, table: Table) -> None:
        require_cells(table, self, lambda x, _: self.components.allows(x), self.needs)

    def start_methods(self, table: Table) -> tuple[Method, ...]:
        return "logged", "scaled"

    def tuned(self, table: Table, need: Any, k: int, within: Any) -> Any:
        return self.cells(table) if need == "likelihood" else None

    def read_clusters(self, table: Table, params: dict[str, np.ndarray]) -> CellClusters:
        return CellClusters(self, table, params)


def off_the_bound(estimate: Array, previous: Array) -> Array:
    """A rate or probability that nears 0 by steps. At 0 no row could ever bring it back.

    Below 0 it is an accelerated jump that went too far.
    """
    return jnp.maximum(jnp.where(estimate < 0, 0.1 * previous, jnp.maximum(estimate, 1e-3 * previous)), 1e-50)
