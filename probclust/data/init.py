"""The `init` argument, as labels or responsibilities."""

from typing import Any

import numpy as np

from probclust.data.sources import in_row_order, is_pandas, numeric_array
from probclust.data.table import Table
from probclust.errors import InputError


def read_init(init: Any, table: Table, k: int) -> np.ndarray:
    """Labels from 0 to k - 1, or rows x k responsibilities, for the rows of `table` that count."""
    init = in_row_order(init, table.index)
    try:
        shape = np.shape(init)
    except ValueError:
        shape = ()
    if shape not in ((table.n_input_rows,), (table.n_input_rows, k)):
        raise InputError(
            f"init must be {table.n_input_rows} labels, {table.n_input_rows} x {k} responsibilities, "
            f"{k} x {table.n_columns} centres or a Fit, but has shape {shape}"
        )
    given = init.to_numpy() if is_pandas(init) else np.asarray(init)
    if table.counted is not None:
        given = given[table.counted]
    return _labels(given, k) if given.ndim == 1 else _responsibilities(numeric_array("init", given), table)


def _labels(given: np.ndarray, k: int) -> np.ndarray:
    if given.dtype.kind in "iu" and given.min() >= 0 and given.max() < k:
        labels = given.astype(np.int32)
        # Nearly always the first rows show every label.
        if np.bincount(labels[: 64 * k], minlength=k).all() or np.bincount(labels, minlength=k).all():
            return labels
    try:
        classes, codes = np.unique(given, return_inverse=True)
    except TypeError:
        raise InputError("init has missing labels, or labels of mixed types") from None
    if any(name is None or name != name for name in classes):
        raise InputError("init has missing labels: every row needs one")
    if len(classes) != k:
        raise InputError(f"init has {len(classes)} different label(s), but k = {k}")
    return codes.astype(np.int32)


def _responsibilities(given: np.ndarray, table: Table) -> np.ndarray:
    totals = given.sum(axis=1, dtype=np.float64)
    if not (fine := (given >= 0).all(axis=1) & (np.abs(totals - 1) < 0.02)).all():
        raise InputError(
            f"init is read as responsibilities, but those of {table.name_row(int(fine.argmin()))} "
            "are not shares that add up to 1"
        )
    if not (used := given.any(axis=0)).all():
        raise InputError(f"init gives cluster {used.argmin()} no responsibility in any row")
    return given / totals[:, None]
