"""NumPyro's No-U-Turn sampler on the likelihood with the labels summed out."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from probclust.data.blocks import Blocks
from probclust.errors import InputError
from probclust.inference.base import Outcome, Problem, Solution
from probclust.inference.chains import ChainState, Sampler
from probclust.inference.coupled_draws import sample
from probclust.inference.curvature import Root
from probclust.inference.labels import soft
from probclust.inference.maxima import Ascent, climber_for
from probclust.models.coupled import Coupled
from probclust.runtime import compiled, pytree, static

_DENSE_UP_TO = 20  # elements; a larger mass matrix is estimated worse in warm-up than Laplace's is already


@pytree
class NoUTurn:
    """It moves in coordinates that make the posterior near its mode a standard normal."""

    structure: Any
    mode: Any
    root: Any
    warmup: int = static()

    passes = 15.0

    def _sampler(
        self, potential: Any, key: Any, position: Any, energy: Any, gradient: Any
    ) -> tuple[Any, Any]:
        from numpyro.infer.hmc import hmc
        from numpyro.infer.util import ParamInfo

        start, step = hmc(potential, algo="NUTS")
        settings = {"step_size": 0.5, "dense_mass": len(position) <= _DENSE_UP_TO, "trajectory_length": None}
        return start(ParamInfo(position, energy, gradient), self.warmup, rng_key=key, **settings), step

    def _state(self, inner: Any) -> ChainState:
        sampler = {
            "lp": -inner.potential_energy,
            "energy": inner.energy,
            "diverging": inner.diverging,
            "acceptance_rate": inner.accept_prob,
            "step_size": inner.adapt_state.step_size,
            "n_steps": inner.num_steps,
        }
        return ChainState(self.structure.at(self.mode + self.root.apply(inner.z)), sampler, inner)

    def step(self, key: Array, state: ChainState, number: Array, blocks: Blocks) -> ChainState:
        log_posterior = self.structure.log_posterior(soft, blocks)

        def forward(position: Array) -> tuple[Array, Array]:
            value, gradient = log_posterior(self.mode + self.root.apply(position))
            return -value, -self.root.pull_back(gradient)

        potential = jax.custom_vjp(lambda position: forward(position)[0])
        potential.defvjp(forward, lambda gradient, cotangent: (gradient * cotangent,))
        inner = state.inner
        # NumPyro's step function is set up by its start function, whose result XLA then drops.
        step = self._sampler(potential, key, inner.z, inner.potential_energy, inner.z_grad)[1]
        return self._state(step(inner))


@compiled()
def _begin(kernel: NoUTurn, *start: Any) -> ChainState:
    return kernel._state(kernel._sampler(jax.numpy.sum, *start)[0])


@compiled()
def _evaluate(kernel: NoUTurn, position: Array) -> tuple[Array, Array]:
    value, gradient = kernel.structure.log_posterior(soft, None)(kernel.mode + kernel.root.apply(position))
    return -value, -kernel.root.pull_back(gradient)


@dataclass(frozen=True)
class NUTS(Sampler):
    """Draws from the posterior by gradients. Slower than `Gibbs`, unless clusters overlap heavily.

    Args:
        chains: they start spread around the best posterior mode that EM finds, and any that rival it.
        warmup, draws: for each chain.
        keep: the parameters whose draws are stored. By default, all but very large ones.
    """

    draws: int = 1000

    def solve_coupled(self, structure: Coupled, problem: Problem) -> Outcome:
        return sample(self, self._chains, structure, problem)

    def _chains(
        self, structure: Coupled, state: Any, count: int, problem: Problem
    ) -> tuple[NoUTurn, list[Any]]:
        density, centre, spread = structure.smooth(state)
        kernel = NoUTurn(density, centre, Root(spread), self.warmup)
        positions = np.random.default_rng(problem.seed).standard_normal((count, len(centre))) / 2
        keys = (problem.key(1000 + chain) for chain in range(count))
        return kernel, [
            _begin(kernel, key, one, *_evaluate(kernel, one))
            for key, one in zip(keys, positions, strict=True)
        ]

    def solve(self, problem: Problem) -> Solution:
        climber: Any = climber_for(problem.bind("gradient"), problem)
        structure = climber.structure
        if not structure.n_parameters():
            raise InputError(f"{problem.model} has no free parameter for NUTS to move: use EM")
        starts = self.rivals(Ascent(tol=1e-6).usable_maxima(climber, problem))
        mode, root = starts[0].attempt.run.vector, climber.laplace(starts[0].attempt)
        kernel = NoUTurn(structure.without_information(), mode, root, self.warmup)
        rng, states = np.random.default_rng(problem.seed), []
        for chain, start in enumerate(starts):
            point = climber.evaluate(structure.vector(climber.dispersed(start.attempt, rng)))
            position = root.undo(point.vector - mode)
            energy, gradient = np.float64(-point.value), -root.pull_back(point.gradient)
            states.append(_begin(kernel, problem.key(1000 + chain), position, energy, gradient))
        return self.run(kernel, climber.blocks, states, starts[0], problem)
