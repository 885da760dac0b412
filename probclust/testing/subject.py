"""A family under test, with sensible parameters and ways to simulate from it."""

from typing import Any

import jax
import numpy as np

from probclust.api import fit_prepared
from probclust.data.layout import Layout
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Family
from probclust.families.density import Density
from probclust.families.likelihood import Values, for_rows
from probclust.inference.base import Engine, Problem
from probclust.inference.em import EM
from probclust.inference.maxima import Ascent, climber_for
from probclust.inference.progress import Progress
from probclust.models.base import Prepared
from probclust.models.mixture import Mixture
from probclust.results.fit import Fit

LARGEST_Z = 4.5
"""Standard errors. A correct family exceeds it about once in 150,000 comparisons."""


class NotApplicableError(Exception):
    """A check cannot be run on this family."""


def require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


class Subject:
    """Checks are made at the posterior mode of one cluster on the example data."""

    def __init__(self, family: Family, table: Table, seed: int):
        self.family, self.table, self.rng = family, table, np.random.default_rng(seed)
        self.problem = Problem(Mixture(family, 1), table, 1, seed, None, Progress(False))
        self.mode = Ascent(restarts=1).best(
            climber_for(self.problem.bind("gradient"), self.problem), self.problem
        )
        structure: Any = self.mode.climber.structure
        self.density: Density = structure.components.kinds[0].density
        self.free = np.asarray(self.mode.attempt.run.params.components[0])
        self.values: Values = self.density.constrain(self.free)

    def covariates(self, n: int, varied: bool = True) -> np.ndarray | None:
        covariates = self.table.context.covariates
        return (
            None if covariates is None else covariates[self.rng.integers(self.table.n_rows, size=n) * varied]
        )

    def simulate(self, n: int, varied: bool = True) -> Table:
        """Rows from the likelihood. Unless `varied`, all have the first example's covariates."""
        covariates, values = self.covariates(n, varied), jax.tree.map(lambda value: value[None], self.values)
        try:
            return self.table.of_rows(
                for_rows(
                    self.density, "sample", values, np.zeros(n, int), covariates, self.rng.integers(2**62)
                ),
                covariates,
            )
        except InputError as error:
            raise NotApplicableError(str(error)) from None

    def log_likelihoods(self, table: Table, free: Any = None) -> Any:
        values = self.values if free is None else self.density.constrain(free)
        rows = jax.vmap(lambda *row: self.density.log_likelihood(values, *row))
        return jax.jit(rows)(table.buffer, table.context.covariates)[: table.n_rows]

    def fit(self, family: Any, k: int, table: Table, engine: Engine | None = None, init: Any = None) -> Fit:
        model = Mixture(family, k)
        prepared = Prepared(model, table, Layout.whole(table))
        return fit_prepared(model, prepared, engine or EM(), 0, init, Progress(False), k)
