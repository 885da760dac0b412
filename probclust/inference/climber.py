"""Runs towards a maximum for one structure on one table."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax
import numpy as np
from jax import lax

from probclust import runtime
from probclust.checkpoints import Journal
from probclust.data.blocks import Blocks, padded
from probclust.data.streamed import Whole
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Params, Statistics
from probclust.inference.ascent import Limits, Rules, Status, begin
from probclust.inference.labels import hard, soft
from probclust.inference.progress import Progress
from probclust.inference.pruning import PrunedSweeper
from probclust.inference.schedules import (
    Attempt,
    ShardedSweeper,
    Sweeper,
    climb_sharded,
    climb_together,
    sweep_span,
    to_host,
    worth_sharding,
)
from probclust.inference.streaming import StreamSweeper
from probclust.models.base import Structure
from probclust.models.kmeans import Centres
from probclust.runtime import compiled

_SINGLE_PRECISION_TOLERANCE = (
    1e-4  # per row: float32 sums cannot tell a much smaller gain from their own noise
)


@dataclass
class Climber(ABC):
    structure: Any
    table: Table
    hard: bool
    progress: Progress
    variational: bool = False
    methods: Any = ("scaled", "whitened")
    """The ways to make starts."""
    jump_below: float = 1e-2
    """Steps are plain until one gains less than this, per row."""
    flaws: list[str] = field(default_factory=list)
    """Why runs were rejected."""
    whole: Whole | None = None
    """If the table is a sample, the rows that a run passes over when it goes alone."""
    journal: Journal | None = None
    """For the runs that go alone."""

    degeneracy: ClassVar[str] = "a singular cluster"

    def __post_init__(self) -> None:
        self.blocks: Blocks = self.structure.blocks(self.table)
        self.rules = Rules(hard if self.hard else soft, "expect" if self.variational else "maximise")

    def on(self, table: Table) -> "Climber":
        """For starting and judging runs that have rows of their `own`, which are those of this table."""
        other = copy.copy(self)
        other.table = table
        return other

    def pad(self, given: np.ndarray) -> np.ndarray:
        if given.ndim == 2:
            given = np.pad(given, [(0, 0), (0, self.structure.slots - given.shape[1])])
        if self.table.context.known is not None:
            known = self.table.context.known[: len(given)]
            imposed = known if given.ndim == 1 else known[:, None] == np.arange(given.shape[1])
            given = np.where((known >= 0).reshape(-1, *[1] * (given.ndim - 1)), imposed, given)
        return padded(given, room=self.table.capacity)

    @abstractmethod
    def start(self, given: np.ndarray, near: Attempt | None = None) -> Attempt:
        """A run from labels or responsibilities. Any search in its first step may begin `near` another."""

    @abstractmethod
    def take_over(self, attempt: Attempt) -> Attempt:
        """A run from where one on other rows ended."""

    @abstractmethod
    def again(self, params: Params) -> Attempt:
        """A run from a maximum, for rows that differ a little."""

    @abstractmethod
    def resume(self, attempt: Attempt) -> Attempt:
        """A run that had converged, ready to go on to a tighter tolerance."""

    @abstractmethod
    def climb(
        self, attempts: Sequence[Attempt], tol: float, max_iter: int, alone: bool = False
    ) -> list[Attempt]:
        """Advance runs to `tol` per row. If they go `alone`, each in turn may use all the cores."""

    @abstractmethod
    def follow_batches(self, attempt: Attempt, key: Any, size: int, steps: range, rate: float) -> Attempt:
        """A run from where `steps` mini-batches lead, each moving the part `rate` of the way to its
        optimum."""

    @property
    def usual_flaw(self) -> str:
        return Counter(self.flaws or ["an empty cluster"]).most_common(1)[0][0]

    def refusal(self) -> InputError:
        return InputError(
            f"no start gave a usable fit with k = {self.structure.k}: runs ended with {self.usual_flaw}"
        )

    def log_evidence(self, attempt: Attempt) -> float:
        """Of the posterior around this maximum."""
        return attempt.objective

    def sound(self, attempt: Attempt, finished: bool = True) -> bool:
        """Whether a run has not collapsed. Of an unfinished one, only whether it is not singular."""
        run = attempt.run
        flaw = self.degeneracy if run.gauges.status == Status.DEGENERATE else ""
        if finished and self.hard and not self.structure.always_hard and not flaw:
            flaw = (
                "" if run.statistics(self.structure).shares[: self.structure.k].all() else "an empty cluster"
            )
        if finished and not flaw:
            flaw = self.structure.flaw(run.params, run.statistics(self.structure), self.table)
        if flaw:
            self.flaws.append(flaw)
        return not flaw


@compiled(static_argnums=(1, 2))
def _follow_batches(
    structure: Structure, rules: Rules, size: int, blocks: Blocks, state: Any, key: Any, span: Any, rate: Any
) -> tuple[Params, Statistics]:
    """Stepwise EM (Cappé and Moulines 2009), which under the variational rule is stochastic VI."""

    def step(number: Any, state: tuple[Params, Statistics]) -> tuple[Params, Statistics]:
        previous, statistics = state
        params = getattr(structure, rules.parameter)(statistics, previous, blocks)[0]
        sums = sweep_span(
            structure, rules.label, params, blocks.batch(jax.random.fold_in(key, number), size), None
        )
        return params, structure.blend(statistics, structure.summarise(params, sums)[1], rate)

    return lax.fori_loop(span[0], span[1], step, state)


@compiled(static_argnums=1)
def _statistics_at(structure: Structure, rules: Rules, params: Params, blocks: Blocks) -> Statistics:
    return structure.summarise(params, sweep_span(structure, rules.label, params, blocks, None))[1]


class ClosedFormClimber(Climber):
    """EM, or coordinate ascent on the ELBO."""

    def start(self, given: np.ndarray, near: Attempt | None = None) -> Attempt:
        return Attempt(begin(self.structure), self.pad(given))

    def take_over(self, attempt: Attempt) -> Attempt:
        return Attempt(begin(self.structure, (attempt.run.params, attempt.run.statistics(self.structure))))

    def again(self, params: Params) -> Attempt:
        statistics = to_host(_statistics_at(self.structure, self.rules, params, self.blocks))
        return Attempt(begin(self.structure, (params, self.structure.loosened(statistics))))

    def resume(self, attempt: Attempt) -> Attempt:
        gauges = attempt.run.gauges._replace(status=Status.RUNNING, calm_steps=0)
        return replace(attempt, run=attempt.run._replace(scalars=np.array(gauges, float)))

    def climb(
        self, attempts: Sequence[Attempt], tol: float, max_iter: int, alone: bool = False
    ) -> list[Attempt]:
        structure, blocks, rules, n = self.structure, self.blocks, self.rules, self.table.n
        if not tol or tol >= _SINGLE_PRECISION_TOLERANCE:
            structure = structure.roughly() if blocks.values.dtype == np.float32 else structure
        limits = Limits.of(tol * n, max_iter, self.jump_below * n if tol > 0 and not self.hard else 0)
        large = worth_sharding(structure, blocks)
        if not (alone and (large or self.whole or self.journal)):
            return climb_together(structure, rules, blocks, attempts, limits, self.progress)

        def sweeper() -> Sweeper:
            if self.whole:
                return StreamSweeper(structure, rules.label, self.whole)
            if isinstance(structure, Centres) and large and runtime.on_cpu():
                return PrunedSweeper(structure, blocks)
            return ShardedSweeper(structure, rules.label, blocks)

        return [
            climb_sharded(structure, rules, sweeper(), blocks, one, limits, self.progress, self.journal)
            for one in attempts
        ]

    def follow_batches(self, attempt: Attempt, key: Any, size: int, steps: range, rate: float) -> Attempt:
        state = attempt.run.params, attempt.run.statistics(self.structure)
        for span in self.progress.spans(steps, self.structure.row_cost() * size):
            state = to_host(
                _follow_batches(self.structure, self.rules, size, self.blocks, state, key, span, rate)
            )
        return Attempt(begin(self.structure, state))
