"""Closed-form updates for any family that gives its statistics and the posterior given them.

The log posterior at a fixed point is linear in the statistics but for its log-normaliser. So its gradient
in them is the natural parameter at that point less its expectation, which is all that VI needs.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from probclust.data.blocks import Block
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Components, Family, Form, Need, reported
from probclust.families.density import Density, draw_values, log_probability, resolve
from probclust.families.likelihood import Values, over_clusters, over_rows
from probclust.runtime import pytree, static


class Conjugacy(Density):
    """A density whose statistics are handled as one vector, the count first."""

    def __init__(self, family: Any, table: Table, with_prior: bool):
        super().__init__(family, table, with_prior)
        with self.blaming("statistics"):
            shapes = jax.eval_shape(self._statistics, *self.example)
            self._leaves, self._layout = jax.tree.flatten(shapes)
            self.length = 1 + sum(leaf.size for leaf in self._leaves)
            self.depends_on(self.statistics, *self.example)
        method, function = (
            ("posterior", self.log_posterior) if with_prior else ("estimate", lambda s, _: self.estimate(s))
        )
        with self.blaming(method):
            self.depends_on(function, np.ones(self.length), self.typical)

    def _statistics(self, row: Array, covariates: Any) -> Any:
        return self.call(self.family.statistics, row.astype(jnp.float64).reshape(self.row_shape), covariates)  # type: ignore[attr-defined]

    def statistics(self, row: Array, covariates: Any) -> Float[Array, " length"]:
        parts = jax.tree.map(lambda part: jnp.asarray(part, jnp.float64), self._statistics(row, covariates))
        return jnp.concatenate([jnp.ones(1), ravel_pytree(parts)[0]])

    def _call_with_sums(self, method: str, sums: Array, *first: Any) -> dict[str, Any]:
        parts = jnp.split(sums[1:], np.cumsum([leaf.size for leaf in self._leaves])[:-1])
        shaped = [part.reshape(leaf.shape) for part, leaf in zip(parts, self._leaves, strict=True)]
        result = getattr(self.family, method)(*first, sums[0], jax.tree.unflatten(self._layout, shaped))
        if not isinstance(result, dict) or set(result) != set(self.priors):
            raise InputError(
                f"{self.name}.{method} must return a dict with the prior's names: {', '.join(self.priors)}"
            )
        return result

    def posterior(self, sums: Array) -> dict[str, Any]:
        return self._call_with_sums("posterior", sums, self.priors)

    def estimate(self, sums: Array) -> Values:
        return self._call_with_sums("estimate", sums)

    def log_posterior(self, sums: Array, values: Values) -> Array:
        return log_probability(self.posterior(sums), values)


class TiltedValues(NamedTuple):
    values: Values
    tilt: Float[Array, "slots length"]
    """Times a row's statistics, what the expected log-likelihood has more than that at `values`."""


@pytree
class Conjugates(Components):
    typical: Values
    density: Conjugacy = static()

    @staticmethod
    def of(family: Family, table: Table, need: Need) -> "Conjugates | None":
        """The components, if the family has the methods for the need."""
        method = {"likelihood": "estimate", "posterior": "posterior"}.get(need)
        if method is None or not hasattr(family, method):
            return None
        if not hasattr(family, "statistics"):
            raise InputError(f"{type(family).__name__} has {method}, so it also needs statistics(self, x)")
        density = Conjugacy(family, table, with_prior=need == "posterior")
        return Conjugates(density.typical, density)

    @property
    def densities(self) -> list[Density]:
        return [self.density]

    def reading(self, table: Table) -> "Conjugates":
        return replace(self, density=self.density.reading(table))

    def width(self, slots: int) -> int:
        return slots * self.density.d + self.density.length

    def row_cost(self, slots: int) -> float:
        return 60 * (slots + 4) * self.density.d + 4 * slots * self.density.length

    def rows_needed(self) -> int:
        return 10 * (self.density.size // self.density.d + 1)

    def blank(self, slots: int) -> tuple[TiltedValues, np.ndarray]:
        values = {name: np.zeros((slots, *np.shape(value))) + value for name, value in self.typical.items()}
        zeros: Any = np.zeros((slots, self.density.length))
        return TiltedValues(values, zeros), zeros[:, 1:]

    def form(self, params: TiltedValues) -> Form:
        return _Tilted(self.density, params)

    def summarise(self, params: TiltedValues, sizes: Array, sums: Array) -> Array:
        return jnp.where(sizes[:, None] > 0, sums[:, 1:] / sizes[:, None], 0)

    def _sums(self, sizes: Array, means: Array) -> Array:
        return jnp.column_stack([sizes, means * sizes[:, None]])

    def maximise(
        self, sizes: Array, statistics: Array, previous: TiltedValues, active: Array
    ) -> tuple[TiltedValues, Any]:
        def estimate(sums: Array, before: Values) -> tuple[Values, Array]:
            values, valid = self.density.estimate(sums), jnp.bool_(True)
            for one in self.density.parameters:
                # Just inside the boundary, where a rate of 0 would make a count of 1 impossible.
                inside = values[one.name] + 1e-14 * (self.typical[one.name] - values[one.name])
                values[one.name] = jnp.where(sums[0] > 0, inside, before[one.name])
                valid &= jnp.all(one.support.check(values[one.name]))
            return values, valid

        values, valid = over_clusters(self.density, estimate, self._sums(sizes, statistics), previous.values)
        return TiltedValues(values, previous.tilt), jnp.where(valid.all(), 0, np.nan)

    def expect(
        self, sizes: Array, statistics: Array, previous: TiltedValues, active: Array
    ) -> tuple[TiltedValues, Any]:
        def expect(sums: Array) -> tuple[TiltedValues, Array]:
            values: Values = {}
            proper = jnp.bool_(True)
            for name, one in self.density.posterior(sums).items():
                posterior = resolve(one, values)
                mean = jnp.broadcast_to(posterior.mean, np.shape(self.typical[name]))
                values[name] = jnp.where(jnp.isfinite(mean).all(), mean, self.typical[name])
                for argument, constraint in posterior.arg_constraints.items():
                    if argument in vars(posterior):  # a jump of the ascent may have left the family
                        proper &= jnp.all(constraint.check(getattr(posterior, argument)))
            log_posterior, slope = jax.value_and_grad(self.density.log_posterior)(sums, values)
            divergence = log_posterior - log_probability(self.density.priors, values) - slope @ sums
            return TiltedValues(values, -slope), jnp.where(proper, divergence, np.nan)

        params, divergence = over_clusters(self.density, expect, self._sums(sizes, statistics))
        return params, -jnp.where(active, divergence, 0).sum()

    def draw(
        self, key: Array, sizes: Array, statistics: Array, previous: TiltedValues, active: Array
    ) -> TiltedValues:
        def draw(key: Array, sums: Array) -> Values:
            return draw_values(key, self.density.posterior(sums))

        values = over_clusters(
            self.density, draw, jax.random.split(key, len(sizes)), self._sums(sizes, statistics)
        )
        return TiltedValues(values, jnp.zeros_like(previous.tilt))

    def n_parameters(self, k: int) -> int:
        return k * self.density.size

    def describe(self, draws: TiltedValues) -> dict[str, np.ndarray]:
        return reported(self.density.family, {name: draws.values[name] for name in self.density.priors})


class _Tilted(Form):
    def __init__(self, density: Conjugacy, params: TiltedValues):
        self.density, self.params = density, params

    def features(self, block: Block) -> tuple[Block, Array]:
        return block, jax.vmap(self.density.statistics, out_axes=1)(block.values, block.context.covariates)

    def log_likelihoods(self, features: tuple[Block, Array]) -> Array:
        block, statistics = features
        exact = over_clusters(
            self.density, lambda values: over_rows(self.density, values, block), self.params.values
        )
        if not self.density.with_prior:
            return exact
        # Only new rows can have gaps. They are scored at the posterior mean.
        return exact + self.params.tilt @ jnp.where(jnp.isnan(block.values).any(axis=1), 0, statistics)

    def sums(self, features: tuple[Block, Array], responsibilities: Array) -> Array:
        return responsibilities @ features[1].T
