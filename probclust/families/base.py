"""The family protocol: a `Family` is bound to data as `Components`, which pass over blocks in a `Form`."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeVar

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust.data.blocks import Block
from probclust.data.columns import Layout
from probclust.data.table import Table
from probclust.errors import InputError

Result = TypeVar("Result")
Params = Any
"""A pytree of arrays whose first axis is the component."""
Sums = Any
"""A pytree of arrays that add up over rows."""
Statistics = Any
"""All that the parameter step needs from a pass, as floats of order 1: EM extrapolates along them."""
Need = Literal["likelihood", "mode", "posterior", "gradient"]
"""What is wanted of a model: closed-form steps to its maximum likelihood, posterior mode or posterior, or
else
the gradient of its log posterior."""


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

    def scores(self, block: Block) -> Float[Array, "slots rows"]:
        """The log-likelihoods, where no sums will be wanted."""
        return self.log_likelihoods(self.features(block))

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

    def maximise(
        self, sizes: Array, statistics: Statistics, previous: Params, active: Array
    ) -> tuple[Params, Any]:
        """The M-step, and the log prior of its result: 0 for maximum likelihood, NaN if it is degenerate."""
        raise NotImplementedError

    def expect(
        self, sizes: Array, statistics: Statistics, previous: Params, active: Array
    ) -> tuple[Params, Any]:
        """Parameters that give the posterior's expected log-likelihood, and minus its KL from the prior."""
        raise NotImplementedError

    def draw(
        self, key: Array, sizes: Array, statistics: Statistics, previous: Params, active: Array
    ) -> Params:
        """A draw from the posterior given the statistics."""
        raise NotImplementedError

    def blend(self, old: Statistics, new: Statistics, share: Float[Array, " slots"]) -> Statistics:
        """The statistics of two sets of rows together, the new ones being `share` of each cluster."""
        return mix(old, new, share)

    @property
    def densities(self) -> list[Any]:
        """The `Density` of each family, where components are derived from `prior` and `likelihood`."""
        return []

    def roughly(self) -> "Components":
        """The same components, allowed to pass over float32 data in float32."""
        return self

    def flaw(self, params: Params, sizes: np.ndarray, statistics: Statistics, table: Table) -> str:
        """Why these converged clusters are a spurious maximum, or ""."""
        return ""

    @abstractmethod
    def n_parameters(self, k: int) -> int: ...

    def location(self, params: Params) -> Float[np.ndarray, "k columns"] | None:
        """Each cluster's mean in the data's units, if that sums it up better than its parameters."""
        return None

    @abstractmethod
    def describe(self, draws: Params) -> dict[str, np.ndarray]:
        """The parameters by name, in the data's units. Both they and the result are draws x slots x ...."""

    @abstractmethod
    def sample(
        self, params: Params, labels: np.ndarray, covariates: Any, rng: np.random.Generator
    ) -> np.ndarray:
        """One row from each of the given clusters."""


def mix(old: Any, new: Any, share: Float[Array, " slots"]) -> Any:
    return jax.tree.map(lambda a, b: a + share.reshape(-1, *[1] * (a.ndim - 1)) * (b - a), old, new)


class Family:
    """The distribution of the rows in one cluster. Write `prior` and `likelihood`, and every engine works.

    Optional methods, each of which may also take `covariates` where it takes data:

    - `init(data)`: parameters to start from, given one cluster's rows.
    - `statistics(x)` and `posterior(prior, count, statistics)`: for a conjugate family, one row's sufficient
      statistics, and the posterior given their sums. VI and Gibbs then have closed forms.
    - `estimate(count, statistics)`: with those, the maximum-likelihood parameters. EM then has one too.
    """

    def prior(self, data: np.ndarray) -> dict[str, Any]:
        """A NumPyro distribution for each parameter of one cluster, or a function of earlier parameters to
        one.

        It gives each parameter's shape and constraint, so maximum likelihood needs it too.
        """
        raise InputError(f"{type(self).__name__} needs a method prior(self, data)")

    def likelihood(self, params: dict[str, Array]) -> Any:
        """The NumPyro distribution of one row. A second argument, if there is one, gets the row's
        covariates."""
        raise InputError(f"{type(self).__name__} needs a method likelihood(self, params)")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    # What follows is for families with tuned paths of their own.

    @property
    def always_shared(self) -> tuple[str, ...]:
        """The parameters that all clusters of this family have in common."""
        return ()

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        return table, Layout.whole(table)

    def adapt(self, table: Table, within: Callable[[], np.ndarray]) -> "Family":
        """A private copy, scaled to the data. `within()` is each column's rough variance within a cluster."""
        return copy.deepcopy(self)

    def tuned(self, table: Table, need: Need, k: int, within: Callable[[], np.ndarray]) -> Components | None:
        """Hand-written components that meet the need, if there are any."""
        return None

    def report(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Parameters, with any leading axes, as a fit shows them."""
        return params
