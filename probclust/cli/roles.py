"""Recognises what files hold besides data: earlier results, class labels, codes and totals."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from probclust.cli.numerals import matches
from probclust.cli.table import Table, is_text
from probclust.data.codings import Coding
from probclust.data.roles import ENOUGH_ROWS, reason_to_set_aside
from probclust.errors import InputError

RESULT = re.compile(r"(?:label|p_\d+|entropy|log_density)(_\d+)?")
TOTAL = r"(?i)^\s*(?:(?:grand )?totals?|sum|summe|gesamt|mean|average|median)\s*:?\s*$"
SUBTOTAL = r"(?i)^\s*sub-?total\b"
FOOTER_ROWS = 3
SERIAL_DAYS = 36_526, 51_136  # the years 2000 to 2039, as a spreadsheet counts days


def reason_not_to_use(table: Table, column: int, cells: np.ndarray, coding: Coding | None) -> str | None:
    """For a column of numbers, or of codes with their `coding`."""
    name = table.cells.column_names[column].strip()
    if _is_earlier_result(name, table.names):
        return "the result of an earlier run"
    places = table.places[np.isfinite(cells)] if table.total else None
    cells = cells[np.isfinite(cells)]
    # A first column without a name is an index, and this is what pandas calls it.
    if reason := reason_to_set_aside(name or ("" if column else "Unnamed: 0"), cells, coding, places):
        return reason
    if coding is not None and _is_unsplit(table):
        return "lines that were not split"
    if (cells != cells.round()).any():
        return None
    if name.lower() == "label":
        return "class labels"
    return "codes with leading zeros" if coding is None and has_leading_zeros(table, column) else None


def has_leading_zeros(table: Table, column: int) -> bool:
    cells = table.cells.column(column)
    return is_text(cells) and bool(matches(cells.cast(pa.string()), r"^\s*0\d+\s*$").any())


def may_be_dates(values: np.ndarray) -> bool:
    """Dates that lost their format in a spreadsheet. They could as well be salaries."""
    values = values[~np.isnan(values)]
    first, last = SERIAL_DAYS
    return bool(((values >= first) & (values < last) & (values == values.round())).all())


def _is_unsplit(table: Table) -> bool:
    """Whether the only column has some sign in its name and in every cell, as it would a separator."""
    if len(table.names) > 1 or table.separator is None:
        return False
    signs = set(re.findall(r"\W", table.names[0]))
    return any(matches(table.cells.column(0), re.escape(sign)).all() for sign in signs if sign.isascii())


def _is_earlier_result(name: str, names: Collection[str]) -> bool:
    match = RESULT.fullmatch(name)
    return match is not None and all(stem + (match[1] or "") in names for stem in ("label", "p_0", "entropy"))


def refuse_totals(table: Table, values: np.ndarray, filled: np.ndarray, known: Collection[int]) -> None:
    """A row of totals is a far outlier that would claim a cluster of its own.

    `values` are the numeric columns in use, and `filled` the rows with a value in any column in use.
    The `known` columns hold only a model's levels, so that 'average' there marks nothing.
    """
    if found := _labelled_total(table, filled, known) or _summed_total(values, filled):
        row, sign = found
        place = table.places[row]
        raise InputError(
            f"{table.place_name} {place} looks like a summary of other rows: {sign}. "
            f"Leave it out with --skip {place}, or pass --keep-totals if it is data"
        )


def _labelled_total(table: Table, filled: np.ndarray, known: Collection[int]) -> tuple[int, str] | None:
    edges = {*filled[:1], *filled[-FOOTER_ROWS:]}
    for column, cells in enumerate(table.cells.columns):
        if column in known or not is_text(cells):
            continue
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
