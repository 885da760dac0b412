"""Chooses the columns of a table to cluster, and reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probclust.cli.columns import ColumnReader
from probclust.cli.options import ReadOptions
from probclust.cli.roles import has_leading_zeros, may_be_dates
from probclust.cli.table import Table, excerpt, shorten
from probclust.data.context import read_weights
from probclust.data.sources import open_source
from probclust.errors import InputError


@dataclass(frozen=True)
class Measurements:
    frame: pd.DataFrame  # floats, booleans and categories, indexed by each row's place in the file
    kinds: dict[str, str]  # "number" or "category", for the columns whose kind the user gave
    weights: np.ndarray | None
    not_used: dict[str, str]  # column name to reason
    decimal: str  # the file's decimal mark, for numbers that are written next to its own
    notes: tuple[str, ...]


def extract_measurements(
    table: Table,
    options: ReadOptions,
    numeric: Sequence[str] = (),
    categorical: Sequence[str] = (),
    weights: str | None = None,
) -> Measurements:
    _check_names(table, options.columns or (), numeric, categorical, weights)
    reader = ColumnReader(table, options)
    kinds = dict.fromkeys(numeric, "number") | dict.fromkeys(categorical, "category")
    named = options.columns or tuple(kinds)
    not_used = _reasons_not_to_use(reader, named, weights)
    chosen = {
        name: table.names.index(name) for name in options.columns or table.names if name not in not_used
    }
    if not chosen:
        unsplit = len(table.names) == 1 and table.separator
        advice = "If the cells were not split, pass --separator" if unsplit else "Name some with --columns"
        raise nothing_to_cluster(not_used, advice)
    frame = reader.frame({name: _read(reader, column, kinds.get(name)) for name, column in chosen.items()})
    doubts = [
        f"Read as numbers, but they may be a spreadsheet's dates (leave out with --columns): {name}."
        for name, cells in frame.select_dtypes(float).items()
        if name not in named and may_be_dates(cells.to_numpy())
    ]
    row_notes = reader.check_rows(frame)
    survey = None
    if weights is not None:
        chosen[weights] = table.names.index(weights)
        survey = _read_weights(reader, chosen[weights], frame)
    notes = (*reader.notes(chosen.values()), *doubts, *row_notes)
    return Measurements(frame, kinds, survey, not_used, reader.decimal, notes)


def nothing_to_cluster(reasons: dict[str, str], advice: str) -> InputError:
    found = shorten(f"{excerpt(name)} ({reason})" for name, reason in reasons.items())
    return InputError(f"no column is left to cluster: {found}. {advice}")


def _check_names(
    table: Table,
    columns: Sequence[str],
    numeric: Sequence[str],
    categorical: Sequence[str],
    weights: str | None,
) -> None:
    for option, names in {"--columns": columns, "--numeric": numeric, "--categorical": categorical}.items():
        for name in names:
            table.find(option, name)
            if name == weights:
                raise InputError(f"{name!r} is in both --weights and {option}: weights are not clustered")
            if name in numeric and name in categorical:
                raise InputError(f"{name!r} is in both --numeric and --categorical")
            if columns and name not in columns:
                raise InputError(f"{option}: {name!r} is not in --columns")
    if weights is not None:
        table.find("--weights", weights)


def _reasons_not_to_use(reader: ColumnReader, named: Sequence[str], weights: str | None) -> dict[str, str]:
    reasons = {}
    for column, name in enumerate(reader.table.names):
        if name in named:
            if reader.is_empty(column):
                raise InputError(f"column {name!r} is empty, so cannot be used")
        elif name == weights:
            reasons[name] = "the sampling weights"
        elif reason := "not in --columns" if reader.options.columns else reader.reason_not_to_use(column):
            reasons[name] = reason
    return reasons


def _read(reader: ColumnReader, column: int, kind: str | None) -> Any:
    """Categories that are all numbers stay numbers, so that 1 and 1.0 are one level and 2 comes before 10."""
    if kind == "number":
        return reader.numbers(column)
    if not reader.holds_numbers(column):
        return reader.categories(column)
    if kind == "category" and (reader.holds_words(column) or has_leading_zeros(reader.table, column)):
        return reader.categories(column)
    return reader.numbers(column, "--missing, --skip, --columns or --categorical")


def _read_weights(reader: ColumnReader, column: int, frame: pd.DataFrame) -> np.ndarray | None:
    weights = reader.numbers(column)
    # A row without values is not fitted, so needs no weight.
    weights = np.where(np.isnan(weights) & frame.isna().all(axis=1), 0, weights)
    if np.isnan(weights).any():
        cell = reader.table.describe_cell(int(np.isnan(weights).argmax()), column)
        raise InputError(f"{cell} is no weight. Fill it in, or pass --skip")
    return read_weights("--weights", weights, open_source(frame.iloc[:, :1]))
