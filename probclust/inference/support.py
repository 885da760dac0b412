"""Finding the rows that a model cannot have produced."""

import numpy as np

from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Params
from probclust.inference.rows import score_rows
from probclust.models.base import Structure


def name_row(table: Table, position: int) -> str:
    """A row that counts, with its values."""
    values = table.dense([position])[0]
    shown = f"{values[0]:g}" if len(values) == 1 else np.array2string(values, threshold=8, separator=", ")
    return f"{table.name_row(position)} ({shown})"


def require_possible_rows(structure: Structure, params: Params, table: Table) -> None:
    (log_density,) = score_rows(structure, params, table.ungrouped(), "log_density")
    if (bad := ~np.isfinite(log_density)).any():
        first = int(bad.argmax())
        where = name_row(table, first) + (f" and {bad.sum() - 1} more" if bad.sum() > 1 else "")
        if log_density[first] == -np.inf:
            supports = (
                " or ".join(dict.fromkeys(density.support for density in structure.densities))
                or "in every cluster"
            )
            raise InputError(
                f"{where}: outside the support of the likelihood, {supports}"
                + ". Give the family an init that covers every row" * ("a parameter" in supports)
            )
        raise InputError(
            f"the likelihood's log density is NaN or infinite at the start for {where}. "
            "Check that the prior allows only parameters that the likelihood accepts"
        )
