"""The family protocol: a `Family` is bound to data as `Components`, which pass over blocks in a `Form`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from probclust.data.blocks import Block
from probclust.data.columns import Layout
from probclust.data.table import Table

Result = TypeVar("Result")
Params = Any
"""A pytree of arrays whose first axis is the component."""
Sums = Any
"""A pytree of arrays that add up over rows."""
Statistics = Any
"""All that the parameter step needs from a pass, as floats of order 1: EM extrapolates along them."""


def lost_in(exact: Array, dtype: Any) -> Array:
    """What rounding to `dtype` takes from `exact`. XLA would optimise a plain round trip away."""
    kind = np.finfo(dtype)
    return exact - lax.reduce_precision(exact, kind.nexp, kind.nmant)


class Form(ABC):
    """The two hot methods for one value of the parameters, sharing whatever `features` computes."""

    def features(self, block: Block) -> Any:
        return block.values

    @abstractmethod
    def log_likelihoods(self, features: Any) -> Float[Array, "slots rows"]: ...

    @abstractmethod
    def sums(self, features: Any, responsibilities: Float[Array, "slots rows"]) -> Sums:
        """`responsibilities` are already multiplied by the rows' frequencies."""

    def finish(self, sums: Sums) -> tuple[Sums, Any]:
        """Sums in the layout that all of a family's forms share, and a correction to the log-likelihood."""
        return sums, 0.0


class Components(ABC):
    """A family bound to data, for all clusters at once. A pytree, so that its numbers are not compiled in.

    Arrays have room for `slots` clusters, of which the `active` ones are in use: one program serves many k.
    """

    runs_in_numpy: ClassVar[bool] = False
    """Whether `form` takes NumPy arrays, so that a few rows can be scored without compiling."""

    @abstractmethod
    def width(self, slots: int) -> int:
        """How many numbers a pass holds for each row. It sets the size of a block."""

    @abstractmethod
    def row_cost(self, slots: int) -> float:
        """Roughly how many multiplications a pass spends on each row."""

    @abstractmethod
    def rows_needed(self) -> int:
        """How many rows give one cluster a stable estimate. It sets the size of a screening sample."""

    @abstractmethod
    def blank(self, slots: int) -> tuple[Params, Statistics]:
        """Valid parameters and statistics that say nothing, as NumPy arrays."""

    @abstractmethod
    def form(self, params: Params) -> Form:
        """The form that is accurate for any parameters."""

    def with_form(self, params: Params, dtype: Any, run: Callable[[Form], Result]) -> Result:
        """Call `run` with the fastest form that is accurate for these parameters and this type of data."""
        return run(self.form(params))

    @abstractmethod
    def summarise(self, params: Params, sizes: Float[Array, " slots"], sums: Sums) -> Statistics: ...

    @abstractmethod
    def maximise(
        self,
        sizes: Float[Array, " slots"],
        statistics: Statistics,
        previous: Params,
        active: Bool[Array, " slots"],
    ) -> tuple[Params, Any]:
        """The M-step, and the log prior of its result: 0 for maximum likelihood, NaN if it is degenerate."""

    def with_prior(self, table: Table, k: int) -> "Components | None":
        """The components whose M-step gives the posterior mode under the default prior, if there is one."""
        return None

    def flaw(self, params: Params, sizes: np.ndarray, table: Table) -> str:
        """Why these converged clusters are a spurious maximum, or ""."""
        return ""

    @abstractmethod
    def n_parameters(self, k: int) -> int: ...

    @abstractmethod
    def location(self, params: Params) -> Float[np.ndarray, "k columns"]:
        """Each cluster's mean, in the data's units."""

    @abstractmethod
    def describe(self, params: Params) -> dict[str, np.ndarray]:
        """The parameters by name, in the data's units."""

    @abstractmethod
    def sample(self, params: Params, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One row from each of the given clusters."""


class Family(ABC):
    """The distribution of the rows in one cluster."""

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        return table, Layout.whole(table)

    @abstractmethod
    def bind(self, table: Table) -> Components:
        """Scale to the data, or refuse it with an `InputError`."""
