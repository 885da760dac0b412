"""What `elbow`, `gap` and `stability` share: one model at several k, fitted through `pc.fit`."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from probclust.api import check_engine, check_model, fit
from probclust.classical.method import Method
from probclust.data.arguments import positive, read_seed, whole_number
from probclust.data.sources import in_row_order, numeric_array
from probclust.errors import InputError
from probclust.geometry.distances import Distance
from probclust.inference.progress import Progress
from probclust.metrics.internal import scatter
from probclust.metrics.labels import NOISE
from probclust.models.kmeans import KMeans
from probclust.results.fit import Fit
from probclust.results.summary import Summarised, text_table
from probclust.runtime import parallel_map
from probclust.selection.replicates import random_stream

_ROUNDING = 1e-26
_SUBSAMPLE = 0.8


@dataclass(frozen=True)
class Refits:
    models: dict[int, Any]
    """By increasing k."""
    engine: Any
    seed: int
    options: dict[str, Any]
    """Keywords for `pc.fit`."""

    def __post_init__(self) -> None:
        if other := next((model for model in self.models.values() if model.reading is not None), None):
            raise InputError(f"this is for the rows of a table, which {other} does not have: use pc.select")

    @staticmethod
    def read(make_model: Any, k: Any, engine: Any, seed: Any, keywords: Mapping[str, Any]) -> "Refits":
        """Keywords that `pc.fit` knows go to it, and the others to `make_model`."""
        if not callable(make_model):
            raise InputError(f"make_model must make a model from k, as pc.KMeans does, not be {make_model!r}")
        options, settings = split_keywords(keywords)
        try:
            inspect.signature(make_model).bind(k=1, **settings)
        except TypeError as error:
            name = getattr(make_model, "__name__", "make_model")
            raise InputError(f"{name} cannot be called with {', '.join(['k', *settings])}: {error}") from None
        models = {one: check_model(make_model(k=one, **settings)) for one in _read_k(k)}
        return Refits(models, check_engine(engine), read_seed(seed), options)

    def fit(self, k: int, data: Any, **changes: Any) -> Fit:
        arguments = {"engine": self.engine, "seed": self.seed} | self.options | changes
        return fit(self.models[k], data, progress=False, **arguments)

    def fit_each(self, data: Any, bar: Progress) -> tuple[dict[int, Fit], dict[int, str]]:
        """The fit at each k, and the reason at each k that has none."""

        def attempt(k: int) -> Fit | str:
            try:
                return self.fit(k, data)
            except InputError as refusal:
                return str(refusal)
            finally:
                bar.advance()

        outcomes = dict(zip(self.models, parallel_map(attempt, list(self.models)), strict=True))
        fits = {k: outcome for k, outcome in outcomes.items() if isinstance(outcome, Fit)}
        reasons = {k: outcome for k, outcome in outcomes.items() if isinstance(outcome, str)}
        if not fits:
            raise InputError(f"no k could be fitted: {next(iter(reasons.values()))}")
        return fits, reasons

    def per_row(self, name: str, index: Any) -> np.ndarray | None:
        """A numeric option in the data's order. A fit must have accepted it."""
        values = self.options.get(name)
        return None if values is None else numeric_array(name, in_row_order(values, index)).astype(np.float64)

    def weights(self, index: Any) -> np.ndarray | None:
        """The frequencies times the sampling weights, rescaled as a fit does."""
        counts, survey = (self.per_row(name, index) for name in ("frequencies", "sampling_weights"))
        if survey is None:
            return counts
        counts = (survey > 0) * (1.0 if counts is None else counts)
        return counts * survey / np.average(survey, weights=counts)

    @property
    def given_distances(self) -> bool:
        return any(map(Distance.is_given_to, self.models.values()))

    def require_coordinates(self, purpose: str) -> None:
        if self.given_distances:
            raise InputError(
                f"{purpose} needs coordinates, not precomputed distances: use pc.stability, or "
                "pc.metrics.mean_silhouette"
            )

    def random(self, *purpose: int) -> np.random.Generator:
        return random_stream(self.seed, *purpose)


def split_keywords(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those for `pc.fit`, and the rest."""
    if keywords.get("init") is not None:
        raise InputError("init cannot be used: a start suits one k and one set of rows only")
    known = inspect.signature(fit).parameters
    return (
        {name: value for name, value in keywords.items() if name in known and value is not None},
        {name: value for name, value in keywords.items() if name not in known},
    )


def read_fraction(fraction: float | None, models: Iterable[Any]) -> float | None:
    """The share of the rows to draw without replacement, or None for the bootstrap."""
    if fraction is None:
        return _SUBSAMPLE if any(isinstance(one, Method) and not one.bears_copies for one in models) else None
    if positive("fraction", fraction) >= 1:
        raise InputError(f"fraction must be below 1, not {fraction!r}")
    return fraction


def _read_k(k: Any) -> list[int]:
    k = k.tolist() if hasattr(k, "tolist") else k
    values = {whole_number("k", one) for one in (k if isinstance(k, Iterable) else [k])}
    if not values:
        raise InputError("k has no values to try")
    return sorted(values)


def inertia_of(fitted: Fit, points: Callable[[], np.ndarray], weights: np.ndarray | None) -> float:
    """The within-cluster sum of squares of a fit's labels, without its noise."""
    if isinstance(fitted.model, KMeans):
        return fitted.inertia
    kept = fitted.labels != NOISE
    return scatter(points()[kept], fitted.labels[kept], None if weights is None else weights[kept]).within


def inertia_curve(fits: Mapping[int, Fit], points: Callable[[], np.ndarray], weights: Any) -> np.ndarray:
    """The inertia at each k. A perfect fit has exactly 0, since its rounding would dominate a log scale."""
    curve = np.array([inertia_of(fitted, points, weights) for fitted in fits.values()])
    return np.where(curve > _ROUNDING * curve.max(), curve, 0)


@dataclass(frozen=True, eq=False, repr=False)
class Choice(Summarised):
    """A number of clusters, and the evidence for it."""

    k: int
    _table: pd.DataFrame
    _fits: dict[int, Fit]
    _not_fitted: dict[int, str]

    @property
    def table(self) -> pd.DataFrame:
        """One row for each k that was fitted."""
        return self._table.copy()

    @property
    def fits(self) -> Mapping[int, Fit]:
        """The fit to the whole data at each k."""
        return MappingProxyType(self._fits)

    @property
    def best(self) -> Fit:
        return self._fits[self.k]

    @abstractmethod
    def _verdict(self) -> str: ...

    def summary(self) -> str:
        rows = [
            [*(f"{value:.6g}" if abs(value) > 100 else f"{value:.4g}" for value in row), "<" * (k == self.k)]
            for k, row in zip(self._fits, self._table.to_numpy().tolist(), strict=True)
        ]
        reasons = [f"Not fitted: k = {k}: {reason}" for k, reason in sorted(self._not_fitted.items())]
        return "\n".join([self._verdict(), text_table([*self._table, ""], rows), *reasons])
