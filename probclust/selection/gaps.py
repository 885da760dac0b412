"""`pc.gap`: the gap statistic (Tibshirani, Walther and Hastie 2001)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from probclust.data.arguments import whole_number
from probclust.data.points import read_points
from probclust.errors import InputError
from probclust.inference.em import EM
from probclust.inference.progress import Progress
from probclust.models.kmeans import KMeans
from probclust.results.fit import Fit
from probclust.runtime import parallel_map
from probclust.selection.refits import Choice, Refits, inertia_curve, inertia_of
from probclust.selection.sweep import DEFAULT_K

_BOXES = {"pca": "a box along the principal axes", "uniform": "a box along the columns"}
_ONE_RUN = EM(restarts=1, tol=1e-4)
_FRESH_RUNS = 2
_FEW_ROWS = 1000  # up to here, chance optima are far enough apart to need the full search


@dataclass(frozen=True, eq=False, repr=False)
class Gap(Choice):
    """Its `table` has `k`, `log_inertia`, its mean `expected` over the references, their `gap`, and `se`."""

    reference: str
    replicates: int

    def _verdict(self) -> str:
        verdict = f"The gap statistic picks k = {self.k}"
        if self.k == max(self._fits) > min(self._fits):
            verdict += ", the largest tried, so try more"
        return f"{verdict} ({self.replicates} references from {_BOXES[self.reference]}):"


class _Box(NamedTuple):
    centre: Float[np.ndarray, " d"]
    axes: Float[np.ndarray, "axes d"]
    low: Float[np.ndarray, " axes"]
    high: Float[np.ndarray, " axes"]

    @staticmethod
    def around(points: np.ndarray, weights: np.ndarray, principal: bool) -> "_Box":
        centre = np.average(points, axis=0, weights=weights)
        deviations = (points - centre)[weights > 0]
        if principal:
            axes = np.linalg.svd(deviations * np.sqrt(weights[weights > 0, None]), full_matrices=False)[2]
            # The sign of a singular vector is arbitrary, and must not change the draws.
            axes *= np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
        else:
            axes = np.eye(len(centre))
        along = deviations @ axes.T
        return _Box(centre, axes, along.min(axis=0), along.max(axis=0))

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        along = rng.uniform(self.low, self.high, (n, len(self.axes)))
        return self.centre + np.einsum("na,ad->nd", along, self.axes)  # BLAS would wake its threads


def gap(
    make_model: Callable[..., Any],
    data: Any,
    *,
    k: Any = DEFAULT_K,
    replicates: int = 50,
    reference: str = "pca",
    engine: Any = None,
    seed: Any = 0,
    progress: bool | None = None,
    **keywords: Any,
) -> Gap:
    """Compare the log within-cluster sum of squares at each k with that of data without clusters.

    The choice is the smallest k whose gap is at least the next one's, less the next one's standard error.

    Args:
        replicates: how many reference data sets to draw and fit.
        reference: they are uniform in the data's bounding box along its principal axes ("pca") or along its
            columns ("uniform").
        keywords: `frequencies`, `prepare`, and arguments of `make_model`.
    """
    if not isinstance(reference, str) or reference not in _BOXES:
        raise InputError(f"reference must be 'pca' or 'uniform', not {reference!r}")
    replicates = whole_number("replicates", replicates, least=2)
    refits = Refits.read(make_model, k, engine, seed, keywords)
    if others := sorted(set(refits.options) - {"frequencies", "prepare"}):
        raise InputError(f"gap cannot use {', '.join(others)}: its uniform reference data has none")
    refits.require_coordinates("gap")
    points, columns, index = read_points(data, "gap")
    with Progress(progress, "gap", "fit", len(refits.models) * (replicates + 1)) as bar:
        fits, not_fitted = refits.fit_each(data, bar)
        if preparation := next(iter(fits.values())).preparation:
            points, columns, _ = read_points(preparation.apply(data), "gap")
        weights = refits.per_row("frequencies", index)
        n = len(points) if weights is None else round(weights.sum())
        not_fitted |= {one: f"it must be below the {n} observations" for one in fits if one >= n}
        fits = {one: fit for one, fit in fits.items() if one < n}
        box = _Box.around(points, np.ones(len(points)) if weights is None else weights, reference == "pca")
        if not fits or (box.low == box.high).all():
            raise InputError(f"gap needs rows that differ, and more of them than k, but the data has {n}")

        def simulate(replicate: int) -> list[float]:
            rng = refits.random(replicate)
            drawn, seed = box.draw(n, rng), int(rng.integers(2**31))
            names = None if index is None else columns
            inertias = [_reference_inertia(refits, one, fits[one], drawn, names, seed) for one in fits]
            bar.advance(len(refits.models))
            return inertias

        simulated = np.log(parallel_map(simulate, range(replicates)))
    table = _tabulate(list(fits), inertia_curve(fits, lambda: points, weights), simulated)
    return Gap(_first_within_error(table), table, fits, not_fitted, reference, replicates)


def _reference_inertia(refits: Refits, k: int, like: Fit, drawn: np.ndarray, names: Any, seed: int) -> float:
    def inertia(data: Any, **changes: Any) -> float:
        try:
            return inertia_of(
                refits.fit(k, data, frequencies=None, prepare=None, **changes), lambda: drawn, None
            )
        except InputError as refusal:
            raise InputError(f"{like.model} cannot be fitted to uniform reference data: {refusal}") from None

    if refits.engine is not None or not isinstance(like.model, KMeans) or len(drawn) <= _FEW_ROWS:
        return inertia(drawn if names is None else pd.DataFrame(drawn, columns=list(names)), seed=seed)
    # If the data has no clusters it is like a reference, so the full search on it has found where the best
    # optimum lies. Fresh runs alone miss that, which would widen the gap.
    fresh = [inertia(drawn, engine=_ONE_RUN, seed=seed + run) for run in range(_FRESH_RUNS if k > 1 else 0)]
    return min([inertia(drawn, engine=_ONE_RUN, init=like.params["mean"]), *fresh])


def _tabulate(ks: list[int], observed: np.ndarray, simulated: np.ndarray) -> pd.DataFrame:
    with np.errstate(divide="ignore"):  # a perfect fit has an infinite gap
        logs, expected = np.log(observed), simulated.mean(axis=0)
    error = simulated.std(axis=0, ddof=1) * np.sqrt(1 + 1 / len(simulated))
    return pd.DataFrame(
        {"k": ks, "log_inertia": logs, "expected": expected, "gap": expected - logs, "se": error}
    )


def _first_within_error(table: pd.DataFrame) -> int:
    to_reach = (table["gap"] - table["se"]).shift(-1, fill_value=-np.inf)
    return int(table["k"][table["gap"] >= to_reach].iloc[0])
