"""Directions: text embeddings, tf-idf rows, compass vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from probclust.data.blocks import Block
from probclust.data.layout import Layout
from probclust.data.sparse import is_sparse, row_sums, scale_rows
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import BuiltIn, Form, Method, Need, Within
from probclust.families.clusters import Clusters, Variable
from probclust.families.gaussian.collapse import find_collapse_of_variances
from probclust.families.linear import UNBOUND, Exponential
from probclust.families.special import (
    derivatives,
    log_sphere_integral,
    log_sphere_mean,
    log_von_mises_fisher,
    namespace,
)
from probclust.runtime import pytree, static

_LEAST_GAP = 1e-10  # between 1 and the length of a cluster's mean
_ROUNDING = 0.01  # of a squared length that is meant to be 1


def _rough_concentration(length: Any, d: int) -> Any:
    """From the length of the mean direction (Banerjee et al. 2005)."""
    return length * (d - length**2) / (1 - length**2)


def _check_lengths(table: Table) -> None:
    def squares(rows: slice) -> np.ndarray:
        part = table.values[rows]
        return (
            (part * part).sum(axis=1)
            if table.sparse
            else np.nansum(np.square(part, dtype=np.float64), axis=1)
        )

    lengths = table.remember("lengths", lambda: np.concatenate([np.zeros(0), *map(squares, table.chunks())]))
    whole = ~np.isnan(table.values).any(axis=1) if table.gaps else np.ones(table.n_rows, bool)
    if (empty := whole & (lengths == 0)).any():
        raise InputError(
            f"{table.name_row(int(empty.argmax()))} is all zeros, so has no direction: leave out such rows "
            f"({empty.sum()} of {table.n_input_rows})"
        )
    if (np.where(whole, np.abs(lengths - 1), lengths - 1) > _ROUNDING).any():
        table.refuse_gaps("the rows do not have length 1, so nothing bounds the missing part of a direction")


@dataclass(frozen=True, repr=False)
class VonMisesFisher(BuiltIn):
    """A direction. Rows, dense or sparse, are scaled to length 1; gaps need rows that have it already.

    Its parameters are `direction` (k x d) and `concentration` (k). The prior makes their product normal about
    0, so widely that a typical concentration is 30 times d.
    """

    parameter_names = ("direction", "concentration")
    takes_sparse = True

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        if table.n_columns < 2:
            raise InputError(
                "VonMisesFisher needs vectors: give an angle as two columns, its cosine and sine"
            )
        return super().choose_columns(table)

    def require_support(self, table: Table) -> None:
        _check_lengths(table)

    def start_methods(self, table: Table) -> tuple[Method, ...]:
        return ("directions",)

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        import numpyro.distributions as dist

        return {"natural": dist.Normal(np.zeros(data.shape[1]), 30 * data.shape[1] ** 0.5)}

    def likelihood(self, params: dict[str, Array]) -> Any:
        from probclust.families.distributions import Direction

        return Direction(params["natural"])

    def init(self, data: np.ndarray) -> dict[str, np.ndarray]:
        mean = (data / np.linalg.norm(data, axis=1, keepdims=True)).sum(axis=0) / (len(data) + 0.1)
        length = np.linalg.norm(mean)
        return {"natural": mean / length * _rough_concentration(length, data.shape[1])}

    @staticmethod
    def report(params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        concentration = np.linalg.norm(params["natural"], axis=-1)
        return {
            "direction": params["natural"] / (concentration[..., None] + 1e-300),
            "concentration": concentration,
        }

    def tuned(self, table: Table, need: Need, k: int, within: Within) -> "Directions | None":
        return Directions(**UNBOUND, d=table.n_columns) if need == "likelihood" and not table.gaps else None

    def read_clusters(self, table: Table, params: dict[str, np.ndarray]) -> "DirectionClusters":
        return DirectionClusters(self, table, params)


class DirectionParams(NamedTuple):
    natural: Any
    normaliser: Any

    @staticmethod
    def given(natural: Any) -> "DirectionParams":
        return DirectionParams(
            natural, log_sphere_integral(natural.shape[1], (natural * natural).sum(axis=1))
        )


@pytree
class Directions(Exponential):
    """Its statistics are the means of the scaled rows."""

    d: int = static()

    def reading(self, table: Table) -> "Directions":
        _check_lengths(table)
        return super().reading(table)

    def features(self, block: Block) -> Sequence[Any]:
        rows = block.values if is_sparse(block.values) else block.values.astype(np.float64)
        squares = row_sums(rows, lambda x: x * x)
        return (scale_rows(rows, namespace(squares).where(squares > 0, squares, 1) ** -0.5),)

    def coefficients(self, params: DirectionParams) -> tuple[Sequence[Any], Any]:
        return (params.natural,), -params.normaliser

    def form(self, params: DirectionParams) -> Form:
        return _Marginal(params.natural) if self.gaps and not self.sparse else super().form(params)

    def blank(self, slots: int) -> tuple[DirectionParams, np.ndarray]:
        return DirectionParams.given(np.zeros((slots, self.d))), np.zeros((slots, self.d))

    def summarise(self, params: DirectionParams, sizes: Array, sums: Any) -> Array:
        return sums[0] * jnp.where(sizes > 0, 1 / sizes, 0)[:, None]

    def maximise(self, sizes: Array, statistics: Array, previous: Any, active: Array) -> tuple[Any, Any]:
        length = jnp.maximum(jnp.linalg.norm(statistics, axis=1), 1e-100)

        def improve(_: Array, concentration: Array) -> Array:
            mean_length, slope = derivatives(lambda x: log_sphere_mean(self.d, x * x), concentration)
            return jnp.maximum(concentration + (length - mean_length) / slope, concentration / 2)

        concentration = lax.fori_loop(0, 4, improve, _rough_concentration(length, self.d))
        params = DirectionParams.given(statistics * (concentration / length)[:, None])
        return params, jnp.where((length < 1 - _LEAST_GAP).all(), 0, np.nan)

    def flaw(self, params: DirectionParams, sizes: np.ndarray, statistics: np.ndarray, table: Table) -> str:
        variances = 1 - (statistics**2).sum(axis=1, keepdims=True)
        return find_collapse_of_variances(variances, sizes, lambda: np.zeros(1))

    def n_parameters(self, k: int) -> int:
        return k * self.d

    def describe(self, draws: DirectionParams) -> dict[str, np.ndarray]:
        return VonMisesFisher.report({"natural": draws.natural})


class _Marginal(Form):
    """Only for scoring new rows: a fit to rows with gaps follows gradients."""

    def __init__(self, natural: Any):
        self.natural = natural

    def log_likelihoods(self, features: Any) -> Array:
        observed = features == features
        rows = namespace(features).where(observed, features, 0).astype(np.float64)
        return log_von_mises_fisher(self.natural, rows, observed)


def _draw_directions(natural: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    from scipy.stats import uniform_direction, vonmises_fisher

    if len(natural) == 1:
        return np.where(rng.logistic(size=(count, 1)) < 2 * natural, 1.0, -1.0)
    if (concentration := np.linalg.norm(natural)) < 1e-8:
        return uniform_direction(len(natural)).rvs(count, rng)
    return vonmises_fisher(natural / concentration, concentration).rvs(count, rng)


def _pull(d: Any, squared_length: Any) -> Any:
    """The mean direction over the natural parameter: `log_sphere_mean` two dimensions up, as a ratio."""
    return np.exp(log_sphere_mean(d + 2, squared_length) - log_sphere_mean(d, squared_length)) / d


class DirectionClusters(Clusters):
    title = "directions"

    @property
    def _natural(self) -> np.ndarray:
        direction = self.params["direction"]  # a posterior mean is shorter than 1
        length = np.linalg.norm(direction, axis=1, keepdims=True) + 1e-300
        return direction / length * self.params["concentration"][:, None]

    def restored(self, count: int) -> tuple[Any, Any]:
        return Directions(**UNBOUND, d=self.table.n_columns), DirectionParams.given(self._natural)

    def means(self, covariates: np.ndarray | None) -> np.ndarray:
        natural, d = self._natural, self.table.n_columns
        return (natural * _pull(d, (natural**2).sum(axis=1, keepdims=True)))[:, None]

    def measures(self) -> list[str]:
        return ["direction"] * self.table.n_columns

    def simulate(
        self, labels: np.ndarray, covariates: Any, rng: np.random.Generator, like: Any = None
    ) -> Any:
        rows, natural = np.empty((len(labels), self.table.n_columns)), self._natural
        for cluster in np.unique(labels):
            rows[labels == cluster] = _draw_directions(natural[cluster], (labels == cluster).sum(), rng)
        return rows

    def expect_gaps(self, shares: np.ndarray, values: np.ndarray, covariates: Any) -> np.ndarray:
        missing, left = np.isnan(values), np.maximum(1 - np.nansum(values**2, axis=1, keepdims=True), 0)
        count, squares = missing.sum(axis=1, keepdims=True).clip(1), missing @ self._natural.T**2 * left
        return (shares * _pull(count, squares) * left) @ self._natural

    def draw_gaps(
        self, labels: np.ndarray, values: np.ndarray, covariates: Any, rng: np.random.Generator
    ) -> Any:
        rows, radii = values.copy(), np.sqrt(np.maximum(1 - np.nansum(values**2, axis=1), 0))
        for row, radius, natural in zip(rows, radii, self._natural[labels], strict=True):
            if (missing := np.isnan(row)).any():
                row[missing] = radius * _draw_directions(radius * natural[missing], 1, rng)[0]
        return rows

    def profile(self) -> dict[Variable, np.ndarray]:
        directions = zip(self.table.columns, self.params["direction"].T, strict=True)
        return {("concentration", None): self.params["concentration"]} | {
            (name, None): own for name, own in directions
        }
