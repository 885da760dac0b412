"""Exponential waiting times. The family is conjugate, so every update has a closed form."""

import numpy as np
import numpyro.distributions as dist

import probclust as pc


class Waiting(pc.Family):
    def prior(self, data):
        return {"rate": dist.Gamma(1.0, np.median(data) / 10)}

    def likelihood(self, params):
        return dist.Exponential(params["rate"])

    def statistics(self, x):
        return {"waited": x}

    def posterior(self, prior, count, statistics):
        return {
            "rate": dist.Gamma(prior["rate"].concentration + count, prior["rate"].rate + statistics["waited"])
        }

    def estimate(self, count, statistics):
        return {"rate": count / statistics["waited"]}


def example(rng, n=2000):
    rates = np.where(rng.random(n) < 0.7, 0.1, 5)
    return pc.Mixture(Waiting(), 2), rng.exponential(1 / rates), {}, {"rate": [0.1, 5]}
