"""The estimator for topics."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_non_negative

from probclust.inference.base import Engine
from probclust.models.base import Model
from probclust.models.blend import model as blend
from probclust.sklearn.base import Estimator, weighted_total


class LDA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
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
        return weighted_total(scores, sample_weight)

    def perplexity(self, X: Any) -> float:
        """By document completion. Lower is better."""
        fit, X = self._rows(X)
        return fit.perplexity(X)
