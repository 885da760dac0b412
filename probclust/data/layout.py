"""Which columns a model uses, and how new data is matched to them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from probclust.data.blocks import allocate, padded, seal
from probclust.data.codings import Coding, coding_for, distinct, positions_in
from probclust.data.sources import Source, describe_row, is_pandas, name_columns, open_source, require_columns
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.runtime import parallel_map

_LISTED_LEVELS = 10


@dataclass(frozen=True, eq=False)
class Layout:
    """The input's columns, and the part of them that the model sees."""

    columns: tuple[Hashable, ...]
    named: bool
    kept: np.ndarray
    set_aside: dict[Hashable, str] = field(default_factory=dict)
    rebuild: np.ndarray | None = None
    """Maps [1, kept columns] to the columns that were set aside, if they follow from them."""
    flat: bool = False
    codings: Mapping[Hashable, Coding] = field(default_factory=dict)
    integers: frozenset[Hashable] = frozenset()
    """The columns that had an integer type."""

    @staticmethod
    def whole(table: Table) -> "Layout":
        kept = np.arange(table.n_columns)
        return Layout(
            table.columns,
            table.index is not None,
            kept,
            flat=table.flat,
            codings=table.codings,
            integers=table.integers,
        )

    @property
    def names(self) -> list[Hashable]:
        return [self.columns[position] for position in self.kept]

    def open(self, new: Any) -> Source:
        """New rows, with the columns that the model uses. Frames are matched by name."""
        new = new.reshape(1, -1) if hasattr(new, "toarray") and new.ndim == 1 else new
        source = open_source(new, self.names if self.named else None)
        if source.index is not None and self.named:
            return source
        if source.flat and source.shape[0] == len(self.columns) > 1:  # one row
            source = open_source(np.array(new, object if source.codings else None).reshape(1, -1))
        # Where only the kept columns are given, nothing else can be meant.
        kept = np.arange(len(self.kept)) if self._only_kept(source.shape[1]) else self.kept
        old_names, names = source.names or range(source.shape[1]), self.names
        cells = source.cells
        if len(kept) < source.shape[1]:
            cells = [cells[j] if isinstance(cells, list) else cells[:, j] for j in kept]
        codings = {name: source.codings.get(old_names[j]) for name, j in zip(names, kept, strict=True)}
        coded = {name: coding for name, coding in codings.items() if coding is not None}
        return Source(cells, (source.shape[0], len(kept)), tuple(names), source.index, codings=coded)

    def others_in(self, new: Any) -> dict[Hashable, Any]:
        """The cells of new rows in the columns that the model does not use."""
        new = new.to_pandas() if hasattr(new, "to_pandas") else new
        if is_pandas(new) and self.named:
            return {name: new[name].array for name in getattr(new, "columns", ()) if name not in self.names}
        cells = np.asarray(new)
        whole = cells.ndim == 2 and cells.shape[1] == len(self.columns)
        return {name: cells[:, j] for j, name in enumerate(self.columns) if whole and j not in self.kept}

    def _only_kept(self, width: int) -> bool:
        if width != len(self.columns) and (self.rebuild is not None or width != len(self.kept)):
            raise InputError(f"the model was fitted on {len(self.columns)} columns, but the data has {width}")
        return width != len(self.columns)

    def select(self, table: Table) -> Table:
        """The model's columns of a table that has been read already."""
        if self.named and table.index is not None:
            require_columns(self.names, table.columns)
            kept = np.array([table.columns.index(name) for name in self.names])
        else:
            kept = np.arange(len(self.kept)) if self._only_kept(table.n_columns) else self.kept
        return self.recode(table.keep_columns(kept))

    def recode(self, table: Table) -> Table:
        """A table of the kept columns, in the codes of the fitted levels."""
        fitted = [self.codings.get(name) for name in self.names]
        require_numbers(table, [name for name, own in zip(table.columns, fitted, strict=True) if own is None])
        coded = [position for position, coding in enumerate(fitted) if coding is not None]
        if not coded or table.sparse:
            return table
        buffer = padded(table.all_rows())
        for position in coded:
            cells, name = buffer[: table.n_input_rows, position], table.columns[position]
            own = coding_for(present := distinct(cells), table.codings.get(name))
            labels = fitted[position].labels  # type: ignore[union-attr]
            # A number is the same level in float32 and in float64.
            codes = {_in_single(label): code for code, label in enumerate(labels)}
            codes |= {label: code for code, label in enumerate(labels)}
            given = [label if label in codes else _in_single(label) for label in own.labels]
            if unseen := [label not in codes for label in given].count(True):
                first = next(i for i, label in enumerate(given) if label not in codes)
                listed = ", ".join(map(repr, labels[:_LISTED_LEVELS])) + ", ..." * (
                    len(labels) > _LISTED_LEVELS
                )
                raise InputError(
                    f"{describe_row(table.index, int((cells == present[first]).argmax()))}, column {name!r} "
                    f"has the level {own.labels[first]!r}{f' and {unseen - 1} more' * (unseen > 1)}, which "
                    f"the model was not fitted on: it knows {listed}"
                )
            new_codes = np.array([*(codes[label] for label in given), np.nan])
            cells[:] = new_codes[np.nan_to_num(positions_in(present, cells), nan=-1).astype(int)]
        codings: Any = {table.columns[position]: fitted[position] for position in coded}
        return replace(table, codings=codings).counting(table.counted, buffer)

    def write(
        self,
        rows: np.ndarray,
        dropped: Mapping[Hashable, Any] | None = None,
        index: Any = None,
        whole: bool = False,
    ) -> Any:
        """Rows over the kept columns in the form of the input, with what is known of the other columns.

        With `whole`, a column that had an integer type gets it again if its values allow.
        """
        columns = {
            name: self.codings[name].decode(cells) if name in self.codings else cells
            for name, cells in zip(self.names, rows.T, strict=True)
        } | dict(dropped or {})
        if self.rebuild is not None:
            aside = [name for name in self.columns if name in self.set_aside]
            for name, cells in zip(aside, (self.rebuild[0] + rows @ self.rebuild[1:]).T, strict=True):
                given = np.asarray(columns.get(name, cells), np.float64)
                columns[name] = np.where(np.isnan(given), cells, given)
        for name in self.integers.intersection(columns).difference(self.codings) if whole else ():
            columns[name] = (
                cells.astype(np.int64) if ((cells := columns[name]) == cells.round()).all() else cells
            )
        ordered = {name: columns[name] for name in self.columns if name in columns} | columns
        if self.named:
            import pandas as pd

            return pd.DataFrame(ordered, index)
        rows = (
            rows
            if len(ordered) == rows.shape[1] and not (self.codings or whole)
            else np.column_stack([*ordered.values()])
        )
        return rows[:, 0] if self.flat else rows


def _in_single(label: Any) -> Any:
    return float(np.float32(label)) if isinstance(label, float) and label % 1 and abs(label) < 1e30 else label


def require_numbers(table: Table, names: Sequence[Hashable] | None = None) -> None:
    codings = {name: table.codings.get(name) for name in (table.columns if names is None else names)}
    other = {name: coding for name, coding in codings.items() if coding and coding.kind != "boolean"}
    if other:
        kinds = ", ".join(coding.kind for coding in other.values())
        raise InputError(
            f"this model needs numbers, but the type of {name_columns(list(other))} is {kinds}: convert or "
            "leave out, or use pc.Mixture(pc.Auto(), k)"
        )


def require_values(table: Table) -> None:
    if (
        table.gaps
        and np.isnan(table.values[:64]).all(axis=0).any()
        and (empty := np.isnan(table.values).all(axis=0)).any()
    ):
        raise InputError(f"column {table.columns[empty.argmax()]!r} has no values: every cell is missing")


def numeric_columns(table: Table, sparse: bool = False) -> tuple[Table, Layout]:
    """All columns, as numbers."""
    if table.sparse and not sparse:
        raise InputError("this model needs dense data, not a sparse matrix: pass data.toarray()")
    require_numbers(table)
    require_values(table)
    if table.codings:
        table = table.remember("uncoded", lambda: replace(table, codings={}))
    return table, Layout.whole(table)


def distinct_cells(table: Table, position: int) -> np.ndarray:
    """A column's values among the rows that count, in rising order."""
    small = table.remember("small codes", lambda: _small_codes(table))
    return (
        np.flatnonzero(small[position]) * 1.0
        if small[position].any()
        else distinct(table.values[:, position])
    )


def _small_codes(table: Table) -> np.ndarray:
    """Columns x 64: which values occur, for the columns that hold only whole numbers from 0 to 63.

    That is most categorical columns, and one pass over the rows finds it for all of them.
    """

    def scan(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        cells = table.buffer[rows]
        with np.errstate(invalid="ignore"):
            codes = cells.astype(np.uint8)
        fits = (codes == cells) & (codes < 64)
        bits = np.bitwise_or.reduce(np.left_shift(fits, codes, dtype=np.uint64), axis=0)
        return bits, (fits | np.isnan(cells) if table.gaps else fits).all(axis=0)

    bits, fits = zip(*parallel_map(scan, list(table.chunks())), strict=True)
    present = np.bitwise_or.reduce(bits)[:, None] >> np.arange(64, dtype=np.uint64) & np.uint64(1)
    return (present > 0) & np.all(fits, axis=0)[:, None]


def coded_columns(table: Table, names: frozenset[Hashable] | None = None) -> tuple[Table, Layout]:
    """Some or all columns as codes of the levels that occur in the rows that count; any others as numbers."""
    if table.sparse:
        raise InputError("this model needs dense data, not a sparse matrix: pass data.toarray()")

    def recode() -> Table:
        require_values(table)
        chosen = [position for position, name in enumerate(table.columns) if names is None or name in names]
        present = {position: distinct_cells(table, position) for position in chosen}
        codings = {
            table.columns[j]: coding_for(own, table.codings.get(table.columns[j]))
            for j, own in present.items()
        }
        uncounted = None if table.uncounted is None else table.uncounted.copy()
        for position in chosen if uncounted is not None else ():
            # A level that was not fitted says nothing about the cluster.
            uncounted[:, position] = positions_in(present[position], uncounted[:, position])  # type: ignore[index]
        coded = replace(table, codings=codings, uncounted=uncounted)
        changing = {j: own for j, own in present.items() if not np.array_equal(own, np.arange(len(own)))}
        if not changing:
            return coded
        # Codes that count up from somewhere, such as 1 to 5, need only be shifted.
        shifts = np.zeros(table.n_columns)
        for position in [
            j for j, own in changing.items() if np.array_equal(own - own[0], np.arange(len(own)))
        ]:
            shifts[position] = changing.pop(position)[0]
        buffer = allocate(table.capacity, (table.n_columns,), table.buffer.dtype)

        def write(rows: slice) -> None:
            np.subtract(table.buffer[rows], shifts, out=buffer[rows], casting="same_kind")
            for position, own in changing.items():
                buffer[rows, position] = positions_in(own, table.buffer[rows, position])

        parallel_map(write, list(table.chunks()))
        return replace(coded, buffer=seal(buffer, table.n_rows), largest=max(table.largest, table.n_rows))

    coded = table.remember(("coded", names), recode)
    return coded, Layout.whole(coded)
