"""Generalised linear models bound to a table: reweighted least squares, one step in each pass."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probclust.data.blocks import Block
from probclust.data.design import Design
from probclust.data.scales import resolution
from probclust.data.table import Table
from probclust.families import newton
from probclust.families.base import Components, Form
from probclust.families.binomial import Trials
from probclust.families.gaussian.collapse import SINGULAR_SPREAD, find_collapse_of_variances
from probclust.families.special import is_count, log_gamma, namespace
from probclust.runtime import pytree, quiet_product, static

KINDS = ("gaussian", "poisson", "binomial")
_LONGEST_STEP = 3.0  # in logs or log odds, for one SD of a term
_LARGEST_LOG_RATE = 200.0


@pytree
class Response:
    """The link, and the units in which coefficients are held. NumPy or JAX; rows are the last axis."""

    design: Design
    trials: Trials
    centre: Any
    unit: Any
    kind: str = static()
    offset_position: int | None = static()

    def offset(self, covariates: Any) -> Any:
        return 0.0 if self.offset_position is None else covariates[:, self.offset_position] / self.unit

    def n_trials(self, covariates: Any) -> Any:
        return self.trials.at(covariates)[..., 0]

    def predictor(self, coef: Any, covariates: Any, like: Any) -> Any:
        return coef @ self.design.matrix(covariates, like) + self.offset(covariates)

    def mean(self, predictor: Any, covariates: Any) -> Any:
        xp = namespace(predictor)
        if self.kind == "binomial":
            return self.n_trials(covariates) * (1 + xp.tanh(predictor / 2)) / 2
        return predictor if self.kind == "gaussian" else xp.exp(xp.minimum(predictor, _LARGEST_LOG_RATE))

    def variance(self, mean: Any, covariates: Any) -> Any:
        if self.kind == "binomial":
            return mean * (1 - mean / namespace(mean).maximum(self.n_trials(covariates), 1))
        return 1.0 if self.kind == "gaussian" else mean

    def start(self, y: Any, covariates: Any) -> tuple[Any, Any]:
        """The response on the scale of the terms, and the weights for a first least-squares fit to it."""
        xp = namespace(y)
        if self.kind == "gaussian":
            return (y - self.centre) / self.unit - self.offset(covariates), xp.ones(y.shape)
        successes = xp.maximum(y, 0) + 0.5
        if self.kind == "poisson":
            return xp.log(successes) - self.offset(covariates), successes
        trials = self.n_trials(covariates)
        failures = xp.maximum(trials - y, 0) + 0.5
        return xp.log(successes / failures) - self.offset(covariates), trials * successes * failures / (
            trials + 1
        ) ** 2

    def base(self, block: Block) -> Any:
        y, xp = block.values[:, 0].astype(np.float64), namespace(block.values)
        if self.kind == "binomial":
            return self.trials.log_base(block.values, block.context.covariates)[:, 0]
        terms = -xp.log(np.sqrt(2 * np.pi) * self.unit)
        if self.kind == "poisson":
            terms = xp.where(is_count(y), -log_gamma(abs(y) + 1), -np.inf)
        return xp.where(y == y, terms, 0)


class RegressionParams(NamedTuple):
    coef: Any
    variance: Any
    fresh: Any
    """1 until there has been a step. The first is linearised at the data, not at `coef`."""


class RegressionSums(NamedTuple):
    gradient: Array
    information: Array
    squares: Array
    sizes: Array


@pytree
class Regressions(Components):
    """Its statistics are the next parameters."""

    response: Response
    base_term: Any

    @property
    def runs_in_numpy(self) -> bool:
        return True

    @property
    def monotone(self) -> bool:
        return self.response.kind == "gaussian"

    @property
    def mean_base(self) -> Any:
        return self.base_term

    @property
    def _terms(self) -> int:
        return 1 + len(self.response.design.centre)

    def reading(self, table: Table) -> "Regressions":
        return self

    def width(self, slots: int) -> int:
        return slots * (self._terms + 4)

    def row_cost(self, slots: int) -> float:
        return slots * (100 + 2 * (self._terms + 2) ** 2)

    def rows_needed(self) -> int:
        return 20 * (self._terms + 1)

    def blank(self, slots: int) -> tuple[RegressionParams, RegressionParams]:
        coef, ones = np.zeros((slots, self._terms)), np.ones(slots)
        return RegressionParams(coef, ones, ones), RegressionParams(coef, ones, ones)

    def form(self, params: RegressionParams) -> Form:
        return _Reweighted(self.response, params)

    def summarise(self, params: RegressionParams, sizes: Array, sums: RegressionSums) -> RegressionParams:
        step = newton.solve(sums.information, sums.gradient)
        if not self.monotone:
            longest = jnp.where(params.fresh > 0, np.inf, _LONGEST_STEP)[:, None]
            return RegressionParams(params.coef + newton.at_most(step, longest), params.variance, 0 * sizes)
        # With the rounding of the sums added, a sudden fall is positive, and the next pass resolves it.
        left = sums.squares * (1 + 1e-14) - (step * sums.gradient).sum(axis=1)
        return RegressionParams(
            params.coef + step, jnp.where(sums.sizes > 0, left / sums.sizes, 1), 0 * sizes
        )

    def maximise(self, sizes: Array, statistics: Any, previous: Any, active: Array) -> tuple[Any, Any]:
        return statistics, jnp.where((statistics.variance > SINGULAR_SPREAD).all(), 0, np.nan)

    def flaw(self, params: RegressionParams, sizes: np.ndarray, statistics: Any, table: Table) -> str:
        if not self.monotone:
            return ""
        variances = params.variance[:, None] * np.asarray(self.response.unit) ** 2
        return find_collapse_of_variances(variances, sizes, lambda: resolution(table), self._terms + 1)

    def n_parameters(self, k: int) -> int:
        return k * (self._terms + self.monotone)

    def describe(self, draws: RegressionParams) -> dict[str, np.ndarray]:
        unit, centre = np.asarray(self.response.unit), np.asarray(self.response.centre)
        coef = self.response.design.in_own_units(draws.coef * unit) + centre * (np.arange(self._terms) == 0)
        return {"coef": coef} | ({"sigma": np.sqrt(draws.variance) * unit} if self.monotone else {})


class _Reweighted(Form):
    def __init__(self, response: Response, params: RegressionParams):
        self.response, self.params = response, params

    def features(self, block: Block) -> Any:
        response, covariates, y = (
            self.response,
            block.context.covariates,
            block.values[:, 0].astype(np.float64),
        )
        observed, terms = y == y, response.design.matrix(covariates, y)
        linear = self.params.coef @ terms
        mean = response.mean(linear + response.offset(covariates), covariates)
        return namespace(y).where(observed, y, 0), observed, covariates, terms, linear, mean

    def base(self, block: Block) -> Any:
        return self.response.base(block)

    def log_likelihoods(self, features: Any) -> Array:
        y, observed, covariates, _, linear, mean = features
        response, xp, variance = self.response, namespace(y), self.params.variance[:, None]
        predictor = linear + response.offset(covariates)
        if response.kind == "gaussian":
            terms = -0.5 * (((y - response.centre) / response.unit - mean) ** 2 / variance + xp.log(variance))
        elif response.kind == "poisson":
            terms = y * xp.minimum(predictor, _LARGEST_LOG_RATE) - mean
        else:
            terms = y * predictor - response.n_trials(covariates) * xp.logaddexp(predictor, 0)
        return xp.where(observed, terms, 0)

    def sums(self, features: Any, responsibilities: Array) -> RegressionSums:
        y, observed, covariates, terms, linear, mean = features
        shares, (working, first_weights) = responsibilities * observed, self.response.start(y, covariates)
        at_data = self.params.fresh[:, None] > 0 if self.response.kind != "gaussian" else True
        weights = jnp.where(at_data, first_weights, self.response.variance(mean, covariates))
        residuals = jnp.where(at_data, first_weights * (working - linear), y - mean)
        return RegressionSums(
            (shares * residuals) @ terms.T,
            newton.weighted_products(shares * weights, terms),
            (shares * residuals * residuals).sum(axis=1)
            if self.response.kind == "gaussian"
            else shares[:, 0],
            shares.sum(axis=1),
        )


@dataclass(frozen=True, eq=False)
class Lines:
    """Starts for regressions. Clusters of a regression can cross, so rows that are near need not be alike."""

    response: Response

    def working(self, table: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The terms, the response on their scale, and its weights."""
        y = table.values[:, 0].astype(np.float64)
        working, weights = self.response.start(np.where(np.isnan(y), np.nanmedian(y), y), table.covariates)
        return self.response.design.matrix(table.covariates, y), working, weights

    @staticmethod
    def least_squares(terms: np.ndarray, working: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Slopes that these rows do not determine are 0."""
        weighted = terms * weights
        gram = quiet_product(weighted, terms.T.copy())
        ridge = np.append(1e-300, np.full(len(gram) - 1, 1e-8 * gram[0, 0] + 1e-300))
        return np.linalg.solve(gram + np.diag(ridge), np.einsum("pn,n->p", weighted, working))

    def residuals(self, table: Table) -> np.ndarray:
        terms, working, weights = self.working(table)
        residuals = working - np.einsum("p,pn->n", self.least_squares(terms, working, weights), terms)
        return residuals[:, None] / (residuals.std() + 1e-300)

    def joint(self, table: Table) -> np.ndarray:
        return np.hstack(
            [
                2 * self.residuals(table),
                self.working(table)[0][1:].T / (len(self.response.design.centre) + 1) ** 0.5,
            ]
        )

    def deal(self, table: Table, k: int, rng: np.random.Generator) -> np.ndarray:
        """Each row goes to the nearest of k planes through a few rows, by preference ill-served ones."""
        terms, working, weights = self.working(table)
        groups = None if table.context.groups is None else table.context.groups[: table.n_rows]
        count = min(len(terms) * (1 if self.response.kind == "gaussian" else 4), table.n_rows)
        errors, nearest = np.empty((k, table.n_rows)), np.ones(table.n_rows)
        for cluster in range(k):
            odds = table.weights * (nearest + 1e-9 * nearest.mean() + 1e-300)
            rows = rng.choice(table.n_rows, count, replace=False, p=odds / odds.sum())
            if groups is not None:
                rows = np.flatnonzero(
                    np.isin(groups, groups[rows[: max(count * groups.max() // len(groups), 1)]])
                )
            line = self.least_squares(terms[:, rows], working[rows], weights[rows])
            errors[cluster] = weights * (working - np.einsum("p,pn->n", line, terms)) ** 2
            if groups is not None:
                errors[cluster] = np.bincount(groups, errors[cluster])[groups]
            nearest = np.sqrt(errors[: cluster + 1].min(axis=0))
        return errors.argmin(axis=0).astype(np.int32)
