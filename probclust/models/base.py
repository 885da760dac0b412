"""The structure protocol: a `Model` is bound to data as a `Structure`, which is all that an engine sees."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probclust import runtime
from probclust.data.blocks import Block, Blocks, padded, round_up
from probclust.data.context import read_table
from probclust.data.layout import Layout, numeric_columns
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Method, Need, Params, Result, Statistics, Sums, mix
from probclust.memory import require_memory

Total = Callable[[Callable[[Block], Sums]], Sums]
"""Sums a function of a block over the rows that the schedule gave to this call."""

_BLOCK_BYTES = 2**19  # half of a typical second-level cache
_ACCELERATOR_BLOCK_BYTES = 2**28  # enough that launching a kernel costs little beside running it
_LEAST_ROW_BYTES = 768  # along the rows of a block, or matrix products lose their speed
_SMALL_CELLS = 2**14
_NEEDS_WHOLE_ROWS = "this model needs each row whole or wholly missing"


class LabelRule(Protocol):
    def __call__(
        self, log_joint: Float[Array, "slots rows"], block_number: Any
    ) -> tuple[Float[Array, "slots rows"], Float[Array, " rows"]]:
        """Responsibilities, and each row's share of the objective."""


class Structure(ABC):
    """A model bound to data. A pytree: `k` is an argument of compiled programs, and only `slots` is fixed.

    One iteration is `maximise`, then `sweep` over every shard of rows, then `summarise` of the added sums.
    Labels that depend on each other travel from one iteration to the next inside the statistics.
    """

    k: Any
    slots: int

    always_hard: ClassVar[bool] = False
    """Whether every row belongs to one cluster under any label rule."""
    differentiable: ClassVar[bool] = False
    """Whether it has gradients in place of closed-form parameter steps."""

    @property
    def active(self) -> Any:
        return np.arange(self.slots) < self.k

    @property
    @abstractmethod
    def runs_in_numpy(self) -> bool:
        """Whether `log_joint` takes NumPy arrays."""

    @abstractmethod
    def width(self) -> int:
        """How many numbers a pass holds for each row."""

    @abstractmethod
    def row_cost(self) -> float:
        """Roughly how many multiplications a pass spends on each row."""

    @abstractmethod
    def rows_needed(self) -> int:
        """How many rows give one cluster a stable estimate."""

    @property
    def monotone(self) -> bool:
        """Whether a parameter step is sure to raise the objective."""
        return True

    @property
    def rugged(self) -> bool:
        """Whether there are many maxima on the boundary, approached too slowly to be ranked early."""
        return False

    def reading(self, table: Table) -> "Structure":
        """The same structure, able to pass over this table, or a refusal."""
        table.refuse_gaps(_NEEDS_WHOLE_ROWS)
        return self

    def narrowed(self) -> "Structure":
        """With few idle slots, if their number is all that would change."""
        return self

    def for_labelling(self) -> "Structure":
        """The structure by which new rows are given to clusters."""
        return self

    def loosened(self, statistics: Statistics) -> Statistics:
        """Statistics moved off any boundary at which a run on other rows would stick."""
        return statistics

    def row_order(self, table: Table) -> np.ndarray | None:
        """A key by which to sort the rows, if that makes a pass cheaper."""
        return None

    def blocks(self, table: Table) -> Blocks:
        room = _BLOCK_BYTES if runtime.on_cpu() else _ACCELERATOR_BLOCK_BYTES
        size = max(room // self.width(), _LEAST_ROW_BYTES) // table.buffer.dtype.itemsize
        if table.sparse and not self.differentiable:  # each block's sums have every column
            size = max(size, 2 * table.n_columns * table.n_rows // (table.values.size + 1))
        blocks = table.blocks(size)
        if blocks.count == 1 or (key := self.row_order(table)) is None:
            return blocks
        order = np.argsort(key, kind="stable").astype(np.int32)
        whole = order[: table.n_rows // blocks.size * blocks.size].reshape(-1, blocks.size)
        np.random.default_rng(0).shuffle(whole)  # so that every shard gets its share of the dear blocks
        return replace(
            blocks,
            order=jax.device_put(padded(np.append(order, np.arange(table.n_rows, table.capacity)), np.int32)),
        )

    @abstractmethod
    def blank(self) -> tuple[Params, Statistics]:
        """Valid parameters and statistics that say nothing, as NumPy arrays."""

    @abstractmethod
    def sweep(self, params: Params, rule: LabelRule, total: Total, dtype: Any) -> Sums:
        """The label step over some rows, whose values have type `dtype`."""

    @abstractmethod
    def summarise(self, params: Params, sums: Sums) -> tuple[Any, Statistics]:
        """The objective in nats, and the statistics, whose `shares` give each cluster's part of the data."""

    def maximise(self, statistics: Statistics, previous: Params, blocks: Blocks) -> tuple[Params, Any]:
        """The point estimate, and its log prior."""
        raise NotImplementedError

    def expect(self, statistics: Statistics, previous: Params, blocks: Blocks) -> tuple[Params, Any]:
        """Parameters that give the posterior's expected log joint, and minus its KL from the prior."""
        raise NotImplementedError

    def draw(self, key: Array, statistics: Statistics, previous: Params) -> Params:
        """A draw from the posterior given the statistics."""
        raise NotImplementedError

    def blend(self, old: Statistics, new: Statistics, rate: Any) -> Statistics:
        """Statistics of a data set of which the part `rate` is like the new rows."""
        shares = old.shares + rate * (new.shares - old.shares)
        return mix(old, new, jnp.where(shares > 0, rate * new.shares / shares, 0))._replace(shares=shares)

    @abstractmethod
    def log_joint(self, params: Params, block: Block) -> Float[Array, "slots rows"]:
        """Log weight plus log-likelihood, in float64."""

    def with_log_joint(self, params: Params, run: Callable[[Callable[[Block], Array]], Result]) -> Result:
        """Call `run` with `log_joint` in its fastest accurate form. For compiled code."""
        return run(partial(self.log_joint, params))

    @property
    def roles(self) -> np.ndarray:
        """A number for each cluster. Only clusters with the same one can trade places."""
        return np.zeros(self.k, int)

    @property
    def noise(self) -> np.ndarray:
        """Which clusters have no parameters, and so no place for a start to put them."""
        return np.zeros(self.k, bool)

    @property
    def densities(self) -> list[Any]:
        """The `Density` of each family that is given by `prior` and `likelihood`."""
        return []

    def roughly(self) -> "Structure":
        """The same structure, allowed to pass over float32 data in float32."""
        return self

    def flaw(self, params: Params, statistics: Statistics, table: Table) -> str:
        """Why a converged run is a spurious maximum, or ""."""
        return ""

    @abstractmethod
    def describe(self, draws: Params) -> Mapping[str, np.ndarray]:
        """`weights` and the clusters' parameters by name, in the data's units, as draws x k x ...."""

    def positions(self, params: Params) -> Float[np.ndarray, "k size"]:
        """Numbers that tell the clusters apart."""
        return np.reshape(jax.tree.leaves(params)[0][: self.k], (self.k, -1))

    def in_use(self, per_cluster: Any) -> Any:
        """Parameters or statistics without the idle slots."""
        return jax.tree.map(lambda leaf: leaf[: self.k], per_cluster)


class Prepared(NamedTuple):
    model: "Model"
    """A private copy, in which the data has decided whatever was left open."""
    table: Table
    """With only the columns and covariates that it uses."""
    layout: Layout


class Model(ABC):
    """What `pc.fit` fits."""

    @property
    def most_clusters(self) -> int:
        """k, or its upper limit where it is inferred."""
        return self.k  # type: ignore[attr-defined]

    @property
    def takes_sparse(self) -> bool:
        return False

    @property
    def reading(self) -> Any:
        """Models for which this is equal `read` the same table."""
        return None

    def read(self, data: Any, held_out: Any = None, **per_row: Any) -> Table:
        """The data of `pc.fit`, with its other arguments."""
        if held_out is not None:
            raise InputError(f"{self} does not use held_out, which is for the pairs of a graph")
        if per_row.pop("mask", None) is not None:
            raise InputError(f"{self} does not use mask, which is for an image")
        return read_table(data, **per_row)

    def require_room(self, table: Table) -> None:
        """Refuse a k whose parameters and one block of rows could not be held, before any work is done."""
        k = self.most_clusters
        advice = (
            f"k = {k} is more than the number of distinct rows" if k > table.n_rows else "use a smaller k"
        )
        require_memory(8 * k * (4 * table.n_columns + 128), str(self), advice)

    def prepare(self, table: Table) -> Prepared:
        """Choose the columns, and refuse whatever would be ignored."""
        self.refuse_context(table)
        used, layout = numeric_columns(table)
        used.refuse_gaps(_NEEDS_WHOLE_ROWS)
        return Prepared(self, used, layout)

    def refuse_context(self, table: Table) -> None:
        for name, given in (
            ("covariates", table.context.covariates),
            ("groups", table.context.groups),
            ("known_labels", table.context.known),
        ):
            if given is not None:
                raise InputError(f"{self} does not use {name}")

    def require_support(self, table: Table) -> None:
        """Refuse rows, beyond those that it was prepared on, that it could not have produced."""
        table.refuse_gaps(_NEEDS_WHOLE_ROWS)

    def start_methods(self, table: Table) -> tuple[Method, ...]:
        """Starts are shared between these. The first is a space."""
        return "scaled", "whitened"

    def population(self, table: Table, params: Mapping[str, np.ndarray]) -> Any:
        """The `Population` with these draws x k x ... parameters."""
        raise NotImplementedError

    @abstractmethod
    def bind(self, table: Table, need: Need, room: int) -> Structure:
        """Scale to the data with room for `room` clusters, or refuse with an `InputError`.

        Where it has no closed form for the need, a model gives a structure with gradients instead.
        """


def slots_for(k: int, table: Table) -> int:
    """Room for k clusters. On small data idle slots cost next to nothing, and compiling is all the cost."""
    if k <= 10 and table.capacity * table.n_columns <= _SMALL_CELLS:
        return 10
    return round_up(k, 4)
