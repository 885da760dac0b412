"""Fits ranked by one score."""

import numbers
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from probclust.models.membership import log_softmax
from probclust.results.fit import Fit
from probclust.results.summary import Summarised, counted, text_table
from probclust.runtime import parallel_map
from probclust.selection.criteria import PREDICTIVE, Criterion, Score
from probclust.selection.held_out import LARGEST_PARETO_K
from probclust.selection.likeness import same_rows

if TYPE_CHECKING:
    import pandas as pd

_FORMATS = dict.fromkeys(("delta", "se", "weight", "pareto_k", "log_likelihood"), ".2f")
_FORMATS |= {"smallest_class": ".1f", "relative_entropy": ".3f"}
_WEIGHT_DRAWS = 4000


@dataclass(frozen=True, eq=False)
class Candidate:
    key: Hashable
    point: dict[str, Any]
    """What tells it from the others: its first columns in the table."""
    fit: Fit | None
    not_ranked: str = ""
    score: Score | None = None

    @property
    def complexity(self) -> tuple[float, int]:
        return getattr(self.fit, "n_parameters", np.inf), getattr(self.fit, "k", 0)


def _centred_rows(candidate: Candidate, criterion: Criterion) -> np.ndarray:
    """Each row's part of the score, scaled so that the sum of squares estimates the score's variance."""
    assert candidate.fit is not None and candidate.score is not None
    table, rows = candidate.fit._table, criterion.pointwise(candidate.fit, candidate.score)
    weights = table.label_weights
    # A frequency repeats a row, and so its variance; a sampling weight multiplies it.
    survey = 1.0 if table.context.copies is None else table.context.copies[: table.n_rows]
    if table.surveyed and table.context.groups is None:
        survey = weights / table.counts
    return (rows - np.average(rows, weights=weights)) * np.sqrt(weights * survey)


def standard_error(top: Candidate, other: Candidate, criterion: Criterion, rows: Any = None) -> float:
    """Of the difference between two scores, from the rows' differences. `rows` are the top's."""
    if top.fit is None or other.fit is None or other.score is None or not same_rows(top.fit, other.fit):
        return np.nan
    differences = (_centred_rows(top, criterion) if rows is None else rows) - _centred_rows(other, criterion)
    return abs(criterion.per_nat) * float(np.sqrt(np.square(differences).sum()))


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarised):
    """The best fit, the others in order of their score, and then the models that could not be ranked."""

    _criterion: Criterion
    _candidates: tuple[Candidate, ...]
    _top: Candidate
    """The one with the best score."""

    @property
    def by(self) -> str:
        return self._criterion.name

    @property
    def best(self) -> Fit:
        """The one with the best score. By "cv" and "loo", the simplest that is level with that one."""
        best = self._candidates[0].fit
        assert best is not None
        return best

    @property
    def fits(self) -> dict[Hashable, Fit]:
        """Every fit, in the table's order.

        Keys are the names or positions given to `compare`. From `select` they are the grid's values: a tuple,
        or the value itself if the grid has one argument.
        """
        return {one.key: one.fit for one in self._candidates if one.fit is not None}

    @cached_property
    def at_edge(self) -> dict[str, Any]:
        """The numeric arguments whose best value is the largest or the smallest tried, k = 1 apart."""

        def is_edge(name: str, best: Any) -> bool:
            values = [one.point[name] for one in self._candidates if _of_one_kind(one, self._candidates[0])]
            if not all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values):
                return False
            return min(values) < max(values) and (
                best == max(values) or (best == min(values) and (name, best) != ("k", 1))
            )

        point = self._candidates[0].point
        return {name: value for name, value in point.items() if name != "model" and is_edge(name, value)}

    @property
    def table(self) -> "pd.DataFrame":
        """One row for each model."""
        import pandas as pd

        frame = pd.DataFrame(self._records)
        return frame.astype({"parameters": "Int64", "starts_at_best": "Int64", "converged": "boolean"})

    def _weights(self, gaps: np.ndarray) -> np.ndarray:
        """From each model's deficit in nats. Held-out scores are first shaken by their own sampling noise."""
        ranked = self._candidates[: len(gaps)]
        noise = np.zeros((1, len(gaps)))
        if self.by in PREDICTIVE and all(same_rows(self.best, one.fit) for one in ranked if one.fit):
            rows = np.nan_to_num([_centred_rows(one, self._criterion) for one in ranked], neginf=0, posinf=0)
            variances, axes = np.linalg.eigh(rows @ rows.T)
            normals = np.random.default_rng(0).standard_normal((_WEIGHT_DRAWS, len(gaps)))
            noise = normals * np.sqrt(np.maximum(variances, 0)) @ axes.T
        return np.exp(log_softmax(noise - gaps, axis=1)).mean(axis=0)

    @cached_property
    def _records(self) -> list[dict[str, Any]]:
        criterion, top = self._criterion, self._top
        scores = np.array([one.score.value for one in self._candidates if one.score is not None])
        gaps = (scores[self._candidates.index(top)] - scores) / criterion.per_nat
        weights = self._weights(gaps)
        rows = _centred_rows(top, criterion) if top.fit and top.fit._has_data else None

        def record(position: int) -> dict[str, Any]:
            candidate = self._candidates[position]
            fit, score = candidate.fit, candidate.score
            ranking = dict.fromkeys(
                (self.by, "delta", "se", "weight", *["pareto_k"] * (self.by == "loo")), np.nan
            )
            if score is not None:
                error = standard_error(top, candidate, criterion, rows)
                ranking |= {
                    self.by: score.value,
                    "delta": abs(gaps[position] * criterion.per_nat),
                    "se": error,
                    "weight": weights[position],
                }
                ranking |= (
                    {"pareto_k": score.pointwise.pareto_k} if self.by == "loo" and score.pointwise else {}
                )
            return (
                candidate.point
                | ranking
                | {
                    "log_likelihood": getattr(fit, "log_likelihood", np.nan),
                    "parameters": getattr(fit, "n_parameters", None),
                    "smallest_class": np.nan if fit is None else fit.sizes.min(),
                    "relative_entropy": getattr(fit, "relative_entropy", np.nan),
                    "starts_at_best": getattr(fit, "starts_at_best", None),
                    "converged": getattr(fit, "converged", None),
                    "not_ranked": candidate.not_ranked,
                }
            )

        return parallel_map(record, range(len(self._candidates)))

    @property
    def notes(self) -> list[str]:
        """What a reader of the table should know, in sentences."""
        notes = [f"{self.by.upper()} was chosen because {self._criterion.reason}."] * bool(
            self._criterion.reason
        )
        if self.best.pseudo:
            notes.append("With sampling weights, the scores are of a pseudo-likelihood.")
        if self._candidates[0] is not self._top:
            notes.append("The best is the simplest model that is within noise of the top score.")
        notes += [
            f"{name} = {value} is at the edge of those tried: look beyond it."
            for name, value in self.at_edge.items()
        ]
        if shaky := sum(record.get("pareto_k", 0) > LARGEST_PARETO_K for record in self._records):
            notes.append(
                f"LOO is unreliable for {counted(shaky, 'model')} with Pareto k above "
                f"{LARGEST_PARETO_K}: use by='cv'."
            )
        return notes + [f"Not ranked: {line}" for line in _reasons(self._candidates)]

    def summary(self, rows: int = 10) -> str:
        """The top of the table, and the notes."""
        ranked = [record for record in self._records if not record["not_ranked"]]
        header = list(ranked[0])[:-1]
        formats = _FORMATS | {self.by: ".2f"}
        cells = [
            [format(record[name], formats[name]) if name in formats else str(record[name]) for name in header]
            for record in ranked[:rows]
        ]
        better = "lower" if self._criterion.per_nat < 0 else "higher"
        lines = [f"{counted(len(ranked), 'model')} ranked by {self.by.upper()}, {better} is better:"]
        lines.append(text_table(header, cells))
        if len(ranked) > rows:
            lines.append(f"({len(ranked) - rows} more)")
        return "\n".join(lines + self.notes)


def _of_one_kind(one: Candidate, other: Candidate) -> bool:
    """Fits that were handed to `compare` are a range of k only if they have one family."""
    if "model" not in one.point or one.fit is None or other.fit is None:
        return True
    kinds = ((type(own.model), type(getattr(own.model, "family", None))) for own in (one.fit, other.fit))
    return len(set(kinds)) == 1


def _reasons(candidates: Sequence[Candidate]) -> list[str]:
    """One line for each kind of reason."""
    groups = defaultdict(list)
    for candidate in candidates:
        if candidate.not_ranked:
            groups[candidate.not_ranked.partition(" (most ")[0]].append(
                " ".join(map(str, candidate.point.values()))
            )
    return [
        ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "") + f": {reason}"
        for reason, names in groups.items()
    ]
