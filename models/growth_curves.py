"""Latent class growth curves: each person follows one class's line, measured at times of their own."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd

import probclust as pc


class Growth(pc.Family):
    def prior(self, data):
        return {
            "level": dist.Normal(data.mean(), 3 * data.std()),
            "slope": dist.Normal(0, data.std()),
            "noise": dist.LogNormal(np.log(data.std()), 1.5),
        }

    def likelihood(self, params, covariates):
        return dist.Normal(params["level"] + params["slope"] * covariates["time"], params["noise"])


def example(rng, people=120):
    person = np.repeat(np.arange(people), rng.integers(2, 8, people))
    time = rng.uniform(0, 5, len(person))
    rising = (rng.random(people) < 0.3)[person]
    scores = np.where(rising, 8 + 2 * time, 10 - 0.5 * time) + rng.normal(size=len(person))
    keywords = {"covariates": pd.DataFrame({"time": time}), "groups": person}
    return pc.Mixture(Growth(), 2, shared=["noise"]), scores, keywords, {"level": [10, 8], "slope": [-0.5, 2]}
