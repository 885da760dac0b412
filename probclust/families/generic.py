"""Clusters of any density, or of several unlike ones, as unconstrained vectors with gradients."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust.data.blocks import Block
from probclust.data.scales import resolution
from probclust.data.table import Table
from probclust.families.base import Components, Form, reported
from probclust.families.density import Density, draw_values
from probclust.families.likelihood import Values, over_clusters, over_rows
from probclust.families.unlike import gather_named
from probclust.runtime import compiled, pytree, static

Free = Float[Array, "slots size"]

FORWARD_UP_TO = 24
"""Parameters of a cluster. Up to here every row's gradient is worked out; beyond, only sums of them."""
_PROBES = 6


@pytree
class Kind:
    """The clusters that have one family."""

    is_fixed: Values
    fixed: Values
    """By name, for each of the clusters, which elements are fixed and at what."""
    density: Density = static()
    slots: tuple[int, ...] = static()

    def map(self, function: Callable[..., Any], free: Free, *others: Any) -> Any:
        """Call `function(to_values, own, *others)` for each cluster, `own` being its unconstrained vector."""

        def call(own: Array, is_fixed: Values, fixed: Values, *others: Any) -> Any:
            def to_values(own: Array) -> Values:
                values = self.density.constrain(own)
                return values | {name: jnp.where(is_fixed[name], fixed[name], values[name]) for name in fixed}

            return function(to_values, own, *others)

        free, *rest = (
            array if len(array) == len(self.slots) else array[np.array(self.slots)]
            for array in (free, *others)
        )
        return over_clusters(self.density, call, free, self.is_fixed, self.fixed, *rest)


class Slopes(NamedTuple):
    fit: Float[Array, " slots"]
    """Each cluster's part of the expected log-likelihood."""
    gradient: Free
    information: Array | None
    """The sum of the outer products of the rows' gradients; only its diagonal for many parameters."""


@pytree
class Densities(Components):
    kinds: tuple[Kind, ...]
    own_parameters: np.ndarray
    """For each cluster, how many parameters it fits alone."""
    with_information: bool = static()

    @property
    def size(self) -> int:
        return max(kind.density.size for kind in self.kinds)

    def map(self, function: Callable[..., Any], free: Free, *others: Any) -> Any:
        """`function(density, to_values, own, *others)` for every cluster, in the slots' order."""
        parts = [
            kind.map(lambda *arguments, kind=kind: function(kind.density, *arguments), free, *others)
            for kind in self.kinds
        ]
        if len(parts) == 1:
            return parts[0]
        order = np.argsort([slot for kind in self.kinds for slot in kind.slots])
        return jax.tree.map(lambda *arrays: jnp.concatenate(arrays)[order], *parts)

    @property
    def densities(self) -> list[Density]:
        return [kind.density for kind in self.kinds]

    def reading(self, table: Table) -> "Densities":
        return replace(
            self, kinds=tuple(replace(kind, density=kind.density.reading(table)) for kind in self.kinds)
        )

    def width(self, slots: int) -> int:
        return slots * (min(self.size, FORWARD_UP_TO) + 2) + self.kinds[0].density.d

    def row_cost(self, slots: int) -> float:
        return 60 * slots * (self.size + 2) * (1 + self.kinds[0].density.d / 4)

    def rows_needed(self) -> int:
        return 10 * (self.size // self.kinds[0].density.d + 1)

    def blank(self, slots: int) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros((slots, self.size)), np.zeros(slots)

    def form(self, params: Free) -> Form:
        return _Differentiated(self, params)

    def summarise(self, params: Free, sizes: Array, sums: Slopes) -> Array:
        return sums.fit / sizes

    def flaw(self, params: Free, sizes: np.ndarray, statistics: np.ndarray, table: Table) -> str:
        """The Gaussian rules, with a cluster's mean log-likelihood standing in for its thinness."""
        density, own = self.kinds[0].density, self.own_parameters[: len(sizes)]
        d, present = density.d, sizes > 1e-6
        edges = (
            kind.density.at_edge(params[slot])
            for kind in self.kinds
            for slot in kind.slots
            if slot < len(sizes)
        )
        if density.with_prior and any(edges):
            return "a parameter on a bound where its prior's density is infinite, so that there is no mode"
        if density.with_prior or density.discrete:
            return ""
        if (small := sizes < own / d - 0.5).any():
            return f"a cluster of {sizes[small].min():.1f} rows, too few for its parameters"
        thin = (
            present
            & (own > 0)
            & (statistics > np.average(statistics[present], weights=sizes[present]) + np.log(8))
        )
        if (thin & (sizes < 3 * (d + 1))).any():
            return f"a very thin cluster of only {sizes[thin].min():.1f} rows"
        steps = resolution(table) if thin.any() else np.zeros(0)
        if (statistics[thin] > -np.log(steps[steps > 0]).sum()).any():
            return "a cluster thinner than the rounding of the data"
        return ""

    def log_prior(self, free: Free, counted: Free, jacobian: Any) -> Array:
        """`counted` is how much of each element's prior counts: 0 if fixed, and a share if shared."""

        def own_terms(density: Density, to_values: Any, own: Array, counted: Array) -> Array:
            prior, log_jacobian = density.log_priors(own, to_values(own))
            counted = counted[: density.size]
            return jnp.where(counted > 0, counted * (prior + jacobian * log_jacobian), 0).sum()

        return self.map(own_terms, free, counted).sum()

    def draw_from_prior(self, key: Array, free: Free) -> Free:
        def draw(density: Density, to_values: Any, own: Array, key: Array) -> Array:
            return own.at[: density.size].set(density.unconstrain(draw_values(key, density.priors)))

        return self.map(draw, free, jax.random.split(key, len(free)))

    def describe(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        def of_kind(kind: Kind) -> dict[str, np.ndarray]:
            values = _constrain_draws(kind, draws)
            ordered = {one.name: np.asarray(values[one.name]) for one in kind.density.parameters}
            return reported(kind.density.family, ordered)

        return gather_named([(kind.slots, of_kind(kind)) for kind in self.kinds], draws.shape[:2])


@compiled()
def _constrain_draws(kind: Kind, draws: Array) -> Values:
    return lax.map(lambda free: kind.map(lambda to_values, own: to_values(own), free), draws)


class _Differentiated(Form):
    def __init__(self, components: Densities, free: Free):
        self.components, self.free = components, free
        self.forward = components.size <= FORWARD_UP_TO

    def _log_likelihoods(self, free: Free, block: Block) -> Array:
        return self.components.map(
            lambda density, to_values, own: over_rows(density, to_values(own), block), free
        )

    def scores(self, block: Block) -> Array:
        return self._log_likelihoods(self.free, block)

    def features(self, block: Block) -> Any:
        if not self.forward:
            return jax.vjp(lambda free: self._log_likelihoods(free, block), self.free)

        def with_gradients(density: Density, to_values: Any, own: Array) -> tuple[Array, Array]:
            def along(direction: Array) -> tuple[Array, Array]:
                return jax.jvp(lambda own: over_rows(density, to_values(own), block), (own,), (direction,))

            return jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(own)))

        return self.components.map(with_gradients, self.free)

    def log_likelihoods(self, features: Any) -> Array:
        return features[0]

    def sums(self, features: Any, responsibilities: Array) -> Slopes:
        log_likelihoods, derivative = features
        # A cluster that a row cannot belong to may give it an infinite gradient.
        member, wanted = responsibilities > 0, self.components.with_information
        fit = jnp.where(member, responsibilities * log_likelihoods, 0).sum(axis=1)
        if self.forward:
            gradients = jnp.where(member[:, None], derivative, 0)
            weighted = gradients * responsibilities[:, None]
            return Slopes(fit, weighted.sum(axis=-1), weighted @ gradients.mT if wanted else None)
        if not wanted:
            return Slopes(fit, derivative(responsibilities)[0], None)
        # Under random signs the square of a sum is, on average, the sum of the squares.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, 1, responsibilities.shape[1]))
        probes = jnp.concatenate([responsibilities[None], signs * jnp.sqrt(responsibilities)])
        (sums,) = lax.map(derivative, probes)
        return Slopes(fit, sums[0], (sums[1:] ** 2).mean(axis=0))
