"""The search for the best maximum: screen many starts, finish a few, then split and merge while it helps."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from probclust.data.blocks import capacity, padded
from probclust.data.table import Table
from probclust.inference.ascent import Limits, Status, begin, resume
from probclust.inference.labels import hard, soft
from probclust.inference.progress import Progress
from probclust.inference.pruning import PrunedSweeper
from probclust.inference.rows import score_rows
from probclust.inference.schedules import (
    Attempt,
    ShardedSweeper,
    Sweeper,
    climb_sharded,
    climb_together,
    worth_sharding,
)
from probclust.inference.starts import fresh_partitions, split_and_merge
from probclust.models.base import Structure
from probclust.models.kmeans import Centres

_SCREENING_ITERATIONS = 20
FINALISTS = 3
S1=4;S2=2;S3=12;KEEP=4;MARGIN=0
SEARCH_TOLERANCE = 1e-6
"""Per row. Maxima are ranked at this tolerance, and only the winner is taken further."""
SAME_MAXIMUM = 2e-5
"""Per row: objectives this close count as one maximum."""


@dataclass
class Climber:
    """Runs EM for one structure on one table."""

    structure: Structure
    table: Table
    hard: bool
    progress: Progress
    stride: float = np.inf
    """The most that one accelerated step may hope to gain, per row."""
    flaws: list[str] = field(default_factory=list)
    """Why runs were rejected."""

    def __post_init__(self) -> None:
        self._blocks = self.structure.blocks(self.table)

    def attempt(self, given: np.ndarray) -> Attempt:
        """A run from labels or responsibilities."""
        if given.ndim == 2:
            given = np.pad(given, [(0, 0), (0, self.structure.slots - given.shape[1])])
        return Attempt(begin(self.structure), padded(given, room=len(self.table.buffer)))

    def climb(
        self, attempts: Sequence[Attempt], tol: float, max_iter: int, alone: bool = False
    ) -> list[Attempt]:
        """Advance runs to `tol` per row. If they go `alone`, each in turn may use all the cores."""
        structure, blocks, rule = self.structure, self._blocks, hard if self.hard else soft
        limits = Limits.of(
            tol * self.table.n, max_iter, self.stride * self.table.n if tol > 0 and not self.hard else 0
        )
        if not (alone and worth_sharding(structure, blocks)):
            return climb_together(structure, rule, blocks, attempts, limits, self.progress)

        def sweeper() -> Sweeper:
            if isinstance(structure, Centres):
                return PrunedSweeper(structure, blocks)
            return ShardedSweeper(structure, rule, blocks)

        return [climb_sharded(structure, sweeper(), blocks, one, limits, self.progress) for one in attempts]

    def sound(self, attempt: Attempt, finished: bool = True) -> bool:
        """Whether a run has not collapsed. Of an unfinished one, only whether it is not singular."""
        run = attempt.run
        flaw = "a singular cluster" if run.gauges.status == Status.DEGENERATE else ""
        if finished and not flaw:
            flaw = self.structure.flaw(run.params, run.statistics(self.structure), self.table)
        if flaw:
            self.flaws.append(flaw)
        return not flaw


@dataclass
class Search:
    climber: Climber
    tol: float
    max_iter: int
    finalists: int = FINALISTS
    reached: list[float] = field(default_factory=list)
    """Where each start ended or was left; -inf if it collapsed."""

    @property
    def _same(self) -> float:
        return SAME_MAXIMUM * self.climber.table.n

    def run(self, restarts: int, seed: int, scout: Climber | None = None) -> list[Attempt]:
        """The distinct maxima found that are not collapsed, best first.

        A `scout` makes the starts on a smaller sample. It does not rank them: there the best would be those
        that fit its noise.
        """
        structure = self.climber.structure
        maker = scout or self.climber
        partitions = fresh_partitions(maker.table, int(structure.k), restarts, structure.start_spaces, seed, bool(scout))
        starts = _attempts(maker, partitions)
        if scout:
            scouted = scout.climb([attempt for attempt, _ in starts], self.tol, S1)
            starts = [(Attempt(begin(structure, one.run)), times) for one, (_, times) in zip(scouted, starts, strict=True)]
            starts = self._screen(starts, S2)
            self.reached += [-np.inf for _, times in starts[KEEP:] for _ in range(times)]
            starts = starts[:KEEP]
        found = self._race(starts)
        while found and restarts > 1 and structure.k >= 3:
            rivals = self._race(_attempts(self.climber, [(labels, 1) for labels in self._variations(found[0])]), found[0])
            improved = bool(rivals) and rivals[0].objective > found[0].objective + self._same
            found = self._distinct(found + rivals)
            if not improved:
                break
        return found

    def _variations(self, attempt: Attempt) -> list[np.ndarray]:
        structure, table = self.climber.structure, self.climber.table
        if self.climber.hard:
            (labels,), shares = score_rows(structure, attempt.run.params, table, "labels"), None
        else:
            labels, shares = score_rows(structure, attempt.run.params, table, "labels", "responsibilities")
        return split_and_merge(table, structure.start_spaces[0], int(structure.k), labels, shares)

    def _screen(self, starts: list[tuple[Attempt, int]], iterations: int) -> list[tuple[Attempt, int]]:
        """Runs after a few iterations, best first, without the singular ones and with equal ones joined."""
        screened = self.climber.climb([attempt for attempt, _ in starts], self.tol, min(iterations, self.max_iter))
        queue: list[tuple[Attempt, int]] = []
        for attempt, (_, times) in sorted(zip(screened, starts, strict=True), key=lambda pair: -pair[0].objective):
            if not self.climber.sound(attempt, finished=False):
                self.reached += [-np.inf] * times
            elif queue and queue[-1][0].objective - attempt.objective < self._same / 10:
                queue[-1] = queue[-1][0], queue[-1][1] + times
            else:
                queue.append((attempt, times))
        return queue

    def _race(self, starts: list[tuple[Attempt, int]], champion: Attempt | None = None) -> list[Attempt]:
        """Screen the starts, then finish the best distinct ones until a few have not collapsed."""
        climber, finalists = self.climber, self.finalists
        if not starts:
            return []
        queue = self._screen(starts, _SCREENING_ITERATIONS if finalists==3 else S3)
        if champion and finalists<3:
            queue=[q for q in queue if q[0].objective>champion.objective-MARGIN*climber.table.n]
        finished: list[Attempt] = []
        while queue and len(finished) < finalists:
            heat, queue = queue[: finalists - len(finished)], queue[finalists - len(finished) :]
            results = climber.climb([attempt for attempt, _ in heat], self.tol, self.max_iter)
            for attempt, (_, times) in zip(results, heat, strict=True):
                sound = climber.sound(attempt)
                finished += [attempt] * sound
                self.reached += [attempt.objective if sound else -np.inf] * times
        self.reached += [attempt.objective for attempt, times in queue for _ in range(times)]
        return self._distinct(finished)

    def _distinct(self, attempts: list[Attempt]) -> list[Attempt]:
        kept: list[Attempt] = []
        for attempt in sorted(attempts, key=lambda attempt: -attempt.objective):
            if not kept or kept[-1].objective - attempt.objective > self._same:
                kept.append(attempt)
        return kept

    def starts_at(self, attempt: Attempt) -> int:
        return sum(abs(objective - attempt.objective) <= self._same for objective in self.reached)


def _attempts(climber: Climber, partitions: list[tuple[np.ndarray, int]]) -> list[tuple[Attempt, int]]:
    full = [(labels, times) for labels, times in partitions if np.bincount(labels, minlength=climber.structure.k).all()]
    return [(climber.attempt(labels), times) for labels, times in full]


def sample_size(structure: Structure) -> int:
    """How many rows it takes to rank starts."""
    return capacity(max(4096, 2 * structure.slots * structure.rows_needed()))


def resumed(attempt: Attempt) -> Attempt:
    return replace(attempt, run=resume(attempt.run))
