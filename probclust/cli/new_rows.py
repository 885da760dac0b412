"""Matches a table's columns and levels to those of a fitted model."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probclust.classical.fit import ClassicalFit
from probclust.cli.categories import matcher
from probclust.cli.columns import ColumnReader
from probclust.cli.options import ReadOptions
from probclust.cli.table import Table, counted, shorten
from probclust.data.sources import name_columns
from probclust.errors import InputError
from probclust.results.fit import Fit
from probclust.results.report import frame_of


@dataclass(frozen=True)
class NewRows:
    frame: pd.DataFrame
    covariates: pd.DataFrame | None
    used: list[str]  # by the file's names
    decimal: str
    notes: tuple[str, ...]
    empty: list[str]  # those of `frame` with no value, by the file's names

    def score(self, fit: Fit) -> pd.DataFrame:
        """The columns of `Fit.to_frame`, and the log density if the model has one."""
        if isinstance(fit, ClassicalFit):
            return fit.to_frame(self.frame)
        shares = fit.predict_proba(self.frame, covariates=self.covariates)
        results = frame_of(shares, self.frame.index)
        if hasattr(fit, "log_likelihood"):
            results["log_density"] = fit.log_density(self.frame, covariates=self.covariates)
        return results


class Inputs(NamedTuple):
    """The data, or the covariates, that a model was fitted on."""

    used: Sequence[Hashable]
    unused: Sequence[Hashable]
    levels: Mapping[Hashable, list[Any]]

    @property
    def array_columns(self) -> range:
        """The positions of all its columns if it was an array, and otherwise none."""
        positions = range(len(self.used) + len(self.unused))
        return positions if {*self.used, *self.unused} == set(positions) else range(0)


def match_rows(fit: Fit, table: Table, options: ReadOptions) -> NewRows:
    reader = ColumnReader(table, options)
    inputs = [Inputs(fit.columns, list(fit.set_aside), fit.levels)]
    if fit.preparation is not None:
        inputs = [Inputs(fit.preparation.layout.names, [], {})]
    if (layout := fit._table.covariate_layout) is not None:
        levels = {name: coding.labels for name, coding in layout.codings.items()}
        inputs.append(
            Inputs(layout.names, [name for name in layout.columns if name not in layout.names], levels)
        )
    notes: list[str] = []
    sources = _find_columns(reader, inputs, notes)
    frame, *covariates = (_read(reader, own, found) for own, found in zip(inputs, sources, strict=True))
    used = list(dict.fromkeys(column for found in sources for column in found.values()))
    empty = [table.names[column] for name, column in sources[0].items() if frame[name].isna().all()]
    if fit._table.remarks.groups is not None:
        notes.append("The model was fitted on groups of rows. Here each row is assigned by itself.")
    notes += reader.notes(used) + reader.check_rows(frame)
    names = [table.names[column] for column in used]
    return NewRows(frame, covariates[0] if covariates else None, names, reader.decimal, tuple(notes), empty)


def _read(reader: ColumnReader, inputs: Inputs, sources: Mapping[Hashable, int]) -> pd.DataFrame:
    columns = {
        name: reader.known_levels(column, inputs.levels[name])
        if name in inputs.levels
        else reader.numbers(column)
        for name, column in sources.items()
    }
    # A model of an array counts on its full width.
    return reader.frame({name: columns.get(name, np.nan) for name in inputs.array_columns or columns})


def _find_columns(reader: ColumnReader, inputs: list[Inputs], notes: list[str]) -> list[dict[Hashable, int]]:
    """For the data and for any covariates, the table's column for each that the model uses."""
    table, asked = reader.table, reader.options.columns
    everything = list(range(len(table.names)))
    offered = [table.find("--columns", name) for name in asked] if asked else everything
    positions = [own.array_columns for own in inputs]
    # Where --columns lists the unnamed ones, it need not repeat the others.
    among = everything if any(positions) else offered
    sources = [{} if own.array_columns else _by_name(table, own.used, among) for own in inputs]
    if any(positions):
        others = [column for column in offered if not any(column in found.values() for found in sources)]
        if not asked and all(positions) and len(inputs) > 1:
            raise InputError(
                "the model has no column names: list its data, then its covariates, in --columns"
            )
        ordered = _by_position(reader, others, sum(map(len, positions)))
        names = ", ".join(table.names[column] for column in ordered)
        notes.append(f"The model has no names for these columns, so they were taken in order: {names}.")
        columns = iter(ordered)
        for own, unnamed, found in zip(inputs, positions, sources, strict=True):
            found.update(
                {name: column for name, column in zip(unnamed, columns, strict=False) if name in own.used}
            )
    return sources


def _by_name(table: Table, names: Sequence[Hashable], offered: list[int]) -> dict[Hashable, int]:
    find = matcher([table.names[column] for column in offered])
    found = {name: [offered[position] for position in find(str(name))] for name in names}
    if absent := [name for name in names if not found[name]]:
        place = "--columns" if len(offered) < len(table.names) else "the file"
        advice = f". {table.suggest(str(absent[0]))}" * (place == "the file")
        raise InputError(f"{place} lacks {name_columns(absent)}, which the model was fitted on{advice}")
    owners: dict[int, Hashable] = {}
    for name, (column, *others) in found.items():
        if others:
            rivals = name_columns([table.names[own] for own in found[name]])
            raise InputError(f"{rivals} all match the model's {name!r}. Choose one with --columns")
        if owners.setdefault(column, name) != name:
            both = name_columns([owners[column], name])
            raise InputError(f"the model has {both}, but the file only {table.names[column]!r}")
    return {name: column for column, name in owners.items()}


def _by_position(reader: ColumnReader, columns: list[int], count: int) -> list[int]:
    """The first of these that makes the count: the usable columns, those of them with numbers, and all."""
    choices = [columns]
    if not reader.options.columns:
        usable = [column for column in columns if not reader.reason_not_to_use(column)]
        choices = [usable, list(filter(reader.holds_numbers, usable)), columns]
    for choice in choices:
        if len(choice) == count:
            return choice
    names = shorten(repr(reader.table.names[column]) for column in columns)
    raise InputError(
        f"the model was fitted on {counted(count, 'column')} without names, and cannot tell which they "
        f"are of {names}. List them in order in --columns"
    )
