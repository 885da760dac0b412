"""Fuzzy c-means (Bezdek 1981)."""

from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from probclust.classical.fit import GradedFit, fact
from probclust.classical.method import Found, Method, best_of
from probclust.data.arguments import non_negative, whole_number
from probclust.data.blocks import Block, Blocks
from probclust.data.scales import average, column_means, require_distinct_rows
from probclust.data.table import Table, chunks
from probclust.errors import InputError
from probclust.families.special import namespace
from probclust.geometry.coreset import coreset
from probclust.geometry.seeding import cluster_means, kmeans_plus_plus
from probclust.inference.base import Problem
from probclust.inference.progress import CALL_COST, Progress
from probclust.inference.schedules import add, to_host
from probclust.results.specs import saveable
from probclust.runtime import compiled, parallel_map, quiet_product, stored

Centres = Float[np.ndarray, "k d"]

_FUZZINESSES = 2.0, 1.5, 1.25, 1.1, 1.05
_SEARCH_ROWS = 512
_SEARCH_TOLERANCE = 1e-3
_COINCIDING = 0.05  # of the distance from the rows to their centres
_STEPS_PER_CALL = 256


class FuzzyFit(GradedFit):
    objective = fact("objective", "The sum of squared distances, weighted by memberships to the fuzziness.")
    fuzziness = fact("fuzziness", "As given, or as chosen.")

    @property
    def partition_coefficient(self) -> float:
        """The mean sum of squared memberships, from 1/k if all are equal to 1 if all are 0 or 1."""
        return float(np.average((self._solution.memberships**2).sum(axis=1), weights=self._table.weights))  # type: ignore[operator]

    def _memberships_of(self, table: Table) -> np.ndarray:
        return _memberships(table, self.params["centre"], self.fuzziness)

    def _remarks(self) -> list[str]:
        scores = f"objective {self.objective:.7g}, partition coefficient {self.partition_coefficient:.3f}"
        return [f"fuzziness {self.fuzziness:g}, {scores}"]


class Run(NamedTuple):
    centres: Centres
    history: np.ndarray
    converged: bool

    @property
    def loss(self) -> float:
        return float(self.history[-1])


@saveable
@dataclass(frozen=True, repr=False)
class FuzzyCMeans(Method):
    """k-means in which each row belongs to each cluster by a degree.

    Args:
        fuzziness: above 1, which is k-means. By default 2, or less if centres coincide at 2, as they do with
            many columns.
        tol: stop when no centre moves by this share of the data's spread. 0 runs exactly `max_iter`
            iterations.
    """

    k: int = field()
    fuzziness: float | None = None
    _: KW_ONLY
    restarts: int = 6
    tol: float = 1e-6
    max_iter: int = 1000

    fit_type = FuzzyFit
    takes_init = True

    def __post_init__(self) -> None:
        for name in ("k", "restarts", "max_iter"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))
        non_negative("tol", self.tol)
        if self.fuzziness is not None and non_negative("fuzziness", self.fuzziness) <= 1:
            raise InputError(f"fuzziness must be above 1, not {self.fuzziness!r}")

    def solve(self, problem: Problem) -> Found:
        table, rng = problem.table, np.random.default_rng(problem.seed)
        require_distinct_rows(table, self.k)
        size = max(_SEARCH_ROWS, 50 * self.k)
        sample = coreset(table, size, rng) if table.n_rows > 2 * size else table
        starts, mean = self._starts(problem, sample, rng), column_means(table)
        spread = float(np.sqrt(average(sample, lambda x: (x - mean) ** 2).sum())) or 1.0

        def descend(rows: Table, centres: Centres, fuzziness: float, tol: float) -> Run:
            return _descend(rows, mean, centres, fuzziness, tol * spread, self.max_iter, problem.progress)

        counts: dict[str, Any] = {}
        searching = problem.init is None or self.fuzziness is None
        for fuzziness in _FUZZINESSES if self.fuzziness is None else [float(self.fuzziness)]:
            if not searching:
                start = starts[0]
                break
            runs = parallel_map(lambda one: descend(sample, one, fuzziness, _SEARCH_TOLERANCE), starts)  # noqa: B023
            best, counts = best_of(runs)
            best = descend(sample, best.centres, fuzziness, _SEARCH_TOLERANCE / 10)
            start = best.centres if problem.init is None else starts[0]
            if not _coincide(best.centres, sample):
                break
        run = descend(table, start, fuzziness, self.tol)
        shares = _memberships(table, run.centres, fuzziness)
        facts = {"objective": run.loss, "fuzziness": fuzziness}
        found = Found(
            shares.argmax(axis=1),
            self.k,
            {"centre": run.centres},
            facts,
            shares,
            run.history,
            run.converged,
            **counts,
        )
        return found.by_size(table.weights)

    def _starts(self, problem: Problem, sample: Table, rng: np.random.Generator) -> list[Centres]:
        table, init = problem.table, problem.init
        if init is None:
            points = sample.values - np.median(sample.values, axis=0).astype(np.float64)
            partitions = kmeans_plus_plus(points, np.array(sample.weights), self.k, self.restarts, rng)
            return [cluster_means(sample.values, sample.weights, own, self.k)[1] for own in partitions]
        if init.ndim == 1:
            return [cluster_means(table.values, table.weights, init, self.k)[1]]
        pull = init.T ** (self.fuzziness or 2) * table.weights
        return [quiet_product(pull, table.values) / pull.sum(axis=1, keepdims=True)]


def _coincide(centres: Centres, table: Table) -> bool:
    gaps = np.linalg.norm(centres[:, None] - centres, axis=2) + np.diag(np.full(len(centres), np.inf))
    squares = _squares(table.values.T - centres[0][:, None], centres - centres[0])
    return bool(gaps.min() < _COINCIDING * np.sqrt(np.median(squares.min(axis=0))))


def _squares(rows: Any, centres: Any) -> Any:
    """k x rows, of rows with the columns first. A row on a centre is just off it."""
    lengths = (rows * rows).sum(axis=0) + (centres * centres).sum(axis=1)[:, None]
    product = quiet_product(centres, rows) if isinstance(rows, np.ndarray) else centres @ rows
    return namespace(rows).maximum(lengths - 2 * product, 1e-15 * lengths + 1e-300)


def _grades(squares: Any, fuzziness: Any, usual: bool) -> tuple[Any, Any]:
    """The memberships, and each row's part of the objective."""
    nearest = squares.min(axis=0)
    odds = nearest / squares if usual else (nearest / squares) ** (1 / (fuzziness - 1))
    share = 1 / odds.sum(axis=0)
    return odds * share, nearest * (share if usual else share ** (fuzziness - 1))


def _memberships(table: Table, centres: Centres, fuzziness: float) -> np.ndarray:
    table.refuse_gaps("FuzzyCMeans needs every cell")
    shares, origin = np.empty((table.n_rows, len(centres))), np.median(centres, axis=0)

    def fill(rows: slice) -> None:
        squares = _squares((table.values[rows] - origin).T, centres - origin)
        shares[rows] = _grades(squares, fuzziness, fuzziness == 2)[0].T

    parallel_map(fill, list(chunks(table.n_rows, 2 * (len(centres) + table.n_columns))))
    return shares


@compiled(static_argnums=0)
def _iterate(usual: bool, blocks: Blocks, span: Any, mean: Any, centres: Any, settings: Any) -> Any:
    """Some steps on a span of blocks: the centres before the last, its sums, and the objectives."""
    fuzziness, tolerance, steps = settings

    def sums_at(centres: Any) -> Any:
        def terms(block: Block) -> Any:
            rows = stored((block.values - mean).T)
            shares, loss = _grades(stored(_squares(rows, centres)), fuzziness, usual)
            pull = (shares * shares if usual else shares**fuzziness) * block.weights
            return pull @ rows.T, pull.sum(axis=1), loss @ block.weights.astype(np.float64)

        return blocks.total(terms, span)

    def step(state: Any) -> Any:
        number, _, centres, _, history = state
        sums = sums_at(centres)
        return number + 1, centres, _moved(centres, sums), sums, history.at[number].set(sums[2])

    def going(state: Any) -> Any:
        return (state[0] < steps) & ((state[0] == 0) | (jnp.abs(state[2] - state[1]).max() >= tolerance))

    start = (
        0,
        centres,
        centres,
        (0 * centres, 0 * centres[:, 0], jnp.zeros(())),
        jnp.full(_STEPS_PER_CALL, np.nan),
    )
    _, centres, _, sums, history = lax.while_loop(going, step, start)
    return centres, sums, history


def _moved(centres: Any, sums: Any) -> Any:
    xp, mass = namespace(centres), sums[1][:, None]
    return xp.where(mass > 0, sums[0] / xp.maximum(mass, 1e-300), centres)


def _descend(
    table: Table,
    mean: np.ndarray,
    centres: Centres,
    fuzziness: float,
    tolerance: float,
    most: int,
    bar: Progress,
) -> Run:
    """Many steps in each call on small data. On large data one, with half of the rows on each core."""
    width = len(centres) + table.n_columns
    blocks, centres = table.blocks(2**14 // width + 128), centres - mean
    history: list[float] = []
    cost, count = 100 * width * table.n_rows, int(blocks.count)
    spans = [(0, count // 2), (count // 2, count)] if count > 1 and cost > 2e7 else [(0, count)]
    per_call = int(np.clip(CALL_COST / cost, 1, _STEPS_PER_CALL)) if len(spans) == 1 else 1

    def of_span(centres: Centres, settings: np.ndarray, span: tuple[int, int]) -> Any:
        return to_host(_iterate(fuzziness == 2, blocks, np.array(span), mean, centres, settings))

    while True:
        settings = np.array([fuzziness, tolerance, min(per_call, most - len(history))])
        parts = parallel_map(partial(of_span, centres, settings), spans)
        sums, losses = add([part[1:] for part in parts])
        history += losses[~np.isnan(losses)].tolist()
        before = parts[0][0]
        centres = _moved(before, sums)
        bar.advance()
        if (converged := bool(np.abs(centres - before).max() < tolerance)) or len(history) >= most:
            return Run(before + mean, np.array(history), converged)
