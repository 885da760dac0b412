"""Where the passes of a run happen: many inside one compiled call, or each split over the cores.

Either way Python regains control several times a second, which lets it draw progress and honour Ctrl-C.
How work is cut up depends on its size alone, so the number of threads never changes a result.
"""

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from probclust import runtime
from probclust.checkpoints import Journal
from probclust.data.blocks import Blocks, Span
from probclust.families.base import Params, Sums
from probclust.inference.ascent import Limits, Rules, Run, absorb, propose
from probclust.inference.progress import CALL_COST, Progress
from probclust.models.base import LabelRule, Structure
from probclust.runtime import CORES, compiled, parallel_map

_SHARD_COST = 2e9
_THREAD_COST = 1e7
_LANES = 10
_STEPS_PER_CALL = 256


@dataclass(frozen=True, eq=False)
class Attempt:
    """A run on the host, with where it started and the objective after each iteration."""

    run: Any
    """It has `params`, `gauges` and `statistics`."""
    given: np.ndarray | None = None
    """Padded labels or responsibilities for the first pass."""
    history: tuple[np.ndarray, ...] = ()
    labels: np.ndarray | None = None
    """Each row's cluster, if the schedule keeps track of it; -1 where in doubt."""
    own: Any = None
    """Fields of `Blocks` that this run has in place of the table's, such as a bootstrap's weights."""

    @property
    def objective(self) -> float:
        return float(self.run.gauges.objective)


def sweep_span(
    structure: Structure, rule: LabelRule, params: Params, blocks: Blocks, span: Span | None
) -> Sums:
    return structure.sweep(params, rule, lambda function: blocks.total(function, span), blocks.values.dtype)


def pass_cost(structure: Structure, blocks: Blocks) -> float:
    return structure.row_cost() * float(blocks.n_rows)


@compiled(static_argnums=1)
def _climb_lanes(
    structure: Structure, rules: Rules, blocks: Blocks, runs: Run, own: Any, limits: Limits, steps: Any
) -> tuple[Run, Any]:
    def climb(lane: tuple[Run, Any, Any]) -> tuple[Run, Any]:
        run, own, steps = lane
        rows, given = replace(blocks, **own), own["given"]
        free = -1 if given.ndim == 1 else 0

        def iterate(state: tuple[Run, Any, Any]) -> tuple[Run, Any, Any]:
            run, history, step = state
            params, log_prior = propose(structure, rules, run, rows)
            imposed = replace(rows, given=jnp.where(run.gauges.iteration < 0, given, free))
            run = absorb(
                structure,
                run,
                params,
                log_prior,
                sweep_span(structure, rules.label, params, imposed, None),
                limits,
            )
            return run, lax.dynamic_update_index_in_dim(history, run.scalars[0], step, 0), step + 1

        start = run, jnp.full(_STEPS_PER_CALL, -np.inf), jnp.uint32(0)
        return lax.while_loop(lambda state: state[0].going(limits) & (state[2] < steps), iterate, start)[:2]

    # Under vmap all wait for the slowest, which only pays where they would not fill the device alone.
    return lax.map(climb, (runs, own, steps)) if runtime.on_cpu() else jax.vmap(climb)((runs, own, steps))


def climb_together(
    structure: Structure,
    rules: Rules,
    blocks: Blocks,
    attempts: Sequence[Attempt],
    limits: Limits,
    progress: Progress,
) -> list[Attempt]:
    """Advance several runs on small data, a batch of them in each compiled call."""
    cost = pass_cost(structure, blocks)
    from_labels = attempts[0].given is None or attempts[0].given.ndim == 1
    cheap = structure.row_cost() * len(blocks.values) < CALL_COST / (100 if runtime.on_cpu() else 1)
    lanes = _LANES if from_labels and cheap else 1
    unlabelled = np.zeros(len(blocks.values), np.int32)

    def climb(batch: list[Attempt]) -> list[Attempt]:
        filled = batch + batch[:1] * (lanes - len(batch))
        runs = jax.tree.map(lambda *leaves: np.array(leaves), *(attempt.run for attempt in filled))
        fields = [
            {"given": unlabelled if one.given is None else one.given, **(one.own or {})} for one in filled
        ]
        own = jax.tree.map(lambda *leaves: np.array(leaves), *fields)
        going, histories = np.arange(lanes) < len(batch), []
        while going.any():
            steps = going * np.clip(CALL_COST / cost / going.sum(), 1, _STEPS_PER_CALL)
            runs, history = to_host(
                _climb_lanes(structure, rules, blocks, runs, own, limits, steps.astype(np.uint32))
            )
            histories.append(history)
            going &= runs._replace(scalars=runs.scalars.T).going(limits)
            progress.advance(int(np.isfinite(history).sum()))
        history = np.concatenate(histories, axis=1)
        leaves, layout = jax.tree.flatten(runs)
        return [
            Attempt(
                jax.tree.unflatten(layout, [leaf[lane] for leaf in leaves]),
                attempt.given,
                (*attempt.history, history[lane][np.isfinite(history[lane])]),
                own=attempt.own,
            )
            for lane, attempt in enumerate(batch)
        ]

    # Runs are independent, so their grouping may follow the cores.
    share = CORES if cost > _THREAD_COST / 10 and runtime.on_cpu() else 1
    size = min(lanes, -(-len(attempts) // share))
    batches = [list(attempts[start : start + size]) for start in range(0, len(attempts), size)]
    return [attempt for batch in parallel_map(climb, batches) for attempt in batch]


def to_host(arrays: Any) -> Any:
    return jax.tree.map(np.asarray, arrays)


def worth_sharding(structure: Structure, blocks: Blocks) -> bool:
    return bool(blocks.count > 1 and pass_cost(structure, blocks) > 2 * _THREAD_COST)


def shards(structure: Structure, blocks: Blocks, economy: float = 1) -> list[Span]:
    """A fixed partition of the blocks: a power of two of spans, so that they share out evenly.

    A pass that skips most of its work states its `economy`.
    """
    cost = structure.row_cost() * len(blocks.values) / economy
    wanted = 2 ** np.ceil(np.log2(max(cost / _SHARD_COST, 2))) if runtime.on_cpu() else 1
    ends = np.linspace(0, blocks.count, int(min(wanted, blocks.count)) + 1).astype(np.int64)
    return list(itertools.pairwise(ends))


def add(parts: Sequence[Sums]) -> Sums:
    return jax.tree.map(lambda *terms: functools.reduce(operator.add, terms), *parts)


class Sweeper(Protocol):
    def __call__(self, params: Params, given: np.ndarray | None) -> Sums:
        """One pass over all rows."""

    def labels(self) -> np.ndarray | None: ...


sweep_shard = compiled(static_argnums=1)(sweep_span)


@compiled(static_argnums=1)
def _advance(
    structure: Structure,
    rules: Rules,
    run: Run,
    blocks: Blocks,
    proposal: tuple[Params, Any],
    sums: Sums,
    limits: Limits,
) -> tuple[Run, tuple[Params, Any]]:
    run = absorb(structure, run, *proposal, sums, limits)
    return run, propose(structure, rules, run, blocks)


_propose = compiled(static_argnums=1)(propose)


class ShardedSweeper:
    def __init__(self, structure: Structure, rule: LabelRule, blocks: Blocks):
        spans = [np.array(span) for span in shards(structure, blocks)]
        self._structure, self._blocks, self._spans = jax.device_put((structure, blocks, spans))
        self._rule = rule

    def __call__(self, params: Params, given: np.ndarray | None) -> Sums:
        blocks = self._blocks if given is None else replace(self._blocks, given=jax.device_put(given))
        return add(
            parallel_map(
                lambda span: to_host(sweep_shard(self._structure, self._rule, params, blocks, span)),
                self._spans,
            )
        )

    def labels(self) -> None:
        return None


def climb_sharded(
    structure: Structure,
    rules: Rules,
    sweeper: Sweeper,
    blocks: Blocks,
    attempt: Attempt,
    limits: Limits,
    progress: Progress,
    journal: Journal | None,
) -> Attempt:
    """Advance one run on large data, with Python between the passes."""
    on_host, history = attempt.run, list[float]()
    loop = journal and journal.loop(structure, attempt.run, attempt.given, limits)
    structure, blocks, run, device_limits = jax.device_put((structure, blocks, attempt.run, limits))
    starting = on_host.gauges.iteration < 0
    proposal = (run.params, np.float64(0)) if starting else _propose(structure, rules, run, blocks)
    if loop and (saved := loop.resumed((on_host, proposal, np.zeros(0)))):
        on_host, proposal, history = saved[0], saved[1], saved[2].tolist()
    run, proposal = jax.device_put((on_host, proposal))
    while on_host.going(limits):
        sums = sweeper(proposal[0], attempt.given if on_host.gauges.iteration < 0 else None)
        run, proposal = _advance(structure, rules, run, blocks, proposal, sums, device_limits)
        on_host = on_host._replace(scalars=to_host(run.scalars))
        history.append(on_host.scalars[0])
        if loop and loop.due():
            loop.save((run, proposal, np.array(history)))
        progress.advance()
    objectives = np.array(history)
    return Attempt(
        to_host(run), attempt.given, (*attempt.history, objectives[np.isfinite(objectives)]), sweeper.labels()
    )
