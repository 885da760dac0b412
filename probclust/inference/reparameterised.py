"""VI without conjugacy: a Gaussian over the unconstrained vector, by reparameterised gradients and Adam.

It starts at Laplace's approximation, in whose coordinates one learning rate suits every model and unit.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array

from probclust.data.blocks import Blocks
from probclust.errors import InputError
from probclust.inference.base import Problem, Solution
from probclust.inference.curvature import Root
from probclust.inference.labels import soft
from probclust.inference.maxima import Maximum
from probclust.inference.recording import Recorder, gather
from probclust.inference.schedules import to_host
from probclust.models.differentiable import DifferentiableMixture
from probclust.runtime import compiled, pytree, static

_ROUND = 100
_HALVINGS = 4
_ADAM = optax.scale_by_adam()


class Approximation(NamedTuple):
    shift: Any
    stretch: Any
    """A lower triangle whose diagonal is in logs, or only that diagonal."""

    @property
    def log_scales(self) -> Any:
        return self.stretch if self.stretch.ndim == 1 else jnp.diag(self.stretch)

    @property
    def factor(self) -> Any:
        scales = jnp.exp(self.log_scales)
        return scales if self.stretch.ndim == 1 else jnp.tril(self.stretch, -1) + jnp.diag(scales)

    def place(self, noise: Any) -> Any:
        return self.shift + Root(self.factor).apply(noise)


@pytree
class Target:
    structure: DifferentiableMixture
    mode: Any
    root: Root
    mode_value: Any
    batch_size: int | None = static()

    def log_density(self, position: Array, blocks: Blocks, key: Array) -> tuple[Array, Array]:
        """The log posterior at a position, and its gradient."""
        vector = self.mode + self.root.apply(position)
        if self.batch_size is None:
            value, gradient = self.structure.log_posterior(soft, blocks)(vector)
        else:  # the same batch at the mode, where the whole is known, cancels most of its noise
            on_batch = self.structure.log_posterior(soft, blocks.batch(key, self.batch_size))
            values, gradients = lax.map(on_batch, jnp.stack([vector, self.mode]))
            value, gradient = self.mode_value + values[0] - values[1], gradients[0] - gradients[1]
        return value, self.root.pull_back(gradient)


@compiled()
def _learn(target: Target, blocks: Blocks, state: Any, key: Array, span: Array, rate: Array) -> Any:
    """The state after a span of steps, and each step's estimate of the ELBO but for a constant."""

    def step(number: Array, carry: Any) -> Any:
        (approximation, moments), estimates = carry
        noise_key, batch_key = jax.random.split(jax.random.fold_in(key, number // 2))
        noise = jax.random.normal(noise_key, approximation.shift.shape) * (1 - 2 * (number % 2))  # antithetic
        position, pull_back = jax.vjp(lambda approximation: approximation.place(noise), approximation)
        value, slope = target.log_density(position, blocks, batch_key)
        # The path derivative (Roeder, Wu and Duvenaud 2017), which has no noise once the fit is exact.
        factor = approximation.factor
        slope += noise / factor if factor.ndim == 1 else jax.scipy.linalg.solve_triangular(factor.T, noise)
        slope = jnp.where(jnp.isfinite(slope).all(), slope, 0)
        update, moments = _ADAM.update(pull_back(slope)[0], moments)
        estimate = value + noise @ noise / 2 + approximation.log_scales.sum()
        approximation = jax.tree.map(lambda old, change: old + rate * change, approximation, update)
        return (approximation, moments), estimates.at[number - span[0]].set(estimate)

    return lax.fori_loop(span[0], span[1], step, (state, jnp.zeros(_ROUND)))


@compiled()
def _draw(target: Target, approximation: Approximation, noise: Array) -> Any:
    def params(noise: Array) -> Any:
        return target.structure.params(
            target.structure.cells(target.mode + target.root.apply(approximation.place(noise)))
        )

    return jax.vmap(params)(noise)


def fit_gaussian(
    found: Maximum, problem: Problem, tol: float, max_iter: int, batch_size: int | None, n_draws: int
) -> Solution:
    climber: Any = found.climber
    structure, run, n_rows = climber.structure, found.attempt.run, climber.table.n_rows
    root, size = climber.laplace(found.attempt), len(run.vector)
    batch_size = batch_size if batch_size and batch_size < n_rows else None
    target = Target(
        structure.without_information(), run.vector, root, np.float64(run.point.value), batch_size
    )
    approximation = Approximation(np.zeros(size), np.zeros(root.factor.shape))
    state = approximation, optax.ScaleByAdamState(np.int32(0), approximation, approximation)
    constant = root.log_determinant + size / 2 * np.log(2 * np.pi)
    cost = structure.row_cost() * (2 * batch_size if batch_size else n_rows)

    def learn(steps: range, rate: float) -> np.ndarray:
        nonlocal state
        estimates = []
        for span in problem.progress.spans(steps, cost, _ROUND):
            state, values = to_host(
                _learn(target, climber.blocks, state, problem.key(1), span, np.float64(rate))
            )
            estimates.append(values[: span[1] - span[0]] + constant)
        return np.concatenate(estimates)

    # The rate is halved whenever a round gains no more than its own noise.
    history, halvings, done = [-np.inf], 0, 0
    while done < max_iter and (halvings <= _HALVINGS or not tol):
        steps = range(done, min(done + _ROUND, max_iter))
        estimates, done = learn(steps, 0.03 / np.sqrt(1 + size / 10) / 2 ** min(halvings, 8)), steps.stop
        halvings += (
            not estimates.mean() - history[-1]
            > tol * climber.table.n + estimates.std() / len(estimates) ** 0.5
        )
        history.append(estimates.mean())
    scoring = int(np.clip(2e10 / cost, 50, 2000)) // 2 * 2
    elbo = float(learn(range(2 * done, 2 * done + scoring), 0).mean())
    if not np.isfinite(elbo):
        raise InputError(
            "VI's Gaussian reaches parameters at which the density is 0 or NaN: use Gibbs or NUTS"
        )

    recorder = Recorder(structure, run.params, n_draws, None)
    noise = np.random.default_rng(problem.seed).standard_normal((n_draws, size))
    recorder.add(to_host(_draw(target, state[0], noise)), n_draws, {})
    draws = gather([recorder])
    return replace(
        found.solution("VI"),
        history=np.array([*history[1:], elbo]),
        converged=bool(tol) and halvings > _HALVINGS,
        posterior=draws,
        estimates={name: means[0] for name, means in draws.means.items()},
        averaged=True,
        elbo=elbo,
    )
