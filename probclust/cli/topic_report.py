"""What `probclust topics` prints, for people and as JSON."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from probclust.cli.documents import Documents
from probclust.cli.folder import describe_left_out
from probclust.cli.report import json_text
from probclust.cli.table import counted
from probclust.cli.topic_search import FOLDS, Topics
from probclust.cli.writing import RowsFile
from probclust.results.summary import text_table

COMPARED = ["k", "cv", "delta", "se"]


@dataclass(frozen=True)
class TopicReport:
    path: Path
    documents: Documents
    topics: Topics
    seed: int
    out: RowsFile | None
    words_out: RowsFile | None

    @property
    def notes(self) -> list[str]:
        documents, topics, empty = self.documents, self.topics, ~self.topics.counts.filled
        notes = [*documents.table.notes, *describe_left_out(documents.left_out), *topics.counts.notes]
        if empty.any():
            notes.append(
                f"No counted words, and so no topics, in {counted(empty.sum(), 'document')}: "
                f"{documents.describe(empty)}"
            )
        return [*notes, *topics.notes, *(topics.comparison.notes if topics.comparison else ())]

    def _each_topic(self) -> list[dict[str, Any]]:
        fit = self.topics.fit
        sizes, coherence = np.bincount(fit.labels, minlength=fit.k), fit.coherence()
        return [
            {
                "topic": topic,
                "share": fit.weights[topic],
                "documents": sizes[topic],
                "coherence": coherence[topic],
                "words": top["name"].tolist(),
                "probabilities": top["value"].tolist(),
            }
            for topic, top in self.topics.top.groupby("cluster")
        ]

    def _topic_lines(self) -> list[str]:
        each, formats = (
            self._each_topic(),
            {"topic": "", "share": ".3f", "documents": ",", "coherence": ".2f"},
        )
        cells = [[format(one[name], style) for name, style in formats.items()] for one in each]
        words = ["top words", *(" ".join(one["words"]) for one in each)]
        numbers = text_table(list(formats), cells).splitlines()
        return [f"{left}  {right}" for left, right in zip(numbers, words, strict=True)]

    def _comparison_lines(self) -> list[str]:
        if not (comparison := self.topics.comparison):
            return []
        ranked = comparison.table[COMPARED].dropna(subset="cv").itertuples(index=False)
        cells = [[str(k), *(f"{score:.2f}" for score in scores)] for k, *scores in ranked]
        title = f"Chose k = {self.topics.fit.k} by the log-likelihood of held-out documents ({FOLDS} folds):"
        return [title, text_table(COMPARED, cells), ""]

    def as_text(self) -> str:
        documents, counts = counted(len(self.documents.texts), "document"), self.topics.counts
        column = f"column {self.documents.column!r} of " * bool(self.documents.column)
        lines = [
            # `folder.EARLIER_REPORT` knows a saved report by these two lines.
            f"Read {documents} from {column}{self.path}.",
            f"Counted {counted(counts.matrix.sum(), 'word')} ({len(counts.words):,} different).",
            *self.notes,
            "",
            *self._comparison_lines(),
            *self._topic_lines(),
            "",
            f"Wrote {documents} to {self.out.path}, adding {', '.join(self.out.added)}."
            if self.out
            else "For each document's proportions, pass --out or --json.",
        ]
        if self.words_out:
            lines.append(f"Wrote the top words to {self.words_out.path}.")
        return "\n".join(lines)

    def as_json(self) -> str:
        topics, documents = self.topics, self.documents
        fit, counts, frame = topics.fit, topics.counts, topics.proportions
        shares = frame.filter(like="p_").to_numpy()
        return json_text(
            {
                "path": str(self.path),
                "column": documents.column,
                "documents": documents.places,
                "empty": documents.places[~counts.filled],
                "left_out": documents.left_out,
                "notes": self.notes,
                "words": len(counts.words),
                "tokens": counts.matrix.sum(),
                "seed": self.seed,
                "k": fit.k,
                "converged": fit.converged,
                "alpha": fit.alpha,
                "eta": fit.eta,
                "table": topics.comparison and topics.comparison.table[COMPARED].to_dict("records"),
                "topics": self._each_topic(),
                "labels": frame["label"].tolist(),
                "proportions": [own if has else None for own, has in zip(shares, counts.filled, strict=True)],
                "out": self.out and {"file": str(self.out.path), "added": self.out.added},
                "topics_out": self.words_out and str(self.words_out.path),
            }
        )
