"""Fits topics to counted words, and chooses how many if there is a choice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa

import probclust as pc
from probclust.cli.search import cluster_counts
from probclust.cli.table import Table
from probclust.cli.words import Counts
from probclust.errors import InputError
from probclust.results.blend_fit import BlendFit
from probclust.selection.comparison import Comparison

FOLDS = 5


@dataclass(frozen=True)
class Topics:
    counts: Counts
    fit: BlendFit  # of the documents that have words
    comparison: Comparison | None
    top: pd.DataFrame  # from `BlendFit.top`
    notes: tuple[str, ...]

    @property
    def proportions(self) -> pd.DataFrame:
        """A row for every document. One without words is blank, as the prior's label would be a guess."""
        filled = self.counts.filled
        frame = self.fit.to_frame().astype({"label": "Int64"}).set_axis(np.flatnonzero(filled))
        return frame.reindex(range(len(filled)))

    def word_rows(self, separator: str | None) -> tuple[Table, pd.DataFrame]:
        """The top words and their probabilities, as a `RowsFile` takes them."""
        top = self.top
        cells = pa.table({"topic": top["cluster"], "rank": top["rank"], "word": top["name"].tolist()})
        return Table(cells, np.arange(1, len(top) + 1), separator), pd.DataFrame(
            {"probability": top["value"]}
        )


def find_topics(counts: Counts, spans: Sequence[range], n_top: int, seed: int) -> Topics:
    n = counts.n_documents
    if n < 2:
        raise InputError("only one document has words to count, and topics need several")
    tried = cluster_counts(spans, n, "topics", "documents with words")
    notes = [f"A k above {n:,}, the number of documents with words, was not tried."]
    notes *= any(span[-1] > n for span in spans)
    matrix = counts.matrix[np.flatnonzero(counts.filled)]
    comparison = pc.select(pc.LDA, matrix, k=tried, by="cv", folds=FOLDS, seed=seed) if tried[1:] else None
    fit = cast(BlendFit, comparison.best if comparison else pc.fit(pc.LDA(tried[0]), matrix, seed=seed))
    if not fit.converged:
        notes.append("The fit did NOT converge. Try another --seed or a smaller --k.")
    top = fit.top(min(n_top, len(counts.words)), names=counts.words)
    return Topics(counts, fit, comparison, top, tuple(notes))
