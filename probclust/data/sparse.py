"""Sparse rows as compiled code reads them. Work and memory follow the number of entries."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from probclust.runtime import pytree, static


@pytree
class Entries:
    """The cells of a block that are not 0, in the order of their rows. Padding has the value 0."""

    rows: Int[Array, " entries"]
    columns: Int[Array, " entries"]
    values: Float[Array, " entries"]
    shape: tuple[int, int] = static()

    dtype = np.dtype(np.float64)

    def __len__(self) -> int:
        return self.shape[0]

    def block(self, index: Any, size: int) -> "Entries":
        return self

    def dense(self) -> Float[Array, "rows columns"]:
        return jnp.zeros(self.shape).at[self.rows, self.columns].add(self.values)

    def by_row(self, terms: Array) -> Array:
        return jax.ops.segment_sum(
            terms, self.rows, len(self), indices_are_sorted=True, mode="promise_in_bounds"
        )

    def by_column(self, terms: Array) -> Array:
        return jax.ops.segment_sum(terms, self.columns, self.shape[1], mode="promise_in_bounds")


@pytree
class SparseRows:
    """A padded CSR matrix."""

    starts: Int[Array, " capacity+1"]
    entries: Entries
    room: int = static()
    """No block has more entries,"""
    longest: int = static()
    """and no row."""

    dtype = Entries.dtype

    def __len__(self) -> int:
        return len(self.entries)

    def block(self, index: Any, size: int) -> Entries:
        first, last = self.starts[index * size], self.starts[(index + 1) * size]
        part = jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, first, self.room), self.entries)
        return Entries(
            jnp.clip(part.rows - (index * size), 0, size - 1).astype(np.int32),
            part.columns,
            jnp.where(np.arange(self.room) < last - first, part.values, 0),
            (size, self.entries.shape[1]),
        )

    def gather(self, rows: Array) -> Entries:
        places = self.starts[rows, None] + np.arange(self.longest)
        values = jnp.where(places < self.starts[rows + 1, None], self.entries.values[places], 0)
        return Entries(
            jnp.repeat(np.arange(len(rows), dtype=np.int32), self.longest),
            self.entries.columns[places].ravel(),
            values.ravel(),
            (len(rows), self.entries.shape[1]),
        )


def is_sparse(values: Any) -> bool:
    return isinstance(values, Entries | SparseRows)


def as_dense(values: Any) -> Any:
    return values.dense() if is_sparse(values) else values


def row_sums(values: Any, term: Callable[[Any], Any]) -> Any:
    """Each row's sum of `term` of its cells, which must be 0 at 0."""
    return values.by_row(term(values.values)) if is_sparse(values) else term(values).sum(axis=1)


def scale_rows(values: Any, factors: Any) -> Any:
    if is_sparse(values):
        return replace(values, values=values.values * factors[values.rows])
    return values * factors[:, None]


def project(coefficients: Float[Array, "slots columns"], values: Any) -> Float[Array, "slots rows"]:
    if is_sparse(values):
        return values.by_row(coefficients.T[values.columns] * values.values[:, None]).T
    return coefficients @ values.T


def weigh(weights: Float[Array, "slots rows"], values: Any) -> Float[Array, "slots columns"]:
    if is_sparse(values):
        return values.by_column(weights.T[values.rows] * values.values[:, None]).T
    return weights @ values
