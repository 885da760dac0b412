"""Stacks of covariance matrices, held as slots x d x d or, when diagonal, as slots x d."""

import mmap
import sys
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust.memory import require_memory

_UNRESERVED = 0x4000  # Linux's MAP_NORESERVE. Without it, a map that is larger than the memory is refused
_SMALL = 16  # columns; up to here a library call costs more than the arithmetic


def diagonal(matrices: Any) -> Any:
    return matrices if matrices.ndim == 2 else (matrices * np.eye(matrices.shape[-1])).sum(axis=-1)


def like(matrices: Any, diagonals: Any) -> Any:
    """Diagonal matrices in the layout of `matrices`."""
    return diagonals if matrices.ndim == 2 else diagonals[..., None] * np.eye(matrices.shape[-1])


def outer(matrices: Any, vectors: Any) -> Any:
    """Each vector's outer product, in the layout of `matrices`."""
    return vectors**2 if matrices.ndim == 2 else vectors[:, :, None] * vectors[:, None, :]


def each(scalars: Any, matrices: Any) -> Any:
    """One scalar for each matrix, ready to broadcast."""
    return scalars.reshape(-1, *[1] * (matrices.ndim - 1))


def inner(first: Any, second: Any) -> Any:
    """The trace of each product of symmetric matrices."""
    return (first * second).sum(axis=tuple(range(1, first.ndim)))


def apply(matrices: Any, vectors: Any) -> Any:
    return matrices * vectors if matrices.ndim == 2 else (matrices * vectors[:, None, :]).sum(axis=-1)


def product(first: Any, second: Any) -> Any:
    """Matrix products; small ones as a fused sum, which XLA runs faster than a batch of calls."""
    if first.shape[-1] <= _SMALL:
        return (first[..., :, :, None] * second[..., None, :, :]).sum(axis=-2)
    return first @ second


def precision_of(whitener: Any) -> Any:
    return whitener**2 if whitener.ndim == 2 else product(whitener.mT, whitener)


def diagonal_precision(whitener: Any) -> Any:
    return whitener**2 if whitener.ndim == 2 else (whitener**2).sum(axis=1)


class _DiagonalPages(mmap.mmap):
    """The memory of matrices that are known to be diagonal."""


def dense(diagonals: np.ndarray) -> np.ndarray:
    """Diagonal matrices in full. They lie in fresh pages, so the zeros of wide ones take no memory."""
    d = diagonals.shape[-1]
    work = f"reporting {diagonals.size // d:,} covariances of {d:,} columns"
    require_memory(diagonals.size * min(8 * d, mmap.PAGESIZE), work, "use fewer columns, clusters or draws")
    private: Any = (
        {"flags": mmap.MAP_PRIVATE | _UNRESERVED} if sys.platform == "linux" else {"access": mmap.ACCESS_COPY}
    )
    pages = _DiagonalPages(-1, 8 * diagonals.size * d, **private)
    matrices = np.ndarray((*diagonals.shape, d), np.float64, pages)
    matrices[..., np.arange(d), np.arange(d)] = diagonals
    matrices.flags.writeable = False
    return matrices


def factorise(matrices: Array) -> tuple[Array, Float[Array, "slots d"]]:
    """The inverse Cholesky factors and the squared pivots. Not finite unless positive definite.

    Gaussian elimination on [matrix, I], for all matrices at once. LAPACK is slower on small ones, leaves
    threads spinning after large ones, and can deadlock on a batch under jax 0.10.
    """
    if matrices.ndim == 2:
        return lax.rsqrt(matrices), matrices
    d = matrices.shape[-1]
    if d <= _SMALL:
        return factorise_small(matrices)
    panels = -(-d // _SMALL)
    height = -(-d // panels)
    size = panels * height
    matrices = jnp.pad(matrices, [(0, 0), (0, size - d), (0, size - d)]) + np.diag(np.arange(size) >= d)

    def eliminate(panel: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, pivots = state
        start = panel * height
        band = lax.dynamic_slice_in_dim(rows, start, height, axis=1)
        whitener, band_pivots = factorise_small(lax.dynamic_slice_in_dim(band, start, height, axis=2))
        band = whitener @ band
        rows -= jnp.where(np.arange(size) >= start + height, band[..., :size], 0).mT @ band
        return (
            lax.dynamic_update_slice_in_dim(rows, band, start, axis=1),
            lax.dynamic_update_slice_in_dim(pivots, band_pivots, start, axis=1),
        )

    rows, pivots = lax.fori_loop(0, panels, eliminate, (_beside_identity(matrices), matrices[:, 0]))
    return rows[:, :d, size : size + d], pivots[:, :d]


def factorise_small(matrices: Array) -> tuple[Array, Array]:
    """`factorise` without panels. Any axes after the third hold more matrices, side by side."""
    d, beside = matrices.shape[1], [1] * (matrices.ndim - 3)

    def eliminate(j: Array, rows: Array) -> Array:
        pivot_row = lax.dynamic_index_in_dim(rows, j, axis=1, allow_negative_indices=False)
        column = lax.dynamic_index_in_dim(rows, j, axis=2, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(pivot_row, j, axis=2, allow_negative_indices=False)
        return rows - jnp.where(np.arange(d).reshape(d, 1, *beside) > j, column / pivot, 0) * pivot_row

    rows = lax.fori_loop(0, d - 1, eliminate, _beside_identity(matrices))
    pivots = (rows[:, :, :d] * np.eye(d).reshape(d, d, *beside)).sum(axis=2)
    return rows[:, :, d:] * lax.rsqrt(pivots)[:, :, None], pivots


def _beside_identity(matrices: Array) -> Array:
    identity = np.eye(matrices.shape[1]).reshape(*matrices.shape[1:3], *[1] * (matrices.ndim - 3))
    return jnp.concatenate([matrices, jnp.broadcast_to(identity, matrices.shape)], axis=2)


def is_diagonal(matrices: np.ndarray) -> bool:
    whole: Any = matrices.base if isinstance(matrices.base, np.ndarray) else matrices
    same_axes = (matrices.shape[-2:], matrices.strides[-2:]) == (whole.shape[-2:], whole.strides[-2:])
    if same_axes and isinstance(whole.base, _DiagonalPages):
        return True  # reading all the zeros of wide ones would take minutes
    return np.count_nonzero(matrices) == np.count_nonzero(np.diagonal(matrices, axis1=-2, axis2=-1))
