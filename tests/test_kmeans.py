"""k-means against textbook values and a plain Lloyd's algorithm."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from support import blobs, dataset, measurements, planted, same_partition

import probclust as pc
from probclust.geometry.nearest import rank_scores


def lloyd(x, labels, k, iterations, weights):
    x = x.astype(float)
    for _ in range(iterations):
        centres = np.array(
            [np.average(x[labels == c], axis=0, weights=weights[labels == c]) for c in range(k)]
        )
        distances = cdist(x, centres, "sqeuclidean")
        labels = distances.argmin(axis=1)
    return labels, distances.min(axis=1) @ weights


@pytest.mark.quick
def test_textbook_example():
    fit = pc.fit(pc.KMeans(2), [1, 2, 4, 7, 9, 10], init=[1, 4])
    np.testing.assert_allclose(fit.params["mean"].ravel(), [2.333, 8.667], atol=5e-4)
    assert fit.inertia == pytest.approx(9.333, abs=5e-4)
    assert fit.history[0] > fit.history[-1]


def test_standardised_wine():
    wine = measurements("wine")
    fit = pc.fit(pc.KMeans(3), (wine - wine.mean()) / wine.std())
    assert adjusted_rand_score(dataset("wine")["class"], fit.labels) == pytest.approx(0.8975, abs=5e-5)


def test_gaussian_responsibilities_tend_to_the_labels_as_the_variance_vanishes():
    x = planted(300, 2, 3, spread=1.5)[0]
    means = pc.fit(pc.KMeans(3), x)
    square, gaps = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]), []
    for sd in (1, 0.3, 0.1, 0.01, 0.001):
        # Rows from which one M-step makes the k-means centres, equal weights and this variance.
        corners = (means.params["mean"][:, None] + sd * square).reshape(-1, 2)
        mixture = pc.fit(
            pc.GMM(3, "tied_spherical"), corners, pc.EM(tol=0, max_iter=1), init=np.arange(12) // 4
        )
        order = mixture.predict(means.params["mean"])
        gaps.append(np.abs(mixture.predict_proba(x)[:, order] - means.responsibilities).mean())
    assert gaps[0] > 0.05
    assert (np.diff(gaps[:4]) < 0).all()
    assert gaps[-1] < 1e-12


@pytest.mark.parametrize(
    ("rows", "d", "k", "dtype", "weighted"),
    [
        (500, 3, 5, np.float64, True),
        pytest.param(60_001, 12, 20, np.float64, False, marks=pytest.mark.quick),
        (60_001, 12, 20, np.float64, True),
        (40_003, 33, 9, np.float32, False),
        (150_001, 2, 6, np.float32, False),
    ],
)
@pytest.mark.sampled(3)
def test_iterations_are_lloyds(rows, d, k, dtype, weighted):
    rng = np.random.default_rng(2)
    x = planted(rows, d, k, spread=1.5)[0].astype(dtype) + 50
    start, counts = cdist(x, x[:k]).argmin(axis=1), rng.uniform(0.5, 3, rows) if weighted else np.ones(rows)
    fit = pc.fit(
        pc.KMeans(k), x, pc.EM(tol=0, max_iter=15), init=start, frequencies=counts if weighted else None
    )
    labels, inertia = lloyd(x, start, k, 15, counts)
    assert fit.inertia == pytest.approx(inertia, rel=1e-10 if dtype == np.float64 else 1e-5)
    assert adjusted_rand_score(labels, fit.labels) >= (1 if dtype == np.float64 else 0.999)
    np.testing.assert_array_equal(fit.labels, cdist(x, fit.params["mean"]).argmin(axis=1))
    np.testing.assert_array_equal(fit.labels, fit.predict(x))
    assert (np.diff(fit.sizes) <= 0).all()


@pytest.mark.parametrize("rows", [100, 100_000])
def test_empty_clusters_are_seeded_again(rows):
    x = np.repeat(np.eye(8)[:4] * 10, rows // 4, axis=0) + np.random.default_rng(0).normal(0, 0.1, (rows, 8))
    # Cluster 1 starts between the two groups that 0 and 2 then take from it.
    start = np.repeat([0, 2, 3, 3], rows // 4)
    start[[0, rows // 4]] = 1
    fit = pc.fit(pc.KMeans(4), x, init=start)
    assert same_partition(fit.labels, np.arange(rows) // (rows // 4))


def test_as_many_clusters_as_distinct_rows():
    x = np.zeros((50_000, 2))
    x[[7, 30_001, 49_999]] = [[0, 1e-3], [5, 5], [5, 5.001]]
    fit = pc.fit(pc.KMeans(4), x)
    assert fit.inertia == pytest.approx(0, abs=1e-20)
    assert fit.sizes.tolist() == [49_997, 1, 1, 1]


@pytest.mark.parametrize(("rows", "dtype"), [(400, np.float64), (120_000, np.float64), (120_000, np.float32)])
@pytest.mark.sampled(3)
def test_near_clusters_far_from_the_centre(rows, dtype):
    truth = np.arange(rows) % 5
    far = 1e8 if dtype == np.float64 else 1e4
    centres = np.array([[0, 0], [0, 9], [9, 0], [far, far], [far, far + 9]])
    x = (centres[truth] + np.random.default_rng(0).normal(0, 0.5, (rows, 2))).astype(dtype)
    fit = pc.fit(pc.KMeans(5), x)
    assert same_partition(fit.labels, truth)
    assert fit.inertia == pytest.approx(lloyd(x, truth, 5, 1, np.ones(rows))[1], rel=1e-7)


def test_restarts_find_many_clusters():
    x, truth = planted(3000, 6, 40, spread=6)
    assert pc.fit(pc.KMeans(40), x).inertia <= lloyd(x, truth, 40, 5, np.ones(3000))[1] * (1 + 1e-9)


def test_it_has_no_likelihood():
    fit = pc.fit(pc.KMeans(2), blobs())
    for member in ("bic", "aic", "icl", "log_likelihood"):
        assert not hasattr(fit, member)
    with pytest.raises(pc.InputError, match="no likelihood"):
        fit.log_density(blobs())
    assert "inertia" in repr(fit)
    assert fit.weights.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("count", [1, 7, 300])
def test_the_best_of_tied_scores_is_the_first(count):
    scores = np.random.default_rng(count).integers(-3, 3, (count, 50)).astype(np.float32)
    assert_array_equal(rank_scores(scores)[:2], (scores.argmax(axis=0), scores.max(axis=0)))
    position, _, second = jax.jit(partial(rank_scores, second=True))(scores)
    assert_array_equal(scores[position, np.arange(50)], scores.max(axis=0))
    assert_array_equal(second, np.sort(np.pad(scores, [(1, 0), (0, 0)], constant_values=-np.inf), axis=0)[-2])


@pytest.mark.parametrize("apart", [3, 1e9])
def test_new_rows_go_to_the_nearest_centre_however_remote_a_pair_of_them_is(apart):
    rng, centres = np.random.default_rng(0), np.array([[0, 0], [1, 0], [2, 2], [apart, 0], [apart, 1]])
    fit = pc.fit(pc.KMeans(5), centres.repeat(9, axis=0), init=np.arange(5).repeat(9))
    new = centres[rng.integers(5, size=9000)] + rng.normal(size=(9000, 2))
    assert_array_equal(
        fit.predict(new), ((new[:, None] - fit.params["mean"]) ** 2).sum(axis=2).argmin(axis=1)
    )
