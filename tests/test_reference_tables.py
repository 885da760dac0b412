"""Latent classes, regressions and gaps, against StepMix, poLCA, flexmix, mixtools and R's norm."""

import numpy as np
import pandas as pd
import pytest
from support import dataset, reference_file, reference_json

import probclust as pc


@pytest.mark.parametrize("name", ["carcinoma", "values", "gss82"])
def test_latent_classes(name):
    reference = reference_json("latent_class/latent_class.json")["datasets"][name]
    frame = pd.read_csv(reference_file(f"latent_class/{name}.csv"))
    for expected in reference["fits"]:
        for seed in range(3):
            fit = pc.fit(pc.Mixture(pc.Auto(), expected["K"]), frame, seed=seed)
            assert fit.log_likelihood > expected["loglik"] - 1e-2
            assert fit.n_parameters == expected["df"]
    two, expected = pc.fit(pc.Mixture(pc.Categorical(), 2), frame), reference["fits"][1]
    order = np.argsort(expected["weights"])[::-1]
    for item, column in enumerate(frame):
        chances = np.array(expected["probabilities"][column])[order]
        assert two.params["probabilities"][:, item, : chances.shape[1]] == pytest.approx(chances, abs=1e-3)
    assert (
        pc.select(lambda k: pc.Mixture(pc.Auto(), k), frame, k=range(1, 5)).best.k
        == reference["best_K_by_bic"]
    )


def regression_problem(name):
    frame = pd.read_csv(reference_file(f"regression/{name.partition('_')[0]}.csv"))
    if name.startswith("betablocker"):
        by_centre = name.endswith("center")
        options = {"covariates": frame[["Total", "Treatment"][: 1 + by_centre]]} | {
            "groups": frame["Center"] if by_centre else None
        }
        return pc.Regression("binomial", trials="Total"), frame["Deaths"], options
    kind, response, predictors = {
        "npreg_gaussian": ("gaussian", "yn", ["x", "square"]),
        "npreg_poisson": ("poisson", "yp", ["x"]),
        "tonedata": ("gaussian", "tuned", ["stretchratio"]),
        "co2data": ("gaussian", "CO2", ["GNP"]),
    }[name]
    return (
        pc.Regression(kind),
        frame[response],
        {"covariates": frame.assign(square=frame.iloc[:, 0] ** 2)[predictors]},
    )


def test_regressions():
    for expected in reference_json("regression/regression.json")["fits"]:
        family, response, options = regression_problem(expected["id"])
        fit = pc.fit(pc.Mixture(family, expected["K"]), response, **options)
        target = expected.get("most_frequent_optimum", expected)
        assert fit.log_likelihood > target["loglik"] - 1e-2, expected["id"]
        assert fit.n_parameters == expected["df"]
        if abs(fit.log_likelihood - target["loglik"]) < 1e-3:
            coef = np.array(target["coef"])[np.argsort(target["weights"])[::-1]]
            assert fit.params["coef"] == pytest.approx(coef, rel=1e-2, abs=2e-3)


def test_a_shared_treatment_slope():
    family, deaths, options = regression_problem("betablocker_by_center")
    fit = pc.fit(pc.Mixture(family, 3, shared=["coef.Treatment"]), deaths, **options)
    assert fit.log_likelihood == pytest.approx(-159.3605, abs=1e-3)
    assert fit.n_parameters == 6 and fit.n == 22
    assert fit.params["coef"][:, 1] == pytest.approx(-0.258, abs=5e-4)
    slope = fit.intervals(replicates=40).query("element == 'Treatment=Treated'")
    assert (
        slope["sd"].nunique() == 1 and 0.03 < slope["sd"].iloc[0] < 0.09
    )  # flexmix's standard error is 0.050


def test_hard_case_05_a_tight_regression_line():
    best = next(
        one for one in reference_json("regression/regression.json")["fits"] if one["id"] == "tonedata"
    )
    family, response, options = regression_problem("tonedata")
    lines = np.array(best["coef"]) @ np.vstack([np.ones(150), options["covariates"].to_numpy().T])
    odds = (
        np.exp(-0.5 * ((response.to_numpy() - lines).T / best["sigma"]) ** 2)
        / best["sigma"]
        * best["weights"]
    )
    fit = pc.fit(pc.Mixture(family, 2), response, init=odds / odds.sum(axis=1, keepdims=True), **options)
    assert fit.estimator == "maximum likelihood"
    assert fit.log_likelihood == pytest.approx(145.417, abs=1e-3)
    assert fit.params["sigma"].min() == pytest.approx(0.0045, abs=1e-4)


def test_full_information_maximum_likelihood():
    expected = reference_json("missing/airquality.json")
    fit = pc.fit(pc.GMM(1), dataset("airquality")[expected["columns"]])
    assert fit.log_likelihood == pytest.approx(expected["loglik"], abs=1e-5)
    assert fit.n_parameters == expected["df"]
    assert fit.params["mean"][0] == pytest.approx(expected["mean"], rel=1e-5)
    assert fit.params["covariance"][0] == pytest.approx(np.array(expected["covariance"]), rel=1e-3)
