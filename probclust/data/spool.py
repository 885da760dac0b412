"""Blocks that were dear to make, kept in a temporary file for the rest of a fit."""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import psutil

from probclust.data.blocks import ALIGNMENT, Context
from probclust.data.table import Table
from probclust.memory import fits_in_memory


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


def has_room_for(n_bytes: int) -> bool:
    """A spool that the page cache cannot hold may be slower than a compressed source."""
    with suppress(OSError):  # there may be no folder to write in
        folder = Path(tempfile.gettempdir()).resolve()
        return (
            _is_on_disk(folder)
            and fits_in_memory(2 * n_bytes)
            and 2 * n_bytes <= shutil.disk_usage(folder).free
        )
    return False


def _is_on_disk(folder: Path) -> bool:
    """A file in memory cannot be reclaimed, and counts against a container's limit."""
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    kind = next((kinds[own] for own in (folder, *folder.parents) if own in kinds), "")
    return kind not in ("tmpfs", "ramfs")


class Spool:
    """Dense tables are added in one pass, and then mapped. The file has no name, so it never outlives the
    process."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._stored: list[tuple[Table, list[_Place | None]]] = []
        self._mapped: np.ndarray | None = None
        self.filling = True

    @property
    def full(self) -> bool:
        return self._mapped is not None

    def add(self, table: Table) -> None:
        """Only what a sum over its rows needs."""
        arrays = table.buffer, table.frequency_buffer, table.context.covariates
        try:
            places = [None if array is None else self._write(array) for array in arrays]
        except OSError:  # the disk has filled up, and the source is still there
            self.close()
            return
        hollow = replace(
            table.description, buffer=np.empty(0), context=Context(), n_rows=table.n_rows, gaps=table.gaps
        )
        self._stored.append((hollow, places))

    def _write(self, array: np.ndarray) -> _Place:
        self._file = self._file or tempfile.TemporaryFile(prefix="probclust-")  # noqa: SIM115
        self._file.write(bytes(-self._file.tell() % ALIGNMENT))
        place = _Place(self._file.tell(), array.shape, array.dtype)
        self._file.write(np.ascontiguousarray(array).data)
        self._file.flush()
        return place

    def seal(self) -> None:
        try:
            if self.filling and self._file:
                self._mapped = np.memmap(self._file, mode="r")
        except OSError:  # the address space may be limited
            self.close()
        self.filling = False

    def table(self, number: int) -> Table:
        hollow, places = self._stored[number]
        views: list[Any] = [
            place and np.ndarray(place.shape, place.dtype, self._mapped, place.offset) for place in places
        ]
        return replace(hollow, buffer=views[0], frequency_buffer=views[1], context=Context(views[2]))

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # it would try again to write what did not fit
                self._file.close()
        self._file, self._stored, self._mapped, self.filling = None, [], None, False
