"""Writing what a fit says of each row, a block at a time."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from probclust.errors import InputError
from probclust.files import replacing

if TYPE_CHECKING:
    from probclust.results.fit import Fit


def write_rows(fit: "Fit", path: Any) -> None:
    suffix = Path(path).suffix.lower() if isinstance(path, str | os.PathLike) else None
    if suffix not in (".npy", ".parquet", ".pq"):
        raise InputError(f"path must be a file name that ends in .parquet or .npy, not {path!r}")
    if (census := fit._table.remarks.census) and census.feed.stream.reads(Path(path)):
        raise InputError(f"{path} is where the data is read from: choose another place")
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        (_write_array if suffix == ".npy" else _write_parquet)(fit, file)


def _write_array(fit: "Fit", file: Any) -> None:
    shape, blocks = fit._responsibility_blocks()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
    for block in blocks:
        file.write(np.ascontiguousarray(block, "<f8").data)


def _write_parquet(fit: "Fit", file: Any) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    frames = fit.frames()
    first = pa.Table.from_pandas(next(frames), preserve_index=True)
    with ParquetWriter(file, first.schema, use_dictionary=["label"]) as writer:
        writer.write_table(first)
        for frame in frames:
            writer.write_table(pa.Table.from_pandas(frame, first.schema, preserve_index=True))
