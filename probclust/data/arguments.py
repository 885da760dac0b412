"""Checks of scalar arguments."""

import math
import numbers
from typing import Any

import jax
import numpy as np

from probclust.errors import InputError


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def non_negative(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number of at least 0, not {value!r}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if non_negative(name, value) == 0:
        raise InputError(f"{name} must be above 0")
    return float(value)


def read_seed(seed: Any) -> int:
    """An int or a JAX key as an int. `jax.random.key(n)` gives n."""
    if isinstance(seed, jax.Array) and jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
        seed = jax.random.key_data(seed)
    if getattr(seed, "dtype", None) == np.uint32 and np.ndim(seed) == 1:
        return int.from_bytes(np.asarray(seed).astype(">u4").tobytes())
    try:
        return whole_number("seed", seed, least=0)
    except InputError:
        raise InputError(f"seed must be an int of at least 0 or one JAX key, not {seed!r}") from None
