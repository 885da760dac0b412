"""A fitted model, known by nothing but its reported parameters and its table's description."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from probclust.data.design import Design, term_labels
from probclust.data.table import Table
from probclust.families.base import read_clusters
from probclust.families.clusters import Clusters, draw_levels, loose_terms
from probclust.families.unlike import UnlikeClusters
from probclust.models.base import Structure
from probclust.models.independent import MixtureParams, MixtureStructure
from probclust.models.membership import Membership, log_softmax
from probclust.models.weights import Dirichlet


@dataclass(frozen=True, eq=False)
class Population:
    table: Table
    params: Mapping[str, np.ndarray]
    """Draws x k x ..., with `weights`. Methods that make rows use the first draw."""
    family: Any = None
    """Or one for each cluster."""
    membership: Sequence[Hashable] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self.params.values())).shape[:2]

    @property
    def _flat(self) -> dict[str, np.ndarray]:
        others = ("weights", "membership") if self.membership else ("weights",)
        return {
            name: values.reshape(self.shape[0] * self.shape[1], *values.shape[2:])
            for name, values in self.params.items()
            if name not in others
        }

    @cached_property
    def clusters(self) -> Clusters:
        """Those of every draw, one draw after another."""
        if isinstance(self.family, tuple):
            return UnlikeClusters(self.family, self.table, self._flat, self.shape[0] * self.shape[1])
        return read_clusters(self.family, self.table, self._flat)

    def elements(self, name: str) -> list[str]:
        if name == "membership" and self.membership:
            return term_labels(self.table.covariate_layout, self.membership)
        return [""] if name == "weights" else self.clusters.elements(name)

    def _by_draw(self, flat: Any) -> Any:
        return jax.tree.map(lambda leaf: np.reshape(leaf, (*self.shape, *leaf.shape[1:])), flat)

    def restored(self) -> tuple[Structure, Any]:
        """A structure that scores rows, and its parameters for each draw."""
        draws, k = self.shape
        components, own = self.clusters.restored(draws * k)
        named: Any = self.params
        with np.errstate(divide="ignore"):
            params, membership = MixtureParams(np.log(named["weights"]), self._by_draw(own)), None
        if self.membership:
            membership = Membership(self._design, None, None)
            params = params._replace(
                log_weights=named["membership"][..., 0], slopes=named["membership"][..., 1:]
            )
        one = np.float64(1)
        return MixtureStructure(
            components, Dirichlet(one), np.int32(k), one, one, k, np.zeros(k, int), membership
        ), params

    def first_restored(self) -> tuple[Structure, Any]:
        """Likewise, with the parameters of the first draw alone."""
        structure, params = self.restored()
        return structure, jax.tree.map(lambda leaf: leaf[0], params)

    @property
    def _design(self) -> Design:
        return Design.raw(self.table.covariate_layout, self.membership)

    def chances(self, n: int, covariates: Any) -> np.ndarray:
        """Rows x k: the probability of each cluster before a row's values are seen."""
        if not self.membership:
            return np.broadcast_to(self.params["weights"][0], (n, self.shape[1]))
        return np.exp(
            log_softmax(self.params["membership"][0] @ self._design.matrix(covariates, covariates), 0)
        ).T

    def undetermined(self, table: Table, shares: np.ndarray) -> dict[str, np.ndarray]:
        """Masks of the parameters that a table says nothing about, given its rows x k responsibilities."""
        masks = self.clusters.undetermined(table, shares * table.weights[:, None])
        if self.membership:
            chances = self.chances(table.n_rows, table.covariates).T
            loose = loose_terms(
                Design.of(table, self.membership), table, chances * (1 - chances) * table.label_weights
            )
            masks["membership"] = (loose | loose[0]) & (np.arange(len(loose)) > 0)[:, None]
        return {name: mask for name, mask in masks.items() if mask.any()}

    def simulate(self, n: int, covariates: Any, rng: np.random.Generator) -> np.ndarray:
        if not n:
            return np.empty((0, self.table.n_columns))
        return self.clusters.simulate(draw_levels(self.chances(n, covariates), rng), covariates, rng)

    def labels_for(self, table: Table, rng: np.random.Generator) -> np.ndarray:
        """New labels for a table's rows, with their covariates, groups and known labels."""
        labels = draw_levels(self.chances(table.n_rows, table.covariates), rng)
        if table.context.groups is not None:
            labels = labels[table.group_firsts][table.context.groups[: table.n_rows]]
        if table.context.known is not None:
            known = table.context.known[: table.n_rows]
            labels = np.where(known >= 0, known, labels)
        return labels

    def replicate(self, table: Table, rng: np.random.Generator) -> np.ndarray:
        """New values for them, with the same gaps."""
        values = self.clusters.simulate(self.labels_for(table, rng), table.covariates, rng, table.values)
        return np.where(np.isnan(table.values), np.nan, values) if table.gaps else values
