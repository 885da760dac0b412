"""Finds the comments, the separator and any header of an edge list.

A table's header is told by words above numbers. Here both may be nodes' names, and many lists have no header.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

import pyarrow as pa

from probclust.cli.delimited import HEAD_LINES, blank_out, read_delimited
from probclust.cli.layout import Record, find_separator, has_padded_quotes, sample_records, split_records
from probclust.cli.numerals import Numerals
from probclust.cli.options import ReadOptions
from probclust.cli.table import Table, excerpt, list_places
from probclust.data.graphs import END_NAMES
from probclust.errors import InputError

MORE_END_NAMES = (
    ("fromnodeid", "tonodeid"),
    ("fromnode", "tonode"),
    ("fromid", "toid"),
    ("sourceid", "targetid"),
    ("source", "destination"),
    ("origin", "destination"),
    ("sender", "receiver"),
    ("sender", "recipient"),
    ("nodea", "nodeb"),
    ("id1", "id2"),
    ("user", "item"),
)
MARKS = ("#", "%")
COMMENT = re.compile(r"[#%]+(?:\s|$)")
NETWORKX_DATA = re.compile(r"\S+ \S+ \{'.*\}\s*$")


def named_ends(names: Sequence[str]) -> list[int]:
    """The positions of columns with names such as source and target, in any case or spacing."""
    keys = [re.sub(r"[\W_]", "", name.casefold()) for name in names]
    for pair in (*END_NAMES, *MORE_END_NAMES):
        if set(pair) <= set(keys):
            return [keys.index(name) for name in pair]
    return []


def read_edge_text(source: Iterator[str], options: ReadOptions) -> Table:
    # Held whole, as only the rest of the file can show that the first line names nodes.
    lines = list(blank_out(source, options, []))
    _refuse_other_formats(lines)
    comments = {number: lines[number - 1].lstrip("#% \t") for number in _comment_lines(lines)}
    for number in comments:
        lines[number - 1] = ""
    separator = options.separator or _find_separator(_head(lines), options)
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
        comments = {number: " ".join(text.split()) for number, text in comments.items()}

    head = _head(lines)
    sample = sample_records(head, separator, has_padded_quotes(head, separator))
    header, titles, notes = options.header_line, list[int](), list[str]()
    if sample and header is None and not options.no_header:
        header, titles, notes = _find_header(lines, sample, comments, separator, options)
    if header in comments:
        lines[header - 1] = comments.pop(header)
    for number in titles:
        lines[number - 1] = ""
    for numbers, reason in ((list(comments), "as comments"), (titles, "above the edges")):
        if numbers:
            notes.append(f"Left out {list_places('line', numbers)}, {reason}.")
    settled = replace(options, separator=separator, header_line=header, no_header=header is None)
    table = read_delimited(iter(lines), settled, comments)
    return replace(table, notes=(*notes, *table.notes))


def _head(lines: list[str]) -> list[str]:
    """The first lines, counting from the first that is filled."""
    start = next((place for place, line in enumerate(lines) if line.strip()), 0)
    return lines[: start + HEAD_LINES]


def _refuse_other_formats(lines: list[str]) -> None:
    """Those whose lines would pass for edges."""
    for number, line in enumerate(_head(lines), 1):
        if line.startswith("%%MatrixMarket"):
            raise InputError(
                f"line {number}: this is a Matrix Market file, whose line of sizes would pass for an edge. "
                "Leave out both lines with --skip"
            )
        if NETWORKX_DATA.match(line):
            raise InputError(
                f"line {number} ends in a dictionary of attributes. Write the graph with NetworkX's "
                "write_weighted_edgelist, or with data=False"
            )


def _comment_lines(lines: list[str]) -> list[int]:
    """A mark and a space open a comment anywhere. On top a mark will do, unless names look like #tag."""
    top = len(list(takewhile(lambda line: line.startswith(MARKS) or not line.strip(), lines)))
    below = [line for line in lines[top : top + HEAD_LINES] if not COMMENT.match(line)]
    marks_names = not below or any(re.search(r"(?:^|[\s,;|])[#%]\w", line) for line in below)
    return [
        number
        for number, line in enumerate(lines, 1)
        if line.startswith(MARKS) and (COMMENT.match(line) or (number <= top and not marks_names))
    ]


def _find_separator(head: list[str], options: ReadOptions) -> str:
    """Names may hold spaces, so those separate only if nothing else splits half of the lines."""
    separator = find_separator(head, replace(options, no_header=True))  # 1,5 is an edge, not a decimal
    splits = [len(record.cells) > 1 for record in sample_records(head, separator)]
    return separator if 2 * sum(splits) >= len(splits) else " "


def _find_header(
    lines: list[str], sample: list[Record], comments: dict[int, str], separator: str, options: ReadOptions
) -> tuple[int | None, list[int], list[str]]:
    """The header's line if there is one, the lines of any titles, and a note on what was assumed."""
    padded = has_padded_quotes(_head(lines), separator)

    def is_header(cells: list[str]) -> bool:
        names = {" ".join(cell.split()) for cell in cells}
        return bool(named_ends(cells)) or (options.columns is not None and names >= set(options.columns))

    def names_nodes(record: Record) -> bool:
        own = {cell.strip() for cell in record.cells[:2]} - {""}
        rows = (row for row in split_records(lines, separator, padded) if row.line > record.line)
        return any(cell.strip() in own for row in rows for cell in row.cells[:2])

    width = len(sample[len(sample) // 2].cells)
    titles: list[int] = []
    for place, record in enumerate(sample):
        if is_header(record.cells) and not (place and names_nodes(record)):
            return record.line, [title.line for title in sample[:place]], []
    for record in sample[:-1]:
        spans = sum(bool(cell.strip()) for cell in record.cells) > 1 and width - len(record.cells) in (0, 1)
        if spans or names_nodes(record):
            break
        titles.append(record.line)
    first, *below = sample[len(titles) :]

    # SNAP and numpy.savetxt put the header in the last comment.
    for number in [number for number in comments if number < first.line][-1:]:
        for record in sample_records([comments[number]], separator):
            if len(record.cells) == width and is_header(record.cells):
                return number, titles, []

    own = _scan(first.cells)
    words = own.is_word
    columns = [[row.cells[at] for row in below if at < len(row.cells)] for at in range(len(words))]
    above_numbers = [
        word and (scan := _scan(cells)).is_number.any() and not scan.is_word.any()
        for word, cells in zip(words, columns, strict=True)
    ]
    shown = excerpt(separator.join(first.cells))
    has_node = own.is_number[:2].any() or names_nodes(first)
    if any(above_numbers[2:]) or (any(above_numbers) and not has_node):
        return first.line, titles, [f"Took line {first.line} for the header: {shown} (or pass --no-header)."]
    if has_node or not words[:2].all():
        advice = f"or pass --header-line {first.line}"
        return None, titles, [f"Took line {first.line} for an edge, not a header: {shown} ({advice})."]
    raise InputError(
        f"line {first.line} could be the header or an edge: {shown}. Pass --header-line {first.line} "
        "if it names the columns, or --no-header if it names two nodes"
    )


def _scan(cells: list[str]) -> Numerals:
    return Numerals.scan(pa.chunked_array([cells], pa.string()))
