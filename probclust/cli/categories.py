"""Categories as people spell them: in any letter case, and with stray spaces."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

TRUTH = {"false": False, "true": True}
# Spaces, invisible characters, and the apostrophe that --out puts before what a spreadsheet would run.
_IGNORED = re.compile(r"[\s\x00\u200b\ufeff]|^'(?=[=+\-@])")


def unspaced(text: str) -> str:
    return _IGNORED.sub("", unicodedata.normalize("NFKC", text))


def folded(text: str) -> str:
    return unspaced(text).casefold().removesuffix(".")


class Spellings(NamedTuple):
    """A column as its distinct texts, so that the work on each is done once."""

    texts: list[str]
    codes: np.ndarray  # for each row, its position in `texts`
    counts: np.ndarray

    @classmethod
    def of(cls, cells: pa.ChunkedArray) -> "Spellings":
        encoded = cells.cast(pa.large_string()).fill_null("").combine_chunks().dictionary_encode()
        codes = encoded.indices.to_numpy()
        return cls(encoded.dictionary.to_pylist(), codes, np.bincount(codes))


class Levels(NamedTuple):
    names: list[str]  # each level's commonest spelling
    codes: np.ndarray  # for each spelling, its level, or -1 if it is missing
    merged: dict[str, list[str]]  # a level's other spellings
    by_case: bool  # whether letter case alone tells the levels apart


def find_levels(spellings: Spellings, missing: np.ndarray) -> Levels:
    """Levels are in alphabetical order, whatever their spelling and the order of the rows."""
    texts = {int(code): spellings.texts[code] for code in np.flatnonzero(~missing)}
    groups = _group(texts.items(), folded)
    # Genotypes AA, Aa and aa: nothing would be left of the column.
    if by_case := len(groups) == 1:
        groups = _group(texts.items(), unspaced)
    names, merged, codes = [], {}, np.full(len(missing), -1)
    for level, key in enumerate(sorted(groups)):
        codes[groups[key]] = level
        uses: Counter[str] = Counter()
        for code in groups[key]:
            uses[texts[code].strip()] += spellings.counts[code]
        commonest, *others = sorted(sorted(uses), key=uses.__getitem__, reverse=True)
        names.append(" ".join(commonest.split()))
        if others:
            merged[names[-1]] = others
    return Levels(names, codes, merged, by_case and len(groups) > 1)


def _group(texts: Iterable[tuple[int, str]], key: Callable[[str], Hashable]) -> dict[Any, list[int]]:
    groups = defaultdict(list)
    for position, text in texts:
        groups[key(text)].append(position)
    return groups


def _as_number(text: str) -> float | str:
    with suppress(ValueError):
        return float(TRUTH.get(folded(text), text))
    return text


def matcher(known: Sequence[str], numbers: bool = False) -> Callable[[str], list[int]]:
    """Finds a text's positions among the `known`, by the strictest likeness that finds any."""
    keys: list[Callable[[str], Hashable]] = [str, unspaced, folded, *[_as_number] * numbers]
    lookups = [(key, _group(enumerate(known), key)) for key in keys]
    return lambda text: next((groups[key(text)] for key, groups in lookups if key(text) in groups), [])
