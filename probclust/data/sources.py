"""Arrays and data frames of any library, seen as rows of numbers with names."""

import sys
from collections import Counter
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from probclust.data.codings import Coding, coding_of, encode, plain
from probclust.errors import InputError

_NUMERIC_KINDS = "biuf"


@dataclass(frozen=True)
class Source:
    """The user's data before it is copied. Only frames have an `index`."""

    cells: Any
    """A matrix, dense or sparse, or a list of its columns."""
    shape: tuple[int, int]
    names: tuple[Hashable, ...] | None = None
    index: Any = None
    flat: bool = False
    codings: Mapping[Hashable, Coding] = field(default_factory=dict)
    rounded: bool = False
    """Whether to hold it as float32, whatever its type and size."""

    @property
    def sparse(self) -> bool:
        return hasattr(self.cells, "toarray")

    @property
    def single_precision(self) -> bool:
        parts = self.cells if isinstance(self.cells, list) else [self.cells]
        return all(part.dtype.kind == "f" and part.dtype.itemsize <= 4 for part in parts)

    def copy_rows(self, rows: slice, out: np.ndarray) -> None:
        if isinstance(self.cells, list):
            for position, column in enumerate(self.cells):
                out[:, position] = column[rows]
        else:
            out[:] = self.cells[rows]


def describe_row(index: Any, position: int) -> str:
    """A row as the user knows it: by the frame's index, or by position."""
    if index is None:
        return f"row {position}"
    return f"{index.name or 'row'} {index[position : position + 1].tolist()[0]!r}"


def is_pandas(data: Any) -> bool:
    pandas = sys.modules.get("pandas")  # nobody can hold a frame without having imported pandas
    return pandas is not None and isinstance(data, pandas.DataFrame | pandas.Series)


def open_source(data: Any, wanted: Sequence[Hashable] | None = None) -> Source:
    """View `data` as numbers and codes. From a frame, take only the columns `wanted`, in that order."""
    if isinstance(data, Source):
        return data
    if hasattr(data, "to_pandas"):
        data = data.to_pandas()
    elif isinstance(data, dict):
        raise InputError("data must be an array or a data frame, not a dict: use pandas.DataFrame(data)")
    source = _open_frame(data, wanted) if is_pandas(data) else _open_array(data)
    if source.shape[1] == 0:
        raise InputError(f"the data has no columns (shape {source.shape})")
    return replace(source, flat=source.shape[1] == 1 and np.ndim(data) == 1)


def _open_frame(frame: Any, wanted: Sequence[Hashable] | None) -> Source:
    if frame.ndim == 1 and wanted is not None and len(wanted) > 1:
        frame = frame.to_frame().T.infer_objects()  # one row, as from `frame.iloc[i]`
    elif frame.ndim == 1:
        unnamed_for = wanted[0] if wanted is not None and frame.name is None else frame.name
        frame = frame.to_frame(0 if unnamed_for is None else unnamed_for)
    counts, own_name = Counter(map(plain, frame.columns)), {plain(name): name for name in frame.columns}
    names = tuple(own_name.values() if wanted is None else wanted)
    require_columns([plain(name) for name in names], counts)
    if repeated := [name for name in names if counts[plain(name)] > 1]:
        raise InputError(f"the data has {name_columns(repeated)} more than once: rename or drop the copies")
    read = {name: _cells_of(frame[own_name[plain(name)]]) for name in names}
    codings = {name: coding for name, (_, coding) in read.items() if coding is not None}
    cells = [cells for cells, _ in read.values()]
    return Source(cells, (len(frame), len(names)), names, frame.index, codings=codings)


def require_in(source: str, names: Sequence[Hashable], present: Container[Hashable], why: str = "") -> None:
    if absent := [name for name in names if name not in present]:
        raise InputError(f"{source} lacks {name_columns(absent)}{why}")


def require_columns(names: Sequence[Hashable], present: Container[Hashable]) -> None:
    require_in("the data", names, present, ", which the model was fitted on")


def _cells_of(series: Any) -> tuple[np.ndarray, Coding | None]:
    from pandas.api.types import infer_dtype

    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":
        return series.to_numpy(), None
    inferred = infer_dtype(series)
    if inferred not in ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"):
        return encode(series, inferred)
    coding = coding_of("boolean", [False, True]) if inferred == "boolean" else None
    return series.to_numpy(np.float64, na_value=np.nan), coding


def _open_array(data: Any) -> Source:
    if hasattr(data, "toarray"):
        if data.ndim != 2 or data.dtype.kind not in _NUMERIC_KINDS:
            raise InputError(f"data must be rows x columns of real numbers, not {data.shape} of {data.dtype}")
        return Source(data, data.shape)
    try:
        array = numeric_array("data", data)
    except InputError:
        array = np.array(data, object)
        if array.ndim not in (1, 2) or not any(isinstance(cell, str) for cell in array.flat):
            raise
        import pandas as pd

        return replace(_open_frame(pd.DataFrame(array).infer_objects(), None), index=None)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2:
        raise InputError(f"data must be rows x columns, but has shape {array.shape}")
    return Source(array, (len(array), array.shape[1]))


def numeric_array(name: str, data: Any) -> np.ndarray:
    """`data` as a NumPy array of real numbers, NaN where masked or None."""
    try:
        array = np.asarray(data)
        if array.dtype.kind in "OV":  # Python numbers; JAX's bfloat16
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if array.dtype.kind not in _NUMERIC_KINDS:
        found = "text" if array.dtype.kind in "UST" else array.dtype
        raise InputError(f"{name} must hold real numbers, not {found}")
    return np.where(data.mask, np.nan, array) if isinstance(data, np.ma.MaskedArray) else array


def in_row_order(values: Any, index: Any) -> Any:
    """Per-row `values`, reordered if they are pandas and carry the data's index in another order."""
    if index is None or not is_pandas(values) or values.index.equals(index):
        return values
    same_labels = len(values) == len(index) and index.is_unique and index.isin(values.index).all()
    return values.reindex(index) if same_labels else values


def name_columns(names: Sequence[Hashable]) -> str:
    return ("column " if len(names) == 1 else "columns ") + ", ".join(map(repr, names))
