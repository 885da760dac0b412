"""The batch self-organising map (Kohonen 2013)."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from probclust.classical.fit import ClassicalFit, fact
from probclust.classical.method import Found, Method
from probclust.data.arguments import positive, whole_number
from probclust.data.scales import glance
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.geometry.clouds import Cloud
from probclust.inference.base import Problem
from probclust.inference.labels import hard
from probclust.inference.schedules import ShardedSweeper
from probclust.memory import require_memory
from probclust.models.kmeans import CentreParams, Centres
from probclust.results.specs import saveable
from probclust.runtime import quiet_product


class MapFit(ClassicalFit):
    """Each unit is a cluster. They are numbered along the rows of the grid, not by size."""

    shape = fact("shape", "The grid's rows and columns.")
    quantisation_error = fact("quantisation_error", "The mean distance from a row to its unit.")
    topographic_error = fact("topographic_error", "The share of rows whose two nearest units do not touch.")

    @property
    def u_matrix(self) -> np.ndarray:
        """On the grid, each unit's mean distance to those beside, above and below it."""
        units, totals, counts = self.params["centre"].reshape(*self.shape, -1), *np.zeros((2, *self.shape))
        for axis in (0, 1):
            steps = np.linalg.norm(np.diff(units, axis=axis), axis=2)
            for side in (slice(1, None), slice(-1)):
                place = (slice(None),) * axis + (side,)
                totals[place] += steps
                counts[place] += 1
        return totals / counts

    def _labels_of(self, table: Table) -> np.ndarray:
        return _nearest_units(table, self.params["centre"], 1)[1][:, 0]

    def _frame_columns(self, table: Table | None) -> dict[str, np.ndarray]:
        labels = super()._frame_columns(table)["label"]
        row, column = np.where(labels < 0, labels, np.divmod(labels, self.shape[1]))
        return {"label": labels, "row": row, "column": column}

    def _remarks(self) -> list[str]:
        errors = (
            f"quantisation error {self.quantisation_error:.4g}, topographic error "
            f"{self.topographic_error:.3f}"
        )
        return [f"a grid of {self.shape[0]} x {self.shape[1]}; {errors}"]


@saveable
@dataclass(frozen=True, repr=False)
class SOM(Method):
    """A grid of centres, in which neighbours on the grid are neighbours in the data.

    It starts on the plane of the first two principal components, so the seed changes nothing.

    Args:
        shape: the grid's rows and columns, or one number for a square. By default about 5√n units, at most
            400.
        epochs: the passes over the data.
        radius: the SD, in units, of the last neighbourhood. It falls to this from a quarter of the longer
            side.
    """

    shape: Any = None
    _: KW_ONLY
    epochs: int = 30
    radius: float = 0.7

    fit_type = MapFit

    def __post_init__(self) -> None:
        whole_number("epochs", self.epochs)
        positive("radius", self.radius)
        if self.shape is not None:
            sides = tuple(self.shape) if np.ndim(self.shape) else (self.shape,) * 2
            object.__setattr__(self, "shape", tuple(whole_number("shape", side) for side in sides))
            if len(sides) != 2 or self.shape == (1, 1):
                raise InputError(
                    f"shape must be the rows and columns of two units or more, not {self.shape!r}"
                )

    def solve(self, problem: Problem) -> Found:
        table = problem.table
        shape = self.shape or (int(np.clip(round((5 * table.n**0.5) ** 0.5), 2, 20)),) * 2
        k = shape[0] * shape[1]
        require_memory(16 * k * (k + 4 * table.n_columns), f"a map of {k:,} units", "use a smaller shape")
        centres = Centres.of(table, k, k)
        sweep, units = (
            ShardedSweeper(centres, hard, centres.blocks(table)),
            np.zeros((centres.slots, table.n_columns)),
        )
        units[:k], history = _on_principal_plane(table, centres, shape), []
        first = max(max(shape) / 4, self.radius)
        # The last third of the epochs settle the units at the last radius.
        for fallen in np.minimum(np.linspace(1.5, 0, self.epochs)[::-1], 1):
            sizes, deviations, inertia = sweep(CentreParams(units, centres.crowding(units)), None)  # type: ignore[arg-type]
            sums = np.column_stack([sizes, deviations + sizes[:, None] * units])[:k]
            smoothed = _smoothed(sums, shape, first * (self.radius / first) ** fallen)
            np.divide(smoothed[:, 1:], smoothed[:, :1], out=units[:k], where=smoothed[:, :1] > 1e-300)
            history.append(float(inertia) * centres.scaling.unit**2)
            problem.progress.advance()
        units = centres.scaling.restore(units[:k])
        distances, nearest = _nearest_units(table, units, 2)
        apart = np.abs(np.diff(np.divmod(nearest, shape[1]))).max(axis=0)[:, 0] > 1
        facts = {
            "shape": shape,
            "quantisation_error": float(np.average(distances[:, 0], weights=table.weights)),
            "topographic_error": float(np.average(apart, weights=table.weights)),
        }
        return Found(nearest[:, 0], k, {"centre": units}, facts, history=np.array(history))


def _on_principal_plane(table: Table, centres: Centres, shape: tuple[int, int]) -> np.ndarray:
    rows = glance(table)
    points, shares = centres.scaling.rows(table.values[rows], np.float64), table.weights[rows]
    mean = np.average(points, axis=0, weights=shares)
    _, lengths, axes = np.linalg.svd(
        (points - mean) * np.sqrt(shares / shares.sum())[:, None], full_matrices=False
    )
    axes *= (lengths * np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)]))[:, None]
    sides = [np.linspace(-1, 1, side) * (side > 1) for side in shape]
    grid = np.reshape(np.meshgrid(*sides, indexing="ij"), (2, -1))[
        np.argsort(-np.array(shape), kind="stable")
    ]
    # With one column, the second side follows the first at a finer step.
    return mean + grid.T @ (axes[:2] if len(axes) > 1 else axes * [[1], [1 / max(shape)]])


def _smoothed(sums: np.ndarray, shape: tuple[int, int], radius: float) -> np.ndarray:
    """Added up over Gaussian neighbourhoods, one side of the grid after the other."""
    for side in shape:
        steps = np.arange(side)
        blur = np.exp(-0.5 * ((steps[:, None] - steps) / radius) ** 2)
        blurred = quiet_product(blur, sums.reshape(side, -1))
        sums = blurred.reshape(side, -1, sums.shape[1]).swapaxes(0, 1).reshape(sums.shape)
    return sums


def _nearest_units(table: Table, units: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    table.refuse_gaps("SOM needs every cell")
    return Cloud.euclidean(units).nearest(count, np.asarray(table.values, np.float64))
