"""Categories: latent class analysis."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probclust.data.arguments import positive
from probclust.data.blocks import Block, pick
from probclust.data.layout import Layout, coded_columns
from probclust.data.sparse import Entries
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Blurred, BuiltIn, Form, Method, Need, Within, private
from probclust.families.clusters import Clusters, Variable, draw_levels
from probclust.families.counts import CountParams, Counts
from probclust.families.special import namespace
from probclust.runtime import pytree, static, stored

MOST_LEVELS = 10_000
_INDICATORS_UP_TO = 16  # levels of the average column; beyond, looking a level up is cheaper


def level_counts(table: Table) -> np.ndarray:
    return np.array([len(table.codings[name].levels) for name in table.columns])


@dataclass(frozen=True, repr=False)
class Categorical(BuiltIn):
    """An independent category in each column: text, booleans or numbers. Columns may differ in their levels.

    Its parameter is `probabilities`, k x columns x levels, in the order of `fit.levels` and padded with 0.

    Args:
        prior_concentration: that of the symmetric Dirichlet prior.
    """

    prior_concentration: float = 1.0
    counts: Any = private()

    parameter_names = ("probabilities",)
    discrete = takes_levels = True

    def __post_init__(self) -> None:
        positive("prior_concentration", self.prior_concentration)

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        return coded_columns(table)

    def require_support(self, table: Table) -> None:
        if (counts := level_counts(table)).max() > MOST_LEVELS:
            raise InputError(
                f"column {table.columns[counts.argmax()]!r} has {counts.max():,} different values, and "
                f"Categorical takes at most {MOST_LEVELS:,}"
            )

    def start_methods(self, table: Table) -> tuple[Method, ...]:
        return "scaled", *[Blurred("scaled")] * 3

    def adapt(self, table: Table, within: Within) -> "Categorical":
        return replace(self, counts=level_counts(table))

    @property
    def _batches(self) -> dict[str, tuple[int, np.ndarray]]:
        """A parameter for each number of levels, with the columns that have it."""
        distinct = [int(count) for count in np.unique(self.counts) if count > 1]
        return {
            "probabilities" + f"_{count}" * (len(distinct) > 1): (count, np.flatnonzero(self.counts == count))
            for count in distinct
        }

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        import numpyro.distributions as dist

        return {
            name: dist.Dirichlet(np.full((len(columns), count), float(self.prior_concentration)))
            for name, (count, columns) in self._batches.items()
        }

    def _padded(self, params: dict[str, Any]) -> Any:
        xp, most = namespace(params), self.counts.max()
        leading = next(iter(params.values())).shape[:-2] if params else ()
        batches = [(params[name], columns) for name, (_, columns) in self._batches.items()]
        batches.append((xp.ones((*leading, (self.counts == 1).sum(), 1)), np.flatnonzero(self.counts == 1)))
        parts = [
            xp.pad(part, [*[(0, 0)] * (part.ndim - 1), (0, most - part.shape[-1])]) for part, _ in batches
        ]
        return xp.concatenate(parts, axis=-2)[..., np.argsort(np.concatenate([own for _, own in batches])), :]

    def likelihood(self, params: dict[str, Array]) -> Any:
        import numpyro.distributions as dist

        return dist.Categorical(logits=jnp.log(jnp.maximum(self._padded(params), 1e-300)))

    def init(self, data: np.ndarray) -> dict[str, np.ndarray]:
        rows = data.reshape(len(data), -1)
        return {
            name: ((rows[:, columns, None] == np.arange(count)).sum(axis=0) + 1) / (len(rows) + count)
            for name, (count, columns) in self._batches.items()
        }

    def report(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {"probabilities": self._padded(params)} if params else {}

    def tuned(self, table: Table, need: Need, k: int, within: Within) -> "Categories":
        counts = level_counts(table)
        exists = np.arange(counts.max()) < counts[:, None]
        items, levels = np.nonzero(exists)
        return Categories.of(
            exists,
            self.prior_concentration,
            need,
            items=items.astype(np.int32),
            levels=levels.astype(np.int32),
            starts=(np.cumsum(counts) - counts).astype(np.int32),
            looks_up=bool(counts.mean() > _INDICATORS_UP_TO),
        )

    def read_clusters(self, table: Table, params: dict[str, np.ndarray]) -> "CategoricalClusters":
        return CategoricalClusters(self, table, params)


@pytree
class Categories(Counts):
    """There is a feature for each level of each item."""

    items: Any
    levels: Any
    starts: Any
    """Each item's first feature."""
    looks_up: bool = static()

    @property
    def runs_in_numpy(self) -> bool:
        return not self.looks_up

    def width(self, slots: int) -> int:
        return len(self.starts) * slots // 4 + 1 if self.looks_up else 3 * len(self.items)

    def row_cost(self, slots: int) -> float:
        return (16 * len(self.starts) if self.looks_up else 2 * len(self.items)) * (slots + 8)

    def features(self, block: Block) -> Sequence[Any]:
        rows, d = block.values.shape
        places = (jnp.nan_to_num(block.values).astype(np.int32) + self.starts).ravel()
        owners = jnp.repeat(jnp.arange(rows, dtype=np.int32), d)
        return (
            Entries(owners, places, (block.values == block.values).ravel() * 1.0, (rows, len(self.items))),
        )

    def coefficients(self, params: CountParams) -> tuple[Sequence[Any], Any]:
        return (params.logs[:, self.items, self.levels],), np.zeros(len(params.logs))

    def form(self, params: CountParams) -> Form:
        return super().form(params) if self.looks_up else _Indicators(self, self.coefficients(params)[0][0])

    def counts(self, params: CountParams, sizes: Array, sums: Any) -> Array:
        places = jnp.minimum(self.starts[:, None] + np.arange(self.prior.shape[1]), len(self.items) - 1)
        return pick(sums[0], places, axis=1) * (self.prior > 0)

    def describe(self, draws: CountParams) -> dict[str, np.ndarray]:
        return {"probabilities": draws.probabilities}


class _Indicators(Form):
    """Features x rows: that way round, neither product has to transpose them."""

    def __init__(self, components: Categories, logs: Any):
        self.components, self.logs = components, logs

    def features(self, block: Block) -> Any:
        codes, items = block.values.astype(np.float64).T, self.components.items
        spread = codes[items] if namespace(codes) is np else pick(stored(codes), items)
        return (spread == self.components.levels.astype(np.float64)[:, None]).astype(np.float64)

    def log_likelihoods(self, features: Any) -> Array:
        return self.logs @ features

    def sums(self, features: Any, responsibilities: Array) -> Array:
        return features @ responsibilities.T

    def finish(self, sums: Array) -> tuple[Any, Any]:
        return (sums.T,), 0.0


class CategoricalClusters(Clusters):
    title = "shares"

    def restored(self, count: int) -> tuple[Any, Any]:
        components = self.family.tuned(self.table, "likelihood", count, None)
        return components, CountParams.given(self.params["probabilities"])

    def simulate(
        self, labels: np.ndarray, covariates: Any, rng: np.random.Generator, like: Any = None
    ) -> Any:
        items = zip(self.params["probabilities"].swapaxes(0, 1), level_counts(self.table), strict=True)
        return (
            np.column_stack([draw_levels(chances[:, :count][labels], rng) for chances, count in items]) * 1.0
        )

    def smoothed(self, sizes: np.ndarray) -> dict[str, np.ndarray]:
        exists = np.arange(self.params["probabilities"].shape[2]) < level_counts(self.table)[:, None]
        counts = self.params["probabilities"] * sizes[:, None, None] + 0.5 * exists
        return {"probabilities": counts / counts.sum(axis=2, keepdims=True)}

    def row_shares(self) -> dict[str, tuple[Hashable, ...]]:
        return {"probabilities": self.table.columns}

    def means(self, covariates: np.ndarray | None) -> np.ndarray:
        """Of the codes."""
        probabilities = self.params["probabilities"]
        return (probabilities @ np.arange(probabilities.shape[2]))[:, None]

    def expect_gaps(self, shares: np.ndarray, values: np.ndarray, covariates: Any) -> np.ndarray:
        """The likeliest level."""
        items = self.params["probabilities"].swapaxes(0, 1)
        return np.column_stack([(shares @ chances).argmax(axis=1) for chances in items]) * 1.0

    def profile(self) -> dict[Variable, np.ndarray]:
        return {
            (name, level): self.params["probabilities"][:, item, code]
            for item, name in enumerate(self.table.columns)
            for code, level in enumerate(self.table.codings[name].labels)
        }

    def elements(self, name: str) -> list[str]:
        most = self.params[name].shape[2]
        levels = {column: self.table.codings[column].labels for column in self.table.columns}
        return [
            f"{column}={level}" for column, own in levels.items() for level in own + [""] * (most - len(own))
        ]
