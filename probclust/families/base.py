"""The family protocol: a `Family` is bound to data as `Components`, which pass over blocks in a `Form`."""

import copy
import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, runtime_checkable

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust.data.blocks import Block
from probclust.data.layout import Layout, numeric_columns
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.clusters import Clusters

Result = TypeVar("Result")
Params = Any
"""A pytree of arrays whose first axis is the component."""
Sums = Any
"""A pytree of arrays that add up over rows."""
Statistics = Any
"""All that the parameter step needs from a pass, as floats of order 1: EM extrapolates along them."""
Need = Literal["likelihood", "mode", "posterior", "gradient"]
"""What is wanted of a model: closed-form steps to its maximum likelihood, posterior mode or posterior, or
else the gradient of its log posterior."""
Within = Callable[[Table], np.ndarray]
"""Each column's rough variance within a cluster."""
Space = (
    Literal["raw", "scaled", "whitened", "clipped", "logged", "directions", "profiles"]
    | Callable[[Table], np.ndarray]
)
"""Coordinates in which to measure distances between rows: by name, or a function that gives them."""


@runtime_checkable
class Dealer(Protocol):
    def deal(self, table: Table, k: int, rng: np.random.Generator) -> np.ndarray:
        """A random partition to start from, where distances between rows would not find the clusters."""


@dataclasses.dataclass(frozen=True)
class Blurred:
    """Starts with half of the rows dealt at random. A clean cut gives probabilities of 0, which stay."""

    space: Space


@dataclasses.dataclass(frozen=True)
class OnColumns:
    """Starts from some columns alone. Among the others, clusters that only they show can be missed."""

    positions: tuple[int, ...]
    method: "Method"


Method = Space | Blurred | Dealer | OnColumns


class Widening(NamedTuple):
    """What is done to clusters' variances, in the data's units."""

    added: Any
    pooling: Any
    """How far they are drawn towards the common one."""
    least: Any
    least_share: Any
    """Of the clusters' mean."""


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

    def base(self, block: Block) -> Any:
        """What `log_likelihoods` leaves out of each row's, as no parameter affects it."""
        return 0.0

    def scores(self, block: Block) -> Float[Array, "slots rows"]:
        """The whole log-likelihoods, where no sums will be wanted."""
        return self.log_likelihoods(self.features(block)) + self.base(block)

    def sums(self, features: Any, responsibilities: Float[Array, "slots rows"]) -> Sums:
        """`responsibilities` are already multiplied by the rows' frequencies."""
        raise NotImplementedError

    def finish(self, sums: Sums) -> tuple[Sums, Any]:
        """Sums in the layout that all of a family's forms share, and a correction to the log-likelihood."""
        return sums, 0.0


class Components(ABC):
    """A family bound to data, for all clusters at once. A pytree, so that its numbers are not compiled in.

    Arrays have room for `slots` clusters, of which the `active` ones are in use: one program serves many k.
    Components that only score rows need none but the abstract methods.
    """

    @property
    def runs_in_numpy(self) -> bool:
        """Whether `form` takes NumPy arrays, so that a few rows can be scored without compiling."""
        return False

    @property
    def monotone(self) -> bool:
        """Whether a parameter step is sure to raise the objective. Newton's is not."""
        return True

    @property
    def rugged(self) -> bool:
        """Whether there are many maxima on the boundary, approached too slowly to be ranked early."""
        return False

    @property
    def hides_cells(self) -> bool:
        """Whether the statistics hold guesses at the gaps, so that labels alone do not settle them."""
        return False

    @property
    def mean_base(self) -> Any:
        """The fitted rows' mean of `Form.base`."""
        return 0.0

    @abstractmethod
    def reading(self, table: Table) -> "Components":
        """The same components, able to pass over this table's gaps, or a refusal."""

    def row_order(self, table: Table) -> np.ndarray | None:
        """A key by which to sort the rows, if that makes a pass cheaper."""
        return None

    def for_labelling(self) -> "Components":
        """The components by which new rows are given to clusters."""
        return self

    def loosened(self, statistics: Statistics) -> Statistics:
        """Statistics moved off any boundary at which a run on other rows would stick."""
        return statistics

    @abstractmethod
    def width(self, slots: int) -> int:
        """How many numbers a pass holds for each row. It sets the size of a block."""

    @abstractmethod
    def row_cost(self, slots: int) -> float:
        """Roughly how many multiplications a pass spends on each row."""

    def rows_needed(self) -> int:
        """How many rows give one cluster a stable estimate. It sets the size of a screening sample."""
        raise NotImplementedError

    def blank(self, slots: int) -> tuple[Params, Statistics]:
        """Valid parameters and statistics that say nothing, as NumPy arrays."""
        raise NotImplementedError

    @abstractmethod
    def form(self, params: Params) -> Form:
        """The form that is accurate for any parameters."""

    def with_form(self, params: Params, dtype: Any, run: Callable[[Form], Result]) -> Result:
        """Call `run` with the fastest form that is accurate for these parameters and this type of data."""
        return run(self.form(params))

    def summarise(self, params: Params, sizes: Float[Array, " slots"], sums: Sums) -> Statistics:
        raise NotImplementedError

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

    @property
    def widens(self) -> bool:
        """Whether `widened` does anything."""
        return False

    def widened(self, sizes: Array, statistics: Statistics, widening: Widening) -> Statistics:
        return statistics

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

    def n_parameters(self, k: int) -> int:
        raise NotImplementedError

    @abstractmethod
    def describe(self, draws: Params) -> dict[str, np.ndarray]:
        """The parameters by name, in the data's units. Both they and the result are draws x slots x ...."""


def mix(old: Any, new: Any, share: Float[Array, " slots"]) -> Any:
    return jax.tree.map(lambda a, b: a + share.reshape(-1, *[1] * (a.ndim - 1)) * (b - a), old, new)


def takes_covariates(method: Callable[..., Any]) -> bool:
    return len(inspect.signature(method).parameters) > 1


def is_built_in(*methods: Callable[..., Any]) -> bool:
    """Whether a subclass has left these methods alone, so that the tuned paths still describe it."""
    return all(method.__module__.startswith("probclust.") for method in methods)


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
        return numeric_columns(table)

    def covariates_used(self, table: Table) -> list[Hashable]:
        layout = table.covariate_layout
        return layout.names if layout and takes_covariates(self.likelihood) else []

    def settled_on(self, table: Table) -> "Family":
        """A private copy, in which the data has decided whatever was left open but the priors."""
        return copy.deepcopy(self)

    def require_support(self, table: Table) -> None:
        """Refuse a cell that no cluster could produce."""

    def start_methods(self, table: Table) -> tuple[Method, ...]:
        """Starts are shared between these. The first is a space."""
        return "scaled", "whitened"

    def adapt(self, table: Table, within: Within) -> "Family":
        """With all that `prior` and `likelihood` need, and default priors scaled to the data."""
        return self

    def tuned(self, table: Table, need: Need, k: int, within: Within) -> Components | None:
        """Hand-written components that meet the need, if there are any."""
        return None

    def report(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Parameters, with any leading axes, as a fit shows them."""
        return params

    def element_labels(self, table: Table, name: str) -> list[str] | None:
        """Those of a vector parameter, if it does not run over the columns."""
        return None

    def read_clusters(self, table: Table, params: dict[str, np.ndarray]) -> Clusters:
        """The clusters with these reported parameters."""
        from probclust.families.custom import CustomClusters  # it loads NumPyro

        return CustomClusters(self, table, params)


class BuiltIn(Family):
    """A frozen dataclass whose arguments can be saved."""

    parameter_names: tuple[str, ...] = ()
    discrete = False
    takes_sparse = False
    takes_levels = False
    """Whether its columns are coded."""

    def __repr__(self) -> str:
        given = [
            f"{one.name}={getattr(self, one.name)!r}"
            for one in dataclasses.fields(self)  # type: ignore[arg-type]
            if one.repr and not np.array_equal(getattr(self, one.name), one.default)  # type: ignore[arg-type]
        ]
        return f"{type(self).__name__}({', '.join(given)})"

    def choose_columns(self, table: Table) -> tuple[Table, Layout]:
        return numeric_columns(table, self.takes_sparse)

    def covariates_used(self, table: Table) -> list[Hashable]:
        return [] if is_built_in(self.likelihood) else super().covariates_used(table)


def private(default: Any = None) -> Any:
    """A field of a `BuiltIn` that `adapt` fills in."""
    return dataclasses.field(
        default=default, repr=False, compare=False, kw_only=True, metadata={"private": True}
    )


def check_family(family: Any) -> Family:
    if isinstance(family, type) and issubclass(family, Family):
        raise InputError(f"family must be an instance: write {family.__name__}()")
    if not isinstance(family, Family):
        raise InputError(f"family must be a family such as pc.Gaussian(), not {family!r}")
    return family


def element_labels(family: Family, table: Table, name: str) -> list[str]:
    return family.element_labels(table, name) or list(map(str, table.columns))


def closed_form(family: Family, table: Table, need: Need, k: int, within: Within) -> Components | None:
    """Components whose parameter step needs no gradients, if the family has them."""
    if need == "gradient":
        return None
    if (
        isinstance(family, BuiltIn)
        and is_built_in(family.prior, family.likelihood)
        and not hasattr(family, "statistics")
    ):
        components = family.tuned(table, need, k, within)
    else:
        from probclust.families.conjugate import Conjugates  # it loads NumPyro

        components = None if table.gaps else Conjugates.of(family.adapt(table, within), table, need)
    return components and components.reading(table)


def read_clusters(family: Family, table: Table, params: dict[str, np.ndarray]) -> Clusters:
    return (type(family) if is_built_in(family.likelihood) else Family).read_clusters(family, table, params)


def reported(family: Family, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return family.report(params) if is_built_in(family.likelihood) else params


def call_with_covariates(
    method: Callable[..., Any], first: Any, covariates: Any, layout: Layout | None
) -> Any:
    """A user's method gets covariates as they were passed; a built-in one, as they are held."""
    if layout is None or not takes_covariates(method):
        return method(first)
    if is_built_in(method):
        return method(first, covariates)
    if layout.flat:
        return method(first, covariates[..., 0])
    if layout.named:
        covariates = {name: covariates[..., j] for j, name in enumerate(layout.names)}
    return method(first, covariates)
