"""What the classical methods share: how they read a table, and what they return."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from probclust.data.table import Table
from probclust.errors import InputError
from probclust.geometry.clouds import Cloud, require_distance_matrix, square
from probclust.geometry.distances import Distance, Measure, require_squarable
from probclust.inference.base import Problem
from probclust.memory import require_memory
from probclust.models.base import Model, Prepared

if TYPE_CHECKING:
    from probclust.classical.fit import ClassicalFit

NOISE = -1


@dataclass(frozen=True, eq=False)
class Found:
    """What a method found, for the rows that count. It is all that is saved."""

    labels: np.ndarray
    k: int
    params: Mapping[str, np.ndarray] = field(default_factory=dict)
    """With k first."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    memberships: np.ndarray | None = None
    history: Any = ()
    converged: bool = True
    starts: int = 1
    starts_at_best: int = 1
    measure: Measure | None = None

    posterior: ClassVar[None] = None
    elbo: ClassVar[None] = None

    def by_size(self, weights: np.ndarray, keys: np.ndarray | None = None) -> "Found":
        """Clusters by falling size. Equal ones are ordered by the least of their rows' `keys`."""
        least = np.full(self.k + 1, np.inf)
        np.minimum.at(least, self.labels, np.arange(len(weights), dtype=float) if keys is None else keys)
        order = np.lexsort([least[:-1], -self.sizes(weights).round(9)])
        return replace(
            self,
            labels=np.append(np.argsort(order), NOISE)[self.labels],
            params={name: values[order] for name, values in self.params.items()},
            memberships=None if self.memberships is None else self.memberships[:, order],
        )

    def sizes(self, weights: np.ndarray) -> np.ndarray:
        if self.memberships is not None:
            return np.einsum("n,nk->k", weights, self.memberships)
        return np.bincount(self.labels + 1, weights, self.k + 1)[1:]


class Method(Model):
    """A frozen dataclass. It is its own engine."""

    fit_type: ClassVar[type["ClassicalFit"]]
    takes_init: ClassVar[bool] = False

    @property
    def bears_copies(self) -> bool:
        """Whether the bootstrap is fair to it, or it takes a row's copies for a dense place."""
        return True

    def __repr__(self) -> str:
        given = [
            ("" if one.name == "k" else f"{one.name}=") + repr(value)
            for one in fields(self)  # type: ignore[arg-type]
            if repr(value := getattr(self, one.name)) != repr(one.default)
        ]
        return f"{type(self).__name__}({', '.join(given)})"

    @property
    def most_clusters(self) -> int:
        return getattr(self, "k", None) or 1

    def prepare(self, table: Table) -> Prepared:
        require_squarable(table)
        return super().prepare(table)

    def bind(self, table: Table, need: Any, room: int) -> Any:
        raise InputError(f"{self} has no likelihood for an engine to work on")

    @abstractmethod
    def solve(self, problem: Problem) -> Found: ...

    def restore(self, document: Mapping[str, Any], table: Table, layout: Any) -> "ClassicalFit":
        return self.fit_type.restored(document, table, layout)


class DistanceMethod(Method):
    """One that sees nothing of the rows but the distances between them."""

    metric: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "metric", Distance.read(self.metric))

    def read(self, data: Any, held_out: Any = None, **per_row: Any) -> Table:
        return super().read(square(data) if self.metric.name == "precomputed" else data, held_out, **per_row)

    def prepare(self, table: Table) -> Prepared:
        self.refuse_context(table)
        used, layout = self.metric.choose_columns(table)
        if self.metric.name == "precomputed":
            require_distance_matrix(used)
        return Prepared(self, used, layout)

    def solve(self, problem: Problem) -> Found:
        measure = self.metric.fitted_to(table := problem.table)
        cloud = Cloud.of(measure, table)
        found = self.cluster(cloud, problem)
        return replace(found.by_size(table.weights, row_keys(cloud)), measure=measure)

    @abstractmethod
    def cluster(self, cloud: Cloud, problem: Problem) -> Found: ...


def row_keys(cloud: Cloud) -> np.ndarray:
    """Numbers by which to break ties. They follow from the rows' values, and not from their order."""
    if cloud.columns is not None:
        return cloud.points.sum(axis=1)
    return np.einsum(
        "ij,j->i", np.nan_to_num(cloud.points), np.pi ** -np.linspace(0, 3, cloud.points.shape[1])
    )


def with_repeats(cloud: Cloud, problem: Problem) -> tuple[Cloud, np.ndarray, np.ndarray]:
    """For a method that cannot weigh rows: their copies, the row of each copy, and each row's first copy."""
    table, rows = problem.table, np.arange(len(cloud))
    if table.frequencies is None:
        return cloud, rows, rows
    if table.surveyed or (table.weights % 1).any():
        raise InputError(
            f"{problem.model} counts rows, so it takes only whole frequencies, and no sampling_weights"
        )
    require_memory(
        16 * table.n * cloud.points.shape[1], f"repeating rows to {table.n:,.0f}", "use KMedoids or DBSCAN"
    )
    counts = table.weights.astype(np.int64)
    rows = np.repeat(rows, counts)
    return cloud.take(rows), rows, np.cumsum(counts) - counts


def numbered(labels: np.ndarray) -> tuple[np.ndarray, int]:
    """Labels from 0 with none skipped, and their count. Noise stays noise."""
    present = np.bincount(labels + 1, minlength=1)[1:] > 0
    return np.append(np.cumsum(present) - 1, NOISE)[labels], int(present.sum())


def best_of(runs: list[Any]) -> tuple[Any, dict[str, Any]]:
    """The run with the lowest `loss`, and the fields of `Found` that count the runs."""
    best = min(runs, key=lambda run: run.loss)
    return best, {
        "starts": len(runs),
        "starts_at_best": sum(run.loss <= best.loss * (1 + 1e-4) for run in runs),
    }
