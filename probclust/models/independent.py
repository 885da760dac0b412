"""The structure of a mixture: independent labels, one for each row or group of rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probclust.data.blocks import Block, Blocks, pick
from probclust.data.table import Table
from probclust.families.base import Components, Form, Params, Result, Statistics, Sums, lost_in
from probclust.models.base import LabelRule, Structure, Total
from probclust.models.weights import Dirichlet
from probclust.runtime import pytree, static


class MixtureParams(NamedTuple):
    log_weights: Float[Array, " slots"]
    components: Params


class MixtureSums(NamedTuple):
    objective: Any
    counts: Float[Array, " slots"]
    """Of labels."""
    sizes: Float[Array, " slots"]
    """Of rows: the same, unless they are grouped."""
    components: Sums


class MixtureStatistics(NamedTuple):
    shares: Float[Array, " slots"]
    row_shares: Float[Array, " slots"]
    components: Statistics


@pytree
class MixtureStructure(Structure):
    components: Components
    weight_prior: Dirichlet
    k: Any
    n: Any
    n_labels: Any
    slots: int = static()

    @property
    def runs_in_numpy(self) -> bool:
        return self.components.runs_in_numpy

    def width(self) -> int:
        return self.components.width(self.slots) + 2 * self.slots

    def row_cost(self) -> float:
        return self.components.row_cost(self.slots) + 60 * self.slots  # the exponentials

    def rows_needed(self) -> int:
        return self.components.rows_needed()

    def blank(self) -> tuple[MixtureParams, MixtureStatistics]:
        params, statistics = self.components.blank(self.slots)
        zeros: Any = np.zeros(self.slots)
        even = self.active / self.k
        return MixtureParams(zeros, params), MixtureStatistics(even, even, statistics)

    def sweep(self, params: MixtureParams, rule: LabelRule, total: Total, dtype: Any) -> MixtureSums:
        def run(form: Form) -> MixtureSums:
            objective, counts, sizes, sums = total(partial(_block_sums, form, params.log_weights, rule))
            sums, correction = form.finish(sums)
            return MixtureSums(objective + correction, counts, sizes, sums)

        return self.components.with_form(params.components, dtype, run)

    def summarise(self, params: MixtureParams, sums: MixtureSums) -> tuple[Any, MixtureStatistics]:
        statistics = self.components.summarise(params.components, sums.sizes, sums.components)
        return sums.objective, MixtureStatistics(sums.counts / self.n_labels, sums.sizes / self.n, statistics)

    def _for_components(self, statistics: MixtureStatistics, previous: MixtureParams) -> tuple[Any, ...]:
        return statistics.row_shares * self.n, statistics.components, previous.components, self.active

    def maximise(
        self, statistics: MixtureStatistics, previous: MixtureParams, blocks: Blocks
    ) -> tuple[MixtureParams, Any]:
        log_weights, weights_term = self.weight_prior.mode(statistics.shares * self.n_labels, self.active)
        components, log_prior = self.components.maximise(*self._for_components(statistics, previous))
        return MixtureParams(log_weights, components), weights_term + log_prior

    def expect(
        self, statistics: MixtureStatistics, previous: MixtureParams, blocks: Blocks
    ) -> tuple[MixtureParams, Any]:
        log_weights, weights_term = self.weight_prior.expect(statistics.shares * self.n_labels, self.active)
        components, term = self.components.expect(*self._for_components(statistics, previous))
        return MixtureParams(log_weights, components), weights_term + term

    def draw(self, key: Array, statistics: MixtureStatistics, previous: MixtureParams) -> MixtureParams:
        weights_key, components_key = jax.random.split(key)
        return MixtureParams(
            self.weight_prior.draw(weights_key, statistics.shares * self.n_labels, self.active),
            self.components.draw(components_key, *self._for_components(statistics, previous)),
        )

    def blend(self, old: MixtureStatistics, new: MixtureStatistics, rate: Any) -> MixtureStatistics:
        shares = old.shares + rate * (new.shares - old.shares)
        part = jnp.where(shares > 0, rate * new.shares / shares, 0)
        return MixtureStatistics(shares, shares, self.components.blend(old.components, new.components, part))

    def log_joint(self, params: MixtureParams, block: Block) -> Array:
        return _log_joint(self.components.form(params.components), params, block)

    def with_log_joint(
        self, params: MixtureParams, run: Callable[[Callable[[Block], Array]], Result]
    ) -> Result:
        return self.components.with_form(
            params.components, np.float64, lambda form: run(partial(_log_joint, form, params))
        )

    def label(self, params: MixtureParams, rule: LabelRule, block: Block) -> tuple[Array, Any]:
        """Each row's label under a rule that picks one, and the block's objective."""
        scores = self.components.form(params.components).scores(block)
        responsibilities, objective, _ = _apply(rule, scores, params.log_weights, block)
        return (np.arange(self.slots, dtype=float) @ responsibilities).astype(np.int32), objective

    @property
    def densities(self) -> list[Any]:
        return self.components.densities

    def roughly(self) -> "MixtureStructure":
        return replace(self, components=self.components.roughly())

    def flaw(self, params: MixtureParams, statistics: MixtureStatistics, table: Table) -> str:
        _, row_shares, own = self.in_use(statistics)
        return self.components.flaw(self.in_use(params.components), row_shares * self.n, own, table)

    def positions(self, params: MixtureParams) -> np.ndarray:
        return super().positions(params.components)

    def location(self, params: MixtureParams) -> np.ndarray | None:
        location = self.components.location(params.components)
        return None if location is None else location[: self.k]

    def describe(self, draws: MixtureParams) -> Mapping[str, np.ndarray]:
        described = {"weights": np.exp(draws.log_weights), **self.components.describe(draws.components)}
        return {name: values[:, : self.k] for name, values in described.items()}

    def n_parameters(self) -> int:
        return int(self.k) - 1 + self.components.n_parameters(int(self.k))

    def sample(self, params: MixtureParams, n: int, covariates: Any, rng: np.random.Generator) -> np.ndarray:
        weights = np.exp(params.log_weights)
        labels = rng.choice(self.slots, size=n, p=weights / weights.sum())
        return self.components.sample(params.components, labels, covariates, rng)


def _pool(log_likelihoods: Array, block: Block) -> tuple[Array, Array]:
    """The log-likelihoods of groups, and 1 for each group that exists."""
    terms = jnp.where(block.weights > 0, log_likelihoods * block.weights, 0)
    pooled, rows = (
        jax.ops.segment_sum(one, block.context.groups, len(block.weights)) for one in (terms.T, block.weights)
    )
    return pooled.T, (rows > 0).astype(pooled.dtype)


def _log_joint(form: Form, params: MixtureParams, block: Block) -> Array:
    scores = form.scores(block)
    if block.context.groups is not None:
        scores = pick(_pool(scores, block)[0], block.context.groups, axis=1)
    return scores + params.log_weights[:, None]


def _apply(
    rule: LabelRule, log_likelihoods: Array, log_weights: Array, block: Block
) -> tuple[Array, Any, Array]:
    """The rows' responsibilities, the block's objective, and how many labels each cluster has."""
    groups, given, copies = block.context.groups, block.given, block.weights
    if groups is not None:
        log_likelihoods, copies = _pool(log_likelihoods, block)
        if given is not None:  # one of its rows speaks for a group
            rows = jnp.where(block.weights > 0, np.arange(len(groups)), 0)
            given = pick(given, jnp.zeros_like(rows).at[groups].max(rows))
    precision = log_likelihoods.dtype
    log_joint = log_likelihoods + log_weights.astype(precision)[:, None]
    responsibilities, objective = rule(log_joint, block.number)
    if given is not None:
        if given.ndim == 1:
            imposed, fixed = np.arange(len(log_joint), dtype=np.int32)[:, None] == given, given >= 0
        else:
            imposed, fixed = given.T, given.any(axis=1)
        imposed = imposed.astype(precision)
        responsibilities = jnp.where(fixed, imposed, responsibilities)
        objective = jnp.where(fixed, jnp.where(imposed > 0, imposed * log_joint, 0).sum(axis=0), objective)
    counts = (responsibilities * copies.astype(precision)).sum(axis=1)
    objective = jnp.where(copies > 0, objective.astype(jnp.float64) * copies, 0).sum()
    if precision != jnp.float64:
        objective += jnp.where(counts > 0, counts * lost_in(log_weights, precision), 0).sum()
    return responsibilities if groups is None else pick(responsibilities, groups, axis=1), objective, counts


def _block_sums(form: Form, log_weights: Array, rule: LabelRule, block: Block) -> MixtureSums:
    features = form.features(block)
    log_likelihoods = form.log_likelihoods(features)
    responsibilities, objective, counts = _apply(rule, log_likelihoods, log_weights, block)
    responsibilities = (responsibilities * block.weights.astype(responsibilities.dtype)).astype(
        log_likelihoods.dtype
    )
    sizes = counts if block.context.groups is None else responsibilities.sum(axis=1)
    return MixtureSums(objective, counts, sizes, form.sums(features, responsibilities))
