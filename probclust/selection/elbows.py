"""`pc.elbow`: the k after which more clusters gain little."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from probclust.data.points import read_points
from probclust.errors import InputError
from probclust.inference.progress import Progress
from probclust.metrics.labels import index_of
from probclust.results.fit import Fit
from probclust.selection.refits import Choice, Refits, inertia_curve
from probclust.selection.sweep import DEFAULT_K

_LOSSES = {"deviance": "log_likelihood", "distance": "total_distance", "inertia": "labels"}
"""In order of preference, with the member that each needs."""


@dataclass(frozen=True, eq=False, repr=False)
class Elbow(Choice):
    """Its `table` has `k`, the loss named in `by`, and `bend`: how far the curve is below its chord."""

    by: str

    def _verdict(self) -> str:
        return f"The elbow of the {self.by} is at k = {self.k}:"


def elbow(
    make_model: Callable[..., Any],
    data: Any,
    *,
    k: Any = DEFAULT_K,
    by: str = "auto",
    engine: Any = None,
    seed: Any = 0,
    progress: bool | None = None,
    **keywords: Any,
) -> Elbow:
    """Fit `make_model(k=k)` at each k, and find where the loss is farthest below the line between its ends.

    Inertia is taken on a log scale, where it is the deviance of spherical clusters. Otherwise the first few
    splits, which gain the most, would hide the later ones.

    Args:
        by: "deviance" (-2 log L), "distance" (the total of `KMedoids`, also on a log scale) or "inertia" (the
            within-cluster sum of squares). "auto" is the first of these that the model has.
        keywords: those of `pc.fit` go to it, and the others to `make_model`.
    """
    if by not in ("auto", *_LOSSES):
        raise InputError(f"by must be 'auto', 'inertia', 'distance' or 'deviance', not {by!r}")
    refits = Refits.read(make_model, k, engine, seed, keywords)
    _require_three(len(refits.models), "k has")
    with Progress(progress, "elbow", "fit", len(refits.models)) as bar:
        fits, not_fitted = refits.fit_each(data, bar)
    _require_three(len(fits), f"{next(iter(not_fitted.values()), '')}, which leaves")
    if by == "auto":
        by = next(name for name, own in _LOSSES.items() if all(hasattr(fit, own) for fit in fits.values()))
    ks, losses = np.array(list(fits)), _losses(refits, fits, data, by)
    if by != "deviance" and not losses.all():
        bends = 1.0 * (ks == ks[losses.argmin()])  # a perfect fit leaves nothing to gain
    else:
        bends = _bends(ks, np.log(losses) if by != "deviance" else losses)
    table = pd.DataFrame({"k": ks, by: losses, "bend": bends})
    return Elbow(int(ks[bends.argmax()]), table, fits, not_fitted, by)


def _require_three(count: int, subject: str) -> None:
    if count < 3:
        raise InputError(f"an elbow needs at least 3 values of k, but {subject} {count}")


def _losses(refits: Refits, fits: dict[int, Fit], data: Any, by: str) -> np.ndarray:
    if by == "deviance":
        return np.array([-2 * fit.log_likelihood for fit in fits.values()])
    if by == "distance":
        if other := next((fit for fit in fits.values() if not hasattr(fit, _LOSSES[by])), None):
            raise InputError(f"by='distance' is for KMedoids, not {other.model}")
        return np.array([fit.total_distance for fit in fits.values()])
    refits.require_coordinates("the elbow of the inertia")
    points = cache(
        lambda: read_points(next(iter(fits.values()))._as_prepared(data), "the elbow of the inertia").values
    )
    weights = refits.weights(index_of(data))
    return inertia_curve(fits, points, weights)


def _bends(ks: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """The drop from the chord to the curve, as a share of the curve's range (Satopää et al. 2011)."""
    return (np.interp(ks, ks[[0, -1]], curve[[0, -1]]) - curve) / (np.ptp(curve) or 1)
