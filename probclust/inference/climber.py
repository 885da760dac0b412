"""Runs of EM for one structure on one table."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from probclust.data.blocks import padded
from probclust.data.table import Table
from probclust.inference.ascent import Limits, Status, begin
from probclust.inference.labels import hard, soft
from probclust.inference.progress import Progress
from probclust.inference.pruning import PrunedSweeper
from probclust.inference.schedules import (
    Attempt,
    ShardedSweeper,
    Sweeper,
    climb_sharded,
    climb_together,
    worth_sharding,
)
from probclust.models.base import Structure
from probclust.models.kmeans import Centres


@dataclass
class Climber:
    structure: Structure
    table: Table
    hard: bool
    progress: Progress
    jump_below: float = 1e-2
    """Steps are plain until one gains less than this, per row."""
    flaws: list[str] = field(default_factory=list)
    """Why runs were rejected."""

    def __post_init__(self) -> None:
        self._blocks = self.structure.blocks(self.table)

    def start(self, given: np.ndarray) -> Attempt:
        """A run from labels or responsibilities."""
        if given.ndim == 2:
            given = np.pad(given, [(0, 0), (0, self.structure.slots - given.shape[1])])
        return Attempt(begin(self.structure), padded(given, room=len(self.table.buffer)))

    def take_over(self, attempt: Attempt) -> Attempt:
        """A run from where one on other rows ended."""
        return Attempt(begin(self.structure, after=attempt.run))

    def climb(
        self, attempts: Sequence[Attempt], tol: float, max_iter: int, alone: bool = False
    ) -> list[Attempt]:
        """Advance runs to `tol` per row. If they go `alone`, each in turn may use all the cores."""
        structure, blocks, rule, n = self.structure, self._blocks, hard if self.hard else soft, self.table.n
        limits = Limits.of(tol * n, max_iter, self.jump_below * n if tol > 0 and not self.hard else 0)
        if not (alone and worth_sharding(structure, blocks)):
            return climb_together(structure, rule, blocks, attempts, limits, self.progress)

        def sweeper() -> Sweeper:
            if isinstance(structure, Centres):
                return PrunedSweeper(structure, blocks)
            return ShardedSweeper(structure, rule, blocks)

        return [climb_sharded(structure, sweeper(), blocks, one, limits, self.progress) for one in attempts]

    def sound(self, attempt: Attempt, finished: bool = True) -> bool:
        """Whether a run has not collapsed. Of an unfinished one, only whether it is not singular."""
        run = attempt.run
        flaw = "a singular cluster" if run.gauges.status == Status.DEGENERATE else ""
        if finished and not flaw:
            flaw = self.structure.flaw(run.params, run.statistics(self.structure), self.table)
        if flaw:
            self.flaws.append(flaw)
        return not flaw
