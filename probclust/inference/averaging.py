"""Rows' responsibilities and densities under many draws of the parameters."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from probclust.data.blocks import Blocks
from probclust.data.table import Table
from probclust.families.base import Params
from probclust.inference.labels import soft
from probclust.inference.rows import Collector, Output, outputs_of
from probclust.inference.schedules import to_host
from probclust.models.base import Structure
from probclust.runtime import checkpoint, compiled, parallel_map

_BATCH_CELLS = 2**20
_MOST_AT_ONCE = 100


@compiled(static_argnums=0)
def _score_draws(summed: bool, structure: Structure, draws: Params, blocks: Blocks, job: Any) -> Any:
    """Of one block, and the first `count` draws."""
    index, count = job

    def score(total: Any, numbered: tuple[Any, Params]) -> tuple[Any, Any]:
        responsibilities, log_density = structure.with_log_joint(
            numbered[1], lambda log_joint: soft(log_joint(block))
        )
        possible = (log_density > -np.inf) & (numbered[0] < count)
        shares, log_density = (
            jnp.where(possible, responsibilities, 0),
            jnp.where(possible, log_density, -np.inf),
        )
        return (total + shares, (None, log_density)) if summed else (None, (shares, log_density))

    block, numbers = blocks.block(index), np.arange(len(jax.tree.leaves(draws)[0]))
    zeros = jnp.zeros((structure.slots, blocks.size)) if summed else None
    total, (shares, log_densities) = lax.scan(score, zeros, (numbers, draws))
    return shares if total is None else total[None], log_densities


class DrawScorer:
    """Scores one block of rows at a time under every draw."""

    def __init__(self, structure: Structure, draws: Params, table: Table):
        structure = structure.reading(table)
        self.blocks = structure.blocks(table)
        self._structure, self.count = jax.device_put(structure), len(jax.tree.leaves(draws)[0])
        size = int(np.clip(_BATCH_CELLS // (structure.slots * self.blocks.size), 1, _MOST_AT_ONCE))
        self._batches = [
            (
                jax.device_put(jax.tree.map(lambda leaf, rows=rows: leaf.take(rows, 0, mode="clip"), draws)),
                min(size, self.count - rows[0]),
            )
            for rows in (np.arange(first, first + size) for first in range(0, self.count, size))
        ]

    def __call__(self, index: int, summed: bool = False) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of responsibilities, draws x slots x rows, and log densities, draws x rows.

        If `summed`, the responsibilities of a batch come as one.
        """
        rows = min(self.blocks.size, int(self.blocks.n_rows) - index * self.blocks.size)
        for batch, count in self._batches:
            checkpoint()
            responsibilities, log_density = to_host(
                _score_draws(summed, self._structure, batch, self.blocks, np.array([index, count]))
            )
            yield responsibilities[:count, :, :rows], log_density[:count, :rows]

    def whole(self, part: int) -> np.ndarray:
        """One of the two for all rows."""
        by_block = parallel_map(
            lambda index: np.concatenate([both[part] for both in self(index)]), range(self.blocks.count)
        )
        return np.concatenate(by_block, axis=-1)


def average_rows(
    structure: Structure, draws: Params, table: Table, k: int, *wanted: Output
) -> list[np.ndarray]:
    """Like `score_rows`, from posterior means of the first k clusters' responsibilities and the density."""
    collector = Collector(table.n_rows, k, wanted)
    scorer = DrawScorer(structure, draws, table)

    def average(index: int) -> None:
        shares: Any = 0
        log_total: Any = -np.inf
        with np.errstate(divide="ignore", invalid="ignore"):
            for responsibilities, log_density in scorer(index, summed=True):
                shares = shares + responsibilities[0, :k]
                peak = np.maximum(log_density.max(axis=0), -1e300)
                log_total = np.logaddexp(log_total, peak + np.log(np.exp(log_density - peak).sum(axis=0)))
            shares = np.where(shares.any(axis=0), shares, 1)
            log_joint = np.log(shares / shares.sum(axis=0)) + log_total - np.log(scorer.count)
        collector.store(index * scorer.blocks.size, outputs_of(log_joint, wanted))

    parallel_map(average, range(scorer.blocks.count))
    return collector.outputs
