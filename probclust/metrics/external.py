"""Scores of labels against known classes. scikit-learn takes seconds to import, so it is loaded on use."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probclust.data.arguments import positive
from probclust.errors import InputError
from probclust.metrics.labels import NOISE, Labels, index_of, read_labels

_MEANS = ("arithmetic", "geometric", "min", "max")
_MOST_CELLS = 10**8


def cross_count(rows: np.ndarray, columns: np.ndarray, weights: Any = None) -> sparse.coo_array:
    """How often each pair of codes occurs. It is sparse, since every row may have a label of its own."""
    table = sparse.coo_array((np.ones(len(rows), np.int64) if weights is None else weights, (rows, columns)))
    table.sum_duplicates()
    return table


def contingency(truth: Any, labels: Any, *, noise: Hashable = None) -> pd.DataFrame:
    """The number of rows in each class (a row of the table) and cluster (a column)."""
    classes, clusters = _read(truth, labels, noise)
    if classes.k * clusters.k > _MOST_CELLS:
        raise InputError(f"a table of {classes.k:,} classes by {clusters.k:,} clusters is too large to hold")
    counts = cross_count(classes.codes, clusters.codes).toarray()
    index = classes.names.rename("class" if (name := getattr(truth, "name", None)) is None else name)
    return pd.DataFrame(counts, index, clusters.names.rename("cluster"))


def purity(truth: Any, labels: Any, *, noise: Hashable = None) -> float:
    """The share of rows that are in their cluster's commonest class. Higher is better."""
    counts = cross_count(*_codes(truth, labels, noise))
    return float(counts.max(axis=0).sum() / counts.sum())


def entropy(truth: Any, labels: Any, *, base: float = 2, noise: Hashable = None) -> float:
    """The entropy of the classes in a cluster, averaged by size, in bits by default. Lower is better."""
    if positive("base", base) <= 1:
        raise InputError(f"base must be above 1, not {base!r}")
    counts = cross_count(*_codes(truth, labels, noise))
    surprise = np.log(counts.sum(axis=0)[counts.col] / counts.data)
    return float(np.average(surprise, weights=counts.data) / np.log(base))


def rand(truth: Any, labels: Any, *, noise: Hashable = None) -> float:
    """The share of pairs of rows that both labellings put together or both put apart (Rand 1971)."""
    from sklearn.metrics import rand_score

    return float(rand_score(*_codes(truth, labels, noise)))


def ari(truth: Any, labels: Any, *, noise: Hashable = None) -> float:
    """The adjusted Rand index: 1 for the same partition, 0 on average by chance (Hubert and Arabie 1985)."""
    from sklearn.metrics import adjusted_rand_score

    return float(adjusted_rand_score(*_codes(truth, labels, noise)))


def nmi(truth: Any, labels: Any, *, mean: str = "arithmetic", noise: Hashable = None) -> float:
    """Mutual information over a `mean` of the two entropies: "arithmetic", "geometric", "min" or "max"."""
    from sklearn.metrics import normalized_mutual_info_score

    return float(normalized_mutual_info_score(*_codes(truth, labels, noise), average_method=_read_mean(mean)))


def ami(truth: Any, labels: Any, *, mean: str = "arithmetic", noise: Hashable = None) -> float:
    """`nmi` adjusted to be 0 on average by chance (Vinh, Epps and Bailey 2010)."""
    from sklearn.metrics import adjusted_mutual_info_score

    return float(adjusted_mutual_info_score(*_codes(truth, labels, noise), average_method=_read_mean(mean)))


def _read_mean(mean: Any) -> str:
    if mean not in _MEANS:
        raise InputError(f"mean must be one of {', '.join(_MEANS)}, not {mean!r}")
    return mean


def _codes(truth: Any, labels: Any, noise: Hashable) -> tuple[np.ndarray, np.ndarray]:
    classes, clusters = _read(truth, labels, noise)
    return classes.codes, clusters.codes


def _read(truth: Any, labels: Any, noise: Hashable) -> tuple[Labels, Labels]:
    """Both, without the rows that `labels` calls noise."""
    classes, clusters = read_labels(truth, "truth"), read_labels(labels, noise=noise, index=index_of(truth))
    if classes.shape != clusters.shape:
        raise InputError(f"truth has shape {classes.shape}, but labels has shape {clusters.shape}")
    if (kept := clusters.codes != NOISE).all():
        return classes, clusters
    present, codes = np.unique(classes.codes[kept], return_inverse=True)
    shape = codes.shape
    return Labels(codes, classes.names[present], shape), Labels(clusters.codes[kept], clusters.names, shape)
