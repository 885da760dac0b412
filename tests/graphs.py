"""Planted graphs, and exact answers for tiny ones."""

import itertools

import numpy as np
from blends import log_dirichlet_multinomial
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.special import betaln, gammaln, logsumexp


def planted_graph(rng, n, k, degree, snr=None, within=None, spread=0.0):
    """Equal blocks, at `snr` times the Kesten-Stigum threshold or with a share of the links `within` them.

    A negative `snr` is disassortative. `spread` is the SD of the log propensities.
    """
    if within is None:
        within = 1 / k + np.sign(snr) * np.sqrt(abs(snr) / degree) * (1 - 1 / k)
    labels, scales = np.arange(n) * k // n, np.exp(spread * rng.standard_normal(n))
    ladder, count = np.cumsum(scales), int(n * degree / 2)
    tops = ladder[np.searchsorted(labels, np.arange(k), side="right") - 1]
    bottoms = np.append(0, tops[:-1])
    first = rng.integers(k, size=count)
    second = np.where(rng.random(count) < within, first, (first + rng.integers(1, max(k, 2), count)) % k)
    order = rng.permutation(n).astype(np.int32)
    ends = [order[np.searchsorted(ladder, rng.uniform(bottoms[own], tops[own]))] for own in (first, second)]
    matrix = csr_array((ends[0] != ends[1], ends), (n, n))
    matrix = (matrix + matrix.T).astype(np.int8)
    matrix.eliminate_zeros()
    return matrix, labels[np.argsort(order)]


def dense_graph(rng, chances, directed=False):
    links = (rng.random(chances.shape) < chances) * 1
    return (
        links * (1 - np.eye(len(links), dtype=int)) if directed else np.triu(links, 1) + np.triu(links, 1).T
    )


def aligned(truth, responsibilities):
    """With the blocks in the truth's order."""
    return responsibilities[
        :,
        linear_sum_assignment(np.eye(responsibilities.shape[1])[truth].T @ responsibilities, maximize=True)[
            1
        ],
    ]


def log_joint(links, labels, k, corrected, directed, hidden=(), worth=0.5):
    """Pair by pair, with the priors that the manual gives."""
    n = len(links)
    pairs = [
        (i, j) for i in range(n) for j in range(n) if (i != j if directed else i < j) and (i, j) not in hidden
    ]
    first, second = np.transpose(pairs)
    weights, scales = links[first, second], np.ones(len(pairs))
    if corrected:
        scales = links.sum(axis=1)[first] * links.sum(axis=0)[second] / (links.sum() / n) ** 2
    blocks = np.stack([labels[first], labels[second]])
    cells = (blocks if directed else np.sort(blocks, axis=0)).T @ [k, 1]
    counts, totals, density = (
        np.bincount(cells, weights, k * k),
        np.bincount(cells, scales, k * k),
        weights.mean(),
    )
    of_labels = log_dirichlet_multinomial(np.bincount(labels, minlength=k), 1)
    if not corrected and links.max() == 1:
        a, b = np.array([density, 1 - density]) / min(density, 1 - density) * worth
        return of_labels + (betaln(a + counts, b + totals - counts) - betaln(a, b)).sum()
    base = (weights * np.log(scales + (weights == 0)) - gammaln(weights + 1)).sum()
    a, b = worth, worth / density
    return (
        of_labels
        + base
        + (gammaln(a + counts) - (a + counts) * np.log(b + totals) + a * np.log(b) - gammaln(a)).sum()
    )


def enumerate_blocks(links, corrected, directed, hidden=()):
    """For two blocks: the log evidence, and the probability that each two nodes share a block."""
    every = np.array(list(itertools.product(range(2), repeat=len(links))))
    logs = np.array([log_joint(links, labels, 2, corrected, directed, hidden) for labels in every])
    return logsumexp(logs), np.einsum(
        "s,sij->ij", np.exp(logs - logsumexp(logs)), every[:, :, None] == every[:, None]
    )
