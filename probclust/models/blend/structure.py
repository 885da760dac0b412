"""A blend bound to a table."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probclust.data.table import Table
from probclust.data.tiles import Shards, Tiles
from probclust.errors import InputError
from probclust.geometry.seeding import kmeans_plus_plus, refine
from probclust.geometry.spaces import embed
from probclust.models import simplices
from probclust.models.blend.emissions import Simplices
from probclust.models.blend.passes import FIRST_NORMALISER, Factors, count_labels
from probclust.models.blend.posterior import PROPORTIONS, BlendPosterior, stochastic_alpha
from probclust.models.blend.rows import SINGLE_UP_TO, precision_for, row_factors, settle
from probclust.models.blend.vocabularies import Cells, Text, Vocabulary
from probclust.models.coupled import Coupled, Estimate, Named, Rule, Smooth, Start
from probclust.models.emissions import Emission
from probclust.runtime import checkpoint, compiled, parallel_map

_ALPHA_RANGE = 1e-3, 1e3
_SWEEP_OVERHEAD = 1e7
_MERGES, _SPLITS = 2, 3
_STARTING_ROWS = 2000
_FORGETTING = 0.6
_DRAWN_TOKENS, _LEAST_DRAWN_ROWS = 50_000, 100
_DRAWN_COST, _MOST_SWEEPS = 6e7, 500


class Local(NamedTuple):
    """The state of one shard."""

    counts: Float[Array, "rows slots"]
    before: Float[Array, "rows slots"]
    normalisers: Any


class State(NamedTuple):
    rows: tuple[Local, ...]
    words: tuple[Float[Array, "words slots"], ...]
    """They add up to the counts."""
    before: Float[Array, "words slots"]
    own: Any
    alpha: Any
    """0 for an idle slot."""
    debiased: Any = np.False_


@compiled(static_argnums=0)
def _parameter_step(
    rule: str, emission: Emission, totals: Array, state: State, momentum: Any, learning: Any
) -> tuple[Array, Any, Factors, Any]:
    """The counts, the emission's state, the factors, and a term of the objective."""
    counts = sum(state.words[1:], state.words[0])
    tried = simplices.ahead(counts, state.before, momentum)
    own, logs, term = emission.update(rule, tried, state.own, state.alpha > 0, learning)
    if isinstance(logs, Factors):
        return counts, own, logs, term
    table, peaks = simplices.scaled(jnp.where(state.alpha > 0, logs, -np.inf), counts.dtype)
    return counts, own, Factors(table), term + totals @ peaks


@compiled(static_argnums=(0, 1))
def _label_step(
    rule: Rule, for_alpha: bool, tiles: Tiles, local: Local, factors: Factors, alpha: Array, momentum: Any
) -> tuple[Local, Any, Array]:
    """The rows' state, the words' counts, and the objective followed by any sums to learn alpha from."""
    tried, omitting = simplices.ahead(local.counts, local.before, momentum), rule.parameter == "omit"
    rows, terms = row_factors(rule.parameter, tiles, tried, alpha)
    new = count_labels(
        tiles, rows, factors, local.normalisers if omitting else None, rule.hard, with_variances=for_alpha
    )
    sums = [(tiles.weights * (new.scores + terms)).sum()[None]]
    if new.variances is not None:
        tables = simplices.tables(new.rows, alpha, simplices.with_feedback(new.variances, new.rows, alpha))
        exposure = simplices.exposure(tiles.lengths, alpha.sum())
        sums.append((tiles.weights[:, None] * jnp.column_stack([exposure, tables])).sum(axis=0))
    return (
        Local(new.rows, local.counts, new.normalisers if omitting else local.normalisers),
        new.words,
        jnp.concatenate(sums),
    )


@dataclass(eq=False)
class Blend(Coupled):
    table: Table
    vocabulary: Vocabulary
    emission: Emission
    matrix: Any
    weights: np.ndarray
    k: int
    alpha: np.ndarray
    """The first, padded with 0."""
    learns_alpha: bool
    earlier: np.ndarray | None = None
    """Words x slots: the counts of rows that are no longer held."""

    local = PROPORTIONS

    def __post_init__(self) -> None:
        slots, shared = len(self.alpha), isinstance(self.emission, Simplices)
        self.densities = [] if shared else [self.emission.density]  # type: ignore[attr-defined]
        self.lengths = self.matrix.sum(axis=1)
        self.team = team = self.table.remarks.team
        narrow = shared and self.weights.max() < 64 and precision_for(self.matrix, slots) == np.float32
        own = (
            self.weights @ self.lengths,
            self.weights @ (self.lengths > 0),
            self.matrix.nnz,
            self.matrix.shape[0],
        )
        (self.n, self._n_rows, nnz, n_rows), totals, wide = team.sum(
            (own, self.weights @ self.matrix, not narrow)
        )
        self.dtype = np.float64 if wide or (team.size > 1 and totals.max() > SINGLE_UP_TO) else np.float32
        self.shards = Shards(self.matrix, self.weights, slots, self.dtype, 8 if shared else 1, team.local)
        self.totals = jax.device_put(totals)
        per_cluster = 20 if shared else 600
        self.cost = _SWEEP_OVERHEAD + nnz * (400 + per_cluster * slots) + 100 * slots * (n_rows + len(totals))

    @cached_property
    def _base(self) -> float:
        return float(self.team.sum(self.weights @ self.vocabulary.base(self.table)))

    def _pooled(self, words: Sequence[Any], sums: Sequence[Any]) -> tuple[tuple[Any, ...], np.ndarray]:
        """The shards' counts with those of all other rows, and their sums added up."""
        if not self.team:
            return (*words, *([] if self.earlier is None else [self.earlier.astype(self.dtype)])), np.sum(
                sums, axis=0
            )
        parts = list(zip(words, sums, strict=True))
        parts = (
            parts
            if len(self.team.local) > 1
            else [(np.sum(words, axis=0, dtype=np.float64), np.sum(sums, axis=0))]
        )
        counts, total = self.team.total(parts)
        return (counts.astype(self.dtype),), total

    @cached_property
    def floor(self) -> float:
        if isinstance(self.emission, Simplices):
            counts = np.asarray(self.totals).reshape(self.emission.centre.shape) + 1e-300
            return float((counts * np.log(counts / counts.sum(axis=1, keepdims=True))).sum()) + self._base
        alike = self.begin(Start(np.full((self.table.n_rows, self.k), 1 / self.k)))
        for _ in range(3):
            alike, objective = self.sweep(alike, Rule("omit"), 0, False)
        return objective

    # Starts

    def start(self, number: int, rng: np.random.Generator) -> Start:
        noise = rng.standard_exponential((self.table.n_rows, self.k))
        shares = noise / noise.sum(axis=1, keepdims=True)
        if isinstance(self.emission, Simplices):
            return Start(shares, fresh=True)
        # From random shares, clusters of numbers would part by their spread before their place.
        points, k = embed(self.table, ("scaled", "clipped")[number % 2]), min(self.k, self.table.n_rows)
        labels = refine(
            points, self.weights, kmeans_plus_plus(points, self.weights, k, 1, rng)[0], k, steps=5
        )
        return Start(0.95 * np.eye(self.k)[labels] + 0.05 * shares)

    def variations(self, state: State, rng: np.random.Generator) -> list[Start]:
        """A large cluster is split, and two that share their rows merge or the smallest is dropped."""
        shares = self._shares(state)
        sizes = (self.weights * self.lengths) @ shares
        deviations = shares - shares.mean(axis=0)
        deviations /= np.linalg.norm(deviations, axis=0) + 1e-300
        likeness = np.einsum("nk,nl->kl", deviations, deviations) - 3 * np.tri(self.k)
        pairs = [np.unravel_index(place, likeness.shape) for place in np.argsort(-likeness.ravel())[:_MERGES]]
        merges = [(None, sizes.argmin()), *pairs] if self.k > 2 else []
        starts = []
        for rank, (kept, freed) in itertools.product(range(_SPLITS), merges):
            others = [one for one in np.argsort(-sizes) if one not in (kept, freed)]
            if rank < len(others):
                varied, split = shares.copy(), others[rank]
                if kept is not None:
                    varied[:, kept] += shares[:, freed]
                varied[:, freed] = shares[:, split] * rng.random(len(shares))
                varied[:, split] -= varied[:, freed]
                starts.append(Start(varied / varied.sum(axis=1, keepdims=True)))
        return starts

    def begin(self, start: Start, learnt: State | None = None) -> State:
        idle = [(0, 0), (0, len(self.alpha) - self.k)]
        table = np.ones((self.matrix.shape[1], self.k))
        if start.params is not None:
            logs = self.vocabulary.logs(self.table, start.params)
            table = np.exp(logs - logs.max(axis=1, keepdims=True))
        factors = Factors(np.pad(table, idle).astype(self.dtype))  # type: ignore[arg-type]
        # A cluster that a row starts without could never enter it.
        shares = self.shards.split(np.pad(start.shares + 1e-6, idle), self.dtype)
        counted = parallel_map(
            lambda pair: _count(*pair, factors), list(zip(self.shards.tiles, shares, strict=True))
        )
        own, updates = self.emission.first(self.table, start.shares, None if learnt is None else learnt.own)
        rows = tuple(self._local(np.zeros_like(counts) if start.fresh else counts) for counts, _ in counted)
        words = self._pooled([words for _, words in counted], [0.0] * len(counted))[0]
        state = State(rows, words, words[0], own, self.alpha if learnt is None else learnt.alpha)
        for _ in range(updates):
            state = state._replace(own=self._parameters(state, "omit")[1])
        return state

    def _local(self, counts: Any) -> Local:
        return Local(counts, counts, np.full(self.shards.tiles[0].counts.shape, FIRST_NORMALISER, self.dtype))

    # Sweeps

    def _parameters(self, state: State, rule: str, momentum: float = 0, learning: bool = False) -> Any:
        arguments = state._replace(rows=()), np.float64(momentum), np.bool_(learning)
        return _parameter_step(rule, self.emission, self.totals, *arguments)

    def sweep(self, state: State, rule: Rule, momentum: float, learning: bool) -> tuple[State, float]:
        counts, own, factors, term = self._parameters(state, rule.parameter, momentum, learning)
        alpha, for_alpha = state.alpha, self.learns_alpha and rule.parameter == "omit"

        def of_shard(position: int) -> tuple[Any, ...]:
            own = self.shards.tiles[position], state.rows[position]
            *new, sums = _label_step(rule, for_alpha, *own, factors, alpha, np.float64(momentum))
            return *new, np.asarray(sums)

        rows, words, parts = zip(*parallel_map(of_shard, range(len(state.rows))), strict=True)
        words, sums = self._pooled(words, parts)
        if learning and for_alpha and not state.debiased:
            learnt = simplices.better_prior(alpha, sums[2:], sums[1], self._n_rows)
            alpha = np.clip(learnt, *_ALPHA_RANGE) * (alpha > 0)
        return State(rows, words, counts, own, alpha, state.debiased), float(sums[0]) + float(
            term
        ) + self._base

    def debiased(self, state: State, key: Array) -> State | None:
        """Where one cell says little, BP learns an alpha half as large again as the truth. Draws do not."""
        if not self.learns_alpha or isinstance(self.vocabulary, Text | Cells):
            return None
        weights, each = self.weights * (self.lengths > 0), self.n / self._n_rows
        count = min(int(np.count_nonzero(weights)), max(int(_DRAWN_TOKENS / each), _LEAST_DRAWN_ROWS))
        if (sweeps := min(int(_DRAWN_COST / (count * each)), _MOST_SWEEPS)) < _MOST_SWEEPS // 4:
            return None
        order = np.random.default_rng(0).permutation(len(weights))
        rows = order[
            np.searchsorted(weights[order].cumsum(), (np.arange(count) + 0.5) * self._n_rows / count)
        ]
        counts = self._row_counts(state)[rows], self.word_counts(state)[:, : self.k] * count / self._n_rows
        posterior, inner = BlendPosterior.of(
            self.emission,
            self.matrix[rows],
            np.ones(count),
            state.alpha[: self.k],
            counts,
            state.own,
            np.float64,
            True,
        )
        alpha = np.clip(stochastic_alpha(posterior, inner, key, np.int32(sweeps)), *_ALPHA_RANGE)
        return state._replace(alpha=np.pad(alpha, (0, len(state.alpha) - self.k)), debiased=np.True_)

    def _on(self, rows: np.ndarray) -> "Blend":
        """Some rows. Only the sweeps and the starts of `Simplices` can be used."""
        return replace(
            self, table=self.table.take(rows), matrix=self.matrix[rows], weights=self.weights[rows]
        )

    def _adopt(self, state: State, rule: Rule) -> State:
        """Another structure's clusters, with these rows settled under them."""
        counts, _, factors, _ = self._parameters(state, rule.parameter)
        rows = tuple(map(self._local, settle(rule.parameter, self.shards, factors.table, state.alpha)[0]))
        return state._replace(rows=rows, words=(counts,), before=counts)

    def follow_batches(
        self, start: Callable[[Coupled], State], rule: Rule, size: int, steps: int | None, rng: Any
    ) -> State:
        """Stochastic variational inference (Hoffman et al. 2013), from a fit to a sample of the rows."""
        if self.team:
            raise InputError("batch_size cannot be used with devices for this model")
        if not isinstance(self.emission, Simplices):
            raise InputError("batch_size needs a Multinomial, Categorical or Binomial family")
        filled = np.flatnonzero(self.lengths)

        def sample(count: int) -> Blend:
            return self._on(np.sort(rng.choice(filled, min(count, len(filled)), replace=False)))

        first = sample(max(size, _STARTING_ROWS))
        state = start(first)
        counts, seen = first.word_counts(state) * (self.n / first.n), len(first.weights) / size
        for step in range(steps or 2 * len(filled) // size):
            checkpoint()
            batch, held = sample(size), counts.astype(self.dtype)
            state = state._replace(words=(counts.astype(batch.dtype),), before=held.astype(batch.dtype))
            state = batch.sweep(batch._adopt(state, rule), rule, 0, False)[0]
            counts += (seen + step + 1) ** -_FORGETTING * (
                batch.word_counts(state) * (self.n / batch.n) - counts
            )
        return self._adopt(
            state._replace(words=(counts.astype(self.dtype),), before=counts.astype(self.dtype)), rule
        )

    # Results

    def word_counts(self, state: State) -> Any:
        return np.sum(state.words, axis=0, dtype=np.float64)

    def _row_counts(self, state: State) -> np.ndarray:
        return self.shards.join([local.counts for local in state.rows])[:, : self.k]

    def _shares(self, state: State) -> np.ndarray:
        posterior = self._row_counts(state) + state.alpha[: self.k]
        return posterior / posterior.sum(axis=1, keepdims=True)

    def estimate(self, state: State, rule: Rule) -> Estimate:
        shares = self._shares(state)
        params = self.emission.estimate(rule.parameter, self.word_counts(state)[:, : self.k], state.own)
        weights = self.team.sum(np.einsum("n,nk->k", self.weights * self.lengths / self.n, shares))
        return Estimate(
            weights, params | {"alpha": state.alpha[: self.k]}, shares, self.emission.constants(state.own)
        )

    @property
    def roles(self) -> np.ndarray:
        """A cluster whose alpha was given keeps the place of that alpha."""
        return np.unique(self.alpha[: self.k], return_inverse=True)[1]

    def describe(self, draws: Named) -> Mapping[str, np.ndarray]:
        own = {name: values for name, values in draws.items() if name not in ("weights", PROPORTIONS)}
        return {"weights": draws["weights"], **self.emission.report(own), PROPORTIONS: draws[PROPORTIONS]}

    def _posterior(self, state: State, dtype: Any, drawn: bool) -> tuple[BlendPosterior, Any]:
        counts = self._row_counts(state), self.word_counts(state)[:, : self.k]
        return BlendPosterior.of(
            self.emission, self.matrix, self.weights, state.alpha[: self.k], counts, state.own, dtype, drawn
        )

    def conditionals(self, state: State) -> tuple[BlendPosterior, Any]:
        return self._posterior(state, self.dtype, drawn=True)

    def smooth(self, state: State) -> Smooth:
        posterior, _ = self._posterior(state, np.float64, drawn=False)
        return Smooth(posterior, *posterior.guess())


@compiled()
def _count(tiles: Tiles, shares: Array, factors: Factors) -> tuple[Array, Any]:
    return count_labels(tiles, shares, factors)[:2]
