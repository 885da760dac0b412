"""A small fit of every kind that can be saved, with new data for it to predict."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from built_in import CASES, sample_of
from support import blobs

import probclust as pc


class Kind(NamedTuple):
    model: Any
    data: Any
    engine: Any = None
    options: Any = None

    def fit(self):
        return pc.fit(self.model, self.data, self.engine, **self.options or {})

    def predict(self, fit):
        given = {name: own for name, own in (self.options or {}).items() if name == "covariates"}
        return fit.predict(self.data, **({} if isinstance(self.model, pc.SBM) else given))


def _kinds():
    rng, x, side = np.random.default_rng(0), blobs()[::5], np.arange(60) // 30
    frame = pd.DataFrame(x, pd.date_range("2020", periods=60, tz="UTC"), ["a", "b"])
    survey = frame.assign(level=np.array(list("pqr"))[side + rng.integers(2, size=60)], same=1.0)
    survey.iloc[3], survey.iloc[5, 0] = np.nan, np.nan
    counts = rng.poisson(np.where(side[:, None] == np.arange(8) // 4, 3, 0.3))
    links = np.triu(rng.random((60, 60)) < np.where(side[:, None] == side, 0.4, 0.03), 1)
    links = (links | links.T) * 1
    image = rng.normal(6 * (np.arange(12) > 5), 1, (10, 12))
    once, chains, classical = pc.EM(restarts=1), pc.Gibbs(2, 10, 20), pc.classical
    regression, ages = sample_of("linear", 60), pd.DataFrame({"age": rng.normal(side)})
    return {
        "gmm": Kind(pc.GMM(2), frame.assign(sum=x.sum(axis=1)), options={"frequencies": np.arange(60) % 3}),
        "diagonal": Kind(pc.GMM(2, "diag"), x, options={"groups": np.arange(60) // 2}),
        "kmeans": Kind(pc.KMeans(2), frame, options={"prepare": pc.Prepare("standard", 2)}),
        "gibbs": Kind(pc.GMM(2), x, chains),
        "process": Kind(pc.DirichletProcess(pc.Gaussian(), 4), x, pc.VI()),
        "survey": Kind(pc.Mixture(pc.Auto(), 2), survey, options={"sampling_weights": 1.0 + side}),
        "unlike": Kind(pc.Mixture([pc.Gaussian(), pc.Uniform()]), x, once),
        "membership": Kind(pc.Mixture(pc.Gaussian(), 2, membership="age"), x, once, {"covariates": ages}),
        "regression": Kind(
            pc.Mixture(CASES["linear"].family, 2),
            regression.values,
            once,
            {"covariates": regression.covariates},
        ),
        "topics": Kind(pc.LDA(2), counts, pc.BP(restarts=1)),
        "sampled_topics": Kind(pc.LDA(2), counts, chains),
        "grades": Kind(pc.MixedMembership(pc.Categorical(), 2), np.minimum(counts, 2), pc.BP(restarts=1)),
        "blocks": Kind(pc.SBM(2), links, pc.BP(restarts=1)),
        "bipartite": Kind(pc.SBM((2, 2)), counts, pc.BP(restarts=1)),
        "mixed_blocks": Kind(pc.MMSB(2), links, pc.BP(restarts=1)),
        "image": Kind(pc.Potts(pc.Gaussian(), 2), image, once, {"mask": image > -1.5}),
        "whole_image": Kind(pc.Potts(pc.Gaussian(), 2), image, chains),
        "dbscan": Kind(classical.DBSCAN(1.5, 3), x),
        "hdbscan": Kind(classical.HDBSCAN(), x),
        "optics": Kind(classical.OPTICS(), x),
        "tree": Kind(classical.Hierarchical(2), x),
        "divisive": Kind(classical.Divisive(2), x),
        "spectral": Kind(classical.Spectral(2), x),
        "medoids": Kind(classical.KMedoids(2, metric="gower"), survey),
        "scaled_medoids": Kind(classical.KMedoids(2, metric="mahalanobis"), x[:, [0, 1, 1]]),
        "fuzzy": Kind(classical.FuzzyCMeans(2), x),
        "map": Kind(classical.SOM(2), x),
        "archetypes": Kind(classical.Archetypes(3), x),
    }


KINDS = _kinds()
