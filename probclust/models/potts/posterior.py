"""One sweep of a Potts model with its parameter step: by mean field, and by Gibbs sampling."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from probclust.models.coupled import Conditionals, Named
from probclust.models.potts.lattice import Sites
from probclust.models.potts.palettes import Own, Palette
from probclust.models.potts.passes import Board, Totals, sweep
from probclust.runtime import compiled, pytree

LOCAL, COUPLING = "responsibilities", "coupling"

_LONGEST_STEP = 0.3
_STRONGEST = 12.0  # nats for a pixel against all its neighbours. Without noise the estimate has no end


class Inner(NamedTuple):
    own: Own
    board: Board
    coupling: Any
    shares: Any
    """Each class's part of the pixels."""
    averaged: Any = 0.0
    """How many sweeps a chain's running mean holds."""


@pytree
class Sweeper(Conditionals):
    sites: Sites
    palette: Palette
    learns: Any
    probes: Int[Array, " probes"] | None = None
    """The flat positions of the pixels by which draws are aligned."""

    def advance(self, inner: Inner, mode: Any, rate: Any, key: Any) -> tuple[Inner, Totals]:
        own, board, totals = sweep(
            self.sites, self.palette, inner.own, inner.board, mode, inner.coupling, self.learns, rate, key
        )
        # Newton's step on the pseudo-likelihood (Besag 1975).
        step = jnp.clip(totals.slope / (totals.curvature + 1), -_LONGEST_STEP, _LONGEST_STEP)
        learnt = jnp.clip(inner.coupling + step, 0, _STRONGEST / self.sites.strengths.sum())
        coupling = jnp.where(self.learns & (rate > 0), learnt, inner.coupling)
        return Inner(own, board, coupling, totals.areas / totals.areas.sum(), inner.averaged), totals

    def _named(self, inner: Inner) -> Named:
        assert inner.board.labels is not None and self.probes is not None
        k, labels = self.palette.k, inner.board.labels[self.probes & 1, self.probes >> 1]
        return self.palette.named(inner.own, "draw") | {
            "weights": inner.shares,
            COUPLING: jnp.full(k, inner.coupling),
            LOCAL: (labels == np.arange(k)[:, None]).astype(np.float64),
        }

    def step(self, key: Array, inner: Inner) -> tuple[Named, Any, Inner]:
        own_key, labels_key = jax.random.split(key)
        inner = inner._replace(
            own=self.palette.step("draw", own_key, inner.own)[0], averaged=inner.averaged + 1
        )
        inner, totals = self.advance(inner, "draw", 1 / inner.averaged, labels_key)
        return self._named(inner), totals.objective, inner

    def forgetting(self, inner: Inner, now: Any) -> Inner:
        return inner._replace(averaged=jnp.where(now, 0, inner.averaged))

    def approximate(self, key: Array, inner: Inner) -> Named:
        return self._named(inner._replace(own=self.palette.step("approximate", key, inner.own)[0]))

    def probing(self, places: np.ndarray) -> "Sweeper":
        return replace(self, probes=places)  # type: ignore[arg-type]


@compiled(static_argnums=(2, 3))
def mean_field(sweeper: Sweeper, inner: Inner, rule: str, hard: bool, rate: Any) -> tuple[Inner, Named, Any]:
    """With the parameters, and the objective. At a `rate` of 0 the labels are only tallied."""
    own, term = sweeper.palette.step(rule, None, inner.own)
    inner, totals = sweeper.advance(inner._replace(own=own), "hard" if hard else "soft", rate, None)
    return inner, sweeper.palette.named(own, rule), totals.objective + term
