"""The lowest eigenvalues and eigenvectors of a graph's Laplacian."""

from typing import Any

import numpy as np
from jaxtyping import Float

from probclust.memory import require_memory

LAPLACIANS = "random_walk", "symmetric", "unnormalised"

_DENSE_UP_TO = 300
_THIN = 0.2  # a graph is thin if it is longer than this times the square root of its size
_TOLERANCE = 1e-8


def components_of(links: Any) -> np.ndarray:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    if isinstance(links, np.ndarray) and np.count_nonzero(links[0]) == len(links) - 1:
        return np.zeros(len(links), int)
    return connected_components(csr_array(links > 0), directed=False)[1]


def lowest_modes(
    links: Any, count: int, laplacian: str
) -> tuple[np.ndarray, Float[np.ndarray, "nodes count"], int]:
    """With the number of connected pieces, lone nodes apart. Of equal eigenvalues, a larger piece's is first.

    Each piece is solved by itself, because Lanczos' method finds a repeated eigenvalue only once.
    """
    pieces, degrees = components_of(links), links.sum(axis=1)
    sizes = np.bincount(pieces, degrees > 0)
    largest = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    require_memory(16 * len(pieces) * count, f"{count:,} eigenvectors of {len(pieces):,} rows", "lower k")
    modes = []
    for piece in largest[:count]:
        nodes = np.flatnonzero(pieces == piece)
        own = links if len(nodes) == len(pieces) else links[nodes][:, nodes]
        values, vectors = _connected_modes(
            own, degrees[nodes], min(count - len(largest), len(nodes) - 1), laplacian
        )
        modes += [(value, nodes, vector) for value, vector in zip(values, vectors.T, strict=True)]
    modes = sorted(modes, key=lambda mode: mode[0])[:count]
    vectors = np.zeros((len(pieces), len(modes)))
    for column, (_, nodes, vector) in enumerate(modes):
        vectors[nodes, column] = vector * np.sign(vector[np.abs(vector).argmax()])
    return np.array([mode[0] for mode in modes]), vectors, len(largest)


def _connected_modes(
    links: Any, degrees: np.ndarray, beyond: int, laplacian: str
) -> tuple[np.ndarray, np.ndarray]:
    """The constant mode, and so many `beyond` it."""
    from scipy.sparse import diags_array

    mass = np.full(len(degrees), 1.0) if laplacian == "unnormalised" else degrees
    root = np.sqrt(mass)
    values, vectors = np.zeros(1), (root / np.linalg.norm(root))[:, None]
    if beyond > 0:
        scale = diags_array(1 / root)
        matrix = diags_array(degrees / mass) - scale @ links @ scale
        others, axes = _above_zero(matrix, vectors[:, 0], beyond, 2 * (degrees / mass).max())
        order = np.argsort(others)
        values, vectors = (
            np.append(0, np.maximum(others[order], 1e-300)),
            np.hstack([vectors, axes[:, order]]),
        )
    return values, vectors / root[:, None] if laplacian == "random_walk" else vectors


def _above_zero(matrix: Any, null: np.ndarray, count: int, top: float) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenpairs but the `null` vector's, of a matrix with none above `top`."""
    from scipy import linalg, sparse
    from scipy.sparse.linalg import LinearOperator, eigsh, splu

    n, dense = len(null), isinstance(matrix, np.ndarray)
    if n <= max(_DENSE_UP_TO, 4 * count):
        lifted = matrix + 2 * top * np.outer(null, null)
        return linalg.eigh(lifted, subset_by_index=(0, count - 1))

    def largest(operator: Any, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        def off_null(vector: np.ndarray) -> np.ndarray:
            return vector - null * np.einsum("i,i", null, vector)

        deflated = LinearOperator(
            (n, n), lambda vector: off_null(operator(off_null(vector))), dtype=np.float64
        )
        start = np.random.default_rng(0).standard_normal(n)
        return eigsh(deflated, count, which="LA", v0=start, tol=tolerance, ncv=min(n, 2 * count + 16))

    if not dense and not _is_thin(matrix):
        values, vectors = largest(lambda vector: top * vector - matrix @ vector, _TOLERANCE)
        return top - values, vectors
    shift = 1e-9 * top
    if dense:
        factor = linalg.cho_factor(matrix + shift * np.eye(n), overwrite_a=True, check_finite=False)
        values, vectors = largest(
            lambda vector: linalg.cho_solve(factor, vector, check_finite=False), _TOLERANCE
        )
    else:
        shifted = (matrix + shift * sparse.eye_array(n)).tocsc()
        factor = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        values, vectors = largest(factor.solve, _TOLERANCE)
    return 1 / values - shift, vectors


def _is_thin(matrix: Any) -> bool:
    """A long graph has tiny gaps between its eigenvalues, but also factors with little fill."""
    from scipy.sparse.csgraph import breadth_first_order

    matrix, end = matrix.tocsr(), 0
    for _ in range(2):
        order, before = breadth_first_order(matrix, end)
        end = order[-1]
    length = 0
    while (end := before[end]) >= 0:
        length += 1
    return length > _THIN * np.sqrt(len(before))
