"""The estimator for Gaussian mixtures."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import (
    DensityMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from probclust.data.arguments import whole_number
from probclust.families.clusters import draw_levels
from probclust.families.gaussian.family import TooFewRowsError
from probclust.inference.base import Engine
from probclust.inference.em import EM
from probclust.memory import require_sample_memory
from probclust.models import mixture
from probclust.models.base import Model
from probclust.results.fit import Fit
from probclust.sklearn.base import Estimator, weighted_mean, weighted_total


class GMM(DensityMixin, Estimator):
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
        return weighted_mean(self.score_samples(X), sample_weight)

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """-2 log L + p log n on these rows. Lower is better. A row with no values does not count."""
        fit, X = self._rows(X)
        n = weighted_total(
            fit._read(X, None).for_all_rows(lambda rows: np.ones(rows.n_rows), 0.0), sample_weight
        )
        return fit.n_parameters * float(np.log(n)) - 2 * weighted_total(fit.log_density(X), sample_weight)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """-2 log L + 2 p on these rows."""
        return -2 * weighted_total(self.score_samples(X), sample_weight) + 2 * self.fit_.n_parameters

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """New rows, and their clusters."""
        check_is_fitted(self)
        fit, n = self.fit_, whole_number("n_samples", n_samples)
        require_sample_memory(n, self.n_features_in_ + fit.k)
        rng = np.random.default_rng(self._seed())
        labels = draw_levels(np.broadcast_to(fit.weights, (n, fit.k)), rng)
        rows = fit._predictor.population.clusters.simulate(labels, None, rng)
        return np.array(fit._layout.write(rows), float), labels
