"""Counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Array

from probclust.errors import InputError
from probclust.families.base import Family


@dataclass(frozen=True, repr=False)
class Poisson(Family):
    """An independent count in each column. Its parameter is `rate`.

    Args:
        prior_rate: a NumPyro Gamma. By default exponential, with each column's mean.
    """

    prior_rate: Any = None

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        import numpyro.distributions as dist

        rate = self.prior_rate or dist.Gamma(1.0, 1 / (np.abs(data).mean(axis=0) + 1 / len(data)))
        if not isinstance(rate, dist.Gamma):
            raise InputError("prior_rate must be a NumPyro Gamma: for another prior, write a Family")
        return {
            "rate": dist.Gamma(*(np.full(data.shape[1:], value) for value in (rate.concentration, rate.rate)))
        }

    def likelihood(self, params: dict[str, Array]) -> Any:
        import numpyro.distributions as dist

        return dist.Poisson(params["rate"])

    def statistics(self, x: Array) -> dict[str, Array]:
        return {"total": x}

    def posterior(self, prior: dict[str, Any], count: Array, statistics: dict[str, Array]) -> dict[str, Any]:
        import numpyro.distributions as dist

        rate = prior["rate"]
        return {"rate": dist.Gamma(rate.concentration + statistics["total"], rate.rate + count)}

    def estimate(self, count: Array, statistics: dict[str, Array]) -> dict[str, Array]:
        return {"rate": statistics["total"] / count}
