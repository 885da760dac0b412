"""A grid as two colours of a checkerboard, in which the neighbours of a run of sites are runs too.

The box around the mask gets a margin, and odd strides. A site's colour is then the parity of its flat
position, and each neighbour lies at one offset in the other colour's array. So a sweep gathers nothing.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int

from probclust.data.blocks import Blocks, Context, allocate, round_up
from probclust.data.images import Grid
from probclust.data.table import Table
from probclust.runtime import pytree

ABSENT, FREE = -2, -1
"""A site's code, if its class is not known."""

_BLOCK = 2048


@pytree
class Sites:
    """The blocks that hold any pixel: those of one colour, and then those of the other."""

    blocks: Blocks
    """A site's weight is 1 if it has a value, and its code is the context's `known`."""
    starts: Int[Array, " room"]
    """Where each block lies in its colour's array."""
    count: Any
    offsets: Int[Array, "2 neighbours"]
    strengths: Float[Array, " neighbours"]


@dataclass(frozen=True, eq=False)
class Lattice:
    grid: Grid
    spacing: tuple[float, ...] | None

    @cached_property
    def _crop(self) -> tuple[slice, ...]:
        axes = range(len(self.grid.shape))
        if (mask := self.grid.mask) is None:
            return tuple(slice(0, length) for length in self.grid.shape)
        used = (np.flatnonzero(mask.any(axis=tuple(set(axes) - {axis}))) for axis in axes)
        return tuple(slice(own[0], own[-1] + 1) for own in used)

    @cached_property
    def _box(self) -> tuple[int, ...]:
        first, *others = (int(own.stop - own.start) for own in self._crop)
        return first, *((length + 1) | 1 for length in others)

    @cached_property
    def _axes(self) -> list[int]:
        """Those along which there are neighbours."""
        return [axis for axis, own in enumerate(self._crop) if own.stop - own.start > 1] or [0]

    @cached_property
    def strides(self) -> np.ndarray:
        return np.cumprod([1, *self._box[:0:-1]])[::-1][self._axes]

    @cached_property
    def strengths(self) -> np.ndarray:
        """Along each axis, in proportion to the face that two neighbours share."""
        spacing = np.array(self.spacing or np.ones(len(self._box)))[self._axes]
        return spacing.min() / spacing

    @cached_property
    def size(self) -> int:
        return min(_BLOCK, max(1 << (int(np.prod(self._box)) // 2).bit_length(), 32))

    @cached_property
    def _margin(self) -> int:
        return int(-(-(self.strides.sum() + 1) // self.size)) * self.size

    @cached_property
    def length(self) -> int:
        """Of one colour's array."""
        return (
            round_up(-(-int(np.prod(self._box)) // (2 * self.size)) + 2 * self._margin // self.size, 1)
            * self.size
        )

    def _window(self, flat: np.ndarray) -> np.ndarray:
        box = flat[2 * self._margin :][: np.prod(self._box)].reshape(self._box)
        return box[tuple(slice(own.stop - own.start) for own in self._crop)]

    @cached_property
    def _inside(self) -> Any:
        return ... if self.grid.mask is None else self.grid.mask[self._crop]

    def flatten(self, rows: np.ndarray, outside: Any) -> np.ndarray:
        """A value for each pixel, by flat position."""
        flat = np.full(2 * self.length, outside, rows.dtype)
        window = self._window(flat)
        window[self._inside] = rows.reshape(window.shape) if self._inside is ... else rows
        return flat

    def lift(self, laid: np.ndarray) -> np.ndarray:
        """A value for each pixel, from colours x positions."""
        flat = np.empty(2 * self.length, laid.dtype)
        flat[0::2], flat[1::2] = laid
        return self._window(flat)[self._inside].ravel()

    def field(self, shares: np.ndarray) -> np.ndarray:
        """For each pixel, the sum of its neighbours' values by their strengths."""
        flat, total = self.flatten(shares, 0), np.zeros(2 * self.length, shares.dtype)
        for stride, strength in zip(self.strides, self.strengths.tolist(), strict=True):
            total[stride:-stride] += strength * (flat[2 * stride :] + flat[: -2 * stride])
        return self._window(total)[self._inside].ravel()

    def patch(self, count: int) -> np.ndarray:
        """The flat offsets of at least `count` pixels around one, along the axes with near neighbours."""
        strides = self.strides[self.strengths > 0.5]
        steps = np.array(list(itertools.product(range(-3, 4), repeat=len(strides))))
        distances = (steps**2).sum(axis=1)
        return steps[distances <= np.sort(distances)[:count][-1]] @ strides


@dataclass(frozen=True, eq=False)
class Pixels:
    """A table on its lattice."""

    table: Table
    lattice: Lattice

    @staticmethod
    def of(table: Table, spacing: tuple[float, ...] | None) -> "Pixels":
        return table.remember(
            ("pixels", spacing), lambda: Pixels(table, Lattice(table.remarks.grid, spacing))
        )

    @cached_property
    def rows(self) -> np.ndarray:
        """The table's row at each flat position; `FREE` for a pixel with no value."""
        counted = self.table.counted
        if counted is None:
            return self.lattice.flatten(np.arange(self.table.n_rows, dtype=np.int32), ABSENT)
        return self.lattice.flatten(np.where(counted, counted.cumsum(dtype=np.int32) - 1, FREE), ABSENT)

    @cached_property
    def places(self) -> np.ndarray:
        """The reverse."""
        return np.flatnonzero(self.rows >= 0).astype(np.int32)

    def around(self, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Rows x offsets: the rows at these flat offsets, or a negative number."""
        return self.rows.take(self.places[rows][:, None] + offsets, mode="clip")

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        n = self.table.n_rows
        return np.arange(n) if n <= count else np.sort(rng.choice(n, count, replace=False))

    @cached_property
    def sites(self) -> Sites:
        lattice, table, size = self.lattice, self.table, self.lattice.size
        used = np.flatnonzero(self.rows.reshape(-1, 2 * size).max(axis=1) > ABSENT)
        numbers = np.resize(used, room := round_up(len(used), 1))

        def blocked(flat: np.ndarray) -> np.ndarray:
            return flat.reshape(-1, size, 2)[numbers].transpose(2, 0, 1).ravel()

        rows, n = blocked(self.rows), 2 * room * size
        values, weights, codes = (
            allocate(n, shape, dtype)[:n]
            for shape, dtype in (
                ((table.n_columns,), table.buffer.dtype),
                ((), table.buffer.dtype),
                ((), np.int8),
            )
        )
        table.buffer.take(rows, axis=0, out=values, mode="clip")
        weights[:], known = rows >= 0, table.remarks.known
        codes[:] = np.minimum(rows, FREE) if known is None else blocked(lattice.flatten(known, ABSENT))
        steps = np.concatenate([lattice.strides, -lattice.strides])
        fields: Any = (
            (numbers * size).astype(np.int32),
            np.int32(len(used)),
            ((steps + np.arange(2)[:, None]) >> 1).astype(np.int32),
            np.tile(lattice.strengths, 2).astype(table.buffer.dtype),
        )
        return Sites(Blocks.of(values, weights, Context(known=codes), n, size), *fields)
