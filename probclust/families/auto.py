"""`Auto`: a family for each column, chosen from what it holds."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probclust.data.layout import Layout, distinct_cells, require_values
from probclust.data.roles import FEW_VALUES, reason_to_set_aside
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import BuiltIn, Family
from probclust.families.categorical import Categorical
from probclust.families.columns import Columns, names_in, read_assignment, resolve_names
from probclust.families.gaussian import Gaussian

_LISTED_REASONS = 10
_LONG = 100


@dataclass(frozen=True, repr=False, eq=False)
class Auto(BuiltIn):
    """Numbers are one joint Gaussian. Text, booleans, and whole numbers of up to 10 values are categories.

    Identifiers, dates, free text, constant columns and covariates are named in `fit.set_aside`.

    Args:
        overrides: a family for a column, or for a tuple of columns.
        covariance: that of the Gaussian.
    """

    overrides: Mapping[Hashable, Family] | None = None
    covariance: str = field(default="full", kw_only=True)

    def __post_init__(self) -> None:
        read_assignment(self.overrides or {}, "overrides")
        Gaussian(self.covariance)

    def covariates_used(self, table: Table) -> list[Hashable]:
        return [name for family in (self.overrides or {}).values() for name in family.covariates_used(table)]

    def _with_others(self, numbers: list[Hashable], categories: list[Hashable]) -> Columns:
        own: dict[Any, Family] = {tuple(numbers): Gaussian(self.covariance)} if numbers else {}
        own |= {tuple(categories): Categorical()} if categories else {}
        return Columns(own | dict(self.overrides or {}))

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        if table.sparse:
            raise InputError(
                "Auto cannot tell what a sparse matrix holds: use Multinomial, Bernoulli or VonMisesFisher"
            )
        given = {name for names in resolve_names(self.overrides or {}, table) for name in names}
        roles = {
            name: role
            for name, role in table.remember("roles", lambda: roles_of(table)).items()
            if name not in given
        }
        reasons = {name: role for name, role in roles.items() if role not in ("number", "category")}
        if len(reasons) == table.n_columns:
            found = ", ".join(
                f"{name!r} ({reason})" for name, reason in list(reasons.items())[:_LISTED_REASONS]
            )
            raise InputError(f"no column is left to cluster: {found}. Give one a family in Auto's overrides")
        numbers, categories = (
            [name for name in roles if roles[name] == role] for role in ("number", "category")
        )
        return self._with_others(numbers, categories).choose_columns(table, reasons)

    def settled_on(self, table: Table) -> Columns:
        present = set(table.columns)
        given = {name for key in self.overrides or {} for name in names_in(key, present)}
        others = [name for name in table.columns if name not in given]
        numbers = [name for name in others if name not in table.codings]
        return self._with_others(numbers, [name for name in others if name in table.codings]).settled_on(
            table
        )


def roles_of(table: Table) -> dict[Hashable, str]:
    """For each column "number", "category", or the reason to set it aside."""
    require_values(table)
    layout = table.covariate_layout
    covariates = layout.names if layout and layout.named and table.index is not None else []
    numbers = table.remarks.row_numbers
    places = None if numbers is None else table.of_counted(np.asarray(numbers))

    def role(name: Hashable, position: int) -> str:
        coding, few = table.codings.get(name), few_values(table, position)
        if name in covariates:
            return "a covariate"
        if few is not None and len(few) == 1:
            return "constant"
        # In a long column of a few numbers, there is nothing that the distinct ones do not show.
        short = few is not None and coding is None and table.n_rows > _LONG
        if reason := reason_to_set_aside(
            name,
            np.repeat(few, 2) if short else table.values[:, position].copy(),
            coding,
            None if short else places,
        ):
            return reason
        return "category" if coding or (few is not None and (few == few.round()).all()) else "number"

    return {name: role(name, position) for position, name in enumerate(table.columns)}


def few_values(table: Table, position: int) -> Any:
    """A column's distinct values, if it has at most `FEW_VALUES`."""
    seen = np.unique(table.values[:_LONG, position])
    if len(seen) > FEW_VALUES + 1 or len(present := distinct_cells(table, position)) > FEW_VALUES:
        return None
    return present
