"""Telling a spurious maximum of the Gaussian likelihood from a cluster that is really tight."""

from collections.abc import Callable

import numpy as np

from probclust.families.gaussian import matrices as mat

SINGULAR_SHARE = 1e-12
"""A covariance is singular if a squared Cholesky pivot is below this share of its own variance,"""
SINGULAR_SPREAD = 1e-22
"""or below this share of the column's squared spread."""
_THIN = 0.01


def find_collapse(
    covariances: np.ndarray,
    whiteners: np.ndarray,
    sizes: np.ndarray,
    rows_to_estimate: int,
    resolution: Callable[[], np.ndarray],
    rows_for_thin: int = 0,
) -> str:
    """Why a cluster is too small, or both thin and unsupported; "" if none is."""
    if sizes.min() < rows_to_estimate - 0.5:
        return f"a cluster of {sizes.min():.1f} rows, where {rows_to_estimate} are needed"
    d = covariances.shape[-1]
    pooled = (mat.each(sizes / sizes.sum(), covariances) * covariances).sum(axis=0)
    thin = _largest_ratio(whiteners, pooled) > 1 / _THIN
    if not thin.any():
        return ""
    if sizes[thin].min() < max(3 * (d + 1), rows_for_thin):
        return f"a very thin cluster of only {sizes[thin].min():.1f} rows"
    if _largest_ratio(whiteners[thin], mat.like(covariances, resolution() ** 2 / 12)).max() >= 1:
        return "a cluster thinner than the rounding of the data"
    return ""


def _largest_ratio(whiteners: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each cluster, the most that `other`'s variance in any direction is of its own."""
    if whiteners.ndim == 2:
        return (whiteners**2 * other).max(axis=1)
    return np.linalg.eigvalsh(whiteners @ other @ whiteners.mT)[:, -1]


def find_collapse_of_variances(
    variances: np.ndarray, sizes: np.ndarray, resolution: Callable[[], np.ndarray], rows_to_estimate: int = 2
) -> str:
    """The same for any family, from each cluster's variance in each independent column."""
    return find_collapse(
        variances, variances**-0.5, sizes, rows_to_estimate, resolution, 3 * rows_to_estimate
    )
