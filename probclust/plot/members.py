"""Which cluster each row is drawn in."""

from typing import Any

import numpy as np
import pandas as pd

from probclust.data.sources import in_row_order
from probclust.metrics.labels import NOISE, Labels, index_of, read_row_labels
from probclust.results.fit import Fit


def read_members(fit: Any, data: Any) -> tuple[Labels, Any]:
    """The labels of a `Fit`, or plain ones, and the data in their order.

    A fit's clusters keep their numbers, and so their colours, even if one of them is no row's likeliest.
    """
    data = data.to_pandas() if hasattr(data, "to_pandas") else data
    n_rows = len(data) if hasattr(data, "__len__") and not hasattr(data, "toarray") else None
    if not isinstance(fit, Fit):
        return read_row_labels(fit, n_rows, NOISE, index_of(data)), data
    shape = read_row_labels(fit, n_rows, NOISE, None).shape
    return Labels(fit.labels.ravel(), pd.Index(np.arange(fit.k)), shape), in_row_order(data, fit._table.index)


def read_fitted_rows(fit: Any, data: Any) -> tuple[Labels, Any]:
    """The labels, and the rows for distances. Of a frame, only the columns that a fit used."""
    labels, data = read_members(fit, data)
    if isinstance(fit, Fit) and isinstance(data, pd.DataFrame):
        used = list(fit.columns) if fit.preparation is None else fit.preparation.layout.names
        data = data[used] if set(used) <= set(data.columns) else data
    return labels, data
