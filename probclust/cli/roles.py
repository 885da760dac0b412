"""Recognises numbers that are not measurements: identifiers, earlier results and totals."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from probclust.cli.numerals import matches
from probclust.cli.table import Table, is_text
from probclust.errors import InputError

# The names that pandas and R give to an index that had none.
UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__")
IDENTIFIER = re.compile(r"(?i:(.*[ _.-])?id|id[ _.-].*|idx|row[ _.]?(id|names?|number)?|#)|.*[a-z]I[dD]")
RESULT = re.compile(r"(?:label|p_\d+|entropy)(_\d+)?")
TOTAL = r"(?i)^\s*(?:(?:grand )?totals?|sum|summe|gesamt|mean|average|median)\s*:?\s*$"
SUBTOTAL = r"(?i)^\s*sub-?total\b"
# In fewer rows, a count or a sum turns up by chance.
ENOUGH_ROWS = 6
FOOTER_ROWS = 3


def non_measurement_reason(table: Table, column: int, values: np.ndarray) -> str | None:
    name = table.cells.column_names[column].strip()
    if _is_earlier_result(name, table.names):
        return "the result of an earlier run"
    values = values[np.isfinite(values)]
    if not len(values) or (values != np.round(values)).any():
        return None
    if name.lower() == "label":
        return "class labels"
    if name.lower() == "date":
        return "a date, by its name"
    if IDENTIFIER.fullmatch(name):
        return "an identifier, by its name"
    if UNNAMED.fullmatch(name) and (name or column == 0):
        return "an unnamed index"
    is_compact = len(values) >= ENOUGH_ROWS and np.ptp(values) == len(values) - 1
    if is_compact and len(np.unique(values)) == len(values):
        return "counts the rows"
    cells = table.cells.column(column)
    if is_text(cells) and matches(cells.cast(pa.string()), r"^\s*0\d+\s*$").any():
        return "codes with leading zeros"
    return None


def _is_earlier_result(name: str, names: Collection[str]) -> bool:
    match = RESULT.fullmatch(name)
    return match is not None and all(stem + (match[1] or "") in names for stem in ("label", "p_0", "entropy"))


def refuse_totals(table: Table, values: np.ndarray) -> None:
    """A row of totals is a far outlier that would claim a cluster of its own."""
    filled = np.flatnonzero(~np.isnan(values).all(axis=1))
    if found := _labelled_total(table, filled) or _summed_total(values, filled):
        row, sign = found
        place = table.places[row]
        raise InputError(
            f"{table.place_name} {place} looks like a summary of other rows: {sign}. "
            f"Leave it out with --skip {place}, or pass --keep-totals if it is data"
        )


def _labelled_total(table: Table, filled: np.ndarray) -> tuple[int, str] | None:
    edges = {*filled[:1], *filled[-FOOTER_ROWS:]}
    for cells in filter(is_text, table.cells.columns):
        text = cells.cast(pa.string())
        totals = np.flatnonzero(matches(text, TOTAL))
        # A word that also occurs among the other rows, such as a rating of 'average', is a category.
        rows = totals if edges.issuperset(totals) else totals[:0]
        rows = np.intersect1d(np.union1d(rows, np.flatnonzero(matches(text, SUBTOTAL))), filled)
        if len(rows):
            return int(rows[0]), f"it is marked {text[int(rows[0])].as_py().strip()!r}"
    return None


def _summed_total(values: np.ndarray, filled: np.ndarray) -> tuple[int, str] | None:
    if len(filled) < ENOUGH_ROWS:
        return None
    last = int(filled[-1])
    given = np.isfinite(values[last])
    total, above = values[last, given], values[:last, given]
    with np.errstate(all="ignore"):
        # The tolerance allows for cells that were rounded when saved.
        adds_up = np.allclose(np.nansum(above, axis=0), total, rtol=1e-3, atol=0)
    stands_out = (np.abs(total) > np.fmax.reduce(np.abs(above), axis=0)).any()
    return (last, "it holds the sums of the rows above") if adds_up and stands_out else None
