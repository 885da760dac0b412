"""Complete numeric rows, for work with distances."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from probclust.data.context import read_table
from probclust.data.layout import numeric_columns
from probclust.data.sources import describe_row
from probclust.errors import InputError


class Points(NamedTuple):
    values: Float[np.ndarray, "rows d"]
    columns: tuple[Hashable, ...]
    index: Any
    """A frame's index; None for an array."""


def read_points(data: Any, purpose: str) -> Points:
    """Every row of `data` in float64, or a refusal that says what `purpose` lacks."""
    need = f"{purpose} needs complete numeric data"
    try:
        table = numeric_columns(read_table(data))[0]
        table.refuse_gaps("a distance needs every cell")
    except InputError as error:
        raise InputError(f"{need}: {error}") from None
    if table.counted is not None:
        raise InputError(
            f"{need}, but {describe_row(table.index, int(table.counted.argmin()))} has no values"
        )
    return Points(np.asarray(table.values, np.float64), table.columns, table.index)
