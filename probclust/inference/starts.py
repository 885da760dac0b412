"""Partitions to start runs from: fresh ones, and variations on a good one."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from probclust.data.table import Table
from probclust.families.base import Blurred, Dealer, Method, OnColumns, Space
from probclust.geometry.seeding import (
    bisect,
    cluster_means,
    kmeans_plus_plus,
    merge_costs,
    nearest_centre,
    refine,
)
from probclust.geometry.spaces import ANGULAR, embed, unit_rows
from probclust.models.base import Structure
from probclust.runtime import quiet_product

_LLOYD_STEPS = 10
_SEEDS_AT_ONCE = 10
_MERGES, _SPLITS = 2, 3

Methods = tuple[Method, ...]


def starts_for(
    structure: Structure, table: Table, methods: Methods, count: int, seed: int, polish: bool
) -> list[tuple[np.ndarray, int]]:
    """Partitions to start from, each with how many of the `count` starts it stands for."""
    placed = np.flatnonzero(~structure.noise)
    partitions = fresh_partitions(table, max(len(placed), 1), count, methods, seed, polish)
    if len(set(structure.roles)) == 1:
        return partitions
    # Where clusters differ in kind, it matters which part each one gets.
    rng, points = np.random.default_rng(seed), embed(table, methods[0])  # type: ignore[arg-type]
    starts = []
    for parts in (parts for parts, times in partitions for _ in range(times)):
        labels = rng.permutation(placed)[parts].astype(np.int32)
        if len(noise := np.flatnonzero(structure.noise)):
            means = cluster_means(points, table.weights, parts, len(placed))[1]
            remote = np.argsort(-((points - means[parts]) ** 2).sum(axis=1))
            remote = remote[: max(int(rng.uniform(0.02, 0.3) * len(remote)), len(noise))]
            labels[remote] = noise[np.arange(len(remote)) % len(noise)]
        starts.append((labels, 1))
    if table.context.known is not None and (known := table.context.known[: table.n_rows]).max() >= 0:
        sizes, means = cluster_means(
            points[known >= 0], table.weights[known >= 0], known[known >= 0], structure.k
        )
        starts += [(nearest_centre(points, means), 1)] * bool(sizes.all())
    return starts


def fresh_partitions(
    table: Table, k: int, count: int, methods: Methods, seed: int, polish: bool
) -> list[tuple[np.ndarray, int]]:
    """`count` partitions, shared between the `methods`: each distinct one, and how often it came up."""

    def draw() -> list[tuple[np.ndarray, int]]:
        rng = np.random.default_rng([seed, k])
        found: dict[bytes, tuple[np.ndarray, int]] = {}
        for position, method in enumerate(methods):
            for labels in _partitions_by(
                method, table, k, len(range(position, count, len(methods))), rng, polish
            ):
                labels = _by_first_appearance(labels, k)
                found[labels.tobytes()] = labels, found.get(labels.tobytes(), (None, 0))[1] + 1
        return list(found.values())

    if k == 1:
        return [(np.zeros(table.n_rows, np.int32), count)]
    key: Any = "partitions", k, count, methods, seed, polish
    return table.remember(key, draw)


def _partitions_by(
    method: Method, table: Table, k: int, count: int, rng: np.random.Generator, polish: bool
) -> Iterator[np.ndarray]:
    """In a space they are by k-means++. Lloyd steps follow in whitened and angular ones and, to `polish`, in
    scaled ones too."""
    if isinstance(method, Dealer):
        yield from (method.deal(table, k, rng) for _ in range(count))
        return
    if isinstance(method, OnColumns):
        yield from _partitions_by(method.method, table.part(method.positions), k, count, rng, polish)
        return
    if isinstance(method, Blurred):
        units = (
            np.arange(table.n_rows) if table.context.groups is None else table.context.groups[: table.n_rows]
        )
        for labels in _partitions_by(method.space, table, k, count, rng, polish=False):
            dealt = rng.integers(2 * k, size=table.n_rows)[units]
            yield np.where(dealt < k, dealt, labels).astype(np.int32)
        return
    steps = _LLOYD_STEPS * (
        method in ("whitened", "clipped", *ANGULAR) or (polish and method in ("scaled", "logged"))
    )
    for done in range(0, count, _SEEDS_AT_ONCE):
        points = embed(table, method)
        if method in ANGULAR:  # few directions leave out the noise, and more keep small clusters
            points = unit_rows(points[:, : (k + 1) * (3 if done % (2 * _SEEDS_AT_ONCE) else 1)])
        for labels in kmeans_plus_plus(points, table.weights, k, min(count - done, _SEEDS_AT_ONCE), rng):
            yield refine(points, table.weights, labels, k, steps)


def _by_first_appearance(labels: np.ndarray, k: int) -> np.ndarray:
    first = np.full(k, len(labels))
    first[labels[::-1]] = np.arange(len(labels))[::-1]
    return np.argsort(np.argsort(first)).astype(np.int32)[labels]


def split_and_merge(
    table: Table,
    space: Space,
    k: int,
    labels: np.ndarray,
    responsibilities: np.ndarray | None = None,
    log_density: np.ndarray | None = None,
) -> list[np.ndarray]:
    """Partitions that merge two similar clusters and halve a bulky one (after Ueda et al. 2000).

    Soft clusters are similar if they overlap, and bulky if their rows are unlikely even given the cluster:
    that finds two small groups under one component, which splitting the largest does not.
    Hard clusters are judged by inertia.
    """
    points, weights = embed(table, space), table.weights
    sizes, means = cluster_means(points, weights, labels, k)
    if responsibilities is None or log_density is None:
        likeness = -merge_costs(sizes, means)
        bulk = np.bincount(labels, weights * ((points - means[labels]) ** 2).sum(axis=1), k)
    else:
        overlap = quiet_product(responsibilities.T * weights, responsibilities)
        norms = np.sqrt(np.diag(overlap)) + 1e-150
        likeness = overlap / np.outer(norms, norms)
        bulk = np.log(sizes + 1e-300) - np.bincount(labels, weights * log_density, k) / (sizes + 1e-300)
    firsts, seconds = np.triu_indices(k, 1)
    halves: dict[int, np.ndarray] = {}
    partitions = []
    for pair in np.argsort(-likeness[firsts, seconds], kind="stable")[:_MERGES]:
        kept, freed = firsts[pair], seconds[pair]
        others = [c for c in np.argsort(-bulk, kind="stable") if c not in (kept, freed) and sizes[c] > 0]
        for cluster in others[:_SPLITS]:
            if cluster not in halves:
                members = np.flatnonzero(labels == cluster)
                halves[cluster] = members[bisect(points[members], weights[members])]
            partition = np.where(labels == freed, kept, labels).astype(np.int32)
            partition[halves[cluster]] = freed
            partitions.append(partition)
    return partitions
