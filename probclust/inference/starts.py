"""Partitions to start runs from: fresh ones, and variations on a good one."""

import numpy as np

from probclust.data.table import Table
from probclust.geometry.seeding import bisect, cluster_means, kmeans_plus_plus, merge_costs, refine
from probclust.geometry.spaces import Space, embed
from probclust.models.base import Structure
from probclust.runtime import quiet_product

_LLOYD_STEPS = 10
_SEEDS_AT_ONCE = 10
_MERGES, _SPLITS = 2, 3


def starts_for(
    structure: Structure, table: Table, count: int, seed: int, polish: bool
) -> list[tuple[np.ndarray, int]]:
    """Partitions to start from, each with how many of the `count` starts it stands for."""
    placed = np.flatnonzero(~structure.noise)
    partitions = fresh_partitions(table, max(len(placed), 1), count, structure.start_spaces, seed, polish)
    if len(set(structure.roles)) == 1:
        return partitions
    # Where clusters differ in kind, it matters which part each one gets.
    rng, points = np.random.default_rng(seed), embed(table, "scaled")
    starts = []
    for parts in (parts for parts, times in partitions for _ in range(times)):
        labels = rng.permutation(placed)[parts].astype(np.int32)
        if len(noise := np.flatnonzero(structure.noise)):
            means = cluster_means(points, table.weights, parts, len(placed))[1]
            remote = np.argsort(-((points - means[parts]) ** 2).sum(axis=1))
            remote = remote[: max(int(rng.uniform(0.02, 0.3) * len(remote)), len(noise))]
            labels[remote] = noise[np.arange(len(remote)) % len(noise)]
        starts.append((labels, 1))
    return starts


def fresh_partitions(
    table: Table, k: int, count: int, spaces: tuple[Space, ...], seed: int, polish: bool
) -> list[tuple[np.ndarray, int]]:
    """`count` k-means++ partitions, shared between `spaces`: each distinct one, and how often it came up.

    Lloyd steps follow in whitened space and, to `polish`, in scaled space too.
    """

    def draw() -> list[tuple[np.ndarray, int]]:
        rng = np.random.default_rng([seed, k])
        found: dict[bytes, tuple[np.ndarray, int]] = {}
        for position, space in enumerate(spaces):
            points, wanted = embed(table, space), len(range(position, count, len(spaces)))
            for done in range(0, wanted, _SEEDS_AT_ONCE):
                for labels in kmeans_plus_plus(
                    points, table.weights, k, min(wanted - done, _SEEDS_AT_ONCE), rng
                ):
                    labels = _by_first_appearance(
                        refine(
                            points,
                            table.weights,
                            labels,
                            k,
                            _LLOYD_STEPS * (space == "whitened" or (polish and space == "scaled")),
                        ),
                        k,
                    )
                    found[labels.tobytes()] = labels, found.get(labels.tobytes(), (None, 0))[1] + 1
        return list(found.values())

    if k == 1:
        return [(np.zeros(table.n_rows, np.int32), count)]
    return table.remember(("partitions", k, count, spaces, seed, polish), draw)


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
