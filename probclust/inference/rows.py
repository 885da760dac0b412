"""What a fitted structure says about each row. Rows x k is held only when it is asked for."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, Literal

import jax
import numpy as np
from jax import lax

from probclust.data.blocks import Block, Blocks
from probclust.data.table import Table, chunks
from probclust.families.base import Params
from probclust.geometry.nearest import rank_scores
from probclust.inference.labels import soft
from probclust.inference.schedules import to_host
from probclust.models.base import Structure
from probclust.runtime import compiled, parallel_map

Output = Literal["labels", "responsibilities", "log_density", "entropy", "log_confidence"]

_NUMPY_CELLS = 2**20  # rows x slots x columns; below this NumPy is done long before XLA has compiled
_CHUNK_CELLS = 2**19


def outputs_of(log_joint: Any, wanted: Sequence[Output]) -> list[Any]:
    """A row that no cluster can produce has label -1, log density minus infinity, and NaN for the rest."""
    xp = log_joint.__array_namespace__()
    labels, best, _ = rank_scores(log_joint) if "labels" in wanted else (0, log_joint.max(axis=0), None)
    outputs: dict[Output, Any] = {"labels": xp.where(best > -np.inf, labels, -1)}
    if tuple(wanted) != ("labels",):
        with np.errstate(invalid="ignore"):
            responsibilities, log_density = soft(log_joint)
            outputs |= {
                "responsibilities": responsibilities.T,
                "log_density": xp.where(best == -np.inf, best, log_density),
                "log_confidence": best - log_density,
            }
            if "entropy" in wanted:
                surprise = xp.where(responsibilities > 0, log_density - log_joint, 0)
                outputs["entropy"] = (responsibilities * surprise).sum(axis=0)
    return [outputs[name] for name in wanted]


@compiled()
def _log_joint(structure: Structure, params: Params, blocks: Blocks) -> Any:
    return structure.log_joint(params, blocks.block(0))


def _log_joints(structure: Structure, params: Params, table: Table) -> Iterator[tuple[int, np.ndarray]]:
    """Each part's first row and its k x rows, with no program for a pass."""
    if not structure.runs_in_numpy or table.context.groups is not None:
        yield 0, np.asarray(_log_joint(structure, params, table.as_block()))[: structure.k, : table.n_rows]
        return
    for rows in (
        [slice(0, table.n_rows)]
        if table.sparse
        else chunks(table.n_rows, 2 * table.n_columns * structure.slots)
    ):
        context = jax.tree.map(itemgetter(rows), table.context)
        values = table.values if table.sparse else table.values[rows]
        with np.errstate(divide="ignore", invalid="ignore"):
            log_joint: Any = structure.log_joint(params, Block(values, table.weights[rows], None, context))  # type: ignore[arg-type]
        yield rows.start, log_joint[: structure.k]


def log_joint_of(structure: Structure, params: Params, table: Table) -> np.ndarray:
    """k x rows, for a table that is small enough to hold it."""
    parts = [part for _, part in _log_joints(structure.reading(table), params, table)]
    return np.hstack([np.empty((structure.k, 0)), *parts])


@compiled(static_argnums=(4, 5))
def _score_chunk(
    structure: Structure, params: Params, blocks: Blocks, first: Any, count: int, wanted: tuple[Output, ...]
) -> list[Any]:
    def run(log_joint: Callable[[Block], Any]) -> list[Any]:
        return lax.map(lambda i: outputs_of(log_joint(blocks.block(i)), wanted), first + np.arange(count))

    return [output.reshape(-1, *output.shape[2:]) for output in structure.with_log_joint(params, run)]


class Collector:
    """Arrays for the wanted outputs, filled a part at a time."""

    def __init__(self, n_rows: int, k: int, wanted: Sequence[Output]):
        self.outputs = [
            np.empty(
                (n_rows, k) if name == "responsibilities" else n_rows, int if name == "labels" else float
            )
            for name in wanted
        ]

    def store(self, start: int, parts: list[np.ndarray]) -> None:
        for output, part in zip(self.outputs, parts, strict=True):
            place = output[start : start + len(part)]
            place[:] = part[tuple(map(slice, place.shape))]


def score_rows(structure: Structure, params: Params, table: Table, *wanted: Output) -> list[np.ndarray]:
    """The `wanted` outputs for the rows of `table` that count."""
    collector = Collector(table.n_rows, int(structure.k), wanted)
    outputs, store = collector.outputs, collector.store
    if not table.n_rows:
        return outputs
    structure = structure.reading(table)
    if table.n_rows * max(table.n_columns * structure.slots, structure.width() // 4) <= _NUMPY_CELLS:
        for first, log_joint in _log_joints(structure, params, table):
            store(first, outputs_of(log_joint, wanted))
        return outputs

    blocks = structure.blocks(table)
    per_block = blocks.size * max(structure.slots, structure.row_cost() / 2000)
    count = int(np.clip(_CHUNK_CELLS // per_block, 1, max(table.capacity // blocks.size // 2, 1)))
    parallel_map(
        lambda first: store(
            first * blocks.size, to_host(_score_chunk(structure, params, blocks, first, count, wanted))
        ),
        np.arange(0, blocks.count, count),  # type: ignore[arg-type]
    )
    return outputs
