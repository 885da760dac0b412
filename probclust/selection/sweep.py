"""`pc.select`: fit a grid of models and rank them."""

import inspect
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

from probclust.api import check_engine, check_model, fit_table
from probclust.data.arguments import read_seed
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.gaussian.codes import CODES
from probclust.inference.base import Engine
from probclust.inference.progress import Progress
from probclust.models.base import Model
from probclust.models.mixture import GMM
from probclust.reading import read_for
from probclust.runtime import parallel_map
from probclust.selection.comparison import Candidate, Comparison
from probclust.selection.criteria import Criterion
from probclust.selection.ranking import rank

DEFAULT_K = range(1, 10)


def select(
    make_model: Callable[..., Model],
    data: Any,
    *,
    by: str = "auto",
    engine: Engine | None = None,
    folds: int = 10,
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
    prepare: Any = None,
    **grid: Any,
) -> Comparison:
    """Fit `make_model(**point)` at every point of a grid, and rank the fits.

    Args:
        make_model: such as `pc.GMM`.
        by, folds: as for `pc.compare`.
        grid: a value or a list of values for each argument of `make_model`. `covariance="all"` means the 14
            codes. If `make_model` needs `k` and none is given, it is 1 to 9.

    The other arguments are those of `pc.fit`. A model that cannot be fitted is listed with the reason.
    """
    criterion, engine, seed = Criterion.read(by, folds, seed), check_engine(engine), read_seed(seed)
    tables: dict[Any, Table] = {}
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

    def table_for(model: Model) -> Table:
        if model.reading not in tables:
            tables[model.reading] = read_for(model, data, engine, arguments)
        return tables[model.reading]

    # In one column, all but the first two covariance codes repeat those.
    points = _points(make_model, grid, CODES)
    if table_for(check_model(make_model(**points[0]))).n_columns == 1:
        points = _points(make_model, grid, CODES[:2])
    models = [check_model(make_model(**point)) for point in points]
    table, *_ = map(table_for, models)
    room = max((model.most_clusters for model in models if model.most_clusters <= table.n_rows), default=1)

    with Progress(progress, "select", "model", len(models)) as bar:

        def attempt(point: dict[str, Any], model: Model) -> Candidate:
            try:
                fit = fit_table(
                    model,
                    table_for(model),
                    engine,
                    seed,
                    init,
                    Progress(False),
                    max(room, model.most_clusters),
                )
                hasattr(fit, "log_likelihood")  # scored here, while other fits are running
            except InputError as refusal:
                return Candidate(_key(point), point, None, f"not fitted: {refusal}")
            except CancelledError:
                raise
            except Exception as error:  # in a custom engine, say: the other fits are still worth having
                return Candidate(_key(point), point, None, f"not fitted: {type(error).__name__}: {error}")
            finally:
                bar.advance()
            return Candidate(_key(point), point, fit)

        candidates = parallel_map(lambda pair: attempt(*pair), list(zip(points, models, strict=True)))
        if make_model is GMM and "covariance" not in grid and _all_collapsed(candidates):
            # One far row does that to full covariances, and k = 1 would win unopposed.
            full = [(one, one.point | {"covariance": "full"}) for one in candidates]
            candidates = [replace(one, key=_key(point), point=point) for one, point in full]
            tied: list[dict[str, Any]] = [point | {"covariance": "tied"} for point in points]
            candidates += parallel_map(lambda point: attempt(point, GMM(**point)), tied)
        return rank(candidates, criterion)


def _all_collapsed(candidates: list[Candidate]) -> bool:
    """Of the fits with more than one cluster, where there is also one with a single cluster."""
    fits = [one.fit for one in candidates if one.fit is not None]
    return {(fit.k > 1, bool(fit.collapse)) for fit in fits} == {(False, False), (True, True)}


def _points(make_model: Any, grid: dict[str, Any], codes: Any) -> list[dict[str, Any]]:
    if not callable(make_model):
        raise InputError(
            f"select needs what makes a model, such as pc.GMM with k=range(1, 10), not {make_model!r}"
        )
    parameters = inspect.signature(make_model)
    k = parameters.parameters.get("k")
    if k is not None and k.default is k.empty and "k" not in grid:
        grid = {"k": DEFAULT_K} | grid
    try:
        parameters.bind(**grid)
    except TypeError as error:
        raise InputError(
            f"the grid does not suit {getattr(make_model, '__name__', 'make_model')}: {error}"
        ) from None
    axes = {name: _values(name, values, codes) for name, values in grid.items()}
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _values(name: str, values: Any, codes: Any) -> list[Any]:
    if hasattr(values, "tolist"):
        values = values.tolist()
    values = (
        [values] if isinstance(values, str | Mapping) or not isinstance(values, Iterable) else list(values)
    )
    if name == "covariance" and "all" in values:
        return list(codes)
    if not values:
        raise InputError(f"{name} has no values to try")
    return [value for position, value in enumerate(values) if value not in values[:position]]


def _key(point: dict[str, Any]) -> Hashable:
    values = tuple(value if isinstance(value, Hashable) else repr(value) for value in point.values())
    return values[0] if len(values) == 1 else values
