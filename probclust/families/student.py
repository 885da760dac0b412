"""The multivariate t, as a Gaussian whose precision is multiplied by a hidden number in each row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probclust.data.arguments import positive
from probclust.data.blocks import Block
from probclust.data.dependence import independent_columns
from probclust.data.layout import Layout
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import BuiltIn, Components, Form, Method, Need, Result, Within, mix, private
from probclust.families.gaussian import Gaussian
from probclust.families.gaussian import matrices as mat
from probclust.families.gaussian.clusters import GaussianClusters
from probclust.families.gaussian.codes import NAMES, code_of
from probclust.families.gaussian.components import Gaussians, Moments
from probclust.families.gaussian.forms import GaussianForm, GaussianParams
from probclust.families.newton import step_in_logs
from probclust.families.special import derivatives, log_student
from probclust.runtime import pytree, static

_LOG_DEGREES = np.log([0.3, 1e4])
_FIRST_DEGREES = 10.0


@dataclass(frozen=True, repr=False)
class StudentT(BuiltIn):
    """A multivariate t, whose heavy tails keep outliers from pulling on a cluster.

    Its parameters are `mean` (k x d), `scale` (k x d x d) and `degrees` (k). The priors are `Gaussian`'s
    defaults, and Gamma(2, 0.1) for the degrees.

    Args:
        covariance: the form of `scale`: one of `Gaussian`'s six names.
        degrees: the degrees of freedom, if they are known. EM fits them between 0.3 and 10,000.
    """

    covariance: str = "full"
    degrees: float | None = None
    normal: Any = private()

    parameter_names = ("mean", "scale", "degrees")

    def __post_init__(self) -> None:
        if code_of(self.covariance) not in NAMES.values():
            raise InputError(
                f"StudentT takes one of the covariances {', '.join(NAMES)}, not {self.covariance!r}"
            )
        if self.degrees is not None:
            positive("degrees", self.degrees)

    @property
    def always_shared(self) -> tuple[str, ...]:
        return ("scale",) if self.normal.always_shared else ()

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        return independent_columns(table)

    def start_methods(self, table: Table) -> tuple[Method, ...]:
        return "clipped", "scaled", "whitened"

    def adapt(self, table: Table, within: Within) -> "StudentT":
        return replace(self, normal=Gaussian(self.covariance).adapt(table, within))

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        import numpyro.distributions as dist

        normal = self.normal.prior(data)
        prior = {
            "scale": normal["covariance"],
            "mean": lambda own: normal["mean"]({"covariance": own["scale"]}),
        }
        return prior if self.degrees else prior | {"degrees": dist.Gamma(2.0, 0.1)}

    def likelihood(self, params: dict[str, Array]) -> Any:
        from probclust.families.distributions import Student

        return Student(params["mean"], params["scale"], self.degrees or params["degrees"])

    def init(self, data: np.ndarray) -> dict[str, Any]:
        # From the rows nearest the median, so that a far outlier does not set the scale.
        rows = data.reshape(len(data), -1)
        gaps = np.abs(rows - np.median(rows, axis=0))
        remoteness = (gaps / (np.median(gaps, axis=0) + 1e-300)).max(axis=1)
        start = self.normal.init(rows[remoteness <= np.quantile(remoteness, 0.9, method="higher")])
        return {"mean": start["mean"], "scale": start["covariance"]} | (
            {} if self.degrees else {"degrees": 5.0}
        )

    def report(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        mean, scale = self.normal.report({"mean": params["mean"], "covariance": params["scale"]}).values()
        degrees = np.full(mean.shape[:-1], float(self.degrees)) if self.degrees else params["degrees"]
        return {"mean": mean, "scale": scale, "degrees": degrees}

    def tuned(self, table: Table, need: Need, k: int, within: Within) -> "Students | None":
        if need != "likelihood":
            return None
        normals = Gaussian(self.covariance).tuned(table, need, k, within)
        return Students(normals, np.log(self.degrees or _FIRST_DEGREES), self.degrees is None)

    def read_clusters(self, table: Table, params: dict[str, np.ndarray]) -> "StudentClusters":
        return StudentClusters(self, table, params)


class StudentClusters(GaussianClusters):
    matrix_name = "scale"

    def restored(self, count: int) -> tuple[Any, Any]:
        normals, params = super().restored(count)
        return Students(normals, np.float64(0), False), StudentParams(params, np.log(self.params["degrees"]))

    @property
    def _degrees(self) -> Any:
        return self.params["degrees"][:, None]

    def _stretch(self, labels: np.ndarray, distances: Any, cells: Any, rng: np.random.Generator) -> Any:
        degrees = self.params["degrees"][labels]
        return np.sqrt((degrees + distances) / rng.chisquare(degrees + cells))[:, None]


class StudentParams(NamedTuple):
    normal: GaussianParams
    log_degrees: Any


class StudentStatistics(NamedTuple):
    moments: Moments
    log_degrees: Any


class StudentSums(NamedTuple):
    normal: Any
    precisions: Float[Array, " slots"]
    slopes: Float[Array, "2 slots"]
    """The first two derivatives of the log-likelihood in the log degrees."""


@pytree
class Students(Components):
    """Parameter-expanded EM (Liu, Rubin and Wu 1998), and a Newton step for the degrees."""

    normals: Gaussians
    first_log_degrees: Any
    learns_degrees: bool = static()

    @property
    def monotone(self) -> bool:
        return not self.learns_degrees

    def reading(self, table: Table) -> "Students":
        return replace(self, normals=self.normals.reading(table))

    def row_order(self, table: Table) -> np.ndarray | None:
        return self.normals.row_order(table)

    def width(self, slots: int) -> int:
        return self.normals.width(slots) + 4 * slots

    def row_cost(self, slots: int) -> float:
        return self.normals.row_cost(slots) + 150 * slots

    def rows_needed(self) -> int:
        return self.normals.rows_needed()

    def blank(self, slots: int) -> tuple[StudentParams, StudentStatistics]:
        params, moments = self.normals.blank(slots)
        log_degrees = np.zeros(slots) + self.first_log_degrees
        return StudentParams(params, log_degrees), StudentStatistics(moments, log_degrees)

    def form(self, params: StudentParams) -> Form:
        return _Scaled(self.normals.form(params.normal), params.log_degrees)

    def with_form(self, params: StudentParams, dtype: Any, run: Callable[[Form], Result]) -> Result:
        return self.normals.with_form(
            params.normal, dtype, lambda form: run(_Scaled(form, params.log_degrees))
        )

    def summarise(self, params: StudentParams, sizes: Array, sums: StudentSums) -> StudentStatistics:
        mean, scale = self.normals.summarise(params.normal, sums.precisions, sums.normal)
        if not self.normals.pooled:  # one volume for all clusters allows only one expansion for all
            ratio = jnp.where(sizes > 0, sums.precisions / sizes, 1) * sizes.sum() / sums.precisions.sum()
            scale *= mat.each(jnp.where(self.normals.constraint.own_volume, 1, ratio), scale)
        step = step_in_logs(*sums.slopes) if self.learns_degrees else 0
        return StudentStatistics(Moments(mean, scale), self._bounded(params.log_degrees + step))

    def _bounded(self, log_degrees: Array) -> Array:
        return jnp.clip(log_degrees, *_LOG_DEGREES) if self.learns_degrees else log_degrees

    def blend(self, old: StudentStatistics, new: StudentStatistics, share: Array) -> StudentStatistics:
        moments = self.normals.blend(old.moments, new.moments, share)
        return StudentStatistics(moments, mix(old.log_degrees, new.log_degrees, share))

    def maximise(
        self, sizes: Array, statistics: StudentStatistics, previous: StudentParams, active: Array
    ) -> tuple[StudentParams, Any]:
        normal, log_prior = self.normals.maximise(sizes, statistics.moments, previous.normal, active)
        return StudentParams(normal, self._bounded(statistics.log_degrees)), log_prior

    def flaw(self, params: StudentParams, sizes: np.ndarray, statistics: Any, table: Table) -> str:
        return self.normals.flaw(params.normal, sizes, statistics.moments, table)

    def n_parameters(self, k: int) -> int:
        return self.normals.n_parameters(k) + k * self.learns_degrees

    def describe(self, draws: StudentParams) -> dict[str, np.ndarray]:
        mean, scale = self.normals.describe(draws.normal).values()
        return {"mean": mean, "scale": scale, "degrees": np.exp(draws.log_degrees)}


class _Scaled(Form):
    def __init__(self, normal: GaussianForm, log_degrees: Array):
        self.normal, self.log_degrees = normal, log_degrees[:, None]

    def features(self, block: Block) -> Any:
        features = self.normal.features(block)
        return features, *self.normal.distances(features)

    def log_likelihoods(self, features: Any) -> Array:
        _, distances, peaks, cells = features
        return peaks + log_student(distances, jnp.exp(self.log_degrees), cells)

    def sums(self, features: Any, responsibilities: Array) -> StudentSums:
        own, distances, _, cells = features
        degrees = jnp.exp(self.log_degrees)
        precisions = (degrees + cells) / (degrees + distances)
        slopes = derivatives(lambda logs: log_student(distances, jnp.exp(logs), cells), self.log_degrees)
        return StudentSums(
            self.normal.scaled_sums(own, responsibilities, precisions),
            (responsibilities * precisions).sum(axis=1),
            jnp.stack([(responsibilities * slope).sum(axis=1) for slope in slopes]),
        )

    def finish(self, sums: StudentSums) -> tuple[StudentSums, Any]:
        return sums._replace(normal=self.normal.finish(sums.normal)[0]), 0.0
