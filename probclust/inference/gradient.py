"""Maximum likelihood and MAP without closed forms.

Each pass is an E-step that yields the gradient and the complete-data information. A step along those alone
is EM's, to first order; L-BFGS corrects it for what the missing labels hide (Jamshidian and Jennrich 1997).
Only the pass is compiled, since for a new family compiling is most of the wait.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from probclust.data.blocks import Blocks, capacity
from probclust.data.streamed import Chunk
from probclust.errors import InputError
from probclust.inference.ascent import Gauges, Status
from probclust.inference.climber import Climber
from probclust.inference.curvature import Geometry, Root, laplace
from probclust.inference.schedules import Attempt, add, pass_cost, shards, to_host, worth_sharding
from probclust.inference.streaming import bound_to
from probclust.inference.support import require_possible_rows
from probclust.models.base import LabelRule
from probclust.models.differentiable import DifferentiableMixture
from probclust.models.independent import MixtureParams, MixtureStatistics, MixtureSums
from probclust.runtime import compiled, parallel_map

_MEMORY = 8
_FIRST_STEP_ITERATIONS = 12
_FIRST_STEP_TOLERANCE = 1e-3
_POOLED_ITERATIONS = 300
_STALL = 0.4  # nats that a run may still be promised when no step helps; more means that it runs away
_THREAD_COST = 2e7


class Point(NamedTuple):
    vector: np.ndarray
    value: float
    gradient: np.ndarray
    sums: MixtureSums


class GradientRun(NamedTuple):
    vector: np.ndarray
    params: MixtureParams
    gauges: Gauges
    point: Point | None = None
    memory: tuple[tuple[np.ndarray, np.ndarray], ...] = ()

    def statistics(self, structure: DifferentiableMixture) -> MixtureStatistics:
        assert self.point is not None
        with np.errstate(invalid="ignore", divide="ignore"):  # idle slots
            return structure.summarise(self.params, self.point.sums)[1]


@compiled(static_argnums=1)
def _slope(structure: DifferentiableMixture, rule: LabelRule, blocks: Blocks, cells: Any, job: Any) -> Any:
    first, last, prior_share = job
    return structure.slope(cells, rule, lambda function: blocks.total(function, (first, last)), prior_share)


@compiled(static_argnums=(1, 2))
def _follow_batches(
    structure: DifferentiableMixture,
    rule: LabelRule,
    size: int,
    blocks: Blocks,
    root: Root,
    vector: Any,
    key: Any,
    span: Any,
    rate: Any,
) -> Any:
    def step(number: Any, vector: Any) -> Any:
        gradient = structure.log_posterior(rule, blocks.batch(jax.random.fold_in(key, number), size))(vector)[
            1
        ]
        return vector + rate * root.apply(root.pull_back(gradient))

    return lax.fori_loop(span[0], span[1], step, vector)


class GradientClimber(Climber):
    structure: DifferentiableMixture

    degeneracy = "a likelihood that grows without bound, or is largest at the edge of its support"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.geometry = Geometry(self.structure)
        self._on_device = jax.device_put(self.structure)
        self._free = self.with_given(np.full(self.table.capacity, -1, np.int32))

    def with_given(self, given: np.ndarray) -> Blocks:
        return jax.device_put(replace(self.blocks, given=given))

    def evaluate(
        self, vector: np.ndarray, blocks: Blocks | None = None, alone: bool = False, prior_share: float = 1
    ) -> Point:
        cells, blocks = self.structure.cells(vector), blocks or self._free

        def slope(structure: Any, blocks: Blocks, span: Any, share: float) -> Any:
            return to_host(
                _slope(structure, self.rules.label, blocks, cells, np.array([*span, share], float))
            )

        def of_chunk(chunk: Chunk) -> Any:
            structure, own = bound_to(chunk, self.structure, whole, starting)
            return slope(structure, own, (0, own.count), chunk.table.n / self.table.n)

        if alone and self.whole:
            whole, starting = self.whole, blocks is not self._free
            value, gradient, sums = whole.total(of_chunk, starting)
        elif alone and worth_sharding(self.structure, self.blocks):
            spans = shards(self.structure, self.blocks)
            value, gradient, sums = add(
                parallel_map(lambda span: slope(self._on_device, blocks, span, 1 / len(spans)), spans)
            )
        else:
            value, gradient, sums = slope(self._on_device, blocks, (0, self.blocks.count), prior_share)
        usable = np.isfinite(gradient).all() and np.isfinite(sums.components.information).all()
        return Point(vector, float(value) if usable else np.nan, self.structure.add_up(gradient), sums)

    def _run(self, vector: np.ndarray, iteration: int = 0) -> GradientRun:
        return GradientRun(
            vector, self.structure.params(self.structure.cells(vector)), Gauges(iteration=iteration)
        )

    def start(self, given: np.ndarray, near: Attempt | None = None) -> Attempt:
        cells = self.structure.cells(near.run.vector) if near else self._first_cells(given)
        k = int(self.structure.k)
        counts = np.bincount(given, self.table.weights, k) if given.ndim == 1 else self.table.weights @ given
        cells[:k, 0] = np.log(counts + 1e-3)
        return Attempt(self._run(self.structure.vector(cells), iteration=-1), self.pad(given))

    def _first_cells(self, given: np.ndarray) -> np.ndarray:
        """Each cluster from its family's `init` on its own rows, or else from a fit to all rows."""
        table, kinds = self.table, self.structure.components.kinds
        cells = table.remember(("pooled", *(kind.density for kind in kinds), self._ties), self._pooled).copy()
        labels = given if given.ndim == 1 else given.argmax(axis=1)
        return self._with_inits(cells, lambda slot: np.flatnonzero(labels == slot))

    def _with_inits(self, cells: np.ndarray, rows_of: Callable[[int], np.ndarray]) -> np.ndarray:
        for kind in (
            kind for kind in self.structure.components.kinds if hasattr(kind.density.family, "init")
        ):
            for slot in kind.slots:
                if len(rows := rows_of(slot)) and (own := kind.density.init(self.table, rows)) is not None:
                    cells[slot, 1 : 1 + len(own)] = own
        return cells

    @property
    def _ties(self) -> bytes:
        arrays = self.structure.places, *(kind.fixed for kind in self.structure.components.kinds)
        return b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(arrays))

    def _pooled(self) -> np.ndarray:
        """Every cluster fitted to rows from all over. Off the prior's centre, where slopes often vanish."""
        rng, kinds = np.random.default_rng(0), self.structure.components.kinds
        cells = np.array(self.structure.base)
        for kind in kinds:
            shape = len(kind.slots), kind.density.size
            cells[list(kind.slots), 1 : 1 + shape[1]] += (
                0.1 * kind.density.spread * rng.standard_normal(shape)
            )
        vector = self.structure.vector(self._with_inits(cells, lambda slot: np.arange(self.table.n_rows)))
        require_possible_rows(self.structure, self._run(vector).params, self.table)
        if all(hasattr(kind.density.family, "init") or not kind.density.size for kind in kinds):
            return cells
        dealt = (
            rng.permutation(capacity(self.table.n_rows))
            if self.table.context.groups is None
            else self.table.context.groups
        )
        placed = np.flatnonzero(~self.structure.noise)
        blocks = self.with_given(self.pad(placed[dealt % len(placed)].astype(np.int32)))
        if not np.isfinite((point := self.evaluate(vector, blocks)).value):
            point, blocks = self.evaluate(vector), self._free
        if not np.isfinite(point.value):
            raise InputError(
                "the likelihood's gradient is not finite at the start. Look for a square root or logarithm "
                "of 0, also in a branch that jnp.where discards, or give the family an init"
            )
        point, alone = self._approach(point, blocks), not (self.whole or self.journal)
        run = self._ascend(
            self._run(point.vector)._replace(point=point), blocks, 1e-4, _POOLED_ITERATIONS, alone, []
        )
        return self.structure.cells(run.vector)

    def _approach(self, point: Point, blocks: Blocks) -> Point:
        """Follow the gradient's signs, with a step for each element that grows while its sign holds (Rprop).

        The prior's centre may be orders of magnitude from the data, where every row pulls the same way and
        their information says nothing about scales.
        """
        steps, previous = 0.1 * self.geometry.spread, np.zeros(len(point.vector))
        for _ in range(_POOLED_ITERATIONS):
            scales = 1 / np.sqrt(self.geometry.information(point.sums) + 1e-300)
            if (np.abs(point.gradient) * scales < 0.3 * np.sqrt(self.table.n / self.structure.k)).all():
                break
            signs = np.sign(point.gradient)
            steps = np.minimum(
                steps * np.choose((signs * previous + 1).astype(int), [0.4, 1, 1.5]),
                np.where(self.geometry.logarithmic, 0.7, np.inf),
            )
            trial = self.evaluate(point.vector + signs * steps, blocks)
            if np.isfinite(trial.value):
                point, previous = trial, np.where(signs * previous < 0, 0, signs)
            else:
                steps, previous = steps / 4, 0 * signs
        return point

    def take_over(self, attempt: Attempt) -> Attempt:
        return Attempt(self._run(attempt.run.vector))

    def again(self, params: MixtureParams) -> Attempt:
        cells = np.column_stack([part for part in params if part is not None])
        return Attempt(self._run(self.structure.vector(cells)))

    def resume(self, attempt: Attempt) -> Attempt:
        gauges = attempt.run.gauges._replace(status=Status.RUNNING)
        return replace(attempt, run=attempt.run._replace(gauges=gauges))

    def climb(
        self, attempts: Sequence[Attempt], tol: float, max_iter: int, alone: bool = False
    ) -> list[Attempt]:
        def climb(attempt: Attempt) -> Attempt:
            run, history = attempt.run, list[float]()
            free = jax.device_put(replace(self._free, **attempt.own)) if attempt.own else self._free
            if run.gauges.iteration < 0:
                assert attempt.given is not None
                blocks = replace(free, given=jax.device_put(attempt.given))
                first = self._ascend(
                    self._run(run.vector), blocks, _FIRST_STEP_TOLERANCE, _FIRST_STEP_ITERATIONS, alone, []
                )
                run = self._run(first.vector)
            run = self._ascend(run, free, tol, max_iter, alone, history)
            return Attempt(run, attempt.given, (*attempt.history, np.array(history)), own=attempt.own)

        if alone or pass_cost(self.structure, self.blocks) < _THREAD_COST:
            return [climb(attempt) for attempt in attempts]
        return parallel_map(climb, attempts)

    def _ascend(
        self, run: GradientRun, blocks: Blocks, tol: float, max_iter: int, alone: bool, history: list[float]
    ) -> GradientRun:
        point, memory = run.point, run.memory
        iteration, status, gain = run.gauges.iteration, run.gauges.status, np.inf
        if point is None:
            point, iteration = self.evaluate(run.vector, blocks, alone), iteration + 1
            history.append(point.value)
        status = status if np.isfinite(point.value) else Status.DEGENERATE
        tolerance = tol * self.table.n
        loop = alone and self.journal and self.journal.loop(run.vector, point.value, iteration, tol, max_iter)
        if loop and (saved := loop.resumed((point, np.zeros(0), 0.0, 0.0, np.zeros(0)))):
            point, pairs, iteration, gain, history[:] = saved
            memory = tuple(map(tuple, pairs))
        while status == Status.RUNNING and iteration < max_iter:
            direction = _direction(point.gradient, self.geometry.root(point.sums, point.gradient), memory)
            direction = np.clip(direction, *np.outer([-1, 1], self._longest_steps(point, tol)))
            to_come = point.gradient @ direction / 2
            if to_come < 0 and memory:
                memory = ()
            elif tolerance and to_come <= tolerance * (0.1 if gain <= tolerance else 1e-4):
                status = Status.CONVERGED
            elif (following := self._line_search(point, direction, blocks, alone)) is not None:
                move, change = following.vector - point.vector, point.gradient - following.gradient
                memory = (*memory[1 - _MEMORY :], (move, change)) if move @ change > 0 else ()
                point, gain, iteration = following, following.value - point.value, iteration + 1
                history.append(point.value)
                if loop and loop.due():
                    loop.save((point, np.array(memory), iteration, gain, np.array(history)))
                self.progress.advance()
            elif memory:
                memory = ()
            else:
                status = Status.CONVERGED if to_come < _STALL else Status.DEGENERATE
        gauges = Gauges(point.value if np.isfinite(point.value) else -np.inf, iteration, status)
        return self._run(point.vector)._replace(gauges=gauges, point=point, memory=memory)

    def _longest_steps(self, point: Point, tol: float) -> np.ndarray:
        """A log that heads for infinity, like a Student t's degrees, slows and then stops as its gain fades.

        Farther out, densities drown in rounding and nothing can pull it back.
        """
        pull = np.maximum(np.abs(point.gradient), self.geometry.information(point.sums))
        pull = pull * self.structure.k / self.table.n
        limits = np.select([pull < max(0.1 * tol, 2e-8), pull < 1e-5], [0, 1], np.inf)
        return np.where(self.geometry.logarithmic, limits, np.inf)

    def _line_search(self, point: Point, direction: np.ndarray, blocks: Blocks, alone: bool) -> Point | None:
        """A point that meets the weak Wolfe conditions, or failing that the best that gains enough."""
        slope, best = point.gradient @ direction, None
        longest = np.abs(direction[self.geometry.logarithmic]).max(initial=0)
        most = 4 / longest if longest else np.inf  # a far leap in logs can land on a plateau
        length, too_far = min(1.0, most), False
        for _ in range(25):
            trial = self.evaluate(point.vector + length * direction, blocks, alone)
            if trial.value >= point.value + 1e-4 * length * slope and trial.value > (best or point).value:
                best = trial
                if too_far or length >= most or trial.gradient @ direction < 0.9 * slope:
                    break
                length = min(4 * length, most)
            elif best is not None or length * slope < 1e-14 * abs(point.value):
                break
            else:
                shortfall = point.value + length * slope - trial.value
                length, too_far = (
                    length * (np.clip(length * slope / (2 * shortfall), 0.1, 0.5) if shortfall > 0 else 0.1),
                    True,
                )
        return best

    def laplace(self, attempt: Attempt, labels: np.ndarray | None = None) -> Root:
        """The posterior's scales at a maximum, or those that it would have if the `labels` were known."""
        point, blocks = attempt.run.point, None if labels is None else self.with_given(self.pad(labels))
        rough = self.geometry.root(point.sums, point.gradient)
        return laplace(lambda vector: self.evaluate(vector, blocks, alone=True).gradient, point.vector, rough)

    def log_evidence(self, attempt: Attempt) -> float:
        return (
            attempt.objective
            + self.laplace(attempt).log_determinant
            + self.geometry.size / 2 * np.log(2 * np.pi)
        )

    def dispersed(self, attempt: Attempt, rng: np.random.Generator) -> np.ndarray:
        """Cells about two standard deviations from a maximum, or nearer if the density is far lower there."""
        point = attempt.run.point
        move = 2 * self.geometry.root(point.sums, point.gradient).apply(
            rng.standard_normal(len(point.vector))
        )
        while not self.evaluate(point.vector + move).value > point.value - 10 - 4 * len(move):
            move /= 2
        return self.structure.cells(point.vector + move)

    def follow_batches(self, attempt: Attempt, key: Any, size: int, steps: range, rate: float) -> Attempt:
        point, structure = attempt.run.point, self.structure.without_information()
        root, vector = self.geometry.root(point.sums, point.gradient), point.vector
        for span in self.progress.spans(steps, structure.row_cost() * size):
            vector = to_host(
                _follow_batches(structure, self.rules.label, size, self.blocks, root, vector, key, span, rate)
            )
        return Attempt(self._run(vector))


def _direction(
    gradient: np.ndarray, root: Root, memory: Sequence[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """The two-loop recursion of L-BFGS, on top of the inverse curvature that `root` gives."""
    direction, weights = gradient, []
    for move, change in reversed(memory):
        weights.append(move @ direction / (move @ change))
        direction = direction - weights[-1] * change
    direction = root.apply(root.pull_back(direction))
    for (move, change), weight in zip(memory, reversed(weights), strict=True):
        direction = direction + (weight - change @ direction / (move @ change)) * move
    return direction
