"""Expectation-maximisation."""

from dataclasses import dataclass, replace

import numpy as np

from probclust.errors import InputError
from probclust.inference import coupled
from probclust.inference.base import Engine, Outcome, Problem, Solution
from probclust.inference.dpmeans import dp_means
from probclust.inference.maxima import Ascent, climber_for
from probclust.models.coupled import Coupled, Rule
from probclust.models.unbounded import DPMeans


@dataclass(frozen=True)
class EM(Engine):
    """Maximum likelihood by accelerated EM, from many starts.

    Args:
        restarts: how many starts to screen: by default 20, or fewer where labels depend on each other and the
            data is large. With more than one, the best is refined by splitting and merging clusters. `init`
            means one run, whatever this is.
        tol: stop when the gain still to come in the objective, per row, is estimated to be below this.
            0 runs exactly `max_iter` plain iterations. By default 1e-8; where labels depend on each other, a
            small share of the gain so far.
        max_iter: the most iterations, or mini-batches, in a run.
        hard: give each row wholly to its likeliest cluster (classification EM).
        batch_size: take the best start forward on mini-batches of this many rows while they help, and then
            finish on all rows. With `tol=0`, run `max_iter` mini-batches and nothing else.
        map: find the posterior mode under the model's prior.
    """

    restarts: int | None = None
    tol: float | None = None
    max_iter: int = 5000
    hard: bool = False
    batch_size: int | None = None
    map: bool = False

    def __post_init__(self) -> None:
        self._ascent()
        if not {type(self.hard), type(self.map)} <= {bool, np.bool_}:
            raise InputError(f"hard and map must be True or False, not {self.hard!r} and {self.map!r}")

    def _ascent(self) -> Ascent:
        return Ascent.of(self.restarts, self.tol, self.max_iter, self.batch_size)

    def solve(self, problem: Problem) -> Solution:
        ascent, collapse = self._ascent(), ""
        if not self.map:
            if isinstance(problem.model, DPMeans):
                return dp_means(problem.model, problem, ascent)
            climber = climber_for(problem.bind("likelihood"), problem, self.hard)
            if climber.structure.always_hard:
                return ascent.best(climber, problem).solution("hard EM")
            if found := next(ascent.maxima(climber, problem), None):
                return found.solution("hard EM" if self.hard else "maximum likelihood")
            collapse = climber.usual_flaw
        mode = ascent.best(climber_for(problem.bind("mode"), problem, self.hard), problem)
        return replace(mode.solution("MAP"), collapse=collapse)

    def solve_coupled(self, structure: Coupled, problem: Problem) -> Outcome:
        ascent = coupled.Ascent(structure, problem, self.restarts, self.tol, self.max_iter)
        rule = Rule("maximise", bool(self.hard), bool(self.map))
        estimator = "hard EM" if self.hard else "MAP" if self.map or structure.propagates else "EM"
        return ascent.outcome(ascent.follow(rule, self.batch_size), rule, estimator)
