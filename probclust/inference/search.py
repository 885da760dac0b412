"""The search for the best maximum: screen many starts, finish a few, then split and merge while it helps."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from probclust.geometry.seeding import matched_to_known
from probclust.inference.climber import Climber
from probclust.inference.rows import score_rows
from probclust.inference.schedules import Attempt
from probclust.inference.starts import split_and_merge, starts_for

_SAME_MAXIMUM = 2e-5  # per row: objectives this close count as one maximum
_SAME_ON_SCOUT = 1e-3  # below the noise of its own sample
_SCOUTING_ITERATIONS = 8
_SCOUTED_KEPT = 4


class Effort(NamedTuple):
    screening: int
    """The iterations that every start gets."""
    finalists: int
    """How many runs that do not collapse are finished."""
    finish_laggards: bool
    """Whether variations that are behind the best maximum after screening are finished too."""


THOROUGH = Effort(screening=20, finalists=3, finish_laggards=True)
PATIENT = Effort(screening=300, finalists=5, finish_laggards=True)
"""For a rugged likelihood."""
THRIFTY = Effort(screening=12, finalists=1, finish_laggards=False)
"""For many rows, where passes are dear and chance maxima few."""

Entry = tuple[Attempt, int]
"""A run, and how many starts it stands for."""


@dataclass
class Search:
    climber: Climber
    effort: Effort
    tol: float
    max_iter: int
    reached: list[float] = field(default_factory=list)
    """Where each start ended or was left; -inf if it collapsed."""

    @property
    def _same(self) -> float:
        return _SAME_MAXIMUM * self.climber.table.n

    def run(self, restarts: int, seed: int, scout: Climber | None = None) -> list[Attempt]:
        """The distinct maxima found that are not collapsed, best first.

        A `scout` makes the starts on a smaller sample. It does not rank them: there the best would be those
        that fit its noise.
        """
        structure, maker = self.climber.structure, scout or self.climber
        k = int(structure.k)
        entries = _entries(
            maker, starts_for(structure, maker.table, maker.methods, restarts, seed, polish=scout is not None)
        )
        if scout and entries:
            scouted = scout.climb([attempt for attempt, _ in entries], self.tol, _SCOUTING_ITERATIONS)
            alike = replace(self, climber=scout)._joined(
                zip(scouted, (times for _, times in entries), strict=True), _SAME_ON_SCOUT
            )
            self.reached += [-np.inf] * (
                sum(times for _, times in entries) - sum(times for _, times in alike)
            )
            entries = self._screen([(self.climber.take_over(one), times) for one, times in alike], 2)
            self._leave(entries[_SCOUTED_KEPT:])
            entries = entries[:_SCOUTED_KEPT]
        found = self._finish(self._screen(entries, self.effort.screening))
        while found and restarts > 1 and k >= 3:
            to_beat = found[0].objective + self._same
            agreed = scout is not None and 2 * self.starts_at(found[0]) > len(self.reached)
            entries = (
                self._promising(scout, found[0]) if scout and agreed else _variations(self.climber, found[0])
            )
            entries = self._screen(entries, self.effort.screening)
            if not self.effort.finish_laggards:
                self._leave([entry for entry in entries if entry[0].objective <= to_beat])
                entries = [entry for entry in entries if entry[0].objective > to_beat]
            found = self._distinct(found + self._finish(entries))
            if found[0].objective <= to_beat:
                break
        if (
            found and structure.rugged and restarts > 1
        ):  # a run may have stuck at a bound that it should leave
            loosened = self.climber.climb(
                [self.climber.again(one.run.params) for one in found[:3]], self.tol, self.max_iter
            )
            better = (new for new, old in zip(loosened, found, strict=False) if new.objective > old.objective)
            found = self._distinct([*found, *filter(self.climber.sound, better)])
        return found

    def starts_at(self, attempt: Attempt) -> int:
        return sum(abs(objective - attempt.objective) <= self._same for objective in self.reached)

    def _promising(self, scout: Climber, best: Attempt) -> list[Entry]:
        """When most starts agree, only variations that the scout prefers are worth a larger sample."""
        entries = [(scout.take_over(best), 1), *_variations(scout, best)]
        standard, *tried = scout.climb([attempt for attempt, _ in entries], self.tol, self.effort.screening)
        better = [one for one in tried if one.objective > standard.objective + _SAME_ON_SCOUT * scout.table.n]
        self.reached += [-np.inf] * (len(tried) - len(better))
        return [(self.climber.take_over(one), 1) for one in better]

    def _screen(self, entries: list[Entry], iterations: int) -> list[Entry]:
        """Runs after a few iterations, best first, without the singular ones and with equal ones joined."""
        screened = self._climb(entries, min(iterations, self.max_iter))
        queue = self._joined(screened, _SAME_MAXIMUM / 10)
        self.reached += [-np.inf] * (sum(times for _, times in screened) - sum(times for _, times in queue))
        return queue

    def _joined(self, entries: Iterable[Entry], per_row: float) -> list[Entry]:
        queue: list[Entry] = []
        for attempt, times in sorted(entries, key=lambda entry: -entry[0].objective):
            if not self.climber.sound(attempt, finished=False):
                continue
            if queue and self._coincide(queue[-1][0], attempt, per_row * self.climber.table.n):
                queue[-1] = queue[-1][0], queue[-1][1] + times
            else:
                queue.append((attempt, times))
        return queue

    def _finish(self, queue: list[Entry]) -> list[Attempt]:
        """Take runs from the front of the queue to their maxima, until enough have not collapsed."""
        finished: list[Attempt] = []
        while queue and (places := self.effort.finalists - len(finished)):
            heat, queue = queue[:places], queue[places:]
            for attempt, times in self._climb(heat, self.max_iter):
                sound = self.climber.sound(attempt)
                finished += [attempt] * sound
                self.reached += [attempt.objective if sound else -np.inf] * times
        self._leave(queue)
        return self._distinct(finished)

    def _climb(self, entries: list[Entry], max_iter: int) -> list[Entry]:
        climbed = (
            self.climber.climb([attempt for attempt, _ in entries], self.tol, max_iter) if entries else []
        )
        return [(attempt, times) for attempt, (_, times) in zip(climbed, entries, strict=True)]

    def _leave(self, entries: list[Entry]) -> None:
        self.reached += [attempt.objective for attempt, times in entries for _ in range(times)]

    def _coincide(self, one: Attempt, other: Attempt, tolerance: float) -> bool:
        """Whether two runs are at one maximum. In symmetric data, different ones are equally high."""
        if abs(one.objective - other.objective) > tolerance:
            return False
        first, second = (
            np.sort(self.climber.structure.positions(run.run.params), axis=0) for run in (one, other)
        )
        return bool(
            np.linalg.norm(first - second) <= 0.25 * np.linalg.norm(first - first.mean(axis=0)) + 1e-6
        )

    def _distinct(self, attempts: list[Attempt]) -> list[Attempt]:
        kept: list[Attempt] = []
        for attempt in sorted(attempts, key=lambda attempt: -attempt.objective):
            if not any(self._coincide(better, attempt, self._same) for better in kept):
                kept.append(attempt)
        return kept


def _variations(climber: Climber, attempt: Attempt) -> list[Entry]:
    structure, wanted = climber.structure, () if climber.hard else ("responsibilities", "log_density")
    scored = score_rows(structure, attempt.run.params, climber.table, "labels", *wanted)
    partitions = split_and_merge(climber.table, climber.methods[0], int(structure.k), *scored)
    return _entries(climber, [(labels, 1) for labels in partitions])


def _entries(climber: Climber, partitions: list[tuple[np.ndarray, int]]) -> list[Entry]:
    k = int(climber.structure.k)
    matched = ((matched_to_known(labels, climber.table, k), times) for labels, times in partitions)
    return [
        (climber.start(labels), times) for labels, times in matched if np.bincount(labels, minlength=k).all()
    ]
