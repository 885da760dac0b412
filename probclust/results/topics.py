"""Measures of topics: relevance, coherence, and how alike two sets of them are."""

from typing import Any

import numpy as np
from jaxtyping import Float

from probclust.results.report import largest

Topics = Float[np.ndarray, "k words"]


def relevance(topics: Topics, weights: np.ndarray, weight: float) -> Topics:
    """Between a word's log probability, at a weight of 1, and its log lift (Sievert and Shirley 2014)."""
    return np.log(topics + 1e-300) - (1 - weight) * np.log(np.einsum("k,kv->v", weights, topics) + 1e-300)


def npmi(topics: Topics, documents: Any, weights: np.ndarray, n: int) -> Float[np.ndarray, " k"]:
    """The mean normalised pointwise mutual information of each topic's top words, over documents."""
    present, (first, second) = (
        (documents > 0).astype(np.float64).tocsc(),
        np.triu_indices(min(n, topics.shape[1]), 1),
    )
    weights = weights * (documents.sum(axis=1) > 0)

    def of_topic(words: np.ndarray) -> float:
        together = (present[:, words].T @ (present[:, words] * weights[:, None])).toarray() / weights.sum()
        alone, both = np.diag(together), together[first, second]
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = np.log(alone[first] * alone[second]) / np.log(both) - 1
        return float(np.where(both == 0, -1, np.where(both > 1 - 1e-12, 1, scores)).mean())

    return np.array([of_topic(words) for words in largest(topics, n)])


def matched_cosines(first: np.ndarray, second: np.ndarray) -> Float[np.ndarray, " k"]:
    """The cosine of each row of `first` with its partner, under the best one-to-one matching."""
    from scipy.optimize import linear_sum_assignment

    units = [own / (np.linalg.norm(own, axis=1, keepdims=True) + 1e-300) for own in (first, second)]
    cosines = units[0] @ units[1].T
    return cosines[linear_sum_assignment(cosines, maximize=True)]
