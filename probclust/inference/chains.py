"""Running Markov chains: what Gibbs and NUTS share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from probclust.data.arguments import whole_number
from probclust.data.blocks import Blocks
from probclust.data.scales import glance
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Params
from probclust.inference.base import Draws, Engine, Problem, Solution
from probclust.inference.labels import soft
from probclust.inference.maxima import Maximum
from probclust.inference.recording import Recorder, align, gather
from probclust.inference.rows import score_rows
from probclust.inference.schedules import to_host
from probclust.memory import require_memory
from probclust.models.base import Structure
from probclust.runtime import compiled, parallel_map, pytree

RIVAL_GAP = 5.0
"""Nats. A maximum this close to the best may hold real mass, so a chain starts there."""
_CHAIN_COST = 2e10  # by default a chain is longer than 1000 draws while it takes under a second
_STEP_COST = 1e6
_PROBE_ROWS = 128
_BATCH_CELLS = 2**21


class ChainState(NamedTuple):
    params: Params
    sampler: dict[str, Any]
    """Scalars to record. "lp" is a log density that is higher in a better mode."""
    inner: Any


class Kernel(Protocol):
    """A pytree."""

    @property
    def structure(self) -> Any: ...

    @property
    def passes(self) -> float:
        """Roughly how many a step takes."""

    def step(self, key: Array, state: ChainState, number: Array, blocks: Blocks) -> ChainState: ...


@pytree
class RowProbe:
    """Draws are aligned by the responsibilities that they give a few rows."""

    rows: Blocks

    def __call__(self, structure: Structure, params: Params) -> Array:
        return soft(structure.log_joint(params, self.rows.block(0)))[0]


@compiled(static_argnums=0)
def _run(
    room: int, kernel: Kernel, blocks: Blocks, probe: Any, state: ChainState, key: Array, span: Array
) -> Any:
    """The state after a span of steps, and each one's parameters, scalars and probe responsibilities."""

    def step(number: Array, carry: tuple[ChainState, Any]) -> tuple[ChainState, Any]:
        state, records = carry
        state = kernel.step(jax.random.fold_in(key, number), state, number, blocks)
        record = state.params, state.sampler, probe(kernel.structure, state.params)
        place = (number - span[0]).astype(jnp.uint32)
        return state, jax.tree.map(
            lambda whole, one: lax.dynamic_update_index_in_dim(whole, one, place, 0), records, record
        )

    example = (
        state.params,
        state.sampler,
        jnp.zeros(jax.eval_shape(probe, kernel.structure, state.params).shape),
    )
    records = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (room, *leaf.shape)), example)
    return lax.fori_loop(span[0], span[1], step, (state, records))


def _room(params: Params) -> int:
    return int(np.clip(_BATCH_CELLS // sum(leaf.size for leaf in jax.tree.leaves(params)), 1, 500))


def warm_up_compiler(kernel: Kernel, blocks: Blocks, state: ChainState, problem: Problem) -> None:
    """Compile a chain's program by running no steps, so that this can overlap with the search for starts."""
    probe = RowProbe(problem.table.take(slice(_probe_rows(kernel.structure))).as_block())
    _run(
        _room(state.params), *jax.device_put((kernel, blocks, probe, state, problem.key(0))), np.zeros(2, int)
    )


def _probe_rows(structure: Structure) -> int:
    return max(_PROBE_ROWS, 8 * structure.slots)


@dataclass(frozen=True)
class Sampler(Engine):
    chains: int = 4
    warmup: int = 500
    draws: int | None = None
    keep: Sequence[str] | None = None

    def __post_init__(self) -> None:
        whole_number("chains", self.chains)
        whole_number("warmup", self.warmup, least=0)
        if self.draws is not None:
            whole_number("draws", self.draws, least=4)
        # Whatever is kept, every draw has its log density, and every chain a state.
        total = int(self.chains) * (64 * int(self.draws or 1000) + 2**14)
        require_memory(total, f"{self.chains:,} chains of {self.draws or 1000:,} draws", "ask for fewer")
        if self.keep is not None:
            if not isinstance(self.keep, Iterable):
                raise InputError(f"keep must be a list of parameter names, not {self.keep!r}")
            object.__setattr__(self, "keep", (self.keep,) if isinstance(self.keep, str) else tuple(self.keep))

    def rivals(self, maxima: Iterable[Maximum]) -> list[Maximum]:
        """The maximum at which each chain starts: the best and its close rivals, in turn."""
        close: list[Maximum] = []
        for found in maxima:
            if close and found.score < close[0].score - RIVAL_GAP:
                break
            if len(close := [*close, found]) == self.chains:
                break
        return [close[chain % len(close)] for chain in range(self.chains)]

    def draw(
        self,
        structure: Any,
        kernel: Kernel,
        blocks: Any,
        states: Sequence[ChainState],
        mode: Params,
        probe: Any,
        pivot: np.ndarray,
        pass_cost: float,
        problem: Problem,
    ) -> tuple[Draws, Sequence[ChainState]]:
        """A chain from each state, and where it ended. What `probe` sees of a draw is aligned to `pivot`."""
        k, roles, cost = int(structure.k), structure.roles, kernel.passes * pass_cost
        arguments = jax.device_put((kernel, blocks, probe))
        length = self.draws or 1000 * int(
            np.clip(_CHAIN_COST / 1000 / (cost + _STEP_COST * kernel.passes), 1, 5)
        )
        room = _room(mode)

        def run_chain(chain: int) -> tuple[Recorder, ChainState]:
            recorder = Recorder(structure, mode, self.chains * length, self.keep)
            state, key = jax.device_put((states[chain], problem.key(chain + 1)))
            loop, done = problem.journal and problem.journal.loop(state, key, self.warmup, length), 0
            if loop and (saved := loop.resumed((state, 0, recorder.snapshot(state.sampler)))):
                state, done = jax.device_put(saved[0]), saved[1]
                recorder.restore(saved[2])
            for steps in (range(done, self.warmup), range(max(done, self.warmup), self.warmup + length)):
                for span in problem.progress.spans(steps, cost, room):
                    state, records = jax.block_until_ready(_run(room, *arguments, state, key, span))
                    if span[0] >= self.warmup:
                        (params, sampler, seen), count = to_host(records), int(span[1] - span[0])
                        seen = np.nan_to_num(seen[:count, :k, : pivot.shape[1]])
                        orders = align(seen, pivot, roles)
                        recorder.add(params, count, sampler, orders)
                        recorder.responsibilities = recorder.responsibilities + seen[
                            np.arange(count)[:, None], orders
                        ].sum(axis=0)
                    if loop and loop.due():
                        loop.save((state, int(span[1]), recorder.snapshot(state.sampler)))
            return recorder, state

        recorders, ends = zip(*parallel_map(run_chain, range(self.chains)), strict=True)
        draws = gather(recorders, score="lp")
        if not np.isfinite(draws.sampler["lp"]).all():
            raise InputError(
                "a chain reached parameters at which the density is not finite: give a tighter prior"
            )
        return draws, ends

    def run(
        self, kernel: Kernel, blocks: Blocks, states: Sequence[ChainState], best: Maximum, problem: Problem
    ) -> Solution:
        """Run a chain from each state, and align all draws to the `best` maximum."""
        structure, mode = kernel.structure, best.attempt.run.params
        k = int(structure.k)
        probe, pivot = probe_of(best.climber.structure, mode, problem.table)
        pivot = np.pad(pivot, [(0, k - len(pivot)), (0, 0)])
        cost = structure.row_cost() * float(blocks.n_rows)
        draws, _ = self.draw(
            structure, kernel, blocks, states, mode, RowProbe(probe.as_block()), pivot, cost, problem
        )
        estimates = {name: means[draws.trusted].mean(axis=0) for name, means in draws.means.items()}
        return Solution(
            structure,
            mode,
            np.pad(estimates["weights"], (0, structure.slots - k)),
            draws.sampler["lp"][draws.trusted].mean(axis=0),
            converged=bool(draws.trusted.all()),
            estimator=type(self).__name__,
            starts=self.chains,
            starts_at_best=int(draws.trusted.sum()),
            posterior=draws,
            estimates=estimates,
            averaged=True,
        )


def probe_of(structure: Structure, mode: Params, table: Table) -> tuple[Table, np.ndarray]:
    """A few rows from every cluster, and their responsibilities at the mode as k x rows."""
    seen = table.take(glance(table), room=min(table.capacity, 4096))
    labels, responsibilities = score_rows(structure, mode, seen, "labels", "responsibilities")
    order = np.random.default_rng(0).permutation(seen.n_rows)
    order = order[np.argsort(labels[order], kind="stable")]
    turn = np.arange(len(order)) - np.searchsorted(
        labels[order], labels[order]
    )  # each cluster gives a row in turn
    rows = order[np.argsort(turn, kind="stable")[: _probe_rows(structure)]]
    return seen.take(rows), responsibilities[rows].T
