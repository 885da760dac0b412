"""Whether responsibilities are as sure as they are right."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from probclust.data.arguments import whole_number
from probclust.data.sources import describe_row, in_row_order, numeric_array
from probclust.errors import InputError
from probclust.metrics.external import cross_count
from probclust.metrics.labels import NOISE, Labels, index_of, read_labels
from probclust.results.fit import Fit

_ROUNDING = 0.02  # how far a row's probabilities may add up from 1, as after printing to two decimals


def calibration_error(truth: Any, probabilities: Any, *, bins: int = 15, match: bool = True) -> float:
    """The expected calibration error of the top label (Guo et al. 2017). Lower is better.

    Rows are binned by their largest probability, in equal steps from 0 to 1. The error is the difference
    between a bin's mean probability and its accuracy, averaged by size.

    Args:
        probabilities: rows x k, or a `Fit`, whose noise is left out.
        match: pair clusters with classes one to one, so that the most rows are right. A cluster left over is
            always wrong. If False, `truth` holds column numbers.
    """
    bins, classes = whole_number("bins", bins), read_labels(truth, "truth")
    shares, kept = _read_probabilities(probabilities, classes, index_of(truth))
    codes, top, confidence = classes.codes[kept], shares.argmax(axis=1), shares.max(axis=1)
    if match:
        cluster_of = np.full(classes.k, NOISE)
        paired, partners = linear_sum_assignment(cross_count(codes, top).toarray(), maximize=True)
        cluster_of[paired] = partners
    else:
        if strays := [name for name in classes.names[np.unique(codes)] if name not in range(shares.shape[1])]:
            raise InputError(
                f"with match=False truth must hold column numbers below {shares.shape[1]}, not {strays[0]!r}"
            )
        cluster_of = classes.names.to_numpy()
    places = np.searchsorted(np.arange(1, bins) / bins, confidence)
    return float(np.abs(np.bincount(places, confidence - (cluster_of[codes] == top))).sum() / len(top))


def _read_probabilities(probabilities: Any, classes: Labels, index: Any) -> tuple[np.ndarray, np.ndarray]:
    """Rows x k for the rows that are not noise, and which those are."""
    kept = np.ones(len(classes.codes), bool)
    if isinstance(probabilities, Fit):
        probabilities, kept = probabilities.responsibilities, probabilities.labels.ravel() != NOISE
    shares = numeric_array("probabilities", in_row_order(probabilities, index)).astype(np.float64, copy=False)
    if shares.shape[:-1] != classes.shape:
        wanted = " x ".join(map(str, classes.shape))
        raise InputError(f"probabilities must be {wanted} x k to go with truth, but has shape {shares.shape}")
    if not kept.any():
        raise InputError("every row of the fit is noise")
    shares = shares.reshape(len(kept), -1)
    if (bad := kept & ~((shares >= 0).all(axis=1) & (np.abs(shares.sum(axis=1) - 1) <= _ROUNDING))).any():
        row = int(bad.argmax())
        raise InputError(
            "probabilities must be at least 0 and add up to 1, "
            f"but {describe_row(index, row)} has {shares[row]}"
        )
    return shares[kept], kept
