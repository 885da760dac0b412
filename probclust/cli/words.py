"""Splits texts into words, and counts them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from probclust.cli.folder import read_text
from probclust.cli.table import counted
from probclust.errors import InputError

# What is left of "didn't" or "we'll", as an apostrophe ends a word.
CONTRACTIONS = "ain aren couldn did didn does doesn don hadn hasn haven isn ll shouldn ve wasn weren wouldn"
STOP_LISTS = {"english": ENGLISH_STOP_WORDS | frozenset(CONTRACTIONS.split()), "none": frozenset()}
# Text from a PDF has ligatures and soft hyphens. Turkish İ would be lowered to an i with a second dot.
RESPELLINGS = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
RESPELLINGS |= str.maketrans({"\N{SOFT HYPHEN}": "", "İ": "i", "_": " "})


@dataclass(frozen=True)
class Counts:
    matrix: csr_array  # documents x words
    words: np.ndarray
    notes: tuple[str, ...] = ()

    @property
    def filled(self) -> np.ndarray:
        """Which documents have a counted word."""
        return np.diff(self.matrix.indptr) > 0

    @property
    def n_documents(self) -> int:
        return int(self.filled.sum())

    def pruned(self, min_documents: int, max_share: float) -> "Counts":
        """Unlike CountVectorizer's limits, this ignores empty documents and tells what each limit took."""
        spread = (self.matrix > 0).sum(axis=0)
        rare, common = spread < min_documents, spread / self.n_documents > max_share
        limits = {
            f"in fewer than {counted(min_documents, 'document')} (--min-documents)": rare,
            f"in more than {100 * max_share:g}% of the documents (--max-share)": common & ~rare,
        }
        notes = [f"Left out {counted(own.sum(), 'word')} {why}." for why, own in limits.items() if own.any()]
        kept = np.flatnonzero(~rare & ~common)
        if len(kept) < 2:
            problem = f"only the word {self.words[kept[0]]!r} is" if len(kept) else "no words are"
            raise InputError(" ".join([f"{problem} left to count.", *notes]))
        return Counts(self.matrix[:, kept], self.words[kept], tuple(notes))


def count_words(texts: Sequence[str], stop_words: frozenset[str]) -> Counts:
    def words_of(text: str) -> list[str]:
        return [token for token in tokens_of(text) if token not in stop_words]

    if not any(map(words_of, texts)):
        if any(map(tokens_of, texts)):
            raise InputError("no words are left to count: all are stop words. Pass --stop-words none")
        raise InputError("the documents hold no words. Numbers and single letters are not counted")
    vectorizer = CountVectorizer(analyzer=words_of)
    return Counts(csr_array(vectorizer.fit_transform(texts)), vectorizer.get_feature_names_out())


def read_stop_words(choice: str, encoding: str) -> frozenset[str]:
    """A file is split as the documents are, so that its spellings match theirs."""
    if choice in STOP_LISTS:
        return STOP_LISTS[choice]
    if not Path(choice).is_file():
        raise InputError(f"--stop-words: expected english, none or a file of words, not {choice!r}")
    try:
        return frozenset(tokens_of(read_text(Path(choice), encoding)))
    except InputError as reason:
        raise InputError(f"--stop-words {choice} is {reason}") from None


def tokens_of(text: str) -> list[str]:
    """Runs of two or more letters and digits that have a letter, in lower case and composed form."""
    text = unicodedata.normalize("NFC", text).translate(RESPELLINGS).lower()
    return [token for token in _token().findall(text) if any(map(str.isalpha, token))]


@cache
def _token() -> re.Pattern[str]:
    # To `re`, a combining mark is no part of a word, which would cut Hindi or Tamil at most vowels.
    marks = (chr(code) for code in range(0x20000) if unicodedata.category(chr(code)) in ("Mn", "Mc"))
    return re.compile(rf"\w[\w{''.join(marks)}]+")
