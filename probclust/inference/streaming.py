"""Passes over all the rows that a table is a sample of."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from probclust.data.blocks import Blocks, padded
from probclust.data.streamed import Chunk, Whole
from probclust.families.base import Params, Sums
from probclust.inference.labels import soft
from probclust.inference.rows import score_rows
from probclust.inference.schedules import sweep_shard, to_host
from probclust.models.base import LabelRule, Structure


def bound_to(chunk: Chunk, structure: Structure, whole: Whole, starting: bool) -> tuple[Structure, Blocks]:
    """On the chunk's device, and with the labels of `init` if the run is `starting`."""
    table = chunk.table
    if not table.n_rows:  # a row of no weight gives sums of the right shape
        table = whole.sample.take(slice(1), np.zeros(1))
    structure = structure.reading(table)

    def placed(blocks: Blocks) -> Blocks:
        return replace(jax.device_put(blocks, chunk.device), n_rows=blocks.n_rows)

    blocks = table.remember(("blocks", structure.width()), lambda: placed(structure.blocks(table)))
    if starting and whole.given and chunk.table.n_rows:
        given = whole.given(chunk)
        given = given if given.ndim == 1 else np.pad(given, [(0, 0), (0, structure.slots - given.shape[1])])
        blocks = replace(blocks, given=jax.device_put(padded(given, room=table.capacity), chunk.device))
    return structure, blocks


class StreamSweeper:
    def __init__(self, structure: Structure, rule: LabelRule, whole: Whole):
        self._structure, self._rule, self._whole = structure, rule, whole

    def __call__(self, params: Params, given: np.ndarray | None) -> Sums:
        params = to_host(params)

        def sweep(chunk: Chunk) -> Sums:
            structure, blocks = bound_to(chunk, self._structure, self._whole, given is not None)
            return to_host(sweep_shard(structure, self._rule, params, blocks, np.array([0, blocks.count])))

        return self._whole.total(sweep, starting=given is not None)

    def labels(self) -> None:
        return None


def missing_constant(structure: Any, params: Params, whole: Whole) -> float:
    """What the objective lacks, since terms such as log x! were averaged over the sample alone."""
    if structure.always_hard or not structure.components.mean_base:
        return 0.0

    def exact(chunk: Chunk) -> float:
        return float(
            (score_rows(structure, params, chunk.table, "log_density")[0] * chunk.table.weights).sum()
        )

    return float(whole.total(exact) - StreamSweeper(structure, soft, whole)(params, None).objective)
