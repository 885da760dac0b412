"""A blend's posterior, with alpha and eta held at what was learnt."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from probclust.data.blocks import padded
from probclust.data.tiles import Shards
from probclust.errors import InputError
from probclust.models import simplices
from probclust.models.blend.emissions import Emission
from probclust.models.blend.passes import Factors, Tokens, count_labels
from probclust.models.blend.rows import tokens_of
from probclust.models.coupled import Conditionals, Named
from probclust.runtime import compiled, pytree

PROPORTIONS = "proportions"
_MOST_REPEATS = 10**6
_MOST_FREE = 200_000


class Labelled(NamedTuple):
    rows: Float[Array, "capacity k"]
    words: Float[Array, "words k"]
    own: Any


@pytree
class BlendPosterior(Conditionals):
    """A row that occurs more than once has proportions for each occurrence. The first are reported."""

    emission: Emission
    tokens: Tokens
    alpha: Float[Array, " k"]
    lengths: Float[Array, " capacity"]
    totals: Float[Array, " words"]
    firsts: Any
    start: Labelled

    @staticmethod
    def of(
        emission: Emission,
        matrix: Any,
        weights: np.ndarray,
        alpha: Any,
        counts: Any,
        own: Any,
        dtype: Any,
        drawn: bool,
    ) -> tuple["BlendPosterior", Labelled]:
        """`counts` are those of the rows and of the words."""
        k, times = len(alpha), weights.astype(np.int64)
        if (times != weights).any() or times.sum() > max(_MOST_REPEATS, 4 * len(times)):
            raise InputError(
                "draws from a mixed membership model need whole frequencies that add up to at most "
                f"{_MOST_REPEATS:,}, and no sampling_weights"
            )
        rows, of_words = np.repeat(np.arange(len(times)), times), counts[1]
        matrix = matrix if len(rows) == len(times) else matrix[rows]
        if drawn:
            tokens = tokens_of(matrix, k, dtype)
        else:
            tokens = Tokens(Shards(matrix, 1.0, k, dtype, most=1).tiles[0], ())  # type: ignore[arg-type]
        start = Labelled(padded(counts[0][rows], dtype), of_words.astype(dtype), own)  # type: ignore[arg-type]
        totals = padded(matrix.sum(axis=1)), matrix.sum(axis=0)
        return BlendPosterior(emission, tokens, alpha, *totals, np.cumsum(times) - times, start), start  # type: ignore[arg-type]

    def _named(self, log_shares: Array, own: Named) -> Named:
        shares = jnp.exp(log_shares).astype(np.float64)
        shares /= shares.sum(axis=1, keepdims=True)
        return {
            "weights": self.lengths @ shares / self.lengths.sum(),
            PROPORTIONS: shares[self.firsts].T,
            **own,
        }

    def _parameters(self, key: Array, inner: Labelled, variational: bool) -> tuple[Array, Array, Any, Named]:
        rows_key, words_key = jax.random.split(key)
        log_shares = simplices.draw_log_shares(rows_key, inner.rows, self.alpha[None])
        own, logs, named = self.emission.draw(words_key, inner.words, inner.own, variational)
        return log_shares, logs, own, self._named(log_shares, named)

    def approximate(self, key: Array, inner: Labelled) -> Named:
        return self._parameters(key, inner, variational=True)[-1]

    def step(self, key: Array, inner: Labelled) -> tuple[Named, Any, Labelled]:
        parameters_key, labels_key = jax.random.split(key)
        log_shares, logs, own, named = self._parameters(parameters_key, inner, variational=False)
        table, peaks = simplices.scaled(logs, inner.words.dtype)
        new = self.tokens.draw_labels(labels_key, jnp.exp(log_shares), table)
        return named, new.scores.sum() + self.totals @ peaks, Labelled(new.rows, new.words, own)  # type: ignore[arg-type]

    # With the labels summed out

    def guess(self) -> tuple[np.ndarray, np.ndarray]:
        """The vector's centre and spread."""
        of_rows = simplices.warped_guess(np.asarray(self.start.rows), np.asarray(self.alpha)[None])
        of_clusters = self.emission.guess(np.asarray(self.start.words), self.start.own)
        centre, spread = (np.append(*pair) for pair in zip(of_rows, of_clusters, strict=True))
        if len(centre) > _MOST_FREE:
            raise InputError(
                f"NUTS would move {len(centre):,} numbers, and its limit is {_MOST_FREE:,}: use Gibbs"
            )
        return centre, spread

    def _unpack(self, vector: Array) -> tuple[Any, Named]:
        rows, words, own = self.start
        log_gammas, of_rows = simplices.warped(vector[: rows.size].reshape(rows.shape), self.alpha[None])
        logs, of_clusters, named = self.emission.at(vector[rows.size :], words, own)
        shares = log_gammas - logsumexp(log_gammas, axis=1, keepdims=True)
        return (log_gammas, logs, of_rows + of_clusters), self._named(shares, named)

    def at(self, vector: Array) -> Named:
        return self._unpack(vector)[1]

    def log_posterior(self, *unused: Any) -> Callable[[Array], tuple[Array, Array]]:
        """A row's Gamma variables are left unnormalised: that changes only their sum, and narrows it."""

        def value_and_gradient(vector: Array) -> tuple[Array, Array]:
            parts, pull_back = jax.vjp(lambda vector: self._unpack(vector)[0], vector)
            of_rows, of_words, log_prior = parts
            (rows, row_peaks), (table, peaks) = (
                simplices.scaled(logs, np.float64) for logs in (of_rows, of_words)
            )
            counts = count_labels(self.tokens.tiles, rows, Factors(table))
            value = counts.scores.sum() + self.lengths @ row_peaks + self.totals @ peaks + log_prior
            # Fisher's identity: the slope along each log is its expected count.
            return value, pull_back((counts.rows, counts.words, np.float64(1)))[0]

        return value_and_gradient


@compiled()
def stochastic_alpha(posterior: BlendPosterior, inner: Labelled, key: Array, sweeps: Any) -> Array:
    """Stochastic EM: Minka's step follows each Gibbs sweep, and the later half of them is averaged."""

    def step(number: Array, carry: Any) -> Any:
        alpha, inner, mean = carry
        inner = replace(posterior, alpha=alpha).step(jax.random.fold_in(key, number), inner)[2]
        tables = simplices.exposure(inner.rows, alpha).sum(axis=0)
        alpha = jnp.maximum(alpha * tables / simplices.exposure(posterior.lengths, alpha.sum()).sum(), 1e-3)
        return alpha, inner, mean + (alpha - mean) / jnp.maximum(number + 1 - sweeps // 2, 1)

    return lax.fori_loop(0, sweeps, step, (posterior.alpha, inner, posterior.alpha))[2]
