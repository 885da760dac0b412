"""Proportions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from probclust.data.table import Table
from probclust.families.base import Method
from probclust.families.cellwise import CellFamily, CellParams, Cells, Values
from probclust.families.special import derivatives, log_gamma, namespace
from probclust.runtime import pytree

_LEAST_GAP = 1e-10  # between 1 and the geometric means of x and 1 - x, which is about 1 / (2 x concentration)


@pytree
class Betas(Cells):
    @staticmethod
    def allows(x: Any) -> Any:
        return (x > 0) & (x < 1)

    def _safe(self, x: Any) -> Any:
        return namespace(x).where(self.allows(x), x, 0.5).astype(np.float64)

    def statistics(self, x: Any) -> Sequence[Any]:
        return namespace(x).log(x), namespace(x).log1p(-x)

    def typical(self) -> Values:
        return {"alpha": 1.0, "beta": 1.0}

    def given(self, values: Values) -> CellParams:
        alpha, beta = values["alpha"], values["beta"]
        return CellParams(
            values, (alpha - 1, beta - 1), log_gamma(alpha) + log_gamma(beta) - log_gamma(alpha + beta)
        )

    def estimate(self, means: Sequence[Array], previous: Values) -> Values:
        """Newton steps, whose Hessian is a diagonal plus a constant."""
        logs = jnp.stack(means)
        gap = 1 - jnp.exp(logs).sum(axis=0)

        def improve(_: Array, both: Array) -> Array:
            digamma, trigamma = derivatives(
                log_gamma, jnp.concatenate([both, both.sum(axis=0, keepdims=True)])
            )
            gradient, own = logs - digamma[:2] + digamma[2], trigamma[:2]
            common = (gradient / own).sum(axis=0) / (1 / trigamma[2] - (1 / own).sum(axis=0))
            return jnp.maximum(both + (gradient + common) / own, both / 4)

        start = 0.5 + jnp.exp(logs) / (2 * jnp.where(gap > _LEAST_GAP, gap, np.nan))
        return dict(zip(("alpha", "beta"), lax.fori_loop(0, 16, improve, start), strict=True))

    def variances(self, values: Values) -> np.ndarray:
        total = values["alpha"] + values["beta"]
        return values["alpha"] * values["beta"] / (total**2 * (total + 1))


@dataclass(frozen=True, repr=False)
class Beta(CellFamily):
    """An independent number between 0 and 1 in each column. Its parameters are `alpha` and `beta`.

    Under the prior, the log of each is Normal(1, 2).
    """

    parameter_names = ("alpha", "beta")
    components, needs = Betas, "numbers above 0 and below 1"

    def start_methods(self, table: Table) -> tuple[Method, ...]:
        return "scaled", "whitened"

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        import numpyro.distributions as dist

        return dict.fromkeys(self.parameter_names, dist.LogNormal(np.ones(data.shape[1:]), 2.0))

    def likelihood(self, params: dict[str, Array]) -> Any:
        import numpyro.distributions as dist

        return dist.Beta(params["alpha"], params["beta"])

    def init(self, data: np.ndarray) -> dict[str, np.ndarray]:
        mean = data.mean(axis=0)
        most = mean * (1 - mean)
        total = np.maximum(most / (data.var(axis=0) + 0.01 * most / len(data)) - 1, 0.1)
        return {"alpha": mean * total, "beta": (1 - mean) * total}

    @staticmethod
    def mean_of(alpha: np.ndarray, beta: np.ndarray) -> np.ndarray:
        return alpha / (alpha + beta)

    @staticmethod
    def draw_cells(rng: np.random.Generator, alpha: np.ndarray, beta: np.ndarray) -> np.ndarray:
        return np.clip(rng.beta(alpha, beta), np.finfo(float).tiny, 1 - np.finfo(float).epsneg)
