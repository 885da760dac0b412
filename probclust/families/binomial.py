"""Successes out of trials, and yes-or-no items."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probclust.data.arguments import positive
from probclust.data.blocks import Block
from probclust.data.design import numeric_covariate
from probclust.data.sources import numeric_array
from probclust.data.sparse import is_sparse, row_sums
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Blurred, BuiltIn, Method, Need, Within, private
from probclust.families.clusters import Clusters, Variable
from probclust.families.counts import CountParams, Counts
from probclust.families.linear import mean_base, require_cells
from probclust.families.special import is_count, log_choose, namespace
from probclust.runtime import pytree, static


@pytree
class Trials:
    fixed: Any
    """One for each column."""
    covariate: int | None = static()

    @staticmethod
    def of(table: Table, trials: Any) -> "Trials":
        """From a number, one for each column, or a covariate's name."""
        if isinstance(trials, str):
            return Trials(
                np.ones(table.n_columns), numeric_covariate(table.covariate_layout, trials, "trials")
            )
        counts = numeric_array("trials", trials).astype(np.float64)
        if counts.shape not in ((), (table.n_columns,)) or not (is_count(counts) & (counts > 0)).all():
            raise InputError(
                f"trials must be a whole number from 1, one for each of the {table.n_columns} "
                "columns, or the "
                f"name of a covariate, not {trials!r}"
            )
        return Trials(np.zeros(table.n_columns) + counts, None)

    def at(self, covariates: Any) -> Any:
        """To broadcast against rows x columns."""
        return self.fixed if self.covariate is None else covariates[..., self.covariate, None]

    def allow(self, x: Any, covariates: Any) -> Any:
        trials = self.at(covariates)
        return is_count(x) & is_count(trials) & (x <= trials)

    def require(self, table: Table, family: Any) -> None:
        def allowed(x: np.ndarray, rows: slice) -> Any:
            if table.sparse:
                return x == 1
            return self.allow(x, None if table.covariates is None else table.covariates[rows])

        single = self.covariate is None and (self.fixed == 1).all()
        needs = "0 or 1. For other codes use Categorical" if single else "whole numbers from 0 to the trials"
        require_cells(table, family, allowed, needs)

    def log_base(self, x: Any, covariates: Any) -> Any:
        """Each cell's log binomial coefficient: minus infinity outside the support, and 0 in a gap."""
        xp, allowed = namespace(x), self.allow(x, covariates)
        terms = log_choose(
            *(xp.where(allowed, part, 0).astype(np.float64) for part in (self.at(covariates), x))
        )
        return xp.where(allowed, terms, xp.where(x == x, -np.inf, 0))


@dataclass(frozen=True, repr=False)
class Binomial(BuiltIn):
    """An independent number of successes in each column. Its parameter is `probability`.

    Args:
        trials: a number, one for each column, or the name of a covariate.
        prior_concentration: both parameters of the Beta prior.
    """

    trials: Any
    prior_concentration: float = 1.0
    counted: Any = private()

    parameter_names = ("probability",)
    discrete = True

    def __post_init__(self) -> None:
        positive("prior_concentration", self.prior_concentration)

    def covariates_used(self, table: Table) -> list[Hashable]:
        if not isinstance(self.trials, str):
            return []
        numeric_covariate(table.covariate_layout, self.trials, "trials")
        return [self.trials]

    def require_support(self, table: Table) -> None:
        Trials.of(table, self.trials).require(table, self)

    def start_methods(self, table: Table) -> tuple[Method, ...]:
        if isinstance(self.trials, str):
            return (partial(_angles, Trials.of(table, self.trials)),)
        return ("profiles",) if table.sparse else ("scaled", Blurred("raw"))

    def adapt(self, table: Table, within: Within) -> "Binomial":
        return replace(self, counted=Trials.of(table, self.trials))

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        import numpyro.distributions as dist

        return {"probability": dist.Beta(*np.full((2, *data.shape[1:]), float(self.prior_concentration)))}

    def likelihood(self, params: dict[str, Array], covariates: Any = None) -> Any:
        import numpyro.distributions as dist

        chance, trials = params["probability"], self.counted.at(covariates).astype(int)
        return dist.Binomial(trials if jnp.ndim(chance) else trials[0], chance)

    def init(self, data: np.ndarray, covariates: Any = None) -> dict[str, np.ndarray]:
        rows = data.reshape(len(data), -1)
        trials = np.broadcast_to(self.counted.at(covariates), rows.shape)
        return {"probability": ((rows.sum(axis=0) + 1) / (trials.sum(axis=0) + 2)).reshape(data.shape[1:])}

    def scoring(self, table: Table, need: Need = "likelihood") -> "Successes":
        trials = Trials.of(table, self.trials)
        single = trials.covariate is None and bool((trials.fixed == 1).all())
        exists = np.ones((table.n_columns, 2))
        return Successes.of(
            exists, self.prior_concentration, need, trials=trials, single=single, flat=table.flat
        )

    def tuned(self, table: Table, need: Need, k: int, within: Within) -> "Successes":
        components = self.scoring(table, need)
        if components.single:
            return components
        unit = np.float64(components.trials.at(table.covariates).mean() + 1e-100)
        return replace(components, unit=unit, base_term=mean_base(table, components.base))

    def read_clusters(self, table: Table, params: dict[str, np.ndarray]) -> "BinomialClusters":
        return BinomialClusters(self, table, params)


@dataclass(frozen=True, repr=False)
class Bernoulli(Binomial):
    """An independent 0 or 1 in each column, dense or sparse. Its parameter is `probability`.

    Args:
        prior_concentration: both parameters of the Beta prior.
    """

    trials: Any = private(1)

    takes_sparse = True


def _angles(trials: Trials, table: Table) -> np.ndarray:
    """The arcsine root of the rates, whose noise does not depend on their size."""
    angles = np.arcsin(np.sqrt((table.values + 0.375) / (trials.at(table.covariates) + 0.75)))
    return np.nan_to_num(angles - np.nanmean(angles, axis=0))


@pytree
class Successes(Counts):
    """Failures are the trials less the successes, so a sparse row costs only its entries."""

    trials: Trials
    single: bool = static()
    flat: bool = static()

    def features(self, block: Block) -> Sequence[Any]:
        x = block.values
        if is_sparse(x):
            return (x,)
        successes = namespace(x).where(x == x, x, 0).astype(np.float64) if self.gaps else x.astype(np.float64)
        if not self.gaps and self.trials.covariate is None:
            return (successes,)
        return successes, (x == x) * self.trials.at(block.context.covariates)

    def coefficients(self, params: CountParams) -> tuple[Sequence[Any], Any]:
        failure, success = params.logs[..., 0], params.logs[..., 1]
        if self.sparse or (not self.gaps and self.trials.covariate is None):
            return (success - failure,), failure @ self.trials.fixed
        return (success - failure, failure), np.zeros(len(failure))

    def base(self, block: Block) -> Any:
        if not self.single:
            return self.trials.log_base(block.values, block.context.covariates).sum(axis=1)
        xp = namespace(block.values)
        return row_sums(block.values, lambda x: xp.where((x == 0) | (x == 1) | (x != x), 0.0, -np.inf))

    def counts(self, params: CountParams, sizes: Array, sums: Any) -> Array:
        trials = sums[1] if len(sums) > 1 else sizes[:, None] * self.trials.fixed
        return jnp.stack([jnp.maximum(trials - sums[0], 0), sums[0]], axis=2)

    def describe(self, draws: CountParams) -> dict[str, np.ndarray]:
        return {"probability": draws.probabilities[..., 0, 1] if self.flat else draws.probabilities[..., 1]}


class BinomialClusters(Clusters):
    title = "probabilities"

    def restored(self, count: int) -> tuple[Any, Any]:
        chance = self.by_column("probability")
        # 1 less a probability that was within rounding of 1 must not make a failure impossible.
        both = np.stack([np.maximum(1 - chance, 1e-17), chance], axis=2)
        return self.family.scoring(self.table), CountParams.given(both)

    def _trials(self, covariates: Any) -> np.ndarray:
        return Trials.of(self.table, self.family.trials).at(covariates)

    def smoothed(self, sizes: np.ndarray) -> dict[str, np.ndarray]:
        trials = sizes[:, None] * Trials.of(self.table, self.family.trials).fixed
        chance = self.by_column("probability")
        # Where a covariate holds the trials their total is not known, so only the bounds move.
        smoothed = (
            np.clip(chance, 0.01 / (trials + 1), 1 - 0.01 / (trials + 1))
            if isinstance(self.family.trials, str)
            else (chance * trials + 0.5) / (trials + 1)
        )
        return {"probability": smoothed.reshape(self.params["probability"].shape)}

    def row_shares(self) -> dict[str, tuple[Hashable, ...]]:
        return {"probability": self.table.columns} if np.array_equal(self.family.trials, 1) else {}

    def means(self, covariates: np.ndarray | None) -> np.ndarray:
        return self.by_column("probability")[:, None] * self._trials(covariates)

    def simulate(
        self, labels: np.ndarray, covariates: Any, rng: np.random.Generator, like: Any = None
    ) -> Any:
        return (
            rng.binomial(self._trials(covariates).astype(np.int64), self.by_column("probability")[labels])
            * 1.0
        )

    def profile(self) -> dict[Variable, np.ndarray]:
        return {
            (name, None): own
            for name, own in zip(self.table.columns, self.by_column("probability").T, strict=True)
        }
