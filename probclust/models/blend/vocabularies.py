"""How a family's table becomes tokens, and how a blend of its clusters makes rows.

A word is one level of one section, and each cluster has a simplex for each section: all the columns under
`Multinomial`, and one column under `Categorical` and `Binomial`. Under other families each cell is a word.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import is_built_in, read_clusters
from probclust.families.binomial import Binomial, Trials
from probclust.families.categorical import Categorical, level_counts
from probclust.families.clusters import Clusters, draw_levels
from probclust.families.columns import Columns
from probclust.families.multinomial import Multinomial
from probclust.families.special import namespace
from probclust.models.coupled import MOST_CELLS

Params = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Vocabulary(ABC):
    family: Any
    unit = "cell"

    @abstractmethod
    def tokens(self, table: Table) -> Any:
        """Rows x words, as a CSR matrix."""

    @abstractmethod
    def logs(self, table: Table, params: Params) -> Float[np.ndarray, "words k"]:
        """Each word's log probability or density in each cluster."""

    def base(self, table: Table) -> np.ndarray:
        """What a row's log probability has more than its tokens'."""
        return np.zeros(table.n_rows)

    def clusters(self, table: Table, params: Params) -> Clusters:
        own = {
            name: values for name, values in params.items() if name not in ("weights", "alpha", "proportions")
        }
        return read_clusters(self.family, table.description, own)

    def simulate(self, like: Table, shares: np.ndarray, params: Params, rng: np.random.Generator) -> Any:
        """Rows with these proportions, and the gaps, totals and covariates of those in `like`."""
        clusters, values = self.clusters(like, params), np.full(like.values.shape, np.nan)
        labels = draw_levels(np.broadcast_to(shares[:, None], (*values.shape, shares.shape[1])), rng)
        for cluster in range(shares.shape[1]):
            own = clusters.simulate(np.full(len(values), cluster), like.covariates, rng)
            np.copyto(values, own, where=(labels == cluster) & ~np.isnan(like.values))
        return values


class Sections(Vocabulary):
    parameter: str

    @abstractmethod
    def exists(self, table: Table) -> Float[np.ndarray, "sections levels"]: ...

    def named(self, shares: Any) -> dict[str, Any]:
        """From k x sections x levels. NumPy or JAX."""
        return {self.parameter: shares}

    def shares(self, params: Params) -> Float[np.ndarray, "k sections levels"]:
        return params[self.parameter]

    def logs(self, table: Table, params: Params) -> np.ndarray:
        shares = self.shares(params)
        return np.log(np.maximum(shares.reshape(len(shares), -1).T, 1e-300, order="C"))


class Text(Sections):
    parameter, unit = "topics", "token"

    def tokens(self, table: Table) -> Any:
        from scipy.sparse import csr_array

        table.refuse_gaps("a document's counts must all be known")
        return table.values if table.sparse else csr_array(table.values, dtype=np.float64)

    def exists(self, table: Table) -> np.ndarray:
        return np.ones((1, table.n_columns))

    def named(self, shares: Any) -> dict[str, Any]:
        return {"topics": shares[:, 0]}

    def shares(self, params: Params) -> np.ndarray:
        return params["topics"][:, None]

    def clusters(self, table: Table, params: Params) -> Clusters:
        return read_clusters(self.family, table.description, {"probabilities": params["topics"]})

    def simulate(self, like: Table, shares: np.ndarray, params: Params, rng: np.random.Generator) -> Any:
        matrix = self.write(like.values.sum(axis=1), shares, params["topics"], rng)
        return matrix if like.sparse else matrix.toarray()

    @staticmethod
    def write(lengths: np.ndarray, shares: np.ndarray, topics: np.ndarray, rng: np.random.Generator) -> Any:
        from scipy.sparse import csr_array

        rows, _, words = Text.draw_tokens(lengths, shares, topics, rng)
        return csr_array((np.ones(len(rows)), (rows, words)), (len(shares), topics.shape[1]))

    @staticmethod
    def draw_tokens(lengths: Any, shares: Any, topics: Any, rng: np.random.Generator) -> tuple[Any, Any, Any]:
        """Each token's row, label and word."""
        if lengths.sum() > MOST_CELLS:
            raise InputError(f"simulating {lengths.sum():,.0f} tokens is beyond the limit of {MOST_CELLS:,}")
        counts = rng.multinomial(lengths.astype(np.int64), _exactly(shares)).T
        sizes = counts.sum(axis=1)
        words = [
            rng.permutation(np.repeat(np.arange(len(topic), dtype=np.int32), rng.multinomial(size, topic)))
            for size, topic in zip(sizes, _exactly(topics), strict=True)
        ]
        rows = np.repeat(np.tile(np.arange(len(shares), dtype=np.int32), len(counts)), counts.ravel())
        return rows, np.repeat(np.arange(len(counts), dtype=np.int32), sizes), np.concatenate(words)


def _exactly(shares: np.ndarray) -> np.ndarray:
    return shares / shares.sum(axis=1, keepdims=True, dtype=np.float64)


def _one_word_each(table: Table, words: np.ndarray, n_words: int) -> Any:
    from scipy.sparse import csr_array

    observed = ~np.isnan(table.values)
    starts = np.append(0, np.cumsum(observed.sum(axis=1)))
    return csr_array((np.ones(starts[-1]), words[observed].astype(np.int32), starts), (table.n_rows, n_words))


class Answers(Sections):
    parameter = "probabilities"

    def exists(self, table: Table) -> np.ndarray:
        counts = level_counts(table)
        return (np.arange(counts.max()) < counts[:, None]) * 1.0

    def tokens(self, table: Table) -> Any:
        items, levels = self.exists(table).shape
        return _one_word_each(table, table.values + levels * np.arange(items), items * levels)


class Alleles(Sections):
    """Each trial has a label of its own, as each copy of a gene has its own ancestry."""

    parameter, unit = "probability", "trial"

    def _trials(self, table: Table) -> np.ndarray:
        trials = Trials.of(table, self.family.trials).at(table.covariates)
        return np.broadcast_to(trials, (table.n_rows, table.n_columns))

    def exists(self, table: Table) -> np.ndarray:
        return np.ones((table.n_columns, 2))

    def tokens(self, table: Table) -> Any:
        from scipy.sparse import csr_array, vstack

        def part(rows: slice) -> Any:
            successes = table.dense(rows)
            both = np.nan_to_num(np.stack([trials[rows] - successes, successes], axis=2))
            return csr_array(both.reshape(len(both), -1))

        if table.n_rows * table.n_columns > MOST_CELLS:
            raise InputError(f"each 0 is a token too, and at most {MOST_CELLS:,} cells can be fitted")
        trials = self._trials(table)
        return vstack([part(rows) for rows in Table.chunks(table)], "csr")

    def base(self, table: Table) -> np.ndarray:
        if table.sparse:
            return super().base(table)
        return Trials.of(table, self.family.trials).log_base(table.values, table.covariates).sum(axis=1)

    def named(self, shares: Any) -> dict[str, Any]:
        return {"probability": shares[..., 1]}

    def shares(self, params: Params) -> np.ndarray:
        chance = params["probability"]
        return namespace(chance).stack([1 - chance, chance], axis=2)

    def simulate(self, like: Table, shares: np.ndarray, params: Params, rng: np.random.Generator) -> Any:
        from scipy.sparse import csr_array

        values = rng.binomial(
            self._trials(like).astype(np.int64), (shares @ params["probability"]).clip(0, 1)
        )
        return csr_array(values * 1.0) if like.sparse else np.where(np.isnan(like.values), np.nan, values)


class Cells(Vocabulary):
    def tokens(self, table: Table) -> Any:
        size = table.values.size
        return _one_word_each(table, np.arange(size).reshape(table.values.shape), size)

    def logs(self, table: Table, params: Params) -> np.ndarray:
        from probclust.families.cells import score_cells  # it loads NumPyro

        scores = score_cells(self.clusters(table, params), table)
        return scores.reshape(len(scores), -1).T.copy()


def vocabulary_of(family: Any) -> Vocabulary:
    """For a family that has been settled."""
    if isinstance(family, Columns) and len(family.families) == 1:
        (alone,) = family.families.values()
        family = alone if isinstance(alone, Categorical | Binomial | Multinomial) else family
    for kind, vocabulary in ((Multinomial, Text), (Categorical, Answers), (Binomial, Alleles)):
        if isinstance(family, kind) and is_built_in(family.prior, family.likelihood):
            return vocabulary(family)
    return Cells(family)
