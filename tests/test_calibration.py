"""Simulation-based calibration (Talts et al. 2018), and the coverage of credible intervals."""

import numpy as np
import numpyro.distributions as dist
import pytest
from families import Counts
from scipy import stats

import probclust as pc

pytestmark = pytest.mark.slow
DATA_SETS = 200


def poisson_world(rng):
    rates, weights = rng.gamma(2, 2, 2), rng.dirichlet([1, 1])
    return rng.poisson(rates[rng.choice(2, 30, p=weights)]), weights, rates


def gaussian_world(rng):
    variances, weights = 1.5 / rng.gamma(2, size=2), rng.dirichlet([1, 1])
    means, labels = rng.normal(0, np.sqrt(variances / 0.1)), rng.choice(2, 40, p=weights)
    return rng.normal(means[labels], np.sqrt(variances[labels])), weights, means


WORLDS = {
    "gaussian": (
        pc.Gaussian(prior_mean=0, prior_strength=0.1, prior_degrees=4, prior_scale=3),
        gaussian_world,
        "mean",
    ),
    "conjugate": (pc.Poisson(dist.Gamma(2.0, 0.5)), poisson_world, "rate"),
    "two-method": (Counts(), poisson_world, "rate"),
}


def label_free(weights, values):
    """The lower value, the higher one, and the lower one's weight."""
    lower = np.take_along_axis(weights, values.argmin(axis=-1)[..., None], -1)[..., 0]
    return np.stack([values.min(axis=-1), values.max(axis=-1), lower], axis=-1)


@pytest.mark.parametrize("world", WORLDS)
def test_the_truth_has_a_uniform_rank_among_gibbs_draws(world):
    family, simulate, name = WORLDS[world]
    rng, ranks = np.random.default_rng(0), []
    for seed in range(DATA_SETS):
        x, weights, values = simulate(rng)
        draws = pc.fit(pc.Mixture(family, 2), x, pc.Gibbs(chains=1, draws=1980), seed=seed).draws
        thinned = label_free(draws["weights"][0, ::20], draws[name][0, ::20].reshape(-1, 2))
        ranks.append((thinned < label_free(weights, values)).sum(axis=0))
    for quantity in np.transpose(ranks):
        assert stats.chisquare(np.bincount(quantity // 10, minlength=10)).pvalue > 0.003


@pytest.mark.parametrize("engine", [pc.Gibbs(), pc.VI()], ids=["Gibbs", "VI"])
def test_ninety_percent_intervals_cover_under_the_default_prior(engine):
    rng, covered = np.random.default_rng(1), []
    truth = {"weights": [0.65, 0.35], "mean": [0, 6], "covariance": [1, 2]}
    for seed in range(DATA_SETS):
        labels = rng.choice(2, 300, p=truth["weights"])
        x = rng.normal(np.take(truth["mean"], labels), np.sqrt(np.take(truth["covariance"], labels)))
        table = pc.fit(pc.GMM(2), x, engine, seed=seed).intervals(0.9)
        values = np.concatenate([truth[name] for name in table["parameter"].unique()])
        covered.append((table["lower"] < values) & (values < table["upper"]))
    coverage = np.mean(covered, axis=0)
    print(coverage)
    assert 0.85 <= coverage.mean() <= 0.95
    assert (np.abs(coverage - 0.9) < 0.08).all()
