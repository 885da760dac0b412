"""k-medoids by FasterPAM (Schubert and Rousseeuw 2021), with candidates tried a block at a time."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from probclust.classical.fit import ClassicalFit, fact
from probclust.classical.method import DistanceMethod, Found, best_of
from probclust.data.arguments import whole_number
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.geometry.clouds import SLACK, Cloud, Rows
from probclust.inference.base import Problem
from probclust.inference.progress import Progress
from probclust.memory import require_memory
from probclust.results.specs import saveable
from probclust.runtime import parallel_map

_BLOCK_CELLS = 2**17
_SEARCH_ROWS = 400
_POLISHING_CELLS, _POLISHING_ROUNDS = 2**25, 5
_GAIN = 1e-12  # the least share of the total that a swap must save


class MedoidFit(ClassicalFit):
    total_distance = fact("total_distance", "The summed distance from each row to its medoid.")

    @property
    def medoids(self) -> np.ndarray:
        """The position in the data of each cluster's medoid."""
        return self.params["row"]

    def _labels_of(self, table: Table) -> np.ndarray:
        measure = self._measure
        if measure.name == "precomputed":
            medoids = Cloud(measure.kernel, np.zeros((self.k, 0)), self.medoids)
        else:
            medoids = Cloud.of(measure, self._table.of_rows(self.params["medoid"], None))
        return _nearest_medoids(medoids, self.medoids, measure.points(table))

    def _remarks(self) -> list[str]:
        return [f"total distance {self.total_distance:.7g}"]


@saveable
@dataclass(frozen=True, repr=False)
class KMedoids(DistanceMethod):
    """`k` of the rows that minimise the summed distance from each row to the nearest of them.

    Args:
        restarts: the starts. By default there are 2 to 20, and on more than 800 rows they run on a sample,
            from which only the best goes on.
        max_rows: with more, the search is on a sample of this size, and only some swaps are tried on all.
    """

    k: int = field()
    metric: Any = field(default="euclidean", kw_only=True)
    restarts: int | None = field(default=None, kw_only=True)
    max_rows: int = field(default=8000, kw_only=True)

    fit_type = MedoidFit

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "k", whole_number("k", self.k))
        whole_number("max_rows", self.max_rows, least=self.k)
        if self.restarts is not None:
            whole_number("restarts", self.restarts)

    def cluster(self, cloud: Cloud, problem: Problem) -> Found:
        table, rng = problem.table, np.random.default_rng(problem.seed)
        if self.k > len(cloud):
            raise InputError(f"k = {self.k} is more than the number of rows, {len(cloud)}")
        weights = np.array(table.weights)
        whole = len(cloud) <= self.max_rows or cloud.columns is not None
        rows, shares = (
            (np.arange(len(cloud)), weights) if whole else self._sample(cloud, weights, self.max_rows, rng)
        )
        part = cloud if whole else cloud.take(rows)
        part.require_room(cloud.columns is None, f"{self}", "lower max_rows")
        best, counts = self._search(part, shares, rng, problem.progress)
        medoids = rows[best.medoids]
        if not whole:
            best, medoids = _polished(cloud, weights, medoids, rng, problem.progress)
        params = {} if cloud.columns is not None else {"medoid": np.array(table.values[medoids], np.float64)}
        params["row"] = table.input_rows[medoids]
        labels = _nearest_medoids(cloud.take(medoids), medoids, cloud.points)
        return Found(labels, self.k, params, {"total_distance": best.loss}, history=best.history, **counts)

    def _sample(self, cloud: Cloud, weights: np.ndarray, size: int, rng: Any) -> tuple[Rows, np.ndarray]:
        """Weighted rows. Remote ones are drawn more often, or small clusters would be lost."""
        seeds, distances = _seeds(
            lambda rows: cloud.take(rows).to(cloud.points).T, weights, self.k, rng, trials=1
        )
        pull = weights * distances
        chances = np.minimum(size / 2 * (weights / weights.sum() + pull / (pull.sum() or 1)), 1)
        chances[seeds] = 1
        rows = np.flatnonzero(rng.random(len(chances)) < chances)
        return rows, weights[rows] / chances[rows]

    def _search(
        self, cloud: Cloud, weights: np.ndarray, rng: Any, bar: Progress
    ) -> tuple["Run", dict[str, Any]]:
        matrix, size = cloud.matrix(), max(_SEARCH_ROWS, 8 * self.k)
        rows, shares, few = np.arange(len(cloud)), weights, matrix
        if len(cloud) > 2 * size and self.restarts is None:
            rows, shares = self._sample(Cloud(cloud.kernel, matrix, rows), weights, size, rng)
            few = matrix[np.ix_(rows, rows)]
        count = self.restarts or int(np.clip(1e7 / (self.k * len(few) ** 2), 2, 20))
        starts = [
            _seeds(
                few.__getitem__, shares, self.k, rng, trials=1 if run or len(few) > 2 * size else len(few)
            )[0]
            for run in range(count)
        ]
        best, counts = best_of([swap(few, shares, start, bar) for start in starts])
        return best if few is matrix else swap(matrix, weights, rows[best.medoids], bar), counts


def _nearest_medoids(medoids: Cloud, rows: Rows, points: np.ndarray) -> Rows:
    """Of equally near ones, the first in the data: their numbers as clusters come later."""
    order = np.argsort(rows)
    distances_to = medoids.take(order).to

    def nearest(part: slice) -> Rows:
        distances = distances_to(points[part])
        return (distances <= distances.min(axis=1, keepdims=True) * SLACK).argmax(axis=1)

    return order[np.concatenate([nearest(part) for part in medoids.strips(len(points))])]


def _seeds(
    distances_from: Any, weights: np.ndarray, k: int, rng: Any, trials: int
) -> tuple[Rows, np.ndarray]:
    """Each is the best of some rows drawn by distance. With all rows as trials, that is PAM's start."""
    seeds: list[int] = []
    nearest, odds = np.full(len(weights), np.inf), weights
    for _ in range(k):
        if not odds.any():
            raise InputError(f"k = {k} is more than the number of distinct rows, {len(seeds)}")
        every = trials == len(weights)
        tried = (
            np.flatnonzero(odds)
            if every
            else np.searchsorted(ends := odds.cumsum(), rng.random(trials) * ends[-1], "right")
        )
        closer = np.minimum(distances_from(tried), nearest)
        best = np.einsum("cn,n->c", closer, weights).argmin()
        seeds.append(tried[best])
        nearest = closer[best]
        nearest[seeds] = 0
        odds = nearest * weights
    return np.array(seeds), nearest


class Run(NamedTuple):
    medoids: Rows
    history: list[float]

    @property
    def loss(self) -> float:
        return self.history[-1]


class _Assignment:
    """Each row's distances to its two nearest medoids."""

    def __init__(self, to_medoids: Float[np.ndarray, "k rows"], weights: np.ndarray):
        from scipy.sparse import csc_array

        k, n = to_medoids.shape
        self.labels, self.first, rows = to_medoids.argmin(axis=0), to_medoids.min(axis=0), np.arange(n + 1)
        to_medoids[self.labels, rows[:-1]] = np.inf
        self.second = to_medoids.min(axis=0)
        to_medoids[self.labels, rows[:-1]] = self.first
        self.total = float(np.einsum("n,n", weights, self.first))
        self.members = csc_array((weights, self.labels, rows), (k, n))

    def totals_after(
        self, distances: Float[np.ndarray, "rows candidates"]
    ) -> Float[np.ndarray, "k candidates"]:
        """With each candidate in the place of each medoid."""
        capped = np.minimum(distances, self.second[:, None])
        replaced = self.members @ capped
        kept = self.members @ np.minimum(capped, self.first[:, None], out=capped)
        return kept.sum(axis=0) - kept + replaced


def swap(
    distances: Float[np.ndarray, "rows candidates"], weights: np.ndarray, start: Rows, bar: Progress
) -> Run:
    """Makes the best swap among each few candidates at once, until none helps."""
    n, count = distances.shape
    medoids, to_medoids = start.copy(), distances[:, start].T.copy()
    state, width = _Assignment(to_medoids, weights), max(_BLOCK_CELLS // n, 64)
    blocks = [slice(first, first + width) for first in range(0, count, width)]
    groups = [blocks[first : first + 2] for first in range(0, len(blocks), 2)]
    history, turn, calm = [state.total], 0, 0
    while calm < len(groups):
        group = groups[turn % len(groups)]
        totals = np.hstack(parallel_map(lambda block: state.totals_after(distances[:, block]), group))  # noqa: B023
        calm += 1
        # Only those that helped before a swap are worth trying after it.
        hopeful = group[0].start + np.arange(totals.shape[1])
        while (helps := totals.min(axis=0) < state.total * (1 - _GAIN)).any():
            place, best = np.unravel_index(totals.argmin(), totals.shape)
            medoids[place], to_medoids[place] = hopeful[best], distances[:, hopeful[best]]
            state, hopeful, calm = _Assignment(to_medoids, weights), hopeful[helps], 0
            history.append(state.total)
            totals = state.totals_after(distances.take(hopeful, axis=1))
        turn += 1
        bar.advance()
    return Run(medoids, history)


def _polished(cloud: Cloud, weights: np.ndarray, medoids: Rows, rng: Any, bar: Progress) -> tuple[Run, Rows]:
    """On all rows. The candidates are those nearest to the medoids, and as many from anywhere."""
    k, n = len(medoids), len(cloud)
    each = int(np.clip(_POLISHING_CELLS // (2 * n * k), 1, 32))
    require_memory(8 * n * k * (2 * each + 3), f"{k} medoids for {n:,} rows", "use KMeans")
    for _ in range(_POLISHING_ROUNDS):
        near = np.argpartition(cloud.to(cloud.points[medoids]), min(each, n - 1))[:, :each]
        candidates = np.union1d(medoids, [near.ravel(), rng.integers(n, size=near.size)])
        run = swap(
            cloud.take(candidates).to(cloud.points), weights, np.searchsorted(candidates, medoids), bar
        )
        medoids = candidates[run.medoids]
        if run.history[0] - run.loss < 1e-4 * run.loss:
            break
    return run, medoids
