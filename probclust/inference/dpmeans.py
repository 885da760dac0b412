"""DP-means: k-means runs between which clusters are opened and merged."""

from dataclasses import replace

import numpy as np

from probclust.errors import InputError
from probclust.geometry.seeding import merge_costs
from probclust.inference.base import Problem, Solution
from probclust.inference.maxima import Ascent, climber_for
from probclust.inference.rows import score_rows
from probclust.models.unbounded import DPMeans
from probclust.runtime import checkpoint


def dp_means(model: DPMeans, problem: Problem, ascent: Ascent) -> Solution:
    table = problem.table

    def lloyd(labels: np.ndarray) -> tuple[Solution, np.ndarray]:
        labels = np.unique(labels, return_inverse=True)[1].astype(np.int32)
        structure = model.bind(table, "likelihood", int(labels.max()) + 1)
        solution = ascent.best(climber_for(structure, problem), replace(problem, init=labels)).solution(
            "hard EM"
        )
        return solution, score_rows(structure, solution.params, table, "labels")[0]

    def distances(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        return ((rows - centres) ** 2).sum(axis=1)

    def spare_pair(labels: np.ndarray, sizes: np.ndarray, means: np.ndarray) -> tuple[int, int] | None:
        """Two clusters that one centre could serve: cheaply, or with every row still within reach."""
        costs = merge_costs(sizes, means - means.mean(axis=0)) + np.diag(np.full(len(sizes), np.inf))
        for kept, freed in enumerate(costs.argmin(axis=1)):
            pair = [kept, int(freed)]
            if costs[kept, freed] < model.penalty * (1 - 1e-9) or (
                kept != freed
                and distances(means[[kept]], means[freed]) <= 4 * model.penalty
                and distances(
                    table.values[np.isin(labels, pair)], np.average(means[pair], 0, sizes[pair])
                ).max()
                <= model.penalty
            ):
                return kept, int(freed)
        return None

    solution, labels = lloyd(np.zeros(table.n_rows))
    settled: list[Solution] = []  # with no row out of reach
    while True:
        k, means = solution.k, solution.described()["mean"]
        own = np.concatenate([distances(table.values[rows], means[labels[rows]]) for rows in table.chunks()])
        uncovered = np.flatnonzero(own > model.penalty)
        while (
            len(uncovered) and k < 2 * solution.k
        ):  # in rounds, so that centres settle before many are opened
            checkpoint()
            gaps = distances(table.values[uncovered], table.values[uncovered[own[uncovered].argmax()]])
            closer = gaps < own[uncovered]
            labels[uncovered[closer]], own[uncovered[closer]], k = k, gaps[closer], k + 1
            uncovered = uncovered[own[uncovered] > model.penalty]
        if k > model.most_clusters:
            raise InputError(
                f"penalty {model.penalty:g} gives more than {model.most_clusters} clusters: raise it"
            )
        if k == solution.k:
            if settled and k >= settled[-1].k:  # the last merger did not hold
                return settled[-1]
            settled.append(solution)
            if (pair := spare_pair(labels, solution.shares[:k] * table.n, means)) is None:
                return solution
            labels[labels == pair[1]] = pair[0]
        solution, labels = lloyd(labels)
