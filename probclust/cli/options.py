"""Command-line options that the sub-commands share, most of which say how a file is read."""

import argparse
import csv
import io
import re
from dataclasses import dataclass, fields
from pathlib import Path

NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
LARGEST_SEED = 2**32 - 1


@dataclass(frozen=True)
class ReadOptions:
    columns: tuple[str, ...] | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    header_line: int | None = None
    no_header: bool = False
    skip: tuple[range, ...] = ()
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    keep_totals: bool = False

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> "ReadOptions":
        given = {field.name: getattr(arguments, field.name, None) for field in fields(cls)}
        return cls(**{name: value for name, value in given.items() if value is not None})

    def skips(self, place: int) -> bool:
        return any(place in span for span in self.skip)


def add_shared_options(parser: argparse.ArgumentParser, columns_help: str) -> None:
    """Those of the commands that read numbers and categories."""
    parser.add_argument("file", type=Path, metavar="FILE", help="a CSV, TSV or Parquet file")
    add_output_options(parser, "the rows and their clusters")
    group = parser.add_argument_group("reading the file")
    add = group.add_argument
    add("--columns", type=name_list, metavar="A,B", help=columns_help)
    add_decimal_option(group)
    add("--missing", type=name_list, metavar="A,B", help="further texts that mean an empty cell")
    add("--not-missing", type=name_list, metavar="A,B", help="texts such as NA that are a category's level")
    add("--keep-totals", action="store_true", help="use a row even if it looks like a total")
    add_layout_options(group)


def add_output_options(parser: argparse.ArgumentParser, content: str) -> None:
    parser.add_argument("--out", type=Path, help=f"write {content} to a .csv, .tsv or .parquet file")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_decimal_option(group: "argparse._ArgumentGroup") -> None:
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, '.' or ','")


def add_layout_options(group: "argparse._ArgumentGroup") -> None:
    """Those that turn a file into cells."""
    add = group.add_argument
    add("--separator", type=separator, metavar="CHAR", help="one character, 'tab' or 'space'")
    add("--encoding", type=encoding, metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--skip", type=ranges, metavar="LINES", help="lines to leave out, such as 2 or 346-348")
    add = group.add_mutually_exclusive_group().add_argument
    add("--header-line", type=int, metavar="LINE", help="the line that holds the column names")
    add("--no-header", action="store_true", help="the file has no column names")


def name_list(text: str) -> tuple[str, ...]:
    """Names between commas; one that holds a comma is put in double quotes, as in CSV."""
    cells = next(csv.reader([" ".join(text.split())], skipinitialspace=True))
    names = tuple(dict.fromkeys(cell.strip() for cell in cells if cell.strip()))
    if not names:
        raise argparse.ArgumentTypeError("expected names between commas")
    return names


def ranges(text: str) -> tuple[range, ...]:
    spans = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
            raise argparse.ArgumentTypeError(f"expected numbers from 1, as in 3, 1-9 or 2,4,6, not {text!r}")
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(spans)


def seed(text: str) -> int:
    if not text.isdecimal() or int(text) > LARGEST_SEED:
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 to {LARGEST_SEED}, not {text!r}")
    return int(text)


def separator(text: str) -> str:
    character = NAMED_SEPARATORS.get(text, text)
    if len(character) != 1 or character in '"\r\n':
        raise argparse.ArgumentTypeError(f"expected one character, 'tab' or 'space', not {text!r}")
    return character


def encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    return name
