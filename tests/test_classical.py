"""The classical methods against R's cluster package, SciPy, scikit-learn and their own definitions."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.optimize import nnls
from scipy.sparse.csgraph import laplacian
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import cluster, datasets
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import scale
from support import blobs, flower, planted, reference_file, reference_json, same_partition

import probclust as pc
from probclust import classical as cl
from probclust.classical import dbscan

ON_BLOBS = [
    cl.DBSCAN(1.5),
    cl.OPTICS(10, eps=1.5),
    cl.HDBSCAN(15),
    cl.Hierarchical(2),
    cl.Hierarchical(2, "average"),
    cl.Divisive(2),
    cl.Spectral(2),
    cl.KMedoids(2),
    cl.FuzzyCMeans(2),
    cl.SOM((1, 2), radius=0.3),
    cl.Archetypes(2),
]
BY_DISTANCE = [model for model in ON_BLOBS if hasattr(model, "metric")]
TRUTH = np.repeat([0, 1], 150)


def reference_case(name):
    data, metric = name.split("_")
    return flower() if data == "flower" else pd.read_csv(reference_file(f"medoids/{data}.csv"))[
        ["x", "y"]
    ], metric


def with_metric(model, metric):
    return type(model)(**vars(model) | {"metric": metric})


@pytest.mark.parametrize("name", ["ruspini_euclidean", "ruspini_manhattan", "flower_gower"])
def test_medoids_are_at_least_as_good_as_pam(name):
    data, metric = reference_case(name)
    for pam in reference_json("medoids/cluster.json")["pam"][name]:
        fit = pc.fit(cl.KMedoids(pam["K"], metric=metric), data)
        assert fit.total_distance <= pam.get("exhaustive_total", pam["total"]) + 1e-8
        to_medoids = pc.distances(data, metric=metric)[fit.medoids]
        assert_allclose(to_medoids[fit.labels, np.arange(len(data))].sum(), fit.total_distance)
        assert_array_equal(fit.predict(data.iloc[fit.medoids]), range(fit.k))


def test_no_swap_improves_the_medoids_and_a_sample_comes_close():
    x = np.vstack([planted(1500, 3, 6, spread=2)[0], np.full((3, 3), 300) + np.eye(3)])
    fit, distances = pc.fit(cl.KMedoids(7), x), cdist(x, x)
    for others in itertools.combinations(fit.medoids, 6):
        assert (
            np.minimum(distances, distances[list(others)].min(axis=0)).sum(axis=1).min()
            > fit.total_distance - 1e-7
        )
    sampled = pc.fit(cl.KMedoids(7, max_rows=150), x)
    assert sampled.total_distance == pytest.approx(distances[sampled.medoids].min(axis=0).sum())
    assert sampled.total_distance < 1.002 * fit.total_distance


@pytest.mark.parametrize("name", ["agriculture_euclidean", "ruspini_euclidean", "flower_gower"])
def test_divisive_is_diana(name):
    (data, metric), diana = reference_case(name), reference_json("medoids/cluster.json")["diana"][name]
    fit = pc.fit(cl.Divisive(2, metric=metric), data)
    assert hierarchy.is_valid_linkage(np.array(fit.linkage))
    assert_allclose(fit.linkage[::-1, 2], diana["split_heights_descending"], rtol=1e-11)
    assert_allclose(fit.coefficient, diana["divisive_coefficient"], rtol=1e-11)
    for k, labels in diana["labels"].items():
        assert same_partition(fit.cut(int(k)).labels, labels)


@pytest.mark.parametrize("linkage", ["single", "complete", "average", "ward"])
def test_trees_are_scipys(linkage):
    x, counts = planted(120, 3, 4)[0], np.random.default_rng(0).integers(1, 4, 120)
    fit, tree = pc.fit(cl.Hierarchical(4, linkage), x), hierarchy.linkage(x, linkage)
    assert_allclose(fit.linkage, tree)
    assert same_partition(fit.labels, hierarchy.fcluster(tree, 4, "maxclust"))
    assert same_partition(
        fit.cut(height=tree[-9, 2]).labels, hierarchy.fcluster(tree, tree[-9, 2], "distance")
    )
    weighted, repeated = pc.fit(fit.model, x, frequencies=counts), np.repeat(x, counts, axis=0)
    tree = hierarchy.linkage(repeated, linkage)
    assert_allclose(weighted.linkage[:, 2], tree[-119:, 2])
    assert_allclose(weighted.cophenetic_correlation, hierarchy.cophenet(tree, pdist(repeated))[0])
    assert pc.fit(cl.Hierarchical(linkage=linkage), blobs()).k == 2


@pytest.mark.quick
def test_dbscan_on_a_line():
    fit = pc.fit(cl.DBSCAN(1, 3), [1, 2, 3, 6, 8, 9, 10, 15])
    assert fit.labels.tolist() == [0, 0, 0, -1, 1, 1, 1, -1]
    assert fit.to_frame()["kind"].tolist()[:4] == ["border", "core", "border", "noise"]
    assert fit.predict([2.9, 3.5, 8.2]).tolist() == [0, -1, 1]
    assert pc.fit(cl.DBSCAN(0.1, 3), [0.6, 0.7, 0.8]).labels.tolist() == [0, 0, 0]
    assert "0 clusters" in pc.fit(cl.DBSCAN(0.1), [1, 2, 3]).summary()


@pytest.mark.parametrize("border", [1.9, 2, 2.1])
def test_a_border_point_joins_its_nearest_core_in_any_order(border):
    x, seen = np.array([0, 0.1, 0.2, 0.5, border, 3.5, 3.8, 3.9, 4]), set()
    for order in (np.random.default_rng(seed).permutation(9) for seed in range(8)):
        seen.add(tuple(pc.fit(cl.DBSCAN(1.65, 4), x[order]).labels[np.argsort(order)]))
    (labels,) = seen
    assert labels[0] != labels[-1]
    assert labels[4] == labels[0 if border <= 2 else -1]


@pytest.mark.parametrize(
    ("rows", "columns", "eps", "kept"), [(9000, 2, 0.12, 2**25), (9000, 2, 0.3, 99), (2000, 14, 3.2, 2**25)]
)
def test_dbscan_has_scikit_learns_cores(rows, columns, eps, kept, monkeypatch):
    monkeypatch.setattr(dbscan, "_MOST_KEPT", kept)
    x, counts = planted(rows, columns, 5)[0], np.random.default_rng(0).integers(1, 3, rows)
    fit = pc.fit(cl.DBSCAN(eps, 9), x, frequencies=counts)
    other = cluster.DBSCAN(eps, min_samples=9).fit(x, sample_weight=counts)
    assert_array_equal(np.flatnonzero(fit.core), other.core_sample_indices_)
    assert_array_equal(fit.noise, other.labels_ < 0)
    assert same_partition(fit.labels[fit.core], other.labels_[fit.core])


@pytest.mark.filterwarnings("ignore:Graph is not fully connected")
@pytest.mark.parametrize("prepare", [None, "standard"])
def test_two_moons(prepare):
    x, truth = datasets.make_moons(600, noise=0.08, random_state=42)
    peers = (
        cluster.DBSCAN(0.22, min_samples=8),
        cluster.SpectralClustering(2, affinity="nearest_neighbors", n_neighbors=15, random_state=0),
    )
    for model, peer in zip((cl.DBSCAN(0.22, 8), cl.Spectral(2, neighbors=15)), peers, strict=True):
        expected = ari(truth, peer.fit_predict(scale(x) if prepare else x))
        assert ari(truth, pc.fit(model, x, prepare=prepare).labels) == pytest.approx(expected, abs=1e-9)
    assert ari(truth, pc.fit(cl.DBSCAN(min_samples=8), x, prepare=prepare).labels) > 0.85
    assert_allclose(cl.k_distance(x, 8).distances, np.sort(np.sort(cdist(x, x))[:, 7]))


def test_optics_and_hdbscan_are_scikit_learns():
    x = planted(300, 2, 4, spread=7)[0]
    fit = pc.fit(cl.OPTICS(8, xi=0.05, min_cluster_size=15), x)
    other = cluster.OPTICS(min_samples=8, min_cluster_size=15).fit(x)
    assert_array_equal(fit.ordering, other.ordering_)
    assert_allclose(fit.reachability, other.reachability_)
    assert same_partition(fit.labels, other.labels_)
    cut = cluster.OPTICS(min_samples=8, cluster_method="dbscan", eps=0.7).fit(x)
    assert same_partition(pc.fit(cl.OPTICS(8, eps=0.7), x).labels, cut.labels_)
    fit, other = pc.fit(cl.HDBSCAN(10), x), cluster.HDBSCAN(10, copy=True).fit(x)
    assert same_partition(fit.labels, other.labels_)
    assert_allclose(fit.strengths, other.probabilities_)
    assert fit.predict([[999, 999]]).tolist() == [-1]


@pytest.mark.parametrize("kind", ["random_walk", "symmetric", "unnormalised"])
@pytest.mark.parametrize(("rows", "columns"), [(150, 2), (700, 2), (700, 8)])
def test_spectral_has_the_laplacians_eigenvalues(kind, rows, columns):
    x = planted(rows, columns, 3, spread=2 / columns**0.5)[0]
    fit, links = pc.fit(cl.Spectral(3, laplacian=kind), x), kneighbors_graph(x, 9).toarray()
    links = (links + links.T) / 2
    assert_allclose(
        fit.eigenvalues, np.linalg.eigvalsh(laplacian(links, kind != "unnormalised"))[:6], atol=1e-7
    )
    cuts = [
        links[fit.labels == one][:, fit.labels != one].sum() / links[fit.labels == one].sum()
        for one in range(3)
    ]
    assert_allclose(fit.normalised_cut, sum(cuts))


@pytest.mark.parametrize("graph", ["neighbors", "gaussian", "epsilon"])
def test_the_eigengap_finds_k(graph):
    x, truth = datasets.make_blobs(400, centers=[[0, 0], [6, 0], [0, 6], [6, 6]], random_state=0)
    fit = pc.fit(cl.Spectral(graph=graph), x)
    assert fit.k == 4
    assert ari(truth, fit.labels) > 0.95


def test_spectral_on_a_given_graph_and_on_too_many_pieces():
    club = nx.karate_club_graph()
    club.add_node("alone")
    labels = pc.fit(cl.Spectral(2, graph="precomputed"), club).to_frame()["label"]
    assert labels["alone"] == -1
    assert ari([club.nodes[node]["club"] for node in range(34)], labels.iloc[:34]) > 0.85
    x = np.vstack([blobs() * 3, blobs()[:30] / 9 + [50, 40]])
    assert same_partition(pc.fit(cl.Spectral(2), x).labels, [*TRUTH, *[1] * 30])


@pytest.mark.parametrize(("rows", "fuzziness"), [(300, 2), (300, 1.4), (40_000, 2)])
def test_fuzzy_c_means_ends_at_bezdeks_fixed_point(rows, fuzziness):
    x, truth = planted(rows, 3, 4, spread=6)
    fit = pc.fit(cl.FuzzyCMeans(4, fuzziness), x)
    squares = cdist(x, fit.params["centre"], "sqeuclidean")
    odds = squares ** (-1 / (fuzziness - 1))
    assert_allclose(fit.memberships, odds / odds.sum(axis=1, keepdims=True), atol=1e-9)
    pull = fit.memberships**fuzziness
    assert_allclose(fit.params["centre"], pull.T @ x / pull.sum(axis=0)[:, None], atol=1e-4)
    assert_allclose(fit.objective, (pull * squares).sum())
    assert (np.diff(fit.history) <= 1e-9 * fit.objective).all()
    assert ari(truth, fit.labels) > 0.9
    assert list(fit.to_frame(x[:2])) == ["label", *(f"membership_{one}" for one in range(4))]


def test_fuzziness_is_lowered_where_centres_would_coincide():
    x, truth = planted(400, 50, 4, spread=0.7)
    fit = pc.fit(cl.FuzzyCMeans(4), x)
    assert pc.fit(cl.FuzzyCMeans(4, 2), x).partition_coefficient < 0.26
    assert fit.fuzziness < 2
    assert ari(truth, fit.labels) > 0.95


def test_a_map_unfolds_to_kohonens_fixed_point():
    x = np.random.default_rng(0).random((1500, 2)) * [2, 1]
    fit = pc.fit(cl.SOM((4, 7), epochs=150), x)
    units, grid = fit.params["centre"], np.transpose(np.divmod(np.arange(28), 7))
    assert_array_equal(fit.labels, cdist(x, units).argmin(axis=1))
    pull = np.exp(-0.5 * cdist(grid, grid[fit.labels], "sqeuclidean") / 0.7**2)
    assert_allclose(units, pull @ x / pull.sum(axis=1, keepdims=True), atol=2e-3)
    assert_allclose(fit.quantisation_error, cdist(x, units).min(axis=1).mean())
    assert fit.topographic_error < 0.01
    assert_allclose(fit.u_matrix[0, 0], np.linalg.norm(units[[1, 7]] - units[0], axis=1).mean())


def test_archetypes_are_the_corners():
    rng = np.random.default_rng(0)
    corners = rng.normal(0, 5, (4, 6))
    x = rng.dirichlet([0.3] * 4, 5000) @ corners + rng.normal(0, 0.02, (5000, 6))
    fit = pc.fit(cl.Archetypes(4), x)
    found = fit.params["archetype"]
    assert cdist(corners, found).min(axis=1).max() < 0.15

    def blend(of, target):
        return nnls(np.vstack([of.T, np.full(len(of), 1e5)]), np.append(target, 1e5))

    assert_allclose(fit.memberships[:40], [blend(found, row)[0] for row in x[:40]], atol=1e-5)
    assert max(blend(x, corner)[1] for corner in found) < 1e-5
    assert_allclose(fit.residual_ss, ((x - fit.memberships @ found) ** 2).sum())


@pytest.mark.parametrize("model", ON_BLOBS, ids=str)
def test_every_method_is_a_fit(model, tmp_path):
    frame = pd.DataFrame(np.vstack([blobs(), [[np.nan] * 2]]), [f"r{row}" for row in range(301)], ["a", "b"])
    fit = pc.fit(model, frame)
    assert ari(TRUTH, fit.labels[:300]) > 0.95
    assert fit.labels[300] == -1
    assert fit.to_frame().index.equals(frame.index)
    assert fit.predict(pd.DataFrame({"b": [0, 6], "a": [0, 8]})).tolist() == fit.labels[[0, 299]].tolist()
    assert same_partition(pc.fit(model, blobs() + 1e6).labels, fit.labels[:300])
    for member in ("bic", "log_likelihood", "predict_proba", "sample"):
        with pytest.raises(pc.InputError, match=f"{type(model).__name__} (has no likelihood|gives)"):
            getattr(fit, member)
    with pytest.raises(pc.InputError, match="takes no engine"):
        pc.fit(model, frame, pc.EM())
    sure = pc.confidence(fit, 3)
    assert np.isnan(sure[300])
    assert sure[:300].mean() > 0.95
    fit.save(tmp_path / "fit")
    loaded = pc.load(tmp_path / "fit")
    assert loaded.summary() == fit.summary()
    pd.testing.assert_frame_equal(loaded.to_frame(), fit.to_frame())
    if fit.params:
        assert_array_equal(loaded.predict(frame), fit.labels)


@pytest.mark.parametrize("model", BY_DISTANCE, ids=str)
def test_a_precomputed_matrix_gives_what_its_metric_does(model):
    x, counts = blobs()[::3], np.random.default_rng(0).integers(0, 3, 100)
    named = pc.fit(with_metric(model, "manhattan"), x, frequencies=counts)
    given = pc.fit(with_metric(model, "precomputed"), pdist(x, "cityblock"), frequencies=counts)
    assert same_partition(named.labels, given.labels)
    assert same_partition(named.predict(x + 0.1), given.predict(cdist(x + 0.1, x, "cityblock")))
    assert_allclose(
        pc.metrics.silhouette(x, named), pc.metrics.silhouette(squareform(pdist(x, "cityblock")), given)
    )
    repeated = pc.fit(named.model, np.repeat(x, counts, axis=0))
    assert same_partition(np.repeat(named.labels, counts), repeated.labels)


def test_confidence_is_low_between_clusters_and_stability_finds_k():
    x = np.vstack([blobs(), [[4.03, 2.9]]])
    sure = pc.confidence(pc.fit(cl.KMedoids(2, restarts=1), x), 30)
    assert sure[:300].min() == 1
    assert sure[300] < 0.95
    assert pc.stability(cl.Hierarchical, blobs(), k=[2, 3, 4], replicates=6).k == 2


@pytest.mark.parametrize(
    ("model", "instead"),
    [
        (cl.Hierarchical(2, "average"), "Ward"),
        (cl.Divisive(2), "KMedoids"),
        (cl.Spectral(2, sigma=1), "neighbors"),
        (cl.HDBSCAN(metric="gower"), "OPTICS"),
    ],
    ids=str,
)
def test_a_square_that_cannot_fit_is_refused(model, instead):
    with pytest.raises(pc.InputError, match=f"1,000,000 rows would need .* TB of memory.*{instead}"):
        pc.fit(model, np.random.default_rng(0).normal(size=(10**6, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cl.DBSCAN(-1), "eps"),
        (lambda: cl.Hierarchical(2, "median"), "linkage must be"),
        (lambda: cl.Hierarchical(2, height=1), "not both"),
        (lambda: cl.Spectral(2, 10, sigma=1), "more than one graph"),
        (lambda: cl.OPTICS(xi=0.1, eps=1), "not both"),
        (lambda: pc.fit(cl.DBSCAN(), blobs() * 1e-200), "too small to square"),
        (lambda: pc.fit(cl.FuzzyCMeans(2), blobs() * 1e-200), "too small to square"),
        (lambda: pc.fit(cl.Spectral(2), np.ones(50)), "2 distinct rows"),
        (lambda: pc.stability(cl.DBSCAN(1e-4), blobs()), "only noise"),
        (lambda: pc.plot.proportions(pc.fit(cl.DBSCAN(1e-4), blobs())), "every row is noise"),
        (lambda: pc.ppc(pc.fit(cl.DBSCAN(), blobs())), "use pc.stability"),
        (lambda: pc.elbow(cl.Hierarchical, blobs(), by="distance"), "is for KMedoids"),
        (lambda: cl.FuzzyCMeans(2, 1), "above 1"),
        (lambda: cl.SOM((1, 2, 3)), "shape"),
        (lambda: pc.fit(cl.KMedoids(3), [1, 1, 2, 2]), "distinct rows, 2"),
        (lambda: pc.fit(cl.Divisive(3), [1, 1, 2, 2]), "distinct rows, 2"),
        (lambda: pc.fit(cl.KMedoids(2), [[1, 2], [3, np.nan]]), "row 1, column 1.*nan_euclidean"),
        (lambda: pc.fit(cl.DBSCAN(), pd.DataFrame({"a": ["x", "y"]})), "'a'.*gower"),
        (lambda: pc.fit(cl.OPTICS(), blobs(), sampling_weights=TRUTH + 1), "whole frequencies"),
        (lambda: pc.fit(cl.DBSCAN(metric="precomputed"), blobs()), "must be square"),
        (lambda: pc.fit(cl.DBSCAN(metric="precomputed"), np.eye(3)), "not similarities"),
        (lambda: pc.fit(cl.DBSCAN(metric="precomputed"), [[0, 1], [2, 0]]), "symmetric"),
        (lambda: pc.select(cl.KMedoids, blobs(), k=[2]), "no likelihood.*pc.stability"),
        (lambda: pc.plot.dendrogram(pc.fit(cl.DBSCAN(), blobs())), "Hierarchical or Divisive"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(pc.InputError, match=message):
        call()


def test_defaults_find_many_clusters_and_in_many_columns():
    x, truth = datasets.make_blobs(750, 10, centers=25, cluster_std=0.5, random_state=1)
    for model in (cl.OPTICS(), cl.Spectral(), cl.Hierarchical()):
        assert ari(truth, pc.fit(model, x).labels) > 0.99
    wine = scale(datasets.load_wine().data)
    assert pc.fit(cl.Hierarchical(linkage="average"), wine).k < 15
    assert pc.fit(cl.Hierarchical(), reference_case("ruspini_euclidean")[0]).k == 4


def test_optics_takes_whole_valleys_of_any_depth():
    x = np.vstack([blobs(), blobs() / 20 + 20, [[1e9, 1e9]]])
    assert same_partition(pc.fit(cl.OPTICS(), x).labels, [*TRUTH, *TRUTH + 2, -1])
    assert pc.fit(cl.OPTICS(), np.ones((9, 2))).labels.tolist() == [0] * 9


def test_spectral_on_copies_few_rows_and_one_column():
    assert same_partition(pc.fit(cl.Spectral(2), np.repeat(blobs(), 12, axis=0)).labels, np.repeat(TRUTH, 12))
    assert same_partition(pc.fit(cl.Spectral(), blobs().round()).labels, TRUTH)
    assert same_partition(pc.fit(cl.Spectral(2), [1, 10, 2, 11, 3, 12]).labels, [0, 1] * 3)
    assert ari(TRUTH, pc.fit(cl.Spectral(2, graph="gaussian"), blobs()[:, 0]).labels) > 0.95


@pytest.mark.parametrize("middle", [0, 4, 8])
def test_a_row_between_two_medoids_is_predicted_as_it_was_labelled(middle):
    x = np.insert([0.0, 0, 0, 2, 2, 2, 2, 2], middle, 1)
    for seed in range(4):
        fit = pc.fit(cl.KMedoids(2), x, seed=seed)
        assert_array_equal(fit.predict(x), fit.labels)


def test_restarts_reach_the_best_optimum():
    iris = datasets.load_iris().data
    losses = [pc.fit(cl.Archetypes(6), iris, seed=seed).residual_ss for seed in (0, 2)]
    assert max(losses) < 1.005 * min(losses)
    x = planted(900, 4, 12)[0]
    best = min(pc.fit(cl.KMedoids(3), x, seed=seed).total_distance for seed in range(3))
    assert pc.fit(cl.KMedoids(3, restarts=10), x).total_distance <= best + 1e-8


def test_resampling_gives_a_density_method_no_copies():
    assert pc.confidence(pc.fit(cl.HDBSCAN(), blobs()), 6).mean() > 0.95
    assert pc.stability(cl.HDBSCAN(), blobs(), replicates=6).stable


def test_choosing_k_from_distances_alone():
    given = {"data": pdist(blobs()[::3]), "k": range(1, 5), "metric": "precomputed"}
    elbow = pc.elbow(cl.KMedoids, **given)
    assert (elbow.k, elbow.by) == (2, "distance")
    assert elbow.table["distance"][0] == pytest.approx(squareform(given["data"]).sum(axis=1).min())
    assert pc.plot.elbow(elbow, ax=Figure().subplots()).get_yscale() == "log"
    assert pc.stability(cl.Hierarchical, replicates=6, **given).k == 2
    for call in (
        lambda: pc.elbow(cl.Hierarchical, **given),
        lambda: pc.gap(cl.KMedoids, **given),
        lambda: pc.metrics.within_ss(squareform(given["data"]), elbow.best),
    ):
        with pytest.raises(pc.InputError, match="needs coordinates"):
            call()


def test_a_row_with_no_values_has_no_silhouette():
    x = np.vstack([blobs(), [[np.nan] * 2]])
    fit = pc.fit(cl.KMedoids(2, metric="nan_euclidean"), x)
    assert_allclose(pc.metrics.silhouette(x, fit), [*pc.metrics.silhouette(blobs(), TRUTH), np.nan])


def test_a_far_outlier_runs_off_the_plots():
    x = np.vstack([blobs(), [[1e9, 1e9]]])
    for plot, model in ((pc.plot.k_distance, cl.DBSCAN()), (pc.plot.reachability, cl.OPTICS())):
        assert plot(pc.fit(model, x), ax=Figure().subplots()).get_ylim()[1] < 10


def test_named_columns_of_a_prepared_fit_are_drawn_as_given():
    frame = pd.DataFrame(blobs(), columns=["a", "b"])
    fit = pc.fit(cl.KMedoids(2), frame, prepare=pc.Prepare("standard", 1))
    ax = pc.plot.clusters(fit, frame, columns=["a", "b"], ax=Figure().subplots())
    assert_allclose(np.sort(ax.collections[0].get_offsets(), axis=0), np.sort(frame, axis=0))


def test_plots_show_the_fits_own_numbers():
    x = planted(200, 2, 3)[0]

    def draw(plot, model):
        fit = pc.fit(model, x)
        return fit, plot(fit, ax=Figure().subplots())

    fit, ax = draw(pc.plot.dendrogram, cl.Hierarchical(3))
    assert_allclose([branch[1, 1] for branch in ax.collections[0].get_segments()], fit.linkage[-29:, 2])
    assert (
        sum(int(name[1:-1]) if "(" in (name := tick.get_text()) else 1 for tick in ax.get_xticklabels())
        == 200
    )
    fit, ax = draw(pc.plot.k_distance, cl.DBSCAN())
    assert ax.lines[1].get_ydata()[0] == fit.eps in ax.lines[0].get_ydata()
    fit, ax = draw(pc.plot.reachability, cl.OPTICS())
    assert_allclose(
        np.concatenate([run.get_data().values for run in ax.patches])[1:], fit.reachability[fit.ordering][1:]
    )
    fit, ax = draw(pc.plot.eigenvalues, cl.Spectral(3))
    assert_allclose(ax.lines[0].get_ydata(), fit.eigenvalues)
    fit, ax = draw(pc.plot.u_matrix, cl.SOM(3))
    assert_allclose(ax.images[0].get_array(), fit.u_matrix)
    fit, ax = draw(pc.plot.simplex, cl.Archetypes(2))
    assert_allclose(
        np.sort(ax.collections[0].get_offsets()[:, 1]), np.sort(fit.memberships @ [1, -1]), atol=1e-12
    )
