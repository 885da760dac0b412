"""Counts with extra zeros, such as visits by people of whom some would never come."""

import numpy as np
import numpyro.distributions as dist

import probclust as pc


class ZeroInflated(pc.Family):
    def prior(self, data):
        return {"gate": dist.Beta(1, 1), "rate": dist.Gamma(1, 0.1)}

    def likelihood(self, params):
        return dist.ZeroInflatedPoisson(params["gate"], params["rate"])


def example(rng, n=600):
    """A model, simulated data and keywords for `pc.fit`, and the true parameters, larger cluster first."""
    rates = np.where(rng.random(n) < 0.7, 3, 15)
    counts = rng.poisson(rates) * (rng.random(n) > 0.2)
    # All zeros look alike, so the data cannot tell one cluster's gate from another's.
    return pc.Mixture(ZeroInflated(), 2, shared=["gate"]), counts, {}, {"rate": [3, 15], "gate": [0.2, 0.2]}
