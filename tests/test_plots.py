"""What `pc.plot` draws is what the numbers say."""

import io

import matplotlib as mpl
import numpy as np
import pandas as pd
import polars as pl
import pytest
from blends import planted_topics
from graphs import dense_graph
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.metrics import silhouette_samples
from support import blobs, customers, planted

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


@pytest.mark.slow
def test_similarity_is_ordered_by_cluster():
    x = np.random.default_rng(0).permutation(blobs()[100:])
    fit, blocks = pc.fit(pc.GMM(2), x), np.repeat([0, 1], [150, 50])
    matrix = plot.similarity(fit, x).images[0].get_array()
    assert_allclose(np.sort(matrix[np.triu_indices(200, 1)]), np.sort(1 - pdist(x) / pdist(x).max()))
    assert matrix[:150, 150:].mean() < 0.4 < 0.8 < matrix[150:, 150:].mean()
    for source in (fit, pc.stability(pc.KMeans, x, k=2, replicates=30)):
        assert_allclose(plot.similarity(source).images[0].get_array(), blocks[:, None] == blocks, atol=1e-6)
    assert "50 of 200 rows" in words(plot.similarity(fit, max_rows=50))


@pytest.mark.slow
def test_similarity_of_a_posterior_is_its_co_clustering():
    fit = pc.fit(pc.GMM(2), planted(60, 2, 2, spread=1)[0], pc.VI(restarts=1))
    matrix = plot.similarity(fit).images[0].get_array()
    assert_allclose(np.sort(matrix, axis=None), np.sort(fit.co_clustering(), axis=None))


def test_contingency_puts_agreement_on_the_diagonal():
    ax = plot.contingency(list("aaabbc"), [2, 2, 0, 0, 0, 1])
    assert ax.images[0].get_array().tolist() == [[2, 1, 0], [0, 2, 0], [0, 0, 1]]
    assert [text.get_text() for text in ax.get_xticklabels()] == ["2", "0", "1"]
    assert [text.get_text() for text in ax.texts] == list("210020001")


def squared_distances(ellipse, mean, matrix):
    offsets = outline(ellipse) - mean
    return (offsets @ np.linalg.inv(matrix) * offsets).sum(axis=1)


@pytest.fixture(scope="module")
def mixed():
    frame = customers()[0]
    return frame, pc.fit(pc.Mixture(pc.Auto(), 2), frame)


def test_a_mixed_fit_is_drawn_over_its_gaussian_s_columns(mixed):
    frame, fit = mixed
    ax = plot.clusters(fit, frame)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("spend", "age")
    assert len(dots(ax)) == len(frame[["spend", "age"]].dropna())
    for ellipse, *normal in zip(ax.patches, fit.params["mean"], fit.params["covariance"], strict=True):
        assert_allclose(squared_distances(ellipse, *normal), stats.chi2.ppf(0.95, 2))
    assert not plot.clusters(fit, frame, columns=["spend", "rating"]).patches


def test_separate_gaussians_give_upright_ellipses():
    frame = pd.DataFrame(blobs() * [1, 5], columns=["a", "b"])
    fit = pc.fit(pc.Mixture(pc.Columns({"b": pc.Gaussian(), "a": pc.Gaussian()}), 2), frame)
    groups = frame.groupby(fit.labels)
    for ellipse, (_, own) in zip(plot.clusters(fit, frame).patches, groups, strict=True):
        distances = squared_distances(ellipse, own.mean().to_numpy(), np.diag(own.var(ddof=0)))
        assert_allclose(distances, stats.chi2.ppf(0.95, 2), rtol=1e-3)


@pytest.mark.slow
def test_a_t_has_its_own_ellipse_and_density():
    x = stats.multivariate_t([0, 0], [[1, 0.6], [0.6, 2]], df=3, seed=0).rvs(600)
    x[::2] += 30
    fit = pc.fit(pc.Mixture(pc.StudentT(), 2), x)
    parts = [fit.params[name] for name in ("mean", "scale", "degrees")]
    for ellipse, mean, scale, degrees in zip(plot.clusters(fit, x).patches, *parts, strict=True):
        assert_allclose(squared_distances(ellipse, mean, scale), 2 * stats.f.ppf(0.95, 2, degrees))
    curves = plot.clusters(fit, x, columns=1).lines
    for curve, weight, mean, scale, degrees in zip(curves, fit.weights, *parts, strict=True):
        grid, heights = curve.get_data()
        assert_allclose(heights, weight * stats.t.pdf(grid, degrees, mean[1], np.sqrt(scale[1, 1])))


def line_names(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def legend_names(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def profile_line(ax, name):
    """The dots, the intervals and the printed ends of one line."""
    place = line_names(ax).index(name)
    _, bars, points = ax.collections[3 * place : 3 * place + 3]
    ends = [text.get_text() for text in ax.texts[2 * place : 2 * place + 2]]
    return np.asarray(points.get_offsets())[:, 0], np.array(bars.get_segments())[..., 0], ends


def test_a_profile_can_be_read_off_its_plot(mixed):
    fit = mixed[1]
    table, ax = fit.profile(replicates=20), plot.profile(fit, replicates=20)
    assert {"member = True", "plan = basic", "rating = 5"} <= set(line_names(ax))
    assert "member = False" not in line_names(ax)
    points, bars, ends = profile_line(ax, "spend")
    own, (low, high) = table[table["variable"] == "spend"], map(float, ends)
    assert_allclose(low + points * (high - low), own["estimate"], atol=0.05)
    assert_allclose(low + bars * (high - low), own[["lower", "upper"]], atol=0.05)
    points, _, ends = profile_line(ax, "plan = pro")
    assert_allclose(points, table[table["level"] == "pro"]["estimate"])
    assert ends == ["0%", "100%"]
    assert legend_names(ax) == [f"cluster {one} ({share:.0%})" for one, share in enumerate(fit.weights)]
    assert line_names(plot.profile(table, columns="age")) == ["age"]
    assert legend_names(plot.profile(fit.merge(1), replicates=20)) == ["segment 0"]
    named = pd.DataFrame({AWKWARD[1]: np.array(["x", "y"])[fit.labels]}, mixed[0].index)
    assert f"{AWKWARD[1]} = y" in words(plot.profile(fit, named, replicates=20))


def made_profile(variable, level, estimates):
    rows = {"cluster": range(len(estimates)), "estimate": estimates, "sd": 0.01}
    frame = pd.DataFrame({"variable": variable, "level": pd.Series([level] * len(estimates))} | rows)
    return frame.assign(lower=frame["estimate"] - 0.02, upper=frame["estimate"] + 0.02)


def test_coefficients_are_not_taken_for_shares():
    ax = plot.profile(
        pd.concat([made_profile("coef", "a", [0.2, 0.4]), made_profile("coef", "b", [0.1, 0.3])])
    )
    assert line_names(ax) == ["coef[a]", "coef[b]"]
    assert profile_line(ax, "coef[a]")[2] == ["0.180", "0.420"]


def test_a_wide_profile_keeps_the_lines_that_differ():
    ax = plot.profile(pd.concat([made_profile(f"x{i}", None, [0, i % 2]) for i in range(80)]))
    assert line_names(ax) == [f"x{i}" for i in range(1, 80, 2)]
    assert ax.get_title("left") == "the 40 of 80 lines that differ most"


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [
        (12345.678, 30, "12,346"),
        (1e6 + 0.25, 0.1, "1,000,000.25"),
        (-1e-5, 1, "0.0"),
        (1.234e-9, 1e-10, "1.23e-09"),
    ],
)
def test_numbers_keep_the_digits_that_matter(value, spread, text):
    assert style.rounded(value, spread) == text


@pytest.mark.parametrize(("by", "better"), [("bic", "lower"), ("cv", "higher")])
def test_one_line_of_scores_has_its_errors_and_its_choice(by, better):
    found = pc.select(pc.GMM, blobs(), k=[1, 2, 3], by=by, folds=3)
    ax, table = plot.scores(found), found.table.sort_values("k")
    assert_allclose(ax.lines[0].get_xydata(), table[["k", by]])
    assert_allclose(np.ptp(np.array(ax.collections[0].get_segments())[..., 1], axis=1), 2 * table["se"])
    assert_allclose(ax.lines[-1].get_xydata(), [[2, table[by].iloc[1]]])
    assert better in ax.get_ylabel()


def test_hopeless_settings_do_not_flatten_the_scores():
    found = pc.select(pc.GMM, blobs() * [1, 1000], k=[1, 2], covariance=["EII", "EEI", "VVV"])
    ax, table = plot.scores(found), found.table
    assert legend_names(ax) == ["EEI", "VVV", "EII", "chosen: k = 2"]
    assert set(table["covariance"][~table["bic"].between(*ax.get_ylim())]) == {"EII"}
    assert ax.get_title("left") == "2 worse, off the scale"


def test_scores_of_named_and_unranked_models():
    two, three = (pc.fit(pc.GMM(k), blobs()) for k in (2, 3))
    named = pc.compare({AWKWARD[0]: two, AWKWARD[1]: three, "twin": two})
    assert set(AWKWARD) < set(words(plot.scores(named)))
    assert len(plot.scores(pc.compare([two, two])).lines) == 3
    ax = plot.scores(pc.select(pc.GMM, blobs(), k=[2, 400]))
    assert ax.get_title("left") == "1 of 2 models not ranked"


def test_a_check_s_plots_place_the_data_among_the_replicates():
    statistics = {AWKWARD[1]: np.mean, "gap": lambda x: np.sum(np.abs(x[:, 0] - 4) < 1.5)}
    check = pc.ppc(pc.fit(pc.GMM(1), blobs()), statistics, replicates=50)
    ax, (mean, gap) = plot.ppc(check), check.replicated.values()
    assert set(statistics) | {"data: passed", "data: failed", "beyond 6 SDs"} <= set(words(ax))
    assert_allclose(dots(ax)[:, 0], stats.zscore(mean))
    places = [ax.collections[which].get_offsets()[0, 0] for which in (1, 3)]
    assert_allclose(places, [(blobs().mean() - mean.mean()) / mean.std(), -6])
    ax = plot.ppc(check, "gap")
    assert sum(bar.get_height() for bar in ax.patches) == len(gap)
    assert ax.lines[0].get_xdata()[0] == statistics["gap"](blobs())
    assert legend_names(ax)[1].startswith("data: failed")
    with pytest.raises(pc.InputError, match="no statistic 'tails'"):
        plot.ppc(check, "tails")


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
        (lambda: plot.profile(FRAME), "not a profile"),
        (lambda: plot.profile([0, 1]), "fit must be a Fit"),
        (lambda: plot.profile(made_profile("a", None, [1]), columns="b"), "no variable 'b'"),
        (lambda: plot.profile(made_profile("a", None, [1]), level=0.5), "pass the fit"),
        (lambda: plot.scores(FRAME), "must be the result of pc.select"),
        (lambda: plot.ppc(FRAME), "must be the result of pc.ppc"),
        (lambda: plot.gap(FRAME), "must come from pc.gap"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(pc.InputError, match=message):
        call()
    assert not pyplot.get_fignums()


@pytest.fixture(scope="module")
def topics():
    return pc.fit(pc.LDA(4), planted_topics(0)[0])


def test_top_words_are_as_long_as_they_are_probable(topics):
    names = [*AWKWARD, *(f"w{number}" for number in range(198))]
    ax, table = plot.top_words(topics, 3, names, topics=[2, 0]), topics.top(3, names).set_index("cluster")
    expected = table.loc[[2, 0]]
    widths = np.array([bar.get_width() for bar in ax.patches])
    assert_allclose(widths / widths.max(), expected["value"] / expected["value"].max())
    assert [word for word in words(ax) if word in names] == expected["name"].tolist()
    assert set(AWKWARD) <= set(words(plot.top_words(topics, 200, names, topics=0)))
    with pytest.raises(pc.InputError, match="from 0 to 3"):
        plot.top_words(topics, topics=[4])


def test_proportions_are_stacked_within_their_groups(topics):
    groups = np.array(AWKWARD)[np.arange(300) % 2]
    ax = plot.proportions(topics, groups)
    heights = np.array([(data := band.get_data()).values - data.baseline for band in ax.patches]).T
    for drawn, own in zip((heights[:150], heights[150:]), AWKWARD, strict=True):
        assert_allclose(np.sort(drawn, 0), np.sort(topics.responsibilities[groups == own], 0), atol=1e-6)
        assert (np.diff(drawn.argmax(axis=1)) >= 0).all()
    assert set(AWKWARD) <= set(words(ax))
    with pytest.raises(pc.InputError, match="each of the 300 rows"):
        plot.proportions(topics, groups[1:])


def test_network_plots_show_the_blocks(topics):
    truth = np.random.default_rng(0).permutation(np.repeat([0, 1], [40, 20]))
    links = dense_graph(np.random.default_rng(1), np.where(truth[:, None] == truth, 0.6, 0))
    fit = pc.fit(pc.SBM(2), links)
    image = plot.adjacency(fit).images[0].get_array()
    assert image.sum() == links.sum() and not image[:40, 40:].any() and (image == image.T).all()
    ax = plot.block_matrix(fit)
    assert_allclose(ax.images[0].get_array(), fit.params["affinity"])
    assert f"{fit.params['affinity'][0, 0]:.2g}" in words(ax)
    with pytest.raises(pc.InputError, match="SBM or MMSB, not LDA"):
        plot.adjacency(topics)
