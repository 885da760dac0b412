"""Reads a table's columns as numbers or as categories, and notes what it assumed."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from probclust.cli.categories import TRUTH, Spellings, find_levels, folded, matcher
from probclust.cli.decimals import decimal_mark, refuse_other_mark
from probclust.cli.numerals import MISSING, OTHER_MARK, Numerals, matches
from probclust.cli.options import ReadOptions
from probclust.cli.roles import reason_not_to_use, refuse_totals
from probclust.cli.table import Table, counted, excerpt, is_text, list_places, shorten
from probclust.data.codings import coding_of
from probclust.data.roles import MOST_LEVELS
from probclust.errors import InputError

NUMBER_TYPES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
# With more, a column is no category however they are merged, and merging them would take longer than the fit.
MOST_SPELLINGS = 10 * MOST_LEVELS
# In a column with this many rows for each level, a level that occurs once may be a slip or a footnote.
ROWS_PER_LEVEL = 10


class ColumnReader:
    """Columns are given by position."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.options = table, options
        self.scans = {
            column: Numerals.scan(cells, options.missing)
            for column, cells in enumerate(table.cells.columns)
            if is_text(cells)
        }
        self._notes: dict[int, list[str]] = {}
        self._categories: dict[int, Any] = {}
        self._comma_columns: set[int] = set()
        self._matched: set[int] = set()

    # What a column holds

    def holds_numbers(self, column: int) -> bool:
        if column in self.scans:
            return self.scans[column].mostly_numbers
        return any(is_kind(self.table.cells.column(column).type) for is_kind in NUMBER_TYPES)

    def holds_words(self, column: int) -> bool:
        """Whether any cell is text, or a marker that the user calls a level."""
        if (scan := self.scans.get(column)) is None:
            return False
        marked = {text.lower() for text in scan.text.filter(pa.array(scan.empty)).unique().to_pylist()}
        return bool(scan.is_word.any()) or any(text.lower() in marked for text in self.options.not_missing)

    def is_empty(self, column: int) -> bool:
        if column in self.scans:
            return bool(self.scans[column].empty.all()) and not self.holds_words(column)
        if self.holds_numbers(column):
            return bool(np.isnan(self._rough_numbers(column)).all())
        return self.table.cells.column(column).null_count == len(self.table.places)

    def reason_not_to_use(self, column: int) -> str | None:
        kind = self.table.cells.column(column).type
        if self.is_empty(column):
            return "empty"
        if self.holds_numbers(column):
            return reason_not_to_use(self.table, column, self._rough_numbers(column), None)
        if not (column in self.scans or pa.types.is_boolean(kind) or pa.types.is_dictionary(kind)):
            return (
                "dates"
                if pa.types.is_temporal(kind) and not pa.types.is_duration(kind)
                else f"of type {kind}"
            )
        spellings = self._spellings(column)
        if len(spellings.texts) > MOST_SPELLINGS:
            cells = pd.Categorical.from_codes(spellings.codes, spellings.texts)
        else:
            cells = pd.Categorical(self.categories(column))
        codes = np.where(cells.codes < 0, np.nan, cells.codes)
        return reason_not_to_use(self.table, column, codes, coding_of("text", cells.categories))

    def _rough_numbers(self, column: int) -> np.ndarray:
        """Under the likelier decimal mark, and with no complaint about any cell."""
        if (scan := self.scans.get(column)) is not None:
            return scan.values(max(OTHER_MARK, key=scan.evidence))
        values = self.table.cells.column(column).cast(pa.float64(), safe=False).to_numpy()
        markers = Numerals.scan(pa.chunked_array([self.options.missing], pa.string())).values(".")
        return np.where(np.isin(values, markers), np.nan, values)

    # Numbers

    def numbers(self, column: int, advice: str = "--missing or --skip") -> np.ndarray:
        """Floats, with NaN where empty. True and false are 1 and 0."""
        if not self.holds_numbers(column) and (truths := self.categories(column)).dtype == "boolean":
            return truths.to_numpy(np.float64, na_value=np.nan)
        table, scan = self.table, self.scans.get(column)
        if scan is None and self.holds_numbers(column):
            return self._rough_numbers(column)
        scan = scan or Numerals.scan(table.cells.column(column), self.options.missing)
        if len(words := np.flatnonzero(scan.is_word)):
            others = list_places(table.place_name, table.places[words[1:]])
            raise InputError(
                f"{table.describe_cell(int(words[0]), column)} is not a number"
                f"{f' (nor on {others})' * (len(words) > 1)}. Correct it, or pass {advice}"
            )
        notes = self._notes[column] = []
        mark = self.options.decimal or decimal_mark(table, column, scan, self._file_marks, notes)
        refuse_other_mark(table, column, scan, mark)
        if mark == "," and scan.holds(",").any():
            self._comma_columns.add(column)
        if count := self._count_none(column):
            notes.append(f"Read as missing in {table.names[column]}: 'None' ({counted(count, 'cell')}).")
        return scan.values(mark)

    @cached_property
    def _file_marks(self) -> set[str]:
        numeric = [scan for scan in self.scans.values() if scan.mostly_numbers]
        return {mark for scan in numeric for mark in OTHER_MARK if scan.evidence(mark)}

    def _count_none(self, column: int) -> int:
        scan = self.scans.get(column)
        return int(matches(scan.text, "(?i)^none$").sum()) if scan and scan.empty.any() else 0

    # Categories

    @cached_property
    def _none_marks_gaps(self) -> bool:
        """Among words, 'None' is more often an answer than a gap, unless the file's numbers have it too."""
        return any(self._count_none(column) for column in self.scans if self.holds_numbers(column))

    def _spellings(self, column: int) -> Spellings:
        cells = self.table.cells.column(column)
        try:
            return Spellings.of(cells)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            name = self.table.names[column]
            raise InputError(
                f"column {name!r} is of type {cells.type}: neither numbers nor categories"
            ) from None

    def _missing(self, column: int, spellings: Spellings, levels: Iterable[str]) -> np.ndarray:
        """Which spellings are gaps, where the usual markers among `levels` are not. Either is noted."""
        asked = {"", *(text.lower() for text in self.options.missing)}
        kept = {text.strip().lower() for text in (*levels, *self.options.not_missing)}
        markers = asked | set(MISSING) - kept
        keys = [text.strip().lower() for text in spellings.texts]
        doubtful: Counter[str] = Counter()
        for key, text, count in zip(keys, spellings.texts, spellings.counts, strict=True):
            if key in MISSING and key not in asked:
                doubtful[text.strip()] += int(count)
        name = self.table.names[column]
        self._notes[column] = [
            f"Read as missing in {name}: {text!r} ({counted(count, 'cell')}). "
            f"If it is a level, pass --not-missing {text!r}."
            if text.lower() in markers
            else f"Read as a level of {name}: {text!r} ({counted(count, 'cell')}). "
            f"If it is a gap, pass --missing {text!r}."
            for text, count in doubtful.items()
        ]
        return np.array([key in markers for key in keys])

    def categories(self, column: int) -> Any:
        """A pandas array of the column's own levels: booleans if they are true and false."""
        if column not in self._categories:
            self._categories[column] = self._read_categories(column)
        return self._categories[column]

    def _read_categories(self, column: int) -> Any:
        spellings, name = self._spellings(column), self.table.names[column]
        missing = self._missing(column, spellings, [])
        words = (text for text, gap in zip(spellings.texts, missing, strict=True) if not gap)
        if all(folded(text) in TRUTH for text in words):
            truths = pd.array([TRUTH.get(folded(text)) for text in spellings.texts], "boolean")
            truths[missing] = None
            return truths[spellings.codes]
        if not self._none_marks_gaps:
            missing = self._missing(column, spellings, ["None"])
        levels = find_levels(spellings, missing)
        if levels.merged:
            merged = (
                f"{shorten(map(excerpt, own))} as {excerpt(level)}" for level, own in levels.merged.items()
            )
            self._notes[column].append(f"Read as one level in {name}: {shorten(merged, '; ')}.")
        if levels.by_case:
            self._notes[column].append(
                f"Only letter case tells apart the levels of {name}: {shorten(map(excerpt, levels.names))}."
            )
        codes = levels.codes[spellings.codes]
        counts = np.bincount(codes[codes >= 0])
        if len(lone := np.flatnonzero(counts == 1)) and counts.mean() >= ROWS_PER_LEVEL:
            places = list_places(self.table.place_name, self.table.places[np.isin(codes, lone)])
            texts = shorten(excerpt(levels.names[level]) for level in lone)
            self._notes[column].append(
                f"Only one row has each of these levels of {name}: {texts} ({places})."
            )
        return pd.Categorical.from_codes(codes, levels.names)

    def known_levels(self, column: int, levels: Sequence[Any]) -> Any:
        """A pandas array of a model's `levels`. Any other is refused."""
        if self.holds_numbers(column) and not any(isinstance(level, str) for level in levels):
            values = self.numbers(column)
            codes = pd.Index(levels, np.float64).get_indexer(values)
            unseen = (codes < 0) & ~np.isnan(values)
        else:
            spellings, texts = self._spellings(column), [str(level) for level in levels]
            missing, find = self._missing(column, spellings, texts), matcher(texts, numbers=True)
            found = np.array([own[0] if len(own := find(text)) == 1 else -1 for text in spellings.texts])
            codes = np.where(missing, -1, found)[spellings.codes]
            unseen = (codes < 0) & ~missing[spellings.codes]
        if unseen.any():
            raise InputError(
                f"{self.table.describe_cell(int(unseen.argmax()), column)} is a level that the model was not "
                f"fitted on: it knows {shorten(map(repr, levels))}. Correct it, or pass --missing or --skip"
            )
        self._matched.add(column)
        return pd.Categorical.from_codes(codes, pd.Index(levels, tupleize_cols=False))

    # The columns together

    def frame(self, columns: Mapping[Any, Any]) -> pd.DataFrame:
        """Indexed by each row's place in the file, by which the library's errors then name it."""
        return pd.DataFrame(columns, pd.Index(self.table.places, name=self.table.place_name), copy=False)

    def check_rows(self, frame: pd.DataFrame) -> list[str]:
        """Refuses totals, and gives a note on the rows without values."""
        table, filled = self.table, frame.notna().any(axis=1).to_numpy()
        if not self.options.keep_totals:
            values = frame.select_dtypes(float).to_numpy(np.float64)
            wordless = (column for column, own in self.scans.items() if (own.is_number | own.empty).all())
            refuse_totals(table, values, np.flatnonzero(filled), {*self._matched, *wordless})
        empty = list_places(table.place_name, table.places[~filled])
        return [] if filled.all() else [f"Kept without any value in the columns used: {empty}."]

    def notes(self, columns: Iterable[int]) -> list[str]:
        notes = [note for column in columns for note in self._notes.get(column, ())]
        names = ", ".join(self.table.names[column] for column in sorted(self._comma_columns))
        return notes + [f"Read with a decimal comma: {names}."] * bool(names)

    @property
    def decimal(self) -> str:
        """The file's decimal mark, for numbers that are written next to its own."""
        return self.options.decimal or ("," if self._comma_columns or self._file_marks == {","} else ".")
