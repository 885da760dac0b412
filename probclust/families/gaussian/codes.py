"""The covariance models by name.

A covariance is volume x orientation @ shape @ orientation.T. A code gives volume, shape and orientation
in turn as Equal across clusters, Variable, or the Identity.
"""

from typing import Any

from probclust.errors import InputError

CODES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
NAMES = {
    "full": "VVV",
    "tied": "EEE",
    "diag": "VVI",
    "tied_diag": "EEI",
    "spherical": "VII",
    "tied_spherical": "EII",
}


def code_of(covariance: Any) -> str:
    if isinstance(covariance, str):
        code = NAMES.get(covariance.lower(), covariance.upper())
        if code in CODES:
            return code
    raise InputError(
        f"covariance must be one of {', '.join(NAMES)} or of the codes {', '.join(CODES)}, not {covariance!r}"
    )


def count_parameters(code: str, k: int, d: int) -> int:
    """The free parameters of k covariance matrices."""
    copies = {"I": 0, "E": 1, "V": k}
    volume, shape, orientation = (copies[letter] for letter in code)
    return volume + shape * (d - 1) + orientation * d * (d - 1) // 2


def depends_on_units(code: str) -> bool:
    """Whether rescaling one column changes the model."""
    return code[1] == "I" or code[1:] in ("EV", "VE")


def rows_to_estimate(code: str, d: int) -> int:
    """The fewest rows that determine one cluster's own parameters."""
    return d + 1 if code[2] == "V" else 2 if "V" in code else 1
