"""The silhouette against scikit-learn, and the gap statistic against R's `cluster` package."""

from benchmarks.gaussian import clusters, start
from benchmarks.harness import Case, in_r

LARGEST_K, REPLICATES = 8, 10

# clusGap sums distances within clusters; d.power = 2 makes that the sum of squares.
CLUS_GAP = f"""
x <- as.matrix(x)
library(cluster)
set.seed(0)
seconds <- system.time(
    found <- suppressWarnings(clusGap(x, kmeans, {LARGEST_K}, B = {REPLICATES}, d.power = 2, verbose = FALSE))
)[["elapsed"]]
cat(seconds, max(found$Tab[, "gap"]))
"""


def silhouette(rng):
    x = clusters(rng, 50_000, 16, 10)
    labels = start(x, 10)

    def ours():
        import probclust as pc

        return pc.metrics.silhouette(x, labels).mean()

    def scikit_learn():
        from sklearn.metrics import silhouette_samples

        return silhouette_samples(x, labels).mean()

    return f"{len(x)} x 16, 10 clusters", {"probclust": ours, "scikit-learn": scikit_learn}


def gap(rng):
    x = clusters(rng, 5000, 8, 4, spread=4)

    def ours():
        import probclust as pc

        return pc.gap(pc.KMeans, x, k=range(1, LARGEST_K + 1), replicates=REPLICATES).table["gap"].max()

    peers = in_r("R clusGap", CLUS_GAP, x)
    return f"{len(x)} x 8, k to {LARGEST_K}, {REPLICATES} references", {"probclust": ours} | peers


CASES = [
    Case("silhouette", silhouette, 3, repeats=3, patience=180),
    Case("gap", gap, 5, repeats=3, patience=300),
]
