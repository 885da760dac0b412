"""What `pc.plot` draws is what the numbers say."""

import io

import matplotlib as mpl
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from sklearn.metrics import silhouette_samples
from support import blobs, planted

import probclust as pc
from probclust import plot
from probclust.plot import style

mpl.use("agg")
AWKWARD = ["_a", r"$\nothing{$"]  # the second cannot be drawn as a formula


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


def words(ax):
    """All the text in the figure, after drawing it."""
    ax.figure.savefig(io.BytesIO(), dpi=30)
    return [text.get_text() for text in ax.figure.findobj(Text)]


def dots(ax):
    return np.asarray(ax.collections[0].get_offsets())


def ascending(rows):
    return rows[np.lexsort(rows.T)]


def outline(ellipse):
    turn = np.linspace(0, 2 * np.pi, 50)
    return ellipse.get_patch_transform().transform(np.c_[np.cos(turn), np.sin(turn)])


@pytest.mark.quick
def test_rows_have_their_clusters_colour_and_ellipses_their_level():
    x = planted(300, 2, 2, spread=2)[0] @ [[1, 0.8], [0, 1]]
    fit = pc.fit(pc.GMM(2), x)
    ax = plot.clusters(fit, x, level=0.9)
    assert_allclose(ascending(dots(ax)), ascending(x))
    drawn = ax.collections[0]
    assert_allclose(drawn.get_facecolors()[:, :3], style.colours(2)[fit.predict(dots(ax)), :3])
    shares = fit.predict_proba(dots(ax))
    assert_allclose(drawn.get_edgecolors()[:, 3], -(shares * np.log2(shares)).sum(axis=1), atol=1e-9)
    for ellipse, mean, covariance in zip(
        ax.patches, fit.params["mean"], fit.params["covariance"], strict=True
    ):
        offsets = outline(ellipse) - mean
        assert_allclose((offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1), -2 * np.log(0.1))


def test_projected_ellipses_fit_the_projected_rows_in_any_units():
    x = planted(400, 5, 2, spread=8)[0]
    ax, scaled = (plot.clusters(pc.fit(pc.GMM(2), rows), rows) for rows in (x, x * [1, 1e4, 1, 1e-3, 1]))
    assert_allclose(dots(scaled), dots(ax), atol=1e-6)
    for ellipse, colour in zip(ax.patches, style.colours(2), strict=False):
        own = dots(ax)[(ax.collections[0].get_facecolors()[:, :3] == colour[:3]).all(axis=1)]
        offsets = outline(ellipse) - own.mean(axis=0)
        distances = (offsets @ np.linalg.inv(np.cov(own.T, bias=True)) * offsets).sum(axis=1)
        assert_allclose(distances, -2 * np.log(0.05), rtol=1e-5)


def test_one_column_is_a_histogram_under_the_fitted_densities():
    x = blobs()[50:, 0]
    fit = pc.fit(pc.GMM(2), x)
    ax = plot.clusters(fit, x)
    steps = [patch.get_data() for patch in ax.patches]
    areas = [(step.values - step.baseline) @ np.diff(step.edges) for step in steps]
    assert_allclose(areas, np.bincount(fit.labels) / 250)
    assert_allclose([np.trapezoid(*line.get_data()[::-1]) for line in ax.lines], fit.weights, rtol=1e-3)


def test_a_frame_with_other_columns_gaps_and_another_order():
    frame = pd.DataFrame(planted(200, 3, 2)[0], columns=["a", "b", "c"])
    fit = pc.fit(pc.GMM(2), frame)
    wide = frame.assign(name="x", serial=range(200))
    expected = dots(plot.clusters(fit, frame))
    for data in (wide, wide.sort_values("a"), frame.to_numpy(), pl.from_pandas(wide)):
        assert_allclose(dots(plot.clusters(fit, data)), expected)
    wide.loc[:9, "a"] = np.nan
    wide.loc[0, ["b", "c"]] = np.nan
    ax = plot.clusters(fit, wide)
    assert len(dots(ax)) == 199
    assert ax.get_title("left") == "1 row with gaps left out; gaps in 9 rows set to the cluster's mean"
    ax = plot.clusters(fit, wide, columns=["c", "a"])
    assert len(dots(ax)) == 190
    assert_allclose([ellipse.center for ellipse in ax.patches], fit.params["mean"][:, [2, 0]])
    assert not plot.clusters(fit, wide, columns=["a", "serial"]).patches


def test_a_sample_keeps_a_tiny_cluster_and_says_so():
    labels = np.r_[np.zeros(100_000, int), [1] * 3]
    ax = plot.clusters(labels, np.c_[labels, np.arange(len(labels))], max_rows=500)
    assert (len(dots(ax)), dots(ax)[:, 0].sum()) == (500, 3)
    assert "500 of 100,003 rows" in words(ax)


def test_many_clusters_are_named_in_place_with_their_own_colours():
    x, labels = planted(600, 2, 30)
    assert {text.get_text() for text in plot.clusters(labels, x).texts} == set(map(str, range(30)))
    assert len(np.unique(style.colours(30), axis=0)) == 31


def test_users_text_stays_text():
    frame, labels = pd.DataFrame(blobs(), columns=AWKWARD), np.repeat(AWKWARD, 150)
    ax = plot.clusters(labels, frame)
    assert [ax.get_xlabel(), ax.get_ylabel()] == AWKWARD
    assert {text.get_text() for text in ax.get_legend().get_texts()} == set(AWKWARD)
    named = pd.Series(labels, name=AWKWARD[1])
    for each in (
        ax,
        plot.silhouette(labels, frame),
        plot.similarity(labels, frame),
        plot.contingency(named, named),
    ):
        assert set(AWKWARD) <= set(words(each))


def test_silhouette_bars():
    x, labels = planted(120, 2, 3, spread=2)
    labels[:5] = -1
    ax, values = plot.silhouette(labels, x), silhouette_samples(x[5:], labels[5:])
    for cluster in range(3):
        assert_allclose(ax.patches[cluster].get_data().values, np.sort(values[labels[5:] == cluster])[::-1])
    assert {f"mean {values.mean():.3f}", "5 rows of noise left out"} <= set(words(ax))


def test_curves_show_the_table_and_the_choice_on_the_axes_given():
    options = {"k": [1, 2, 3, 4]}
    cases = [
        (plot.elbow, pc.elbow(pc.KMeans, blobs(), **options), "inertia"),
        (plot.elbow, pc.elbow(pc.GMM, blobs(), **options), "deviance"),
        (plot.gap, pc.gap(pc.KMeans, blobs(), replicates=5, **options), "gap"),
        (plot.stability, pc.stability(pc.KMeans, blobs(), replicates=5, **options), "weakest"),
    ]
    for draw, found, column in cases:
        ax = Figure().subplots()
        assert draw(found, ax=ax) is ax
        assert_allclose(np.asarray(ax.lines[0].get_xydata()), found.table[["k", column]])
        assert "chosen: k = 2" in words(ax)
    assert not pyplot.get_fignums()


def test_similarity_is_ordered_by_cluster():
    x = np.random.default_rng(0).permutation(blobs()[100:])
    fit, blocks = pc.fit(pc.GMM(2), x), np.repeat([0, 1], [150, 50])
    matrix = plot.similarity(fit, x).images[0].get_array()
    assert_allclose(np.sort(matrix[np.triu_indices(200, 1)]), np.sort(1 - pdist(x) / pdist(x).max()))
    assert matrix[:150, 150:].mean() < 0.4 < 0.8 < matrix[150:, 150:].mean()
    for source in (fit, pc.stability(pc.KMeans, x, k=2, replicates=30)):
        assert_allclose(plot.similarity(source).images[0].get_array(), blocks[:, None] == blocks, atol=1e-6)
    assert "50 of 200 rows" in words(plot.similarity(fit, max_rows=50))


def test_similarity_of_a_posterior_is_its_co_clustering():
    fit = pc.fit(pc.GMM(2), planted(60, 2, 2, spread=1)[0], pc.VI(restarts=1))
    matrix = plot.similarity(fit).images[0].get_array()
    assert_allclose(np.sort(matrix, axis=None), np.sort(fit.co_clustering(), axis=None))


def test_contingency_puts_agreement_on_the_diagonal():
    ax = plot.contingency(list("aaabbc"), [2, 2, 0, 0, 0, 1])
    assert ax.images[0].get_array().tolist() == [[2, 1, 0], [0, 2, 0], [0, 0, 1]]
    assert [text.get_text() for text in ax.get_xticklabels()] == ["2", "0", "1"]
    assert [text.get_text() for text in ax.texts] == list("210020001")


FRAME = pd.DataFrame({"a": [1.0, 2, 3], "b": list("xyz"), "c": np.nan})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.clusters([0, 1], FRAME), "2 values, but the data has 3 rows"),
        (lambda: plot.clusters([0, 1, 1], FRAME, columns=["a", "d"]), "no column 'd'"),
        (lambda: plot.clusters([0, 1, 1], FRAME, columns="b"), "'b' is not numeric"),
        (lambda: plot.clusters([0, 1, 1], FRAME[["b"]]), "no numeric column"),
        (lambda: plot.clusters([0, 1, 1], FRAME[["a", "a"]]), "more than once"),
        (lambda: plot.clusters([0, 1, 1], FRAME), "no row has a value in every column"),
        (lambda: plot.clusters([0, 1, 1], FRAME, level=95), "level must be below 1"),
        (lambda: plot.clusters([0, 1, 1], FRAME["a"], ax=Figure()), "ax must be"),
        (lambda: plot.silhouette([0, 1, 1], FRAME), "needs complete numeric data"),
        (lambda: plot.similarity([0, 1, 1]), "without data"),
        (lambda: plot.similarity([0, 1, 1], FRAME["a"], k=2), "only for the result of pc.stability"),
        (lambda: plot.gap(FRAME), "must come from pc.gap"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(pc.InputError, match=message):
        call()
    assert not pyplot.get_fignums()
