"""Numbers as people spell them: either decimal mark, thousands separators, currency and percent signs."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as compute

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
OTHER_MARK = {".": ",", ",": "."}
MARK_NAMES = {".": "point", ",": "comma"}
SPACES = " \u00a0\u202f\u2009"
GROUPERS = SPACES + "'’"
INFINITE = r"^[+-]?(?i:inf(?:inity)?)$"
UNIT = "[$€£¥₹%]"


def number_pattern(mark: str) -> str:
    indian_pairs = r"(?:,\d\d)*" if mark == "." else ""  # 12,34,567
    grouped = rf"[1-9]\d{{0,2}}{indian_pairs}(?:[{OTHER_MARK[mark]}{GROUPERS}]\d{{3}})+"
    return rf"^[+-]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?$"


def matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return compute.match_substring_regex(text, pattern).fill_null(False).to_numpy()


@dataclass(frozen=True)
class Numerals:
    """What each cell of a text column can be read as."""

    text: pa.ChunkedArray  # trimmed, without its unit, with an ASCII sign in front
    empty: np.ndarray
    fits: dict[str, np.ndarray]  # by decimal mark

    @classmethod
    def scan(cls, cells: pa.ChunkedArray, missing: tuple[str, ...] = ()) -> "Numerals":
        text = compute.utf8_trim_whitespace(cells.cast(pa.string()).fill_null(""))
        markers = pa.array([*MISSING, *(marker.lower() for marker in missing)])
        empty = compute.is_in(compute.utf8_lower(text), markers).to_numpy()
        if matches(text, rf"{UNIT}|[−(]|-$").any():
            text = _undecorate(text)
        fits = {mark: matches(text, f"{number_pattern(mark)}|{INFINITE}") & ~empty for mark in OTHER_MARK}
        return cls(text, empty, fits)

    @property
    def is_number(self) -> np.ndarray:
        return self.fits["."] | self.fits[","]

    @property
    def is_word(self) -> np.ndarray:
        return ~(self.is_number | self.empty)

    @property
    def mostly_numbers(self) -> bool:
        return bool(self.is_number.sum() >= max(self.is_word.sum(), 1))

    def evidence(self, mark: str) -> int:
        """How many cells are numbers under this decimal mark only."""
        return int((self.fits[mark] & ~self.fits[OTHER_MARK[mark]]).sum())

    def holds(self, character: str) -> np.ndarray:
        return self.is_number & compute.match_substring(self.text, character).to_numpy()

    def values(self, mark: str) -> np.ndarray:
        """Floats, with NaN where a cell is no number under this decimal mark."""
        text = compute.if_else(pa.array(self.fits[mark]), self.text, "nan")
        if matches(text, grouper := f"[{OTHER_MARK[mark]}{GROUPERS}]").any():  # far cheaper than replacing
            text = compute.replace_substring_regex(text, grouper, "")
        text = text if mark == "." else compute.replace_substring(text, mark, ".")
        return text.cast(pa.float64()).to_numpy()


def _undecorate(text: pa.ChunkedArray) -> pa.ChunkedArray:
    replace = compute.replace_substring_regex
    text = compute.replace_substring(text, "−", "-")
    # Only one unit is taken off, so that a cell in another currency does not pass for a number.
    units = compute.extract_regex(text, f"(?P<unit>{UNIT})").drop_null()
    if len(units):
        unit = units[0]["unit"].as_py()
        text = replace(text, f"^([(+-]?)[{unit}][{SPACES}]*", r"\1")
        text = replace(text, rf"[{SPACES}]*[{unit}](\)?)$", r"\1")
    # Accounts write a negative number as (12) or 12-.
    return replace(text, r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2")
