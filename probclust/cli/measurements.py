"""Chooses a table's numeric columns and turns them into floats."""

from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pandas as pd
import pyarrow as pa

from probclust.cli.numerals import MARK_NAMES, OTHER_MARK, Numerals
from probclust.cli.options import ReadOptions
from probclust.cli.roles import non_measurement_reason, refuse_totals
from probclust.cli.table import Table, excerpt, is_text, list_places
from probclust.errors import InputError

LISTED_COLUMNS = 20


@dataclass(frozen=True)
class Measurements:
    frame: pd.DataFrame  # floats, NaN where empty, indexed by each row's place in the file
    not_used: dict[str, str]  # column name to reason
    decimal: str  # the file's decimal mark, for numbers that are written next to its own
    notes: tuple[str, ...]


def extract_measurements(table: Table, options: ReadOptions) -> Measurements:
    scans = {
        column: Numerals.scan(cells, options.missing)
        for column, cells in enumerate(table.cells.columns)
        if is_text(cells)
    }
    chosen, not_used = _choose_columns(table, scans, options.columns)
    file_marks = {
        mark for scan in scans.values() if scan.mostly_numbers for mark in OTHER_MARK if scan.evidence(mark)
    }
    notes: list[str] = []
    comma_columns = []
    values = np.empty((len(table.places), len(chosen)), order="F")
    for position, column in enumerate(chosen):
        if column not in scans:
            values[:, position] = _typed_values(table.cells.column(column))
            continue
        scan = scans[column]
        _refuse_words(table, column, scan)
        mark = options.decimal or _decimal_mark(table, column, scan, file_marks, notes)
        _refuse_other_mark(table, column, scan, mark)
        values[:, position] = scan.values(mark)
        if mark == "," and scan.holds(",").any():
            comma_columns.append(table.names[column])

    if not options.keep_totals:
        refuse_totals(table, values)
    if comma_columns:
        notes.append(f"Read with a decimal comma: {', '.join(comma_columns)}.")
    if len(empty := table.places[np.isnan(values).all(axis=1)]):
        notes.append(f"Kept without any value in the columns used: {list_places(table.place_name, empty)}.")
    index = pd.Index(table.places, name=table.place_name)
    frame = pd.DataFrame(values, index=index, columns=[table.names[column] for column in chosen], copy=False)
    return Measurements(frame, not_used, options.decimal or ("," if comma_columns else "."), tuple(notes))


def _choose_columns(
    table: Table, scans: dict[int, Numerals], requested: tuple[str, ...] | None
) -> tuple[list[int], dict[str, str]]:
    if requested:
        chosen = [_find_column(table, name) for name in requested]
        for column in chosen:
            if reason := _non_numeric_reason(table, column, scans.get(column)):
                raise InputError(f"--columns: {table.names[column]!r} is not numeric ({reason})")
        return chosen, {name: "not in --columns" for name in table.names if name not in requested}

    chosen, not_used = [], {}
    for column, name in enumerate(table.names):
        if reason := _reason_not_to_use(table, column, scans.get(column)):
            not_used[name] = reason
        else:
            chosen.append(column)
    if not chosen:
        found = _shorten([f"{excerpt(name)} ({reason})" for name, reason in not_used.items()])
        unsplit = len(table.names) == 1 and table.separator
        advice = "If the cells were not split, pass --separator" if unsplit else "Name some with --columns"
        raise InputError(f"no column holds measurements: {found}. {advice}")
    return chosen, not_used


def _find_column(table: Table, name: str) -> int:
    if name in table.names:
        return table.names.index(name)
    close = get_close_matches(name, table.names, n=1)
    listed = _shorten([repr(other) for other in table.names])
    advice = f"Did you mean {close[0]!r}?" if close else f"The columns are {listed}"
    raise InputError(f"--columns: there is no column {name!r}. {advice}")


def _shorten(items: list[str]) -> str:
    return ", ".join(items[:LISTED_COLUMNS]) + (", ..." if len(items) > LISTED_COLUMNS else "")


def _reason_not_to_use(table: Table, column: int, scan: Numerals | None) -> str | None:
    if reason := _non_numeric_reason(table, column, scan):
        return reason
    if scan is None:
        return non_measurement_reason(table, column, _typed_values(table.cells.column(column)))
    return non_measurement_reason(table, column, scan.values(max(OTHER_MARK, key=scan.evidence)))


def _non_numeric_reason(table: Table, column: int, scan: Numerals | None) -> str | None:
    cells = table.cells.column(column)
    if scan is None:
        kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        if not any(is_kind(cells.type) for is_kind in kinds):
            return f"of type {cells.type}"
        return "empty" if np.isnan(_typed_values(cells)).all() else None
    if scan.empty.all():
        return "empty"
    if scan.mostly_numbers:
        return None
    example = excerpt(cells[int(scan.is_word.argmax())].as_py().strip(), limit=20)
    return f"{'mostly text' if scan.is_number.any() else 'text'}, such as {example}"


def _typed_values(cells: pa.ChunkedArray) -> np.ndarray:
    return cells.cast(pa.float64(), safe=False).to_numpy()


def _refuse_words(table: Table, column: int, scan: Numerals) -> None:
    words = np.flatnonzero(scan.is_word)
    if len(words):
        others = (
            f" (nor on {list_places(table.place_name, table.places[words[1:]])})" if words[1:].size else ""
        )
        raise InputError(
            f"{table.describe_cell(int(words[0]), column)} is not a number{others}. "
            "Correct it, or pass --missing, --skip or --columns"
        )


def _refuse_other_mark(table: Table, column: int, scan: Numerals, mark: str) -> None:
    misfits = scan.is_number & ~scan.fits[mark]
    if misfits.any():
        raise InputError(
            f"{table.describe_cell(int(misfits.argmax()), column)} is not a number with a decimal "
            f"{MARK_NAMES[mark]}, as the column is read. Correct it, or set --decimal"
        )


def _decimal_mark(table: Table, column: int, scan: Numerals, file_marks: set[str], notes: list[str]) -> str:
    """The column's own cells decide, then the rest of the file. Alone, 1,234 may be read either way."""
    mark = max(OTHER_MARK, key=scan.evidence)
    has_comma = scan.holds(",")
    ambiguous = has_comma | scan.holds(".")
    if scan.evidence(mark) or not ambiguous.any():
        return mark
    cell = table.describe_cell(int(ambiguous.argmax()), column)
    if len(file_marks) == 1:
        (mark,) = file_marks
        if scan.holds(OTHER_MARK[mark]).any():
            notes.append(f"Read as thousands, as other columns have a decimal {MARK_NAMES[mark]}: {cell}.")
        return mark
    # Semicolons come from the countries that write a thousand as 1.000.
    if has_comma.any() or file_marks or table.separator == ";":
        raise InputError(f"{cell} may have decimals or thousands. Pass --decimal . or --decimal ,")
    notes.append(f"Read with a decimal point (pass --decimal , if these are thousands): {cell}.")
    return "."
