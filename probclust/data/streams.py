"""Data that is read a block of rows at a time, as often as a fit needs."""

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from probclust.data.arguments import whole_number
from probclust.data.sources import is_pandas, name_columns, numeric_array, require_in
from probclust.errors import InputError

Piece = Any
"""Some rows: a matrix, dense or sparse, or a pandas frame."""
Named = tuple[str, Piece]

LAZY_BYTES = 2**28
"""A memory-mapped or Dask array is streamed from this size on."""
_BLOCK_CELLS = 2**21
_PARQUET = ".parquet", ".pq"


@dataclass(frozen=True, eq=False)
class Stream:
    """Rows that `pc.fit` reads in blocks, again for each pass.

    Args:
        source: the name of a Parquet or .npy file, or of a folder of them; a list of names; a pyarrow
            dataset; an array that can be sliced, such as a memory-mapped or Dask array; or blocks of rows, as
            a list, any other re-iterable, or a function that returns a fresh iterator.
        columns: those to read. By default all.
        rows: how many to hold in a block. By default about two million cells.
        spool: whether a fit may keep decoded or computed blocks in a temporary file, where there is room.
    """

    source: Any
    columns: Sequence[Hashable] | None = None
    rows: int | None = None
    spool: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.source, Iterator):
            raise InputError(
                "data is an iterator, which can be read only once: pass a function that returns a fresh one, "
                "or give its blocks to fit.update"
            )
        if isinstance(self.columns, str):
            object.__setattr__(self, "columns", [self.columns])
        if self.rows is not None:
            whole_number("rows", self.rows)

    def blocks(self, parts: int = 1) -> Iterator[Piece]:
        """Of equal length but for the last, and at least so many `parts` if the length is known."""
        pending: list[Piece] = []
        held, step, total = 0, self.rows, 0
        for piece in _checked(self._pieces()):
            rows = range(total, total := total + piece.shape[0])
            if is_pandas(piece) and _counts_from_zero(piece.index):
                piece = piece.set_axis(rows)  # or each block would count from 0 again
            step = step or _block_rows(
                piece, -(-self.source.shape[0] // parts) if _sliceable(self.source) else None
            )
            start = 0
            while start < piece.shape[0]:
                pending.append(part := take(piece, slice(start, start + step - held)))
                start, held = start + part.shape[0], held + part.shape[0]
                if held == step:
                    yield joined(pending)
                    pending, held = [], 0
        if pending:
            yield joined(pending)

    @property
    def _items(self) -> Sequence[Any]:
        source = self.source
        if _is_dataset(source):
            return getattr(source, "files", [])
        return source if isinstance(source, list | tuple) else [source]

    @property
    def is_at_hand(self) -> bool:
        """Whether all of it is in memory or can be mapped, so that a pass decodes and computes nothing."""
        return not _is_dataset(self.source) and all(
            all(file.suffix.lower() == ".npy" for file in _files(Path(item)))
            if is_path(item)
            else _in_memory(item)
            for item in self._items
        )

    def reads(self, path: Path) -> bool:
        """Whether a file at `path` is, or would become, a part of the source."""
        names = (item if is_path(item) else getattr(item, "filename", None) for item in self._items)
        return any(path.resolve().is_relative_to(Path(name).resolve()) for name in names if name)

    def _pieces(self) -> Iterator[Named]:
        source = self.source
        if _is_dataset(source):
            from probclust.data.parquet import dataset_frames  # it loads pandas and pyarrow

            yield from (("the dataset", frame) for frame in dataset_frames(source, self.columns))
            return
        # A source that makes its blocks may fill the same buffer again, while the last ones are in use.
        single = is_path(source) or _sliceable(source)
        lent = not (single or isinstance(source, list | tuple))
        if single:
            source = [source]
        elif callable(source):
            source = source()
        if not isinstance(source, Iterable) or isinstance(source, Mapping):
            raise InputError(f"data of type {type(source).__name__} cannot be read in blocks")
        for number, item in enumerate(source):
            if is_path(item):
                for path in _files(Path(item)):
                    yield from self._file_pieces(path)
                continue
            shape = item.shape if hasattr(item, "shape") else numeric_array(f"block {number}", item).shape
            if len(shape) == 1 and not (single or hasattr(item, "to_frame")):
                raise InputError(
                    f"block {number} has one dimension, so could be a row or a column: "
                    "give blocks of rows x columns"
                )
            yield from self._slices(f"block {number}", item, lent)

    def _file_pieces(self, path: Path) -> Iterator[Named]:
        if path.suffix.lower() == ".npy":
            try:
                array = np.load(path, mmap_mode="r")
            except (OSError, ValueError, EOFError) as error:
                raise InputError(f"{path} is cut short, or not a NumPy array of numbers ({error})") from None
            yield from self._slices(str(path), array)
            return
        from probclust.data.parquet import file_frames

        frames = file_frames(
            path, self.columns, lambda width: self.rows or _block_rows(np.empty((0, width)), None)
        )
        yield from ((str(path), frame) for frame in frames)

    def _slices(self, name: str, data: Any, lent: bool = False) -> Iterator[Named]:
        _require_whole_file(data)
        parts = [data]
        if _is_dask(data):
            parts = (
                part.compute() for part in data.rechunk(dict.fromkeys(range(1, data.ndim), -1)).partitions
            )  # type: ignore[assignment]
        elif _sliceable(data) and not _in_memory(data):
            step = _block_rows(data, None)
            parts = (data[first : first + step] for first in range(0, data.shape[0], step))  # type: ignore[assignment]
        for part in parts:
            piece = self._chosen(name, _as_piece(name, part))
            yield name, piece.copy() if lent and not isinstance(data, np.memmap) else piece

    def _chosen(self, name: str, piece: Piece) -> Piece:
        if self.columns is None:
            return piece
        require_in(name, self.columns, piece.columns if is_pandas(piece) else range(piece.shape[1]))
        return piece[list(self.columns)] if is_pandas(piece) else piece[:, list(self.columns)]


def stream_of(data: Any) -> Stream | None:
    """`data` as a stream, if it is nothing but one."""
    if isinstance(data, Stream):
        return data
    if isinstance(data, list | tuple):
        blocks = bool(data) and (is_path(data[0], named=True) or len(getattr(data[0], "shape", ())) == 2)
        return Stream(data) if blocks else None
    table = hasattr(data, "shape") or hasattr(data, "__array__") or isinstance(data, Sequence | Mapping | set)
    lazy = (
        is_path(data) or _is_dataset(data) or (not table and (callable(data) or isinstance(data, Iterable)))
    )
    return Stream(data) if lazy else None


def is_large_and_lazy(data: Any) -> bool:
    return (isinstance(data, np.memmap) or _is_dask(data)) and data.nbytes >= LAZY_BYTES


def is_path(data: Any, named: bool = False) -> bool:
    """In a list, text is a file's name only if it has a file's ending: it may be a column of words."""
    text = isinstance(data, str) and (not named or data.lower().endswith((*_PARQUET, ".npy")))
    return text or isinstance(data, os.PathLike)


def _is_dask(data: Any) -> bool:
    return hasattr(data, "rechunk") and hasattr(data, "compute")


def _is_dataset(data: Any) -> bool:
    return hasattr(data, "to_batches") and not hasattr(data, "shape")


def _sliceable(data: Any) -> bool:
    """A Dask array of unknown length has NaN for it."""
    return bool(getattr(data, "shape", ())) and data.shape[0] == data.shape[0]


def _in_memory(data: Any) -> bool:
    return (
        isinstance(data, np.ndarray)
        or is_pandas(data)
        or hasattr(data, "toarray")
        or hasattr(data, "to_pandas")
    )


def _files(path: Path) -> list[Path]:
    endings = *_PARQUET, ".npy"
    if not path.is_dir():
        if path.suffix.lower() not in endings:
            raise InputError(
                f"the text {str(path)!r} names no folder, Parquet file or .npy file: read other "
                "files first, as "
                "with pandas.read_csv"
            )
        if not path.exists():
            raise InputError(f"cannot read {path}: there is no such file")
        return [path]
    visible = (
        own for own in path.rglob("*") if not any(part[0] in "._" for part in own.relative_to(path).parts)
    )
    if not (files := sorted(own for own in visible if own.suffix.lower() in endings and own.is_file())):
        raise InputError(f"{path} holds no Parquet or .npy file")
    return files


def _require_whole_file(data: Any) -> None:
    """Reading a mapped file beyond its end would kill the process."""
    if isinstance(data, np.memmap) and (mapping := data._mmap) is not None and mapping.size() < len(mapping):  # type: ignore[attr-defined]
        raise InputError(f"{data.filename} is cut short: it has shrunk since it was opened")


def _counts_from_zero(index: Any) -> bool:
    return index.name is None and index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))


def _as_piece(name: str, data: Any) -> Piece:
    data = data.to_pandas() if hasattr(data, "to_pandas") else data
    if is_pandas(data):
        return data.to_frame() if data.ndim == 1 else data
    if hasattr(data, "toarray"):
        return data.tocsr()
    array = numeric_array(name, data)
    if array.ndim not in (1, 2):
        raise InputError(f"{name} must be rows x columns, but has shape {array.shape}")
    return array if array.ndim == 2 else array[:, None]


def _checked(pieces: Iterator[Named]) -> Iterator[Piece]:
    """Each must have the first one's columns, and each column must stay text or stay numbers."""
    first: Named | None = None
    holds_text: dict[Hashable, bool] = {}
    for name, piece in (own for own in pieces if own[1].shape[0]):
        origin, model = first = first or (name, take(piece, slice(0)))
        changed = f"the columns change midway: {name}"
        if is_pandas(piece) != is_pandas(model) or hasattr(piece, "toarray") != hasattr(model, "toarray"):
            raise InputError(f"{changed} is a {type(piece).__name__}, and {origin} a {type(model).__name__}")
        if not is_pandas(piece):
            if piece.shape[1] != model.shape[1]:
                raise InputError(f"{changed} has {piece.shape[1]}, and {origin} has {model.shape[1]}")
        else:
            require_in(changed, list(model.columns), piece.columns)
            if len(extra := piece.columns.difference(model.columns)):
                raise InputError(f"{changed} has {name_columns(list(extra))}, which {origin} lacks")
            piece = piece if piece.columns.equals(model.columns) else piece[model.columns]
            for column, cells in piece.items():
                if (text := _holds_text(cells)) is not None and holds_text.setdefault(column, text) != text:
                    raise InputError(
                        f"{changed} has {'text' if text else 'numbers'} in column {column!r}, "
                        "unlike the rows before"
                    )
        yield piece


def _holds_text(cells: Any) -> bool | None:
    """None if there is no value to tell by."""
    present = cells.iloc[:1].dropna()
    present = present if len(present) else cells.dropna()
    return isinstance(present.iloc[0], str) if len(present) else None


def _block_rows(piece: Piece, most: int | None) -> int:
    width = (
        4 * piece.nnz // max(piece.shape[0], 1) + 1
        if hasattr(piece, "nnz")
        else int(np.prod(piece.shape[1:]))
    )
    rows = max(_BLOCK_CELLS >> (max(width, 4) - 1).bit_length(), 256)
    return min(rows, most or rows)


def take(piece: Any, rows: Any) -> Any:
    return piece.iloc[rows] if is_pandas(piece) else piece[rows]


def joined(pieces: Sequence[Piece]) -> Piece:
    if len(pieces) == 1:
        return pieces[0]
    if is_pandas(pieces[0]):
        import pandas as pd

        return pd.concat(pieces)
    if hasattr(pieces[0], "toarray"):
        from scipy.sparse import vstack

        return vstack(pieces, "csr")
    return np.concatenate(pieces)


def by_position(values: Any, piece: Piece) -> Any:
    """Values for the rows of a piece, with its index, so that nothing matches them by their own."""
    return values.set_axis(piece.index) if is_pandas(values) and is_pandas(piece) else values
