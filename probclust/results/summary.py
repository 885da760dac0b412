"""A fit in a few lines of text."""

import html
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from probclust.results.fit import Fit
    from probclust.results.mixture_fit import MixtureFit

_MOST_CLUSTERS, _MOST_COLUMNS, _MOST_LINES = 20, 8, 30


class Summarised(ABC):
    """Its summary is what a terminal and a notebook show."""

    @abstractmethod
    def summary(self) -> str: ...

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = (
        "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True))
        for row in (header, *rows)
    )
    return "\n".join(line.rstrip() for line in lines)


def counted(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def summarise(fit: "MixtureFit") -> str:
    unit = "observation" if fit._table.context.groups is None else "group"
    size = f"{counted(fit.n, unit)} of {counted(len(fit.columns), 'column')}"
    lines = [f"{fit.model} on {size}, by {fit.estimator}", _scores(fit), describe_run(fit)]
    if hasattr(fit, "k_posterior"):
        likely = {k: chance for k, chance in fit.k_posterior.items() if chance >= 0.005}
        lines.append("probability of k: " + ", ".join(f"{k}: {chance:.2f}" for k, chance in likely.items()))
        if fit.k_posterior.get(fit.model.most_clusters, 0) > 0.01:
            lines.append("The number of clusters reaches max_k: raise it.")
    if fit.collapse:
        lines.append(
            f"Every maximum-likelihood run collapsed, most to {fit.collapse}. "
            "This is the MAP estimate under the default prior, and its BIC is not comparable with theirs."
        )
    lines += about_columns(fit)
    if fit._n_gaps:
        lines.append(f"{counted(fit._n_gaps, 'missing cell')} summed out")
    if fit.undetermined:
        lines.append(
            "Left blank, since a cluster has no values for them or is predicted perfectly: "
            f"{_undetermined(fit)}"
        )
    lines += known_classes(fit)
    title, profile = fit._predictor.population_of(fit._shown).clusters.headline()
    return "\n".join([*lines, *left_out(fit), "", cluster_table(fit, title, profile), *_membership(fit)])


def known_classes(fit: "Fit") -> list[str]:
    known = [f"{cluster} is {name!r}" for cluster, name in enumerate(fit.classes) if name is not None]
    return ["Known classes: cluster " + ", ".join(known)] * bool(known)


def about_columns(fit: "Fit") -> list[str]:
    lines = []
    if fit.pseudo:
        narrow = ", and the posterior is too narrow: EM's intervals allow for them" * bool(
            fit._solution.posterior
        )
        lines.append(f"With sampling weights, the scores are pseudo-likelihoods{narrow}.")
    for columns, family in getattr(fit, "families", {}).items():
        shown = ", ".join(map(str, columns[:_MOST_LINES])) + f" and {len(columns) - _MOST_LINES} more" * (
            len(columns) > _MOST_LINES
        )
        lines.append(f"{family}: {shown}")
    return lines


def left_out(fit: "Fit") -> list[str]:
    lines = [f"Prepared by {fit.preparation}"] * (fit.preparation is not None)
    lines += [f"Set aside column {name!r}: {reason}" for name, reason in fit.set_aside.items()]
    if ignored := fit._table.n_input_rows - fit._table.n_rows:
        lines.append(f"{counted(ignored, 'row')} with no values or frequency 0: labelled, but not fitted")
    return lines


def _undetermined(fit: "MixtureFit") -> str:
    elements = fit._predictor.population.elements
    places = [
        f"{name}[{elements(name)[element]}] of cluster {cluster}"
        for name, mask in fit.undetermined.items()
        for cluster, element in np.argwhere(mask.reshape(fit.k, -1))[: _MOST_COLUMNS + 1]
    ]
    return ", ".join(places[:_MOST_COLUMNS]) + ", ..." * (len(places) > _MOST_COLUMNS)


def _scores(fit: "MixtureFit") -> str:
    if fit._solution.n_clusters is not None:
        return f"log-likelihood {fit.log_likelihood:.3f}, relative entropy {fit.relative_entropy:.3f}"
    if hasattr(fit, "inertia"):
        return f"inertia {fit.inertia:.7g}"
    return (f"ELBO {fit.elbo:.3f}, " if hasattr(fit, "elbo") else "") + (
        f"log-likelihood {fit.log_likelihood:.3f}, {counted(fit.n_parameters, 'parameter')}, "
        f"BIC {fit.bic:.2f}, ICL {fit.icl:.2f}, relative entropy {fit.relative_entropy:.3f}"
    )


def describe_run(fit: "Fit") -> str:
    if diagnosis := fit._diagnosis:
        notes = [f"largest R-hat {diagnosis.r_hat:.3f}", f"smallest ESS {diagnosis.ess:.0f}"]
        notes += [f"{diagnosis.diverging:.1%} of draws diverged"] * (diagnosis.diverging > 0)
        if apart := fit.starts - fit.starts_at_best:
            notes.append(f"{counted(apart, 'chain')} stayed in another mode, left out of all averages")
        run = f"{counted(fit.starts, 'chain')} of {counted(len(fit.history), 'draw')}"
        return f"{'converged' if fit.converged else 'NOT converged'}: {run}; {', '.join(notes)}"
    outcome = "converged in" if fit.converged else "NOT converged after"
    starts = f"; {fit.starts_at_best} of {fit.starts} starts reached this fit" if fit.starts > 1 else ""
    return f"{outcome} {counted(len(fit.history), 'iteration')}{starts}"


def cluster_table(fit: "Fit", title: str, profile: Mapping[Any, np.ndarray], codings: Any = None) -> str:
    # A row for each cluster, unless categories make that too wide.
    upright = title in ("shares", "profiles") and fit.k <= _MOST_COLUMNS
    most = _MOST_LINES if upright else _MOST_COLUMNS
    sizes = fit.sizes[:_MOST_CLUSTERS]
    lines = [
        ["cluster", *map(str, range(len(sizes)))],
        ["share", *(f"{size / fit.sizes.sum():.3f}" for size in sizes)],
        ["size", *(f"{size:.1f}" for size in sizes)],
    ]
    for (name, level), values in list(profile.items())[:most]:
        label, is_share = (
            name if isinstance(name, str) else f"column {name}",
            name in (codings or fit._table.codings),
        )
        label += "" if level is None else f"={level}" if is_share else f"[{level}]"
        style = ".3f" if is_share or title == "probabilities" else f".{_digits(values)}g"
        lines.append(
            [label, *("" if np.isnan(value) else format(value, style) for value in values[:_MOST_CLUSTERS])]
        )
    header, *rows = lines if upright else zip(*lines, strict=True)
    beyond = {"clusters": fit.k - _MOST_CLUSTERS, "rows" if upright else "columns": len(profile) - most}
    hidden = [f"{count} more {noun}" for noun, count in beyond.items() if count > 0]
    return (
        f"Sizes and {title}:\n"
        + text_table(header, rows)
        + f"\n({' and '.join(hidden)} in .params)" * bool(hidden)
    )


def _membership(fit: "MixtureFit") -> list[str]:
    population = fit._predictor.population
    if not population.membership or fit.k == 1:
        return []
    terms = zip(population.elements("membership"), fit._shown["membership"][0].T, strict=True)
    rows = [
        [term, *("" if np.isnan(value) else f"{value:.4g}" for value in values[1:_MOST_CLUSTERS])]
        for term, values in terms
    ]
    header = ["cluster", *map(str, range(1, min(fit.k, _MOST_CLUSTERS)))]
    return ["", "Log odds against cluster 0:", text_table(header, rows[:_MOST_LINES])]


def _digits(values: np.ndarray) -> int:
    """Enough significant digits to show how the clusters differ."""
    values = np.nan_to_num(values)
    largest, gap = np.abs(values).max(), np.ptp(values)
    return int(np.clip(np.log10(largest / gap) + 4, 5, 12)) if gap > 0 else 6
