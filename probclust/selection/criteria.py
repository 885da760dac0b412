"""The scores that fits are ranked by, and which of them suits which fits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from probclust.data.arguments import read_seed, whole_number
from probclust.errors import InputError
from probclust.results.coupled_fit import CoupledFit
from probclust.results.fit import Fit
from probclust.selection.held_out import Pointwise, cross_validated, leave_one_out

PENALISED, PREDICTIVE = ("bic", "aic", "icl"), ("cv", "loo")
CRITERIA = (*PENALISED, "elbo", *PREDICTIVE)
_POSTERIORS = ("Gibbs", "NUTS", "VI")


class Score(NamedTuple):
    value: float
    pointwise: Pointwise | None = None


@dataclass(frozen=True)
class Criterion:
    name: str
    folds: int
    seed: int
    reason: str = ""
    """Why "auto" chose it."""

    @staticmethod
    def read(by: Any, folds: Any, seed: Any) -> "Criterion":
        name = by.lower() if isinstance(by, str) else by
        if name not in ("auto", *CRITERIA):
            raise InputError(f"by must be 'auto' or one of {', '.join(CRITERIA)}, not {by!r}")
        return Criterion(name, whole_number("folds", folds, least=2), read_seed(seed))

    def suited_to(self, fits: Sequence[Fit]) -> "Criterion":
        if self.name != "auto":
            return self
        estimators = {fit.estimator for fit in fits if hasattr(fit, "log_likelihood")}
        name, reason = "bic", "the fits are point estimates"
        if own := next((fit._sound_criterion for fit in fits if isinstance(fit, CoupledFit)), None):
            name, reason = own
        elif estimators == {"VI"}:
            name, reason = "elbo", "the fits are by VI"
        elif estimators and estimators <= set(_POSTERIORS):
            name, reason = "loo", "the fits are posteriors"
            if any(fit.pseudo for fit in fits):
                name, reason = "cv", "the fits are posteriors with sampling weights"
        return Criterion(name, self.folds, self.seed, reason)

    @property
    def per_nat(self) -> int:
        """How much it changes when the log-likelihood gains 1."""
        return -2 if self.name in PENALISED else 1

    def kind_of(self, fit: Fit) -> str:
        """Only scores of one kind are ranked together. A held-out density is the same for every engine."""
        return "" if self.name in PREDICTIVE else fit.estimator

    def lacking_in(self, fit: Fit) -> str:
        """Why this fit has no such score, or ""."""
        if not hasattr(fit, "log_likelihood"):
            return (
                f"{type(fit.model).__name__} has no likelihood, so no {self.name.upper()}: use "
                "pc.stability or pc.gap"
            )
        if self.name in PENALISED and not hasattr(fit, "n_parameters"):
            return f"{type(fit.model).__name__} has no fixed k, so no {self.name.upper()}"
        if isinstance(fit, CoupledFit) and self.name not in fit._criteria:
            return f"{fit.model} has no {self.name.upper()}: use by={fit._sound_criterion[0]!r}"
        if self.name == "elbo" and fit.estimator != "VI":
            return f"a fit by {fit.estimator} has no ELBO, which is VI's"
        if self.name == "loo" and fit.estimator not in _POSTERIORS:
            return f"a fit by {fit.estimator} has no posterior, so no LOO: use by='cv'"
        if self.name in PREDICTIVE and not fit._has_data:
            return f"{self.name.upper()} needs the data, which is not saved with a fit"
        return ""

    def score(self, fit: Fit) -> Score:
        if self.name not in PREDICTIVE:
            return Score(getattr(fit, self.name))
        rows = (
            cross_validated(fit, self.folds, self.seed)
            if self.name == "cv"
            else leave_one_out(fit, self.seed)
        )
        return Score(float((rows.log_densities * fit._table.label_weights).sum()), rows)

    def pointwise(self, fit: Fit, score: Score) -> np.ndarray:
        """Each row's part of the score, in nats, but for any penalty."""
        if score.pointwise is not None:
            return score.pointwise.log_densities
        return fit._pointwise(self.name)
