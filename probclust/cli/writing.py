"""Writes a run's files, all or none, and the input's rows with their results as CSV, TSV or Parquet."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as compute
import pyarrow.parquet as parquet

from probclust.cli.numerals import Numerals, matches
from probclust.cli.reading import MOST_THREADS, PARQUET_SUFFIXES
from probclust.cli.table import Table
from probclust.errors import InputError
from probclust.files import draft_of, replacing
from probclust.runtime import pipelined

BATCH_CELLS = 500_000
FORMULA_START = r"^[\s\p{Z}]*[=+\-@＝＋－＠]|^[\t\r]"
PLAIN_NUMBER = r"^(?:-?\d+(?:\.\d+)?(?:e[+-]?\d+)?)?$"


def check_destinations(outputs: Mapping[str, Path | None], *inputs: Path) -> None:
    """Fails now for what would otherwise fail after the fit. `outputs` are keyed by their option."""
    taken = dict.fromkeys(inputs, "an input file")
    for option, path in outputs.items():
        if path is None:
            continue
        if option in ("--out", "--topics-out") and path.suffix.lower() not in (
            ".csv",
            ".tsv",
            *PARQUET_SUFFIXES,
        ):
            raise InputError(f"{option} {path}: the name must end in .csv, .tsv or .parquet")
        if option == "--report" and path.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--report {path}: the name must end in .html")
        for other, use in taken.items():
            if _same_file(path, other):
                raise InputError(f"{option} {path} is {use}. Choose another name")
        with draft_of(path) as draft:
            draft.touch()
        taken[path] = f"also the file of {option}"


def _same_file(path: Path, other: Path) -> bool:
    return path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve()


def write_together(writers: Mapping[Path, Callable[[Path], object]]) -> None:
    """Each writer fills a draft, and no file is replaced until all drafts are complete."""
    with ExitStack() as drafts:
        for path, write in writers.items():
            draft = drafts.enter_context(replacing(path))
            try:
                write(draft)
            except (InputError, UnicodeError, pa.ArrowException) as error:
                cause = str(error).removeprefix(f"cannot write {draft}: ")
                raise InputError(f"cannot write {path}: {cause}") from None


def free_names(names: list[str], taken: list[str]) -> list[str]:
    """The names of the results, all with one suffix if the input already has any of them."""
    suffixes = chain([""], (f"_{number}" for number in count(2)))
    renamings = ([name + suffix for name in names] for suffix in suffixes)
    return next(renamed for renamed in renamings if set(renamed).isdisjoint(taken))


@dataclass(frozen=True)
class RowsFile:
    """What `--out` holds: the input's rows, then the results. A missing result is an empty cell."""

    path: Path
    table: Table
    results: pd.DataFrame
    decimal: str = "."
    encoding: str = "utf-8"
    parts: Iterable[tuple[Table, pd.DataFrame]] | None = None  # all rows, if those above are only some

    @property
    def added(self) -> list[str]:
        return free_names(list(self.results.columns), self.table.names)

    def write(self, draft: Path) -> None:
        parts = (
            (table, [pa.array(results[name]) for name in results.columns])
            for table, results in self.parts or [(self.table, self.results)]
        )
        suffix = self.path.suffix.lower()
        if suffix in PARQUET_SUFFIXES:
            _write_parquet(draft, (_joined(table, self.added, columns) for table, columns in parts))
            return
        separator = "\t" if suffix == ".tsv" else ";" if self.table.separator == ";" else ","
        with draft.open("w", encoding=self.encoding, newline="") as file:
            header = _escape(pa.chunked_array([[*self.table.cells.column_names, *self.added]]), separator)
            file.write(separator.join(header.to_pylist()) + "\n")
            batches = (batch for table, columns in parts for batch in _batches(table, columns))
            file.writelines(
                pipelined(lambda batch: _lines(*batch, separator, self.decimal), batches, most=MOST_THREADS)
            )


def _joined(table: Table, added: list[str], columns: list[pa.Array]) -> pa.Table:
    cells = table.cells
    if len(set(cells.column_names)) < cells.num_columns:
        cells = cells.rename_columns(table.names)  # readers refuse repeated names
    for name, column in zip(added, columns, strict=True):
        cells = cells.append_column(name, column)
    return cells


def _write_parquet(path: Path, parts: Iterator[pa.Table]) -> None:
    first = next(parts)
    with path.open("wb") as file, parquet.ParquetWriter(file, first.schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part)


def _batches(table: Table, columns: list[pa.Array]) -> Iterator[tuple[pa.Table, list[pa.Array]]]:
    step = max(BATCH_CELLS // (table.cells.num_columns + len(columns)), 1)
    for start in range(0, table.cells.num_rows, step):
        yield table.cells.slice(start, step), [column.slice(start, step) for column in columns]


def _lines(cells: pa.Table, results: list[pa.Array], separator: str, decimal: str) -> str:
    texts = [_as_text(pa.chunked_array([column])) for column in results]
    texts = texts if decimal == "." else [compute.replace_substring(text, ".", decimal) for text in texts]
    escaped = (_escape(text, separator) for text in [*map(_as_text, cells.columns), *texts])
    return "\n".join(compute.binary_join_element_wise(*escaped, separator).to_pylist()) + "\n"


def _as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    # Arrow has no text for lists or raw bytes, and drops the unit of a duration.
    if not pa.types.is_duration(cells.type):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return cells.cast(pa.string()).fill_null("")
    return pa.chunked_array([["" if cell is None else str(cell) for cell in cells.to_pylist()]])


def _escape(text: pa.ChunkedArray, separator: str) -> pa.ChunkedArray:
    """Puts an apostrophe before what a spreadsheet would run, then quotes cells where CSV needs it."""
    join = compute.binary_join_element_wise
    if matches(text, PLAIN_NUMBER).all():
        return text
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
