"""`SBM` and `MMSB`."""

from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any

import numpy as np

from probclust.data.arguments import positive, whole_number
from probclust.data.blocks import round_up
from probclust.data.context import number_classes
from probclust.data.graphs import is_symmetric, read_network
from probclust.data.layout import Layout
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.auto import Auto
from probclust.families.base import Family, check_family
from probclust.memory import require_memory
from probclust.models.base import Prepared
from probclust.models.coupled import MOST_CELLS, CoupledModel
from probclust.models.network.attributes import Attributes
from probclust.models.network.blocks import Blocks
from probclust.models.network.labelled import Labelled
from probclust.models.network.links import Network
from probclust.models.network.mixed import Mixed

_SMALL_LINKS = 2**12
_MOST_BLOCKS = 1000


class BlockModel(CoupledModel):
    k: Any
    directed: bool | None
    bipartite: bool | None
    weighted: bool
    degree_corrected: bool

    def _check(self) -> None:
        if isinstance(self.k, tuple | list) and len(self.k) == 2:
            object.__setattr__(self, "k", tuple(whole_number("k", one) for one in self.k))
        else:
            object.__setattr__(self, "k", whole_number("k", self.k))
        for name in ("degree_corrected", "directed", "bipartite", "weighted"):
            value = getattr(self, name)
            if not isinstance(value, bool | np.bool_) and (
                value is not None or name in ("degree_corrected", "weighted")
            ):
                raise InputError(f"{name} must be True or False, not {value!r}")

    def __repr__(self) -> str:
        given = (one.name for one in fields(self)[1:] if getattr(self, one.name) != one.default)  # type: ignore[arg-type]
        return (
            f"{type(self).__name__}({self.k}{''.join(f', {name}={getattr(self, name)!r}' for name in given)})"
        )

    @property
    def ks(self) -> tuple[int, ...]:
        """For a model that has been settled: the number of blocks on each side."""
        return self.k if isinstance(self.k, tuple) else (self.k,) * (1 + bool(self.bipartite))

    @property
    def most_clusters(self) -> int:
        return self.ks[0]

    @property
    def takes_sparse(self) -> bool:
        return True

    @property
    def reading(self) -> Any:
        return self.directed, isinstance(self.k, tuple) or self.bipartite, self.weighted

    def read(self, data: Any, held_out: Any = None, **given: Any) -> Table:
        for name in ("frequencies", "sampling_weights", "groups", "mask"):
            if given.pop(name, None) is not None:
                raise InputError(f"{self} does not use {name}")
        return read_network(
            data,
            held_out=held_out,
            **given,
            **dict(zip(("directed", "bipartite", "weighted"), self.reading, strict=True)),
        )

    def require_room(self, table: Table) -> None:
        k = sum(self.ks)
        require_memory(8 * k * (k + table.n_rows), str(self), f"the limit is {_MOST_BLOCKS} blocks")

    def prepare(self, table: Table) -> Prepared:
        bipartite = bool(self.reading[1]) or table.n_rows != table.n_columns
        directed = not bipartite and (
            not is_symmetric(table.values) if self.directed is None else self.directed
        )
        settled: Any = replace(self, directed=directed, bipartite=bipartite)  # type: ignore[type-var]
        for k, count in zip(settled.ks, (table.n_rows, table.n_columns), strict=False):
            if k > min(count, _MOST_BLOCKS):
                raise InputError(
                    f"k = {k} is more than the number of nodes, {count}, or the limit of {_MOST_BLOCKS}"
                )
        if table.context.known is not None:
            table = number_classes(table, self.most_clusters)
        return Prepared(settled, table, Layout.whole(table))

    def network(self, table: Table) -> Network:
        kind = bool(self.directed), bool(self.bipartite)
        return table.remember(("network", kind), lambda: Network.of(table, *kind))

    def _bound(self, table: Table, room: int) -> tuple[Any, ...]:
        network, k = self.network(table), sum(self.ks)
        if not (n_links := len(network.weights)):
            raise InputError("the graph has no links between different nodes")
        if (cells := k * (2 * n_links + network.n_nodes)) > 4 * MOST_CELLS:
            raise InputError(
                f"{self} would need {cells:,} numbers on this graph, and the limit is {4 * MOST_CELLS:,}"
            )
        slots = round_up(max(k, room) if n_links < _SMALL_LINKS else k, 4)
        blocks = Blocks.of(network, self.ks, slots, table.remarks.known, bool(self.degree_corrected))
        return table, network, blocks, self.ks, bool(self.degree_corrected)


@dataclass(frozen=True, repr=False)
class SBM(BlockModel):
    """A stochastic block model: each node is in one of `k` blocks, which set the chances of its links.

    The graph is an adjacency matrix, a NetworkX graph, or a frame of edges. A rectangular matrix is
    bipartite, and then `k` may be a pair: for the rows and for the columns.

    Args:
        degree_corrected: whether nodes of one block may differ in their degrees.
        directed: by default, if the matrix is not symmetric.
        bipartite: True for a square matrix, an edge list or a NetworkX graph that is.
        weighted: whether weights count the links of a pair. If not, any weight above 0 is one link.
        attributes: the family of the nodes' `covariates`. By default `Auto()`.
    """

    k: Any = field()
    degree_corrected: bool = True
    directed: bool | None = None
    _: KW_ONLY
    bipartite: bool | None = None
    weighted: bool = True
    attributes: Family | None = None

    def __post_init__(self) -> None:
        self._check()
        if self.attributes is not None:
            check_family(self.attributes)

    def prepare(self, table: Table) -> Prepared:
        if self.attributes is not None and table.covariate_layout is None:
            raise InputError(f"{self} needs the nodes' attributes: pass covariates=")
        return super().prepare(table)

    def couple(self, table: Table, room: int) -> Labelled:
        bound = self._bound(table, room)
        if table.covariate_layout is None:
            return Labelled(*bound)
        return Labelled(
            *bound, attributes=Attributes.of(table, self.attributes or Auto(), self.most_clusters)
        )  # type: ignore[misc]


@dataclass(frozen=True, repr=False)
class MMSB(BlockModel):
    """A mixed membership block model: each node is a blend of `k` blocks, and each end of a link is in one.

    It corrects for degree. The other arguments are those of `SBM`.

    Args:
        alpha: the symmetric Dirichlet prior on each node's proportions. By default it is learnt.
    """

    k: Any = field()
    alpha: float | None = None
    directed: bool | None = None
    _: KW_ONLY
    bipartite: bool | None = None
    weighted: bool = True

    degree_corrected = True

    def __post_init__(self) -> None:
        self._check()
        if self.alpha is not None:
            positive("alpha", self.alpha)

    def prepare(self, table: Table) -> Prepared:
        for name, given in (("covariates", table.covariate_layout), ("held_out", table.remarks.held_out)):
            if given is not None:
                raise InputError(f"{self} does not use {name}: SBM does")
        return super().prepare(table)

    def couple(self, table: Table, room: int) -> Mixed:
        return Mixed(*self._bound(table, room), alpha=self.alpha)  # type: ignore[misc]
