"""Mixtures of generalised linear models."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Array

from probclust.data.design import (
    Design,
    covariate_position,
    numeric_covariate,
    require_independent_terms,
    term_labels,
)
from probclust.data.layout import Layout, numeric_columns
from probclust.data.scales import MAD_TO_SD, scales_of
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import BuiltIn, Method, Need, Within, private
from probclust.families.binomial import Trials
from probclust.families.clusters import Clusters, Variable, loose_terms
from probclust.families.glm import KINDS, Lines, Regressions, Response
from probclust.families.linear import mean_base, require_cells
from probclust.families.special import is_count

_PRIOR_SPREAD = 2.5


@dataclass(frozen=True, repr=False)
class Regression(BuiltIn):
    """The data is one response, which depends on the covariates in each cluster in a way of its own.

    Its parameters are `coef` (k x terms, the intercept first) and, for a Gaussian response, `sigma`. A
    categorical covariate has a term for each level but its first. Under the prior, one SD of a term moves the
    linear predictor by Normal(0, 2.5), in SDs of the response if that is Gaussian.

    Args:
        kind: "gaussian", "poisson" (log link) or "binomial" (logit link).
        trials: for a binomial response, a number or the name of a covariate. By default 1.
        offset: the name of a covariate that is added to the linear predictor, such as a log exposure.
        predictors: the names of the covariates to use. By default, all others that are not constant.
    """

    kind: str = "gaussian"
    trials: Any = None
    offset: Hashable = None
    predictors: Sequence[Hashable] | None = None
    response: Any = private()
    typical: Any = private()

    def __post_init__(self) -> None:
        if not isinstance(self.kind, str) or self.kind.lower() not in KINDS:
            raise InputError(f"Regression takes one of {', '.join(KINDS)}, not {self.kind!r}")
        object.__setattr__(self, "kind", self.kind.lower())
        if self.trials is not None and self.kind != "binomial":
            raise InputError(f"only a binomial Regression has trials, not a {self.kind} one")
        if self.predictors is not None:
            names = (self.predictors,) if isinstance(self.predictors, str) else tuple(self.predictors)
            object.__setattr__(self, "predictors", names)

    @property
    def parameter_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("coef",) if self.discrete else ("coef", "sigma")

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.kind != "gaussian"

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        if table.n_columns != 1:
            raise InputError(
                "the data of a Regression is its response, one column, but there are "
                f"{table.n_columns}: pass "
                "the predictors as covariates="
            )
        return numeric_columns(table)

    def _special(self, table: Table) -> list[Hashable]:
        named = {"trials": self.trials if isinstance(self.trials, str) else None, "offset": self.offset}
        given = {argument: name for argument, name in named.items() if name is not None}
        for argument, name in given.items():
            numeric_covariate(table.covariate_layout, name, argument)
        return list(given.values())

    def _predictors(self, table: Table) -> list[Hashable]:
        layout, special = table.covariate_layout, self._special(table)
        if self.predictors is not None:
            return [layout.names[covariate_position(layout, name, "predictors")] for name in self.predictors]
        if layout is None:
            return []
        columns = table.remarks.covariates.T
        constant = np.fmin.reduce(columns, axis=1) == np.fmax.reduce(columns, axis=1)

        def is_response(name: Hashable, cells: np.ndarray) -> bool:
            own = table.all_rows()[:, table.columns.index(name)] if name in table.columns else None
            return own is not None and np.array_equal(own, cells, equal_nan=True)

        candidates = zip(layout.names, columns, constant, strict=True)
        return [
            name
            for name, cells, flat in candidates
            if not (flat or name in special or is_response(name, cells))
        ]

    def covariates_used(self, table: Table) -> list[Hashable]:
        return [*self._special(table), *self._predictors(table)]

    def settled_on(self, table: Table) -> "Regression":
        if not self.discrete and not scales_of(table).spread[0]:
            raise InputError(f"the response has no spread: every value is {scales_of(table).centre[0]:g}")
        require_independent_terms(table, predictors := self._predictors(table))
        return replace(self, predictors=predictors)

    def require_support(self, table: Table) -> None:
        if self.kind == "binomial":
            Trials.of(table, self.trials or 1).require(table, self)
        elif self.kind == "poisson":
            require_cells(table, self, lambda x, _: is_count(x), "whole numbers from 0")

    def response_for(self, table: Table, standard: bool) -> Response:
        """In `standard` units, or in the data's own."""
        layout, names = table.covariate_layout, self.predictors or ()
        scaled = standard and not self.discrete
        return Response(
            Design.of(table, names) if standard else Design.raw(layout, names),
            Trials.of(table, self.trials or 1),
            np.float64(scales_of(table).centre[0] if scaled else 0),
            np.float64(MAD_TO_SD * scales_of(table).spread[0] if scaled else 1),
            self.kind,
            None if self.offset is None else numeric_covariate(layout, self.offset, "offset"),
        )

    def start_methods(self, table: Table) -> tuple[Method, ...]:
        lines = Lines(self.response_for(table, standard=True))
        return lines.residuals, lines, lines.joint, lines, lines

    def adapt(self, table: Table, within: Within) -> "Regression":
        standard = self.response_for(table, standard=True)
        working = Lines(standard).working(table)[1]
        centre = standard.centre + standard.unit * working.mean()
        unit = standard.unit * (1 if self.discrete else working.std())
        return replace(
            self, response=self.response_for(table, False), typical=(standard.design, centre, unit)
        )

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        import numpyro.distributions as dist

        from probclust.families.distributions import Coefficients

        design, centre, unit = self.typical
        spread = _PRIOR_SPREAD * unit / np.append(0.5, design.spread)
        prior = {"coef": Coefficients(np.append(centre, 0 * design.centre), spread, design.centre)}
        return prior if self.discrete else prior | {"sigma": dist.LogNormal(np.log(unit / 2), 1.5)}

    def likelihood(self, params: dict[str, Array], covariates: Any = None) -> Any:
        import numpyro.distributions as dist

        rows = None if covariates is None else covariates[None]
        predictor = self.response.predictor(params["coef"][None], rows, params["coef"][:1])[0, 0]
        if self.kind == "gaussian":
            return dist.Normal(predictor, params["sigma"])
        if self.kind == "poisson":
            return dist.Poisson(self.response.mean(predictor, None))
        return dist.Binomial(self.response.trials.at(covariates)[0].astype(int), logits=predictor)

    def init(self, data: np.ndarray, covariates: Any = None) -> dict[str, Any]:
        design, _, unit = self.typical
        y = data.reshape(-1)
        working, weights = self.response.start(y, covariates)
        terms = design.matrix(covariates, y)
        coefficients = Lines.least_squares(terms, working, weights)
        sigma = np.sqrt((((working - coefficients @ terms) ** 2).sum() + (0.01 * unit) ** 2) / len(y))
        return {"coef": design.in_own_units(coefficients)} | ({} if self.discrete else {"sigma": sigma})

    def tuned(self, table: Table, need: Need, k: int, within: Within) -> Regressions | None:
        if need != "likelihood":
            return None
        response = self.response_for(table, standard=True)
        return Regressions(response, mean_base(table, response.base))

    def read_clusters(self, table: Table, params: dict[str, np.ndarray]) -> "RegressionClusters":
        return RegressionClusters(self, table, params)

    def element_labels(self, table: Table, name: str) -> list[str] | None:
        return term_labels(table.covariate_layout, self.predictors or ()) if name == "coef" else None


class RegressionClusters(Clusters):
    title = "parameters"

    @property
    def _response(self) -> Response:
        return self.family.response_for(self.table, standard=False)

    def restored(self, count: int) -> tuple[Any, Any]:
        components = Regressions(self._response, np.float64(0))
        variance = self.params.get("sigma", np.ones(count)) ** 2
        return components, components.blank(count)[0]._replace(coef=self.params["coef"], variance=variance)

    def means(self, covariates: np.ndarray | None) -> np.ndarray:
        response, rows = self._response, np.zeros(1 if covariates is None else len(covariates))
        return response.mean(response.predictor(self.params["coef"], covariates, rows), covariates)[..., None]

    def simulate(
        self, labels: np.ndarray, covariates: Any, rng: np.random.Generator, like: Any = None
    ) -> Any:
        means = self.means(covariates)[labels, 0 if covariates is None else np.arange(len(labels))]
        if self.family.kind == "gaussian":
            return rng.normal(means, self.params["sigma"][labels, None])
        if self.family.kind == "poisson":
            return rng.poisson(np.minimum(means, 1e18)) * 1.0
        trials = self._response.trials.at(covariates)
        return rng.binomial(trials.astype(np.int64), np.minimum(means / np.maximum(trials, 1), 1)) * 1.0

    def undetermined(self, table: Table, shares: np.ndarray) -> dict[str, np.ndarray]:
        """A term that a cluster's rows lack, or that predicts their response perfectly."""
        variances = self._response.variance(self.means(table.covariates)[..., 0], table.covariates)
        weights = shares.T * variances * ~np.isnan(table.values[:, 0])
        return {"coef": loose_terms(Design.of(table, self.family.predictors), table, weights)}

    def profile(self) -> dict[Variable, np.ndarray]:
        return self.parameter_profile()
