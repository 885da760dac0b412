"""Maxima on many simulated tables with the columns of one, a batch of runs in each compiled call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from probclust.data.scales import compacted
from probclust.data.table import Table
from probclust.geometry.seeding import matched_to_known
from probclust.inference.base import Solution
from probclust.inference.climber import Climber
from probclust.inference.maxima import Maximum, climber_on
from probclust.inference.progress import Progress
from probclust.inference.schedules import Attempt

MOST_ITERATIONS = 2000


class Refitter:
    """Runs are for the model of a solution, which was fitted to `table`."""

    def __init__(self, solution: Solution, table: Table):
        self.solution, self.table = solution.narrowed(), table
        self.structure = self.solution.structure
        self._compacts = self.structure.rugged and compacted(table)[1] is not None

    @cached_property
    def _start(self) -> Attempt:
        return self._climber(compacted(self.table)[0] if self._compacts else self.table).again(
            self.solution.params
        )

    def _climber(self, table: Table) -> Climber:
        return climber_on(self.structure, table, self.solution.hard, Progress(False))

    def prepared(self, tables: Sequence[Table]) -> Sequence[Table]:
        """The tables to make runs on: of their distinct rows, where those are far fewer."""
        if not self._compacts:
            return tables
        distinct = [table.distinct_rows()[0] for table in tables]
        room = max(2 * compacted(self.table)[0].n_rows, *(table.n_rows for table in distinct))
        return [table.take(slice(None), table.frequencies, room) for table in distinct]

    def from_the_estimate(self, tables: Sequence[Table], tolerance: float) -> list[Solution | None]:
        """For each table, the nearest maximum, to within `tolerance` nats; None if the run collapses."""
        return self.best_of(tables, lambda climber, position: [self._start], tolerance, 0)

    def from_partitions(
        self,
        tables: Sequence[Table],
        partitions: Sequence[Sequence[np.ndarray]],
        tolerance: float,
        screening: int,
    ) -> list[Solution | None]:
        """For each table, the maximum reached by the start that leads after `screening` iterations."""
        k = int(self.structure.k)

        def starts(climber: Climber, position: int) -> list[Attempt]:
            matched = (matched_to_known(labels, tables[position], k) for labels in partitions[position])
            own = climber.on(tables[position])
            return [own.start(labels) for labels in matched if np.bincount(labels, minlength=k).all()]

        return self.best_of(tables, starts, tolerance, screening)

    def best_of(
        self,
        tables: Sequence[Table],
        starts: Callable[[Climber, int], list[Attempt]],
        tolerance: float,
        screening: int,
        first: int = 0,
    ) -> list[Solution | None]:
        if len(tables) > 1 and tables[0].sparse:  # their entries differ in number, so cannot be stacked
            each = (
                self.best_of([table], starts, tolerance, screening, position)
                for position, table in enumerate(tables)
            )
            return [found for (found,) in each]
        climber, tol = self._climber(tables[0]), tolerance / self.table.n

        def climb(entries: list[tuple[int, Attempt]], iterations: int) -> list[tuple[int, Attempt]]:
            climbed = climber.climb([attempt for _, attempt in entries], tol, iterations) if entries else []
            return [(position, attempt) for (position, _), attempt in zip(entries, climbed, strict=True)]

        entries = [
            (position, replace(attempt, own=_fields(table)))
            for position, table in enumerate(tables)
            for attempt in starts(climber, first + position)
        ]
        queues: dict[int, list[Attempt]] = {}
        for position, attempt in (
            sorted(climb(entries, screening), key=lambda entry: entry[1].objective) if screening else entries
        ):
            queues.setdefault(position, []).append(attempt)
        found: list[Solution | None] = [None] * len(tables)
        while heat := [
            (position, queue.pop()) for position, queue in queues.items() if queue and not found[position]
        ]:
            for position, attempt in climb(heat, MOST_ITERATIONS):
                if climber.on(tables[position]).sound(attempt):
                    found[position] = Maximum(climber, attempt, attempt.objective).solution(
                        self.solution.estimator
                    )
        return found


def _fields(table: Table) -> dict[str, Any] | None:
    if table.sparse:
        return None
    return {
        "values": table.buffer,
        "weights": table.frequency_buffer,
        "n_rows": np.int64(table.n_rows),
        "context": table.context,
    }
