"""The `Gaussian` family."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Array

from probclust.data.dependence import independent_columns
from probclust.data.layout import Layout
from probclust.data.scales import common_spread, count_distinct, fits_single_precision, scales_of
from probclust.data.sources import numeric_array
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import BuiltIn, Need, Within
from probclust.families.gaussian.clusters import GaussianClusters
from probclust.families.gaussian.codes import CODES, NAMES, code_of, depends_on_units
from probclust.families.gaussian.collapse import SINGULAR_SPREAD
from probclust.families.gaussian.components import Gaussians
from probclust.families.gaussian.constraints import Constraint
from probclust.families.gaussian.forms import Scaling, fast_form
from probclust.families.gaussian.prior import PseudoRows
from probclust.memory import require_memory

_MATRIX_COPIES = 16  # statistics, factors, and the points that an accelerated step extrapolates from


class TooFewRowsError(InputError):
    """The likelihood has no maximum, though the posterior has a mode."""


@dataclass(frozen=True)
class Gaussian(BuiltIn):
    """A multivariate normal. Its parameters are `mean` (k x d) and `covariance` (k x d x d).

    The prior, which maximum likelihood ignores, is covariance ~ InverseWishart(prior_degrees, prior_scale)
    and mean ~ Normal(prior_mean, covariance / prior_strength). A diagonal or spherical covariance has the
    one-dimensional case for each variance: InverseGamma(prior_degrees / 2, prior_scale / 2).

    Args:
        covariance: "full", "tied", "diag", "tied_diag", "spherical", "tied_spherical", or one of the
            14 three-letter codes, "EII" to "VVV".
        prior_mean: by default the medians.
        prior_strength: by default 0.01, or less if that is needed to reach the farthest row.
        prior_degrees: by default the fewest that give the covariance a mean, which is then `prior_scale`.
        prior_scale: a number, a variance for each column, or a matrix. By default, rough variances within
            clusters.
    """

    covariance: str = "full"
    _: KW_ONLY
    prior_mean: Any = field(default=None, repr=False)
    prior_strength: Any = field(default=None, repr=False)
    prior_degrees: Any = field(default=None, repr=False)
    prior_scale: Any = field(default=None, repr=False)

    parameter_names = ("mean", "covariance")

    def __post_init__(self) -> None:
        code_of(self.covariance)

    def _code(self, d: int) -> str:
        code = code_of(self.covariance)
        return code[0] + "II" if d == 1 else code  # one column has neither shape nor orientation

    def require_named(self, d: int) -> None:
        if self._code(d) not in NAMES.values():
            raise InputError(
                f"covariance {self.covariance!r} has no conjugate prior and no free "
                "parametrisation, so only EM "
                "fits it, and only with closed forms throughout. These work everywhere: "
                f"{', '.join(NAMES)}"
            )

    def _require_room(self, d: int, k: int) -> None:
        if self._code(d)[2] != "I":
            work = f"covariance {self.covariance!r} on {d:,} columns"
            require_memory(8 * _MATRIX_COPIES * k * d * d, work, "use covariance='diag' or 'spherical'")

    @property
    def always_shared(self) -> tuple[str, ...]:
        return () if "V" in self._code(len(self.prior_mean)) else ("covariance",)

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        return independent_columns(table)

    def adapt(self, table: Table, within: Within) -> "Gaussian":
        self._require_room(d := table.n_columns, 1)
        _, shape, orientation = list(self._code(d))
        mean = _setting("prior_mean", self.prior_mean, lambda: scales_of(table).centre, (d,))
        full = np.ndim(self.prior_scale) == 2
        scale = _setting("prior_scale", self.prior_scale, lambda: within(table), (d, d) if full else (d,))
        variances = np.diag(scale) if full else scale
        if not (np.allclose(scale, scale.T) and (np.linalg.eigvalsh(scale) if full else scale).min() > 0):
            raise InputError("prior_scale must be positive, and as a matrix symmetric and positive definite")
        if orientation == "I":
            scale = np.full(d, variances.mean()) if shape == "I" else variances
        elif not full:
            scale = np.diag(variances)

        def reaching_every_row() -> float:
            squares = (np.nan_to_num(table.values[rows] - mean) ** 2 for rows in table.chunks())
            return min(0.01, 1 / max(np.einsum("ij,j->i", part, 1 / variances).max() for part in squares))

        fewest = 0 if orientation == "I" else d - 1
        strength = _setting("prior_strength", self.prior_strength, reaching_every_row, ())
        degrees = _setting("prior_degrees", self.prior_degrees, lambda: fewest + 3, ())
        if strength <= 0 or degrees <= fewest:
            raise InputError(f"prior_strength must be above 0, and prior_degrees above {fewest}")
        return replace(
            self, prior_mean=mean, prior_strength=strength, prior_degrees=degrees, prior_scale=scale
        )

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        import numpyro.distributions as dist

        from probclust.families.distributions import normal

        d = len(self.prior_mean)
        self.require_named(d)
        _, shape, orientation = list(self._code(d))
        if orientation == "I":
            scale = self.prior_scale[0] if shape == "I" else self.prior_scale
            covariance = dist.InverseGamma(self.prior_degrees / 2, scale / 2)
        else:
            covariance = dist.InverseWishart(self.prior_degrees, self.prior_scale)
        return {
            "covariance": covariance,
            "mean": lambda earlier: normal(self.prior_mean, earlier["covariance"] / self.prior_strength),
        }

    def likelihood(self, params: dict[str, Array]) -> Any:
        from probclust.families.distributions import normal

        return normal(params["mean"], params["covariance"])

    def init(self, data: np.ndarray) -> dict[str, np.ndarray]:
        rows = data.reshape(len(data), -1)
        deviations = rows - rows.mean(axis=0)
        _, shape, orientation = list(self._code(rows.shape[1]))
        scatter = (deviations**2).sum(axis=0) if orientation == "I" else deviations.T @ deviations
        covariance = (scatter + self.prior_scale) / (len(rows) + 1)
        return {"mean": rows.mean(axis=0), "covariance": covariance.mean() if shape == "I" else covariance}

    def report(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        mean, covariance = params["mean"], params["covariance"]
        if covariance.ndim <= mean.ndim:
            covariance = covariance.reshape(*mean.shape[:-1], -1, 1) * np.eye(mean.shape[-1])
        return {"mean": mean, "covariance": covariance}

    def read_clusters(self, table: Table, params: dict[str, np.ndarray]) -> GaussianClusters:
        return GaussianClusters(self, table, params)

    def tuned(self, table: Table, need: Need, k: int, within: Within) -> Gaussians:
        self._require_room(d := table.n_columns, k)
        code, scales = self._code(d), scales_of(table)
        centre: Any = scales.centre
        unit: Any = np.full(d, common_spread(scales)) if depends_on_units(code) else scales.spread
        if need == "posterior":
            self.require_named(d)
        if need == "likelihood":
            prior = PseudoRows.none(d, diagonal=code[2] == "I")
            if code[2] != "I" and (distinct := count_distinct(table, d + 1)) <= d:
                raise TooFewRowsError(
                    f"covariance {self.covariance!r} needs more distinct rows ({distinct}) than "
                    f"columns ({d}): "
                    "use covariance='diag' or 'spherical'"
                )
        else:
            own = self.adapt(table, within)
            scale = own.prior_scale / (unit**2 if code[2] == "I" else np.outer(unit, unit))
            prior = PseudoRows.of(
                code, k, (own.prior_mean - centre) / unit, own.prior_strength, own.prior_degrees, scale
            )
        return Gaussians(
            code_number=np.int32(CODES.index(code)),
            constraint=Constraint.of(code),
            scaling=Scaling(centre, unit),
            least_pivot=SINGULAR_SPREAD * (scales.spread / unit) ** 2,
            prior=prior,
            fast_form=fast_form(code, d),
            fits_single=fits_single_precision(table, unit),
        )


def _setting(name: str, value: Any, default: Callable[[], Any], shape: tuple[int, ...]) -> np.ndarray:
    array = numeric_array(name, default() if value is None else value).astype(np.float64)
    if array.shape not in ((), shape) or not np.isfinite(array).all():
        raise InputError(
            f"{name} must be finite, and a number or of shape {shape}, not of shape {array.shape}"
        )
    return np.broadcast_to(array, shape).copy()
