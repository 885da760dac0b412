"""Positive amounts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from probclust.families.cellwise import CellFamily, CellParams, Cells, Values
from probclust.families.special import derivatives, log_gamma, namespace
from probclust.runtime import pytree

_LEAST_GAP = 1e-10  # between the log of the mean and the mean log, which is about 1 / (2 x concentration)


@pytree
class Gammas(Cells):
    @staticmethod
    def allows(x: Any) -> Any:
        return x > 0

    def statistics(self, x: Any) -> Sequence[Any]:
        return namespace(x).log(x / self.unit), x / self.unit

    def typical(self) -> Values:
        return {"concentration": 1.0, "rate": 1 / self.unit}

    def given(self, values: Values) -> CellParams:
        xp, shape, rate = namespace(values), values["concentration"], values["rate"] * self.unit
        return CellParams(
            values, (shape - 1, -rate), log_gamma(shape) - shape * xp.log(rate) + xp.log(self.unit)
        )

    def estimate(self, means: Sequence[Array], previous: Values) -> Values:
        """Minka's (2002) start, and his Newton steps in the reciprocal."""
        gap = jnp.log(means[1]) - means[0]
        gap = jnp.where(gap > _LEAST_GAP, gap, np.nan)

        def improve(_: Array, shape: Array) -> Array:
            digamma, trigamma = derivatives(log_gamma, shape)
            return 1 / (1 / shape + (jnp.log(shape) - digamma - gap) / (shape - shape**2 * trigamma))

        shape = lax.fori_loop(0, 5, improve, (3 - gap + jnp.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap))
        return {"concentration": shape, "rate": shape / (means[1] * self.unit)}

    def variances(self, values: Values) -> np.ndarray:
        return values["concentration"] / values["rate"] ** 2


@dataclass(frozen=True, repr=False)
class Gamma(CellFamily):
    """An independent positive number in each column. Its parameters are `concentration` and `rate`.

    Under the prior, the log concentration is Normal(1, 2), and the log mean is normal about that of the data,
    with SD 3.
    """

    parameter_names = ("concentration", "rate")
    components, needs = Gammas, "numbers above 0"

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        import numpyro.distributions as dist

        mean = np.abs(data).mean(axis=0)
        return {
            "concentration": dist.LogNormal(np.ones(mean.shape), 2.0),
            "rate": lambda earlier: dist.LogNormal(jnp.log(earlier["concentration"] / mean), 3.0),
        }

    def likelihood(self, params: dict[str, Array]) -> Any:
        import numpyro.distributions as dist

        return dist.Gamma(params["concentration"], params["rate"])

    def init(self, data: np.ndarray) -> dict[str, np.ndarray]:
        mean = data.mean(axis=0)
        variance = data.var(axis=0) + (0.1 * mean) ** 2 / len(data)
        return {"concentration": mean**2 / variance, "rate": mean / variance}

    @staticmethod
    def mean_of(concentration: np.ndarray, rate: np.ndarray) -> np.ndarray:
        return concentration / rate

    @staticmethod
    def draw_cells(rng: np.random.Generator, concentration: np.ndarray, rate: np.ndarray) -> np.ndarray:
        return np.maximum(rng.gamma(concentration) / rate, np.finfo(float).tiny)
