"""The nodes' attributes, which each block gives a family's parameters."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probclust.data.reading import copy_source
from probclust.data.sources import open_source
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.geometry.spaces import embed
from probclust.geometry.spectral import partition
from probclust.runtime import compiled, pytree, static


def read_attributes(table: Table, family: Any) -> tuple[Table, Any, Any]:
    """Their table, its layout, and the family settled on it. Nodes without attributes do not count in it."""
    source = open_source(table.covariate_layout.write(table.remarks.covariates, whole=True))
    try:
        used, layout = family.choose_columns(copy_source(source))
        settled = family.settled_on(used)
        settled.require_support(used)
    except InputError as error:
        raise InputError(f"in covariates, {error}") from None
    return used, layout, settled


@pytree
class OfNodes:
    """An emission for some of the nodes, in the first k blocks."""

    inner: Any
    nodes: Any
    k: int = static()

    def _placed(self, scores: Array, like: Array) -> Array:
        return jnp.zeros(like.shape).at[self.nodes, : self.k].set(scores)

    def update(self, rule: str, shares: Array, own: Any) -> tuple[Any, Array, Array]:
        own, scores, term = self.inner.update(rule, shares[self.nodes, : self.k], own, None, False)
        return own, self._placed(scores, shares), term

    def draw(
        self, key: Array, shares: Array, own: Any, variational: bool
    ) -> tuple[Any, Array, dict[str, Any]]:
        own, scores, named = self.inner.draw(key, shares[self.nodes, : self.k], own, variational)
        return own, self._placed(scores, shares), named


@compiled()
def _update(emission: OfNodes, shares: Array, own: Any) -> Any:
    return emission.update("omit", shares, own)[0]


@compiled()
def _scores(emission: OfNodes, own: Any) -> Array:
    return emission.inner.at(own.mean, None, own)[0]


@dataclass(frozen=True, eq=False)
class Attributes:
    table: Table
    emission: OfNodes

    @staticmethod
    def of(table: Table, family: Any, k: int) -> "Attributes":
        from probclust.models.densities import Densities  # it loads NumPyro

        used, _, settled = read_attributes(table, family)
        return Attributes(
            used,
            OfNodes(
                Densities.of(settled, used, k, whole_rows=True), used.of_counted(np.arange(table.n_rows)), k
            ),
        )

    def partition(self, k: int, rng: np.random.Generator) -> np.ndarray:
        labels = rng.integers(k, size=self.table.n_input_rows)
        labels[self.emission.nodes] = partition(embed(self.table, "scaled"), k, rng, 2)
        return labels

    def evidence(self, own: Any, labels: np.ndarray) -> float:
        """Their log probability given the labels, by Schwarz's approximation."""
        emission = self.emission
        scores = np.asarray(_scores(emission, own))[np.arange(self.table.n_rows), labels[emission.nodes]]
        return float(scores.sum() - emission.k * emission.inner.density.size * np.log(self.table.n_rows) / 2)

    def first(self, shares: np.ndarray) -> Any:
        own, updates = self.emission.inner.first(
            self.table, shares[self.emission.nodes, : self.emission.k], None
        )
        for _ in range(updates + 1):
            own = _update(self.emission, shares, own)
        return own
