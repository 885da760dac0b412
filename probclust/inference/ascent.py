"""One run of EM as a state machine that takes one pass for each step.

It is accelerated by Anderson's method (Walker and Ni 2011) on the statistics, not the parameters: the
parameter step then enforces every constraint, whatever the family. A jump that does not raise the objective
is dropped, so the objective never falls.
"""

import enum
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from probclust.data.blocks import Blocks
from probclust.families.base import Params, Statistics, Sums
from probclust.families.gaussian.matrices import factorise
from probclust.models.base import LabelRule, Structure

_DEPTH = 5
_MEMORY_CELLS = 2**21
_CALM_STEPS = 3


class Status(enum.IntEnum):
    RUNNING = 0
    CONVERGED = 1
    DEGENERATE = 2


class Rules(NamedTuple):
    label: LabelRule
    parameter: Literal["maximise", "expect"]
    """The structure's method that makes parameters of statistics."""


class Limits(NamedTuple):
    tolerance: Any
    """The gain still to come, in nats over all rows, at which to stop. 0 means never."""
    max_iter: Any
    jump_below: Any
    """Steps are plain until one gains less than this, in nats over all rows."""

    @staticmethod
    def of(tolerance: float, max_iter: int, jump_below: float) -> "Limits":
        return Limits(np.float64(tolerance), np.float64(max_iter), np.float64(jump_below))


class Gauges(NamedTuple):
    """A run's scalars. They travel as one array, which XLA updates in one step."""

    objective: Any = -np.inf
    iteration: Any = -1
    """-1 until the pass over the given labels is done."""
    status: Any = Status.RUNNING
    jumped: Any = 0
    """Whether the point to try next is a jump."""
    boldness: Any = 1
    """The share of Anderson's jump to take."""
    promise: Any = 0
    """The move to the point to try next, times the plain step. What a move gains is in proportion."""
    calm_steps: Any = 0


class Run(NamedTuple):
    params: Params
    """The best so far."""
    points: Float[Array, "3 size"]
    """Flat statistics: those of `params`, those to try next, and the plain step that led to the first."""
    memory: Float[Array, "2 depth size"]
    """How the first and third of `points` changed in the latest steps."""
    scalars: Float[Array, " gauges"]

    @property
    def gauges(self) -> Gauges:
        return Gauges(*self.scalars)

    def going(self, limits: Limits) -> Any:
        gauges = self.gauges
        return (gauges.status == Status.RUNNING) & (gauges.iteration < limits.max_iter)

    def statistics(self, structure: Structure) -> Statistics:
        return _unflatten(structure, self.points[0])


def begin(structure: Structure, after: tuple[Params, Statistics] | None = None) -> Run:
    """A run whose first pass takes given labels, or that starts from the statistics of another."""
    params, statistics = after or structure.blank()
    point = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(statistics)])
    depth = 0 if structure.always_hard else np.clip(_MEMORY_CELLS // len(point), 1, _DEPTH)
    memory: Any = np.zeros((2, depth, len(point)))
    scalars: Any = np.array(Gauges(iteration=-1 if after is None else 0), float)
    points: Any = np.stack([point, point, np.zeros_like(point)])
    return Run(params, points, memory, scalars)


def _unflatten(structure: Structure, point: Any) -> Statistics:
    leaves, layout = jax.tree.flatten(structure.blank()[1])
    ends = np.cumsum([leaf.size for leaf in leaves])
    parts = [point[end - leaf.size : end].reshape(leaf.shape) for leaf, end in zip(leaves, ends, strict=True)]
    return jax.tree.unflatten(layout, parts)


def propose(structure: Structure, rules: Rules, run: Run, blocks: Blocks) -> tuple[Params, Any]:
    """The parameters for the next pass, and their log prior."""
    return getattr(structure, rules.parameter)(_unflatten(structure, run.points[1]), run.params, blocks)


def absorb(structure: Structure, run: Run, params: Params, log_prior: Any, sums: Sums, limits: Limits) -> Run:
    """Take in the sums of a pass at the proposed `params`."""
    old = run.gauges
    objective, statistics = structure.summarise(params, sums)
    starting, jumped = old.iteration < 0, old.jumped > 0
    objective = jnp.where(starting, -np.inf, objective + log_prior)
    valid = starting | jnp.isfinite(objective)
    # Rounding must not decide, or two ways of writing the same data would take different paths.
    accepted = valid & (~jumped | (objective >= old.objective - 1e-14 * jnp.abs(old.objective)))
    # A Newton step can overshoot. It is then halved, until the objective does not fall.
    fell = ~(objective >= old.objective - 1e-12 * jnp.abs(old.objective)) & jnp.isfinite(
        old.objective + log_prior
    )
    overshot = fell & ~jumped & (not structure.monotone)
    accepted &= ~overshot
    gain = objective - old.objective

    standing, tried, last_step = run.points
    reached = jnp.where(accepted, ravel_pytree(statistics)[0], standing)
    step = jnp.where(accepted, reached - tried, last_step)
    boldness = jnp.where(jumped, jnp.clip(old.boldness * jnp.where(accepted, 2, 0.25), 1e-3, 1), old.boldness)

    def accelerate() -> tuple[Array, Array]:
        memory = jnp.concatenate(
            [jnp.stack([reached - standing, step - last_step])[:, None], run.memory], axis=1
        )
        return memory[:, :-1], _anderson(memory[0, :-1], memory[1, :-1], step)

    def stay() -> tuple[Array, Array]:
        return run.memory, jnp.zeros_like(step)

    learning = accepted & jnp.isfinite(gain) & (limits.jump_below > 0)
    memory, jump = stay() if structure.always_hard else lax.cond(learning, accelerate, stay)
    jumping = learning & (gain < limits.jump_below)
    plain, ahead = jnp.vdot(step, step), jnp.vdot(jump, step)
    # Near a saddle the fixed point that Anderson's method aims at lies behind. EM is leaving it, so go on.
    length = jnp.where(jumping, boldness * jnp.sign(ahead), 0)

    # The last move gained in proportion to its promise, so the whole jump should gain this.
    to_come = gain * (plain + jnp.abs(ahead)) / (old.promise + 1e-300)
    calm = (gain <= limits.tolerance) & (to_come <= 0.1 * limits.tolerance)
    calm_steps = jnp.where(accepted, calm * (old.calm_steps + 1), old.calm_steps)
    at_rest = accepted & ~starting & (~jumped & (gain <= 1e-4 * limits.tolerance) | (plain == 0))
    retreat = (tried - standing + last_step) / 2
    at_rest |= overshot & (jnp.vdot(retreat, retreat) <= 1e-10 * plain)
    converged = (limits.tolerance > 0) & ((calm_steps >= _CALM_STEPS) | at_rest)
    new = Gauges(
        objective=jnp.where(accepted, objective, old.objective),
        iteration=old.iteration + 1,
        status=jnp.where(valid | jumped | overshot, converged * Status.CONVERGED, Status.DEGENERATE),
        jumped=jumping,
        boldness=boldness,
        promise=plain + length * ahead,
        calm_steps=calm_steps,
    )
    return Run(
        jax.tree.map(lambda new, old: jnp.where(accepted, new, old), params, run.params),
        jnp.stack(
            [
                reached,
                jnp.where(jumping, reached + length * jump, jnp.where(overshot, tried - retreat, reached)),
                step,
            ]
        ),
        memory,
        jnp.stack([jnp.asarray(gauge, jnp.float64) for gauge in new]),
    )


def _anderson(moves: Array, step_changes: Array, step: Array) -> Array:
    """The jump from the latest point to the mix of recent points whose plain step would be shortest."""
    gram = step_changes @ step_changes.T
    whitener = factorise((gram + np.eye(len(gram)) * (1e-8 * gram + 1e-200))[None])[0][0]
    return -(((step_changes @ step) @ whitener.T) @ whitener) @ moves
