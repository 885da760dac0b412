"""Columns whose cells are held as codes: positions in a list of levels, and NaN where missing."""

from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import numpy as np

Kind = Literal["boolean", "number", "text", "category", "date", "other"]
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("string", "mixed", "mixed-integer", "bytes"), "text"),
    **dict.fromkeys(("datetime64", "datetime", "date", "time", "period"), "date"),
    "categorical": "category",
    "interval": "category",
}
_SORTED_UP_TO = 10_000  # levels; more are identifiers, which nothing is fitted to


class Coding(NamedTuple):
    kind: Kind
    levels: Any
    """A pandas series."""

    @property
    def labels(self) -> list[Any]:
        return [plain(level) for level in self.levels.tolist()]

    def decode(self, codes: np.ndarray) -> Any:
        return self.levels.reindex(np.nan_to_num(codes, nan=-1).astype(np.int64)).array


def coding_of(kind: Kind, levels: Any) -> Coding:
    import pandas as pd

    return Coding(kind, pd.Series(levels))


def plain(value: Any) -> Hashable:
    """A level or a name as JSON can hold it. Levels are matched in this form."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return value if value is None or isinstance(value, str | int | float) else str(value)


def encode(series: Any, inferred: str) -> tuple[np.ndarray, Coding]:
    """The codes of a series that does not hold numbers. Blank text is missing."""
    import pandas as pd

    kind = _KINDS.get(inferred, "other")
    try:
        codes, levels = pd.factorize(series)
    except (TypeError, NotImplementedError):  # lists and the like
        return np.where(series.isna(), np.nan, np.arange(len(series))), coding_of("other", series.array)
    order = np.arange(len(levels))
    if len(levels) <= _SORTED_UP_TO:
        order = np.asarray(levels.astype(str).argsort() if inferred.startswith("mixed") else levels.argsort())
        order = order[[not (isinstance(level, str) and not level.strip()) for level in levels[order]]]
    renumbered = np.full(len(levels) + 1, np.nan)
    renumbered[order] = np.arange(len(order))
    return renumbered[codes], coding_of(kind, levels[order])


def distinct(cells: np.ndarray) -> np.ndarray:
    """In rising order, without NaN."""
    import pandas as pd

    present = np.sort(pd.unique(cells))
    return present[~np.isnan(present)]


def coding_for(present: np.ndarray, coding: Coding | None) -> Coding:
    """One with a level for each of the distinct cells of a column, which may be coded already."""
    if coding is not None:
        return coding_of(coding.kind, coding.decode(present))
    whole = (present == present.round()).all() and np.abs(present).max(initial=0) < 2**53
    return coding_of("number", present.astype(np.int64 if whole else np.float64))


def positions_in(levels: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Each cell's position among the sorted `levels`, or NaN."""
    if not len(levels):
        return np.full(cells.shape, np.nan)
    positions = np.minimum(np.searchsorted(levels, cells), len(levels) - 1)
    return np.where(levels[positions] == cells, positions, np.nan)
