"""Belief propagation."""

from dataclasses import dataclass

from probclust.errors import InputError
from probclust.inference import coupled
from probclust.inference.base import Engine, Outcome, Problem, Solution
from probclust.inference.maxima import Ascent
from probclust.models.coupled import Coupled


@dataclass(frozen=True)
class BP(Engine):
    """Belief propagation: each label is inferred from all the others, without its own influence on them.

    It is the default for topics and networks. For `LDA` it is collapsed variational Bayes (CVB0).

    Args:
        restarts, tol, max_iter: as for `EM`, with the leave-one-out log-likelihood as the objective.
    """

    restarts: int | None = None
    tol: float | None = None
    max_iter: int = 5000

    def __post_init__(self) -> None:
        Ascent.of(self.restarts, self.tol, self.max_iter)

    def solve(self, problem: Problem) -> Solution:
        raise InputError(f"the labels of {problem.model} are independent, so BP has nothing to add: use EM")

    def solve_coupled(self, structure: Coupled, problem: Problem) -> Outcome:
        if not structure.propagates:
            raise InputError(f"BP cannot fit {problem.model}: use Gibbs, EM or VI")
        ascent = coupled.Ascent(structure, problem, self.restarts, self.tol, self.max_iter)
        return ascent.outcome(ascent.search(), coupled.BELIEFS, "BP")
