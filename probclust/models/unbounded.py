"""Models whose number of clusters is inferred."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from probclust.data.arguments import positive, whole_number
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Family, Method, Need, check_family
from probclust.memory import require_memory
from probclust.models.base import Model, Prepared
from probclust.models.independent import MixtureStructure
from probclust.models.kmeans import CentreModel, Centres, KMeans
from probclust.models.mixture import Mixture
from probclust.models.population import Population
from probclust.models.weights import StickBreaking


@dataclass(frozen=True)
class DirichletProcess(Model):
    """A mixture with a Dirichlet process prior on the partition, cut off at `max_k` clusters."""

    family: Family
    max_k: int = 20
    concentration: float = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        check_family(self.family)
        whole_number("max_k", self.max_k, least=2)
        positive("concentration", self.concentration)

    @property
    def most_clusters(self) -> int:
        return self.max_k

    @property
    def takes_sparse(self) -> bool:
        return Mixture(self.family, 1).takes_sparse

    def require_room(self, table: Table) -> None:
        # Each draw is aligned by 8 rows for each cluster. Unlike k, max_k may be above the number of rows.
        cells = self.max_k * (32 * self.max_k + 4 * table.n_columns)
        require_memory(8 * cells, f"max_k = {self.max_k:,}", "use a smaller one")

    def prepare(self, table: Table) -> Prepared:
        if table.context.known is not None:
            raise InputError(f"{self} does not use known_labels: use a Mixture with clusters to spare")
        prepared = Mixture(self.family, 1).prepare(table)
        return prepared._replace(model=replace(self, family=prepared.model.family))  # type: ignore[attr-defined]

    def start_methods(self, table: Table) -> tuple[Method, ...]:
        return self.family.start_methods(table)

    def population(self, table: Table, params: Mapping[str, np.ndarray]) -> Population:
        return Population(table, params, self.family)

    def bind(self, table: Table, need: Need, room: int) -> MixtureStructure:
        if need != "posterior":
            raise InputError(f"{self} has no fixed set of parameters: its engines are Gibbs and VI")
        structure = self.finite(table, self.max_k, self.max_k)
        return replace(structure, weight_prior=StickBreaking(np.float64(self.concentration)))

    def finite(self, table: Table, k: int, room: int) -> MixtureStructure:
        """The mixture of k clusters with this model's prior on each, and a flat one on the weights.

        A default prior is the same for every k, or their evidence could not be compared.
        """
        return Mixture(self.family, k).bind(table, "posterior", room, most=self.max_k)


@dataclass(frozen=True)
class DPMeans(CentreModel):
    """k-means that opens a cluster for any row whose squared distance to every centre exceeds `penalty`.

    It is the small-variance limit of a Dirichlet process mixture (Kulis and Jordan 2012). Two clusters
    that one centre can serve are merged, so that k does not depend on the order in which they were opened.
    """

    penalty: float

    def __post_init__(self) -> None:
        positive("penalty", self.penalty)

    @property
    def most_clusters(self) -> int:
        return 1000

    def require_room(self, table: Table) -> None:
        """It opens clusters one at a time."""

    def bind(self, table: Table, need: Need, room: int) -> Centres:
        """The structure for `room` clusters."""
        if need != "likelihood":
            raise InputError(f"{self} has no likelihood, so no posterior: its engine is EM, without map")
        return KMeans(room).bind(table, need, room)
