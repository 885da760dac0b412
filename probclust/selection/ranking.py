"""`pc.compare`, and the ranking that it shares with `pc.select`."""

import itertools
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from probclust.errors import InputError
from probclust.results.fit import Fit
from probclust.runtime import parallel_map
from probclust.selection.comparison import Candidate, Comparison, standard_error
from probclust.selection.criteria import PREDICTIVE, Criterion
from probclust.selection.likeness import difference_between, same_rows

_ESTIMATORS = "maximum likelihood", "EM", "hard EM", "MAP", "BP", "Gibbs", "NUTS", "VI", "a custom engine", ""
"""The first that is present is ranked."""
_NEGLIGIBLE = 2.0  # nats of held-out density; between near twins the standard error is itself unreliable


def rank(candidates: Sequence[Candidate], criterion: Criterion) -> Comparison:
    """Rank the fits whose scores are alike, and say why each of the others is left out."""
    criterion = criterion.suited_to([one.fit for one in candidates if one.fit is not None])
    scorable = [one.fit for one in candidates if one.fit is not None and not criterion.lacking_in(one.fit)]
    kinds = {criterion.kind_of(fit) for fit in scorable}
    kind = next((estimator for estimator in _ESTIMATORS if estimator in kinds), None)
    alike = [fit for fit in scorable if criterion.kind_of(fit) == kind]
    shapes = Counter((fit.n, fit._measures) for fit in alike)
    standard = max(alike, key=lambda fit: shapes[fit.n, fit._measures], default=None)

    def judged(candidate: Candidate) -> Candidate:
        if (fit := candidate.fit) is None:
            return candidate
        if not (reason := criterion.lacking_in(fit)) and criterion.kind_of(fit) != kind:
            reason = f"a {fit.estimator} fit is not ranked against {kind} fits"
            if fit.collapse:
                reason = f"every start collapsed, and {reason} (most to {fit.collapse})"
        if not reason and standard and (difference := difference_between(standard, fit)):
            reason = f"its likelihood is not of what the others' is ({difference})"
        try:
            return replace(candidate, not_ranked=reason, score=None if reason else criterion.score(fit))
        except InputError as refusal:
            return replace(candidate, not_ranked=str(refusal))

    def standing(candidate: Candidate) -> tuple[float, Any]:
        if candidate.score is None:
            return np.inf, ()
        # Models that coincide, as many do at k = 1, keep the order they were given in.
        return round(-candidate.score.value / criterion.per_nat, 6), candidate.complexity

    ordered = sorted(parallel_map(judged, candidates), key=standing)
    if ordered[0].score is None:
        reasons = dict.fromkeys(candidate.not_ranked for candidate in ordered)
        raise InputError(f"no model could be ranked: {'; '.join(list(reasons)[:3])}")
    top = best = ordered[0]
    if criterion.name in PREDICTIVE:  # a spare cluster costs a held-out score next to nothing
        level = (one for one in ordered if _level_with(top, one, criterion))
        best = min(level, key=lambda one: one.complexity)
    return Comparison(criterion, (best, *(one for one in ordered if one is not best)), top)


def _level_with(top: Candidate, other: Candidate, criterion: Criterion) -> bool:
    if top.score is None or other.score is None:
        return False
    return bool(
        top.score.value - other.score.value <= np.fmax(standard_error(top, other, criterion), _NEGLIGIBLE)
    )


def compare(
    fits: Sequence[Fit] | Mapping[Hashable, Fit], by: str = "auto", *, folds: int = 10, seed: Any = 0
) -> Comparison:
    """Rank fits to the same data.

    Args:
        by: "bic", "aic", "icl", "elbo", "cv" or "loo". "auto" means BIC for point estimates, the ELBO for VI,
            and LOO for MCMC.
        folds, seed: for "cv".

    Raises:
        InputError: if the fits are to different data, or their scores are of unlike kinds.
    """
    criterion = Criterion.read(by, folds, seed)
    if isinstance(fits, Fit) or not hasattr(fits, "__iter__"):
        raise InputError("fits must be a list or dict of fits")
    named: dict[Hashable, Fit] = dict(fits if isinstance(fits, Mapping) else enumerate(fits))
    if not named:
        raise InputError("fits is empty")
    for key, fit in named.items():
        if not isinstance(fit, Fit):
            raise InputError(f"fits[{key!r}] must be the result of pc.fit, not a {type(fit).__name__}")
    _require_alike(named, criterion.suited_to(list(named.values())))
    keyed = isinstance(fits, Mapping)
    points = {key: {"model": key if keyed else str(fit.model), "k": fit.k} for key, fit in named.items()}
    return rank([Candidate(key, points[key], fit) for key, fit in named.items()], criterion)


def _require_alike(fits: Mapping[Hashable, Fit], criterion: Criterion) -> None:
    for key, fit in fits.items():
        if lack := criterion.lacking_in(fit):
            raise InputError(f"fit {key!r} cannot be compared: {lack}")
    for (first_key, first), (key, fit) in itertools.pairwise(fits.items()):
        if difference := difference_between(first, fit):
            raise InputError(
                f"fits {first_key!r} and {key!r} are to different data, or of unlike kinds "
                f"({difference}), so cannot be compared"
            )
        if criterion.name == "cv" and not same_rows(first, fit):
            raise InputError(
                f"fits {first_key!r} and {key!r} have their rows in another order, so would get other folds"
            )
    # Nobody asked for a fallback to MAP, so that is listed and not refused.
    kinds = {criterion.kind_of(fit): key for key, fit in fits.items() if not fit.collapse}
    if len(kinds) > 1:
        found = " and ".join(f"{key!r} is by {kind}" for kind, key in kinds.items())
        raise InputError(
            f"{criterion.name.upper()} scores of unlike estimators cannot be compared: {found}. Use by='cv'"
        )
