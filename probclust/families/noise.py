"""Random numbers for samplers' inner loops."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

_GATHER_FROM = 2**13


def log_gamma_draws(key: Array, shape_parameter: Array) -> Array:
    """Logs of Gamma(shape_parameter, 1) draws, by Marsaglia and Tsang (2000), all elements at once.

    `jax.random.gamma` loops over the elements on the CPU, which would be most of a Gibbs sweep.
    """
    if shape_parameter.size < _GATHER_FROM:
        return _until_accepted(key, shape_parameter)
    # At most 5% are rejected, and only they are tried again.
    first_key, later_key = jax.random.split(key)
    shapes = shape_parameter.ravel()
    draws, accepted = _propose(first_key, shapes)
    (again,) = jnp.nonzero(~accepted, size=len(shapes) // 12, fill_value=len(shapes))
    redrawn = _until_accepted(later_key, shapes.at[again].get(mode="fill", fill_value=1))
    return draws.at[again].set(redrawn, mode="drop").reshape(shape_parameter.shape)


def _propose(key: Array, shapes: Array) -> tuple[Array, Array]:
    # A draw with the shape raised by 1 is scaled back by a power of a uniform, so that any shape will do.
    offset, least = shapes + 2 / 3, max(float(jnp.finfo(shapes.dtype).tiny), 1e-300)
    uniforms = jax.random.uniform(key, (3, *offset.shape), shapes.dtype, minval=least)
    normal = lax.erf_inv(2 * uniforms[0] - 1) * 2**0.5
    log_cube = 3 * jnp.log1p(normal * lax.rsqrt(9 * offset))
    accepted = jnp.log(uniforms[1]) < normal**2 / 2 + offset * (log_cube - jnp.expm1(log_cube))
    return jnp.log(offset) + log_cube + jnp.log(uniforms[2]) / shapes, accepted | ~jnp.isfinite(offset)


def _until_accepted(key: Array, shapes: Array) -> Array:
    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, draws, done = state
        proposed, accepted = _propose(jax.random.fold_in(key, count), shapes)
        return count + 1, jnp.where(done, draws, proposed), done | accepted

    start = jnp.uint32(0), jnp.zeros_like(shapes), jnp.zeros(shapes.shape, bool)
    return lax.while_loop(lambda state: ~state[2].all(), attempt, start)[1]
