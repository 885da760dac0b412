"""A class for noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probclust.data.blocks import Block
from probclust.data.dependence import independent_columns
from probclust.data.layout import Layout
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import BuiltIn, Need, Within
from probclust.families.clusters import Clusters
from probclust.families.linear import UNBOUND, Exponential, require_cells
from probclust.families.special import namespace
from probclust.runtime import pytree


@dataclass(frozen=True, repr=False)
class Uniform(BuiltIn):
    """Even density over a box, by default the smallest that holds the data. It has no parameters to fit.

    Args:
        low, high: a number, or one for each column.
        open_ended: whether new rows beyond the box may be labelled as noise. By default, if it is the data's.
    """

    low: Any = None
    high: Any = None
    open_ended: bool | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        return independent_columns(table)

    def settled_on(self, table: Table) -> "Uniform":
        low = np.nanmin(table.values, axis=0) if self.low is None else self.low
        high = np.nanmax(table.values, axis=0) if self.high is None else self.high
        if not {np.shape(low), np.shape(high)} <= {(), (table.n_columns,)} or not np.all(np.less(low, high)):
            raise InputError(
                f"Uniform needs low below high, as numbers or one for each of {table.n_columns} columns"
            )
        low, high = (np.full(table.n_columns, bound, np.float64) for bound in (low, high))
        open_ended = self.low is None and self.high is None if self.open_ended is None else self.open_ended
        return replace(self, low=low, high=high, open_ended=open_ended)

    def require_support(self, table: Table) -> None:
        require_cells(table, self, lambda x, _: (x >= self.low) & (x <= self.high), "values from low to high")

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        return {}

    def likelihood(self, params: dict[str, Array]) -> Any:
        import numpyro.distributions as dist

        return dist.Uniform(self.low, self.high).to_event(1)

    def tuned(self, table: Table, need: Need, k: int, within: Within | None) -> "Box":
        margin = np.float64(np.inf if self.open_ended else 0)
        return Box(**UNBOUND, low=self.low, high=self.high, logs=-np.log(self.high - self.low), margin=margin)

    def read_clusters(self, table: Table, params: dict[str, np.ndarray]) -> "UniformClusters":
        return UniformClusters(self, table, params)


@pytree
class Box(Exponential):
    """Its parameters and statistics are a 0 for each slot."""

    low: Any
    high: Any
    logs: Any
    margin: Any

    def for_labelling(self) -> "Box":
        return replace(self, low=self.low - self.margin, high=self.high + self.margin)

    def features(self, block: Block) -> Sequence[Any]:
        return ((block.values == block.values).astype(np.float64),)

    def coefficients(self, params: Any) -> tuple[Sequence[Any], Any]:
        return (params[:, None] + self.logs,), params

    def base(self, block: Block) -> Any:
        x = block.values
        return namespace(x).where(((x < self.low) | (x > self.high)).any(axis=1), -np.inf, 0.0)

    def blank(self, slots: int) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(slots), np.zeros(slots)

    def summarise(self, params: Array, sizes: Array, sums: Any) -> Array:
        return jnp.zeros_like(sizes)

    def maximise(self, sizes: Array, statistics: Array, previous: Array, active: Array) -> tuple[Array, Any]:
        return previous, 0.0

    expect = maximise

    def draw(self, key: Array, sizes: Array, statistics: Array, previous: Array, active: Array) -> Array:
        return previous

    def n_parameters(self, k: int) -> int:
        return 0

    def describe(self, draws: Array) -> dict[str, np.ndarray]:
        return {}


class UniformClusters(Clusters):
    def restored(self, count: int) -> tuple[Any, Any]:
        return self.family.tuned(self.table, "likelihood", count, None), np.zeros(count)

    def means(self, covariates: np.ndarray | None) -> np.ndarray:
        return ((self.family.low + self.family.high) / 2)[None, None]

    def simulate(
        self, labels: np.ndarray, covariates: Any, rng: np.random.Generator, like: Any = None
    ) -> Any:
        return rng.uniform(self.family.low, self.family.high, (len(labels), self.table.n_columns))

    def profile(self) -> dict[Any, np.ndarray]:
        return {}
