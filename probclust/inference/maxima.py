"""The strategy for finding maxima, which EM, VI and the samplers' starts share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from probclust.data.arguments import non_negative, whole_number
from probclust.data.blocks import capacity
from probclust.data.scales import compacted, count_distinct
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.geometry.coreset import coreset
from probclust.inference.ascent import Status
from probclust.inference.base import Problem, Solution
from probclust.inference.climber import Climber, ClosedFormClimber
from probclust.inference.progress import Progress
from probclust.inference.schedules import Attempt
from probclust.inference.search import PATIENT, THOROUGH, THRIFTY, Search
from probclust.inference.streaming import missing_constant
from probclust.inference.support import require_possible_rows
from probclust.memory import require_memory
from probclust.models.base import Structure

_SEARCH_TOLERANCE = 1e-6  # per row: maxima are ranked at this, and only the winner is taken further
_SAMPLE_TOLERANCE = 0.3  # nats, on a sample, whose own noise is far larger
_LEAST_RATE = 0.1  # below this, mini-batches gain less than the passes over all rows that finish the run
_CAUTIOUS_JUMPS = 1e-5  # earlier jumps can leave the maximum that plain EM reaches from the user's start
_JUDGING_SAMPLE = 6  # times the scout's rows
_TRIAL_PASSES = 2


class Maximum(NamedTuple):
    climber: Climber
    attempt: Attempt
    score: float
    """What it is ranked by: its objective, unless k varies."""
    starts: int = 1
    starts_at_best: int = 1

    def solution(self, estimator: str) -> Solution:
        run, structure = self.attempt.run, self.climber.structure
        statistics = run.statistics(structure)
        shares = statistics.shares
        return Solution(
            structure,
            run.params,
            shares,
            np.concatenate(self.attempt.history),
            converged=bool(run.gauges.status == Status.CONVERGED),
            estimator=estimator,
            hard=self.climber.hard,
            starts=self.starts,
            starts_at_best=self.starts_at_best,
            labels=self.attempt.labels,
            statistics=None if structure.differentiable else statistics,
            estimates={"weights": shares[: structure.k]} if getattr(structure, "membership", None) else {},
        )


def climber_on(
    structure: Structure, table: Table, hard: bool, progress: Progress, **settings: Any
) -> Climber:
    """With closed-form steps if the structure has them, and otherwise with gradients."""
    if structure.differentiable:
        from probclust.inference.gradient import GradientClimber  # it loads NumPyro

        return GradientClimber(structure, table, hard, progress, **settings)
    return ClosedFormClimber(structure, table, hard or structure.always_hard, progress, **settings)


def climber_for(
    structure: Structure, problem: Problem, hard: bool = False, variational: bool = False
) -> Climber:
    table = problem.table
    # A built-in family that stands alone has checked its own support.
    if not structure.differentiable and (structure.densities or len(set(structure.roles)) > 1):
        require_possible_rows(structure, structure.blank()[0], table)
    methods = problem.model.start_methods(table)
    settings = {
        "variational": variational,
        "methods": methods,
        "whole": problem.whole,
        "journal": problem.journal,
    }
    return climber_on(structure, table, hard, problem.progress, **settings)


@dataclass(frozen=True)
class Ascent:
    """The settings of a search for maxima."""

    restarts: int = 20
    tol: float = 1e-8
    max_iter: int = 5000
    batch_size: int | None = None

    def __post_init__(self) -> None:
        require_memory(
            2**12 * whole_number("restarts", self.restarts), f"{self.restarts:,} restarts", "ask for fewer"
        )
        non_negative("tol", self.tol)
        whole_number("max_iter", self.max_iter)
        if self.batch_size is not None:
            whole_number("batch_size", self.batch_size)

    @staticmethod
    def of(restarts: int | None, tol: float | None, max_iter: int, batch_size: int | None = None) -> "Ascent":
        return Ascent(
            Ascent.restarts if restarts is None else restarts,
            Ascent.tol if tol is None else tol,
            max_iter,
            batch_size,
        )

    def best(self, climber: Climber, problem: Problem) -> Maximum:
        return next(self.usable_maxima(climber, problem))

    def usable_maxima(self, climber: Climber, problem: Problem) -> Iterator[Maximum]:
        """`maxima`, or a refusal if there is none."""
        maxima = self.maxima(climber, problem)
        if (first := next(maxima, None)) is None:
            raise climber.refusal()
        yield first
        yield from maxima

    def maxima(self, climber: Climber, problem: Problem) -> Iterator[Maximum]:
        """Distinct maxima that are not collapsed, best first. Each is finished only when it is asked for."""
        table, structure = climber.table, climber.structure
        grouped = table.context.groups is not None
        if grouped and self.batch_size:
            raise InputError("batch_size cannot be used with groups: a batch would split them")
        if problem.init is not None:
            cautious = replace(climber, jump_below=_CAUTIOUS_JUMPS)
            if attempt := self._finish(cautious, cautious.start(problem.init), problem, alone=True):
                yield Maximum(climber, attempt, attempt.objective)
            return
        scout_rows = capacity(max(4096, 2 * structure.slots * structure.rows_needed()))
        rows = compacted(table)[0] if structure.rugged else table
        searcher = (
            climber if rows is table and not climber.whole else replace(climber, table=rows, whole=None)
        )
        alone = (table.n_rows > 2 * scout_rows and not grouped) or bool(climber.whole or climber.journal)
        if rows.n_rows > 2 * scout_rows and not grouped:
            search, starts = self._search_samples(searcher, scout_rows, problem.seed)
        else:
            search, starts = self._search(searcher, problem.seed)
        for found, start in starts:
            if searcher is not climber and self.tol:
                start = searcher.climb([start], self.tol, self.max_iter)[0]
            start = (
                start
                if searcher is climber
                else replace(
                    climber.take_over(start), history=start.history * bool(self.tol and not climber.whole)
                )
            )
            if attempt := self._finish(climber, start, problem, alone):
                yield Maximum(
                    climber, attempt, attempt.objective, len(search.reached), search.starts_at(found)
                )

    def _search(self, climber: Climber, seed: int) -> tuple[Search, list[tuple[Attempt, Attempt]]]:
        search = Search(
            climber,
            PATIENT if climber.structure.rugged else THOROUGH,
            max(self.tol, _SEARCH_TOLERANCE),
            self.max_iter,
        )

        def again(found: Attempt) -> Attempt:
            if self.tol or found.given is None:
                return climber.resume(found)
            return climber.start(found.given[: climber.table.n_rows])

        return search, [(found, again(found)) for found in search.run(self.restarts, seed)]

    def _search_samples(
        self, climber: Climber, scout_rows: int, seed: int
    ) -> tuple[Search, list[tuple[Attempt, Attempt]]]:
        """Search on samples, and let all rows choose between the best maxima found."""
        judge_rows = _JUDGING_SAMPLE * scout_rows
        tolerance = max(self.tol, _SAMPLE_TOLERANCE / judge_rows)
        # Padded alike, the two samples share one program. A power of two keeps the scout's blocks full.
        room = scout_rows << (_JUDGING_SAMPLE - 1).bit_length() if climber.table.n_rows > judge_rows else 0
        judge, scout = (_on_sample(climber, size, seed, room) for size in (judge_rows, scout_rows))
        search = Search(judge, THRIFTY, tolerance, self.max_iter)
        found = search.run(self.restarts, seed, scout)[:3]
        starts = [climber.take_over(attempt) for attempt in found]
        if len(starts) > 1 and not self.batch_size:
            starts = climber.climb(starts, self.tol, min(_TRIAL_PASSES, self.max_iter), alone=True)
        return search, sorted(zip(found, starts, strict=True), key=lambda pair: -pair[1].objective)

    def _finish(self, climber: Climber, start: Attempt, problem: Problem, alone: bool) -> Attempt | None:
        attempt = start
        if batched := self.batch_size is not None and self.batch_size < climber.table.n_rows:
            attempt = self._follow_batches(climber, start, problem)
        if self.tol or not batched:
            (attempt,) = climber.climb([attempt], self.tol, self.max_iter, alone or batched)
        if not climber.sound(attempt, finished=self.tol > 0):
            return None
        if climber.whole and (
            constant := missing_constant(climber.structure, attempt.run.params, climber.whole)
        ):
            return replace(attempt, history=tuple(own + constant for own in attempt.history))
        return attempt

    def _follow_batches(self, climber: Climber, start: Attempt, problem: Problem) -> Attempt:
        """Rounds of mini-batches while they help, each scored on all rows. One that gains little halves the
        rate."""
        size = int(self.batch_size or 0)

        def scored(attempt: Attempt) -> Attempt:
            return climber.climb([attempt], 0, 1, alone=True)[0]

        best = scored(start)
        history, done, rate = [best.objective], 0, 0.5
        while done < self.max_iter and (rate >= _LEAST_RATE or not self.tol) and np.isfinite(best.objective):
            steps = range(done, min(done + int(16 / rate), self.max_iter))
            trial = scored(climber.follow_batches(best, problem.key(0), size, steps, rate))
            gain, done = trial.objective - best.objective, steps.stop
            noise = rate * climber.table.n * 10 * climber.structure.slots / size  # about what batches cost
            best, rate = trial if gain > 0 else best, rate if gain > noise else rate / 2
            history.append(best.objective)
        return replace(best, history=(np.array(history),))


def _on_sample(climber: Climber, size: int, seed: int, room: int) -> Climber:
    table = climber.table
    if table.n_rows <= size:
        return climber
    k, rng = int(climber.structure.k), np.random.default_rng([seed, size])
    sample = table.remember(("sample", size, seed, room), lambda: coreset(table, size, rng, room))
    if table.context.covariates is None and count_distinct(sample, k) < k:
        sample = table.remember("distinct", table.distinct_rows)[0]
    return replace(climber, table=sample)
