"""Random numbers for samplers' inner loops."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array


def log_gamma_draws(key: Array, shape_parameter: Array) -> Array:
    """Logs of Gamma(shape_parameter, 1) draws, by Marsaglia and Tsang (2000), all elements at once.

    `jax.random.gamma` loops over the elements on the CPU, which would be most of a Gibbs sweep.
    """
    # A draw with the shape raised by 1 is scaled back by a power of a uniform, so that any shape will do.
    offset = shape_parameter + 2 / 3

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, draws, done = state
        uniforms = jax.random.uniform(jax.random.fold_in(key, count), (3, *offset.shape), minval=1e-300)
        normal = lax.erf_inv(2 * uniforms[0] - 1) * 2**0.5
        log_cube = 3 * jnp.log1p(normal * lax.rsqrt(9 * offset))
        accepted = jnp.log(uniforms[1]) < normal**2 / 2 + offset * (log_cube - jnp.expm1(log_cube))
        proposed = jnp.log(offset) + log_cube + jnp.log(uniforms[2]) / shape_parameter
        return count + 1, jnp.where(done, draws, proposed), done | accepted | ~jnp.isfinite(offset)

    start = jnp.uint32(0), jnp.zeros(offset.shape), jnp.zeros(offset.shape, bool)
    return lax.while_loop(lambda state: ~state[2].all(), attempt, start)[1]
