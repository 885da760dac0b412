"""Writes the input's rows and the results to CSV, TSV or Parquet, all or nothing."""

from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as compute
import pyarrow.parquet as parquet

from probclust.cli.numerals import Numerals, matches
from probclust.cli.reading import PARQUET_SUFFIXES
from probclust.cli.table import Table
from probclust.errors import InputError
from probclust.files import draft_of, replacing

BATCH_CELLS = 500_000
FORMULA_START = r"^[\s\p{Z}]*[=+\-@＝＋－＠]|^[\t\r]"


def check_destination(option: str, path: Path, *others: Path | None) -> None:
    """Fails now for what would otherwise fail after the fit. The `others` are files that the run also uses."""
    if option == "--out" and path.suffix.lower() not in (".csv", ".tsv", *PARQUET_SUFFIXES):
        raise InputError(f"--out {path}: the name must end in .csv, .tsv or .parquet")
    for other in filter(None, others):
        if path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve():
            raise InputError(f"{option} {path} is the input file or another output. Choose another name")
    with draft_of(path) as draft:
        draft.touch()


def free_names(names: list[str], taken: list[str]) -> list[str]:
    """The names of the results, all with one suffix if the input already has any of them."""
    suffixes = chain([""], (f"_{number}" for number in count(2)))
    renamings = ([name + suffix for name in names] for suffix in suffixes)
    return next(renamed for renamed in renamings if set(renamed).isdisjoint(taken))


def write_results(
    path: Path, table: Table, results: pd.DataFrame, decimal: str = ".", encoding: str = "utf-8"
) -> None:
    added = list(results.columns)
    columns = [pa.array(results[name].to_numpy()) for name in results.columns]
    suffix = path.suffix.lower()
    try:
        with replacing(path) as draft:
            if suffix in PARQUET_SUFFIXES:
                _write_parquet(draft, table, added, columns)
            else:
                separator = "\t" if suffix == ".tsv" else ";" if table.separator == ";" else ","
                with draft.open("w", encoding=encoding, newline="") as file:
                    _write_text(file, table, added, columns, separator, decimal)
    except (UnicodeError, pa.ArrowException) as error:
        raise InputError(f"cannot write {path}: {error}") from None


def _write_parquet(path: Path, table: Table, added: list[str], columns: list[pa.Array]) -> None:
    cells = table.cells
    if len(set(cells.column_names)) < cells.num_columns:
        cells = cells.rename_columns(table.names)  # readers refuse repeated names
    for name, column in zip(added, columns, strict=True):
        cells = cells.append_column(name, column)
    with path.open("wb") as file:
        parquet.write_table(cells, file)


def _write_text(
    file: TextIO, table: Table, added: list[str], columns: list[pa.Array], separator: str, decimal: str
) -> None:
    header = _escape(pa.chunked_array([[*table.cells.column_names, *added]]), separator)
    file.write(separator.join(header.to_pylist()) + "\n")
    step = max(BATCH_CELLS // len(header), 1)
    for start in range(0, table.cells.num_rows, step):
        own = [_as_text(cells) for cells in table.cells.slice(start, step).columns]
        results = [_as_text(pa.chunked_array([column.slice(start, step)])) for column in columns]
        results = [compute.replace_substring(text, ".", decimal) for text in results]
        lines = compute.binary_join_element_wise(
            *(_escape(text, separator) for text in own + results), separator
        )
        file.write("\n".join(lines.to_pylist()) + "\n")


def _as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    # Arrow has no text for lists or raw bytes, and drops the unit of a duration.
    if not pa.types.is_duration(cells.type):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return cells.cast(pa.string()).fill_null("")
    return pa.chunked_array([["" if cell is None else str(cell) for cell in cells.to_pylist()]])


def _escape(text: pa.ChunkedArray, separator: str) -> pa.ChunkedArray:
    """Puts an apostrophe before what a spreadsheet would run, then quotes cells where CSV needs it."""
    join = compute.binary_join_element_wise
    risky = matches(text, FORMULA_START)
    if risky.any():
        # To a spreadsheet, -inf is a formula.
        risky = risky & ~(Numerals.scan(text).is_number & matches(text, r"\d"))
        text = compute.if_else(pa.array(risky), join("'", text, ""), text)
    # Spreadsheets may also split on semicolons and tabs, whatever the file's own separator.
    needs_quotes = matches(text, f'[{separator}";\t\r\n]')
    if needs_quotes.any():
        quoted = join('"', compute.replace_substring(text, '"', '""'), '"', "")
        text = compute.if_else(pa.array(needs_quotes), quoted, text)
    return text
