"""Archetypal analysis (Cutler and Breiman 1994)."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust.classical.fit import GradedFit, fact
from probclust.classical.method import Found, Method, best_of
from probclust.data.arguments import non_negative, whole_number
from probclust.data.scales import column_means, require_distinct_rows
from probclust.data.table import Table
from probclust.geometry.coreset import coreset
from probclust.geometry.nearest import rank_scores
from probclust.inference.base import Problem
from probclust.inference.progress import Progress
from probclust.inference.schedules import add, to_host
from probclust.results.specs import saveable
from probclust.runtime import compiled, parallel_map, quiet_product, stored

Corners = Float[np.ndarray, "k d"]

_BLOCK = 256
_SEARCH_ROWS = 1024
_FEW_ROWS = 500  # up to here, poor optima are common and starts are cheap
_SEARCH_TOLERANCE = 1e-3
_EXACT_STEPS = 2000
_SETTLED = 1e-9  # a gradient, as a share of the archetypes' squared spread


class ArchetypeFit(GradedFit):
    """`memberships` are the weights with which the archetypes best rebuild each row."""

    residual_ss = fact("residual_ss", "The summed squared distance from each row to its reconstruction.")
    variance_explained = fact("variance_explained", "1 - `residual_ss` / the total sum of squares.")

    def _memberships_of(self, table: Table) -> np.ndarray:
        table.refuse_gaps("Archetypes needs every cell")
        corners = self.params["archetype"]
        return _Rows(table, corners.mean(axis=0)).exact_weights(corners - corners.mean(axis=0))

    def _remarks(self) -> list[str]:
        return [
            f"residual sum of squares {self.residual_ss:.7g}; {self.variance_explained:.1%} of "
            "the variance explained"
        ]


class Run(NamedTuple):
    corners: Corners
    history: list[float]
    converged: bool

    @property
    def loss(self) -> float:
        return self.history[-1]


@saveable
@dataclass(frozen=True, repr=False)
class Archetypes(Method):
    """`k` extreme points, each a blend of rows, whose own blends come nearest to the rows.

    Args:
        restarts: by default 4, or twice `k` if that is more and there are at most 500 rows.
        tol: stop when ten iterations lower the residual sum of squares by less than this share of it.
    """

    k: int = field()
    _: KW_ONLY
    restarts: int | None = None
    tol: float = 1e-5
    max_iter: int = 1000

    fit_type = ArchetypeFit

    def __post_init__(self) -> None:
        for name in ("k", "max_iter", *["restarts"] * (self.restarts is not None)):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))
        non_negative("tol", self.tol)

    def solve(self, problem: Problem) -> Found:
        table, rng, bar = problem.table, np.random.default_rng(problem.seed), problem.progress
        require_distinct_rows(table, self.k)
        mean, size = column_means(table), max(_SEARCH_ROWS, 32 * self.k)
        rows = _Rows(table, mean)
        few = _Rows(coreset(table, size, rng), mean) if table.n_rows > 2 * size else rows
        count = self.restarts or max(4, 2 * self.k * (table.n_rows <= _FEW_ROWS))
        starts = [_far_apart(few.points, self.k, rng, greedy=not run) for run in range(count)]
        tolerance = max(self.tol, _SEARCH_TOLERANCE)
        best, counts = best_of([_descend(few, start, tolerance, self.max_iter, bar) for start in starts])
        run = _descend(rows, best.corners, self.tol, self.max_iter, bar)
        shares = rows.exact_weights(run.corners)
        errors = rows.points - quiet_product(shares, run.corners)
        loss = float(np.einsum("n,nd,nd", table.weights, errors, errors))
        facts = {"residual_ss": loss, "variance_explained": 1 - loss / (rows.total or 1)}
        params = {"archetype": run.corners + mean}
        found = Found(
            shares.argmax(axis=1),
            self.k,
            params,
            facts,
            shares,
            np.array(run.history),
            run.converged,
            **counts,
        )
        return found.by_size(table.weights)


def _far_apart(points: np.ndarray, k: int, rng: np.random.Generator, greedy: bool) -> Corners:
    """Each is far from the span of those before it: if `greedy`, the farthest row."""
    chosen, rest, nearest = [], points, np.einsum("ij,ij->i", points, points)
    for number in range(k):
        lengths = np.einsum("ij,ij->i", rest, rest)
        # With more archetypes than dimensions, the span is everything.
        remote = lengths if lengths.max() > 1e-12 * nearest.max() else nearest
        chosen.append(row := int((remote * (1 if greedy else rng.random(len(remote)) ** 2)).argmax()))
        squares = ((points - points[row]) ** 2).sum(axis=1)
        nearest = np.minimum(nearest, squares) if number else squares
        along = np.einsum("ij,j->i", rest, rest[row]) / (lengths[row] or 1) if number else np.ones(len(rest))
        rest = rest - np.outer(along, rest[row])
    return points[chosen]


@compiled()
def _weigh(tiles: Array, masses: Array, weights: Array, corners: Array, most: Array) -> Any:
    """The sums for the archetypes' step, after moving each row's weight between two of them at a time."""
    gram, places = corners @ corners.T, np.arange(len(corners), dtype=np.int32)[:, None]
    least = _SETTLED * jnp.trace(gram)

    def of_tile(sums: Any, tile: Any) -> Any:
        rows, mass, weights = tile

        def step(state: Any) -> Any:
            number, weights, slopes, _ = state
            gaining, losing = stored(
                (rank_scores(-slopes), rank_scores(jnp.where(weights > 0, slopes, -np.inf)))
            )
            move = (places == gaining.position) * 1.0 - (places == losing.position)
            change, gap = gram @ move, losing.best + gaining.best
            held = sum(jnp.where(move < 0, weights, 0))
            length = stored(jnp.minimum(gap / (sum(change * move) + 1e-300), held))
            return number + 1, weights + length * move, slopes + length * change, gap.max()

        start = 0, weights, gram @ weights - corners @ rows, np.inf
        weights = lax.while_loop(lambda state: (state[0] < most) & (state[3] > least), step, start)[1]
        weighted = weights * mass
        return (sums[0] + weighted @ weights.T, sums[1] + weighted @ rows.T), weights

    return lax.scan(of_tile, (0 * gram, 0 * corners), (tiles, masses, weights))


class _Rows:
    """Centred rows, in tiles with the columns first, in two halves if they are many."""

    def __init__(self, table: Table, origin: np.ndarray):
        self.points = table.values - origin
        self.total = float(np.einsum("n,nd,nd", table.weights, self.points, self.points))
        halves = 1 + (table.n_rows > 16 * _BLOCK)
        room = -(-table.capacity // (halves * _BLOCK)) * halves * _BLOCK
        points, masses = np.zeros((room, table.n_columns)), np.zeros(room)
        points[: table.n_rows], masses[: table.n_rows] = self.points, table.weights
        tiles = points.reshape(halves, -1, _BLOCK, table.n_columns).swapaxes(2, 3)
        self._halves = jax.device_put(
            list(zip(tiles.copy(), masses.reshape(halves, -1, _BLOCK), strict=True))
        )

    def even(self, k: int) -> list[Any]:
        return [np.full((len(tiles), k, _BLOCK), 1 / k) for tiles, _ in self._halves]

    def weigh(self, corners: Corners, weights: list[Any], steps: int) -> tuple[Any, list[Any]]:
        def of_half(number: int) -> Any:
            sums, own = _weigh(*self._halves[number], weights[number], corners, np.int64(steps))
            return to_host(sums), own

        sums, weights = zip(*parallel_map(of_half, range(len(weights))), strict=True)  # type: ignore[assignment]
        return add(sums), weights

    def exact_weights(self, corners: Corners) -> np.ndarray:
        halves = self.weigh(corners, self.even(len(corners)), _EXACT_STEPS)[1]
        return np.concatenate(halves).swapaxes(1, 2).reshape(-1, len(corners))[: len(self.points)]


class _Hull:
    """The nearest point in the rows' convex hull, sought among a few rows for each archetype (Wolfe 1976)."""

    def __init__(self, points: np.ndarray, corners: Corners):
        self._columns, self._supports = points.T.copy(), list(corners[:, None])

    def widen(self, directions: Corners) -> None:
        """Add the row that is farthest in each archetype's direction."""
        farthest = quiet_product(directions, self._columns).argmax(axis=1)
        self._supports = [
            np.vstack([own, self._columns[:, row]]) for own, row in zip(self._supports, farthest, strict=True)
        ]

    def nearest(self, archetype: int, target: np.ndarray) -> np.ndarray:
        from scipy.optimize import nnls

        offsets = (support := self._supports[archetype]) - target
        system = np.ones((len(target) + 1, len(support)))
        system[1:] = offsets.T / (np.abs(offsets).max() or 1)
        # The shortest blend of the offsets is this solution, rescaled to add up to 1.
        shares = nnls(system, np.eye(1, len(system))[0], maxiter=30 * len(support))[0]
        self._supports[archetype] = support[(shares > 0) | (np.arange(len(support)) >= len(support) - 3)]
        return shares @ support / shares.sum()


def _descend(rows: _Rows, corners: Corners, tolerance: float, most: int, bar: Progress) -> Run:
    """Alternating steps, with momentum on the archetypes that starts afresh when the loss rises."""
    k, hull = len(corners), _Hull(rows.points, corners)
    weights, tried, streak = rows.even(k), corners, 0
    history: list[float] = []
    for number in range(most):
        (gram, totals), weights = rows.weigh(tried, weights, 4 * k if not number else k)
        moved = tried.copy()
        for _ in range(2):
            hull.widen(totals - gram @ moved)
            for one in np.flatnonzero(np.diag(gram) > 0).tolist():
                moved[one] = hull.nearest(
                    one, moved[one] + (totals[one] - gram[one] @ moved) / gram[one, one]
                )
        moved[np.diag(gram) == 0] = corners[np.diag(gram) == 0]
        loss = max(float(rows.total + np.vdot(gram @ moved - 2 * totals, moved)), 0)
        bar.advance()
        if history and loss > history[-1] and streak > 1:
            tried, streak = corners, 0
            continue
        tried, corners, streak = moved + streak / (streak + 3) * (moved - corners), moved, streak + 1
        history.append(loss)
        if len(history) > 10 and history[-11] - loss <= tolerance * max(loss, 1e-6 * rows.total):
            return Run(corners, history, True)
    return Run(corners, history, False)
