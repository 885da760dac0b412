"""Covariates as the terms of a linear predictor: an intercept, numbers, and indicators of levels."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from probclust.data.dependence import eliminate
from probclust.data.layout import Layout
from probclust.data.table import Table, chunks
from probclust.errors import InputError
from probclust.runtime import quiet_product

MOST_TERMS = 500


class Term(NamedTuple):
    label: str
    position: int
    """Of its covariate."""
    level: int
    """-1 for a number."""


def covariate_position(layout: Layout | None, name: Hashable, argument: str) -> int:
    if layout is None:
        raise InputError(f"{argument} names the covariate {name!r}, but none were given: pass covariates=")
    if name not in layout.names:
        raise InputError(
            f"{argument} names {name!r}, but the covariates are {', '.join(map(repr, layout.names))}"
        )
    return layout.names.index(name)


def numeric_covariate(layout: Layout | None, name: Hashable, argument: str) -> int:
    position = covariate_position(layout, name, argument)
    if layout and name in layout.codings:
        raise InputError(f"{argument} names the covariate {name!r}, which does not hold numbers")
    return position


def terms_of(layout: Layout | None, names: Sequence[Hashable]) -> list[Term]:
    """A column's first level is its reference."""
    terms = []
    for name in names:
        position, coding = covariate_position(layout, name, "the model"), layout and layout.codings.get(name)
        label = name if isinstance(name, str) else f"x{name}"
        if not coding or coding.kind == "boolean":
            terms.append(Term(label, position, -1))
        elif len(coding.levels) > MOST_TERMS:
            raise InputError(
                f"covariate {name!r} has {len(coding.levels):,} levels; the limit is {MOST_TERMS}"
            )
        else:
            terms += [
                Term(f"{label}={one}", position, level) for level, one in enumerate(coding.labels) if level
            ]
    return terms


def term_labels(layout: Layout | None, names: Sequence[Hashable]) -> list[str]:
    return ["intercept", *(term.label for term in terms_of(layout, names))]


class Design(NamedTuple):
    """Terms are centred and scaled, so that coefficients are of order 1. NumPy or JAX."""

    positions: Any
    levels: Any
    centre: Any
    spread: Any

    @staticmethod
    def raw(layout: Layout | None, names: Sequence[Hashable]) -> "Design":
        """In the covariates' own units."""
        terms = terms_of(layout, names)
        positions, levels = np.array([term[1:] for term in terms], np.int32).reshape(-1, 2).T.copy()
        return Design(positions, levels, np.zeros(len(terms)), np.ones(len(terms)))

    @staticmethod
    def of(table: Table, names: Sequence[Hashable]) -> "Design":
        return table.remember(("design", tuple(names)), lambda: _standardise(table, names))

    def matrix(self, covariates: Any, like: Any) -> Any:
        """Terms x rows, the intercept first. `like` gives the rows' number: covariates may be None."""
        xp = (like if covariates is None else covariates).__array_namespace__()
        ones = xp.ones((1, like.shape[0]))
        if not len(self.positions):
            return ones
        cells, levels = covariates.T[self.positions], self.levels[:, None]
        terms = xp.where(levels < 0, cells, cells == levels)
        return xp.concatenate([ones, (terms - self.centre[:, None]) / self.spread[:, None]])

    def in_own_units(self, coefficients: np.ndarray) -> np.ndarray:
        slopes = coefficients[..., 1:] / np.asarray(self.spread)
        return np.concatenate([coefficients[..., :1] - slopes @ np.asarray(self.centre)[:, None], slopes], -1)


def _moments(table: Table, design: Design) -> tuple[Any, Any]:
    """The terms' means, and the mean products of the centred terms, over the rows that have a value."""
    covariates: Any = table.covariates
    covariates = covariates[~np.isnan(table.values).all(axis=1)] if table.gaps else covariates
    parts = [covariates[rows] for rows in chunks(len(covariates), len(design.positions))]
    centre = sum(design.matrix(part, part)[1:].sum(axis=1) for part in parts) / len(covariates)
    centred = (design._replace(centre=centre).matrix(part, part) for part in parts)
    return centre, sum(quiet_product(terms, terms.T.copy()) for terms in centred) / len(covariates)


def _standardise(table: Table, names: Sequence[Hashable]) -> Design:
    design = Design.raw(table.covariate_layout, names)
    if not len(design.positions):
        return design
    centre, products = _moments(table, design)
    spread = np.sqrt(np.diag(products)[1:])
    return design._replace(centre=centre, spread=np.where(spread > 1e-13 * np.abs(centre), spread, 1))


def require_independent_terms(table: Table, names: Sequence[Hashable]) -> None:
    design, labels = Design.raw(table.covariate_layout, names), term_labels(table.covariate_layout, names)[1:]
    if not labels:
        return
    centre, products = _moments(table, design)
    scale = np.sqrt(np.diag(products))
    if (flat := scale[1:] <= 1e-13 * np.abs(centre)).any():
        raise InputError(
            f"covariate {labels[flat.argmax()]!r} is constant over the rows that are fitted, so "
            "its coefficient "
            "cannot be told from the intercept: leave it out, or the rows that have it"
        )
    for position, formula in eliminate(products / np.outer(scale, scale)).items():
        others = ", ".join(
            repr(label) for label, size in zip(labels, formula[1:], strict=True) if abs(size) > 1e-6
        )
        raise InputError(f"covariate {labels[position]!r} is a linear function of {others}: leave one out")
