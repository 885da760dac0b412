"""`fit.update`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from support import from_gallery

import probclust as pc

CENTRES = np.array([[0.0, 0], [20, 0], [0, 20]])


def batch(number, centres=CENTRES):
    rng = np.random.default_rng(number)
    return centres[rng.choice(3, 300, p=[0.5, 0.3, 0.2])] + rng.normal(size=(300, 2))


def distance(found, true, metric="euclidean"):
    costs = cdist(found, true, metric)
    return costs[linear_sum_assignment(costs)].max()


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (pc.KMeans(3), None),
        (pc.GMM(3), None),
        (pc.Mixture(pc.Gaussian("diag", prior_mean=0, prior_scale=1, prior_strength=0.01), 3), pc.VI()),
    ],
    ids=["k-means", "EM", "VI"],
)
@pytest.mark.parametrize("memory", [{}, {"window": 2}, {"forgetting": 0.5}], ids=str)
def test_where_labels_are_certain_updates_equal_a_weighted_fit(model, engine, memory):
    first = fit = pc.fit(model, batch(0), engine)
    before = first.params["mean"].copy()
    for number in (1, 2, 3):
        fit = fit.update(batch(number), **memory)
    counts = [0, 0, 1, 1] if "window" in memory else memory.get("forgetting", 1) ** np.arange(3, -1, -1)
    expected = pc.fit(
        model, np.vstack([batch(number) for number in range(4)]), engine, frequencies=np.repeat(counts, 300)
    )
    assert_allclose(fit.sizes, expected.sizes)
    for name, values in expected.params.items():
        assert_allclose(fit.params[name], values, atol=1e-8)
    assert (fit.labels == expected.labels[-300:]).all()
    assert (first.params["mean"] == before).all()
    assert "300 observations" in fit.summary()


@pytest.mark.parametrize("model", [pc.KMeans(3), pc.GMM(3)], ids=str)
def test_forgetting_follows_a_drift_that_remembering_loses(model):
    fits = dict.fromkeys([(1, None), (0.5, None), (1, 3)], pc.fit(model, batch(0)))
    for number in range(1, 61):
        rows = batch(number, centres := CENTRES + number * np.array([0.25, 0.2]))
        fits = {key: fit.update(rows, forgetting=key[0], window=key[1]) for key, fit in fits.items()}
    lost, *followed = (np.abs(fit.params["mean"] - centres).max() for fit in fits.values())
    assert lost > 5
    assert max(followed) < 0.5


@pytest.mark.parametrize("model", [pc.KMeans(3), pc.GMM(3), pc.GMM(3, "tied_diag")], ids=str)
@pytest.mark.sampled(2)
def test_a_loaded_fit_goes_on_as_the_saved_one_would(model, tmp_path):
    fit = pc.fit(model, batch(0, CENTRES / 6)).update(batch(1, CENTRES / 6))
    fit.save(tmp_path / "fit")
    loaded, kept = (own.update(batch(2, CENTRES / 6)) for own in (pc.load(tmp_path / "fit"), fit))
    assert_allclose(loaded.sizes, kept.sizes)
    for name, values in kept.params.items():
        assert_allclose(loaded.params[name], values, atol=1e-9)


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (pc.GMM(3), None),
        (pc.KMeans(3), None),
        (pc.GMM(3), pc.VI()),
        (pc.Mixture(pc.Gaussian("diag"), 3, shared=["covariance"]), pc.EM(restarts=2)),
    ],
    ids=["EM", "k-means", "VI", "gradients"],
)
@pytest.mark.sampled(3)
def test_a_cluster_that_vanishes_keeps_its_number_and_takes_its_rows_again(model, engine):
    first = pc.fit(model, batch(0), engine)
    for memory in {"forgetting": 1e-20}, {"window": 2}:
        fit = first
        for number in range(1, 20):
            fit = fit.update(batch(number, CENTRES[[0, 1, 1]]), **memory)
        assert 0 < fit.sizes[2] < 4
        assert_allclose(fit.params["mean"], CENTRES, atol=0.5)
        assert (fit.update(batch(0), **memory).labels == first.labels).all()


def test_a_family_without_closed_forms_is_updated_by_gradients():
    rng = np.random.default_rng(0)
    x = rng.poisson(rng.choice([4, 15], 6300, p=[0.6, 0.4])) * (rng.random(6300) > 0.2)
    model = pc.Mixture(from_gallery("models", "zero_inflated").ZeroInflated(), 2, shared=["gate"])
    first = fit = pc.fit(model, x[:300])
    for rows in np.split(x[300:], 20):
        fit = fit.update(rows)
    best = pc.fit(model, x, init=first).log_likelihood
    assert best - fit.log_density(x).sum() < min(1, (best - first.log_density(x).sum()) / 10)


@pytest.mark.parametrize("engine", [None, pc.VI()], ids=["BP", "VI"])
@pytest.mark.sampled(2)
def test_online_lda_nears_the_fit_to_all_documents(engine, tmp_path):
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(200, 0.1), 4)
    x = rng.multinomial(40, rng.dirichlet(np.full(4, 0.2), 1600) @ topics)
    first = fit = pc.fit(pc.LDA(4), x[:100], engine)
    for rows in np.split(x[100:], 15):
        fit = fit.update(rows)
    errors = [distance(own.params["topics"], topics, "cosine") for own in (first, fit)]
    assert errors[1] < errors[0] / 4
    fit.save(tmp_path / "fit")
    loaded, kept = (own.update(x[:100], forgetting=0.9) for own in (pc.load(tmp_path / "fit"), fit))
    assert_allclose(loaded.params["topics"], kept.params["topics"], atol=1e-9)
    assert "100 documents" in kept.summary()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.update(batch(1), forgetting=2), "at most 1"),
        (lambda fit: fit.update(batch(1)[:, :1]), "fitted on 2 columns"),
        (lambda fit: fit.update(batch(1)[:0]), "no row"),
        (lambda fit: fit.update(np.zeros((40, 2)), window=1), "too few rows"),
        (lambda fit: fit.update(batch(1)).intervals(), "only the latest batch"),
        (lambda fit: pc.fit(pc.classical.DBSCAN(), batch(0)).update(batch(1)), "update is for"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(pc.InputError, match=message):
        call(pc.fit(pc.GMM(3), batch(0)))
