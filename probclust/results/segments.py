"""Overlapping clusters, merged into segments by entropy (Baudry, Raftery, Celeux, Lo and Gottardo 2010)."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probclust.data.arguments import whole_number
from probclust.errors import InputError
from probclust.results import report
from probclust.results.summary import Summarised, text_table

if TYPE_CHECKING:
    import pandas as pd

    from probclust.results.mixture_fit import MixtureFit

OVERLAP = 0.2
"""Two equal round Gaussians have it when their means are about 3.2 SDs apart."""

Members = tuple[int, ...]


class Step(NamedTuple):
    members: tuple[Members, ...]
    entropy: float
    overlap: float
    """Of the two segments that were merged to get here."""


def _information(shares: Any) -> Any:
    return -shares * np.log(np.where(shares > 0, shares, 1))


def merging_path(responsibilities: np.ndarray, weights: np.ndarray) -> Iterator[Step]:
    """From k segments to 1. Each step merges the pair that removes the most entropy, overlapping pairs first.

    A pair's overlap is the part of the doubt between its two labels that is left once the rows are seen.
    """

    @cache
    def measure(members: Members) -> tuple[float, float]:
        shares = responsibilities[:, members].sum(axis=1)
        return float((_information(shares) * weights).sum()), float((shares * weights).sum())

    def judge(pair: tuple[Members, Members]) -> tuple[bool, float, float]:
        entropies, sizes = np.array([measure(own) for own in (*pair, tuple(sorted(pair[0] + pair[1])))]).T
        removed, unseen = entropies @ [1, 1, -1], _information(sizes) @ [1, 1, -1]
        overlap = removed / unseen if unseen > 0 else 1.0
        return overlap > OVERLAP, removed, overlap

    segments: list[Members] = [(cluster,) for cluster in range(responsibilities.shape[1])]
    overlap = np.nan
    while True:
        segments.sort(key=lambda members: -measure(members)[1])
        yield Step(tuple(segments), sum(measure(members)[0] for members in segments), overlap)
        if len(segments) == 1:
            return
        pair = max(itertools.combinations(segments, 2), key=judge)
        overlap = judge(pair)[2]
        segments = [
            *(members for members in segments if members not in pair),
            tuple(sorted(pair[0] + pair[1])),
        ]


def merge(fit: "MixtureFit", k: int | None) -> "Segments":
    if k is not None and whole_number("k", k) > fit.k:
        raise InputError(f"k = {k} is more than the fit's {fit.k} clusters")
    table = fit._table
    path = tuple(merging_path(table.of_counted(fit.responsibilities), table.label_weights))
    merges = (
        len(list(itertools.takewhile(lambda step: step.overlap > OVERLAP, path[1:])))
        if k is None
        else fit.k - k
    )
    return Segments(fit, path[merges].members, path)


@dataclass(frozen=True, eq=False, repr=False)
class Segments(Summarised):
    """Sets of a fit's clusters, numbered by decreasing weight. Its members mean what the fit's do."""

    fit: "MixtureFit"
    members: tuple[Members, ...]
    """The clusters in each segment."""
    _path: tuple[Step, ...]

    @cached_property
    def _merge(self) -> np.ndarray:
        return np.column_stack([np.isin(np.arange(self.fit.k), own) for own in self.members]) * 1.0

    @property
    def k(self) -> int:
        return len(self.members)

    @property
    def weights(self) -> np.ndarray:
        return self.fit.weights @ self._merge

    @property
    def sizes(self) -> np.ndarray:
        return self.fit.sizes @ self._merge

    @property
    def responsibilities(self) -> np.ndarray:
        return self.fit.responsibilities @ self._merge

    @property
    def labels(self) -> np.ndarray:
        return self.responsibilities.argmax(axis=1)

    @property
    def entropy(self) -> np.ndarray:
        return np.maximum(_information(self.responsibilities).sum(axis=1), 0)

    @property
    def table(self) -> "pd.DataFrame":
        """For each number of segments: their members, the total entropy, and the last pair's overlap."""
        import pandas as pd

        return pd.DataFrame([{"k": len(step.members), **step._asdict()} for step in self._path])

    def to_frame(self) -> "pd.DataFrame":
        return report.label_frame(self.labels, self.responsibilities, self.entropy, self.fit._table.index)

    def predict_proba(self, new: Any, **context: Any) -> np.ndarray:
        return self.fit.predict_proba(new, **context) @ self._merge

    def predict(self, new: Any, **context: Any) -> np.ndarray:
        return self.predict_proba(new, **context).argmax(axis=1)

    def classification_table(self, normalize: str | None = "label") -> "pd.DataFrame":
        return report.classification_table(self.fit._table, self.responsibilities, normalize)

    def profile(
        self, external: Any = None, *, level: float = 0.95, replicates: int = 200, seed: Any = 0
    ) -> "pd.DataFrame":
        """A segment's means and shares are its clusters', averaged by their weights."""
        return self.fit._profile(self._merge, external, level, replicates, seed)

    def summary(self) -> str:
        rows = [
            [str(number), f"{size / self.fit.n:.3f}", f"{size:.1f}", " + ".join(map(str, members))]
            for number, (size, members) in enumerate(zip(self.sizes, self.members, strict=True))
        ]
        return f"{self.k} of the {self.fit.k} clusters of {self.fit.model} remain apart:\n" + text_table(
            ["segment", "share", "size", "clusters"], rows
        )
