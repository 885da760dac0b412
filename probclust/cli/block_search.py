"""Fits block models to edges, ranks them, and lists the nodes with their blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa

import probclust as pc
from probclust.cli.edges import ENDS, Edges
from probclust.cli.search import cluster_counts
from probclust.cli.table import Table
from probclust.errors import InputError
from probclust.results.network_fit import NetworkFit
from probclust.selection.comparison import Comparison

ASSUMED = {
    "directed": "Read as directed, as some pairs differ between their two directions (or pass --undirected).",
    "undirected": "Read as undirected, as no pair or every pair is listed both ways (or pass --directed).",
}


@dataclass(frozen=True)
class Blocks:
    comparison: Comparison
    fit: NetworkFit
    nodes: Table  # a row for each, as --out starts it
    results: pd.DataFrame  # in the same order
    notes: tuple[str, ...]


def find_blocks(
    edges: Edges, kind: str | None, spans: Sequence[range], corrections: list[bool], by: str, seed: int
) -> Blocks:
    """With `kind` None, the edges decide whether the graph is directed."""
    frame, bipartite = edges.frame, kind == "bipartite"
    if not ((bipartite | (frame["source"] != frame["target"])) & (frame.get("weight", 1) > 0)).any():
        raise InputError("no edge joins two different nodes with a weight above 0")
    ends = frame[ENDS].to_numpy()
    sides = [pd.unique(names) for names in (ends.T if bipartite else [ends.ravel()])]
    tried = cluster_counts(spans, min(map(len, sides)), "blocks", "nodes" + " on a side" * bipartite)
    directed = None if kind is None or bipartite else kind == "directed"
    model = partial(pc.SBM, directed=directed, bipartite=bipartite, weighted=edges.weighted)
    comparison = pc.select(model, frame, k=tried, degree_corrected=corrections, by=by, seed=seed)

    fit = cast(NetworkFit, comparison.best)
    frames = [fit.to_frame(), fit.column_frame()] if bipartite else [fit.to_frame()]
    results = pd.concat([own.loc[names] for own, names in zip(frames, sides, strict=True)], ignore_index=True)
    cells = {"node": pa.array(np.concatenate(sides), pa.string()).cast(edges.name_type)}
    if bipartite:
        cells["side"] = pa.array(np.repeat(edges.used[:2], list(map(len, sides))))
    nodes = Table(pa.table(cells), np.arange(1, len(results) + 1), edges.table.separator)
    return Blocks(comparison, fit, nodes, results, () if kind else (ASSUMED[fit.kind],))
