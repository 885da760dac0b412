"""Fits ranked by one score."""

import html
import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from probclust.data.scales import signature
from probclust.errors import InputError
from probclust.results.fit import Fit
from probclust.results.summary import counted, text_table

if TYPE_CHECKING:
    import pandas as pd

CRITERIA = ("bic", "aic", "icl")
_ESTIMATORS = (
    "maximum likelihood",
    "hard EM",
    "MAP",
    "Gibbs",
    "NUTS",
    "VI",
    "a custom engine",
)  # the first that is present is ranked
_FORMATS = {"delta": ".2f", "log_likelihood": ".2f", "smallest_class": ".1f", "relative_entropy": ".3f"}


@dataclass(frozen=True)
class Candidate:
    key: Hashable
    point: dict[str, Any]
    """What tells it from the others: its first columns in the table."""
    fit: Fit | None
    not_ranked: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Fits in order of the score `by`, lowest first, then the models that could not be ranked."""

    by: str
    _candidates: tuple[Candidate, ...]

    @property
    def best(self) -> Fit:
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

    @property
    def table(self) -> "pd.DataFrame":
        """One row for each model."""
        import pandas as pd

        frame = pd.DataFrame(self._records)
        return frame.astype({"parameters": "Int64", "starts_at_best": "Int64", "converged": "boolean"})

    @cached_property
    def _records(self) -> list[dict[str, Any]]:
        lowest = getattr(self.best, self.by)

        def record(candidate: Candidate) -> dict[str, Any]:
            fit = candidate.fit
            score = np.nan if candidate.not_ranked else getattr(fit, self.by)
            return candidate.point | {
                self.by: score,
                "delta": score - lowest,
                "log_likelihood": getattr(fit, "log_likelihood", np.nan),
                "parameters": getattr(fit, "n_parameters", None),
                "smallest_class": np.nan if fit is None else fit.sizes.min(),
                "relative_entropy": getattr(fit, "relative_entropy", np.nan),
                "starts_at_best": getattr(fit, "starts_at_best", None),
                "converged": getattr(fit, "converged", None),
                "not_ranked": candidate.not_ranked,
            }

        return [record(candidate) for candidate in self._candidates]

    def summary(self, rows: int = 10) -> str:
        """The top of the table, and why other models were not ranked."""
        ranked = [record for record in self._records if not record["not_ranked"]]
        header = list(ranked[0])[:-1]
        formats = _FORMATS | {self.by: ".2f"}
        cells = [
            [format(record[name], formats[name]) if name in formats else str(record[name]) for name in header]
            for record in ranked[:rows]
        ]
        lines = [f"{counted(len(ranked), 'model')} ranked by {self.by.upper()}, lower is better:"]
        lines.append(text_table(header, cells))
        if len(ranked) > rows:
            lines.append(f"({len(ranked) - rows} more)")
        return "\n".join(lines + [f"Not ranked: {line}" for line in _reasons(self._candidates)])

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"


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


def read_criterion(by: Any) -> str:
    name = by.lower() if isinstance(by, str) else by
    if name not in ("auto", *CRITERIA):
        raise InputError(f"by must be 'auto' or one of {', '.join(CRITERIA)}, not {by!r}")
    return "bic" if name == "auto" else name


def rank(candidates: Sequence[Candidate], by: str) -> Comparison:
    """Rank the fits whose scores are alike, and say why each of the others is left out."""
    scored = {one.fit.estimator for one in candidates if one.fit is not None and hasattr(one.fit, by)}
    standard = next((estimator for estimator in _ESTIMATORS if estimator in scored), None)

    def judged(candidate: Candidate) -> Candidate:
        fit, reason = candidate.fit, candidate.not_ranked
        if fit is not None and not hasattr(fit, by):
            lack = "fixed k" if hasattr(fit, "log_likelihood") else "likelihood"
            reason = f"{type(fit.model).__name__} has no {lack}, so no {by.upper()}"
        elif fit is not None and fit.estimator != standard:
            reason = f"a {fit.estimator} fit is not ranked against {standard} fits"
            if fit.collapse:
                reason = f"every start collapsed, and {reason} (most to {fit.collapse})"
        return Candidate(candidate.key, candidate.point, fit, reason)

    def standing(candidate: Candidate) -> tuple[float, int]:
        if candidate.not_ranked or candidate.fit is None:
            return np.inf, 0
        # Models that coincide, as many do at k = 1, keep the order they were given in.
        return round(getattr(candidate.fit, by), 6), candidate.fit.n_parameters

    candidates = [judged(candidate) for candidate in candidates]
    if standard is None:
        reasons = dict.fromkeys(candidate.not_ranked for candidate in candidates)
        raise InputError(f"no model could be ranked: {'; '.join(list(reasons)[:3])}")
    return Comparison(by, tuple(sorted(candidates, key=standing)))


def compare(fits: Sequence[Fit] | Mapping[Hashable, Fit], by: str = "auto") -> Comparison:
    """Rank fits to the same data by "bic" (which "auto" means), "aic" or "icl".

    Raises:
        InputError: if the fits are to different data, or none has the score.
    """
    by = read_criterion(by)
    if isinstance(fits, Fit) or not hasattr(fits, "__iter__"):
        raise InputError("fits must be a list or dict of fits")
    named: dict[Hashable, Fit] = dict(fits if isinstance(fits, Mapping) else enumerate(fits))
    if not named:
        raise InputError("fits is empty")
    for key, fit in named.items():
        if not isinstance(fit, Fit):
            raise InputError(f"fits[{key!r}] must be the result of pc.fit, not a {type(fit).__name__}")
    _require_same_data({key: fit for key, fit in named.items() if hasattr(fit, "n_parameters")})
    keyed = isinstance(fits, Mapping)
    return rank(
        [
            Candidate(key, {"model": key if keyed else str(fit.model), "k": fit.k}, fit)
            for key, fit in named.items()
        ],
        by,
    )


def _require_same_data(fits: Mapping[Hashable, Fit]) -> None:
    for (first_key, first), (key, fit) in itertools.pairwise(fits.items()):
        if fit._table is first._table:
            continue
        if not np.isclose(fit.n, first.n, rtol=1e-9):
            difference = f"{first.n:g} and {fit.n:g} observations"
        elif len(fit.columns) != len(first.columns):
            difference = f"{len(first.columns)} and {len(fit.columns)} columns"
        elif not np.allclose(signature(fit._table), signature(first._table), rtol=1e-6, atol=0):
            difference = "other values or units"
        else:
            continue
        raise InputError(
            f"fits {first_key!r} and {key!r} are to different data ({difference}), so cannot be compared"
        )
