"""Exact posteriors of tiny mixtures, by enumerating every labelling."""

import functools
import itertools

import numpy as np
from scipy.special import gammaln, logsumexp, multigammaln


def poisson_evidence(clusters, shape=2.0, rate=0.5):
    return sum(
        shape * np.log(rate)
        - gammaln(shape)
        + gammaln(shape + rows.sum())
        - (shape + rows.sum()) * np.log(rate + len(rows))
        - gammaln(rows + 1).sum()
        for rows in clusters
    )


def gaussian_evidence(clusters, covariance, strength, degrees, scale):
    """Under a normal-inverse-Wishart prior about 0 with `scale` times the identity."""
    d = clusters[0].shape[1]

    def wishart(scatter, n):
        p = len(scatter)
        posterior = np.linalg.slogdet(scale * np.eye(p) + scatter)[1]
        gammas = multigammaln((degrees + n) / 2, p) - multigammaln(degrees / 2, p)
        return gammas + (degrees * p * np.log(scale) - (degrees + n) * posterior - n * p * np.log(np.pi)) / 2

    sizes = [len(rows) for rows in clusters]
    scatters = [
        rows.T @ rows - np.outer(rows.sum(0), rows.sum(0)) / (strength + len(rows)) for rows in clusters
    ]
    total = sum(d / 2 * np.log(strength / (strength + n)) for n in sizes)
    if covariance.startswith("tied"):
        scatters, sizes = [sum(scatters)], [sum(sizes)]
    for scatter, n in zip(scatters, sizes, strict=True):
        if covariance.endswith("diag"):
            total += sum(wishart(np.array([[variance]]), n) for variance in np.diag(scatter))
        elif covariance.endswith("spherical"):
            total += wishart(np.array([[np.trace(scatter)]]), n * d)
        else:
            total += wishart(scatter, n)
    return total


class Exact:
    """`units` says which rows share a label. With `k=None` the prior is a Dirichlet process."""

    def __init__(self, x, evidence, k, units=None):
        units = np.arange(len(x)) if units is None else np.asarray(units)
        n = units.max() + 1
        labellings = np.array(list(itertools.product(range(k), repeat=n)) if k else _partitions(n))
        scores = []
        for labels in labellings:
            counts = np.bincount(labels, minlength=k or 0)
            if k:
                prior = gammaln(counts + 1).sum() + gammaln(k) - gammaln(k + n)
            else:
                prior = gammaln(counts).sum() - gammaln(1 + n)
            scores.append(prior + evidence([x[labels[units] == cluster] for cluster in range(len(counts))]))
        self.labellings, self.log_evidence = labellings[:, units], logsumexp(scores)
        self.chances = np.exp(scores - self.log_evidence)

    @property
    def together(self):
        return np.tensordot(self.chances, self.labellings[:, :, None] == self.labellings[:, None], 1)

    @property
    def k_posterior(self):
        return np.bincount(self.labellings.max(axis=1) + 1, self.chances)

    def variation_from(self, labels):
        """The expected variation of information."""

        def entropy(labels):
            shares = np.unique(labels, return_counts=True)[1] / len(labels)
            return -(shares * np.log(shares)).sum()

        each = [
            2 * entropy(labels * 100 + other) - entropy(labels) - entropy(other) for other in self.labellings
        ]
        return self.chances @ each


@functools.cache
def _partitions(n):
    return [(0,)] if n == 1 else [(*old, new) for old in _partitions(n - 1) for new in range(max(old) + 2)]
