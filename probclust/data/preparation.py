"""Scaling and projection, learnt from the fitted rows and applied to new ones."""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from probclust.data.layout import Layout, numeric_columns
from probclust.data.reading import copy_source
from probclust.data.scales import average, column_means
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.memory import require_memory

SCALES = "standard", "robust", "minmax"
_FIRST_RANK = 64
_NEGLIGIBLE = 1e-13  # a share of the variance that is only rounding


@dataclass(frozen=True)
class Prepare:
    """What `pc.fit(..., prepare=)` does to the columns first. They must all be numbers.

    Args:
        scale: "standard" (mean and SD), "robust" (median and interquartile range) or "minmax" (0 to 1).
        components: project on this many principal components or, if it is below 1, on the fewest that hold
            this share of the variance.
        centre: False gives a truncated SVD in place of PCA. That is the default for a sparse matrix.
    """

    scale: str | None = None
    components: float | None = None
    centre: bool | None = None

    def __post_init__(self) -> None:
        if self.scale is not None and self.scale not in SCALES:
            raise InputError(f"scale must be one of {', '.join(SCALES)}, or None, not {self.scale!r}")
        count = self.components
        whole = isinstance(count, numbers.Integral) and not isinstance(count, bool) and count >= 1
        if not (count is None or whole or (isinstance(count, float | np.floating) and 0 < count < 1)):
            raise InputError(
                f"components must be a whole number, or a share of the variance below 1, not {count!r}"
            )

    @staticmethod
    def read(prepare: Any) -> "Prepare":
        if not isinstance(prepare, str | Prepare):
            raise InputError(
                f"prepare must be pc.Prepare(...) or one of {', '.join(SCALES)}, not {prepare!r}"
            )
        return Prepare(prepare) if isinstance(prepare, str) else prepare

    def learn(self, table: Table) -> "Preparation":
        try:
            table, layout = numeric_columns(table, sparse=True)
        except InputError as error:
            raise InputError(f"prepare cannot be used: {error}") from None
        if table.sparse and (self.centre or self.scale not in (None, "standard")):
            raise InputError("a sparse matrix cannot be shifted: use scale='standard' or None, and no centre")
        shift, unit = _scales(table, self.scale)
        if table.sparse or self.centre is False:
            shift = 0 * shift
        elif self.components is not None:
            shift = column_means(table)
        scaling = Preparation(self, layout, shift, unit)
        if self.components is None:
            return scaling
        table.refuse_gaps("principal components need every cell")
        axes, shares = _principal_axes(scaling.rows(table.values), table.weights / table.n, self.components)
        return replace(scaling, axes=axes, variance_shares=shares)


@dataclass(frozen=True, eq=False)
class Preparation:
    """Rows become `(x - shift) / unit @ axes.T`."""

    settings: Prepare
    layout: Layout
    shift: Float[np.ndarray, " columns"]
    unit: Float[np.ndarray, " columns"]
    axes: Float[np.ndarray, "components columns"] | None = None
    variance_shares: Float[np.ndarray, " components"] | None = None
    """Of the sum of squares, for a truncated SVD."""

    def __repr__(self) -> str:
        steps = [f"{self.settings.scale} scaling"] * (self.settings.scale is not None)
        if self.variance_shares is not None:
            shares = self.variance_shares
            steps.append(
                f"{len(shares)} components of {len(self.unit)} columns ({shares.sum():.1%} of the variance)"
            )
        return ", then ".join(steps) or "nothing"

    def rows(self, values: Any) -> Any:
        if isinstance(values, np.ndarray):
            scaled = (values - self.shift) / self.unit
        else:
            scaled = (values.toarray() - self.shift if self.shift.any() else values) * (1 / self.unit)
        return scaled if self.axes is None else scaled @ self.axes.T

    def apply(self, data: Any) -> Any:
        """Rows as the model sees them. A frame keeps its index."""
        return self.of_table(self.layout.recode(copy_source(self.layout.open(data))))

    def of_table(self, table: Table) -> Any:
        if self.axes is not None:
            table.refuse_gaps("principal components need every cell")
        rows = self.rows(table.all_rows())
        if table.index is None or not self.layout.named:
            return rows
        import pandas as pd

        count = rows.shape[1]
        names = self.layout.names if self.axes is None else [f"PC{number + 1}" for number in range(count)]
        return pd.DataFrame(rows, table.index, names, copy=False)

    def invert(self, rows: Any) -> Any:
        """Prepared rows, such as `params["mean"]`, in the data's own columns and units."""
        values = np.asarray(rows, np.float64).reshape(-1, len(self.unit if self.axes is None else self.axes))
        restored = (values if self.axes is None else values @ self.axes) * self.unit + self.shift
        return self.layout.write(restored, index=rows.index if hasattr(rows, "columns") else None)


def _scales(table: Table, scale: str | None) -> tuple[np.ndarray, np.ndarray]:
    """A column with no spread keeps its unit."""
    if scale is None:
        return np.zeros(table.n_columns), np.ones(table.n_columns)
    shift = column_means(table)
    if table.sparse:
        unit = np.sqrt(np.maximum(table.weights @ table.values**2 / table.n - shift**2, 0))
        return shift, np.where(unit > 1e-7 * np.abs(shift), unit, 1)
    low, high = (own(table.values, axis=0).astype(np.float64) for own in (np.nanmin, np.nanmax))
    unit = np.sqrt(average(table, lambda x: (x - shift) ** 2))
    if scale == "minmax":
        shift, unit = low, high - low
    elif scale == "robust":
        first, shift, third = np.transpose([_quartiles(cells, table.weights) for cells in table.values.T])
        unit = np.where(third > first, third - first, unit)
    return shift, np.where(high > low, unit, 1)


def _quartiles(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """By linear interpolation; with whole weights, those of the repeated values."""
    order = np.argsort(cells)[: np.count_nonzero(~np.isnan(cells))]
    ends = np.cumsum(weights[order])
    places = max(ends[-1] - 1, 0) * np.array([0.25, 0.5, 0.75])
    below, above = (
        cells[order[np.minimum(np.searchsorted(ends, own, side="right"), len(order) - 1)]]
        for own in (np.floor(places), np.ceil(places))
    )
    return below + (places % 1) * (above - below)


def _principal_axes(rows: Any, shares: np.ndarray, wanted: float) -> tuple[np.ndarray, np.ndarray]:
    rows, most = rows * np.sqrt(shares)[:, None], min(rows.shape)
    if wanted > most:
        raise InputError(
            f"components is {wanted}, but {rows.shape[0]} x {rows.shape[1]} data has at most {most}"
        )
    if not (total := (rows * rows).sum()):
        raise InputError("the data has no spread, so no principal components")
    if not isinstance(rows, np.ndarray):
        variances, axes = _leading_axes(rows.tocsr(), wanted, total)
    elif rows.shape[0] >= rows.shape[1]:
        _, variances, axes = np.linalg.svd(rows.T @ rows, hermitian=True)
    else:
        _, lengths, axes = np.linalg.svd(rows, full_matrices=False)
        variances = lengths**2
    held = variances / total
    count = int(wanted if wanted >= 1 else np.searchsorted(held.cumsum(), wanted - 1e-12) + 1)
    axes = axes[: min(count, np.count_nonzero(held > _NEGLIGIBLE))]
    # The sign of a singular vector is arbitrary.
    return axes * np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None], held[: len(axes)]


def _leading_axes(matrix: Any, wanted: float, total: float) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.utils.extmath import randomized_svd

    rank = int(wanted) if wanted >= 1 else _FIRST_RANK
    while True:
        require_memory(24 * rank * sum(matrix.shape), f"{rank:,} components", "ask for fewer")
        _, lengths, axes = randomized_svd(matrix, min(rank, *matrix.shape), n_iter=7, random_state=0)
        if wanted >= 1 or rank >= min(matrix.shape) or lengths @ lengths >= wanted * total:
            return lengths**2, axes
        rank *= 2
