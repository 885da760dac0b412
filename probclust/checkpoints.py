"""Saving long loops as they go, so that a killed fit takes up where it was.

A fit is deterministic. So a resumed one simply runs again, and each loop skips to the state that was saved
for
it. A loop's file is named by a digest of the data and of all it began with, so no other run can use it.
"""

import hashlib
import os
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from probclust.errors import InputError
from probclust.files import replacing
from probclust.team import Team

_MOST_SHARE = 0.1  # of the time that may go to saving


@dataclass(frozen=True)
class Checkpoint:
    """A folder for `pc.fit(..., checkpoint=)`. Long loops save their state in it each `every` seconds."""

    folder: str | os.PathLike[str]
    every: float = 30.0

    def __post_init__(self) -> None:
        if not isinstance(self.folder, str | os.PathLike):
            raise InputError(f"checkpoint must be the name of a folder, not {self.folder!r}")
        if not isinstance(self.every, int | float) or not self.every >= 0:
            raise InputError(f"every must be a number of seconds, not {self.every!r}")

    def open(self, team: Team, identity: Any) -> "Journal":
        with team.together():
            try:
                Path(self.folder).mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"cannot keep checkpoints in {self.folder}: {error.strerror}") from None
        return Journal(self, team, digest(identity))


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _arrays(tree: Any) -> list[np.ndarray]:
    return [
        np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf) for leaf in jax.tree.leaves(tree)
    ]


def digest(tree: Any) -> str:
    """Of a pytree of arrays, numbers and text."""
    found = hashlib.sha256()
    for array in _arrays(tree):
        found.update(f"{array.dtype}{array.shape}".encode())
        found.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return found.hexdigest()[:32]


@dataclass(frozen=True)
class Journal:
    checkpoint: Checkpoint
    team: Team
    identity: str

    def loop(self, *beginning: Any) -> "Loop":
        return Loop(self, digest((self.identity, jax.process_index(), beginning)))


class Loop:
    """It keeps two saves, since a process may be killed between its own save and another's."""

    def __init__(self, journal: Journal, name: str):
        self._team, self._every, self._count = journal.team, journal.checkpoint.every, 0
        self._paths = [Path(journal.checkpoint.folder, f"{name}-{turn}.npz") for turn in (0, 1)]
        self._due = time.monotonic() + self._every

    def resumed(self, like: Any) -> Any:
        """The latest state that every process has, as a pytree `like` this one; or None."""
        saves = {int(own["count"]): own for own in map(_read, self._paths) if own}
        if not (common := set.intersection(*self._team.gather(set(saves)))):
            return None
        self._count = max(common)
        leaves, layout = jax.tree.flatten(like)
        return jax.tree.unflatten(
            layout, [_as(leaf, saves[self._count][f"arr_{number}"]) for number, leaf in enumerate(leaves)]
        )

    def due(self) -> bool:
        return bool(self._team.sum(np.float64(time.monotonic() >= self._due)))

    def save(self, state: Any) -> None:
        began, self._count = time.monotonic(), self._count + 1
        with self._team.together(), replacing(self._paths[self._count % 2]) as draft:
            np.savez(draft, *_arrays(state), count=self._count)
        self._due = began + max(self._every, (time.monotonic() - began) / _MOST_SHARE * (self._every > 0))


def _as(like: Any, array: np.ndarray) -> Any:
    if _is_key(like):
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(like))  # type: ignore[arg-type]
    return array.item() if type(like) in (bool, int, float) and not array.ndim else array[()]


def _read(path: Path) -> dict[str, np.ndarray]:
    """A damaged save is worth no more than none: its work is done again."""
    try:
        with path.open("rb") as file, np.load(file) as saved:
            return dict(saved)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return {}
