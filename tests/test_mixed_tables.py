"""`Auto` and `Columns` on frames as people have them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import blobs, customers, from_gallery, same_partition

import probclust as pc

ZeroInflated = from_gallery("models", "zero_inflated").ZeroInflated


@pytest.fixture(scope="module")
def fitted():
    frame, labels = customers()
    return pc.fit(pc.Mixture(pc.Auto(), 2), frame), frame, labels


@pytest.mark.quick
def test_auto_says_what_it_chose(fitted):
    fit, frame, labels = fitted
    assert fit.families == {("spend", "age"): pc.Gaussian(), ("plan", "member", "rating"): pc.Categorical()}
    assert fit.levels == {
        "plan": ["basic", "plus", "pro"],
        "member": [False, True],
        "rating": [1, 2, 3, 4, 5],
    }
    assert fit.set_aside == {
        "customer_id": "an identifier, by its name",
        "email": f"an identifier or free text: {len(frame)} different values in {len(frame)}",
        "joined": "dates",
        "last_seen": "dates",
        "comment": "free text",
        "country": "constant",
    }
    assert all(name in fit.summary() for name in frame)
    assert fit.n_parameters == 1 + 2 * (5 + 2 + 1 + 4)
    assert (fit.labels == labels).mean() > 0.93
    assert fit.to_frame().index.equals(frame.index)


@pytest.mark.slow
def test_types_and_orders_do_not_matter(fitted):
    fit, frame, _ = fitted
    retyped = frame.astype({"plan": "category", "rating": "Int64", "member": "boolean"})
    for variant in (retyped, pl.from_pandas(retyped), frame.iloc[::-1, ::-1], frame.fillna({"plan": " "})):
        assert pc.fit(fit.model, variant).log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-4)
    for variant in (retyped, frame[list(fit.columns)[::-1]], frame[list(fit.columns)].to_numpy(object)):
        assert fit.predict_proba(variant) == pytest.approx(fit.responsibilities)
    assert fit.predict_proba(frame.iloc[5]) == pytest.approx(fit.responsibilities[5:6])
    only_pro = frame[frame["plan"] == "pro"]
    assert fit.predict_proba(only_pro) == pytest.approx(fit.responsibilities[frame["plan"] == "pro"])


def test_impute_and_sample_give_the_data_back_in_its_own_form(fitted):
    fit, frame, _ = fitted
    for filled in (fit.impute(), fit.impute(frame), *fit.impute(draws=2)):
        assert list(filled) == list(frame) and filled.index.equals(frame.index)
        assert not filled[list(fit.columns)].isna().any(axis=None)
        assert (filled.astype(object) == frame.astype(object))[frame.notna()].fillna(True).all(axis=None)
    first, second = fit.impute(draws=2)
    assert (first["spend"] != second["spend"]).equals(frame["spend"].isna())
    sample = fit.sample(500)
    assert list(sample) == list(fit.columns) and set(sample["plan"]) == {"basic", "plus", "pro"}
    assert fit.log_density(sample).mean() == pytest.approx(fit.log_density(frame.dropna()).mean(), abs=0.3)


def test_a_row_with_nothing_but_an_identifier_is_not_fitted(fitted):
    fit, frame, _ = fitted
    longer = pd.concat([frame, frame.iloc[:1].drop(columns=list(fit.columns))])
    again = pc.fit(fit.model, longer, init=fit)
    assert again.n == fit.n and again.bic == pytest.approx(fit.bic, abs=1e-4)
    assert again.responsibilities[-1] == pytest.approx(again.weights)


def test_a_level_that_only_weightless_rows_have_is_not_a_parameter(fitted):
    fit, frame, _ = fitted
    longer = pd.concat([frame, frame.iloc[:1].assign(plan="gold")], ignore_index=True)
    again = pc.fit(fit.model, longer, frequencies=np.arange(len(longer)) < len(frame))
    assert again.bic == pytest.approx(fit.bic, abs=1e-4)
    assert again.responsibilities[-1] == pytest.approx(
        fit.predict_proba(frame.iloc[:1].assign(plan=None))[0], abs=1e-4
    )


def test_overrides_and_a_custom_family_among_the_columns(fitted, tmp_path):
    _, frame, labels = fitted
    frame = frame[["spend", "plan", "rating"]].assign(
        visits=np.random.default_rng(0).poisson(2 + 6 * labels) * (np.arange(len(frame)) % 4 > 0)
    )
    model = pc.Mixture(pc.Auto({"visits": ZeroInflated(), "rating": pc.Poisson()}), 2)
    fit = pc.fit(model, frame)
    assert set(fit.params) == {
        "mean",
        "covariance",
        "probabilities",
        "gate_visits",
        "rate_visits",
        "rate_rating",
    }
    assert fit.params["rate_visits"] == pytest.approx([2, 8], abs=0.5)
    assert fit.params["gate_visits"] == pytest.approx(0.25, abs=0.08)
    fit.save(tmp_path / "fit")
    assert pc.load(tmp_path / "fit", model).predict_proba(frame) == pytest.approx(fit.responsibilities)
    with pytest.raises(pc.InputError, match="model="):
        pc.load(tmp_path / "fit").predict(frame)


def test_clusters_that_only_some_columns_show_are_found():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(blobs(), columns=["a", "b"]).assign(c=rng.choice(list("abcdef"), 300))
    frame["d"] = frame["e"] = rng.choice(["yes", "no"], 300)
    assert same_partition(pc.fit(pc.Mixture(pc.Auto(), 2), frame).labels, np.arange(300) // 150)


def two_groups():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [120, 80])
    return pd.DataFrame(
        {"a": rng.normal(8 * labels), "b": rng.normal(size=200), "c": rng.choice(["u", "v"], 200)}
    ), labels


@pytest.mark.slow
def test_a_question_that_one_cluster_skips_is_not_answered_for_it(tmp_path):
    frame, labels = two_groups()
    frame.loc[labels == 1, ["b", "c"]] = None
    original = pc.fit(pc.Mixture(pc.Auto(), 2), frame)
    original.profile(replicates=20)
    original.save(tmp_path / "fit")
    for fit in (original, pc.load(tmp_path / "fit")):
        assert fit.undetermined["mean"].tolist() == [
            [False, False],
            [False, True],
        ] and "mean[b] of cluster 1" in repr(fit)
        assert set(fit.profile(replicates=20).query("cluster == 1")["variable"]) == {"(share)", "(size)", "a"}
        assert set(fit.intervals(replicates=20).query("cluster == 1")["element"]) == {"", "a", "a, a"}
        assert fit.impute(frame).isna().equals(frame.isna())


def test_a_level_that_a_cluster_never_saw_does_not_outweigh_everything():
    frame, _ = two_groups()
    frame.loc[0, "c"] = "w"
    fit = pc.fit(pc.Mixture(pc.Auto(), 2), frame)
    assert fit.predict(pd.DataFrame({"a": [8.0, 0.0], "b": 0.0, "c": "w"})).tolist() == [1, 0]
    assert fit.predict_proba(frame) == pytest.approx(fit.responsibilities, abs=1e-12)


def test_names_alone_set_nothing_aside():
    rng = np.random.default_rng(1)
    frame = two_groups()[0].assign(
        sales_to_date=rng.normal(5e4, 1e3, 200),
        valued_at=rng.normal(3e5, 1e4, 200),
        has_id=rng.random(200) < 0.5,
        row=rng.choice(["front", "back"], 200),
    )
    assert not pc.fit(pc.Mixture(pc.Auto(), 1), frame).set_aside


def test_levels_match_across_precisions():
    fit = pc.fit(pc.Mixture(pc.Categorical(), 1), np.float32([0.1, 0.2, 0.2, 0.2]))
    assert np.exp(fit.log_density([0.1, 0.2])) == pytest.approx([0.25, 0.75])


def test_equal_families_are_joined_and_other_columns_set_aside():
    counts = pd.DataFrame(np.random.default_rng(0).poisson(4, (60, 3)), columns=list("abc"))
    fit = pc.fit(pc.Mixture(pc.Columns({"c": pc.Poisson(), "a": pc.Poisson()}), 1), counts)
    assert fit.params["rate"][0] == pytest.approx(counts[["a", "c"]].mean().to_numpy())
    assert fit.set_aside == {"b": "no family is given"}


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (lambda: pc.Columns({"salary": pc.Gaussian()}), "'salary', which the data lacks"),
        (lambda: pc.Columns({"age": pc.Gamma(), ("age", "spend"): pc.Gaussian()}), "more than one.*'age'"),
        (lambda: pc.Columns({"plan": pc.Gaussian()}), "needs numbers.*'plan'"),
        (lambda: pc.Columns({"age": pc.Gaussian}), "instance"),
        (lambda: pc.Auto({"age": pc.Auto()}), "list them"),
        (lambda: pc.Auto({"spend": pc.Poisson()}), "column 'spend'.*whole numbers"),
        (pc.Gaussian, r"needs numbers.*Auto\(\)"),
    ],
)
def test_refusals(family, message):
    with pytest.raises(pc.InputError, match=message):
        pc.fit(pc.Mixture(family(), 2), customers()[0])


def test_nothing_to_cluster():
    with pytest.raises(pc.InputError, match="no column is left.*'email'"):
        pc.fit(pc.Mixture(pc.Auto(), 2), customers()[0][["email", "joined"]])
