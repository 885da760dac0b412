"""Exponential families: both steps of a pass are products with features of the rows, dense or sparse."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from jaxtyping import Array

from probclust.data.blocks import Block, Context
from probclust.data.sparse import project, weigh
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Components, Form, Params
from probclust.runtime import parallel_map, pytree, static


@pytree
class Exponential(Components):
    base_term: Any
    gaps: bool = static()
    sparse: bool = static()
    entries: Any
    """How many cells of a row a pass reads, on average."""

    @property
    def runs_in_numpy(self) -> bool:
        return not self.sparse

    @property
    def mean_base(self) -> Any:
        return self.base_term

    def reading(self, table: Table) -> Self:
        entries = table.buffer.nnz / max(table.n_rows, 1) if table.sparse else table.n_columns  # type: ignore[attr-defined]
        return replace(self, gaps=self.gaps or table.gaps, sparse=table.sparse, entries=np.float64(entries))

    def width(self, slots: int) -> int:
        return int(self.entries * (slots / 8 if self.sparse else 2)) + 1

    def row_cost(self, slots: int) -> float:
        return float(self.entries) * (16 if self.sparse else 2 + 2 * self.gaps) * (slots + 8)

    def rows_needed(self) -> int:
        return 30

    @abstractmethod
    def features(self, block: Block) -> Sequence[Any]:
        """Each is rows x something."""

    @abstractmethod
    def coefficients(self, params: Params) -> tuple[Sequence[Any], Any]:
        """For each feature, slots x something; and each slot's constant."""

    def base(self, block: Block) -> Any:
        return 0.0

    def form(self, params: Params) -> Form:
        return _Linear(self, *self.coefficients(params))


UNBOUND: dict[str, Any] = {
    "base_term": np.float64(0),
    "gaps": False,
    "sparse": False,
    "entries": np.float64(0),
}
"""The fields of an `Exponential` that has not been shown a table."""


class _Linear(Form):
    def __init__(self, components: Exponential, coefficients: Sequence[Any], constant: Any):
        self.components, self.coefficients, self.constant = components, coefficients, constant

    def features(self, block: Block) -> Any:
        return self.components.features(block)

    def base(self, block: Block) -> Any:
        return self.components.base(block)

    def log_likelihoods(self, features: Any) -> Array:
        return sum(map(project, self.coefficients, features), self.constant[:, None])

    def sums(self, features: Any, responsibilities: Array) -> Any:
        return tuple(weigh(responsibilities, feature) for feature in features)


def mean_base(table: Table, base: Callable[[Block], Any]) -> np.float64:
    """The mean of a `Form.base` over a dense table. Rows outside the support are left out."""

    def total(rows: slice) -> float:
        covariates = None if table.covariates is None else table.covariates[rows]
        terms = base(Block(table.values[rows], table.weights[rows], context=Context(covariates)))  # type: ignore[arg-type]
        copies = 1 if table.context.copies is None else table.context.copies[rows]
        return float((np.nan_to_num(terms, neginf=0) * table.weights[rows] * copies).sum())

    return np.float64(sum(parallel_map(total, list(table.chunks()))) / table.n)


def require_cells(table: Table, family: Any, allowed: Callable[[np.ndarray, slice], Any], needs: str) -> None:
    if cell := table.find_cell(lambda values, rows: ~(allowed(values, rows) | np.isnan(values))):
        raise InputError(f"{cell}: outside the support of {type(family).__name__}, which needs {needs}")
