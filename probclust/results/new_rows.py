"""Results for many new rows, without a copy of them all."""

from collections.abc import Callable
from typing import Any

import numpy as np

from probclust.data.sources import is_pandas
from probclust.data.streams import take
from probclust.errors import InputError
from probclust.memory import TooLargeError, require_memory

_PART_CELLS = 2**23  # smaller parts are slower: they share out badly, and get no huge pages
_LEAST_ROWS = 2**12


def by_parts(compute: Callable[[Any], np.ndarray], new: Any) -> np.ndarray:
    """`compute(new)`, where each row's result depends on that row alone."""
    if (isinstance(new, np.ndarray) or is_pandas(new)) and new.ndim == 2:
        size = max(_PART_CELLS >> (new.shape[1] - 1).bit_length(), _LEAST_ROWS)
        if len(new) > 2 * size:
            try:
                return _in_parts(compute, new, size)
            except TooLargeError:
                raise
            except InputError:
                pass  # raised again below, where it can number and count all the rows
    return compute(new)


def _in_parts(compute: Callable[[Any], np.ndarray], new: Any, size: int) -> np.ndarray:
    first = compute(take(new, slice(size)))
    require_memory(first[:1].nbytes * len(new), f"the results for {len(new):,} rows", "pass fewer at a time")
    result = np.empty((len(new), *first.shape[1:]), first.dtype)
    result[:size] = first
    for start in range(size, len(new), size):
        end = min(start + size, len(new))  # the last part reaches back, so that one program serves all
        result[start:end] = compute(take(new, slice(end - size, end)))[start - end :]
    return result
