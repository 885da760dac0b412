"""Replicates and default statistics for checks of `LDA` and `MixedMembership`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from probclust.data.sparse_table import pad_matrix
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.clusters import draw_levels
from probclust.models.blend.posterior import PROPORTIONS
from probclust.models.blend.vocabularies import Alleles, Answers, Cells, Text
from probclust.results.blend_fit import BlendFit
from probclust.runtime import quiet_product, scope
from probclust.selection.discrepancies import Statistic
from probclust.selection.replicates import random_stream

_MOST_TOKENS, _MOST_ROWS, _MOST_COLUMNS, _MOST_LEVELS = 50_000, 5000, 40, 8


@dataclass(frozen=True, eq=False)
class View:
    """The data or a replicate, with one draw of the parameters and of its rows' proportions."""

    table: Table
    fit: BlendFit
    params: dict[str, np.ndarray]
    shares: np.ndarray
    rng: np.random.Generator
    simulated: bool

    @cached_property
    def tokens(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each one's document, topic and word. The data's topics are drawn given the parameters."""
        topics = self.params["topics"]
        if self.simulated:
            return Text.draw_tokens(self.table.values.sum(axis=1), self.shares, topics, self.rng)
        entries = self.fit._vocabulary.tokens(self.table).tocoo()
        rows, words = (np.repeat(own, entries.data.astype(np.int64)) for own in entries.coords)
        return rows, draw_levels(self.shares[rows] * np.ascontiguousarray(topics.T)[words], self.rng), words

    @cached_property
    def columns(self) -> np.ndarray:
        return _columns_of(self.table)

    @cached_property
    def residuals(self) -> np.ndarray:
        """Rows x columns x levels: what the proportions leave unexplained, and 0 in a gap."""
        vocabulary, table = self.fit._vocabulary, self.table
        values = (
            vocabulary.simulate(table, self.shares, self.params, self.rng) if self.simulated else table.values
        )
        chosen: Any = values[:, self.columns]
        values = (chosen.toarray() if table.sparse else chosen)[..., None]
        if isinstance(vocabulary, Answers):
            chances = self.params["probabilities"][:, self.columns, :_MOST_LEVELS]
            indicators = np.where(np.isnan(values), np.nan, values == np.arange(chances.shape[2]))
            return np.nan_to_num(indicators - np.einsum("nk,kdl->ndl", self.shares, chances))
        try:
            means = vocabulary.clusters(table, self.params).means(table.covariates)[..., self.columns]
        except InputError:  # a likelihood need not have a mean
            means = np.full((self.fit.k, 1, len(self.columns)), np.nan)
        expected = (self.shares.T[..., None] * means).sum(axis=0)[..., None]
        return np.nan_to_num(values - np.where(np.isfinite(expected), expected, np.nanmean(values, axis=0)))


def _columns_of(table: Table) -> np.ndarray:
    """Neighbours, since they are the likeliest to be related."""
    return np.arange(min(table.n_columns, _MOST_COLUMNS))


def _burstiness(view: View) -> float:
    """The share of tokens that repeat a word of their document."""
    rows, _, words = view.tokens
    return 1 - len(_tally(rows.astype(np.int64) * view.table.n_columns + words)[0]) / len(rows)


def _tally(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(keys, return_counts=True)


def _dependence(view: View) -> np.ndarray:
    """For each topic, the mutual information of its tokens' words and documents (Mimno and Blei 2011)."""
    (rows, labels, words), k = (own.astype(np.int64) for own in view.tokens), view.fit.k

    def sharpness(keys: Any) -> np.ndarray:
        found, counts = _tally(keys * k + labels)
        return np.bincount(found % k, counts * np.log(counts), k)

    total = sharpness(rows * view.table.n_columns + words) - sharpness(rows) - sharpness(words) + sharpness(0)
    return total / np.maximum(np.bincount(labels, minlength=k), 1)


def _association(view: View) -> np.ndarray:
    n, d, levels = view.residuals.shape
    flat = view.residuals.reshape(n, -1)
    products = quiet_product(flat.T.copy(), flat)
    scale = np.sqrt(np.diag(products) + (levels > 1) + 1e-300)
    squares = ((products / scale / scale[:, None]) ** 2).reshape(d, levels, d, levels).sum(axis=(1, 3))
    return np.sqrt(squares[np.triu_indices(d, 1)])


def _moment(view: View, power: int) -> np.ndarray:
    residuals = view.residuals[..., 0]
    variances = (residuals**2).mean(axis=0) + 1e-300
    return np.log(variances) if power == 2 else (residuals**power).mean(axis=0) / variances ** (power / 2)


def default_statistics(fit: BlendFit) -> dict[str, Statistic]:
    vocabulary = fit._vocabulary
    if isinstance(vocabulary, Text):
        topics = tuple(f"topic {topic}" for topic in range(fit.k))
        return {
            "burstiness": Statistic(
                _burstiness,
                "words repeat within documents more than the model allows",
                "words repeat within documents less than the model allows",
            ),
            "word_dependence": Statistic(
                _dependence, "the words of {} differ between documents more than the model allows", "", topics
            ),
        }
    names = tuple(
        repr(name) if isinstance(name, str) else f"column {name}" for name in fit.columns[:_MOST_COLUMNS]
    )
    pairs = tuple(f"{names[i]} and {names[j]}" for i, j in zip(*np.triu_indices(len(names), 1), strict=True))
    entries: dict[str, Any] = {}
    if pairs:
        entries["association"] = (
            _association,
            "{} are more related than the rows' proportions explain",
            "",
            pairs,
        )
    if isinstance(vocabulary, Cells) or (
        isinstance(vocabulary, Alleles) and np.any(vocabulary.family.trials != 1)
    ):
        entries["dispersion"] = (
            lambda view: _moment(view, 2),
            "{} varies more than the model allows",
            "{} varies less than the model allows",
            names,
        )
    if isinstance(vocabulary, Cells):
        entries["skewness"] = (
            lambda view: _moment(view, 3),
            "{} is more skewed to the right than the model allows",
            "{} is more skewed to the left than the model allows",
            names,
        )
        entries["tails"] = (
            lambda view: _moment(view, 4),
            "{} has heavier tails than the model allows",
            "",
            names,
        )
    return {name: Statistic(*entry) for name, entry in entries.items()}


class Replicator:
    """Replicates keep each row's proportions, as drawn from the posterior, and its length or gaps."""

    def __init__(self, fit: BlendFit, replicates: int, plug_in: bool, seed: int):
        self.fit, self.seed, table = fit, seed, fit._data("a predictive check")
        if (table.weights != 1).any():
            raise InputError(
                "a predictive check of a mixed membership model needs rows that each occur once, "
                "with no weights"
            )
        estimate = fit.params | {PROPORTIONS: fit._solution.responsibilities.T}
        self.draws = (
            {name: own[None] for name, own in estimate.items()} if plug_in else fit._draws_by_name(replicates)
        )
        self.kind = "plug-in" if plug_in else "posterior predictive"
        order = np.random.default_rng(0).permutation(np.flatnonzero(fit._lengths))
        text = isinstance(fit._vocabulary, Text)
        count = np.searchsorted(np.cumsum(fit._lengths[order]), _MOST_TOKENS) + 1 if text else _MOST_ROWS
        self._rows = np.sort(order[:count])
        self._sample = table.take(self._rows)

    def _draw(self, number: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        params = {name: own[number % len(own)] for name, own in self.draws.items()}
        return params, params.pop(PROPORTIONS).T

    def replicate(self, number: int) -> Table:
        (params, shares), table = self._draw(number), self.fit._table
        with scope():
            values = self.fit._vocabulary.simulate(table, shares, params, random_stream(self.seed, 0, number))
        return replace(table, buffer=pad_matrix(values)) if table.sparse else table.with_values(values)

    def views(self, number: int, whole: bool) -> tuple[View, View]:
        """The data's and the replicate's, of all rows or of a sample."""
        (params, shares), rng = self._draw(number), random_stream(self.seed, 1, number)
        if whole:
            data = View(self.fit._table, self.fit, params, shares, rng, False)
            return data, replace(data, table=self.replicate(number))
        data = View(self._sample, self.fit, params, shares[self._rows], rng, False)
        return data, replace(data, simulated=True)
