"""scikit-learn estimators: `GMM`, `KMeans`, `LDA`, and `Clusterer` for any model.

Each keeps its `Fit` as `fit_`. Whole-number `sample_weight`s are frequencies, and others sampling weights.
"""

import dataclasses
import numbers
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    DensityMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from probclust import api
from probclust.classical.fit import GradedFit
from probclust.classical.method import Method
from probclust.data.arguments import read_seed, whole_number
from probclust.data.context import read_weights
from probclust.data.sources import Source
from probclust.data.table import chunks, find_distinct
from probclust.errors import InputError
from probclust.families.clusters import draw_levels
from probclust.families.gaussian.family import Gaussian, TooFewRowsError
from probclust.geometry.distances import Distance
from probclust.inference.base import Engine
from probclust.inference.em import EM
from probclust.memory import require_sample_memory
from probclust.models import kmeans, mixture
from probclust.models.base import Model
from probclust.models.blend import model as blend
from probclust.models.coupled import Start
from probclust.models.network.model import BlockModel
from probclust.results.blend_fit import BlendFit
from probclust.results.fit import Fit
from probclust.results.predictor import one_hot
from probclust.runtime import parallel_map, scope

__all__ = ["GMM", "LDA", "Clusterer", "KMeans"]

_SORTED_CELLS = 2**17  # up to here, sorting the rows costs nothing beside the fit


class _Estimator(BaseEstimator):
    engine: Engine | None
    random_state: Any
    _least_columns = 1

    def _model(self) -> Model:
        raise NotImplementedError

    def _read(self, X: Any, reset: bool = False) -> Any:
        """Frames stay frames, so that the fit has their names, index and categories."""
        if not reset:
            check_is_fitted(self)
        if not hasattr(X, "columns"):
            X = self._array(X, reset)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return X

    def _array(self, X: Any, reset: bool) -> Any:
        return check_array(
            X,
            accept_sparse=self.__sklearn_tags__().input_tags.sparse and "csr",
            ensure_all_finite="allow-nan",  # a model that cannot use a gap says where it is
            ensure_min_samples=1 + reset,
            ensure_min_features=self._least_columns if reset else 1,
            estimator=self,
        )

    def _seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral):
            return read_seed(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _solve(self, X: Any, engine: Engine | None, weights: Any, options: dict[str, Any]) -> Fit:
        model = self._model()
        if weights is not None and (weights % 1).any():
            return api.fit(model, X, engine, sampling_weights=weights, **options)
        if self.engine is None and _can_sort(model, X, options):
            return _fit_sorted(model, X, engine, weights, options)
        return api.fit(model, X, engine, **{"frequencies": weights} | options)

    def _fit(self, X: Any, sample_weight: Any, **options: Any) -> Any:
        """Sets what all the estimators have, and returns the data as it was read."""
        X = self._read(X, reset=True)
        options |= {"seed": self._seed(), "progress": False}
        self.fit_ = self._solve(X, self.engine, _weights(sample_weight, X), options)
        self.labels_ = self.fit_.labels.astype(np.int64)
        self.n_iter_, self.converged_ = len(self.fit_.history), bool(self.fit_.converged)
        if not self.converged_:
            warnings.warn("The fit did not converge: see fit_.summary()", ConvergenceWarning, stacklevel=3)
        return X

    def _rows(self, X: Any) -> tuple[Fit, Any]:
        X = self._read(X)
        return self.fit_, X

    @property
    def _n_features_out(self) -> int:
        return self.fit_.k


def _weights(sample_weight: Any, X: Any) -> np.ndarray | None:
    if sample_weight is None:
        return None
    if not hasattr(X, "shape"):
        raise InputError(f"sample_weight is for the rows of a table, not for a {type(X).__name__}")
    # By position, as everywhere in scikit-learn, even if they have an index.
    return read_weights("sample_weight", np.asarray(sample_weight), Source(None, (X.shape[0], 1)))


def _can_sort(model: Model, X: Any, options: dict[str, Any]) -> bool:
    # Not `Auto`, say, which would take a column of distinct, sorted numbers for row numbers.
    gaussian = isinstance(model, mixture.Mixture) and type(model.family) is Gaussian
    if not (gaussian or isinstance(model, kmeans.KMeans | blend.LDA)):
        return False
    if any(value is not None for name, value in options.items() if name not in ("seed", "progress")):
        return False
    return np.prod(X.shape) <= _SORTED_CELLS and (sparse.issparse(X) or np.asarray(X).dtype.kind in "biuf")


def _fit_sorted(model: Model, X: Any, engine: Any, weights: Any, options: dict[str, Any]) -> Fit:
    """A fit that depends on neither the order of the rows nor on whether they are weighted or repeated.

    Starts pick rows by position, and small data has many optima. So the search sees each distinct row once,
    in sorted order, and the solution is then given the rows as they came.
    """
    table = model.read(X, frequencies=weights)
    model.require_room(table)
    model.prepare(table)  # so that a refusal names the user's row
    rows = table.input_rows
    firsts, copies = find_distinct(table.dense(slice(None)))
    distinct = X.iloc[rows[firsts]] if hasattr(X, "iloc") else X[rows[firsts]]
    fit = api.fit(model, distinct, engine, frequencies=np.bincount(copies, table.weights), **options)
    table = fit._select(table)
    if not isinstance(fit, BlendFit):
        return replace(fit, _table=table, _solution=replace(fit._solution, labels=None))
    shares = fit._solution.responsibilities[copies]
    with scope():
        structure = fit._settled.couple(table, fit._room)
        state = structure.begin(Start(shares, params=fit.params), fit._solution.source[1])
    outcome = replace(
        fit._solution, responsibilities=shares, source=(structure, state), order=np.arange(fit.k)
    )
    return replace(fit, _table=table, _solution=outcome)


def _squared_distances(fit: Fit, X: Any) -> np.ndarray:
    """Rows x k, to the centres of k-means."""
    table = fit._read(X, None)
    table.refuse_gaps("a distance needs every cell")
    rows, centres = table.all_rows(), fit.params["mean"]
    squares = np.empty((len(rows), fit.k))
    parts = list(chunks(*rows.shape))
    parallel_map(lambda part: cdist(rows[part], centres, "sqeuclidean", out=squares[part]), parts)
    return squares


def _total(values: np.ndarray, sample_weight: Any) -> float:
    """A row with no weight adds nothing, whatever its value."""
    weights = _weights(sample_weight, values)
    return float(values.sum() if weights is None else weights[weights > 0] @ values[weights > 0])


def _mean(values: np.ndarray, sample_weight: Any) -> float:
    return _total(values, sample_weight) / _total(np.ones(len(values)), sample_weight)


def _inertia(fit: Fit, X: Any, sample_weight: Any) -> float:
    return _total(np.nan_to_num(_squared_distances(fit, X).min(axis=1)), sample_weight)


class GMM(DensityMixin, _Estimator):
    """`pc.GMM` in the place of `GaussianMixture`. NaN is a missing value.

    With no more distinct rows than columns, a full covariance has no maximum likelihood. The default engine
    then finds the posterior mode, and warns.

    Args:
        covariance: any that `pc.GMM` takes.
        engine: such as `pc.EM(restarts=50)` or `pc.VI()`.

    Attributes:
        weights_, means_, covariances_, precisions_, precisions_cholesky_: "tied", "diag" and "spherical" have
            scikit-learn's shapes, and all others k x d x d. A column that was set aside has the moments that
            follow from the other columns, and precision 0.
        lower_bound_: the mean log-likelihood of the fitted rows.
        labels_, n_iter_, converged_, fit_: as for all these estimators.
    """

    def __init__(
        self, k: int = 2, covariance: str = "full", *, engine: Engine | None = None, random_state: Any = 0
    ):
        self.k, self.covariance, self.engine, self.random_state = k, covariance, engine, random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _model(self) -> Model:
        return mixture.GMM(self.k, self.covariance)

    def _solve(self, X: Any, engine: Engine | None, weights: Any, options: dict[str, Any]) -> Fit:
        try:
            return super()._solve(X, engine, weights, options)
        except TooFewRowsError as refusal:
            if engine is not None:
                raise
            warnings.warn(f"This is the posterior mode, since for maximum likelihood {refusal}", stacklevel=4)
        return super()._solve(X, EM(map=True), weights, options)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self._fit(X, sample_weight)
        fit = self.fit_
        self.weights_ = np.array(fit.weights)
        self.means_ = np.array(fit._layout.write(fit.params["mean"]), float).reshape(fit.k, -1)
        self.lower_bound_ = fit.log_likelihood / fit.n
        return self

    def _embedding(self, rebuilt: bool) -> Any:
        """Kept columns x all columns, as a sparse matrix."""
        layout = self.fit_._layout
        identity = sparse.eye_array(len(layout.columns), format="csr")
        if not rebuilt or layout.rebuild is None:
            return identity[layout.kept]
        aside = np.setdiff1d(np.arange(len(layout.columns)), layout.kept)
        return identity[layout.kept] + sparse.csr_array(layout.rebuild[1:]) @ identity[aside]

    def _shaped(self, of_variances: Any, of_matrices: Any, rebuilt: bool = False) -> np.ndarray:
        check_is_fitted(self)
        fit: Any = self.fit_
        matrices, embedding, name = (
            fit.params["covariance"],
            self._embedding(rebuilt),
            fit.model.family.covariance,
        )
        if name in ("diag", "spherical"):
            values = of_variances(np.diagonal(matrices, axis1=1, axis2=2))
            return values[:, 0] if name == "spherical" else values @ embedding**2
        whole = np.array([embedding.T @ own @ embedding for own in of_matrices(matrices)])
        return whole[0] if name == "tied" else whole

    @property
    def covariances_(self) -> np.ndarray:
        return self._shaped(np.array, np.asarray, rebuilt=True)

    @property
    def precisions_(self) -> np.ndarray:
        return self._shaped(np.reciprocal, np.linalg.inv)

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        return self._shaped(
            lambda own: own**-0.5, lambda own: np.triu(np.linalg.inv(np.linalg.cholesky(own)).mT)
        )

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        return self.fit(X, y, sample_weight).labels_

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest cluster."""
        fit, X = self._rows(X)
        return fit.predict(X).astype(np.int64)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Rows x k: the responsibilities."""
        fit, X = self._rows(X)
        return fit.predict_proba(X)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log density."""
        fit, X = self._rows(X)
        return fit.log_density(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density."""
        return _mean(self.score_samples(X), sample_weight)

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """-2 log L + p log n on these rows. Lower is better. A row with no values does not count."""
        fit, X = self._rows(X)
        n = _total(fit._read(X, None).for_all_rows(lambda rows: np.ones(rows.n_rows), 0.0), sample_weight)
        return fit.n_parameters * float(np.log(n)) - 2 * _total(fit.log_density(X), sample_weight)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """-2 log L + 2 p on these rows."""
        return -2 * _total(self.score_samples(X), sample_weight) + 2 * self.fit_.n_parameters

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """New rows, and their clusters."""
        check_is_fitted(self)
        fit, n = self.fit_, whole_number("n_samples", n_samples)
        require_sample_memory(n, self.n_features_in_ + fit.k)
        rng = np.random.default_rng(self._seed())
        labels = draw_levels(np.broadcast_to(fit.weights, (n, fit.k)), rng)
        rows = fit._predictor.population.clusters.simulate(labels, None, rng)
        return np.array(fit._layout.write(rows), float), labels


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, _Estimator):
    """`pc.KMeans` in the place of scikit-learn's.

    Args:
        engine: such as `pc.EM(restarts=50)`.

    Attributes:
        cluster_centers_, inertia_, labels_, n_iter_, converged_, fit_: as in scikit-learn, and the `Fit`.
    """

    def __init__(self, k: int = 2, *, engine: Engine | None = None, random_state: Any = 0):
        self.k, self.engine, self.random_state = k, engine, random_state

    def _model(self) -> Model:
        return kmeans.KMeans(self.k)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        X, fit = self._fit(X, sample_weight), self.fit_
        self.cluster_centers_ = np.array(fit.params["mean"])
        # A fit rescales sampling weights to mean 1.
        self.inertia_ = fit.inertia * (_total(np.ones(len(X)), sample_weight) / fit.n if fit.pseudo else 1)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's nearest centre."""
        fit, X = self._rows(X)
        return fit.predict(X).astype(np.int64)

    def transform(self, X: Any) -> np.ndarray:
        """Rows x k: the distance to each centre."""
        return np.sqrt(_squared_distances(*self._rows(X)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of these rows. It rises with k, so it cannot choose k."""
        return -_inertia(*self._rows(X), sample_weight)


class LDA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):
    """`pc.LDA` in the place of `LatentDirichletAllocation`.

    Values that are not whole are rounded to counts of at least 1, with a warning.

    Args:
        alpha, eta: the priors on each document's topics and each topic's words. By default they are learnt.
        engine: such as `pc.VI()` or `pc.Gibbs()`.

    Attributes:
        components_: topics x words, as pseudo-counts. Divided by their sum, a row is `fit_.params["topics"]`.
        doc_topic_prior_, topic_word_prior_: alpha, for each topic, and eta.
        labels_, n_iter_, converged_, fit_: as for all these estimators.
    """

    _least_columns = 2

    def __init__(
        self,
        k: int = 10,
        alpha: Any = None,
        eta: float | None = None,
        *,
        engine: Engine | None = None,
        random_state: Any = 0,
    ):
        self.k, self.alpha, self.eta, self.engine, self.random_state = k, alpha, eta, engine, random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags

    def _model(self) -> Model:
        return blend.LDA(self.k, self.alpha, self.eta)

    def _read(self, X: Any, reset: bool = False) -> Any:
        X = super()._read(X, reset)
        counts = self._array(X, reset) if hasattr(X, "columns") else X
        check_non_negative(counts, "LDA")
        cells = counts.data if sparse.issparse(counts) else counts
        if not (cells % 1 > 0).any():
            return X
        warnings.warn(
            "LDA needs counts, not tf-idf or shares: the values were rounded to whole numbers of at least 1",
            DataConversionWarning,
            stacklevel=3,
        )
        whole = np.maximum(cells.round(), cells > 0)
        if sparse.issparse(counts):
            return sparse.csr_array((whole, counts.indices, counts.indptr), counts.shape)
        return type(X)(whole, X.index, X.columns) if hasattr(X, "iloc") else whole

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self._fit(X, sample_weight)
        fit = self.fit_
        self.doc_topic_prior_, self.topic_word_prior_ = np.array(fit.alpha), fit.eta
        totals = fit.weights * fit._n_tokens + fit.eta * self.n_features_in_
        self.components_ = fit.params["topics"] * totals[:, None]
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Documents x k: each one's proportions."""
        fit, X = self._rows(X)
        return fit.predict_proba(X)

    def score_samples(self, X: Any) -> np.ndarray:
        """A lower bound on each document's log probability."""
        fit, X = self._rows(X)
        return fit.log_density(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The total log probability by document completion, which unlike the bound can choose k."""
        fit, X = self._rows(X)
        scores = fit._read(X, None).for_all_rows(lambda rows: fit._held_out(rows, 0), 0.0)
        return _total(scores, sample_weight)

    def perplexity(self, X: Any) -> float:
        """By document completion. Lower is better."""
        fit, X = self._rows(X)
        return fit.perplexity(X)


def _has_density(estimator: "Clusterer") -> bool:
    return not isinstance(estimator.model, Method | kmeans.CentreModel | BlockModel)


def _has_score(estimator: "Clusterer") -> bool:
    return _has_density(estimator) or isinstance(estimator.model, kmeans.CentreModel)


def _has_probabilities(estimator: "Clusterer") -> bool:
    return not isinstance(estimator.model, Method)


class Clusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, _Estimator):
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
            return _mean(self.score_samples(X, **options).ravel(), sample_weight)
        return -_inertia(*self._rows(X), sample_weight)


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
