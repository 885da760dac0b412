"""A class for noise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Array

from probclust.data.columns import Layout, independent_columns
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Family


@dataclass(frozen=True, repr=False)
class Uniform(Family):
    """Even density over a box, by default the smallest that holds the data. It has no parameters to fit."""

    low: Any = None
    high: Any = None

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        return independent_columns(table)

    def adapt(self, table: Table, within: Callable[[], np.ndarray]) -> "Uniform":
        low = table.values.min(axis=0) if self.low is None else self.low
        high = table.values.max(axis=0) if self.high is None else self.high
        if not {np.shape(low), np.shape(high)} <= {(), (table.n_columns,)} or not np.all(np.less(low, high)):
            raise InputError(
                f"Uniform needs low below high, as numbers or one for each of {table.n_columns} columns"
            )
        return Uniform(*(np.full(table.n_columns, bound, np.float64) for bound in (low, high)))

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        return {}

    def likelihood(self, params: dict[str, Array]) -> Any:
        import numpyro.distributions as dist

        return dist.Uniform(self.low, self.high).to_event(1)
