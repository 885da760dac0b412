"""Default statistics for predictive checks: features of the data that the model's family did not fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from probclust.data.scales import column_means
from probclust.data.table import Table, find_distinct
from probclust.results.fit import Fit
from probclust.runtime import quiet_product

_MOST_ROWS, _MOST_COLUMNS, _MOST_LEVELS = 20_000, 40, 8
_FEWEST_ROWS = 10  # for the shape of a cluster to say anything


class Statistic(NamedTuple):
    measure: Callable[[Any], Any]
    """A number, or one for each of `where`."""
    high: str
    """What it means if the data's is too high. `{}` stands for the place."""
    low: str = ""
    """Without words for it, a low value is no fault."""
    where: tuple[str, ...] = ("",)


@dataclass(frozen=True, eq=False)
class Plan:
    """The rows and columns that statistics look at. It is the same for the data and for every replicate."""

    rows: Any
    positions: np.ndarray
    names: list[str]
    measures: np.ndarray
    levels: np.ndarray
    """How many each column has; 0 for numbers."""
    conditional: bool
    """Whether a cluster's means depend on covariates."""

    @staticmethod
    def of(table: Table, measures: tuple[str, ...], conditional: bool) -> "Plan":
        rows: Any = slice(None)
        if table.n_rows > _MOST_ROWS:
            rows = np.sort(np.random.default_rng(0).choice(table.n_rows, _MOST_ROWS, replace=False))
        positions = np.linspace(0, table.n_columns - 1, min(table.n_columns, _MOST_COLUMNS)).astype(int)
        if table.sparse or "share" in measures:  # by a feature that is fitted, so that the choice biases none
            positions = np.sort(np.argsort(-np.abs(column_means(table)), kind="stable")[:_MOST_COLUMNS])
        columns = [table.columns[position] for position in positions]
        levels = [len(table.codings[name].levels) if name in table.codings else 0 for name in columns]
        names = [repr(name) if isinstance(name, str) else f"column {name}" for name in columns]
        return Plan(rows, positions, names, np.array(measures)[positions], np.array(levels), conditional)

    def named(self, chosen: np.ndarray) -> tuple[str, ...]:
        return tuple(self.names[position] for position in np.flatnonzero(chosen))


class View:
    """A data set, with the fit to look at it through. Arrays have the rows last.

    Only `average` allows for gaps.
    """

    def __init__(self, table: Table, plan: Plan, fit: Any = None):
        self.table, self.plan, self.fit = table, plan, fit

    @cached_property
    def columns(self) -> np.ndarray:
        values = self.table.values[self.plan.rows][:, self.plan.positions]
        return np.array((values.toarray() if self.table.sparse else values).T, np.float64, order="C")

    @cached_property
    def weights(self) -> np.ndarray:
        return self.table.weights[self.plan.rows]

    def average(self, terms: np.ndarray) -> np.ndarray:
        """Of each column's observed cells."""
        weights = ~np.isnan(self.columns) * self.weights
        return np.einsum("dn,dn->d", np.nan_to_num(terms), weights) / weights.sum(axis=1).clip(1e-300)

    @cached_property
    def shares(self) -> np.ndarray:
        return np.ascontiguousarray(self.fit.responsibilities[self.plan.rows].T) * self.weights

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.shares.sum(axis=1, keepdims=True) + 1e-300

    @cached_property
    def means(self) -> np.ndarray:
        """Clusters x columns x rows, of which the last may be left to broadcasting."""
        if self.plan.conditional:
            covariates = self.table.covariates[self.plan.rows]  # type: ignore[index]
            return self.fit._predictor.population.clusters.means(covariates)[..., self.plan.positions].mT
        return (quiet_product(self.shares, self.columns.T.copy()) / self.sizes)[..., None]

    @cached_property
    def residuals(self) -> np.ndarray:
        """Clusters x columns x rows. Those of counts are over the root of their mean."""
        residuals = self.columns - self.means
        counts = (
            (self.plan.measures != "continuous")
            & (self.plan.measures != "direction")
            & (self.plan.levels == 0)
        )
        return (
            residuals / np.sqrt(np.where(counts[:, None], np.abs(self.means) + 0.1, 1))
            if counts.any()
            else residuals
        )

    def within(self, terms: np.ndarray) -> np.ndarray:
        """Clusters x columns: each cluster's mean of the terms."""
        return np.einsum("kdn,kn->kd", terms, self.shares) / self.sizes

    @cached_property
    def variances(self) -> np.ndarray:
        return self.within(self.residuals * self.residuals)

    @cached_property
    def standard(self) -> np.ndarray:
        # A cluster of one row has no variance, and the other rows would be infinitely far from it.
        return np.clip(self.residuals / np.sqrt(self.variances + 1e-300)[..., None], -1e30, 1e30)

    @cached_property
    def normal_scores(self) -> Any:
        return self.fit._predictor.population.clusters.normal_scores(self.table.dense(self.plan.rows))

    @cached_property
    def association(self) -> tuple[np.ndarray, np.ndarray]:
        return _association(self)

    def pooled(self, per_cluster: np.ndarray) -> np.ndarray:
        return (per_cluster * self.sizes).sum(axis=0) / self.sizes.sum(axis=0)


def _skewness(view: View) -> np.ndarray:
    return np.sqrt(view.pooled(view.within(view.standard * view.standard * view.standard) ** 2))


def _kurtosis(view: View) -> np.ndarray:
    squares = view.standard * view.standard
    return np.log(view.pooled(view.within(squares * squares)) + 1e-300)


def _split_share(points: np.ndarray) -> np.ndarray:
    """The most of each row's variance that one cut explains: 0.64 for a normal, 1 for two spikes."""
    ordered = np.sort(points - points.mean(axis=1, keepdims=True))
    n, below = points.shape[1], np.arange(1, points.shape[1])
    between = np.cumsum(ordered, axis=1)[:, :-1] ** 2 / (below * (n - below))
    # A cut that leaves a few far rows is a matter of tails.
    return between[:, n // 20 : n - 1 - n // 20].max(axis=1) / ((ordered * ordered).mean(axis=1) + 1e-300)


def _multimodality(view: View, chosen: np.ndarray) -> np.ndarray:
    """Along each column, and along each cluster's main axis."""
    labels, total, count = view.shares.argmax(axis=0), np.zeros(chosen.sum() + 1), 1e-300
    for cluster, standard in enumerate(view.standard[:, chosen]):
        if (points := standard[:, labels == cluster]).shape[1] >= _FEWEST_ROWS:
            axis = np.linalg.eigh(quiet_product(points, points.T.copy()))[1][:, -1]
            shares = _split_share(np.vstack([points, np.einsum("d,dn->n", axis, points)]))
            total, count = total + points.shape[1] * shares, count + points.shape[1]
    return total / count


def _residual_misfit(view: View) -> float:
    """How far the Mahalanobis distances in each cluster are from their proper mean and spread."""
    shares, scores = view.shares * ~np.isnan(view.normal_scores), np.nan_to_num(view.normal_scores)
    sizes = shares.sum(axis=1) + 1e-300
    means, squares = ((shares * scores**power).sum(axis=1) / sizes for power in (1, 2))
    return float(np.sqrt(sizes @ (means**2 + (squares - means**2 - 1) ** 2 / 2)))


def _largest_residual(view: View) -> float:
    own = np.take_along_axis(view.normal_scores, view.shares.argmax(axis=0)[None], 0)[0]
    return float(np.fmax.reduce(own, initial=0))


def _association(view: View) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of columns, the size of their correlations within clusters: pooled, and in each.

    Pooling finds a weak relation that clusters share, but cancels two of opposite sign.
    """
    levels = np.clip(view.plan.levels, 1, _MOST_LEVELS)
    owners, starts = np.repeat(np.arange(len(levels)), levels), np.cumsum(levels) - levels
    coded = view.plan.levels[owners] > 0
    indicators = (view.columns[owners[coded]] == (np.arange(len(owners)) - starts[owners])[coded, None]) * 1.0
    products, deviations = [], np.empty((len(owners), len(view.weights)))
    for cluster, shares in enumerate(view.shares):
        if not coded.all():
            deviations[~coded] = view.standard[cluster, owners[~coded]]
        deviations[coded] = (
            indicators - np.einsum("fn,n->f", indicators, shares)[:, None] / view.sizes[cluster]
        )
        products.append(quiet_product(deviations * shares, deviations.T.copy()))

    def squares(product: np.ndarray) -> np.ndarray:
        # A level that its cluster all but determines has too little variance left to be divided by.
        scale = np.sqrt(np.diag(product) + coded + 1e-300)
        by_pair = np.add.reduceat(
            np.add.reduceat((product / scale / scale[:, None]) ** 2, starts, 0), starts, 1
        )
        return by_pair[np.triu_indices(len(levels), 1)]

    return np.sqrt(squares(np.sum(products, axis=0))), np.sqrt(
        view.pooled(np.array(list(map(squares, products))))
    )


def _deviance(view: View) -> float:
    """G²: the counts of the response patterns against the expected ones."""
    distinct, _ = view.table.ungrouped().distinct_rows()
    (log_densities,) = view.fit._predictor.scores(distinct, "log_density")
    return float(2 * (distinct.weights * (np.log(distinct.weights / distinct.n) - log_densities)).sum())


def _trend(view: View, terms: np.ndarray, power: int) -> np.ndarray:
    """The correlation, within clusters, of the terms with a power of the fitted means."""
    means = np.broadcast_to(view.means, terms.shape)
    centred = means - view.within(means)[..., None]
    feature = (centred / np.sqrt(view.within(centred * centred) + 1e-300)[..., None]) ** power
    covariance = view.within(terms * feature) - view.within(terms) * view.within(feature)
    return np.sqrt(view.pooled(covariance**2))


def _group_likeness(view: View) -> np.ndarray:
    """The correlation of the residuals of two rows in one group."""
    groups = view.table.context.groups[: view.table.n_rows][view.plan.rows]
    own = np.einsum("kdn,kn->dn", view.standard, view.shares / view.weights)
    pairs = (np.bincount(groups) ** 2).sum() - len(groups)
    return np.array([(np.bincount(groups, row) ** 2).sum() - row @ row for row in own]) / max(pairs, 1)


def default_statistics(fit: Fit, plan: Plan) -> dict[str, Statistic]:
    """`fit` is to the table that the replicates are like."""
    table, view, numbers = fit._table, View(fit._table, plan, fit), plan.levels == 0
    continuous = np.isin(plan.measures, ("continuous", "direction"))
    counts = numbers & ~continuous & (np.fmax.reduce(view.columns, axis=1) > 1)
    chosen: dict[str, Statistic] = {}

    def by_column(
        name: str, columns: np.ndarray, measure: Callable[[View], Any], high: str, low: str = ""
    ) -> None:
        if columns.any():
            chosen[name] = Statistic(lambda view: measure(view)[columns], high, low, plan.named(columns))

    by_column("skewness", continuous, _skewness, "{} is more skewed within clusters than the model allows")
    by_column(
        "tails", continuous | counts, _kurtosis, "{} has heavier tails within clusters than the model allows"
    )
    if continuous.any():
        words = "clusters fall into separate groups along {}: there may be more of them"
        where = (*plan.named(continuous), "their main axes")
        chosen["multimodality"] = Statistic(lambda view: _multimodality(view, continuous), words, where=where)
    if not table.sparse and view.normal_scores is not None:
        words = "the Mahalanobis distances within clusters do not have the model's distribution"
        chosen["mahalanobis"] = Statistic(_residual_misfit, words)
        chosen["largest residual"] = Statistic(
            _largest_residual, "a row is farther from its cluster than the model allows"
        )
    by_column(
        "zeros",
        counts,
        lambda view: view.average(view.columns == 0),
        *(f"{{}} has {word} zeros than the model gives" for word in ("more", "fewer")),
    )
    by_column(
        "dispersion",
        counts,
        lambda view: np.log(view.pooled(view.variances) + 1e-9),
        *(f"{{}} varies {word} within clusters than the model allows" for word in ("more", "less")),
    )
    if plan.conditional:
        by_column(
            "curvature",
            numbers,
            lambda view: _trend(view, view.standard, 2),
            "the residuals of {} curve with its fitted values",
        )
        by_column(
            "spread",
            numbers,
            lambda view: _trend(view, np.abs(view.standard), 1),
            "the spread of {} changes with its fitted values",
        )
    if table.context.groups is not None:
        by_column(
            "groups",
            plan.levels >= 0,
            _group_likeness,
            "rows of one group are more alike in {} than their cluster explains",
        )
    if len(plan.names) > 1:
        pairs = tuple(
            f"{plan.names[i]} and {plan.names[j]}"
            for i, j in zip(*np.triu_indices(len(plan.names), 1), strict=True)
        )
        words = "{} are more related within clusters than the model allows: there may be more clusters"
        chosen["association"] = Statistic(lambda view: view.association[0], words, where=pairs)
        if fit.k > 1:
            own = "{} are related in some cluster in a way that the model does not allow"
            chosen["association by cluster"] = Statistic(lambda view: view.association[1], own, where=pairs)
        if len(pairs) > 1:
            chosen["overall association"] = Statistic(
                lambda view: np.linalg.norm(view.association[0]), words.format("the columns")
            )
    tabular = set(fit._measures) == {"count"} and table.covariates is None and not table.sparse
    if tabular and 2 * len(find_distinct(table.values[plan.rows])[0]) <= len(view.weights):
        chosen["G2"] = Statistic(_deviance, "the counts of the response patterns are far from the model's")
    return chosen or marginal_statistics(plan)


def marginal_statistics(plan: Plan) -> dict[str, Statistic]:
    """Each column's centre and spread, whatever the clusters."""

    def deviation(view: View) -> np.ndarray:
        return np.log(view.average(np.abs(view.columns - view.average(view.columns)[:, None])) + 1e-300)

    def statistic(measure: Callable[[View], Any], feature: str) -> Statistic:
        high, low = (f"the {feature} of {{}} is {side} than the model gives" for side in ("higher", "lower"))
        return Statistic(measure, high, low, tuple(plan.names))

    return {
        "mean": statistic(lambda view: view.average(view.columns), "mean"),
        "log spread": statistic(deviation, "spread"),
    }
