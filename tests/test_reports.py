"""Intervals, profiles, the classification table, segments and outlier scores."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from support import blobs, customers, planted

import probclust as pc


@pytest.fixture(scope="module")
def fitted():
    frame, _ = customers()
    return pc.fit(pc.Mixture(pc.Auto(), 2), frame), frame


@pytest.mark.slow
def test_the_bootstrap_has_the_textbook_standard_errors():
    table = (
        pc.fit(pc.GMM(2, "diag"), blobs()[50:]).intervals(replicates=400).set_index(["parameter", "cluster"])
    )
    assert table.loc["weights", "sd"].to_numpy() == pytest.approx((0.6 * 0.4 / 250) ** 0.5, rel=0.12)
    assert table.loc["mean", "sd"].to_numpy() == pytest.approx(np.repeat([150, 100], 2) ** -0.5, rel=0.2)
    assert ((table["lower"] < table["mean"]) & (table["mean"] < table["upper"])).all()


@pytest.mark.slow
def test_replicates_stay_aligned_when_weights_are_equal():
    for model in (pc.GMM(2), pc.KMeans(2)):
        assert pc.fit(model, blobs()).intervals().query("parameter == 'mean'")["sd"].max() < 0.12


def test_fixed_weights_have_no_spread():
    fit = pc.fit(pc.Mixture(pc.Gaussian("diag"), 2, fixed={"weights": [0.5, 0.5]}), blobs()[100:, 0])
    weights = fit.intervals(replicates=10).query("parameter == 'weights'")
    assert weights[["mean", "lower", "upper"]].to_numpy() == pytest.approx(0.5)


@pytest.mark.slow
def test_frequencies_are_resampled_as_rows_and_groups_as_wholes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    sd = lambda data, **options: pc.fit(pc.GMM(1), data, **options).intervals(replicates=300)["sd"][1]  # noqa: E731
    assert sd(x, frequencies=np.full(100, 9)) == pytest.approx(x.std() / 30, rel=0.12)
    assert sd(np.repeat(x, 9), groups=np.repeat(np.arange(100), 9)) == pytest.approx(x.std() / 10, rel=0.12)


def test_profile(fitted):
    fit, _ = fitted
    table = fit.profile()
    rows = table.set_index(["variable", "level", "cluster"], drop=False)
    assert table.query("variable == '(size)'")["estimate"].to_numpy() == pytest.approx(fit.sizes, abs=1e-2)
    assert table.query("variable == 'spend'")["estimate"].to_numpy() == pytest.approx(
        fit.params["mean"][:, 0]
    )
    assert table.query("variable == 'plan'").groupby("cluster")["estimate"].sum().to_numpy() == pytest.approx(
        1
    )
    member = rows.loc["member", True, 1]
    assert (
        member["lower"] < 0.8 < member["upper"]
        and member["difference_lower"] < 0.6 < member["difference_upper"]
    )
    assert table.equals(fit.profile()) and not table.equals(fit.profile(seed=1))
    assert (fit.profile(level=0.5)["upper"] <= table["upper"]).all()


@pytest.mark.slow
def test_a_share_of_0_is_not_certain():
    frame = pd.DataFrame({"x": blobs()[50:, 0], "side": np.repeat(["left", "right"], [100, 150])})
    fit = pc.fit(pc.Mixture(pc.Auto(), 2), frame)
    exact = stats.binomtest(0, 150).proportion_ci()
    for row in (fit.profile().query("level == 'left'"), fit.intervals().query("element == 'side=left'")):
        assert row[["lower", "upper"]].iloc[0].tolist() == pytest.approx(exact)
        assert row["upper"].iloc[1] == 1
    assert fit.profile().query("variable == 'x'")["level"].tolist() == [None, None]


def latent_classes_with_an_outcome(seed, n=2000):
    rng = np.random.default_rng(seed)
    labels = (rng.random(n) < 0.4).astype(int)
    items = rng.random((n, 6)) < np.where(labels[:, None], 0.76, 0.24)
    outcomes = pd.DataFrame({"income": rng.normal(10 + labels), "churn": rng.random(n) < 0.2 + 0.4 * labels})
    return pc.fit(pc.Mixture(pc.Bernoulli(), 2), items), outcomes


def class_difference(seed):
    """The corrected estimate of a difference of 1, whether its interval holds 1, and the naive estimate."""
    fit, outcomes = latent_classes_with_an_outcome(seed)
    row = fit.profile(outcomes).query("variable == 'income' and cluster == 1").iloc[0]
    hard = outcomes["income"].groupby(fit.labels).mean().diff()[1]
    return row["difference"], row["difference_lower"] < 1 < row["difference_upper"], hard


@pytest.mark.parametrize("repeats", [10, pytest.param(200, marks=pytest.mark.slow)])
def test_external_profiles_undo_the_shrinkage_of_hard_labels(repeats):
    corrected, covered, hard = np.mean([class_difference(seed) for seed in range(repeats)], axis=0)
    print(f"corrected {corrected:.3f}, covered {covered:.3f}, hard labels {hard:.3f}")
    assert 0.77 < hard < 0.87
    assert corrected == pytest.approx(1, abs=0.2 / repeats**0.5) and covered >= 0.9


def test_external_categories_gaps_and_order():
    fit, outcomes = latent_classes_with_an_outcome(0)
    outcomes.loc[::5, "income"] = np.nan
    table = fit.profile(outcomes, replicates=50)
    assert table.query("variable == 'income'")["estimate"].to_numpy() == pytest.approx([10, 11], abs=0.12)
    assert table.query("level == True")["estimate"].to_numpy() == pytest.approx([0.2, 0.6], abs=0.05)
    with pytest.raises(pc.InputError, match="external has 10 rows"):
        fit.profile(outcomes[:10])


def test_external_profiles_of_certain_labels_are_plain_means(fitted):
    _, frame = fitted
    whole = frame.dropna()
    fit = pc.fit(pc.KMeans(3), whole[["spend"]])
    table = fit.profile(whole["age"][::-1], replicates=20).query("variable == 'age'")
    assert table["estimate"].to_numpy() == pytest.approx(whole["age"].groupby(fit.labels).mean())


def test_classification_table(fitted):
    fit, _ = fitted
    means = pd.DataFrame(fit.responsibilities).groupby(fit.labels).mean()
    assert fit.classification_table().to_numpy() == pytest.approx(means.to_numpy())
    assert fit.classification_table(None).sum().to_numpy() == pytest.approx(fit.sizes, abs=1e-2)
    assert fit.classification_table("cluster").sum().to_numpy() == pytest.approx(1)


@pytest.mark.slow
def test_overlapping_components_become_one_segment():
    rng = np.random.default_rng(0)
    cross = np.vstack([rng.normal(0, (4, 0.7), (300, 2)), rng.normal(0, (0.7, 4), (300, 2))])
    x = np.vstack([cross, rng.normal((25, 0), 1, (400, 2)), rng.normal((0, 25), 1, (100, 2))])
    fit = pc.fit(pc.GMM(4), x)
    segments = fit.merge()
    assert segments.members == ((1, 2), (0,), (3,))
    assert np.array_equal(segments.labels, np.repeat([0, 1, 2], [600, 400, 100]))
    assert segments.predict([[0, 3], [3, 0], [25, 0]]).tolist() == [0, 0, 1]
    assert segments.table["entropy"].to_numpy() == pytest.approx([fit.entropy.sum(), 0, 0, 0], abs=1e-3)
    assert segments.to_frame().shape == (1100, 5) and "1 + 2" in repr(segments)
    means = segments.profile(replicates=20).query("variable == 0")["estimate"]
    assert means.to_numpy() == pytest.approx(
        [x[segments.labels == one, 0].mean() for one in range(3)], abs=1e-4
    )
    assert [fit.merge(k).k for k in (1, 4)] == [1, 4]


def test_outlier_scores_are_standardised_whatever_the_gaps():
    x = planted(3000, 6, 1)[0] * [1e3, 1, 1, 1, 1, 1e-3]
    x[1500:, :4] = np.nan
    fit = pc.fit(pc.GMM(1, "diag"), x)
    squares = np.nansum((x - fit.params["mean"]) ** 2 / np.diag(fit.params["covariance"][0]), axis=1)
    chi_squared = stats.chi2((~np.isnan(x)).sum(axis=1))
    assert fit.outlier_scores() == pytest.approx(
        (squares - chi_squared.mean()) / chi_squared.std(), rel=0.04, abs=0.04
    )


def test_outlier_scores_find_a_row_off_its_regression_line():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 300)
    y = rng.poisson(np.exp(0.6 * x)) * 1.0
    y[x.argmin()] = 20
    assert (
        pc.fit(pc.Mixture(pc.Regression("poisson"), 1), y, covariates=x).outlier_scores().argmax()
        == x.argmin()
    )


def test_top():
    counts = np.random.default_rng(0).multinomial(50, [0.1, 0.6, 0.3], 40)
    fit = pc.fit(pc.Mixture(pc.Multinomial(), 1), counts)
    assert fit.top(2, names=["ant", "bee", "cat"])["name"].tolist() == ["bee", "cat"]


def test_the_profile_plot(fitted):
    fit, frame = fitted
    ax = pc.plot.profile(fit, ax=Figure().add_subplot())
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names[:3] == ["spend", "plan = basic", "plan = plus"] and len(names) == 11
    ax = pc.plot.profile(
        fit, frame[["age"]].rename(columns={"age": r"$\bad{$"}), replicates=20, ax=Figure().add_subplot()
    )
    ax.figure.savefig(io.BytesIO())
