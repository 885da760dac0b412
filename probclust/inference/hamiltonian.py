"""Gibbs sampling without conjugacy: labels and weights exactly, the other parameters by HMC given the labels.

Every other step moves all parameters with the labels summed out instead. Where clusters overlap, labels and
parameters hold each other back, and that step slips past them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from probclust.data.blocks import Blocks
from probclust.inference.chains import ChainState
from probclust.inference.curvature import Root
from probclust.inference.labels import sampled, soft
from probclust.inference.maxima import Maximum
from probclust.inference.rows import score_rows
from probclust.models.differentiable import DifferentiableMixture
from probclust.runtime import pytree, static

_TARGET_ACCEPTANCE = 0.85
_TRAJECTORY = 1.6  # standard deviations: a quarter of a Gaussian's period
_MOST_LEAPS = 32


@pytree
class HamiltonianGibbs:
    """The inner state is the vector and the log step size of each kind of move."""

    structure: DifferentiableMixture
    root: Root
    """Scales given the labels,"""
    summed_root: Root
    """and with the labels summed out."""
    reference: Any
    """For each element of the vector, how many rows informed it where `root` was measured."""
    warmup: Any
    unbounded: bool = static()
    """Whether empty clusters are drawn from the prior, which is how new ones are born."""
    always_summed: bool = static()
    """Whether labels are never drawn: given them, the weights would have no closed form."""

    passes = 5.0

    @staticmethod
    def prepare(
        structure: Any, starts: Sequence[Maximum], warmup: int, unbounded: bool, seed: int
    ) -> tuple["HamiltonianGibbs", list[ChainState]]:
        climber: Any = starts[0].climber
        run, found = starts[0].attempt.run, climber.structure
        always_summed = climber.table.surveyed or found.membership is not None
        (labels,) = score_rows(found, run.params, climber.table, "labels")
        root = climber.laplace(starts[0].attempt, None if always_summed else labels.astype(np.int32))
        sizes = np.broadcast_to(run.point.sums.sizes[:, None], found.places.shape)
        reference = found.add_up(sizes)
        if unbounded:  # any slot may come to hold any cluster, so all get the largest one's scales
            largest = run.point.sums.sizes.argmax()
            spread = found.cells(
                np.sqrt((root.factor**2).sum(axis=1)) if root.factor.ndim == 2 else root.factor
            )
            root = Root(structure.add_up(np.broadcast_to(spread[largest], sizes.shape)))
            reference = np.full(len(root.factor), sizes[largest, 0])
        summed = root if unbounded or always_summed else climber.laplace(starts[0].attempt)
        kernel = HamiltonianGibbs(
            structure.without_information(),
            root,
            summed,
            reference,
            np.int64(warmup),
            unbounded,
            always_summed,
        )
        rng, states = np.random.default_rng(seed), []
        for start in starts:
            cells = start.climber.dispersed(start.attempt, rng)  # type: ignore[attr-defined]
            cells[:, 0] = np.where(structure.active, np.maximum(cells[:, 0], -30), -np.inf)
            states.append(kernel.state(structure.vector(cells)))
        return kernel, states

    def state(self, vector: np.ndarray) -> ChainState:
        names = ["lp", "acceptance_rate", "step_size"] + ["k"] * self.unbounded
        params = self.structure.params(self.structure.cells(vector))
        return ChainState(params, dict.fromkeys(names, np.float64(0)), (vector, np.log([0.5, 0.5])))

    def step(self, key: Array, state: ChainState, number: Array, blocks: Blocks) -> ChainState:
        structure, (vector, log_steps) = self.structure, state.inner
        labels_key, move_key, weights_key, birth_key = jax.random.split(key, 4)
        labels, log_likelihood = blocks.for_each(partial(structure.label, state.params, sampled(labels_key)))
        summed = ((number % 2 == 1) | self.always_summed) & (not self.unbounded)
        step, blocks = (
            jnp.exp(log_steps[summed.astype(int)]),
            replace(blocks, given=jnp.where(summed, -1, labels)),
        )
        vector, acceptance, counts = self._move(move_key, vector, step, summed, blocks)

        cells = structure.cells(vector)
        log_weights = structure.weight_prior.draw(weights_key, counts, structure.active)
        odds, free = log_weights - log_weights[0] + structure.base[0, 0], cells[:, 1:]
        if self.unbounded:
            born = structure.components.draw_from_prior(birth_key, free)
            free = jnp.where((counts[:, None] > 0) | ~jnp.isfinite(born), free, born)
        cells = jnp.where((structure.places >= 0) & ~summed, jnp.column_stack([odds, free]), cells)
        vector = jnp.zeros(len(vector) + 1).at[structure.places].set(cells)[:-1]

        tuning = jnp.where(
            number < self.warmup, (acceptance - _TARGET_ACCEPTANCE) * (number / 2 + 4) ** -0.5, 0
        )
        log_steps = jnp.minimum(log_steps + tuning * (np.arange(2) == summed), 0.5)
        sampler = {"lp": log_likelihood, "acceptance_rate": acceptance, "step_size": step}
        if self.unbounded:
            sampler["k"] = (counts > 0).sum(dtype=float)
        return ChainState(structure.params(cells), sampler, (vector, log_steps))

    def _move(
        self, key: Array, vector: Array, step: Array, summed: Array, labelled: Blocks
    ) -> tuple[Array, Array, Array]:
        """One HMC transition. Returns the vector, the chance of accepting, and the label counts."""
        structure, size = self.structure, len(vector)
        root = Root(jnp.where(summed, self.summed_root.factor, self.root.factor))
        uniforms = jax.random.uniform(key, (size + 2,), minval=1e-300)
        momentum = lax.erf_inv(2 * uniforms[2:] - 1) * 2**0.5
        leaps = jnp.clip(jnp.ceil(_TRAJECTORY / step), 1, _MOST_LEAPS).astype(int)
        step *= 0.5 + uniforms[0]  # a fixed length could resonate, or be too long for some labellings

        def leap(index: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            position, momentum, at_start, *_ = carry
            value, gradient, sums = structure.slope(structure.cells(position), soft, labelled.total)
            # The mass may depend on the labels, which are fixed during the move.
            rows = structure.add_up(jnp.broadcast_to(sums.sizes[:, None], gradient.shape), size)
            moves = structure.add_up(jnp.zeros_like(gradient).at[:, 1:].set(1), size) > 0
            scale = jnp.where(
                moves & ((rows > 0) | (not self.unbounded)), jnp.sqrt((self.reference + 1) / (rows + 1)), 0
            )
            scale = jnp.where(summed, 1, scale)
            force = root.pull_back(jnp.where(scale > 0, scale * structure.add_up(gradient, size), 0))
            momentum += jnp.where((index == 0) | (index == leaps), 0.5, 1) * step * force
            position += jnp.where(index < leaps, step, 0) * scale * root.apply(momentum)
            return position, momentum, jnp.where(index == 0, value, at_start), value, sums.counts

        start = vector, momentum, jnp.zeros(()), jnp.zeros(()), jnp.zeros(structure.slots)
        position, final_momentum, before, after, counts = lax.fori_loop(0, leaps + 1, leap, start)
        log_ratio = after - before + (momentum @ momentum - final_momentum @ final_momentum) / 2
        acceptance = jnp.where(jnp.isfinite(log_ratio), jnp.exp(jnp.minimum(log_ratio, 0)), 0)
        accepted = uniforms[1] < acceptance
        return (
            jnp.where(accepted, position, vector),
            acceptance,
            counts,
        )
