"""A fitted block model applied to pairs of nodes. It knows only what a saved fit does."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from probclust.data.table import chunks
from probclust.families.clusters import draw_levels

_REDRAWS = 100


@dataclass(frozen=True, eq=False)
class Linker:
    """Each field with two entries has one for the sending nodes and one for the receiving ones."""

    shares: tuple[Float[np.ndarray, "nodes k"], ...]
    degrees: tuple[np.ndarray, ...] | None
    """With degree correction."""
    affinity: Float[np.ndarray, "k k"]
    kind: str
    """"undirected", "directed" or "bipartite"."""
    binary: bool
    mixed: bool

    def propensities(self, end: int, rng: np.random.Generator | None = None) -> np.ndarray:
        """The mean or a draw, under a Gamma prior at the block's degree. An isolated node may yet link."""
        shares = self.shares[end]
        if self.degrees is None:
            return np.ones(len(shares))
        degrees = self.degrees[end]
        typical = np.maximum(
            shares @ (degrees @ shares / (shares.sum(axis=0) + 1e-300)), 1e-3 * degrees.mean()
        )
        excess = ((degrees - typical) ** 2 - typical).sum() / (typical**2).sum()
        shape = 1 / max(excess, 1e-6)
        counts = degrees + shape if rng is None else rng.gamma(degrees + shape)
        return counts / (1 + shape / typical) / degrees.mean()

    def rates(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The expected weight of each pair."""
        sending, rates = (
            self.shares[0] @ self.affinity,
            self.propensities(0)[first] * self.propensities(1)[second],
        )
        for part in chunks(len(first), len(self.affinity)):
            rates[part] *= np.einsum("nk,nk->n", sending[first[part]], self.shares[1][second[part]])
        return rates

    def row_totals(self) -> np.ndarray:
        """Each sending node's expected weight, with an undirected link shared between its ends."""
        sending, receiving = (self.shares[end] * self.propensities(end)[:, None] for end in (0, 1))
        others = receiving.sum(axis=0) - (0 if self.kind == "bipartite" else receiving)
        return (sending @ self.affinity * others).sum(axis=1) / (1 + (self.kind == "undirected"))

    def probabilities(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.minimum(self.rates(first, second) * ((first != second) | (self.kind == "bipartite")), 1)

    def of_nodes(self, nodes: np.ndarray) -> "Linker":
        """With other sending nodes, which are copies of these."""

        def taken(pair: Any) -> Any:
            return pair and (pair[0][nodes], pair[1] if self.kind == "bipartite" else pair[1][nodes])

        return replace(self, shares=taken(self.shares), degrees=taken(self.degrees))

    def simulate(self, rng: np.random.Generator) -> Any:
        """A CSR matrix, in time that follows its links: their number between blocks, then their ends."""
        from scipy.sparse import csr_array

        members = [own if self.mixed else np.eye(own.shape[1])[draw_levels(own, rng)] for own in self.shares]
        scales = [self.propensities(end, rng) for end in (0, 1)]
        members[1] = members[1] if self.kind == "bipartite" else members[0]
        scales[1] = scales[0] if self.kind == "undirected" else scales[1]
        ladders = [
            np.cumsum(own * scale[:, None], axis=0).T.copy()
            for own, scale in zip(members, scales, strict=True)
        ]
        exact = self.binary and self.degrees is None  # a pair is linked if a Poisson count is not 0
        rates = -np.log1p(-np.minimum(self.affinity, 1 - 1e-9)) if exact else self.affinity
        counts = rng.poisson(
            rates * np.outer(ladders[0][:, -1], ladders[1][:, -1]) / (1 + (self.kind == "undirected"))
        )
        cells, width = np.repeat(np.arange(counts.size), counts.ravel()), len(members[1])
        keys = np.zeros(0, np.int64)
        for _ in range(_REDRAWS):
            ends = [
                _pick(own, blocks, rng)
                for own, blocks in zip(ladders, np.divmod(cells, counts.shape[1]), strict=True)
            ]
            ends = [np.minimum(*ends), np.maximum(*ends)] if self.kind == "undirected" else ends
            real = (ends[0] != ends[1]) | (self.kind == "bipartite")
            drawn, cells = (ends[0] * width + ends[1])[real], cells[real]
            if not self.binary:
                keys = drawn
                break
            # The degree-corrected model counts a repeat as a link, so here a repeat is drawn again.
            fresh, firsts = np.unique(drawn, return_index=True)
            places = np.searchsorted(keys, fresh)
            new = np.append(keys, -1)[places] != fresh
            keys, cells = np.insert(keys, places[new], fresh[new]), np.delete(cells, firsts[new])
            if exact or not len(cells):
                break
        matrix = csr_array((np.ones(len(keys)), np.divmod(keys, width)), (len(members[0]), width))
        return (matrix + matrix.T).tocsr() if self.kind == "undirected" else matrix


def _pick(ladders: np.ndarray, blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A node from each of the blocks."""
    nodes = np.zeros(len(blocks), np.int64)
    for block in np.flatnonzero(np.bincount(blocks)):
        own = blocks == block
        nodes[own] = np.searchsorted(ladders[block], rng.random(own.sum()) * ladders[block, -1], side="right")
    return nodes
