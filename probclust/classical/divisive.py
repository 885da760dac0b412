"""DIANA (Kaufman and Rousseeuw 1990)."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probclust.classical.trees import TreeMethod, linkage_of
from probclust.geometry.clouds import Cloud
from probclust.inference.base import Problem
from probclust.results.specs import saveable

_TIE = 1e-12  # of the cluster's diameter


@saveable
@dataclass(frozen=True, repr=False)
class Divisive(TreeMethod):
    """Splits the widest cluster until each row is alone, and cuts the tree as `Hierarchical` does.

    A split's height is the diameter of the cluster that it divides.
    """

    k: int | None = None
    height: float | None = field(default=None, kw_only=True)
    metric: Any = field(default="euclidean", kw_only=True)

    def grow(self, cloud: Cloud, problem: Problem) -> np.ndarray:
        cloud.require_room(2, f"{self}", "use Hierarchical with Ward linkage, or KMedoids")
        weights, pairs, heights = np.array(problem.table.weights), [], []
        pending = [(np.arange(len(cloud)), cloud.matrix())]
        while pending:
            rows, distances = pending.pop()
            if not (diameter := distances.max()) or len(rows) == 2:
                pairs += [(rows[0], other) for other in rows[1:]]
                heights += [diameter] * (len(rows) - 1)
                continue
            splinter = _splinter(distances, weights[rows], _TIE * diameter)
            pairs.append((rows[splinter][0], rows[~splinter][0]))
            heights.append(diameter)
            sides = (np.flatnonzero(side) for side in (splinter, ~splinter))
            pending += [(rows[own], distances[np.ix_(own, own)]) for own in sides if len(own) > 1]
            problem.progress.advance()
        # Where heights are equal, a cluster's own splits must still come below it.
        order = np.lexsort([-np.arange(len(heights)), np.array(heights)])
        return linkage_of(len(cloud), np.array(pairs)[order], np.array(heights)[order])


def _splinter(distances: np.ndarray, weights: np.ndarray, tie: float) -> np.ndarray:
    """The most remote row leaves, and then each that is nearer on average to the leavers."""
    totals, to_gone = np.einsum("ij,j->i", distances, weights), np.zeros(len(weights))
    gone, mass_gone, mass = np.zeros(len(weights), bool), 0.0, weights.sum()
    own = min(weights.min(), 1)  # one copy of a row is not compared with itself
    pull = totals / (mass - own)
    for _ in range(len(weights) - 1):
        if (strongest := pull.max()) <= tie:
            break
        row = (pull >= strongest - tie).argmax()
        gone[row], mass_gone, totals[row] = True, mass_gone + weights[row], -np.inf
        to_gone += distances[row] * weights[row]
        pull = (totals - to_gone) / max(mass - mass_gone - own, 1e-9 * own) - to_gone / mass_gone
    return gone
