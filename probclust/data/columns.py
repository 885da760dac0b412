"""Which columns a model uses, and how new data is matched to them."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probclust.data.scales import count_distinct, glance, scales_of
from probclust.data.sources import Source, open_source, require_columns
from probclust.data.table import Table, copy_source
from probclust.errors import InputError
from probclust.runtime import quiet_product

_RANK_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Layout:
    """The input's columns, and the part of them that the model sees."""

    columns: tuple[Hashable, ...]
    named: bool
    kept: np.ndarray
    set_aside: dict[Hashable, str] = field(default_factory=dict)
    rebuild: np.ndarray | None = None
    """Maps [1, kept columns] to the columns that were set aside, if any."""
    flat: bool = False

    @staticmethod
    def whole(table: Table) -> "Layout":
        return Layout(table.columns, table.index is not None, np.arange(table.n_columns), flat=table.flat)

    def read(self, new: Any) -> Table:
        """New rows, with the columns that the model uses. Frames are matched by name."""
        source = open_source(new, [self.columns[j] for j in self.kept] if self.named else None)
        if source.names is None or not self.named:
            source = self._by_position(source, one_dimensional=source.flat)
        return copy_source(source, for_fitting=False)

    def _by_position(self, source: Source, one_dimensional: bool) -> Source:
        width = len(self.columns)
        if one_dimensional and source.shape == (width, 1) and width > 1:
            source = Source(np.reshape(source.cells, (1, width)), (1, width))
        self._require_width(source.shape[1])
        if self.rebuild is None:
            return source
        columns = source.cells if isinstance(source.cells, list) else source.cells.T
        names = tuple((source.names or self.columns)[j] for j in self.kept)
        return Source([columns[j] for j in self.kept], (source.shape[0], len(names)), names, source.index)

    def select(self, table: Table) -> Table:
        """The model's columns of a table that has been read already."""
        if self.named and table.index is not None:
            names = [self.columns[j] for j in self.kept]
            require_columns(names, table.columns)
            kept = np.array([table.columns.index(name) for name in names])
        else:
            self._require_width(table.n_columns)
            kept = self.kept
        return table if np.array_equal(kept, np.arange(table.n_columns)) else table.keep_columns(kept)

    def _require_width(self, width: int) -> None:
        if width != len(self.columns):
            raise InputError(f"the model was fitted on {len(self.columns)} columns, but the data has {width}")

    def write(self, rows: np.ndarray) -> Any:
        """Rows over the kept columns in the form of the input: all columns, a frame if it was one."""
        if self.rebuild is not None:
            aside = np.setdiff1d(np.arange(len(self.columns)), self.kept)
            rows = np.hstack([rows, self.rebuild[0] + rows @ self.rebuild[1:]])
            rows = rows[:, np.argsort([*self.kept, *aside])]
        if not self.named:
            return rows[:, 0] if self.flat else rows
        import pandas as pd

        return pd.DataFrame(rows, columns=list(self.columns))


def independent_columns(table: Table) -> tuple[Table, Layout]:
    """Set aside constant columns, and those that are linear in earlier ones: they have no density."""
    reduced, layout = table.remember("independent", lambda: _reduce(table))
    return reduced or table, layout


def _reduce(table: Table) -> tuple[Table | None, Layout]:
    centre, spread = scales_of(table)
    varying = np.flatnonzero(spread > 0)
    if not varying.size:
        raise InputError(
            "the data has no spread: "
            + ("it has a single row" if table.n_rows == 1 else f"all {table.n_rows} rows are identical")
        )
    reasons = {int(j): "constant" for j in np.flatnonzero(spread == 0)}
    formulas = {j: np.append(centre[j], np.zeros(table.n_columns)) for j in reasons}
    if count_distinct(table, len(varying) + 1) > len(varying):
        for position, terms in _dependencies(table, varying).items():
            j = int(varying[position])
            slopes = terms[1:] * spread[j] / spread[varying]
            formulas[j] = np.zeros(1 + table.n_columns)
            formulas[j][0] = centre[j] + terms[0] * spread[j] - slopes @ centre[varying]
            formulas[j][1 + varying] = slopes
            others = varying[np.abs(terms[1:]) > _RANK_TOLERANCE]
            reasons[j] = "a linear function of " + ", ".join(repr(table.columns[i]) for i in others)
    if not reasons:
        return None, Layout.whole(table)
    kept = np.setdiff1d(np.arange(table.n_columns), list(reasons))
    set_aside = {table.columns[j]: reasons[j] for j in sorted(reasons)}
    rebuild = np.column_stack([formulas[j][[0, *(kept + 1)]] for j in sorted(reasons)])
    return table.keep_columns(kept), Layout(table.columns, table.index is not None, kept, set_aside, rebuild)


def _dependencies(table: Table, varying: np.ndarray) -> dict[int, np.ndarray]:
    """For each dependent column, its coefficients on [1, scaled columns]."""
    centre, spread = (scale[varying] for scale in scales_of(table))

    def gram(rows: slice | np.ndarray) -> np.ndarray:
        scaled = (table.values[rows][:, varying] - centre) / spread
        scaled = np.column_stack([np.ones(len(scaled)), scaled])
        # With rows of unit length, one far outlier does not look like collinearity.
        scaled /= np.sqrt(np.einsum("ij,ij->i", scaled, scaled))[:, None]
        return quiet_product(scaled.T.copy(), scaled)

    # Independence in some rows is independence in all; dependence must be confirmed on all.
    if not _eliminate(gram(glance(table))):
        return {}
    return _eliminate(sum(map(gram, table.chunks()), np.zeros(1)))


def _eliminate(gram: np.ndarray) -> dict[int, np.ndarray]:
    """A Cholesky factorisation that skips the columns with no pivot left."""
    factor = np.zeros_like(gram)
    kept: list[int] = []
    found = {}
    for j in range(len(gram)):
        residual = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        if j == 0 or residual[0] > _RANK_TOLERANCE**2 * gram[j, j]:
            factor[j:, j] = residual / np.sqrt(residual[0])
            kept.append(j)
        else:
            found[j - 1] = np.zeros(len(gram))
            found[j - 1][kept] = np.linalg.solve(factor[np.ix_(kept, kept)].T, factor[j, kept])
    return found
