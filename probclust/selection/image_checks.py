"""Replicates and default statistics for checks of `Potts`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from probclust.data.table import Table
from probclust.errors import InputError
from probclust.inference.base import key_for
from probclust.inference.schedules import to_host
from probclust.results.image_fit import ImageFit
from probclust.runtime import checkpoint, compiled, scope
from probclust.selection.discrepancies import Statistic
from probclust.selection.replicates import random_stream

_MOST_PAIRS, _MOST_CHANNELS = 20_000, 16
_WARMUP, _KEPT_LABELS = 50, 2**27


@compiled()
def _step(sweeper: Any, inner: Any, key: Any, number: Any) -> Any:
    return sweeper.step(jax.random.fold_in(key, number), inner)


@dataclass(frozen=True, eq=False)
class View:
    """Some pixels of the data or of a replicate, with one draw of their labels."""

    table: Table
    labels: np.ndarray
    pairs: np.ndarray
    """2 x pairs: the rows that are neighbours."""
    k: int

    @cached_property
    def residuals(self) -> np.ndarray:
        """Channels x pixels, in their class's standard deviations, and 0 in a gap."""

        def within(terms: np.ndarray) -> np.ndarray:
            seen = ~np.isnan(terms)
            sums, sizes = (np.bincount(self.labels, own, self.k) for own in (np.nan_to_num(terms), seen))
            return (sums / np.maximum(sizes, 1))[self.labels]

        centred = [own - within(own) for own in self.table.values[:, :_MOST_CHANNELS].T.astype(np.float64)]
        return np.nan_to_num([own / np.sqrt(within(own**2) + 1e-300) for own in centred])


def _correlation(view: View) -> np.ndarray:
    first, second = view.pairs[:, np.equal(*view.labels[view.pairs])]
    return (view.residuals[:, first] * view.residuals[:, second]).sum(axis=1) / max(len(first), 1)


def default_statistics(fit: ImageFit) -> dict[str, Statistic]:
    names = tuple(f"channel {name}" for name in fit.columns[:_MOST_CHANNELS])
    return {
        "neighbour_correlation": Statistic(
            _correlation,
            "within a class, neighbours are alike in {}: blur, shading, or too few classes",
            "within a class, neighbours alternate in {}",
            names,
        ),
        "skewness": Statistic(
            lambda view: (view.residuals**2 * view.residuals).mean(axis=1),
            "{} is more skewed to the right than the model allows",
            "{} is more skewed to the left than the model allows",
            names,
        ),
        "tails": Statistic(
            lambda view: ((view.residuals**2) ** 2).mean(axis=1),
            "{} has heavier tails than the model allows",
            "{} has lighter tails than the model allows",
            names,
        ),
    }


class Replicator:
    """A replicate keeps one draw of the labels, with new values rounded and clipped like the data's."""

    kind = "posterior predictive"

    def __init__(self, fit: ImageFit, replicates: int, plug_in: bool, seed: int):
        self.fit, self.seed, self.table = fit, seed, fit._data("a predictive check")
        if plug_in:
            raise InputError(f"{fit.model} is checked through draws of its labels, so has no plug-in check")
        self.field, state = fit._solution.source
        pixels, rng = self.field.pixels, random_stream(seed, 2, 0)
        firsts = pixels.sample(_MOST_PAIRS, rng)
        seconds = pixels.around(firsts, rng.choice(pixels.lattice.strides, (len(firsts), 1)))[:, 0]
        self._rows = np.union1d(firsts, seconds[seconds >= 0])
        self._pairs = np.searchsorted(self._rows, np.stack([firsts, seconds])[:, seconds >= 0])
        self._sample, self._draws = self.table.take(self._rows), []
        with scope():
            (sweeper, inner), key = self.field.conditionals(state), key_for(seed, 0)
            for number in range(_WARMUP + min(replicates, max(_KEPT_LABELS // self.table.n_rows, 10))):
                checkpoint()
                draw, _, inner = _step(sweeper, inner, key, number)
                if number >= _WARMUP:
                    params = sweeper.palette.describe(
                        {name: own[None] for name, own in to_host(draw).items()}
                    )
                    labels = pixels.lattice.lift(np.asarray(inner.board.labels))
                    self._draws.append((params, self.table.of_counted(labels)))

    def _like(self, table: Table, params: Any, labels: np.ndarray, number: int) -> Table:
        optics = self.field.optics
        with scope():
            clusters = self.fit._population_of(params).clusters
            values = clusters.simulate(
                labels.astype(int), None, random_stream(self.seed, 0, number), table.values
            )
        continuous = np.array(self.fit._measures) == "continuous"
        if (rounded := (optics.steps > 0) & continuous).any():
            origin, steps = np.nanmin(self._sample.values, axis=0), np.where(rounded, optics.steps, 1)
            values = np.where(rounded, origin + ((values - origin) / steps).round() * steps, values)
        values = np.where(continuous, np.clip(values, *optics.limits), values)
        return table.with_values(np.where(np.isnan(table.values), np.nan, values))

    def replicate(self, number: int) -> Table:
        return self._like(self.table, *self._draws[number % len(self._draws)], number)

    def views(self, number: int, whole: bool) -> tuple[View, View]:
        params, labels = self._draws[number % len(self._draws)]
        table, labels = (self.table, labels) if whole else (self._sample, labels[self._rows])
        data, replicate = (
            View(own, labels, self._pairs, self.fit.k)
            for own in (table, self._like(table, params, labels, number))
        )
        return data, replicate
