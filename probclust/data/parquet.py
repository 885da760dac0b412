"""Parquet files and pyarrow datasets as pandas frames of a few rows, with the index that was stored."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from probclust.data.sources import require_in
from probclust.errors import InputError

Columns = Sequence[Hashable] | None


def dataset_frames(dataset: Any, columns: Columns) -> Iterator[pd.DataFrame]:
    with _reading("the dataset"):
        stored = _stored_columns(dataset.schema, columns, "the dataset")
        yield from map(_to_frame, dataset.to_batches(columns=stored, fragment_readahead=1, batch_readahead=1))


def file_frames(path: Path, columns: Columns, rows_for: Callable[[int], int]) -> Iterator[pd.DataFrame]:
    """`rows_for` gives the length of a frame from its width."""
    # Given a name, pyarrow would also accept a URL.
    with _reading(str(path)), path.open("rb") as file:
        table = ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        stored = _stored_columns(table.schema_arrow, columns, str(path))
        batches = table.iter_batches(
            rows_for(len(columns or table.schema_arrow)), columns=stored, use_threads=False
        )
        index, first = _stored_range(table), 0
        for frame in map(_to_frame, batches):
            yield frame if index is None else frame.set_axis(index[first : (first := first + len(frame))])


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name} is cut short, or cannot be read as Parquet: {error}") from None


def _to_frame(batch: Any) -> pd.DataFrame:
    return batch.to_pandas(split_blocks=True, use_threads=False)


def _index_of(schema: Any) -> list[Any]:
    """As pandas stores it: the names of its columns, or the description of a range."""
    return (schema.pandas_metadata or {}).get("index_columns", [])


def _stored_columns(schema: Any, columns: Columns, name: str) -> list[Any] | None:
    """The chosen ones, and any that hold the index."""
    if columns is None:
        return None
    require_in(name, columns, schema.names)
    return [*columns, *(own for own in _index_of(schema) if own in schema.names and own not in columns)]


def _stored_range(file: ParquetFile) -> pd.RangeIndex | None:
    """An index other than 0, 1, ... that is stored once for a whole file, so that no batch has it."""
    for own in _index_of(file.schema_arrow):
        if isinstance(own, dict) and (own["name"], own["start"], own["step"]) != (None, 0, 1):
            index = pd.RangeIndex(own["start"], own["stop"], own["step"], name=own["name"])
            return index if len(index) == file.metadata.num_rows else None
    return None
