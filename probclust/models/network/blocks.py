"""What is known of the blocks before a fit, and the rules for the rates of links between them."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from probclust.data.blocks import padded
from probclust.families.noise import log_gamma_draws
from probclust.families.special import log_gamma, namespace
from probclust.models.network.links import Network
from probclust.models.simplices import digamma
from probclust.runtime import pytree

_PRIOR_LINKS = 0.5  # what the prior is worth. More would hold down the rates of dense blocks

Pairs = Float[Array, "slots slots"]


class Rates(NamedTuple):
    """A pair's log-likelihood is its weight times `logs`, less its nodes' propensities times `costs`."""

    logs: Pairs
    costs: Pairs


@pytree
class Blocks:
    """Its methods take NumPy or JAX arrays, but for `rates` and `draw`."""

    allowed: Bool[Array, "capacity slots"]
    """A node may be in the blocks of its side, or in its known one. Padding is in none."""
    sides: Float[Array, "sides slots"]
    exists: Pairs
    """1 for a pair of blocks that has a rate of its own."""
    propensities: Float[Array, "2 capacity"]
    undirected: Any
    bernoulli: Any
    prior: Float[Array, "2"]
    """A Beta's two parameters, or a Gamma's shape and rate. Its mean is the graph's density."""

    @staticmethod
    def of(network: Network, ks: tuple[int, ...], slots: int, known: Any, corrected: bool) -> "Blocks":
        side_of = np.pad(np.repeat(np.arange(len(ks)), ks), (0, slots - sum(ks)), constant_values=-1)
        sides, allowed = side_of == np.arange(len(ks))[:, None], network.side_of[:, None] == side_of
        if known is not None:
            allowed[: len(known)] &= (known[:, None] < 0) | (known[:, None] == np.arange(slots))
        exists = np.outer(sides[0], sides[-1]) * 1.0
        bernoulli, density = network.binary and not corrected, network.weights.sum() / network.n_pairs
        chances = np.clip([density, 1 - density], 0.5 / network.n_pairs, None)
        fields: Any = (
            padded(allowed),
            sides * 1.0,
            np.triu(exists) if network.undirected else exists,
            padded(network.propensities(corrected).T).T.copy(),
            np.float64(network.undirected),
            np.bool_(bernoulli),
            _PRIOR_LINKS * (chances / chances.min() if bernoulli else np.array([1, 1 / density])),
        )
        return Blocks(*fields)

    def of_first(self, k: int) -> "Blocks":
        return replace(self, allowed=self.allowed[:, :k], sides=self.sides[:, :k], exists=self.exists[:k, :k])

    def both_ways(self, ordered: Any) -> Any:
        """Sums over ordered pairs of blocks, as sums over unordered ones if the graph is undirected."""
        return ordered + self.undirected * (ordered.T - ordered * np.eye(len(ordered)))

    def exposure(self, shares: Any, hidden: Any = 0) -> Any:
        """The pairs of nodes between two blocks, by their propensities, less those that are `hidden`."""
        sending, receiving = self.propensities
        pairs = (sending @ shares)[:, None] * (receiving @ shares) - (
            shares.T * (sending * receiving)
        ) @ shares
        return namespace(shares).maximum(self.both_ways(pairs / (1 + self.undirected) - hidden), 0)

    def _posterior(self, links: Any, pairs: Any) -> tuple[Any, Any]:
        return self.prior[0] + links, self.prior[1] + namespace(links).maximum(
            pairs - links * self.bernoulli, 0
        )

    def _log_normaliser(self, first: Any, second: Any) -> Any:
        xp = namespace(first, second)
        return log_gamma(first) + xp.where(
            self.bernoulli, log_gamma(second) - log_gamma(first + second), -first * xp.log(second)
        )

    def evidence(self, links: Any, pairs: Any) -> Any:
        """log p(links | labels), with the rates integrated out, but for a constant."""
        return (
            self.exists
            * (self._log_normaliser(*self._posterior(links, pairs)) - self._log_normaliser(*self.prior))
        ).sum()

    def evidence_of_labels(self, links: Any, pairs: Any) -> Any:
        """Under a prior worth a whole link. Less has a spike at 0, which makes one-node blocks cheap."""
        return replace(self, prior=self.prior / _PRIOR_LINKS).evidence(links, pairs)

    def affinity(self, links: Any, pairs: Any) -> Any:
        """The posterior's mean."""
        first, second = self._posterior(links, pairs)
        return first / (second + first * self.bernoulli)

    def fit_of(self, rates: Rates, links: Any, pairs: Any) -> Any:
        return (self.exists * (links * rates.logs - pairs * rates.costs)).sum()

    def _from_logs(self, first: Array, second: Array, both: Array) -> Rates:
        return Rates(first - second, jnp.where(self.bernoulli, both - second, jnp.exp(first - second)))

    def rates(self, rule: str, links: Pairs, pairs: Pairs) -> tuple[Rates, Array]:
        """With the log prior but for a constant, or under "expect" with minus the KL."""
        first, second = self._posterior(links, pairs)
        if rule != "expect":
            rates = self._from_logs(jnp.log(first), jnp.log(second), jnp.log(first + second))
            return rates, self.fit_of(rates, self.prior[0], self.prior[1] + self.prior[0] * self.bernoulli)
        below = jnp.where(self.bernoulli, digamma(second), jnp.log(second))
        rates = Rates(
            digamma(first) - below, jnp.where(self.bernoulli, digamma(first + second) - below, first / second)
        )
        return rates, self.evidence(links, pairs) - self.fit_of(rates, links, pairs)

    def draw(self, key: Array, links: Pairs, pairs: Pairs) -> tuple[Rates, Pairs]:
        """With the affinities."""
        first, second = self._posterior(links, pairs)
        logs = log_gamma_draws(key, jnp.stack([first, second]))
        above, below = jnp.where((self.undirected > 0) & np.tri(len(links), dtype=bool), logs.mT, logs)
        below = jnp.where(self.bernoulli, below, jnp.log(second))
        rates = self._from_logs(above, below, jnp.logaddexp(above, below))
        return rates, jnp.where(self.bernoulli, -jnp.expm1(-rates.costs), rates.costs)
