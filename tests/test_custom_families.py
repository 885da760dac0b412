"""Families that users write, constraints on them, and their mistakes."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from families import Counts, Diagonal, Dice, Line, NormalGamma
from scipy import optimize, stats
from support import NAMES, ROOT, blobs, compilations, from_gallery, measurements, planted, same_partition

import probclust as pc
from probclust.runtime import programs

COUNTS = np.random.default_rng(0).poisson(np.repeat([2, 11], [120, 80]))


def family(prior, likelihood, **methods):
    return type(
        "Mine", (pc.Family,), {"prior": lambda self, data: prior, "likelihood": likelihood, **methods}
    )()


@pytest.mark.parametrize("scale", [1, 1e4, 1e-4])
@pytest.mark.parametrize(("name", "k"), [("faithful", 2), ("iris", 3)])
@pytest.mark.sampled(3)
def test_a_two_method_gaussian_reaches_the_built_in_one(name, k, scale):
    x = measurements(name) * scale
    mine, theirs = pc.fit(pc.Mixture(Diagonal(), k), x), pc.fit(pc.GMM(k, "diag"), x)
    assert mine.log_likelihood == pytest.approx(theirs.log_likelihood, abs=1e-4)
    assert (mine.n_parameters, mine.converged) == (theirs.n_parameters, True)


@pytest.mark.slow
def test_many_parameters_and_many_rows():
    x = planted(30_000, 14, 3, spread=1)[0] * np.geomspace(1e-2, 1e2, 14)
    mine, theirs = pc.fit(pc.Mixture(Diagonal(), 3), x), pc.fit(pc.GMM(3, "diag"), x)
    assert mine.log_likelihood == pytest.approx(theirs.log_likelihood, abs=1e-2)


@pytest.mark.parametrize("tails", [5, 1e9])
def test_a_parameter_that_may_head_for_infinity(tails):
    rng = np.random.default_rng(1)
    x = np.array([0, 6, 13])[rng.choice(3, 30_000, p=[0.5, 0.3, 0.2])] + rng.standard_t(tails, 30_000)
    prior = {"df": dist.Gamma(2, 0.1), "loc": dist.Normal(0, 30), "scale": dist.LogNormal(0, 2)}
    fit = pc.fit(pc.Mixture(family(prior, lambda _, p: dist.StudentT(**p)), 3), x)
    assert (fit.estimator, fit.converged) == ("maximum likelihood", True)
    np.testing.assert_allclose(1 / fit.params["df"], 1 / tails, atol=0.05)


@pytest.mark.parametrize("engine", [pc.VI(), pc.Gibbs(draws=300)], ids=["VI", "Gibbs"])
@pytest.mark.slow
def test_an_angle_passes_through_pi(engine):
    angles = np.random.default_rng(0).vonmises(np.repeat([np.pi, 0], [120, 80]), 8) % (2 * np.pi)
    mine = family(
        {"loc": dist.VonMises(0.0, 0.01), "concentration": dist.Gamma(2, 0.1)},
        lambda _, p: dist.VonMises(**p),
    )
    fit = pc.fit(pc.Mixture(mine, 2), angles, engine)
    row = fit.intervals(0.99).query("parameter == 'loc'").iloc[0]
    assert fit.converged
    assert row["lower"] < np.sign(row["mean"]) * np.pi < row["upper"] < row["lower"] + 0.3


@pytest.mark.slow
def test_map_passes_over_the_poles_of_a_prior():
    items = np.random.default_rng(0).random((200, 5)) < np.repeat([0.15, 0.85], [120, 80])[:, None]
    mine = family(
        {"probs": dist.Beta(0.5, np.full(5, 0.5))}, lambda _, p, covariates=None: dist.Bernoulli(**p)
    )
    mode, maximum = (pc.fit(pc.Mixture(mine, 2), items, pc.EM(map=wanted)) for wanted in (True, False))
    assert maximum.log_likelihood - mode.log_likelihood < 0.5


def test_a_maximum_on_the_edge_of_the_support_is_refused():
    mine = family({"top": dist.Gamma(2, 0.1)}, lambda _, p: dist.Uniform(0, p["top"]))
    with pytest.raises(pc.InputError, match="edge of its support"):
        pc.fit(pc.Mixture(mine, 1), np.random.default_rng(0).random(200))
    with pytest.raises(pc.InputError, match=r"upper_bound=a parameter.*an init"):
        pc.fit(pc.Mixture(mine, 1), 100 * np.random.default_rng(0).random(200))


@pytest.mark.slow
def test_a_matrix_parameter():
    prior = {
        "mean": dist.Normal(np.zeros(2), 10),
        "sd": dist.HalfNormal(np.ones(2)),
        "factor": dist.LKJCholesky(2),
    }
    mine = family(
        prior, lambda _, p: dist.MultivariateNormal(p["mean"], scale_tril=p["sd"][:, None] * p["factor"])
    )
    fit = pc.fit(pc.Mixture(mine, 2), measurements("faithful"))
    assert (fit.n_parameters, fit.params["factor"].shape) == (11, (2, 2, 2))
    assert fit.bic == pytest.approx(2322.19, abs=0.01)


@pytest.mark.slow
def test_selection_does_not_choose_a_collapsed_custom_fit():
    petals = measurements("iris").iloc[:, 2:]
    selection = pc.select(lambda k: pc.Mixture(Diagonal(), k), petals, k=range(1, 7))
    for fit in selection.fits.values():
        assert fit.collapse or fit.params["scale"].min() > 0.01


def test_closed_forms_agree_with_gradients():
    closed, general = (pc.fit(pc.Mixture(one, 2), COUNTS) for one in (pc.Poisson(), Counts()))
    assert closed.bic == pytest.approx(general.bic, abs=1e-5)
    zeros = pc.fit(pc.Mixture(pc.Poisson(), 2), np.repeat([0, 20, 25], 30))
    np.testing.assert_allclose(zeros.params["rate"], [22.5, 0], atol=1e-6)


@pytest.mark.quick
def test_a_family_that_changed_is_not_run_from_an_old_program():
    class Shifted(Counts):
        def __init__(self, offset):
            self.offset = offset

        def likelihood(self, params):
            return dist.Poisson(params["rate"] + self.offset.sum())

    programs.forget()
    mine = Shifted(jnp.zeros(40))
    first = pc.fit(pc.Mixture(mine, 1), COUNTS)
    with compilations() as seen:
        pc.fit(pc.Mixture(Shifted(jnp.zeros(40)), 1), COUNTS[:-1])
    mine.offset = jnp.zeros(40).at[20].set(1)
    assert pc.fit(pc.Mixture(mine, 1), COUNTS).params["rate"] == pytest.approx(COUNTS.mean() - 1, abs=1e-3)
    assert first.log_density([3])[0] == pytest.approx(stats.poisson(COUNTS.mean()).logpmf(3), abs=1e-3)
    assert seen == []


def test_a_support_that_needs_init_and_a_likelihood_that_cannot_sample():
    class Tail(dist.Distribution):
        support = dist.constraints.positive

        def __init__(self, start):
            self.start = start
            super().__init__()

        def log_prob(self, x):
            return jnp.log(self.start) - 2 * jnp.log(x + self.start)

    mine = family(
        {"start": dist.LogNormal()}, lambda _, p: Tail(**p), init=lambda _, rows: {"start": np.median(rows)}
    )
    fit = pc.fit(pc.Mixture(mine, 1), stats.lomax(1, scale=7).rvs(4000, 0))
    assert fit.params["start"] == pytest.approx(7, rel=0.1)
    with pytest.raises(pc.InputError, match="cannot sample"):
        fit.sample(3)


def test_shares_that_were_rounded_are_in_the_simplex():
    shares = np.random.default_rng(0).dirichlet([4, 9, 6], 500)
    mine = family({"pull": dist.LogNormal(np.zeros(3))}, lambda _, p: dist.Dirichlet(p["pull"]))
    exact, rounded = (pc.fit(pc.Mixture(mine, 1), x).params["pull"] for x in (shares, shares.round(3)))
    np.testing.assert_allclose(rounded, exact, rtol=2e-3)


@pytest.mark.slow
def test_a_shared_parameter_is_counted_once():
    shared = pc.fit(pc.Mixture(Diagonal(), 3, shared=["scale"]), measurements("iris"))
    assert shared.bic == pytest.approx(pc.fit(pc.GMM(3, "tied_diag"), measurements("iris")).bic, abs=1e-3)
    tied = pc.fit(pc.Mixture(pc.Gaussian(), 2, shared="covariance"), blobs())
    assert tied.bic == pytest.approx(pc.fit(pc.GMM(2, "tied"), blobs()).bic, abs=1e-3)


@pytest.mark.parametrize(
    "engine", [pc.EM(), pc.VI(), pc.Gibbs(draws=300), pc.NUTS(chains=2, draws=300)], ids=str
)
@pytest.mark.sampled(3)
def test_fixed_clusters_keep_their_place(engine):
    rng = np.random.default_rng(0)
    z = np.concatenate([rng.normal(0, 1, 100), rng.normal(4, 1, 300)])
    fit = pc.fit(pc.Mixture(pc.Gaussian(), 2, fixed={"mean": {0: 0.0}, "covariance": 1}), z, engine)

    def loss(theta):
        return -np.log(theta[0] * stats.norm.pdf(z) + (1 - theta[0]) * stats.norm.pdf(z, theta[1])).sum()

    best = optimize.minimize(loss, [0.3, 3], method="Nelder-Mead")
    assert fit.n_parameters == 2
    np.testing.assert_allclose(
        [fit.weights[0], *fit.params["mean"].ravel()], [best.x[0], 0, best.x[1]], atol=0.015
    )
    np.testing.assert_allclose(fit.params["covariance"], 1)


def test_everything_fixed_is_the_textbook_example():
    known = {"weights": [0.5, 0.5], "mean": {0: 0, 1: 3}, "covariance": 1}
    fit = pc.fit(pc.Mixture(pc.Gaussian(), 2, fixed=known), [1.0, 2.5, 4])
    assert (fit.n_parameters, round(fit.responsibilities[0, 0], 3)) == (0, 0.818)


def test_one_element_shared_with_groups_and_covariates():
    rng = np.random.default_rng(0)
    centre = np.repeat(np.arange(60), 5)
    covariates, high = pd.DataFrame(rng.normal(size=(300, 2)), columns=["dose", "age"]), centre % 3 == 0
    y = 2 * high + covariates["dose"] + np.where(high, -1, 1) * covariates["age"] + rng.normal(size=300)
    y[7] = np.nan
    fit = pc.fit(pc.Mixture(Line(), 2, shared=["slope.dose"]), y, covariates=covariates, groups=centre)
    level, slope, noise = (fit.params[name] for name in ("level", "slope", "noise"))
    by_row = np.nan_to_num(
        stats.norm.logpdf(y.to_numpy()[:, None], level + covariates.to_numpy() @ slope.T, noise)
    )
    joint = fit.weights * np.exp(by_row.reshape(60, 5, 2).sum(axis=1))
    assert slope[0, 0] == slope[1, 0] == pytest.approx(1, abs=0.15)
    assert (fit.n, fit.n_parameters) == (60, 8)
    assert fit.bic == pytest.approx(8 * np.log(60) - 2 * np.log(joint.sum(axis=1)).sum())
    np.testing.assert_allclose(
        fit.responsibilities, (joint / joint.sum(axis=1, keepdims=True))[centre], atol=1e-9
    )
    np.testing.assert_allclose(fit.weights, fit.responsibilities[::5].mean(axis=0), atol=1e-4)
    np.testing.assert_array_equal(
        fit.predict(y, covariates=covariates[["age", "dose"]], groups=centre), fit.labels
    )


@pytest.mark.parametrize("engine", [pc.EM(), pc.Gibbs(draws=300)], ids=str)
@pytest.mark.sampled(2)
def test_a_uniform_class_takes_the_noise(engine):
    x = np.vstack([blobs()[:250], np.random.default_rng(1).uniform(-30, 40, (40, 2))])
    fit = pc.fit(pc.Mixture([pc.Uniform(), pc.Gaussian(), pc.Gaussian()]), x, engine)
    assert np.mean(fit.labels == np.repeat([1, 2, 0], [150, 100, 40])) > 0.98
    assert fit.n_parameters == 12
    assert np.isnan(fit.params["mean"][0]).all()
    np.testing.assert_allclose(fit.params["covariance"][1:], [np.eye(2)] * 2, atol=0.3)


def test_groups_in_closed_form():
    x, labels = planted(400, 2, 2, spread=0.8, seed=1)
    groups = labels * 1000 + np.arange(400) // 20
    assert same_partition(pc.fit(pc.GMM(2), x, groups=groups).labels, labels)


@pytest.mark.parametrize("path", sorted((ROOT / "models").glob("*.py")), ids=lambda path: path.stem)
@pytest.mark.sampled(4)
def test_gallery_models(path):
    assert len(path.read_text().splitlines()) < 40
    assert "from probclust" not in path.read_text()
    model, data, keywords, truth = from_gallery("models", path.stem).example(np.random.default_rng(0))
    for engine in (pc.EM(), pc.Gibbs(chains=2, warmup=150, draws=150)):
        fit = pc.fit(model, data, engine, **keywords)
        for name, values in truth.items():
            np.testing.assert_allclose(fit.params[name], values, rtol=0.2)


RATE = {"rate": dist.Gamma(1, 0.1)}


def poisson(self, params):
    return dist.Poisson(params["rate"])


@pytest.mark.parametrize(
    ("mine", "x", "cause"),
    [
        (family(RATE, poisson), np.column_stack([COUNTS, COUNTS]), r"shape \(\), but the data has 2"),
        (family(RATE, poisson), np.append(COUNTS, -1), r"row 200 \(-1\): outside the support"),
        (Counts(), np.append(COUNTS, [2.5, 3.5]), r"row 200 \(2.5\) and 1 more: outside the support"),
        (family({"rate": dist.Poisson(3)}, poisson), COUNTS, "'rate'.*no bijector"),
        (family({"rate": dist.ProjectedNormal(np.ones(2))}, poisson), COUNTS, "'rate'.*no bijector"),
        (family({"rate": dist.Normal(-5, 1)}, poisson), COUNTS, "NaN"),
        (family({"rate": 3.0}, poisson), COUNTS, "'rate' a float"),
        (family([RATE], poisson), COUNTS, "must return a dict"),
        (family(RATE, lambda _, p: dist.Poisson(p["lambda"])), COUNTS, "Mine.likelihood raised KeyError"),
        (family(RATE, lambda _, p: dist.Poisson(np.exp(p["rate"]))), COUNTS, "jax.numpy"),
        (family(RATE, lambda _, p: p["rate"]), COUNTS, "must return a NumPyro distribution"),
        (family(RATE, poisson, estimate=lambda *_: {}), COUNTS, "needs statistics"),
        (family(RATE, poisson, statistics=lambda _, x: x, estimate=lambda *_: {}), COUNTS, "prior's names"),
        (Line(), COUNTS, "pass covariates"),
        (pc.Family(), COUNTS, "needs a method prior"),
        (Counts, COUNTS, r"write Counts\(\)"),
        ([pc.Poisson(), pc.Gaussian()], COUNTS, "discrete and continuous"),
    ],
)
def test_mistakes_are_reported_in_the_users_terms(mine, x, cause):
    with pytest.raises(pc.InputError, match=cause):
        pc.fit(pc.Mixture(mine, 2), x)


@pytest.mark.parametrize(
    ("model", "keywords", "cause"),
    [
        (pc.Mixture(Counts(), 2, shared=["speed"]), {}, "no parameter 'speed'.*rate"),
        (pc.Mixture(Counts(), 2, fixed={"rate": {2: 1}}), {}, "cluster 2"),
        (pc.Mixture(Counts(), 2, fixed={"rate": {0: -1}}), {}, "outside its prior's support"),
        (pc.Mixture(Counts(), 2, fixed={"weights": [1, 1]}), {}, "add up to 1"),
        (pc.Mixture(Line(), 2, shared=["slope.sex"]), {"covariates": np.ones((200, 2))}, "no element 'sex'"),
        (pc.Mixture(Line(), 2), {"covariates": np.ones((9, 2))}, "9 rows"),
        (pc.Mixture(Counts(), 2), {"covariates": np.ones(200)}, "does not use covariates"),
        (pc.Mixture(Counts(), 2), {"groups": [None] * 200}, "missing in row 0"),
        (pc.Mixture(Counts(), 2), {"groups": np.zeros(200)}, "number of groups, 1"),
        (pc.KMeans(2), {"groups": np.arange(200)}, "does not use groups"),
    ],
)
def test_bad_constraints_are_refused(model, keywords, cause):
    with pytest.raises(pc.InputError, match=cause):
        pc.fit(model, COUNTS, **keywords)


def test_a_new_row_outside_the_support():
    fit = pc.fit(pc.Mixture(pc.Poisson(), 2), COUNTS)
    assert fit.log_density([3, -1])[1] == -np.inf
    assert fit.predict_proba([]).shape == (0, 2)
    with pytest.raises(pc.InputError, match=r"row 1 \(-1\) is impossible"):
        fit.predict([3, -1])


@pytest.mark.parametrize(
    ("one", "data"),
    [
        pytest.param(
            pc.Gaussian(name), blobs(), marks=[pytest.mark.slow] * (name not in ("full", "tied_diag"))
        )
        for name in NAMES
    ]
    + [(pc.Poisson(), COUNTS), (Counts(), COUNTS), (NormalGamma(), blobs()[:, 0])]
    + [(Dice(), np.random.default_rng(0).multinomial(12, [0.2, 0.3, 0.5], 200))],
    ids=lambda value: str(value) if isinstance(value, pc.Family) else "",
)
@pytest.mark.sampled(12)
def test_right_families_pass_the_suite(one, data):
    outcomes = pc.testing.check_family(one, data)
    assert [name for name, outcome in outcomes.items() if outcome != "passed"] == ["statistics"] * (
        type(one) is Counts
    )


def test_uniform_passes_the_suite():
    assert pc.testing.check_family(pc.Uniform(), blobs())["normalisation"] == "passed"


class Doubled(dist.Normal):
    def log_prob(self, x):
        return super().log_prob(x) + 0.05


class Wider(dist.Normal):
    def sample(self, key, sample_shape=()):
        return self.loc + 1.2 * (super().sample(key, sample_shape) - self.loc)


class ConjugateCounts(Counts):
    def statistics(self, x):
        return {"total": x}

    def posterior(self, prior, count, statistics):
        return {
            "rate": dist.Gamma(prior["rate"].concentration + statistics["total"], prior["rate"].rate + count)
        }


class ExtraCount(ConjugateCounts):
    def posterior(self, prior, count, statistics):
        return super().posterior(prior, count + 1, statistics)


class Inflated(ConjugateCounts):
    def estimate(self, count, statistics):
        return {"rate": 1.3 * statistics["total"] / count}


NORMAL = {"loc": dist.Normal(0, 5), "scale": dist.LogNormal()}


@pytest.mark.parametrize(
    ("wrong", "data", "checks"),
    [
        (family(NORMAL, lambda _, p: Doubled(**p)), blobs()[:, 0], ["normalisation"]),
        (family(NORMAL, lambda _, p: Wider(**p)), blobs()[:, 0], ["sampling", "recovery", "geweke"]),
        (ExtraCount(), COUNTS, ["statistics", "geweke"]),
        (Inflated(), COUNTS, ["statistics", "recovery", "monotone_em"]),
    ],
)
@pytest.mark.sampled(4)
def test_wrong_families_fail_it(wrong, data, checks):
    with pytest.raises(AssertionError) as failure:
        pc.testing.check_family(wrong, data)
    assert [
        part.partition(":")[0] for part in str(failure.value).partition(" failed ")[2].split("; ")
    ] == checks
