"""Gibbs sampling of a block model: the parameters together, and then one node after another."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from probclust.data.blocks import padded
from probclust.models import simplices
from probclust.models.coupled import BETWEEN, Conditionals, Named
from probclust.models.network.blocks import Blocks, Pairs, Rates
from probclust.models.network.links import Network
from probclust.runtime import pytree

MEMBERSHIP = "responsibilities"
_STRIP = 16


class Drawn(NamedTuple):
    shares: Float[Array, "capacity k"]
    links: Pairs
    pairs: Pairs
    own: Any


@pytree
class NodePosterior(Conditionals):
    """Each node's links and hidden pairs lie in strips of equal length, of which it has at least one."""

    blocks: Blocks
    emission: Any
    owners: Int[Array, " strips"]
    lasts: Any
    """Whether a strip is its node's last."""
    others: Int[Array, "strips entries"]
    weights: Float[Array, "strips entries 4"]
    """Links out and in, and hidden pairs out and in."""
    nodes: Any

    @staticmethod
    def of(
        network: Network, blocks: Blocks, emission: Any, shares: np.ndarray, tallies: Any, own: Any
    ) -> tuple["NodePosterior", Drawn]:
        (first, second), (sending, receiving) = network.hidden, np.asarray(blocks.propensities)
        unseen = sending[first] * receiving[second]
        owners = np.concatenate([network.sources, network.targets, first, second])
        others = np.concatenate([network.targets, network.sources, second, first])
        kinds = np.repeat(np.arange(4, dtype=np.int8), [len(network.sources)] * 2 + [len(first)] * 2)
        entries, order = np.bincount(owners, minlength=network.n_nodes), np.argsort(owners, kind="stable")
        strips = np.maximum(-(-entries // _STRIP), 1)
        places = np.arange(len(order)) + np.repeat(
            (np.cumsum(strips) - strips) * _STRIP - (np.cumsum(entries) - entries), entries
        )
        laid, weights = np.zeros(strips.sum() * _STRIP, np.int32), np.zeros((strips.sum() * _STRIP, 4))
        laid[places] = others[order]
        weights[places, kinds[order]] = np.concatenate([network.weights, network.weights, unseen, unseen])[
            order
        ]
        nodes = np.arange(network.n_nodes, dtype=np.int32)
        of_strips = np.repeat(nodes, strips)
        fields: Any = (
            of_strips,
            np.append(np.diff(of_strips) > 0, True),
            laid.reshape(-1, _STRIP),
            weights.reshape(-1, _STRIP, 4),
        )
        return NodePosterior(blocks, emission, *fields, nodes), Drawn(padded(shares), *tallies, own)  # type: ignore[call-arg,arg-type]

    def _parameters(self, key: Array, inner: Drawn, variational: bool) -> tuple[Rates, Array, Any, Named]:
        weights_key, rates_key, own_key = jax.random.split(key, 3)
        sides = self.blocks.sides
        logs = simplices.draw_log_shares(weights_key, inner.shares.sum(axis=0) * sides, sides).max(axis=0)
        rates, affinity = self.blocks.draw(rates_key, inner.links, inner.pairs)
        own, scores, named = inner.own, 0.0, {}
        if self.emission is not None:
            own, scores, named = self.emission.draw(own_key, inner.shares, own, variational)
        alone = jnp.where(self.blocks.allowed, logs + scores, -np.inf)
        return rates, alone, own, {"weights": jnp.exp(logs), BETWEEN: affinity, **named}

    def approximate(self, key: Array, inner: Drawn) -> Named:
        return self._parameters(key, inner, variational=True)[-1] | {
            MEMBERSHIP: inner.shares[: len(self.nodes)].T
        }

    def step(self, key: Array, inner: Drawn) -> tuple[Named, Any, Drawn]:
        """A draw holds each node's probabilities given all else, which average out sooner than its label."""
        parameters_key, labels_key = jax.random.split(key)
        rates, alone, own, named = self._parameters(parameters_key, inner, variational=False)
        blocks, k, count = self.blocks, len(rates.logs), len(self.nodes)
        each, half = np.arange(k, dtype=np.int32), 1 / (1 + blocks.undirected)
        effects = jnp.stack([rates.logs.T, rates.logs, rates.costs.T, rates.costs])
        noise, labels = (
            jax.random.gumbel(labels_key, (count, k)),
            inner.shares.argmax(axis=1).astype(np.int32),
        )

        def neighbours(labels: Array, others: Array, weights: Array) -> Array:
            return (weights[..., None] * (labels[others][..., None, None] == each)).sum(axis=-3)

        def visit(carry: Any, strip: Any) -> Any:
            (labels, label, totals, sums), (node, following, last, others, weights) = carry, strip
            sums += neighbours(labels, others, weights)
            own = blocks.propensities[:, node, None]
            rest = totals - own * (label == each)
            exposed = jnp.concatenate([sums[:2], sums[2:] - half * own * rest[::-1]])
            logits = alone[node] + (exposed[..., None] * effects).sum(axis=(0, 1))
            label = jnp.where(last, (logits + noise[node]).argmax().astype(np.int32), label)
            labels = labels.at[node].set(label)
            return (labels, labels[following], rest + own * (label == each), sums * ~last), logits

        totals = blocks.propensities @ (labels[:, None] == each).astype(np.float64)
        strips = self.owners, jnp.roll(self.owners, -1), self.lasts, self.others, self.weights
        start: Any = labels, labels[0], totals, jnp.zeros((4, k))
        (labels, *_), logits = lax.scan(visit, start, strips)
        shares = ((labels[:, None] == each) & blocks.allowed).astype(np.float64)
        cells = labels[self.owners, None] * k + labels[self.others]
        linked, hidden = (
            jnp.zeros(k * k).at[cells].add(self.weights[..., kind]).reshape(k, k) for kind in (0, 2)
        )
        links, pairs = blocks.both_ways(linked), blocks.exposure(shares, hidden)
        chances = jax.nn.softmax(logits[jnp.nonzero(self.lasts, size=count)[0]], axis=1)
        log_joint = blocks.fit_of(rates, links, pairs) + jnp.where(shares > 0, alone, 0).sum()
        return named | {MEMBERSHIP: chances.T}, log_joint, Drawn(shares, links, pairs, own)
