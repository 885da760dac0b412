"""Predictive checks and the likelihood-ratio test. Their size and power are in test_size_and_power.py."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from built_in import CASES, sample_of
from scipy import sparse, stats
from support import blobs, customers, dataset, from_gallery, reference_file

import probclust as pc


def gss82():
    return pd.read_csv(reference_file("latent_class/gss82.csv"))


def test_one_gaussian_on_faithful_fails():
    check = pc.ppc(pc.fit(pc.GMM(1), dataset("faithful")))
    assert not check.passed and check.kind == "parametric bootstrap"
    assert any("separate groups along 'eruptions'" in failure for failure in check.failures)
    assert list(check.p_values) == check.table["statistic"].tolist() and "FAILED" in repr(check)


@pytest.mark.slow
def test_refitting_is_what_gives_the_check_its_teeth():
    fit = pc.fit(pc.Mixture(pc.Auto(), 3), gss82())
    refitted, plug_in = (pc.ppc(fit, replicates=500, refit=refit) for refit in ("auto", False))
    assert refitted.table.set_index("statistic")["observed"]["G2"] == pytest.approx(
        21.892, abs=1e-2
    )  # poLCA's
    assert refitted.p_values["G2"] == pytest.approx(0.19, abs=0.06)
    assert plug_in.p_values["G2"] > 0.93 and plug_in.kind == "plug-in"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name,
            marks=() if name in ("student", "log_linear", "multinomial", "columns") else pytest.mark.slow,
        )
        for name in CASES
    ],
)
@pytest.mark.sampled(4)
def test_every_family_passes_on_its_own_data(name):
    sample = sample_of(name, gaps=0.1, seed=1)
    family = pc.Gaussian() if name == "diagonal" else CASES[name].family  # its sample has correlations
    check = pc.ppc(pc.fit(pc.Mixture(family, 2), sample.values, covariates=sample.covariates), level=0.01)
    assert check.passed, check
    assert np.isfinite(check.table[["observed", "expected", "p_value"]]).all(axis=None)


def _curved(rng):
    x = rng.uniform(0, 3, 200)
    return pc.Regression(), rng.normal(x**2, 0.7), {"covariates": x}


def _grouped(rng):
    return (
        pc.Gaussian(),
        rng.normal(np.repeat(rng.normal(size=50), 4)),
        {"groups": np.repeat(np.arange(50), 4)},
    )


@pytest.mark.parametrize(
    ("problem", "statistic"),
    [
        (lambda rng: (pc.Gaussian(), rng.gamma(3, size=400), {}), "skewness"),
        (lambda rng: (pc.Gaussian(), rng.standard_t(3, 400), {}), "tails"),
        (
            lambda rng: (pc.Gaussian("diag"), rng.normal(size=(400, 2)) @ [[1, 0.5], [0, 1]], {}),
            "association",
        ),
        (lambda rng: (pc.Gaussian(), np.append(rng.normal(size=399), 6), {}), "largest residual"),
        (lambda rng: (pc.Poisson(), rng.poisson(5, 400) * (rng.random(400) > 0.05), {}), "zeros"),
        (lambda rng: (pc.Poisson(), rng.binomial(10, 0.5, 400), {}), "dispersion"),
        (_curved, "curvature"),
        (_grouped, "groups"),
    ],
)
@pytest.mark.sampled(6)
def test_each_statistic_finds_its_own_fault(problem, statistic):
    family, data, options = problem(np.random.default_rng(0))
    table = pc.ppc(pc.fit(pc.Mixture(family, 1), data, **options)).table.set_index("statistic")
    assert not table["passed"][statistic] and table["meaning"][statistic]


@pytest.mark.parametrize("engine", [pc.VI(), pc.Gibbs(2, 100, 1000)], ids=["VI", "Gibbs"])
def test_posterior_predictive_p_values_are_exact(engine):
    counts = np.array([3, 0, 5, 2, 9, 1])
    fit = pc.fit(pc.Mixture(pc.Poisson(dist.Gamma(8, 4)), 1), counts, engine)
    check = pc.ppc(fit, {"total": np.sum}, 1000)
    total = stats.nbinom(8 + 20, 10 / 16)
    assert check.kind == "posterior predictive"
    assert check.p_values["total"] == pytest.approx(total.sf(20) + total.pmf(20) / 2, abs=0.04)
    assert check.replicated["total"].std() == pytest.approx(total.std(), rel=0.1)


@pytest.mark.slow
def test_prior_predictive():
    counts, prior = np.array([30, 41, 35]), dist.Gamma(8, 4)
    for model in (pc.Mixture(pc.Poisson(prior), 1), pc.Mixture(pc.Poisson(prior), 3, shared=["rate"])):
        check = pc.prior_check(model, counts, {"total": np.sum}, 1000)
        assert check.kind == "prior predictive" and check.failures == [
            "the data's total is higher than the model gives"
        ]
        assert check.replicated["total"].mean() == pytest.approx(6, abs=0.3)
        assert check.replicated["total"].std() == pytest.approx(stats.nbinom(8, 4 / 7).std(), rel=0.1)
    assert check.to_arviz().prior_predictive["data"].shape == (1, 1000, 3, 1)
    assert pc.prior_check(pc.Mixture(pc.Auto(), 2), customers()[0]).passed


@pytest.mark.quick
def test_replicates_keep_the_form_gaps_and_frequencies_of_the_data():
    frame, seen = customers(120)[0], []
    times = np.arange(120) % 3
    fit = pc.fit(pc.Mixture(pc.Auto(), 2), frame, frequencies=times)

    def spend(data, own):
        seen.append((data, own))
        return own.params["mean"][0, 0]

    check = pc.ppc(fit, {"spend": spend, "pro": lambda data: (data["plan"] == "pro").mean()}, 30)
    expected = frame.loc[frame.index.repeat(times), list(fit.columns)]
    assert all(data.isna().equals(expected.isna()) for data, _ in seen)
    assert len({own.log_likelihood for _, own in seen}) == 31 and check.passed
    exported = check.to_arviz()
    assert exported.posterior_predictive["data"].shape == (1, 30, times.sum(), 5)
    assert np.array_equal(
        exported.observed_data["data"].sel(column="rating"), expected["rating"], equal_nan=True
    )


def test_many_statistics_do_not_fail_a_true_model_more_often():
    def failure(seed):
        x = np.random.default_rng(seed).normal(size=60)
        statistics = {str(row): lambda data, row=row: data[row] for row in range(30)}
        return not pc.ppc(pc.fit(pc.GMM(1), x), statistics, 39, level=0.05, seed=seed).passed

    assert sum(map(failure, range(40))) <= 5  # one at a time, 30 statistics would fail 31


def test_gaps_that_depend_on_other_columns_do_not_fail_a_true_model():
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 2000)
    x[x[:, 0] > 0, 1] = np.nan
    assert pc.ppc(pc.fit(pc.GMM(1), x), replicates=60).passed


def test_correlations_of_opposite_sign_do_not_cancel():
    rng = np.random.default_rng(0)
    x = np.vstack([rng.normal(size=(400, 2)) @ [[1, sign / 2], [0, 1]] + 5 * sign for sign in (1, -1)])
    assert not pc.ppc(pc.fit(pc.GMM(2, "diag"), x)).table.set_index("statistic")["passed"][
        "association by cluster"
    ]


def test_the_short_tail_of_a_statistic_counts_at_any_offset():
    x = np.random.default_rng(0).uniform(0, 10, 300)
    heavy = pc.ppc(pc.fit(pc.Mixture(pc.StudentT(degrees=2.5), 1), x), {"variance": np.var, "range": np.ptp})
    assert len(heavy.failures) == 2
    assert not pc.ppc(pc.fit(pc.GMM(1), x**3 / 100 + 1.7e9), {"least": np.min}).passed


def test_statistics_get_whole_numbers_and_every_row():
    counts = np.random.default_rng(0).poisson(3, 100)
    assert pc.ppc(
        pc.fit(pc.Mixture(pc.Poisson(), 1), counts), {"mode": lambda x: np.bincount(x).argmax()}, 20
    ).passed
    with_empty = np.insert(counts * 1.0, 5, np.nan)
    check = pc.ppc(pc.fit(pc.GMM(1), with_empty), {"empty": lambda x: np.isnan(x).argmax()}, 20)
    assert (check.replicated["empty"] == 5).all()


def test_what_cannot_be_simulated_is_refused():
    with pytest.raises(pc.InputError, match="whole frequencies.*row 0 has 1.5"):
        pc.ppc(pc.fit(pc.GMM(2), blobs(), frequencies=np.full(300, 1.5)))
    model, lifetimes, options, _ = from_gallery("models", "survival").example(np.random.default_rng(0))
    with pytest.raises(pc.InputError, match="censored"):
        pc.ppc(pc.fit(model, lifetimes, pc.EM(restarts=1), **options))


@pytest.mark.slow
def test_a_custom_family_and_sparse_rows():
    rng = np.random.default_rng(0)
    family = from_gallery("models", "zero_inflated").ZeroInflated()
    fits = [
        pc.fit(pc.Mixture(family, k), rng.poisson(np.repeat([3, 15], 100)) * (rng.random(200) > 0.2))
        for k in (1, 2)
    ]
    assert [pc.ppc(fit, replicates=40).passed for fit in fits] == [False, True]
    rows = sparse.csr_array(rng.multinomial(8, np.repeat(rng.dirichlet(np.full(30, 0.3), 2), 100, axis=0)))
    one, two = (pc.fit(pc.Mixture(pc.Multinomial(), k), rows) for k in (1, 2))
    assert [pc.ppc(fit, replicates=40).passed for fit in (one, two)] == [False, True]
    assert pc.lrt(one, two, 19).p_value == 0.05


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"statistics": [np.max]}, "dict"),
        ({"statistics": {"rows": lambda data: data}}, "'rows' must give one finite number"),
        ({"replicates": 5}, "at least 9"),
        ({"refit": "yes"}, "refit"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(pc.InputError, match=cause):
        pc.ppc(pc.fit(pc.GMM(2), blobs()), **options)


@pytest.mark.slow
def test_the_ratio_of_regular_models_is_chi_squared():
    x = np.random.default_rng(0).normal(size=(300, 3))
    diagonal, full = (pc.fit(pc.GMM(1, covariance), x) for covariance in ("diag", "full"))
    test = pc.lrt(diagonal, full, 599)
    assert test.matched == pytest.approx(test.statistic) and test.statistic == 2 * (
        full.log_likelihood - diagonal.log_likelihood
    )
    assert stats.kstest(test.replicates, stats.chi2(3).cdf).pvalue > 0.01
    assert test.p_value == pytest.approx(stats.chi2(3).sf(test.statistic), abs=0.06)


def test_the_ratio_test_counts_latent_classes():
    two, three, four = (pc.fit(pc.Mixture(pc.Auto(), k), gss82()) for k in (2, 3, 4))
    assert pc.lrt(two, three).p_value == 1 / 200
    test = pc.lrt(three, four)
    assert 0.005 < test.p_value < 0.2 and test.p_value == pc.lrt(three, four).p_value


@pytest.mark.slow
def test_the_ratio_test_of_a_membership_covariate():
    x, noise = blobs(), np.random.default_rng(0).normal(size=300)
    plain = pc.fit(pc.GMM(2), x)
    test = pc.lrt(plain, pc.fit(pc.Mixture(pc.Gaussian(), 2, membership=[0]), x, covariates=noise))
    assert stats.kstest(test.replicates, stats.chi2(1).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("large", "cause"),
    [
        (lambda: pc.fit(pc.GMM(1), blobs()), "special case"),
        (lambda: pc.fit(pc.GMM(3, "diag"), blobs()), "not a special case"),
        (lambda: pc.fit(pc.GMM(3), blobs() * 2), "different data"),
        (lambda: pc.fit(pc.GMM(3), blobs()[::-1]), "another order"),
        (lambda: pc.fit(pc.GMM(3), blobs(), pc.VI()), "maximum-likelihood"),
        (lambda: pc.fit(pc.KMeans(3), blobs()), "no likelihood"),
    ],
)
def test_ratio_refusals(large, cause):
    with pytest.raises(pc.InputError, match=cause):
        pc.lrt(pc.fit(pc.GMM(2), blobs()), large())
