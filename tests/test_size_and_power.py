"""How often checks and tests reject, over many simulated data sets."""

import numpy as np
import pytest

import probclust as pc

pytestmark = pytest.mark.slow

ROWS = 400


def gaussians(rng, degrees=None):
    noise = rng.normal(size=(ROWS, 2)) @ [[1, 0.4], [0, 1]]
    stretch = 1 if degrees is None else np.sqrt(degrees / rng.chisquare(degrees, (ROWS, 1)))
    return noise * stretch + (rng.random((ROWS, 1)) < 0.4) * [6, 3]


def counts(rng, concentration=None):
    rates = np.where(rng.random(ROWS) < 0.4, 20.0, 4.0)
    return rng.poisson(rates if concentration is None else rng.gamma(concentration, rates / concentration))


def items(rng):
    chances = np.array([[0.8] * 6, [0.8] * 3 + [0.2] * 3, [0.2] * 6])
    return rng.random((2 * ROWS, 6)) < chances[rng.integers(3, size=2 * ROWS)]


SCENARIOS = {
    "true Gaussians": (pc.GMM(2), gaussians, True),
    "true Poissons": (pc.Mixture(pc.Poisson(), 2), counts, True),
    "true latent classes": (pc.Mixture(pc.Auto(), 3), items, True),
    "one Gaussian on two groups": (pc.GMM(1), gaussians, False),
    "Gaussians on t(3)": (pc.GMM(2), lambda rng: gaussians(rng, 3), False),
    "Poissons on overdispersed counts": (pc.Mixture(pc.Poisson(), 2), lambda rng: counts(rng, 5), False),
    "a latent class too few": (pc.Mixture(pc.Auto(), 2), items, False),
}


@pytest.mark.parametrize("engine", [pc.EM(), pc.VI(), pc.Gibbs(2, 200, 500)], ids=["EM", "VI", "Gibbs"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_checks(scenario, engine):
    model, draw, true = SCENARIOS[scenario]
    fits = (pc.fit(model, draw(np.random.default_rng(seed)), engine) for seed in range(100))
    failures = sum(not pc.ppc(fit, seed=seed).passed for seed, fit in enumerate(fits))
    print(f"{scenario}, {type(engine).__name__}: {failures} of 100 fail")
    assert failures <= 10 if true else failures >= 90


@pytest.mark.parametrize(
    ("family", "k", "draw"),
    [
        (pc.Gaussian(), 1, lambda rng: rng.normal(size=(200, 2))),
        (pc.Gaussian(), 2, gaussians),
        (pc.Auto(), 3, items),
    ],
    ids=["one Gaussian", "two Gaussians", "three latent classes"],
)
def test_the_ratio_test_rejects_a_true_null_at_its_level(family, k, draw):
    def p_value(seed):
        data = draw(np.random.default_rng(seed))
        small, large = (pc.fit(pc.Mixture(family, own), data) for own in (k, k + 1))
        return pc.lrt(small, large, 99, seed=seed).p_value

    p_values = np.array([p_value(seed) for seed in range(200)])
    print(f"{family}, k = {k}: {(p_values <= 0.05).sum()} of 200 rejected; mean p {p_values.mean():.2f}")
    assert 0.02 <= (p_values <= 0.05).mean() <= 0.09
