"""Deterministic annealing EM (Ueda and Nakano 1998): the E-step starts flattened, and sharpens."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

import probclust as pc


@dataclass(frozen=True)
class Annealing(pc.Engine):
    restarts: int = 3
    first_sharpness: float = 0.6
    iterations: int = 40

    def solve(self, problem):
        steps = pc.Steps(problem)
        return steps.solution([self.anneal(steps, start) for start in steps.starts(self.restarts)])

    def anneal(self, steps, responsibilities):
        estimate = None
        for sharpness in np.geomspace(self.first_sharpness, 1, self.iterations):
            if (estimate := steps.maximise(responsibilities, near=estimate)) is None:
                return None
            # A little noise lets clusters that have run together part again.
            noise = steps.rng.normal(0, 0.01, responsibilities.shape)
            responsibilities = softmax(sharpness * steps.log_joint(estimate) + noise, axis=1)
        return steps.polish(estimate)
