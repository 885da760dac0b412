"""What a fitted structure says about each row. Rows x k is held only when it is asked for."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from jax import lax

from probclust.data.blocks import Block, Blocks
from probclust.data.table import Table
from probclust.families.base import Params
from probclust.geometry.nearest import rank_scores
from probclust.inference.labels import soft
from probclust.inference.schedules import to_host
from probclust.models.base import Structure
from probclust.runtime import compiled, parallel_map

Output = Literal["labels", "responsibilities", "log_density", "entropy", "log_confidence"]

_NUMPY_CELLS = 2**20  # rows x slots x columns; below this NumPy is done long before XLA has compiled
_CHUNK_CELLS = 2**19


def _outputs(log_joint: Any, wanted: Sequence[Output]) -> list[Any]:
    xp = log_joint.__array_namespace__()
    outputs: dict[Output, Any] = {}
    outputs["labels"], best, _ = rank_scores(log_joint)
    if tuple(wanted) != ("labels",):
        responsibilities, log_density = soft(log_joint)
        surprise = xp.where(responsibilities > 0, log_density - log_joint, 0)
        outputs |= {
            "responsibilities": responsibilities.T,
            "log_density": log_density,
            "entropy": (responsibilities * surprise).sum(axis=0),
            "log_confidence": best - log_density,
        }
    return [outputs[name] for name in wanted]


@compiled(static_argnums=(4, 5))
def _score_chunk(
    structure: Structure, params: Params, blocks: Blocks, first: Any, count: int, wanted: tuple[Output, ...]
) -> list[Any]:
    def run(log_joint: Callable[[Block], Any]) -> list[Any]:
        return lax.map(lambda i: _outputs(log_joint(blocks.block(i)), wanted), first + np.arange(count))

    return [output.reshape(-1, *output.shape[2:]) for output in structure.with_log_joint(params, run)]


def score_rows(structure: Structure, params: Params, table: Table, *wanted: Output) -> list[np.ndarray]:
    """The `wanted` outputs for the rows of `table` that count."""
    k = int(structure.k)
    outputs = [
        np.empty(
            (table.n_rows, k) if name == "responsibilities" else table.n_rows,
            int if name == "labels" else float,
        )
        for name in wanted
    ]

    def store(start: int, parts: list[np.ndarray]) -> None:
        for output, part in zip(outputs, parts, strict=True):
            place = output[start : start + len(part)]
            place[:] = part[: len(place), :k] if part.ndim == 2 else part[: len(place)]

    if not table.n_rows:
        return outputs
    if structure.runs_in_numpy and table.values.size * structure.slots <= _NUMPY_CELLS:
        block: Any = Block(table.values, table.weights)  # type: ignore[arg-type]
        store(0, _outputs(structure.log_joint(params, block)[:k], wanted))
        return outputs

    blocks = structure.blocks(table)
    per_block = blocks.size * max(structure.slots, structure.row_cost() / 2000)
    count = int(np.clip(_CHUNK_CELLS // per_block, 1, max(len(table.buffer) // blocks.size // 2, 1)))
    parallel_map(
        lambda first: store(
            first * blocks.size, to_host(_score_chunk(structure, params, blocks, first, count, wanted))
        ),
        np.arange(0, blocks.count, count),  # type: ignore[arg-type]
    )
    return outputs
