"""What all the estimators share: reading, weights and fitting."""

import numbers
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from probclust import api
from probclust.data.arguments import read_seed
from probclust.data.context import read_weights
from probclust.data.sources import Source
from probclust.data.table import find_distinct
from probclust.errors import InputError
from probclust.families.gaussian.family import Gaussian
from probclust.inference.base import Engine
from probclust.models import kmeans, mixture
from probclust.models.base import Model
from probclust.models.blend import model as blend
from probclust.models.coupled import Start
from probclust.results.blend_fit import BlendFit
from probclust.results.fit import Fit
from probclust.runtime import scope

_SORTED_CELLS = 2**17  # up to here, sorting the rows costs nothing beside the fit


class Estimator(BaseEstimator):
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


def weighted_total(values: np.ndarray, sample_weight: Any) -> float:
    """A row with no weight adds nothing, whatever its value."""
    weights = _weights(sample_weight, values)
    return float(values.sum() if weights is None else weights[weights > 0] @ values[weights > 0])


def weighted_mean(values: np.ndarray, sample_weight: Any) -> float:
    return weighted_total(values, sample_weight) / weighted_total(np.ones(len(values)), sample_weight)
