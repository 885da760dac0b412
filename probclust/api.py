"""`pc.fit`, `pc.segment` and `pc.load`."""

from dataclasses import replace
from typing import Any

import numpy as np

from probclust.classical.method import Method
from probclust.data.arguments import read_seed
from probclust.data.context import read_table
from probclust.data.init import read_init
from probclust.data.layout import Layout
from probclust.data.preparation import Prepare
from probclust.data.sources import numeric_array, open_source
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.gaussian import Gaussian
from probclust.geometry.distances import Distance
from probclust.geometry.seeding import distances_to
from probclust.geometry.spaces import standardised
from probclust.inference.base import Engine, Problem, Solution
from probclust.inference.bp import BP
from probclust.inference.em import EM
from probclust.inference.gibbs import Gibbs
from probclust.inference.progress import Progress
from probclust.models.base import Model, Prepared
from probclust.models.coupled import CoupledModel, Start
from probclust.models.kmeans import KMeans
from probclust.models.potts.model import Potts
from probclust.models.unbounded import DirichletProcess, DPMeans
from probclust.results.archive import read_fit
from probclust.results.coupled_fit import CoupledFit, solve_coupled
from probclust.results.fit import Fit
from probclust.results.image_fit import default_sampler
from probclust.results.kinds import fit_type
from probclust.results.mixture_fit import MixtureFit
from probclust.results.predictor import in_canonical_order, one_hot
from probclust.runtime import programs, scope

_SOFT_INIT_CELLS = 2**25  # beyond this an earlier fit gives its labels, so that rows x k is not held


def fit(
    model: Model,
    data: Any,
    engine: Engine | None = None,
    *,
    seed: Any = 0,
    init: Any = None,
    progress: bool | None = None,
    frequencies: Any = None,
    sampling_weights: Any = None,
    known_labels: Any = None,
    covariates: Any = None,
    groups: Any = None,
    held_out: Any = None,
    mask: Any = None,
    prepare: Prepare | str | None = None,
) -> Fit:
    """Fit a model to data. The result is a `Fit`, with the members that the model can have.

    Args:
        model: such as `GMM(3)` or `KMeans(3)`.
        data: rows x columns, as an array, a sparse matrix, or a pandas or polars frame; a graph; or an
            image. It is copied.
        engine: by default `EM()`; `Gibbs` for `DirichletProcess` and `Potts`; `BP()` for topics and
            networks.
        seed: an int or a JAX key. One seed gives one result, on one machine and version.
        init: a label for each row, rows x k responsibilities, k x columns centres, or an earlier `Fit`.
            It means one run, which begins with the parameter step.
        progress: whether to draw a bar. By default, only for slow fits in a terminal or notebook.
        frequencies: how often each row occurs.
        sampling_weights: survey weights. They are rescaled to mean 1, and scores become pseudo-likelihoods.
        known_labels: each row's class, or -1 or a missing value where it is not known.
        covariates: an array or frame with a row for each of the data's, for `Regression`, `trials`,
            `membership` or a likelihood that takes them; for `SBM`, the nodes' attributes.
        groups: a value for each row. Rows with the same one share one label.
        held_out: for `SBM`, pairs of nodes whose link is unknown.
        mask: for `Potts`, which pixels to segment. The others get the label -1.
        prepare: scaling or principal components, which the fit also applies to new rows: a `Prepare`, or the
            name of a scale.

    Raises:
        InputError: if the data or an argument cannot be used.
    """
    check_model(model)
    engine, seed = check_engine(engine), read_seed(seed)
    table = read_for(
        model,
        data,
        prepare,
        frequencies=frequencies,
        covariates=covariates,
        groups=groups,
        sampling_weights=sampling_weights,
        known_labels=known_labels,
        held_out=held_out,
        mask=mask,
    )
    with Progress(progress, str(model)) as bar:
        return fit_table(model, table, engine, seed, init, bar, model.most_clusters)


def segment(
    image: Any,
    k: int,
    mask: Any = None,
    engine: Engine | None = None,
    *,
    coupling: float | None = None,
    spacing: Any = None,
    channel_axis: Any = "auto",
    alpha: bool | None = None,
    covariance: str = "full",
    **options: Any,
) -> Fit:
    """`fit(Potts(Gaussian(covariance), k, ...), image, engine, mask=mask, **options)`."""
    model = Potts(Gaussian(covariance), k, coupling, spacing, channel_axis, alpha=alpha)
    return fit(model, image, engine, mask=mask, **options)


def load(path: Any, model: Model | None = None) -> Fit:
    """A fit that `Fit.save` wrote. No code is read from the file: a custom family needs `model` to predict.

    Raises:
        InputError: if the file is absent, damaged, of another kind, or of a newer format.
    """
    return read_fit(path, model)


def read_for(model: Model, data: Any, prepare: Any, **per_row: Any) -> Table:
    if prepare is None:
        return model.read(data, **per_row)
    if (
        isinstance(model, CoupledModel)
        or model.reading
        or getattr(model, "metric", None) == Distance("precomputed")
    ):
        raise InputError(f"prepare is for a table of measurements, which {model} does not take")
    raw = read_table(data, per_row["frequencies"], sampling_weights=per_row["sampling_weights"])
    preparation = Prepare.read(prepare).learn(raw)
    table = model.read(preparation.of_table(raw), **per_row)
    return replace(table, remarks=table.remarks._replace(preparation=preparation))


def check_model(model: Any) -> Model:
    if not isinstance(model, Model):
        raise InputError(f"model must be a model such as pc.GMM(3), not {_name(model)}")
    return model


def check_engine(engine: Any) -> Engine | None:
    if engine is not None and not isinstance(engine, Engine):
        raise InputError(f"engine must be an engine such as pc.EM(), not {_name(engine)}")
    return engine


def _name(thing: Any) -> str:
    if callable(thing) and hasattr(thing, "__name__"):
        return f"{thing.__name__} itself: call it"
    return repr(thing) if isinstance(thing, str | int) else f"an object of type {type(thing).__name__}"


def fit_table(
    model: Model, table: Table, engine: Engine | None, seed: int, init: Any, bar: Progress, room: int
) -> Fit:
    """`fit` on checked arguments, in a program with room for `room` clusters."""
    programs.review()
    model.require_room(table)
    with scope():
        prepared = model.prepare(table)
        start = None if init is None else _start(init, model, table, prepared)
    return fit_prepared(model, prepared, engine or default_engine(model, table), seed, start, bar, room)


def default_engine(model: Model, table: Table) -> Engine | None:
    if isinstance(model, Method):
        return None
    if isinstance(model, Potts):
        return default_sampler(table)
    return (
        BP() if isinstance(model, CoupledModel) else Gibbs() if isinstance(model, DirichletProcess) else EM()
    )


def fit_prepared(
    model: Model,
    prepared: Prepared,
    engine: Any,
    seed: int,
    start: Any,
    bar: Progress,
    room: int,
) -> Fit:
    settled, table, layout = prepared
    with scope():
        if isinstance(settled, Method):
            if engine is not None:
                raise InputError(f"{model} is an algorithm of its own, and takes no engine")
            found = settled.solve(Problem(settled, table, room, seed, start, bar))
            return settled.fit_type(model, None, found, table, layout, settled, room)
        if isinstance(settled, CoupledModel):
            outcome = solve_coupled(engine, Problem(settled, table, room, seed, None, bar, start))
            return fit_type(settled)(model, engine, outcome, table, layout, settled, room)
        solution = engine.solve(Problem(settled, table, room, seed, start, bar))
        if not isinstance(solution, Solution):
            raise InputError(
                f"{type(engine).__name__}.solve must return steps.solution(...), not {_name(solution)}"
            )
        return MixtureFit(model, engine, in_canonical_order(solution), table, layout, settled, room)


def _start(init: Any, model: Model, table: Table, prepared: Prepared) -> Any:
    _, used, layout = prepared
    if isinstance(model, DirichletProcess | DPMeans):
        raise InputError(f"{model} infers its own clusters, and takes no init")
    if isinstance(model, Method) and not model.takes_init:
        raise InputError(f"{model} takes no init")
    k = model.most_clusters
    if isinstance(init, Fit) and init.k != k:
        raise InputError(f"init is a fit with k = {init.k}, but the model has k = {k}")
    if isinstance(model, CoupledModel):
        if isinstance(init, CoupledFit):
            return init._start_for(prepared, table)
        if isinstance(model, Potts) and not isinstance(init, Fit):
            return Start(read_init(table.remarks.grid.of_each_pixel("init", init, k), used, k))
        given = _given(init, model, table, used, layout)
        return Start(one_hot(given, k) if given.ndim == 1 else given)
    if isinstance(init, Fit) and (
        not isinstance(init, MixtureFit) or init.preparation or table.remarks.preparation
    ):
        init = init.responsibilities
    elif (preparation := table.remarks.preparation) and np.shape(init) == (k, len(preparation.unit)):
        init = preparation.apply(init)
    return _given(init, model, table, used, layout)


def _given(init: Any, model: Model, table: Table, used: Table, layout: Layout) -> np.ndarray:
    """Labels or responsibilities."""
    k, hard = model.most_clusters, isinstance(model, KMeans)
    if isinstance(init, MixtureFit):
        soft = not hard and table.n_rows * k <= _SOFT_INIT_CELLS
        start = init._predictor.for_all_rows(init._select(table), "responsibilities" if soft else "labels")
        start = used.of_counted(start)
        return start if soft else start.astype(np.int32)
    if not isinstance(model, CoupledModel) and _are_centres(init, table, k):
        if used.sparse or used.codings:
            raise InputError("init cannot be centres for sparse or categorical data: give labels")
        if table.index is not None and hasattr(init, "columns"):
            init = np.transpose(open_source(init, table.columns).cells)
        centres = numeric_array("init", init).reshape(k, -1)
        if not np.isfinite(centres).all():
            raise InputError("init has a centre that is not finite")
        centres = standardised(used, centres[:, layout.kept], hard)
        parts = (
            distances_to(centres, standardised(used, used.values[rows], hard)).argmin(axis=0)
            for rows in used.chunks()
        )
        labels = np.concatenate(list(parts)).astype(np.int32)
        if not hard and not (sizes := np.bincount(labels, minlength=k)).all():
            raise InputError(f"centre {sizes.argmin()} of init is the nearest to no row")
        return labels
    start = read_init(init, used, k)
    return start.argmax(axis=1).astype(np.int32) if start.ndim == 2 and hard else start


def _are_centres(init: Any, table: Table, k: int) -> bool:
    if not hasattr(init, "__len__") or len(init) != k or k == table.n_input_rows:
        return False
    shape = numeric_array("init", init).shape
    return shape == (k, table.n_columns) or (shape == (k,) and table.n_columns == 1)
