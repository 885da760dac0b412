"""A family's `likelihood` as pure functions to trace, for any table with these columns."""

import copy
import hashlib
import inspect
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jaxtyping import Array, Float

from probclust.data.blocks import Block, padded, sealed
from probclust.data.sparse import as_dense
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Family, call_with_covariates
from probclust.families.marginals import log_density, unsummable, unwrapped
from probclust.runtime import compiled

Values = dict[str, Any]
"""One cluster's parameters by name."""


class Likelihood:
    """Two that compute the same are equal, and share programs."""

    def __init__(self, family: Family, table: Table):
        self.family, self.name = family, type(family).__name__
        self.d, self._flat, self._covariates = table.n_columns, table.flat, table.covariate_layout
        arguments = list(inspect.signature(family.likelihood).parameters.values())
        if len(arguments) > 1 and arguments[1].default is arguments[1].empty and self._covariates is None:
            raise InputError(
                f"{self.name}.likelihood takes covariates, but none were given: pass covariates="
            )
        self.example = np.zeros(self.d), None if self._covariates is None else table.context.covariates[0]
        self._hash = hashlib.sha256()
        self.uses_lapack = self.gaps = False

    def examine(self, values: Values) -> None:
        """Find the shape and the support of a row, and refuse a likelihood that does not suit the data."""

        def inspect_likelihood(values: Values, covariates: Any) -> None:
            likelihood = self.distribution(values, covariates)
            if not isinstance(likelihood, dist.Distribution):
                raise InputError(
                    f"{self.name}.likelihood must return a NumPyro distribution, "
                    f"not {type(likelihood).__name__}"
                )
            self.row_shape: tuple[int, ...] = tuple(likelihood.shape())
            self.support = re.sub(r"\w*Tracer\w*(<[^>]*>|\([^)]*\))", "a parameter", str(likelihood.support))
            self.discrete: bool = likelihood.support is not None and likelihood.support.is_discrete
            if math.prod(self.row_shape) != self.d:
                raise InputError(
                    f"{self.name}.likelihood describes a row of shape {self.row_shape}, but the data has "
                    f"{self.d} column(s): it must have shape {'() or (1,)' if self.d == 1 else (self.d,)}"
                )
            self.censored = "Censored" in type(unwrapped(likelihood)).__name__
            self._unsummable = unsummable(likelihood)
            self.log_likelihood(values, jnp.zeros(self.d), covariates)

        with self.blaming("likelihood"):
            jax.eval_shape(inspect_likelihood, values, self.example[1])
        self._hash.update(repr([(name, np.shape(value)) for name, value in values.items()]).encode())

    def depends_on(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Make a function part of this one's identity, with every number that it has captured."""
        traced = jax.jit(function).trace(*arguments)
        program = traced.lower().as_text()
        self.uses_lapack |= "lapack" in program
        self._hash.update(program.encode())
        for constant in traced.jaxpr.consts:
            self._hash.update(np.asarray(constant).tobytes())

    def __hash__(self) -> int:
        return hash(self._hash.digest())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Likelihood) and self._identity == other._identity

    @property
    def _identity(self) -> Any:
        return type(self), self._hash.digest(), self.row_shape, self.gaps

    def reading(self, table: Table) -> Self:
        """Able to sum out the table's gaps, or a refusal."""
        if not table.gaps:
            return self
        for name, positions in self._unsummable:
            missing = np.isnan(table.values[:, positions])
            if (partial := missing & ~missing.all(axis=1, keepdims=True)).any():
                row, column = np.unravel_index(partial.argmax(), partial.shape)
                raise InputError(
                    f"{table.name_cell(int(row), positions[column])}, and {self.name}.likelihood returns a "
                    f"{name}, which does not factorise over columns, so that a gap cannot be "
                    "summed out: drop "
                    f"or fill in the rows with gaps ({partial.any(axis=1).sum()} of {table.n_input_rows})"
                )
        gappy = copy.copy(self)
        gappy.gaps = True
        return gappy

    @contextmanager
    def blaming(self, method: str) -> Iterator[None]:
        """Report a failure in the user's code as theirs, with the original error attached."""
        try:
            yield
        except InputError:
            raise
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError(
                f"{self.name}.{method} must be traceable by JAX: use jax.numpy, not numpy or math, "
                "and jnp.where in place of `if`"
            ) from error
        except Exception as error:
            hint = ". Covariates are floats: use .astype(int)" * (
                self._covariates is not None and "integer" in str(error)
            )
            raise InputError(f"{self.name}.{method} raised {type(error).__name__}: {error}{hint}") from error

    def as_data(self, values: np.ndarray) -> np.ndarray:
        """Rows as the user passed them."""
        return np.asarray(values[:, 0] if self._flat else values, np.float64)

    def call(self, method: Callable[..., Any], first: Any, covariates: Any) -> Any:
        return call_with_covariates(method, first, covariates, self._covariates)

    def distribution(self, values: Values, covariates: Any) -> Any:
        return self.call(self.family.likelihood, values, covariates)

    def log_likelihood(self, values: Values, row: Float[Array, " d"], covariates: Any) -> Array:
        """Minus infinity outside the support."""
        return log_density(self.distribution(values, covariates), row.astype(jnp.float64), self.gaps)


def over_clusters(likelihood: Likelihood, function: Callable[..., Any], *per_cluster: Any) -> Any:
    if likelihood.uses_lapack:  # batched calls can deadlock on jax 0.10
        return lax.map(lambda arguments: function(*arguments), per_cluster)
    return jax.vmap(function)(*per_cluster)


def over_rows(likelihood: Likelihood, values: Values, block: Block) -> Float[Array, " rows"]:
    rows = as_dense(block.values), block.context.covariates
    return jax.vmap(lambda *row: likelihood.log_likelihood(values, *row))(*rows)


@compiled(static_argnums=(0, 1))
def _for_rows(
    likelihood: Likelihood, what: str, values: Values, labels: Array, covariates: Any, seed: Array
) -> Array:
    def one(key: Array, label: Array, covariates: Any) -> Array:
        distribution = likelihood.distribution(jax.tree.map(lambda value: value[label], values), covariates)
        if what == "covariance":
            return distribution.covariance_matrix
        result = distribution.sample(key) if what == "sample" else distribution.mean
        return jnp.broadcast_to(result, likelihood.row_shape).reshape(likelihood.d)

    return over_clusters(
        likelihood, one, jax.random.split(jax.random.key(seed), len(labels)), labels, covariates
    )


def for_rows(
    likelihood: Likelihood, what: str, values: Values, labels: np.ndarray, covariates: Any, seed: Any = 0
) -> np.ndarray:
    """A "sample", the "mean" or the "covariance" of a row from each of the given clusters."""
    covariates = None if covariates is None else sealed(covariates)
    with likelihood.blaming("likelihood"):
        try:
            rows = _for_rows(likelihood, what, values, padded(labels), covariates, np.int64(seed))
        except NotImplementedError:
            lack = "cannot sample" if what == "sample" else f"has no {what}"
            raise InputError(f"the distribution that {likelihood.name}.likelihood returns {lack}") from None
    return np.array(rows, np.float64)[: len(labels)]
