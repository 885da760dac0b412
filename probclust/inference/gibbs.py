"""Blocked Gibbs sampling: all labels at once, then all parameters."""

import operator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from probclust.data.blocks import Blocks
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.inference.base import Outcome, Problem, Solution
from probclust.inference.chains import ChainState, Kernel, Sampler, warm_up_compiler
from probclust.inference.counting import best_for_each_k, count_clusters
from probclust.inference.coupled_draws import sample, sweeps_from
from probclust.inference.labels import sampled
from probclust.inference.maxima import Ascent, Maximum, climber_for
from probclust.inference.schedules import sweep_span
from probclust.inference.split_merge import SplitMergeGibbs
from probclust.models.base import Structure
from probclust.models.coupled import Coupled
from probclust.models.unbounded import DirichletProcess
from probclust.runtime import parallel_map, pytree

_MOST_REPEATS = 10**7


@pytree
class ConjugateGibbs:
    """The inner state is the statistics of the latest labels, so the labels are never held."""

    structure: Structure

    passes = 1.5

    def step(self, key: Array, state: ChainState, number: Array, blocks: Blocks) -> ChainState:
        params_key, labels_key = jax.random.split(key)
        params = self.structure.draw(params_key, state.inner, state.params)
        blocks = replace(blocks, key=jax.random.fold_in(key, 2))
        sums = sweep_span(self.structure, sampled(labels_key), params, blocks, None)
        log_likelihood, statistics = self.structure.summarise(params, sums)
        return ChainState(params, {"lp": log_likelihood}, statistics)


@dataclass(frozen=True)
class Gibbs(Sampler):
    """Draws from the posterior. Parameters without a conjugate form move by Hamiltonian Monte Carlo.

    Args:
        chains: they start spread around the best maximum and any that rival it.
        warmup, draws: for each chain. By default 1000 draws, and up to 5000 where they are cheap.
        keep: the parameters whose draws are stored. By default, all but very large ones.
    """

    def solve_coupled(self, structure: Coupled, problem: Problem) -> Outcome:
        return sample(self, sweeps_from, structure, problem)

    def solve(self, problem: Problem) -> Solution:
        model, surveyed = problem.model, problem.table.surveyed
        unbounded = isinstance(model, DirichletProcess)
        if surveyed and unbounded:
            raise InputError(f"Gibbs cannot fit {model} with sampling_weights: use VI")
        if problem.table.frequencies is not None and problem.table.context.groups is None and not surveyed:
            problem = _repeated(problem)
        # A likelihood raised to a weight has no labels to draw, so with survey weights they are summed out.
        structure = problem.bind("gradient" if surveyed else "posterior")
        blocks = structure.blocks(problem.table)

        def find_starts() -> list[Maximum]:
            if isinstance(model, DirichletProcess):
                return self.rivals(best_for_each_k(model, problem, Ascent(tol=1e-6)))
            return self.rivals(
                Ascent(tol=1e-6).usable_maxima(climber_for(structure, problem, variational=True), problem)
            )

        def compile_chain() -> None:
            if not (structure.differentiable or unbounded):
                params, statistics = structure.blank()
                state = ChainState(params, {"lp": np.float64(0)}, statistics)
                warm_up_compiler(ConjugateGibbs(structure), blocks, state, problem)

        starts: Any = parallel_map(operator.call, [find_starts, compile_chain])[0]
        kernel: Kernel
        if structure.differentiable:
            from probclust.inference.hamiltonian import HamiltonianGibbs  # it loads NumPyro

            kernel, states = HamiltonianGibbs.prepare(structure, starts, self.warmup, unbounded, problem.seed)
        elif unbounded:
            kernel, blocks = (
                SplitMergeGibbs.prepare(structure, problem.table, model.start_methods(problem.table)[0]),
                problem.table.as_block(),
            )
            states = [_dispersed(start, "k") for start in starts]
        else:
            kernel, states = ConjugateGibbs(structure), [_dispersed(start) for start in starts]
        solution = self.run(kernel, blocks, states, starts[0], problem)
        return count_clusters(solution, problem.table) if unbounded else solution


def _dispersed(start: Maximum, *also_recorded: str) -> ChainState:
    """As if from a quarter of the rows, so that the first draw is twice as far out as the posterior's."""
    run = start.attempt.run
    statistics: Any = run.statistics(start.climber.structure)
    statistics = statistics._replace(shares=statistics.shares / 4, row_shares=statistics.row_shares / 4)
    return ChainState(run.params, dict.fromkeys(("lp", *also_recorded), np.float64(0)), statistics)


def _repeated(problem: Problem) -> Problem:
    """Each occurrence of a row needs a label of its own."""
    table: Table = problem.table
    if (table.weights % 1).any() or table.n > max(_MOST_REPEATS, 4 * table.n_rows):
        raise InputError(
            f"Gibbs needs whole frequencies that add up to at most {_MOST_REPEATS:,}: use VI or "
            "NUTS for others"
        )
    rows = np.repeat(np.arange(table.n_rows), table.weights.astype(int))
    return replace(problem, table=table.take(rows), init=None if problem.init is None else problem.init[rows])
