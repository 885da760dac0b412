"""How many clusters a Dirichlet process finds."""

from dataclasses import replace

import numpy as np

from probclust.data.scales import count_distinct
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.inference.averaging import average_rows
from probclust.inference.base import Problem, Solution
from probclust.inference.maxima import Ascent, Maximum, climber_for
from probclust.models.unbounded import DirichletProcess
from probclust.models.weights import log_partition_odds

_HOPELESS = 10  # nats below the best
_PATIENCE = 2  # hopeless values of k in a row that end the search


def best_for_each_k(model: DirichletProcess, problem: Problem, ascent: Ascent) -> list[Maximum]:
    """For k = 1, 2, ... the best maximum, scored by the log evidence of the partitions near it, best first.

    That is a finite mixture's ELBO (Laplace's estimate, without conjugacy), with its prior on the labels
    exchanged for the process's.
    """
    table = problem.table
    found: list[Maximum] = []
    failures = 0
    most = int(min(model.max_k, table.n_labels))
    for k in range(1, (most if table.context.covariates is not None else count_distinct(table, most)) + 1):
        climber = climber_for(model.finite(table, k, model.max_k), problem, variational=True)
        evidence = -np.inf
        if maximum := next(ascent.maxima(climber, problem), None):
            counts = maximum.attempt.run.statistics(climber.structure).shares[:k] * table.n_labels
            if counts.min() > 0.5:
                evidence = climber.log_evidence(maximum.attempt) + log_partition_odds(
                    counts, model.concentration
                )
                found.append(maximum._replace(score=evidence))
        failures = 0 if found and evidence > max(one.score for one in found) - _HOPELESS else failures + 1
        if failures == _PATIENCE:
            break
    if not found:
        raise InputError("no start gave a usable fit, even with one cluster")
    return sorted(found, key=lambda one: -one.score)


def count_clusters(solution: Solution, table: Table) -> Solution:
    """Report the clusters that are the likeliest for some row, and how often the draws had each k."""
    assert solution.posterior is not None
    draws = solution.posterior.get()
    values, times = np.unique(draws.sampler["k"][draws.trusted], return_counts=True)
    (labels,) = average_rows(
        solution.structure, draws.thinned(200), table, int(solution.structure.k), "labels"
    )
    held = np.isin(np.arange(solution.structure.slots), labels)
    return replace(
        solution.reordered(np.argsort(~held, kind="stable")),
        n_clusters=int(held.sum()),
        k_posterior={int(k): float(share) for k, share in zip(values, times / times.sum(), strict=True)},
    )
