"""Agreement with R's mclust."""

import numpy as np
import pytest
from support import CODES, dataset, measurements, reference_json

import probclust as pc

LABELLED = {"iris": "Species", "diabetes": "class", "crabs": "group"}


def mclust(name):
    return reference_json("gaussian/mclust.json")["datasets"][name]


def code_of(model):
    return {"E": "EII", "V": "VII"}.get(model, model)


def start_labels(name):
    if name == "galaxies":
        return np.digitize(dataset(name)["velocity"], [12, 30])
    return dataset(name)[LABELLED[name]]


@pytest.mark.parametrize(
    ("name", "model"),
    [("galaxies", "E"), ("galaxies", "V")]
    + [
        pytest.param(name, code, marks=[pytest.mark.quick] * (name == "iris"))
        for name in LABELLED
        for code in CODES
    ],
)
def test_from_the_reference_labels(name, model):
    expected = mclust(name)["from_labels"]["models"][model]
    labels = start_labels(name)
    fit = pc.fit(pc.GMM(len(set(labels)), code_of(model)), measurements(name), init=labels)
    assert fit.n_parameters == expected["df"]
    assert fit.log_likelihood == pytest.approx(
        expected["loglik_polished" if model == "VVE" else "loglik"], abs=1e-4
    )
    assert fit.converged
    assert np.diff(fit.history).min() > -1e-9
    if model != "VVE":
        order = np.argsort(expected["weights"])[::-1]
        assert fit.bic == pytest.approx(-expected["bic"], abs=1e-3)
        assert fit.icl == pytest.approx(-expected["icl"], abs=0.1)
        np.testing.assert_allclose(fit.params["mean"], np.array(expected["means"])[order], rtol=2e-3)
        first_step = pc.fit(fit.model, measurements(name), pc.EM(tol=0, max_iter=1), init=labels)
        assert first_step.log_likelihood == pytest.approx(expected["loglik_after_first_m_step"], abs=1e-3)


@pytest.mark.slow
def test_defaults_reach_mclust_on_its_grid():
    reached = []
    for name in ("faithful", "iris", "diabetes", "crabs", "galaxies"):
        fits = pc.select(pc.GMM, measurements(name), k=range(1, 6), covariance="all").fits
        for expected in mclust(name)["fits"]:
            if expected["loglik"] is not None:
                fit = fits[expected["K"], code_of(expected["model"])]
                assert fit.n_parameters == expected["df"]
                reached.append(not fit.collapse and fit.log_likelihood >= expected["loglik"] - 1e-3)
    assert len(reached) > 280
    assert np.mean(reached) >= 0.97  # even with mclust's collapsed fits counted against us
