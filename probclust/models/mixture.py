"""Mixtures: one hidden label for each row, or group of rows."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from probclust.data.arguments import positive, whole_number
from probclust.data.blocks import round_up
from probclust.data.columns import Layout
from probclust.data.scales import require_distinct_rows
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Components, Family, Need
from probclust.families.gaussian import Gaussian
from probclust.geometry.spaces import within_cluster_variance
from probclust.models.base import Model, slots_for
from probclust.models.independent import MixtureStructure
from probclust.models.weights import Dirichlet


def check_family(family: Any) -> Family:
    if isinstance(family, type) and issubclass(family, Family):
        raise InputError(f"family must be an instance: write {family.__name__}()")
    if not isinstance(family, Family):
        raise InputError(f"family must be a family such as pc.Gaussian(), not {family!r}")
    return family


@dataclass(frozen=True)
class Mixture(Model):
    """Each row comes from one of `k` clusters, whose rows are distributed as `family`.

    Args:
        family: a family, or a list with one for each cluster.
        shared: parameters that all clusters have in common: "scale", or one element, "slope.age".
        fixed: parameters that are known: `{"mean": {0: 0.0}}` for cluster 0, `{"scale": 1.0}` for all, and
            `{"weights": [0.5, 0.5]}`.
        concentration: that of the symmetric Dirichlet prior on the weights.
    """

    family: Any
    k: int = None  # type: ignore[assignment]
    shared: Sequence[str] = ()
    fixed: Mapping[str, Any] | None = field(default=None, hash=False)
    concentration: float = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.family, list | tuple):
            object.__setattr__(self, "family", tuple(self.family))
            if self.k not in (None, len(self.family)):
                raise InputError(f"k = {self.k}, but {len(self.family)} families are listed")
            object.__setattr__(self, "k", len(self.family))
        object.__setattr__(self, "k", whole_number("k", self.k))
        object.__setattr__(
            self, "shared", (self.shared,) if isinstance(self.shared, str) else tuple(self.shared)
        )
        if not isinstance(self.fixed or {}, Mapping):
            raise InputError(f"fixed must be a dict such as {{'mean': {{0: 0.0}}}}, not {self.fixed!r}")
        for family in self._distinct:
            check_family(family)
        positive("concentration", self.concentration)

    @property
    def _distinct(self) -> tuple[Family, ...]:
        return self.family if isinstance(self.family, tuple) else (self.family,)

    @property
    def _plain(self) -> bool:
        return isinstance(self.family, Family) and not self.shared and not self.fixed

    def __repr__(self) -> str:
        if self._plain and type(self.family) is Gaussian:
            return f"GMM({self.k}, covariance={self.family.covariance!r})"
        head = f"{list(self.family)}" if isinstance(self.family, tuple) else f"{self.family!r}, {self.k}"
        shared = f", shared={list(self.shared)}" if self.shared else ""
        return f"Mixture({head}{shared}{f', fixed={self.fixed}' if self.fixed else ''})"

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        """Columns are set aside only if every family would."""
        choices = [family.choose_columns(table) for family in self._distinct]
        return max(choices, key=lambda choice: choice[0].n_columns)

    def check_context(self, table: Table) -> None:
        takers = (len(inspect.signature(family.likelihood).parameters) > 1 for family in self._distinct)
        if table.context.covariates is not None and not any(takers):
            raise InputError(f"{self} does not use covariates: its likelihood has no second argument")

    def bind(self, table: Table, need: Need, room: int, prior_k: int | None = None) -> MixtureStructure:
        """Default priors are scaled for `prior_k` clusters, or else for k."""
        if table.context.groups is not None and prior_k is None and self.k > table.n_labels:
            raise InputError(f"k = {self.k} is more than the number of groups, {table.n_labels:.0f}")
        if table.context.covariates is None and prior_k is None:
            require_distinct_rows(table, self.k)
        weight_prior = Dirichlet(np.float64(1 if need == "likelihood" else self.concentration))
        within = partial(within_cluster_variance, table, prior_k or self.k)
        if self._plain and need != "gradient" and (components := self._closed_form(table, need, within)):
            tuned = components.runs_in_numpy and need != "posterior"
            slots = slots_for(room, table) if tuned else round_up(room, 4)
            n, n_labels = np.float64(table.n), np.float64(table.n_labels)
            return MixtureStructure(components, weight_prior, np.int32(self.k), n, n_labels, slots)

        from probclust.models.ties import bind_differentiable  # NumPyro is loaded only where it is used

        families = self.family if isinstance(self.family, tuple) else [self.family] * self.k
        return bind_differentiable(
            families, self.shared, self.fixed or {}, weight_prior, table, need, room, within
        )

    def _closed_form(self, table: Table, need: Need, within: Any) -> Components | None:
        if components := self.family.tuned(table, need, self.k, within):
            return components
        from probclust.families.conjugate import Conjugates

        return Conjugates.of(self.family.adapt(table, within), table, need)


def GMM(k: int, covariance: str = "full") -> Mixture:
    """A mixture of `k` Gaussians: `Mixture(Gaussian(covariance), k)`."""
    return Mixture(Gaussian(covariance), k)
