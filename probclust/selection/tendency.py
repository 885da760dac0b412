"""`pc.hopkins`: whether the rows are more clustered than uniform ones (Hopkins and Skellam 1954)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import betaincc, expit, logsumexp

from probclust.data.arguments import read_seed, whole_number
from probclust.data.points import read_points
from probclust.errors import InputError
from probclust.runtime import CORES

_FEW_COLUMNS = 10  # with more, the tree visits most rows for every probe


@dataclass(frozen=True, eq=False, repr=False)
class Hopkins:
    """The result of `pc.hopkins`."""

    statistic: float
    """About 0.5 for uniform rows, near 1 for clustered ones, and near 0 for evenly spaced ones."""
    p_value: float
    """The chance that uniform rows give a statistic this high."""
    _table: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """For each probe, the distance to the nearest row from a `uniform` point and from a `sampled` row."""
        return self._table.copy()

    def __float__(self) -> float:
        return self.statistic

    def __repr__(self) -> str:
        return (
            f"Hopkins statistic {self.statistic:.3f} from {len(self._table)} probes, p = {self.p_value:.2g} "
            "(0.5 is uniform, 1 is clustered)"
        )


def hopkins(data: Any, *, probes: int | None = None, seed: Any = 0) -> Hopkins:
    """Compare the distances to the nearest row from uniform points, u, and from sampled rows, w.

    The statistic is Σ u^d / (Σ u^d + Σ w^d) over the d columns that vary. Opposite sides of the bounding box
    are joined, so that its edges do not lengthen distances and uniform rows give Beta(probes, probes).

    Args:
        probes: how many of each. By default a tenth of the rows, and at most 1000, or 100 above 10 columns.
    """
    # A stream apart from `default_rng(seed)`: if that made the data, the probes would land on the rows.
    rng = np.random.default_rng(read_seed(seed)).spawn(1)[0]
    points = read_points(data, "hopkins").values
    points = points - points.min(axis=0)
    points = points[:, points.any(axis=0)]
    n, d = points.shape
    if n < 3 or not d:
        raise InputError(f"hopkins needs at least 3 rows, not all equal, but the data has {n if d else 1}")
    most = 1000 if d <= _FEW_COLUMNS else 100
    probes = int(np.clip(n // 10, 1, most)) if probes is None else whole_number("probes", probes)
    if probes > n:
        raise InputError(f"probes must be at most the {n} rows, not {probes}")
    sides = points.max(axis=0) * (n + 1) / (n - 1)  # a sample's range falls short of its box's by this
    tree = KDTree(points, boxsize=sides)
    uniform = tree.query(rng.random((probes, d)) * sides, workers=CORES)[0]
    sampled = tree.query(points[rng.choice(n, probes, replace=False)], [2], workers=CORES)[0][:, 0]
    with np.errstate(divide="ignore"):  # a repeated row is at distance 0
        statistic = float(expit(logsumexp(d * np.log(uniform)) - logsumexp(d * np.log(sampled))))
    table = pd.DataFrame({"uniform": uniform, "sampled": sampled})
    return Hopkins(statistic, float(betaincc(probes, probes, statistic)), table)
