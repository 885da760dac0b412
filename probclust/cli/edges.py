"""A file's edges: the names at their ends, and their weights."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as compute

from probclust.cli.categories import folded
from probclust.cli.columns import ColumnReader
from probclust.cli.edge_layout import named_ends, read_edge_text
from probclust.cli.numerals import Numerals
from probclust.cli.options import ReadOptions
from probclust.cli.reading import read_table
from probclust.cli.table import Table, counted, excerpt, list_places, shorten
from probclust.errors import InputError

ENDS = ["source", "target"]
ROW_NUMBERS = ("", "id", "index", "unnamed: 0")


@dataclass(frozen=True)
class Edges:
    table: Table
    frame: pd.DataFrame  # source and target as text, and any weight
    used: list[str]  # the same columns, by the file's names
    weighted: bool
    name_type: pa.DataType  # of the nodes in --out
    decimal: str
    notes: tuple[str, ...]


def read_edges(path: Path, options: ReadOptions, weights: str | None = None, weighted: bool = True) -> Edges:
    table = read_table(path, options, read_edge_text)
    notes: list[str] = []
    weight = _weight_column(table, weights)
    ends = _end_columns(table, options, weight, notes)
    if weight in ends:
        raise InputError(f"column {table.names[weight]!r} cannot hold both the nodes and the weights")

    reader = ColumnReader(table, options)
    frame = reader.frame({end: _names(table, column) for end, column in zip(ENDS, ends, strict=True)})
    blank = _blank_rows(table, ends, (frame == "").to_numpy())
    if weight is not None:
        frame["weight"] = _weights(reader, weight, ~blank, weighted)
        notes += reader.notes([weight])
    if blank.any():
        notes.append(f"Left out {list_places(table.place_name, table.places[blank])}, with no edge.")
    frame = frame[~blank]
    notes += _lookalikes(pd.unique(frame[ENDS].to_numpy().ravel()))

    used = [table.names[column] for column in (*ends, weight) if column is not None]
    first, second = (table.cells.column(column).type for column in ends)
    name_type = first if first == second and pa.types.is_integer(first) else pa.string()
    return Edges(table, frame, used, weighted, name_type, reader.decimal, tuple(notes))


def _weight_column(table: Table, name: str | None) -> int | None:
    if name is not None:
        return table.find("--weights", " ".join(name.split()))
    return next((column for column, own in enumerate(table.names) if own.casefold() == "weight"), None)


def _end_columns(table: Table, options: ReadOptions, weight: int | None, notes: list[str]) -> list[int]:
    if options.columns:
        return [table.find("--columns", name) for name in options.columns]
    if named := named_ends(table.names):
        return named
    if _is_matrix(table):
        raise InputError(
            "this looks like an adjacency matrix. Save it as a list with a row for each edge and the columns "
            "source, target and weight. If it is such a list, name its ends with --columns"
        )
    others = [column for column in range(len(table.names)) if column != weight]
    if len(others) > 2 and table.cells.column_names[others[0]].strip().casefold() in ROW_NUMBERS:
        others = others[1:]
    if len(others) < 2:
        raise InputError(f"an edge needs two columns for its ends. {table.suggest('')}. Try --separator")
    if others[2:]:
        first, second = (table.names[column] for column in others[:2])
        notes.append(f"Took {first} and {second} for the ends of the edges (or pass --columns).")
    return others[:2]


def _is_matrix(table: Table) -> bool:
    """Numbers beside any row names: square but for the names, or wide and all 0 or 1."""
    rows, width = table.cells.shape
    cells = table.cells.columns[1:]
    if width < 3 or any(pa.types.is_nested(column.type) for column in cells):
        return False
    square = abs(rows - width) <= 1
    if not square and width == 3:
        return False
    for scan in map(Numerals.scan, cells):
        if scan.is_word.any() or not (square or (scan.empty | np.isin(scan.values("."), (0, 1))).all()):
            return False
    return True


def _names(table: Table, column: int) -> np.ndarray:
    """As text, so that 007 is not 7 and NA is not a gap."""
    cells = table.cells.column(column)
    if pa.types.is_floating(cells.type):
        cells = compute.if_else(compute.is_nan(cells), None, cells)
    try:
        return compute.utf8_trim_whitespace(cells.cast(pa.string()).fill_null("")).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(f"column {table.names[column]!r} is of type {cells.type}, not names") from None


def _blank_rows(table: Table, ends: list[int], empty: np.ndarray) -> np.ndarray:
    """Those with neither end. Half an edge is refused."""
    blank = empty[:, 0] & empty[:, 1]
    if len(halves := np.flatnonzero(empty.any(axis=1) & ~blank)):
        row = halves[0]
        others = f" (nor on {list_places(table.place_name, table.places[halves[1:]])})" * (len(halves) > 1)
        raise InputError(
            f"{table.place_name} {table.places[row]} has no node in column "
            f"{table.names[ends[empty[row].argmax()]]!r}{others}. "
            f"Complete the edge, or leave it out with --skip {table.places[row]}"
        )
    return blank


def _weights(reader: ColumnReader, column: int, kept: np.ndarray, weighted: bool) -> np.ndarray:
    values = reader.numbers(column, "--skip")
    faults = {
        "is not a weight of 0 or more. Correct it, or pass --skip": ~(np.isfinite(values) & (values >= 0)),
        "is not a whole count. Round the weights, or pass --unweighted": (values != values.round())
        & weighted,
    }
    for fault, rows in faults.items():
        if (rows & kept).any():
            raise InputError(f"{reader.table.describe_cell(int((rows & kept).argmax()), column)} {fault}")
    return values


def _lookalikes(names: np.ndarray) -> list[str]:
    """A note on names that may be one node, typed in two ways or reformatted by a spreadsheet."""
    spellings = defaultdict(list)
    for name in names:
        spellings[re.sub(r"^0*(\d+)(?:[.,]0+)?$", r"\1", folded(name))].append(name)
    alike = [" and ".join(map(excerpt, own)) for own in spellings.values() if own[1:]]
    note = f"Kept as different nodes, in {counted(len(alike), 'set')} of like names: {shorten(alike, '; ')}."
    return [note] * bool(alike)
