"""A mixture of factor analysers (Ghahramani and Hinton 1996): each cluster varies along a few directions.

Loadings are known only up to a rotation, which `n_parameters` does not subtract: f(f - 1)/2 for f factors.
"""

import numpy as np
import numpyro.distributions as dist

import probclust as pc


class Factors(pc.Family):
    def __init__(self, factors=1):
        self.factors = factors

    def prior(self, data):
        spread = data.std(axis=0)
        return {
            "mean": dist.Normal(data.mean(axis=0), 3 * spread),
            "loadings": dist.Normal(0, np.tile(spread[:, None], self.factors)),
            "uniqueness": dist.LogNormal(np.log(spread**2 / 10), 2),
        }

    def likelihood(self, params):
        return dist.LowRankMultivariateNormal(params["mean"], params["loadings"], params["uniqueness"])


def example(rng, n=600):
    cluster = (rng.random(n) < 0.3).astype(int)
    means, loadings = np.array([[5] * 4, [10] * 4]), np.array([[1, 2, 1, 2], [2, -1, 1, -2]])
    data = means[cluster] + rng.normal(size=(n, 1)) * loadings[cluster] + rng.normal(0, 0.5, (n, 4))
    return pc.Mixture(Factors(), 2), data, {}, {"mean": means}
