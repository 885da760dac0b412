"""A checked, private copy of a table."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np

from probclust import runtime
from probclust.checkpoints import digest
from probclust.data.blocks import Blocks, Context, allocate, block_size, capacity, padded, seal, sealed
from probclust.data.codings import Coding
from probclust.data.remarks import Remarks
from probclust.data.sources import describe_row
from probclust.errors import InputError

Value = TypeVar("Value")

LARGEST_VALUE = 1e100  # sums of squares must stay finite
_CHUNK_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Table:
    """The rows that count, padded for compiled code, and those that do not (no values, or no weight)."""

    buffer: np.ndarray
    frequency_buffer: np.ndarray | None
    """Times any sampling weights."""
    n_rows: int
    columns: tuple[Hashable, ...]
    """A frame's names, or an array's positions."""
    largest: float
    """No value is larger in size."""
    index: Any = None
    """A frame's index, over all rows; None for an array."""
    counted: np.ndarray | None = None
    """Which input rows count; None if all do."""
    uncounted: np.ndarray | None = None
    flat: bool = False
    """Whether the input had one dimension."""
    gaps: bool = False
    """Whether any row that counts has a NaN."""
    codings: Mapping[Hashable, Coding] = field(default_factory=dict)
    integers: frozenset[Hashable] = frozenset()
    """The columns that had an integer type."""
    dropped: Mapping[Hashable, Any] = field(default_factory=dict)
    """The cells of the input's other columns."""
    remarks: Remarks = field(default_factory=Remarks)
    context: Context = field(default_factory=Context)
    """Padded like the buffer."""
    uncounted_context: Context = field(default_factory=Context)
    covariate_layout: Any = None
    group_names: Any = None
    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    sparse: ClassVar[bool] = False

    @property
    def values(self) -> np.ndarray:
        return self.buffer[: self.n_rows]

    def of_counted(self, per_input_row: Any) -> Any:
        return per_input_row if self.counted is None else per_input_row[self.counted]

    def for_input_rows(self, counted: np.ndarray, blank: Any) -> np.ndarray:
        """The reverse: the rows that do not count get `blank`."""
        if self.counted is None:
            return counted
        whole = np.full((self.n_input_rows, *counted.shape[1:]), blank, counted.dtype)
        whole[self.counted] = counted
        return whole

    def for_all_rows(self, compute: Callable[["Table"], Any], blank: Any, counted: Any = None) -> np.ndarray:
        """A result for every input row, given any for those `counted`. A row with no values gets `blank`."""
        if counted is None:
            counted = compute(self) if self.n_rows else np.asarray(blank)[None][:0]
        result = self.for_input_rows(counted, blank)
        if self.counted is not None and self.uncounted is not None:
            apart = np.flatnonzero(~self.counted)
            observed = np.ones(len(apart), bool) if self.sparse else ~np.isnan(self.uncounted).all(axis=1)
            if observed.any():
                result[apart[observed]] = compute(self.uncounted_rows(observed))
        return result

    @property
    def input_rows(self) -> np.ndarray:
        """The position in the input of each row that counts."""
        return np.arange(self.n_rows) if self.counted is None else np.flatnonzero(self.counted)

    def numbers(self, values: np.ndarray) -> np.ndarray:
        """Rows in which the codes of numbers are those numbers again."""
        coded = [
            (j, own)
            for j, name in enumerate(self.columns)
            if (own := self.codings.get(name)) and own.kind == "number"
        ]
        values = np.array(values, np.float64) if coded else values
        for position, coding in coded:
            levels = np.append(coding.levels.to_numpy(np.float64), np.nan)
            values[:, position] = levels[np.nan_to_num(values[:, position], nan=-1).astype(int)]
        return values

    def dense(self, rows: Any) -> np.ndarray:
        return self.values[rows]

    @property
    def covariates(self) -> np.ndarray | None:
        return None if self.context.covariates is None else self.context.covariates[: self.n_rows]

    @property
    def frequencies(self) -> np.ndarray | None:
        return None if self.frequency_buffer is None else self.frequency_buffer[: self.n_rows]

    @property
    def weights(self) -> np.ndarray:
        """The frequencies, or ones."""
        return np.broadcast_to(1.0, self.n_rows) if self.frequencies is None else self.frequencies

    @property
    def counts(self) -> np.ndarray:
        """The frequencies as they were given, without sampling weights; or ones."""
        given = self.remarks.frequencies
        return np.broadcast_to(1.0, self.n_rows) if given is None else self.of_counted(given)

    @property
    def surveyed(self) -> bool:
        return self.remarks.sampling_weights is not None

    @cached_property
    def n(self) -> float:
        """The number of observations: the sum of the frequencies."""
        if self.context.copies is not None:
            return float(self.weights @ self.context.copies[: self.n_rows])
        return float(self.n_rows if self.frequencies is None else self.frequencies.sum())

    @cached_property
    def label_weights(self) -> np.ndarray:
        """How many hidden labels each row stands for: its frequency, or its part of one group."""
        if self.context.groups is None:
            return self.weights
        groups, copies = self.context.groups[: self.n_rows], self.context.copies
        return (1 if copies is None else copies[: self.n_rows]) / np.bincount(groups)[groups]

    @cached_property
    def n_labels(self) -> float:
        return self.n if self.context.groups is None else float(self.context.groups.max() + 1)

    @cached_property
    def group_firsts(self) -> np.ndarray:
        """Each group's first row."""
        return np.unique(self.context.groups[: self.n_rows], return_index=True)[1]

    @property
    def n_input_rows(self) -> int:
        return self.n_rows if self.counted is None else len(self.counted)

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    @property
    def capacity(self) -> int:
        return self.buffer.shape[0]

    def remember(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Work that the fits of a sweep share."""
        if key not in self._memo:
            self._memo.setdefault(key, compute())
        return self._memo[key]

    def fingerprint(self) -> str:
        values: Any = self.values
        cells = (values.data, values.indices, values.indptr) if self.sparse else values
        return digest((cells, self.frequency_buffer, self.context, self.remarks.held_out))

    def blocks(self, preferred_size: int) -> Blocks:
        """Grouped rows are never split between blocks."""
        whole = self.context.groups is not None
        return self._blocks_of(self.capacity if whole else block_size(self.capacity, preferred_size))

    def as_block(self) -> Blocks:
        return self._blocks_of(self.capacity)

    def _blocks_of(self, size: int) -> Blocks:
        def share() -> Blocks:
            return Blocks.of(self.buffer, self.frequency_buffer, self.context, self.n_rows, size)

        # The CPU shares the buffers. Any other device gets one copy.
        return share() if runtime.on_cpu() else replace(self.remember("on the device", share), size=size)

    def chunks(self) -> Iterator[slice]:
        return chunks(self.n_rows, self.n_columns)

    # Messages

    def name_row(self, row: int) -> str:
        """A row that counts, as the user knows it."""
        row, numbers = row if self.counted is None else self.input_rows[row], self.remarks.row_numbers
        return describe_row(self.index, row if numbers is None or self.index is not None else numbers[row])

    def find_cell(self, wrong: Callable[[np.ndarray, slice], np.ndarray]) -> str | None:
        """The first cell of which `wrong(values, rows)` is true: "row 3, column 'a' is 2"."""
        for rows in self.chunks():
            if (found := wrong(self.buffer[rows], rows)).any():
                row, column = np.unravel_index(found.argmax(), found.shape)
                return self.name_cell(rows.start + int(row), int(column))
        return None

    def name_cell(self, row: int, column: int) -> str:
        value = self.buffer[row, column]
        shown = "missing (NaN)" if np.isnan(value) else f"{value:g}"
        return f"{self.name_row(row)}, column {self.columns[column]!r} is {shown}"

    def refuse_gaps(self, reason: str) -> None:
        if self.gaps:
            raise InputError(
                f"{self.find_cell(lambda values, _: np.isnan(values))}, and {reason}: drop or fill in the "
                f"rows with gaps ({np.isnan(self.values).any(axis=1).sum()} of {self.n_input_rows})"
            )

    # Other tables

    @cached_property
    def description(self) -> "Table":
        """The columns and the covariates, with no rows."""
        covariates = self.context.covariates
        return self.of_rows(np.zeros((0, self.n_columns)), None if covariates is None else covariates[:0])

    def all_rows(self) -> np.ndarray:
        """The values of every input row."""
        if self.counted is None:
            return self.values
        values = np.empty((self.n_input_rows, self.n_columns), self.buffer.dtype)
        values[self.counted], values[~self.counted] = self.values, self.uncounted
        return values

    def part(self, kept: Sequence[int] | np.ndarray) -> "Table":
        """Some columns. Every row that counts still does, even if it has no value in them."""
        kept = np.asarray(kept, int)
        if np.array_equal(kept, np.arange(self.n_columns)):
            return self

        def copy() -> Table:
            buffer = allocate(self.capacity, (len(kept),), self.buffer.dtype)
            for rows in self.chunks():
                np.take(self.buffer[rows], kept, axis=1, out=buffer[rows], mode="clip")
            columns = tuple(self.columns[position] for position in kept)
            return replace(
                self,
                buffer=seal(buffer, self.n_rows),
                columns=columns,
                uncounted=None if self.uncounted is None else self.uncounted[:, kept],
                flat=self.flat or len(kept) == 1,
                gaps=self.gaps and bool(np.isnan(buffer[: self.n_rows]).any()),
                codings={name: self.codings[name] for name in columns if name in self.codings},
            )

        return self.remember(("part", kept.tobytes()), copy)

    def keep_columns(self, kept: np.ndarray) -> "Table":
        """Some columns. Rows with no value in them no longer count."""
        if np.array_equal(kept, np.arange(self.n_columns)):
            return self
        values, dropped = self.all_rows(), dict(self.dropped)
        for position in np.setdiff1d(np.arange(self.n_columns), kept):
            coding, cells = self.codings.get(name := self.columns[position]), values[:, position]
            dropped[name] = cells.copy() if coding is None else coding.decode(cells)
        table = replace(self.part(kept), dropped=dropped, flat=self.flat)
        if not table.gaps or (observed := ~np.isnan(table.values).all(axis=1)).all():
            return table
        counted = np.ones(self.n_input_rows, bool) if self.counted is None else self.counted.copy()
        counted[counted] = observed
        return table.counting(counted, padded(table.all_rows()))

    def counting(self, counted: np.ndarray | None, buffer: np.ndarray) -> "Table":
        """The table in which these input rows count. `buffer` has all of them, and is rearranged."""
        filled, uncounted = self.n_input_rows, None
        if counted is not None:
            filled, uncounted = 0, buffer[: len(counted)][~counted]
            for rows in chunks(len(counted), self.n_columns):
                kept = buffer[rows][counted[rows]]
                buffer[filled : filled + len(kept)] = kept
                filled += len(kept)
        return replace(
            self,
            buffer=seal(buffer[: capacity(filled)], filled),
            n_rows=filled,
            counted=counted,
            uncounted=uncounted,
            gaps=self.gaps and any(np.isnan(buffer[rows]).any() for rows in chunks(filled, self.n_columns)),
            **self.remarks.divide(counted),
        )

    def reweighted(self, frequencies: np.ndarray) -> "Table":
        """With other frequencies for the rows that count. Those with 0 no longer do."""
        whole = np.zeros(self.n_input_rows)
        whole[slice(None) if self.counted is None else self.counted] = frequencies
        rows = self.all_rows()
        table = replace(self, remarks=self.remarks._replace(frequencies=whole))
        return table.counting(whole > 0, rows if self.sparse else padded(rows))

    def with_buffer_of(self, other: "Table") -> "Table":
        return replace(self, buffer=other.buffer, largest=other.largest, gaps=other.gaps)

    def with_values(self, values: np.ndarray, **changes: Any) -> "Table":
        """Other values for the rows that count."""
        largest = float(np.fmax.reduce(np.abs(values), axis=None, initial=0))
        buffer, gaps = sealed(values, self.capacity), bool(np.isnan(values).any())
        return replace(self, buffer=buffer, largest=largest, gaps=gaps, **changes)

    def distinct_rows(self) -> tuple["Table", np.ndarray]:
        """One copy of each row, with its summed frequency; and which of them each row is."""
        known = [] if self.context.known is None else [self.context.known[: self.n_rows]]
        parts = [self.dense(slice(None)), *known, *([] if self.covariates is None else [self.covariates])]
        firsts, copies = find_distinct(np.column_stack(parts) if len(parts) > 1 else parts[0])
        return self.take(firsts, np.bincount(copies, self.weights)), copies

    def ungrouped(self) -> "Table":
        """Each row by itself, with no known label."""
        if self.context.groups is None and self.context.known is None:
            return self
        return replace(self, context=Context(self.context.covariates))

    def take(self, rows: Any, frequencies: np.ndarray | None = None, room: int = 0) -> "Table":
        """Some of the rows that count, ungrouped, padded as if there were `room` of them."""
        covariates, known = (
            None if array is None else array[: self.n_rows][rows]
            for array in (self.context.covariates, self.context.known)
        )
        return self.of_rows(self.values[rows], covariates, frequencies, room, known)

    def uncounted_rows(self, rows: np.ndarray) -> "Table":
        """Some of the rows that do not count, as if they did. Messages name them as the user knows them."""
        context = self.uncounted_context
        covariates, known = (
            None if array is None else array[rows] for array in (context.covariates, context.known)
        )
        counted = ~self.counted  # type: ignore[operator]
        counted[counted] = rows
        table = self.of_rows(self.uncounted[rows], covariates, known=known)  # type: ignore[index]
        return replace(table, index=self.index, counted=counted)

    def of_rows(
        self,
        values: np.ndarray,
        covariates: Any,
        frequencies: np.ndarray | None = None,
        room: int = 0,
        known: np.ndarray | None = None,
    ) -> "Table":
        """A float64 table of other rows with these columns."""
        kind, buffer, gaps = self._hold(values, room)
        return kind(
            buffer,
            None if frequencies is None else padded(frequencies, np.float64, room),
            values.shape[0],
            self.columns,
            self.largest,
            flat=self.flat,
            gaps=gaps,
            codings=self.codings,
            context=Context(
                None if covariates is None else sealed(covariates, room),
                known=None if known is None else sealed(known, room, np.int32),
            ),
            covariate_layout=self.covariate_layout,
        )

    def _hold(self, values: Any, room: int) -> tuple[type["Table"], Any, bool]:
        return Table, sealed(values, room), bool(np.isnan(values).any())


def chunks(n_rows: int, width: int) -> Iterator[slice]:
    """Slices of rows that fit in cache, for work in NumPy."""
    step = max(_CHUNK_CELLS // width, 1)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def as_bytes(rows: np.ndarray) -> np.ndarray:
    """Each row as one element. Equal rows, gaps included, give equal ones."""
    cells = np.ascontiguousarray(np.where(np.isnan(rows), np.nan, rows + 0))  # adding 0 turns -0.0 into 0.0
    return cells.view(np.dtype((np.void, cells.shape[1] * cells.itemsize))).ravel()


def find_distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first occurs, and which of them each row is."""
    return np.unique(as_bytes(rows), return_index=True, return_inverse=True)[1:]
