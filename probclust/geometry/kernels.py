"""Distances between two sets of points, a tile at a time. Each formula serves NumPy and JAX alike."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import lax
from jaxtyping import Float

from probclust.data.blocks import padded
from probclust.families.special import namespace
from probclust.runtime import compiled, parallel_map, pytree, scope, static

Points = Float[np.ndarray, "rows d"]

STRIP = 256
"""The most rows in one call of `Targets.within`."""
_HEIGHT, _WIDTH = 64, 1024
_NUMPY_TERMS = 2**21  # pairs x columns; NumPy is done with these long before XLA has compiled
_PRODUCTS_FROM = 12  # columns
_CANCELLED = 1e-4  # a squared distance below this share of the squared lengths has lost digits
_ROUNDING = 1e-13
_UNROLLED = 16
_SQUARES = "euclidean", "sqeuclidean", "cosine"


@pytree
class Kernel:
    """A distance that adds up over columns."""

    name: str = static()
    """One of `_SQUARES`, "manhattan", "minkowski", "chebyshev", "gower" or "nan_euclidean"."""
    weights: Float[np.ndarray, " d"]
    floors: Float[np.ndarray, " d"]
    """Under "gower", a column counts for the pairs whose two cells add up to at least this."""
    p: Any = 2.0
    unknown: Any = np.nan
    """The distance between rows that have no column in common."""

    def __call__(self, left: Any, right: Any) -> Any:
        """Both have the columns first, and then axes that broadcast."""
        xp = namespace(left, right)
        zeros = xp.zeros(np.broadcast_shapes(left.shape[1:], right.shape[1:]))
        columns = left, right, self.weights, self.floors
        if self.name not in ("gower", "nan_euclidean"):
            return self.finish(_fold(self._add, zeros, columns))
        total, count = _fold(self._add_present, (zeros, zeros), columns)
        mean = total / xp.maximum(count, 1e-300)
        return xp.where(count > 0, mean if self.name == "gower" else xp.sqrt(mean * len(left)), self.unknown)

    def _add(self, total: Any, one: Any, other: Any, *_: Any) -> Any:
        gap = one - other
        if self.name == "chebyshev":
            return namespace(gap).maximum(total, abs(gap))
        return total + (
            gap * gap
            if self.name in _SQUARES
            else abs(gap)
            if self.name == "manhattan"
            else abs(gap) ** self.p
        )

    def _add_present(self, sums: Any, one: Any, other: Any, weight: Any, floor: Any) -> Any:
        xp, gap = namespace(one, other), one - other
        term = xp.minimum(abs(gap), 1) * weight if self.name == "gower" else gap * gap
        present = one + other >= floor
        return sums[0] + xp.where(present, term, 0), sums[1] + xp.where(present, weight, 0)

    def finish(self, total: Any) -> Any:
        if self.name == "euclidean":
            return namespace(total).sqrt(total)
        return (
            total ** (1 / self.p)
            if self.name == "minkowski"
            else total / 2
            if self.name == "cosine"
            else total
        )

    @property
    def norm(self) -> float | None:
        """The p of a Minkowski distance that ranks pairs as this one does."""
        norms = dict.fromkeys(_SQUARES, 2.0) | {"manhattan": 1.0, "chebyshev": np.inf, "minkowski": self.p}
        return norms.get(self.name)

    def in_norm(self, distance: float) -> float:
        return {"sqeuclidean": distance**0.5, "cosine": (2 * distance) ** 0.5}.get(self.name, distance)

    def paired(self, left: Points, right: Points) -> np.ndarray:
        """Between the rows in the same places."""
        return self(left.T, right.T)


def _fold(step: Callable[..., Any], start: Any, columns: tuple[Any, ...]) -> Any:
    if namespace(columns) is not np and len(columns[0]) > _UNROLLED:
        return lax.scan(lambda sums, column: (step(sums, *column), None), start, columns, unroll=_UNROLLED)[0]
    for position in range(len(columns[0])):
        start = step(start, *(own[position] for own in columns))
    return start


def _by_products(kernel: Kernel, d: int) -> bool:
    return kernel.name in _SQUARES and d >= _PRODUCTS_FROM


def _tile(kernel: Kernel, left: Any, right: Any) -> Any:
    """`right` is transposed. Where a matrix product has too few digits, the result is -1."""
    if not _by_products(kernel, len(right)):
        return kernel(left.T[:, :, None], right[:, None])
    lengths = (left * left).sum(axis=1)[:, None] + (right * right).sum(axis=0)
    squares = lengths - 2 * (left @ right)
    return namespace(left).where(squares > _CANCELLED * lengths, kernel.finish(abs(squares)), -1)


def _close(kernel: Kernel, left: Any, right: Any, radius: Any) -> Any:
    """The pairs within a radius. After a matrix product, those that rounding may have put beyond it too."""
    if not _by_products(kernel, len(right)):
        return _tile(kernel, left, right) <= radius
    own, other = (left * left).sum(axis=1)[:, None], (right * right).sum(axis=0)
    return left @ right >= (own * (1 - _ROUNDING) - radius**2) / 2 + other * ((1 - _ROUNDING) / 2)


_compiled_tile, _compiled_close = compiled()(_tile), compiled()(_close)


class Targets:
    """Points that are laid out once, for many others to be measured against."""

    def __init__(self, kernel: Kernel, points: Points):
        self.kernel, self.points = kernel, points
        self._products = _by_products(kernel, points.shape[1])
        self._centre = np.median(points[:: len(points) // 64 + 1], axis=0) if self._products else 0.0

    @cached_property
    def _tiles(self) -> list[Any]:
        parts = (
            self.points[first : first + _WIDTH] - self._centre for first in range(0, len(self.points), _WIDTH)
        )
        return jax.device_put([padded(part, room=_WIDTH).T.copy() for part in parts])

    def __call__(self, queries: Points, first: int = 0, out: np.ndarray | None = None) -> np.ndarray:
        """Queries x points, from the point `first` on."""
        count, d = self.points.shape
        out = np.empty((len(queries), count - first)) if out is None else out
        if len(queries) * count * (4 if self._products else d) <= _NUMPY_TERMS:
            out[:] = _tile(self.kernel, queries - self._centre, (self.points[first:] - self._centre).T.copy())
            return self._mended(out, queries, first)

        if count < min(len(queries), _WIDTH // 4):  # tiles would be mostly padding
            out[:] = Targets(self.kernel, queries)(self.points[first:]).T
            return out

        def strip(top: int) -> None:
            rows, own = out[top : top + _HEIGHT], queries[top : top + _HEIGHT]
            left = jax.device_put(padded(own - self._centre, room=_HEIGHT))
            for start in range(first // _WIDTH * _WIDTH, count, _WIDTH):
                tile = np.asarray(_compiled_tile(kernel, left, tiles[start // _WIDTH]))
                place = rows[:, max(start - first, 0) : start + _WIDTH - first]
                place[:] = tile[: len(rows), max(first - start, 0) :][:, : place.shape[1]]
            self._mended(rows, own, first)

        with scope():
            kernel, tiles = jax.device_put(self.kernel), self._tiles
            parallel_map(strip, range(0, len(queries), _HEIGHT))
        return out

    def within(self, rows: slice, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of one of these points and a later one that are within `radius`."""
        left, (count, d) = self.points[rows] - self._centre, self.points.shape
        limit = np.float64(self.kernel.in_norm(radius) if self._products else radius)
        if count * count * (4 if self._products else d) <= _NUMPY_TERMS:
            one, other = np.nonzero(_close(self.kernel, left, (self.points - self._centre).T.copy(), limit))
        else:
            with scope():
                kernel, queries, limit = jax.device_put((self.kernel, padded(left, room=STRIP), limit))
                tiles = self._tiles[rows.start // _WIDTH :]
                found = [
                    np.flatnonzero(np.asarray(_compiled_close(kernel, queries, tile, limit)))
                    for tile in tiles
                ]
            one, other = np.divmod(np.concatenate(found), _WIDTH)
            other += _WIDTH * np.repeat(np.arange(len(self._tiles))[-len(tiles) :], list(map(len, found)))
        real = (one < len(left)) & (other < count) & (other > one + rows.start)
        one, other = one[real] + rows.start, other[real]
        if self._products and _ROUNDING * (left * left).sum(axis=1).max() > 1e-10 * float(limit) ** 2:
            real = self.kernel.paired(self.points[one], self.points[other]) <= radius
            one, other = one[real], other[real]
        return one, other

    def _mended(self, distances: np.ndarray, queries: Points, first: int) -> np.ndarray:
        if self._products:
            rows, columns = np.divmod(np.flatnonzero(distances < 0), max(distances.shape[1], 1))
            for start in range(0, len(rows), _WIDTH):
                pairs = rows[start : start + _WIDTH], columns[start : start + _WIDTH]
                gaps = queries[pairs[0]] - self.points[pairs[1] + first]
                distances[pairs] = self.kernel.finish(np.einsum("ij,ij->i", gaps, gaps))
        return distances
