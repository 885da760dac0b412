"""Every built-in family against SciPy, with and without gaps, and under every engine."""

from functools import cache

import numpy as np
import pytest
from built_in import CASES, log_density, log_joint, sample_of
from scipy import optimize, sparse, stats
from scipy.special import betaln, gammaln, ive, softmax

import probclust as pc

GAPS = 0.15
NAMES = list(CASES)


@cache
def fitted(name, gaps):
    sample = sample_of(name, gaps=gaps)
    return pc.fit(pc.Mixture(CASES[name].family, 2), sample.values, covariates=sample.covariates), sample


def first_rows(sample, count):
    return type(sample)(*(None if part is None else part[:count] for part in sample))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.sampled(12)
def test_em(name, tmp_path):
    """One test for each family, so that one process compiles its programs."""
    for gaps in (0, GAPS):
        fit, sample = fitted(name, gaps)
        assert fit.converged and fit.estimator == "maximum likelihood"
        assert (fit.labels == sample.labels).mean() > 0.8
        assert np.diff(fit.history).min() > -1e-8
        assert fit.history[-1] == pytest.approx(fit.log_likelihood, abs=1e-6)
        # Fits to whole rows must score new ones with gaps too.
        new = first_rows(sample_of(name, gaps=GAPS, seed=1), 40)
        given = {"covariates": new.covariates}
        expected = log_joint(name, fit, new)
        assert fit.log_density(new.values, **given) == pytest.approx(log_density(name, fit, new), abs=1e-7)
        assert fit.predict_proba(new.values, **given) == pytest.approx(softmax(expected, axis=1), abs=1e-7)

    # Gradients of the NumPyro likelihood share no step with the closed forms.
    by_gradients = pc.fit(
        pc.Mixture([CASES[name].family] * 2), sample.values, covariates=sample.covariates, init=sample.labels
    )
    assert fit.log_likelihood == pytest.approx(by_gradients.log_likelihood, abs=2e-3)
    assert fit.n_parameters == by_gradients.n_parameters
    for key, values in fit.params.items():
        assert values == pytest.approx(by_gradients.params[key], rel=0.02, abs=0.01)

    fit.save(tmp_path / "fit")
    loaded = pc.load(tmp_path / "fit")
    assert loaded.summary() == fit.summary()
    assert loaded.log_density(new.values, **given) == pytest.approx(
        fit.log_density(new.values, **given), abs=1e-8
    )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.sampled(3)
def test_samples_and_imputations_follow_the_model(name):
    fit, _ = fitted(name, 0)
    large = sample_of(name, 4000, seed=2)
    given = {"covariates": large.covariates}
    simulated = fit.sample(4000, **given).astype(float)
    truth = large.whole if name != "multinomial" else large.whole / large.whole.mean() * simulated.mean()
    assert np.abs(simulated.mean(axis=0) - truth.mean(axis=0)).max() < 0.2 * truth.std(axis=0).max()
    assert simulated.std(axis=0) == pytest.approx(truth.std(axis=0), rel=0.2)

    # Drawing the gaps of the model's own rows must leave their distribution as it was.
    missing = np.random.default_rng(30).random(simulated.shape) < 0.25  # a seed that no draw below has
    missing[:, 0] &= simulated.shape[1] == 1
    gappy = np.where(missing, np.nan, simulated)
    means = fit.impute(gappy, **given).astype(float)
    draws = np.array([completed(fit, gappy, large.covariates, seed) for seed in range(6)])
    assert (
        np.array_equal(means[~missing], simulated[~missing])
        and (draws[:, ~missing] == simulated[~missing]).all()
    )
    rows = missing.any(axis=1)
    scaled = (draws - means)[:, missing] / np.broadcast_to(simulated.std(axis=0), missing.shape)[missing]
    assert fit.levels or abs(scaled.mean()) < 0.04
    if name == "multinomial":  # the simulated rows all have one total, which the model does not know
        return
    densities = [fit.log_density(values, **given)[rows] for values in (simulated, draws[0])]
    assert stats.ks_2samp(*densities).pvalue > 1e-3
    errors = ((simulated - means) / simulated.std(axis=0))[missing]
    assert fit.levels or abs(errors.mean()) < 0.08
    assert np.abs(scaled).mean() == pytest.approx(np.abs(errors).mean(), rel=0.1)


def completed(fit, values, covariates, seed):
    """A draw at the estimate itself: `impute(draws=)` would add the parameters' uncertainty."""
    from probclust.results import imputation

    return imputation.completed(fit._predictor, fit._read(values, covariates), np.random.default_rng(seed))


_IN_CI = {
    "VI": ["gaussian", "poisson", "gamma", "logistic"],
    "Gibbs": ["gaussian", "bernoulli", "columns", "linear"],
    "NUTS": ["multinomial"],
}


@pytest.mark.parametrize(
    ("engine", "name"),
    [
        pytest.param(engine, name, marks=() if name in quick else pytest.mark.slow)
        for engine, quick in _IN_CI.items()
        for name in NAMES
    ],
)
@pytest.mark.sampled(4)
def test_posteriors_centre_on_the_maximum(engine, name, tmp_path):
    maximum, sample = fitted(name, GAPS)
    engines = {"VI": pc.VI(), "Gibbs": pc.Gibbs(2, 200, 400), "NUTS": pc.NUTS(2, 150, 200)}
    fit = pc.fit(maximum.model, sample.values, engines[engine], covariates=sample.covariates)
    assert fit.converged
    for key, values in maximum.params.items():
        deviations = fit.draws[key].std(axis=(0, 1))
        assert (np.abs(fit.params[key] - values) <= 2.5 * deviations + 1e-9).all(), key
    assert np.abs(fit.responsibilities - maximum.responsibilities).mean() < 0.02
    assert {"estimate", "lower"} < set(fit.profile()) and len(fit.intervals()) >= maximum.n_parameters

    fit.save(tmp_path / "fit")
    loaded = pc.load(tmp_path / "fit")
    again = loaded.predict_proba(sample.values, covariates=sample.covariates)
    assert again == pytest.approx(fit.responsibilities, abs=1e-8)
    assert loaded.intervals().equals(fit.intervals()) and loaded.profile().equals(fit.profile())


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("categorical", "linear") else pytest.mark.slow)
        for name in NAMES
    ],
)
@pytest.mark.slow
def test_the_conformance_suite(name):
    sample = sample_of(name, gaps=0.05)
    outcomes = pc.testing.check_family(CASES[name].family, sample.values, covariates=sample.covariates)
    assert outcomes["monotone_em"] == "passed"


def test_a_constant_column_has_no_gamma_or_beta():
    x = np.column_stack([sample_of("beta").values, np.full(400, 0.5)])
    for family in (pc.Gamma(), pc.Beta()):
        assert pc.fit(pc.Mixture(family, 1), x).set_aside == {3: "constant"}


def test_a_rate_fixed_at_0():
    counts = np.random.default_rng(0).poisson(5 * (np.arange(300) % 3 > 0))
    fit = pc.fit(pc.Mixture(pc.Poisson(), 2, fixed={"rate": {0: 0.0}}), counts)
    assert fit.weights[0] == pytest.approx(1 / 3, abs=0.02)


def test_one_cluster_has_the_exact_evidence():
    def evidence(name, family):
        sample = sample_of(name, 50, GAPS)
        return sample, pc.fit(
            pc.Mixture(family, 1), sample.values, pc.VI(), covariates=sample.covariates
        ).elbo

    sample, elbo = evidence("categorical", pc.Categorical(0.5))
    counts = [np.bincount(column[~np.isnan(column)].astype(int)) for column in sample.values.T]
    dirichlet = lambda alpha: gammaln(alpha).sum() - gammaln(alpha.sum())  # noqa: E731
    assert elbo == pytest.approx(sum(dirichlet(own + 0.5) - dirichlet(0 * own + 0.5) for own in counts))

    sample, elbo = evidence("binomial", pc.Binomial("trials", 2))
    successes = sample.values
    failures = sample.covariates.to_numpy() - successes
    ways = np.nansum(gammaln(successes + failures + 1) - gammaln(successes + 1) - gammaln(failures + 1))
    totals = np.nansum(successes, axis=0) + 2, np.nansum(failures, axis=0) + 2
    assert elbo == pytest.approx(ways + (betaln(*totals) - betaln(2, 2)).sum())


@pytest.mark.parametrize("name", ["bernoulli", "multinomial", "direction"])
@pytest.mark.sampled(3)
def test_sparse_rows_give_what_dense_ones_do(name):
    sample = sample_of(name, 3000)
    values = np.hstack([sample.values, np.zeros((3000, 5))])
    values[::7, -1] = 1
    frequencies = np.arange(3000) % 3
    model, matrix = pc.Mixture(CASES[name].family, 2), sparse.coo_matrix(values)
    dense, fit = (
        pc.fit(model, data, frequencies=frequencies, init=sample.labels) for data in (values, matrix)
    )
    assert fit.log_likelihood == pytest.approx(dense.log_likelihood, abs=1e-4)
    assert fit.history[-1] == pytest.approx(fit.log_likelihood, abs=1e-6)
    assert fit.responsibilities == pytest.approx(dense.responsibilities, abs=1e-3)
    assert dense.log_density(matrix) == pytest.approx(dense.log_density(values))
    assert fit.log_density(values) == pytest.approx(fit.log_density(matrix))
    searched = pc.fit(model, matrix, pc.EM(batch_size=200), frequencies=frequencies)
    assert searched.log_likelihood > dense.log_likelihood - 1e-2


def test_embeddings_of_768_dimensions():
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(size=(5, 768)), rng.integers(5, size=3000)
    vectors = (centres[labels] + rng.normal(size=(3000, 768)) * (1.5 + labels[:, None] / 2)).astype(
        np.float32
    )
    fit = pc.fit(pc.Mixture(pc.VonMisesFisher(), 5), vectors)
    assert pc.metrics.ari(labels, fit) == 1
    for cluster, concentration in enumerate(fit.params["concentration"]):
        own = vectors[fit.labels == cluster].astype(float)
        length = np.linalg.norm((own / np.linalg.norm(own, axis=1, keepdims=True)).mean(axis=0))
        root = optimize.brentq(lambda x, length=length: ive(384, x) / ive(383, x) - length, 150, 5000)
        assert concentration == pytest.approx(root, rel=1e-6)


@pytest.mark.parametrize("d", [2, 3, 10, 101])
def test_the_directional_normaliser_holds_at_any_concentration(d):
    from probclust.families.special import log_sphere_integral

    x = np.geomspace(1e-2, 1e8, 60)
    exact = d / 2 * np.log(2 * np.pi) + np.log(ive(d / 2 - 1, x)) + x - (d / 2 - 1) * np.log(x)
    assert log_sphere_integral(d, x**2) == pytest.approx(exact, rel=1e-13, abs=2e-8)


def test_many_levels_are_looked_up():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=3000)
    codes = (rng.integers(40, size=(3000, 4)) + 30 * labels[:, None]) * 1.0
    codes[::9, 1] = np.nan
    fit = pc.fit(pc.Mixture(pc.Categorical(), 2), codes)
    chances = fit.params["probabilities"][:, np.arange(4), np.nan_to_num(codes).astype(int)]
    joint = fit.weights[:, None] * np.where(np.isnan(codes), 1, chances).prod(axis=2)
    assert fit.log_likelihood == pytest.approx(np.log(joint.sum(axis=0)).sum())
    assert pc.metrics.ari(labels, fit) > 0.97


def test_counts_with_no_overdispersion_reach_the_poisson_limit():
    counts = np.random.default_rng(0).binomial(30, 0.4, 500)
    poisson, fit = (pc.fit(pc.Mixture(family, 1), counts) for family in (pc.Poisson(), pc.NegativeBinomial()))
    assert fit.converged and fit.log_likelihood == pytest.approx(poisson.log_likelihood, abs=0.01)


@pytest.mark.slow
def test_robust_fits_are_not_pulled_by_outliers():
    rng = np.random.default_rng(0)
    clean = np.vstack([rng.normal((0, 0), 1, (200, 2)), rng.normal((7, 0), 1, (150, 2))])
    x = np.vstack([clean, rng.uniform(-60, 60, (25, 2))])
    x[::11, 1] = np.nan
    student = pc.fit(pc.Mixture(pc.StudentT(), 2), x)
    noisy = pc.fit(pc.Mixture([pc.Uniform(), pc.Gaussian("VEE"), pc.Gaussian("VEE")]), x)
    assert student.params["mean"] == pytest.approx(np.array([[0, 0], [7, 0]]), abs=0.3)
    assert noisy.params["mean"][1:] == pytest.approx(np.array([[0, 0], [7, 0]]), abs=0.3)
    assert noisy.sizes[0] == pytest.approx(25, abs=3) and noisy.n_parameters == 2 + 4 + 4
    assert noisy.predict([[1e4, 1e4], [0, 0]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("family", "cell", "message"),
    [
        (pc.Poisson(), 1.5, "whole numbers"),
        (pc.NegativeBinomial(), -1, "whole numbers"),
        (pc.Gamma(), 0, "above 0"),
        (pc.Bernoulli(), 2, "Categorical"),
        (pc.Binomial(5), 6, "trials"),
        (pc.Multinomial(), 0.2, "whole numbers"),
    ],
    ids=str,
)
def test_a_cell_outside_the_support_is_named(family, cell, message):
    x = np.ones((20, 2))
    x[0] = 2 if isinstance(family, pc.Gamma) else 1
    x[7, 1] = cell
    with pytest.raises(pc.InputError, match=f"row 7, column 1 is {cell}.*{message}"):
        pc.fit(pc.Mixture(family, 1), x)


def test_directions_need_a_length():
    x = np.random.default_rng(0).normal(size=(30, 3)) * 5
    x[4, 0] = np.nan
    with pytest.raises(pc.InputError, match="row 4, column 0 is missing.*length 1"):
        pc.fit(pc.Mixture(pc.VonMisesFisher(), 1), x)
    x[4] = 0
    with pytest.raises(pc.InputError, match="row 4 is all zeros"):
        pc.fit(pc.Mixture(pc.VonMisesFisher(), 1), x)
