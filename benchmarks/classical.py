"""The classical methods against their usual packages."""

import numpy as np

from benchmarks.gaussian import clusters
from benchmarks.harness import Case, fresh_size, in_r

R_TIMED = """
library(cluster)
{setup}
seconds <- system.time(found <- {call})[["elapsed"]]
cat(seconds, format({objective}, digits = 10))
"""


def r_cluster(tool, x, call, objective, setup="x <- as.matrix(x)"):
    return in_r(tool, R_TIMED.format(setup=setup, call=call, objective=objective), x)


def fitting(x, objective, method, *arguments, **settings):
    def job():
        import probclust as pc

        fit = pc.fit(getattr(pc.classical, method)(*arguments, **settings), x)
        return fit.labels.size and objective(fit)

    return {"probclust": job}


def fuzzy(rows):
    def prepare(rng):
        x = clusters(rng, rows, 8, 10, spread=3)

        def scikit_fuzzy():
            from skfuzzy import cmeans

            return -cmeans(x.T, 10, 2, error=0.005, maxiter=1000, seed=0)[4][-1] / len(x)

        ours = fitting(x, lambda fit: -fit.objective / len(x), "FuzzyCMeans", 10, 2)
        return f"{len(x)} x 8, k = 10", ours | {"scikit-fuzzy": scikit_fuzzy}

    return prepare


def som(rng):
    x = clusters(rng, 20_000, 16, 10)

    def minisom(online):
        from minisom import MiniSom

        grid = MiniSom(10, 10, 16, sigma=2.5, learning_rate=0.5 if online else 1, random_seed=0)
        grid.pca_weights_init(x)
        grid.train(x, 5 * len(x), random_order=True) if online else grid.train_batch_offline(x, 30)
        return lambda: -grid.quantization_error(x)

    peers = {"MiniSom batch": lambda: minisom(False), "MiniSom online": lambda: minisom(True)}
    return f"{len(x)} x 16, 10 x 10 units", fitting(x, lambda fit: -fit.quantisation_error, "SOM", 10) | peers


def archetypes(rows, columns, k):
    def prepare(rng):
        n = fresh_size(rng, rows)
        x = rng.dirichlet([0.5] * k, n) @ rng.normal(0, 3, (k, columns)) + rng.normal(0, 0.5, (n, columns))

        def package():
            from archetypes import AA

            return -AA(k, random_state=0).fit(x).rss_ / n

        ours = fitting(x, lambda fit: -fit.residual_ss / n, "Archetypes", k)
        return f"{n} x {columns}, k = {k}", ours | {"archetypes": package}

    return prepare


def gower(rng):
    import pandas as pd

    n = fresh_size(rng, 5000)
    x = np.hstack([rng.normal(size=(n, 8)), rng.integers(4, size=(n, 4))])
    x[rng.random(x.shape) < 0.03] = np.nan
    frame = pd.DataFrame(x).astype(dict.fromkeys(range(8, 12), "category"))

    def ours():
        import probclust as pc

        matrix = pc.distances(frame, metric="gower")
        return lambda: matrix.sum() / (n * (n - 1))

    setup = "x[9:12] <- lapply(x[9:12], function(own) factor(own, exclude = NaN))"
    peers = r_cluster("R daisy", x, 'daisy(x, "gower")', "mean(found)", setup)
    return f"{n} x 12 mixed, 3% gaps", {"probclust": ours} | peers


def medoids(rows, k, given):
    def prepare(rng):
        from scipy.spatial.distance import cdist

        x = clusters(rng, rows, 8, k)
        data, metric = (cdist(x, x), "precomputed") if given else (x, "euclidean")

        def package():
            import kmedoids
            from sklearn.metrics import pairwise_distances

            return -kmedoids.fasterpam(
                data if given else pairwise_distances(x), k, random_state=0
            ).loss / len(x)

        ours = fitting(data, lambda fit: -fit.total_distance / len(x), "KMedoids", k, metric=metric)
        pam = {} if given else r_cluster("R pam", x, f"pam(x, {k})", "-found$objective[2]")
        return f"{len(x)} x 8, k = {k}{', precomputed' * given}", ours | {"kmedoids": package} | pam

    return prepare


def divisive(rng):
    x = clusters(rng, 2000, 8, 6)
    peers = r_cluster("R diana", x, "diana(x)", "found$dc")
    return f"{len(x)} x 8", fitting(x, lambda fit: fit.coefficient, "Divisive", 6) | peers


def linkage(name, columns):
    def prepare(rng):
        x = clusters(rng, 10_000, columns, 6)

        def fast():
            import fastcluster

            lean = name in ("single", "ward") and columns <= 8
            return (fastcluster.linkage_vector if lean else fastcluster.linkage)(x, name)[-1, 2]

        ours = fitting(x, lambda fit: fit.linkage[-1, 2], "Hierarchical", 6, name)
        return f"{len(x)} x {columns}", ours | {"fastcluster": fast}

    return prepare


def against_scikit_learn(rows, columns, spread, method, arguments, peer, own=None, **settings):
    """The objective is the size of the largest cluster."""

    def prepare(rng):
        x = clusters(rng, rows, columns, 6, spread=spread)

        def scikit_learn():
            from sklearn import cluster

            return np.bincount(getattr(cluster, peer)(**settings).fit_predict(x) + 1)[1:].max()

        ours = fitting(x, lambda fit: fit.sizes.max(), method, *arguments, **(own or {}))
        return f"{len(x)} x {columns}", ours | {"scikit-learn": scikit_learn}

    return prepare


GRAPH = {"n_clusters": 6, "affinity": "nearest_neighbors", "n_neighbors": 15, "random_state": 0}
VALLEYS = {"xi": 0.05, "min_cluster_size": 250}
LIBRARY = 0.91
"""The ratio at which a method adds a tenth to the time of the library that it calls."""

CASES = [
    Case("fuzzy-small", fuzzy(2000), 10),
    Case("fuzzy-large", fuzzy(100_000), 10),
    Case("som", som, 10),
    Case("archetypes-small", archetypes(1000, 6, 4), 5),
    Case("archetypes-large", archetypes(10_000, 12, 6), 5, patience=300),
    Case("gower", gower, 5),
    Case("medoids-10", medoids(5000, 10, False), 0.67, other_targets={"R pam": 10}, patience=120),
    Case("medoids-given-50", medoids(5000, 50, True), 0.67),
    Case("divisive", divisive, 2, patience=120),
    Case("linkage-ward", linkage("ward", 4), LIBRARY, repeats=2),
    Case("linkage-average", linkage("average", 30), LIBRARY, repeats=2),
    Case(
        "dbscan-2",
        against_scikit_learn(200_000, 2, 5, "DBSCAN", (0.08, 10), "DBSCAN", eps=0.08, min_samples=10),
        2,
    ),
    Case(
        "dbscan-32",
        against_scikit_learn(30_000, 32, 2, "DBSCAN", (5.5, 10), "DBSCAN", eps=5.5, min_samples=10),
        2,
    ),
    Case(
        "optics",
        against_scikit_learn(5000, 4, 6, "OPTICS", (20,), "OPTICS", VALLEYS, min_samples=20, **VALLEYS),
        2,
    ),
    Case(
        "hdbscan",
        against_scikit_learn(15_000, 4, 5, "HDBSCAN", (50,), "HDBSCAN", min_cluster_size=50),
        LIBRARY,
        repeats=2,
    ),
    Case(
        "spectral-2",
        against_scikit_learn(30_000, 2, 3, "Spectral", (6, 15), "SpectralClustering", **GRAPH),
        2,
    ),
    Case(
        "spectral-16",
        against_scikit_learn(8000, 16, 1, "Spectral", (6, 15), "SpectralClustering", **GRAPH),
        2,
    ),
]
