"""Mixtures: one hidden label for each row, or group of rows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from probclust.data.arguments import positive, whole_number
from probclust.data.blocks import round_up
from probclust.data.context import keep_covariates, number_classes, require_same_in_groups
from probclust.data.design import covariate_position, require_independent_terms
from probclust.data.layout import Layout
from probclust.data.scales import require_distinct_rows
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import (
    BuiltIn,
    Components,
    Family,
    Method,
    Need,
    Within,
    check_family,
    closed_form,
)
from probclust.families.gaussian import Gaussian
from probclust.families.uniform import Uniform
from probclust.families.unlike import Unlike, kinds_of, require_one_measure
from probclust.geometry.spaces import evident_clusters, within_cluster_variance
from probclust.models.base import Model, Prepared, slots_for
from probclust.models.independent import MixtureStructure
from probclust.models.membership import Membership
from probclust.models.population import Population
from probclust.models.weights import Dirichlet


@dataclass(frozen=True)
class Mixture(Model):
    """Each row comes from one of `k` clusters, whose rows are distributed as `family`.

    Args:
        family: a family, or a list with one for each cluster.
        shared: parameters that all clusters have in common: "scale", or one element, "slope.age".
        fixed: parameters that are known: `{"mean": {0: 0.0}}` for cluster 0, `{"scale": 1.0}` for all, and
            `{"weights": [0.5, 0.5]}`.
        membership: covariates that predict the cluster, by a multinomial logit.
        concentration: that of the symmetric Dirichlet prior on the weights.
    """

    family: Any
    k: int = None  # type: ignore[assignment]
    shared: Sequence[str] = ()
    fixed: Mapping[str, Any] | None = field(default=None, hash=False)
    membership: Sequence[Hashable] = ()
    concentration: float = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.family, list | tuple):
            object.__setattr__(self, "family", tuple(self.family))
            if self.k not in (None, len(self.family)):
                raise InputError(f"k = {self.k}, but {len(self.family)} families are listed")
            object.__setattr__(self, "k", len(self.family))
        object.__setattr__(self, "k", whole_number("k", self.k))
        for argument in ("shared", "membership"):
            names = getattr(self, argument)
            object.__setattr__(
                self, argument, (names,) if isinstance(names, str | int) else tuple(dict.fromkeys(names))
            )
        if not isinstance(self.fixed or {}, Mapping):
            raise InputError(f"fixed must be a dict such as {{'mean': {{0: 0.0}}}}, not {self.fixed!r}")
        if self.membership and "weights" in (self.fixed or {}):
            raise InputError("the weights cannot be fixed and also depend on membership covariates")
        for family in self._listed:
            check_family(family)
        positive("concentration", self.concentration)

    @property
    def _listed(self) -> tuple[Family, ...]:
        return self.family if isinstance(self.family, tuple) else (self.family,)

    @property
    def is_plain_gaussian(self) -> bool:
        return type(self.family) is Gaussian and not (self.shared or self.fixed or self.membership)

    def __repr__(self) -> str:
        settings = {"shared": list(self.shared), "fixed": self.fixed, "membership": list(self.membership)}
        rest = "".join(f", {name}={value}" for name, value in settings.items() if value)
        if self.is_plain_gaussian:
            return f"GMM({self.k}, covariance={self.family.covariance!r})"
        head = f"{list(self.family)}" if isinstance(self.family, tuple) else f"{self.family!r}, {self.k}"
        return f"Mixture({head}{rest})"

    @property
    def takes_sparse(self) -> bool:
        return all(isinstance(family, BuiltIn) and family.takes_sparse for family in self._listed)

    def prepare(self, table: Table) -> Prepared:
        table = self._with_covariates(table)
        if table.context.known is not None:
            table = number_classes(table, self.k)
        used, layout = self._choose_columns(table)
        require_independent_terms(used, self.membership)
        kinds = [(family.settled_on(used), slots) for family, slots in kinds_of(self._listed)]
        if len(kinds) == 1:
            kinds[0][0].require_support(used)
        settled = [
            next(family for family, slots in kinds if slot in slots) for slot in range(len(self._listed))
        ]
        return Prepared(
            replace(self, family=settled if isinstance(self.family, tuple) else settled[0]), used, layout
        )

    def require_support(self, table: Table) -> None:
        if not isinstance(self.family, tuple):
            self.family.require_support(table)

    def _with_covariates(self, table: Table) -> Table:
        layout = table.covariate_layout
        positions = [covariate_position(layout, name, "membership") for name in self.membership]
        names = [
            *self.membership,
            *(name for family in self._listed for name in family.covariates_used(table)),
        ]
        if layout is None:
            return table
        if not names:
            raise InputError(
                f"{self} does not use covariates: its likelihood takes none, and none is named in membership"
            )
        kept = table.remember(("covariates", frozenset(names)), lambda: keep_covariates(table, names))
        require_same_in_groups(
            "membership covariates", table.remarks.covariates[:, positions], table.remarks, table.index
        )
        return kept

    def _choose_columns(self, table: Table) -> tuple[Table, Layout]:
        """Columns are set aside only if every family would."""
        choices = [family.choose_columns(table) for family, _ in kinds_of(self._listed)]
        if len({frozenset(used.codings) for used, _ in choices}) > 1:
            raise InputError(
                "the components disagree about which columns are categorical, so cannot be compared"
            )
        return max(choices, key=lambda choice: choice[0].n_columns)

    def start_methods(self, table: Table) -> tuple[Method, ...]:
        placed = [family for family in self._listed if not isinstance(family, Uniform)]
        methods = (placed or self._listed)[0].start_methods(table)
        return methods if len(placed) == len(self._listed) else (*methods, "clipped")

    def population(self, table: Table, params: Mapping[str, np.ndarray]) -> Population:
        return Population(table, params, self.family, self.membership)

    def bind(self, table: Table, need: Need, room: int, most: int | None = None) -> MixtureStructure:
        """Default priors are scaled for k clusters or, given the `most`, for as many as are evident."""
        if table.context.groups is not None and most is None and self.k > table.n_labels:
            raise InputError(f"k = {self.k} is more than the number of groups, {table.n_labels:.0f}")
        if table.context.covariates is None and most is None:
            require_distinct_rows(table, self.k)

        def within(part: Table) -> np.ndarray:
            return within_cluster_variance(part, self.k if most is None else evident_clusters(part, most))

        common: dict[str, Any] = {
            "weight_prior": Dirichlet(np.float64(1 if need == "likelihood" else self.concentration)),
            "k": np.int32(self.k),
            "n": np.float64(table.n),
            "n_labels": np.float64(table.n_labels),
            "membership": Membership.of(table, self.membership) if self.membership else None,
        }
        if components := self._closed_form(table, need, within):
            roomy = not components.densities and need != "posterior"
            slots = (
                self.k
                if isinstance(components, Unlike)
                else slots_for(room, table)
                if roomy
                else round_up(room, 4)
            )
            roles = np.zeros(slots, int)
            for number, (family, members) in enumerate(
                kinds_of(self._listed) if isinstance(components, Unlike) else ()
            ):
                roles[list(members)] = number if family.parameter_names else -1 - number  # type: ignore[attr-defined]
            structure = MixtureStructure(components, slots=slots, cluster_roles=roles, **common)
        else:
            from probclust.models.ties import bind_differentiable  # NumPyro is loaded only where it is used

            families = self.family if isinstance(self.family, tuple) else [self.family] * self.k
            structure = bind_differentiable(
                families, self.shared, self.fixed or {}, table, need, room, within, common
            )
        return structure.knowing(table)

    def _closed_form(self, table: Table, need: Need, within: Within) -> Components | None:
        if self.shared or self.fixed or (self.membership and need != "likelihood"):
            return None
        if not isinstance(self.family, tuple):
            return closed_form(self.family, table, need, self.k, within)
        kinds: Any = kinds_of(self.family)
        if len(kinds) == 1 or not all(isinstance(family, BuiltIn) for family, _ in kinds):
            return None
        require_one_measure(family.discrete for family, _ in kinds)
        parts: Any = tuple(closed_form(family, table, need, len(slots), within) for family, slots in kinds)
        return (
            None if any(part is None for part in parts) else Unlike(parts, tuple(slots for _, slots in kinds))
        )


def GMM(k: int, covariance: str = "full") -> Mixture:
    """A mixture of `k` Gaussians: `Mixture(Gaussian(covariance), k)`."""
    return Mixture(Gaussian(covariance), k)
