"""Block models against graph-tool, and against Leiden, which fits no model."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.sparse import triu

from benchmarks.harness import Case, Job, SelfTimed, fresh_size

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
SYSTEM_PYTHON = "/usr/bin/python3"  # where Debian's python3-graph-tool is
GRAPH_TOOL = """
import sys, time, numpy, graph_tool.all as gt
gt.seed_rng(1)
graph = gt.Graph(directed=False)
graph.add_vertex(int(sys.argv[2]))
graph.add_edge_list(numpy.load(sys.argv[1]))
start = time.perf_counter()
state = gt.minimize_blockmodel_dl(graph, multilevel_mcmc_args=dict(B_min=8, B_max=8))
print(time.perf_counter() - start, *state.get_blocks().a)
"""


def planted(nodes: int, degree: int, peers: bool, rng: np.random.Generator) -> tuple[str, dict[str, Job]]:
    from graphs import planted_graph

    matrix, truth = planted_graph(rng, fresh_size(rng, nodes), 8, degree, within=0.6, spread=0.7)
    edges = np.column_stack(triu(matrix).nonzero()) if peers else None

    def nmi(labels):
        from sklearn.metrics import normalized_mutual_info_score

        return normalized_mutual_info_score(truth, labels)

    def ours():
        import probclust as pc

        return partial(nmi, pc.fit(pc.SBM(8), matrix).labels)

    def graph_tool():
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder, "edges.npy"), edges)
            done = subprocess.run(
                [SYSTEM_PYTHON, "-c", GRAPH_TOOL, path, str(len(truth))], capture_output=True, check=True
            )
        seconds, *labels = map(float, done.stdout.split())
        return SelfTimed(seconds, partial(nmi, np.array(labels, int)))

    def leiden():
        import igraph

        graph = igraph.Graph(len(truth), edges)
        start = time.perf_counter()
        labels = graph.community_leiden("modularity", n_iterations=-1).membership
        return SelfTimed(time.perf_counter() - start, partial(nmi, labels))

    jobs = {"probclust": ours} | ({"igraph Leiden": leiden} if peers else {})
    if (
        peers
        and not subprocess.run(
            f"{SYSTEM_PYTHON} -c 'import graph_tool'", shell=True, capture_output=True
        ).returncode
    ):
        jobs["graph-tool"] = graph_tool
    return f"{len(truth):,} nodes, {matrix.nnz // 2:,} edges, k = 8", jobs


CASES = [
    Case(
        "sbm-peers",
        partial(planted, 20_000, 16, True),
        50,
        3,
        other_targets={"igraph Leiden": None},
        patience=900,
    ),
    Case("sbm-size-1M", partial(planted, 110_000, 20, False), None, repeats=0, patience=600),
    Case("sbm-size-10M", partial(planted, 1_100_000, 20, False), None, repeats=0, patience=1200),
]
