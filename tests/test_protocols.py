"""The structure protocol is not tied to independent rows: a block model runs on the same ascent."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import xlogy
from support import same_partition

from probclust.data.context import read_table
from probclust.inference.climber import ClosedFormClimber
from probclust.inference.progress import Progress
from probclust.models.base import Structure
from probclust.runtime import pytree, scope, static


class Memberships(NamedTuple):
    shares: np.ndarray
    nodes: np.ndarray


@pytree
class BlockModel(Structure):
    """Poisson edges on a small dense graph. The nodes' responsibilities travel in the statistics."""

    adjacency: np.ndarray
    k: int
    slots: int = static()

    runs_in_numpy = False
    log_joint = describe = None

    def width(self):
        return 1

    row_cost = rows_needed = width

    def blank(self):
        nodes = np.full((self.slots, len(self.adjacency)), 1 / self.slots)
        return (np.ones((self.slots, self.slots)), nodes), Memberships(nodes[:, 0], nodes)

    def maximise(self, statistics, previous, blocks):
        nodes = jnp.maximum(statistics.nodes, 0)
        nodes /= nodes.sum(axis=0)
        sizes = nodes.sum(axis=1)
        return (nodes @ self.adjacency @ nodes.T / (jnp.outer(sizes, sizes) - nodes @ nodes.T), nodes), 0.0

    def sweep(self, params, rule, total, dtype):
        rates, nodes = params

        def update(i, nodes):  # in sequence: in parallel the bound can fall
            field = jnp.log(rates) @ (nodes @ self.adjacency[i]) - rates @ (nodes.sum(axis=1) - nodes[:, i])
            return nodes.at[:, i].set(rule(field[:, None])[0][:, 0])

        given = total(lambda block: block.given)[: len(self.adjacency)]
        swept = lax.fori_loop(0, len(self.adjacency), update, nodes)
        return jnp.where(given >= 0, np.arange(self.slots)[:, None] == given, swept)

    def summarise(self, params, nodes):
        rates, sizes = params[0], nodes.sum(axis=1)
        pairs = jnp.outer(sizes, sizes) - nodes @ nodes.T
        bound = (xlogy(nodes @ self.adjacency @ nodes.T, rates) - pairs * rates).sum() / 2 - xlogy(
            nodes, nodes
        ).sum()
        return bound, Memberships(sizes / sizes.sum(), nodes)


def test_coupled_labels_run_on_the_same_engine():
    rng = np.random.default_rng(0)
    truth = np.arange(60) % 2
    edges = np.triu(rng.poisson(np.where(truth[:, None] == truth, 0.6, 0.1)), 1)
    structure = BlockModel((edges + edges.T).astype(float), 2, 2)
    with scope():
        climber = ClosedFormClimber(structure, read_table(np.arange(60)), False, Progress(False))
        start = np.where(rng.random(60) < 0.25, 1 - truth, truth).astype(np.int32)
        (attempt,) = climber.climb([climber.start(start)], tol=1e-8, max_iter=200)
    history = np.concatenate(attempt.history)
    assert 2 < len(history) < 200
    assert np.diff(history).min() > -1e-9
    assert same_partition(attempt.run.statistics(structure).nodes.argmax(axis=0), truth)
