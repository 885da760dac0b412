"""Expectation-maximisation."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from probclust.data.arguments import non_negative, whole_number
from probclust.errors import InputError
from probclust.geometry.coreset import coreset
from probclust.inference.ascent import Status, begin
from probclust.inference.base import Engine, Problem, Solution
from probclust.inference.schedules import Attempt
from probclust.inference.search import FINALISTS, SEARCH_TOLERANCE, Climber, Search, resumed, sample_size

import probclust.inference.search as S;import time;LOG=[];NOISE=.5;GROW=8;KEEP=4;FIN=1;TOL=.3
_TRIAL_PASSES = 2
_CAUTIOUS_STRIDE = 1e-3  # longer jumps can leave the maximum that plain EM reaches from the user's start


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
            climber.stride = _CAUTIOUS_STRIDE
            return self._finish(climber, climber.attempt(problem.init), alone=True)
        if table.n_rows > 2 * sample_size(structure):
            return self._maximise_large(climber, problem.seed)
        search = self._search(climber)
        for attempt in search.run(self.restarts, problem.seed):
            start = resumed(attempt) if self.tol else Attempt(begin(structure), attempt.given)
            if found := self._finish(climber, start, alone=False):
                return replace(found, starts=len(search.reached), starts_at_best=search.starts_at(attempt))
        return None

    def _maximise_large(self, climber: Climber, seed: int) -> Solution | None:
        """Search on a sample, and let all rows choose between the maxima found."""
        table, structure = climber.table, climber.structure
        size = sample_size(structure)
        search = self._search_sample(climber, GROW * size, seed)
        search.finalists=FIN
        found = search.run(self.restarts, seed, self._search_sample(climber, size, seed).climber)
        LOG.append((len(found),time.perf_counter()))
        while found:
            heat, found = found[:FINALISTS], found[FINALISTS:]
            starts = [Attempt(begin(structure, after=attempt.run)) for attempt in heat]
            if len(starts) > 1:
                starts = climber.climb(starts, self.tol, min(_TRIAL_PASSES, self.max_iter), alone=True)
            for attempt, start in sorted(zip(heat, starts, strict=True), key=lambda pair: -pair[1].objective):
                if best := self._finish(climber, start, alone=True):
                    return replace(best, starts=len(search.reached), starts_at_best=search.starts_at(attempt))
        return None

    def _search_sample(self, climber: Climber, size: int, seed: int) -> Search:
        table = climber.table
        if table.n_rows > size:
            table = table.remember(("sample", size, seed), lambda: coreset(table, size, np.random.default_rng(seed)))
        return Search(replace(climber, table=table), max(self.tol, TOL / size), self.max_iter)

    def _search(self, climber: Climber) -> Search:
        return Search(climber, max(self.tol, SEARCH_TOLERANCE), self.max_iter)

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
