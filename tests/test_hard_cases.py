"""Small inputs on which clustering code tends to be wrong without saying so. All with default settings.

Case 5 is in test_reference_tables.py, 26 to 28 in test_topics.py, 29 in test_networks.py, and 30 in
test_engines.py.
"""

import jax
import numpy as np
import pandas as pd
import pytest
from kinds_of_fit import KINDS
from scipy.stats import norm
from support import CODES, blobs, dataset, log_density, measurements, planted, same_partition

import probclust as pc

ALL_K = range(1, 10)


def best(x, covariance="full"):
    return pc.select(pc.GMM, x, k=ALL_K, covariance=covariance).best


def sizes(fit):
    return np.bincount(fit.labels).tolist()


def test_01_ties_from_rounding():
    petals = dataset("iris")[["Petal.Length", "Petal.Width"]]
    fit = best(petals)
    assert fit.k == 3
    assert fit.bic <= 353.95
    for chosen in (fit, best(petals, "VEV")):
        assert petals.groupby(chosen.labels)["Petal.Width"].nunique().min() > 1
        assert chosen.params["covariance"][:, 1, 1].min() > 0.1**2 / 12


@pytest.mark.parametrize(
    ("name", "k", "bic"),
    [
        ("faithful", 2, 2322.19),
        ("iris", 2, 574.02),
        ("diabetes", 3, 4751.31),
        ("crabs", 4, 2887.15),
        ("wine", 2, None),
    ],
)
def test_02_real_data(name, k, bic):
    fit = best(measurements(name))
    assert fit.k == k
    assert bic is None or fit.bic == pytest.approx(bic, abs=0.01)


def test_03_small_true_group():
    fit = best(dataset("galaxies"))
    assert fit.bic == pytest.approx(441.61, abs=0.01)
    assert sizes(fit) == [72, 7, 3]


@pytest.mark.quick
@pytest.mark.parametrize("sd", [5e-4, 5e-8])
def test_04_tight_true_cluster(sd):
    fit = best(np.vstack([blobs(), np.random.default_rng(0).normal((16, 0), sd, (200, 2))]))
    assert (fit.k, fit.estimator) == (3, "maximum likelihood")
    np.testing.assert_allclose(np.sqrt(np.diag(fit.params["covariance"][0])), sd, rtol=0.15)


def test_06_chance_clumps():
    rng = np.random.default_rng(0)
    assert sum(best(rng.normal(size=(30, 2))).k == 1 for _ in range(100)) >= 90


def test_07_slow_convergence():
    rng = np.random.default_rng(87)
    x = np.vstack(
        [rng.normal([2, 4], np.sqrt([3, 4]), (300, 2)), rng.normal([0, 0], np.sqrt([6, 5]), (100, 2))]
    )
    fit = pc.fit(pc.GMM(2), x)
    assert fit.weights[0] == pytest.approx(0.768, abs=0.005)
    assert fit.log_likelihood == pytest.approx(-1786.93, abs=0.005)


def test_08_tiny_units():
    x = dataset("faithful")
    tiny = pc.fit(pc.GMM(2), x * 1e-5)
    assert tiny.log_likelihood == pytest.approx(5132.767, abs=1e-3)
    np.testing.assert_array_equal(tiny.labels, pc.fit(pc.GMM(2), x).labels)


@pytest.mark.parametrize("covariance", ["full", "tied"])
def test_09_one_loud_column(covariance):
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1], 150)
    x = np.column_stack([rng.normal(8 * truth), rng.normal(0, 100, 300)])
    agreement = np.mean(pc.fit(pc.GMM(2, covariance), x).labels == truth)
    assert max(agreement, 1 - agreement) > 0.99


@pytest.mark.parametrize("rows", [500, 100_000])
def test_10_float32_far_from_zero(rows):
    groups = np.random.default_rng(0).normal([[10000], [10020]], 1, (2, rows)).astype(np.float32)
    fit = pc.fit(pc.GMM(2), groups.ravel())
    order = np.argsort(fit.params["mean"].ravel())
    np.testing.assert_allclose(
        fit.params["mean"].ravel()[order], groups.mean(axis=1, dtype=float), rtol=0, atol=1e-3
    )
    np.testing.assert_allclose(
        fit.params["covariance"].ravel()[order], groups.var(axis=1, dtype=float), atol=1e-3
    )


@pytest.mark.quick
@pytest.mark.parametrize(("covariance", "estimator"), [("tied", "maximum likelihood"), ("full", "MAP")])
def test_11_far_outlier(covariance, estimator):
    fit = pc.fit(pc.GMM(3, covariance), np.vstack([blobs(), [1e9, 1e9]]))
    assert sizes(fit) == [150, 150, 1]
    assert not fit.set_aside
    assert fit.estimator == estimator
    assert ("MAP" in fit.summary()) == (estimator == "MAP")


def test_12_many_clusters():
    rng = np.random.default_rng(0)
    truth = np.repeat(np.arange(20), 60)
    reached = 0
    for _ in range(10):
        x = rng.normal(0, 4, (20, 8))[truth] + rng.normal(size=(1200, 8))
        reached += pc.fit(pc.GMM(20), x).log_likelihood > pc.fit(pc.GMM(20), x, init=truth).log_likelihood - 1
    assert reached >= 8


def test_13_constant_or_duplicate_column():
    iris = measurements("iris")
    plain = pc.select(pc.GMM, iris, k=range(1, 5), covariance="all").fits
    for extra in (1.0, 2 * iris["Petal.Length"] + 3):
        fits = pc.select(pc.GMM, iris.assign(extra=extra), k=range(1, 5), covariance="all").fits
        assert len(fits) == 4 * len(CODES)
        for key, fit in fits.items():
            assert list(fit.set_aside) == ["extra"]
            assert "'extra'" in fit.summary()
            assert (fit.n_parameters, fit.bic) == (plain[key].n_parameters, plain[key].bic)
            np.testing.assert_array_equal(fit.labels, plain[key].labels)


def test_14_rounded_total():
    x = blobs()
    fit = best(np.column_stack([x, x.sum(axis=1)]).round(1))
    assert (fit.k, len(fit.columns), fit.estimator) == (2, 3, "maximum likelihood")


def test_15_more_columns_than_rows():
    x = np.random.default_rng(0).normal(size=(20, 50))
    for covariance in ("diag", "spherical"):
        fit = pc.fit(pc.GMM(2, covariance), x)
        assert fit.params["mean"].shape == (2, 50)
        assert np.isfinite(fit.log_likelihood)
    for covariance in ("full", "tied"):
        with pytest.raises(pc.InputError, match="diag"):
            pc.fit(pc.GMM(2, covariance), x)
    table = pc.select(pc.GMM, x, k=2, covariance=["full", "tied", "diag"]).table.set_index("covariance")
    assert table["not_ranked"].str.startswith("not fitted").to_dict() == {
        "diag": False,
        "full": True,
        "tied": True,
    }


@pytest.mark.parametrize("rows", [50, 1])
def test_16_no_spread(rows):
    x = np.tile([1.5, -2.0], (rows, 1))
    with pytest.raises(pc.InputError, match="no spread"):
        pc.fit(pc.GMM(1), x)
    fit = pc.fit(pc.KMeans(1), x)
    assert fit.inertia == 0
    assert fit.converged
    np.testing.assert_array_equal(fit.params["mean"], x[:1])


def test_16_predicting_one_row():
    fit = pc.fit(pc.GMM(2), blobs())
    assert fit.predict(blobs()[:1]).tolist() == fit.predict(blobs()[0]).tolist() == [fit.labels[0]]


def test_17_k_above_the_distinct_rows():
    x = np.repeat([[0.0, 0.0], [1.0, 3.0], [4.0, 1.0]], 10, axis=0)
    for model in (pc.GMM(4), pc.KMeans(4)):
        with pytest.raises(pc.InputError, match=r"k = 4 .* distinct rows, 3"):
            pc.fit(model, x)
    selection = pc.select(pc.GMM, x, k=[4, 1])
    assert selection.best.k == 1
    assert selection.table.set_index("k").loc[4, "not_ranked"].startswith("not fitted")


def test_18_empty_and_one_dimensional_input():
    for shape, cause in (((0, 2), "no rows"), ((5, 0), "no columns")):
        with pytest.raises(pc.InputError, match=cause):
            pc.fit(pc.GMM(1), np.empty(shape))
    x = dataset("galaxies").to_numpy()
    flat, column = pc.fit(pc.GMM(3), x.ravel()), pc.fit(pc.GMM(3), x)
    np.testing.assert_array_equal(flat.responsibilities, column.responsibilities)
    assert flat.bic == column.bic


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_19_a_cell_that_cannot_be_used_is_named(value):
    x = blobs()
    x[17, 1] = value
    for model in [pc.KMeans(2)] if np.isnan(value) else [pc.KMeans(2), pc.GMM(2)]:
        with pytest.raises(pc.InputError, match="row 17, column 1"):
            pc.fit(model, x)


def test_19_a_missing_cell_is_summed_out():
    x = blobs()
    x[17, 1] = np.nan
    fit = pc.fit(pc.GMM(2), x)
    first = (
        norm(fit.params["mean"][:, 0], fit.params["covariance"][:, 0, 0] ** 0.5).pdf(x[17, 0]) @ fit.weights
    )
    assert fit.n == 300
    assert fit.log_likelihood == pytest.approx(
        log_density(fit, np.delete(x, 17, axis=0)).sum() + np.log(first)
    )


def test_20_all_missing_row_or_column():
    x = blobs()[50:]
    plain, gapped = pc.fit(pc.GMM(2), x), pc.fit(pc.GMM(2), np.insert(x, 7, np.nan, axis=0))
    assert gapped.bic == plain.bic
    np.testing.assert_array_equal(gapped.params["covariance"], plain.params["covariance"])
    np.testing.assert_array_equal(
        gapped.responsibilities, np.insert(plain.responsibilities, 7, plain.weights, axis=0)
    )
    with pytest.raises(pc.InputError, match="column 'blank'"):
        pc.fit(pc.GMM(2), pd.DataFrame(x).assign(blank=np.nan))


@pytest.mark.parametrize("covariance", ["full", "tied", "spherical", "VVE"])
def test_21_frequencies(covariance):
    x = dataset("faithful").to_numpy()
    counts, start = np.random.default_rng(0).integers(1, 4, 272), x[:, 0] > 3
    weighted = pc.fit(pc.GMM(2, covariance), x, frequencies=counts, init=start)
    repeated = pc.fit(pc.GMM(2, covariance), np.repeat(x, counts, axis=0), init=np.repeat(start, counts))
    for name in ("log_likelihood", "bic", "icl", "weights"):
        assert getattr(weighted, name) == pytest.approx(getattr(repeated, name), abs=1e-8)
    for name, values in weighted.params.items():
        np.testing.assert_allclose(values, repeated.params[name], rtol=0, atol=1e-8)


def test_22_zero_frequencies():
    x = np.vstack([blobs(), np.full((10, 2), 1e9)])
    fit, plain = pc.fit(pc.GMM(2), x, frequencies=[1] * 300 + [0] * 10), pc.fit(pc.GMM(2), blobs())
    assert fit.bic == pytest.approx(plain.bic, abs=1e-8)
    np.testing.assert_array_equal(fit.labels, plain.predict(x))
    np.testing.assert_allclose(fit.responsibilities.sum(axis=1), 1)
    for counts, cause in (([1] * 309 + [-1], "row 309"), ([0] * 310, "all zero")):
        with pytest.raises(pc.InputError, match=cause):
            pc.fit(pc.GMM(2), x, frequencies=counts)


@pytest.mark.parametrize("family", [pc.Bernoulli(), pc.Categorical(), pc.Auto()], ids=str)
def test_23_underflow(family):
    labels = np.arange(200) % 2
    x = np.random.default_rng(0).random((200, 2000)) < 0.3 + 0.4 * labels[:, None]
    fit = pc.fit(pc.Mixture(family, 2), x)
    assert same_partition(fit.labels, labels) and np.isfinite(fit.log_likelihood)
    assert fit.responsibilities.sum(axis=1) == pytest.approx(1)


def test_24_unseen_category():
    frame = pd.DataFrame(np.random.default_rng(0).choice(list("abc"), (60, 2)), columns=["first", "second"])
    fit = pc.fit(pc.Mixture(pc.Categorical(), 2), frame)
    with pytest.raises(pc.InputError, match="row 1, column 'second' has the level 'd'"):
        fit.predict(pd.DataFrame({"first": ["a", "b"], "second": ["c", "d"]}))


def test_25_reordered_columns():
    iris = measurements("iris")
    fit = pc.fit(pc.GMM(3), iris)
    np.testing.assert_array_equal(fit.predict_proba(iris.iloc[:, ::-1]), fit.responsibilities)
    with pytest.raises(pc.InputError, match=r"Sepal\.Width"):
        fit.predict(iris.drop(columns="Sepal.Width"))


def test_31_parameter_count():
    assert pc.fit(pc.GMM(3, covariance="diag"), measurements("iris")).n_parameters == 26


@pytest.mark.parametrize("model", [pc.GMM(5), pc.KMeans(5)], ids=str)
@pytest.mark.parametrize("rows", [300, 30_000])
@pytest.mark.sampled(2)
def test_32_same_seed(model, rows):
    x = planted(rows, 3, 4)[0]
    settings, fits = dict(jax.config.values), []
    for legacy_seed in (1, 2):
        np.random.seed(legacy_seed)  # noqa: NPY002
        state = np.random.get_state()[1].copy()  # noqa: NPY002
        fits.append(pc.fit(model, x, seed=3))
        np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    np.testing.assert_array_equal(fits[0].responsibilities, fits[1].responsibilities)
    np.testing.assert_array_equal(fits[0].history, fits[1].history)
    assert same_partition(fits[0].labels, pc.fit(model, x, seed=jax.random.key(3)).labels)
    assert dict(jax.config.values) == settings


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.sampled(9)
def test_32_same_seed_for_every_kind_of_fit(name):
    settings, results = dict(jax.config.values), []
    for legacy_seed in (1, 2):
        np.random.seed(legacy_seed)  # noqa: NPY002
        state = np.random.get_state()  # noqa: NPY002
        fit = KINDS[name].fit()
        results.append((fit.responsibilities, fit.params, fit.history))
        np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002
    np.testing.assert_equal(*results)
    assert dict(jax.config.values) == settings
