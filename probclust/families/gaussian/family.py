"""The `Gaussian` family."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probclust.data.columns import Layout, independent_columns
from probclust.data.scales import common_spread, count_distinct, fits_single_precision, scales_of
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Family
from probclust.families.gaussian.codes import CODES, code_of, depends_on_units
from probclust.families.gaussian.collapse import SINGULAR_SPREAD
from probclust.families.gaussian.components import Gaussians
from probclust.families.gaussian.constraints import Constraint
from probclust.families.gaussian.forms import Scaling
from probclust.families.gaussian.prior import PseudoRows

_POOLED_FROM = 9  # columns; below this "tied" gains too little to compile a program of its own


@dataclass(frozen=True)
class Gaussian(Family):
    """A multivariate normal. Its parameters are `mean` (k x d) and `covariance` (k x d x d).

    Args:
        covariance: "full", "tied", "diag", "tied_diag", "spherical", "tied_spherical", or one of the
            14 three-letter codes, "EII" to "VVV".
    """

    covariance: str = "full"

    def __post_init__(self) -> None:
        code_of(self.covariance)

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        return independent_columns(table)

    def bind(self, table: Table) -> Gaussians:
        code, d = code_of(self.covariance), table.n_columns
        if d == 1:
            code = code[0] + "II"  # one column has neither shape nor orientation
        if code[2] != "I" and (distinct := count_distinct(table, d + 1)) <= d:
            raise InputError(
                f"covariance {self.covariance!r} needs more distinct rows ({distinct}) than columns ({d}): "
                "use covariance='diag' or 'spherical'"
            )
        scales = scales_of(table)
        centre: Any = scales.centre
        unit: Any = np.full(d, common_spread(scales)) if depends_on_units(code) else scales.spread
        return Gaussians(
            code_number=np.int32(CODES.index(code)),
            constraint=Constraint.of(code),
            scaling=Scaling(centre, unit),
            least_pivot=SINGULAR_SPREAD * (scales.spread / unit) ** 2,
            prior=PseudoRows.none(d),
            pooled=code == "EEE" and d >= _POOLED_FROM,
            single=fits_single_precision(table, unit),
        )
