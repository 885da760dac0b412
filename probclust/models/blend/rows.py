"""The rows' side of a blend: their proportions, with the clusters held still."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust.data.blocks import pick
from probclust.data.tiles import Shards, Tiles
from probclust.models import simplices
from probclust.models.blend.passes import FIRST_NORMALISER, Factors, Tokens, count_labels
from probclust.runtime import checkpoint, compiled, parallel_map

SINGLE_UP_TO = 2**21
"""The largest count that float32 is used for."""
_SETTLED = 1e-5  # the change in a proportion
_MOST_PASSES, _PASSES_AT_ONCE = 1000, 25
_SINGLE_FROM = 2**21  # entries x clusters


def precision_for(matrix: Any, slots: int) -> Any:
    """float32 where it saves time, unless a count is so large that a small part added to it would be lost."""
    small = matrix.nnz * slots < _SINGLE_FROM
    return (
        np.float64
        if small or max(matrix.sum(axis=0).max(), matrix.sum(axis=1).max()) > SINGLE_UP_TO
        else np.float32
    )


def row_factors(rule: str, tiles: Tiles, counts: Array, alpha: Array) -> tuple[Array, Float[Array, " rows"]]:
    """With what each row's objective has more than the logs of its normalisers."""
    if rule == "omit":
        others = jnp.maximum(tiles.lengths - 1, 0) + alpha.sum()
        return counts + alpha.astype(counts.dtype), -tiles.lengths * jnp.log(others)
    logs, terms = simplices.log_shares(rule, counts.astype(np.float64), alpha[None])
    factors, peaks = simplices.scaled(logs, counts.dtype)
    return factors, terms + tiles.lengths * peaks


@compiled(static_argnums=0)
def _settle(rule: str, tiles: Tiles, table: Array, alpha: Array, state: Any) -> Any:
    """Each row stops by itself, so that its result does not depend on the others."""

    def step(carry: Any) -> Any:
        number, (counts, before, normalisers, scores, streaks, moving) = carry
        tried = simplices.ahead(counts, before, (streaks / (streaks + 3.0))[:, None])
        factors, terms = row_factors(rule, tiles, tried, alpha)
        wanted = pick(moving, tiles.rows).any(axis=1) & (np.arange(len(tiles.rows)) < tiles.used)
        chosen = jnp.nonzero(wanted, size=len(wanted))[0], wanted.sum()
        new = count_labels(tiles, factors, Factors(table), normalisers, with_words=False, chosen=chosen)
        onwards = ((new.rows - tried) * (new.rows - counts)).sum(axis=1) > 0
        change = jnp.maximum(jnp.abs(new.rows - counts), jnp.abs(new.rows - tried)).max(axis=1)
        return number + 1, (
            jnp.where(moving[:, None], new.rows, counts),
            counts,
            new.normalisers,
            jnp.where(moving, new.scores + terms, scores),
            jnp.where(onwards, streaks + 1, 0),
            moving & (change > _SETTLED * tiles.lengths),
        )

    return lax.while_loop(lambda carry: (carry[0] < _PASSES_AT_ONCE) & carry[1][-1].any(), step, (0, state))[
        1
    ]


def settle(
    rule: str, shards: Shards, table: Any, alpha: Any, starts: Any = None
) -> tuple[list[Any], list[Any]]:
    """Each shard's expected counts, and its rows' objectives. By default rows start at the prior's mean."""

    def of_shard(position: int) -> tuple[Any, Any]:
        tiles = shards.tiles[position]
        lengths, zeros = np.asarray(tiles.lengths), np.zeros(shards.capacity)
        counts = (
            np.outer(lengths, alpha / alpha.sum()).astype(table.dtype) if starts is None else starts[position]
        )
        normalisers = np.full(tiles.counts.shape, FIRST_NORMALISER, table.dtype) if rule == "omit" else None
        state: Any = counts, counts, normalisers, zeros, zeros, lengths > 0
        for _ in range(_MOST_PASSES // _PASSES_AT_ONCE):
            checkpoint()
            if not np.asarray((state := _settle(rule, tiles, table, alpha, state))[-1]).any():
                break
        return state[0], state[3]

    counts, scores = zip(*parallel_map(of_shard, range(len(shards.tiles))), strict=True)
    return list(counts), list(scores)


@compiled()
def _score(tiles: Tiles, shares: Array, table: Array) -> Array:
    return count_labels(tiles, shares, Factors(table), with_words=False).scores


def score_tokens(shards: Shards, shares: np.ndarray, table: Any) -> np.ndarray:
    """Each row's log probability, given its proportions."""
    parts = zip(shards.tiles, shards.split(shares, table.dtype), strict=True)
    return shards.join([_score(tiles, own, table) for tiles, own in parts])


def tokens_of(matrix: Any, k: int, dtype: Any) -> Tokens:
    repeated, large = Tokens.split(matrix)
    return Tokens(Shards(repeated, 1.0, k, dtype, most=1).tiles[0], large)


@compiled(static_argnums=0)
def draw_shares(
    count: int, tokens: Tokens, table: Array, alpha: Array, counts: Array, key: Array, thinning: Any
) -> Any:
    """Gibbs sampling: the last counts, and `count` draws of rows x k proportions."""

    def step(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        shares_key, labels_key = jax.random.split(jax.random.fold_in(key, number))
        shares = jnp.exp(simplices.draw_log_shares(shares_key, state[0], alpha[None]))
        return tokens.draw_labels(labels_key, shares, table, with_words=False).rows, shares

    def thinned(counts: Array, number: Array) -> tuple[Array, Array]:
        return lax.fori_loop(number * thinning, (number + 1) * thinning, step, (counts, counts))

    return lax.scan(thinned, counts, jnp.arange(count))
