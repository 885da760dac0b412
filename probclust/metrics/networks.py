"""Scores of a partition of a graph's nodes."""

from typing import Any

import numpy as np

from probclust.data.arguments import positive
from probclust.data.graphs import is_symmetric, read_graph
from probclust.errors import InputError
from probclust.metrics.labels import read_row_labels


def modularity(graph: Any, labels: Any, *, resolution: float = 1.0, directed: bool | None = None) -> float:
    """The share of the links' weight within clusters, less what the degrees alone would put there.

    The graph is in any form that `SBM` takes, and its weights need not be whole.
    """
    matrix, names, _ = read_graph(graph, directed, bipartite=False, weighted=None)
    if not matrix.nnz:
        raise InputError("the graph has no links, so no modularity")
    if isinstance(labels, dict):
        labels = [labels.get(node) for node in (range(matrix.shape[0]) if names is None else names)]
    codes, entries = read_row_labels(labels, matrix.shape[0], None, names).codes, matrix.tocoo()
    # An undirected self-loop has two ends at its node.
    weights = entries.data * (1 + (entries.row == entries.col) * (not directed and is_symmetric(matrix)))
    sources, targets, total = codes[entries.row], codes[entries.col], weights.sum()
    expected = np.bincount(sources, weights, len(codes)) @ np.bincount(targets, weights, len(codes)) / total
    return float((weights[sources == targets].sum() - positive("resolution", resolution) * expected) / total)
