"""`pc.elbow`, `pc.gap`, `pc.stability` and `pc.hopkins`."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.cluster import KMeans
from support import blobs, reference_file

import probclust as pc
from probclust.selection import refits
from probclust.selection.resampling import best_jaccard

# R 4.5.3, cluster 2.1.8: clusGap(ruspini, kmeans, 6, B = 1000, d.power = 2, nstart = 50). Its W is half ours.
R_LOG_W = [11.713307391, 10.707033149, 10.147677566, 8.770365433, 8.529785553, 8.363506539]
R_GAP = {
    "pca": [-0.1503, 0.1554, 0.3050, 1.3128, 1.2700, 1.2028],
    "uniform": [-0.0994, 0.2234, 0.3638, 1.3638, 1.3251, 1.2595],
}
R_ERROR = {
    "pca": [0.0808, 0.0829, 0.0777, 0.0766, 0.0740, 0.0748],
    "uniform": [0.0764, 0.0807, 0.0793, 0.0799, 0.0754, 0.0751],
}


def three(size=50):
    centres = np.repeat([[0, 0], [9, 0], [4, 9]], size, axis=0)
    return centres + np.random.default_rng(0).normal(size=centres.shape)


@pytest.fixture
def calls(monkeypatch):
    """The keywords and result of every call of `pc.fit` that they make."""
    seen = []

    def recorded(model, data, **keywords):
        seen.append((keywords, fit := pc.fit(model, data, **keywords)))
        return fit

    recorded.__wrapped__ = pc.fit
    monkeypatch.setattr(refits, "fit", recorded)
    return seen


@pytest.mark.quick
def test_sampling_weights_weigh_the_elbow_and_stability():
    x = np.vstack([blobs(), np.random.default_rng(0).normal((4, 3), 1, (60, 2))])
    weights = np.repeat([1, 3, 0], [150, 150, 60])
    curves = [
        pc.elbow(model, x, k=[1, 2, 3], by="inertia", sampling_weights=weights).table
        for model in (pc.GMM, pc.KMeans)
    ]
    assert curves[0]["inertia"][:2].tolist() == pytest.approx(curves[1]["inertia"][:2].tolist())
    assert pc.stability(pc.KMeans, x, k=[1, 2], replicates=5, sampling_weights=weights).k == 2


def test_elbow_of_the_inertia():
    x = three()
    found = pc.elbow(pc.KMeans, x, k=range(1, 8))
    expected = [KMeans(k, n_init=10, random_state=0).fit(x).inertia_ for k in (1, 2, 3)]
    assert_allclose(found.table["inertia"][:3], expected)
    assert (found.k, found.best.k, found.by) == (3, 3, "inertia")
    assert "k = 3" in repr(found)


def test_elbow_sees_past_one_far_cluster():
    x = np.vstack([three(), three()[:50] + 60])
    assert pc.elbow(pc.KMeans, x).k == 4


def test_elbow_of_a_mixture():
    x = three()
    found = pc.elbow(pc.GMM, x, k=range(1, 7), covariance="diag")
    assert (found.k, found.by) == (3, "deviance")
    assert_allclose(found.table["deviance"][2], -2 * pc.fit(pc.GMM(3, "diag"), x).log_likelihood)
    counts = np.arange(150) % 3
    weighted = pc.elbow(pc.GMM, x, k=[1, 3, 4], by="inertia", covariance="diag", frequencies=counts)
    repeated = np.repeat(x, counts, axis=0)
    assert_allclose(weighted.table["inertia"][1], KMeans(3, n_init=5, random_state=0).fit(repeated).inertia_)


def test_a_perfect_fit_is_chosen_and_larger_k_are_listed():
    x = np.repeat([0.0, 5, 20], 10)
    for found in (pc.elbow(pc.KMeans, x, k=range(1, 5)), pc.gap(pc.KMeans, x, k=[2, 3, 4], replicates=5)):
        assert found.k == 3 == max(found.fits)
        assert "Not fitted: k = 4" in repr(found)


def test_results_are_immutable():
    found = pc.elbow(pc.KMeans, three(), k=[1, 3, 5])
    table = found.table
    table.loc[0, "k"] = 99
    assert found.table["k"][0] == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.k = 2
    with pytest.raises(TypeError):
        found.fits[2] = None


@pytest.mark.parametrize("reference", ["pca", "uniform"])
@pytest.mark.sampled(3)
def test_gap_matches_r(reference):
    x = pd.read_csv(reference_file("medoids/ruspini.csv"))
    found = pc.gap(pc.KMeans, x, k=range(1, 7), replicates=120, reference=reference)
    assert found.k == 4
    assert_allclose(found.table["log_inertia"] - np.log(2), R_LOG_W, rtol=1e-9)
    assert_allclose(found.table["gap"], R_GAP[reference], atol=0.03)  # four standard errors
    assert_allclose(found.table["se"], R_ERROR[reference], rtol=0.25)


@pytest.mark.parametrize("shape", [(300, 2), (200, 10), (5000, 8)])
@pytest.mark.parametrize("reference", ["pca", "uniform"])
@pytest.mark.sampled(3)
def test_gap_picks_one_on_uniform_data(shape, reference):
    x = np.random.default_rng(0).random(shape)
    assert pc.gap(pc.KMeans, x, k=[1, 2, 3], replicates=10, reference=reference).k == 1


def test_the_quick_reference_fits_are_as_good_as_full_ones():
    x = np.random.default_rng(0).random((2000, 8)) * np.linspace(1, 0.7, 8)
    quick, full = (
        pc.gap(pc.KMeans, x, k=[2, 4], replicates=8, reference="uniform", engine=engine).table
        for engine in (None, pc.EM())
    )
    assert (abs(quick["expected"] - full["expected"]) < 0.3 * full["se"]).all()


def test_only_the_principal_box_sees_that_a_slanted_line_is_one_cluster():
    rng = np.random.default_rng(0)
    x = rng.random((200, 1)) + rng.normal(0, 0.01, (200, 3))
    assert pc.gap(pc.KMeans, x, k=range(1, 4), replicates=10).k == 1
    found = pc.gap(pc.KMeans, x, k=range(1, 4), replicates=10, reference="uniform")
    assert found.k == 3
    assert "the largest tried" in repr(found)


def test_gap_ignores_units_and_takes_frequencies_as_repeats():
    x, counts = three(), np.arange(150) % 3

    def table(data, **options):
        return pc.gap(pc.KMeans, data, k=[1, 3], replicates=5, **options).table[["gap", "se"]]

    plain = table(np.repeat(x, counts, axis=0))
    assert_allclose(table(x, frequencies=counts), plain, atol=1e-6)
    assert_allclose(table(1e6 + x * 1e3, frequencies=counts), plain, atol=1e-6)
    assert not np.allclose(table(x, frequencies=counts, seed=1), plain)


def test_gap_of_a_mixture_on_a_frame():
    frame = pd.DataFrame(blobs(), columns=["a", "b"])
    found = pc.gap(pc.GMM, frame, k=[1, 2, 3], replicates=4, covariance="diag", engine=pc.EM(restarts=2))
    assert (found.k, found.best.columns) == (2, ("a", "b"))
    assert_allclose(found.table["log_inertia"][1], np.log(pc.metrics.within_ss(frame, found.best)))


@pytest.mark.slow
def test_stability_finds_the_planted_k_or_none():
    found = pc.stability(pc.KMeans, three(), k=range(1, 6), replicates=10)
    assert (found.k, found.stable, found.clusters()["jaccard"].min()) == (3, True, 1)
    assert found.clusters(4)["jaccard"].min() < 0.8
    ball = np.random.default_rng(0).normal(size=(150, 5))
    assert pc.stability(pc.KMeans, ball, k=range(1, 4), replicates=10).k == 1
    assert "At no k" in repr(pc.stability(pc.KMeans, ball, k=[2, 3], replicates=10))


def test_jaccard_and_consensus_match_brute_force(calls):
    frame = pd.DataFrame(three(12), index=[f"r{row}" for row in range(36)])
    found = pc.stability(pc.KMeans, frame, k=4, replicates=8, fraction=0.5)
    whole, jaccard, together, drawn = found.best.labels, [], 0, 0
    for keywords, fit in calls[1:]:
        rows = keywords["frequencies"] > 0
        assert keywords["frequencies"].sum() == rows.sum() == 18
        sets = [[set(np.flatnonzero(rows & (one == c))) for c in range(4)] for one in (whole, fit.labels)]
        jaccard.append([max(len(a & b) / len(a | b) for b in sets[1]) if a else np.nan for a in sets[0]])
        together += np.outer(rows, rows) & (fit.labels[:, None] == fit.labels)
        drawn += np.outer(rows, rows)
    assert_allclose(found.clusters()["jaccard"], np.nanmean(jaccard, axis=0))
    assert_allclose(found.table["weakest"], np.nanmean(jaccard, axis=0).min())
    expected = together / np.where(drawn, drawn, np.nan)
    np.fill_diagonal(expected, 1)
    assert_allclose(found.consensus().loc[frame.index, frame.index], expected)
    assert (found.consensus_labels() == found.best.to_frame()["label"][found.consensus().index]).all()


def test_noise_is_no_cluster_in_a_jaccard():
    first, second = np.array([0, 0, 0, 1, 1, -1, 2]), np.array([1, 1, 0, -1, -1, 1, 0])
    assert_allclose(best_jaccard(first, second, np.array([2.0, 1, 1, 1, 1, 1, 0]), 3), [3 / 5, 0, np.nan])


def test_the_bootstrap_follows_frequencies_and_skips_blank_rows(calls):
    x, counts = three(), np.tile([0, 1, 9], 50)
    x[1] = np.nan
    found = pc.stability(pc.KMeans, x, k=3, replicates=10, frequencies=counts, consensus_rows=40)
    drawn = np.array([keywords["frequencies"] for keywords, _ in calls[1:]])
    assert (drawn.sum(axis=1) == 499).all()
    assert not drawn[:, 0::3].any() | drawn[:, 1].any()
    assert abs(drawn[:, 2::3].mean() - 9) < 0.3
    assert found.consensus().shape == (40, 40)
    assert counts[found.consensus().index].all()


def test_groups_are_drawn_whole(calls):
    groups = np.repeat([f"g{group}" for group in range(30)], 5)
    found = pc.stability(pc.GMM, three(), k=3, replicates=3, groups=groups, fraction=0.8, covariance="diag")
    for keywords, fit in calls[1:]:
        drawn = keywords["frequencies"].reshape(30, 5)
        assert (drawn == drawn[:, :1]).all()
        assert fit.n == 24
    assert found.table["weakest"][0] == 1


def test_a_model_that_infers_k_and_a_repeatable_seed():
    first, again = (pc.stability(pc.DPMeans(30), three(), replicates=4) for _ in range(2))
    assert (first.k, first.stable) == (3, True)
    pd.testing.assert_frame_equal(first.consensus(), again.consensus())


def test_a_resample_that_cannot_be_fitted_counts_against_k():
    table = pc.stability(pc.KMeans, [*[0] * 10, *[5] * 10, 50], k=[3], replicates=20).table
    assert 0 < table["failed"][0] < 20
    assert_allclose(table["weakest"][0], 1 - table["failed"][0] / 20)


def test_hopkins_matches_brute_force():
    x = np.random.default_rng(0).normal(size=(60, 3))
    found = pc.hopkins(x, probes=60)
    apart, sides = np.abs(x[:, None] - x), np.ptp(x, axis=0) * 61 / 59
    nearest = np.sort(np.linalg.norm(np.minimum(apart, sides - apart), axis=2))[:, 1]
    assert_allclose(np.sort(found.table["sampled"]), np.sort(nearest))
    uniform, sampled = (found.table**3).sum()
    assert_allclose(float(found), uniform / (uniform + sampled))
    assert_allclose(found.p_value, stats.beta(60, 60).sf(found.statistic))


@pytest.mark.parametrize("d", [1, 2, 8])
def test_hopkins_is_calibrated_on_uniform_data(d):
    chances = [pc.hopkins(np.random.default_rng(s).random((300, d)), seed=s).p_value for s in range(200)]
    assert stats.kstest(chances, "uniform").pvalue > 0.001


def test_hopkins_tells_clusters_from_a_grid_in_any_unit():
    grid = np.indices((20, 20)).reshape(2, -1).T
    assert pc.hopkins(grid).statistic < 0.25
    found = pc.hopkins(blobs())
    assert found.statistic > 0.85 > 1e-6 > found.p_value
    assert_allclose(float(pc.hopkins(np.c_[blobs() * 1e80, np.ones(300)])), found.statistic)


TEXT = pd.DataFrame({"a": [1, 2, 3, 4], "b": list("wxyz")})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pc.elbow(pc.KMeans(3), three()), "must make a model from k"),
        (lambda: pc.elbow(pc.KMeans, three(), k=[2, 3]), "at least 3 values of k"),
        (lambda: pc.elbow(pc.KMeans, [0, 0, 1, 1]), "distinct.*leaves 2"),
        (lambda: pc.elbow(pc.KMeans, three(), k=[0, 1, 2]), "k must be a whole number"),
        (lambda: pc.elbow(pc.KMeans, three(), by="bic"), "by must be"),
        (lambda: pc.elbow(pc.KMeans, three(), k=[1, 2, 3], by="deviance"), "no likelihood"),
        (lambda: pc.elbow(pc.KMeans, three(), colour=1), "KMeans cannot be called with k, colour"),
        (lambda: pc.elbow(pc.KMeans, three(), init=[0] * 150), "init cannot be used"),
        (lambda: pc.elbow(pc.KMeans, TEXT), "no k could be fitted.*'b'"),
        (lambda: pc.gap(pc.KMeans, TEXT), "gap needs complete numeric data.*'b'"),
        (lambda: pc.gap(pc.KMeans, three(), k=[]), "no values"),
        (lambda: pc.gap(pc.KMeans, three(), reference="normal"), "reference must be"),
        (lambda: pc.gap(pc.KMeans, three(), replicates=1), "replicates must be"),
        (lambda: pc.gap(pc.GMM, three(), groups=range(150)), "gap cannot use groups"),
        (lambda: pc.gap(pc.KMeans, [2.0] * 9), "rows that differ"),
        (lambda: pc.stability(pc.KMeans, three(), fraction=1), "fraction must be below 1"),
        (lambda: pc.stability(pc.KMeans, three(), threshold=90), "threshold must be at most 1"),
        (lambda: pc.stability(pc.KMeans(3), three(), k=2), "takes no k"),
        (lambda: pc.stability(pc.KMeans, three(), k=2, covariates=three()), "does not use covariates"),
        (lambda: pc.stability(pc.KMeans, range(4), k=4, fraction=0.5), "no resample could be fitted"),
        (lambda: pc.stability(pc.KMeans, three(), k=2, replicates=1).consensus(5), "one of those fitted"),
        (lambda: pc.hopkins(TEXT), "hopkins needs complete numeric data.*'b'"),
        (lambda: pc.hopkins([1, 1, 1]), "not all equal"),
        (lambda: pc.hopkins(three(), probes=151), "at most the 150 rows"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(pc.InputError, match=message):
        call()
