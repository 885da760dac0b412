"""A fit in a few lines of text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from probclust.results.diagnostics import element_names

if TYPE_CHECKING:
    from probclust.results.fit import Fit

_MOST_CLUSTERS, _MOST_COLUMNS = 20, 8


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = (
        "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True))
        for row in (header, *rows)
    )
    return "\n".join(line.rstrip() for line in lines)


def counted(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def summarise(fit: "Fit") -> str:
    unit = "observation" if fit._table.context.groups is None else "group"
    size = f"{counted(fit.n, unit)} of {counted(len(fit.columns), 'column')}"
    lines = [f"{fit.model} on {size}, by {fit.estimator}", _scores(fit), _run(fit)]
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
    lines += [f"Set aside column {name!r}: {reason}" for name, reason in fit.set_aside.items()]
    if ignored := fit._table.n_input_rows - fit._table.n_rows:
        lines.append(f"{counted(ignored, 'row')} with no values or frequency 0: labelled, but not fitted")
    return "\n".join([*lines, "", _clusters(fit)])


def _scores(fit: "Fit") -> str:
    if fit._solution.n_clusters is not None:
        return f"log-likelihood {fit.log_likelihood:.3f}, relative entropy {fit.relative_entropy:.3f}"
    if hasattr(fit, "inertia"):
        return f"inertia {fit.inertia:.7g}"
    return (f"ELBO {fit.elbo:.3f}, " if hasattr(fit, "elbo") else "") + (
        f"log-likelihood {fit.log_likelihood:.3f}, {counted(fit.n_parameters, 'parameter')}, "
        f"BIC {fit.bic:.2f}, ICL {fit.icl:.2f}, relative entropy {fit.relative_entropy:.3f}"
    )


def _run(fit: "Fit") -> str:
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


def _clusters(fit: "Fit") -> str:
    title, names, location = _headline(fit)
    n_columns, names = len(names), names[:_MOST_COLUMNS]
    digits = [_digits(column) for column in location.T[:_MOST_COLUMNS]]
    rows = [
        [str(cluster), f"{size / fit.n:.3f}", f"{size:.1f}"]
        + [
            "" if np.isnan(value) else f"{value:.{precision}g}"
            for value, precision in zip(location[cluster], digits, strict=False)
        ]
        for cluster, size in enumerate(fit.sizes[:_MOST_CLUSTERS])
    ]
    hidden = [
        f"{total - shown} more {noun}"
        for total, shown, noun in (
            (fit.k, _MOST_CLUSTERS, "clusters"),
            (n_columns, _MOST_COLUMNS, "columns"),
        )
        if total > shown
    ]
    table = f"Sizes and {title}:\n" + text_table(["cluster", "share", "size", *names], rows)
    return table + (f"\n({' and '.join(hidden)} in .params)" if hidden else "")


def _headline(fit: "Fit") -> tuple[str, list[str], np.ndarray]:
    """What to show of each cluster: a title, names, and k x names values."""
    solution = fit._solution
    names = [name if isinstance(name, str) else f"column {name}" for name in fit.columns]
    if (location := solution.structure.location(solution.params)) is not None:
        return "means", names, solution.estimates.get("mean", location)[: fit.k]
    if "mean" in fit.params and fit.params["mean"].shape == (fit.k, len(fit.columns)):
        return "means", names, fit.params["mean"]
    names = [
        f"{name}[{element}]" if values[0].size > 1 else name
        for name, values in fit.params.items()
        for element in element_names(values.shape[1:], fit.columns)
    ]
    return (
        "parameters",
        names,
        np.hstack([np.zeros((fit.k, 0)), *(v.reshape(fit.k, -1) for v in fit.params.values())]),
    )


def _digits(values: np.ndarray) -> int:
    """Enough significant digits to show how the clusters differ."""
    values = np.nan_to_num(values)
    largest, gap = np.abs(values).max(), np.ptp(values)
    return int(np.clip(np.log10(largest / gap) + 4, 5, 12)) if gap > 0 else 6
