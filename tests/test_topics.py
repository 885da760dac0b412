"""LDA against enumeration, planted topics and real text."""

import itertools

import numpy as np
import pandas as pd
import pytest
from blends import enumerate_lda, log_dirichlet_multinomial, matching, plain_cvb0, planted_topics
from scipy.sparse import csr_array, load_npz, vstack
from support import reference_file

import probclust as pc
from probclust.models.blend import rows as blend_rows

COUNTS, TOPICS, SHARES = planted_topics(0)
NEW = planted_topics(0, documents=400)
TINY = np.array([[3, 1, 0], [0, 1, 3], [2, 0, 1]])
QUICK = pc.BP(restarts=2)
ENGINES = {
    "BP": QUICK,
    "EM": pc.EM(restarts=2),
    "VI": pc.VI(restarts=2),
    "stochastic VI": pc.VI(restarts=2, batch_size=100),
    "Gibbs": pc.Gibbs(chains=2, warmup=20, draws=40),
}


@pytest.fixture(scope="module")
def fit():
    return pc.fit(pc.LDA(4), COUNTS)


@pytest.fixture(scope="module")
def reuters():
    return csr_array(load_npz(reference_file("text/reuters_counts.npz")))


@pytest.mark.quick
def test_the_default_recovers_topics_proportions_and_priors(fit):
    order, cosine = matching(TOPICS, fit.params["topics"])
    assert cosine > 0.99
    assert matching(SHARES.T, fit.responsibilities.T)[1] > 0.97
    assert np.abs(fit.responsibilities[:, order] - SHARES).mean() < 0.03
    np.testing.assert_allclose(fit.alpha, 0.2, rtol=0.3)
    assert 0.03 < fit.eta < 0.1
    assert fit.converged
    assert fit.estimator == "BP"
    assert (np.diff(fit.weights) <= 0).all()


def test_an_asymmetric_alpha_is_learnt_and_a_given_one_keeps_its_place():
    counts = planted_topics(1, alpha=np.array([1.0, 0.4, 0.2, 0.1]))[0]
    np.testing.assert_allclose(pc.fit(pc.LDA(4), counts).alpha, [1.0, 0.4, 0.2, 0.1], rtol=0.3)
    given = pc.fit(pc.LDA(4, alpha=[0.1, 1, 0.2, 0.4], eta=0.05), counts, QUICK)
    assert given.alpha.tolist() == [0.1, 1, 0.2, 0.4]
    assert given.eta == 0.05


@pytest.mark.parametrize("engine", list(ENGINES)[1:])
@pytest.mark.sampled(2)
def test_every_engine_recovers_the_topics(engine, fit):
    other = pc.fit(pc.LDA(4), COUNTS, ENGINES[engine])
    assert matching(TOPICS, other.params["topics"])[1] > 0.99
    assert other.perplexity(NEW[0]) == pytest.approx(fit.perplexity(NEW[0]), rel=0.02)
    if engine != "Gibbs":
        assert other.converged
        assert (np.diff(other.history) >= -1e-7).all()


def test_splitting_and_merging_finds_all_of_many_topics():
    counts, topics, _ = planted_topics(2, documents=600, words=400, k=12, length=40, alpha=0.1, eta=0.02)
    assert matching(topics, pc.fit(pc.LDA(12), counts).params["topics"])[1] > 0.98


def test_belief_propagation_ends_at_the_fixed_point_of_cvb0():
    counts = planted_topics(3, documents=40, words=30, k=3, length=12)[0].toarray()
    own = pc.fit(pc.LDA(3, alpha=0.2, eta=0.05), counts, pc.BP(restarts=1, tol=1e-11))
    shares, topics = plain_cvb0(counts, own.responsibilities, own.params["topics"], 0.2, 0.05, 1000)
    np.testing.assert_allclose(own.responsibilities, shares, atol=1e-5)
    np.testing.assert_allclose(own.params["topics"], topics, atol=1e-5)


@pytest.mark.parametrize(
    ("engine", "counts"),
    [
        (pc.Gibbs(draws=4000), TINY),
        (pc.Gibbs(draws=8000), np.array([[40, 2], [1, 3]])),
        (pc.NUTS(warmup=200), TINY),
    ],
    ids=["Gibbs", "Gibbs with a large count", "NUTS"],
)
@pytest.mark.sampled(3)
def test_samplers_match_enumeration(engine, counts):
    draws = pc.fit(pc.LDA(2, alpha=0.5, eta=0.3), counts, engine).draws
    shares, topics = draws["proportions"].swapaxes(2, 3), draws["topics"]
    together = (shares @ shares.swapaxes(2, 3)).mean(axis=(0, 1))[np.triu_indices(len(counts), 1)]
    found = np.append((shares @ topics).mean(axis=(0, 1)), together)
    np.testing.assert_allclose(found, enumerate_lda(counts, 0.5, 0.3)[1], atol=0.02)


def test_the_elbo_is_below_the_evidence_and_exact_for_one_topic():
    evidence = enumerate_lda(TINY, 0.5, 0.3)[0]
    assert evidence - 4 < pc.fit(pc.LDA(2, alpha=0.5, eta=0.3), TINY, pc.VI()).elbo < evidence - np.log(2) / 2
    alone = pc.fit(pc.LDA(1, eta=0.3), TINY, pc.VI())
    assert alone.elbo == pytest.approx(log_dirichlet_multinomial(TINY.sum(axis=0), 0.3))


def test_log_density_is_a_close_bound():
    own = pc.fit(pc.LDA(2, alpha=2, eta=0.3), TINY, QUICK)
    words = np.repeat(np.arange(3), TINY[0])
    exact = sum(
        own.params["topics"][labels, words].prod()
        * np.exp(log_dirichlet_multinomial(np.bincount(labels, minlength=2), 2))
        for labels in map(np.array, itertools.product(range(2), repeat=len(words)))
    )
    assert np.log(exact) - 0.5 < own.log_density(TINY)[0] < np.log(exact)
    assert own.log_likelihood == pytest.approx(own.log_density(TINY).sum(), abs=1e-4)
    assert own.bic == pytest.approx(4 * np.log(3) - 2 * own.log_likelihood)


def test_tol_0_runs_exactly_max_iter():
    for engine in (pc.BP, pc.EM, pc.VI):
        assert len(pc.fit(pc.LDA(4), COUNTS, engine(restarts=1, tol=0, max_iter=7)).history) == 7


def test_forms_of_input_agree_and_one_seed_gives_one_result():
    names = [f"w{word}" for word in range(200)]
    frame = pd.DataFrame(COUNTS.toarray(), [f"d{row}" for row in range(300)], names)
    fits = [pc.fit(pc.LDA(4), own, QUICK) for own in (COUNTS, COUNTS.tocoo(), COUNTS.toarray(), frame)]
    for other in fits[1:]:
        np.testing.assert_array_equal(other.params["topics"], fits[0].params["topics"])
    assert fits[3].to_frame().index.equals(frame.index)
    np.testing.assert_array_equal(fits[3].predict_proba(frame[names[::-1]]), fits[0].predict_proba(COUNTS))
    assert fits[3].top(1)["name"][0] in str(fits[3])


@pytest.mark.slow
def test_frequencies_are_repeated_documents(fit):
    times = np.random.default_rng(0).integers(0, 4, 300)
    engine, model = pc.VI(tol=0, max_iter=5), pc.LDA(4, alpha=0.2, eta=0.05)
    weighed = pc.fit(model, COUNTS, engine, frequencies=times, init=fit)
    repeated = pc.fit(model, COUNTS[np.repeat(np.arange(300), times)], engine, init=fit)
    np.testing.assert_allclose(weighed.params["topics"], repeated.params["topics"], atol=1e-10)
    assert (weighed.elbo, weighed.bic) == pytest.approx((repeated.elbo, repeated.bic))
    np.testing.assert_allclose(
        weighed.responsibilities[times == 0], weighed.predict_proba(COUNTS[times == 0])
    )


def test_shards_in_single_precision_agree_with_one_pass_in_double(fit, monkeypatch):
    counts, engine = vstack([COUNTS] * 2), pc.BP(tol=0, max_iter=25)
    exact = pc.fit(pc.LDA(4), counts, engine, init=fit)
    monkeypatch.setattr(blend_rows, "_SINGLE_FROM", 0)
    monkeypatch.setattr("probclust.data.tiles._SHARD_CELLS", 0)
    rough = pc.fit(pc.LDA(4), counts, engine, init=fit)
    assert len(rough._solution.source[0].shards.tiles) == 2
    np.testing.assert_allclose(rough.responsibilities, exact.responsibilities, atol=2e-3)
    np.testing.assert_allclose(rough.params["topics"], exact.params["topics"], atol=1e-4)


def test_a_documents_proportions_do_not_depend_on_the_others(fit):
    np.testing.assert_allclose(fit.predict_proba(NEW[0][:3]), fit.predict_proba(NEW[0])[:3], atol=1e-12)


def test_intervals_of_new_proportions_cover_the_truth(fit):
    rng = np.random.default_rng(5)
    truth = rng.dirichlet(fit.alpha, 300)
    table = fit.proportions(rng.multinomial(20, truth @ fit.params["topics"]), level=0.8)
    assert ((table["lower"] <= truth.ravel()) & (truth.ravel() <= table["upper"])).mean() == pytest.approx(
        0.8, abs=0.04
    )


@pytest.mark.slow
def test_intervals_without_a_posterior_cover_the_topics(fit):
    table = fit.intervals(0.9).query("parameter == 'topics'")
    truth = TOPICS[np.argsort(matching(TOPICS, fit.params["topics"])[0])].ravel()
    covered = (table["lower"] <= truth) & (truth <= table["upper"])
    assert covered[table["mean"] > 0.005].mean() == pytest.approx(0.9, abs=0.08)


def test_perplexity_of_one_topic_is_that_of_the_word_frequencies():
    alone = pc.fit(pc.LDA(1, eta=1), COUNTS)
    logs = np.log((COUNTS.sum(axis=0) + 1) / (COUNTS.sum() + 200))
    assert alone.perplexity(NEW[0]) == pytest.approx(np.exp(-(NEW[0] @ logs).sum() / NEW[0].sum()))


def test_no_token_helps_to_predict_itself(fit):
    logs = np.log(fit.alpha / fit.alpha.sum() @ fit.params["topics"])
    single = np.eye(200)[:50]
    assert fit.perplexity(single) == pytest.approx(np.exp(-logs[:50].mean()))


def test_top_words_coherence_and_stability(fit):
    topics, names = fit.params["topics"], np.array([f"w{word}" for word in range(200)])
    assert fit.top(3, names)["name"].tolist() == names[np.argsort(-topics)[:, :3]].ravel().tolist()
    lift = topics / (fit.weights @ topics)
    assert fit.top(1, by="relevance", weight=0)["name"].tolist() == lift.argmax(axis=1).tolist()
    assert fit.top(2, {name: column for column, name in enumerate(names)}).equals(fit.top(2, names))
    first, second = (COUNTS.toarray() > 0).T[np.argsort(-topics[0])[:2]]
    both = (first & second).mean()
    assert fit.coherence(2)[0] == pytest.approx(np.log(both / first.mean() / second.mean()) / -np.log(both))
    assert (fit.stability(2)["least"] > 0.99).all()
    noise = np.random.default_rng(0).multinomial(60, np.full(200, 1 / 200), 300)
    assert pc.fit(pc.LDA(4, alpha=0.1, eta=0.01), noise, QUICK).stability(2)["mean"].median() < 0.8


def test_samples_have_the_models_word_frequencies(fit):
    drawn = fit.sample(3000)
    assert (drawn.sum(axis=1) == 60).all()
    np.testing.assert_allclose(
        drawn.mean(axis=0) / 60, fit.alpha / fit.alpha.sum() @ fit.params["topics"], atol=0.006
    )


@pytest.mark.slow
def test_select_finds_k_by_held_out_documents():
    table = pc.select(pc.LDA, COUNTS, k=[2, 4, 7], folds=3, engine=QUICK)
    assert (table.by, table.best.k) == ("cv", 4)
    with pytest.raises(pc.InputError, match="the bound of a mixed membership model"):
        pc.compare([table.best, pc.fit(pc.Mixture(pc.Multinomial(), 1), COUNTS)])


@pytest.mark.slow
def test_checks_pass_a_true_model_and_fail_bursty_text(fit):
    assert pc.ppc(fit, replicates=60).passed
    rng = np.random.default_rng(0)
    bursty = rng.multinomial(60, [rng.dirichlet(40 * own + 1e-9) for own in SHARES @ TOPICS])
    check = pc.ppc(pc.fit(pc.LDA(4), bursty, QUICK), replicates=60)
    assert check.table["passed"].tolist() == [False, False]
    assert check.kind == "posterior predictive"
    lengths = pc.ppc(fit, {"entries": lambda counts: counts.nnz, "tokens": lambda counts: counts.sum()}, 20)
    assert (lengths.replicated["tokens"] == COUNTS.sum()).all()


@pytest.mark.parametrize("engine", ["BP", "VI"])
@pytest.mark.sampled(3)
def test_a_saved_fit_is_whole(engine, tmp_path):
    own = pc.fit(pc.LDA(4), COUNTS, ENGINES[engine])
    intervals = own.intervals()
    own.save(tmp_path / "topics")
    loaded = pc.load(tmp_path / "topics")
    assert (str(loaded), loaded.bic, loaded.perplexity(NEW[0])) == (str(own), own.bic, own.perplexity(NEW[0]))
    assert loaded.to_frame().equals(own.to_frame())
    assert loaded.intervals().equals(intervals)
    assert (loaded.sample(3) != own.sample(3)).nnz == 0
    with pytest.raises(pc.InputError, match="needs the data"):
        loaded.coherence()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: pc.fit(pc.LDA(2), csr_array(TINY * [1, -1, 1])), "row 0, column 1 is -1"),
        (lambda fit: pc.fit(pc.LDA(2), TINY / 2), "not tf-idf"),
        (lambda fit: pc.fit(pc.LDA(2), np.where(TINY, TINY, np.nan)), "row 0, column 2 is missing"),
        (lambda fit: pc.fit(pc.LDA(2), 0 * TINY), "every count is 0"),
        (lambda fit: pc.fit(pc.LDA(2), ["some text", "more text"]), "CountVectorizer"),
        (lambda fit: pc.fit(pc.LDA(10**9), TINY), "the limit is"),
        (lambda fit: pc.fit(pc.LDA(2), TINY, groups=[0, 0, 1]), "does not use groups"),
        (lambda fit: pc.fit(pc.GMM(2), np.arange(9), pc.BP()), "use EM"),
        (lambda fit: pc.LDA(2, alpha=[1, 2, 3]), "or 2 of them"),
        (lambda fit: pc.LDA(2, eta=0), "above 0"),
        (lambda fit: fit.predict_proba(COUNTS[:, :150]), "fitted on 200 columns, but the data has 150"),
        (lambda fit: fit.perplexity(np.ones((2, 201))), "fitted on 200 columns, but the data has 201"),
        (lambda fit: fit.predict(-COUNTS), "whole numbers from 0"),
        (lambda fit: fit.perplexity(np.zeros((2, 200))), "every row is empty"),
        (lambda fit: pc.lrt(fit, fit), "use pc.select"),
        (lambda fit: pc.compare([fit], by="loo"), "use by='cv'"),
    ],
)
def test_refusals(call, message, fit):
    with pytest.raises(pc.InputError, match=message):
        call(fit)


def test_hard_cases_26_and_27_empty_and_repeated_documents(reuters):
    padded = vstack([reuters, csr_array((5, reuters.shape[1]))])
    own = pc.fit(pc.LDA(5), padded)
    assert np.isfinite(own.to_frame()).all(axis=None)
    assert np.isfinite([own.log_likelihood, own.bic, *own.params["topics"].ravel()]).all()
    np.testing.assert_allclose(own.responsibilities[-5:], np.tile(own.alpha / own.alpha.sum(), (5, 1)))
    assert own.perplexity(padded) == pytest.approx(own.perplexity(reuters))
    assert own.n == 395
    some = reuters[:20]
    assert own.perplexity(vstack([some] * 10)) == pytest.approx(own.perplexity(some), rel=0.02)
    assert own.perplexity(some) < reuters.shape[1]


@pytest.mark.parametrize(
    "engine",
    [pc.EM(restarts=1), pc.EM(restarts=1, hard=True), pc.VI(restarts=1), pc.Gibbs(1, 4, 8), pc.NUTS(1, 2, 4)],
    ids=lambda engine: type(engine).__name__,
)
@pytest.mark.sampled(4)
def test_hard_case_28_shares_add_up(engine, reuters):
    own = pc.fit(pc.LDA(5), reuters, engine)
    for shares in (own.params["topics"], own.responsibilities, own.weights):
        np.testing.assert_allclose(shares.sum(axis=-1), 1, atol=1e-6)
