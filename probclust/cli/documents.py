"""The documents of a folder or of a table's column, in one form."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from probclust.cli.columns import ColumnReader
from probclust.cli.folder import TEXT_SUFFIXES, read_folder
from probclust.cli.options import ReadOptions
from probclust.cli.reading import read_table
from probclust.cli.table import Table, list_places, shorten
from probclust.cli.words import tokens_of
from probclust.data.roles import FEW_VALUES
from probclust.errors import InputError

# More than a name, a date or a short answer has.
FREE_TEXT_WORDS = 5
SAMPLED_CELLS = 200


@dataclass(frozen=True)
class Documents:
    texts: list[str]
    table: Table  # a row for each, as --out starts it
    files: list[Path]  # those that were read
    column: str | None = None  # None for a folder
    decimal: str = "."
    left_out: dict[str, str] = field(default_factory=dict)  # a folder's other files, with the reason

    @property
    def places(self) -> np.ndarray:
        """Where each is: its file's name, or its line."""
        return self.table.places if self.column else self.table.cells.column(0).to_numpy()

    def describe(self, chosen: np.ndarray) -> str:
        places = self.places[chosen]
        return list_places(self.table.place_name, places) if self.column else shorten(map(repr, places))


def read_documents(path: Path, column: str | None, options: ReadOptions) -> Documents:
    if path.is_dir():
        if column is not None or options != ReadOptions(encoding=options.encoding):
            raise InputError(
                f"{path} is a folder, but --column, --separator, --skip and header options are for a table"
            )
        folder = read_folder(path, options.encoding)
        names = Table(pa.table({"file": list(folder.texts)}), np.arange(1, len(folder.texts) + 1), None)
        return Documents(list(folder.texts.values()), names, folder.files, left_out=folder.left_out)

    suffix = path.suffix.lower()
    if suffix in TEXT_SUFFIXES and column is None and path.exists():
        raise InputError(
            f"{path} is a single text file, and topics need many documents. "
            "Give a folder with a file for each, or pass --column if this is a table"
        )
    if suffix == ".tsv" and not options.separator:
        options = replace(options, separator="\t")  # sentences have more commas than a table has tabs
    reader = ColumnReader(read_table(path, options), options)
    position = _free_text(reader) if column is None else _named(reader, column)
    table = reader.table
    return Documents(_texts(reader, position), table, [path], table.names[position], reader.decimal)


def _texts(reader: ColumnReader, column: int) -> list[str]:
    """A marker such as NA is an empty document."""
    cells = reader.table.cells.column(column).to_pylist()
    return ["" if empty else cell for cell, empty in zip(cells, reader.scans[column].empty, strict=True)]


def _named(reader: ColumnReader, name: str) -> int:
    column = reader.table.find("--column", " ".join(name.split()))
    if not reader.holds_words(column):
        raise InputError(f"--column: {name!r} holds no text")
    return column


def _free_text(reader: ColumnReader) -> int:
    with_words = [column for column in reader.scans if reader.holds_words(column)]
    free = [column for column in with_words if _is_free_text(_texts(reader, column))]
    if len(free) == 1:
        return free[0]
    names = shorten(repr(reader.table.names[column]) for column in free or with_words)
    if not names:
        raise InputError(f"no column holds text. {reader.table.suggest('')}")
    problem = "several columns hold free text" if free else "no column is evidently free text"
    raise InputError(f"{problem}. Choose with --column among {names}")


def _is_free_text(texts: list[str]) -> bool:
    """Long cells, and not the same few answers over and over."""
    filled = list(filter(None, texts))
    lengths = [len(tokens_of(text)) for text in filled[:: len(filled) // SAMPLED_CELLS + 1]]
    return len(set(filled)) > min(FEW_VALUES, len(filled) / 2) and bool(np.mean(lengths) >= FREE_TEXT_WORDS)
