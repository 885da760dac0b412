"""Resampled data, as a frequency for each of the data's own rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from probclust.data.sources import is_pandas
from probclust.metrics.labels import read_labels


@dataclass(frozen=True)
class Resampler:
    frequencies: Float[np.ndarray, " rows"]
    """0 for rows that the fit to the whole data did not use."""
    groups: Int[np.ndarray, " rows"] | None
    fraction: float | None
    """The share to draw without replacement; None for the bootstrap."""

    @staticmethod
    def of(data: Any, n_rows: int, frequencies: Any, groups: Any, fraction: float | None) -> "Resampler":
        frequencies = np.where(_blank_rows(data), 0, np.ones(n_rows) if frequencies is None else frequencies)
        if groups is not None:
            groups = read_labels(groups, "groups", index=data.index if is_pandas(data) else None).codes
        return Resampler(frequencies, groups, fraction)

    def draw(self, rng: np.random.Generator) -> Float[np.ndarray, " rows"]:
        if self.groups is None:
            return self._counts(self.frequencies, rng)
        # A group that is drawn twice counts once: frequencies would lengthen it, not repeat it.
        present = np.bincount(self.groups, self.frequencies) > 0
        return self.frequencies * (self._counts(1.0 * present, rng) > 0)[self.groups]

    def _counts(self, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        counts, used = np.zeros(len(sizes)), sizes > 0
        sizes = sizes[used]
        if self.fraction is None:
            counts[used] = rng.multinomial(round(sizes.sum()), sizes / sizes.sum())
        else:
            units = np.ceil(sizes).astype(np.int64)
            wanted = max(round(self.fraction * units.sum()), 1)
            counts[used] = rng.multivariate_hypergeometric(units, wanted) * sizes / units
        return counts


def _blank_rows(data: Any) -> Any:
    """Rows with no values all get the largest cluster's label, which says nothing about its stability."""
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    if not (is_pandas(data) or isinstance(data, list | tuple) or hasattr(data, "__array__")):
        return False
    missing = np.asarray(pd.isna(data if is_pandas(data) else np.asarray(data)))
    return missing.reshape(len(missing), -1).all(axis=1)
