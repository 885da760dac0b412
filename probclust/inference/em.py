"""Expectation-maximisation."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from probclust.data.arguments import non_negative, whole_number
from probclust.data.blocks import capacity
from probclust.errors import InputError
from probclust.geometry.coreset import coreset
from probclust.inference.ascent import Status, begin, resume
from probclust.inference.base import Engine, Problem, Solution
from probclust.inference.climber import Climber
from probclust.inference.schedules import Attempt
from probclust.inference.search import THOROUGH, THRIFTY, Search

_SEARCH_TOLERANCE = 1e-6  # per row: maxima are ranked at this, and only the winner is taken further
_SAMPLE_TOLERANCE = 0.3  # nats, on a sample, whose own noise is far larger
_CAUTIOUS_JUMPS = 1e-5  # earlier jumps can leave the maximum that plain EM reaches from the user's start
_JUDGING_SAMPLE = 6  # times the scout's rows
_TRIAL_PASSES = 2


@dataclass(frozen=True)
class EM(Engine):
    """Maximum likelihood by accelerated EM, from many starts.

    Args:
        restarts: how many k-means++ starts to screen. With more than one, the best is refined by splitting
            and merging clusters. `init` means one run, whatever this is.
        tol: stop when the gain still to come in the objective, per row, is estimated to be below this.
            0 runs exactly `max_iter` plain iterations.
        max_iter: the most iterations in a run.
        hard: give each row wholly to its likeliest cluster (classification EM).
    """

    restarts: int = 20
    tol: float = 1e-8
    max_iter: int = 5000
    hard: bool = False

    def __post_init__(self) -> None:
        whole_number("restarts", self.restarts)
        non_negative("tol", self.tol)
        whole_number("max_iter", self.max_iter)

    def solve(self, problem: Problem) -> Solution:
        table, structure = problem.table, problem.structure
        likelihood = Climber(structure, table, self.hard or structure.always_hard, problem.progress)
        if found := self._maximise(likelihood, problem):
            return found
        collapse = Counter(likelihood.flaws or ["an empty cluster"]).most_common(1)[0][0]
        if regularised := structure.with_prior(table):
            posterior = replace(likelihood, structure=regularised, flaws=[])
            if mode := self._maximise(posterior, problem):
                return replace(mode, estimator="MAP", collapse=collapse)
        raise InputError(f"no start gave a usable fit with k = {structure.k}: runs ended with {collapse}")

    def _maximise(self, climber: Climber, problem: Problem) -> Solution | None:
        """The best maximum that is not collapsed."""
        table, structure = climber.table, climber.structure
        if problem.init is not None:
            cautious = replace(climber, jump_below=_CAUTIOUS_JUMPS)
            return self._finish(cautious, climber.start(problem.init), alone=True)
        scout_rows = capacity(max(4096, 2 * structure.slots * structure.rows_needed()))
        if table.n_rows > 2 * scout_rows:
            return self._maximise_large(climber, scout_rows, problem.seed)
        search = Search(climber, THOROUGH, max(self.tol, _SEARCH_TOLERANCE), self.max_iter)
        for attempt in search.run(self.restarts, problem.seed):
            start = (
                replace(attempt, run=resume(attempt.run))
                if self.tol
                else Attempt(begin(structure), attempt.given)
            )
            if found := self._finish(climber, start, alone=False):
                return replace(found, starts=len(search.reached), starts_at_best=search.starts_at(attempt))
        return None

    def _maximise_large(self, climber: Climber, scout_rows: int, seed: int) -> Solution | None:
        """Search on samples, and let all rows choose between the best maxima found."""
        judge_rows = _JUDGING_SAMPLE * scout_rows
        tolerance = max(self.tol, _SAMPLE_TOLERANCE / judge_rows)
        search = Search(_on_sample(climber, judge_rows, seed), THRIFTY, tolerance, self.max_iter)
        found = search.run(self.restarts, seed, scout=_on_sample(climber, scout_rows, seed))[:3]
        starts = [climber.take_over(attempt) for attempt in found]
        if len(starts) > 1:
            starts = climber.climb(starts, self.tol, min(_TRIAL_PASSES, self.max_iter), alone=True)
        for attempt, start in sorted(zip(found, starts, strict=True), key=lambda pair: -pair[1].objective):
            if best := self._finish(climber, start, alone=True):
                return replace(best, starts=len(search.reached), starts_at_best=search.starts_at(attempt))
        return None

    def _finish(self, climber: Climber, start: Attempt, alone: bool) -> Solution | None:
        (attempt,) = climber.climb([start], self.tol, self.max_iter, alone)
        if not climber.sound(attempt, finished=self.tol > 0):
            return None
        run = attempt.run
        return Solution(
            climber.structure,
            run.params,
            run.statistics(climber.structure).shares,
            np.concatenate(attempt.history),
            converged=bool(run.gauges.status == Status.CONVERGED),
            hard=climber.hard,
            estimator="hard EM" if climber.hard else "maximum likelihood",
            labels=attempt.labels,
        )


def _on_sample(climber: Climber, size: int, seed: int) -> Climber:
    table = climber.table
    if table.n_rows <= size:
        return climber
    sample = table.remember(("sample", size, seed), lambda: coreset(table, size, np.random.default_rng(seed)))
    return replace(climber, table=sample)
