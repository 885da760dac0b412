"""A graph as compiled code reads it. Pairs without a link enter only through each block's total."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from probclust.data.blocks import add_at, capacity, padded, pick, round_up
from probclust.data.graphs import without_loops
from probclust.data.table import Table
from probclust.runtime import pytree

_BLOCK_CELLS = 2**14


@pytree
class Links:
    """Padding has the weight 0."""

    sources: Int[Array, "blocks size"]
    targets: Int[Array, "blocks size"]
    weights: Float[Array, "blocks size"]

    @staticmethod
    def of(sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, size: int, dtype: Any) -> "Links":
        room = round_up(-(-len(sources) // size), 1) * size
        kinds = (sources, np.int32), (targets, np.int32), (weights, dtype)
        return Links(
            *jax.device_put([padded(own, kind, room)[:room].reshape(-1, size) for own, kind in kinds])
        )

    def spread(self, shares: Float[Array, "nodes slots"]) -> Float[Array, "2 nodes slots"]:
        """For each node, the weighted shares of those that it links to, and of those that link to it."""

        def visit(sums: Any, block: Links) -> Any:
            weights = block.weights[:, None].astype(shares.dtype)
            outgoing = add_at(sums[0], block.sources, weights * pick(shares, block.targets))
            return (outgoing, add_at(sums[1], block.targets, weights * pick(shares, block.sources))), None

        return jnp.stack(lax.scan(visit, (jnp.zeros_like(shares),) * 2, self)[0])


def block_size(n_links: int, slots: int) -> int:
    return 1 << max(min(_BLOCK_CELLS // slots, 2 * n_links).bit_length() - 1, 4)


@dataclass(frozen=True, eq=False)
class Network:
    """In NumPy. An undirected link is listed once. A bipartite graph's columns follow its rows."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    hidden: Int[np.ndarray, "2 pairs"]
    """The pairs whose link is unknown."""
    sides: tuple[int, ...]
    """The number of nodes on each."""
    undirected: bool

    @staticmethod
    def of(table: Table, directed: bool, bipartite: bool) -> "Network":
        from scipy.sparse import triu

        undirected, (n_rows, n_columns) = not (directed or bipartite), table.values.shape
        matrix: Any = table.values
        entries = (triu(matrix, 1) if undirected else matrix if bipartite else without_loops(matrix)).tocoo()
        sources, targets, weights = entries.row, entries.col + np.int32(n_rows * bipartite), entries.data
        hidden = np.zeros((2, 0), np.int64)
        if (pairs := table.remarks.held_out) is not None:
            pairs = np.sort(pairs, axis=0) if undirected else np.add(pairs, [[0], [n_rows * bipartite]])
            hidden, size = np.unique(pairs[:, pairs[0] != pairs[1]], axis=1), n_rows + n_columns
            seen = ~np.isin(sources * np.int64(size) + targets, hidden[0] * size + hidden[1])
            sources, targets, weights = sources[seen], targets[seen], weights[seen]
        return Network(sources, targets, weights, hidden, (n_rows, n_columns)[: 1 + bipartite], undirected)

    @property
    def n_nodes(self) -> int:
        return sum(self.sides)

    @property
    def capacity(self) -> int:
        return capacity(self.n_nodes)

    @cached_property
    def side_of(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sides)), self.sides)

    @cached_property
    def binary(self) -> bool:
        return bool((self.weights == 1).all())

    @cached_property
    def roles(self) -> Float[np.ndarray, "2 nodes"]:
        """1 where a node can send links, and where it can receive them."""
        return np.stack([self.side_of == 0, self.side_of == len(self.sides) - 1]) * 1.0

    @property
    def n_pairs(self) -> float:
        senders, receivers = self.roles
        return (senders.sum() * receivers.sum() - senders @ receivers) / (
            1 + self.undirected
        ) - self.hidden.shape[1]

    @cached_property
    def degrees(self) -> Float[np.ndarray, "2 nodes"]:
        """Out and in."""
        both = np.stack(
            [np.bincount(ends, self.weights, self.n_nodes) for ends in (self.sources, self.targets)]
        )
        return both + both[::-1] * self.undirected

    def propensities(self, corrected: bool) -> Float[np.ndarray, "2 nodes"]:
        """With a mean of 1."""
        if not corrected:
            return self.roles
        # A node's hidden pairs would have had links in proportion to the others'.
        unseen = np.stack(
            [
                np.bincount(own, self.degrees[1 - end, self.hidden[1 - end]], self.n_nodes)
                for end, own in enumerate(self.hidden)
            ]
        )
        unseen = (unseen + unseen[::-1] * self.undirected) / self.degrees[0].sum()
        degrees = self.degrees / np.maximum(1 - unseen, 0.05)
        return degrees * (self.roles.sum(axis=1) / degrees.sum(axis=1))[:, None]

    def matrix(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.weights, (self.sources, self.targets)), (self.n_nodes,) * 2)

    def links(self, slots: int, dtype: Any) -> Links:
        return Links.of(self.sources, self.targets, self.weights, block_size(len(self.sources), slots), dtype)
