"""Planted blends, and exact answers for tiny ones."""

import itertools

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.special import gammaln, logsumexp


def planted_topics(seed, documents=300, words=200, k=4, length=60, alpha=0.2, eta=0.05):
    rng = np.random.default_rng(seed)
    topics, shares = rng.dirichlet(np.full(words, eta), k), rng.dirichlet(np.zeros(k) + alpha, documents)
    return csr_array(rng.multinomial(length, shares @ topics)), topics, shares


def planted_genotypes(seed, people=200, loci=600, k=3, drift=0.15):
    rng = np.random.default_rng(seed)
    ancestral, strength = rng.uniform(0.1, 0.9, loci), (1 - drift) / drift
    frequencies = rng.beta(ancestral * strength, (1 - ancestral) * strength, (k, loci))
    shares = rng.dirichlet(np.full(k, 0.3), people)
    return rng.binomial(2, shares @ frequencies), frequencies, shares


def planted_cells(rng, rows, columns, k, alpha=0.3):
    """Each row's proportions, and each cell's label."""
    shares = rng.dirichlet(np.full(k, alpha), rows)
    return shares, (rng.random((rows, columns, 1)) > shares.cumsum(axis=1)[:, None]).sum(axis=2)


def matching(truth, found):
    """The order of `found`'s rows that suits `truth`'s, and their mean cosine."""
    units = [own / np.linalg.norm(own, axis=1, keepdims=True) for own in (truth, found)]
    cosines = units[0] @ units[1].T
    rows, order = linear_sum_assignment(cosines, maximize=True)
    return order, cosines[rows, order].mean()


def log_dirichlet_multinomial(counts, prior):
    prior = np.zeros(counts.shape[-1]) + prior
    own = (gammaln(counts + prior) - gammaln(prior)).sum(axis=-1)
    return (own + gammaln(prior.sum()) - gammaln(counts.sum(axis=-1) + prior.sum())).sum()


def enumerate_lda(counts, alpha, eta):
    """For two topics: the log evidence of the tokens in order, and the posterior means of θφ and of θθᵀ."""
    logs, means = [], []
    for first in itertools.product(*(range(count + 1) for count in counts.ravel())):
        split = np.stack([first := np.reshape(first, counts.shape), counts - first])
        rows, words = split.sum(axis=2).T, split.sum(axis=1)
        orders = gammaln(counts + 1).sum() - gammaln(split + 1).sum()
        logs.append(orders + log_dirichlet_multinomial(rows, alpha) + log_dirichlet_multinomial(words, eta))
        shares, topics = (own / own.sum(axis=1, keepdims=True) for own in (rows + alpha, words + eta))
        means.append(np.append(shares @ topics, (shares @ shares.T)[np.triu_indices(len(counts), 1)]))
    return logsumexp(logs), np.exp(logs - logsumexp(logs)) @ means


def plain_cvb0(counts, shares, topics, alpha, eta, sweeps):
    """With each entry's responsibilities stored, and damped updates."""
    rows, words = np.nonzero(counts)
    own = shares[rows] * topics.T[words]
    own /= own.sum(axis=1, keepdims=True)
    for _ in range(sweeps):
        weighted = own * counts[rows, words][:, None]
        of_rows, of_words = (
            np.eye(len(counts))[rows].T @ weighted,
            np.eye(counts.shape[1])[words].T @ weighted,
        )
        odds = (of_rows[rows] - own + alpha) * (of_words[words] - own + eta)
        odds /= of_words.sum(axis=0) - own + eta * counts.shape[1]
        own = (own + odds / odds.sum(axis=1, keepdims=True)) / 2
    return [part / part.sum(axis=1, keepdims=True) for part in (of_rows + alpha, of_words.T + eta)]
