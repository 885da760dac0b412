"""Opens a CSV, TSV or Parquet file as a table."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

from probclust.cli.delimited import delimited_parts, read_delimited
from probclust.cli.options import ReadOptions
from probclust.cli.table import Table, list_places
from probclust.errors import InputError
from probclust.runtime import pipelined

Result = TypeVar("Result")

PARQUET_SUFFIXES = (".parquet", ".pq")
UNREAD_SUFFIXES = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods", ".numbers"), "a workbook. Save the sheet as CSV"),
    **dict.fromkeys((".gz", ".bz2", ".xz", ".zst", ".zip"), "compressed. Unpack it first"),
}
_LARGE_BYTES = 2**28
_PART_CELLS = 2**21
MOST_THREADS = 2
"""For work on parts. Each holds one, and more would only wait for the reader."""

TextParser = Callable[[Iterator[str], ReadOptions], Table]


def read_table(path: Path, options: ReadOptions, parse: TextParser = read_delimited) -> Table:
    if _is_parquet(path):
        return _with_rows(reduce(Table.followed_by, _parquet_parts(path, options)), path)
    with _lines_of(path, options) as lines:
        return _with_rows(parse(lines, options), path)


def read_parts(path: Path, options: ReadOptions) -> Iterator[Table]:
    """The last two come as one, since a few rows say too little about how numbers are written."""
    held: list[Table] = []
    for part in _parquet_parts(path, options) if _is_parquet(path) else _text_parts(path, options):
        held = (
            [held[0].followed_by(held[1]), part]
            if len(held) == 2 and not len(held[0].places)
            else [*held, part]
        )
        if len(held) > 2:
            yield held.pop(0)
    yield _with_rows(reduce(Table.followed_by, held), path)


def map_parts(function: Callable[[Table], Result], path: Path, options: ReadOptions) -> Iterator[Result]:
    """In order, while the next ones are read."""
    return pipelined(function, read_parts(path, options), most=MOST_THREADS)


def is_large(path: Path) -> bool:
    if not _is_parquet(path):
        return path.stat().st_size > _LARGE_BYTES
    with _parquet_file(path) as file:
        return 8 * file.metadata.num_rows * file.metadata.num_columns > _LARGE_BYTES


def _is_parquet(path: Path) -> bool:
    if (suffix := path.suffix.lower()) in UNREAD_SUFFIXES:
        raise InputError(f"{path} is {UNREAD_SUFFIXES[suffix]}")
    return suffix in PARQUET_SUFFIXES


def _with_rows(table: Table, path: Path) -> Table:
    if not len(table.places):
        raise InputError(f"{path} has no rows of data")
    return table


@contextmanager
def _lines_of(path: Path, options: ReadOptions) -> Iterator[Iterator[str]]:
    encoding = "utf-8-sig" if codecs.lookup(options.encoding).name == "utf-8" else options.encoding
    try:
        with path.open(encoding=encoding, newline="") as lines:
            yield lines
    except UnicodeError:
        raise InputError(
            f"{path} is not {options.encoding} text. Name its encoding, such as --encoding cp1252 "
            "(Excel's CSV on Windows) or --encoding utf-16 (Excel's Unicode text)"
        ) from None


def _text_parts(path: Path, options: ReadOptions) -> Iterator[Table]:
    with _lines_of(path, options) as lines:
        yield from delimited_parts(lines, options, most_cells=_PART_CELLS)


@contextmanager
def _parquet_file(path: Path) -> Iterator[parquet.ParquetFile]:
    # Given a name, pyarrow would also accept a URL or a folder.
    with path.open("rb") as file:
        try:
            yield parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} cannot be read as Parquet: {error}") from None


def _parquet_parts(path: Path, options: ReadOptions) -> Iterator[Table]:
    """The last has the notes, and no rows."""
    skipped, first = [], 1
    with _parquet_file(path) as file:
        for batch in file.iter_batches(_PART_CELLS // max(file.metadata.num_columns, 1) + 1):
            places = np.arange(first, first := first + batch.num_rows)
            if (skip := _skipped(places, options)).any():
                skipped += places[skip].tolist()
                batch, places = batch.filter(pa.array(~skip)), places[~skip]
            yield Table(pa.Table.from_batches([batch]), places, None)
        notes = (f"Left out {list_places('row', skipped)}, as asked.",) if skipped else ()
        yield Table(file.schema_arrow.empty_table(), np.zeros(0, int), None, notes)


def _skipped(places: np.ndarray, options: ReadOptions) -> np.ndarray:
    spans = ((places >= span.start) & (places < span.stop) for span in options.skip)
    return reduce(np.logical_or, spans, np.zeros(len(places), bool))
