"""The engine protocol."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import jax
import numpy as np

from probclust.checkpoints import Journal
from probclust.data.streamed import Whole
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Need, Params
from probclust.inference.progress import Progress
from probclust.models.base import Model, Structure
from probclust.models.coupled import Coupled, Start, reordered


@dataclass(frozen=True, eq=False)
class Problem:
    """What an engine is asked to fit."""

    model: Model
    table: Table
    room: int
    """How many clusters compiled programs should have room for."""
    seed: int
    init: np.ndarray | None
    """Labels or responsibilities for the rows that count."""
    progress: Progress
    start: Start | None = None
    """`init`, for a coupled structure."""
    whole: Whole | None = None
    """All the rows, if the table is only a sample of them."""
    journal: Journal | None = None

    def bind(self, need: Need) -> Structure:
        return self.model.bind(self.table, need, self.room)

    def key(self, stream: int) -> Any:
        return key_for(self.seed, stream)


def key_for(seed: int, stream: int) -> Any:
    """The same key whatever generator the user has set as JAX's default."""
    words: Any = np.random.SeedSequence([seed, stream]).generate_state(2)
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@dataclass(frozen=True, eq=False)
class Draws:
    """Aligned draws from a posterior."""

    params: Params
    """Chains x thinned draws x slots x ..., as the structure holds them."""
    stride: int
    """Every so many draws are in `params`."""
    named: Mapping[str, np.ndarray]
    """Chains x draws x k x ..., for the parameters that are kept."""
    means: Mapping[str, np.ndarray]
    """Chains x k x ..., for all."""
    deviations: Mapping[str, np.ndarray]
    sampler: Mapping[str, np.ndarray]
    """Chains x draws of whatever the sampler records."""
    trusted: np.ndarray
    """The chains that are in the best mode. Only these are averaged."""
    described: Mapping[str, np.ndarray] | None = None
    """For a saved fit, what `params` stands for."""

    def get(self) -> "Draws":
        return self

    def reordered(self, order: np.ndarray) -> "Draws":
        if isinstance(self.params, dict):
            params = reordered(self.params, order, 2)
        else:
            params = jax.tree.map(lambda leaf: leaf.take(order, 2), self.params)
        moments = reordered(self.means, order, 1), reordered(self.deviations, order, 1)
        draws = Draws(
            params, self.stride, reordered(self.named, order, 2), *moments, self.sampler, self.trusted
        )
        if getattr(params, "slopes", None) is None:
            return draws
        return draws.with_named("membership", draws.named["membership"] - draws.named["membership"][:, :, :1])

    def with_named(self, name: str, values: np.ndarray) -> "Draws":
        return replace(
            self,
            named={**self.named, name: values},
            means={**self.means, name: values.mean(axis=1)},
            deviations={**self.deviations, name: values.std(axis=1)},
        )

    def of_first(self, k: int) -> "Draws":
        """With named draws of k clusters only, whose weights are rescaled to add up to 1."""
        named = {name: values[:, :, :k] for name, values in self.named.items()}
        if "weights" not in named or self.named["weights"].shape[2] == k:
            return replace(self, named=named)
        weights = named["weights"] / named["weights"].sum(axis=-1, keepdims=True)
        return replace(self, named=named).with_named("weights", weights)

    def _spaced(self, arrays: Any, count: int, chains: np.ndarray) -> Any:
        """Of chains x draws x ...: evenly spaced draws, `count` in the trusted chains together."""
        length = len(jax.tree.leaves(arrays)[0][0])
        each = min(length, max(count // self.trusted.sum(), 1))
        places = np.flatnonzero(chains)[:, None], np.arange(each) * length // each
        return jax.tree.map(lambda leaf: leaf[places].reshape(chains.sum() * each, *leaf.shape[2:]), arrays)

    def thinned(self, count: int) -> Params:
        """At most `count` draws of the trusted chains, evenly spaced, along one axis."""
        return self._spaced(self.params, count, self.trusted)

    def describe(self, structure: Any, count: int) -> Mapping[str, np.ndarray]:
        """Likewise, with every parameter by name."""
        stored = self.named if self.named.keys() == self.means.keys() else self.described
        if stored is None:
            return structure.describe(self.thinned(count))
        return {name: self._spaced(values, count, self.trusted) for name, values in stored.items()}

    def describe_chains(self, structure: Structure, count: int) -> Mapping[str, np.ndarray]:
        """The draws that `thinned` gives and their like in the other chains, as chains x draws x ...."""
        if self.described is not None:
            return self.described
        described = structure.describe(self._spaced(self.params, count, np.ones_like(self.trusted)))
        return {name: own.reshape(len(self.trusted), -1, *own.shape[1:]) for name, own in described.items()}


class Posterior(Protocol):
    """Draws, or what makes them when they are first wanted."""

    def get(self) -> Draws: ...

    def reordered(self, order: np.ndarray) -> "Posterior": ...


@dataclass(frozen=True, eq=False)
class Solution:
    """What an engine found, as plain state."""

    structure: Structure
    params: Params
    shares: np.ndarray
    """The part of the labels in each cluster."""
    history: np.ndarray
    converged: bool
    estimator: str
    """Only fits with the same one are ranked together."""
    hard: bool = False
    starts: int = 1
    starts_at_best: int = 1
    collapse: str = ""
    """Why maximum likelihood failed, if it did."""
    labels: np.ndarray | None = None
    """Each row's cluster, if the engine knows it already; -1 where it does not."""
    posterior: Posterior | None = None
    estimates: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Posterior means, where they are not what `params` describes."""
    averaged: bool = False
    """Whether responsibilities are averaged over the draws, not worked out from `params`."""
    elbo: float | None = None
    k_posterior: Mapping[int, float] | None = None
    n_clusters: int | None = None
    """Where k is inferred, how many of the structure's clusters are reported."""
    statistics: Any = None
    """Where the parameter step has a closed form, what the rows said at `params`."""

    @property
    def k(self) -> int:
        return self.n_clusters or int(self.structure.k)

    def weights(self) -> np.ndarray:
        if self.structure.always_hard:
            return np.full(self.k, 1 / self.k)
        weights = self.estimates.get("weights", np.exp(self.params.log_weights))[: self.k]
        return weights / weights.sum()

    def described(self) -> dict[str, np.ndarray]:
        """The clusters' parameters by name."""
        own = self.structure.describe(jax.tree.map(lambda leaf: leaf[None], self.params))
        return {name: self.estimates.get(name, own[name][0])[: self.k] for name in own if name != "weights"}

    def narrowed(self) -> "Solution":
        """Without most idle slots. They spare a sweep some compiling, but would slow many refits."""
        structure = self.structure.narrowed()
        params, shares = jax.tree.map(lambda leaf: leaf[: structure.slots], (self.params, self.shares))
        return replace(self, structure=structure, params=params, shares=shares, statistics=None)

    def reordered(self, order: np.ndarray) -> "Solution":
        new_label = np.append(np.argsort(order), -1)
        estimates = {name: values[order[: len(values)]] for name, values in self.estimates.items()}
        if getattr(self.params, "slopes", None) is not None and "membership" in estimates:
            estimates["membership"] -= estimates["membership"][0]
        return replace(
            self,
            params=jax.tree.map(lambda leaf: leaf[order], self.params),
            shares=self.shares[order],
            statistics=jax.tree.map(lambda leaf: leaf[order], self.statistics),
            labels=None if self.labels is None else new_label.take(self.labels, mode="wrap"),
            posterior=self.posterior and self.posterior.reordered(order),
            estimates=estimates,
        )


@dataclass(frozen=True, eq=False)
class Outcome:
    """What an engine found for a coupled structure, as it is reported."""

    weights: np.ndarray
    params: Mapping[str, np.ndarray]
    responsibilities: np.ndarray
    constants: Mapping[str, float]
    history: np.ndarray
    converged: bool
    estimator: str
    starts: int
    starts_at_best: int
    elbo: float | None = None
    posterior: Posterior | None = None
    source: Any = None
    """The structure and its last state. They are not saved."""
    order: np.ndarray | None = None
    """Which of the source's clusters each one is."""

    @property
    def k(self) -> int:
        return len(self.weights)

    def reordered(self, order: np.ndarray) -> "Outcome":
        return replace(
            self,
            weights=self.weights[order],
            params=reordered(self.params, order, 0),
            responsibilities=self.responsibilities[:, order],
            posterior=self.posterior and self.posterior.reordered(order),
            order=order,
        )


class Engine(ABC):
    """A way to fit models. To write one, see `pc.Steps`."""

    @abstractmethod
    def solve(self, problem: Problem) -> Solution:
        """For a model whose labels are independent."""

    def solve_coupled(self, structure: Coupled, problem: Problem) -> Outcome:
        raise InputError(
            f"{type(self).__name__} fits mixtures, but the labels of {problem.model} depend on each other: "
            "use BP, EM, VI or Gibbs"
        )
