"""Counts in strips of equal length, so that a pass reads one row's numbers once for many of its entries."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from probclust.data.blocks import allocate, capacity, padded, round_up
from probclust.runtime import parallel_map, pytree

_TILE_CELLS = 2**15  # entries x clusters, of which a few arrays fit in the second-level cache
_SHARD_CELLS = 2**19


@pytree
class Tiles:
    """Consecutive rows of a matrix. Padding has the count 0."""

    rows: Int[Array, "tiles strips"]
    words: Int[Array, "tiles strips entries"]
    counts: Float[Array, "tiles strips entries"]
    used: Any
    """The number of tiles that are not padding."""
    lengths: Float[Array, " capacity"]
    """Each row's total."""
    weights: Float[Array, " capacity"]
    """Each row's frequency; 0 if it is empty."""


class Shards:
    """A CSR matrix as `Tiles` of one shape. The partition depends only on the matrix, never on the cores."""

    def __init__(
        self,
        matrix: Any,
        weights: Any,
        slots: int,
        dtype: Any,
        most: int = 8,
        devices: Sequence[Any] = (None,),
    ):
        entries, cells = np.diff(matrix.indptr), matrix.nnz * slots
        width = 16 if matrix.nnz > 24 * len(entries) else 8 if matrix.nnz > 8 * len(entries) else 4
        strips = -(-entries // width)
        ends = np.append(0, np.cumsum(strips))
        # Each shard has sums of its own for every word, so more than two must be worth that.
        count = 1 if cells < _SHARD_CELLS else int(np.clip(matrix.nnz // (256 * matrix.shape[1]) * 2, 2, 8))
        count = min(count, most) if len(devices) == 1 else len(devices)
        bounds = [0, *np.searchsorted(ends, ends[-1] * np.arange(1, count) / count), len(entries)]
        self.spans = [slice(first, last) for first, last in pairwise(bounds)]
        height = 1 << max((_TILE_CELLS // (slots * width)).bit_length() - 1, 0)
        height = min(height, 1 << int(ends[-1]).bit_length())
        room = round_up(-(-int(np.diff(ends[bounds]).max()) // height), 1) * height
        self.capacity = capacity(int(np.diff(bounds).max()))
        lengths = matrix.sum(axis=1)
        weights = np.where(lengths > 0, weights, 0)

        def lay_out(number: int) -> Tiles:
            rows, device = self.spans[number], devices[number % len(devices)]
            first, last = matrix.indptr[rows.start], matrix.indptr[rows.stop]
            shifts = (ends[rows] - ends[rows.start]) * width - (matrix.indptr[rows] - first)
            places = np.arange(last - first) + np.repeat(shifts, entries[rows])
            words, counts = (allocate(room, (width,), kind)[:room] for kind in (np.int32, dtype))
            words.ravel()[places], counts.ravel()[places] = (
                matrix.indices[first:last],
                matrix.data[first:last],
            )
            owners = np.repeat(np.arange(rows.stop - rows.start, dtype=np.int32), strips[rows])
            tiled = [np.pad(owners, (0, room - len(owners))), words, counts]
            tiled = [array.reshape(-1, height, *array.shape[1:]) for array in tiled]
            per_row = (padded(array[rows], np.float64, self.capacity) for array in (lengths, weights))
            return jax.device_put(Tiles(*tiled, np.int32(-(-len(owners) // height)), *per_row), device)  # type: ignore[call-arg,arg-type]

        self.tiles = parallel_map(lay_out, range(count))

    def split(self, per_row: np.ndarray, dtype: Any) -> list[np.ndarray]:
        return [padded(per_row[rows], dtype, self.capacity) for rows in self.spans]

    def join(self, parts: Any) -> np.ndarray:
        own = (
            np.asarray(part)[: rows.stop - rows.start] for part, rows in zip(parts, self.spans, strict=True)
        )
        return np.concatenate(list(own), dtype=np.float64)
