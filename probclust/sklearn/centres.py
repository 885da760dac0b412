"""The estimator for k-means."""

from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)

from probclust.data.table import chunks
from probclust.inference.base import Engine
from probclust.models import kmeans
from probclust.models.base import Model
from probclust.results.fit import Fit
from probclust.runtime import parallel_map
from probclust.sklearn.base import Estimator, weighted_total


def squared_distances(fit: Fit, X: Any) -> np.ndarray:
    """Rows x k, to the centres of k-means."""
    table = fit._read(X, None)
    table.refuse_gaps("a distance needs every cell")
    rows, centres = table.all_rows(), fit.params["mean"]
    squares = np.empty((len(rows), fit.k))
    parts = list(chunks(*rows.shape))
    parallel_map(lambda part: cdist(rows[part], centres, "sqeuclidean", out=squares[part]), parts)
    return squares


def inertia_of(fit: Fit, X: Any, sample_weight: Any) -> float:
    return weighted_total(np.nan_to_num(squared_distances(fit, X).min(axis=1)), sample_weight)


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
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
        self.inertia_ = fit.inertia * (
            weighted_total(np.ones(len(X)), sample_weight) / fit.n if fit.pseudo else 1
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's nearest centre."""
        fit, X = self._rows(X)
        return fit.predict(X).astype(np.int64)

    def transform(self, X: Any) -> np.ndarray:
        """Rows x k: the distance to each centre."""
        return np.sqrt(squared_distances(*self._rows(X)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of these rows. It rises with k, so it cannot choose k."""
        return -inertia_of(*self._rows(X), sample_weight)
