"""What a table looks like: robust centre and spread, distinct rows, rounding."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from probclust.data.table import LARGEST_VALUE, Table, as_bytes, find_distinct
from probclust.errors import InputError

MAD_TO_SD = 1.482602218505602
_GLANCE_CELLS = 2**16
_DENSE_CELLS = 2**24


class Scales(NamedTuple):
    centre: np.ndarray
    """Each column's median, exact in the table's own precision."""
    spread: np.ndarray
    """Its median absolute deviation; where that is 0, the mean of those that are not, if any."""


def glance(table: Table) -> slice | np.ndarray:
    """Enough rows to judge scales by: all of a small table, a fixed random choice from a large one."""
    size = min(max(_GLANCE_CELLS // table.n_columns, 512), 4096)
    if table.n_rows <= size:
        return slice(None)
    return table.remember("glance", lambda: np.random.default_rng(0).integers(table.n_rows, size=size))


def scales_of(table: Table) -> Scales:
    return table.remember("scales", lambda: _measure(table))


def _measure(table: Table) -> Scales:
    rows = glance(table)
    columns = np.ascontiguousarray(table.values[rows].T, np.float64)
    weights = None if table.frequencies is None else table.frequencies[rows]
    if table.gaps:
        if np.isnan(columns).all(axis=1).any():  # a column with very few values
            columns, weights = np.array(table.values.T, np.float64), table.frequencies
        weights = ~np.isnan(columns) * (1.0 if weights is None else weights)
        columns = np.nan_to_num(columns)
    centre = _median(columns, weights).astype(table.buffer.dtype).astype(np.float64)
    spread = _median(np.abs(columns - centre[:, None]), weights)
    if (flat := np.flatnonzero(spread == 0)).size:
        off_centre = average(table, lambda x: np.sign(np.abs(x[:, flat] - centre[flat])))
        spread[flat] = average(table, lambda x: np.abs(x[:, flat] - centre[flat])) / np.maximum(
            off_centre, 1e-300
        )
    if (tiny := (spread > 0) & (spread < 1 / LARGEST_VALUE)).any():
        raise InputError(
            f"column {table.columns[tiny.argmax()]!r} varies by about {spread[tiny][0]:.0e}, "
            "which is too small to square: rescale it"
        )
    return Scales(centre, spread)


def average(table: Table, term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The mean over observations of `term`, which maps rows to rows. Where it is NaN, they are left out."""
    total, count = np.zeros(1), np.zeros(1)
    for rows in table.chunks():
        weights, terms = table.weights[rows], term(table.values[rows].astype(np.float64))
        if table.gaps:
            count = count - np.einsum("i,ij->j", weights, missing := np.isnan(terms))
            terms = np.where(missing, 0, terms)
        total, count = total + np.einsum("i,ij->j", weights, terms), count + weights.sum()
    return total / np.maximum(count, 1e-300)


def column_means(table: Table) -> np.ndarray:
    if table.sparse:
        return table.weights @ table.values / table.n
    return table.remember("means", lambda: average(table, lambda x: x))


def without_gaps(table: Table, rows: Any = slice(None)) -> np.ndarray:
    """Rows whose gaps hold other values of their column, for code that only needs typical ones."""
    if table.sparse:
        rows = np.arange(table.n_rows)[rows]
        return table.dense(rows[:: len(rows) * table.n_columns // _DENSE_CELLS + 1])
    if not table.gaps:
        return table.values[rows]
    values = np.array(table.values[rows])
    for cells, whole in zip(values.T, table.values.T, strict=True):
        missing = np.isnan(cells)
        donors = whole[~np.isnan(whole)] if missing.all() else cells[~missing]
        cells[missing] = np.random.default_rng(0).choice(donors, missing.sum())
    return values


def _median(columns: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The lower median along the last axis; with whole weights, that of the repeated values."""
    if weights is None:
        return np.sort(columns)[:, (columns.shape[1] - 1) // 2]
    return np.quantile(columns, 0.5, axis=1, weights=weights, method="inverted_cdf")


def common_spread(scales: Scales) -> float:
    """One unit for all columns, for models that depend on their relative sizes."""
    varying = scales.spread[scales.spread > 0]
    return float(np.exp(np.log(varying).mean())) if varying.size else 1.0


def fits_single_precision(table: Table, unit: Any) -> bool:
    """Whether the table is float32, and sums of its squares in these units stay within float32's range."""
    least = float(np.min(unit))
    return table.buffer.dtype == np.float32 and least > 1e-30 and table.largest < min(1e14 * least, 1e30)


def count_distinct(table: Table, enough: int) -> int:
    """The number of distinct rows, or `enough` if there are that many. Reads no more than it must."""
    seen: set[bytes] = set()
    start, step = 0, 2 * enough
    while len(seen) < enough and start < table.n_rows:
        seen.update(np.unique(as_bytes(table.dense(slice(start, start + step)))).tolist())
        start, step = start + step, max(step, min(4 * step, 2**20 // table.n_columns))
    return min(len(seen), enough)


def compacted(table: Table) -> tuple[Table, np.ndarray | None]:
    """The distinct rows, and which of them each row is, if they are far fewer; or else the table itself."""

    def find() -> tuple[Table, np.ndarray] | None:
        seen = table.values[glance(table)]
        if table.covariates is not None:
            seen = np.hstack([seen, table.covariates[glance(table)]])
        return table.distinct_rows() if 2 * len(find_distinct(seen)[0]) <= len(seen) else None

    apart = table.sparse or table.context.groups is not None
    return (None if apart else table.remember("compacted", find)) or (table, None)


def require_distinct_rows(table: Table, k: int) -> None:
    if (distinct := count_distinct(table, k)) < k:
        raise InputError(f"k = {k} is more than the number of distinct rows, {distinct}")


def resolution(table: Table) -> np.ndarray:
    """Each column's smallest gap between distinct values: the step that it was rounded to."""

    def smallest_gap(column: np.ndarray) -> float:
        gaps = np.diff(np.unique(column[~np.isnan(column)]))
        return float(gaps.min()) if gaps.size else 0.0

    return table.remember("resolution", lambda: np.array([smallest_gap(c) for c in table.values.T]))


def signature(table: Table) -> np.ndarray:
    """Numbers that tell data sets apart, in any order of rows: 5 for the whole, then 2 a column."""

    def compute() -> np.ndarray:
        if table.sparse:
            mean = column_means(table)
            deviation = np.sqrt(np.maximum(table.weights @ table.values**2 / table.n - mean**2, 0))
        else:
            mean = average(table, table.numbers)
            deviation = np.sqrt(average(table, lambda x: (table.numbers(x) - mean) ** 2))
        scale = 1 / np.where(deviation > 1e-7 * np.abs(mean) * table.sparse, deviation, np.inf)
        if table.sparse:
            totals = table.values @ scale - mean @ scale
        else:
            parts = (np.nan_to_num(table.numbers(table.values[rows]) - mean) for rows in table.chunks())
            totals = np.concatenate([np.einsum("ij,j->i", part, scale) for part in parts])

        def between(labels: Any) -> float:
            labels = np.zeros(table.n_rows, int) if labels is None else labels[: table.n_rows] + 1
            sums, sizes = (np.bincount(labels, table.weights * term) for term in (np.sin(totals), 1))
            return (sums**2 / (sizes + 1e-300)).sum() + np.count_nonzero(sizes)

        joint = [np.average(np.abs(totals) ** power, weights=table.weights) + 1 for power in (1, 2)]
        whole = [table.n, *joint, between(table.context.groups), between(table.context.known)]
        return np.concatenate([whole, np.column_stack([deviation, np.abs(mean) + deviation]).ravel()])

    return table.remember("signature", compute)
