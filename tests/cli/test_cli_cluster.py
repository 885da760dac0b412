import re
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probclust as pc
from probclust.cli import main

MANUAL = Path(__file__).parents[2] / "docs" / "command-line.md"
MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
QUICK = ["--columns", ",".join(MEASUREMENTS), "--k", "1-3", "--covariance", "full"]
MIXED = ["--k", "3", "--covariance", "full"]


@pytest.fixture
def cluster(run):
    return partial(run, "cluster")


def test_every_row_comes_back_with_its_cluster(penguins, cluster):
    report = cluster("penguins.csv", *QUICK, "--json", "--out", "out.csv")
    assert (report["rows"], report["columns"], report["best"]["k"]) == (344, MEASUREMENTS, 3)
    assert report["table"][0]["bic"] == pytest.approx(report["best"]["bic"])
    out = pd.read_csv("out.csv")
    assert list(out) == [*penguins, "label", "p_0", "p_1", "p_2", "entropy"]
    pd.testing.assert_frame_equal(out[penguins.columns], penguins)
    assert pd.crosstab(out["label"], out["species"]).max(axis=1).sum() > 330
    unmeasured = out.loc[out["body_mass_g"].isna(), ["p_0", "p_1", "p_2"]]
    np.testing.assert_allclose(unmeasured, [report["best"]["weights"]] * 2)


def test_formats_give_one_result(penguins, cluster):
    files = ["penguins.csv", "pinguine.csv", "penguins.parquet"]
    first, *others = (cluster(file, *MIXED, "--json")["best"] for file in files)
    assert others == [first, first]


def test_the_text_says_how_each_column_was_treated(penguins, cluster):
    penguins.assign(site="Palmer", seen="15 Jan 2008").to_csv("indexed.csv")
    printed = cluster("indexed.csv", *MIXED)
    assert "Read 344 rows from indexed.csv." in printed
    assert f"Numeric: {', '.join(MEASUREMENTS)}\n" in printed
    assert "Categorical: species (3 levels), island (3 levels), sex (2 levels), year (3 levels)\n" in printed
    assert "(or pass --numeric): year." in printed
    for line in ["column 1 (an unnamed index)", "site (constant)", "seen (dates)"]:
        assert f"Not used: {line}" in printed


def test_a_mixed_file_gives_the_library_s_fit(penguins, cluster):
    report = cluster("penguins.csv", *MIXED, "--json", "--save", "best.fit")
    fit = pc.fit(pc.Mixture(pc.Auto(), 3), penguins)
    assert report["best"]["bic"] == pytest.approx(fit.bic) == pc.load(report["saved"]).bic
    assert report["levels"] == fit.levels
    assert report["families"] == dict.fromkeys(penguins, "Categorical") | dict.fromkeys(
        MEASUREMENTS, "Gaussian"
    )


def test_an_untidy_file_gives_the_clean_one_s_result(penguins, cluster):
    clean = penguins.assign(heavy=penguins["body_mass_g"] > 4000)
    clean.to_parquet("clean.parquet")
    untidy = clean.assign(sex=clean["sex"].fillna("n/a"), heavy=np.where(clean["heavy"], "TRUE", "false "))
    untidy.loc[::3, "species"] = " " + untidy["species"].str.upper()
    untidy.loc[::5, "island"] = untidy["island"].str.lower() + "\u00a0"
    untidy.to_csv("untidy.csv", index=False)
    first, second = (cluster(file, *MIXED, "--json") for file in ["clean.parquet", "untidy.csv"])
    assert (second["best"], second["levels"]) == (first["best"], first["levels"])


@pytest.mark.parametrize(
    ("columns", "covariance", "tried"),
    [
        ("species,sex", "all", [None]),
        ("species,body_mass_g", "all", ["EII", "VII"]),
        ("body_mass_g,body_mass_kg", "full,diag,tied", ["full", "tied"]),
        ("body_mass_g,bill_depth_mm", "full,VVV,diag", ["full", "diag"]),
    ],
)
@pytest.mark.sampled(3)
def test_only_distinct_covariances_are_fitted(penguins, cluster, columns, covariance, tried):
    penguins.assign(body_mass_kg=penguins["body_mass_g"] / 1000).to_csv("more.csv", index=False)
    report = cluster("more.csv", "--columns", columns, "--k", "1", "--covariance", covariance, "--json")
    assert sorted((row["covariance"] for row in report["table"]), key=tried.index) == tried
    assert report["best"]["covariance"] == report["table"][0]["covariance"]


def test_named_columns_are_used_and_kinds_can_be_given(penguins, cluster):
    rows = penguins.dropna().assign(id=range(333), site_id=[4, 5, 6] * 111, tag_id=["a", "b", "c"] * 111)
    rows.to_csv("ids.csv", index=False)
    columns = "id,site_id,tag_id,year,flipper_length_mm,body_mass_g"
    kinds = ["--numeric", "year", "--categorical", "flipper_length_mm"]
    report = cluster("ids.csv", "--columns", columns, *kinds, "--k", "1", "--covariance", "full", "--json")
    assert list(report["levels"]) == ["site_id", "tag_id", "flipper_length_mm"]
    joint = np.cov(rows[["id", "year", "body_mass_g"]].T, bias=True)
    np.testing.assert_allclose(report["best"]["params"]["covariance"][0], joint, rtol=1e-5)


@pytest.mark.parametrize("by", ["aic", "icl", "cv"])
def test_the_ranking_is_by_the_score_asked_for(penguins, cluster, by):
    report = cluster("penguins.csv", *QUICK, "--by", by, "--json")
    expected = pc.select(pc.GMM, penguins[MEASUREMENTS], k=[1, 2, 3], by=by).table
    assert (report["by"], report["report"]) == (by, None)
    np.testing.assert_allclose(pd.DataFrame(report["table"])[["k", by]], expected[["k", by]], rtol=1e-4)


def test_weights_weigh_the_rows_and_are_not_clustered(penguins, cluster):
    rows = penguins.dropna()[["sex", "body_mass_g"]].assign(w=np.linspace(0, 3, 333))
    rows.to_csv("survey.csv", index=False)
    report = cluster("survey.csv", "--weights", "w", "--k", "1", "--covariance", "full", "--json")
    assert report["not_used"] == {"w": "the sampling weights"}
    assert report["best"]["params"]["mean"] == [
        [pytest.approx(np.average(rows["body_mass_g"], weights=rows["w"]))]
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--columns", "sex", "--covariance", "round"], "round"),
        (["--columns", "species", "--skip", "100-400"], "'species' (constant)"),
        (["--save", "penguins.csv"], "is an input file"),
        (["--out", "a.csv", "--save", "./a.csv"], "is also the file of --out"),
        (["--save", "absent/best.fit", "--k", "400"], "cannot write absent"),
        (["--report", "absent/page.html", "--k", "400"], "cannot write absent"),
        (["--report", "page.pdf"], "must end in .html"),
        (["--save", "a.html", "--report", "a.html"], "is also the file of --save"),
        (["--by", "loo"], "--by"),
    ],
)
def test_what_cannot_work_is_refused(penguins, refusal, arguments, message):
    assert message in refusal("cluster", "penguins.csv", *arguments)


@pytest.mark.parametrize("failing", ["out.csv", "best.fit"])
def test_one_output_s_failure_leaves_both_as_they_were(penguins, refusal, monkeypatch, failing):
    def fill_the_disk(self, path):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    target = "probclust.cli.writing.RowsFile.write" if failing == "out.csv" else "probclust.Fit.save"
    monkeypatch.setattr(target, fill_the_disk)
    files = [Path("out.csv"), Path("best.fit")]
    for file in files:
        file.write_text("old")
    message = refusal("cluster", "penguins.csv", *MIXED, "--out", "out.csv", "--save", "best.fit")
    assert f"cannot write {failing}: No space left" in message
    assert [file.read_text() for file in files] == ["old", "old"]


def test_an_output_can_be_clustered_again(penguins, cluster):
    penguins[MEASUREMENTS].to_csv("bare.csv", index=False)
    cluster("bare.csv", *QUICK, "--out", "once.csv")
    report = cluster("once.csv", "--k", "2", "--covariance", "full", "--json", "--out", "twice.csv")
    assert (report["rows"], report["columns"]) == (344, MEASUREMENTS)
    assert list(pd.read_csv("twice.csv"))[-5:] == ["entropy", "label_2", "p_0_2", "p_1_2", "entropy_2"]


@pytest.mark.parametrize(
    ("first_mass", "arguments", "message"),
    [(np.inf, [], "line 2"), (3750, ["--covariance", "round"], "round"), (3750, ["--k", "400"], "--k")],
)
def test_a_failed_fit_leaves_the_output_untouched(penguins, capsys, first_mass, arguments, message):
    penguins.loc[0, "body_mass_g"] = first_mass
    penguins.to_csv("edited.csv", index=False)
    Path("out.csv").write_text("old")
    assert main(["cluster", "edited.csv", *QUICK, "--out", "out.csv", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert Path("out.csv").read_text() == "old"


def manual_examples():
    blocks = re.findall(r"```sh\n(.*?)```", MANUAL.read_text(encoding="utf-8"), flags=re.DOTALL)
    return "".join(blocks).replace("\\\n", "").splitlines()


def test_the_manual_s_examples_run_in_order(penguins, run):
    commands = [shlex.split(line) for line in manual_examples() if not re.search(" (topics|blocks) ", line)]
    assert {tuple(command[:2]) for command in commands} == {
        ("probclust", "cluster"),
        ("probclust", "predict"),
    }
    for command in commands:
        assert "344" in str(run(*command[1:]))
