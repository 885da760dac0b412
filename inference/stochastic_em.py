"""Stochastic EM (Celeux and Diebolt 1985): labels are drawn, so that a run can leave a poor maximum."""

from dataclasses import dataclass

import numpy as np

import probclust as pc


@dataclass(frozen=True)
class StochasticEM(pc.Engine):
    restarts: int = 3
    iterations: int = 50

    def solve(self, problem):
        steps = pc.Steps(problem)
        return steps.solution([self.wander(steps, start) for start in steps.starts(self.restarts)])

    def wander(self, steps, responsibilities):
        """The maximum near the likeliest estimate on the way."""
        visited = []
        while len(visited) < self.iterations and responsibilities.any(axis=0).all():
            if (estimate := steps.maximise(responsibilities, near=visited[-1] if visited else None)) is None:
                break
            visited.append(estimate)
            log_joint = steps.log_joint(estimate)
            responsibilities = np.eye(steps.k)[
                (log_joint + steps.rng.gumbel(size=log_joint.shape)).argmax(axis=1)
            ]
        return steps.polish(max(visited, key=lambda estimate: estimate.objective)) if visited else None
