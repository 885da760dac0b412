"""Variational inference."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import lax

from probclust.errors import InputError
from probclust.families.base import Params, Statistics
from probclust.inference import coupled
from probclust.inference.base import Draws, Engine, Outcome, Problem, Solution, key_for
from probclust.inference.counting import best_for_each_k
from probclust.inference.coupled_draws import Approximation
from probclust.inference.maxima import Ascent, Maximum, climber_for
from probclust.inference.recording import Recorder, gather
from probclust.inference.schedules import to_host
from probclust.models.base import Structure
from probclust.models.coupled import Coupled, Rule
from probclust.models.unbounded import DirichletProcess
from probclust.runtime import compiled, scope

DRAWS = 1000
_BATCH = 50
_AVERAGED_UP_TO = 10**5  # rows x k; beyond, the parameters are so certain that averaging only adds noise


@dataclass(frozen=True)
class VI(Engine):
    """An approximate posterior, found by raising the evidence lower bound from many starts.

    Conjugate families use coordinate ascent. Others get a Gaussian over their unconstrained parameters,
    with the labels summed out, by reparameterised gradients.

    Args:
        restarts, tol, max_iter, batch_size: as for `EM`, with the ELBO as the objective.
    """

    restarts: int | None = None
    tol: float | None = None
    max_iter: int = 5000
    batch_size: int | None = None

    def __post_init__(self) -> None:
        Ascent.of(self.restarts, self.tol, self.max_iter, self.batch_size)

    def solve(self, problem: Problem) -> Solution:
        ascent, model = Ascent.of(self.restarts, self.tol, self.max_iter, self.batch_size), problem.model
        if not isinstance(model, DirichletProcess):
            climber = climber_for(problem.bind("posterior"), problem, variational=True)
            if problem.whole and climber.structure.differentiable:
                raise InputError(
                    f"VI has no closed form for {model}, so needs all the rows in memory: use EM"
                )
            return self._approximate(ascent.best(climber, problem), problem)
        ranked = best_for_each_k(model, problem, ascent)
        chances = np.exp([found.score - ranked[0].score for found in ranked])
        chances /= chances.sum()
        k_posterior = {
            int(found.climber.structure.k): float(p) for found, p in zip(ranked, chances, strict=True)
        }
        solution = self._approximate(ranked[0], problem)
        assert solution.elbo is not None
        offset = ranked[0].score - ranked[0].climber.log_evidence(ranked[0].attempt)  # the process's prior
        return replace(
            solution,
            history=solution.history + offset,
            elbo=solution.elbo + offset,
            k_posterior=dict(sorted(k_posterior.items())),
        )

    def solve_coupled(self, structure: Coupled, problem: Problem) -> Outcome:
        ascent, rule = (
            coupled.Ascent(structure, problem, self.restarts, self.tol, self.max_iter),
            Rule("expect"),
        )
        run = ascent.follow(rule, self.batch_size)
        posterior = Approximation(structure, run.state, problem.seed, DRAWS)
        return replace(ascent.outcome(run, rule, "VI"), elbo=run.history[-1], posterior=posterior)

    def _approximate(self, found: Maximum, problem: Problem) -> Solution:
        structure, run = found.climber.structure, found.attempt.run
        if structure.differentiable:
            from probclust.inference.reparameterised import fit_gaussian  # it loads optax

            return fit_gaussian(
                found,
                problem,
                Ascent.tol if self.tol is None else self.tol,
                self.max_iter,
                self.batch_size,
                DRAWS,
            )
        solution = found.solution("VI")
        posterior = ConjugatePosterior(structure, solution.statistics, run.params, problem.seed)
        n_rows = problem.table.n if problem.whole else problem.table.n_rows
        return replace(
            solution,
            posterior=posterior,
            estimates=posterior.mean_weights(),
            averaged=bool(n_rows * structure.k <= _AVERAGED_UP_TO),
            elbo=float(solution.history[-1]) if problem.whole else found.attempt.objective,
        )


@compiled()
def _draw_batch(
    structure: Structure, statistics: Statistics, params: Params, key: Any, number: Any
) -> Params:
    keys = jax.random.split(jax.random.fold_in(key, number), _BATCH)
    return lax.map(lambda key: structure.draw(key, statistics, params), keys)


@dataclass(frozen=True, eq=False)
class ConjugatePosterior:
    """It is drawn from only if the draws are wanted."""

    structure: Structure
    statistics: Statistics
    params: Params
    seed: int

    def mean_weights(self) -> dict[str, np.ndarray]:
        structure: Any = self.structure
        weights = (
            self.statistics.shares[: structure.k] * structure.n_labels + structure.weight_prior.concentration
        )
        return {"weights": weights / weights.sum()}

    def get(self) -> Draws:
        return self._draws

    @cached_property
    def _draws(self) -> Draws:
        with scope():
            recorder, key = Recorder(self.structure, self.params, DRAWS, None), key_for(self.seed, 0)
            for number in np.arange(DRAWS // _BATCH):
                recorder.add(
                    to_host(_draw_batch(self.structure, self.statistics, self.params, key, number)),
                    _BATCH,
                    {},
                )
        return gather([recorder])

    def reordered(self, order: np.ndarray) -> "ConjugatePosterior":
        statistics, params = jax.tree.map(lambda leaf: leaf[order], (self.statistics, self.params))
        return replace(self, statistics=statistics, params=params)
