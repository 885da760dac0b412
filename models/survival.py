"""Weibull lifetimes, some of which had not ended when they were last seen."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd

import probclust as pc


class CensoredWeibull(pc.Family):
    def prior(self, data):
        return {"scale": dist.LogNormal(np.log(np.median(data)), 1.5), "shape": dist.LogNormal(0.5, 0.7)}

    def likelihood(self, params, covariates):
        lifetime = dist.Weibull(params["scale"], params["shape"])
        return dist.RightCensoredDistribution(lifetime, covariates["censored"])


def example(rng, n=800):
    early = rng.random(n) < 0.35
    lifetimes = np.where(early, 2 * rng.weibull(1.5, n), 20 * rng.weibull(4, n))
    last_seen = rng.uniform(10, 35, n)
    covariates = pd.DataFrame({"censored": lifetimes > last_seen})
    truth = {"scale": [20, 2], "shape": [4, 1.5]}
    return (
        pc.Mixture(CensoredWeibull(), 2),
        np.minimum(lifetimes, last_seen),
        {"covariates": covariates},
        truth,
    )
