"""Sums of the distances between all pairs of rows, by cluster, without holding rows x rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from probclust.data.blocks import padded, round_up, slice_of
from probclust.geometry.clouds import Cloud
from probclust.runtime import compiled, parallel_map, programs, scope

_TILE = 256  # rows; a tile's distances to another stay in one core's cache
_WORTH_COMPILING = 5e8  # pairs x columns
_ROUNDING = 64 * np.finfo(np.float64).eps
_MOST_REMOTE = 100  # expanding the square loses this factor twice


class PairSums(NamedTuple):
    """For each row."""

    own: Float[np.ndarray, " rows"]
    """The summed distance to the rows of its cluster."""
    total: Float[np.ndarray, " rows"]
    """The summed distance to all rows."""
    neighbour: Float[np.ndarray, " rows"]
    """The least mean distance to the rows of another cluster."""


def pair_sums(cloud: Cloud, codes: Int[np.ndarray, " rows"]) -> PairSums:
    """`codes` number the clusters from 0, and none is empty."""
    order = np.argsort(codes, kind="stable")
    cloud, codes, sizes = cloud.take(order), codes[order], np.bincount(codes)
    points = cloud.points
    results, pending = np.empty((3, len(points))), np.arange(len(points))

    def record(rows: Any, sums: Float[np.ndarray, "k rows"]) -> None:
        own = codes[rows], np.arange(sums.shape[1])
        means = sums / sizes[:, None]
        means[own] = np.inf
        results[:, rows] = sums[own], sums.sum(axis=0), means.min(axis=0)

    if cloud.kernel.name == "euclidean" and len(points) * points.size > _WORTH_COMPILING:
        radii = _by_products(points, codes, len(sizes), record)
        # Rows far from their tile's centre, for the distances that matter to them, have lost digits.
        scale = np.maximum(results[0] / sizes[codes], results[2])
        pending = np.flatnonzero(radii > _MOST_REMOTE * scale)
    firsts = np.cumsum(sizes) - sizes

    def by_differences(part: slice) -> None:
        rows = pending[part]
        distances = cloud.to(points[rows])
        distances[np.arange(len(rows)), rows] = 0
        record(rows, np.add.reduceat(distances, firsts, axis=1).T)

    parallel_map(by_differences, cloud.strips(len(pending)))
    return PairSums(*results[:, np.argsort(order)])


def _by_products(
    points: np.ndarray, codes: np.ndarray, k: int, record: Callable[[Any, np.ndarray], None]
) -> np.ndarray:
    """Record each tile's sums, and return how far each row is from the centre that its tile used."""
    n_rows, slots = len(points), round_up(k + 1, 16)
    room, n_tiles = round_up(n_rows, _TILE), -(-n_rows // _TILE)
    filled = np.pad(codes, (0, room - n_rows), constant_values=slots - 1)
    radii = np.empty(n_rows)
    programs.review()
    with scope():
        others = jax.device_put((padded(points, room=room), padded(filled, np.int32)))

        def measure(tile: int) -> None:
            rows = slice(tile * _TILE, (tile + 1) * _TILE)
            centre = np.median(points[rows], axis=0)
            radii[rows] = np.linalg.norm(points[rows] - centre, axis=1)
            sums = _tile_sums(slots, others, centre, np.int64(tile), np.int64(n_tiles))
            record(rows, np.asarray(sums)[:k, : len(radii[rows])])

        parallel_map(measure, range(n_tiles))
    return radii


@compiled(static_argnums=0)
def _tile_sums(
    slots: int, others: tuple[Array, Array], centre: Array, tile: Array, n_tiles: Array
) -> Float[Array, "slots tile"]:
    rows = (slice_of(others[0], tile, _TILE) - centre).T
    lengths = (rows * rows).sum(axis=0)
    rows = -2 * rows

    def add_tile(position: Array, sums: Array) -> Array:
        values, codes = slice_of(others, position, _TILE)
        values = values - centre
        squares = values @ rows + (values * values).sum(axis=1)[:, None] + lengths
        # Between equal rows only rounding is left, and its square root would not be small.
        distances = jnp.sqrt(jnp.where(squares > _ROUNDING * lengths, squares, 0))
        return sums.at[codes].add(distances, mode="promise_in_bounds", wrap_negative_indices=False)

    return lax.fori_loop(0, n_tiles, add_tile, jnp.zeros((slots, _TILE)))
