"""A fit in a few lines of text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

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
    size = f"{counted(fit.n, 'observation')} of {counted(len(fit.columns), 'column')}"
    lines = [f"{fit.model} on {size}, by {fit.estimator}", _scores(fit), _run(fit)]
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
    if hasattr(fit, "inertia"):
        return f"inertia {fit.inertia:.7g}"
    return (
        f"log-likelihood {fit.log_likelihood:.3f}, {counted(fit.n_parameters, 'parameter')}, "
        f"BIC {fit.bic:.2f}, ICL {fit.icl:.2f}, relative entropy {fit.relative_entropy:.3f}"
    )


def _run(fit: "Fit") -> str:
    outcome = "converged in" if fit.converged else "NOT converged after"
    starts = f"; {fit.starts_at_best} of {fit.starts} starts reached this fit" if fit.starts > 1 else ""
    return f"{outcome} {counted(len(fit.history), 'iteration')}{starts}"


def _clusters(fit: "Fit") -> str:
    location = fit._solution.structure.location(fit._solution.params)
    names = [name if isinstance(name, str) else f"column {name}" for name in fit.columns[:_MOST_COLUMNS]]
    digits = [_digits(column) for column in location.T[:_MOST_COLUMNS]]
    rows = [
        [str(cluster), f"{size / fit.n:.3f}", f"{size:.1f}"]
        + [f"{value:.{precision}g}" for value, precision in zip(location[cluster], digits, strict=False)]
        for cluster, size in enumerate(fit.sizes[:_MOST_CLUSTERS])
    ]
    hidden = [
        f"{total - shown} more {noun}"
        for total, shown, noun in (
            (fit.k, _MOST_CLUSTERS, "clusters"),
            (len(fit.columns), _MOST_COLUMNS, "columns"),
        )
        if total > shown
    ]
    table = "Sizes and means:\n" + text_table(["cluster", "share", "size", *names], rows)
    return table + (f"\n({' and '.join(hidden)} in .params)" if hidden else "")


def _digits(values: np.ndarray) -> int:
    """Enough significant digits to show how the clusters differ."""
    largest, gap = np.abs(values).max(), np.ptp(values)
    return int(np.clip(np.log10(largest / gap) + 4, 5, 12)) if gap > 0 else 6
