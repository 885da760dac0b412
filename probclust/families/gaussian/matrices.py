"""Stacks of covariance matrices, held as slots x d x d or, when diagonal, as slots x d."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

_LAPACK_FROM = 17  # columns; below this a call costs more than the arithmetic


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
    if first.shape[-1] < _LAPACK_FROM:
        return (first[..., :, :, None] * second[..., None, :, :]).sum(axis=-2)
    return first @ second


def precision_of(whitener: Any) -> Any:
    return whitener**2 if whitener.ndim == 2 else product(whitener.mT, whitener)


def dense(matrices: np.ndarray) -> np.ndarray:
    return matrices if matrices.ndim == 3 else matrices[..., None] * np.eye(matrices.shape[-1])


def factorise(matrices: Array) -> tuple[Array, Float[Array, "slots d"]]:
    """The inverse Cholesky factors and the squared pivots. Not finite unless positive definite."""
    if matrices.ndim == 2:
        return lax.rsqrt(matrices), matrices
    d = matrices.shape[-1]
    identity = np.eye(d)
    if d >= _LAPACK_FROM:

        def invert(matrix: Array) -> tuple[Array, Array]:
            lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
            return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True), jnp.diag(
                lower
            ) ** 2

        return lax.map(invert, matrices)  # one at a time: batched LAPACK calls can deadlock on jax 0.10

    def eliminate(j: Array, rows: Array) -> Array:
        pivot_row = lax.dynamic_index_in_dim(rows, j, axis=1, allow_negative_indices=False)
        column = lax.dynamic_index_in_dim(rows, j, axis=2, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(pivot_row, j, axis=2, allow_negative_indices=False)
        return rows - jnp.where(np.arange(d)[:, None] > j, column / pivot, 0) * pivot_row

    # Gaussian elimination turns [matrix, I] into [pivots * L.T, inverse of L], L being unit lower triangular.
    rows = jnp.concatenate([matrices, jnp.broadcast_to(identity, matrices.shape)], axis=-1)
    rows = lax.fori_loop(0, d - 1, eliminate, rows)
    pivots = diagonal(rows[..., :d])
    return rows[..., d:] * lax.rsqrt(pivots)[..., None], pivots
