"""Draws from the posterior of a coupled structure."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from probclust.inference.base import Draws, Outcome, Problem, key_for
from probclust.inference.chains import ChainState, Kernel, Sampler
from probclust.inference.coupled import Ascent
from probclust.inference.recording import Recorder, gather
from probclust.inference.schedules import to_host
from probclust.models.coupled import Conditionals, Coupled, State
from probclust.runtime import checkpoint, compiled, pytree, scope, static

_APPROXIMATE_COST = 1e11


@pytree
class Sweeps:
    structure: Conditionals
    warmup: Any = 0

    passes = 1.5

    def step(self, key: Array, state: ChainState, number: Array, blocks: Any) -> ChainState:
        draw, log_density, inner = self.structure.step(
            key, self.structure.forgetting(state.inner, number == self.warmup)
        )
        return ChainState(draw, {"lp": log_density}, inner)


@pytree
class LocalProbe:
    """Draws are aligned by some rows' own part of them."""

    rows: Any
    name: str = static()

    def __call__(self, structure: Conditionals, draw: Any) -> Array:
        return draw[self.name][:, self.rows]


@compiled()
def _approximate(conditionals: Conditionals, inner: Any, key: Array, number: Any) -> Any:
    return conditionals.approximate(jax.random.fold_in(key, number), inner)


def sweeps_from(
    structure: Coupled, state: State, chains: int, problem: Problem
) -> tuple[Kernel, list[ChainState]]:
    conditionals, inner = structure.conditionals(state)
    example = to_host(_approximate(conditionals, inner, problem.key(0), 0))
    return Sweeps(conditionals), [ChainState(example, {"lp": np.float64(0)}, inner)] * chains


Chains = Callable[[Coupled, State, int, Problem], tuple[Kernel, list[ChainState]]]


def run_chains(
    sampler: Sampler, chains: Chains, structure: Coupled, state: State, problem: Problem
) -> tuple[Draws, list[Any]]:
    """With the last state of each trusted chain."""
    kernel, states = chains(structure, state, sampler.chains, problem)
    if isinstance(kernel, Sweeps):
        kernel = replace(kernel, warmup=np.int64(sampler.warmup))
    (rows, pivot), example = structure.landmarks(state), to_host(states[0].params)
    draws, ends = sampler.draw(
        structure,
        kernel,
        None,
        states,
        example,
        LocalProbe(rows, structure.local),
        pivot,
        structure.cost,
        problem,
    )
    return draws, [end.inner for end, trusted in zip(ends, draws.trusted, strict=True) if trusted]


def sample(sampler: Sampler, chains: Chains, structure: Coupled, problem: Problem) -> Outcome:
    """All chains start from the search's best state."""
    state = Ascent(structure, problem).start()
    draws, ends = run_chains(sampler, chains, structure, state, problem)
    means = {name: own[draws.trusted].mean(axis=0) for name, own in draws.means.items()}
    return Outcome(
        *structure.averaged(state, means, ends),
        history=draws.sampler["lp"][draws.trusted].mean(axis=0),
        converged=bool(draws.trusted.all()),
        estimator=type(sampler).__name__,
        starts=sampler.chains,
        starts_at_best=int(draws.trusted.sum()),
        posterior=draws,
        source=(structure, state),
    )


@dataclass(frozen=True, eq=False)
class Approximation:
    """A variational posterior, which is drawn from only if the draws are wanted."""

    structure: Coupled
    state: State
    seed: int
    most: int
    order: np.ndarray | None = None

    def get(self) -> Draws:
        return self._draws

    @cached_property
    def _draws(self) -> Draws:
        count = int(np.clip(_APPROXIMATE_COST / self.structure.cost, self.most // 5, self.most))
        with scope():
            conditionals, inner = jax.device_put(self.structure.conditionals(self.state))
            key = key_for(self.seed, 0)
            recorder = Recorder(
                self.structure, to_host(_approximate(conditionals, inner, key, 0)), count, None
            )
            for number in range(count):
                checkpoint()
                draw = _approximate(conditionals, inner, key, number)
                recorder.add({name: np.asarray(own)[None] for name, own in draw.items()}, 1, {})
        draws = gather([recorder])
        return draws if self.order is None else draws.reordered(self.order)

    def reordered(self, order: np.ndarray) -> "Approximation":
        return replace(self, order=order if self.order is None else self.order[order])
