"""Labels of any type, as numbers from 0."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from probclust.data.sources import describe_row, in_row_order, is_pandas
from probclust.errors import InputError
from probclust.results.fit import Fit

NOISE = -1


class Labels(NamedTuple):
    codes: Int[np.ndarray, " rows"]
    """Positions in `names`, or `NOISE`."""
    names: pd.Index
    """The distinct labels, sorted if they can be."""
    shape: tuple[int, ...]
    """Of the input: an image has a label for each pixel."""

    @property
    def k(self) -> int:
        return len(self.names)

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes[self.codes != NOISE], minlength=self.k)


def index_of(values: Any) -> Any:
    return values._table.index if isinstance(values, Fit) else values.index if is_pandas(values) else None


def read_labels(labels: Any, name: str = "labels", noise: Hashable = None, index: Any = None) -> Labels:
    """A pandas series that holds `index` in another order is aligned to it."""
    if isinstance(labels, Fit):
        labels = labels.labels if (own := index_of(labels)) is None else pd.Series(labels.labels, own)
    values = _as_array(in_row_order(labels, index), name)
    try:
        codes, names = pd.factorize(values.ravel() if isinstance(values, np.ndarray) else values)
    except TypeError as error:
        raise InputError(f"{name} must hold one hashable value for each row: {error}") from None
    if (codes < 0).any():
        raise InputError(f"{name} is missing in {describe_row(index_of(values), int(codes.argmin()))}")
    names = pd.Index(names, tupleize_cols=False)
    order = np.arange(len(names))
    with suppress(TypeError):  # labels of mixed types stay in order of appearance
        order = names.argsort()
    if noise is not None:
        order = order[[label != noise for label in names[order].tolist()]]
    if not len(order):
        raise InputError(f"every row of {name} is noise ({noise!r})")
    renumbered = np.full(len(names), NOISE)
    renumbered[order] = np.arange(len(order))
    return Labels(renumbered[codes], names[order], values.shape)


def read_row_labels(labels: Any, n_rows: int | None, noise: Hashable, index: Any) -> Labels:
    """Labels that go with the rows of a table, if their number is known."""
    read = read_labels(labels, noise=noise, index=index)
    if n_rows is not None and len(read.codes) != n_rows:
        raise InputError(f"labels has {len(read.codes)} values, but the data has {n_rows} rows")
    return read


def _as_array(labels: Any, name: str) -> Any:
    if hasattr(labels, "to_pandas"):
        labels = labels.to_pandas()
    if isinstance(labels, pd.DataFrame):
        if labels.shape[1] != 1:
            raise InputError(f"{name} must be one column, but is a frame of {labels.shape[1]}")
        labels = labels.iloc[:, 0]
    if isinstance(labels, list | tuple | range):
        # NumPy would turn 1 and "1" into one label, and tuples into a second axis.
        labels = pd.Series(labels, dtype=object).infer_objects()
    elif isinstance(labels, np.ma.MaskedArray):
        labels = np.where(np.ma.getmaskarray(labels), np.array(None), labels.data)
    elif not isinstance(labels, pd.Series | pd.Categorical):
        if not np.ndim(labels):
            raise InputError(f"{name} must be a Fit or a label for each row, not a {type(labels).__name__}")
        labels = np.asarray(labels)
    if not labels.size:
        raise InputError(f"{name} is empty")
    if labels.ndim > 1 and labels.shape[1:] != (1,) and labels.dtype.kind == "f" and (labels % 1 > 0).any():
        raise InputError(f"{name} has shape {labels.shape} and holds fractions: give one label for each row")
    return labels[:, 0] if labels.shape[1:] == (1,) else labels
