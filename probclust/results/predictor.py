"""A solution in canonical cluster order, applied to rows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from probclust.data.table import Table
from probclust.errors import InputError
from probclust.inference.averaging import average_rows
from probclust.inference.base import Draws, Solution
from probclust.inference.rows import Output, outputs_of, score_rows
from probclust.inference.support import name_row
from probclust.memory import require_memory
from probclust.models.base import Model
from probclust.models.population import Population
from probclust.runtime import scope

_AVERAGING_CELLS = 10**7  # rows x k x draws
_SAMPLING_DRAWS = 100

Named = Mapping[str, np.ndarray]


def in_canonical_order(solution: Solution) -> Solution:
    """Clusters by decreasing weight; equal ones by their parameters, so that no start decides the order.

    Known, fixed and unlike clusters keep their place.
    """
    structure, k = solution.structure, solution.k
    sizes = solution.shares if structure.always_hard else solution.estimates.get("weights")
    sizes = np.exp(solution.params.log_weights) if sizes is None else sizes
    ranked = np.lexsort([*structure.positions(solution.params)[:k].T[::-1], -sizes[:k].round(12)])
    order, roles = np.arange(structure.slots), structure.roles[:k]
    for role in set(roles):
        order[:k][roles == role] = ranked[roles[ranked] == role]
    return solution.reordered(order)


def one_draw(draws: Named, number: int) -> dict[str, np.ndarray]:
    return {name: values[number] for name, values in draws.items()}


class Predictor:
    """Outputs for rows, at the estimate or averaged over the posterior."""

    def __init__(self, solution: Solution, model: Model, fitted: Table):
        self.solution, self.model, self.fitted = solution, model, fitted
        n_rows = fitted.n if fitted.remarks.census else fitted.n_rows
        affordable = _AVERAGING_CELLS // (n_rows * solution.structure.slots)
        # Where the parameters are too certain for responsibilities to need draws, densities need few.
        self.draw_count = int(np.clip(affordable, 200 if solution.averaged else 16, 2000))

    @staticmethod
    def restore(params: Named, model: Model, fitted: Table, **fields: Any) -> "Predictor":
        """From reported parameters, `weights` among them. `fields` are those of its solution."""
        with scope():
            population = model.population(
                fitted.description, {name: own[None] for name, own in params.items()}
            )
            structure, restored = population.restored()
        defaults: dict[str, Any] = {
            "shares": params["weights"],
            "history": np.zeros(0),
            "converged": True,
            "estimator": "",
        }
        first = jax.tree.map(lambda leaf: leaf[0], restored)
        predictor = Predictor(Solution(structure, first, **(defaults | fields)), model, fitted)
        predictor.weights = params["weights"]
        predictor.described = {name: own for name, own in params.items() if name != "weights"}
        return predictor

    def at(self, params: Named) -> "Predictor":
        """The same model with other parameters, taken as certain."""
        return Predictor.restore(
            params, self.model, self.fitted, hard=self.solution.hard, estimator="given parameters"
        )

    def smoothed(self, sizes: np.ndarray) -> "Predictor | None":
        """With half a count added to each estimate that can be 0, if there is any. `sizes` count rows."""
        changed = self.population.clusters.smoothed(sizes) if self.solution.posterior is None else {}
        return self.at(self.estimate | changed) if changed else None

    def restored(self) -> "Predictor":
        """The same, from its reported parameters and draws alone."""
        predictor, posterior = self.at(self.estimate), self.solution.posterior
        if posterior is not None:
            with scope():
                described = posterior.get().describe_chains(self.solution.structure, self.draw_count)
            predictor.take_posterior(
                replace(posterior.get(), described=described), True, self.solution.n_clusters
            )
        return predictor

    def take_posterior(self, draws: Draws, averaged: bool, n_clusters: int | None) -> None:
        """Give a restored predictor draws that are known by their description."""
        assert draws.described is not None
        shape = draws.described["weights"].shape[:2]
        flat = {
            name: values.reshape(shape[0] * shape[1], *values.shape[2:])
            for name, values in draws.described.items()
        }
        with scope():
            # One restoration for both, or they would be held in different units.
            if not averaged:
                flat = {
                    name: np.concatenate([values, self.estimate[name][None]]) for name, values in flat.items()
                }
            structure, params = self.population_of(flat).restored()
        by_chain = jax.tree.map(
            lambda leaf: leaf[: shape[0] * shape[1]].reshape(*shape, *leaf.shape[1:]), params
        )
        last, posterior = jax.tree.map(lambda leaf: leaf[-1], params), replace(draws, params=by_chain)
        self.solution = replace(
            self.solution,
            structure=structure,
            params=last,
            posterior=posterior,
            averaged=averaged,
            n_clusters=n_clusters,
        )
        self.draws = posterior.thinned(shape[0] * shape[1])

    @cached_property
    def described(self) -> dict[str, np.ndarray]:
        with scope():
            return self.solution.described()

    @cached_property
    def weights(self) -> np.ndarray:
        with scope():
            return self.solution.weights()

    @property
    def estimate(self) -> dict[str, np.ndarray]:
        return {"weights": self.weights, **self.described}

    def population_of(self, draws: Named) -> Population:
        return self.model.population(self.fitted.description, draws)

    @cached_property
    def population(self) -> Population:
        return self.population_of({name: values[None] for name, values in self.estimate.items()})

    @cached_property
    def draws(self) -> Any:
        assert self.solution.posterior is not None
        return self.solution.posterior.get().thinned(self.draw_count)

    def scores(self, table: Table, *wanted: Output) -> list[np.ndarray]:
        """Outputs for the rows that count, whatever the label rule."""
        solution = self.solution
        structure = solution.structure if "log_density" in wanted else solution.structure.for_labelling()
        with scope():
            if solution.averaged or (solution.posterior is not None and "log_density" in wanted):
                return average_rows(structure, self.draws, table, solution.k, *wanted)
            return score_rows(structure, solution.params, table, *wanted)

    def for_counted_rows(self, table: Table, output: Output) -> np.ndarray:
        """One output under the solution's label rule."""
        if self.solution.hard and output == "responsibilities":
            return one_hot(self.for_counted_rows(table, "labels"), self.solution.k)
        if self.solution.hard and output == "entropy":
            return np.zeros(table.n_rows)
        (values,) = self.scores(table, output)
        if output != "log_density":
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
        apart, context = np.flatnonzero(~table.counted), table.uncounted_context
        chances = self.population.chances(len(apart), context.covariates)
        if context.known is not None:
            chances = np.where(context.known[:, None] >= 0, one_hot(context.known, self.solution.k), chances)
        result = np.empty((table.n_input_rows, *counted.shape[1:]), counted.dtype)
        with np.errstate(divide="ignore"):
            prior = {"log_density": 0, "responsibilities": chances}
            result[apart] = prior[output] if output in prior else outputs_of(np.log(chances.T), [output])[0]
        result[table.counted] = counted
        observed = np.ones(len(apart), bool) if table.sparse else ~np.isnan(table.uncounted).all(axis=1)
        if (groups := context.groups) is not None:
            result[apart[groups >= 0]] = counted[table.group_firsts[groups[groups >= 0]]]
            observed &= groups < 0
        if observed.any():
            result[apart[observed]] = self.for_counted_rows(table.uncounted_rows(observed), output)
        return result

    def sample(self, n: int, covariates: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        """From the fitted model or, where there is a posterior, from the posterior predictive."""
        with scope():
            if self.solution.posterior is None or not n:
                return self.population.simulate(n, covariates, rng)
            draws = self.solution.posterior.get().describe(self.solution.structure, _SAMPLING_DRAWS)
            rows, order = [], rng.permutation(n)
            numbers = rng.permutation(len(draws["weights"]))[:n]
            for part, number in zip(np.array_split(order, len(numbers)), numbers, strict=True):
                population = self.population_of({name: values[[number]] for name, values in draws.items()})
                rows.append(
                    population.simulate(len(part), None if covariates is None else covariates[part], rng)
                )
            return np.concatenate(rows)[np.argsort(order)]


def one_hot(labels: np.ndarray, k: int) -> np.ndarray:
    require_memory(9 * len(labels) * k, f"{len(labels):,} x {k:,} responsibilities", "use the labels")
    return (labels[:, None] == np.arange(k)).astype(np.float64)
