"""The numeric columns of a table, and a fit's shapes, in one or two dimensions."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from pandas.api.types import is_bool_dtype, is_complex_dtype, is_numeric_dtype

from probclust.data.sources import is_pandas, numeric_array
from probclust.errors import InputError
from probclust.plot.shapes import Shapes, shapes_of
from probclust.results.fit import Fit


class View(NamedTuple):
    points: Float[np.ndarray, "rows axes"]
    """NaN where a row has no place."""
    names: list[str]
    shapes: Shapes | None
    filled: int = 0
    """How many rows had gaps filled in."""


def numeric_columns(data: Any, fit: Any, columns: Any) -> pd.DataFrame:
    """The columns to draw."""
    frame = _as_frame(data, fit)
    used = list(fit.columns if isinstance(fit, Fit) else frame.columns)
    wanted = used if columns is None else [columns] if np.ndim(columns) == 0 else list(columns)
    if absent := [name for name in wanted if name not in frame.columns]:
        raise InputError(f"the data has no column {absent[0]!r}")
    if len(frame[wanted].columns) > len(set(wanted)):
        raise InputError("a column to draw occurs more than once: rename or drop the copies")
    kinds = frame.head(1000).infer_objects().dtypes.to_dict()
    numeric = {name for name, kind in kinds.items() if is_numeric_dtype(kind) and not is_complex_dtype(kind)}
    if columns is not None and (other := [name for name in wanted if name not in numeric]):
        raise InputError(f"column {other[0]!r} is not numeric, so it cannot be an axis")
    if not numeric.intersection(wanted):
        raise InputError("there is no numeric column to draw")
    wanted = [name for name in wanted if name in numeric]
    if columns is None:  # numbers that stand for levels are axes only for want of others
        levels = fit.levels if isinstance(fit, Fit) else {}
        words = not numeric.issuperset(used)
        coded = {name for name in wanted if name in levels or (words and is_bool_dtype(kinds[name]))}
        wanted = [name for name in wanted if name not in coded] or wanted
    return frame[wanted]


def _as_frame(data: Any, fit: Any) -> pd.DataFrame:
    if not is_pandas(data):
        array = numeric_array("data", data)
        if array.ndim not in (1, 2):
            raise InputError(f"data must be rows x columns, but has shape {array.shape}")
        data = pd.DataFrame(array, copy=False)
        if isinstance(fit, Fit) and data.shape[1] == len(fit.columns):
            data.columns = list(fit.columns)
    return pd.DataFrame(data)


def view_of(frame: pd.DataFrame, codes: np.ndarray, fit: Any) -> View:
    """One or two columns as they are; more as their first two principal components."""
    values = frame.to_numpy(np.float64, na_value=np.nan, copy=True)
    values[np.isinf(values)] = np.nan
    shapes = shapes_of(fit, list(frame.columns))
    if values.shape[1] <= 2:
        names = [f"column {name}" if isinstance(name, int) else str(name) for name in frame.columns]
        return View(values, names, shapes)
    gaps, table = np.isnan(values), pd.DataFrame(values)
    typical = table.groupby(codes).transform("mean").fillna(table.mean()).fillna(0).to_numpy()
    values = np.where(gaps, typical, values)
    centre = values.mean(axis=0)
    # In units of the spread within clusters no column's units matter. Units of the total spread would also
    # shrink the very columns that tell the clusters apart.
    total = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
    spread = np.maximum((values - typical).std(axis=0), total / 10)
    _, lengths, directions = np.linalg.svd((values - centre) / spread, full_matrices=False)
    if len(lengths) < 2 or not lengths.any():
        raise InputError("there are no two different rows to draw")
    directions = directions[:2] * np.sign(directions[[0, 1], np.abs(directions[:2]).argmax(axis=1)])[:, None]
    onto, shares = (directions / spread).T, lengths**2 / (lengths**2).sum()
    blank = gaps.all(axis=1)
    return View(
        np.where(blank[:, None], np.nan, (values - centre) @ onto),
        [f"principal component {axis + 1} ({shares[axis]:.0%} of scaled variance)" for axis in (0, 1)],
        shapes and shapes.projected(centre, onto),
        int((gaps.any(axis=1) & ~blank).sum()),
    )
