"""Missing cells under Gaussians of every kind and under custom families."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from support import from_gallery, planted

import probclust as pc


def with_gaps(x, share, seed=0):
    return np.where(np.random.default_rng(seed).random(x.shape) < share, np.nan, x)


def marginal_log_densities(fit, x):
    densities = np.zeros(len(x))
    patterns, which = np.unique(~np.isnan(x), axis=0, return_inverse=True)
    for number, seen in enumerate(patterns):
        rows = x[which == number][:, seen]
        parts = zip(fit.weights, fit.params["mean"], fit.params["covariance"], strict=True)
        if seen.any():
            joint = [
                np.log(w) + multivariate_normal(m[seen], c[np.ix_(seen, seen)]).logpdf(rows)
                for w, m, c in parts
            ]
            densities[which == number] = logsumexp(joint, axis=0)
    return densities


@pytest.mark.parametrize(("covariance", "d"), [("full", 7), ("tied", 9), ("VEV", 3), ("spherical", 3)])
@pytest.mark.slow
def test_many_patterns_in_many_blocks(covariance, d):
    whole, labels = planted(9000, d, 3)
    x = with_gaps(whole @ (np.eye(d) + 0.3) + 1e4, 0.2).astype(np.float32)
    fit = pc.fit(pc.GMM(3, covariance), x)
    expected = marginal_log_densities(fit, x.astype(float))
    assert fit.log_density(x) == pytest.approx(expected, abs=1e-8)
    assert fit.history[-1] == pytest.approx(expected.sum(), abs=1e-5)
    assert fit.log_likelihood > pc.fit(fit.model, x, init=labels).log_likelihood - 1e-2


@pytest.mark.slow
def test_gaps_that_depend_on_other_columns_leave_no_bias():
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 20_000)
    seen = np.where((x[:, :1] > 0) & [False, True], np.nan, x)
    fit = pc.fit(pc.GMM(1), seen)
    assert np.nanmean(seen[:, 1]) < -0.6
    assert fit.params["mean"][0] == pytest.approx([0, 0], abs=0.04)
    assert fit.impute()[x[:, 0] > 0, 1] == pytest.approx(0.8 * x[x[:, 0] > 0, 0], abs=0.08)
    assert fit.profile(replicates=20).query("variable == 1")["estimate"].item() == pytest.approx(0, abs=0.04)


@pytest.mark.slow
def test_drawn_gaps_give_the_posterior_that_summed_ones_do():
    """Gibbs draws the missing cells, and NUTS sums them out."""
    x = with_gaps(np.random.default_rng(0).multivariate_normal([0, 5, 9], np.eye(3) + 2, 30), 0.3)
    drawn, summed = (pc.fit(pc.GMM(1), x, engine) for engine in (pc.Gibbs(), pc.NUTS(2, 300, 3000)))
    for name in ("mean", "covariance"):
        deviations = summed.draws[name].std(axis=(0, 1))
        assert (np.abs(drawn.params[name] - summed.params[name]) < 0.1 * deviations).all()
        quartiles = [
            np.diff(np.quantile(fit.draws[name], [0.25, 0.75], axis=(0, 1)), axis=0)
            for fit in (drawn, summed)
        ]
        assert quartiles[0] == pytest.approx(quartiles[1], rel=0.1)


def test_a_dependent_column_is_set_aside_and_imputed():
    whole = planted(200, 2, 2)[0]
    x = with_gaps(np.column_stack([whole, 2 * whole[:, 0] + 3]), 0.1)
    fit = pc.fit(pc.GMM(2), x)
    assert list(fit.set_aside) == [2]
    filled = fit.impute()
    assert not np.isnan(filled).any() and np.array_equal(filled[~np.isnan(x)], x[~np.isnan(x)])


@pytest.mark.slow
def test_a_dirichlet_process_with_gaps():
    x = with_gaps(planted(200, 2, 2, spread=8, seed=3)[0], 0.15)
    fit = pc.fit(pc.DirichletProcess(pc.Gaussian(), max_k=6), x, pc.Gibbs(2, 100, 300))
    assert fit.k == 2 and len(fit.k_posterior) > 1


class Normals(pc.Family):
    def prior(self, data):
        assert not np.isnan(data).any()
        return {
            "loc": dist.Normal(data.mean(axis=0), 10),
            "scale": dist.HalfNormal(jnp.full(data.shape[1], 5.0)),
        }

    def likelihood(self, params):
        return dist.Normal(params["loc"], params["scale"]).to_event(1)


class Shares(pc.Family):
    def prior(self, data):
        return {"concentration": dist.LogNormal(jnp.ones(3), 2)}

    def likelihood(self, params):
        return dist.Dirichlet(params["concentration"])


def test_a_custom_family_that_factorises():
    x = with_gaps(planted(200, 3, 2)[0], 0.2)
    fit, built_in = (pc.fit(pc.Mixture(family, 2), x) for family in (Normals(), pc.Gaussian("diag")))
    assert fit.log_likelihood == pytest.approx(built_in.log_likelihood, abs=1e-3)
    assert fit.impute() == pytest.approx(built_in.impute(), abs=0.02)


def test_a_custom_joint_normal():
    gallery = from_gallery("models", "factor_analysers")
    model, x, *_ = gallery.example(np.random.default_rng(0))
    gappy = with_gaps(x[:300], 0.1)
    fit = pc.fit(model, gappy, pc.EM(restarts=2, tol=1e-4))
    missing = np.isnan(gappy)
    errors = [
        np.abs(filled - x[:300])[missing].mean() for filled in (fit.impute(), np.nanmean(gappy, axis=0))
    ]
    assert errors[0] < 0.6 * errors[1]


def test_a_custom_family_that_does_not_factorise_is_refused_by_name():
    x = np.random.default_rng(0).dirichlet([2, 3, 4], 50)
    x[[3, 9], 1] = np.nan
    with pytest.raises(pc.InputError, match=r"row 3, column 1 is missing.*Shares.*Dirichlet.*\(2 of 50\)"):
        pc.fit(pc.Mixture(Shares(), 1), x)
