"""The protocol of structures whose labels depend on each other, so that they carry state between sweeps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from probclust.data.table import Table
from probclust.errors import InputError
from probclust.models.base import Model, Structure

BETWEEN = "affinity"
"""A parameter of this name is k x k, and is reordered along both axes."""
MOST_CELLS = 2**28
"""Of any one table that has a number for each cluster."""
_LANDMARKS = 512

State = Any
Named = dict[str, Any]
"""Arrays with k first."""
Shares = Float[np.ndarray, "rows k"]


def reordered(arrays: Mapping[str, np.ndarray], order: np.ndarray, axis: int) -> Named:
    """With the clusters along `axis`. An array may have only the first of them."""
    taken = {name: own.take(order[: own.shape[axis]], axis) for name, own in arrays.items()}
    return taken | {name: own.take(order, axis + 1) for name, own in taken.items() if name == BETWEEN}


class Rule(NamedTuple):
    parameter: Literal["omit", "maximise", "expect"]
    """Under "omit" each label sees what all the others say, without its own part: belief propagation."""
    hard: bool = False
    prior: bool = False
    """Whether the mode was asked for. Some structures maximise with a prior in any case."""


class Start(NamedTuple):
    shares: Shares
    fresh: bool = False
    """Whether the shares only break the symmetry, and say nothing about the rows."""
    params: Mapping[str, np.ndarray] | None = None
    """Those of an earlier fit of the same family."""


class Estimate(NamedTuple):
    weights: np.ndarray
    params: Named
    responsibilities: Shares
    constants: dict[str, float]
    """What belongs to no cluster."""


class Conditionals(ABC):
    """A posterior, for samplers. A pytree, whose draws are dicts of arrays with k first."""

    @abstractmethod
    def step(self, key: Array, inner: Any) -> tuple[Named, Any, Any]:
        """One Gibbs sweep: a draw, a log density that is higher in a better mode, and the next state."""

    @abstractmethod
    def approximate(self, key: Array, inner: Any) -> Named:
        """A draw from the variational posterior that the first state stands for."""

    def forgetting(self, inner: Any, now: Any) -> Any:
        """If `now`, without any running means. The warm-up has ended."""
        return inner


class Smooth(NamedTuple):
    """A posterior with the labels summed out, as a density of one vector."""

    density: Any
    """`Conditionals` that also have `log_posterior(rule, blocks)` and `at(vector)`."""
    centre: np.ndarray
    spread: np.ndarray


class Coupled(ABC):
    """A model bound to data."""

    k: int
    n: float
    """The number of observations that tolerances refer to."""
    cost: float
    """Roughly how many multiplications a sweep takes."""
    local: ClassVar[str]
    """The entry of a draw that is k x rows."""
    least_starts: int = 1
    most_starts: int = 20
    least_iterations: ClassVar[int] = 9
    """Of a run, after its hyperparameters have begun to move."""
    propagates: ClassVar[bool] = True
    """If not, "omit" is the same as "maximise", with no momentum and no waiting for hyperparameters."""
    densities: Any = ()
    """The `Density` of each family that is given by `prior` and `likelihood`."""

    @property
    def slots(self) -> int:
        """Draws have no idle clusters."""
        return self.k

    @property
    def roles(self) -> np.ndarray:
        """A number for each cluster. Only clusters with the same one can trade places."""
        return np.zeros(self.k, int)

    def describe(self, draws: Named) -> Mapping[str, np.ndarray]:
        """Draws x k x ..., as a fit shows them."""
        return draws

    @property
    @abstractmethod
    def floor(self) -> float:
        """Roughly the objective of clusters that are all alike."""

    def tolerance(self, gained: float) -> float:
        """The default, in nats: a share of what the clusters have gained, less if sweeps are cheap."""
        return np.clip(self.cost / 2.5e10, 1e-4, 0.025) * gained

    def ranking(self, estimate: Any) -> np.ndarray:
        """Clusters are reported in rising order of this."""
        return -estimate.weights

    @abstractmethod
    def start(self, number: int, rng: np.random.Generator) -> Start:
        """The most promising kind of start comes first."""

    @abstractmethod
    def variations(self, state: State, rng: np.random.Generator) -> list[Start]:
        """Starts that might lead from a good state to a better one, the most promising first."""

    @abstractmethod
    def begin(self, start: Start, learnt: State | None = None) -> State:
        """With the hyperparameters that another state has `learnt`."""

    @abstractmethod
    def sweep(self, state: State, rule: Rule, momentum: float, learning: bool) -> tuple[State, float]:
        """The parameter step and the label step: the next state, and the objective in nats.

        Args:
            momentum: how much of the last move to make again first. With 0, and a rule other than "omit", the
                objective cannot fall.
            learning: whether hyperparameters move too.
        """

    def debiased(self, state: State, key: Array) -> State | None:
        """With hyperparameters that are better than belief propagation's, and no longer move; or None."""
        return None

    def follow_batches(self, start: Any, rule: Rule, size: int, steps: int | None, rng: Any) -> State:
        """The state after mini-batches of rows. `start` gives a good state of any structure like this one."""
        raise InputError("batch_size cannot be used with this model")

    @abstractmethod
    def estimate(self, state: State, rule: Rule) -> Estimate: ...

    @abstractmethod
    def conditionals(self, state: State) -> tuple[Conditionals, Any]:
        """With a chain's first state."""

    def landmarks(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        """Some places in a draw's `local` entry, and the state's k x places there, to align draws to."""
        shares = self.estimate(state, Rule("omit")).responsibilities
        rows = np.random.default_rng(0).permutation(len(shares))[:_LANDMARKS]
        return rows, shares[rows].T

    def averaged(self, state: State, means: Named, ends: Sequence[Any]) -> Estimate:
        """From the chains' first state, the means of their draws, and their last states."""
        first = self.estimate(state, Rule("omit"))
        params = {name: means.get(name, own) for name, own in first.params.items()}
        return Estimate(means["weights"], params, np.clip(means[self.local].T, 0, 1), first.constants)

    def smooth(self, state: State) -> Smooth:
        raise InputError("NUTS needs labels that can be summed out, which this model lacks: use Gibbs")


class CoupledModel(Model):
    @abstractmethod
    def couple(self, table: Table, room: int) -> Coupled:
        """Bind to a table that has been prepared."""

    def bind(self, table: Table, need: Any, room: int) -> Structure:
        raise InputError(
            f"the labels of {self} depend on each other, so it has no steps for independent rows"
        )
