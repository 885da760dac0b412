"""Clusters of several families, such as Gaussians and a class for noise."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from probclust.data.blocks import Block
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Family, Form, read_clusters
from probclust.families.clusters import Clusters, Variable
from probclust.families.composite import Composite
from probclust.families.special import namespace
from probclust.runtime import pytree, static

Slots = tuple[int, ...]


def alike(one: Family, other: Family) -> bool:
    settings, others = vars(one), vars(other)
    same = type(one) is type(other) and settings.keys() == others.keys()
    return same and all(
        value is others[name] or np.array_equal(value, others[name]) for name, value in settings.items()
    )


def kinds_of(families: Sequence[Family]) -> list[tuple[Family, Slots]]:
    """Each distinct family, and the positions at which it is listed."""
    members: dict[int, list[int]] = {}
    for slot, family in enumerate(families):
        members.setdefault(next(i for i, other in enumerate(families) if alike(other, family)), []).append(
            slot
        )
    return [(families[first], tuple(slots)) for first, slots in members.items()]


def require_one_measure(discrete: Iterable[bool]) -> None:
    if len(set(discrete)) > 1:
        raise InputError("the components mix discrete and continuous likelihoods, which cannot be compared")


def gather_named(
    kinds: Sequence[tuple[Slots, dict[str, np.ndarray]]], shape: tuple[int, ...]
) -> dict[str, Any]:
    """Draws x slots x ... for each parameter, which is NaN in the clusters that lack it."""
    gathered: dict[str, np.ndarray] = {}
    for slots, named in kinds:
        for name, value in named.items():
            whole = (*shape, *value.shape[2:])
            if name in gathered and gathered[name].shape != whole:
                name = f"{name}_{slots[0]}"
            gathered.setdefault(name, np.full(whole, np.nan))[:, list(slots)] = value
    return gathered


def own_named(params: dict[str, np.ndarray], members: np.ndarray, first: int) -> dict[str, np.ndarray]:
    """The inverse of `gather_named`, for the clusters of one kind."""
    own = {name: values[members] for name, values in params.items() if not np.isnan(values[members[0]]).all()}
    stems = {name: name.removesuffix(f"_{first}") for name in own}
    return {stems[name] if stems[name] in params else name: values for name, values in own.items()}


@pytree
class Unlike(Composite):
    """Each part's arrays have every slot, so that slots can be reordered; the others repeat its first."""

    members: tuple[Slots, ...] = static()

    def table_for(self, number: int, table: Table) -> Table:
        return table

    def narrow(self, number: int, per_slot: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[np.array(self.members[number])], per_slot)

    def widen(self, number: int, own: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[_places(self.members, number)], own)

    def slots_of(self, number: int, slots: int) -> int:
        return len(self.members[number])

    def form(self, params: Any) -> Form:
        return _Stacked(self, [part.form(self.narrow(i, params[i])) for i, part in enumerate(self.parts)])

    def with_form(self, params: Any, dtype: Any, run: Any) -> Any:
        forms = self.form(params).forms  # type: ignore[attr-defined]
        dearest = max(range(len(forms)), key=lambda i: len(self.members[i]))
        return self.parts[dearest].with_form(
            self.narrow(dearest, params[dearest]),
            dtype,
            lambda form: run(_Stacked(self, [*forms[:dearest], form, *forms[dearest + 1 :]])),
        )

    def describe(self, draws: Any) -> dict[str, np.ndarray]:
        described = [
            (slots, part.describe(jax.tree.map(lambda leaf, slots=slots: leaf[:, list(slots)], own)))
            for part, own, slots in zip(self.parts, draws, self.members, strict=True)
        ]
        return gather_named(described, jax.tree.leaves(draws)[0].shape[:2])


def _places(members: Sequence[Slots], number: int) -> np.ndarray:
    places = np.zeros(sum(map(len, members)), int)
    places[list(members[number])] = np.arange(len(members[number]))
    return places


class _Stacked(Form):
    """The families' base terms differ, so they are part of the log-likelihoods."""

    def __init__(self, components: Unlike, forms: list[Form]):
        self.members, self.forms = components.members, forms

    def features(self, block: Block) -> Any:
        return [(form.features(block), form.base(block)) for form in self.forms]

    def log_likelihoods(self, features: Any) -> Array:
        parts = [
            form.log_likelihoods(own) + base for form, (own, base) in zip(self.forms, features, strict=True)
        ]
        return namespace(parts).concatenate(parts)[np.argsort(np.concatenate(self.members))]

    def sums(self, features: Any, responsibilities: Array) -> Any:
        parts = zip(self.forms, features, self.members, strict=True)
        return tuple(form.sums(own, responsibilities[np.array(slots)]) for form, (own, _), slots in parts)

    def finish(self, sums: Any) -> tuple[Any, Any]:
        finished = [form.finish(own) for form, own in zip(self.forms, sums, strict=True)]
        return tuple(own for own, _ in finished), sum(correction for _, correction in finished)


@dataclass(frozen=True, eq=False)
class UnlikeClusters(Clusters):
    """`family` has one for each cluster of a draw."""

    count: int

    def _kinds(self) -> list[tuple[Clusters, np.ndarray, Slots]]:
        """Each kind's clusters, their positions among all, and their slots."""
        k, kinds = len(self.family), []
        for family, slots in kinds_of(self.family):
            members = np.flatnonzero(np.isin(np.arange(self.count) % k, slots))
            kinds.append(
                (read_clusters(family, self.table, own_named(self.params, members, slots[0])), members, slots)
            )
        return kinds

    def restored(self, count: int) -> tuple[Any, Any]:
        kinds = self._kinds()
        members, draws = tuple(slots for *_, slots in kinds), np.arange(count // len(self.family))[:, None]
        parts, params = zip(*(clusters.restored(len(own)) for clusters, own, _ in kinds), strict=True)
        widened = tuple(
            jax.tree.map(lambda leaf, i=i: leaf[(draws * len(members[i]) + _places(members, i)).ravel()], own)
            for i, own in enumerate(params)
        )
        return Unlike(parts, members), widened

    def _by_kind(self, labels: np.ndarray, covariates: Any, values: Any, draw: Any) -> np.ndarray:
        result = np.empty((len(labels), self.table.n_columns))
        for clusters, members, _ in self._kinds():
            if len(rows := np.flatnonzero(np.isin(labels, members))):
                others = (None if array is None else array[rows] for array in (covariates, values))
                result[rows] = draw(clusters, np.searchsorted(members, labels[rows]), *others)
        return result

    def simulate(
        self, labels: np.ndarray, covariates: Any, rng: np.random.Generator, like: Any = None
    ) -> Any:
        return self._by_kind(
            labels, covariates, like, lambda own, labels, given, like: own.simulate(labels, given, rng, like)
        )

    def draw_gaps(
        self, labels: np.ndarray, values: np.ndarray, covariates: Any, rng: np.random.Generator
    ) -> Any:
        return self._by_kind(
            labels,
            covariates,
            values,
            lambda own, labels, given, rows: own.draw_gaps(labels, rows, given, rng),
        )

    def expect_gaps(self, shares: np.ndarray, values: np.ndarray, covariates: Any) -> Any:
        return sum(
            own.expect_gaps(shares[:, members], values, covariates) for own, members, _ in self._kinds()
        )

    def measures(self) -> list[str]:
        return self._kinds()[0][0].measures()

    def means(self, covariates: np.ndarray | None) -> np.ndarray:
        kinds = [(members, own.means(covariates)) for own, members, _ in self._kinds()]
        means = np.empty((self.count, max(own.shape[1] for _, own in kinds), self.table.n_columns))
        for members, own in kinds:
            means[members] = own
        return means

    def normal_scores(self, values: np.ndarray) -> np.ndarray | None:
        scores = np.full((self.count, len(values)), np.nan)
        for own, members, _ in self._kinds():
            scores[members] = own.normal_scores(values)
        return None if np.isnan(scores).all() else scores

    def taken_as_given(self, values: Any) -> np.ndarray:
        return np.hstack([own.taken_as_given(values) for own, *_ in self._kinds()])

    def headline(self) -> tuple[str, dict[Variable, np.ndarray]]:
        titles = {own.headline()[0] for own, *_ in self._kinds() if own.params}
        return titles.pop() if len(titles) == 1 else "profiles", self._gather(lambda own: own.headline()[1])

    def profile(self) -> dict[Variable, np.ndarray]:
        return self._gather(lambda own: own.profile())

    def _gather(self, of_kind: Any) -> dict[Variable, np.ndarray]:
        profile: dict[Variable, np.ndarray] = {}
        for clusters, members, _ in self._kinds():
            for variable, values in of_kind(clusters).items():
                profile.setdefault(variable, np.full(self.count, np.nan))[members] = values
        return profile

    def elements(self, name: str) -> list[str]:
        owners = (own for own, members, _ in self._kinds() if name in own.params)
        return next((own.elements(name) for own in owners), None) or super().elements(name)
