"""The classes' side of a Potts model: from the labels to what each pixel says."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust.data.blocks import Block
from probclust.data.table import Table
from probclust.families.base import (
    Components,
    Form,
    Need,
    Params,
    Result,
    Statistics,
    Sums,
    Widening,
    closed_form,
)
from probclust.geometry.spaces import within_cluster_variance
from probclust.models.coupled import Named
from probclust.models.potts.lattice import Pixels
from probclust.models.potts.optics import Optics
from probclust.runtime import pytree, static

_LEAST_SHARE = 0.3  # of the classes' mean variance

Own = Any
"""What a palette keeps between sweeps."""


class Palette(ABC):
    """A pytree. `first` and `describe` are NumPy, and the rest are for compiled code."""

    k: int
    densities: Any = ()

    @abstractmethod
    def first(self, rows: Table, labels: np.ndarray) -> tuple[Own, int]:
        """From some rows and their labels, with how many tallies of labels it needs before it can be used."""

    @abstractmethod
    def step(self, rule: str, key: Any, own: Own) -> tuple[Own, Any]:
        """The parameter step, with a term of the objective.

        Args:
            rule: "maximise", "expect", "draw", or "approximate" for a draw from the variational posterior.
        """

    @abstractmethod
    def with_form(self, own: Own, dtype: Any, run: Callable[[Form], Result]) -> Result: ...

    def room(self, sites: int) -> Any:
        """An array of sites x k to hold their labels, if sums of them are not enough."""
        return None

    @abstractmethod
    def tally(self, own: Own, sizes: Float[Array, " k"], sums: Sums, labels: Any) -> Own: ...

    @abstractmethod
    def named(self, own: Own, rule: str) -> Named:
        """The parameters, as arrays with k first."""

    @abstractmethod
    def describe(self, draws: Named) -> Named:
        """Draws x k x ... of those, as a fit shows them."""


class Tallied(NamedTuple):
    params: Params
    sizes: Any
    statistics: Statistics


class _Saturating(Form):
    """Its sums also count the pixels at a channel's limits."""

    def __init__(self, inner: Form, limits: Any):
        self.inner, self.limits = inner, limits

    def features(self, block: Block) -> Any:
        return self.inner.features(block), block.values

    def log_likelihoods(self, features: Any) -> Array:
        return self.inner.log_likelihoods(features[0])

    def sums(self, features: Any, responsibilities: Array) -> Sums:
        own, values = features
        sums = self.inner.sums(own, responsibilities)
        if self.limits is None:
            return sums, 0.0
        low, high = self.limits.astype(values.dtype)
        return sums, responsibilities @ ((values <= low) | (values >= high)).astype(responsibilities.dtype)

    def finish(self, sums: Sums) -> tuple[Sums, Any]:
        own, correction = self.inner.finish(sums[0])
        return (own, sums[1]), correction


@pytree
class ClosedForms(Palette):
    components: Components
    widening: Widening
    noise: Any
    limits: Any
    k: int = static()

    @property
    def densities(self) -> Any:
        return self.components.densities

    def first(self, rows: Table, labels: np.ndarray) -> tuple[Tallied, int]:
        params, statistics = self.components.blank(self.k)
        return Tallied(params, np.ones(self.k), statistics), 1 if self.components.monotone else 10

    def step(self, rule: str, key: Any, own: Tallied) -> tuple[Tallied, Any]:
        given = own.sizes, own.statistics, own.params, jnp.ones(self.k, bool)
        if rule in ("draw", "approximate"):
            return own._replace(params=self.components.draw(key, *given)), 0.0
        params, term = (self.components.expect if rule == "expect" else self.components.maximise)(*given)
        return own._replace(params=params), jnp.nan_to_num(term)  # a flat class is no fault here

    def with_form(self, own: Tallied, dtype: Any, run: Callable[[Form], Result]) -> Result:
        return self.components.with_form(own.params, dtype, lambda form: run(_Saturating(form, self.limits)))

    def tally(self, own: Tallied, sizes: Array, sums: Sums, labels: Any) -> Tallied:
        statistics, sizes = self.components.summarise(own.params, sizes, sums[0]), jnp.maximum(sizes, 1e-6)
        # A saturated pixel is somewhere beyond the limit, so it stands for the noise that was cut off.
        widening = self.widening._replace(added=self.widening.added + self.noise * sums[1] / sizes[:, None])
        return Tallied(own.params, sizes, self.components.widened(sizes, statistics, widening))

    def named(self, own: Tallied, rule: str) -> Named:
        return {f"leaf {number}": leaf for number, leaf in enumerate(jax.tree.leaves(own.params))}

    def describe(self, draws: Named) -> Named:
        components = jax.tree.map(np.asarray, self.components)
        tree: Any = jax.tree.structure(components.blank(self.k)[0])
        return components.describe(tree.unflatten(draws[f"leaf {n}"] for n in range(tree.num_leaves)))


class _Scoring(Form):
    def __init__(self, scores: Callable[[Block], Array]):
        self.features = scores  # type: ignore[method-assign,assignment]

    def log_likelihoods(self, features: Array) -> Array:
        return features

    def sums(self, features: Any, responsibilities: Array) -> Sums:
        return ()


@pytree
class Held(Palette):
    """The parameters of an earlier fit."""

    components: Components
    params: Params
    k: int = static()

    def first(self, rows: Table, labels: np.ndarray) -> tuple[Own, int]:
        return (), 0

    def step(self, rule: str, key: Any, own: Own) -> tuple[Own, Any]:
        return own, 0.0

    def with_form(self, own: Own, dtype: Any, run: Callable[[Form], Result]) -> Result:
        return self.components.with_form(self.params, np.float64, lambda form: run(_Scoring(form.scores)))

    def tally(self, own: Own, sizes: Array, sums: Sums, labels: Any) -> Own:
        return own

    def named(self, own: Own, rule: str) -> Named:
        return {}

    def describe(self, draws: Named) -> Named:
        return {}


class Labelled(NamedTuple):
    normal: Any
    labels: Float[Array, "sites k"]
    logs: Float[Array, "sites k"]


@pytree
class AnyDensity(Palette):
    """A family without closed forms, whose steps need every pixel's label."""

    emission: Any
    k: int = static()

    @property
    def densities(self) -> Any:
        return [self.emission.density]

    def room(self, sites: int) -> Any:
        return jnp.zeros((sites, self.k))

    def first(self, rows: Table, labels: np.ndarray) -> tuple[Labelled, int]:
        normal, updates = self.emission.first(rows, np.eye(self.k)[labels], None)
        zeros: Any = np.zeros((len(self.emission.rows), self.k))
        return Labelled(normal, zeros, zeros), updates + 2

    def step(self, rule: str, key: Any, own: Labelled) -> tuple[Labelled, Any]:
        if rule == "approximate":
            noise = jnp.exp(own.normal.log_spread) * jax.random.normal(key, own.normal.mean.shape)
            return own._replace(normal=own.normal._replace(mean=own.normal.mean + noise)), 0.0
        if rule == "draw":
            normal, logs, _ = self.emission.draw(key, own.labels, own.normal, False)
            return Labelled(normal, own.labels, logs), 0.0
        normal, logs, term = self.emission.update(rule, own.labels, own.normal, None, False)
        return Labelled(normal, own.labels, logs), term

    def with_form(self, own: Labelled, dtype: Any, run: Callable[[Form], Result]) -> Result:
        def scores(block: Block) -> Array:
            size = len(block.weights)
            return lax.dynamic_slice_in_dim(own.logs, block.number * size, size).T

        return run(_Scoring(scores))

    def tally(self, own: Labelled, sizes: Array, sums: Sums, labels: Any) -> Labelled:
        return own._replace(labels=labels)

    def named(self, own: Labelled, rule: str) -> Named:
        return self.emission.means(rule == "expect", own.normal)

    def describe(self, draws: Named) -> Named:
        return self.emission.report(draws)


def palette_for(family: Any, pixels: Pixels, k: int, need: Need, optics: Optics, pooling: float) -> Palette:
    table = pixels.table

    def bound(need: Need) -> Components | None:
        return closed_form(family, table, need, k, lambda part: within_cluster_variance(part, k))

    components = bound(need)
    # Without a floor on its variance, only a prior keeps a class on a flat area from collapsing.
    if need == "likelihood" and not (
        components and (components.widens or getattr(family, "discrete", False))
    ):
        components = bound("mode")
    if components is None:
        from probclust.models.densities import Densities  # it loads NumPyro

        emission = Densities.of(family, table, k, whole_rows=True)
        return AnyDensity(replace(emission, rows=jnp.asarray(pixels.sites.blocks.values, np.float64)), k)
    limits = optics.limits if components.widens and np.isfinite(optics.limits).any() else None
    # A class that is exactly flat would give away every pixel that is a little off, as beside a JPEG's edges.
    widening = Widening(
        optics.floor, np.float64(pooling), optics.specks, np.float64(_LEAST_SHARE * optics.flat)
    )
    return ClosedForms(components.roughly(), widening, optics.noise, limits, k)
