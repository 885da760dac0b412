"""Fitted clusters of a user's family, through its `likelihood` alone."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from probclust.data.blocks import Block
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Components, Form
from probclust.families.clusters import Clusters, OpaqueClusters, Variable
from probclust.families.gaussian.clusters import regress
from probclust.families.likelihood import Likelihood, Values, for_rows, over_clusters, over_rows
from probclust.families.marginals import is_joint_normal
from probclust.runtime import pytree, static


class CustomClusters(OpaqueClusters):
    @property
    def _first(self) -> Values:
        return {name: values[0] for name, values in self.params.items()}

    @cached_property
    def _likelihood(self) -> Likelihood:
        def examine() -> Likelihood:
            likelihood = Likelihood(self.family, self.table)
            likelihood.examine(self._first)
            likelihood.depends_on(likelihood.log_likelihood, self._first, *likelihood.example)
            return likelihood

        return self.table.remember(("likelihood", _Same(self.family)), examine)

    def restored(self, count: int) -> tuple[Any, Any]:
        return Scorers(self._likelihood), (np.zeros(count), self.params)

    def _for_each_cluster(self, what: str, covariates: np.ndarray | None) -> np.ndarray:
        count, rows = len(next(iter(self.params.values()), [0])), 1 if covariates is None else len(covariates)
        labels = np.repeat(np.arange(count), rows)
        covariates = None if covariates is None else np.tile(covariates, (count, 1))
        values = for_rows(self._likelihood, what, self.params, labels, covariates)
        return values.reshape(count, rows, *values.shape[1:])

    def measures(self) -> list[str]:
        return ["count" if self._likelihood.discrete else "continuous"] * self.table.n_columns

    def means(self, covariates: np.ndarray | None) -> np.ndarray:
        return self._for_each_cluster("mean", covariates)

    def simulate(
        self, labels: np.ndarray, covariates: Any, rng: np.random.Generator, like: Any = None
    ) -> Any:
        if like is not None and self._likelihood.censored:
            raise InputError(
                f"{self._likelihood.name}.likelihood is censored, and the model does not say when "
                "censoring happens, "
                "so it cannot simulate rows like the data's"
            )
        return for_rows(self._likelihood, "sample", self.params, labels, covariates, rng.integers(2**62))

    @property
    def _is_normal(self) -> bool:
        found = []
        jax.eval_shape(
            lambda *arguments: found.append(is_joint_normal(self._likelihood.distribution(*arguments))),
            self._first,
            self._likelihood.example[1],
        )
        return found[0]

    def expect_gaps(self, shares: np.ndarray, values: np.ndarray, covariates: Any) -> Any:
        if not self._is_normal:
            return super().expect_gaps(shares, values, covariates)
        clusters = zip(
            shares.T, self.means(covariates), self._for_each_cluster("covariance", covariates), strict=True
        )
        return sum(
            share[:, None] * regress(means, matrices[0] if covariates is None else matrices, values)[0]
            for share, means, matrices in clusters
        )

    def draw_gaps(
        self, labels: np.ndarray, values: np.ndarray, covariates: Any, rng: np.random.Generator
    ) -> Any:
        rows = self.simulate(labels, covariates, rng)
        if not self._is_normal:
            return rows
        return regress(
            rows, for_rows(self._likelihood, "covariance", self.params, labels, covariates), values
        )[0]

    def profile(self) -> dict[Variable, np.ndarray]:
        """The means, where they exist and do not depend on covariates."""
        try:
            means = {} if self.family.covariates_used(self.table) else Clusters.profile(self)
        except InputError:
            means = {}
        return means if means and np.isfinite(list(means.values())).all() else self.parameter_profile()


class _Same:
    """A key for one object, which need not be hashable."""

    def __init__(self, thing: Any):
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.thing is self.thing


@pytree
class Scorers(Components):
    """They score rows and cannot be fitted. The parameters are a 0 for each slot, and the values by name."""

    likelihood: Likelihood = static()

    def reading(self, table: Table) -> "Scorers":
        return replace(self, likelihood=self.likelihood.reading(table))

    def width(self, slots: int) -> int:
        return slots * self.likelihood.d

    def row_cost(self, slots: int) -> float:
        return 60 * slots * self.likelihood.d

    def form(self, params: Any) -> Form:
        return _Scored(self.likelihood, params)

    def describe(self, draws: Any) -> dict[str, np.ndarray]:
        return draws[1]


class _Scored(Form):
    def __init__(self, likelihood: Likelihood, params: Any):
        self.likelihood, self.params = likelihood, params

    def features(self, block: Block) -> Block:
        return block

    def log_likelihoods(self, features: Block) -> Array:
        return over_clusters(
            self.likelihood, lambda _, own: over_rows(self.likelihood, own, features), *self.params
        )
