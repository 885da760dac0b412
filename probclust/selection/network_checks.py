"""Replicates and default statistics for checks of block models."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from probclust.data.graphs import without_loops
from probclust.data.sparse_table import pad_matrix
from probclust.data.table import Table
from probclust.models.coupled import BETWEEN
from probclust.results.network_fit import NetworkFit
from probclust.selection.discrepancies import Statistic
from probclust.selection.replicates import random_stream


@dataclass(frozen=True, eq=False)
class View:
    table: Table
    bipartite: bool

    @cached_property
    def links(self) -> Any:
        """Without weights."""
        return (self.table.values > 0).astype(np.float64)

    @cached_property
    def neighbours(self) -> Any:
        """Without directions either."""
        from scipy.sparse import block_array

        links = self.links
        return (
            block_array([[None, links], [links.T, None]], format="csr")
            if self.bipartite
            else links.maximum(links.T)
        )

    @cached_property
    def degrees(self) -> np.ndarray:
        return self.neighbours.sum(axis=1)


def _triangles(view: View) -> float:
    """Each link points to its end of higher degree, so that a hub's pairs of neighbours are never listed."""
    from scipy.sparse import triu

    order = np.argsort(view.degrees, kind="stable")
    upward = triu(view.neighbours[order][:, order], 1, "csr")
    return (upward @ upward).multiply(upward).sum()


def _components(view: View) -> int:
    from scipy.sparse.csgraph import connected_components

    return connected_components(view.neighbours, directed=False, return_labels=False)


def default_statistics(fit: NetworkFit) -> dict[str, Statistic]:
    ending = " than the model gives"

    def both(measure: Any, sentence: str, high: str, low: str) -> Statistic:
        return Statistic(measure, sentence.format(high) + ending, sentence.format(low) + ending)

    chosen = {
        "degree_sd": both(lambda view: view.degrees.std(), "degrees vary {}", "more", "less"),
        "largest_degree": both(
            lambda view: view.degrees.max(), "the largest degree is {}", "higher", "lower"
        ),
        "components": both(_components, "the graph has {} components", "more", "fewer"),
    }
    if fit.kind != "bipartite":
        chosen["triangles"] = both(_triangles, "the graph has {} triangles", "more", "fewer")
    if fit.kind == "directed":
        mutual = both(
            lambda view: view.links.multiply(view.links.T).sum() / 2, "{} links are returned", "more", "fewer"
        )
        chosen["reciprocity"] = mutual
    return chosen


class Replicator:
    """Replicates keep the nodes. A posterior gives each one rates of its own; held-out pairs stay empty."""

    def __init__(self, fit: NetworkFit, replicates: int, plug_in: bool, seed: int):
        self.fit, self.seed, self.table = fit, seed, fit._data("a predictive check")
        self.affinities = fit.params[BETWEEN][None]
        if fit._solution.posterior is not None and BETWEEN in (draws := fit._posterior("draws")).named:
            kept = draws.named[BETWEEN][draws.trusted].reshape(-1, *self.affinities.shape[1:])
            self.affinities = kept[np.linspace(0, len(kept) - 1, replicates).astype(int)]
        self.kind = "parametric bootstrap" if fit._solution.posterior is None else "posterior predictive"
        self._data = self._view(self._seen(self.table.values))

    def _seen(self, matrix: Any) -> Table:
        from scipy.sparse import csr_array

        matrix = matrix if self.fit.kind == "bipartite" else without_loops(matrix)
        if (pairs := self.table.remarks.held_out) is not None:
            hidden = csr_array((np.ones(pairs.shape[1]), tuple(pairs)), matrix.shape)
            matrix = matrix - matrix.multiply(
                (hidden + hidden.T if self.fit.kind == "undirected" else hidden) > 0
            )
        return replace(self.table, buffer=pad_matrix(matrix.tocsr()))

    def _view(self, table: Table) -> View:
        return View(table, self.fit.kind == "bipartite")

    def replicate(self, number: int) -> Table:
        linker = replace(self.fit._linker, affinity=self.affinities[number % len(self.affinities)])
        return self._seen(linker.simulate(random_stream(self.seed, 0, number)))

    def views(self, number: int, whole: bool) -> tuple[View, View]:
        return self._data, self._view(self.replicate(number))
