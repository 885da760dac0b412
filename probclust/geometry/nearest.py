"""The best of several scores for each row."""

from typing import Any

import numpy as np


def best_of(scores: Any) -> tuple[Any, Any]:
    """Along the first axis, the first position of the largest score, and that score. NumPy or JAX.

    On XLA's CPU back end two plain reductions are several times faster than `argmax`.
    """
    xp = scores.__array_namespace__()
    best = scores.max(axis=0)
    positions = np.arange(len(scores), dtype=scores.dtype)[:, None]
    return xp.where(scores == best, positions, len(scores) - 1).min(axis=0).astype(np.int32), best
