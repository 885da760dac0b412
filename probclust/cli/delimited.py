"""Reads CSV and TSV text into cells. Every line becomes a row, a note or an error."""

from array import array
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from probclust.cli.layout import (
    Record,
    find_header,
    find_separator,
    has_padded_quotes,
    sample_records,
    split_records,
)
from probclust.cli.options import ReadOptions
from probclust.cli.table import Table, counted, excerpt, list_places
from probclust.errors import InputError

HEAD_LINES = 200
# Python strings take ten times the room of Arrow's, so only this many exist at once.
BATCH_CELLS = 50_000


def read_delimited(lines: Iterator[str], options: ReadOptions, noted: Collection[int] = ()) -> Table:
    """`noted` are the lines that the caller has emptied, and reports itself."""
    return next(delimited_parts(lines, options, noted))


def delimited_parts(
    lines: Iterator[str], options: ReadOptions, noted: Collection[int] = (), most_cells: float = np.inf
) -> Iterator[Table]:
    """The last has the notes, and may have no rows."""
    skipped: list[int] = []
    if options.skip:
        lines = blank_out(lines, options, skipped)
    head = list(islice(lines, HEAD_LINES + len(noted) + max(options.header_line or 0, 0)))
    separator = options.separator or find_separator(head, options)
    padded = has_padded_quotes(head, separator)
    records = split_records(chain(head, lines), separator, padded)
    sample = sample_records(head, separator, padded)
    if not sample:
        first = next((record for record in records if not record.is_empty), None)
        raise InputError(f"the first {first.line - 1} lines are empty" if first else "the file is empty")

    notes = []
    if options.no_header:
        names, start = [f"x{position + 1}" for position in range(len(sample[0].cells))], sample[0].line
    else:
        header = find_header(sample, options)
        names, start = header.cells, header.last_line + 1
        if titles := [record.line for record in sample if record.line < header.line]:
            notes.append(f"Left out {list_places('line', titles)}, above the header on line {header.line}.")
        if separator != "," and _has_row_names(names, [row for row in sample if row.line >= start]):
            names = ["", *names]
            notes.append("The header is one name short, so the first column is taken for row names.")

    has_words = not options.no_header and any(map(str.isalpha, "".join(names)))
    rows = _Rows(names, may_recur=len(names) == 1 or not has_words)
    data = (record for record in records if record.line >= start)
    while rows.extend(data, most_cells):
        yield Table(*rows.taken(), separator)
    if skipped:
        notes.append(f"Left out {list_places('line', skipped)}, as asked.")
    if empty := sorted(set(rows.empty_lines) - {*skipped, *noted}):
        notes.append(f"Left out {counted(len(empty), 'empty line')} ({list_places('line', empty)}).")
    if rows.multiline:
        notes.append(f"A quoted cell runs over several lines from {list_places('line', rows.multiline)}.")
    yield Table(*rows.taken(), separator, tuple(notes))


def blank_out(lines: Iterator[str], options: ReadOptions, skipped: list[int]) -> Iterator[str]:
    """Empties the skipped lines before parsing, so they may hold anything and the rest keep their numbers."""
    for number, line in enumerate(lines, 1):
        if options.skips(number):
            skipped.append(number)
            yield ""
        else:
            yield line


def _has_row_names(names: list[str], rows: list[Record]) -> bool:
    """R's write.table gives the row names no header cell."""
    return (
        all(len(row.cells) == len(names) + 1 for row in rows)
        and any(row.cells[-1].strip() for row in rows)
        and len({row.cells[0] for row in rows}) == len(rows)
    )


class _Rows:
    """Collects records of the header's width in Arrow batches."""

    def __init__(self, names: list[str], may_recur: bool) -> None:
        self.names = names
        self.may_recur = may_recur  # whether a row of data can equal the names
        self.named_width = max(position for position, name in enumerate(names, 1) if name.strip())
        self.batches: list[pa.RecordBatch] = []
        self.lines = array("q")
        self.empty_lines: list[int] = []
        self.multiline: list[int] = []

    def extend(self, records: Iterable[Record], most_cells: float) -> bool:
        """Whether it stopped before the end, having `most_cells`."""
        width = len(self.names)
        pending: list[str] = []
        filled_rows = 0
        for record in records:
            line, last_line, cells = record
            is_empty = not (cells and cells[0].strip()) and record.is_empty
            # A row of bare separators is how a row of missing values is saved, so it stays.
            if is_empty and len(cells) != width:
                self.empty_lines.append(line)
                continue
            if cells == self.names and not self.may_recur:
                raise InputError(f"line {line} repeats the header. Leave it out with --skip {line}")
            if last_line > line:
                self.multiline.append(line)
            pending += cells if len(cells) == width else self._fit_to_width(record)
            self.lines.append(line)
            if not is_empty:
                filled_rows = len(self.lines)
                if filled_rows * width >= most_cells:
                    self._store(pending)
                    return True
            if len(pending) >= BATCH_CELLS:
                self._store(pending)
                pending = []
        self._store(pending)
        # Below the last value, such rows are only a spreadsheet's padding.
        self.empty_lines += self.lines[filled_rows:]
        del self.lines[filled_rows:]
        return False

    def taken(self) -> tuple[pa.Table, np.ndarray]:
        """The cells and lines so far, which it then lets go."""
        batches, lines, self.batches, self.lines = self.batches, self.lines, [], array("q")
        return pa.Table.from_batches(batches).slice(0, len(lines)), np.asarray(lines)

    def _store(self, cells: list[str]) -> None:
        width = len(self.names)
        columns = [pa.array(cells[position::width], pa.string()) for position in range(width)]
        self.batches.append(pa.record_batch(columns, names=self.names))

    def _fit_to_width(self, record: Record) -> list[str]:
        """Forgives separators at the end of a line. Any other mismatch may have shifted the cells."""
        cells, width = record.cells, len(self.names)
        if len(cells) < self.named_width or any(cell.strip() for cell in cells[width:]):
            advice = "Quote cells that hold the separator" if len(cells) > width else "Complete it"
            raise InputError(
                f"line {record.line} has {counted(len(cells), 'cell')} where {width} are expected: "
                f"{excerpt(' '.join(cells))}. {advice}, or leave it out with --skip {record.line}"
            )
        return cells[:width] + [""] * (width - len(cells))
