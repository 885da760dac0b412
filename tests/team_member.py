"""One process of a fit that several share: python team_member.py JOB FOLDER [RANK PORT]."""

import json
import os
import signal
import sys
from pathlib import Path

import jax
import numpy as np
from scipy import sparse
from support import planted

import probclust as pc
from probclust import checkpoints

X, TRUTH = planted(1000, 3, 3, spread=1.5)
START = np.where(np.arange(1000) % 4, TRUTH, np.arange(1000) % 3)
WORDS = sparse.csr_array(np.random.default_rng(0).poisson(np.repeat(np.exp(X / 2), 4, axis=1) / 2))
SHARDS = slice(0, 270), slice(270, None)


def scores(names, rows, source=X, **options):
    plain, start = pc.EM(tol=0, max_iter=12), START[rows]
    runs = {
        "GMM": lambda: pc.fit(pc.GMM(3), source, plain, init=start, **options).log_likelihood,
        "KMeans": lambda: pc.fit(pc.KMeans(3), source, plain, init=start, **options).inertia,
        "LDA": lambda: (
            pc.fit(pc.LDA(3), WORDS[rows], pc.BP(tol=0, max_iter=25), init=start, **options).log_likelihood
        ),
        "searched GMM": lambda: pc.fit(pc.GMM(3), source, pc.EM(tol=1e-13), **options).log_likelihood,
        "searched LDA": lambda: pc.fit(pc.LDA(3), WORDS[rows], **options).log_likelihood,
    }
    return {name: runs[name]() for name in names}


def count_saves(kill_after):
    saves, save = [], checkpoints.Loop.save

    def counted(loop, state):
        save(loop, state)
        saves.append(None)
        if len(saves) == kill_after:
            os.kill(os.getpid(), signal.SIGKILL)

    checkpoints.Loop.save = counted
    return saves


def main(job, folder, rank=None, port=None):
    names, folder = job.removeprefix("killed ").split(","), Path(folder)
    if rank is None:
        jax.config.update("jax_num_cpu_devices", 4)
        return scores(names, slice(None), devices="all")
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        2,
        int(rank),
        heartbeat_timeout_seconds=10,
        coordinator_bind_address=f"127.0.0.1:{port}",
    )
    saves = count_saves(5 if job.startswith("killed") and rank == "1" else None)
    options = {"devices": "all", "checkpoint": pc.Checkpoint(folder / "checkpoints", every=0)}
    found = scores(names[:1], SHARDS[int(rank)], folder / f"{rank}.npy", **options) | {"saves": len(saves)}
    return found | scores(names[1:], SHARDS[int(rank)], folder / f"{rank}.npy", devices="all")


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
