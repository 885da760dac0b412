"""DBSCAN (Ester et al. 1996), and the k-distance curve that suggests its radius."""

import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probclust.classical.fit import ClassicalFit, fact
from probclust.classical.method import NOISE, DistanceMethod, Found, numbered, row_keys
from probclust.data.arguments import positive, whole_number
from probclust.data.table import Table
from probclust.geometry.clouds import SLACK, Cloud, Rows, read_cloud
from probclust.inference.base import Problem
from probclust.results.specs import saveable
from probclust.results.summary import counted

_MOST_KEPT = 2**25  # pairs. With more, they are found a second time


class DBSCANFit(ClassicalFit):
    core = fact("core", "Which rows are core points.", apart=False)
    eps = fact("eps", "The radius, as given or as the k-distance curve suggested.")

    @property
    def border(self) -> np.ndarray:
        """Which rows are in a cluster without being core points."""
        return ~self.core & ~self.noise

    @property
    def noise(self) -> np.ndarray:
        return self.labels == NOISE

    def _labels_of(self, table: Table) -> np.ndarray:
        return self._labels_within(table, self._solution.facts["core"], self.eps)

    def _frame_columns(self, table: Table | None) -> dict[str, np.ndarray]:
        kinds = np.array(["noise", "border", "core"])[1 + self.core - self.noise]
        return super()._frame_columns(table) | ({"kind": kinds} if table is None else {})

    def _remarks(self) -> list[str]:
        return [
            f"eps {self.eps:.4g}; {counted(self.core.sum(), 'core point')}, {self.border.sum():,} on a border"
        ]


@saveable
@dataclass(frozen=True, repr=False)
class DBSCAN(DistanceMethod):
    """Clusters are the core points that are linked within `eps`, and the other rows within `eps` of one.

    Such a border point joins its nearest core point, so the order of the rows does not matter.

    Args:
        eps: by default the knee of the k-distance curve.
        min_samples: a core point has this many rows within `eps`, itself included.
    """

    eps: float | None = None
    min_samples: int = 5
    metric: Any = field(default="euclidean", kw_only=True)

    fit_type = DBSCANFit

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("min_samples", self.min_samples)
        if self.eps is not None:
            positive("eps", self.eps)

    @property
    def bears_copies(self) -> bool:
        return self.eps is not None  # at a given radius, fewer rows would do more harm than copies

    def cluster(self, cloud: Cloud, problem: Problem) -> Found:
        weights = problem.table.weights
        eps = self.eps or KDistance.of(cloud, weights, self.min_samples).eps
        mass, batches = _neighbourhoods(cloud, eps, weights)
        links = _Links(core := mass * SLACK >= self.min_samples)
        borders = cloud.map_pairs(eps, links.add) if batches is None else [links.add(*own) for own in batches]
        labels = np.where(core, links.components(), NOISE)
        rows, cores = np.concatenate(borders, axis=1)
        if len(rows):
            # Distances that differ only by rounding are a tie.
            order = np.lexsort([row_keys(cloud)[cores], (cloud.paired(rows, cores) / eps).round(9), rows])
            nearest = order[np.unique(rows[order], return_index=True)[1]]
            labels[rows[nearest]] = labels[cores[nearest]]
        return Found(*numbered(labels), facts={"core": core, "eps": float(eps)})


def _neighbourhoods(cloud: Cloud, eps: float, weights: np.ndarray) -> tuple[np.ndarray, list[Any] | None]:
    """The weight within `eps` of each row, and the batches of pairs if they are few enough to keep."""
    mass, lock, count = np.array(weights), threading.Lock(), 0

    def weigh(one: Rows, other: Rows) -> Any:
        nonlocal count
        with lock:
            np.add.at(mass, one, weights[other])
            np.add.at(mass, other, weights[one])
            count += len(one)
            return (one.astype(np.int32), other.astype(np.int32)) if count <= _MOST_KEPT else None

    batches = cloud.map_pairs(eps, weigh)
    return mass, batches if count <= _MOST_KEPT else None


class _Links:
    """The connected components of the core points, from pairs that arrive in batches."""

    def __init__(self, core: np.ndarray):
        self._core, self._roots = core, np.arange(len(core), dtype=np.int32)
        self._pending: list[Any] = []
        self._count, self._lock = 0, threading.Lock()

    def add(self, one: Rows, other: Rows) -> np.ndarray:
        """Returns the pairs of a border point and a core point."""
        first, second = self._core[one], self._core[other]
        with self._lock:
            ends = self._roots[one], self._roots[other]
            new = np.flatnonzero(first & second & (ends[0] != ends[1]))
            self._pending.append([end[new] for end in ends])
            self._count += len(new)
            if self._count > 16 * len(self._core):
                self.components()
        mixed = np.flatnonzero(first != second)
        return np.where(first[mixed], [other[mixed], one[mixed]], [one[mixed], other[mixed]])

    def components(self) -> np.ndarray:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        if self._pending:
            ends = tuple(np.concatenate(self._pending, axis=1))
            graph = coo_array((np.ones(self._count), ends), (len(self._core),) * 2)
            graph.has_canonical_format = True  # repeated links do no harm, and sorting them takes the longest
            self._roots = connected_components(graph, directed=False)[1][self._roots]
            self._pending, self._count = [], 0
        return self._roots


def core_distances(cloud: Cloud, weights: np.ndarray, min_samples: int) -> np.ndarray:
    """The least radius around each row that holds `min_samples` observations, or infinity."""
    distances, places = cloud.nearest(int(min(np.ceil(min_samples / weights.min()), 20 * min_samples)))
    enough = np.cumsum(weights[places], axis=1) * SLACK >= min_samples
    return np.where(enough, distances, np.inf).min(axis=1)


@dataclass(frozen=True, eq=False)
class KDistance:
    """The radius at which each row would be a core point, in rising order, and that at the curve's knee."""

    distances: np.ndarray = field(repr=False)
    eps: float
    min_samples: int

    @staticmethod
    def of(cloud: Cloud, weights: np.ndarray, min_samples: int) -> "KDistance":
        radii = core_distances(cloud, weights, min_samples)
        order = np.argsort(radii)[: np.isfinite(radii).sum()]
        curve, ranks = radii[order], np.cumsum(weights[order])
        if not curve.any():  # every core point has enough copies of itself
            return KDistance(curve, np.finfo(np.float64).tiny ** 0.5, min_samples)
        # A few far outliers would otherwise make the rest of the curve look flat.
        capped = np.minimum(curve, 10 * np.median(curve[curve > 0]))
        drop = (ranks - ranks[0]) / max(ranks[-1] - ranks[0], 1) - (capped - capped[0]) / (
            np.ptp(capped) or 1
        )
        knee = len(drop) - 1 - drop[::-1].argmax()
        return KDistance(curve, float(max(curve[knee], curve[curve > 0][0])), min_samples)


def k_distance(data: Any, min_samples: int = 5, *, metric: Any = "euclidean") -> KDistance:
    """The k-distance curve for `DBSCAN(eps, min_samples)`, with a suggested `eps`."""
    cloud, table, _ = read_cloud(data, metric)
    return KDistance.of(cloud, table.weights, whole_number("min_samples", min_samples))
