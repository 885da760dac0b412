"""One more batch of rows: stepwise EM (Cappé and Moulines 2009), or under VI streaming variational Bayes."""

from dataclasses import dataclass, replace
from functools import reduce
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
def _absorb(structure: Any, rules: Rules, params: Params, past: Any, blocks: Blocks, job: Any) -> Any:
    n_past, n_batch, steps = job
    whole, batch = _counting(structure, n_past + n_batch), _counting(structure, n_batch)

    def step(_: Any, state: Any) -> Any:
        own = batch.summarise(state[0], sweep_span(batch, rules.label, state[0], blocks, None))[1]
        merged = whole.blend(past, own, n_batch / (n_past + n_batch))
        return *getattr(whole, rules.parameter)(merged, state[0], blocks), own, merged

    return lax.fori_loop(0, steps.astype(int), step, (params, jnp.zeros(()), past, past))


@compiled()
def _blend(structure: Any, old: Any, new: Any, rate: Any) -> Any:
    return structure.blend(old, new, rate)


def _counting(structure: Any, n: Any) -> Any:
    return replace(structure, **dict.fromkeys({"n", "n_labels"} & vars(structure).keys(), n))


def first_memory(solution: Solution, table: Table) -> Memory:
    if not solution.structure.differentiable:
        return Memory(solution.statistics, table.n)
    climber: Any = climber_on(solution.structure, table, solution.hard, Progress(False))
    sums = climber.evaluate(climber.again(solution.params).run.vector).sums
    return Memory(jax.tree.map(lambda leaf: leaf / table.n, sums), table.n)


def updated(
    solution: Solution, past: tuple[Memory, ...], table: Table, forgetting: Forgetting
) -> tuple[Solution, tuple[Memory, ...]]:
    kept, structure = forgetting.kept(past), solution.structure.reading(table)
    n = table.n + sum(own.n for own in kept)
    step = _by_gradient if structure.differentiable else _in_closed_form
    params, statistics, own, merged = step(solution, structure, kept or [past[-1]._replace(n=0.0)], table)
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
    job = np.array([past.n, table.n, steps_for(table.n / (past.n + table.n))])
    params, log_prior, own, merged = to_host(
        _absorb(structure, rules, solution.params, past.summary, structure.blocks(table), job)
    )
    if not np.isfinite(log_prior + merged.shares.sum()):
        raise InputError(
            "this batch leaves a cluster with too few rows to estimate it, or has a row that is "
            "impossible in "
            "every cluster: forget less, or start from a fit by VI or EM(map=True)"
        )
    return params, merged, own, merged


def _by_gradient(solution: Solution, structure: Any, kept: list[Memory], table: Table) -> Any:
    """Fisher scoring on the batch, while the earlier rows' information holds it back (Titterington 1984)."""
    structure = _counting(structure, np.float64(table.n))
    climber: Any = climber_on(structure, table, solution.hard, Progress(False))
    past = add([jax.tree.map(lambda leaf, n=own.n: leaf * n, own.summary) for own in kept])
    n = table.n + sum(own.n for own in kept)
    vector, held = climber.again(solution.params).run.vector, np.zeros(climber.geometry.size)
    for _ in range(steps_for(table.n / n)):
        point = climber.evaluate(vector, prior_share=table.n / n)
        if not np.isfinite(point.value):
            raise InputError("this batch has a row that is impossible in every cluster")
        merged = add([past, point.sums])
        root = climber.geometry.root(merged, pull := point.gradient - held)
        vector = vector + (move := root.apply(root.pull_back(pull)))
        held += climber.geometry.information(past) * move
    params = structure.at(vector)
    with np.errstate(invalid="ignore", divide="ignore"):  # idle slots
        statistics = _counting(structure, n).summarise(params, merged)[1]
    return (
        params,
        statistics,
        *(
            jax.tree.map(lambda leaf, n=count: leaf / n, own)
            for own, count in ((point.sums, table.n), (merged, n))
        ),
    )
