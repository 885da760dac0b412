"""The `init` of `pc.fit`, in the form that an engine starts from."""

from collections.abc import Callable
from typing import Any

import numpy as np

from probclust.classical.fit import ClassicalFit
from probclust.classical.method import Method
from probclust.data.context import read_new
from probclust.data.init import read_init
from probclust.data.sources import numeric_array, open_source
from probclust.data.streamed import Chunk
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.geometry.nearest import rank_scores
from probclust.geometry.seeding import distances_to
from probclust.geometry.spaces import standardised
from probclust.models.base import Model, Prepared
from probclust.models.coupled import CoupledModel, Start
from probclust.models.kmeans import KMeans
from probclust.models.unbounded import DirichletProcess, DPMeans
from probclust.results.coupled_fit import CoupledFit
from probclust.results.fit import Fit
from probclust.results.mixture_fit import MixtureFit
from probclust.results.predictor import one_hot
from probclust.runtime import parallel_map

_SOFT_INIT_CELLS = 2**25  # beyond this an earlier fit gives its labels, so that rows x k is not held


def start_from(init: Any, model: Model, table: Table, prepared: Prepared) -> Any:
    """Labels or responsibilities for the rows that count; a `Start` for a coupled model."""
    if isinstance(model, DirichletProcess | DPMeans):
        raise InputError(f"{model} infers its own clusters, and takes no init")
    if isinstance(model, Method) and not model.takes_init:
        raise InputError(f"{model} takes no init")
    k, preparation, census = model.most_clusters, table.remarks.preparation, table.remarks.census
    if isinstance(init, Fit) and init.k != k:
        raise InputError(f"init is a fit with k = {init.k}, but the model has k = {k}")
    if isinstance(init, ClassicalFit) and (init._solution.labels < 0).any():
        raise InputError("init is a fit with noise: give a label for every row")
    if isinstance(model, CoupledModel):
        if isinstance(init, CoupledFit):
            return init._start_for(prepared, table)
        if table.remarks.grid is not None and not isinstance(init, Fit):
            return Start(read_init(table.remarks.grid.of_each_pixel("init", init, k), prepared.table, k))
        given = _given(init, model, table, prepared)
        return Start(one_hot(given, k) if given.ndim == 1 else given)
    if isinstance(init, Fit) and (not isinstance(init, MixtureFit) or init.preparation or preparation):
        init = init.responsibilities
    elif preparation and np.shape(init) == (k, len(preparation.unit)):
        init = preparation.apply(init)
    if census and not isinstance(init, Fit) and not _are_centres(init, table, k):
        with census.feed.team.together():
            own = _numbered(init, census.n_rows, k)[census.positions]
        return prepared.table.of_counted(np.concatenate(census.feed.team.gather(own)))
    return _given(init, model, table, prepared)


def start_for_blocks(
    init: Any, model: Model, table: Table, prepared: Prepared
) -> Callable[[Chunk], np.ndarray]:
    """The same for each block of a stream, of which `table` is the sample."""
    k, hard = model.most_clusters, isinstance(model, KMeans)
    if isinstance(init, MixtureFit):

        def predicted(chunk: Chunk) -> np.ndarray:
            covariates = chunk.part.per_row.get("covariates") if init._table.covariate_layout else None
            rows = read_new(init._layout, init._table, chunk.part.piece, covariates)
            return _predicted(init, rows, chunk.table, soft=not hard)

        return predicted
    if not isinstance(init, Fit) and _are_centres(init, table, k):
        centres = _centres(init, model, table, prepared)
        return lambda chunk: _nearest(centres, chunk.table, prepared.table, hard)
    given = _numbered(
        init.responsibilities if isinstance(init, Fit) else init, table.remarks.census.n_rows, k
    )
    given = given.argmax(axis=1).astype(np.int32) if hard and given.ndim == 2 else given
    return lambda chunk: chunk.table.of_counted(given[chunk.part.rows.start : chunk.part.rows.stop])


def _numbered(init: Any, n_rows: int, k: int) -> np.ndarray:
    """One process may lack some of the clusters, so labels are taken as their numbers."""
    given = numeric_array("init", init)
    if given.shape == (n_rows, k) and given.min() >= 0 and np.allclose(given.sum(axis=1), 1):
        return given.astype(np.float64, copy=False)
    if given.shape != (n_rows,) or given.dtype.kind not in "iu" or not 0 <= given.min() <= given.max() < k:
        raise InputError(
            f"init must be a Fit, {k} centres, or for each of the {n_rows:,} rows a label from 0 "
            f"to {k - 1} or "
            "responsibilities"
        )
    return given.astype(np.int32, copy=False)


def _given(init: Any, model: Model, table: Table, prepared: Prepared) -> np.ndarray:
    k, hard, used = model.most_clusters, isinstance(model, KMeans), prepared.table
    if isinstance(init, MixtureFit):
        return _predicted(init, init._select(table), used, not hard and table.n_rows * k <= _SOFT_INIT_CELLS)
    if not isinstance(model, CoupledModel) and _are_centres(init, table, k):
        labels = _nearest(_centres(init, model, table, prepared), used, used, hard)
        if not hard and not (sizes := np.bincount(labels, minlength=k)).all():
            raise InputError(f"centre {sizes.argmin()} of init is the nearest to no row")
        return labels
    start = read_init(init, used, k)
    return start.argmax(axis=1).astype(np.int32) if start.ndim == 2 and hard else start


def _predicted(init: MixtureFit, rows: Table, used: Table, soft: bool) -> np.ndarray:
    start = used.of_counted(init._predictor.for_all_rows(rows, "responsibilities" if soft else "labels"))
    return start if soft else start.astype(np.int32)


def _centres(init: Any, model: Model, table: Table, prepared: Prepared) -> np.ndarray:
    if prepared.table.sparse or prepared.table.codings:
        raise InputError("init cannot be centres for sparse or categorical data: give labels")
    if table.index is not None and hasattr(init, "columns"):
        init = np.transpose(open_source(init, table.columns).cells)
    centres = numeric_array("init", init).reshape(model.most_clusters, -1)
    if not np.isfinite(centres).all():
        raise InputError("init has a centre that is not finite")
    return centres[:, prepared.layout.kept]


def _nearest(centres: np.ndarray, table: Table, scaled_like: Table, common_unit: bool) -> np.ndarray:
    centres = standardised(scaled_like, centres, common_unit)

    def nearest(rows: slice) -> np.ndarray:
        points = standardised(scaled_like, table.values[rows], common_unit)
        return rank_scores(-distances_to(centres, points)).position

    return np.concatenate(parallel_map(nearest, list(table.chunks()))).astype(np.int32)


def _are_centres(init: Any, table: Table, k: int) -> bool:
    if not hasattr(init, "__len__") or len(init) != k or k == table.n_input_rows:
        return False
    shape = numeric_array("init", init).shape
    return shape == (k, table.n_columns) or (shape == (k,) and table.n_columns == 1)
