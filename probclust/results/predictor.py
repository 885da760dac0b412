"""A solution in canonical cluster order, applied to rows."""

from dataclasses import replace

import jax
import numpy as np

from probclust.data.table import Table
from probclust.inference.base import Solution
from probclust.inference.rows import Output, score_rows
from probclust.runtime import scope


def in_canonical_order(solution: Solution) -> Solution:
    """Clusters by decreasing weight; equal ones by their parameters, so that no start decides the order."""
    structure = solution.structure
    k = int(structure.k)
    sizes = solution.shares[:k] if structure.always_hard else structure.weights(solution.params)
    location = structure.location(solution.params)
    order = np.lexsort([*location.T[::-1], -sizes.round(12)])
    order = np.concatenate([order, np.arange(k, structure.slots)])
    new_label = np.append(np.argsort(order), -1)
    return replace(
        solution,
        params=jax.tree.map(lambda leaf: leaf[order], solution.params),
        shares=solution.shares[order],
        labels=None if solution.labels is None else new_label.take(solution.labels, mode="wrap"),
    )


def for_counted_rows(solution: Solution, table: Table, output: Output) -> np.ndarray:
    """One output for the rows of `table` that count, under the solution's label rule."""
    if solution.hard and output == "responsibilities":
        return one_hot(for_counted_rows(solution, table, "labels"), int(solution.structure.k))
    if solution.hard and output == "entropy":
        return np.zeros(table.n_rows)
    with scope():
        return score_rows(solution.structure, solution.params, table, output)[0]


def one_hot(labels: np.ndarray, k: int) -> np.ndarray:
    return (labels[:, None] == np.arange(k)).astype(np.float64)


def for_all_rows(
    solution: Solution, table: Table, output: Output, known: np.ndarray | None = None
) -> np.ndarray:
    """One output for every input row, given what is `known` for those that count.

    A row with no values has the prior: the mixing weights.
    """
    counted = for_counted_rows(solution, table, output) if known is None else known
    if table.counted is None or table.uncounted is None:
        return counted
    weights = solution.structure.weights(solution.params)
    prior = {
        "labels": weights.argmax(),
        "responsibilities": weights,
        "entropy": -(weights * np.log(np.where(weights > 0, weights, 1))).sum(),
        "log_density": 0.0,
    }
    result = np.full((table.n_input_rows, *counted.shape[1:]), prior[output], counted.dtype)
    result[table.counted] = counted
    observed = ~np.isnan(table.uncounted[:, 0])
    if observed.any():
        others = table.of_rows(table.uncounted[observed])
        result[np.flatnonzero(~table.counted)[observed]] = for_counted_rows(solution, others, output)
    return result
