"""`pc.metrics` against scikit-learn, SciPy, R and brute force."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist, pdist
from sklearn import metrics as sk
from support import blobs, compilations, planted, reference_file, reference_json

import probclust as pc
from probclust import metrics
from probclust.metrics import pairs

SIX, HALVES = [1, 2, 4, 7, 9, 10], [0, 0, 0, 1, 1, 1]
RATIOS = [
    metrics.calinski_harabasz,
    metrics.davies_bouldin,
    metrics.mean_silhouette,
    metrics.incidence_correlation,
]
INTERNAL = [metrics.within_ss, metrics.between_ss, *RATIOS]
EXTERNAL = [metrics.purity, metrics.entropy, metrics.rand, metrics.ari, metrics.nmi, metrics.ami]


@pytest.fixture(params=["differences", "products"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(pairs, "_WORTH_COMPILING", 0 if request.param == "products" else np.inf)


def exact_silhouette(x, labels, metric="euclidean"):
    distances = cdist(x, x, metric)
    np.fill_diagonal(distances, 0)
    return sk.silhouette_samples(distances, labels, metric="precomputed")


def guesses(n=300, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(4, size=n)
    return truth, np.where(rng.random(n) < 0.6, truth, rng.integers(6, size=n))


@pytest.mark.quick
def test_six_points():
    values = metrics.silhouette(SIX, HALVES)
    assert (round(values[2], 3), round(values.mean(), 3)) == (0.464, 0.659)
    assert_allclose([metrics.within_ss(SIX, HALVES), metrics.between_ss(SIX, HALVES)], [28 / 3, 361 / 6])


def test_internal_scores_match_their_oracles(either_path):
    x, labels = planted(700, 5, 4, spread=1.5)
    within = sum(len(part) * part.var(axis=0).sum() for part in (x[labels == c] for c in range(4)))
    together = pdist(labels[:, None]) == 0
    expected = [
        within,
        len(x) * x.var(axis=0).sum() - within,
        sk.calinski_harabasz_score(x, labels),
        sk.davies_bouldin_score(x, labels),
        sk.silhouette_score(x, labels),
        np.corrcoef(-pdist(x), together)[0, 1],
    ]
    assert_allclose([score(x, labels) for score in INTERNAL], expected, rtol=1e-10)


@pytest.mark.parametrize("case", ["far from zero", "tight and far apart", "repeated rows", "many clusters"])
def test_silhouette_keeps_its_digits(either_path, case):
    x, labels = planted(700, 5, 4, spread=1)
    if case == "far from zero":
        x += 1e9
    elif case == "tight and far apart":
        x += 1e8 * (labels[:, None] > 1)
    elif case == "repeated rows":
        x, labels = np.repeat(x[:35], 20, axis=0), np.repeat(labels[:35], 20)
    else:
        labels = np.random.default_rng(1).integers(400, size=700)
    assert_allclose(metrics.silhouette(x, labels), exact_silhouette(x, labels), rtol=0, atol=1e-11)


@pytest.mark.parametrize(
    "metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation"]
)
def test_silhouette_in_other_metrics(metric):
    x, labels = planted(90, 4, 3)
    assert_allclose(metrics.silhouette(x, labels, metric=metric), exact_silhouette(x, labels, metric))


def test_silhouette_matches_r():
    x = pd.read_csv(reference_file("medoids/ruspini.csv"))
    for found in reference_json("medoids/cluster.json")["pam"]["ruspini_euclidean"]:
        assert_allclose(metrics.mean_silhouette(x, found["labels"]), found["avg_silhouette"], rtol=1e-11)


def test_a_large_silhouette_holds_no_square_and_compiles_once():
    x, labels = planted(12_000, 6, 5)
    metrics.silhouette(x, labels)
    tracemalloc.start()
    with compilations() as seen:
        values = metrics.silhouette(x[:-99].astype(np.float32), labels[:-99] % 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert seen == []
    assert peak < 20 * x.nbytes
    distances = cdist(x[:1].astype(np.float32), x[:-99].astype(np.float32))[0]
    means = pd.Series(distances[1:]).groupby(labels[1:-99] % 4).mean()
    own, other = means[labels[0] % 4], means.drop(labels[0] % 4).min()
    assert_allclose(values[0], (other - own) / max(own, other), rtol=1e-10)


@pytest.mark.parametrize(("shift", "unit"), [(2.0**30, 1), (0, 1e-30), (0, 1e30)])
def test_ratios_ignore_shifts_and_units(shift, unit):
    x, labels = planted(200, 3, 3)
    x = (x * 1024).round() / 1024  # so that the shift itself is exact
    for score in RATIOS:
        assert_allclose(score(x * unit + shift, labels), score(x, labels), rtol=1e-11)


def test_degenerate_clusters():
    assert metrics.calinski_harabasz([0, 0, 1, 1], [0, 0, 1, 1]) == np.inf
    assert metrics.davies_bouldin([-1, 1, -2, 2], [0, 0, 1, 1]) == np.inf
    assert metrics.silhouette([0, 0, 0, 0, 5], [0, 0, 1, 1, 2]).tolist() == [0] * 5


def test_external_scores_match_their_definitions():
    truth, labels = guesses()
    table = pd.crosstab(truth, labels)
    agree = [
        (truth[i] == truth[j]) == (labels[i] == labels[j]) for i, j in itertools.combinations(range(300), 2)
    ]
    expected = [
        table.max().sum() / 300,
        np.average(stats.entropy(table, base=2), weights=table.sum()),
        np.mean(agree),
        sk.adjusted_rand_score(truth, labels),
        sk.normalized_mutual_info_score(truth, labels),
        sk.adjusted_mutual_info_score(truth, labels),
    ]
    assert_allclose([score(truth, labels) for score in EXTERNAL], expected)
    assert (metrics.contingency(truth, labels).to_numpy() == table.to_numpy()).all()
    entropies = stats.entropy(table.sum()), stats.entropy(table.sum(axis=1))
    shared = entropies[1] - metrics.entropy(truth, labels, base=np.e)
    for mean, average in {"geometric": stats.gmean, "min": min, "max": max}.items():
        assert_allclose(metrics.nmi(truth, labels, mean=mean), shared / average(entropies))
    assert metrics.ami(truth, labels, mean="min") > metrics.ami(truth, labels, mean="max")


@pytest.mark.parametrize(
    "form",
    [
        lambda codes: [f"c{code}" for code in codes],
        lambda codes: [(code // 2, code % 2) for code in codes.tolist()],
        lambda codes: [[1, "1", (1,), 2.5, "a", frozenset()][code] for code in codes],
        lambda codes: pd.Series(pd.Categorical(codes, range(9, -1, -1))),
        lambda codes: pd.DataFrame({"label": codes}),
        lambda codes: pl.Series(codes),
        lambda codes: codes[:, None] / 2,
    ],
)
def test_labels_of_any_type(form):
    (truth, labels), x = guesses(), planted(300, 2, 3)[0]
    for score in EXTERNAL:
        assert_allclose(score(form(truth), form(labels)), score(truth, labels))
    assert_allclose(metrics.silhouette(x, form(labels)), metrics.silhouette(x, labels))
    assert metrics.contingency(form(truth), form(labels)).shape == (4, 6)


def test_fits_images_and_indexed_labels():
    x, truth = blobs(), np.repeat(["a", "b"], 150)
    fit = pc.fit(pc.KMeans(2), x)
    assert metrics.ari(truth, fit) == 1
    assert_allclose(metrics.within_ss(x, fit), fit.inertia)
    shuffled = pd.Series(truth).sample(frac=1, random_state=0)
    assert_allclose(metrics.within_ss(pd.DataFrame(x), shuffled), fit.inertia)
    assert metrics.purity(pd.Series(truth), shuffled) == 1
    assert metrics.ari(truth.reshape(20, 15), fit.labels.reshape(20, 15)) == 1
    table = metrics.contingency(pd.Series(["b", "a", "b"], name="kind"), [7, 3, 3])
    assert (table.index.name, table.to_dict()) == ("kind", {3: {"a": 1, "b": 1}, 7: {"a": 0, "b": 1}})


def test_noise_is_left_out_against_data_and_counted_against_classes():
    x, truth = planted(120, 2, 3)
    labels = np.where(np.arange(120) % 5, truth, -1)
    kept = labels >= 0
    for score in INTERNAL:
        assert_allclose(score(x, labels), score(x[kept], labels[kept]))
        assert_allclose(score(x, labels, noise=None), score(x, labels + 1))
    assert (np.isnan(metrics.silhouette(x, labels)) == ~kept).all()
    assert metrics.ari(truth, labels) == sk.adjusted_rand_score(truth, labels) < 0.9
    assert metrics.ari(truth, labels, noise=-1) == 1
    assert metrics.contingency(["a", "b", "c"], [0, 0, -1], noise=-1).to_dict() == {0: {"a": 1, "b": 1}}


@pytest.mark.parametrize("bins", [1, 4, 15])
def test_calibration_error_matches_a_loop(bins):
    rng = np.random.default_rng(0)
    shares = np.vstack([rng.dirichlet([0.5] * 3, 500), [[1, 0, 0], [0.5, 0.25, 0.25], [0.75, 0.25, 0]]])
    truth = np.where(rng.random(503) < 0.7, shares.argmax(axis=1), rng.integers(3, size=503))
    confidence, right, expected = shares.max(axis=1), shares.argmax(axis=1) == truth, 0
    for step in range(bins):
        if (inside := (step / bins < confidence) & (confidence <= (step + 1) / bins)).any():
            expected += inside.mean() * abs(confidence[inside].mean() - right[inside].mean())
    assert_allclose(metrics.calibration_error(truth, shares, bins=bins, match=False), expected)
    assert_allclose(metrics.calibration_error(np.array(list("cab"))[truth], shares, bins=bins), expected)


def test_calibration_of_fits_and_of_unmatched_clusters():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=5000)
    x = 2 * truth + rng.normal(size=5000)
    assert metrics.calibration_error(truth, pc.fit(pc.GMM(2), x)) < 0.03
    assert abs(metrics.calibration_error(truth, pc.fit(pc.KMeans(2), x)) - stats.norm.cdf(-1)) < 0.02
    assert metrics.calibration_error([0, 0, 0, 1], np.eye(3)[[0, 0, 1, 2]]) == 0.25
    assert metrics.calibration_error([0, 1], [[0, 1], [1, 0]], match=False) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.silhouette(SIX, [0, 1]), "2 values, but the data has 6 rows"),
        (lambda: metrics.silhouette(SIX, [0] * 6), "at least 2 clusters"),
        (lambda: metrics.silhouette(SIX, range(6)), "fewer clusters than rows"),
        (lambda: metrics.silhouette(SIX, [-1, -1, -1, 1, 1, 1]), "noise=None"),
        (lambda: metrics.silhouette(SIX, HALVES, metric="l7"), "metric must be"),
        (lambda: metrics.silhouette([0, *SIX[1:]], HALVES, metric="cosine"), "row 0 has no cosine"),
        (lambda: metrics.silhouette([3] * 6, HALVES), "rows that differ"),
        (lambda: metrics.within_ss(SIX, [-1] * 6), "every row of labels is noise"),
        (lambda: metrics.within_ss([1, np.nan, 3], [0, 0, 1]), "within_ss needs complete.*row 1"),
        (lambda: metrics.within_ss([[1, 1], [2, np.nan]], [0, 1]), "complete.*row 1, column 1"),
        (lambda: metrics.within_ss(pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), [0, 1]), "column 'b'"),
        (lambda: metrics.incidence_correlation(np.eye(3), [0, 0, 1]), "equally far apart"),
        (lambda: metrics.ari([0, 1], [0, 1, 1]), r"shape \(2,\).*shape \(3,\)"),
        (lambda: metrics.ari([0, None], [0, 1]), "truth is missing in row 1"),
        (lambda: metrics.ari([0, 1], np.ma.array([0, 1], mask=[1, 0])), "labels is missing in row 0"),
        (lambda: metrics.ari([], []), "truth is empty"),
        (lambda: metrics.ari("ab", [0, 1]), "not a str"),
        (lambda: metrics.ari([0, 1], [[0], [1]]), "hashable"),
        (lambda: metrics.ari([0, 1], np.full((2, 2), 0.5)), "holds fractions"),
        (lambda: metrics.nmi([0, 1], [0, 1], mean="median"), "mean must be"),
        (lambda: metrics.entropy([0, 1], [0, 1], base=1), "base must be above 1"),
        (lambda: metrics.contingency(range(20_000), range(20_000)), "too large"),
        (lambda: metrics.calibration_error([0, 1], [0.2, 0.9]), "must be 2 x k"),
        (lambda: metrics.calibration_error([0, 1], [[1, 0], [0.5, 0.2]]), "row 1 has"),
        (lambda: metrics.calibration_error(["a", "b"], np.eye(2), match=False), "column numbers"),
        (lambda: metrics.calibration_error([0, 1], np.eye(2), bins=0), "bins must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(pc.InputError, match=message):
        call()
