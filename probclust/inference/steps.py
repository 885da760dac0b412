"""EM's parts, for writing engines."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probclust.errors import InputError
from probclust.geometry.seeding import matched_to_known
from probclust.inference.ascent import Status
from probclust.inference.base import Problem, Solution
from probclust.inference.maxima import Maximum, climber_for
from probclust.inference.rows import log_joint_of
from probclust.inference.schedules import Attempt
from probclust.inference.starts import starts_for


class Steps:
    """The steps of maximum likelihood for whatever model an engine was given, on NumPy arrays of rows x k.

    An *estimate* is an opaque value of the parameters. Its `objective` is the log-likelihood.
    """

    def __init__(self, problem: Problem):
        self._problem = problem
        self._climber = climber_for(problem.bind("likelihood"), problem)
        self.k = int(self._climber.structure.k)
        self.rng = np.random.default_rng(problem.seed)
        """Seeded by `pc.fit`."""

    def starts(self, count: int) -> list[np.ndarray]:
        """Responsibilities to start from: the user's `init`, or up to `count` distinct k-means++
        partitions."""
        problem, structure = self._problem, self._climber.structure
        if problem.init is not None:
            return [problem.init if problem.init.ndim == 2 else np.eye(self.k)[problem.init]]
        return [
            np.eye(self.k)[matched_to_known(labels, problem.table, self.k)]
            for labels, _ in starts_for(
                structure, problem.table, self._climber.methods, count, problem.seed, False
            )
        ]

    def maximise(self, responsibilities: np.ndarray, near: Attempt | None = None) -> Attempt | None:
        """The M-step's estimate, or None if it is singular. A family with no closed form searches from
        `near`."""
        shape = self._problem.table.n_rows, self.k
        if np.shape(responsibilities) != shape:
            raise InputError(f"responsibilities must have shape {shape}, not {np.shape(responsibilities)}")
        given = np.asarray(responsibilities, np.float64)
        start = self._climber.start(
            given.argmax(axis=1).astype(np.int32) if self._climber.hard else given, near
        )
        (estimate,) = self._climber.climb([start], tol=0, max_iter=1)
        return estimate if self._climber.sound(estimate, finished=False) else None

    def log_joint(self, estimate: Attempt) -> np.ndarray:
        """Rows x k: log weight plus log-likelihood. Its softmax is the E-step."""
        return log_joint_of(self._climber.structure, estimate.run.params, self._problem.table).T

    def polish(self, estimate: Attempt) -> Attempt | None:
        """The maximum that EM reaches from here, or None if it is collapsed."""
        (polished,) = self._climber.climb([self._climber.take_over(estimate)], tol=1e-8, max_iter=5000)
        return polished if self._climber.sound(polished) else None

    def solution(self, estimates: Sequence[Attempt | None]) -> Solution:
        """What `solve` returns: the best of the estimates."""
        usable = [estimate for estimate in estimates if estimate is not None]
        if not usable:
            raise self._climber.refusal()
        best = max(usable, key=lambda estimate: estimate.objective)
        at_best = sum(best.objective - one.objective < 1e-5 * self._problem.table.n for one in usable)
        at_maximum = best.run.gauges.status == Status.CONVERGED and not self._climber.hard
        solution = Maximum(self._climber, best, best.objective, len(estimates), at_best).solution(
            "maximum likelihood"
        )
        return solution if at_maximum else replace(solution, estimator="a custom engine")
