"""Gaussian mixtures against SciPy, scikit-learn and invariants."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture
from support import CODES, NAMES, blobs, log_density, log_joint, planted, run_python, same_partition

import probclust as pc
from probclust import runtime

UNIT_FREE = ("EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVV", "VVV")
quick_property = settings(max_examples=15, deadline=None, derandomize=True, database=None)


def test_textbook_responsibility():
    # Two groups whose maximum-likelihood fits are exactly N(0, 1) and N(3, 1).
    fit = pc.fit(pc.GMM(2), [-1, 1, 2, 4], pc.EM(tol=0, max_iter=1), init=[0, 0, 1, 1])
    np.testing.assert_allclose(fit.params["mean"].ravel(), [0, 3], atol=1e-12)
    np.testing.assert_allclose(fit.weights, 0.5)
    assert fit.predict_proba([1.0])[0, 0] == pytest.approx(0.818, abs=5e-4)


@pytest.mark.parametrize("code", CODES)
@pytest.mark.sampled(3)
def test_each_model_keeps_its_constraint(code):
    rng = np.random.default_rng(1)
    x = np.vstack([rng.normal(size=(80, 3)) @ rng.normal(size=(3, 3)) * (c + 1) + 30 * c for c in range(3)])
    fit = pc.fit(pc.GMM(3, code), x)
    covariances = fit.params["covariance"]
    volumes = np.linalg.det(covariances) ** (1 / 3)
    shapes = covariances / volumes[:, None, None]
    if code[2] == "I":
        assert not (covariances * (1 - np.eye(3))).any()
    spectra = np.diagonal(shapes, axis1=1, axis2=2) if code[2] == "I" else np.linalg.eigvalsh(shapes)
    assert np.allclose(volumes, volumes[0]) == (code[0] == "E")
    assert np.allclose(spectra, spectra[0]) == (code[1] != "V")
    assert np.allclose(spectra, 1) == (code[1] == "I")
    assert np.allclose(shapes @ shapes[0], shapes[0] @ shapes) == (code[2] != "V")
    np.testing.assert_allclose(fit.log_density(x), log_density(fit, x), rtol=1e-9)
    assert fit.history[-1] == pytest.approx(fit.log_likelihood, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "code"), [*zip(NAMES, ("VVV", "EEE", "VVI", "EEI", "VII", "EII"), strict=True)]
)
def test_names_are_codes(name, code):
    assert pc.fit(pc.GMM(2, name), blobs()).bic == pc.fit(pc.GMM(2, code.lower()), blobs()).bic


@pytest.mark.filterwarnings("ignore:Best performing")
@pytest.mark.parametrize(
    ("covariance", "rows", "d", "dtype"),
    [
        pytest.param("full", 70_001, 3, np.float64, marks=pytest.mark.quick),
        ("full", 70_001, 3, np.float32),
        ("full", 3001, 37, np.float64),
        ("full", 1500, 130, np.float64),
        pytest.param("tied", 20_011, 19, np.float64, marks=pytest.mark.quick),
        ("tied", 20_011, 19, np.float32),
        ("diag", 20_011, 9, np.float32),
        pytest.param("diag", 9001, 40, np.float64, marks=pytest.mark.quick),
        ("spherical", 9001, 40, np.float32),
    ],
)
@pytest.mark.sampled(4)
def test_plain_iterations_are_scikit_learns(covariance, rows, d, dtype):
    x, labels = planted(rows, d, 3, spread=2 / np.sqrt(d))
    x = (x * np.linspace(1, 5, d) + 100).astype(dtype)
    first = pc.fit(pc.GMM(3, covariance), x, pc.EM(tol=0, max_iter=1), init=labels)
    precisions = np.linalg.inv(first.params["covariance"])
    diagonals = np.diagonal(precisions, axis1=1, axis2=2)
    peer = GaussianMixture(
        3,
        covariance_type=covariance,
        tol=0,
        reg_covar=0,
        max_iter=4,
        init_params="random_from_data",
        weights_init=first.weights,
        means_init=first.params["mean"],
        precisions_init={"full": precisions, "tied": precisions[0], "diag": diagonals}.get(
            covariance, diagonals[:, 0]
        ),
    ).fit(x.astype(float))
    fit = pc.fit(pc.GMM(3, covariance), x, pc.EM(tol=0, max_iter=5), init=labels)
    order, tolerance = np.argsort(-peer.weights_), 1e-8 if dtype == np.float64 else 1e-4
    assert (len(fit.history), fit.converged) == (5, False)
    np.testing.assert_allclose(
        fit.responsibilities, peer.predict_proba(x.astype(float))[:, order], atol=tolerance
    )
    np.testing.assert_array_equal(fit.labels, fit.responsibilities.argmax(axis=1))
    assert fit.bic == pytest.approx(peer.bic(x.astype(float)), rel=1e-9)
    assert fit.history[-1] == pytest.approx(fit.log_likelihood, rel=tolerance / 1000)


@pytest.mark.parametrize(("dtype", "sd"), [(np.float32, 1e-3), (np.float64, 1e-8)])
@pytest.mark.parametrize("covariance", ["full", "diag"])
@pytest.mark.sampled(4)
def test_tight_cluster_in_a_large_table(dtype, sd, covariance):
    rng = np.random.default_rng(0)
    tight = rng.normal(0, sd, (30_000, 2)).astype(dtype)
    fit = pc.fit(pc.GMM(2, covariance), np.vstack([rng.normal(500, 1, (50_000, 2)).astype(dtype), tight]))
    assert fit.estimator == "maximum likelihood"
    np.testing.assert_allclose(
        np.diag(fit.params["covariance"][1]), tight.var(axis=0, dtype=float), rtol=1e-4
    )


@pytest.mark.slow
def test_a_rare_far_cluster_survives_screening():
    x = np.vstack([planted(200_000, 3, 2, spread=8)[0], np.random.default_rng(1).normal(60, 1, (15, 3))])
    fit = pc.fit(pc.GMM(3), x)
    assert fit.estimator == "maximum likelihood"
    assert np.flatnonzero(fit.labels == 2).tolist() == list(range(200_000, 200_015))


@pytest.mark.parametrize("spread", [1, 4])
@pytest.mark.slow
def test_default_call_on_a_large_table_reaches_the_planted_maximum(spread):
    x, labels = planted(100_000, 8, 10, spread)
    fit = pc.fit(pc.GMM(10), x)
    assert fit.converged
    assert fit.log_likelihood > pc.fit(pc.GMM(10), x, init=labels).log_likelihood - 0.1


@quick_property
@given(st.sampled_from(CODES), st.integers(0, 10**6), st.floats(-30, 30))
def test_units_order_and_monotony(code, seed, power):
    rng = np.random.default_rng(seed)
    x, labels = planted(150, 3, 3, spread=3, seed=seed)
    scale = 10**power * (10 ** rng.uniform(-4, 4, 3) if code in UNIT_FREE else np.ones(3))
    order = rng.permutation(len(x))
    fit = pc.fit(pc.GMM(3, code), x, init=labels)
    moved = pc.fit(pc.GMM(3, code), ((x + 1000) * scale)[order], init=labels[order])
    assert moved.log_likelihood + len(x) * np.log(scale).sum() == pytest.approx(fit.log_likelihood, abs=1e-5)
    np.testing.assert_allclose(moved.responsibilities, fit.responsibilities[order], atol=1e-3)
    assert np.diff(fit.history).min() > -1e-9
    assert (np.diff(fit.weights) <= 0).all()


def test_row_outputs_follow_from_the_parameters():
    x = planted(400, 2, 3, spread=2)[0]
    fit = pc.fit(pc.GMM(3), x)
    expected = np.exp(log_joint(fit, x) - log_density(fit, x)[:, None])
    entropy = -(expected * np.log(expected)).sum(axis=1)
    np.testing.assert_allclose(fit.responsibilities, expected, atol=1e-10)
    np.testing.assert_allclose(fit.entropy, entropy, atol=1e-9)
    np.testing.assert_allclose(fit.sizes, expected.sum(axis=0))
    assert fit.relative_entropy == pytest.approx(1 - entropy.mean() / np.log(3))
    assert fit.aic == pytest.approx(2 * 17 - 2 * log_density(fit, x).sum())
    assert fit.icl == pytest.approx(fit.bic - 2 * np.log(expected.max(axis=1)).sum())


@pytest.mark.parametrize("covariance", ["full", "diag", "VEV"])
def test_samples_have_the_fitted_moments(covariance):
    fit = pc.fit(pc.GMM(2, covariance), blobs()[60:] @ [[1, 0.8], [0, 3]])
    rows = fit.sample(200_000, seed=1)
    mean = fit.weights @ fit.params["mean"]
    apart = fit.params["mean"] - mean
    spread = np.tensordot(fit.weights, fit.params["covariance"] + apart[:, :, None] * apart[:, None], 1)
    np.testing.assert_allclose(rows.mean(axis=0), mean, atol=0.1)
    np.testing.assert_allclose(np.cov(rows.T), spread, rtol=0.01)
    np.testing.assert_allclose(np.cov(rows[fit.predict(rows) == 0].T), fit.params["covariance"][0], atol=0.15)
    np.testing.assert_array_equal(fit.sample(5, seed=2), fit.sample(5, seed=2))


def test_hard_em_fits_each_cluster_to_its_own_rows():
    x = planted(300, 2, 3, spread=2)[0]
    fit = pc.fit(pc.GMM(3), x, pc.EM(hard=True))
    assert set(fit.responsibilities.ravel()) == {0, 1}
    for cluster in range(3):
        np.testing.assert_allclose(
            fit.params["covariance"][cluster], np.cov(x[fit.labels == cluster].T, bias=True)
        )
    assert fit.log_likelihood == pytest.approx(log_density(fit, x).sum())


def test_every_kind_of_init_gives_one_run():
    x, labels = planted(300, 2, 3)
    first = pc.fit(pc.GMM(3), x, init=labels)
    names = np.array(["c", "a", "b"])[labels]
    for init in (names, labels + 1, np.eye(3)[labels], first, first.params["mean"], pc.fit(pc.KMeans(3), x)):
        fit = pc.fit(pc.GMM(3), x, init=init)
        assert fit.starts == 1
        assert fit.log_likelihood == pytest.approx(first.log_likelihood, abs=1e-5)
        assert same_partition(fit.labels, first.labels)


def test_an_unfinished_run_says_so():
    fit = pc.fit(pc.GMM(4), planted(300, 2, 2, spread=1)[0], pc.EM(max_iter=3))
    assert (fit.converged, len(fit.history)) == (False, 3)
    assert "NOT converged" in fit.summary()


@pytest.mark.parametrize("code", CODES)
@pytest.mark.sampled(2)
def test_the_fallback_is_finite_under_every_model(code):
    fit = pc.fit(pc.GMM(3, code), np.repeat([[0.0, 0.0], [1.0, 3.0], [4.0, 1.0]], 10, axis=0))
    assert fit.estimator == "MAP"
    assert np.linalg.eigvalsh(fit.params["covariance"]).min() > 0
    assert np.isfinite(fit.log_likelihood)


@pytest.mark.quick
@pytest.mark.slow
def test_many_large_matrices_do_not_hang():
    printed = run_python(
        """
        import numpy as np, probclust as pc
        x = np.random.default_rng(0).normal(size=(2700, 64))
        engine, start = pc.EM(tol=0, max_iter=5), np.arange(2700) % 9
        fits = [pc.fit(pc.GMM(9, code), x, engine, init=start) for code in ("VVV", "EEV")]
        print([len(fit.history) for fit in fits])
        """,
        timeout=120,
    )
    assert printed.strip() == "[5, 5]"


def test_a_large_sample_repeats_no_noise_and_is_the_same_on_one_core(monkeypatch):
    fit = pc.fit(pc.GMM(1), np.random.default_rng(0).normal(size=(200, 2)) @ [[1, 2], [0, 1]])
    rows = fit.sample(200_000, seed=3)
    assert len(np.unique(rows[:, 0])) == len(rows)
    np.testing.assert_allclose(np.cov(rows.T), fit.params["covariance"][0], rtol=0.02)
    monkeypatch.setattr(runtime, "CORES", 1)
    assert np.array_equal(fit.sample(200_000, seed=3), rows)
