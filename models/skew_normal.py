"""Skewed clusters (Azzalini 1985), from a distribution that NumPyro does not have."""

import jax
import numpy as np
import numpyro.distributions as dist
from jax.scipy.stats import norm

import probclust as pc


class Slanted(dist.Normal):
    def __init__(self, loc, scale, slant):
        super().__init__(loc, scale)
        self.slant = slant

    def log_prob(self, x):
        return np.log(2) + super().log_prob(x) + norm.logcdf(self.slant * (x - self.loc) / self.scale)

    def sample(self, key, sample_shape=()):
        folded, plain = jax.random.normal(key, (2, *sample_shape))
        return self.loc + self.scale * (self.slant * abs(folded) + plain) / (1 + self.slant**2) ** 0.5


class SkewNormal(pc.Family):
    def prior(self, data):
        loc, scale = dist.Normal(data.mean(), 3 * data.std()), dist.LogNormal(np.log(data.std()), 1.5)
        return {"loc": loc, "scale": scale, "slant": dist.Normal(0, 4)}

    def likelihood(self, params):
        return Slanted(**params)


def example(rng, n=1200):
    skewed = (4 * abs(rng.normal(size=n)) + rng.normal(size=n)) / 17**0.5
    data = np.where(rng.random(n) < 0.6, 5 + skewed, 20 - 2 * skewed)
    return pc.Mixture(SkewNormal(), 2), data, {}, {"loc": [5, 20], "scale": [1, 2]}
