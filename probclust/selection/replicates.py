"""Data sets simulated from a fit, with the rows' covariates, groups, known labels and gaps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from probclust.data.remarks import Remarks
from probclust.data.sparse_table import pad_matrix
from probclust.data.table import Table, chunks
from probclust.errors import InputError
from probclust.models.population import Population
from probclust.results.fit import Fit
from probclust.results.mixture_fit import MixtureFit
from probclust.runtime import checkpoint, scope

_MOST_REPEATS = 10**7
_MOST_ENTRIES = 2**27
_BATCH_CELLS = 2**21


def require_fit(fit: Any, name: str, purpose: str) -> Table:
    """Its table, if it has a likelihood and its data."""
    if not isinstance(fit, Fit):
        raise InputError(f"{name} must be the result of pc.fit, not a {type(fit).__name__}")
    if not isinstance(fit, MixtureFit):
        instead = "pc.stability or pc.confidence" if fit.engine is None else "pc.select"
        raise InputError(
            f"a {purpose} needs the exact likelihood of a mixture, which {fit.model} lacks: use {instead}"
        )
    fit._mixture(purpose)
    return fit._data(purpose)


def one_row_each(table: Table) -> Table:
    """The rows that count, in float64, each repeated by its frequency: every occurrence gets new values."""
    rows, weights = np.arange(table.n_rows), table.frequencies
    if table.remarks.frequencies is not None:
        if ((counts := table.counts) % 1).any():
            raise InputError(
                "simulating the data needs whole frequencies, but "
                f"{table.name_row(int((counts % 1).argmax()))} "
                f"has {counts[(counts % 1).argmax()]:g}: round them, or pass survey weights as "
                "sampling_weights"
            )
        if counts.sum() > max(_MOST_REPEATS, 4 * table.n_rows):
            raise InputError(
                f"simulating {counts.sum():,.0f} observations is beyond the limit of {_MOST_REPEATS:,}"
            )
        rows = np.repeat(rows, counts.astype(int))
        weights = (table.weights / counts)[rows] if table.surveyed and table.context.groups is None else None
    taken, (_, groups, copies, _) = table.take(rows, weights), table.context
    remarks = Remarks(
        frequencies=weights,
        sampling_weights=None if copies is None else copies[rows],
        covariates=taken.covariates,
        groups=None if groups is None else groups[rows],
        known=None if taken.context.known is None else taken.context.known[: len(rows)],
        group_names=table.group_names,
    )
    index = None if table.index is None else table.of_counted(table.index)[rows]
    return replace(taken, remarks=remarks, index=index, **remarks.divide(None))


def random_stream(seed: int, *purpose: int) -> np.random.Generator:
    """Apart from `default_rng(seed)`, which may well have made the data."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=purpose))


def simulate(population: Population, table: Table, seed: int, number: int) -> Table:
    """The replicate with this number."""
    checkpoint()
    rng = random_stream(seed, 0, number)
    with scope():
        if not table.sparse:
            return table.with_values(population.replicate(table, rng))
        from scipy.sparse import csr_array, vstack

        labels, parts, entries = population.labels_for(table, rng), [], 0
        for rows in chunks(table.n_rows, table.n_columns // 16 + 1):
            parts.append(csr_array(population.clusters.simulate(labels[rows], None, rng, table.values[rows])))
            if (entries := entries + parts[-1].nnz) > _MOST_ENTRIES:
                raise InputError(
                    "this model's rows are not sparse, and too many to simulate: check a fit to fewer rows"
                )
        return replace(table, buffer=pad_matrix(vstack(parts, "csr")))


def batches(table: Table, count: int) -> Iterator[range]:
    """The replicates' numbers, as many at a time as may be held."""
    step = int(np.clip(_BATCH_CELLS // (table.values.size + 1), 2, 100))
    return (range(first, min(first + step, count)) for first in range(0, count, step))
