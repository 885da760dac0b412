"""The `Fit` of a method without a likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from probclust.classical.method import NOISE, Found, Method
from probclust.data.table import Table
from probclust.errors import NotAvailableError
from probclust.geometry.clouds import SLACK, Cloud
from probclust.geometry.distances import Measure
from probclust.results import summary
from probclust.results.fit import Fit, frozen
from probclust.results.predictor import one_hot
from probclust.runtime import scope

if TYPE_CHECKING:
    import pandas as pd

_NO_MODEL = (
    "has no likelihood, so no {}: judge it by pc.metrics, pc.stability or pc.confidence, or fit pc.GMM"
)


def lacking(member: str, reason: str = _NO_MODEL) -> Any:
    def refuse(fit: Fit) -> None:
        raise NotAvailableError(f"{type(fit.model).__name__} {reason.format(member)}")

    return property(refuse)


def fact(name: str, meaning: str, apart: Any = None) -> Any:
    """A member that the method recorded. If it is by row, those that were not fitted get `apart`."""

    def read(fit: "ClassicalFit") -> Any:
        value = fit._solution.facts[name]
        if not isinstance(value, np.ndarray):
            return value
        return frozen(value if apart is None else fit._table.for_input_rows(value, apart))

    return property(read, doc=meaning)


@dataclass(frozen=True, eq=False, repr=False)
class ClassicalFit(Fit):
    """Noise has the label -1, and so has a row with no values."""

    _solution: Found
    _settled: Method

    _score_kind = "no likelihood"
    _saved: ClassVar[tuple[str, ...]] = ("labels",)
    """The members that need the data."""

    log_likelihood = lacking("log_likelihood")
    n_parameters = lacking("count of parameters")
    bic, aic, icl, elbo = map(lacking, ("BIC", "AIC", "ICL", "ELBO"))
    log_density = lacking("density")
    sample = lacking("distribution to sample")
    impute = lacking("distribution to impute from")
    outlier_scores = lacking("outlier scores")
    intervals, profile, draws, to_arviz = map(
        lacking, ("intervals", "profile with intervals", "draws", "draws")
    )
    predict_proba = lacking("", "gives no probabilities: use predict, or pc.confidence")
    inertia = lacking("", "does not minimise the inertia: pc.metrics.within_ss measures it")
    _pointwise = _held_out = lacking("held-out score")

    @property
    def estimator(self) -> str:
        return type(self.model).__name__

    @property
    def n(self) -> float:
        return self._table.n

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of observations in each cluster."""
        return frozen(self._solution.sizes(self._table.weights))

    @property
    def weights(self) -> np.ndarray:
        """Each cluster's share of the observations that are not noise."""
        return frozen(self.sizes / self.sizes.sum())

    @cached_property
    def labels(self) -> np.ndarray:
        return frozen(self._for_all(self._table, self._labels_of, NOISE, self._solution.labels))

    @cached_property
    def responsibilities(self) -> np.ndarray:
        """Rows x k: 1 in each row's cluster. A row of noise has none."""
        return frozen(one_hot(self.labels, self.k))

    @cached_property
    def entropy(self) -> np.ndarray:
        return frozen(np.zeros(len(self.labels)))

    def _for_all(self, table: Table, compute: Any, blank: Any, counted: Any = None) -> np.ndarray:
        with scope():
            return table.for_all_rows(compute, blank, counted)

    @property
    def _measure(self) -> Measure:
        if self._solution.measure is None:
            raise NotAvailableError(f"{self.model} was given a graph, so knows no distance to new rows")
        return self._solution.measure

    @cached_property
    def _cloud(self) -> Cloud:
        return Cloud.of(self._measure, self._data(f"{self.estimator}'s prediction"))

    def _labels_of(self, table: Table) -> np.ndarray:
        """Those of the nearest fitted rows."""
        return self._solution.labels[self._cloud.nearest(1, self._measure.points(table))[1][:, 0]]

    def _labels_within(self, table: Table, among: np.ndarray, reach: Any) -> np.ndarray:
        """Those of the nearest of some rows, or noise beyond that row's `reach`."""
        cloud = self._cloud
        if not among.any():
            return np.full(table.n_rows, NOISE)
        distances, places = cloud.take(among).nearest(1, self._measure.points(table))
        rows = np.flatnonzero(among)[places[:, 0]]
        within = distances[:, 0] <= np.broadcast_to(reach, len(cloud))[rows] * SLACK
        return np.where(within, self._solution.labels[rows], NOISE)

    def predict(self, new: Any) -> np.ndarray:
        """The cluster of each row of `new`. For "precomputed", pass its distances to the fitted rows."""
        return self._for_all(self._read(new, None), self._labels_of, NOISE)

    def _frame_columns(self, table: Table | None) -> dict[str, np.ndarray]:
        return {"label": self.labels if table is None else self._for_all(table, self._labels_of, NOISE)}

    def to_frame(self, new: Any = None) -> "pd.DataFrame":
        """`label`, and what else the method says of each row, for the fitted rows or `new` ones."""
        import pandas as pd

        table = None if new is None else self._read(new, None)
        return pd.DataFrame(self._frame_columns(table), (table or self._table).index)

    def _remarks(self) -> list[str]:
        return []

    def summary(self) -> str:
        found = summary.counted(self.k, "cluster")
        if noise := self._table.weights @ (self._solution.labels == NOISE):
            found += f", and {summary.counted(noise, 'observation')} of noise"
        size = f"{summary.counted(self.n, 'observation')} of {summary.counted(len(self.columns), 'column')}"
        lines = [f"{self.model} on {size}: {found}", *self._remarks()]
        lines += [summary.describe_run(self)] if len(self.history) else []
        lines += summary.left_out(self)
        title, centres = next(iter(self.params.items()), ("", np.zeros(0)))
        numeric = [(j, name) for j, name in enumerate(self.columns) if name not in self._table.codings]
        shown = {(name, None): centres[:, j] for j, name in numeric} if np.ndim(centres) == 2 else {}
        return "\n".join(
            lines + (["", summary.cluster_table(self, f"{title}s" * bool(shown), shown)] if self.k else [])
        )

    def _record(self) -> dict[str, Any]:
        found = {one.name: getattr(self._solution, one.name) for one in fields(Found)}
        found["measure"] = found["measure"] and vars(found["measure"])
        return {"found": found, "rows": {name: getattr(self, name) for name in self._saved}}

    @classmethod
    def restored(cls, document: Mapping[str, Any], table: Table, layout: Any) -> "ClassicalFit":
        record = document["found"]
        found = Found(**{**record, "measure": record["measure"] and Measure(**record["measure"])})
        if (
            found.labels.shape != (table.n_rows,)
            or not NOISE <= found.labels.min() <= found.labels.max() < found.k
        ):
            raise ValueError("the labels do not match the rows")
        if found.k > max([table.n_rows, *map(len, found.params.values())]):
            raise ValueError("k does not match the clusters")
        fit = cls(document["model"], None, found, table, layout, document["settled_model"], _has_data=False)
        vars(fit).update({name: frozen(document["rows"][name]) for name in cls._saved})
        return fit


@dataclass(frozen=True, eq=False, repr=False)
class GradedFit(ClassicalFit):
    """Each row belongs to each cluster by a degree. Those add up to 1, but are not probabilities."""

    _saved = "labels", "memberships"

    predict_proba = lacking("", "gives memberships, which are not probabilities: use predict_memberships")

    def _memberships_of(self, table: Table) -> np.ndarray:
        raise NotImplementedError

    def _graded(self, table: Table, known: Any = None) -> np.ndarray:
        return self._for_all(table, self._memberships_of, self.weights, known)

    def _labels_of(self, table: Table) -> np.ndarray:
        return self._memberships_of(table).argmax(axis=1)

    @cached_property
    def memberships(self) -> np.ndarray:
        """Rows x k."""
        return frozen(self._graded(self._table, self._solution.memberships))

    @property
    def responsibilities(self) -> np.ndarray:
        """The `memberships`, under the name that all fits share."""
        return self.memberships

    @cached_property
    def entropy(self) -> np.ndarray:
        """That of each row's memberships."""
        return frozen(-(self.memberships * np.log(np.maximum(self.memberships, 1e-300))).sum(axis=1) + 0.0)

    def predict_memberships(self, new: Any) -> np.ndarray:
        """The memberships of each row of `new`."""
        return self._graded(self._read(new, None))

    def _frame_columns(self, table: Table | None) -> dict[str, np.ndarray]:
        shares = self.memberships if table is None else self._graded(table)
        return super()._frame_columns(table) | {f"membership_{one}": own for one, own in enumerate(shares.T)}
