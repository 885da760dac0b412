"""Refusing work that cannot fit in memory, before it starts."""

import psutil

from probclust.errors import InputError

_UNCHECKED = 2**28  # bytes
_UNITS = "MB", "GB", "TB", "PB", "EB"
_LARGEST_SHOWN = 10**24


class TooLargeError(InputError):
    """Work that would be sound on a machine with more memory."""


def fits_in_memory(n_bytes: float) -> bool:
    return n_bytes <= _UNCHECKED or n_bytes <= psutil.virtual_memory().available


def require_memory(n_bytes: float, work: str, advice: str) -> None:
    if not fits_in_memory(n_bytes):
        needed, free = in_units(n_bytes), in_units(psutil.virtual_memory().available)
        raise TooLargeError(f"{work} would need {needed} of memory, and {free} is free: {advice}")


def require_sample_memory(n: int, width: float) -> None:
    """For `n` rows of `width` numbers each, and the copies that drawing them makes."""
    require_memory(32 * int(n) * int(width), f"a sample of {n:,}", "draw it in parts")


def in_units(n_bytes: float) -> str:
    if n_bytes > _LARGEST_SHOWN:  # an int may be too large for a float
        return f"over {in_units(_LARGEST_SHOWN)}"
    power = min(max((len(str(int(n_bytes))) - 7) // 3, 0), len(_UNITS) - 1)
    return f"{n_bytes / 1000 ** (power + 2):,.1f} {_UNITS[power]}"
