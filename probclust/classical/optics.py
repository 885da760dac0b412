"""OPTICS (Ankerst et al. 1999)."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from probclust.classical.dbscan import core_distances
from probclust.classical.fit import ClassicalFit, fact
from probclust.classical.method import NOISE, DistanceMethod, Found, numbered, with_repeats
from probclust.data.arguments import positive, whole_number
from probclust.data.blocks import padded
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.geometry.clouds import SLACK, Cloud
from probclust.geometry.kernels import Kernel
from probclust.inference.base import Problem
from probclust.results.specs import saveable
from probclust.runtime import compiled

_UNREACHED = np.finfo(np.float64).max


class OPTICSFit(ClassicalFit):
    reachability = fact(
        "reachability", "For each row. It is infinite where a new region starts.", apart=np.nan
    )
    core_distances = fact("core_distances", "The radius at which each row is a core point.", apart=np.nan)

    @property
    def ordering(self) -> np.ndarray:
        """The rows in the order of the walk."""
        return self._table.input_rows[self._solution.facts["ordering"]]

    def _labels_of(self, table: Table) -> np.ndarray:
        radii = self._solution.facts["core_distances"]
        if eps := self._settled.eps:  # type: ignore[attr-defined]
            return self._labels_within(table, radii <= eps * SLACK, eps)
        return self._labels_within(table, np.isfinite(radii), radii)


@saveable
@dataclass(frozen=True, repr=False)
class OPTICS(DistanceMethod):
    """Walks from dense regions outwards, and takes the valleys of the reachability as clusters.

    By default they are the valleys that last longest as the level falls, as for `HDBSCAN`.

    Args:
        min_samples: as for `DBSCAN`.
        xi: or take the innermost valleys whose walls fall and rise by this share at each step.
        min_cluster_size: by default `min_samples`, or the square root of the rows if that is more.
        eps: or cut the reachability at this level.
    """

    min_samples: int = 5
    xi: float | None = field(default=None, kw_only=True)
    min_cluster_size: int | None = field(default=None, kw_only=True)
    eps: float | None = field(default=None, kw_only=True)
    metric: Any = field(default="euclidean", kw_only=True)

    fit_type = OPTICSFit

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("min_samples", self.min_samples, least=2)
        if self.xi is not None and self.eps is not None:
            raise InputError("the reachability is cut by xi or by eps, not both")
        if self.xi is not None and positive("xi", self.xi) >= 1:
            raise InputError(f"xi must be below 1, not {self.xi!r}")
        if self.min_cluster_size is not None:
            whole_number("min_cluster_size", self.min_cluster_size, least=2)
        if self.eps is not None:
            positive("eps", self.eps)

    @property
    def bears_copies(self) -> bool:
        return self.eps is not None

    def cluster(self, cloud: Cloud, problem: Problem) -> Found:
        cloud, rows, firsts = with_repeats(cloud, problem)
        if (n := len(cloud)) < self.min_samples:
            raise InputError(f"min_samples is {self.min_samples}, but there are only {n} observations")
        radii = core_distances(cloud, np.ones(n), self.min_samples)
        reach, before, ordering = _walk(cloud, radii, problem)
        least = min(self.min_cluster_size or max(self.min_samples, int(n**0.5)), n)
        if self.eps is not None:
            far = reach[ordering] > self.eps * SLACK
            starts = far & (radii[ordering] <= self.eps * SLACK)
            labels = np.where(far & ~starts, NOISE, np.cumsum(starts) - 1)[np.argsort(ordering)]
        elif self.xi is None:
            labels = _lasting_valleys(reach[ordering][1:], least)[np.argsort(ordering)]
        else:
            from sklearn.cluster import cluster_optics_xi

            with np.errstate(divide="ignore"):  # between equal rows
                labels = cluster_optics_xi(
                    reachability=reach,
                    predecessor=before,
                    ordering=ordering,
                    min_samples=self.min_samples,
                    min_cluster_size=least,
                    xi=self.xi,
                )[0]
        facts = {
            "reachability": reach[firsts],
            "core_distances": radii[firsts],
            "ordering": rows[ordering[np.isin(ordering, firsts)]],
        }
        return Found(*numbered(labels[firsts]), facts=facts)


class _Valley(NamedTuple):
    start: int
    stop: int
    mass: float
    """The sum over its rows of the density at which each leaves it, or it divides."""
    inner: list[slice]
    """The best choice of the valleys within it."""
    inner_excess: float


def _lasting_valleys(walls: np.ndarray, least: int) -> np.ndarray:
    """Labels along the walk, by excess of mass (Campello et al. 2013). A wall parts a row from the next."""
    n, floor = len(walls) + 1, walls.min(where=walls > 0, initial=np.inf) / 2
    densities = (1 / np.maximum(walls, floor)).tolist()
    # Each valley is filed under its first and its last row.
    valleys = [_Valley(row, row + 1, 0.0, [], 0.0) for row in range(n)]
    for wall in np.argsort(walls, kind="stable").tolist():
        left, right, density = valleys[wall], valleys[wall + 1], densities[wall]
        large = [own for own in (left, right) if own.stop - own.start >= least]
        excesses = [own.mass - density * (own.stop - own.start) for own in large]
        mass, inner, inner_excess = density * (right.stop - left.start), [], 0.0
        for own, excess in zip(large, excesses, strict=True):
            if len(large) == 1:
                mass, inner, inner_excess = mass + excess, own.inner, own.inner_excess
            else:
                inner += [slice(own.start, own.stop)] if excess >= own.inner_excess else own.inner
                inner_excess += max(excess, own.inner_excess)
        joined = _Valley(left.start, right.stop, mass, inner, inner_excess)
        valleys[joined.start] = valleys[joined.stop - 1] = joined
    labels = np.full(n, NOISE)
    for number, rows in enumerate(valleys[0].inner or [slice(n)]):
        labels[rows] = number
    return labels


@compiled()
def _steps(kernel: Kernel | None, points: Any, radii: Any, state: Any, span: Any) -> Any:
    """`points` has the columns first or, with no kernel, is the distances. A visited row has infinity."""
    rows = jnp.arange(len(radii), dtype=np.int32)

    def step(number: Any, state: Any) -> Any:
        best, before, reach, ordering = state
        least = best.min()
        row = jnp.where(best == least, rows, len(rows)).min()
        distances = points[row] if kernel is None else kernel(points[:, row, None], points)
        offered = jnp.where(distances <= radii[row] * SLACK, radii[row], distances)
        better = (offered * SLACK < best) & (best < np.inf) & (rows != row)
        best = jnp.where(rows == row, np.inf, jnp.where(better, offered, best))
        return best, jnp.where(better, row, before), reach.at[row].set(least), ordering.at[number].set(row)

    return lax.fori_loop(span[0], span[1], step, state)


def _walk(cloud: Cloud, radii: np.ndarray, problem: Problem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's reachability and predecessor, and the order of the rows."""
    n, radii = len(cloud), padded(radii)
    room, given = len(radii), cloud.columns is not None
    points = np.pad(cloud.matrix(), (0, room - n)) if given else padded(cloud.points).T.copy()
    arguments = jax.device_put((None if given else cloud.kernel, points, radii))
    none = np.full(room, -1, np.int32)
    state: Any = np.where(np.arange(room) < n, _UNREACHED, np.inf), none, np.zeros(room), none
    for span in problem.progress.spans(range(n), 8 * room * (8 if given else 8 + len(points))):
        state = jax.block_until_ready(_steps(*arguments, state, span))
    before, reach, ordering = (np.asarray(own)[:n] for own in state[1:])
    return np.where(reach == _UNREACHED, np.inf, reach), before, ordering
