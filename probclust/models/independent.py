"""The structure of a mixture: independent labels, one for each row or group of rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probclust.data.blocks import Block, Blocks, pick, round_up
from probclust.data.table import Table
from probclust.families.base import Components, Form, Params, Result, Statistics, Sums, lost_in
from probclust.families.special import namespace
from probclust.models.base import LabelRule, Structure, Total
from probclust.models.membership import Membership, MembershipSums, log_softmax
from probclust.models.weights import Dirichlet
from probclust.runtime import pytree, static


class MixtureParams(NamedTuple):
    log_weights: Float[Array, " slots"]
    """With membership covariates, at their centre."""
    components: Params
    slopes: Any = None


class MixtureSums(NamedTuple):
    objective: Any
    counts: Float[Array, " slots"]
    """Of labels."""
    sizes: Float[Array, " slots"]
    """Of rows: the same, unless they are grouped."""
    components: Sums
    membership: MembershipSums | None = None


class MixtureStatistics(NamedTuple):
    shares: Float[Array, " slots"]
    row_shares: Float[Array, " slots"]
    components: Statistics
    membership: Any = None
    """The next intercepts and slopes."""


@pytree
class MixtureStructure(Structure):
    components: Components
    weight_prior: Dirichlet
    k: Any
    n: Any
    n_labels: Any
    slots: int = static()
    cluster_roles: Any
    """Negative for a cluster with no parameters."""
    membership: Membership | None

    @property
    def roles(self) -> np.ndarray:
        return np.asarray(self.cluster_roles)[: self.k]

    @property
    def noise(self) -> np.ndarray:
        return self.roles < 0

    @property
    def monotone(self) -> bool:
        return self.components.monotone and self.membership is None

    @property
    def rugged(self) -> bool:
        return self.components.rugged

    def knowing(self, table: Table) -> Self:
        """With a role of its own for each cluster that some row is known to be in."""
        if table.context.known is None:
            return self
        roles, slots = self.cluster_roles, np.arange(self.slots)
        own = np.isin(slots, table.context.known[: table.n_rows])
        return replace(
            self, cluster_roles=np.where(own, np.where(roles < 0, -1, 1) * (self.slots + 1 + slots), roles)
        )

    def reading(self, table: Table) -> Self:
        return replace(self, components=self.components.reading(table))

    def narrowed(self) -> Self:
        slots = self.slots if self.differentiable else min(round_up(int(self.k), 4), self.slots)
        return replace(self, slots=slots, cluster_roles=self.cluster_roles[:slots])

    def for_labelling(self) -> Self:
        return replace(self, components=self.components.for_labelling())

    def loosened(self, statistics: MixtureStatistics) -> MixtureStatistics:
        return statistics._replace(components=self.components.loosened(statistics.components))

    def row_order(self, table: Table) -> np.ndarray | None:
        return self.components.row_order(table)

    @property
    def n_slopes(self) -> int:
        """Of each cluster's weight."""
        return 0 if self.membership is None else self.membership.size

    @property
    def runs_in_numpy(self) -> bool:
        return self.components.runs_in_numpy

    def width(self) -> int:
        return self.components.width(self.slots) + (2 + self.n_slopes) * self.slots

    def row_cost(self) -> float:
        return self.components.row_cost(self.slots) + self.slots * (
            60 + self.n_slopes * (60 + 2 * self.n_slopes)
        )

    def rows_needed(self) -> int:
        return self.components.rows_needed() + 10 * self.n_slopes

    def blank(self) -> tuple[MixtureParams, MixtureStatistics]:
        params, statistics = self.components.blank(self.slots)
        zeros: Any = np.zeros(self.slots)
        even = self.active / self.k
        slopes = None if self.membership is None else np.zeros((self.slots, self.n_slopes))
        logits = None if slopes is None else np.column_stack([zeros, slopes])
        return MixtureParams(zeros, params, slopes), MixtureStatistics(even, even, statistics, logits)

    def sweep(self, params: MixtureParams, rule: LabelRule, total: Total, dtype: Any) -> MixtureSums:
        def run(form: Form) -> MixtureSums:
            sums = total(partial(self._block_sums, form, params, rule))
            own, correction = form.finish(sums.components)
            correction += self.components.mean_base * sums.sizes.sum()
            return sums._replace(objective=sums.objective + correction, components=own)

        return self.components.with_form(params.components, dtype, run)

    def _block_sums(self, form: Form, params: MixtureParams, rule: LabelRule, block: Block) -> MixtureSums:
        features = form.features(block)
        log_likelihoods = form.log_likelihoods(features)
        responsibilities, sums = self._apply(rule, log_likelihoods, params, block)
        weights = block.weights if block.context.copies is None else block.weights * block.context.copies
        responsibilities = (responsibilities * weights.astype(responsibilities.dtype)).astype(
            log_likelihoods.dtype
        )
        sizes = sums.counts if block.context.groups is None else responsibilities.sum(axis=1)
        return sums._replace(sizes=sizes, components=form.sums(features, responsibilities))

    def _apply(
        self, rule: LabelRule, log_likelihoods: Array, params: MixtureParams, block: Block
    ) -> tuple[Array, MixtureSums]:
        """The rows' responsibilities, and the sums that concern the labels."""
        groups, given, covariates = block.context.groups, block.given, block.context.covariates
        log_likelihoods, copies = _exclude(log_likelihoods, block), block.weights
        if groups is not None:
            log_likelihoods, copies = _pool(log_likelihoods, block)
            rows = jnp.where(block.weights > 0, np.arange(len(groups)), 0)
            speakers = jnp.zeros_like(rows).at[groups].max(rows)  # one of its rows speaks for a group
            given, covariates, times = jax.tree.map(
                lambda array: pick(array, speakers), (given, covariates, block.context.copies)
            )
            copies = copies if times is None else copies * times
        precision = log_likelihoods.dtype
        log_weights, terms = self._log_weights(params, covariates)
        log_joint = log_likelihoods + log_weights.astype(precision)
        responsibilities, objective = rule(log_joint, block.number)
        if given is not None:
            if given.ndim == 1:
                imposed, fixed = np.arange(len(log_joint), dtype=np.int32)[:, None] == given, given >= 0
            else:
                imposed, fixed = given.T, given.any(axis=1)
            imposed = imposed.astype(precision)
            responsibilities = jnp.where(fixed, imposed, responsibilities)
            objective = jnp.where(
                fixed, jnp.where(imposed > 0, imposed * log_joint, 0).sum(axis=0), objective
            )
        counted = responsibilities * copies.astype(precision)
        counts = counted.sum(axis=1)
        objective = jnp.where(copies > 0, objective.astype(jnp.float64) * copies, 0).sum()
        if precision != jnp.float64:
            objective += jnp.where(counts > 0, counts * lost_in(params.log_weights, precision), 0).sum()
        membership: Any = self.membership and self.membership.sums(
            terms, counted, jnp.exp(log_weights) * copies
        )
        sums = MixtureSums(objective, counts, counts, None, membership)
        return responsibilities if groups is None else pick(responsibilities, groups, axis=1), sums

    def _log_weights(self, params: MixtureParams, covariates: Any) -> tuple[Any, Any]:
        """Slots x rows, or x 1; and any terms that they depend on."""
        if self.membership is None:
            return params.log_weights[:, None], None
        terms = self.membership.design.matrix(covariates, covariates)
        return self.membership.log_weights(params.log_weights, params.slopes, terms), terms

    def summarise(self, params: MixtureParams, sums: MixtureSums) -> tuple[Any, MixtureStatistics]:
        statistics = self.components.summarise(params.components, sums.sizes, sums.components)
        logits = None
        if self.membership is not None and sums.membership is not None and not self.differentiable:
            logits = self.membership.step(params.log_weights, params.slopes, sums.membership, self.active)
        return sums.objective, MixtureStatistics(
            sums.counts / self.n_labels, sums.sizes / self.n, statistics, logits
        )

    def _for_components(self, statistics: MixtureStatistics, previous: MixtureParams) -> tuple[Any, ...]:
        return statistics.row_shares * self.n, statistics.components, previous.components, self.active

    def maximise(
        self, statistics: MixtureStatistics, previous: MixtureParams, blocks: Blocks
    ) -> tuple[MixtureParams, Any]:
        log_weights, weights_term = self.weight_prior.mode(statistics.shares * self.n_labels, self.active)
        components, log_prior = self.components.maximise(*self._for_components(statistics, previous))
        if (logits := statistics.membership) is None:
            return MixtureParams(log_weights, components), weights_term + log_prior
        log_weights = log_softmax(jnp.where(self.active, logits[:, 0], -np.inf), axis=0)
        return MixtureParams(log_weights, components, logits[:, 1:]), log_prior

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
        logits = jax.tree.map(lambda old, new: old + rate * (new - old), old.membership, new.membership)
        return MixtureStatistics(
            shares, shares, self.components.blend(old.components, new.components, part), logits
        )

    def log_joint(self, params: MixtureParams, block: Block) -> Array:
        return self._log_joint(self.components.form(params.components), params, block)

    def _log_joint(self, form: Form, params: MixtureParams, block: Block) -> Array:
        scores = _exclude(form.scores(block), block)
        if block.context.groups is not None:
            scores = pick(_pool(scores, block)[0], block.context.groups, axis=1)
        return scores + self._log_weights(params, block.context.covariates)[0]

    def with_log_joint(
        self, params: MixtureParams, run: Callable[[Callable[[Block], Array]], Result]
    ) -> Result:
        return self.components.with_form(
            params.components, np.float64, lambda form: run(partial(self._log_joint, form, params))
        )

    def label(self, params: MixtureParams, rule: LabelRule, block: Block) -> tuple[Array, Any]:
        """Each row's label under a rule that picks one, and the block's objective."""
        responsibilities, sums = self._apply(
            rule, self.components.form(params.components).scores(block), params, block
        )
        return (np.arange(self.slots, dtype=float) @ responsibilities).astype(np.int32), sums.objective

    @property
    def densities(self) -> list[Any]:
        return self.components.densities

    def roughly(self) -> "MixtureStructure":
        return self if self.membership else replace(self, components=self.components.roughly())

    def flaw(self, params: MixtureParams, statistics: MixtureStatistics, table: Table) -> str:
        _, row_shares, own, _ = self.in_use(statistics)
        return self.components.flaw(self.in_use(params.components), row_shares * self.n, own, table)

    def positions(self, params: MixtureParams) -> np.ndarray:
        return super().positions(params.components)

    def describe(self, draws: MixtureParams) -> Mapping[str, np.ndarray]:
        weights = {"weights": np.exp(draws.log_weights)}
        if self.membership is not None:
            weights = self.membership.describe(np.asarray(draws.log_weights), np.asarray(draws.slopes))
        described = {"weights": weights["weights"], **self.components.describe(draws.components)} | weights
        return {name: values[:, : self.k] for name, values in described.items()}

    def n_parameters(self) -> int:
        return (int(self.k) - 1) * (1 + self.n_slopes) + self.components.n_parameters(int(self.k))


def _exclude(log_likelihoods: Any, block: Block) -> Any:
    """A row whose label is known is impossible in the other clusters."""
    if (known := block.context.known) is None:
        return log_likelihoods
    allowed = (known < 0) | (np.arange(len(log_likelihoods), dtype=np.int32)[:, None] == known)
    return namespace(log_likelihoods).where(allowed, log_likelihoods, -np.inf)


def _pool(log_likelihoods: Array, block: Block) -> tuple[Array, Array]:
    """The log-likelihoods of groups, and 1 for each group that exists."""
    terms = jnp.where(block.weights > 0, log_likelihoods * block.weights, 0)
    pooled, rows = (
        jax.ops.segment_sum(one, block.context.groups, len(block.weights)) for one in (terms.T, block.weights)
    )
    return pooled.T, (rows > 0).astype(pooled.dtype)
