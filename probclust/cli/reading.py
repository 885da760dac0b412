"""Opens a CSV, TSV or Parquet file as a table."""

import codecs
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

from probclust.cli.delimited import read_delimited
from probclust.cli.options import ReadOptions
from probclust.cli.table import Table, list_places
from probclust.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".pq")
UNREAD_SUFFIXES = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods", ".numbers"), "a workbook. Save the sheet as CSV"),
    **dict.fromkeys((".gz", ".bz2", ".xz", ".zst", ".zip"), "compressed. Unpack it first"),
}

TextParser = Callable[[Iterator[str], ReadOptions], Table]


def read_table(path: Path, options: ReadOptions, parse: TextParser = read_delimited) -> Table:
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        raise InputError(f"{path} is {UNREAD_SUFFIXES[suffix]}")
    table = _read_parquet(path, options) if suffix in PARQUET_SUFFIXES else _read_text(path, options, parse)
    if not len(table.places):
        raise InputError(f"{path} has no rows of data")
    return table


def _read_text(path: Path, options: ReadOptions, parse: TextParser) -> Table:
    encoding = "utf-8-sig" if codecs.lookup(options.encoding).name == "utf-8" else options.encoding
    try:
        with path.open(encoding=encoding, newline="") as lines:
            return parse(lines, options)
    except UnicodeError:
        raise InputError(
            f"{path} is not {options.encoding} text. Name its encoding, such as --encoding cp1252 "
            "(Excel's CSV on Windows) or --encoding utf-16 (Excel's Unicode text)"
        ) from None


def _read_parquet(path: Path, options: ReadOptions) -> Table:
    # Given a name, pyarrow would also accept a URL or a folder.
    with path.open("rb") as file:
        try:
            cells = parquet.ParquetFile(file).read()
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} cannot be read as Parquet: {error}") from None
    places = np.arange(1, cells.num_rows + 1)
    if not options.skip:
        return Table(cells, places, None)
    skipped = np.array([options.skips(place) for place in range(1, cells.num_rows + 1)], dtype=bool)
    notes = (f"Left out {list_places('row', places[skipped])}, as asked.",) if skipped.any() else ()
    return Table(cells.filter(pa.array(~skipped)), places[~skipped], None, notes)
