"""From the user's data and per-row arguments to a checked `Table`."""

from dataclasses import replace
from typing import Any

import numpy as np

from probclust.data.blocks import allocate
from probclust.data.remarks import Remarks
from probclust.data.sources import Source
from probclust.data.sparse_table import SparseTable
from probclust.data.table import LARGEST_VALUE, Table, chunks
from probclust.errors import InputError
from probclust.runtime import parallel_map

_SINGLE_PRECISION_CELLS = 2**16  # a smaller table gains nothing from float32
_NO_REMARKS = Remarks()


def copy_source(source: Source, remarks: Remarks = _NO_REMARKS, keep_empty_rows: bool = False) -> Table:
    if source.sparse:
        return _copy_sparse(source, remarks)
    n_rows, n_columns = source.shape
    single = source.rounded or (source.single_precision and n_rows * n_columns > _SINGLE_PRECISION_CELLS)
    buffer = allocate(n_rows, (n_columns,), np.float32 if single else np.float64)
    observed = np.ones(n_rows, bool)

    def copy(rows: slice) -> tuple[float, bool]:
        source.copy_rows(rows, part := buffer[rows])
        if not np.isnan(largest := np.maximum(part.max(), -part.min())):
            return float(largest), False
        observed[rows] = keep_empty_rows | ~np.isnan(part).all(axis=1)
        return float(np.fmax.reduce(np.abs(part), axis=None, initial=0)), True

    sizes, gaps = np.reshape(parallel_map(copy, list(chunks(n_rows, n_columns))), (-1, 2)).T
    table = _table(Table, buffer, source, remarks, float(sizes.max(initial=0)))
    if table.largest > LARGEST_VALUE:
        _refuse(table.find_cell(lambda values, _: np.abs(values, dtype=np.float64) > LARGEST_VALUE))
    if (weighing := remarks.weighing()) is not None:
        observed &= weighing
    return replace(table, gaps=bool(gaps.any())).counting(None if observed.all() else observed, buffer)


def _table(kind: type[Table], buffer: Any, source: Source, remarks: Remarks, largest: float) -> Table:
    columns = source.names or tuple(range(source.shape[1]))
    parts = source.cells if isinstance(source.cells, list) else [source.cells] * len(columns)
    integers = frozenset(name for name, part in zip(columns, parts, strict=True) if part.dtype.kind in "iu")
    described: dict[str, Any] = {
        "integers": integers,
        "flat": source.flat,
        "codings": source.codings,
        "remarks": remarks,
    }
    return kind(buffer, None, source.shape[0], columns, largest, source.index, **described)


def _refuse(cell: str | None, advice: str = "") -> None:
    if cell:
        raise InputError(f"{cell}: values must be finite, and at most {LARGEST_VALUE:g} in size{advice}")


def _copy_sparse(source: Source, remarks: Remarks) -> Table:
    from scipy.sparse import csr_array

    matrix = csr_array(source.cells, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    table = _table(SparseTable, matrix, source, remarks, float(np.abs(matrix.data).max(initial=0)))
    _refuse(table.find_cell(lambda values, _: ~(np.abs(values) <= LARGEST_VALUE)), " in a sparse matrix")
    counted = remarks.weighing()
    return table.counting(None if counted is None or counted.all() else counted, matrix)
