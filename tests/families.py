"""Families for tests, written as a user would."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import probclust as pc


class Diagonal(pc.Family):
    """Its prior ignores the data's units on purpose."""

    def prior(self, data):
        zeros = np.zeros(data.shape[1])
        return {"mean": dist.Normal(zeros, 10).to_event(1), "scale": dist.LogNormal(zeros, 2).to_event(1)}

    def likelihood(self, params):
        return dist.Normal(params["mean"], params["scale"]).to_event(1)


class Counts(pc.Family):
    """`pc.Poisson` without its closed forms."""

    def prior(self, data):
        return {"rate": dist.Gamma(2.0, 0.5)}

    def likelihood(self, params):
        return dist.Poisson(params["rate"])


class Dice(pc.Family):
    """A simplex parameter, conjugate."""

    def prior(self, data):
        return {"chances": dist.Dirichlet(np.ones(data.shape[1]))}

    def likelihood(self, params):
        return dist.Multinomial(12, params["chances"])

    def statistics(self, x):
        return x

    def posterior(self, prior, count, statistics):
        return {"chances": dist.Dirichlet(prior["chances"].concentration + statistics)}


class NormalGamma(pc.Family):
    """Conjugate, with a prior in which one parameter depends on another."""

    def prior(self, data):
        return self.posterior(None, 0.0, jnp.zeros(2))

    def likelihood(self, params):
        return dist.Normal(params["mean"], params["precision"] ** -0.5)

    def statistics(self, x):
        return jnp.stack([x, x**2])

    def posterior(self, prior, count, statistics):
        strength = 0.2 + count
        mean = statistics[0] / strength
        return {
            "precision": dist.Gamma(2 + count / 2, 1.5 + (statistics[1] - strength * mean**2) / 2),
            "mean": lambda earlier: dist.Normal(mean, (strength * earlier["precision"]) ** -0.5),
        }


class Line(pc.Family):
    def prior(self, data):
        return {"level": dist.Normal(0, 10), "slope": dist.Normal(np.zeros(2), 10), "noise": dist.LogNormal()}

    def likelihood(self, params, covariates):
        row = (
            jnp.stack([covariates["dose"], covariates["age"]]) if isinstance(covariates, dict) else covariates
        )
        return dist.Normal(params["level"] + params["slope"] @ row, params["noise"])
