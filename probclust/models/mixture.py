"""One hidden label for each row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probclust.data.arguments import whole_number
from probclust.data.blocks import Block, Blocks
from probclust.data.columns import Layout
from probclust.data.scales import require_distinct_rows
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Components, Family, Form, Params, Result, Statistics, Sums, lost_in
from probclust.families.gaussian import Gaussian
from probclust.models.base import LabelRule, Model, Structure, Total
from probclust.runtime import pytree, static


@dataclass(frozen=True)
class Mixture(Model):
    """Each row comes from one of `k` clusters, whose rows are distributed as `family`."""

    family: Family
    k: int

    def __post_init__(self) -> None:
        if not isinstance(self.family, Family):
            raise InputError(f"family must be a family such as pc.Gaussian(), not {self.family!r}")
        object.__setattr__(self, "k", whole_number("k", self.k))

    def __repr__(self) -> str:
        if isinstance(self.family, Gaussian):
            return f"GMM({self.k}, covariance={self.family.covariance!r})"
        return f"Mixture({self.family!r}, {self.k})"

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        return self.family.choose_columns(table)

    def bind(self, table: Table, slots: int) -> "MixtureStructure":
        require_distinct_rows(table, self.k)
        return MixtureStructure(self.family.bind(table), np.int32(self.k), np.float64(table.n), slots)


def GMM(k: int, covariance: str = "full") -> Mixture:
    """A mixture of `k` Gaussians: `Mixture(Gaussian(covariance), k)`."""
    return Mixture(Gaussian(covariance), k)


class MixtureParams(NamedTuple):
    log_weights: Float[Array, " slots"]
    components: Params


class MixtureSums(NamedTuple):
    objective: Any
    sizes: Float[Array, " slots"]
    components: Sums


class MixtureStatistics(NamedTuple):
    shares: Float[Array, " slots"]
    components: Statistics


@pytree
class MixtureStructure(Structure):
    components: Components
    k: Any
    n: Any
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
        return MixtureParams(zeros, params), MixtureStatistics(self.active / self.k, statistics)

    def sweep(self, params: MixtureParams, rule: LabelRule, total: Total, dtype: Any) -> MixtureSums:
        def run(form: Form) -> MixtureSums:
            def block_sums(block: Block) -> MixtureSums:
                features = form.features(block)
                log_likelihoods = form.log_likelihoods(features)
                precision = log_likelihoods.dtype
                log_joint = log_likelihoods + params.log_weights.astype(precision)[:, None]
                responsibilities, objective = rule(log_joint)
                if block.given is not None:
                    responsibilities = _impose(block.given, responsibilities)
                responsibilities *= block.weights.astype(precision)
                sizes = responsibilities.sum(axis=1)
                objective = (objective.astype(jnp.float64) * block.weights).sum()
                if precision != jnp.float64:
                    objective += jnp.where(sizes > 0, sizes * lost_in(params.log_weights, precision), 0).sum()
                return MixtureSums(objective, sizes, form.sums(features, responsibilities))

            objective, sizes, sums = total(block_sums)
            sums, correction = form.finish(sums)
            return MixtureSums(objective + correction, sizes, sums)

        return self.components.with_form(params.components, dtype, run)

    def summarise(self, params: MixtureParams, sums: MixtureSums) -> tuple[Any, MixtureStatistics]:
        statistics = self.components.summarise(params.components, sums.sizes, sums.components)
        return sums.objective, MixtureStatistics(sums.sizes / self.n, statistics)

    def maximise(
        self, statistics: MixtureStatistics, previous: MixtureParams, blocks: Blocks
    ) -> tuple[MixtureParams, Any]:
        shares = statistics.shares
        components, log_prior = self.components.maximise(
            shares * self.n, statistics.components, previous.components, self.active
        )
        return MixtureParams(jnp.log(shares / shares.sum()), components), log_prior

    def log_joint(self, params: MixtureParams, block: Block) -> Array:
        return _log_joint(self.components.form(params.components), params, block)

    def with_log_joint(
        self, params: MixtureParams, run: Callable[[Callable[[Block], Array]], Result]
    ) -> Result:
        return self.components.with_form(
            params.components, np.float64, lambda form: run(partial(_log_joint, form, params))
        )

    def with_prior(self, table: Table) -> "MixtureStructure | None":
        components = self.components.with_prior(table, int(self.k))
        return None if components is None else replace(self, components=components)

    def flaw(self, params: MixtureParams, statistics: MixtureStatistics, table: Table) -> str:
        sizes = np.asarray(statistics.shares[: self.k]) * self.n
        return self.components.flaw(self.in_use(params.components), sizes, table)

    def weights(self, params: MixtureParams) -> np.ndarray:
        return np.exp(params.log_weights[: self.k])

    def location(self, params: MixtureParams) -> np.ndarray:
        return self.components.location(params.components)[: self.k]

    def describe(self, params: MixtureParams) -> Mapping[str, np.ndarray]:
        return self.components.describe(self.in_use(params.components))

    def n_parameters(self) -> int:
        return int(self.k) - 1 + self.components.n_parameters(int(self.k))

    def sample(self, params: MixtureParams, n: int, rng: np.random.Generator) -> np.ndarray:
        labels = rng.choice(self.k, size=n, p=self.weights(params))
        return self.components.sample(self.in_use(params.components), labels, rng)


def _log_joint(form: Form, params: MixtureParams, block: Block) -> Array:
    return form.log_likelihoods(form.features(block)) + params.log_weights[:, None]


def _impose(given: Array, responsibilities: Array) -> Array:
    """Replace the rule's responsibilities in the rows where labels or responsibilities are given."""
    if given.ndim == 1:
        imposed, fixed = np.arange(len(responsibilities), dtype=np.int32)[:, None] == given, given >= 0
    else:
        imposed, fixed = given.T, given.any(axis=1)
    return jnp.where(fixed, imposed.astype(responsibilities.dtype), responsibilities)
