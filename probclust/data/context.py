"""The `covariates` and `groups` arguments."""

from dataclasses import replace
from typing import Any

import numpy as np

from probclust.data.blocks import Context
from probclust.data.columns import Layout
from probclust.data.sources import describe_row, in_row_order, open_source
from probclust.data.table import Table, copy_source, sealed
from probclust.errors import InputError


def with_context(table: Table, covariates: Any, groups: Any, layout: Layout | None = None) -> Table:
    """Attach covariates and groups. New rows' covariates are matched to the `layout` of the fitted ones."""
    if covariates is None and groups is None:
        return table
    counted: Any = slice(None) if table.counted is None else table.counted
    uncounted: Any = slice(0) if table.counted is None else ~table.counted
    fitted, apart = Context(), Context()
    if covariates is not None:
        values, layout = read_covariates(in_row_order(covariates, table.index), table.n_input_rows, layout)
        fitted, apart = Context(sealed(values[counted])), Context(values[uncounted])
    if groups is not None:
        codes, names = _group_codes(in_row_order(groups, table.index), table)
        present, numbers = np.unique(codes[counted], return_inverse=True)
        table = replace(table, group_names=names[present])
        renumbered = np.full(codes.max(initial=0) + 1, -1)
        renumbered[present] = np.arange(len(present))
        fitted = fitted._replace(groups=sealed(numbers, dtype=np.int32))
        apart = apart._replace(groups=renumbered[codes[uncounted]])
    return replace(table, context=fitted, uncounted_context=apart, covariate_layout=layout)


def read_covariates(covariates: Any, n_rows: int, layout: Layout | None) -> tuple[np.ndarray, Layout]:
    try:
        table = layout.read(covariates) if layout else copy_source(open_source(covariates), for_fitting=False)
    except InputError as error:
        raise InputError(f"in covariates, {error}") from None
    if table.n_input_rows != n_rows:
        raise InputError(f"covariates has {table.n_input_rows} rows, but the data has {n_rows}")
    if table.counted is not None:
        raise InputError(
            f"covariates are missing in {describe_row(table.index, int(table.counted.argmin()))}"
        )
    return table.values, layout or Layout.whole(table)


def _group_codes(groups: Any, table: Table) -> tuple[np.ndarray, np.ndarray]:
    import pandas as pd

    if np.shape(groups) != (table.n_input_rows,):
        raise InputError(
            f"groups must have one value for each of the {table.n_input_rows} rows, not shape "
            f"{np.shape(groups)}"
        )
    codes, names = pd.factorize(
        np.asarray(groups, object) if isinstance(groups, list) else np.asarray(groups)
    )
    if (codes < 0).any():
        raise InputError(f"groups is missing in {describe_row(table.index, int(codes.argmin()))}")
    return codes, names
