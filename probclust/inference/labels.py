"""Label rules: from each row's log joint with every cluster to its responsibilities. NumPy or JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probclust.geometry.nearest import rank_scores
from probclust.models.base import LabelRule


def soft(log_joint: Any, block_number: Any = 0) -> tuple[Any, Any]:
    """Posterior probabilities, and each row's log density."""
    xp = log_joint.__array_namespace__()
    peak = log_joint.max(axis=0)
    odds = xp.exp(log_joint - peak)
    total = odds.sum(axis=0)
    return odds * (1 / total), peak + xp.log(total)


def hard(log_joint: Any, block_number: Any = 0) -> tuple[Any, Any]:
    """All to the likeliest cluster, and that cluster's log joint."""
    labels, best, _ = rank_scores(log_joint)
    return _one_hot(labels, log_joint), best


def sampled(key: Array) -> LabelRule:
    """All to a cluster drawn from the posterior, and each row's log density."""

    def rule(log_joint: Any, block_number: Any) -> tuple[Any, Any]:
        probabilities, log_density = soft(log_joint)
        ladder = np.tri(len(log_joint), dtype=log_joint.dtype) @ probabilities
        # Short of the top by more than its rounding, so that an idle slot is never drawn.
        top = 1 - 4 * len(log_joint) * jnp.finfo(log_joint.dtype).eps
        draws = (
            jax.random.uniform(jax.random.fold_in(key, block_number), log_density.shape, log_joint.dtype)
            * top
        )
        return _one_hot((ladder <= draws).sum(axis=0, dtype=np.int32), log_joint), log_density

    return rule


def _one_hot(labels: Any, like: Any) -> Any:
    return (np.arange(len(like), dtype=np.int32)[:, None] == labels).astype(like.dtype)
