"""What `SBM` and `MMSB` share once they are bound to a graph: starts, and splitting and merging."""

import itertools
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from probclust.data.blocks import padded
from probclust.data.table import Table
from probclust.families.special import log_gamma
from probclust.geometry.seeding import matched_to_known
from probclust.geometry.spaces import unit_rows
from probclust.geometry.spectral import normalised, partition, spectrum
from probclust.models.coupled import Coupled, Start, State
from probclust.models.network.blocks import Blocks
from probclust.models.network.links import Network

_DENSE = 0.15  # of the pairs
_DOUBT = 0.1  # of a start's labels
_MERGES, _SPLITS, _VARIATIONS = 3, 4, 4
_SINGLE_FROM = 2**19  # links x blocks


@dataclass(eq=False)
class BlockStructure(Coupled):
    table: Table
    network: Network
    blocks: Blocks
    ks: tuple[int, ...]
    """The number of blocks on each side."""
    corrected: bool

    def __post_init__(self) -> None:
        self.k, self.n = sum(self.ks), float(self.network.weights.sum())
        self.width, n_links = len(self.blocks.exists), len(self.network.weights)
        large = n_links * self.width >= _SINGLE_FROM and self.network.weights.max() < 2**10
        self.dtype: Any = np.float32 if large else np.float64
        self.cost = 5e6 + (n_links + self.network.n_nodes) * (600 + self.width * (150 + 2 * self.width))
        self.least_starts = 3 if self.corrected else 4
        density = n_links / self.network.n_pairs
        self.dense = self.network.binary and density > _DENSE
        # A link that is there or not varies less than a Poisson count, so it says this many times as much.
        self.sharpening = 1 / max(1 - density, 0.1) if self.dense and self.corrected else 1.0
        self.on_device = jax.device_put(self.blocks)

    @property
    def roles(self) -> np.ndarray:
        roles = np.repeat(np.arange(len(self.ks)), self.ks)
        if (known := self.table.remarks.known) is not None:
            roles[known[known >= 0]] = 2 + known[known >= 0]
        return roles

    @cached_property
    def base(self) -> float:
        """What the log-likelihood has that no label affects."""
        network, (sending, receiving) = self.network, np.asarray(self.blocks.propensities)
        logs = np.log(sending[network.sources] * receiving[network.targets])
        return float(
            (network.weights * logs).sum() - (0 if network.binary else log_gamma(network.weights + 1).sum())
        )

    def tallies(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The links and the pairs between blocks."""
        network, width, (sending, receiving) = self.network, self.width, np.asarray(self.blocks.propensities)

        def between(sources: Any, targets: Any, weights: Any) -> np.ndarray:
            return np.bincount(labels[sources] * width + labels[targets], weights, width**2).reshape(
                width, width
            )

        first, second = network.hidden
        hidden = between(first, second, sending[first] * receiving[second])
        links = self.blocks.both_ways(between(network.sources, network.targets, network.weights))
        return links, self.blocks.exposure(padded(np.eye(width)[labels]), hidden)

    def log_joint(self, labels: np.ndarray) -> float:
        """Of the links and the labels, with the rates and the weights integrated out."""
        sizes, sides = np.bincount(labels, minlength=self.width), np.asarray(self.blocks.sides)
        of_labels = (
            log_gamma(sizes + 1.0).sum()
            + (log_gamma(sides.sum(axis=1)) - log_gamma(sides @ (sizes + 1))).sum()
        )
        return self._evidence(labels, self.sharpening) + self._level + float(of_labels)

    def _evidence(self, labels: np.ndarray, sharpening: float) -> float:
        return float(self.blocks.evidence_of_labels(*(sharpening * own for own in self.tallies(labels))))

    @cached_property
    def _level(self) -> float:
        """With this, one block has its own evidence however the links are sharpened."""
        if self.sharpening == 1:
            return self.base
        alike = self.network.side_of * self.ks[0]
        return self.base + self._evidence(alike, 1) - self._evidence(alike, self.sharpening)

    # Starts

    def _symmetric(self) -> Any:
        """Heavy weights are damped, or a few links would decide everything. It is too large to keep."""
        matrix = self.network.matrix().sqrt()
        return normalised(matrix + matrix.T)

    def _spectrum(self, sign: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """From the positive end, or from the negative one."""
        count = max(self.ks) + 3
        key = "spectrum", self.network.undirected, count, sign
        return self.table.remember(key, lambda: spectrum(sign * self._symmetric(), count))

    @cached_property
    def _ends(self) -> np.ndarray:
        """For a directed graph: where each node sends its links, and where they come from."""
        from scipy.sparse import block_array

        matrix = normalised(self.network.matrix().sqrt())
        vectors = spectrum(block_array([[None, matrix], [matrix.T, None]], format="csr"), self.k + 3)[1]
        return np.hstack(np.split(vectors[:, : self.k], 2))

    def _points(self, number: int) -> np.ndarray:
        """In turn: blocks that link within themselves, between themselves, in either way, or by degree."""
        kind, k = number % 5, max(self.ks)
        if kind == 2 and not self.corrected:
            return np.log1p(self.network.degrees.T)
        values, vectors = self._spectrum()
        if len(self.ks) > 1 or kind == 0:
            return unit_rows(vectors[:, : k + number % 2])
        if kind in (1, 4) and not self.network.undirected:
            return unit_rows(self._ends)
        negated, opposed = self._spectrum(-1)
        if kind == 1:
            return unit_rows(np.hstack([vectors[:, :1], opposed[:, : k - 1]]))
        strongest = np.hstack([vectors, opposed])[:, np.argsort(-np.append(values, negated), kind="stable")]
        return strongest[:, :k] if kind == 3 else unit_rows(strongest[:, : k + 2 * (kind == 4)])

    def start(self, number: int, rng: np.random.Generator) -> Start:
        if self.k == len(self.ks):
            return self._softened(self.network.side_of)
        points = self._points(number)
        sides = zip(
            np.split(points, np.cumsum(self.network.sides)[:-1]), self.ks, (0, self.ks[0]), strict=False
        )
        return self._softened(
            np.concatenate(
                [first + partition(own, k, rng, 4 if number < 5 else 1) for own, k, first in sides]
            )
        )

    def _softened(self, labels: np.ndarray) -> Start:
        labels = np.append(
            matched_to_known(labels[: self.table.n_rows], self.table, self.ks[0]), labels[self.table.n_rows :]
        )
        return Start(((1 - _DOUBT) * np.eye(self.k) + _DOUBT / self.k).astype(self.dtype)[labels])

    def first_shares(self, start: Start) -> np.ndarray:
        """Padded. A start for the rows of a bipartite graph gives the columns one by their links."""
        shares = start.shares
        if len(shares) < self.network.n_nodes:
            profiles = unit_rows(self.table.values.T @ shares)
            labels = self.ks[0] + partition(profiles, self.ks[1], np.random.default_rng(0), 4)
            shares = np.vstack([np.pad(shares, [(0, 0), (0, self.ks[1])]), np.eye(self.k)[labels]])
        shares = (
            padded(np.pad(shares + np.float64(1e-6), [(0, 0), (0, self.width - self.k)]))
            * self.blocks.allowed
        )
        return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)

    @abstractmethod
    def shares(self, state: State) -> np.ndarray:
        """Nodes x k."""

    def variations(self, state: State, rng: np.random.Generator) -> list[Start]:
        """The merges that cost least, with the splits that gain most, by the hard labels' probability."""
        labels, roles = self.shares(state).argmax(axis=1), self.roles
        links, pairs = self.tallies(labels)
        sizes, side_of = np.bincount(labels, minlength=self.k), np.repeat(np.arange(len(self.ks)), self.ks)
        losses = _merging_losses(links[: self.k, : self.k], pairs[: self.k, : self.k])
        possible = [
            (kept, freed)
            for kept, freed in itertools.permutations(range(self.k), 2)
            if side_of[kept] == side_of[freed]
            and roles[freed] < 2
            and (sizes[kept], kept) > (sizes[freed], freed)
        ]
        merges = sorted(possible, key=lambda pair: losses[pair])[:_MERGES]
        largest = [
            block for block in np.argsort(-sizes)[: 3 * _SPLITS] if sizes[block] > 1 and merges and self.k > 2
        ]
        symmetric = self._symmetric() if largest else None
        halves = {block: self._half(symmetric, labels, block, rng) for block in largest}
        varied: list[tuple[float, int, np.ndarray]] = []
        for (kept, freed), (block, half) in itertools.product(merges, halves.items()):
            if block not in (kept, freed) and side_of[block] == side_of[freed]:
                own = np.where(labels == freed, kept, labels)
                own[half] = freed
                varied.append((self.log_joint(own), len(varied), own.astype(np.int32)))
        return [self._softened(own) for *_, own in sorted(varied, reverse=True)[:_VARIATIONS]]

    def _half(self, symmetric: Any, labels: np.ndarray, block: int, rng: np.random.Generator) -> np.ndarray:
        """The nodes on one side of a block's best cut, by the links within it or else by all its links."""
        members = np.flatnonzero(labels == block)
        inside = symmetric[members][:, members]
        if inside.nnz >= 2 * len(members):
            points = unit_rows(spectrum(normalised(inside), 4)[1][:, :2])
        else:
            points = unit_rows(self._spectrum()[1][members])
        return members[partition(points, 2, rng, 2) == 1]


def _merging_losses(links: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """k x k: roughly what the log-likelihood loses if two blocks' rates to all others are pooled."""

    def fit(links: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        return (links * np.log((links + 1e-12) / (pairs + 1e-12))).sum(axis=-1)

    links, pairs = np.hstack([links, links.T]), np.hstack([pairs, pairs.T])
    alone = fit(links, pairs)
    return (
        alone[:, None]
        + alone
        - np.array([fit(links + links[one], pairs + pairs[one]) for one in range(len(links))])
    )
