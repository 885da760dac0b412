"""Rows in a padded buffer, read by compiled code one cache-sized block at a time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust import runtime
from probclust.data.sparse import is_sparse
from probclust.runtime import pytree, static

Sums = TypeVar("Sums")
Span = tuple[Any, Any]
"""The first block and the one past the last."""

ALIGNMENT = 64  # JAX shares a NumPy buffer on the CPU only if it is aligned to this


def largest_block() -> int:
    return 2**12 if runtime.on_cpu() else 2**20


def round_up(count: int, least: int) -> int:
    """The next of a few sizes, at most a quarter more, so that nearby sizes share compiled programs."""
    step = max(least, 1 << max(count.bit_length() - 3, 0))
    return max(-(-count // step), 1) * step


def capacity(n_rows: int) -> int:
    return round_up(n_rows, 32)


def allocate(n_rows: int, row_shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A zeroed buffer with room for padding. Pages that are never written take no memory."""
    shape = (capacity(n_rows), *row_shape)
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + ALIGNMENT, np.uint8)
    offset = -raw.ctypes.data % ALIGNMENT
    return raw[offset : offset + n_bytes].view(dtype).reshape(shape)


def padded(rows: np.ndarray, dtype: Any = None, room: int = 0) -> np.ndarray:
    """A copy of `rows` in a buffer from `allocate`."""
    buffer = allocate(max(len(rows), room), rows.shape[1:], dtype or rows.dtype)
    buffer[: len(rows)] = rows
    return buffer


def sealed(rows: np.ndarray, room: int = 0, dtype: Any = np.float64) -> np.ndarray:
    return seal(padded(rows, dtype, room), len(rows))


def seal(buffer: np.ndarray, n_rows: int) -> np.ndarray:
    """Fill the last block with a real row: zeros can be outside a family's support."""
    buffer[n_rows : n_rows + largest_block()] = buffer[0]
    buffer.flags.writeable = False
    return buffer


def block_size(capacity: int, preferred: int) -> int:
    size = capacity
    while size > min(1.4 * preferred, largest_block()) and size % 32 == 0:
        size //= 2
    return size


class Context(NamedTuple):
    """What is known about rows besides their values."""

    covariates: Any = None
    groups: Any = None
    """Numbered from 0."""
    copies: Any = None
    """How many times each row's group counts."""
    known: Any = None
    """Each row's cluster, or -1."""


class Block(NamedTuple):
    values: Any
    """Rows x columns, with NaN in the gaps; or sparse `Entries`."""
    weights: Float[Array, " rows"]
    """Frequencies; 0 for padding."""
    given: Array | None = None
    """Labels (-1 where free) or rows x k responsibilities (0 where free) that replace the model's own."""
    context: Context = Context()
    number: Any = 0
    key: Any = None
    """With a key, what is hidden in a row besides its label is drawn; without, it is averaged over."""


@pytree
class Blocks:
    values: Any
    weights: Float[Array, " capacity"] | None
    n_rows: Any
    given: Any
    context: Context
    size: int = static()
    order: Any = None
    """The order in which `total` takes the rows, where that makes the blocks cheaper."""
    key: Any = None

    @staticmethod
    def of(values: Any, weights: Any, context: Context, n_rows: int, size: int) -> "Blocks":
        """On the CPU a compiled call shares the padded buffers. Any other device gets a copy now."""
        if not runtime.on_cpu():
            values, weights, context = jax.device_put((values, weights, context))
        return Blocks(values, weights, np.int64(n_rows), None, context, size)

    @property
    def count(self) -> Any:
        return (self.n_rows + self.size - 1) // self.size

    def block(self, index: Any, reordered: bool = False) -> Block:
        arrays = self.values, self.weights, self.given, self.context
        if reordered and self.order is not None:
            values, weights, given, context = _rows_of(arrays, slice_of(self.order, index, self.size))
        else:
            values, weights, given, context = slice_of(arrays, index, self.size)
        if weights is None:
            weights = (index * self.size + jnp.arange(self.size) < self.n_rows).astype(values.dtype)
        key = None if self.key is None else jax.random.fold_in(self.key, index)
        return Block(values, weights, given, context, index, key)

    def gather(self, rows: Array) -> Block:
        """A block of the rows at these positions."""
        values, weights, given, context = _rows_of(
            (self.values, self.weights, self.given, self.context), rows
        )
        return Block(
            values, jnp.ones(len(rows), values.dtype) if weights is None else weights, given, context
        )

    def batch(self, key: Array, size: int) -> "Blocks":
        """Random rows, weighted to stand for all."""
        block = self.gather(jax.random.randint(key, (size,), 0, self.n_rows))
        weights = block.weights.astype(jnp.float64) * (self.n_rows / size)
        return Blocks(block.values, weights, size, None, block.context, size)

    def for_each(self, function: Callable[[Block], tuple[Array, Array]]) -> tuple[Array, Array]:
        """Of a function that gives row values and a term: the whole buffer's values, and the sum."""
        indices = np.arange(len(self.values) // self.size)
        values, terms = lax.map(
            lambda index: function(self.block(jnp.minimum(index, self.count - 1))), indices
        )
        return values.ravel(), jnp.where(indices < self.count, terms, 0).sum()

    def total(self, function: Callable[[Block], Sums], span: Span | None = None) -> Sums:
        """The pass: map each block to additive terms, and sum them in order, in float64."""
        if self.size == len(self.values):
            return _wide(function(self.block(0)))
        span = (0, self.count) if span is None else span
        return add_up(lambda index: function(self.block(index, reordered=True)), span)


def slice_of(arrays: Any, index: Any, size: int) -> Any:
    """Block `index` of each array."""

    def part(rows: Any) -> Any:
        if is_sparse(rows):
            return rows.block(index, size)
        return lax.dynamic_slice_in_dim(rows, index * size, size, allow_negative_indices=False)

    return jax.tree.map(part, arrays, is_leaf=is_sparse)


def _rows_of(arrays: Any, rows: Array) -> Any:
    return jax.tree.map(
        lambda array: array.gather(rows) if is_sparse(array) else pick(array, rows), arrays, is_leaf=is_sparse
    )


def pick(array: Array, positions: Any, axis: int = 0) -> Array:
    """`take` without the bounds checks, which would stop XLA from vectorising."""
    return array.at[(slice(None),) * axis + (positions.astype(np.int32),)].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


def add_at(table: Array, places: Any, terms: Array) -> Array:
    return table.at[places].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def add_up(terms: Callable[[Any], Sums], span: Span) -> Sums:
    """The float64 sum of `terms(i)` over a span that need not be known when compiling."""
    terms = jax.jit(terms, inline=True)  # traced once, for both its shapes and the loop
    first, last = (jnp.asarray(end, jnp.int64) for end in span)
    zeros = jax.tree.map(lambda term: jnp.zeros(term.shape, jnp.float64), jax.eval_shape(terms, first))
    return lax.fori_loop(first, last, lambda i, sums: jax.tree.map(lax.add, sums, _wide(terms(i))), zeros)


def _wide(terms: Sums) -> Sums:
    return jax.tree.map(lambda term: term.astype(jnp.float64), terms)
