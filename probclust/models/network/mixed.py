"""The mixed membership block model, with work in proportion to the links.

Each link picks a pair of blocks, and each of its ends a node from that block's distribution over the nodes
(Parkkinen et al. 2009). Given the number of links, it is Ball, Karrer and Newman's (2011) Poisson model
with a matrix of rates. A node's proportions are the shares of its ends in each block.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust.data.blocks import add_at, pick
from probclust.errors import InputError
from probclust.models import simplices
from probclust.models.coupled import BETWEEN, Conditionals, Estimate, Named, Rule, Start
from probclust.models.network.base import BlockStructure
from probclust.models.network.blocks import Blocks, Pairs
from probclust.models.network.links import Links
from probclust.runtime import compiled, pytree

PROPORTIONS = "proportions"
_ALPHA_RANGE = 1e-2, 1e2
_PAIR_PRIOR = 1.0
_MOST_TOKENS = 10**7

Counts = Float[Array, "capacity slots"]


class State(NamedTuple):
    nodes: Counts
    before: Counts
    links: Pairs
    ends: Float[Array, "blocks 2 size slots"] | None
    """Each end's responsibilities."""
    alpha: Any


def _ordered(blocks: Blocks, own: Pairs) -> Pairs:
    """The chance of each ordered pair of blocks, from those of the pairs that exist."""
    own = own * blocks.exists
    return (own + blocks.undirected * own.T) / (1 + blocks.undirected)


def _affinity(blocks: Blocks, links: Any, shares: Any) -> Any:
    """As in a degree-corrected `SBM`, so that one formula gives both models' links."""
    return blocks.affinity(links, blocks.exposure(shares))


@compiled(static_argnums=0)
def _sweep(rule: str, blocks: Blocks, links: Links, state: State, momentum: Any) -> tuple[State, Array]:
    """With the objective, and the two sums from which alpha is learnt."""
    counts, dtype = simplices.ahead(state.nodes, state.before, momentum), links.weights.dtype
    prior, slots = blocks.allowed * state.alpha, len(state.links)
    of_pairs = (state.links * blocks.exists).reshape(1, -1), _PAIR_PRIOR * blocks.exists.reshape(1, -1)
    logs, term = simplices.log_shares("expect" if rule == "expect" else "maximise", *of_pairs)
    factor = _ordered(blocks, jnp.exp(logs).reshape(slots, slots))
    if rule == "omit":
        table, scale = counts + prior, 1 / jnp.maximum((counts + prior).sum(axis=0) - 1, 1)
        factor, term = factor * scale * scale[:, None], 0 * term
    else:
        logs, terms = simplices.log_shares(rule, counts[None], prior[None])
        table, peaks = simplices.scaled(logs[0], np.float64)
        term += jnp.where(blocks.sides.any(axis=0), terms, 0).sum() + state.nodes.sum(axis=1) @ peaks
    largest, tiny = factor.max(), jnp.finfo(dtype).tiny
    table, least, factor = table.astype(dtype), prior.astype(dtype), (factor / largest).astype(dtype)

    def visit(sums: Any, block: Any) -> Any:
        (own, old), (nodes, variances, between, objective) = block, sums
        ends = jnp.stack([own.sources, own.targets])
        factors = pick(table, ends)
        first, second = factors if old is None else jnp.maximum(factors - old, pick(least, ends))
        odds = jnp.stack([first * (second @ factor.T), second * (first @ factor)])
        normalisers = jnp.maximum(odds[0].sum(axis=1), tiny)
        new = odds / normalisers[:, None]
        counted = (new * own.weights[:, None]).reshape(-1, slots)
        return (
            add_at(nodes, ends.ravel(), counted),
            add_at(variances, ends.ravel(), counted * (1 - new.reshape(-1, slots))),
            between + first.T @ (second * (own.weights / normalisers)[:, None]) * factor,
            objective + (own.weights * (jnp.log(normalisers) + jnp.log(largest))).sum(dtype=np.float64),
        ), None if old is None else new

    zeros = jnp.zeros_like(table), jnp.zeros_like(table), jnp.zeros((slots, slots)), jnp.zeros(())
    (nodes, variances, between, objective), ends = lax.scan(visit, zeros, (links, state.ends))
    nodes, free = nodes.astype(np.float64), blocks.allowed.sum(axis=1)
    tables = simplices.tables(
        nodes, state.alpha, simplices.with_feedback(variances.astype(np.float64), nodes, prior + 1e-300)
    )
    exposure = free * simplices.exposure(nodes.sum(axis=1), jnp.maximum(free, 1) * state.alpha)
    sums = jnp.stack(
        [(objective + term).sum(), (tables.sum(axis=1) * (free > 1)).sum(), (exposure * (free > 1)).sum()]
    )
    return State(nodes, state.nodes, blocks.both_ways(between), ends, state.alpha), sums


@dataclass(eq=False)
class Mixed(BlockStructure):
    alpha: float | None = None

    local = PROPORTIONS

    def __post_init__(self) -> None:
        super().__post_init__()
        self.links = self.network.links(self.width, self.dtype)
        self.lengths = self.network.degrees.sum(axis=0) / (1 + self.network.undirected)

    @cached_property
    def floor(self) -> float:
        totals = np.bincount(self.network.side_of, self.lengths)[self.network.side_of]
        return float(self.lengths @ np.log(np.maximum(self.lengths, 1) / totals))

    def begin(self, start: Start, learnt: State | None = None) -> State:
        shares = self.first_shares(start)
        nodes: Any = shares * np.pad(self.lengths, (0, len(shares) - len(self.lengths)))[:, None]
        used = shares[: self.network.n_nodes]
        links = self.blocks.both_ways(used.T @ (self.network.matrix() @ used))
        ends = jnp.zeros((len(self.links.weights), 2, self.links.weights.shape[1], self.width), self.dtype)
        return State(
            nodes, nodes, links, ends, np.float64(self.alpha or 0.1) if learnt is None else learnt.alpha
        )

    def sweep(self, state: State, rule: Rule, momentum: float, learning: bool) -> tuple[State, float]:
        if rule.hard:
            raise InputError("MMSB cannot be fitted with hard=True")
        state = state if rule.parameter == "omit" else state._replace(ends=None)
        new, sums = _sweep(rule.parameter, self.on_device, self.links, state, np.float64(momentum))
        (objective, tables, exposure), alpha = np.asarray(sums), state.alpha
        if learning and self.alpha is None and exposure > 0:
            alpha = np.clip(
                simplices.better_prior(alpha, tables, exposure, self.network.n_nodes * self.k), *_ALPHA_RANGE
            )
        return new._replace(alpha=np.float64(alpha)), float(objective)

    def _shares(self, state: State) -> np.ndarray:
        posterior = np.asarray(state.nodes) + state.alpha * np.asarray(self.blocks.allowed)
        return posterior / np.maximum(posterior.sum(axis=1, keepdims=True), 1e-300)

    def shares(self, state: State) -> np.ndarray:
        return self._shares(state)[: self.network.n_nodes, : self.k]

    def estimate(self, state: State, rule: Rule) -> Estimate:
        shares, sides = self.shares(state), np.asarray(self.blocks.sides)[:, : self.k]
        affinity = _affinity(self.blocks, np.asarray(state.links), self._shares(state))[: self.k, : self.k]
        sizes = shares.sum(axis=0)
        return Estimate(
            sizes / (sides @ sizes @ sides), {BETWEEN: affinity}, shares, {"alpha": float(state.alpha)}
        )

    def conditionals(self, state: State) -> tuple["EndPosterior", Any]:
        network, k = self.network, self.k
        if self.n > max(_MOST_TOKENS, 4 * len(network.weights)):
            raise InputError(
                f"Gibbs draws labels for each of {self.n:,.0f} links, and its limit is {_MOST_TOKENS:,}"
            )
        rows = np.repeat(np.arange(len(network.weights)), network.weights.astype(np.int64))
        single = replace(
            network, sources=network.sources[rows], targets=network.targets[rows], weights=np.ones(len(rows))
        )
        posterior = EndPosterior(
            self.blocks.of_first(k), single.links(k, np.float64), state.alpha, np.arange(network.n_nodes)
        )
        return posterior, (np.asarray(state.nodes)[:, :k], np.asarray(state.links)[:k, :k])


@pytree
class EndPosterior(Conditionals):
    blocks: Blocks
    links: Links
    alpha: Any
    nodes: Any

    def _parameters(self, key: Array, inner: Any) -> tuple[Array, Pairs, Named]:
        (nodes, links), blocks, (nodes_key, pairs_key) = inner, self.blocks, jax.random.split(key)
        logs = simplices.draw_log_shares(nodes_key, nodes[None], (blocks.allowed * self.alpha)[None])[0]
        of_pairs = simplices.draw_log_shares(
            pairs_key, (links * blocks.exists).reshape(1, -1), _PAIR_PRIOR * blocks.exists.reshape(1, -1)
        )
        factor = _ordered(blocks, jnp.exp(of_pairs).reshape(links.shape))
        ends = simplices.scaled(logs + jnp.log(factor.sum(axis=0) + factor.sum(axis=1)), np.float64)[0]
        shares = ends / jnp.maximum(ends.sum(axis=1, keepdims=True), 1e-300)
        sizes, affinity = (
            shares.sum(axis=0),
            _affinity(blocks, blocks.both_ways(factor * self.links.weights.sum()), shares),
        )
        named = {"weights": sizes / (blocks.sides @ sizes @ blocks.sides), BETWEEN: affinity}
        return logs, factor, named | {PROPORTIONS: shares[: len(self.nodes)].T}

    def approximate(self, key: Array, inner: Any) -> Named:
        return self._parameters(key, inner)[-1]

    def step(self, key: Array, inner: Any) -> tuple[Named, Any, Any]:
        parameters_key, labels_key = jax.random.split(key)
        logs, factor, named = self._parameters(parameters_key, inner)
        (table, peaks), upper = simplices.scaled(logs, np.float64), np.tri(len(factor)).T

        def choose(odds: Array, uniforms: Array) -> Array:
            ladder = odds @ upper
            return jnp.minimum((ladder <= (uniforms * ladder[:, -1])[:, None]).sum(axis=1), len(upper) - 1)

        def visit(sums: Any, block: Any) -> Any:
            (own, key), (nodes, links, objective) = block, sums
            first, second = pick(table, own.sources), pick(table, own.targets)
            uniforms, odds = jax.random.uniform(key, (2, len(first))), first * (second @ factor.T)
            sending = choose(odds, uniforms[0])
            receiving = choose(second * pick(factor, sending), uniforms[1])
            nodes = add_at(
                add_at(nodes, (own.sources, sending), own.weights), (own.targets, receiving), own.weights
            )
            scores = own.weights @ jnp.log(odds.sum(axis=1) + 1e-300)
            return (nodes, add_at(links, (sending, receiving), own.weights), objective + scores), None

        keys = jax.random.split(labels_key, len(self.links.weights))
        (nodes, links, objective), _ = lax.scan(
            visit, (0 * table, 0 * factor, jnp.zeros(())), (self.links, keys)
        )
        return named, objective + nodes.sum(axis=1) @ peaks, (nodes, self.blocks.both_ways(links))
