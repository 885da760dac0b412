"""Survey weights, known labels, and covariates that predict the cluster."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import log_softmax, logsumexp
from support import blobs, customers, log_joint, planted

import probclust as pc

AUTO = pc.Mixture(pc.Auto(), 2)
SHORT = {"Gibbs": pc.Gibbs(2, 200, 500), "NUTS": pc.NUTS(2, 200, 300), "VI": pc.VI()}


@pytest.mark.slow
def test_only_relative_sampling_weights_matter():
    frame = customers()[0]
    weights = pd.Series(np.random.default_rng(0).uniform(0.2, 3, len(frame)), frame.index)
    fit, scaled = (pc.fit(AUTO, frame, sampling_weights=own) for own in (weights, 1000 * weights[::-1]))
    assert fit.pseudo and "pseudo" in fit.summary() and fit.n == pytest.approx(len(frame))
    assert scaled.bic == pytest.approx(fit.bic, abs=1e-8)
    assert scaled.responsibilities == pytest.approx(fit.responsibilities, abs=1e-8)
    assert scaled.profile(replicates=20)["sd"].to_numpy() == pytest.approx(
        fit.profile(replicates=20)["sd"], abs=1e-6
    )
    assert fit.log_likelihood == pytest.approx(fit.log_density(frame) @ (weights / weights.mean()))
    repeated = pc.fit(AUTO, frame, frequencies=weights * 50)
    assert repeated.params["mean"] == pytest.approx(fit.params["mean"], rel=1e-4) and not repeated.pseudo


def test_the_bootstrap_of_a_survey_has_the_design_effect():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=1000), rng.choice([1, 9], 1000)
    table = pc.fit(pc.GMM(1), x, sampling_weights=weights).intervals(replicates=400)
    sandwich = np.sqrt(((weights * (x - np.average(x, weights=weights))) ** 2).sum()) / weights.sum()
    assert table.query("parameter == 'mean'")["sd"].item() == pytest.approx(sandwich, rel=0.1)
    assert sandwich > 1.2 / 1000**0.5


def test_gibbs_samples_the_weighted_posterior():
    counts, weights = np.array([0, 1, 1, 2, 4, 7, 9]), np.array([3, 1, 1, 0.5, 0.5, 0.3, 0.7])
    fit = pc.fit(pc.Mixture(pc.Poisson(), 1), counts, pc.Gibbs(2, 200, 2000), sampling_weights=weights)
    exact = stats.gamma(1 + counts @ weights, scale=1 / (7 + 1 / (counts.mean() + 1 / 7)))
    assert fit.draws["rate"].mean() == pytest.approx(exact.mean(), rel=0.03)
    assert fit.draws["rate"].std() == pytest.approx(exact.std(), rel=0.1)


def test_sampling_weights_of_groups_repeat_whole_groups():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), rng.integers(1, 5, 40))
    x, times = rng.normal(2.5 * (groups % 3 == 0)), np.arange(40) % 2 + 1
    fit = pc.fit(pc.GMM(2), x, groups=groups, sampling_weights=times[groups])
    twice = times[groups] == 2
    repeated = pc.fit(pc.GMM(2), np.append(x, x[twice]), groups=np.append(groups, 100 + groups[twice]))
    assert fit.n == 40 and fit.log_likelihood == pytest.approx(repeated.log_likelihood / 1.5, abs=1e-5)
    assert fit.weights == pytest.approx(repeated.weights, abs=1e-4)
    with pytest.raises(pc.InputError, match="sampling_weights must be the same within a group"):
        pc.fit(pc.GMM(2), x, groups=groups, sampling_weights=1 + rng.random(len(x)))


def test_all_labels_known_is_discriminant_analysis():
    x, labels = planted(200, 2, 3, spread=1)
    fit = pc.fit(pc.GMM(3), x, known_labels=np.array(["c", "a", "b"])[labels])
    assert fit.classes == ("a", "b", "c") and np.array_equal(fit.labels, (labels - 1) % 3)
    assert fit.params["mean"] == pytest.approx(np.array([x[fit.labels == c].mean(axis=0) for c in range(3)]))
    assert fit.log_likelihood == pytest.approx(log_joint(fit, x)[np.arange(200), fit.labels].sum())
    assert (fit.predict(x) != fit.labels).any()


@pytest.mark.parametrize("engine", [None, *SHORT])
@pytest.mark.sampled(4)
def test_a_few_known_labels_name_the_clusters(engine):
    x = np.vstack([blobs()[:150] + 20, blobs()[50:]])[:, :1]
    truth = np.repeat([0, 2, 1], [150, 100, 150])
    known = np.where((np.arange(400) % 50 == 0) & (truth != 1), truth, np.nan)
    fit = pc.fit(pc.GMM(3), x, SHORT.get(engine), known_labels=known)
    assert fit.classes == (0, None, 2) and (fit.labels == truth).mean() > 0.99
    assert (fit.entropy[~np.isnan(known)] == 0).all()


@pytest.mark.slow
def test_known_labels_in_a_large_table():
    x, labels = planted(60_000, 3, 4, spread=6)
    known = np.where(np.arange(len(x)) < 30, labels, -1)
    assert (pc.fit(pc.GMM(4), x, known_labels=known).labels == labels).mean() > 0.97


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (pc.GMM(2), {"known_labels": np.arange(300) % 3}, "3 different classes, but k = 2"),
        (pc.GMM(3), {"known_labels": np.arange(300) % 2}, "every row in one of 2"),
        (pc.GMM(2), {"known_labels": [0, 1]}, "one value for each of the 300"),
        (pc.KMeans(2), {"known_labels": np.arange(300) % 2}, "does not use known_labels"),
        (
            pc.GMM(2),
            {"known_labels": np.arange(300) % 2, "groups": np.arange(300) // 2},
            "same within a group",
        ),
        (pc.GMM(2), {"sampling_weights": np.arange(300) - 1}, "row 0 has -1"),
        (pc.Mixture(pc.Gaussian(), 2, membership="age"), {}, "pass covariates="),
        (
            pc.Mixture(pc.Gaussian(), 2, membership="age"),
            {"covariates": pd.DataFrame({"Age": range(300)})},
            "'Age'",
        ),
        (
            pc.Mixture(pc.Gaussian(), 2, membership=[0]),
            {"covariates": [np.nan, *range(299)]},
            "missing in row 0",
        ),
        (pc.Mixture(pc.Gaussian(), 2, membership=[0]), {"covariates": np.ones(300)}, "constant"),
        (
            pc.Mixture(pc.Gaussian(), 2, membership=[0, 1]),
            {"covariates": np.outer(range(300), [1, 2])},
            "linear",
        ),
        (pc.Mixture(pc.Regression(), 2), {}, "one column"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.fit(model, blobs(), **options)


COEFFICIENTS = np.array([[0, 0, 0], [-4.5, 0.1, 0], [0.5, -0.05, 1]])


def predicted_classes(n):
    rng = np.random.default_rng(0)
    covariates = pd.DataFrame(
        {"age": rng.normal(40, 10, n), "town": rng.choice(["Ede", "Oss"], n), "unused": None}
    )
    terms = np.column_stack([np.ones(n), covariates["age"], covariates["town"] == "Oss"])
    labels = (terms @ COEFFICIENTS.T + rng.gumbel(size=(n, 3))).argmax(axis=1)
    return rng.normal(3.0 * labels), covariates, terms


MEMBERSHIP = pc.Mixture(pc.Gaussian(), 3, membership=["age", "town"])


@pytest.mark.slow
def test_membership_reaches_the_maximum_of_the_likelihood(tmp_path):
    x, covariates, terms = predicted_classes(1500)
    fit = pc.fit(MEMBERSHIP, x, covariates=covariates)

    def log_likelihood(vector):
        means, log_scales, odds = vector[:3], vector[3:6], np.vstack([np.zeros(3), vector[6:].reshape(2, 3)])
        joint = log_softmax(terms @ odds.T, axis=1) + stats.norm.logpdf(x[:, None], means, np.exp(log_scales))
        return logsumexp(joint, axis=1).sum()

    params = fit.params
    found = np.r_[
        params["mean"][:, 0], np.log(params["covariance"][:, 0, 0]) / 2, params["membership"][1:].ravel()
    ]
    assert not fit.undetermined
    assert not params["membership"][0].any() and fit.n_parameters == len(found)
    assert fit.log_likelihood == pytest.approx(log_likelihood(found))
    assert -optimize.minimize(lambda vector: -log_likelihood(vector), found).fun < fit.log_likelihood + 1e-4
    assert np.diff(fit.history).min() > -1e-8
    assert fit.weights == pytest.approx(fit.responsibilities.mean(axis=0), abs=1e-6)

    table = fit.intervals(0.99, replicates=100).query("parameter == 'membership'")
    assert list(table["element"]) == ["intercept", "age", "town=Oss"] * 2
    assert (np.abs(table["mean"] - COEFFICIENTS[1:].ravel()) < 3 * table["sd"]).all()

    old = covariates.iloc[:500].assign(age=90.0)
    assert fit.sample(500, covariates=old).mean() == pytest.approx(3, abs=0.25)
    assert fit.predict_proba([np.nan], covariates=old[:1])[0, 1] > 0.95
    fit.save(tmp_path / "fit")
    assert pc.load(tmp_path / "fit").predict_proba(x, covariates=covariates) == pytest.approx(
        fit.responsibilities
    )


@pytest.mark.parametrize("engine", SHORT)
@pytest.mark.slow
def test_membership_posteriors_agree_with_the_bootstrap(engine):
    x, covariates, _ = predicted_classes(1500)
    fits = (pc.fit(MEMBERSHIP, x, own, covariates=covariates) for own in (None, SHORT[engine]))
    expected, table = (fit.intervals().query("parameter in ('membership', 'weights')") for fit in fits)
    assert (np.abs(table["mean"].to_numpy() - expected["mean"].to_numpy()) < 0.6 * expected["sd"]).all()
    assert table["sd"].to_numpy() == pytest.approx(expected["sd"], rel=0.35)


@pytest.mark.slow
def test_perfect_prediction_is_not_a_precise_estimate():
    rng, kind = (
        np.random.default_rng(0),
        pd.DataFrame({"kind": np.repeat(["rare", "common"], [10, 290]), "x": blobs()[:, 1]}),
    )
    successes = (rng.random(300) < 0.5) & (kind["kind"] == "common")
    fit = pc.fit(pc.Mixture(pc.Regression("binomial"), 1), successes, covariates=kind)
    assert fit.undetermined["coef"].tolist() == [[False, True, False]]
    assert list(fit.intervals(replicates=20)["element"]) == ["", "intercept", "x"]
    fit = pc.fit(pc.Mixture(pc.Gaussian(), 2, membership=["kind"]), blobs(), covariates=kind)
    assert fit.undetermined["membership"].tolist() == [[False, False], [False, True]]
    with pytest.raises(pc.InputError, match="'kind=rare' is constant over the rows that are fitted"):
        pc.fit(
            pc.Mixture(pc.Regression(), 1), kind["x"].mask(kind["kind"] == "rare"), covariates=kind[["kind"]]
        )


def test_a_covariate_is_not_also_clustered():
    frame = customers()[0].dropna()
    fit = pc.fit(pc.Mixture(pc.Auto(), 2, membership=["age"]), frame, covariates=frame)
    assert fit.set_aside["age"] == "a covariate" and fit.params["membership"][1, 1] > 0.05


def test_regression_does_not_depend_on_units_or_a_column_of_ones():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = rng.normal(np.where(np.arange(300) % 3, 1 + 2 * x, -x), 0.4)
    model = pc.Mixture(pc.Regression(), 2)
    fit = pc.fit(model, y, covariates=x)
    moved = pc.fit(model, 1e6 + 1e-3 * y, covariates=pd.DataFrame({"one": 1, "year": 2000 + 1e-2 * x}))
    assert fit.params["coef"] == pytest.approx(np.array([[1, 2], [0, -1]]), abs=0.15)
    assert moved.responsibilities == pytest.approx(fit.responsibilities, abs=1e-4)
    assert moved.params["coef"][:, 1] == pytest.approx(0.1 * fit.params["coef"][:, 1], rel=1e-4)
