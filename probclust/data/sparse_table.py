"""A table that is held as a SciPy CSR matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from probclust.data.blocks import Blocks, capacity, padded, round_up
from probclust.data.sparse import Entries, SparseRows
from probclust.data.table import Table, chunks


@dataclass(frozen=True, eq=False)
class SparseTable(Table):
    """Its padding is empty rows, and it has no gaps."""

    buffer: Any

    sparse: ClassVar[bool] = True

    @cached_property
    def values(self) -> Any:
        return _with_height(self.buffer, self.n_rows)

    def dense(self, rows: Any) -> np.ndarray:
        return self.values[rows].toarray()

    def chunks(self) -> Iterator[slice]:
        return chunks(self.n_rows, self.buffer.nnz // (8 * max(self.n_rows, 1)) + 1)

    def _blocks_of(self, size: int) -> Blocks:
        def lay_out() -> SparseRows:
            matrix, lengths = self.buffer, np.diff(self.buffer.indptr)
            room = round_up(int(np.diff(matrix.indptr[::size]).max()), 32)
            rows = np.repeat(np.arange(self.capacity, dtype=np.int32), lengths)
            arrays: Any = [
                padded(array, dtype, matrix.nnz + room)
                for array, dtype in ((rows, np.int32), (matrix.indices, np.int32), (matrix.data, np.float64))
            ]
            arrays[0][matrix.nnz :] = self.capacity
            starts: Any = matrix.indptr.astype(np.int64)
            return SparseRows(
                starts,
                Entries(arrays[0], arrays[1], arrays[2], matrix.shape),
                room,
                max(int(lengths.max()), 1),
            )

        rows = self.remember(("rows", size), lay_out)
        return Blocks.of(rows, self.frequency_buffer, self.context, self.n_rows, size)

    def find_cell(self, wrong: Callable[[np.ndarray, slice], np.ndarray]) -> str | None:
        """Only the entries are tried."""
        if not (found := wrong(self.buffer.data, slice(None))).any():
            return None
        entry = int(found.argmax())
        row = int(np.searchsorted(self.buffer.indptr, entry, side="right")) - 1
        return self.name_cell(row, int(self.buffer.indices[entry]))

    def all_rows(self) -> Any:
        from scipy.sparse import vstack

        if self.counted is None:
            return self.values
        return vstack([self.values, self.uncounted], "csr")[
            np.argsort(np.argsort(~self.counted, kind="stable"))
        ]

    def counting(self, counted: np.ndarray | None, buffer: Any) -> Table:
        inside, outside = (buffer, None) if counted is None else (buffer[counted], buffer[~counted])
        changes = {"n_rows": inside.shape[0], "counted": counted, "uncounted": outside}
        return replace(self, buffer=pad_matrix(inside), **changes, **self.remarks.divide(counted))

    def _hold(self, values: Any, room: int) -> tuple[type[Table], Any, bool]:
        if isinstance(values, np.ndarray):
            return super()._hold(values, room)
        return SparseTable, pad_matrix(values, room), False


def pad_matrix(matrix: Any, room: int = 0) -> Any:
    return _with_height(matrix, capacity(max(matrix.shape[0], room)))


def _with_height(matrix: Any, height: int) -> Any:
    """More or fewer empty rows at the end. The entries are shared."""
    starts = np.pad(matrix.indptr[: height + 1], (0, max(height - matrix.shape[0], 0)), "edge")
    return type(matrix)((matrix.data, matrix.indices, starts), (height, matrix.shape[1]))
