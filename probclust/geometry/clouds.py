"""Rows under a distance: their neighbours and their pairs, without rows x rows unless it is asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float, Int

from probclust.data.context import read_new, read_table
from probclust.data.sources import describe_row, numeric_array
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.geometry.distances import Distance, Measure
from probclust.geometry.kernels import STRIP, Kernel, Points, Targets
from probclust.memory import require_memory
from probclust.runtime import CORES, parallel_map, programs

Result = TypeVar("Result")
Rows = Int[np.ndarray, " count"]

SLACK = 1 + 1e-9
"""On a radius, so that rounding does not decide whether 0.8 is within 0.1 of 0.7."""
_TREE_UP_TO = 10  # columns
_STRIP_CELLS = 2**20
_PART = 4096


@dataclass(frozen=True, eq=False)
class Cloud:
    kernel: Kernel
    points: Points
    """For a precomputed matrix, its rows."""
    columns: Rows | None = None
    """For a precomputed matrix, each point's column in it."""

    @staticmethod
    def of(measure: Measure, table: Table) -> "Cloud":
        points = measure.points(table)
        if measure.name != "precomputed":
            return Cloud(measure.kernel, points)
        return Cloud(measure.kernel, points, table.input_rows)

    @staticmethod
    def euclidean(points: Points) -> "Cloud":
        return Cloud(Kernel("euclidean", np.ones(points.shape[1]), np.zeros(points.shape[1])), points)

    def __len__(self) -> int:
        return len(self.points)

    def take(self, rows: Any) -> "Cloud":
        return replace(
            self, points=self.points[rows], columns=None if self.columns is None else self.columns[rows]
        )

    @cached_property
    def _targets(self) -> Targets:
        return Targets(self.kernel, self.points)

    def to(self, queries: Points, first: int = 0) -> Float[np.ndarray, "queries points"]:
        """The distances to the points from `first` on."""
        return (
            self._targets(queries, first)
            if self.columns is None
            else queries.take(self.columns[first:], axis=1)
        )

    def paired(self, rows: Rows, others: Rows) -> np.ndarray:
        if self.columns is not None:
            return self.points[rows, self.columns[others]]
        return self.kernel.paired(self.points[rows], self.points[others])

    def strips(self, count: int | None = None) -> list[slice]:
        """Slices of `count` queries whose distances to all points take a few megabytes."""
        count, step = len(self) if count is None else count, 64 * max(_STRIP_CELLS // (64 * len(self)), 1)
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]

    def require_room(self, copies: float, work: str, advice: str) -> None:
        require_memory(8 * copies * len(self) ** 2, f"{work} on {len(self):,} rows", advice)

    def matrix(self) -> Float[np.ndarray, "points points"]:
        """It may be the user's own, so is not to be changed."""
        if self.columns is not None and np.array_equal(self.columns, np.arange(self.points.shape[1])):
            return self.points
        matrix = self.to(self.points)
        np.fill_diagonal(matrix, 0)
        return matrix

    def condensed(self) -> np.ndarray:
        """The upper triangle, row by row, as SciPy holds it."""
        n = len(self)
        result = np.empty(n * (n - 1) // 2)

        def fill(rows: slice) -> None:
            place = rows.start * (2 * n - rows.start - 1) // 2
            for number, row in enumerate(self.to(self.points[rows], rows.start), 1):
                result[place : (place := place + len(row) - number)] = row[number:]

        parallel_map(fill, self.strips())
        return result

    @property
    def _has_tree(self) -> bool:
        return self.kernel.norm is not None and self.points.shape[1] <= _TREE_UP_TO

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.points, balanced_tree=False)

    def nearest(self, count: int, queries: Points | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Queries x count: the distances to the nearest points in rising order, and their positions.

        Without queries it is for the points themselves, each of which is among its own.
        """
        queries, count = self.points if queries is None else queries, min(count, len(self))
        require_memory(
            24 * len(queries) * count, f"{count:,} neighbours of {len(queries):,} rows", "ask for fewer"
        )
        if self._has_tree:
            # In the tree's own order, one search leaves in the cache what the next needs.
            order = self._tree.indices if queries is self.points else slice(None)
            lengths, places = np.empty((len(queries), count)), np.empty((len(queries), count), int)
            workers = CORES if len(queries) > _PART else 1
            found = self._tree.query(queries[order], range(1, count + 1), p=self.kernel.norm, workers=workers)
            lengths[order], places[order] = found
            return self.kernel.finish(lengths**2) if self.kernel.name in (
                "sqeuclidean",
                "cosine",
            ) else lengths, places

        def search(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            distances = self.to(queries[rows])
            places = (
                distances.argmin(axis=1)[:, None]
                if count == 1
                else distances.argpartition(count - 1)[:, :count]
            )
            lengths = np.take_along_axis(distances, places, 1)
            order = np.lexsort([places, lengths])
            return np.take_along_axis(lengths, order, 1), np.take_along_axis(places, order, 1)

        lengths, places = map(
            np.concatenate, zip(*parallel_map(search, self.strips(len(queries))), strict=True)
        )
        return lengths, places

    def map_pairs(self, radius: float, function: Callable[[Rows, Rows], Result]) -> list[Result]:
        """Call `function` on batches of pairs. Two points within `radius` of each other are in one, once."""
        if self._has_tree:
            return self._map_tree_pairs(self.kernel.in_norm(radius * SLACK), function)
        if self.columns is None:
            strips = [slice(start, start + STRIP) for start in range(0, len(self), STRIP)]
            return parallel_map(lambda rows: function(*self._targets.within(rows, radius * SLACK)), strips)

        def of_strip(rows: slice) -> Result:
            close = self.to(self.points[rows], rows.start) <= radius * SLACK
            one, other = np.divmod(np.flatnonzero(close), close.shape[1])
            return function(one[later := other > one] + rows.start, other[later] + rows.start)

        return parallel_map(of_strip, self.strips())

    def _map_tree_pairs(self, radius: float, function: Callable[[Rows, Rows], Result]) -> list[Result]:
        from scipy.spatial import KDTree

        parts, p = [self._tree.tree], self.kernel.norm
        for node in parts:
            parts += [node.less, node.greater] if node.children > _PART and hasattr(node, "less") else []
        leaves = (own._node.indices for own in parts if own.children <= _PART or not hasattr(own, "less"))
        rows = [part for own in leaves for part in np.array_split(own, -(-len(own) // _PART))]
        trees = parallel_map(lambda own: KDTree(self.points[own], 16, balanced_tree=False), rows)
        low, high = np.array([tree.mins for tree in trees]), np.array([tree.maxes for tree in trees])

        def touching(one: int) -> np.ndarray:
            gaps = np.maximum(np.maximum(low[one:] - high[one], low[one] - high[one:]), 0)
            return one + np.flatnonzero(np.linalg.norm(gaps, p, axis=1) <= radius)

        def of_parts(pair: tuple[int, int]) -> Result:
            one, other = pair
            if one == other:
                found = trees[one].query_pairs(radius, p, output_type="ndarray").T
            else:
                links = trees[one].sparse_distance_matrix(trees[other], radius, p, output_type="ndarray")
                found = links["i"], links["j"]
            return function(rows[one][found[0]], rows[other][found[1]])

        return parallel_map(of_parts, [(one, other) for one in range(len(rows)) for other in touching(one)])


def square(data: Any) -> Any:
    """A precomputed matrix, given whole or condensed."""
    if np.ndim(data) != 1:
        return data
    from scipy.spatial.distance import squareform

    try:
        return squareform(numeric_array("data", data).astype(np.float64))
    except ValueError:
        raise InputError(
            f"{len(data)} numbers are not the condensed distances of any number of rows"
        ) from None


def require_distance_matrix(table: Table) -> None:
    if table.n_input_rows != table.n_columns:
        raise InputError(f"a precomputed matrix must be square, not {table.n_input_rows} x {table.n_columns}")
    matrix = table.all_rows()
    tolerance = 1e-6 * table.largest
    if (itself := np.abs(np.diagonal(matrix)) > tolerance).any():
        row = int(itself.argmax())
        raise InputError(
            f"row {row} is {matrix[row, row]:g} from itself: a precomputed matrix holds "
            "distances, not similarities"
        )
    # One product in each direction tells whether it is symmetric, in far less time than a transpose.
    probe = np.random.default_rng(0).choice([-1.0, 1.0], len(matrix))
    errors = np.abs(np.einsum("ij,j->i", matrix, probe) - np.einsum("ij,i->j", matrix, probe))
    if errors.max() > tolerance * len(matrix) ** 0.5:
        row = int(errors.argmax())
        column = int(np.abs(matrix[row] - matrix[:, row]).argmax())
        raise InputError(
            f"a precomputed matrix must be symmetric, but has {matrix[row, column]:g} at ({row}, "
            f"{column}) and "
            f"{matrix[column, row]:g} at ({column}, {row})"
        )


def read_cloud(
    data: Any, metric: Any, empty_rows: bool = False
) -> tuple[Cloud, Table, Callable[[Any], Points]]:
    """Every row of `data`, its table, and what makes points of other rows.

    Args:
        empty_rows: a metric that takes gaps also takes rows with no values.
    """
    programs.review()
    distance = Distance.read(metric)
    table, layout = distance.choose_columns(
        read_table(square(data) if distance.name == "precomputed" else data)
    )
    measure = distance.fitted_to(table)
    if distance.name == "precomputed":
        require_distance_matrix(table)

    def whole(own: Table) -> Table:
        if own.counted is None:
            return own
        if not (empty_rows and measure.takes_gaps):
            raise InputError(f"{describe_row(own.index, int(own.counted.argmin()))} has no values")
        return own.of_rows(own.all_rows(), None)

    return (
        Cloud.of(measure, whole(table)),
        table,
        lambda new: measure.points(whole(read_new(layout, table, new))),
    )


def distances(data: Any, other: Any = None, *, metric: Any = "euclidean") -> np.ndarray:
    """The distance from each row of `data` to each row of `other`, or of `data` again.

    Ranges and covariances are those of `data`. Two rows with no column in common get NaN.

    Args:
        metric: "euclidean", "sqeuclidean", "manhattan", "chebyshev", "mahalanobis", "cosine", "correlation",
            "hamming", "jaccard", "gower", "nan_euclidean", or a `Distance`.
    """
    cloud, table, points_of = read_cloud(data, metric)
    if cloud.columns is not None:
        raise InputError("metric='precomputed' is for methods that are given the distances")
    if table.gaps or np.isinf(cloud.kernel.floors).any():
        cloud = replace(cloud, kernel=replace(cloud.kernel, unknown=np.float64(np.nan)))
    others = cloud if other is None else replace(cloud, points=points_of(other))
    require_memory(
        8 * len(cloud) * len(others), f"{len(cloud):,} x {len(others):,} distances", "pass fewer rows"
    )
    return cloud.matrix() if other is None else others.to(cloud.points)
