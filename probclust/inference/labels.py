"""Label rules: from each row's log joint with every cluster to its responsibilities. NumPy or JAX."""

from typing import Any

import numpy as np

from probclust.geometry.nearest import rank_scores


def soft(log_joint: Any) -> tuple[Any, Any]:
    """Posterior probabilities, and each row's log density."""
    xp = log_joint.__array_namespace__()
    peak = log_joint.max(axis=0)
    odds = xp.exp(log_joint - peak)
    total = odds.sum(axis=0)
    return odds * (1 / total), peak + xp.log(total)


def hard(log_joint: Any) -> tuple[Any, Any]:
    """All to the likeliest cluster, and that cluster's log joint."""
    labels, best, _ = rank_scores(log_joint)
    return (np.arange(len(log_joint), dtype=np.int32)[:, None] == labels).astype(log_joint.dtype), best
