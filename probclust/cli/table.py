"""A file's rows as they were read, with the place of each in the file."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import pyarrow as pa

from probclust.errors import InputError

LISTED_PLACES = 5
LISTED_NAMES = 20


@dataclass(frozen=True)
class Table:
    cells: pa.Table  # under the file's own header, which may have empty or repeated names
    places: np.ndarray  # each row's line in a text file, or its position in a Parquet file, from 1
    separator: str | None  # None for Parquet
    notes: tuple[str, ...] = ()  # what the reader left out or assumed
    total: int | None = None  # the file's rows, if these are only a sample

    @property
    def n_rows(self) -> int:
        return self.total or len(self.places)

    def followed_by(self, other: "Table") -> "Table":
        cells, places = pa.concat_tables([self.cells, other.cells]), np.append(self.places, other.places)
        return Table(cells, places, self.separator, self.notes + other.notes)

    @property
    def place_name(self) -> str:
        return "row" if self.separator is None else "line"

    @cached_property
    def names(self) -> list[str]:
        """One distinct, single-line name per column, for messages and `--columns`."""
        names = [" ".join(name.split()) for name in self.cells.column_names]
        names = [name or f"column {position}" for position, name in enumerate(names, 1)]
        uses = Counter(names)
        return [
            name if uses[name] == 1 else f"{name} (column {position})"
            for position, name in enumerate(names, 1)
        ]

    def find(self, option: str, name: str) -> int:
        """The column that a command-line option names."""
        if name not in self.names:
            raise InputError(f"{option}: there is no column {name!r}. {self.suggest(name)}")
        return self.names.index(name)

    def suggest(self, name: str) -> str:
        close = get_close_matches(name, self.names, n=1)
        return f"Did you mean {close[0]!r}?" if close else f"The columns are {shorten(map(repr, self.names))}"

    def describe_cell(self, row: int, column: int) -> str:
        cell = self.cells.column(column)[row]
        value = str(cell.as_py()) if cell.is_valid else ""
        return f"{self.place_name} {self.places[row]}, column {self.names[column]!r}: {excerpt(value)}"


def is_text(cells: pa.ChunkedArray) -> bool:
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def excerpt(text: str, limit: int = 40) -> str:
    return repr(text if len(text) <= limit else text[:limit] + "...")


def shorten(items: Iterable[str], separator: str = ", ") -> str:
    listed = list(items)
    return separator.join(listed[:LISTED_NAMES] + ["..."] * (len(listed) > LISTED_NAMES))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def list_places(place_name: str, places: Sequence[int] | np.ndarray) -> str:
    """For example 'lines 5, 273'."""
    listed = ", ".join(str(place) for place in places[:LISTED_PLACES])
    rest = f" and {len(places) - LISTED_PLACES:,} more" if len(places) > LISTED_PLACES else ""
    return f"{place_name}{'' if len(places) == 1 else 's'} {listed}{rest}"
