"""The label step over tiles. Tables have the clusters last, so that a row of one is a single short read."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust.data.blocks import add_at, pick
from probclust.data.tiles import Tiles
from probclust.runtime import pytree

FIRST_NORMALISER = 1e6  # so large that a token's own part is taken to be nothing
_PRODUCT_FROM = 48  # clusters, from which a matrix product adds them up faster than a sum does
_REPEATED_UP_TO = 32


class Factors(NamedTuple):
    """What each word says for each cluster."""

    table: Float[Array, "words slots"]
    totals: Float[Array, "sections slots"] | None = None
    """If given, the table holds counts that include each token's own, and these are their sums."""


class Counts(NamedTuple):
    rows: Float[Array, "rows slots"]
    words: Float[Array, "words slots"] | None
    scores: Float[Array, " rows"]
    """The sum of the logs of each row's normalisers."""
    normalisers: Float[Array, "tiles strips entries"] | None = None
    variances: Float[Array, "rows slots"] | None = None
    """Of `rows`, if the labels were independent."""


def _over_clusters(terms: Array) -> Array:
    slots = terms.shape[-1]
    return terms @ jnp.ones(slots, terms.dtype) if slots >= _PRODUCT_FROM else terms.sum(axis=-1)


def _without_own(row: Array, word: Array, total: Array | None, normaliser: Array) -> Array:
    """The root γ of γ = (row - γ)(word - γ) / ((total - γ) Z), or without a total of γ = (row - γ) word / Z.

    That is the fixed point of CVB0 (Asuncion et al. 2009). Solving for it needs only Z from the last sweep,
    where subtracting the last γ would need k numbers for every entry.
    """
    product = row * word
    if total is None:
        return product / (normaliser + word)
    linear = row + word + normaliser * total
    return 2 * product / (linear + jnp.sqrt(jnp.maximum(linear * linear - 4 * (1 + normaliser) * product, 0)))


def count_labels(
    tiles: Tiles,
    rows: Float[Array, "rows slots"],
    factors: Factors,
    normalisers: Array | None = None,
    hard: bool = False,
    with_words: bool = True,
    with_variances: bool = False,
    chosen: tuple[Array, Any] | None = None,
) -> Counts:
    """Expected counts of the labels, whose odds are a row's factors times a word's.

    Args:
        normalisers: if given, `rows` holds counts from which each token's own part is left out.
        chosen: tiles to visit in place of all, and how many.
    """
    table, totals = factors
    dtype, slots = table.dtype, table.shape[1]
    tiny, weights = jnp.finfo(dtype).tiny, tiles.weights.astype(dtype)
    order, count = chosen or (jnp.arange(len(tiles.rows)), tiles.used)

    def normalisers_at(whole: Any, turn: Any) -> Any:
        return None if whole is None else whole[order[jnp.minimum(turn, len(order) - 1)]]

    def visit(turn: Array, carry: tuple[Counts, Any]) -> tuple[Counts, Any]:
        (sums, last), tile = carry, order[turn]
        owners, words, counts = tiles.rows[tile], tiles.words[tile], tiles.counts[tile]
        row, word, total = pick(rows, owners)[:, None], pick(table, words), totals
        if totals is not None and len(totals) > 1:
            total = pick(totals, lax.div(words, np.int32(len(table) // len(totals))))
        odds = row * word if last is None else _without_own(row, word, total, last[..., None])
        if hard:
            best = odds.argmax(axis=-1, keepdims=True)
            odds = jnp.where(best == np.arange(slots), odds, 0)
        normaliser = jnp.maximum(_over_clusters(odds), tiny)
        shares, updated, variances = odds * (counts / normaliser)[..., None], None, sums.variances
        if variances is not None:
            variances = add_at(
                variances, owners, (shares * (1 - odds * (1 / normaliser)[..., None])).sum(axis=1)
            )
        if last is not None:
            normaliser = jnp.clip(normaliser * last, tiny, FIRST_NORMALISER)
            updated = lax.dynamic_update_index_in_dim(sums.normalisers, normaliser, tile, 0)
        of_words = sums.words
        if of_words is not None:
            weighted = shares * pick(weights, owners)[:, None, None]
            of_words = add_at(of_words, words.ravel(), weighted.reshape(-1, slots))
        scores = add_at(sums.scores, owners, (counts * jnp.log(normaliser)).sum(axis=1).astype(np.float64))
        # The next tile's are read after this one's are written, or XLA would copy them all at every tile.
        return (
            Counts(add_at(sums.rows, owners, shares.sum(axis=1)), of_words, scores, updated, variances),
            normalisers_at(updated, turn + 1),
        )

    zeros = jnp.zeros_like(rows), jnp.zeros_like(table) if with_words else None, jnp.zeros(len(rows))
    sums = Counts(*zeros, normalisers, jnp.zeros_like(rows) if with_variances else None)
    return lax.fori_loop(0, count, visit, (sums, normalisers_at(normalisers, 0)))[0]


@pytree
class Tokens:
    """For drawing labels: an entry for each token, but for large counts, which are split in one draw."""

    tiles: Tiles
    large: tuple[Array, Array, Array]
    """Rows, words and counts."""

    @staticmethod
    def split(matrix: Any) -> tuple[Any, tuple[Any, Any, Any]]:
        """The matrix with its small counts as repeated entries of 1, and its large ones."""
        large = matrix.data > _REPEATED_UP_TO
        times = np.where(large, 0, matrix.data).astype(np.int64)
        starts = np.append(0, np.cumsum(times))[matrix.indptr]
        words = np.repeat(matrix.indices, times)
        places = np.flatnonzero(large)
        owners = np.searchsorted(matrix.indptr, places, side="right") - 1
        repeated = type(matrix)((np.ones(len(words), np.float32), words, starts), matrix.shape)
        return repeated, (owners, matrix.indices[places], matrix.data[places].astype(np.float64))

    def draw_labels(self, key: Array, rows: Array, table: Array, with_words: bool = True) -> Counts:
        """Counts of labels that are drawn with odds of a row's factors times a word's."""
        tiles, dtype, k = self.tiles, table.dtype, table.shape[1]
        tiny, upper = jnp.finfo(dtype).tiny, np.tri(k, dtype=dtype).T

        def visit(tile: Array, sums: Counts) -> Counts:
            owners, words, counts = tiles.rows[tile], tiles.words[tile], tiles.counts[tile]
            ladder = (pick(rows, owners)[:, None] * pick(table, words)) @ upper
            drawn = jax.random.uniform(jax.random.fold_in(key, tile), words.shape, dtype) * ladder[..., -1]
            labels = jnp.minimum((ladder <= drawn[..., None]).sum(axis=-1, dtype=np.int32), k - 1)
            scores = (counts * jnp.log(jnp.maximum(ladder[..., -1], tiny))).sum(axis=1)
            return Counts(
                add_at(sums.rows, (owners[:, None], labels), counts),
                None if sums.words is None else add_at(sums.words, (words, labels), counts),
                add_at(sums.scores, owners, scores.astype(np.float64)),
            )

        zeros = jnp.zeros_like(rows), jnp.zeros_like(table) if with_words else None, jnp.zeros(len(rows))
        sums = lax.fori_loop(0, tiles.used, visit, Counts(*zeros))
        owners, words, counts = self.large
        if not len(counts):
            return sums
        odds = (rows[owners] * table[words]).astype(np.float64) + tiny
        normalisers = odds.sum(axis=1)
        split = jax.random.multinomial(
            jax.random.fold_in(key, tiles.used), counts, odds / normalisers[:, None]
        )
        return Counts(
            add_at(sums.rows, owners, split.astype(dtype)),
            None if sums.words is None else add_at(sums.words, words, split.astype(dtype)),
            add_at(sums.scores, owners, counts * jnp.log(normalisers)),
        )
