"""Gibbs sampling for a conjugate Dirichlet process, with split and merge moves (Jain and Neal 2004)."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from probclust.data.blocks import Blocks, padded
from probclust.data.table import Table
from probclust.geometry.spaces import embed
from probclust.inference.chains import ChainState
from probclust.inference.labels import hard, sampled
from probclust.inference.schedules import sweep_span
from probclust.models.independent import MixtureParams, MixtureStatistics, MixtureStructure
from probclust.runtime import pytree

Labels = Int[Array, " rows"]

_MOVE_EVERY = 4  # sweeps; a move costs about four of them
_LAUNCH_ROUNDS = 2


@pytree
class SplitMergeGibbs:
    """All rows are one block. A unit is a row or, if they are grouped, a group."""

    structure: MixtureStructure
    points: Float[Array, "rows d"]
    units: Labels
    unit_shares: Float[Array, " rows"]

    passes = 6.0

    @staticmethod
    def prepare(structure: Any, table: Table, space: Any) -> "SplitMergeGibbs":
        groups = table.context.groups
        arrays: Any = (
            padded(embed(table, space), room=table.capacity),
            np.arange(table.capacity, dtype=np.int32) if groups is None else groups,
            padded(table.label_weights, room=table.capacity),
        )
        return SplitMergeGibbs(structure, *arrays)

    def step(self, key: Array, state: ChainState, number: Array, blocks: Blocks) -> ChainState:
        params_key, labels_key, move_key = jax.random.split(key, 3)
        hidden = self.structure.components.hides_cells
        params = self.structure.draw(params_key, state.inner, state.params)
        labels, log_likelihood = self.structure.label(params, sampled(labels_key), blocks.block(0))
        if hidden:  # a partition's evidence then has no closed form, so clusters only come and go one by one
            blocks = replace(blocks, key=move_key)
        else:
            move = partial(self._move, move_key, labels, params, blocks)
            labels = lax.cond(number % _MOVE_EVERY == 0, move, lambda: labels)
        statistics = self._statistics(labels, params, blocks)
        return ChainState(
            params, {"lp": log_likelihood, "k": (statistics.shares > 0).sum(dtype=float)}, statistics
        )

    def _statistics(self, labels: Labels, params: MixtureParams, blocks: Blocks) -> MixtureStatistics:
        sums = sweep_span(self.structure, hard, params, replace(blocks, given=labels), None)
        return self.structure.summarise(params, sums)[1]

    def _assess(self, labels: Labels, params: MixtureParams, blocks: Blocks) -> tuple[Array, Array]:
        """The log probability of the partition and the data, and the expected log joint of each row.

        Given the labels the posterior is exact, so the evidence equals its lower bound.
        """
        structure, statistics = self.structure, self._statistics(labels, params, blocks)
        counts = statistics.shares * structure.n_labels
        components, minus_divergence = structure.components.expect(
            statistics.row_shares * structure.n, statistics.components, params.components, structure.active
        )
        scores = structure.log_joint(MixtureParams(jnp.zeros(structure.slots), components), blocks.block(0))
        own = (
            jnp.where(self.unit_shares > 0, jnp.take_along_axis(scores, labels[None], 0)[0], 0)
            @ self.unit_shares
        )
        evidence = own + minus_divergence + structure.weight_prior.log_marginal(counts, structure.active)
        return evidence, scores + jnp.log(counts)[:, None]

    def _move(self, key: Array, labels: Labels, params: MixtureParams, blocks: Blocks) -> Labels:
        """Pick two rows. Try to part them if they are together, and to join their clusters if not."""
        uniforms = jax.random.uniform(key, (len(labels) + 3,))
        anchors = (uniforms[-2:] * blocks.n_rows).astype(np.int32)
        at_first, at_second = self.units == self.units[anchors, None]
        empty = self.structure.active & (
            jnp.zeros(self.structure.slots).at[labels].add(self.unit_shares) == 0
        )
        first, other = labels[anchors]
        splitting = first == other
        second = jnp.where(splitting, empty.argmax().astype(np.int32), other)
        members = (labels == first) | (labels == other)

        def parted(goes_second: Array) -> Labels:
            return jnp.where(members, jnp.where((goes_second | at_second) & ~at_first, second, first), labels)

        # The proposal's odds come from the two anchors alone, so they are the same for a move and its
        # reverse.
        def stage(carry: tuple[Labels, Array], number: Array) -> tuple[tuple[Labels, Array], Array]:
            trial, odds = carry
            evidence, scores = self._assess(trial, params, blocks)
            odds = jnp.where(number < _LAUNCH_ROUNDS, scores[second] - scores[first], odds)
            split = parted(uniforms[self.units] < jax.nn.sigmoid(odds))
            proposal = jnp.where(splitting, split, jnp.where(members, first, labels))
            following = jnp.where(number == _LAUNCH_ROUNDS - 1, labels, proposal)
            return (jnp.where(number < _LAUNCH_ROUNDS - 1, parted(odds > 0), following), odds), evidence

        distances = ((self.points - self.points[anchors, None]) ** 2).sum(axis=-1)
        start = parted(distances[1] < distances[0]), jnp.zeros(len(labels))
        (proposal, odds), evidence = lax.scan(stage, start, jnp.arange(_LAUNCH_ROUNDS + 2))
        signed = jnp.where(jnp.where(splitting, proposal, labels) == second, odds, -odds)
        free = members & ~at_first & ~at_second & (self.unit_shares > 0)
        log_chance = jnp.where(free, jax.nn.log_sigmoid(signed), 0) @ self.unit_shares
        log_ratio = evidence[-1] - evidence[-2] + jnp.where(splitting, -log_chance, log_chance)
        possible = ~(at_first & at_second).any() & (empty.any() | ~splitting)
        return jnp.where(possible & (jnp.log(uniforms[-3]) < log_ratio), proposal, labels)
