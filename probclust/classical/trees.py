"""What agglomerative and divisive clustering share: a tree in SciPy's linkage form, and its cuts."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from probclust.classical.fit import ClassicalFit, fact
from probclust.classical.method import DistanceMethod, Found, numbered, row_keys
from probclust.data.arguments import non_negative, whole_number
from probclust.errors import InputError
from probclust.geometry.clouds import SLACK, Cloud
from probclust.inference.base import Problem
from probclust.runtime import parallel_map


@dataclass(frozen=True, eq=False, repr=False)
class TreeFit(ClassicalFit):
    linkage = fact("linkage", "The tree over the fitted rows, as `scipy.cluster.hierarchy` takes it.")

    def cut(self, k: int | None = None, *, height: float | None = None) -> "TreeFit":
        """The same tree, cut into `k` clusters or at a `height`."""
        model: Any = replace(self._settled, k=k, height=height)  # type: ignore[type-var]
        keys = row_keys(self._cloud) if self._has_data else None
        found = model.cut(self.linkage).by_size(self._table.weights, keys)
        if not self._has_data and self._table.counted is not None:
            self._data("labelling the rows that were not fitted")
        return replace(self, model=model, _settled=model, _solution=replace(found, measure=self._measure))

    @cached_property
    def cophenetic_correlation(self) -> float:
        """That of the distances between rows with the heights at which the tree joins them."""
        self._data("cophenetic_correlation")
        order, joins = leaves_and_joins(self.linkage)
        cloud, weights, centre = self._cloud.take(order), self._table.weights[order], np.median(joins)

        def moments(rows: slice) -> np.ndarray:
            total = np.zeros((3, 3))
            for row, distances in enumerate(cloud.to(cloud.points[rows], rows.start), rows.start):
                own = distances[row + 1 - rows.start :]
                terms = np.array(
                    [np.ones(len(own)), own - centre, np.maximum.accumulate(joins[row:]) - centre]
                )
                total += np.einsum("in,jn->ij", terms * (weights[row] * weights[row + 1 :]), terms)
            return total

        sums = np.sum(parallel_map(moments, cloud.strips()), axis=0)
        # Copies of one row are pairs too, at no distance.
        copies = np.array([1, -centre, -centre])
        sums += np.outer(copies, copies) * np.maximum(weights * (weights - 1), 0).sum() / 2
        covariance = sums[1:, 1:] - np.outer(sums[0, 1:], sums[0, 1:]) / sums[0, 0]
        with np.errstate(invalid="ignore", divide="ignore"):
            return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))

    @property
    def coefficient(self) -> float:
        """The agglomerative or divisive coefficient: 1 - the rows' mean height of joining / the top."""
        tree, n = self.linkage, len(self.linkage) + 1
        heights = np.empty(2 * n - 1)
        heights[tree[:, :2].astype(int)] = tree[:, 2:3]
        return float(1 - np.average(heights[:n], weights=self._table.weights) / (tree[-1, 2] or np.nan))

    def _remarks(self) -> list[str]:
        heights = np.concatenate([[0], self.linkage[:, 2], [np.inf]])
        low, high = heights[-self.k - 1], heights[-self.k]
        return [f"any cut from height {low:.4g} to {high:.4g} gives these clusters"]


class TreeMethod(DistanceMethod):
    k: int | None
    height: float | None

    fit_type = TreeFit

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k is not None and self.height is not None:
            raise InputError("a tree is cut by k or by height, not both")
        if self.k is not None:
            object.__setattr__(self, "k", whole_number("k", self.k))
        if self.height is not None:
            non_negative("height", self.height)

    @abstractmethod
    def grow(self, cloud: Cloud, problem: Problem) -> np.ndarray:
        """The linkage, by rising height."""

    def cluster(self, cloud: Cloud, problem: Problem) -> Found:
        if len(cloud) < max(self.k or 0, 2):
            raise InputError(f"{self} needs at least {max(self.k or 0, 2)} rows, but there are {len(cloud)}")
        return self.cut(self.grow(cloud, problem))

    def cut(self, tree: np.ndarray) -> Found:
        """With neither k nor a height, it is where the heights rise by the largest factor."""
        heights, n = tree[:, 2], len(tree) + 1
        if self.k is not None:
            if self.k > (distinct := 1 + np.count_nonzero(heights)):
                raise InputError(f"k = {self.k} is more than the number of distinct rows, {distinct}")
            merges = n - self.k
        elif self.height is not None:
            merges = int(np.searchsorted(heights, self.height * SLACK, side="right"))
        else:
            # Between the low merges of a few rows, large factors come by chance.
            top = heights[::-1][: int(np.ceil(np.sqrt(np.count_nonzero(heights))))]
            merges = n - (2 + int((top[:-1] / top[1:]).argmax()) if len(top) > 1 else 1 + len(top))
        roots = np.arange(n + merges)
        roots[tree[:merges, :2].astype(int)] = n + np.arange(merges)[:, None]
        while not np.array_equal(higher := roots[roots], roots):
            roots = higher
        return Found(*numbered(roots[:n]), facts={"linkage": tree})


def leaves_and_joins(tree: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows from left to right, and the height at which each is joined with the next."""
    n = len(tree) + 1
    sizes, starts, joins = [1] * n + tree[:, 3].astype(int).tolist(), [0] * (2 * n - 1), np.empty(n - 1)
    for merge, (left, right) in reversed(list(enumerate(tree[:, :2].astype(int).tolist()))):
        starts[left] = starts[n + merge]
        starts[right] = starts[left] + sizes[left]
        joins[starts[right] - 1] = tree[merge, 2]
    return np.argsort(starts[:n]), joins


def linkage_of(n: int, pairs: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """From merges in order, each named by one row of either side. Those within a cluster are passed over."""
    parents, sizes, tree = list(range(2 * n - 1)), [1] * n, []

    def root(node: int) -> int:
        while parents[node] != node:
            parents[node] = node = parents[parents[node]]
        return node

    for (one, other), height in zip(pairs.tolist(), heights.tolist(), strict=True):
        left, right = sorted((root(one), root(other)))
        if left != right:
            parents[left] = parents[right] = len(sizes)
            sizes.append(sizes[left] + sizes[right])
            tree.append((left, right, height, sizes[-1]))
    return np.array(tree, np.float64)
