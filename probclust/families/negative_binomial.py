"""Overdispersed counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probclust.data.blocks import Block
from probclust.families.base import Form
from probclust.families.cellwise import CellFamily, CellParams, Cells, Values, off_the_bound
from probclust.families.newton import step_in_logs
from probclust.families.special import derivatives, is_count, log_gamma, log_negative_binomial, namespace
from probclust.runtime import pytree

_LOG_CONCENTRATIONS = np.log([1e-6, 1e6])


@pytree
class Dispersions(Cells):
    """The mean has a closed form. The concentration has no sufficient statistic, so takes a Newton step."""

    allows = staticmethod(is_count)

    @property
    def monotone(self) -> bool:
        return False

    def width(self, slots: int) -> int:
        return 3 * slots * len(self.unit)

    def row_cost(self, slots: int) -> float:
        return 400 * slots * len(self.unit)

    def statistics(self, x: Any) -> Sequence[Any]:
        return (x,)

    def log_base(self, x: Any) -> Any:
        return -log_gamma(x + 1)

    def typical(self) -> Values:
        return {"mean": self.unit, "concentration": 3.0}

    def given(self, values: Values) -> CellParams:
        return CellParams(values, (), values["mean"])

    def form(self, params: CellParams) -> Form:
        return _Differentiated(self, params.values)

    def summarise(self, params: CellParams, sizes: Array, sums: Sequence[Array]) -> Array:
        totals, gradient, hessian, observed = sums
        logs = jnp.clip(
            jnp.log(params.values["concentration"]) + step_in_logs(gradient, hessian), *_LOG_CONCENTRATIONS
        )
        return super().summarise(
            params, sizes, [totals / self.unit, logs * observed, observed][: 2 + self.gaps]
        )

    def estimate(self, means: Sequence[Array], previous: Values) -> Values:
        mean = off_the_bound(means[0] * self.unit, previous["mean"])
        return {"mean": mean, "concentration": jnp.exp(jnp.clip(means[1], *_LOG_CONCENTRATIONS))}


class _Differentiated(Form):
    def __init__(self, components: Dispersions, values: Values):
        self.components, self.mean = components, values["mean"][..., None]
        self.log_concentration = namespace(values).log(values["concentration"])[..., None]

    def features(self, block: Block) -> Any:
        return self.components.features(block)[0].T, (block.values == block.values).T

    def base(self, block: Block) -> Any:
        return self.components.base(block)

    def _terms(self, x: Any, log_concentration: Any) -> Any:
        return log_negative_binomial(x, self.mean, namespace(log_concentration).exp(log_concentration))

    def log_likelihoods(self, features: Any) -> Array:
        x, observed = features
        return (self._terms(x, self.log_concentration) * observed).sum(axis=1)

    def sums(self, features: Any, responsibilities: Array) -> Any:
        x, observed = features
        weights = responsibilities[:, None] * observed
        slopes = derivatives(lambda logs: self._terms(x, logs), self.log_concentration)
        return tuple((weights * term).sum(axis=-1) for term in (x, *slopes, 1.0))


@dataclass(frozen=True, repr=False)
class NegativeBinomial(CellFamily):
    """An independent count in each column, with variance mean + mean² / concentration.

    Its parameters are `mean` and `concentration`, which EM fits between 1e-6 and 1e6. Under the prior the
    mean
    is exponential with the column's mean, and the log concentration is Normal(1, 2).
    """

    parameter_names = ("mean", "concentration")
    discrete, components, needs = True, Dispersions, "whole numbers from 0"

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        import numpyro.distributions as dist

        mean = np.abs(data).mean(axis=0) + 1 / len(data)
        return {"mean": dist.Exponential(1 / mean), "concentration": dist.LogNormal(np.ones(mean.shape), 2.0)}

    def likelihood(self, params: dict[str, Array]) -> Any:
        from probclust.families.distributions import Overdispersed

        return Overdispersed(params["mean"], params["concentration"])

    def init(self, data: np.ndarray) -> dict[str, np.ndarray]:
        mean = data.mean(axis=0) + 0.1 / len(data)
        return {"mean": mean, "concentration": mean**2 / np.maximum(data.var(axis=0) - mean, mean**2 / 20)}

    @staticmethod
    def mean_of(mean: np.ndarray, concentration: np.ndarray) -> np.ndarray:
        return mean

    @staticmethod
    def draw_cells(rng: np.random.Generator, mean: np.ndarray, concentration: np.ndarray) -> np.ndarray:
        return rng.poisson(rng.gamma(concentration) * mean / concentration)
