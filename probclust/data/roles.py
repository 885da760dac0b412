"""Telling measurements and categories from identifiers, dates and free text."""

import re
from collections.abc import Hashable

import numpy as np

from probclust.data.codings import Coding

# The names that pandas and R give to an index that had none.
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__")
_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(uu|gu)?id|id[ _.-].*|idx|row[ _.]?(id|names?|number)?|#)|.*[a-z]I[dD]"
)
_DATE_NAME = re.compile(
    r"(?!(?i:.*to[ _.-]?date))(?:(?i:(.*[ _.-])?(date|datum|timestamp)([ _.-].*)?|.*[ _]at|dob)|.*[a-z]Date)"
)
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:19|20)\d\d"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
_DAYS = (
    r"\d{4}[-/.] ?\d\d?[-/.] ?\d\d?\.?",
    r"\d\d?[-/.] ?\d\d?[-/.] ?(?:\d\d){1,2}",
    rf"\d{{4}}[-/][01]\d|[01]?\d[-/]{_YEAR}|{_YEAR}-?W\d\d(?:-?\d)?|{_YEAR}\d{{4}}T\d+Z?",
    rf"{_DAY}[ /-]?{_MONTH}(?:,?[ /-]?(?:\d\d){{1,2}})?",
    rf"{_MONTH}[ /-](?:{_DAY}(?: {_TIME}(?: \w+)?)?,?[ /-])?(?:\d{{4}}|{_DAY})",
    rf"\d{{4}}[ /-]{_MONTH}(?:[ /-]\d\d?)?",
    rf"{_DAY} (?:de )?[^\W\d]{{3,10}}\.? (?:de )?{_YEAR}",  # a month in any language
    r"\d{4}[年년] ?\d\d?[月월](?: ?\d\d?[日일])?",
)
_DATE = re.compile(
    rf"(?i)\s*(?:(?:[a-z]{{3,9}},? )?(?:{'|'.join(_DAYS)})(?:,?(?:T| | at )\d\d?:\d\d.*)?|{_TIME})\s*"
)
_NUMBER = re.compile(r"\s*[-+$€£]?[\d.,]*\d[\d.,]*(?:[eE][-+]?\d+)?\s*(?:%|[kmc]?[gm]|lbs?|°[CF]?)?\s*")
_DAY_COUNTS_FROM = 10_000  # a spreadsheet counts days from 1900, and a timestamp seconds from 1970

FEW_VALUES = 10
"""Whole numbers with at most this many values are categories."""
MOST_LEVELS = 1000
ENOUGH_ROWS = 6
"""In fewer, a count or a sum turns up by chance."""
_SAMPLED_LEVELS = 200
_IN_STEP = 0.9
_WORDS_OF_A_SENTENCE = 7


def reason_to_set_aside(
    name: Hashable, cells: np.ndarray, coding: Coding | None, places: np.ndarray | None = None
) -> str | None:
    """Why a column of numbers or codes says nothing about clusters, if it does not.

    If the cells are a sample, `places` says where each was among all rows.
    """
    if coding is not None and coding.kind in ("date", "other"):
        return "dates" if coding.kind == "date" else f"of type {coding.levels.dtype}"
    places = None if places is None else places[~np.isnan(cells)]
    cells, label = cells[~np.isnan(cells)], name.strip() if isinstance(name, str) else ""
    whole = coding is None and len(cells) and not (cells != cells.round()).any()
    if coding is None and len(cells) and _DATE_NAME.fullmatch(label) and _count_time(cells, bool(whole)):
        return "a date, by its name"
    if coding is None and not whole:
        return None
    # With few values it is a category, as in has_id or store_id.
    if _IDENTIFIER.fullmatch(label) and len(np.unique(cells)) > min(FEW_VALUES, len(cells) / 2):
        return "an identifier, by its name"
    if _UNNAMED.fullmatch(label):
        return "an unnamed index"
    if coding is not None:
        return _reason_for_text(coding, len(cells))
    if label.lower() == "date":
        return "a date, by its name"
    if len(cells) >= ENOUGH_ROWS and _spell_dates(cells):
        return "dates"
    return "counts the rows" if len(cells) >= ENOUGH_ROWS and _count_rows(cells, places) else None


def _count_rows(numbers: np.ndarray, places: np.ndarray | None) -> bool:
    """In a sample, they keep step with the places, except across a line that was left out."""
    in_step = places is not None and np.mean(np.diff(numbers) == np.diff(places)) > _IN_STEP
    return bool(in_step or np.ptp(numbers) == len(numbers) - 1) and len(np.unique(numbers)) == len(numbers)


def _count_time(numbers: np.ndarray, whole: bool) -> bool:
    """Whether they could be dates from 1927 to 2100: whole days or seconds, or a spreadsheet's."""
    return bool(
        numbers.min() >= _DAY_COUNTS_FROM and (whole or numbers.max() < 73_000 or numbers.min() > 1e8)
    )


def _spell_dates(numbers: np.ndarray) -> bool:
    """Whether all read as year, month and day, like 20240115."""
    if numbers.min() < 1900_00_00 or numbers.max() > 2100_00_00:
        return False
    months, days = numbers // 100 % 100, numbers % 100
    return bool(((months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)).all())


def _reason_for_text(coding: Coding, n_cells: int) -> str | None:
    count = len(coding.levels)
    texts = [str(level) for level in coding.levels[:: count // _SAMPLED_LEVELS + 1]]

    def mostly(pattern: re.Pattern[str]) -> bool:
        return 2 * sum(pattern.fullmatch(text) is not None for text in texts) > len(texts)

    if coding.kind == "text" and mostly(_DATE):
        return "dates"
    if count <= FEW_VALUES and not count == n_cells >= ENOUGH_ROWS:
        return None
    if coding.kind == "text" and mostly(_NUMBER):
        return "numbers stored as text: convert them if they are measurements"
    if np.mean([len(text.split()) for text in texts]) >= _WORDS_OF_A_SENTENCE:
        return "free text"
    if 2 * count > n_cells:
        return f"an identifier or free text: {count:,} different values in {n_cells:,}"
    return f"{count:,} different values, more than {MOST_LEVELS:,}" if count > MOST_LEVELS else None
