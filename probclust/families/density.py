"""What follows from a family's `prior` and `likelihood`: shapes, constraints, and pure functions to trace."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.transforms import IdentityTransform

from probclust.data.scales import without_gaps
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Family
from probclust.families.likelihood import Likelihood, Values
from probclust.families.marginals import wrap


class Parameter(NamedTuple):
    name: str
    shape: tuple[int, ...]
    support: Any
    free_shape: tuple[int, ...]
    span: slice
    """Its place in the unconstrained vector."""
    elementwise: bool
    """Whether each element has a constraint and a prior of its own."""
    unbounded: bool
    logarithmic: np.ndarray
    """Which unconstrained elements are logs or log odds, and so have no units."""


class _Winding(IdentityTransform):
    """From the line onto the circle, so that a parameter can pass through ±π."""

    def __call__(self, x: Any) -> Any:
        return wrap(x)


def bijector(support: Any) -> Any:
    return _Winding() if support is constraints.circular else biject_to(support)


def resolve(distribution: Any, earlier: Values) -> Any:
    """A parameter's distribution, which may depend on earlier parameters, with its batch as its event."""
    distribution = distribution if isinstance(distribution, dist.Distribution) else distribution(earlier)
    while isinstance(distribution, dist.Independent):
        distribution = distribution.base_dist
    return distribution


def log_probability(distributions: Mapping[str, Any], values: Values) -> Any:
    return sum(resolve(one, values).log_prob(values[name]).sum() for name, one in distributions.items())


def draw_values(key: Array, distributions: Mapping[str, Any]) -> Values:
    values: Values = {}
    for position, (name, one) in enumerate(distributions.items()):
        values[name] = resolve(one, values).sample(jax.random.fold_in(key, position))
    return values


class Density(Likelihood):
    """A likelihood with its parameters' priors, shapes and constraints."""

    def __init__(self, family: Family, table: Table, with_prior: bool):
        super().__init__(family, table)
        self.with_prior = with_prior
        with self.blaming("prior"):
            self.priors = family.prior(self.as_data(without_gaps(table)))
        if not isinstance(self.priors, Mapping):
            raise InputError(
                f"{self.name}.prior must return a dict of distributions, not {type(self.priors).__name__}"
            )
        self.parameters: list[Parameter] = []
        self.typical: Values = {}
        """A value well inside the prior."""
        spreads = [self._add_parameter(name) for name in self.priors]
        self.size = sum(map(len, spreads))
        self.spread = np.concatenate([np.zeros(0), *spreads])
        """Roughly the prior's standard deviations, unconstrained."""
        self.start = np.asarray(self.unconstrain(self.typical))
        self.examine(self.typical)
        free = np.zeros(self.size)
        self.depends_on(lambda u, *row: self.log_likelihood(self.constrain(u), *row), free, *self.example)
        if with_prior:
            with self.blaming("prior"):
                self.depends_on(lambda u: self.log_priors(u, self.constrain(u)), free)

    def _add_parameter(self, name: str) -> np.ndarray:
        given = self.priors[name]
        if name == "weights" or not isinstance(name, str):
            raise InputError(f"{self.name}.prior cannot name a parameter {name!r}")
        with self.blaming("prior"):
            prior = resolve(given, self.typical) if callable(given) else given
        if not isinstance(prior, dist.Distribution):
            raise InputError(
                f"{self.name}.prior gives {name!r} a {type(prior).__name__}, not a NumPyro distribution"
            )
        shape = tuple(prior.shape())
        try:
            transform = bijector(prior.support)
        except NotImplementedError:
            raise InputError(
                f"the prior of {name!r} in {self.name}, {type(prior).__name__}, has no bijector to the real "
                "numbers, so gradients cannot move it: use a continuous prior on an open set"
            ) from None
        free_shape = tuple(transform.inverse_shape(shape))
        unbounded = isinstance(getattr(transform, "base_transform", transform), IdentityTransform)
        # The factors of a covariance matrix mix logs with numbers that have the data's units.
        logarithmic = np.full(free_shape, not unbounded and prior.event_dim < 2)
        start = self.parameters[-1].span.stop if self.parameters else 0
        span = slice(start, start + math.prod(free_shape))
        self.parameters.append(
            Parameter(
                name, shape, prior.support, free_shape, span, not prior.event_shape, unbounded, logarithmic
            )
        )
        self.typical[name], spread = _centre_and_spread(prior, transform, free_shape, unbounded)
        return spread.ravel()

    @property
    def angles(self) -> set[str]:
        return {one.name for one in self.parameters if one.support is constraints.circular}

    def at_edge(self, free: Any) -> bool:
        """Whether a bounded parameter is as near its bound as a float can tell."""
        return any(
            (
                np.abs(free[one.span]) * one.logarithmic.ravel()
                > (200 if one.support is constraints.positive else 33)
            ).any()
            for one in self.parameters
        )

    def init(self, table: Table, rows: np.ndarray) -> np.ndarray | None:
        """The family's own start for these rows, unconstrained; None if that is on a bound or undefined."""
        covariates = None if table.context.covariates is None else table.context.covariates[rows]
        with self.blaming("init"), np.errstate(all="ignore"):
            values = self.call(self.family.init, self.as_data(without_gaps(table, rows)), covariates)  # type: ignore[attr-defined]
            shaped = {
                one.name: np.broadcast_to(values.get(one.name, self.typical[one.name]), one.shape)
                for one in self.parameters
            }
        if unknown := set(values) - set(shaped):
            raise InputError(f"{self.name}.init gives {unknown.pop()!r}, which is not in the prior")
        free = np.asarray(self.unconstrain(shaped))
        return free if np.isfinite(free).all() else None

    def constrain(self, free: Float[Array, " size"]) -> Values:
        return {
            one.name: bijector(one.support)(free[one.span].reshape(one.free_shape)) for one in self.parameters
        }

    def unconstrain(self, values: Values) -> Float[Array, " size"]:
        parts = [
            bijector(one.support).inv(jnp.asarray(values[one.name], jnp.float64)) for one in self.parameters
        ]
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, parts)])

    def log_priors(self, free: Float[Array, " size"], values: Values) -> tuple[Array, Array]:
        """The log prior and the log Jacobian, each shared out over the unconstrained elements."""
        priors, jacobians = [jnp.zeros(0)], [jnp.zeros(0)]
        for one in self.parameters:
            value, count = values[one.name], math.prod(one.free_shape)
            prior = resolve(self.priors[one.name], values).log_prob(value)
            jacobian = bijector(one.support).log_abs_det_jacobian(
                free[one.span].reshape(one.free_shape), value
            )
            for parts, term in ((priors, prior), (jacobians, jacobian)):
                parts.append(
                    jnp.ravel(term) if jnp.size(term) == count else jnp.full(count, jnp.sum(term) / count)
                )
        return jnp.concatenate(priors), jnp.concatenate(jacobians)


def _centre_and_spread(
    prior: Any, transform: Any, free_shape: tuple[int, ...], unbounded: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The prior's mean and standard deviation where it has them, and otherwise the bijector's 0 and 1."""

    def moment(name: str) -> np.ndarray:
        try:
            return np.broadcast_to(np.asarray(getattr(prior, name), np.float64), prior.shape())
        except NotImplementedError:
            return np.full(prior.shape(), np.nan)

    centre, spread = moment("mean"), np.ones(free_shape)
    if not (np.isfinite(centre).all() and np.all(prior.support.check(centre))):
        centre = np.asarray(transform(np.zeros(free_shape)))
    if (
        unbounded
        and prior.support is not constraints.circular
        and np.isfinite(variance := moment("variance")).all()
    ):
        spread = np.sqrt(variance)
    return centre, spread
