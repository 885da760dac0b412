"""The devices and processes that share a fit. JAX does all the talking."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from probclust.errors import InputError
from probclust.runtime import scope

_ROWS = PartitionSpec("rows")


class Team:
    """Every process must call its methods in one order, from one thread. With no devices, it is alone."""

    def __init__(self, devices: Sequence[Any] = ()):
        self.devices = tuple(devices)
        self.local = [device for device in devices if device.process_index == jax.process_index()] or [None]
        self.size = len({device.process_index for device in devices}) or 1

    @staticmethod
    def read(devices: Any) -> "Team":
        if devices is None:
            return ALONE
        devices = jax.devices() if isinstance(devices, str) and devices == "all" else devices
        if (
            not isinstance(devices, Sequence)
            or not devices
            or not all(isinstance(one, jax.Device) for one in devices)
        ):
            raise InputError(f"devices must be 'all' or a list from jax.devices(), not {devices!r}")
        if (team := Team(list(dict.fromkeys(devices)))).local == [None]:
            raise InputError(f"devices has none that belongs to this process, number {jax.process_index()}")
        return team

    def __bool__(self) -> bool:
        return bool(self.devices)

    @cached_property
    def _ranks(self) -> list[int]:
        return sorted({device.process_index for device in self.devices})

    @cached_property
    def _sharding(self) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.devices), ("rows",)), _ROWS)

    @cached_property
    def _psum(self) -> Any:
        mesh = self._sharding.mesh
        return jax.jit(
            jax.shard_map(
                lambda own: lax.psum(own, "rows"), mesh=mesh, in_specs=_ROWS, out_specs=PartitionSpec()
            )
        )

    def _add(self, vectors: Sequence[np.ndarray]) -> np.ndarray:
        """One for each of the first local devices. The others add nothing."""
        vectors = [*vectors, *[np.zeros_like(vectors[0])] * (len(self.local) - len(vectors))]
        with scope():
            parts = [
                jax.device_put(own[None], device) for own, device in zip(vectors, self.local, strict=True)
            ]
            whole = jax.make_array_from_single_device_arrays(
                (len(self.devices), len(vectors[0])), self._sharding, parts
            )
            try:
                return np.asarray(self._psum(whole).addressable_data(0))[0]
            except (RuntimeError, ValueError) as error:
                raise RuntimeError(f"the fit lost contact with another process: {error}") from error

    def total(self, parts: Sequence[Any]) -> Any:
        """The float64 sum over all processes of pytrees, one for each of the first local devices."""
        if not self:
            (only,) = parts
            return only
        leaves, layout = jax.tree.flatten(parts[0])
        flat = [
            np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(part)], dtype=np.float64)
            for part in parts
        ]
        pieces = np.split(self._add(flat), np.cumsum([np.size(leaf) for leaf in leaves[:-1]], dtype=int))
        return jax.tree.unflatten(
            layout, [piece.reshape(np.shape(leaf))[()] for piece, leaf in zip(pieces, leaves, strict=True)]
        )

    def sum(self, own: Any) -> Any:
        """Likewise, of one pytree from each process."""
        return own if self.size == 1 else self.total([own])

    def gather(self, own: Any) -> list[Any]:
        """Each process's object, in their order."""
        if self.size == 1:
            return [own]
        message, rank = np.frombuffer(pickle.dumps(own), np.uint8), self._ranks.index(jax.process_index())
        ends = np.cumsum(self._add([np.eye(self.size, dtype=np.int64)[rank] * len(message)]))
        shared = np.zeros(1 << int(ends[-1]).bit_length(), np.uint8)
        shared[ends[rank] - len(message) : ends[rank]] = message
        return [pickle.loads(part.tobytes()) for part in np.split(self._add([shared]), ends)[:-1]]

    @contextmanager
    def together(self) -> Iterator[None]:
        """Work of its own for each process. If one refuses its input all do, so that none is left waiting."""
        refusal = None
        try:
            yield
        except InputError as error:
            if self.size == 1:
                raise
            refusal = f"in process {jax.process_index()}, {error}"
        if self.sum(np.float64(refusal is not None)):
            raise InputError(next(filter(None, self.gather(refusal))))


ALONE = Team()
