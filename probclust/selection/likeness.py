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
    if first._score_kind != second._score_kind:
        return f"one has {first._score_kind}, and the other {second._score_kind}"
    if not np.isclose(first.n, second.n, rtol=1e-9):
        return f"{first.n:g} and {second.n:g} observations"
    if len(first.columns) != len(second.columns):
        return f"{len(first.columns)} and {len(second.columns)} columns"
    measures = Counter(first._measures), Counter(second._measures)
    if only := measures[0] - measures[1]:
        other = measures[1] - measures[0]
        return (
            f"one gives a column {_MEASURES[next(iter(only))]}, and the other {_MEASURES[next(iter(other))]}"
        )
    if first._table is second._table and first._measures == second._measures:
        return ""
    same = np.isclose(_signature(first), _signature(second), rtol=1e-6, atol=0)
    if not same[[1, 2, *range(5, len(same))]].all():
        return "other values, units or weights, or probabilities and densities for other columns"
    return "" if same.all() else "other known labels" if same[3] else "other groups"


def _signature(fit: Fit) -> np.ndarray:
    """With the columns in an order that depends only on their measures and their values."""
    whole, columns = np.split(signature(fit._table), [5])
    columns, measures = columns.reshape(-1, 2), np.array(fit._measures)
    return np.concatenate([whole, *(np.sort(columns[measures == one], axis=0).ravel() for one in _MEASURES)])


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
