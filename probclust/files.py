"""Writing a file all or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from probclust.errors import InputError


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A scratch name on the destination's own file system, where a rename is atomic."""
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise InputError(f"cannot write {path}: it is read-only, or not a plain file")
    try:
        with tempfile.TemporaryDirectory(dir=path.resolve().parent, prefix=".probclust-") as folder:
            yield Path(folder) / path.name
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft, which takes the place of `path` if the block ends without an error."""
    with draft_of(path) as draft:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path.resolve())
