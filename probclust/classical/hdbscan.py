"""HDBSCAN (Campello, Moulavi and Sander 2013), by scikit-learn."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from probclust.classical.dbscan import core_distances
from probclust.classical.fit import ClassicalFit, fact
from probclust.classical.method import NOISE, DistanceMethod, Found, numbered, with_repeats
from probclust.data.arguments import whole_number
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.geometry.clouds import Cloud
from probclust.inference.base import Problem
from probclust.results.specs import saveable

_BY_COORDINATES = "euclidean", "manhattan", "chebyshev", "minkowski"


class HDBSCANFit(ClassicalFit):
    strengths = fact(
        "strengths", "How long each row stays in its cluster, from 0 to 1. Not a probability.", 0.0
    )

    @cached_property
    def _reach(self) -> np.ndarray:
        """For each row, the largest core distance in its cluster."""
        model: Any = self._settled
        labels, widest = self._solution.labels, np.zeros(self.k + 1)
        np.maximum.at(widest, labels, core_distances(self._cloud, self._table.weights, model.neighbours))
        return widest[labels]

    def _labels_of(self, table: Table) -> np.ndarray:
        return self._labels_within(table, self._solution.labels != NOISE, self._reach)

    def _frame_columns(self, table: Table | None) -> dict[str, np.ndarray]:
        return super()._frame_columns(table) | ({"strength": self.strengths} if table is None else {})


@saveable
@dataclass(frozen=True, repr=False)
class HDBSCAN(DistanceMethod):
    """The clusters of `DBSCAN` that last longest as `eps` falls.

    Args:
        min_samples: as for `DBSCAN`. By default `min_cluster_size`.
    """

    min_cluster_size: int = 5
    min_samples: int | None = None
    metric: Any = field(default="euclidean", kw_only=True)

    fit_type = HDBSCANFit

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("min_cluster_size", self.min_cluster_size, least=2)
        whole_number("min_samples", self.neighbours)

    @property
    def neighbours(self) -> int:
        return self.min_cluster_size if self.min_samples is None else self.min_samples

    @property
    def bears_copies(self) -> bool:
        return False

    def cluster(self, cloud: Cloud, problem: Problem) -> Found:
        from sklearn import cluster

        cloud, _, firsts = with_repeats(cloud, problem)
        if len(cloud) < max(self.neighbours, 2):
            raise InputError(
                f"{self} needs {max(self.neighbours, 2)} observations, but there are {len(cloud)}"
            )
        name, data = cloud.kernel.name, cloud.points
        if name not in _BY_COORDINATES:
            cloud.require_room(3, f"{self}", "use DBSCAN, OPTICS or a Minkowski distance")
            name, data = "precomputed", cloud.matrix()
            data = (data + data.T) / 2
        settings = {"p": float(cloud.kernel.p)} if name == "minkowski" else None
        found = cluster.HDBSCAN(
            self.min_cluster_size, self.neighbours, metric=name, metric_params=settings, copy=False
        ).fit(data)
        return Found(*numbered(found.labels_[firsts]), facts={"strengths": found.probabilities_[firsts]})
