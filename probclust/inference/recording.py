"""Collecting draws as they arrive: aligned to one labelling, with running moments, in bounded memory."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from probclust.errors import InputError
from probclust.families.base import Params
from probclust.inference.base import Draws
from probclust.memory import require_memory
from probclust.models.base import Structure
from probclust.models.coupled import BETWEEN, Coupled

_MOST_CELLS = 2**25  # of one array of draws
_OTHER_MODE = 0.25  # the distance between two chains' responsibilities, over a cluster's worth of rows


def align(responsibilities: np.ndarray, pivot: np.ndarray, roles: np.ndarray) -> np.ndarray:
    """For each draw, the order of its clusters that agrees best with the pivot's.

    This is the ECR algorithm (Papastamoulis and Iliopoulos 2010), with probabilities in place of labels.
    `responsibilities` is draws x k x rows, and `pivot` k x rows.
    """
    agreement = pivot @ responsibilities.mT + 1e-9 * np.eye(len(pivot))
    agreement[:, roles[:, None] != roles] = -1e9
    orders = agreement.argmax(axis=2)
    if len(contested := np.flatnonzero((np.sort(orders) != np.arange(len(pivot))).any(axis=1))):
        from scipy.optimize import linear_sum_assignment

        for draw in contested:
            orders[draw] = linear_sum_assignment(agreement[draw], maximize=True)[1]
    return orders


class Recorder:
    """One chain's draws."""

    def __init__(
        self, structure: Structure | Coupled, example: Params, total: int, keep: Sequence[str] | None
    ):
        self.structure = structure
        self._angles = {name for density in structure.densities for name in density.angles}
        described = structure.describe(jax.tree.map(lambda leaf: leaf[None], example))
        if unknown := set(keep or ()) - set(described):
            raise InputError(f"keep names {unknown.pop()!r}, but the parameters are {', '.join(described)}")
        small = [name for name, values in described.items() if values.size * total <= _MOST_CELLS]
        kept = [*(small if keep is None else keep), *{"membership"}.intersection(described)]
        held = {name: own.size * (total * (name in kept) + 1) for name, own in described.items()}
        work = f"recording {total:,} draws of {max(held, key=held.__getitem__)}"
        require_memory(24 * sum(held.values()), work, "use fewer draws or columns, or name less in keep")
        self.named: dict[str, list[np.ndarray]] = {name: [] for name in kept}
        cells = sum(leaf.size for leaf in jax.tree.leaves(example))
        self.stride = -(-cells * total // _MOST_CELLS)
        # Moments about a value that is near the mean keep their digits.
        self.origin = {name: values[0] for name, values in described.items()}
        self.moments = {name: np.zeros((2, *value.shape)) for name, value in self.origin.items()}
        self._example = example
        self.params: list[Params] = []
        self.sampler: list[dict[str, np.ndarray]] = []
        self.count, self.responsibilities = 0, np.zeros(())

    def add(
        self, draws: Params, count: int, sampler: dict[str, np.ndarray], orders: np.ndarray | None = None
    ) -> None:
        """The first `count` of a batch of draws."""
        if orders is not None:
            k, whole = (
                orders.shape[1],
                np.tile(np.arange(self.structure.slots), (len(jax.tree.leaves(draws)[0]), 1)),
            )
            whole[:count, :k] = orders
            # The attributes of a bipartite graph belong to the first clusters only.
            draws = jax.tree.map(
                lambda leaf: leaf[np.arange(len(whole))[:, None], whole[:, : leaf.shape[1]]], draws
            )
            if isinstance(draws, dict) and BETWEEN in draws:
                draws[BETWEEN] = np.take_along_axis(draws[BETWEEN], whole[:, None], axis=2)
        for name, values in self.structure.describe(draws).items():
            if name in self._angles:  # unwound around the mode, so that means and intervals can span ±π
                values = values - 2 * np.pi * np.round((values - self.origin[name]) / (2 * np.pi))
            deviations = values[:count] - self.origin[name]
            self.moments[name] += deviations.sum(axis=0), (deviations**2).sum(axis=0)
            self.named.get(name, []).append(values[:count])
        self.params.append(
            jax.tree.map(lambda leaf: leaf[-self.count % self.stride : count : self.stride].copy(), draws)
        )
        self.sampler.append({name: values[:count] for name, values in sampler.items()})
        self.count += count

    def snapshot(self, sampler: dict[str, Any]) -> Any:
        """A pytree with the same layout at any time, given one draw's `sampler` records."""
        params, sampler = (
            (_joined(self.params), _joined(self.sampler)) if self.count else (self._example, sampler)
        )
        named = {name: _joined(own) if self.count else 0.0 for name, own in self.named.items()}
        return self.count, params, sampler, named, self.moments, self.responsibilities

    def restore(self, snapshot: Any) -> None:
        if snapshot[0]:
            self.count, params, sampler, named, self.moments, self.responsibilities = snapshot
            self.params, self.sampler, self.named = (
                [params],
                [sampler],
                {name: [named[name]] for name in self.named},
            )


def _joined(batches: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *batches)


def gather(chains: Sequence[Recorder], score: str | None = None) -> Draws:
    """The chains together. Those outside the mode of the one with the best `score` are not trusted."""

    def joined(parts: list[list[Any]]) -> Any:
        whole = _joined([batch for batches in parts for batch in batches])
        return jax.tree.map(
            lambda leaf: leaf.reshape(len(parts), len(leaf) // len(parts), *leaf.shape[1:]), whole
        )

    first, sampler = chains[0], joined([chain.sampler for chain in chains])
    moments = {
        name: np.stack([chain.moments[name] / chain.count for chain in chains], 1) for name in first.origin
    }
    trusted = np.ones(len(chains), bool)
    if score is not None:
        average = np.stack([chain.responsibilities / chain.count for chain in chains])
        distances = np.abs(average - average[sampler[score].mean(axis=1).argmax()]).sum(axis=1) / 2
        clusters = len(np.unique(average[0].argmax(axis=0)))
        trusted = np.sort(distances)[:, -max(distances.shape[1] // clusters, 1) :].mean(axis=1) < _OTHER_MODE
    return Draws(
        params=joined([chain.params for chain in chains]),
        stride=first.stride,
        named={name: joined([chain.named[name] for chain in chains]) for name in first.named},
        means={name: first.origin[name] + mean for name, (mean, _) in moments.items()},
        deviations={
            name: np.sqrt(np.maximum(square - mean**2, 0)) for name, (mean, square) in moments.items()
        },
        sampler=sampler,
        trusted=trusted,
    )
