"""Setting aside columns that are constant, or linear in others."""

from dataclasses import replace

import numpy as np

from probclust.data.layout import Layout, numeric_columns
from probclust.data.scales import count_distinct, glance, scales_of
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.runtime import quiet_product

_RANK_TOLERANCE = 1e-6


def independent_columns(table: Table, linear: bool = True) -> tuple[Table, Layout]:
    """Set aside constant columns, and if `linear` those linear in earlier ones: they have no density."""
    table = numeric_columns(table)[0]
    reduced, layout = table.remember(("independent", linear), lambda: _reduce(table, linear))
    return reduced or table, layout


def _reduce(table: Table, linear: bool) -> tuple[Table | None, Layout]:
    centre, spread = scales_of(table)
    varying = np.flatnonzero(spread > 0)
    if not varying.size:
        raise InputError(
            "the data has no spread: "
            + ("it has a single row" if table.n_rows == 1 else f"all {table.n_rows} rows are identical")
        )
    reasons = {int(j): "constant" for j in np.flatnonzero(spread == 0)}
    formulas = {j: np.append(centre[j], np.zeros(table.n_columns)) for j in reasons}
    whole = table.take(~np.isnan(table.values).any(axis=1)) if table.gaps else table
    if linear and count_distinct(whole, len(varying) + 1) > len(varying):
        for position, terms in _dependencies(whole, varying, centre[varying], spread[varying]).items():
            j = int(varying[position])
            slopes = terms[1:] * spread[j] / spread[varying]
            constant = centre[j] + terms[0] * spread[j] - slopes @ centre[varying]
            involved = np.abs(terms[1:]) > _RANK_TOLERANCE
            others = varying[involved]
            if table.gaps:  # it must also hold in the rows that lack only other columns
                errors = constant + table.values[:, others] @ slopes[involved] - table.values[:, j]
                if (np.abs(errors) > 1e3 * _RANK_TOLERANCE * spread[j]).any():
                    continue
            formulas[j] = np.zeros(1 + table.n_columns)
            formulas[j][0], formulas[j][1 + varying] = constant, slopes
            reasons[j] = "a linear function of " + ", ".join(repr(table.columns[i]) for i in others)
    if not reasons:
        return None, Layout.whole(table)
    kept = np.setdiff1d(np.arange(table.n_columns), list(reasons))
    set_aside = {table.columns[j]: reasons[j] for j in sorted(reasons)}
    rebuild = np.column_stack([formulas[j][[0, *(kept + 1)]] for j in sorted(reasons)])
    layout = replace(Layout.whole(table), kept=kept, set_aside=set_aside, rebuild=rebuild)
    return table.keep_columns(kept), layout


def _dependencies(
    table: Table, varying: np.ndarray, centre: np.ndarray, spread: np.ndarray
) -> dict[int, np.ndarray]:
    """For each dependent column, its coefficients on [1, scaled columns]."""

    def gram(rows: slice | np.ndarray) -> np.ndarray:
        scaled = (table.values[rows][:, varying] - centre) / spread
        scaled = np.column_stack([np.ones(len(scaled)), scaled])
        # With rows of unit length, one far outlier does not look like collinearity.
        scaled /= np.sqrt(np.einsum("ij,ij->i", scaled, scaled))[:, None]
        return quiet_product(scaled.T.copy(), scaled)

    # Independence in some rows is independence in all; dependence must be confirmed on all.
    if not eliminate(gram(glance(table))):
        return {}
    return eliminate(sum(map(gram, table.chunks()), np.zeros(1)))


def eliminate(gram: np.ndarray) -> dict[int, np.ndarray]:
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
