"""A checked, private copy of a numeric table."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from probclust.data.blocks import LARGEST_BLOCK, Blocks, Context, allocate, capacity, padded
from probclust.data.sources import Source, describe_row, in_row_order, numeric_array, open_source
from probclust.errors import InputError
from probclust.runtime import parallel_map

Value = TypeVar("Value")

LARGEST_VALUE = 1e100  # sums of squares must stay finite
_SINGLE_PRECISION_CELLS = 2**16  # a smaller table gains nothing from float32
_CHUNK_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Table:
    """The rows that count, padded for compiled code, and those that do not (no values, or frequency 0)."""

    buffer: np.ndarray
    frequency_buffer: np.ndarray | None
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
    context: Context = field(default_factory=Context)
    """Padded like the buffer."""
    uncounted_context: Context = field(default_factory=Context)
    covariate_layout: Any = None
    group_names: Any = None
    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def values(self) -> np.ndarray:
        return self.buffer[: self.n_rows]

    @property
    def frequencies(self) -> np.ndarray | None:
        return None if self.frequency_buffer is None else self.frequency_buffer[: self.n_rows]

    @property
    def weights(self) -> np.ndarray:
        """The frequencies, or ones."""
        return np.broadcast_to(1.0, self.n_rows) if self.frequencies is None else self.frequencies

    @cached_property
    def n(self) -> float:
        """The number of observations: the sum of the frequencies."""
        return float(self.n_rows if self.frequencies is None else self.frequencies.sum())

    @cached_property
    def label_weights(self) -> np.ndarray:
        """How many hidden labels each row stands for: its frequency, or its part of one group."""
        if self.context.groups is None:
            return self.weights
        groups = self.context.groups[: self.n_rows]
        return 1 / np.bincount(groups)[groups]

    @cached_property
    def n_labels(self) -> float:
        return self.n if self.context.groups is None else float(self.context.groups.max() + 1)

    @property
    def n_input_rows(self) -> int:
        return self.n_rows if self.counted is None else len(self.counted)

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    def remember(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Work that the fits of a sweep share."""
        if key not in self._memo:
            self._memo.setdefault(key, compute())
        return self._memo[key]

    def blocks(self, preferred_size: int) -> Blocks:
        return Blocks.of(self.buffer, self.frequency_buffer, self.context, self.n_rows, preferred_size)

    def chunks(self) -> Iterator[slice]:
        return chunks(self.n_rows, self.n_columns)

    def keep_columns(self, kept: np.ndarray) -> "Table":
        buffer = allocate(self.n_rows, (len(kept),), self.buffer.dtype)
        for rows in self.chunks():
            buffer[rows] = self.buffer[rows][:, kept]
        return replace(
            self,
            buffer=_seal(buffer, self.n_rows),
            columns=tuple(self.columns[position] for position in kept),
            uncounted=None if self.uncounted is None else self.uncounted[:, kept],
        )

    def distinct_rows(self) -> "Table":
        _, firsts, copies = np.unique(self.values, axis=0, return_index=True, return_inverse=True)
        return self.take(firsts, np.bincount(copies.ravel(), self.weights))

    def ungrouped(self) -> "Table":
        return (
            self if self.context.groups is None else replace(self, context=self.context._replace(groups=None))
        )

    def take(self, rows: Any, frequencies: np.ndarray | None = None, room: int = 0) -> "Table":
        """Some of the rows that count, ungrouped, padded as if there were `room` of them."""
        covariates = self.context.covariates
        return self.of_rows(
            self.values[rows], None if covariates is None else covariates[rows], frequencies, room
        )

    def of_rows(
        self, values: np.ndarray, covariates: Any, frequencies: np.ndarray | None = None, room: int = 0
    ) -> "Table":
        """A float64 table of other complete rows with these columns."""
        return Table(
            sealed(values, room),
            None if frequencies is None else padded(frequencies, np.float64, room),
            len(values),
            self.columns,
            self.largest,
            flat=self.flat,
            context=Context(None if covariates is None else sealed(covariates, room)),
            covariate_layout=self.covariate_layout,
        )


def sealed(rows: np.ndarray, room: int = 0, dtype: Any = np.float64) -> np.ndarray:
    return _seal(padded(rows, dtype, room), len(rows))


def chunks(n_rows: int, width: int) -> Iterator[slice]:
    """Slices of rows that fit in cache, for work in NumPy."""
    step = max(_CHUNK_CELLS // width, 1)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def read_table(data: Any, frequencies: Any = None) -> Table:
    """Check and copy data to fit."""
    source = open_source(data)
    if source.shape[0] == 0:
        raise InputError(f"the data has no rows (shape {source.shape})")
    return copy_source(source, _read_frequencies(frequencies, source), for_fitting=True)


def copy_source(source: Source, frequencies: np.ndarray | None = None, *, for_fitting: bool) -> Table:
    n_rows, n_columns = source.shape
    single = source.single_precision and n_rows * n_columns > _SINGLE_PRECISION_CELLS
    buffer = allocate(n_rows, (n_columns,), np.float32 if single else np.float64)

    def copy(rows: slice) -> float:
        source.copy_rows(rows, buffer[rows])
        return float(np.maximum(buffer[rows].max(), -buffer[rows].min()))

    largest = float(np.max(parallel_map(copy, list(chunks(n_rows, n_columns))), initial=0))
    columns = source.names or tuple(range(n_columns))
    table = Table(buffer, None, n_rows, columns, largest, source.index, flat=source.flat)
    counted = None if frequencies is None else frequencies > 0
    if not largest <= LARGEST_VALUE:
        observed, largest = _check_cells(table, for_fitting)
        counted = observed if counted is None else counted & observed
    if counted is not None and not counted.all():
        if for_fitting and not counted.any():
            raise InputError("every row with values has frequency 0")
        table = _set_apart(table, counted)
        frequencies = None if frequencies is None else frequencies[counted]
    _seal(buffer, table.n_rows)
    return replace(
        table, frequency_buffer=None if frequencies is None else padded(frequencies), largest=largest
    )


def _seal(buffer: np.ndarray, n_rows: int) -> np.ndarray:
    """Fill the last block with a real row: zeros can be outside a family's support."""
    buffer[n_rows : n_rows + LARGEST_BLOCK] = buffer[0]
    buffer.flags.writeable = False
    return buffer


def _set_apart(table: Table, counted: np.ndarray) -> Table:
    """Move the rows that count to the front, in place."""
    uncounted = table.values[~counted]
    filled = 0
    for rows in table.chunks():
        kept = table.buffer[rows][counted[rows]]
        table.buffer[filled : filled + len(kept)] = kept
        filled += len(kept)
    used = capacity(filled)
    return replace(table, buffer=table.buffer[:used], n_rows=filled, counted=counted, uncounted=uncounted)


def _check_cells(table: Table, for_fitting: bool) -> tuple[np.ndarray, float]:
    """Refuse infinities and gaps in a row. Returns which rows have values, and the largest value."""
    missing = np.isnan(table.values)

    def locate(cells: np.ndarray, first_row: int = 0) -> str:
        row, column = np.unravel_index(cells.argmax(), cells.shape)
        return f"{describe_row(table.index, first_row + int(row))}, column {table.columns[column]!r}"

    largest = 0.0
    for rows in table.chunks():
        sizes = np.abs(table.buffer[rows], dtype=np.float64)
        if (huge := sizes > LARGEST_VALUE).any():
            raise InputError(
                f"{locate(huge, rows.start)} is {table.buffer[rows][huge][0]:g}: "
                f"values must be finite, and at most {LARGEST_VALUE:g} in size"
            )
        largest = np.fmax.reduce(sizes, axis=None, initial=largest)
    if for_fitting and (empty := missing.all(axis=0)).any():
        raise InputError(f"column {table.columns[empty.argmax()]!r} has no values: every cell is missing")
    observed = ~missing.all(axis=1)
    missing &= observed[:, None]
    if missing.any():
        raise InputError(
            f"{locate(missing)} is missing (NaN), and this model needs each row whole or wholly missing: "
            f"drop or fill in the rows with gaps ({missing.any(axis=1).sum()} of {table.n_rows})"
        )
    return observed, float(largest)


def _read_frequencies(frequencies: Any, source: Source) -> np.ndarray | None:
    if frequencies is None:
        return None
    counts = numeric_array("frequencies", in_row_order(frequencies, source.index)).astype(np.float64)
    if counts.shape != source.shape[:1]:
        raise InputError(f"frequencies has shape {counts.shape}, but the data has {source.shape[0]} rows")
    if (bad := ~(np.isfinite(counts) & (counts >= 0))).any():
        row = int(bad.argmax())
        raise InputError(
            f"frequencies must be finite and not negative, "
            f"but {describe_row(source.index, row)} has {counts[row]:g}"
        )
    if not counts.any():
        raise InputError("frequencies are all zero")
    if counts.sum() < 1.001 and np.count_nonzero(counts) > 1:
        raise InputError(f"frequencies add up to {counts.sum():.3g}: they must be counts, not shares")
    return counts
