"""The best of several scores for each row."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

_GROUP = 16


class Ranking(NamedTuple):
    position: Any
    """Of the best score."""
    best: Any
    second: Any


def rank_scores(scores: Any) -> Ranking:
    """The two largest scores along the first axis, for NumPy or JAX arrays.

    On the CPU, XLA vectorises a reduction only if it is short enough to unroll, and its `argmax` never.
    So this is a tournament in groups.
    """
    if isinstance(scores, np.ndarray):
        second = (
            np.partition(scores, -2, axis=0)[-2] if len(scores) > 1 else np.full(scores.shape[1], -np.inf)
        )
        return Ranking(scores.argmax(axis=0), scores.max(axis=0), second)
    lowest = scores.dtype.type(-np.inf)
    nobody = Ranking(np.int32(len(scores) - 1), lowest, lowest)
    field = Ranking(lax.broadcasted_iota(np.int32, scores.shape, 0), scores, jnp.full_like(scores, lowest))
    while (count := len(field.best)) > 1:
        size = max((size for size in range(2, _GROUP + 1) if count % size == 0), default=count)
        groups = Ranking(*(part.reshape(count // size, size, -1) for part in field))
        field = lax.reduce(groups, nobody, _match, (1,))
    return Ranking(*(part[0] for part in field))


def _match(one: Ranking, other: Ranking) -> Ranking:
    wins = one.best >= other.best
    runner_up, loser = lax.select(wins, one.second, other.second), lax.select(wins, other.best, one.best)
    return Ranking(
        lax.select(wins, one.position, other.position),
        lax.select(wins, one.best, other.best),
        lax.select(runner_up > loser, runner_up, loser),
    )
