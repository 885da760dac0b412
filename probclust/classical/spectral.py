"""Spectral clustering (von Luxburg 2007)."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from probclust.classical.fit import ClassicalFit, fact
from probclust.classical.method import NOISE, DistanceMethod, Found, numbered, row_keys
from probclust.data.arguments import positive, whole_number
from probclust.data.graphs import read_network
from probclust.data.layout import Layout
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.geometry.clouds import Cloud
from probclust.geometry.laplacians import LAPLACIANS, components_of, lowest_modes
from probclust.geometry.seeding import refine
from probclust.geometry.spectral import partition
from probclust.inference.base import Problem
from probclust.models.base import Prepared
from probclust.results.specs import saveable

_GRAPHS = {"neighbors": "neighbors", "gaussian": "sigma", "epsilon": "eps", "precomputed": None}
_MOST_SUGGESTED = 20
_SPARE_MODES = 3


class SpectralFit(ClassicalFit):
    eigenvalues = fact("eigenvalues", "The Laplacian's lowest, a few more than k.")
    embedding = fact("embedding", "Rows x k: the points that k-means divided.", apart=np.nan)
    normalised_cut = fact(
        "normalised_cut", "The sum over clusters of the share of their links' weight that leaves."
    )
    n_components = fact("n_components", "The number of unconnected parts of the graph.")

    @property
    def eigengap(self) -> float:
        """How far the next eigenvalue is above the kth."""
        return float(np.diff(np.append(self.eigenvalues, np.nan))[self.k - 1])

    def _remarks(self) -> list[str]:
        parts = f"; the graph is in {self.n_components} pieces" * (self.n_components > 1)
        return [f"normalised cut {self.normalised_cut:.4g}, eigengap {self.eigengap:.4g}{parts}"]


@saveable
@dataclass(frozen=True, repr=False)
class Spectral(DistanceMethod):
    """k-means on the lowest eigenvectors of a graph's Laplacian.

    Equal rows are one node, and a link's weight is multiplied by the counts at both its ends.

    Args:
        k: by default the one after which the eigenvalues rise by the largest factor, from 2 to 20; or
            the number of the graph's pieces, if that is more.
        neighbors: link each row with this many, itself included. A link that goes one way weighs half.
        sigma: or link all rows, with the weight exp(-distance² / 2 sigma²).
        eps: or link those within this distance.
        graph: "neighbors" (10 by default, or fewer in small data), "gaussian" or "epsilon", with a scale from
            the data unless one is given; or "precomputed", if the data is a graph as for `SBM`.
        laplacian: "random_walk" (Shi and Malik), "symmetric" (Ng, Jordan and Weiss) or "unnormalised".
    """

    k: int | None = None
    neighbors: int | None = None
    _: KW_ONLY
    sigma: float | None = None
    eps: float | None = None
    graph: str | None = None
    laplacian: str = "random_walk"
    metric: Any = "euclidean"

    fit_type = SpectralFit

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k is not None:
            object.__setattr__(self, "k", whole_number("k", self.k))
        if self.graph is not None and self.graph not in _GRAPHS:
            raise InputError(f"graph must be one of {', '.join(_GRAPHS)}, not {self.graph!r}")
        if self.laplacian not in LAPLACIANS:
            raise InputError(f"laplacian must be one of {', '.join(LAPLACIANS)}, not {self.laplacian!r}")
        if len(self._kinds) > 1:
            raise InputError(f"the arguments ask for more than one graph: {', '.join(sorted(self._kinds))}")
        if self.neighbors is not None:
            whole_number("neighbors", self.neighbors, least=2)
        for name in ("sigma", "eps"):
            if getattr(self, name) is not None:
                positive(name, getattr(self, name))

    @property
    def _kinds(self) -> set[str]:
        implied = {kind for kind, name in _GRAPHS.items() if name and getattr(self, name) is not None}
        return (implied | ({self.graph} if self.graph else set())) or {"neighbors"}

    @property
    def reading(self) -> Any:
        return "graph" if self.graph == "precomputed" else None

    def read(self, data: Any, held_out: Any = None, **per_row: Any) -> Table:
        if not self.reading:
            return super().read(data, held_out, **per_row)
        if given := [name for name, own in (per_row | {"held_out": held_out}).items() if own is not None]:
            raise InputError(f"{self} does not use {given[0]}")
        return read_network(data, None, None, None, directed=None, bipartite=False, weighted=None)

    def prepare(self, table: Table) -> Prepared:
        return Prepared(self, table, Layout.whole(table)) if self.reading else super().prepare(table)

    def solve(self, problem: Problem) -> Found:
        if not self.reading:
            return super().solve(problem)
        links = problem.table.values
        weights = np.array(problem.table.weights)
        return self._divide((links + links.T) / 2, weights, problem).by_size(weights)

    def cluster(self, cloud: Cloud, problem: Problem) -> Found:
        from scipy.sparse import diags_array

        firsts, nodes = _distinct(cloud)
        if len(firsts) < max(self.k or 0, 2):
            raise InputError(f"{self} needs {max(self.k or 0, 2)} distinct rows, but there are {len(firsts)}")
        cloud, counts = cloud.take(firsts), np.bincount(nodes, problem.table.weights)
        links = self._links(cloud)
        if (counts != 1).any():
            links = diags_array(counts) @ links @ diags_array(counts)
        found = self._divide(links, counts, problem)
        labels = found.labels
        # Where the graph has more pieces than k, the spare ones join the nearest cluster.
        if (spare := (labels == NOISE) & ((links.sum(axis=1) > 0) | (counts > 1))).any():
            pieces = components_of(links)
            placed, loose = np.flatnonzero(labels != NOISE), np.flatnonzero(spare)
            distances, nearest = cloud.take(placed).nearest(1, cloud.points[loose])
            of_piece, order = np.zeros(pieces.max() + 1, int), np.argsort(-distances[:, 0], kind="stable")
            of_piece[pieces[loose][order]] = labels[placed[nearest[order, 0]]]
            labels[loose] = of_piece[pieces[loose]]
        facts = {**found.facts, "embedding": found.facts["embedding"][nodes]}
        return Found(labels[nodes], found.k, facts=facts)

    def _links(self, cloud: Cloud) -> Any:
        from scipy.sparse import csr_array

        n, (kind,) = len(cloud), self._kinds
        if kind == "neighbors":
            # If every row were linked with most others, the links would say nothing.
            others = cloud.nearest(self.neighbors or min(n // 4 + 2, 10))[1]
            rows = np.repeat(np.arange(n), others.shape[1])
            ends = np.array([rows, others.ravel()])[:, rows != others.ravel()]
        else:
            scale = self.sigma or self.eps or _typical_reach(cloud, 0.9 if kind == "gaussian" else 0.99)
            if kind == "gaussian":
                cloud.require_room(4, "a Gaussian graph", "pass neighbors= for a sparse one")
                weights = np.exp(-0.5 * (cloud.matrix() / scale) ** 2)
                np.fill_diagonal(weights, 0)
                return weights
            some = cloud.to(cloud.points[:: n // 64 + 1])
            cloud.require_room(
                8 * np.mean(some <= scale), f"a graph with eps = {scale:g}", "lower it, or pass neighbors="
            )
            ends = np.concatenate(cloud.map_pairs(scale, lambda *pair: np.array(pair)), axis=1)
        one_way = csr_array((np.full(ends.shape[1], 0.5 if kind == "neighbors" else 1), tuple(ends)), (n, n))
        return one_way + one_way.T

    def _divide(self, links: Any, counts: np.ndarray, problem: Problem) -> Found:
        degrees = links.sum(axis=1)
        if (linked := np.count_nonzero(degrees)) < (self.k or 2):
            raise InputError(f"{self} has only {linked} rows with a link, too few to divide: widen the graph")
        wanted = self.k + _SPARE_MODES if self.k else _MOST_SUGGESTED + 1
        values, vectors, n_components = lowest_modes(links, wanted, self.laplacian)
        k = self.k or max(_suggested(values), n_components)
        if k > len(values):
            values, vectors, _ = lowest_modes(links, k + _SPARE_MODES, self.laplacian)
        points, labels = vectors[:, :k], np.full(len(degrees), NOISE)
        placed = points.any(axis=1)
        if self.laplacian == "symmetric":
            points = points / np.where(placed, np.linalg.norm(points, axis=1), 1)[:, None]
        if n_components >= k:
            labels[placed] = np.abs(points[placed]).argmax(axis=1)
        else:
            own, rng = points[placed], np.random.default_rng(problem.seed)
            labels[placed] = refine(own, counts[placed], partition(own, k, rng, tries=10), k, steps=100)
        labels, k = numbered(labels)
        members = labels[:, None] == np.arange(k)
        cut = 1 - ((links @ members) * members).sum(axis=0) / (degrees @ members)
        facts = {"eigenvalues": values, "embedding": points, "n_components": n_components}
        return Found(labels, k, facts=facts | {"normalised_cut": float(np.maximum(cut, 0).sum())})


def _distinct(cloud: Cloud) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of equal rows, and each row's set."""
    _, firsts, sets = np.unique(row_keys(cloud), return_index=True, return_inverse=True)
    rows, firsts = np.arange(len(cloud)), firsts[sets]
    if not (later := np.flatnonzero(firsts != rows)).size:
        return rows, rows
    unlike = later[cloud.paired(later, firsts[later]) != 0]  # rows can share a key by chance
    firsts[unlike] = unlike
    return np.unique(firsts, return_inverse=True)


def _typical_reach(cloud: Cloud, quantile: float) -> float:
    """The distance within which this share of the rows have about log n others."""
    reach = cloud.nearest(int(np.log(len(cloud))) + 2)[0][:, -1]
    return float(np.quantile(reach[reach > 0], quantile)) if reach.any() else 1.0


def _suggested(values: np.ndarray) -> int:
    floor = 0.01 * values[-1] + 1e-300
    return (
        int(np.argmax((values[2:] + floor) / (values[1:-1] + floor))) + 2 if len(values) > 2 else len(values)
    )
