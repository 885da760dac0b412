"""The emission of any family, for cells or for whole rows. Given the labels, each cluster moves by itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import reported
from probclust.families.cells import log_cells
from probclust.families.density import Density
from probclust.families.likelihood import over_clusters
from probclust.geometry.spaces import within_cluster_variance
from probclust.models.emissions import Emission, Logs
from probclust.runtime import compiled, pytree, static

_NODE_PAIRS = 4
_FIRST_STEPS = 30
_LEAPS = 8


class Normal(NamedTuple):
    """Over each cluster's unconstrained parameters. Only VI takes the spread for more than a scale."""

    mean: Float[Array, "k size"]
    log_spread: Float[Array, "k size"]
    damping: Float[Array, " k"]


@pytree
class Densities(Emission):
    rows: Float[Array, "rows d"]
    covariates: Any
    prior_spread: Float[Array, " size"]
    density: Density = static()
    whole_rows: bool = static()

    @staticmethod
    def of(family: Any, table: Table, k: int, whole_rows: bool = False) -> "Densities":
        adapted = family.adapt(table, lambda part: within_cluster_variance(part, k))
        density = Density(adapted, table, with_prior=True)
        density = density.reading(table) if whole_rows else density
        if adapted.always_shared or not density.size:
            raise InputError(
                f"in this model each cluster needs parameters of its own, but {family} has none, or tied ones"
            )
        rows, covariates = jax.device_put((table.values.astype(np.float64), table.covariates))
        emission = Densities(rows, covariates, jax.device_put(density.spread), density, whole_rows)
        with density.blaming("likelihood"):
            jax.eval_shape(emission._of_row, density.typical, *density.example)
        return emission

    def _of_row(self, values: Any, row: Array, covariates: Any) -> Array:
        if self.whole_rows:
            return self.density.log_likelihood(values, row, covariates)[None]
        return log_cells(self.density.distribution(values, covariates), row)

    def _by_cluster(self, counts: Array) -> Float[Array, "k rows d"]:
        return counts.T.reshape(counts.shape[1], len(self.rows), -1).astype(np.float64)

    def _cells(self, free: Array) -> Float[Array, "rows d"]:
        return jax.vmap(self._of_row, (None, 0, 0))(self.density.constrain(free), self.rows, self.covariates)

    def _log_prior(self, free: Array) -> Array:
        prior, jacobian = self.density.log_priors(free, self.density.constrain(free))
        return (prior + jacobian).sum()

    def _log_joint(self, free: Array, weights: Array) -> Array:
        return jnp.where(weights > 0, weights * self._cells(free), 0).sum() + self._log_prior(free)

    def _information(self, free: Array, weights: Array) -> Array:
        """The diagonal, which is exact for a parameter of one column."""

        def of_row(free: Array, row: Array, covariates: Any, roots: Array) -> Array:
            cells = self._of_row(self.density.constrain(free), row, covariates)
            return jnp.where(roots > 0, roots * cells, 0).sum()

        slopes = jax.vmap(jax.grad(of_row), (None, 0, 0, 0))(
            free, self.rows, self.covariates, jnp.sqrt(weights)
        )
        return (jnp.nan_to_num(slopes) ** 2).sum(axis=0) + self.prior_spread**-2

    def _nodes(self, own: Normal) -> Float[Array, "nodes size"]:
        """Fixed points that have the normal's mean and variance, so that the ELBO is a plain function."""
        noise = np.random.default_rng(0).standard_normal((_NODE_PAIRS, self.density.size))
        noise /= np.sqrt((noise**2).mean(axis=0))
        return own.mean + jnp.exp(own.log_spread) * np.vstack([noise, -noise])

    def _entropy(self, own: Normal) -> Array:
        return (own.log_spread + 0.5 * (1 + np.log(2 * np.pi))).sum()

    def _improve(self, variational: bool, own: Normal, weights: Array) -> Normal:
        """One step of Fisher scoring for one cluster. The objective never falls."""
        information = self._information(own.mean, weights)
        logarithmic = np.concatenate([one.logarithmic.ravel() for one in self.density.parameters])

        def objective(point: Array) -> Array:
            if not variational:
                return self._log_joint(point[0], weights)
            normal = own._replace(mean=point[0], log_spread=point[1])
            return lax.map(
                lambda free: self._log_joint(free, weights), self._nodes(normal)
            ).mean() + self._entropy(normal)

        point = jnp.stack([own.mean, own.log_spread if variational else -0.5 * jnp.log(information)])
        value, slope = jax.value_and_grad(objective)(point)
        slope = jnp.nan_to_num(slope)
        # The second terms keep a step in logs below 2.
        metric = jnp.stack([information + logarithmic * jnp.abs(slope[0]) / 2, 2 + jnp.abs(slope[1]) / 2])
        step = own.damping * slope / metric
        length = _line_search(lambda t: objective(point + t * step) - value, jnp.vdot(slope, step))
        damping = jnp.clip(own.damping * jnp.where(length > 0, 4, 0.1), 1e-6, 1)
        mean, log_spread = point + length * step
        return Normal(mean, log_spread, damping)

    def first(self, table: Table, shares: np.ndarray, learnt: Any) -> tuple[Normal, int]:
        """The family's own start for the rows that have most of each cluster, or else a search for one."""
        size = max(len(shares) // shares.shape[1], 1)
        tops = np.argsort(-shares, axis=0, kind="stable")[:size].T
        starts = [
            self.density.init(table, rows) if hasattr(self.density.family, "init") else None for rows in tops
        ]
        mean: Any = np.array([self.density.start if start is None else start for start in starts])
        steps = _FIRST_STEPS if any(start is None for start in starts) else 0
        return Normal(mean, 0 * mean, np.ones(len(mean))), steps  # type: ignore[arg-type]

    def update(
        self, rule: str, counts: Array, own: Normal, active: Any, learning: Any
    ) -> tuple[Normal, Logs, Any]:
        def of_cluster(own: Normal, weights: Array) -> tuple[Normal, Array, Array]:
            own = self._improve(rule == "expect", own, weights)
            if rule != "expect":
                return own, self._cells(own.mean), self._log_prior(own.mean) * (rule == "maximise")
            cells, priors = lax.map(lambda free: (self._cells(free), self._log_prior(free)), self._nodes(own))
            return own, cells.mean(axis=0), priors.mean() + self._entropy(own)

        own, cells, terms = over_clusters(self.density, of_cluster, own, self._by_cluster(counts))
        return own, cells.reshape(len(cells), -1).T, terms.sum()

    def _named(self, free: Float[Array, "k size"]) -> tuple[Logs, dict[str, Any]]:
        cells, values = over_clusters(
            self.density, lambda own: (self._cells(own), self.density.constrain(own)), free
        )
        return cells.reshape(len(cells), -1).T, values

    def means(self, variational: bool, own: Normal) -> dict[str, Array]:
        def of_cluster(own: Normal) -> dict[str, Array]:
            values = lax.map(self.density.constrain, self._nodes(own) if variational else own.mean[None])
            return {name: value.mean(axis=0) for name, value in values.items()}

        return over_clusters(self.density, of_cluster, own)

    def estimate(self, rule: str, counts: np.ndarray, own: Normal) -> dict[str, np.ndarray]:
        return self.report(jax.tree.map(np.asarray, _means(self, rule == "expect", own)))

    def report(self, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return reported(self.density.family, {name: draws[name] for name in self.density.priors})

    def draw(
        self, key: Array, counts: Array, own: Normal, variational: bool
    ) -> tuple[Normal, Logs, dict[str, Any]]:
        if variational:
            return own, *self._named(
                own.mean + jnp.exp(own.log_spread) * jax.random.normal(key, own.mean.shape)
            )
        keys = jax.random.split(key, len(own.mean))
        own = own._replace(
            mean=over_clusters(self.density, self._hamiltonian, keys, own, self._by_cluster(counts))
        )
        return own, *self._named(own.mean)

    def _hamiltonian(self, key: Array, own: Normal, weights: Array) -> Array:
        """The step's size is random over a wide range, so that nothing has to be tuned."""
        momentum_key, uniform_key = jax.random.split(key)
        size, chance = jax.random.uniform(uniform_key, (2,))
        step = 1.2 * 0.15**size * self.density.size**-0.25 * jnp.exp(own.log_spread)
        evaluate = jax.value_and_grad(lambda free: self._log_joint(free, weights))

        def leap(_: Any, state: tuple[Array, ...]) -> tuple[Array, ...]:
            free, momentum, _, slope = state
            momentum += step * slope / 2
            value, slope = evaluate(free := free + step * momentum)
            return free, momentum + step * slope / 2, value, slope

        start = own.mean, jax.random.normal(momentum_key, own.mean.shape), *evaluate(own.mean)
        end = lax.fori_loop(0, _LEAPS, leap, start)
        energies = [momentum @ momentum / 2 - value for _, momentum, value, _ in (start, end)]
        return jnp.where(jnp.log(chance) < energies[0] - energies[1], end[0], own.mean)

    def guess(self, counts: np.ndarray, own: Normal) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(own.mean), np.exp(own.log_spread)

    def at(self, free: Array, counts: Array, own: Normal) -> tuple[Logs, Any, dict[str, Any]]:
        free = free.reshape(own.mean.shape)
        logs, values = self._named(free)
        return logs, over_clusters(self.density, self._log_prior, free).sum(), values


def _line_search(gain_at: Callable[[Any], Array], promised: Array) -> Array:
    """The best of no step, a whole one, and the top of the parabola through them."""
    whole = jnp.nan_to_num(gain_at(1.0), nan=-np.inf)
    top = jnp.clip(promised / (2 * jnp.maximum(promised - whole, 1e-300)), 0.05, 4)
    gains = jnp.stack([0, whole, jnp.nan_to_num(gain_at(top), nan=-np.inf)])
    return jnp.stack([0, 1, top])[gains.argmax()]


_means = compiled(static_argnums=1)(Densities.means)
