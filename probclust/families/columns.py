"""`Columns`: a family for each column or set of columns."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array

from probclust.data.layout import Layout, coded_columns
from probclust.data.scales import without_gaps
from probclust.data.sources import name_columns
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import (
    Blurred,
    BuiltIn,
    Components,
    Family,
    Method,
    Need,
    OnColumns,
    Within,
    call_with_covariates,
    check_family,
    closed_form,
    element_labels,
    private,
    read_clusters,
    reported,
)
from probclust.families.binomial import Binomial
from probclust.families.categorical import Categorical
from probclust.families.cellwise import CellFamily
from probclust.families.clusters import Clusters, Variable
from probclust.families.product import Product
from probclust.families.unlike import alike


class Part(NamedTuple):
    family: Any
    positions: np.ndarray
    suffix: str
    names: tuple[str, ...]
    """Of its parameters, without the suffix."""

    def own(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {name: params[name + self.suffix] for name in self.names if name + self.suffix in params}

    def named(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {name + self.suffix: value for name, value in params.items()}


def read_assignment(families: Any, argument: str) -> dict[Hashable, Family]:
    if not isinstance(families, Mapping):
        raise InputError(f"{argument} must be a dict from a column, or a tuple of them, to a family")
    for family in families.values():
        if type(check_family(family)).__name__ in ("Columns", "Auto") and isinstance(family, BuiltIn):
            raise InputError(f"{type(family).__name__} cannot be the family of some columns: list them")
    return dict(families)


def names_in(key: Hashable, columns: set[Hashable]) -> tuple[Hashable, ...]:
    """A tuple is several columns, unless it is the name of one."""
    return tuple(key) if isinstance(key, tuple | range) and key not in columns else (key,)


def resolve_names(families: Mapping[Hashable, Family], table: Table) -> dict[tuple[Hashable, ...], Family]:
    """With every key as a tuple of the table's columns."""
    present = set(table.columns)
    resolved = {names_in(key, present): family for key, family in families.items()}
    uses = Counter(name for names in resolved for name in names)
    if absent := [name for name in uses if name not in present]:
        raise InputError(f"a family is given for {name_columns(absent)}, which the data lacks")
    if twice := [name for name, count in uses.items() if count > 1]:
        raise InputError(f"more than one family is given for {name_columns(twice)}")
    return resolved


@dataclass(frozen=True, repr=False, eq=False)
class Columns(BuiltIn):
    """A family for each column or tuple of columns. Within a cluster they are independent of each other.

    Columns that are not named are set aside. Equal families of independent columns are joined. If two
    families have a parameter of one name, each one's parameters end in its first column: `mean_age`.
    """

    families: Mapping[Any, Family]
    parameters: tuple[tuple[str, ...], ...] | None = field(default=None, kw_only=True, repr=False)
    """Each family's, once it has been settled on data."""
    parts: Any = private()
    covariate_layout: Any = private()

    def __post_init__(self) -> None:
        if not read_assignment(self.families, "families"):
            raise InputError("Columns needs at least one column")

    def __repr__(self) -> str:
        return f"Columns({dict(self.families)})"

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return all(getattr(family, "discrete", False) for family in self.families.values())

    @property
    def parameter_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(name for names in self.parameters or () for name in names)

    def covariates_used(self, table: Table) -> list[Hashable]:
        return [name for family in self.families.values() for name in family.covariates_used(table)]

    def choose_columns(
        self, table: Table, reasons: Mapping[Hashable, str] | None = None
    ) -> tuple[Table, Layout]:
        """`reasons` say why other columns are not used."""
        if table.sparse:
            raise InputError("this model needs dense data, not a sparse matrix: pass data.toarray()")
        used, coded, aside = set[Hashable](), set[Hashable](), dict(reasons or {})
        for names, family in resolve_names(self.families, table).items():
            if getattr(family, "takes_levels", False):
                coded.update(names)
            else:
                layout = family.choose_columns(table.part(_positions(names, table)))[1]
                used.update(layout.names)
                aside |= layout.set_aside
        kept = _positions(used | coded, table)
        chosen = table.remember(("kept", kept.tobytes()), lambda: table.keep_columns(kept))
        chosen = coded_columns(chosen, frozenset(coded))[0]
        present = set(chosen.columns)
        aside = {name: aside.get(name, "no family is given") for name in table.columns if name not in present}
        return chosen, replace(Layout.whole(table), kept=kept, set_aside=aside, codings=chosen.codings)

    def settled_on(self, table: Table) -> "Columns":
        joined: list[tuple[list[Hashable], Family]] = []
        present = set(table.columns)
        for key, family in self.families.items():
            same = (own for own, other in joined if _is_cellwise(family) and alike(family, other))
            if (columns := next(same, None)) is None:
                joined.append((columns := [], family))
            columns += [name for name in names_in(key, present) if name in present]
        families, parameters = {}, []
        for names, family in joined:
            part = table.part(_positions(names, table))
            families[part.columns] = settled = family.settled_on(part)
            parameters.append(_parameter_names(settled, part))
        return replace(self, families=families, parameters=tuple(parameters))

    def parts_for(self, table: Table) -> list[Part]:
        assert self.parameters is not None
        uses = Counter(name for names in self.parameters for name in names)
        return [
            Part(
                family,
                _positions(columns, table),
                f"_{columns[0]}" * any(uses[name] > 1 for name in own),
                own,
            )
            for (columns, family), own in zip(self.families.items(), self.parameters, strict=True)
        ]

    def require_support(self, table: Table) -> None:
        for part in self.parts_for(table):
            part.family.require_support(table.part(part.positions))

    def start_methods(self, table: Table) -> tuple[Method, ...]:
        parts = self.parts_for(table)
        if len(parts) == 1:
            return parts[0].family.start_methods(table)
        own = [(part, part.family.start_methods(table.part(part.positions))) for part in parts]
        alone = (OnColumns(tuple(part.positions), methods[turn]) for turn in (0, -1) for part, methods in own)
        return "scaled", Blurred("scaled") if table.codings else "whitened", *dict.fromkeys(alone)

    def tuned(self, table: Table, need: Need, k: int, within: Within) -> Components | None:
        parts = self.parts_for(table)
        components = [closed_form(part.family, table.part(part.positions), need, k, within) for part in parts]
        return None if any(one is None for one in components) else _join(components, parts)

    # For engines that follow gradients

    def adapt(self, table: Table, within: Within) -> "Columns":
        parts = []
        for part in self.parts_for(table):
            own = table.part(part.positions)
            family = part.family.adapt(own, within)
            positions: Any = part.positions[0] if own.flat else part.positions
            names = tuple(family.prior(without_gaps(table)[:, positions]))
            parts.append(part._replace(family=family, positions=positions, names=names))
        return replace(self, parts=parts, covariate_layout=table.covariate_layout)

    @property
    def always_shared(self) -> tuple[str, ...]:
        return tuple(name + part.suffix for part in self.parts for name in part.family.always_shared)

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        import numpyro.distributions as dist

        def renamed(part: Part, prior: Any) -> Any:
            return prior if isinstance(prior, dist.Distribution) else lambda earlier: prior(part.own(earlier))

        return {
            name + part.suffix: renamed(part, prior)
            for part in self.parts
            for name, prior in part.family.prior(data.reshape(len(data), -1)[:, part.positions]).items()
        }

    def likelihood(self, params: dict[str, Array], covariates: Any = None) -> Any:
        from probclust.families.distributions import Joint

        def of_part(part: Part) -> Any:
            return call_with_covariates(
                part.family.likelihood, part.own(params), covariates, self.covariate_layout
            )

        return Joint([(of_part(part), np.ravel(part.positions)) for part in self.parts])

    @property
    def init(self) -> Callable[..., dict[str, Any]]:
        """It exists only if every family has one: otherwise the start must be searched for."""
        if not all(hasattr(part.family, "init") or not part.names for part in self.parts or ()):
            raise AttributeError("init")
        return self._init

    def _init(self, data: np.ndarray, covariates: Any = None) -> dict[str, Any]:
        rows, start = data.reshape(len(data), -1), dict[str, Any]()
        for part in (part for part in self.parts if part.names):
            own = call_with_covariates(
                part.family.init, rows[:, part.positions], covariates, self.covariate_layout
            )
            start |= part.named(own)
        return start

    def report(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        named = (part.named(reported(part.family, part.own(params))) for part in self.parts)
        return {name: value for own in named for name, value in own.items()}

    def element_labels(self, table: Table, name: str) -> list[str] | None:
        part = next((part for part in self.parts_for(table) if part.own({name: None})), None)
        return part and element_labels(
            part.family, table.part(part.positions), name.removesuffix(part.suffix)
        )

    def read_clusters(self, table: Table, params: dict[str, np.ndarray]) -> "ColumnClusters":
        return ColumnClusters(self, table, params)


def _positions(names: Any, table: Table) -> np.ndarray:
    names = set(names)
    return np.array([position for position, name in enumerate(table.columns) if name in names], int)


def _is_cellwise(family: Family) -> bool:
    return isinstance(family, Categorical | CellFamily) or (
        isinstance(family, Binomial) and not np.ndim(family.trials)
    )


def _parameter_names(family: Family, table: Table) -> tuple[str, ...]:
    if isinstance(family, BuiltIn):
        return family.parameter_names
    from probclust.families.density import Density  # it loads NumPyro

    return tuple(Density(family, table, with_prior=False).priors)


def _join(components: list[Any], parts: list[Part]) -> Components:
    if len(parts) == 1:
        return components[0]
    positions = tuple(tuple(part.positions.tolist()) for part in parts)
    return Product(tuple(components), positions, tuple(part.suffix for part in parts))


class ColumnClusters(Clusters):
    title = "profiles"

    def _parts(self) -> list[tuple[Part, Clusters]]:
        return [
            (part, read_clusters(part.family, self.table.part(part.positions), part.own(self.params)))
            for part in self.family.parts_for(self.table)
        ]

    def restored(self, count: int) -> tuple[Any, Any]:
        parts, clusters = zip(*self._parts(), strict=True)
        components, params = zip(*(own.restored(count) for own in clusters), strict=True)
        return _join(list(components), list(parts)), params if len(parts) > 1 else params[0]

    def _side_by_side(
        self, n_rows: int, values: Any, fill: Callable[[Clusters, Any], np.ndarray]
    ) -> np.ndarray:
        rows = np.empty((n_rows, self.table.n_columns))
        for part, clusters in self._parts():
            rows[:, part.positions] = fill(clusters, None if values is None else values[:, part.positions])
        return rows

    def simulate(
        self, labels: np.ndarray, covariates: Any, rng: np.random.Generator, like: Any = None
    ) -> Any:
        return self._side_by_side(
            len(labels), like, lambda own, like: own.simulate(labels, covariates, rng, like)
        )

    def measures(self) -> list[str]:
        measures = {
            position: measure
            for part, own in self._parts()
            for position, measure in zip(part.positions, own.measures(), strict=True)
        }
        return [measures[position] for position in range(self.table.n_columns)]

    def means(self, covariates: np.ndarray | None) -> np.ndarray:
        parts = [(part, own.means(covariates)) for part, own in self._parts()]
        means = np.empty((*np.broadcast_shapes(*(own.shape[:2] for _, own in parts)), self.table.n_columns))
        for part, own in parts:
            means[..., part.positions] = own
        return means

    def undetermined(self, table: Table, shares: np.ndarray) -> dict[str, np.ndarray]:
        masks = (
            part.named(own.undetermined(table.part(part.positions), shares)) for part, own in self._parts()
        )
        return {name: mask for own in masks for name, mask in own.items()}

    def smoothed(self, sizes: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: values
            for part, own in self._parts()
            for name, values in part.named(own.smoothed(sizes)).items()
        }

    def row_shares(self) -> dict[str, tuple[Hashable, ...]]:
        return {
            name: columns
            for part, own in self._parts()
            for name, columns in part.named(own.row_shares()).items()
        }

    def normal_scores(self, values: np.ndarray) -> np.ndarray | None:
        scores = (own.normal_scores(values[:, part.positions]) for part, own in self._parts())
        return next((own for own in scores if own is not None), None)

    def taken_as_given(self, values: Any) -> np.ndarray:
        return np.hstack([own.taken_as_given(values[:, part.positions]) for part, own in self._parts()])

    def expect_gaps(self, shares: np.ndarray, values: np.ndarray, covariates: Any) -> np.ndarray:
        def expect(own: Clusters, cells: np.ndarray) -> np.ndarray:
            return own.expect_gaps(shares, cells, covariates) if np.isnan(cells).any() else cells

        return self._side_by_side(len(values), values, expect)

    def draw_gaps(
        self, labels: np.ndarray, values: np.ndarray, covariates: Any, rng: np.random.Generator
    ) -> Any:
        def draw(own: Clusters, cells: np.ndarray) -> np.ndarray:
            return own.draw_gaps(labels, cells, covariates, rng) if np.isnan(cells).any() else cells

        return self._side_by_side(len(values), values, draw)

    def profile(self) -> dict[Variable, np.ndarray]:
        """In the order of the columns, and then whatever is known only by its parameters."""
        place = {name: position for position, name in enumerate(self.table.columns)}
        entries = [
            ((name if name in own.table.columns else f"{name}{part.suffix}", level), values)
            for part, own in self._parts()
            for (name, level), values in own.profile().items()
        ]
        return dict(sorted(entries, key=lambda entry: place.get(entry[0][0], len(place))))

    def elements(self, name: str) -> list[str]:
        part, clusters = next(pair for pair in self._parts() if pair[0].own({name: None}))
        labels = clusters.elements(name.removesuffix(part.suffix))
        return [str(clusters.table.columns[0])] if labels == [""] and len(part.positions) == 1 else labels
