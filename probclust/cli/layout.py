"""Finds the separator and the header of a text file from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile, zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from probclust.cli.numerals import Numerals, number_pattern
from probclust.cli.options import ReadOptions
from probclust.cli.table import excerpt
from probclust.errors import InputError

# The comma is last so that it loses ties: it also splits the decimal commas of 1,5;2,5 evenly.
SEPARATORS = "\t;|,"
LONGEST_CELL = 2**31 - 1


class Record(NamedTuple):
    line: int
    last_line: int
    cells: list[str]

    @property
    def is_empty(self) -> bool:
        return not any(cell.strip() for cell in self.cells)


def split_records(lines: Iterable[str], separator: str, padded: bool = False) -> Iterator[Record]:
    csv.field_size_limit(LONGEST_CELL)
    # Without strict, a quote that is never closed swallows the rest of the file.
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=padded or separator == " ")
    line = 1
    try:
        for cells in reader:
            yield Record(line, reader.line_num, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"line {line}: a cell opens with a quote that is not closed at the cell's end. "
            'Close it, and double any quote inside ("")'
        ) from None


def sample_records(head: list[str], separator: str, padded: bool = False) -> list[Record]:
    records = []
    # The head may end inside a quoted cell; a real fault is reported when the whole file is read.
    with suppress(InputError):
        for record in split_records(head, separator, padded):
            if not record.is_empty:
                records.append(record)
    return records


def find_separator(head: list[str], options: ReadOptions) -> str:
    """The separator that splits the most lines into one number of cells."""
    lines = [line.strip() for line in head if line.strip()]
    if declared := lines and re.fullmatch(r'"?sep=(.)"?', lines[0]):
        return declared[1]
    # In a single column of 1,5 and 2,5 the comma splits every line but the header.
    with_comma = [line for line in lines if "," in line]
    all_numbers = with_comma and all(re.match(number_pattern(","), line) for line in with_comma)
    may_be_pairs = options.no_header or options.header_line is not None  # no header of words settles it
    if all_numbers and (options.decimal == "," or not may_be_pairs):
        return ";"

    def evenly_split_lines(separator: str) -> int:
        records = sample_records(head, separator)
        below_titles = list(dropwhile(lambda record: len(record.cells) == 1, records))
        widths = Counter(len(record.cells) for record in below_titles)
        if len(below_titles) < len(records) and 2 * widths[1] > len(below_titles):
            return 0  # punctuation in a single column of text
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max(SEPARATORS, key=evenly_split_lines)
    return best if evenly_split_lines(best) else ","


def has_padded_quotes(head: list[str], separator: str) -> bool:
    """Whether cells are typed as in `1, "a, b"`, where the space would hide the quote."""
    return any(re.search(f'{re.escape(separator)} +"[^"{re.escape(separator)}\r\n]', line) for line in head)


def find_header(sample: list[Record], options: ReadOptions) -> Record:
    """Of the records above the first row of numbers, the one that names the most numeric columns."""
    if options.header_line is not None:
        for record in sample:
            if record.line == options.header_line:
                return record
        raise InputError(f"--header-line {options.header_line}: there are no column names on that line")

    by_column = zip_longest(*(record.cells for record in sample), fillvalue="")
    texts = [cell for column in by_column for cell in column]
    numerals = Numerals.scan(pa.chunked_array([texts]), options.missing)
    numbers, words, filled = (
        np.reshape(flags, (-1, len(sample))).T
        for flags in (numerals.is_number, numerals.is_word, [bool(text.strip()) for text in texts])
    )
    numeric = numbers[1:].sum(axis=0) >= np.maximum(words[1:].sum(axis=0), 1)
    if not numeric.any():
        numeric = numbers[-1]  # a short file under a long title
    if not numeric.any():
        return _header_of_words(sample, filled)

    named = words[:, numeric].sum(axis=1)
    is_data = (named == 0) & (2 * filled[:, numeric].sum(axis=1) > numeric.sum())
    first_data = int(is_data.argmax()) if is_data.any() else len(sample)
    if not named[:first_data].any():
        raise _no_names(sample[first_data if is_data.any() else 0], "numbers")
    return sample[max(range(first_data), key=lambda row: (named[row], words[row].sum()))]


def _header_of_words(sample: list[Record], filled: np.ndarray) -> Record:
    """Without numbers to go by, the first record that spans the table: a title fills few of its columns."""
    width = (2 * filled.sum(axis=0) > len(sample)).sum()
    # The first cell always counts, as an index has no name.
    row = int((2 * (1 + filled[:, 1:].sum(axis=1)) > width).argmax())
    header, below = sample[row], sample[row + 1 :]
    columns = zip_longest(*(record.cells for record in below), fillvalue="")
    recurring = [cells.count(name) > 1 for name, cells in zip(header.cells, columns, strict=False) if name]
    if 2 * sum(recurring) > len(recurring):
        raise _no_names(header, "values")
    return header


def _no_names(record: Record, content: str) -> InputError:
    return InputError(
        f"line {record.line} holds {content} where column names are expected: "
        f"{excerpt(' '.join(record.cells))}. Pass --no-header if the file has no names, "
        f"or --header-line {record.line} if these are the names"
    )
