"""The distances that users name, fitted to a table."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from probclust.data.arguments import non_negative
from probclust.data.layout import Layout, coded_columns, numeric_columns, require_values
from probclust.data.roles import reason_to_set_aside
from probclust.data.scales import column_means
from probclust.data.sources import name_columns, numeric_array
from probclust.data.table import LARGEST_VALUE, Table
from probclust.errors import InputError
from probclust.geometry.kernels import Kernel, Points, Targets

METRICS = (
    *(
        "euclidean",
        "sqeuclidean",
        "manhattan",
        "minkowski",
        "chebyshev",
        "mahalanobis",
        "cosine",
        "correlation",
    ),
    *("hamming", "jaccard", "gower", "nan_euclidean", "precomputed"),
)
_KERNELS = {"mahalanobis": "euclidean", "correlation": "cosine", "hamming": "gower", "jaccard": "gower"}
_WITH_GAPS = "hamming", "jaccard", "gower", "nan_euclidean"
_SETTINGS = {
    "p": ["minkowski"],
    "covariance": ["mahalanobis"],
    "asymmetric": ["gower"],
    "weights": _WITH_GAPS[:3],
}
_GLANCE = 256


@dataclass(frozen=True)
class Distance:
    """A metric with settings. Without any, its name will do.

    Args:
        p: for "minkowski", at least 1.
        covariance: for "mahalanobis". By default the data's.
        weights: for "gower", "hamming" and "jaccard", by column. The others have 1.
        asymmetric: for "gower", the yes-or-no columns in which two rows that both say no are not compared.
    """

    name: str
    _: KW_ONLY
    p: float | None = None
    covariance: Any = field(default=None, hash=False, compare=False)
    weights: Mapping[Hashable, float] | None = field(default=None, hash=False)
    asymmetric: Sequence[Hashable] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        name = self.name.lower() if isinstance(self.name, str) else None
        object.__setattr__(self, "name", "manhattan" if name == "cityblock" else name or self.name)
        if name is None or self.name not in METRICS:
            raise InputError(
                f"metric must be pc.Distance(...) or one of {', '.join(METRICS)}, not {self.name!r}"
            )
        for setting, names in _SETTINGS.items():
            if getattr(self, setting) is not None and self.name not in names:
                raise InputError(f"{setting} is for {', '.join(names)}, not {self.name}")
        if self.name == "minkowski" and (self.p is None or non_negative("p", self.p) < 1):
            raise InputError("minkowski needs a p of at least 1, as in pc.Distance('minkowski', p=3)")
        if not isinstance(self.weights or {}, Mapping):
            raise InputError(f"weights must be a dict from columns to numbers, not {self.weights!r}")
        if isinstance(self.asymmetric, str | int):
            object.__setattr__(self, "asymmetric", [self.asymmetric])

    def __repr__(self) -> str:
        given = [f", {name}={own}" for name in ("p", "weights", "asymmetric") if (own := getattr(self, name))]
        given += [", covariance=..."] * (self.covariance is not None)
        return f"Distance({self.name!r}{''.join(given)})" if given else repr(self.name)

    @staticmethod
    def is_given_to(model: Any) -> bool:
        """Whether its data is a matrix of distances."""
        return getattr(model, "metric", None) == Distance("precomputed")

    @staticmethod
    def read(metric: Any) -> "Distance":
        return metric if isinstance(metric, Distance) else Distance(metric)

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        if table.sparse:
            raise InputError(
                "distances need dense data: pass data.toarray(), or prepare=pc.Prepare(components=100)"
            )
        if self.name == "hamming":
            return coded_columns(table)
        if self.name == "gower":
            return _describing_columns(table)
        if other := [name for name, coding in table.codings.items() if coding.kind != "boolean"]:
            raise InputError(
                f"{self.name} distances need numbers, unlike {name_columns(other)}: use metric='gower', or "
                "leave out or convert what is not a number"
            )
        if self.name != "precomputed":
            require_squarable(table)
        return numeric_columns(table)

    def fitted_to(self, table: Table) -> "Measure":
        """`table` has the chosen columns."""
        d = table.n_columns
        if absent := [
            name for name in (*(self.weights or ()), *(self.asymmetric or ())) if name not in table.columns
        ]:
            raise InputError(f"the metric names {name_columns(absent)}, which is not among those used")
        weights = np.array(
            [non_negative("a weight", (self.weights or {}).get(name, 1)) for name in table.columns]
        )
        if not weights.any():
            raise InputError("every column has the weight 0")
        asymmetric = [self.name == "jaccard" or name in (self.asymmetric or ()) for name in table.columns]
        measure = Measure(self.name, weights, np.where(asymmetric, 0.5, -np.inf), float(self.p or 2))
        measure.require_whole(table)
        if self.name == "mahalanobis":
            return replace(measure, shift=column_means(table), scale=self._whitener(table))
        if self.name == "gower":
            ranks = {j: own for j in range(d) if (own := _ranks(table, j)) is not None}
            measure = replace(measure, ranks=ranks, shift=np.zeros(d), scale=np.ones(d))
            low, high = (own(measure.points(table), axis=0) for own in (np.nanmin, np.nanmax))
            flat = (
                (high == low)
                | asymmetric
                | [name in table.codings and j not in ranks for j, name in enumerate(table.columns)]
            )
            measure = replace(measure, shift=np.where(flat, 0, low), scale=1 / np.where(flat, 1, high - low))
        if not table.gaps:
            return replace(measure, unknown=0.0)
        # Of two rows with no column in common, nothing is known but the typical distance.
        some = measure.points(table.take(np.random.default_rng(0).permutation(table.n_rows)[:_GLANCE]))
        return replace(measure, unknown=float(np.nanmean(Targets(measure.kernel, some)(some))))

    def _whitener(self, table: Table) -> np.ndarray:
        d = table.n_columns
        if self.covariance is None:
            deviations = table.values - column_means(table)
            covariance = (deviations.T * table.weights) @ deviations / max(table.n - 1, 1)
        elif (covariance := numeric_array("covariance", self.covariance)).shape != (d, d):
            raise InputError(f"covariance must be {d} x {d}, not of shape {covariance.shape}")
        unit = np.sqrt(np.abs(np.diag(covariance)))
        unit = np.where(unit > 1e-14 * np.abs(column_means(table)), unit, np.inf)
        finite = np.isfinite(covariance).all() and np.allclose(covariance, covariance.T)
        variances, axes = np.linalg.eigh(covariance / np.outer(unit, unit)) if finite else (-unit, unit)
        if variances[0] < -1e-9 or not (kept := variances > 1e-12 * variances[-1]).any():
            raise InputError("mahalanobis needs a symmetric, positive covariance, or data with some spread")
        return axes[:, kept] / np.sqrt(variances[kept]) / unit[:, None]


@dataclass(frozen=True, eq=False)
class Measure:
    """A distance as a map from rows to points, and a kernel between points."""

    name: str
    weights: np.ndarray
    floors: np.ndarray
    p: float
    unknown: float = np.nan
    shift: Any = 0.0
    scale: Any = None
    """For each column, or a matrix."""
    ranks: Mapping[int, np.ndarray] = field(default_factory=dict)
    """Those of the levels of each ordered column."""

    @property
    def kernel(self) -> Kernel:
        name = _KERNELS.get(self.name, self.name)
        return Kernel(name, self.weights, self.floors, np.float64(self.p), np.float64(self.unknown))

    @property
    def takes_gaps(self) -> bool:
        return self.name in _WITH_GAPS

    def require_whole(self, table: Table) -> None:
        if not self.takes_gaps:
            other = "" if self.name == "precomputed" else ", unlike metric='nan_euclidean' and 'gower'"
            table.refuse_gaps(f"{self.name} distances need every cell{other}")

    def points(self, table: Table) -> Points:
        self.require_whole(table)
        values = np.asarray(table.values, np.float64)
        if (binary := np.isfinite(self.floors)).any() and (
            cell := table.find_cell(lambda cells, _: binary & (cells != 0) & (cells != 1) & ~np.isnan(cells))
        ):
            raise InputError(f"{cell}, but {self.name} distances need 0 or 1 there")
        if self.name == "precomputed" and values.size and values.min() < 0:
            raise InputError(
                f"{table.find_cell(lambda cells, _: cells < 0)}, but a distance cannot be negative"
            )
        if self.name in ("cosine", "correlation"):
            return self._directions(table, values)
        if self.ranks:
            values = values.copy()
            for position, ranks in self.ranks.items():
                values[:, position] = np.append(ranks, np.nan)[
                    np.nan_to_num(values[:, position], nan=-1).astype(int)
                ]
        if self.scale is None:
            return values
        return (
            (values - self.shift) @ self.scale if self.scale.ndim == 2 else (values - self.shift) * self.scale
        )

    def _directions(self, table: Table, values: np.ndarray) -> Points:
        if (flat := (values == (0 if self.name == "cosine" else values[:, :1])).all(axis=1)).any():
            raise InputError(
                f"{table.name_row(int(flat.argmax()))} has no {self.name} distance: all its values are "
                f"{values[flat][0, 0]:g}"
            )
        values = values if self.name == "cosine" else values - values.mean(axis=1, keepdims=True)
        return values / np.linalg.norm(values, axis=1, keepdims=True)


def require_squarable(table: Table) -> None:
    if 0 < table.largest < 1 / LARGEST_VALUE:
        raise InputError(f"no value is above {table.largest:.0e}, which is too small to square: rescale them")


def _ranks(table: Table, position: int) -> np.ndarray | None:
    coding = table.codings.get(table.columns[position])
    ordered = coding is not None and getattr(coding.levels.dtype, "ordered", False)
    return coding.levels.cat.codes.to_numpy(np.float64) if coding and ordered else None


def _describing_columns(table: Table) -> tuple[Table, Layout]:
    """Without identifiers, dates and free text. A ranking is kept, though it too counts the rows."""
    require_values(table)
    reasons = {
        name: reason_to_set_aside(name, table.values[:, position], table.codings.get(name))
        for position, name in enumerate(table.columns)
        if _ranks(table, position) is None
    }
    aside = {name: reason for name, reason in reasons.items() if reason and reason != "counts the rows"}
    if not len(kept := np.flatnonzero([name not in aside for name in table.columns])):
        raise InputError(
            "no column describes the rows: " + "; ".join(f"{name!r}: {why}" for name, why in aside.items())
        )
    return table.keep_columns(kept), replace(Layout.whole(table), kept=kept, set_aside=aside)
