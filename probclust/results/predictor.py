"""A solution in canonical cluster order, applied to rows."""

from functools import cached_property
from typing import Any

import jax
import numpy as np

from probclust.data.table import Table
from probclust.errors import InputError
from probclust.inference.averaging import average_rows
from probclust.inference.base import Solution
from probclust.inference.rows import Output, score_rows
from probclust.inference.support import name_row
from probclust.runtime import scope

_AVERAGING_CELLS = 10**7  # rows x k x draws
_SAMPLING_DRAWS = 100


def in_canonical_order(solution: Solution) -> Solution:
    """Clusters by decreasing weight; equal ones by their parameters, so that no start decides the order.

    Fixed and unlike clusters keep their place.
    """
    structure, k = solution.structure, solution.k
    sizes = solution.shares if structure.always_hard else solution.estimates.get("weights")
    sizes = np.exp(solution.params.log_weights) if sizes is None else sizes
    ranked = np.lexsort([*structure.positions(solution.params)[:k].T[::-1], -sizes[:k].round(12)])
    order, roles = np.arange(structure.slots), structure.roles[:k]
    for role in set(roles):
        order[:k][roles == role] = ranked[roles[ranked] == role]
    return solution.reordered(order)


class Predictor:
    """Outputs for rows, at the estimate or averaged over the posterior."""

    def __init__(self, solution: Solution, fitted_rows: int):
        self.solution = solution
        self._draw_count = int(
            np.clip(_AVERAGING_CELLS // (fitted_rows * solution.structure.slots), 200, 2000)
        )

    @cached_property
    def described(self) -> dict[str, np.ndarray]:
        with scope():
            return self.solution.described()

    @cached_property
    def weights(self) -> np.ndarray:
        with scope():
            return self.solution.weights()

    @cached_property
    def draws(self) -> Any:
        assert self.solution.posterior is not None
        return self.solution.posterior.get().thinned(self._draw_count)

    def scores(self, table: Table, *wanted: Output) -> list[np.ndarray]:
        """Outputs for the rows that count, whatever the label rule."""
        solution = self.solution
        with scope():
            if solution.averaged or (solution.posterior is not None and "log_density" in wanted):
                return average_rows(solution.structure, self.draws, table, solution.k, *wanted)
            return score_rows(solution.structure, solution.params, table, *wanted)

    def for_counted_rows(self, table: Table, output: Output) -> np.ndarray:
        """One output under the solution's label rule."""
        if self.solution.hard and output == "responsibilities":
            return one_hot(self.for_counted_rows(table, "labels"), self.solution.k)
        if self.solution.hard and output == "entropy":
            return np.zeros(table.n_rows)
        (values,) = self.scores(table, output)
        if not self.solution.structure.runs_in_numpy and output != "log_density":
            impossible = (
                values < 0 if output == "labels" else np.isnan(values if values.ndim == 1 else values[:, 0])
            )
            if impossible.any():
                raise InputError(
                    f"{name_row(table, int(impossible.argmax()))} is impossible in every cluster"
                )
        return values

    def for_all_rows(self, table: Table, output: Output, known: np.ndarray | None = None) -> np.ndarray:
        """One output for every input row, given what is `known` for those that count.

        A row with no values has the prior, the mixing weights, unless its group says more.
        """
        counted = self.for_counted_rows(table, output) if known is None else known
        if table.counted is None or table.uncounted is None:
            return counted
        weights, (covariates, groups) = self.weights, table.uncounted_context
        prior = {
            "labels": weights.argmax(),
            "responsibilities": weights,
            "entropy": -(weights * np.log(np.where(weights > 0, weights, 1))).sum(),
            "log_density": 0.0,
        }
        result = np.full((table.n_input_rows, *counted.shape[1:]), prior[output], counted.dtype)
        result[table.counted] = counted
        apart, observed = np.flatnonzero(~table.counted), ~np.isnan(table.uncounted[:, 0])
        if groups is not None:
            first_rows = np.unique(table.context.groups[: table.n_rows], return_index=True)[1]
            result[apart[groups >= 0]] = counted[first_rows[groups[groups >= 0]]]
            observed &= groups < 0
        if observed.any():
            others = table.of_rows(
                table.uncounted[observed], None if covariates is None else covariates[observed]
            )
            result[apart[observed]] = self.for_counted_rows(others, output)
        return result

    def sample(self, n: int, covariates: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        """From the fitted model or, where there is a posterior, from the posterior predictive."""
        structure: Any = self.solution.structure
        with scope():
            if self.solution.posterior is None or not n:
                return structure.sample(self.solution.params, n, covariates, rng)
            rows, available = [], len(jax.tree.leaves(self.draws)[0])
            order = rng.permutation(n)
            for part in np.array_split(order, min(n, _SAMPLING_DRAWS)):
                draw = rng.integers(available)
                params = jax.tree.map(lambda leaf, draw=draw: leaf[draw], self.draws)
                own = None if covariates is None else covariates[part]
                rows.append(structure.sample(params, len(part), own, rng))
            return np.concatenate(rows)[np.argsort(order)]


def one_hot(labels: np.ndarray, k: int) -> np.ndarray:
    return (labels[:, None] == np.arange(k)).astype(np.float64)
