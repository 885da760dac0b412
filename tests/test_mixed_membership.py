"""Admixture, grade of membership, and blends of other families."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from blends import matching, planted_cells, planted_genotypes
from scipy.special import logsumexp
from scipy.stats import binom, gamma, poisson

import probclust as pc

QUICK = pc.BP(restarts=2)


class Counts(pc.Family):
    def prior(self, data):
        return {"rate": dist.Gamma(2.0, 0.5).expand(data.shape[1:])}

    def likelihood(self, params):
        return dist.Poisson(params["rate"])


def survey(seed, rows=600, items=24):
    rng = np.random.default_rng(seed)
    shares, labels = planted_cells(rng, rows, items, 3)
    chances = rng.dirichlet(np.full(4, 0.3), (3, items))
    codes = (rng.random((rows, items, 1)) > chances[labels, np.arange(items)].cumsum(axis=2)).sum(axis=2)
    answers = pd.DataFrame(np.array(list("abcd"))[codes], columns=[f"q{item}" for item in range(items)])
    return answers, answers.mask(rng.random(codes.shape) < 0.15), shares


@pytest.mark.slow
def test_admixture_is_recovered():
    genotypes, frequencies, shares = planted_genotypes(0)
    fit = pc.fit(pc.MixedMembership(pc.Binomial(trials=2), 3), genotypes)
    order, cosine = matching(shares.T, fit.responsibilities.T)
    assert cosine > 0.98
    assert np.abs(fit.params["probability"][order] - frequencies).mean() < 0.05
    assert np.polyfit(fit.responsibilities[:, order].ravel(), shares.ravel(), 1)[0] == pytest.approx(
        1, abs=0.1
    )
    assert fit.eta == pytest.approx((1 - 0.15) / 0.15 / 2, rel=0.2)
    # Each copy of a gene has its own ancestry, and the bound pays for not knowing the proportions.
    at_estimate = binom.logpmf(genotypes, 2, fit.responsibilities @ fit.params["probability"]).sum()
    assert at_estimate - 200 * 10 < fit.log_likelihood < at_estimate
    assert set(np.unique(fit.sample(50))) == {0, 1, 2}
    assert pc.ppc(fit, replicates=60).passed


def test_many_weak_loci_do_not_draw_proportions_to_the_middle():
    genotypes, _, shares = planted_genotypes(0, people=300, loci=3000, drift=0.05)
    found = pc.fit(pc.MixedMembership(pc.Binomial(trials=2), 3), genotypes).responsibilities
    assert np.abs(found[:, matching(shares.T, found.T)[0]] - shares).mean() < 0.04


@pytest.mark.quick
@pytest.mark.slow
def test_grade_of_membership_with_gaps(tmp_path):
    whole, answers, shares = survey(0)
    answers.iloc[0] = None
    fit = pc.fit(pc.MixedMembership(pc.Auto(), 3), answers)
    assert matching(shares.T, fit.responsibilities.T)[1] > 0.95
    np.testing.assert_allclose(fit.responsibilities[0], fit.alpha / fit.alpha.sum())
    gaps = answers.isna().to_numpy()
    commonest = np.broadcast_to(answers.mode().iloc[0].to_numpy(), gaps.shape)
    right = [(np.asarray(own)[gaps] == whole.to_numpy()[gaps]).mean() for own in (fit.impute(), commonest)]
    assert right[0] > right[1] + 0.08
    fit.save(tmp_path / "fit")
    np.testing.assert_array_equal(
        pc.load(tmp_path / "fit").predict_proba(answers), fit.predict_proba(answers)
    )
    with pytest.raises(pc.InputError, match="column 'q0' has the level 'z'"):
        fit.predict(answers.assign(q0="z"))


@pytest.mark.slow
def test_a_check_finds_two_items_that_copy_each_other():
    answers = survey(1)[1]
    fit = pc.fit(pc.MixedMembership(pc.Categorical(), 3), answers.assign(q1=answers["q0"]), QUICK)
    assert pc.ppc(fit, replicates=60).failures == [
        "'q0' and 'q1' are more related than the rows' proportions explain"
    ]
    own = fit.profile().query("variable == 'q2' and level == 'a'")
    np.testing.assert_allclose(own["estimate"], fit.params["probabilities"][:, 2, 0], atol=0.05)


@pytest.mark.slow
def test_an_external_mean_is_that_of_a_pure_member():
    _, answers, shares = survey(2)
    fit = pc.fit(pc.MixedMembership(pc.Categorical(), 3), answers, QUICK)
    order = matching(shares.T, fit.responsibilities.T)[0]
    table = fit.profile(pd.DataFrame({"age": shares @ [20, 40, 60]})).query("variable == 'age'")
    np.testing.assert_allclose(table["estimate"].to_numpy()[order], [20, 40, 60], atol=2.5)
    np.testing.assert_allclose(fit.alpha, 0.3, atol=0.05)


def counts_table(seed):
    rng = np.random.default_rng(seed)
    shares, labels = planted_cells(rng, 200, 20, 2)
    rates = np.array([[1, 9], [9, 1]]).repeat(10, axis=1)
    return (
        np.where(rng.random(labels.shape) < 0.1, np.nan, rng.poisson(rates[labels, np.arange(20)])),
        rates,
        shares,
    )


@pytest.mark.parametrize(
    "engine", [QUICK, pc.EM(restarts=1), pc.VI(restarts=1)], ids=lambda engine: type(engine).__name__
)
@pytest.mark.sampled(2)
def test_a_custom_family_is_recovered(engine):
    counts, rates, shares = counts_table(0)
    fit = pc.fit(pc.MixedMembership(Counts(), 2), counts, engine)
    order, cosine = matching(shares.T, fit.responsibilities.T)
    assert cosine > 0.98
    assert np.abs(fit.params["rate"][order] - rates).mean() < 0.3
    assert fit.n_parameters == 42
    assert isinstance(engine, pc.BP) or (np.diff(fit.history) >= -1e-8).all()


def test_a_custom_family_is_saved_and_needs_its_model(tmp_path):
    counts, model = counts_table(0)[0], pc.MixedMembership(Counts(), 2)
    fit = pc.fit(model, counts, QUICK)
    fit.save(tmp_path / "fit")
    np.testing.assert_array_equal(
        pc.load(tmp_path / "fit", model).predict_proba(counts), fit.predict_proba(counts)
    )
    assert "by BP" in str(pc.load(tmp_path / "fit"))
    with pytest.raises(pc.InputError, match="model="):
        pc.load(tmp_path / "fit").predict(counts)
    with pytest.raises(pc.InputError, match="row 0, column 0 is -1, which is impossible"):
        fit.predict(-np.ones((1, 20)))


@pytest.mark.parametrize(
    "engine", [pc.Gibbs(draws=3000), pc.NUTS(warmup=200), pc.VI()], ids=lambda engine: type(engine).__name__
)
@pytest.mark.slow
def test_a_custom_family_matches_importance_sampling(engine):
    counts, rng = np.array([[0, 7], [6, 1], [1, 5]]), np.random.default_rng(0)
    rates, shares = gamma(2, scale=2).rvs((10**6, 2, 2), rng), rng.dirichlet([0.5, 0.5], (10**6, 3))
    logs = np.log(np.einsum("snk,sknd->snd", shares, poisson.pmf(counts, rates[:, :, None]))).sum(axis=(1, 2))
    fit = pc.fit(pc.MixedMembership(Counts(), 2, alpha=0.5), counts, engine)
    if isinstance(engine, pc.VI):
        assert -4 < fit.elbo - logsumexp(logs) + np.log(len(logs)) < 0
        return
    exact = np.einsum("s,snd->nd", np.exp(logs - logsumexp(logs)), shares @ rates)
    np.testing.assert_allclose(
        (fit.draws["proportions"].swapaxes(2, 3) @ fit.draws["rate"]).mean(axis=(0, 1)), exact, atol=0.15
    )


@pytest.mark.slow
def test_mixed_columns_are_recovered_in_any_units():
    rng = np.random.default_rng(0)
    shares, labels = planted_cells(rng, 300, 16, 2)
    frame = pd.DataFrame(rng.normal(4.0 * labels[:, :12]), columns=list("abcdefghijkl"))
    frame[list("wxyz")] = np.where((labels[:, 12:] == 1) ^ (rng.random((300, 4)) < 0.1), "yes", "no")
    fit = pc.fit(pc.MixedMembership(pc.Auto(), 2), frame, QUICK)
    order, cosine = matching(shares.T, fit.responsibilities.T)
    assert cosine > 0.98
    np.testing.assert_allclose(fit.params["mean"][order], np.outer([0, 4], np.ones(12)), atol=0.3)
    np.testing.assert_allclose(fit.predict_proba(frame), fit.responsibilities, atol=0.01)
    moved = pc.fit(pc.MixedMembership(pc.Auto(), 2), frame.assign(a=1e6 + 1e4 * frame["a"]), QUICK)
    np.testing.assert_allclose(moved.responsibilities, fit.responsibilities, atol=0.005)
    assert list(fit.sample(3).columns) == list(frame.columns)


@pytest.mark.parametrize(
    ("family", "columns", "message"),
    [
        (pc.VonMisesFisher(), 3, "does not factorise"),
        (pc.Gaussian("tied_diag"), 3, "tied ones"),
        (pc.Gaussian(), 1, "at least two cells"),
        (pc.Binomial(trials=2), 3, "outside the support"),
    ],
)
def test_refusals(family, columns, message):
    with pytest.raises(pc.InputError, match=message):
        pc.fit(pc.MixedMembership(family, 2), np.random.default_rng(0).normal(size=(30, columns)))
