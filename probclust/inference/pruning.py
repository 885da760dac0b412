"""Lloyd's passes on large data, skipping the rows whose label cannot have changed (Hamerly 2010).

Each row keeps a margin: how much farther its second centre is than its first, at least. A move of the centres
uses up margin, and only rows with none left are scored again. Only rows that change cluster are summed again.
The result is that of plain passes. NumPy picks the rows, which it does several times faster than XLA.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from probclust.data.blocks import Blocks, Span, add_up, allocate, slice_of
from probclust.geometry.nearest import best_of
from probclust.inference.schedules import add, shards, to_host
from probclust.models.kmeans import CentreParams, Centres, CentreSums, Scorer
from probclust.runtime import compiled, parallel_map

Rows = Int[Array, " room"]

_DIGITS_TO_SPARE = 1e4  # how far the inertia may fall before its running total is worked out afresh


@compiled(donate_argnums=5)
def _score(
    centres: Centres, params: CentreParams, blocks: Blocks, rows: Rows, count: Any, outputs: Any
) -> tuple[Rows, Float[Array, " room"]]:
    """The labels and margins of the first `count` of `rows`, written over `outputs`."""

    def run(score: Scorer) -> tuple[Array, Array]:
        def step(index: Array, outputs: tuple[Array, Array]) -> tuple[Array, Array]:
            scores, offset = score(blocks.gather(slice_of(rows, index, blocks.size)).values)
            labels, best = best_of(scores)
            is_best = np.arange(len(scores), dtype=np.int32)[:, None] == labels
            second = jnp.where(is_best, jnp.finfo(scores.dtype).min / 64, scores).max(axis=0)
            # Twice the rounding error of a squared distance, so that a margin is never an artefact.
            error = 8 * (centres.d + 4) ** 0.5 * jnp.finfo(scores.dtype).eps * (offset + jnp.abs(best))
            near, far = jnp.abs(offset - 2 * best) + error, jnp.maximum(offset - 2 * second - error, 0)
            return jax.tree.map(
                lambda whole, part: lax.dynamic_update_slice_in_dim(
                    whole, part.astype(whole.dtype), index * blocks.size, 0, allow_negative_indices=False
                ),
                outputs,
                (labels, jnp.sqrt(far) - jnp.sqrt(near)),
            )

        return lax.fori_loop(0, -(-count // blocks.size), step, outputs)

    return centres.with_scorer(params, blocks.values.dtype, run)


@compiled()
def _sum(
    centres: Centres, params: CentreParams, blocks: Blocks, rows: Rows, labels: Rows, ends: Int[Array, "2"]
) -> CentreSums:
    """The sums of `rows` up to the first end, less those from there to the second."""

    def block_sums(index: Array) -> CentreSums:
        block = blocks.gather(slice_of(rows, index, blocks.size))
        position = index * blocks.size + jnp.arange(blocks.size)
        sign = jnp.where(position < ends[0], 1, jnp.where(position < ends[1], -1, 0))
        return centres.sums(
            params, block._replace(weights=block.weights * sign), slice_of(labels, index, blocks.size)
        )

    return add_up(block_sums, (0, -(-ends[1] // blocks.size)))


class _Shard:
    """The labels, margins and running sums of consecutive rows."""

    def __init__(self, centres: Centres, blocks: Blocks, span: Span, room: int):
        self.centres, self.blocks = centres, blocks
        self.start, self.stop = (
            int(span[0]) * blocks.size,
            min(int(span[1]) * blocks.size, int(blocks.n_rows)),
        )
        precision = np.float32 if centres.single else np.float64
        self.labels = np.zeros(self.stop - self.start, np.int32)
        self.margins = np.zeros(self.stop - self.start, precision)
        self.sums: CentreSums | None = None
        self.peak = 0.0
        self._rows, self._labels = allocate(room, (), np.int32), allocate(room, (), np.int32)
        self._outputs = jax.device_put((np.zeros_like(self._rows), np.zeros_like(self._rows, precision)))

    def impose(self, params: CentreParams, given: np.ndarray) -> CentreSums:
        self.labels[:] = given[self.start : self.stop]
        return self._sum_all(params)

    def relabel(self, params: CentreParams, shift: np.ndarray, used: np.ndarray) -> CentreSums:
        """Follow centres that moved by `shift`, which used up this much of each cluster's margins."""
        self.margins -= used.astype(self.margins.dtype).take(self.labels, mode="clip")
        stale = np.flatnonzero(~(self.margins > 0))
        np.add(stale, self.start, out=self._rows[: len(stale)], casting="unsafe")
        self._outputs = _score(
            self.centres, params, self.blocks, self._rows, np.int64(len(stale)), self._outputs
        )
        new, margins = (np.asarray(output)[: len(stale)] for output in self._outputs)
        where: Any = slice(None) if len(stale) == len(self.labels) else stale
        self.margins[where] = margins
        changed = np.flatnonzero(new != self.labels[where])
        moved, new = stale[changed], new[changed]
        old, self.labels[moved] = self.labels[moved], new
        if self.sums is None or 2 * len(moved) > len(self.labels):
            return self._sum_all(params)
        self.sums = _recentre(self.sums, shift)
        self.peak = max(self.peak, self.sums.inertia)
        if len(moved):
            change = self._sum(params, np.tile(moved + self.start, 2), np.concatenate([new, old]), len(moved))
            self.sums = add([self.sums, change])
        return self.sums if self.sums.inertia * _DIGITS_TO_SPARE >= self.peak else self._sum_all(params)

    def _sum_all(self, params: CentreParams) -> CentreSums:
        rows = np.arange(self.start, self.stop, dtype=np.int32)
        self.sums = self._sum(params, rows, self.labels, len(rows))
        self.peak = self.sums.inertia
        return self.sums

    def _sum(self, params: CentreParams, rows: np.ndarray, labels: np.ndarray, added: int) -> CentreSums:
        self._rows[: len(rows)], self._labels[: len(rows)] = rows, labels
        ends = np.array([added, len(rows)])
        return to_host(_sum(self.centres, params, self.blocks, self._rows, self._labels, ends))


def _recentre(sums: CentreSums, shift: np.ndarray) -> Any:
    """The same rows' sums about centres that moved by `shift`."""
    first = sums.first - sums.sizes[:, None] * shift
    return CentreSums(sums.sizes, first, sums.inertia - (shift * (sums.first + first)).sum())


class PrunedSweeper:
    def __init__(self, centres: Centres, blocks: Blocks):
        spans = shards(centres, blocks, economy=4)
        room = blocks.size * -(-len(blocks.values) // blocks.size // len(spans))
        self._active = np.asarray(centres.active)
        centres, blocks = jax.device_put((centres, blocks))
        self._shards = [_Shard(centres, blocks, span, room) for span in spans]
        self._mean: np.ndarray | None = None

    def __call__(self, params: CentreParams, given: np.ndarray | None) -> CentreSums:
        mean = np.asarray(params.mean)
        shift = mean - (mean if self._mean is None else self._mean)
        self._mean = mean
        if given is not None:
            return add(parallel_map(lambda shard: shard.impose(params, given), self._shards))
        moves = np.sqrt((shift**2).sum(axis=1)) * self._active * (1 + 1e-6)
        second, first = np.sort(moves)[-2:]
        used = moves + np.where(
            moves == first, second, first
        )  # its own centre away, the fastest other nearer
        return add(parallel_map(lambda shard: shard.relabel(params, shift, used), self._shards))

    def labels(self) -> np.ndarray:
        return np.concatenate([np.where(shard.margins > 0, shard.labels, -1) for shard in self._shards])
