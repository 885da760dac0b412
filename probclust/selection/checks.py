"""`pc.ppc` and `pc.prior_check`: does the model make data like the data?"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from probclust.api import check_model
from probclust.data.arguments import read_seed, whole_number
from probclust.data.context import read_table
from probclust.data.layout import Layout
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.inference.base import Solution
from probclust.inference.priors import prior_draws
from probclust.inference.progress import Progress
from probclust.inference.refits import Refitter
from probclust.models.base import Model
from probclust.models.coupled import CoupledModel
from probclust.results.blend_fit import BlendFit
from probclust.results.coupled_fit import CoupledFit
from probclust.results.diagnostics import tails_of
from probclust.results.fit import Fit
from probclust.results.image_fit import ImageFit
from probclust.results.imputation import completed
from probclust.results.mixture_fit import MixtureFit
from probclust.results.network_fit import NetworkFit
from probclust.results.predictor import Predictor, one_draw
from probclust.runtime import parallel_map, programs, scope
from probclust.selection import blend_checks, image_checks, network_checks
from probclust.selection.discrepancies import Plan, Statistic, View, default_statistics, marginal_statistics
from probclust.selection.replicates import batches, one_row_each, random_stream, require_fit, simulate
from probclust.selection.verdicts import Check, Measured

_TOLERANCE = 0.01  # nats
_COUPLED: dict[type, Any] = {BlendFit: blend_checks, NetworkFit: network_checks, ImageFit: image_checks}

Values = dict[str, np.ndarray]


def ppc(
    fit: Fit,
    statistics: Mapping[str, Callable[..., float]] | None = None,
    replicates: int = 200,
    refit: bool | str = "auto",
    *,
    level: float = 0.025,
    seed: Any = 0,
    progress: bool | None = None,
) -> Check:
    """Compare the data with replicates from a fit, which keep its gaps, covariates and groups.

    Args:
        statistics: `{name: function}`. A function takes the data, in the form of the input, and may also take
            its fit. By default, features that the family does not fit.
        refit: whether a point estimate is fitted again to each replicate, as it is by default. A posterior
            gives each replicate a draw of its own instead.
        level: how often a true model may fail. It is at least 1 / (replicates + 1).
    """
    replicates, seed = _read_replicates(replicates, level), read_seed(seed)
    if not isinstance(refit, bool | np.bool_) and refit != "auto":
        raise InputError(f"refit must be True, False or 'auto', not {refit!r}")
    check = _of_coupled if isinstance(fit, CoupledFit) else _of_mixture
    with Progress(progress, "ppc", "replicate", replicates) as bar:
        return check(fit, statistics, replicates, refit, level, seed, bar)


def _of_coupled(
    fit: Any, statistics: Any, replicates: int, refit: Any, level: float, seed: int, bar: Progress
) -> Check:
    if refit != "auto" and refit:
        raise InputError(f"{fit.model} is checked by statistics that need no refit")
    checks = _COUPLED[type(fit)]
    plug_in = not refit and fit._solution.posterior is None
    chosen = (
        checks.default_statistics(fit)
        if statistics is None
        else _read_statistics(statistics, partial(_as_given, fit._table, fit._layout), 1)
    )
    replicator = checks.Replicator(fit, replicates, plug_in, seed)
    views = partial(replicator.views, whole=statistics is not None)
    fixed = statistics is not None or checks is network_checks  # the data's values, whatever the draw
    observed = _measure(chosen, views(0)[0]) if fixed else None

    def of_draw(number: int) -> tuple[Values, Values]:
        data, replicate = views(number)
        bar.advance()
        return observed or _measure(chosen, data), _measure(chosen, replicate)

    results = parallel_map(of_draw, range(replicates))
    return _check(replicator.kind, level, fit.model, chosen, results, fit._table, replicator.replicate)


def _of_mixture(
    fit: Any, statistics: Any, replicates: int, refit: Any, level: float, seed: int, bar: Progress
) -> Check:
    table, bayesian = (
        one_row_each(require_fit(fit, "fit", "predictive check")),
        fit._solution.posterior is not None,
    )
    if bayesian and refit != "auto" and refit:
        raise InputError(f"a fit by {fit.estimator} is checked through its draws, and is not refitted")
    plan = Plan.of(table, fit._measures, _has_conditional_means(fit, table))

    def view(rows: Table, predictor: Predictor, *stream: int) -> View:
        # Gaps that depend on other columns distort what is left, in the data alone. So they are drawn.
        if rows.gaps and statistics is None:
            rows = rows.with_values(completed(predictor, rows, random_stream(seed, *stream)))
        own = MixtureFit(fit.model, fit.engine, predictor.solution, rows, fit._layout, fit._settled)
        vars(own)["_predictor"] = predictor
        return View(rows, plan, own)

    draws: Any = fit._uncertainty(replicates, 0, seed, optional=False)[0] if bayesian else None

    def source(number: int) -> Predictor:
        return (
            fit._predictor.at(one_draw(draws, number % len(draws["weights"]))) if bayesian else fit._predictor
        )

    def replicate(number: int) -> Table:
        return simulate(source(number).population, table, seed, number)

    data = view(table, source(0), 1, 0)
    chosen = (
        default_statistics(data.fit, plan)
        if statistics is None
        else _read_statistics(statistics, partial(_as_given, fit._table, fit._layout), 2)
    )
    observed = _measure(chosen, data)
    # A statistic of the data alone cannot tell whether its replicate was refitted.
    needs_fit = statistics is None or any(_arity(function) > 1 for function in statistics.values())
    with scope():
        refitter = Refitter(fit._solution, table) if refit and needs_fit and not bayesian else None

    def of_draw(number: int) -> tuple[Values, Values]:
        predictor = source(number)
        own = _measure(chosen, view(table, predictor, 1, number)) if bayesian and needs_fit else observed
        return own, _measure(
            chosen, view(simulate(predictor.population, table, seed, number), predictor, 2, number)
        )

    def of_refit(job: tuple[int, Table, Solution | None]) -> tuple[Values, Values] | None:
        number, rows, solution = job
        if solution is None:
            return None
        return observed, _measure(chosen, view(rows, Predictor(solution, fit._settled, table), 2, number))

    results: list[Any] = []
    with scope():
        for numbers in batches(table, replicates):
            if refitter is None:
                results += parallel_map(of_draw, numbers)
            else:
                tables = parallel_map(replicate, numbers)
                solutions = refitter.from_the_estimate(refitter.prepared(tables), _TOLERANCE)
                results += parallel_map(of_refit, list(zip(numbers, tables, solutions, strict=True)))
            bar.advance(len(numbers))
    if 2 * results.count(None) > replicates:
        raise InputError("most refits collapsed, so the model has too many clusters to be checked: fit fewer")
    kind = "posterior predictive" if bayesian else "parametric bootstrap" if refit else "plug-in"
    return _check(kind, level, fit.model, chosen, results, table, replicate)


def prior_check(
    model: Model,
    data: Any,
    statistics: Mapping[str, Callable[[Any], float]] | None = None,
    replicates: int = 200,
    *,
    level: float = 0.025,
    seed: Any = 0,
    frequencies: Any = None,
    covariates: Any = None,
    groups: Any = None,
) -> Check:
    """Compare the data with replicates from the model's prior, before any fit.

    By default the statistics are each column's mean and spread. The rest is as for `ppc` and `fit`.
    """
    if isinstance(check_model(model), CoupledModel):
        raise InputError(
            f"prior_check is for mixtures: the prior of {model} is learnt from the data. Use ppc"
        )
    replicates, seed = _read_replicates(replicates, level), read_seed(seed)
    programs.review()
    with scope():
        settled, used, layout = model.prepare(read_table(data, frequencies, covariates, groups))
        draws, table = prior_draws(settled, used, replicates, seed), one_row_each(used)
    plan = Plan.of(table, ("continuous",) * table.n_columns, conditional=False)
    chosen = (
        marginal_statistics(plan)
        if statistics is None
        else _read_statistics(statistics, partial(_as_given, used, layout), 1)
    )
    observed = _measure(chosen, View(table, plan))

    def replicate(number: int) -> Table:
        own = {name: values[[number]] for name, values in draws.items()}
        return simulate(settled.population(table.description, own), table, seed, number)

    results = parallel_map(
        lambda number: (observed, _measure(chosen, View(replicate(number), plan))), range(replicates)
    )
    return _check("prior predictive", level, model, chosen, results, table, replicate)


def _read_replicates(replicates: Any, level: Any) -> int:
    tails_of(level)
    return whole_number("replicates", replicates, least=9)


def _has_conditional_means(fit: Fit, table: Table) -> bool:
    if table.covariates is None:
        return False
    try:
        with scope():
            return (
                fit._predictor.population.clusters.means(table.covariates[:2].repeat(2, axis=0)).shape[1] > 1
            )
    except InputError:  # a likelihood need not have a mean
        return False


def _arity(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some of Python's own functions have no signature
        return 1
    return sum(
        one.default is one.empty and one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
        for one in parameters
    )


def _as_given(fitted: Table, layout: Layout, table: Table) -> Any:
    """A replicate in the form of the input: whole numbers stay whole, and empty rows keep their places."""
    if table.sparse:
        return table.values.copy()
    values, index = np.array(table.values), table.index
    if fitted.counted is not None and fitted.remarks.frequencies is None:
        values, index = np.full((fitted.n_input_rows, fitted.n_columns), np.nan), fitted.index
        values[fitted.counted] = table.values
    rows = layout.write(values, index=index, whole=True)
    return rows if fitted.remarks.grid is None else fitted.remarks.grid.picture(rows)


def _read_statistics(
    statistics: Any, as_given: Callable[[Table], Any], most_arguments: int
) -> dict[str, Statistic]:
    if not isinstance(statistics, Mapping) or not statistics or not all(map(callable, statistics.values())):
        raise InputError(
            "statistics must be a dict from a name to a function of the data, such as {'max': np.max}"
        )

    def wrapped(name: str, function: Callable[..., Any]) -> Statistic:
        if (count := max(_arity(function), 1)) > most_arguments:
            raise InputError(
                f"statistic {name!r} must take the data{', and at most its fit' * (most_arguments > 1)}"
            )

        def measure(view: View) -> Any:
            value = np.asarray(function(as_given(view.table), *([view.fit] if count > 1 else [])))
            if value.size != 1 or value.dtype.kind not in "biuf" or not np.isfinite(value).all():
                advice = ". The data has gaps: use np.nanmean and the like" * view.table.gaps
                raise InputError(f"statistic {name!r} must give one finite number, not {value!r}{advice}")
            return value

        high, low = (f"the data's {name} is {side} than the model gives" for side in ("higher", "lower"))
        return Statistic(measure, high, low)

    return {name: wrapped(name, function) for name, function in statistics.items()}


def _measure(statistics: Mapping[str, Statistic], view: Any) -> Values:
    with scope():
        return {name: np.ravel(one.measure(view)).astype(np.float64) for name, one in statistics.items()}


def _check(
    kind: str,
    level: float,
    model: Model,
    statistics: Mapping[str, Statistic],
    results: Sequence[tuple[Values, Values] | None],
    table: Table,
    replicate: Callable[[int], Table],
) -> Check:
    sound = {number: result for number, result in enumerate(results) if result is not None}
    measured = {
        name: Measured(
            statistic, *(np.array([pair[side][name] for pair in sound.values()]) for side in (0, 1))
        )
        for name, statistic in statistics.items()
    }
    return Check(kind, max(level, 1 / (len(sound) + 1)), str(model), measured, table, replicate, tuple(sound))
