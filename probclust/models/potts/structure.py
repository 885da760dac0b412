"""A Potts model bound to an image."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from probclust.data.blocks import allocate
from probclust.data.scales import glance, without_gaps
from probclust.data.table import Table
from probclust.families.base import Need, Space
from probclust.models.coupled import Coupled, Estimate, Named, Rule, Start
from probclust.models.potts.lattice import FREE, Pixels
from probclust.models.potts.optics import Optics
from probclust.models.potts.palettes import Palette
from probclust.models.potts.passes import Board
from probclust.models.potts.posterior import COUPLING, LOCAL, Inner, Sweeper, mean_field
from probclust.models.potts.starts import patch_labels

_FIRST_ROWS = 2048
_PROBES = 512
_FIRST_COUPLING = 4.0  # against all of a pixel's neighbours


class State(NamedTuple):
    inner: Inner
    need: Need
    """That of the palette which `inner` is for."""
    params: Named


@dataclass(frozen=True, eq=False)
class Field(Coupled):
    pixels: Pixels
    k: int
    palette_for: Callable[[Need], Palette]
    coupling: float | None
    optics: Optics
    space: Space
    held: bool = False
    """Whether the classes are those of an earlier fit."""
    _sweepers: dict[Need, Sweeper] = field(default_factory=dict)

    local = LOCAL
    propagates = False
    least_starts = 2
    least_iterations = 15

    @property
    def table(self) -> Table:
        return self.pixels.table

    @property
    def n(self) -> float:  # type: ignore[override]
        return self.table.n

    @property
    def cost(self) -> float:  # type: ignore[override]
        return self.n * self.k * (100 + 5 * self.table.n_columns**2)

    @property
    def most_starts(self) -> int:  # type: ignore[override]
        """Starts are from patches, which have little noise, so a large image gains little from more."""
        return 1 if self.held else int(np.clip(2**15 // self.n, 2, 8))

    @property
    def densities(self) -> Any:
        return self._sweeper("posterior").palette.densities

    @property
    def roles(self) -> np.ndarray:
        numbers, known = np.arange(self.k), self.table.remarks.known
        return (numbers + 1) * (self.held or np.isin(numbers, () if known is None else known))

    @property
    def floor(self) -> float:
        return 0.0

    def tolerance(self, gained: float) -> float:
        """Long after the classes have settled, boundaries creep on and wear thin parts away."""
        return self.n * (0.015 if self.coupling is None else 2e-3 if self.coupling else 1e-8)

    def _sweeper(self, need: Need) -> Sweeper:
        if need not in self._sweepers:
            sweeper = Sweeper(self.pixels.sites, self.palette_for(need), np.bool_(self.coupling is None))
            self._sweepers[need] = jax.device_put(sweeper)
        return self._sweepers[need]

    # Starts

    def start(self, number: int, rng: np.random.Generator) -> Start:
        if self.held:
            return Start(np.full(self.table.n_rows, FREE, np.int8))
        return Start(
            patch_labels(self.pixels, self.k, self.optics, self.space, number, self.coupling != 0, rng)
        )

    def variations(self, state: State, rng: np.random.Generator) -> list[Start]:
        return []

    def _shares(self, columns: Callable[[int], np.ndarray]) -> np.ndarray:
        length, dtype = self.pixels.lattice.length, self.table.buffer.dtype
        shares = allocate(2 * self.k * length, (), dtype)[: 2 * self.k * length].reshape(2, self.k, length)
        for own in range(self.k):
            shares[:, own] = columns(own)
        return shares

    def begin(self, start: Start, learnt: State | None = None) -> State:
        given, rows = start.shares, self.pixels.rows.reshape(-1, 2).T
        if given.ndim == 1:
            laid = np.where(rows >= 0, given.take(rows, mode="clip"), FREE)
            shares = self._shares(lambda own: laid == own)
        else:
            shares = self._shares(lambda own: given[:, own].take(rows, mode="clip") * (rows >= 0))
        coupling = self.coupling
        if coupling is None:
            first = _FIRST_COUPLING / (2 * self.pixels.lattice.strengths.sum())
            coupling = first if learnt is None else learnt.inner.coupling
        return self._tallied(shares, np.float64(coupling), "likelihood", False)

    def _tallied(self, shares: Any, coupling: Any, need: Need, hard: bool) -> State:
        sweeper, rule = self._sweeper(need), "expect" if need == "posterior" else "maximise"
        places = self.pixels.places[:: max(self.table.n_rows // 2**16, 1)]
        seen = np.asarray(shares)[places & 1, :, places >> 1]
        labelled = np.flatnonzero(seen.any(axis=1))[
            :: max(np.count_nonzero(seen.any(axis=1)) // _FIRST_ROWS, 1)
        ]
        own, tallies = sweeper.palette.first(
            self.table.take(self.pixels.rows[places[labelled]]), seen[labelled].argmax(axis=1)
        )
        inner, params = Inner(own, Board(shares), coupling, np.full(self.k, 1 / self.k), np.float64(0)), {}  # type: ignore[var-annotated]
        for _ in range(tallies):
            inner, params, _ = mean_field(sweeper, inner, rule, hard, np.float64(0))
        return State(inner, need, params)

    # Sweeps

    def _for(self, state: State, need: Need, hard: bool = False) -> State:
        if state.need == need:
            return state
        if len({jax.tree.structure(self._sweeper(one)) for one in (state.need, need)}) == 1:
            return state._replace(need=need)
        return self._tallied(state.inner.board.shares, state.inner.coupling, need, hard)

    def sweep(self, state: State, rule: Rule, momentum: float, learning: bool) -> tuple[State, float]:
        expects = rule.parameter == "expect"
        need: Need = "posterior" if expects else "mode" if rule.prior else "likelihood"
        inner, params, objective = mean_field(
            self._sweeper(need),
            self._for(state, need, rule.hard).inner,
            "expect" if expects else "maximise",
            rule.hard,
            np.float64(1),
        )
        return State(inner, need, params), float(objective)

    def _lifted(self, shares: Sequence[Any]) -> np.ndarray:
        """Pixels x k: the mean of some boards."""
        columns = np.empty((self.k, self.table.n_input_rows), self.table.buffer.dtype)
        for own in range(self.k):
            columns[own] = self.pixels.lattice.lift(sum(np.asarray(one)[:, own] for one in shares))  # type: ignore[arg-type]
        columns /= columns.sum(axis=0)
        return columns.T

    def estimate(self, state: State, rule: Rule) -> Estimate:
        sweeper = self._sweeper(state.need)
        params = sweeper.palette.describe({name: np.asarray(own)[None] for name, own in state.params.items()})
        constants = {COUPLING: float(state.inner.coupling), "sharpness": self.optics.sharpness}
        return Estimate(
            np.asarray(state.inner.shares),
            {name: own[0] for name, own in params.items()},
            self._lifted([state.inner.board.shares]),
            constants,
        )

    def ranking(self, estimate: Any) -> np.ndarray:
        """By brightness: the mean over the channels."""
        if np.shape(mean := estimate.params.get("mean")) == (self.k, self.table.n_columns):
            return mean.mean(axis=1)
        rows = glance(self.table)
        shares = self.table.of_counted(estimate.responsibilities)[rows] + 1e-30
        return self.table.numbers(without_gaps(self.table, rows)).mean(axis=1) @ shares / shares.sum(axis=0)

    # Draws

    @cached_property
    def _probes(self) -> np.ndarray:
        places = np.flatnonzero(self.pixels.rows >= FREE) if self._all_probed else self.pixels.places
        return np.resize(places[:: -(-len(places) // _PROBES)], _PROBES).astype(np.int32)

    @property
    def _all_probed(self) -> bool:
        return self.table.n_input_rows <= _PROBES

    def landmarks(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        places = self._probes[: self.table.n_input_rows]
        return np.arange(len(places)), np.asarray(state.inner.board.shares)[places & 1, :, places >> 1].T

    def conditionals(self, state: State) -> tuple[Sweeper, Inner]:
        inner = self._for(state, "posterior").inner
        shares = np.asarray(inner.board.shares)
        labels, top = np.full(shares.shape[::2], FREE, np.int8), np.zeros(shares.shape[::2], shares.dtype)
        for own in range(self.k):
            labels[shares[:, own] > top] = own
            np.maximum(top, shares[:, own], out=top)
        board = Board(inner.board.shares, labels)  # type: ignore[arg-type]
        return self._sweeper("posterior").probing(self._probes), inner._replace(board=board)

    def describe(self, draws: Named) -> Mapping[str, np.ndarray]:
        named = {"weights": draws["weights"], **self._sweeper("posterior").palette.describe(draws)}
        named |= {COUPLING: draws[COUPLING]} if self.coupling is None else {}
        return named | ({LOCAL: draws[LOCAL][:, :, : self.table.n_input_rows]} if self._all_probed else {})

    def averaged(self, state: State, means: Named, ends: Sequence[Inner]) -> Estimate:
        """Classes trade places only in a tiny image, whose labels are all drawn and aligned."""
        boards = [np.asarray(end.board.shares) for end in ends]
        places = self.pixels.places[:: self.table.n_rows // 2**14 + 1]
        seen = np.array([board[places & 1, :, places >> 1] for board in boards], np.float64)
        constants = {
            COUPLING: float(means[COUPLING][0]) if self.coupling is None else self.coupling,
            "sharpness": self.optics.sharpness,
            "disagreement": float(np.abs(seen - seen.mean(axis=0)).sum(axis=2).mean() / 2),
        }
        params = {name: own for name, own in means.items() if name not in ("weights", COUPLING, LOCAL)}
        if self._all_probed:
            return Estimate(means["weights"], params, means[LOCAL].T, constants | {"disagreement": 0.0})
        return Estimate(means["weights"], params, self._lifted(boards), constants)
