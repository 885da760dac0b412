"""`pc.fit`, `pc.segment` and `pc.load`."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from probclust import __version__
from probclust.checkpoints import Checkpoint, Journal
from probclust.classical.method import Method
from probclust.data.arguments import read_seed
from probclust.data.preparation import Prepare
from probclust.data.sources import numeric_array
from probclust.data.streamed import Whole
from probclust.data.streams import joined
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Family
from probclust.families.gaussian import Gaussian
from probclust.inference.base import Engine, Problem, Solution
from probclust.inference.bp import BP
from probclust.inference.em import EM
from probclust.inference.gibbs import Gibbs
from probclust.inference.progress import Progress
from probclust.models.base import Model, Prepared
from probclust.models.coupled import CoupledModel
from probclust.models.potts.model import Potts
from probclust.models.unbounded import DirichletProcess
from probclust.reading import read_for
from probclust.results.archive import read_fit
from probclust.results.coupled_fit import solve_coupled
from probclust.results.fit import Fit
from probclust.results.image_fit import default_sampler
from probclust.results.kinds import fit_type
from probclust.results.mixture_fit import MixtureFit
from probclust.results.partial_fits import StreamedFit
from probclust.results.predictor import in_canonical_order
from probclust.runtime import programs, scope
from probclust.starting import start_for_blocks, start_from
from probclust.team import Team

_SEARCHED_DOCUMENTS = 20_000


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
    devices: Any = None,
    checkpoint: Any = None,
) -> Fit:
    """Fit a model to data. The result is a `Fit`, with the members that the model can have.

    Args:
        model: such as `GMM(3)` or `KMeans(3)`.
        data: rows x columns, as an array, a sparse matrix, or a pandas or polars frame; a graph; or an
            image. It is copied. A `Stream`, or anything that one can be made of, is read in blocks.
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
        devices: "all", or a list of JAX devices, to share the rows between. If they belong to several
            processes, each makes this call with its own rows.
        checkpoint: a folder, or a `Checkpoint`. After a kill, the same call takes up where it was.

    Raises:
        InputError: if the data or an argument cannot be used.
    """
    check_model(model)
    engine, seed, team = check_engine(engine), read_seed(seed), Team.read(devices)
    if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
        checkpoint = Checkpoint(checkpoint)
    arguments = {
        "frequencies": frequencies,
        "covariates": covariates,
        "groups": groups,
        "sampling_weights": sampling_weights,
        "known_labels": known_labels,
        "held_out": held_out,
        "mask": mask,
        "prepare": prepare,
    }
    table = read_for(
        model, data, engine, arguments, team, searching=init is None, fingerprinted=bool(checkpoint)
    )
    journal = checkpoint and _open_journal(checkpoint, team, table, init, repr((model, engine, seed)))
    with Progress(progress, str(model)) as bar:
        if table.remarks.team and init is None:
            init = _fit_to_sample(model, table, seed, bar)
        return fit_table(model, table, engine, seed, init, bar, model.most_clusters, journal)


def _open_journal(checkpoint: Checkpoint, team: Team, table: Table, init: Any, settings: str) -> Journal:
    census = table.remarks.census
    # A loop is named by its start, but that covers only the sample of a stream.
    unseen = census and init is not None and not isinstance(init, Fit)
    with team.together():
        labels = numeric_array("init", init) if unseen else None
    return checkpoint.open(
        team, (__version__, census.fingerprint if census else table.fingerprint(), labels, settings)
    )


def _fit_to_sample(model: Model, table: Table, seed: int, bar: Progress) -> Fit:
    """Every process makes the same search, on some documents from each."""
    team = table.remarks.team
    share = min(_SEARCHED_DOCUMENTS / team.sum(np.float64(table.n_rows)), 1)
    rows = np.flatnonzero(np.random.default_rng(seed).random(table.n_rows) < share)
    shares = team.gather((table.values[rows], table.weights[rows], table.columns))
    if any(own[2] != table.columns for own in shares):
        raise InputError("the processes' documents must have the same columns, in the same order")
    values, weights = (joined([own[field] for own in shares]) for field in (0, 1))
    return fit_table(model, table.of_rows(values, None, weights), None, seed, None, bar, model.most_clusters)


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


def check_model(model: Any) -> Model:
    if not isinstance(model, Model):
        advice = f": write pc.Mixture({model}, k)" if isinstance(model, Family) else ""
        raise InputError(f"model must be a model such as pc.GMM(3), not {_name(model)}{advice}")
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
    model: Model,
    table: Table,
    engine: Engine | None,
    seed: int,
    init: Any,
    bar: Progress,
    room: int,
    journal: Journal | None = None,
) -> Fit:
    """`fit` on checked arguments, in a program with room for `room` clusters."""
    programs.review()
    with scope(), table.remarks.team.together():
        model.require_room(table)
        prepared = model.prepare(table)
        start, whole = None if init is None else start_from(init, model, table, prepared), None
        if census := table.remarks.census:
            given = None if init is None else start_for_blocks(init, model, table, prepared)
            whole = Whole(census, prepared.layout, prepared.table, prepared.model.require_support, given)
    engine = engine or default_engine(model, table)
    return fit_prepared(model, prepared, engine, seed, start, bar, room, whole=whole, journal=journal)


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
    **more: Any,
) -> Fit:
    """`more` are further fields of the `Problem`."""
    settled, table, layout = prepared
    problem = Problem(settled, table, room, seed, start, bar, **more)
    with scope():
        if isinstance(settled, Method):
            if engine is not None:
                raise InputError(f"{model} is an algorithm of its own, and takes no engine")
            return settled.fit_type(model, None, settled.solve(problem), table, layout, settled, room)
        if isinstance(settled, CoupledModel):
            outcome = solve_coupled(engine, replace(problem, init=None, start=start))
            return fit_type(settled)(model, engine, outcome, table, layout, settled, room)._shared()
        with problem.whole.spooling() if problem.whole else nullcontext() as whole:
            solution = engine.solve(replace(problem, whole=whole))
        if not isinstance(solution, Solution):
            raise InputError(
                f"{type(engine).__name__}.solve must return steps.solution(...), not {_name(solution)}"
            )
        fields = model, engine, in_canonical_order(solution), table, layout, settled, room
        return (
            MixtureFit(*fields)
            if problem.whole is None
            else StreamedFit(*fields, _whole=problem.whole)._shared()
        )
