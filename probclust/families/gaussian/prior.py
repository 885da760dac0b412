"""The Gaussian's conjugate prior, in scaled units."""

from typing import Any, NamedTuple

import numpy as np

from probclust.data.scales import MAD_TO_SD, scales_of
from probclust.data.table import Table
from probclust.families.gaussian.forms import Scaling


class PseudoRows(NamedTuple):
    """What a normal-inverse-Wishart prior adds to each cluster's statistics. All 0 for maximum likelihood."""

    at_centre: Any
    """Rows' worth of pull on the mean."""
    count: Any
    scatter: Any
    """Diagonal."""

    @staticmethod
    def none(d: int) -> "PseudoRows":
        return PseudoRows(np.float64(0), np.float64(0), np.zeros(d))


def default_prior(code: str, table: Table, scaling: Scaling, k: int) -> PseudoRows:
    """A weak prior after Fraley and Raftery (2007), with robust scales.

    A cluster is expected to fill 1/k of the data's volume, and its mean may lie as far out as any row.
    """
    d = table.n_columns
    variance = (MAD_TO_SD * scales_of(table).spread / scaling.unit) ** 2 / k ** (2 / d)
    reach = max(
        np.square(scaling.rows(table.values[rows], np.float64)).dot(1 / variance).max()
        for rows in table.chunks()
    )
    # The least whole degrees of freedom that give the covariance a mean, as powers of its determinant.
    if code[1] == "I":
        count, scatter = 5 / d, np.full(d, variance.mean() / d)
    else:
        count, scatter = 5 if code[2] == "I" else 2 * d + 3, variance
    copies = 1 if "V" in code else k  # a shared covariance has its prior once
    return PseudoRows(np.float64(min(0.01, 1 / reach)), np.float64(1 + count / copies), scatter / copies)
