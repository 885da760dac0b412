"""Rewrites the table in docs/models.md by fitting each model with each engine. It takes a few minutes."""

import re
from pathlib import Path

import numpy as np
import numpyro.distributions as dist

import probclust as pc

PAGE = Path(__file__).resolve().parents[1] / "models.md"
TABLE = re.compile(r"^\| model \| default .*?\n(?!\|)", re.MULTILINE | re.DOTALL)

BRIEF = {"restarts": 1, "max_iter": 5}
CHAINS = {"chains": 2, "warmup": 10, "draws": 10}
ENGINES = {
    "EM": pc.EM(**BRIEF),
    "EM(hard=True)": pc.EM(hard=True, **BRIEF),
    "VI": pc.VI(**BRIEF),
    "BP": pc.BP(**BRIEF),
    "Gibbs": pc.Gibbs(**CHAINS),
    "NUTS": pc.NUTS(**CHAINS),
}


class Custom(pc.Family):
    def prior(self, data):
        return {"centre": dist.Normal(0, 10)}

    def likelihood(self, params):
        return dist.Logistic(params["centre"], 1.0)


def cases():
    """Each row's name, and a model with data for it."""
    rng = np.random.default_rng(0)
    side = np.repeat([0, 1], 20)
    points = rng.normal(size=(40, 2)) + 6 * side[:, None]
    counts = rng.poisson(np.array([[5, 5, 1, 1], [1, 1, 5, 5]])[side])
    links = np.triu(rng.random((40, 40)) < np.where(side[:, None] == side, 0.4, 0.03), 1).astype(int)
    return {
        "[`GMM`](fitting.md#models) with a named covariance": (pc.GMM(2), points),
        "`GMM` with one of the other eight codes": (pc.GMM(2, "VEV"), points),
        "`Mixture` of a [conjugate family](tables.md#families)": (pc.Mixture(pc.Poisson(), 2), counts),
        "`Mixture` of another built-in family": (pc.Mixture(pc.StudentT(), 2), points),
        "`Mixture` of [your own family](families.md)": (pc.Mixture(Custom(), 2), points[:, 0]),
        "[`KMeans`](fitting.md#models)": (pc.KMeans(2), points),
        "[`DirichletProcess`](posteriors.md#unknown-k)": (pc.DirichletProcess(pc.Poisson(), max_k=4), counts),
        "`DPMeans`": (pc.DPMeans(30), points),
        "[`LDA`](topics.md#engines)": (pc.LDA(2), counts),
        "`MixedMembership`": (pc.MixedMembership(pc.Categorical(), 2), counts > 2),
        "[`SBM`](networks.md#engines)": (pc.SBM(2), links + links.T),
        "`MMSB`": (pc.MMSB(2), links + links.T),
        "[`Potts`](images.md#engines)": (pc.Potts(pc.Gaussian(), 2), rng.normal(size=(12, 40)) + 4 * side),
    }


def verdict(model, data, engine):
    try:
        fit = pc.fit(model, data, engine)
    except pc.InputError as error:
        if not re.search(r"\b(EM|VI|BP|Gibbs|NUTS|hard)\b", str(error)):
            raise  # the fault is in the case, and not in the pair
        return "no"
    assert np.isfinite(fit.responsibilities).all(), (model, engine)
    return "yes"


def table():
    rows = [["model", "default", *(f"`{name}`" for name in ENGINES)], ["---"] * (len(ENGINES) + 2)]
    for name, (model, data) in cases().items():
        default = type(pc.fit(model, data).engine).__name__
        rows.append([name, f"`{default}`", *(verdict(model, data, engine) for engine in ENGINES.values())])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text()))
