"""Refusing work that cannot fit in memory, before it starts."""

import psutil

from probclust.errors import InputError

_UNCHECKED = 2**28  # bytes
_UNITS = "MB", "GB", "TB", "PB", "EB"


def fits_in_memory(n_bytes: float) -> bool:
    return n_bytes <= _UNCHECKED or n_bytes <= psutil.virtual_memory().available


def require_memory(n_bytes: float, work: str, advice: str) -> None:
    if not fits_in_memory(n_bytes):
        free = psutil.virtual_memory().available
        raise InputError(f"{work} would need {_size(n_bytes)} of memory, and {_size(free)} is free: {advice}")


def _size(n_bytes: float) -> str:
    power = min(max((len(str(int(n_bytes))) - 7) // 3, 0), len(_UNITS) - 1)
    return f"{n_bytes / 1000 ** (power + 2):,.1f} {_UNITS[power]}"
