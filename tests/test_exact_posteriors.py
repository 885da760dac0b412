"""Samplers and bounds against enumeration."""

from functools import partial

import numpy as np
import numpyro.distributions as dist
import pytest
from exact import Exact, _partitions, gaussian_evidence, poisson_evidence
from families import Counts, NormalGamma
from support import NAMES

import probclust as pc

COUNTS = np.array([0, 1, 1, 3, 5, 9, 12])
POINTS = np.array([[-2.0, -1.2], [-1.5, -2.1], [-0.6, 0.3], [0.4, -0.2], [1.8, 1.1], [2.5, 2.9], [1.1, 2.0]])
POISSON = pc.Poisson(dist.Gamma(2.0, 0.5))
MONTE_CARLO = 0.025  # four standard errors of a probability at an ESS of 6,000


def gaussian(covariance):
    family = pc.Gaussian(covariance, prior_mean=0, prior_strength=0.2, prior_degrees=4, prior_scale=3)
    return family, POINTS, partial(gaussian_evidence, covariance=covariance, strength=0.2, degrees=4, scale=3)


CASES = {name: gaussian(name) for name in NAMES} | {
    "poisson": (POISSON, COUNTS, poisson_evidence),
    "two-method": (Counts(), COUNTS, poisson_evidence),
    "dependent prior": (
        NormalGamma(),
        POINTS[:, 0],
        lambda parts: gaussian("full")[2]([p[:, None] for p in parts]),
    ),
}


@pytest.mark.parametrize(
    ("case", "engine"),
    [(case, pc.Gibbs) for case in CASES]
    + [(case, pc.NUTS) for case in ("full", "tied_diag", "spherical", "poisson")],
)
@pytest.mark.sampled(4)
def test_samplers_match_enumeration(case, engine):
    family, x, evidence = CASES[case]
    fit = pc.fit(pc.Mixture(family, 2), x, engine(draws=6000 if engine is pc.Gibbs else 2500))
    np.testing.assert_allclose(fit.co_clustering(), Exact(x, evidence, 2).together, atol=MONTE_CARLO)
    new = x[2:3] + 1
    predictive = (
        Exact(np.concatenate([x, new]), evidence, 2).log_evidence - Exact(x, evidence, 2).log_evidence
    )
    assert fit.log_density(new)[0] == pytest.approx(predictive, abs=0.06)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sampled(3)
def test_the_elbo_is_below_the_evidence_and_equal_to_it_for_one_cluster(case):
    family, x, evidence = CASES[case]
    one, two = (pc.fit(pc.Mixture(family, k), x, pc.VI()) for k in (1, 2))
    gap = Exact(x, evidence, 1).log_evidence - one.elbo
    assert (0 < gap < 0.01) if case == "two-method" else abs(gap) < 1e-8
    assert 0 < Exact(x, evidence, 2).log_evidence - two.elbo < 3
    assert case == "two-method" or np.diff(two.history).min() > -1e-10


@pytest.mark.parametrize(
    ("case", "engine"), [("poisson", pc.Gibbs), ("two-method", pc.Gibbs), ("poisson", pc.NUTS)]
)
@pytest.mark.sampled(3)
def test_groups_share_a_label(case, engine):
    family, x, evidence = CASES[case]
    units = [0, 1, 2, 0, 3, 3, 4]
    fit = pc.fit(pc.Mixture(family, 2), x, engine(draws=4000), groups=list("abcadde"))
    np.testing.assert_allclose(fit.co_clustering(), Exact(x, evidence, 2, units).together, atol=MONTE_CARLO)


def test_each_occurrence_of_a_row_has_its_own_label():
    fit = pc.fit(pc.Mixture(POISSON, 2), [1, 4, 9], pc.Gibbs(draws=6000), frequencies=[3, 3, 2])
    exact = Exact(np.repeat([1, 4, 9], [3, 3, 2]), poisson_evidence, 2).together
    np.testing.assert_allclose(fit.co_clustering(), exact[np.ix_([0, 3, 6], [0, 3, 6])], atol=MONTE_CARLO)


@pytest.mark.parametrize("case", ["full", "tied", "poisson", "two-method"])
@pytest.mark.slow
def test_the_dirichlet_process_matches_enumeration(case):
    family, x, evidence = CASES[case]
    fit, exact = (
        pc.fit(pc.DirichletProcess(family, max_k=12), x, pc.Gibbs(draws=8000)),
        Exact(x, evidence, None),
    )
    np.testing.assert_allclose(
        [fit.k_posterior.get(k, 0) for k in range(8)], exact.k_posterior, atol=MONTE_CARLO
    )
    np.testing.assert_allclose(fit.co_clustering(), exact.together, atol=MONTE_CARLO)


def test_the_partition_has_the_least_expected_variation_of_information():
    x = COUNTS[1:]
    fit, exact = pc.fit(pc.DirichletProcess(POISSON, max_k=12), x), Exact(x, poisson_evidence, None)
    least = min(exact.variation_from(np.array(labels)) for labels in _partitions(len(x)))
    assert exact.variation_from(fit.partition) < least + 0.02
