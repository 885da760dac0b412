"""Tables for a report on a segmentation. A segment is a cluster, or several: `merge` is k x segments."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from probclust.data.reading import copy_source
from probclust.data.roles import MOST_LEVELS
from probclust.data.sources import in_row_order, open_source
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.clusters import Variable
from probclust.inference.bootstrap import Resampler
from probclust.results.diagnostics import off_the_bounds, tails_of
from probclust.results.predictor import Named, Predictor, one_draw
from probclust.runtime import parallel_map, quiet_product, scope

if TYPE_CHECKING:
    import pandas as pd

    from probclust.results.fit import Fit
    from probclust.results.mixture_fit import MixtureFit

SHARE, SIZE = ("(share)", None), ("(size)", None)
_PROFILE_DRAWS = 2000

Profile = dict[Variable, np.ndarray]
"""Draws x segments for each variable."""


def label_frame(
    labels: np.ndarray, responsibilities: np.ndarray, entropy: np.ndarray, index: Any
) -> "pd.DataFrame":
    import pandas as pd

    shares = {f"p_{cluster}": column for cluster, column in enumerate(responsibilities.T)}
    return pd.DataFrame({"label": labels, **shares, "entropy": entropy}, index)


def frame_of(responsibilities: np.ndarray, index: Any) -> "pd.DataFrame":
    from scipy.special import entr

    return label_frame(
        responsibilities.argmax(axis=1), responsibilities, entr(responsibilities).sum(axis=1), index
    )


def classification_table(table: Table, responsibilities: np.ndarray, normalize: str | None) -> "pd.DataFrame":
    import pandas as pd

    if normalize not in ("label", "cluster", None):
        raise InputError(f"normalize must be 'label', 'cluster' or None, not {normalize!r}")
    shares, k = table.of_counted(responsibilities), responsibilities.shape[1]
    labels = shares.argmax(axis=1)
    counts: Any = np.column_stack(
        [np.bincount(labels, column * table.label_weights, k) for column in shares.T]
    )
    with np.errstate(invalid="ignore"):
        counts /= 1 if normalize is None else counts.sum(axis=int(normalize == "label"), keepdims=True)
    return pd.DataFrame(counts, pd.RangeIndex(k, name="label"), pd.RangeIndex(k, name="cluster"))


def profile(
    fit: "MixtureFit", merge: np.ndarray, external: Any, level: float, replicates: int, seed: int
) -> "pd.DataFrame":
    tails, table, predictor = tails_of(level), fit._table, fit._predictor
    outcomes = None if external is None else Outcomes(external, table)
    draws, numbers = fit._uncertainty(
        replicates if outcomes else _PROFILE_DRAWS, replicates, seed, optional=bool(outcomes)
    )
    estimate = fit._shown
    if outcomes is None:
        spread = _model_profile(predictor, draws, merge, fit.n)
        if fit._solution.posterior is not None:
            return profile_frame(
                {name: own.mean(axis=0, keepdims=True) for name, own in spread.items()}, spread, tails
            )
        frame = profile_frame(_model_profile(predictor, estimate, merge, fit.n), spread, tails)
        columns = [name for own in predictor.population.clusters.row_shares().values() for name in own]
        return off_the_bounds(frame, frame["variable"].isin(columns), fit.sizes @ merge, tails[0])

    shares, resampler = table.of_counted(fit.responsibilities), Resampler(table, seed)
    weights = table.weights * (1 if table.context.copies is None else table.context.copies[: table.n_rows])

    def replicate(position: int) -> Profile:
        own = shares
        if fit._has_data:
            own = predictor.at(one_draw(draws, position)).for_counted_rows(table, "responsibilities")
            own = own[:, : fit.k] / np.maximum(own[:, : fit.k].sum(axis=1, keepdims=True), 1e-300)
        times, own = resampler(numbers[position]), quiet_product(own, merge)
        sizes = np.einsum("n,nk->k", times * table.label_weights, own)
        return sizes_of(sizes[None], fit.n) | outcomes.corrected(own, times * weights)

    each = parallel_map(replicate, range(len(numbers)))
    centre = sizes_of(estimate["weights"] @ merge, fit.n) | outcomes.corrected(shares @ merge, weights)
    return profile_frame(
        centre, {name: np.concatenate([one[name] for one in each]) for name in centre}, tails
    )


def sizes_of(weights: np.ndarray, n: float) -> Profile:
    shares = weights / weights.sum(axis=1, keepdims=True)
    return {SHARE: shares, SIZE: shares * n}


def _model_profile(predictor: Predictor, draws: Named, merge: np.ndarray, n: float) -> Profile:
    k = len(merge)
    weights = draws["weights"][:, :k]
    with scope():
        own = predictor.population_of(
            {name: values[:, :k] for name, values in draws.items()}
        ).clusters.profile()

    def merged(values: np.ndarray) -> np.ndarray:
        present = weights * ~np.isnan(values := values.reshape(weights.shape))
        with np.errstate(invalid="ignore"):
            return (present * np.nan_to_num(values)) @ merge / (present @ merge)

    return sizes_of(weights @ merge, n) | {variable: merged(values) for variable, values in own.items()}


class Outcomes:
    """Variables that the model did not see, as numbers and indicators of levels."""

    def __init__(self, external: Any, fitted: Table):
        try:
            source = open_source(in_row_order(external, fitted.index))
            if source.sparse:
                raise InputError("a sparse matrix cannot be used")
            table = copy_source(source, keep_empty_rows=True)
        except InputError as error:
            raise InputError(f"in external, {error}") from None
        if table.n_rows != fitted.n_input_rows:
            raise InputError(f"external has {table.n_rows} rows, but the data has {fitted.n_input_rows}")
        self.codings = table.codings
        self.columns = dict(
            zip(table.columns, fitted.of_counted(table.values).T.astype(float, "C"), strict=True)
        )
        for name, coding in table.codings.items():
            if coding.kind in ("date", "other") or len(coding.levels) > MOST_LEVELS:
                raise InputError(
                    f"external column {name!r} holds neither numbers nor up to {MOST_LEVELS} categories"
                )

    def corrected(self, shares: np.ndarray, weights: np.ndarray) -> Profile:
        """Each segment's means, by Bolck, Croon and Hagenaars (2004) with proportional assignment.

        Weighting by the inverse of the classification errors comes to regressing on the responsibilities.
        """
        weighted = np.ascontiguousarray(shares.T) * weights
        whole, means = quiet_product(weighted, shares), Profile()
        for name, cells in self.columns.items():
            missing = np.flatnonzero(np.isnan(cells))
            gram, filled = whole - quiet_product(weighted[:, missing], shares[missing]), np.nan_to_num(cells)
            if (coding := self.codings.get(name)) is None:
                levels, totals = [None], np.einsum("kn,n->k", weighted, filled)[:, None]
            else:
                levels, codes = coding.labels, np.nan_to_num(cells, nan=len(coding.levels)).astype(int)
                totals = np.array([np.bincount(codes, row, len(levels) + 1)[:-1] for row in weighted])
            solved = np.linalg.lstsq(gram, totals)[0]
            solved[np.diag(gram) < 1e-9 * np.trace(whole)] = np.nan
            means |= {(name, level): column[None] for level, column in zip(levels, solved.T, strict=True)}
        return means


def profile_frame(
    centre: Mapping[Variable, np.ndarray], spread: Profile, tails: np.ndarray
) -> "pd.DataFrame":
    import pandas as pd

    estimates, draws = np.concatenate(list(centre.values())), np.stack([spread[name] for name in centre])
    k, present = estimates.shape[1], ~np.isnan(estimates).ravel()
    # A replicate in which a segment has no value for a variable says nothing about it.
    draws = np.where(np.isnan(draws), np.nan_to_num(estimates)[:, None], draws)
    differences = estimates - estimates[:, :1]
    bounds = np.where(np.isnan(differences), np.nan, np.quantile(draws - draws[..., :1], tails, axis=1))
    columns = {
        "variable": pd.Series([name for name, _ in centre for _ in range(k)], dtype=object),
        "level": pd.Series([level for _, level in centre for _ in range(k)], dtype=object),
        "cluster": np.tile(np.arange(k), len(centre)),
    }
    numbers = estimates, draws.std(axis=1), *np.quantile(draws, tails, axis=1), differences, *bounds
    names = "estimate", "sd", "lower", "upper", "difference", "difference_lower", "difference_upper"
    frame = pd.DataFrame(columns | {name: own.ravel() for name, own in zip(names, numbers, strict=True)})
    return frame[present].reset_index(drop=True)


def top_columns(fit: "Fit", n: int, names: Any, scores: np.ndarray | None = None) -> "pd.DataFrame":
    """Ranked by the `scores`, or else by the values that are shown."""
    import pandas as pd

    shape, params = (fit.k, len(fit.columns)), fit.params
    ranked = (params.get(name) for name in ("topics", "probabilities", "probability", "direction", "rate"))
    if (values := next((own for own in ranked if own is not None and own.shape == shape), None)) is None:
        raise InputError(
            f"top ranks columns by their probability, rate or direction, which {fit.model} "
            "lacks: use profile()"
        )
    if isinstance(names, Mapping):  # a vectoriser's vocabulary, from a word to its column, or the reverse
        by_column = (
            names
            if all(isinstance(key, int | np.integer) for key in names)
            else {j: name for name, j in names.items()}
        )
        names = [by_column[j] for j in range(len(by_column)) if j in by_column]
    labels = np.array(list(fit.columns if names is None else names), object)
    if labels.shape != shape[1:]:
        raise InputError(f"names must have one for each of the {shape[1]} columns, not {len(labels)}")
    best = largest(values if scores is None else scores, n)
    clusters, ranks = np.indices(best.shape).reshape(2, -1)
    shown = {
        "cluster": clusters,
        "rank": ranks + 1,
        "name": labels[best.ravel()],
        "value": values[clusters, best.ravel()],
    }
    return pd.DataFrame(shown)


def largest(scores: np.ndarray, n: int) -> np.ndarray:
    """The positions of each row's `n` largest, from the top."""
    return np.argsort(-scores, axis=1, kind="stable")[:, :n]
