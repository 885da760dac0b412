"""Block models against enumeration, planted graphs and real ones."""

import networkx as nx
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from blends import matching
from graphs import aligned, dense_graph, enumerate_blocks, log_joint, planted_graph
from scipy.sparse import block_diag, csr_array, diags_array
from sklearn.metrics import roc_auc_score
from support import reference_file

import probclust as pc

KARATE = nx.to_scipy_sparse_array(nx.karate_club_graph(), weight=None)
QUICK = pc.BP(restarts=3)
TRUTH = np.repeat([0, 1, 2], [50, 40, 30])
CHANCES = np.array([[0.3, 0.02, 0.05], [0.02, 0.4, 0.02], [0.05, 0.02, 0.5]])
GRAPH = dense_graph(np.random.default_rng(0), CHANCES[TRUTH][:, TRUTH])


def real(name):
    return (pd.read_csv(reference_file(f"graphs/{name}_{part}.csv")) for part in ("edges", "nodes"))


@pytest.fixture(scope="module")
def fit():
    return pc.fit(pc.SBM(3, degree_corrected=False), GRAPH)


def tiny(kind):
    rng, halves = np.random.default_rng(4), np.arange(10) // 5
    chances = np.where(halves[:, None] == halves, 0.8, 0.15)
    links = dense_graph(rng, chances, directed=kind == "directed")
    return links + 5 * dense_graph(rng, chances / 5) if kind == "weighted" else links


TINY = [
    ("plain", False, ()),
    ("plain", False, ((0, 1), (2, 7), (3, 4))),
    ("directed", True, ()),
    ("weighted", True, ()),
]


@pytest.mark.parametrize(("kind", "corrected", "hidden"), TINY)
@pytest.mark.sampled(2)
def test_gibbs_matches_enumeration_and_the_bound_is_below_it(kind, corrected, hidden):
    links, model, options = tiny(kind), pc.SBM(2, corrected), {"held_out": list(hidden) or None}
    evidence, together = enumerate_blocks(links, corrected, kind == "directed", hidden)
    # A draw holds probabilities given the other nodes, so it shows pairs exactly only against a node held
    # still.
    known = np.where(np.arange(10) == 0, 0, -1)
    draws = (
        40_000 if kind == "weighted" else 5000
    )  # strong links make the two labellings slow to trade places
    drawn = pc.fit(model, links, pc.Gibbs(draws=draws), known_labels=known, **options)
    np.testing.assert_allclose(
        drawn.draws["responsibilities"][:, :, 0].mean(axis=(0, 1)), together[0], atol=0.04
    )
    variational = pc.fit(model, links, pc.VI(), **options)
    assert evidence - 6 < variational.elbo < evidence
    if not corrected:
        assert variational.icl == pytest.approx(
            -2 * log_joint(links, variational.labels, 2, False, False, hidden, worth=1)
        )


@pytest.mark.parametrize("corrected", [False, True])
def test_one_block_has_the_exact_evidence(corrected):
    links = tiny("weighted")
    exact = log_joint(links, np.zeros(10, int), 1, corrected, False)
    assert pc.fit(pc.SBM(1, corrected), links, pc.VI()).elbo == pytest.approx(exact)


@pytest.mark.parametrize("engine", [pc.EM, pc.VI])
@pytest.mark.parametrize("model", [pc.SBM(3, False), pc.SBM(3), pc.MMSB(3)], ids=str)
@pytest.mark.sampled(3)
def test_the_bound_never_falls(model, engine):
    opposite = dense_graph(np.random.default_rng(0), (0.4 - 0.38 * np.eye(3))[TRUTH][:, TRUTH])
    for seed, links in enumerate([GRAPH, opposite] * 2):
        start = 0.6 * np.random.default_rng(seed).dirichlet(np.full(3, 0.3), 120) + 0.4 * np.eye(3)[TRUTH]
        history = pc.fit(model, links, engine(tol=0, max_iter=40), init=start).history
        assert len(history) == 40
        assert (np.diff(history) >= -1e-8).all()
        assert history[-1] > history[0] + 10


@pytest.mark.quick
def test_blocks_rates_and_scores(fit):
    assert fit.labels.tolist() == TRUTH.tolist()
    np.testing.assert_allclose(fit.params["affinity"], CHANCES, atol=0.04)
    chances = fit.params["affinity"][TRUTH][:, TRUTH]
    by_pair = np.triu(np.where(GRAPH, np.log(chances), np.log1p(-chances)), 1).sum()
    assert fit.log_likelihood == pytest.approx(by_pair + np.log(fit.weights[TRUTH]).sum(), abs=0.2)
    assert (fit.n, fit.n_parameters) == (120 * 119 / 2, 8)
    np.testing.assert_allclose(
        fit.link_probability([(0, 1), (0, 119), (5, 5)]), [chances[0, 1], chances[0, 119], 0], atol=1e-3
    )
    assert fit.predict(GRAPH).tolist() == TRUTH.tolist()
    table = fit.intervals(0.99).query("parameter == 'affinity'")
    assert ((table["lower"] < CHANCES.ravel()) & (CHANCES.ravel() < table["upper"])).all()


@pytest.mark.parametrize(
    ("name", "k", "corrected", "least", "most"),
    [
        ("polblogs", 2, True, 0.7, 1),
        ("polblogs", 2, False, 0, 0.02),
        ("football", 12, True, 0.9, 1),
        ("dolphins", 2, True, 0.75, 1),
        ("sampson", 3, True, 0.85, 1),
    ],
)
def test_real_graphs(name, k, corrected, least, most):
    edges, nodes = real(name)
    found = pc.fit(pc.SBM(k, corrected), edges)
    assert least <= pc.metrics.nmi(nodes["label"], found.labels) <= most + 1e-9
    assert found.kind == ("directed" if name == "sampson" else "undirected")


@pytest.mark.slow
def test_select_on_football_and_on_a_random_graph():
    table = pc.select(pc.SBM, next(real("football")), k=range(7, 15), degree_corrected=[True, False])
    assert table.by == "icl"
    assert 9 <= table.best.k <= 12
    assert 9 <= next(own.k for (_, corrected), own in table.fits.items() if corrected) <= 12
    noise = dense_graph(np.random.default_rng(1), np.full((120, 120), 0.13))
    assert pc.select(pc.SBM, noise, k=range(1, 4), degree_corrected=[True, False], engine=QUICK).best.k == 1


def test_select_by_held_out_links_and_of_degree_correction():
    assert pc.select(pc.SBM, GRAPH, k=range(1, 5), by="cv", folds=5, engine=QUICK).best.k == 3
    for spread in (0, 0.8):
        links = planted_graph(np.random.default_rng(0), 120, 3, 14, within=0.85, spread=spread)[0]
        best = pc.select(pc.SBM, links, k=3, degree_corrected=[True, False], engine=QUICK).best
        assert best.model.degree_corrected == (spread > 0)


@pytest.mark.parametrize(
    ("k", "snr", "accuracy"), [(2, 1.3, 0.65), (4, 1.3, 0.55), (2, -1.3, 0.65), (4, 2.5, 0.88)]
)
@pytest.mark.sampled(2)
def test_sparse_graphs_near_the_threshold_are_found_and_calibrated(k, snr, accuracy):
    links, truth = planted_graph(np.random.default_rng(0), 10_000, k, 8, snr=snr)
    shares = aligned(truth, pc.fit(pc.SBM(k), links, QUICK).responsibilities)
    assert (shares.argmax(axis=1) == truth).mean() > accuracy
    assert pc.metrics.calibration_error(truth, shares) <= 0.03


@pytest.mark.parametrize(
    ("chances", "corrected", "directed"),
    [
        ([[0.02, 0.3, 0.3], [0.3, 0.02, 0.3], [0.3, 0.3, 0.02]], True, False),
        ([[0.01, 0.04, 0.2], [0.04, 0.25, 0.5], [0.2, 0.5, 0.9]], False, False),
        ([[0.3, 0.02, 0.02], [0.02, 0.02, 0.4], [0.02, 0.4, 0.02]], True, False),
        ([[0.15, 0.28, 0.02], [0.02, 0.15, 0.28], [0.28, 0.02, 0.15]], True, True),
    ],
    ids=["disassortative", "core and periphery", "both kinds", "a cycle that only directions show"],
)
@pytest.mark.sampled(2)
def test_other_kinds_of_structure(chances, corrected, directed):
    links = dense_graph(np.random.default_rng(0), np.array(chances)[TRUTH][:, TRUTH], directed)
    assert pc.metrics.ari(TRUTH, pc.fit(pc.SBM(3, corrected), links)) > 0.95


def test_counts_alone_can_show_the_blocks():
    rates = np.triu(np.random.default_rng(0).poisson(300 + 100 * CHANCES[TRUTH][:, TRUTH]), 1)
    found = pc.fit(pc.SBM(3, False), rates + rates.T, QUICK)
    assert found.labels.tolist() == TRUTH.tolist()
    np.testing.assert_allclose(found.params["affinity"], 300 + 100 * CHANCES, rtol=0.01)


@pytest.mark.parametrize(
    "engine", [QUICK, pc.VI(restarts=3), pc.Gibbs(2, 20, 50)], ids=lambda engine: type(engine).__name__
)
@pytest.mark.sampled(3)
def test_co_clustering(engine, tmp_path):
    columns = np.repeat([0, 1], [60, 30])
    chances = np.array([[0.5, 0.05], [0.05, 0.5], [0.3, 0.9]])
    frame = pd.DataFrame(np.random.default_rng(0).random((120, 90)) < chances[TRUTH][:, columns]).add_prefix(
        "c"
    )
    found = pc.fit(pc.SBM((3, 2), False), frame, engine)
    assert found.labels.tolist() == TRUTH.tolist()
    assert found.column_frame()["label"].to_dict() == dict(zip(frame, columns, strict=True))
    np.testing.assert_allclose(found.params["affinity"], chances, atol=0.03)
    assert found.sample().shape == (120, 90)
    assert engine is QUICK or found.draws["affinity"].shape[2:] == (3, 2)
    found.save(tmp_path / "fit")
    loaded = pc.load(tmp_path / "fit")
    assert (str(loaded), loaded.link_probability([(0, "c70")])) == (
        str(found),
        found.link_probability([(0, "c70")]),
    )
    assert loaded.column_frame().equals(found.column_frame())


class Heights(pc.Family):
    def prior(self, data):
        return {
            "centre": dist.Normal(data.mean(), 3 * data.std()),
            "scale": dist.LogNormal(np.log(data.std()), 1),
        }

    def likelihood(self, params):
        return dist.Laplace(params["centre"], params["scale"])


@pytest.mark.slow
def test_attributes_and_links_together_beat_either():
    rng = np.random.default_rng(0)
    links, truth = planted_graph(rng, 1500, 2, 6, snr=1.6)
    frame = pd.DataFrame(
        {"height": rng.normal(1.6 * truth), "club": np.where(rng.random(1500) < 0.25 + 0.5 * truth, "a", "b")}
    )
    frame = frame.mask(rng.random(frame.shape) < 0.1)

    def accuracy(found):
        return (aligned(truth, found.responsibilities).argmax(axis=1) == truth).mean()

    both, alone = pc.fit(pc.SBM(2), links, QUICK, covariates=frame), accuracy(pc.fit(pc.SBM(2), links, QUICK))
    assert accuracy(both) > max(alone, accuracy(pc.fit(pc.Mixture(pc.Auto(), 2), frame))) + 0.05
    np.testing.assert_allclose(np.sort(both.params["mean"].ravel()), [0, 1.6], atol=0.15)
    assert "club=a" in str(both)
    blank = frame[:1].mask(np.ones((1, 2), bool))
    beside_others = both.predict_proba(links[:2], covariates=pd.concat([blank, frame[1:2]]))
    np.testing.assert_allclose(both.predict_proba(links[:1], covariates=blank), beside_others[:1])
    custom = pc.fit(pc.SBM(2, attributes=Heights()), links, pc.Gibbs(1, 30, 100), covariates=frame["height"])
    assert accuracy(custom) > alone + 0.03


def test_known_labels_name_the_blocks():
    named = nx.relabel_nodes(nx.karate_club_graph(), "n{}".format)
    found = pc.fit(pc.SBM(2), named, known_labels={"n0": "Hi", "n33": "Officer"})
    clubs = [club.removeprefix("Mr. ") for _, club in named.nodes(data="club")]
    assert (np.array(found.classes)[found.labels] == clubs).sum() >= 32
    assert found.to_frame().loc["n0", "p_0"] == 1


def test_held_out_pairs_are_not_seen_and_are_predicted():
    first, second = np.triu_indices(120, 1)
    pairs = np.column_stack([first, second])[np.random.default_rng(0).random(len(first)) < 0.3]
    flipped = GRAPH.copy()
    flipped[tuple(pairs.T)] = flipped[tuple(pairs.T[::-1])] = 1 - GRAPH[tuple(pairs.T)]
    found, other = (pc.fit(pc.SBM(3), links, QUICK, held_out=pairs) for links in (GRAPH, flipped))
    np.testing.assert_array_equal(found.responsibilities, other.responsibilities)
    chances = found.link_probability(pairs)
    assert chances.mean() == pytest.approx(GRAPH[tuple(pairs.T)].mean(), rel=0.1)
    assert roc_auc_score(GRAPH[tuple(pairs.T)], chances) > 0.78


def test_forms_of_input_agree(fit):
    model, names = pc.SBM(3, degree_corrected=False), [f"n{node:03}" for node in range(120)]
    graph = nx.relabel_nodes(nx.from_numpy_array(GRAPH), dict(enumerate(names)))
    edges = nx.to_pandas_edgelist(graph).sample(frac=1, random_state=0)
    both_ways = pd.concat([edges, edges.rename(columns={"source": "target", "target": "source"})])
    square = pd.DataFrame(GRAPH, names, names)[names[::-1]]
    for data in (
        graph,
        edges,
        both_ways.rename(columns=str.upper),
        edges.iloc[:, :2].set_axis(["a", "b"], axis=1),
        square,
    ):
        frame = pc.fit(model, data).to_frame()
        assert frame.index.tolist() == names
        np.testing.assert_array_equal(frame, fit.to_frame())
    np.testing.assert_array_equal(pc.fit(model, csr_array(GRAPH)).responsibilities, fit.responsibilities)
    assert pc.fit(pc.SBM(1, directed=True), edges).kind == "directed"


def test_hard_case_29_isolated_nodes_and_self_loops():
    plain = pc.fit(pc.SBM(2), KARATE)
    padded = pc.fit(pc.SBM(2), block_diag([KARATE, csr_array((3, 3))]))
    assert padded.responsibilities.shape == (37, 2)
    assert pc.metrics.ari(padded.labels[:34], plain.labels) == 1
    np.testing.assert_allclose(padded.responsibilities[34:], np.tile(padded.weights, (3, 1)), atol=1e-3)
    looped = pc.fit(pc.SBM(2), KARATE + diags_array((np.arange(34) < 5) * 1.0))
    np.testing.assert_array_equal(looped.responsibilities, plain.responsibilities)
    assert (looped.self_loops, looped.log_likelihood, looped.icl) == (5, plain.log_likelihood, plain.icl)
    assert "Set aside 5 self-loops" in str(looped)


@pytest.mark.parametrize("corrected", [False, True])
def test_samples_have_the_fitted_rates(corrected):
    found, members = pc.fit(pc.SBM(3, corrected), GRAPH, QUICK), np.eye(3)[TRUTH]
    drawn = [found.sample(seed=seed).toarray() for seed in range(60)]
    assert all((one == one.T).all() and one.max() == 1 and not one.trace() for one in drawn)
    np.testing.assert_allclose(
        members.T @ np.mean(drawn, axis=0) @ members, members.T @ GRAPH @ members, rtol=0.1
    )
    assert found.sample(30).shape == (30, 30)


def test_checks_pass_a_true_model_and_name_what_is_wrong(fit):
    assert pc.ppc(fit, replicates=100).passed
    ring = pc.ppc(pc.fit(pc.SBM(3), nx.watts_strogatz_graph(120, 14, 0.1, seed=0), QUICK), replicates=100)
    assert "the graph has more triangles than the model gives" in ring.failures
    hubs = nx.barabasi_albert_graph(120, 3, seed=0)
    assert (
        "degrees vary more than the model gives"
        in pc.ppc(pc.fit(pc.SBM(1, False), hubs), replicates=100).failures
    )
    table = pc.ppc(pc.fit(pc.SBM(2), KARATE), replicates=20).table.set_index("statistic")["observed"]
    assert table[["triangles", "components", "largest_degree"]].tolist() == [45, 1, 17]


def test_modularity_is_that_of_networkx():
    for graph in (nx.karate_club_graph(), nx.gnp_random_graph(34, 0.2, seed=0, directed=True)):
        graph.add_edge(3, 3, weight=2.5)
        expected = nx.community.modularity(graph, [range(first, 34, 3) for first in range(3)], resolution=0.7)
        assert pc.metrics.modularity(graph, np.arange(34) % 3, resolution=0.7) == pytest.approx(expected)


@pytest.mark.parametrize(
    "engine", [None, pc.VI(restarts=3), pc.Gibbs(1, 50, 100)], ids=lambda engine: type(engine).__name__
)
@pytest.mark.sampled(3)
def test_mixed_memberships_are_recovered(engine):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.full(3, 0.3), 400)
    chances = truth @ (0.3 * np.eye(3) + 0.01) @ truth.T
    found = pc.fit(pc.MMSB(3), dense_graph(rng, chances), engine)
    shares = found.responsibilities[:, matching(truth.T, found.responsibilities.T)[0]]
    assert np.corrcoef(shares.ravel(), truth.ravel())[0, 1] > 0.95
    pairs = np.column_stack(np.triu_indices(400, 1))
    assert np.abs(found.link_probability(pairs) - chances[tuple(pairs.T)]).mean() < 0.025


@pytest.mark.slow
def test_mmsb_chooses_k_by_held_out_links():
    table = pc.select(pc.MMSB, GRAPH, k=[2, 3, 4], folds=5, engine=QUICK)
    assert (table.by, table.best.k) == ("cv", 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: pc.fit(pc.SBM(2), -KARATE), "from 0 to 1 has the weight -1"),
        (lambda fit: pc.fit(pc.SBM(2), np.where(GRAPH, np.nan, 0)), "has the weight nan"),
        (
            lambda fit: pc.fit(
                pc.SBM(2), pd.DataFrame({"from": list("aab"), "to": list("bbc"), "weight": [2, -1, 1]})
            ),
            "from 'a' to 'b' has the weight -1",
        ),
        (
            lambda fit: pc.fit(pc.SBM(2), pd.DataFrame({"from": ["a", None], "to": ["b", "c"]})),
            "row 1 of the edge list has no 'from'",
        ),
        (lambda fit: pc.fit(pc.SBM(2), KARATE / 3), "weighted=False"),
        (lambda fit: pc.fit(pc.SBM(2), np.column_stack(KARATE.nonzero())), "edge list or a bipartite graph"),
        (lambda fit: pc.fit(pc.SBM(2), np.eye(4)), "no links"),
        (lambda fit: pc.fit(pc.SBM(35), KARATE), "the number of nodes, 34"),
        (lambda fit: pc.fit(pc.SBM(2), KARATE, pc.NUTS()), "use Gibbs"),
        (lambda fit: pc.fit(pc.SBM(2), KARATE, frequencies=np.ones(34)), "does not use frequencies"),
        (lambda fit: pc.fit(pc.SBM(2), KARATE, covariates=np.ones(30)), "30 rows, but the data has 34"),
        (lambda fit: pc.fit(pc.GMM(2), GRAPH, held_out=[(0, 1)]), "pairs of a graph"),
        (lambda fit: fit.link_probability([(0, 120)]), "the node 120"),
        (lambda fit: fit.link_probability([0, 1, 2]), "pairs of nodes"),
        (lambda fit: pc.compare([fit, pc.fit(pc.SBM(1, directed=True), GRAPH)]), "directed graph"),
    ],
)
def test_refusals(call, message, fit):
    with pytest.raises(pc.InputError, match=message):
        call(fit)


@pytest.mark.parametrize("corrected", [False, True])
@pytest.mark.sampled(2)
def test_dense_graphs(corrected):
    for seed in range(3):
        links = dense_graph(np.random.default_rng(seed), (0.5 + 0.4 * np.eye(3))[TRUTH][:, TRUTH])
        found = pc.fit(pc.SBM(3, corrected), links)
        assert found.converged and pc.metrics.ari(TRUTH, found) == 1
    assert pc.select(pc.SBM, links, k=range(1, 5), degree_corrected=corrected).best.k == 3
    assert found.sample().sum() == pytest.approx(links.sum(), rel=0.03)
    noise = dense_graph(np.random.default_rng(0), np.full((120, 120), 0.7))
    choice = pc.select(pc.SBM, noise, k=[1, 2], degree_corrected=corrected)
    assert choice.best.k == 1 and choice.fits[2, corrected].converged


def test_weights_do_not_change_the_chance_of_a_link():
    pairs = np.column_stack(np.triu_indices(120, 1))
    weights = np.triu(GRAPH * np.random.default_rng(0).integers(1, 4, GRAPH.shape))
    found = pc.fit(pc.SBM(3), weights + weights.T, QUICK)
    assert found.link_probability(pairs).sum() == pytest.approx(GRAPH.sum() / 2, rel=0.02)


def test_nodes_are_matched_by_name():
    names, order = np.array([f"n{node}" for node in range(120)]), np.random.default_rng(0).permutation(120)
    frame = pd.DataFrame(GRAPH, names, names)
    found, shuffled = pc.fit(pc.SBM(3), frame, QUICK), frame.iloc[order, order]
    again = pc.fit(pc.SBM(3), shuffled, init=found)
    assert pc.metrics.ari(TRUTH[order], again.labels) == pc.metrics.ari(found, again) == 1
    assert pc.metrics.modularity(shuffled, found) == pytest.approx(pc.metrics.modularity(GRAPH, TRUTH))
    assert found.predict(shuffled.loc["n119"]) == found.labels[119]
    for call, message in [
        (lambda: found.predict(frame.rename(columns={"n3": "m3"})), "lacks column 'n3'"),
        (lambda: pc.fit(pc.SBM(2), frame.add_prefix("other ", axis=1)), "bipartite=True"),
        (lambda: pc.fit(pc.SBM(2), np.column_stack([*GRAPH.nonzero(), GRAPH[GRAPH > 0]])), "three columns"),
        (lambda: pc.stability(pc.SBM(2), GRAPH), "rows of a table"),
        (lambda: pc.gap(lambda k: pc.Potts(pc.Gaussian(), k), GRAPH), "rows of a table"),
        (lambda: pc.plot.top_words(found), "no words"),
    ]:
        with pytest.raises(pc.InputError, match=message):
            call()


def test_a_new_node_without_links_is_placed_by_its_attributes():
    ages = pd.DataFrame({"age": 20 * TRUTH + np.random.default_rng(0).normal(30, 2, 120)})
    found = pc.fit(pc.SBM(3), GRAPH, pc.BP(restarts=1), covariates=ages)
    assert (found.predict(0 * GRAPH, covariates=ages) == found.labels).all()
