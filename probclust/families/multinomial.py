"""Rows of counts that share a total: words in documents, species in samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probclust.data.arguments import positive, whole_number
from probclust.data.blocks import Block
from probclust.data.layout import Layout
from probclust.data.sparse import is_sparse, project, row_sums, weigh
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import BuiltIn, Form, Method, Need, Within
from probclust.families.clusters import Clusters, Variable
from probclust.families.counts import CountParams, Counts
from probclust.families.linear import mean_base, require_cells
from probclust.families.special import is_count, log_gamma, log_multinomial, namespace
from probclust.runtime import pytree


def _totals(values: Any) -> Any:
    return (
        np.nansum(values, axis=1, dtype=np.float64) if isinstance(values, np.ndarray) else values.sum(axis=1)
    )


@dataclass(frozen=True, repr=False)
class Multinomial(BuiltIn):
    """A row's total, which is taken as given, spread over the columns. Dense or sparse.

    Its parameter is `probabilities`, k x columns. A row with gaps is a multinomial over its other cells.

    Args:
        prior_concentration: that of the symmetric Dirichlet prior.
        total: that of the rows that `sample` draws. By default the data's median.
    """

    prior_concentration: float = 1.0
    total: int | None = None

    parameter_names = ("probabilities",)
    discrete = takes_sparse = True

    def __post_init__(self) -> None:
        positive("prior_concentration", self.prior_concentration)
        if self.total is not None:
            whole_number("total", self.total)

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        if table.n_columns < 2:
            raise InputError(
                "Multinomial needs a column for each category, but the data has one: use Categorical"
            )
        return super().choose_columns(table)

    def require_support(self, table: Table) -> None:
        require_cells(table, self, lambda x, _: is_count(x), "whole numbers from 0")

    def settled_on(self, table: Table) -> "Multinomial":
        return replace(self, total=self.total or max(int(np.median(_totals(table.values))), 1))

    def start_methods(self, table: Table) -> tuple[Method, ...]:
        return ("profiles",)

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        import numpyro.distributions as dist

        return {"probabilities": dist.Dirichlet(np.full(data.shape[1], float(self.prior_concentration)))}

    def likelihood(self, params: dict[str, Array]) -> Any:
        from probclust.families.distributions import Proportions

        return Proportions(params["probabilities"], self.total or 1)

    def init(self, data: np.ndarray) -> dict[str, np.ndarray]:
        counts = data.sum(axis=0) + self.prior_concentration
        return {"probabilities": counts / counts.sum()}

    def tuned(self, table: Table, need: Need, k: int, within: Within) -> "Tallies | None":
        if table.gaps and need == "posterior":
            return None
        totals = _totals(table.values)
        unit = np.float64(np.average(totals, weights=table.weights) + 1e-100)
        components = Tallies.of(np.ones((1, table.n_columns)), self.prior_concentration, need, unit=unit)
        if not table.sparse:
            return replace(
                components, base_term=table.remember("multinomial", lambda: mean_base(table, components.base))
            )
        cells: Any = table.values.copy()
        cells.data = log_gamma(cells.data + 1)
        copies = 1 if table.context.copies is None else table.context.copies[: table.n_rows]
        terms = (log_gamma(totals + 1) - cells.sum(axis=1)) * copies
        return replace(components, base_term=terms @ table.weights / table.n)

    def read_clusters(self, table: Table, params: dict[str, np.ndarray]) -> "MultinomialClusters":
        return MultinomialClusters(self, table, params)


def _zero_filled(x: Any) -> Any:
    return x if is_sparse(x) else namespace(x).where(x == x, x, 0).astype(np.float64)


@pytree
class Tallies(Counts):
    def features(self, block: Block) -> Sequence[Any]:
        return (block.values if self.sparse else block.values.astype(np.float64),)

    def coefficients(self, params: CountParams) -> tuple[Sequence[Any], Any]:
        return (params.logs[:, 0],), np.zeros(len(params.logs))

    def base(self, block: Block) -> Any:
        return log_multinomial(_zero_filled(block.values))

    def form(self, params: CountParams) -> Form:
        return _Renormalised(self, params) if self.gaps and not self.sparse else super().form(params)

    def counts(self, params: CountParams, sizes: Array, sums: Any) -> Array:
        return sums[0][:, None]

    def describe(self, draws: CountParams) -> dict[str, np.ndarray]:
        return {"probabilities": draws.probabilities[..., 0, :]}


class _Renormalised(Form):
    """The sums hold the counts that the gaps are expected to have had."""

    def __init__(self, components: Tallies, params: CountParams):
        self.components, self.probabilities, self.logs = (
            components,
            params.probabilities[:, 0],
            params.logs[:, 0],
        )

    def features(self, block: Block) -> Any:
        counts, observed = _zero_filled(block.values), (block.values == block.values) * 1.0
        seen = namespace(counts).maximum(project(self.probabilities, observed), 1e-100)
        return counts, row_sums(counts, abs), observed, seen

    def base(self, block: Block) -> Any:
        return self.components.base(block)

    def log_likelihoods(self, features: Any) -> Array:
        counts, totals, _, seen = features
        return project(self.logs, counts) - totals * namespace(seen).log(seen)

    def sums(self, features: Any, responsibilities: Array) -> Any:
        counts, totals, observed, seen = features
        hidden = weigh(jnp.where(responsibilities > 0, responsibilities * totals / seen, 0), 1 - observed)
        return (weigh(responsibilities, counts) + self.probabilities * hidden,)


class MultinomialClusters(Clusters):
    title = "probabilities"

    def restored(self, count: int) -> tuple[Any, Any]:
        components = Tallies.of(np.ones((1, self.table.n_columns)))
        return components, CountParams.given(self.params["probabilities"][:, None])

    def simulate(
        self, labels: np.ndarray, covariates: Any, rng: np.random.Generator, like: Any = None
    ) -> Any:
        chances = self.params["probabilities"][labels]
        if isinstance(like, np.ndarray):
            chances = np.where(np.isnan(like), 0, chances) + 1e-300
        totals = self.family.total if like is None else _totals(like).astype(np.int64)
        return rng.multinomial(totals, chances / chances.sum(axis=1, keepdims=True)) * 1.0

    def means(self, covariates: np.ndarray | None) -> np.ndarray:
        return self.params["probabilities"][:, None] * self.family.total

    def smoothed(self, sizes: np.ndarray) -> dict[str, np.ndarray]:
        counts = self.params["probabilities"] * sizes[:, None] * self.family.total + 0.5
        return {"probabilities": counts / counts.sum(axis=1, keepdims=True)}

    def measures(self) -> list[str]:
        return ["share"] * self.table.n_columns

    def taken_as_given(self, values: Any) -> np.ndarray:
        return _totals(values)[:, None]

    def expect_gaps(self, shares: np.ndarray, values: np.ndarray, covariates: Any) -> np.ndarray:
        chances = self.params["probabilities"]
        seen = np.maximum(~np.isnan(values) @ chances.T, 1e-100)
        return (shares * _totals(values)[:, None] / seen) @ chances

    def draw_gaps(
        self, labels: np.ndarray, values: np.ndarray, covariates: Any, rng: np.random.Generator
    ) -> Any:
        """Negative multinomial: Poisson counts over the time that the observed ones took."""
        chances = self.params["probabilities"][labels]
        seen = np.maximum((chances * ~np.isnan(values)).sum(axis=1), 1e-9)
        return rng.poisson(chances * (rng.gamma(_totals(values)) / seen)[:, None]) * 1.0

    def profile(self) -> dict[Variable, np.ndarray]:
        return {
            (name, None): own
            for name, own in zip(self.table.columns, self.params["probabilities"].T, strict=True)
        }
