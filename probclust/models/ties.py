"""Binding unlike components, `shared=` and `fixed=` to a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probclust.data.sources import numeric_array
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Family, Need, Within, element_labels
from probclust.families.density import Density, Parameter
from probclust.families.generic import Densities, Kind
from probclust.families.unlike import kinds_of, require_one_measure
from probclust.models.differentiable import DifferentiableMixture


def bind_differentiable(
    families: Sequence[Family],
    shared: Sequence[str],
    fixed: Mapping[str, Any],
    table: Table,
    need: Need,
    room: int,
    within: Within,
    common: Mapping[str, Any],
) -> DifferentiableMixture:
    """`common` has the fields that every mixture's structure has."""
    k, listed = len(families), kinds_of(families)
    members = [list(range(room))] if len(listed) == 1 else [list(slots) for _, slots in listed]
    slots = sum(map(len, members))
    densities = [
        Density(family.adapt(table, within), table, need != "likelihood").reading(table)
        for family, _ in listed
    ]
    require_one_measure(density.discrete for density in densities)
    known = {one.name for density in densities for one in density.parameters}
    for name in [*shared, *(name for name in fixed if name != "weights")]:
        if not isinstance(name, str) or not known & {name, name.partition(".")[0]}:
            raise InputError(
                f"there is no parameter {name!r} to share or fix: the parameters are "
                f"{', '.join(sorted(known))}"
            )

    size = max(density.size for density in densities)
    # Cells with one owner are one parameter: a cluster owns its own, and a shared one has its first cluster.
    width = 1 + size + (common["membership"].size if common["membership"] else 0)
    owners = np.full((slots, width), -1)
    owners[1:k, 1 + size :] = np.arange(1, k)[:, None]
    base = np.zeros(owners.shape)
    base[:, 0] = _log_weights(fixed.get("weights"), k, slots)
    owners[1:k, 0] = -1 if "weights" in fixed else np.arange(1, k)
    kinds = []
    for density, own in zip(densities, members, strict=True):
        used = [slot for slot in own if slot < k]
        owners[used, 1 : 1 + density.size] = np.array(used)[:, None]
        base[own, 1 : 1 + density.size] = np.asarray(density.start)
        for name in (*shared, *density.family.always_shared):
            if found := _find(name, density, table):
                owners[np.ix_(used, 1 + found[2])] = used[0]
        kinds.append(_fix(density, own, fixed, table, k, owners))
    cell_names = np.where(owners >= 0, owners * width + np.arange(width), -1)
    names, places, copies = np.unique(cell_names, return_inverse=True, return_counts=True)
    places = places.reshape(owners.shape)
    shares = np.where(owners >= 0, 1 / copies[places], 0)[:, 1 : 1 + size]
    return DifferentiableMixture(
        components=Densities(tuple(kinds), (shares == 1).sum(axis=1), with_information=True),
        slots=slots,
        places=places - int(names[0] < 0),  # type: ignore[arg-type]
        base=base,  # type: ignore[arg-type]
        prior_shares=shares,  # type: ignore[arg-type]
        jacobian=np.float64(need != "mode"),
        cluster_roles=_roles(kinds, base[:, 0]),
        **common,
    )


def _log_weights(weights: Any, k: int, slots: int) -> np.ndarray:
    weights = np.full(k, 1 / k) if weights is None else weights
    if isinstance(weights, Mapping):
        raise InputError(f"fixed weights must be given for all {k} clusters, as a list")
    weights = numeric_array("fixed weights", weights)
    if weights.shape != (k,) or not (weights > 0).all() or abs(weights.sum() - 1) > 1e-6:
        raise InputError(f"fixed weights must be {k} positive numbers that add up to 1")
    return np.append(np.log(weights), np.full(slots - k, -np.inf))


def _find(name: str, density: Density, table: Table) -> tuple[Parameter, Any, np.ndarray] | None:
    """The parameter that `name` or `name.element` means, the element, and their unconstrained positions."""
    by_name = {one.name: one for one in density.parameters}
    stem, _, label = (name, "", "") if name in by_name else name.partition(".")
    if (parameter := by_name.get(stem)) is None:
        return None
    positions = np.arange(parameter.span.start, parameter.span.stop)
    if not label:
        return parameter, ..., positions
    if len(parameter.shape) != 1 or not (parameter.elementwise or parameter.unbounded):
        raise InputError(f"{name!r}: {stem!r} can only be shared or fixed as a whole")
    covariates = table.covariate_layout.names if table.covariate_layout else ()
    layouts = [element_labels(density.family, table, stem), covariates, range(len(positions))]
    named = [list(map(str, names)) for names in layouts if len(names) == len(positions)]
    for labels in named:
        # A categorical covariate stands for the terms of all its levels.
        if elements := [i for i, own in enumerate(labels) if own == label or own.startswith(f"{label}=")]:
            return parameter, elements[0] if len(elements) == 1 else elements, positions[elements]
    raise InputError(
        f"{name!r}: {stem!r} has no element {label!r}; give a position from 0, or one of "
        f"{', '.join(named[0][:20])}"
    )


def _fix(
    density: Density, slots: list[int], fixed: Mapping[str, Any], table: Table, k: int, owners: np.ndarray
) -> Kind:
    """The kind with its fixed values, whose cells lose their `owners`."""
    is_fixed: dict[str, np.ndarray] = {}
    values: dict[str, np.ndarray] = {}
    for name, setting in fixed.items():
        if (found := _find(name, density, table)) is None:
            continue
        parameter, element, positions = found
        shape = (len(slots), *parameter.shape)
        mask = is_fixed.setdefault(parameter.name, np.zeros(shape, bool))
        held = values.setdefault(parameter.name, np.zeros(shape) + density.typical[parameter.name])
        for slot, value in (
            setting if isinstance(setting, Mapping) else dict.fromkeys(range(k), setting)
        ).items():
            if slot not in range(k):
                raise InputError(
                    f"fixed[{name!r}] names cluster {slot!r}, but they are numbered 0 to {k - 1}"
                )
            if slot not in slots:
                continue
            row, value = slots.index(slot), numeric_array(f"fixed[{name!r}]", value)
            try:
                held[row, element], mask[row, element] = value, True
            except ValueError:
                raise InputError(
                    f"fixed[{name!r}] has shape {value.shape}, not {held[row, element].shape}"
                ) from None
            # The boundary is allowed: a gate of 0 is how one says "no inflation".
            if not np.all(
                parameter.support.check(held[row] + 1e-12 * (density.typical[parameter.name] - held[row]))
            ):
                raise InputError(
                    f"fixed[{name!r}] is {value.tolist()}, outside its prior's support, {parameter.support}"
                )
            if not np.all(
                parameter.support.check(held[row])
            ):  # an open bound, at which slopes are not finite
                held[row] += 1e-100 * (density.typical[parameter.name] - held[row])
            owners[slot, 1 + positions] = -1
    return Kind(is_fixed, values, density, tuple(slots))


def _roles(kinds: Sequence[Kind], log_weights: np.ndarray) -> np.ndarray:
    descriptions = {
        slot: (
            number,
            log_weights[slot],
            *(held[row].tobytes() for held in (*kind.is_fixed.values(), *kind.fixed.values())),
        )
        for number, kind in enumerate(kinds)
        for row, slot in enumerate(kind.slots)
    }
    distinct = list(dict.fromkeys(descriptions.values()))
    roles = np.array([distinct.index(descriptions[slot]) for slot in sorted(descriptions)])
    bare = [slot for kind in kinds if not kind.density.size for slot in kind.slots]
    roles[bare] = -1 - roles[bare]
    return roles
