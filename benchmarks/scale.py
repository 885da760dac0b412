"""Data on disk, mini-batches, and the second core."""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.gaussian import clusters
from benchmarks.harness import Case, SelfTimed, fresh_size


def on_disk(rows, suffix):
    def prepare(rng):
        n, centres = fresh_size(rng, rows), rng.normal(0, 2, (8, 8))
        folder = tempfile.TemporaryDirectory()
        path = Path(folder.name, "rows.npy")
        x = np.lib.format.open_memmap(path, "w+", np.float32, (n, 8))
        for part in np.array_split(x, 100):
            part[:] = rng.standard_normal(part.shape, np.float32) + centres[rng.integers(8, size=len(part))]
        if suffix == ".parquet":
            import pyarrow as pa
            from pyarrow.parquet import write_table

            write_table(pa.table(list(x.T), list("abcdefgh")), path.with_suffix(suffix), use_dictionary=False)

        def fit(data):
            import probclust as pc

            return pc.fit(pc.GMM(8), data, pc.EM(tol=0, max_iter=20), init=centres + 0.5).history[-1] / n

        held = cache(lambda: np.array(x))
        jobs = {
            "probclust": lambda: fit(Path(folder.name, f"rows{suffix}")),
            "probclust in memory": lambda: fit(held()),
        }
        return f"{n:,} x 8 float32 in {suffix}, k = 8, 20 iterations", jobs

    return prepare


def mini_batches(rows, columns, k):
    def prepare(rng):
        x = clusters(rng, rows, columns, k).astype(np.float32)

        def ours():
            import probclust as pc

            fit = pc.fit(pc.KMeans(k), x[:4096], pc.EM(restarts=2, tol=1e-3))
            for first in range(4096, min(101 * 4096, len(x)), 4096):
                fit = fit.update(x[first : first + 4096])
            return lambda: -((x - fit.params["mean"][fit.predict(x)]) ** 2).sum() / len(x)

        def scikit_learn():
            from sklearn.cluster import MiniBatchKMeans

            found = MiniBatchKMeans(k, random_state=0, compute_labels=False).fit(x)
            return lambda: found.score(x) / len(x)

        return f"{len(x)} x {columns}, k = {k}", {"probclust": ours, "MiniBatchKMeans": scikit_learn}

    return prepare


def one_update(rng):
    x = clusters(rng, 1024 * 200, 16, 16)
    batches = np.split(x[: len(x) // 1024 * 1024], len(x) // 1024)

    def ours():
        import probclust as pc

        fit = pc.fit(pc.KMeans(16), batches[0], init=x[:16])
        for batch in batches[1:]:
            fit = fit.update(batch)
        return lambda: -((x - fit.params["mean"][fit.predict(x)]) ** 2).sum() / len(x)

    def scikit_learn():
        from sklearn.cluster import MiniBatchKMeans

        found = MiniBatchKMeans(16, init=x[:16], random_state=0)
        for batch in batches:
            found.partial_fit(batch)
        return lambda: found.score(x) / len(x)

    return f"{len(batches)} batches of 1024 x 16, k = 16", {"probclust": ours, "partial_fit": scikit_learn}


PINNED = """
import os, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import numpy as np, probclust as pc
from benchmarks.gaussian import clusters, start
x = clusters(np.random.default_rng(int(sys.argv[2])), 1_000_000, 16, 16)
labels, times = start(x, 16), []
for _ in range(4):
    began = time.perf_counter()
    fit = pc.fit(pc.GMM(16), x, pc.EM(tol=0, max_iter=20), init=labels)
    times.append(time.perf_counter() - began)
print(min(times), fit.history[-1] / len(x))
"""


def cores(rng):
    seed = str(rng.integers(2**31))

    def on(count):
        done = subprocess.run([sys.executable, "-c", PINNED, count, seed], capture_output=True, check=True)
        return SelfTimed(*map(float, done.stdout.split()))

    jobs = {"probclust": lambda: on("2"), "one core": lambda: on("1")}
    return "about 1,000,000 x 16, k = 16, 20 iterations", jobs


CASES = [
    Case("disk-npy", on_disk(10**8, ".npy"), None, repeats=1, patience=600),
    Case("disk-parquet", on_disk(2 * 10**7, ".parquet"), None, repeats=1, patience=600),
    Case("mini-batch-16", mini_batches(1_000_000, 16, 32), 2),
    Case("mini-batch-64", mini_batches(300_000, 64, 10), 2),
    Case("updates", one_update, 2),
    Case("cores", cores, 1.7, repeats=1, patience=300),
]
