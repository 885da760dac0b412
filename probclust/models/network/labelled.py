"""The stochastic block model: one label for each node."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import xlogy
from jaxtyping import Array, Float

from probclust.errors import InputError
from probclust.families.special import log_negative_binomial
from probclust.models import simplices
from probclust.models.coupled import BETWEEN, Estimate, Named, Rule, Start
from probclust.models.network.attributes import Attributes
from probclust.models.network.base import BlockStructure
from probclust.models.network.beliefs import Channels
from probclust.models.network.blocks import Blocks, Pairs, Rates
from probclust.models.network.links import Links, block_size
from probclust.models.network.sampling import MEMBERSHIP, NodePosterior
from probclust.runtime import compiled, pytree

Shares = Float[Array, "capacity slots"]

_BELIEF_STEPS = 0.02, 0.8
_SHORTEST_STEP = 2**-12
_POLISHING_SWEEPS = 30


class Beliefs(NamedTuple):
    messages: Array
    incoming: Shares
    field: Shares
    """What the pairs that carry no message say."""
    move: Shares
    """The last change in the shares."""
    step: Any
    """The part of the way that messages go. All change at once, so it shrinks when the shares swing."""


class State(NamedTuple):
    shares: Shares
    sizes: Float[Array, " slots"]
    links: Pairs
    pairs: Pairs
    own: Any
    beliefs: Beliefs | None


@pytree
class Terms:
    """The parts of the objective that both kinds of sweep share."""

    blocks: Blocks
    hidden: Links | None
    emission: Any

    def parameters(self, rule: str, state: State) -> tuple[Rates, Shares, Any, Array]:
        """The rates, what each node says by itself, the emission's state, and a term of the objective."""
        blocks = self.blocks
        rule_of_weights = "expect" if rule == "expect" else "maximise"
        logs, terms = simplices.log_shares(rule_of_weights, state.sizes * blocks.sides, blocks.sides)
        rates, term = blocks.rates(rule, state.links, state.pairs)
        own, alone = state.own, logs.max(axis=0)[None]
        if self.emission is not None:
            own, scores, of_attributes = self.emission.update(rule, state.shares, own)
            alone, term = alone + scores, term + of_attributes
        return rates, jnp.where(blocks.allowed, alone, -np.inf), own, term + terms.sum()

    def flows(self, links: Links | None, shares: Shares) -> tuple[Any, Any]:
        return tuple(
            None if own is None else own.spread(shares.astype(own.weights.dtype)).astype(np.float64)
            for own in (links, self.hidden)
        )  # type: ignore[return-value]

    def tallies(self, shares: Shares, flows: Any) -> tuple[Array, Pairs, Pairs]:
        """The sizes of the blocks, and the links and the pairs between them."""
        linked, hidden = (
            jnp.zeros((shares.shape[1],) * 2) if own is None else shares.T @ own[0] for own in flows
        )
        return shares.sum(axis=0), self.blocks.both_ways(linked), self.blocks.exposure(shares, hidden)

    def field(self, rates: Rates, shares: Shares, flows: Any) -> Shares:
        """What the other nodes say about each by mean field."""
        blocks, (linked, hidden) = self.blocks, flows
        others = (blocks.propensities @ shares)[:, None] - blocks.propensities[..., None] * shares
        exposed = blocks.propensities[..., None] * others[::-1] / (1 + blocks.undirected)
        exposed = exposed if hidden is None else exposed - hidden
        field = -exposed[0] @ rates.costs.T - exposed[1] @ rates.costs
        return field if linked is None else field + linked[0] @ rates.logs.T + linked[1] @ rates.logs

    def normalised(self, logits: Shares) -> Shares:
        """Logs."""
        logs = jax.nn.log_softmax(jnp.where(self.blocks.allowed, logits, -1e300), axis=1)
        return jnp.where(self.blocks.allowed, logs, -np.inf)


def _free_energy(shares: Shares, logits: Shares) -> Array:
    return (jnp.where(shares > 0, shares * logits, 0) - xlogy(shares, shares)).sum()


@compiled()
def _propagate(terms: Terms, channels: Channels, state: State) -> tuple[State, Array]:
    """The objective is Bethe's approximation to the log-likelihood."""
    rates, alone, own, term = terms.parameters("omit", state)
    messages, incoming, field, last, step = state.beliefs  # type: ignore[misc]
    log_shares = terms.normalised(alone + incoming + field)
    shares = jnp.exp(log_shares)
    move = (shares - state.shares).astype(last.dtype)
    swinging = jnp.vdot(move, last) < 0.5 * jnp.linalg.norm(move) * jnp.linalg.norm(last)
    step = jnp.clip(step * jnp.where(swinging, 0.7, 1.05), *_BELIEF_STEPS)
    flows = terms.flows(channels.heavy, shares)
    sizes, heavy, pairs = terms.tallies(shares, flows)
    messages, told, light, of_pairs = channels.exchange(
        messages, log_shares.astype(incoming.dtype), rates.logs, step
    )
    objective = _free_energy(shares, alone + incoming) + of_pairs + terms.blocks.fit_of(rates, heavy, pairs)
    beliefs = Beliefs(messages, told, field + step * (terms.field(rates, shares, flows) - field), move, step)
    tallied = zip(state[1:4], (sizes, heavy + terms.blocks.both_ways(light), pairs), strict=True)
    sizes, links, pairs = (old + step * (new - old) for old, new in tallied)
    return State(shares, sizes, links, pairs, own, beliefs), objective + term


@compiled(static_argnums=0)
def _ascend(
    rule: str, terms: Terms, links: Links, state: State, moving: Any, sharpening: Any
) -> tuple[State, Array, Array]:
    """Mean field. All nodes move at once, which can lower the bound, so the step is halved while that helps.

    Unless the parameters are `moving`, their statistics are kept. Last comes the bound without priors.
    """
    before = state.shares, terms.flows(links, state.shares)
    tallied = jax.tree.map(lambda new, old: jnp.where(moving, new, old), terms.tallies(*before), state[1:4])
    rates, alone, own, term = terms.parameters(rule, State._make([state.shares, *tallied, state.own, None]))
    rates = Rates(sharpening * rates.logs, sharpening * rates.costs)
    target = jnp.exp(terms.normalised(alone + terms.field(rates, *before)))
    after = target, terms.flows(links, target)

    def at(step: Any) -> Any:
        return jax.tree.map(lambda old, new: (1 - step) * old + step * new, before, after)

    def bound(step: Any) -> Array:
        shares, flows = at(step)
        return _free_energy(shares, alone) + terms.blocks.fit_of(rates, *terms.tallies(shares, flows)[1:])

    def halve(search: Any) -> Any:
        step, last, best, highest = search
        value = bound(step)
        done = (value <= last) & (best > 0)
        return (
            jnp.where(done, 0, step / 2),
            value,
            jnp.where(value > highest, step, best),
            jnp.maximum(value, highest),
        )

    _, _, step, highest = lax.while_loop(
        lambda search: search[0] >= _SHORTEST_STEP, halve, (1.0, -np.inf, 0.0, bound(0.0))
    )
    shares, flows = at(step)
    tallied = jax.tree.map(
        lambda new, old: jnp.where(moving, new, old), terms.tallies(shares, flows), tallied
    )
    return State._make([shares, *tallied, own, None]), highest + term, highest


@compiled()
def _tally(terms: Terms, links: Links, shares: Shares) -> tuple[Array, Pairs, Pairs]:
    return terms.tallies(shares, terms.flows(links, shares))


@dataclass(eq=False)
class Labelled(BlockStructure):
    attributes: Attributes | None = None

    local = MEMBERSHIP

    def __post_init__(self) -> None:
        super().__post_init__()
        network, hidden = self.network, None
        if network.hidden.size:
            (first, second), (sending, receiving) = network.hidden, np.asarray(self.blocks.propensities)
            hidden = Links.of(
                first,
                second,
                sending[first] * receiving[second],
                block_size(len(first), self.width),
                np.float64,
            )
        self.terms = Terms(self.on_device, hidden, self.attributes and self.attributes.emission)
        self.links, self.channels = (
            network.links(self.width, self.dtype),
            Channels.of(network, self.width, self.dtype),
        )
        if self.attributes is not None:
            self.densities = [self.attributes.emission.inner.density]
            self.cost += 600 * self.k * self.attributes.table.values.size

    @cached_property
    def floor(self) -> float:
        state = self.begin(Start(np.ones((self.network.n_nodes, self.k))))
        for _ in range(1 if self.attributes is None else 4):
            state, objective = self.sweep(state, Rule("omit" if self.dense else "maximise"), 0, False)
        return objective

    def start(self, number: int, rng: np.random.Generator) -> Start:
        if self.attributes is None or len(self.ks) > 1 or number % 3 != 1:
            return super().start(number, rng)
        return self._softened(self.attributes.partition(self.k, rng))

    def begin(self, start: Start, learnt: State | None = None) -> State:
        shares: Any = self.first_shares(start)
        own = self.attributes and self.attributes.first(shares)
        field: Any = np.log(np.maximum(shares, 1e-300))
        incoming: Any = np.zeros(shares.shape, self.dtype)
        beliefs = Beliefs(
            self.channels.silence(self.width),
            incoming,
            field,
            incoming,
            np.float64(_BELIEF_STEPS[1]),
        )
        return State(shares, *_tally(self.terms, self.links, shares), own, beliefs)

    def sweep(self, state: State, rule: Rule, momentum: float, learning: bool) -> tuple[State, float]:
        if rule.hard:
            raise InputError(
                "a block model cannot be fitted with hard=True: its labels cannot all jump at once"
            )
        if (omitting := rule.parameter == "omit") and not self.dense:
            state, objective = _propagate(self.terms, self.channels, state)
        else:  # on a dense graph mean field is accurate, and messages swing
            own = ("maximise", self.sharpening) if omitting else (rule.parameter, 1.0)
            state, objective, _ = _ascend(
                own[0], self.terms, self.links, state._replace(beliefs=None), True, own[1]
            )
        return state, float(objective) + self.base

    def bound(self, state: State) -> float:
        """The mean-field bound on the log-likelihood at a state's rates."""
        state, last = state._replace(beliefs=None), -np.inf
        for _ in range(_POLISHING_SWEEPS):
            state, _, value = _ascend("maximise", self.terms, self.links, state, False, 1.0)
            if float(value) - last < 1e-6 * self.n:
                break
            last = float(value)
        return float(value) + self.base

    def attribute_evidence(self, state: State, labels: np.ndarray) -> float:
        return 0.0 if self.attributes is None else self.attributes.evidence(state.own, labels)

    def shares(self, state: State) -> np.ndarray:
        return np.asarray(state.shares)[: self.network.n_nodes, : self.k]

    def estimate(self, state: State, rule: Rule) -> Estimate:
        shares, sides = self.shares(state), np.asarray(self.blocks.sides)[:, : self.k]
        sizes = shares.sum(axis=0) + 1
        params = {
            BETWEEN: self.blocks.affinity(np.asarray(state.links), np.asarray(state.pairs))[
                : self.k, : self.k
            ]
        }
        if self.attributes is not None:
            params |= self.attributes.emission.inner.estimate(rule.parameter, shares, state.own)
        return Estimate(sizes / (sides @ sizes @ sides), params, shares, {})

    def describe(self, draws: Named) -> Mapping[str, np.ndarray]:
        shared = {name: draws[name] for name in ("weights", BETWEEN, MEMBERSHIP)}
        return shared if self.attributes is None else shared | self.attributes.emission.inner.report(draws)

    def conditionals(self, state: State) -> tuple[NodePosterior, Any]:
        return NodePosterior.of(
            self.network,
            self.blocks.of_first(self.k),
            self.terms.emission,
            self.shares(state),
            (np.asarray(state.links)[: self.k, : self.k], np.asarray(state.pairs)[: self.k, : self.k]),
            state.own,
        )


def log_degrees(degrees: np.ndarray) -> float:
    """What degree correction pays for taking the degrees as given, in nats.

    They are coded by a negative binomial, and the Poisson noise about them is given back.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import xlogy

    values, times = np.unique(degrees, return_counts=True)
    best = minimize_scalar(
        lambda log: -times @ log_negative_binomial(values, degrees.mean(), np.exp(log)), bounds=(-7, 14)
    )
    return float(-best.fun - times @ (xlogy(values, values) - values) - np.log(len(degrees)) / 2)
