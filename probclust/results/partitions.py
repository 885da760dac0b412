"""Summaries of a posterior over partitions that do not depend on how clusters are numbered."""

from typing import Any

import numpy as np

from probclust.data.table import Table
from probclust.errors import InputError
from probclust.inference.averaging import DrawScorer
from probclust.models.base import Structure
from probclust.runtime import checkpoint, parallel_map

MOST_PAIRED_ROWS = 10_000
_PARTITION_DRAWS = 500
_LABEL_CELLS = 2**26
_STARTS = 3


def co_clustering(structure: Structure, draws: Any, table: Table) -> np.ndarray:
    """Rows x rows: the probability that two rows are in one cluster."""
    if table.n_rows > MOST_PAIRED_ROWS:
        raise InputError(
            f"a co-clustering matrix of {table.n_rows:,} rows would take "
            f"{8e-9 * table.n_rows**2:.1f} GB, and the "
            f"limit is {MOST_PAIRED_ROWS:,} rows: pass some of them, as co_clustering(data[:1000])"
        )
    scorer = DrawScorer(structure, draws, table)
    together = np.zeros((table.n_rows, table.n_rows))
    for batches in zip(*map(scorer, range(scorer.blocks.count)), strict=True):
        responsibilities = np.concatenate([shares for shares, _ in batches], axis=-1).reshape(
            -1, table.n_rows
        )
        together += responsibilities.T @ responsibilities / scorer.count
    groups = np.arange(table.n_rows) if table.context.groups is None else table.context.groups[: table.n_rows]
    together[groups[:, None] == groups] = 1
    return np.minimum(together, 1, out=together)


def least_variation(structure: Structure, posterior: Any, table: Table, likeliest: np.ndarray) -> np.ndarray:
    """The partition with the least expected variation of information from drawn ones, by greedy search.

    Rows move, and clusters open and merge, while that lowers it (Wade and Ghahramani 2018; Rastelli and
    Friel 2018). Time is linear in the rows.
    """
    count = int(np.clip(_LABEL_CELLS // table.n_rows, 50, _PARTITION_DRAWS))
    scorer, slots = DrawScorer(structure, posterior.thinned(count), table), structure.slots

    def draw_labels(index: int) -> np.ndarray:
        rng = np.random.default_rng(index)
        ladders = (np.cumsum(shares[:, :-1], axis=1) for shares, _ in scorer(index))
        parts = [
            (ladder < rng.random((len(ladder), 1, ladder.shape[2]))).sum(axis=1, dtype=np.int16)
            for ladder in ladders
        ]
        return np.concatenate(parts).T

    drawn = np.concatenate(parallel_map(draw_labels, range(scorer.blocks.count)))
    units, spread = np.arange(table.n_rows), np.arange(table.n_rows)
    weights = np.array(table.weights)
    if table.context.groups is not None:
        _, units, spread = np.unique(
            table.context.groups[: table.n_rows], return_index=True, return_inverse=True
        )
        weights = np.ones(len(units))
    drawn = drawn[units]
    starts = [
        likeliest[units],
        *drawn.T[:: max(scorer.count // _STARTS, 1)][: _STARTS if len(units) <= 5000 else 0],
    ]
    _, best = min(
        (_descend(start.astype(int), drawn, weights, slots) for start in starts), key=lambda found: found[0]
    )
    rank = np.argsort(np.argsort(-np.bincount(best, weights), kind="stable"))
    return rank[best][spread]


def _descend(
    labels: np.ndarray, drawn: np.ndarray, weights: np.ndarray, slots: int
) -> tuple[float, np.ndarray]:
    """The loss is, but for a constant, the sum of n log n over clusters less twice its mean over the
    overlaps."""

    def spread(counts: np.ndarray) -> np.ndarray:
        return counts * np.log(np.maximum(counts, 1e-300))

    def loss(sizes: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
        return spread(sizes) - 2 * spread(overlaps).sum(axis=1).mean(axis=0)

    room, every = slots + 1, np.arange(drawn.shape[1])
    overlaps = np.array(
        [np.bincount(one.astype(int) * room + labels, weights, slots * room) for one in drawn.T]
    )
    overlaps, sizes = overlaps.reshape(-1, slots, room), np.bincount(labels, weights, room)
    changed = True
    while changed:
        changed = False
        for row in np.flatnonzero((drawn != labels[:, None]).mean(axis=1) > 0.05):
            checkpoint()
            weight, old = weights[row], labels[row]
            overlaps[every, drawn[row], old] -= weight
            sizes[old] -= weight
            shared = overlaps[every, drawn[row]]
            costs = (
                spread(sizes + weight)
                - spread(sizes)
                - 2 * (spread(shared + weight) - spread(shared)).mean(axis=0)
            )
            labels[row] = new = costs.argmin() if costs.min() < costs[old] - 1e-9 else old
            overlaps[every, drawn[row], new] += weight
            sizes[new] += weight
            changed |= new != old
        alone = loss(sizes, overlaps)
        for kept in np.flatnonzero(sizes > 1e-9):
            gains = alone[kept] + alone - loss(sizes[kept] + sizes, overlaps[..., kept, None] + overlaps)
            gains[kept] = 0
            if gains[freed := gains.argmax()] > 1e-9:
                labels[labels == freed], changed = kept, True
                for counts in (sizes, overlaps):
                    counts[..., kept], counts[..., freed] = counts[..., kept] + counts[..., freed], 0
                break
    return float(loss(sizes, overlaps).sum()), labels
