import json
import zipfile
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import probclust as pc

NUMBERS = ["bill_length_mm", "body_mass_g"]
SHARES = ["p_0", "p_1", "p_2"]


@pytest.fixture
def fit(penguins, run):
    columns = ",".join(["island", *NUMBERS, "sex", "year"])
    arguments = ["--columns", columns, "--k", "3", "--covariance", "full", "--out", "clusters.csv"]
    run("cluster", "penguins.csv", *arguments, "--save", "model.fit")
    return pc.load("model.fit")


@pytest.fixture
def predict(run):
    def predict(rows, *arguments):
        rows.to_csv("new.csv", index=False)
        run("predict", "model.fit", "new.csv", "--out", "scored.csv", *arguments)
        return pd.read_csv("scored.csv")

    return predict


@pytest.mark.parametrize("file", ["penguins.csv", "penguins.parquet", "pinguine.csv"])
def test_the_training_file_gets_its_own_clusters(fit, run, file):
    report = run("predict", "model.fit", file, "--json", "--out", "scored.parquet")
    scored, clusters = pd.read_parquet("scored.parquet"), pd.read_csv("clusters.csv")
    assert list(scored) == [*clusters, "log_density"]
    assert report["labels"] == scored["label"].tolist() == clusters["label"].tolist()
    assert report["sizes"] == np.bincount(clusters["label"]).tolist()
    np.testing.assert_allclose(scored[[*SHARES, "entropy"]], clusters[[*SHARES, "entropy"]], atol=1e-9)
    assert scored["log_density"].sum() == pytest.approx(fit.log_likelihood)


def test_the_text_gives_the_rows_and_the_sizes(fit, run):
    printed = run("predict", "model.fit", "penguins.csv")
    assert "Read 344 rows from penguins.csv." in printed
    rows = [line.split()[:2] for line in printed.splitlines()]
    assert all([str(label), str(size)] in rows for label, size in enumerate(np.bincount(fit.labels)))


def test_order_and_spelling_do_not_matter(fit, penguins, predict):
    new = penguins.assign(
        island=" " + penguins["island"].str.upper(), year=penguins["year"] * 1.0, extra="=1"
    )
    scored = predict(new.iloc[::-1, ::-1].rename(columns={"sex": " SEX ", "island": "Is land"}))
    np.testing.assert_allclose(scored[SHARES], fit.responsibilities[::-1], atol=1e-9)
    assert set(scored["extra"]) == {"'=1"}


def test_one_row_is_enough(fit, penguins, predict):
    np.testing.assert_allclose(predict(penguins[200:201])[SHARES], fit.responsibilities[200:201], atol=1e-9)


def test_empty_columns_are_summed_out(fit, penguins, predict):
    scored = predict(penguins.assign(**dict.fromkeys([*NUMBERS, "sex", "year"])))
    islands = [fit.levels["island"].index(island) for island in penguins["island"]]
    joint = fit.weights * fit.params["probabilities"][:, 0, islands].T
    np.testing.assert_allclose(scored[SHARES], joint / joint.sum(axis=1, keepdims=True), atol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(columns="sex"), "the file lacks column 'sex'"),
        (lambda rows: rows.replace("Dream", "Anvers"), "line 32, column 'island': 'Anvers' is a level that"),
        (lambda rows: rows.replace(2008, 2010), "line 52, column 'year': '2010' is a level that"),
        (
            lambda rows: rows.assign(body_mass_g="heavy"),
            "line 2, column 'body_mass_g': 'heavy' is not a number",
        ),
        (lambda rows: rows.rename(columns={"sex": "Sex", "species": "SEX"}), "'SEX', 'Sex' all match"),
    ],
)
def test_rows_that_do_not_suit_the_model_are_refused(fit, penguins, refusal, change, message):
    change(penguins).to_csv("new.csv", index=False)
    assert message in refusal("predict", "model.fit", "new.csv", "--out", "scored.csv")
    assert not Path("scored.csv").exists()


def test_levels_are_the_model_s_even_if_they_look_like_something_else(penguins, predict):
    levels = {
        "gene": ["AA", "Aa", "aa"],
        "region": ["NA", "None", "EU"],
        "rating": ["good", "average", "bad"],
    }
    rows = pd.DataFrame(levels | {"flag": [True, False, True]}).iloc[[0, 1, 1, 2, 2, 2]]
    fit = pc.fit(pc.Mixture(pc.Categorical(), 1), rows)
    fit.save("model.fit")
    np.testing.assert_allclose(predict(rows[:2])["log_density"], fit.log_density(rows[:2]))


def test_k_means_has_labels_and_no_density(penguins, predict):
    rows = penguins.dropna().assign(male=penguins["sex"] == "male")
    fit = pc.fit(pc.KMeans(3), rows[[*NUMBERS, "male"]])
    fit.save("model.fit")
    scored = predict(rows)
    assert scored["label"].tolist() == fit.labels.tolist()
    assert list(scored)[-1] == "entropy"


def test_a_model_of_an_array_takes_columns_in_order(penguins, predict, refusal):
    rows = penguins.dropna().assign(kg=penguins["body_mass_g"] / 1000)
    names = [*NUMBERS, "kg"]
    fit = pc.fit(pc.GMM(3), rows[names].to_numpy())
    fit.save("model.fit")
    assert predict(rows[["species", *names]])["label"].tolist() == fit.labels.tolist()
    assert predict(rows.iloc[:, ::-1], "--columns", ",".join(names))["label"].tolist() == fit.labels.tolist()
    assert "3 columns without names" in refusal("predict", "model.fit", "new.csv")


@pytest.mark.parametrize(
    "model",
    [pc.Mixture(pc.Regression("gaussian"), 2), pc.Mixture(pc.Gaussian(), 2, membership=["sex"])],
    ids=str,
)
def test_covariates_are_taken_by_name(penguins, predict, refusal, model):
    rows = penguins.dropna()
    fit = pc.fit(model, rows["body_mass_g"], covariates=rows[["bill_length_mm", "sex"]])
    fit.save("model.fit")
    scored = predict(rows.assign(sex=rows["sex"].str.upper()))
    np.testing.assert_allclose(scored[["p_0", "p_1"]], fit.responsibilities, atol=1e-9)
    rows.drop(columns="sex").to_csv("new.csv", index=False)
    assert "lacks column 'sex'" in refusal("predict", "model.fit", "new.csv")


def test_an_unnamed_response_is_listed_in_columns(penguins, predict):
    rows = penguins.dropna()
    model, covariates = pc.Mixture(pc.Regression("gaussian"), 2), rows[["bill_length_mm", "sex"]]
    fit = pc.fit(model, rows["body_mass_g"].to_numpy(), covariates=covariates)
    fit.save("model.fit")
    assert predict(rows, "--columns", "body_mass_g")["label"].tolist() == fit.labels.tolist()


class Laplace(pc.Family):
    def prior(self, data):
        return {"centre": dist.Normal(40, 10)}

    def likelihood(self, params):
        return dist.Laplace(params["centre"], 5)


def test_a_custom_family_is_refused(penguins, refusal):
    pc.fit(pc.Mixture(Laplace(), 1), penguins["bill_length_mm"].dropna()).save("model.fit")
    assert "is a custom family" in refusal("predict", "model.fit", "penguins.csv")


def test_files_that_hold_no_usable_model_are_refused(fit, refusal):
    Path("short.fit").write_bytes(Path("model.fit").read_bytes()[:500])
    with zipfile.ZipFile("newer.fit", "w") as archive:
        archive.writestr("fit.json", json.dumps({"format": "probclust fit", "version": 99}))
    causes = {
        "short.fit": "cut short",
        "newer.fit": "upgrade",
        "penguins.csv": "not a saved",
        "no.fit": "No such",
    }
    for file, cause in causes.items():
        assert cause in refusal("predict", file, "penguins.csv")


def test_the_output_cannot_replace_the_model(fit, refusal):
    Path("model.fit").rename("model.csv")
    assert "is an input file" in refusal("predict", "model.csv", "penguins.csv", "--out", "model.csv")
