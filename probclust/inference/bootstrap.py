"""The bootstrap of a maximum: rows, or groups, are drawn again as weights, and each run starts at the fit."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from probclust.data.blocks import padded
from probclust.data.scales import compacted
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.inference.averaging import DrawScorer
from probclust.inference.base import Draws, Solution
from probclust.inference.chains import probe_of
from probclust.inference.maxima import climber_on
from probclust.inference.progress import Progress
from probclust.inference.recording import Recorder, align, gather
from probclust.inference.refits import MOST_ITERATIONS
from probclust.inference.schedules import Attempt
from probclust.models.base import Structure

REFIT_TOLERANCE = 1e-3
"""Nats still to be gained. It leaves an estimate within a twentieth of a standard error of the maximum."""
_BATCH_CELLS = 2**22


class Resampler:
    """Each replicate's weights follow from the seed and its number alone."""

    def __init__(self, table: Table, seed: int):
        self.table, self.seed = table, seed
        repeated = table.remarks.frequencies is not None and table.context.groups is None
        self._counts = table.counts if repeated else None

    def __call__(self, number: int) -> np.ndarray:
        """What each row's weight is multiplied by."""
        table, counts, rng = self.table, self._counts, np.random.default_rng([self.seed, number])
        if counts is not None:
            total = max(round(counts.sum()), 1)
            return rng.multinomial(total, counts / counts.sum()) * (counts.sum() / total) / counts
        units = table.n_rows if table.context.groups is None else int(table.n_labels)
        times = np.bincount(rng.integers(units, size=units), minlength=units)
        return times if table.context.groups is None else times[table.context.groups[: table.n_rows]]


def bootstrap(solution: Solution, table: Table, replicates: int, seed: int, progress: Progress) -> Draws:
    """The replicates that did not collapse, aligned to the fit, as one chain that records their numbers."""
    solution = solution.narrowed()
    structure, resampler = solution.structure, Resampler(table, seed)
    rows, copies = compacted(table)
    climber = climber_on(structure, rows, solution.hard, Progress(False))
    start = climber.again(solution.params)

    def own(number: int) -> dict[str, Any]:
        times = resampler(number)
        if table.context.groups is not None:
            given = table.context.copies
            weights = times * (1.0 if given is None else given[: table.n_rows])
            return {"context": table.context._replace(copies=padded(weights, room=table.capacity))}
        weights = times * table.weights
        return {
            "weights": padded(weights if copies is None else np.bincount(copies, weights), room=rows.capacity)
        }

    def refits() -> Iterator[tuple[int, Attempt]]:
        step = max(_BATCH_CELLS // rows.capacity, 2)
        for numbers in (range(first, min(first + step, replicates)) for first in range(0, replicates, step)):
            starts = [replace(start, own=own(number)) for number in numbers]
            climbed = climber.climb(starts, REFIT_TOLERANCE / table.n, MOST_ITERATIONS)
            progress.advance(len(numbers))
            yield from (
                (number, replace(one, own=None)) for number, one in zip(numbers, climbed, strict=True)
            )

    sound = {number: attempt.run for number, attempt in refits() if climber.sound(attempt)}
    if 2 * len(sound) < replicates:
        raise InputError(
            f"{replicates - len(sound)} of {replicates} bootstrap refits ended with {climber.usual_flaw}, so "
            "intervals would mislead: fit fewer clusters, or use pc.Gibbs()"
        )
    params = jax.tree.map(lambda *leaves: np.array(leaves), *(run.params for run in sound.values()))
    shares = np.array([run.statistics(structure).shares for run in sound.values()])
    orders = _orders(structure, solution.params, params, table)
    recorder = Recorder(structure, solution.params, len(sound), None)
    recorder.add(params, len(sound), {"replicate": np.array(list(sound))}, orders)
    if not (structure.always_hard or getattr(structure, "membership", None)):
        return gather([recorder])
    # These have no weights among their parameters, or weights that depend on which rows were drawn.
    shares = np.take_along_axis(shares, orders, axis=1)
    return gather([recorder]).with_named("weights", (shares / shares.sum(axis=1, keepdims=True))[None])


def _orders(structure: Structure, fitted: Any, params: Any, table: Table) -> np.ndarray:
    probe, pivot = probe_of(structure, fitted, table)
    seen = DrawScorer(structure, params, probe).whole(0)[:, : len(pivot)]
    return align(seen, pivot, structure.roles)
