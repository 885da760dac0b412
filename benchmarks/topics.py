"""LDA against tomotopy, scikit-learn and gensim, by one estimator of held-out perplexity."""

import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array, load_npz

from benchmarks.harness import Case, Job, SelfTimed, fresh_size

TEXT = Path(__file__).resolve().parents[2] / "shared" / "reference" / "text"
ALPHA, ETA, HELD_OUT = 0.1, 0.01, 2000


def quality(topics, training, held_out) -> tuple[float, str]:
    """Minus the perplexity by document completion, and the mean NPMI of the ten top words."""
    from probclust.results.topics import npmi

    topics = topics / topics.sum(axis=1, keepdims=True)
    seen = held_out.copy()
    seen.data = np.random.default_rng(0).binomial(seen.data, 0.5)
    seen, unseen = seen.tocoo(), (held_out - seen).tocoo()
    words, shares = np.ascontiguousarray(topics.T, np.float32), np.ones((HELD_OUT, len(topics)), np.float32)
    for _ in range(50):
        ratios = seen.data / np.einsum("nk,nk->n", shares[seen.row], words[seen.col])
        shares = shares * (csr_array((ratios.astype(np.float32), seen.coords), seen.shape) @ words) + ALPHA
        shares /= shares.sum(axis=1, keepdims=True)
    logs = np.log(np.einsum("nk,nk->n", shares[unseen.row], words[unseen.col]))
    coherence = npmi(topics, training, np.ones(training.shape[0]), 10).mean()
    return -np.exp(-np.average(logs, weights=unseen.data)), f"NPMI {coherence:.3f}"


def corpus(name: str, k: int, early: bool, rng: np.random.Generator) -> tuple[str, dict[str, Job]]:
    counts = csr_array(load_npz(TEXT / f"{name}_counts.npz"))
    order = rng.permutation(counts.shape[0])
    training = counts[order[HELD_OUT:]]
    judge = partial(quality, training=training, held_out=counts[order[:HELD_OUT]])

    def ours(engine):
        import probclust as pc

        fit = pc.fit(pc.LDA(k, ALPHA, ETA), training, engine(pc))
        fit.labels  # noqa: B018
        return lambda: judge(fit.params["topics"])

    def tomotopy():
        import tomotopy

        model = tomotopy.LDAModel(k=k, alpha=ALPHA, eta=ETA, seed=1)
        model.optim_interval = 0
        for first, last in zip(training.indptr, training.indptr[1:], strict=False):
            model.add_doc(
                np.repeat(training.indices[first:last], training.data[first:last]).astype(str).tolist()
            )
        start = time.perf_counter()
        model.train(300, workers=2)
        seconds, topics = time.perf_counter() - start, np.full((k, counts.shape[1]), ETA)
        used = list(map(int, model.used_vocabs))
        topics[:, used] = [model.get_topic_word_dist(topic, normalize=False) for topic in range(k)]
        return SelfTimed(seconds, lambda: judge(topics))

    def scikit_learn():
        from sklearn.decomposition import LatentDirichletAllocation

        model = LatentDirichletAllocation(
            k, doc_topic_prior=ALPHA, topic_word_prior=ETA, n_jobs=2, random_state=0
        )
        return partial(judge, model.fit(training).components_)

    def gensim():
        from gensim.matutils import Sparse2Corpus
        from gensim.models import LdaModel

        documents, names = list(Sparse2Corpus(training.T)), {word: word for word in range(counts.shape[1])}
        start = time.perf_counter()
        model = LdaModel(
            documents, k, names, passes=5, alpha=[ALPHA] * k, eta=ETA, eval_every=None, random_state=0
        )
        return SelfTimed(time.perf_counter() - start, lambda: judge(model.get_topics()))

    work = f"{name}, {training.sum():,} tokens, k = {k}"
    if early:
        iterations = 20 if k == 20 else 14  # enough to pass both peers' perplexity
        first = partial(ours, lambda pc: pc.BP(max_iter=iterations))
        return f"{work}, {iterations} iterations", {
            "probclust": first,
            "scikit-learn": scikit_learn,
            "gensim": gensim,
        }
    return work, {
        "probclust": partial(ours, lambda pc: None),
        "probclust VI": partial(ours, lambda pc: pc.VI()),
        "tomotopy": tomotopy,
    }


def planted(tokens: int, rng: np.random.Generator) -> tuple[str, dict[str, Job]]:
    from probclust.models.blend.vocabularies import Text

    documents, words, k = fresh_size(rng, tokens // 150), 30_000, 100
    topics = rng.dirichlet(np.full(words, 0.02), k)
    counts = Text.write(np.full(documents, 150), rng.dirichlet(np.full(k, 0.05), documents), topics, rng)

    def ours():
        import probclust as pc
        from probclust.results.topics import matched_cosines

        fit = pc.fit(pc.LDA(k), counts)
        fit.labels  # noqa: B018
        return matched_cosines(topics, fit.params["topics"]).mean(), f"{len(fit.history)} iterations"

    return f"{150 * documents:,} tokens, {counts.nnz:,} non-zeros, k = {k}", {"probclust": ours}


def sampled(rng: np.random.Generator) -> tuple[str, dict[str, Job]]:
    counts = load_npz(TEXT / "sotu_counts.npz")

    def ours():
        import probclust as pc

        return pc.fit(pc.LDA(20), counts, pc.Gibbs()).history.mean() / counts.sum()

    return "sotu, k = 20, Gibbs()", {"probclust": ours}


CASES = [
    Case("lda-size-2M", partial(planted, 2_000_000), None, repeats=0, patience=600),
    Case("lda-size-20M", partial(planted, 20_000_000), None, repeats=0, patience=600),
]
if TEXT.exists():
    CASES += [
        Case(
            f"lda-{'early-' * early}{name}-{k}",
            partial(corpus, name, k, early),
            20 if early else target,
            2,
            patience=600,
        )
        for early in (False, True)
        for name in ("sotu", "newsgroups")
        for k, target in ((20, 4), (100, 2))
    ]
    CASES.append(Case("lda-gibbs", sampled, None, repeats=0, patience=900))
