"""One more batch of rows: stepwise EM (Cappé and Moulines 2009), or under VI streaming variational Bayes."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from probclust.data.arguments import positive, whole_number
from probclust.data.blocks import Blocks
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Params
from probclust.inference.ascent import Rules
from probclust.inference.base import Solution
from probclust.inference.labels import hard, soft
from probclust.inference.maxima import climber_on
from probclust.inference.progress import Progress
from probclust.inference.schedules import add, sweep_span, to_host
from probclust.inference.vi import ConjugatePosterior
from probclust.models.kmeans import Centres
from probclust.runtime import compiled

_MOST_STEPS = 20
_KEPT_SHARE = 0.1  # of the rows that make a stable estimate: about the fewest that make one at all
_TOO_FEW = (
    "this batch leaves a cluster with too few rows to estimate it, or has a row that is impossible in "
    "every cluster: forget less, or start from a fit by VI or EM(map=True)"
)


class Memory(NamedTuple):
    """What some earlier rows said, and how many observations they still count for."""

    summary: Any
    n: float


@dataclass(frozen=True)
class Forgetting:
    factor: float = 1.0
    window: int | None = None

    def __post_init__(self) -> None:
        if positive("forgetting", self.factor) > 1:
            raise InputError(f"forgetting must be at most 1, not {self.factor!r}")
        if self.window is not None:
            whole_number("window", self.window)

    def kept(self, past: tuple[Memory, ...]) -> list[Memory]:
        """When one more batch arrives."""
        recent = past if self.window is None else past[max(len(past) + 1 - self.window, 0) :]
        return [own._replace(n=own.n * self.factor) for own in recent]


def steps_for(share: float) -> int:
    """The more a batch weighs, the more its labels must follow the parameters that it moves."""
    return int(min(1 + 2 * _MOST_STEPS * share**2, _MOST_STEPS))


@compiled(static_argnums=1)
def _absorb(
    structure: Any, rules: Rules, params: Params, past: Any, last: Any, blocks: Blocks, job: Any
) -> Any:
    """A cluster that would be left with under its `least` rows makes them up from its `last` statistics."""
    n_past, n_batch, steps, least = job
    n, batch = n_past + n_batch, _counting(structure, n_batch)

    def step(_: Any, state: Any) -> Any:
        own = batch.summarise(state[0], sweep_span(batch, rules.label, state[0], blocks, None))[1]
        merged = structure.blend(past, own, n_batch / n)
        lacking = jnp.maximum(least - n * merged.shares, 0)
        total = n + lacking.sum()
        held = last._replace(shares=lacking / jnp.where(lacking.any(), lacking.sum(), 1))
        merged = structure.blend(merged, held, lacking.sum() / total)
        stepped = getattr(_counting(structure, total), rules.parameter)(merged, state[0], blocks)
        return *stepped, own, merged, total

    return lax.fori_loop(0, steps, step, (params, jnp.zeros(()), past, past, n))


@compiled()
def _blend(structure: Any, old: Any, new: Any, rate: Any) -> Any:
    return structure.blend(old, new, rate)


def _counting(structure: Any, n: Any) -> Any:
    return replace(structure, **dict.fromkeys({"n", "n_labels"} & vars(structure).keys(), n))


def remembered_sizes(solution: Solution) -> np.ndarray:
    structure: Any = solution.structure
    return solution.shares / solution.shares.sum() * structure.n


def first_memory(solution: Solution, table: Table) -> Memory:
    if not solution.structure.differentiable:
        return Memory(solution.statistics, table.n)
    climber: Any = climber_on(solution.structure, table, solution.hard, Progress(False))
    sums = climber.evaluate(climber.again(solution.params).run.vector).sums
    return Memory(_times(sums, 1 / table.n), table.n)


def updated(
    solution: Solution, past: tuple[Memory, ...], table: Table, forgetting: Forgetting
) -> tuple[Solution, tuple[Memory, ...]]:
    kept, structure = forgetting.kept(past), solution.structure.reading(table)
    step: Any = partial(_by_gradient, before=past) if structure.differentiable else _in_closed_form
    params, statistics, own, merged, n = step(solution, structure, kept or [past[-1]._replace(n=0.0)], table)
    changes: dict[str, Any] = {
        "estimates": {},
        "labels": None,
        "elbo": None,
        "starts": 1,
        "starts_at_best": 1,
    }
    structure = _counting(solution.structure, np.float64(n))
    if solution.posterior is not None:
        changes["posterior"] = ConjugatePosterior(structure, statistics, params, seed=0)
        changes |= {"estimates": changes["posterior"].mean_weights(), "averaged": False}
    elif getattr(structure, "membership", None):
        changes["estimates"] = {"weights": statistics.shares[: structure.k]}
    solution = replace(
        solution,
        structure=structure,
        params=params,
        shares=statistics.shares,
        statistics=statistics,
        **changes,
    )
    return solution, (Memory(merged, n),) if forgetting.window is None else (*kept, Memory(own, table.n))


def _in_closed_form(solution: Solution, structure: Any, kept: list[Memory], table: Table) -> Any:
    def merge(old: Memory, new: Memory) -> Memory:
        return Memory(
            _blend(structure, old.summary, new.summary, np.float64(new.n / (old.n + new.n))), old.n + new.n
        )

    rules = Rules(hard if solution.hard else soft, "maximise" if solution.posterior is None else "expect")
    past = reduce(merge, kept)
    if isinstance(structure, Centres):
        structure = replace(structure, least_size=table.weights.min() / 2)
    last = solution.statistics
    least = _least(remembered_sizes(solution), structure)
    job = np.float64(past.n), np.float64(table.n), steps_for(table.n / (past.n + table.n)), least
    params, log_prior, own, merged, n = to_host(
        _absorb(structure, rules, solution.params, past.summary, last, structure.blocks(table), job)
    )
    if not np.isfinite(log_prior + merged.shares.sum()):
        raise InputError(_TOO_FEW)
    return params, merged, own, merged, float(n)


def _by_gradient(
    solution: Solution, structure: Any, kept: list[Memory], table: Table, before: tuple[Memory, ...]
) -> Any:
    """Fisher scoring on the batch, while the earlier rows' information holds it back (Titterington 1984)."""
    structure = _counting(structure, np.float64(table.n))
    climber: Any = climber_on(structure, table, solution.hard, Progress(False))
    past, last = (add([_times(own.summary, own.n) for own in memories]) for memories in (kept, before))
    n = table.n + sum(own.n for own in kept)
    vector, held = climber.again(solution.params).run.vector, np.zeros(climber.geometry.size)
    for step in range(steps_for(table.n / n)):
        point = climber.evaluate(vector, prior_share=table.n / n)
        if not np.isfinite(point.value):
            raise InputError(_TOO_FEW if step else "this batch has a row that is impossible in every cluster")
        lacking = np.maximum(_least(last.sizes, structure) - past.sizes - point.sums.sizes, 0)
        part = lacking / np.where(lacking > 0, last.sizes, 1)
        made_up = jax.tree.map(lambda leaf, part=part: (leaf.T * part).T if np.ndim(leaf) else 0 * leaf, last)
        merged = add([past, own := add([point.sums, made_up])])
        root = climber.geometry.root(merged, pull := point.gradient - held)
        vector = vector + (move := root.apply(root.pull_back(pull)))
        held += climber.geometry.information(add([past, made_up])) * move
    params, n = structure.at(vector), n + lacking.sum()
    with np.errstate(invalid="ignore", divide="ignore"):  # idle slots
        statistics = _counting(structure, n).summarise(params, merged)[1]
    return params, statistics, _times(own, 1 / table.n), _times(merged, 1 / n), n


def _least(sizes: np.ndarray, structure: Any) -> np.ndarray:
    """No cluster is forgotten altogether, or it could not be estimated, nor take its rows if they return."""
    return np.minimum(sizes, _KEPT_SHARE * structure.rows_needed())


def _times(sums: Any, factor: float) -> Any:
    return jax.tree.map(lambda leaf: leaf * factor, sums)
