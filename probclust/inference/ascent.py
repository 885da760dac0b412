"""One run of EM as a state machine that takes one pass for each step.

It is accelerated by SQUAREM (Varadhan and Roland 2008) on the statistics, not the parameters: the parameter
step then enforces every constraint, whatever the family. A jump that does not raise the objective is dropped.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from probclust.data.blocks import Blocks
from probclust.families.base import Params, Statistics, Sums
from probclust.models.base import Structure


class Status(enum.IntEnum):
    RUNNING = 0
    CONVERGED = 1
    DEGENERATE = 2


class Limits(NamedTuple):
    tolerance: Any
    """The gain still to come, in nats over all rows, at which to stop. 0 means never."""
    max_iter: Any
    stride: Any
    """The most that a jump may hope to gain, in nats over all rows. 0 means plain steps only."""

    @staticmethod
    def of(tolerance: float, max_iter: int, stride: float) -> "Limits":
        return Limits(np.float64(tolerance), np.float64(max_iter), np.float64(stride))


class Gauges(NamedTuple):
    """A run's scalars. They travel as one array, which XLA updates in one step."""

    objective: Any = -np.inf
    iteration: Any = -1
    """-1 until the pass over the given labels is done."""
    status: Any = Status.RUNNING
    phase: Any = 0
    """0 and 1 are plain steps; 2 tries a jump."""
    reach: Any = 1
    """The longest jump allowed, in plain steps."""
    slowness: Any = 1
    """About 1 / (1 - rate of convergence), the largest of late."""
    cycle_start: Any = -np.inf
    calm_cycles: Any = 0


class Run(NamedTuple):
    params: Params
    """The best so far."""
    points: Float[Array, "3 size"]
    """Flat statistics: those of `params`, those to try next, and those at which the cycle began."""
    scalars: Float[Array, " gauges"]

    @property
    def gauges(self) -> Gauges:
        return Gauges(*self.scalars)

    def going(self, limits: Limits) -> Any:
        gauges = self.gauges
        return (gauges.status == Status.RUNNING) & (gauges.iteration < limits.max_iter)

    def statistics(self, structure: Structure) -> Statistics:
        return _unflatten(structure, self.points[0])


def begin(structure: Structure, after: Run | None = None) -> Run:
    """A run whose first pass takes given labels or, `after` another run, starts from its statistics."""
    if after is not None:
        return Run(after.params, after.points[np.zeros(3, int)], _scalars(Gauges(iteration=0)))
    params, statistics = structure.blank()
    point = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(statistics)])
    return Run(params, np.stack([point] * 3), _scalars(Gauges()))  # type: ignore[arg-type]


def resume(run: Run) -> Run:
    """A run that had converged, ready to go on to a tighter tolerance."""
    return run._replace(scalars=_scalars(run.gauges._replace(status=Status.RUNNING, calm_cycles=0)))


def _scalars(gauges: Gauges) -> Any:
    return np.array(gauges, np.float64)


def _unflatten(structure: Structure, point: Any) -> Statistics:
    leaves, layout = jax.tree.flatten(structure.blank()[1])
    ends = np.cumsum([leaf.size for leaf in leaves])
    parts = [point[end - leaf.size : end].reshape(leaf.shape) for leaf, end in zip(leaves, ends, strict=True)]
    return jax.tree.unflatten(layout, parts)


def propose(structure: Structure, run: Run, blocks: Blocks) -> tuple[Params, Any]:
    """The parameters for the next pass, and their log prior."""
    return structure.maximise(_unflatten(structure, run.points[1]), run.params, blocks)


def absorb(structure: Structure, run: Run, params: Params, log_prior: Any, sums: Sums, limits: Limits) -> Run:
    """Take in the sums of a pass at the proposed `params`."""
    old = run.gauges
    objective, statistics = structure.summarise(params, sums)
    starting, jumped = old.iteration < 0, old.phase == 2
    objective = jnp.where(starting, -np.inf, objective + log_prior)
    valid = starting | jnp.isfinite(objective)
    accepted = valid & (~jumped | (objective >= old.objective))
    gain = objective - old.objective
    objective = jnp.where(accepted, objective, old.objective)

    standing, tried, anchor = run.points
    standing = jnp.where(accepted, ravel_pytree(statistics)[0], standing)
    step, bend = tried - anchor, standing - 2 * tried + anchor
    ratio = jnp.sqrt((step**2).sum() / ((bend**2).sum() + 1e-300))
    measuring = old.phase == 1
    length = jnp.minimum(jnp.minimum(ratio, old.reach), limits.stride / (2 * jnp.abs(gain) + 1e-300))
    jumping = measuring & (length > 1)
    following = jnp.where(jumping, anchor + 2 * length * step + length**2 * bend, standing)

    # What is still to come is the sum of a geometric series of gains, at the slowest rate seen of late:
    # just after a jump, fast directions hide the slow ones.
    slowness = jnp.where(measuring, jnp.maximum(jnp.minimum(ratio, 1e6), 0.9 * old.slowness), old.slowness)
    to_come = jnp.maximum(gain * slowness, objective - old.cycle_start)
    calm_cycles = jnp.where(measuring, (to_come <= limits.tolerance) * (old.calm_cycles + 1), old.calm_cycles)
    at_rest = ~jumped & (gain <= 1e-5 * limits.tolerance)
    converged = (limits.tolerance > 0) & ((calm_cycles >= 2) | at_rest)
    new = Gauges(
        objective=objective,
        iteration=old.iteration + 1,
        status=jnp.where(valid | jumped, converged * Status.CONVERGED, Status.DEGENERATE),
        phase=jnp.where(jumping, 2, ~starting & (old.phase == 0)),
        reach=jnp.where(
            accepted,
            old.reach * jnp.where(measuring & (length >= old.reach), 4, 1),
            jnp.maximum(old.reach / 16, 1),
        ),
        slowness=slowness,
        cycle_start=jnp.where(measuring, objective, old.cycle_start),
        calm_cycles=calm_cycles,
    )
    return Run(
        jax.tree.map(lambda new, old: jnp.where(accepted, new, old), params, run.params),
        jnp.stack([standing, following, tried]),
        jnp.stack([jnp.asarray(gauge, jnp.float64) for gauge in new]),
    )
