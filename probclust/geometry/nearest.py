"""The best of several scores for each row."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_GROUP = 16


class Ranking(NamedTuple):
    position: Any
    """Of the best score."""
    best: Any
    second: Any = None


def rank_scores(scores: Any, second: bool = False) -> Ranking:
    """The largest score along the first axis, for NumPy or JAX arrays. For JAX's, the `second` too.

    On the CPU, XLA vectorises a reduction only if it is short enough to unroll, and its `argmax` never.
    So this is a tournament in groups. NumPy's `argmax` is slow along any axis but the last.
    """
    if isinstance(scores, np.ndarray):
        best, last = scores.max(axis=0), len(scores) - 1
        countdown = np.arange(last, -1, -1, dtype=np.min_scalar_type(last))[:, None]
        return Ranking(last - ((scores == best) * countdown).max(axis=0).astype(np.intp), best)
    lowest = scores.dtype.type(-np.inf)
    nobody = Ranking(np.int32(len(scores) - 1), lowest, lowest if second else None)
    positions = lax.broadcasted_iota(np.int32, scores.shape, 0)
    field = Ranking(positions, scores, jnp.full_like(scores, lowest) if second else None)
    while (count := len(field.best)) > 1:
        size = max((size for size in range(2, _GROUP + 1) if count % size == 0), default=count)
        groups = jax.tree.map(partial(jnp.reshape, shape=(count // size, size, -1)), field)
        field = lax.reduce(groups, nobody, _match, (1,))
    return jax.tree.map(lambda part: part[0], field)


def _match(one: Ranking, other: Ranking) -> Ranking:
    wins = one.best >= other.best
    winner = Ranking(lax.select(wins, one.position, other.position), lax.select(wins, one.best, other.best))
    if one.second is None:
        return winner
    runner_up, loser = lax.select(wins, one.second, other.second), lax.select(wins, other.best, one.best)
    return winner._replace(second=lax.select(runner_up > loser, runner_up, loser))
