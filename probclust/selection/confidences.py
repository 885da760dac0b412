"""`pc.confidence`: how often each row keeps its cluster when the rows are resampled."""

from typing import Any

import numpy as np

from probclust.api import fit_prepared
from probclust.data.arguments import read_seed, whole_number
from probclust.errors import InputError
from probclust.inference.progress import Progress
from probclust.metrics.external import cross_count
from probclust.metrics.labels import NOISE
from probclust.models.base import Prepared
from probclust.results.fit import Fit, frozen
from probclust.runtime import parallel_map
from probclust.selection.refits import read_fraction
from probclust.selection.replicates import random_stream
from probclust.selection.subsamples import Resampler


def confidence(
    fit: Fit,
    replicates: int = 50,
    *,
    fraction: float | None = None,
    seed: Any = 0,
    progress: bool | None = None,
) -> np.ndarray:
    """For each row, the share of refits to resampled rows that give it the cluster that `fit` does.

    A refit labels every row, drawn or not. Its clusters are matched one to one with the fit's, and noise with
    noise. A row that was not fitted gets NaN.

    Args:
        fraction: draw this share of the rows without replacement. By default, the bootstrap; or 0.8 for a
            density method without `eps`, which would take a row's copies for a cluster.
    """
    if not isinstance(fit, Fit) or fit.model.reading is not None:
        raise InputError("confidence resamples rows, so it needs the result of pc.fit on a table")
    replicates, seed, table = whole_number("replicates", replicates), read_seed(seed), fit._data("confidence")
    fraction = read_fraction(fraction, [fit.model])
    groups = None if table.context.groups is None else table.context.groups[: table.n_rows]
    resampler, labels = Resampler(np.array(table.counts), groups, fraction), table.of_counted(fit.labels)

    def agreement(replicate: int) -> np.ndarray | InputError:
        rng = random_stream(seed, replicate)
        drawn = Prepared(fit._settled, table.reweighted(resampler.draw(rng)), fit._layout)
        try:
            refit = fit_prepared(
                fit.model, drawn, fit.engine, int(rng.integers(2**31)), None, Progress(False), fit._room
            )
            return _matched(table.of_counted(refit.labels), labels, table.weights) == labels
        except InputError as refusal:  # as when too few distinct rows are drawn
            return refusal
        finally:
            bar.advance()

    with Progress(progress, "confidence", "fit", replicates) as bar:
        outcomes = parallel_map(agreement, range(replicates))
    if not (votes := [one for one in outcomes if isinstance(one, np.ndarray)]):
        raise InputError(f"no resample could be fitted: {outcomes[0]}")
    return frozen(table.for_input_rows(np.sum(votes, axis=0) / replicates, np.nan))


def _matched(found: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`found` in the numbers of `labels`. A cluster with no partner gets a number that no row has."""
    from scipy.optimize import linear_sum_assignment

    overlap = cross_count(found - NOISE, labels - NOISE, np.array(weights)).toarray()[1:, 1:]
    partners = np.append(np.full(len(overlap), NOISE - 1), NOISE)
    own, other = linear_sum_assignment(overlap, maximize=True)
    partners[own] = other
    return partners[found]
