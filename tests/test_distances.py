"""Distances, and the preparation of columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster, datasets, decomposition, preprocessing
from sklearn.metrics.pairwise import nan_euclidean_distances
from support import blobs, customers, flower, planted, reference_file, same_partition

import probclust as pc

NUMERIC = [
    "euclidean",
    "sqeuclidean",
    "cityblock",
    "chebyshev",
    "cosine",
    "correlation",
    "mahalanobis",
    "minkowski",
]


@pytest.mark.parametrize("name", [*NUMERIC, "hamming", "jaccard"])
@pytest.mark.parametrize(("rows", "columns"), [(40, 3), (1100, 19)])
def test_distances_are_scipys(name, rows, columns):
    x = (
        planted(rows, columns, 3)[0]
        if name in NUMERIC
        else np.random.default_rng(0).random((rows, columns)) < 0.4
    )
    given = {"minkowski": {"p": 3}, "mahalanobis": {"VI": np.linalg.inv(np.cov(x.T))}}.get(name, {})
    metric, expected = pc.Distance(name, p=given.get("p")), cdist(x, x, name, **given)
    assert_allclose(pc.distances(x, metric=metric), expected, rtol=1e-9, atol=1e-14)
    assert_allclose(pc.distances(x, x[:7], metric=metric), expected[:, :7], rtol=1e-9, atol=1e-14)


def test_tight_far_clusters_keep_their_digits():
    x = planted(1100, 19, 3, spread=1e8)[0]
    assert_allclose(pc.distances(x), cdist(x, x), rtol=1e-10)
    assert_array_equal(pc.fit(pc.classical.DBSCAN(4.5, 20), x).core, (cdist(x, x) <= 4.5).sum(axis=1) >= 20)


@pytest.mark.parametrize("rows", [30, 1100])
def test_gaps_are_rescaled_for(rows):
    x = planted(rows, 3, 2)[0]
    x[:, 1:][np.random.default_rng(0).random((rows, 2)) < 0.3] = np.nan
    x[:2] = [[1, np.nan, np.nan], [np.nan, 2, 3]]
    assert_allclose(pc.distances(x, metric="nan_euclidean"), nan_euclidean_distances(x), atol=1e-6)
    assert pc.fit(pc.classical.KMedoids(2, metric="nan_euclidean"), x).total_distance > 0


def test_gower_is_daisys():
    expected = np.loadtxt(reference_file("medoids/flower_gower.csv"), delimiter=",")
    assert_allclose(pc.distances(flower(), metric="gower"), expected, atol=1e-14)


def test_gower_by_hand():
    size = pd.Categorical(["S", "M", "XL"], ["S", "M", "L", "XL"], ordered=True)
    frame = pd.DataFrame(
        {"age": [20, 30, np.nan], "size": size, "town": ["a", "b", "a"], "ill": [False, False, True]}
    )
    metric = pc.Distance("gower", weights={"age": 2}, asymmetric=["ill"])
    assert_allclose(pc.distances(frame, metric=metric)[0], [0, (2 + 1 / 3 + 1) / 4, (1 + 0 + 1) / 3])


def test_gower_sets_identifiers_aside_and_survives_saving(tmp_path):
    frame, _ = customers(300)
    fit = pc.fit(pc.classical.KMedoids(2, metric="gower"), frame)
    assert set(fit.set_aside) == {"customer_id", "email", "joined", "last_seen", "comment"}
    distances = pc.distances(frame.drop(columns=list(fit.set_aside)), metric="gower")
    assert fit.total_distance == pytest.approx(distances[fit.medoids].min(axis=0).sum())
    fit.save(tmp_path / "fit")
    assert_array_equal(pc.load(tmp_path / "fit").predict(frame.iloc[:, ::-1]), fit.labels)


@pytest.mark.parametrize(
    ("scale", "peer"),
    [
        ("standard", preprocessing.StandardScaler),
        ("robust", preprocessing.RobustScaler),
        ("minmax", preprocessing.MinMaxScaler),
    ],
)
def test_scales_are_scikit_learns(scale, peer):
    x, counts = np.column_stack([blobs() * [1, 1e4], np.full(300, 0.1)]), np.arange(300) % 3
    learnt = pc.fit(pc.classical.KMedoids(2, restarts=1), x, prepare=scale, frequencies=counts).preparation
    assert_allclose(learnt.apply(x), peer().fit(np.repeat(x, counts, axis=0)).transform(x), atol=1e-9)
    assert_allclose(learnt.invert(learnt.apply(x)), x, atol=1e-9)


@pytest.mark.parametrize("components", [3, 0.6])
def test_components_are_scikit_learns(components):
    x = np.maximum(planted(200, 30, 5)[0], 0)
    model, prepare = pc.classical.Hierarchical(2), pc.Prepare(components=components)
    expected = decomposition.PCA(components, svd_solver="full").fit_transform(x)
    assert_allclose(abs(pc.fit(model, x, prepare=prepare).preparation.apply(x)), abs(expected), atol=1e-8)
    learnt = pc.fit(model, sparse.csr_array(x), prepare=prepare).preparation
    expected = decomposition.TruncatedSVD(len(learnt.axes), algorithm="arpack").fit_transform(x)
    assert_allclose(abs(learnt.apply(sparse.csr_array(x))), abs(expected), atol=1e-5)


def test_a_fit_remembers_its_preparation(tmp_path):
    frame = pd.DataFrame(blobs() * [1, 1000], columns=["a", "b"])
    fit = pc.fit(pc.GMM(2, "spherical"), frame, prepare=pc.Prepare("standard", 2))
    fit.save(tmp_path / "fit")
    for own in (fit, pc.load(tmp_path / "fit")):
        assert_array_equal(own.predict(frame[["b", "a"]].iloc[140:160]), fit.labels[140:160])
        assert_allclose(own.sample(4000).mean(), frame.mean(), rtol=0.05)
        assert "standard scaling, then 2 components" in own.summary()
    assert_allclose(
        pc.metrics.silhouette(frame, fit), pc.metrics.silhouette(preprocessing.scale(frame), fit.labels)
    )
    assert same_partition(pc.fit(pc.GMM(2), frame, init=fit).labels, fit.labels)
    with pytest.raises(pc.InputError, match="different data"):
        pc.compare([fit, pc.fit(pc.GMM(2, "spherical"), frame)])


def test_digits():
    x, truth = datasets.load_digits(return_X_y=True)
    fit = pc.fit(pc.KMeans(10), x, pc.EM(restarts=100), prepare=pc.Prepare("standard", 0.9))
    peer = cluster.KMeans(10, n_init=100, random_state=0).fit(
        decomposition.PCA(0.9).fit_transform(preprocessing.scale(x))
    )
    assert fit.inertia < 1.001 * peer.inertia_
    assert pc.metrics.ari(truth, fit) == pytest.approx(0.46, abs=0.02)
    assert pc.metrics.nmi(truth, fit) == pytest.approx(0.62, abs=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pc.Distance("minkowski"), "needs a p"),
        (lambda: pc.Distance("cosine", p=2), "p is for minkowski"),
        (lambda: pc.distances([[0, 2]], metric="jaccard"), "column 1 is 2"),
        (lambda: pc.distances(np.zeros(10**6)), "TB of memory"),
        (lambda: pc.Prepare("zscore"), "scale must be"),
        (lambda: pc.Prepare(components=1.0), "components must be"),
        (lambda: pc.fit(pc.KMeans(2), blobs(), prepare=pc.Prepare(components=3)), "at most 2"),
        (lambda: pc.fit(pc.LDA(2), np.eye(3), prepare="standard"), "table of measurements"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(pc.InputError, match=message):
        call()
