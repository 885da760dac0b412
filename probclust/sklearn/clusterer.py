"""The estimator that wraps any model."""

import dataclasses
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from probclust import api
from probclust.classical.fit import GradedFit
from probclust.classical.method import Method
from probclust.errors import InputError
from probclust.geometry.distances import Distance
from probclust.inference.base import Engine
from probclust.models import kmeans
from probclust.models.base import Model
from probclust.models.blend import model as blend
from probclust.models.network.model import BlockModel
from probclust.results.predictor import one_hot
from probclust.sklearn.base import Estimator, weighted_mean
from probclust.sklearn.centres import inertia_of


def _has_density(estimator: "Clusterer") -> bool:
    return not isinstance(estimator.model, Method | kmeans.CentreModel | BlockModel)


def _has_score(estimator: "Clusterer") -> bool:
    return _has_density(estimator) or isinstance(estimator.model, kmeans.CentreModel)


def _has_probabilities(estimator: "Clusterer") -> bool:
    return not isinstance(estimator.model, Method)


class Clusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """Any model as an estimator. It has the methods that its model can have.

    The fields of the model and the engine are nested parameters: `model__k`, `model__family__covariance`,
    `engine__restarts`. The methods pass their keywords, such as `covariates`, on to `pc.fit` or the `Fit`.

    Args:
        model: such as `pc.Mixture(pc.Auto(), 3)` or `pc.classical.HDBSCAN()`.
        engine, prepare: as for `pc.fit`.

    Attributes:
        labels_, n_clusters_, weights_, params_, n_iter_, converged_, fit_: the `Fit`'s members, and itself.
    """

    def __init__(
        self, model: Model, engine: Engine | None = None, *, prepare: Any = None, random_state: Any = 0
    ):
        self.model, self.engine, self.prepare, self.random_state = model, engine, prepare, random_state

    def __sklearn_tags__(self) -> Tags:
        tags, model = super().__sklearn_tags__(), self.model
        metric = getattr(model, "metric", None)
        tags.input_tags.sparse = getattr(model, "takes_sparse", False)
        tags.input_tags.pairwise = metric == Distance("precomputed") or (
            isinstance(model, BlockModel) and not model.reading[1]
        )
        tags.input_tags.allow_nan = metric == Distance("gower") or (
            _has_density(self) and not isinstance(model, blend.LDA)
        )
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own = super().get_params(deep=False)
        return own | {key: value for name in own if deep for key, value in _nested(name, own[name])}

    def set_params(self, **params: Any) -> Self:
        # Outer ones first, so that a grid can give a model and then its k.
        for key in sorted(params, key=lambda key: key.count("__")):
            if key not in (known := self.get_params()):
                raise InputError(f"Invalid parameter {key!r} for {self}: it has {', '.join(known)}")
            name, *path = key.split("__")
            setattr(self, name, _replaced(getattr(self, name), path, params[key]))
        return self

    def _model(self) -> Model:
        return api.check_model(self.model)

    def _read(self, X: Any, reset: bool = False) -> Any:
        if self._model().reading is None:
            return super()._read(X, reset)
        if not reset:
            check_is_fitted(self)
        return X  # a graph or an image has no features

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        self._fit(X, sample_weight, prepare=self.prepare, **options)
        self.n_clusters_, self.weights_ = self.fit_.k, np.array(self.fit_.weights)
        self.params_ = self.fit_.params
        return self

    def predict(self, X: Any, **options: Any) -> np.ndarray:
        """Each row's cluster, or -1 for noise."""
        fit, X = self._rows(X)
        return fit.predict(X, **options).astype(np.int64)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any, **options: Any) -> np.ndarray:
        """Rows x k: the responsibilities."""
        fit, X = self._rows(X)
        return fit.predict_proba(X, **options)

    def transform(self, X: Any, **options: Any) -> np.ndarray:
        """Rows x k: the responsibilities, proportions or memberships; or else 1 in each row's cluster."""
        fit, X = self._rows(X)
        if isinstance(fit, GradedFit):
            return fit.predict_memberships(X)
        return fit.predict_proba(X, **options) if _has_probabilities(self) else one_hot(fit.predict(X), fit.k)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> np.ndarray:
        """The fitted rows' own responsibilities, proportions or memberships."""
        return np.array(self.fit(X, y, sample_weight, **options).fit_.responsibilities)

    @available_if(_has_density)
    def score_samples(self, X: Any, **options: Any) -> np.ndarray:
        """Each row's log density."""
        fit, X = self._rows(X)
        return fit.log_density(X, **options)

    @available_if(_has_score)
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> float:
        """The mean log density or, for k-means, minus the inertia."""
        if _has_density(self):
            return weighted_mean(self.score_samples(X, **options).ravel(), sample_weight)
        return -inertia_of(*self._rows(X), sample_weight)


def _nested(prefix: str, thing: Any) -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        for field in dataclasses.fields(thing):
            if field.init and not field.metadata.get("private"):
                key, value = f"{prefix}__{field.name}", getattr(thing, field.name)
                yield key, value
                yield from _nested(key, value)


def _replaced(thing: Any, path: list[str], value: Any) -> Any:
    """Models and engines are immutable."""
    if not path:
        return value
    return replace(thing, **{path[0]: _replaced(getattr(thing, path[0]), path[1:], value)})
