"""Belief propagation along the links of a block model (Decelle et al. 2011)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust.data.blocks import add_at, pick
from probclust.models.network.links import Links, Network, block_size
from probclust.runtime import pytree, stored

_LIGHT_UP_TO = 4  # the weight of a pair. A heavier one's factor would underflow, so it is left to mean field
_HALVED_FROM = 2**24  # pairs x blocks, from which messages are kept in float16


@pytree
class Channels:
    """The linked pairs. Those of one block have the same weights, so one matrix serves them all."""

    pairs: Links
    kinds: Float[Array, "blocks 2"]
    """The weights there and back."""
    heavy: Links | None

    @staticmethod
    def of(network: Network, slots: int, dtype: Any) -> "Channels":
        sources, targets, there = network.sources, network.targets, network.weights
        back, size = np.zeros(len(there), np.float32), block_size(len(there), slots)
        if not network.undirected and len(network.sides) == 1:
            back = network.matrix().T.tocsr()[sources, targets]
        light = there + back <= _LIGHT_UP_TO
        heavy = (
            None if light.all() else Links.of(sources[~light], targets[~light], there[~light], size, dtype)
        )
        base = _LIGHT_UP_TO + 1
        codes = np.where(light & ((back == 0) | (sources < targets)), there * base + back, 0).astype(np.int8)
        present = np.flatnonzero(np.bincount(codes)[1:]) + 1
        members = [np.flatnonzero(codes == code).astype(np.int32) for code in present]
        order = np.concatenate(
            [
                np.zeros(0, np.int32),
                *(np.pad(own, (0, -len(own) % size), constant_values=-1) for own in members),
            ]
        )
        pairs = Links.of(sources[order], targets[order], order >= 0, size, dtype)
        kinds: Any = np.zeros((len(pairs.sources), 2))
        kinds[: len(order) // size] = np.column_stack(np.divmod(codes[order[::size]], base))
        return Channels(pairs, kinds, heavy)

    def silence(self, slots: int) -> Array:
        shape, dtype = self.pairs.weights.shape, self.pairs.weights.dtype
        halved = dtype == np.float32 and shape[0] * shape[1] * slots >= _HALVED_FROM
        return jnp.zeros((shape[0], 2, shape[1], slots), np.float16 if halved else dtype)

    def exchange(
        self, messages: Array, log_shares: Array, log_rates: Array, step: Array
    ) -> tuple[Array, Array, Array, Array]:
        """The next log messages, their sum by node, the links between blocks, and the pairs' objective."""
        dtype, slots = log_shares.dtype, len(log_rates)
        tiny = jnp.finfo(dtype).tiny

        def visit(sums: Any, block: Any) -> Any:
            (pairs, (there, back), old), (incoming, links, objective) = block, sums
            logs, old = there * log_rates + back * log_rates.T, old.astype(dtype)
            factor, ends = jnp.exp(logs - logs.max()).astype(dtype), jnp.stack([pairs.sources, pairs.targets])
            cavities = jnp.exp(stored(pick(log_shares, ends)) - old)
            totals = jnp.maximum(cavities.sum(axis=2), tiny)
            first, second = cavities / totals[..., None]
            told = jnp.stack([second @ factor.T, first @ factor])
            normalisers = jnp.maximum((first * told[0]).sum(axis=1), tiny)
            joint = (first.T @ (second * (pairs.weights / normalisers)[:, None]) * factor).astype(np.float64)
            fresh = jnp.log(jnp.maximum(told / normalisers[:, None], 1e-30))
            new = ((old + step.astype(dtype) * (fresh - old)) * pairs.weights[:, None]).astype(messages.dtype)
            terms = (jnp.log(normalisers) + jnp.log(totals).sum(axis=0)) * pairs.weights
            return (
                add_at(incoming, ends.ravel(), new.astype(dtype).reshape(-1, slots)),
                links + there * joint + back * joint.T,
                objective + terms.sum(dtype=np.float64) + logs.max() * pairs.weights.sum(),
            ), new

        start = jnp.zeros_like(log_shares), jnp.zeros((slots, slots)), jnp.zeros(())
        (incoming, links, objective), new = lax.scan(visit, start, (self.pairs, self.kinds, messages))
        return new, incoming, links, objective
