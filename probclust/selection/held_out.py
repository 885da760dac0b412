"""Each row's log density when it is left out of the fit: by cross-validation, or by PSIS."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probclust.api import fit_prepared
from probclust.data.sparse_table import pad_matrix
from probclust.data.table import Table, chunks
from probclust.errors import InputError
from probclust.inference.averaging import DrawScorer
from probclust.inference.progress import Progress
from probclust.models.base import Prepared
from probclust.results.export import as_arviz
from probclust.results.fit import Fit
from probclust.results.image_fit import ImageFit
from probclust.results.network_fit import NetworkFit
from probclust.runtime import parallel_map, scope

LARGEST_PARETO_K = 0.7
_MOST_REFITS = 8
_HELD_PIXELS = 2**14
_LOO_CELLS = 2**22  # rows x draws


class Pointwise(NamedTuple):
    log_densities: np.ndarray
    """For each row that counts; with groups, its group's."""
    pareto_k: float = np.nan
    """The largest, among the rows that were not refitted."""


def _refitted(fit: Fit, training: Table, seed: int) -> Fit:
    prepared = Prepared(fit._settled, training, fit._layout)
    return fit_prepared(fit.model, prepared, fit.engine, seed, None, Progress(False), fit._room)


def _without(fit: Fit, frequencies: np.ndarray, seed: int) -> np.ndarray:
    """Every row's log density under the same model and engine, fitted with other frequencies."""
    return _refitted(fit, fit._table.reweighted(frequencies), seed)._held_out(fit._table, seed)


def _of_links(fit: NetworkFit, folds: int, seed: int) -> Pointwise:
    """Each unit of weight goes to a fold. The rest of a Poisson graph is one too, so no pair is sampled."""
    from scipy.sparse import csr_array

    table, network = fit._table, fit._network
    held = np.random.default_rng([seed, folds]).multinomial(
        network.weights.astype(np.int64), np.full(folds, 1 / folds)
    )
    ends = network.sources, network.targets - (network.n_nodes - table.n_columns)

    def with_weights(weights: np.ndarray) -> Table:
        matrix = csr_array((weights * 1.0, ends), table.values.shape)
        matrix.eliminate_zeros()
        return replace(
            table, buffer=pad_matrix((matrix + matrix.T).tocsr() if network.undirected else matrix)
        )

    def score(fold: np.ndarray) -> np.ndarray:
        return _refitted(fit, with_weights(network.weights - fold), seed)._held_out(with_weights(fold), seed)

    return Pointwise(np.sum(parallel_map(score, [fold for fold in held.T if fold.any()]), axis=0))


def _of_pixels(fit: ImageFit, folds: int, seed: int) -> Pointwise:
    """A held-out pixel stays on the grid. Each fold takes a fit of the whole image, so few are used."""
    table = fit._table
    fold_of = np.random.default_rng([seed, folds]).permuted(np.arange(table.n_rows, dtype=np.int32) % folds)
    used = min(-(-_HELD_PIXELS * folds // table.n_rows), folds, table.n_rows)
    return Pointwise(sum(_without(fit, fold_of != fold, seed) * (fold_of == fold) for fold in range(used)))  # type: ignore[arg-type]


def _held_out(table: Table, folds: int, seed: int) -> np.ndarray:
    """Folds x rows: how much of each row's frequency is held out. A group stays together."""
    rng, counts, groups = np.random.default_rng([seed, folds]), table.counts, table.context.groups
    if groups is None and counts.max() > 1:
        held = rng.multinomial(counts.astype(np.int64), np.full(folds, 1 / folds)).T.astype(np.float64)
        held[rng.integers(folds, size=table.n_rows), np.arange(table.n_rows)] += counts % 1
        return held
    units = table.n_rows if groups is None else int(table.n_labels)
    fold_of = rng.permutation(units) % folds
    return counts * (
        (fold_of if groups is None else fold_of[groups[: table.n_rows]])
        == np.arange(min(folds, units))[:, None]
    )


def cross_validated(fit: Fit, folds: int, seed: int) -> Pointwise:
    """Each fold is fitted afresh: a start from the whole fit would have seen the held-out rows."""
    table = fit._data("cv")
    if isinstance(fit, NetworkFit):
        return _of_links(fit, folds, seed)
    if isinstance(fit, ImageFit):
        return _of_pixels(fit, folds, seed)
    held, counts = _held_out(table, folds, seed), table.counts

    def score(fold: np.ndarray) -> np.ndarray:
        try:
            return np.where(fold > 0, _without(fit, np.maximum(counts - fold, 0), seed), 0) * fold
        except InputError as error:
            raise InputError(f"a fold could not be fitted: {error}") from None

    return Pointwise(np.sum(parallel_map(score, list(held[held.any(axis=1)])), axis=0) / counts)


def leave_one_out(fit: Fit, seed: int) -> Pointwise:
    """By Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry 2017), or else by refits."""
    table = fit._data("loo")
    if table.surveyed:
        raise InputError("loo cannot leave out a row with a sampling weight: use by='cv'")
    units = np.arange(table.n_rows) if table.context.groups is None else table.group_firsts
    draws = fit._posterior("loo").thinned(int(np.clip(_LOO_CELLS * 4 // len(units), 200, 4000)))
    with scope():
        if table.context.groups is None:  # a part at a time, so that rows x draws is never held
            parts = (table.take(rows, room=min(table.n_rows, 2**13)) for rows in chunks(table.n_rows, 16))
            smoothed = [
                _smoothed(DrawScorer(fit._solution.structure, draws, part).whole(1)) for part in parts
            ]
        else:
            smoothed = [_smoothed(DrawScorer(fit._solution.structure, draws, table).whole(1)[:, units])]
    log_densities, shapes = np.concatenate(smoothed, axis=1)
    unit_of = (
        np.arange(table.n_rows) if table.context.groups is None else table.context.groups[: table.n_rows]
    )
    if (
        len(unreliable := np.flatnonzero(shapes > LARGEST_PARETO_K)) <= _MOST_REFITS
        and len(units) > fit.model.most_clusters
    ):
        counts = table.counts
        for unit in unreliable:
            left_out = np.where(
                unit_of == unit, np.minimum(counts, 1) if table.context.groups is None else counts, 0
            )
            log_densities[unit], shapes[unit] = (
                _without(fit, counts - left_out, seed)[units[unit]],
                -np.inf,
            )
    return Pointwise(log_densities[unit_of], float(shapes.max()))


def _smoothed(log_likelihoods: np.ndarray) -> np.ndarray:
    """From draws x rows: each row's left-out log density, and its Pareto k."""
    import arviz
    import xarray

    rows = xarray.Dataset({"data": (("chain", "draw", "row"), log_likelihoods[None])})
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):  # a large k is dealt with here
        result = arviz.loo(
            as_arviz({"posterior": rows.isel(row=0), "log_likelihood": rows}), pointwise=True, reff=1.0
        )
    pointwise = result.loo_i if arviz.__version__.startswith("0.") else result.elpd_i
    # A row that every draw gives the same density has no tail to fit.
    constant = np.ptp(log_likelihoods, axis=0) < 1e-9
    return np.stack(
        [
            np.where(constant, log_likelihoods[0], pointwise),
            np.where(constant, -np.inf, np.nan_to_num(result.pareto_k, nan=np.inf)),
        ]
    )
