"""Lloyd's passes on large data, skipping the rows whose label cannot have changed (Hamerly 2010).

Each row keeps a margin: how much farther its second centre is than its first, at least. A move of the
centres uses up margin, and only rows with none left are scored again. Only rows that change cluster are
summed again. The result is that of plain passes. NumPy picks the rows, several times faster than XLA can.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from probclust.data.blocks import Block, Blocks, Span, add_up, allocate, padded, pick, slice_of
from probclust.data.table import chunks
from probclust.geometry.nearest import rank_scores
from probclust.inference.labels import hard
from probclust.inference.schedules import ShardedSweeper, add, shards, to_host
from probclust.models.kmeans import CentreParams, Centres, CentreSums, Scorer, sum_by_label
from probclust.runtime import compiled, parallel_map

Rows = Int[Array, " room"]

_PICKING_COST = 2500  # in the units of `row_cost`: to find a row, fetch it and put its result back
_LEAST_INERTIA_SHARE = 1e-6  # below this share of the squared lengths, their difference has too few digits
_AT_REST = 1e-14  # centres that move less are only being rounded
_GLANCE = 512


def _keeps_margins(centres: Centres) -> bool:
    """Not if a row is scored about as fast as its margin is looked after."""
    return centres.row_cost() * np.dtype(centres.precision).itemsize > 2000


def _fetch(blocks: Blocks, rows: Rows, first: Any, index: Array) -> tuple[Block, Array]:
    """Block `index` of `rows` or, if `first` is not negative, of all rows from that block on."""

    def in_order() -> tuple[Block, Array]:
        return blocks.block(first + index), ((first + index) * blocks.size + np.arange(blocks.size)).astype(
            np.int32
        )

    def picked() -> tuple[Block, Array]:
        positions = slice_of(rows, index, blocks.size)
        return blocks.gather(positions), positions

    return lax.cond(first >= 0, in_order, picked)


def _fill(outputs: Any, size: int, count: Any, part: Callable[[Array], Any]) -> Any:
    """Write `part(i)` into block i of the outputs, for as many blocks as hold `count` rows."""

    def write(index: Array, outputs: Any) -> Any:
        return jax.tree.map(
            lambda whole, piece: lax.dynamic_update_slice_in_dim(
                whole, piece.astype(whole.dtype), index * size, 0, allow_negative_indices=False
            ),
            outputs,
            part(index),
        )

    return lax.fori_loop(0, -(-count // size), write, outputs)


@compiled()
def _squared_lengths(
    centres: Centres, blocks: Blocks, rows: Rows, job: Int[Array, "2"]
) -> Float[Array, " room"]:
    first, count = job

    def part(index: Array) -> Array:
        return centres.scaling.rows(blocks.block(first + index).values, np.float64) ** 2 @ np.ones(centres.d)

    return _fill(jnp.zeros(rows.shape), blocks.size, count, part)


@compiled()
def _score(
    centres: Centres, params: CentreParams, blocks: Blocks, lengths: Array, rows: Rows, job: Int[Array, "3"]
) -> tuple[Rows, Float[Array, " room"]]:
    """The labels and margins of `count` rows. `lengths` begins at row `start`."""
    first, count, start = job

    def run(scorer: Scorer) -> tuple[Array, Array]:
        def part(index: Array) -> tuple[Array, Array | None]:
            if not _keeps_margins(centres):
                return rank_scores(scorer.scores(blocks.block(first + index).values)).position, None
            block, positions = _fetch(blocks, rows, first, index)
            labels, best, second = rank_scores(scorer.scores(block.values), second=True)
            length: Any = 0.0
            if scorer.lacks_length:
                own = jnp.clip(positions - start.astype(np.int32), 0, len(lengths) - 1)
                length = lax.cond(
                    first >= 0, lambda: slice_of(lengths, index, blocks.size), lambda: pick(lengths, own)
                )
                length = length.astype(best.dtype)
            # Twice the rounding error of a squared distance, so that a margin is never an artefact.
            error = 8 * (centres.d + 4) ** 0.5 * jnp.finfo(best.dtype).eps * (length + jnp.abs(best))
            near, far = jnp.abs(length - 2 * best) + error, jnp.maximum(length - 2 * second - error, 0)
            return labels, jnp.sqrt(far) - jnp.sqrt(near)

        margins = jnp.zeros(rows.shape, centres.precision) if _keeps_margins(centres) else None
        return _fill((jnp.zeros_like(rows), margins), blocks.size, count, part)

    return centres.with_scorer(params, blocks.values.dtype, run)


@compiled()
def _sum(
    centres: Centres, blocks: Blocks, rows: Rows, labels: Rows, job: Int[Array, "3"]
) -> tuple[Array, Array]:
    """Each cluster's size and sum over `count` rows: the first `added` are added, the rest taken away."""
    first, count, added = job

    def block_sums(index: Array) -> tuple[Array, Array]:
        block = _fetch(blocks, rows, first, index)[0]
        position = index * blocks.size + jnp.arange(blocks.size)
        weights = jnp.where(position < added, 1.0, jnp.where(position < count, -1.0, 0.0)) * block.weights
        weighted = centres.scaling.rows(block.values, np.float64) * weights[:, None]
        return sum_by_label((weights, weighted), slice_of(labels, index, blocks.size), centres.slots)

    return add_up(block_sums, (0, -(-count // blocks.size)))


class _Shard:
    """The labels, margins and running sums of consecutive rows."""

    def __init__(self, centres: Centres, blocks: Blocks, span: Span, room: int, n_rows: int):
        self.centres, self.blocks, self.first = centres, blocks, int(span[0])
        self.start = self.first * blocks.size
        self.count = min(int(span[1]) * blocks.size, n_rows) - self.start
        self.labels = np.zeros(self.count, np.int32)
        self.margins: Any = None
        self.sums: Any = None
        self._rows, self._labels = allocate(room, (), np.int32), allocate(room, (), np.int32)
        lengths = np.asarray(
            _squared_lengths(centres, blocks, self._rows, np.array([self.first, self.count]))
        )
        self._lengths = padded(lengths, centres.precision)[:room]
        lengths = lengths[: self.count]
        if blocks.weights is not None:
            lengths = lengths * np.asarray(blocks.weights)[self.start :][: self.count]
        self.total_length = lengths.sum()

    def impose(self, given: np.ndarray) -> None:
        self.labels = given[self.start :][: self.count]
        self._sum_all()

    def relabel(self, params: CentreParams, used: np.ndarray, most_stale: float) -> None:
        """Follow a move of the centres that `used` this much of each cluster's margins."""
        some = slice(None, None, max(self.count // _GLANCE, 1))
        if self.margins is None or np.mean(self.margins[some] <= used[self.labels[some]]) > most_stale:
            previous, (self.labels, self.margins) = self.labels, self._score(params, self.first, self.count)
            moved = np.flatnonzero(self.labels != previous)
            old = previous[moved]
        else:
            self.labels, self.margins = (
                np.require(own, requirements=("W", "O")) for own in (self.labels, self.margins)
            )
            for rows in chunks(self.count, 8):
                self.margins[rows] -= used.take(self.labels[rows], mode="clip")
            stale = np.flatnonzero(self.margins <= 0)
            np.add(stale, self.start, out=self._rows[: len(stale)], casting="unsafe")
            new, self.margins[stale] = self._score(params, -1, len(stale))
            previous = self.labels.take(stale)
            changed = np.flatnonzero(new != previous)
            moved, old = stale[changed], previous[changed]
            self.labels[moved] = new[changed]
        if self.sums is None or 3 * len(moved) > self.count:
            self._sum_all()
        elif count := len(moved):
            self._rows[: 2 * count] = np.tile(moved + self.start, 2)
            self._labels[:count], self._labels[count : 2 * count] = self.labels[moved], old
            self.sums = add([self.sums, self._sum(-1, 2 * count, count)])

    def _score(self, params: CentreParams, first: int, count: int) -> tuple[np.ndarray, Any]:
        job = np.array([first, count, self.start])
        scored = _score(self.centres, params, self.blocks, self._lengths, self._rows, job)
        return jax.tree.map(lambda output: np.asarray(output)[:count], scored)

    def _sum_all(self) -> None:
        self._labels[: self.count] = self.labels
        self.sums = self._sum(self.first, self.count, self.count)

    def _sum(self, *job: int) -> Any:
        return to_host(_sum(self.centres, self.blocks, self._rows, self._labels, np.array(job)))


class PrunedSweeper:
    def __init__(self, centres: Centres, blocks: Blocks):
        spans, n_rows = shards(centres, blocks, economy=4), int(blocks.n_rows)
        room = blocks.size * -(-len(blocks.values) // blocks.size // len(spans))
        self._plain = ShardedSweeper(centres, hard, blocks)
        self._active = np.asarray(centres.active)
        self._most_stale = centres.row_cost() / (1.2 * centres.row_cost() + _PICKING_COST)
        centres, blocks = jax.device_put((centres, blocks))
        self._shards = parallel_map(lambda span: _Shard(centres, blocks, span, room, n_rows), spans)
        self._scored = False
        self._mean: np.ndarray | None = None

    def __call__(self, params: CentreParams, given: np.ndarray | None) -> CentreSums:
        mean = np.asarray(params.mean)
        if given is not None:
            parallel_map(lambda shard: shard.impose(given), self._shards)
        elif (moves := self._margins_used(mean)).max() > _AT_REST or not self._scored:
            used: np.ndarray = moves.astype(self._shards[0].centres.precision)
            self._scored = True
            parallel_map(lambda shard: shard.relabel(params, used, self._most_stale), self._shards)
        self._mean = mean
        sizes, totals = add([shard.sums for shard in self._shards])
        first = totals - sizes[:, None] * mean
        lengths = sum(shard.total_length for shard in self._shards)
        inertia = lengths - (mean * (totals + first)).sum()
        if inertia < _LEAST_INERTIA_SHARE * lengths:
            return self._plain(params, given)
        return CentreSums(sizes, first, inertia)

    def _margins_used(self, mean: np.ndarray) -> np.ndarray:
        """At worst a row's own centre moves away from it, and the fastest of the others towards it."""
        moves = np.linalg.norm(mean - (mean if self._mean is None else self._mean), axis=1) * self._active
        second, first = np.sort(moves)[-2:]
        return (moves + np.where(moves == first, second, first)) * (1 + 1e-6)

    def labels(self) -> np.ndarray | None:
        if self._shards[0].margins is None:
            return None
        labels = np.concatenate([shard.labels for shard in self._shards])
        for shard in self._shards:
            labels[shard.start + np.flatnonzero(shard.margins <= 0)] = -1
        return labels
