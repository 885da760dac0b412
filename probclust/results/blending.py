"""A fitted blend applied to rows. It knows only the reported parameters, as a saved fit does."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from probclust.data.blocks import padded
from probclust.data.table import Table
from probclust.data.tiles import Shards
from probclust.errors import InputError
from probclust.inference.base import key_for
from probclust.models.blend.rows import draw_shares, precision_for, score_tokens, settle, tokens_of
from probclust.models.blend.vocabularies import Params, Vocabulary
from probclust.runtime import checkpoint, parallel_map, scope

_DRAWS, _DRAWS_AT_ONCE = 500, 50
_DRAWN_CELLS = 2**15  # rows x k
_DRAWING_COST = 2e9  # tokens x k x sweeps, up to which a chain is longer than it must be


@dataclass(frozen=True, eq=False)
class Rows:
    """Tokens, and what each word says for each cluster."""

    matrix: Any
    table: np.ndarray
    peaks: np.ndarray
    """The logs that were taken out of the table."""
    alpha: np.ndarray

    @staticmethod
    def of(vocabulary: Vocabulary, params: Params, table: Table) -> "Rows":
        matrix = vocabulary.tokens(table)
        with scope():
            logs = vocabulary.logs(table, params)
        if (impossible := ~np.isfinite(peaks := logs.max(axis=1))).any():
            cell = table.name_cell(*divmod(int(impossible.argmax()), table.n_columns))
            raise InputError(f"{cell}, which is impossible in every cluster")
        scaled = np.exp(logs - peaks[:, None]).astype(precision_for(matrix, logs.shape[1]))
        return Rows(matrix, scaled, peaks, params["alpha"])

    def _of(self, matrix: Any) -> "Rows":
        return Rows(matrix, self.table, self.peaks, self.alpha)

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.matrix.sum(axis=1)

    @cached_property
    def _shards(self) -> Shards:
        with scope():
            return Shards(self.matrix, 1.0, len(self.alpha), self.table.dtype, most=8)

    def _settle(self, rule: str, starts: Any = None) -> tuple[Any, Any]:
        with scope():
            return settle(rule, self._shards, jax.device_put(self.table), self.alpha, starts)

    @cached_property
    def counts(self) -> np.ndarray:
        return self._shards.join(self._settle("omit")[0])

    @property
    def shares(self) -> np.ndarray:
        posterior = self.counts + self.alpha
        return posterior / posterior.sum(axis=1, keepdims=True)

    def bounds(self, shares: np.ndarray | None = None) -> np.ndarray:
        """The variational bound on each row's log probability, searched for from its proportions."""
        counts = self.counts if shares is None else shares * self.lengths[:, None]
        scores = self._settle("expect", self._shards.split(counts, self.table.dtype))[1]
        return self._shards.join(scores) + self.matrix @ self.peaks

    def completion(self, seed: int) -> np.ndarray:
        """Each row's log probability: each random half of its tokens is scored by the other's proportions."""
        from scipy.sparse import vstack

        first = self.matrix.copy()
        first.data = np.random.default_rng([seed, 2]).binomial(first.data.astype(np.int64), 0.5) * 1.0
        second = self.matrix - first
        first.eliminate_zeros()
        halves = self._of(vstack([first, second], "csr"))
        with scope():
            scores = score_tokens(
                halves._shards, np.roll(halves.shares, len(self.lengths), axis=0), self.table
            )
        return scores.reshape(2, -1).sum(axis=0) + self.matrix @ self.peaks

    def spread(self, tails: np.ndarray, seed: int) -> np.ndarray:
        """4 x rows x k: the mean, SD and quantiles of the proportions, by Gibbs sampling."""
        k, count = len(self.alpha), len(self.lengths)
        thinning = int(np.clip(_DRAWING_COST / (_DRAWS * k * (self.lengths.sum() + 30 * count)), 2, 20))
        step = min(max(_DRAWN_CELLS // k, 1), max(-(-count // 2), 64))
        starts = self.counts.astype(self.table.dtype)

        def of_rows(first: int) -> np.ndarray:
            rows, key = slice(first, first + step), key_for(seed, first)
            tokens, counts, drawn = (
                tokens_of(self.matrix[rows], k, self.table.dtype),
                padded(starts[rows]),
                [],
            )
            for number in range(_DRAWS // _DRAWS_AT_ONCE + 1):
                checkpoint()
                arguments = tokens, self.table, self.alpha, counts, jax.random.fold_in(key, number), thinning
                counts, shares = draw_shares(_DRAWS_AT_ONCE, *arguments)
                drawn.append(np.asarray(shares)[:, : len(starts[rows])])
            return summarise_draws(np.concatenate(drawn[1:]), tails)

        with scope():
            return np.concatenate(parallel_map(of_rows, range(0, count, step)), axis=1)


def summarise_draws(draws: np.ndarray, tails: np.ndarray) -> np.ndarray:
    moments = draws.mean(axis=0, dtype=np.float64), draws.std(axis=0, dtype=np.float64)
    return np.stack([*moments, *np.quantile(draws, tails, axis=0)])
