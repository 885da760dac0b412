"""Counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Need, Within
from probclust.families.cellwise import CellFamily, CellParams, Cells, Values, off_the_bound
from probclust.families.noise import log_gamma_draws
from probclust.families.special import is_count, log_gamma, namespace
from probclust.runtime import pytree


@pytree
class Rates(Cells):
    prior_count: Any = 1.0
    prior_exposure: Any = 0.0
    """With `prior_count`, the Gamma prior. By default it is flat."""

    n_statistics = 1
    allows = staticmethod(is_count)

    def statistics(self, x: Any) -> Sequence[Any]:
        return (x / self.unit,)

    def log_base(self, x: Any) -> Any:
        return -log_gamma(x + 1)

    def typical(self) -> Values:
        return {"rate": self.unit}

    def given(self, values: Values) -> CellParams:
        return CellParams(values, (namespace(values).log(values["rate"]) * self.unit,), values["rate"])

    def estimate(self, means: Sequence[Array], previous: Values) -> Values:
        return {"rate": off_the_bound(means[0] * self.unit, previous["rate"])}

    def _posterior(self, sizes: Array, statistics: Array) -> tuple[Array, Array]:
        totals, exposure = (statistics * sizes[:, None, None]).swapaxes(0, 1)
        return self.prior_count + totals * self.unit, self.prior_exposure + exposure

    def maximise(
        self, sizes: Array, statistics: Array, previous: CellParams, active: Array
    ) -> tuple[Any, Any]:
        count, exposure = self._posterior(sizes, statistics)
        extra = jnp.maximum(self.prior_count - 1, 0)
        mode = jnp.stack([(count - self.prior_count + extra) / self.unit, exposure], axis=1)
        params, valid = super().maximise(sizes, mode, previous, active)
        log_prior = extra * jnp.log(params.normaliser) - self.prior_exposure * params.normaliser
        return params, valid + jnp.where(active[:, None], log_prior, 0).sum()

    def expect(self, sizes: Array, statistics: Array, previous: CellParams, active: Array) -> tuple[Any, Any]:
        count, exposure = self._posterior(sizes, statistics)
        rate, digamma = count / exposure, lax.digamma(jnp.where(count > 0, count, np.nan))
        divergence = (
            (count - self.prior_count) * digamma
            + (log_gamma(self.prior_count) - log_gamma(count))
            + self.prior_count * jnp.log(exposure / self.prior_exposure)
            + (rate * self.prior_exposure - count)
        )
        params = CellParams({"rate": rate}, ((digamma - jnp.log(exposure)) * self.unit,), rate)
        return params, -jnp.where(active[:, None], divergence, 0).sum()

    def draw(self, key: Array, sizes: Array, statistics: Array, previous: CellParams, active: Array) -> Any:
        count, exposure = self._posterior(sizes, statistics)
        return self.given({"rate": jnp.maximum(jnp.exp(log_gamma_draws(key, count)) / exposure, 1e-300)})

    def loosened(self, statistics: Array) -> Array:
        return statistics + 1e-3 * statistics[:, 1:] * np.array([[1], [0]])


@dataclass(frozen=True, repr=False)
class Poisson(CellFamily):
    """An independent count in each column. Its parameter is `rate`.

    Args:
        prior_rate: a NumPyro Gamma. By default exponential, with each column's mean.
    """

    prior_rate: Any = None

    parameter_names = ("rate",)
    discrete, components, needs = True, Rates, "whole numbers from 0"

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _gamma(self, mean: np.ndarray, n: float) -> list[np.ndarray]:
        if self.prior_rate is None:
            return [np.ones(mean.shape), 1 / (mean + 1 / n)]
        import numpyro.distributions as dist

        if not isinstance(prior := self.prior_rate, dist.Gamma):
            raise InputError("prior_rate must be a NumPyro Gamma: for another prior, write a Family")
        return [np.full(mean.shape, value, np.float64) for value in (prior.concentration, prior.rate)]

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        import numpyro.distributions as dist

        return {"rate": dist.Gamma(*self._gamma(np.abs(data).mean(axis=0), len(data)))}

    def likelihood(self, params: dict[str, Array]) -> Any:
        import numpyro.distributions as dist

        return dist.Poisson(params["rate"])

    def init(self, data: np.ndarray) -> dict[str, np.ndarray]:
        return {"rate": data.mean(axis=0) + 0.1 / len(data)}

    def tuned(self, table: Table, need: Need, k: int, within: Within) -> Rates:
        rates = self.cells(table)
        count, exposure = self._gamma(rates.unit, table.n)
        if need == "likelihood":
            count, exposure = np.ones_like(count), np.zeros_like(count)
        return replace(rates, prior_count=count, prior_exposure=exposure)

    @staticmethod
    def mean_of(rate: np.ndarray) -> np.ndarray:
        return rate

    @staticmethod
    def draw_cells(rng: np.random.Generator, rate: np.ndarray) -> np.ndarray:
        return rng.poisson(rate)
