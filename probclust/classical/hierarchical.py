"""Agglomerative clustering, by fastcluster (Müllner 2013)."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probclust.classical.method import with_repeats
from probclust.classical.trees import TreeMethod, linkage_of
from probclust.errors import InputError
from probclust.geometry.clouds import Cloud
from probclust.inference.base import Problem
from probclust.results.specs import saveable

LINKAGES = "single", "complete", "average", "ward"
_MOST_PAIRS = 2**28  # beyond 2 GB of distances, a linkage that can do without them does
_FEW_COLUMNS = 8  # up to here, it is faster without them too


@saveable
@dataclass(frozen=True, repr=False)
class Hierarchical(TreeMethod):
    """Merges the two nearest clusters until one is left, and cuts the tree into `k` or at a `height`.

    With neither, it cuts where the heights of the last √n merges rise by the largest factor.

    Args:
        linkage: "single", "complete", "average" or "ward".
    """

    k: int | None = None
    linkage: str = "ward"
    height: float | None = field(default=None, kw_only=True)
    metric: Any = field(default="euclidean", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.linkage not in LINKAGES:
            raise InputError(f"linkage must be one of {', '.join(LINKAGES)}, not {self.linkage!r}")

    def grow(self, cloud: Cloud, problem: Problem) -> np.ndarray:
        if self.linkage in ("single", "complete") or problem.table.frequencies is None:
            return self._merge(cloud)
        copies, rows, _ = with_repeats(cloud, problem)
        tree, members = self._merge(copies), rows.tolist()
        for left in tree[:, 0].astype(int):
            members.append(members[left])
        return linkage_of(len(cloud), np.array(members)[tree[:, :2].astype(int)], tree[:, 2])

    def _merge(self, cloud: Cloud) -> np.ndarray:
        import fastcluster

        lean = len(cloud) ** 2 / 2 > _MOST_PAIRS or cloud.points.shape[1] <= _FEW_COLUMNS
        if lean and self.linkage in ("single", "ward") and cloud.kernel.name == "euclidean":
            return fastcluster.linkage_vector(cloud.points - np.median(cloud.points, axis=0), self.linkage)
        cloud.require_room(
            0.5, f"{self}", "Ward and single linkage of Euclidean distances need little, as does KMedoids"
        )
        return fastcluster.linkage(cloud.condensed(), self.linkage, preserve_input=False)
