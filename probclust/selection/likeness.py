"""Whether two fits' likelihoods are of the same thing."""

from collections import Counter

import numpy as np

from probclust.data.scales import signature
from probclust.results.fit import Fit

_MEASURES = {
    "count": "a probability",
    "continuous": "a density",
    "share": "a probability given the row's total",
    "direction": "a density of directions",
}


def difference_between(first: Fit, second: Fit) -> str:
    """In a few words, or "" if there is none. The order of rows and columns does not matter."""
    if not np.isclose(first.n, second.n, rtol=1e-9):
        return f"{first.n:g} and {second.n:g} observations"
    if len(first.columns) != len(second.columns):
        return f"{len(first.columns)} and {len(second.columns)} columns"
    if first._table is not second._table:
        signatures = signature(first._table), signature(second._table)
        if len(signatures[0]) != len(signatures[1]) or not np.allclose(*signatures, rtol=1e-6, atol=0):
            return "other values, units or weights"
        if first._n_known != second._n_known:
            return f"{first._n_known} and {second._n_known} known labels"
    measures = Counter(first._measures), Counter(second._measures)
    if only := measures[0] - measures[1]:
        other = measures[1] - measures[0]
        return (
            f"one gives a column {_MEASURES[next(iter(only))]}, and the other {_MEASURES[next(iter(other))]}"
        )
    return ""


def same_rows(first: Fit, second: Fit) -> bool:
    """Of fits with no difference between them: whether their rows are in one order."""
    one, other = first._table, second._table
    if not (first._has_data and second._has_data) or one.n_rows != other.n_rows:
        return False
    return one is other or np.allclose(_row_keys(first), _row_keys(second), rtol=1e-6, atol=0)


def _row_keys(fit: Fit) -> np.ndarray:
    table = fit._table

    def compute() -> np.ndarray:
        values = abs(table.values) if table.sparse else np.nan_to_num(np.abs(table.numbers(table.values)))
        return values.sum(axis=1, dtype=np.float64) * table.label_weights

    return table.remember("row keys", compute)
