"""Latent classes, mixed columns, regressions, gaps and refits, against StepMix, flexmix and mclust."""

from pathlib import Path

import numpy as np

from benchmarks.gaussian import ITERATIONS, clusters, start
from benchmarks.harness import Case, fresh_size, in_r

GSS82 = Path(__file__).resolve().parents[2] / "shared/reference/latent_class/gss82.csv"
K = 4
QUIET = {"verbose": 0, "progress_bar": 0, "random_state": 0}

FLEXMIX = """
library(flexmix)
set.seed(0)
seconds <- system.time(
    found <- flexmix(V1 ~ V2 + V3 + V4, data = x, k = 3, model = FLXMRglm(family = "poisson"))
)[["elapsed"]]
cat(seconds, format(found@logLik, digits = 12))
"""

# It tests 1 cluster against 2 and then 2 against 3, so we do both too.
MCLUST = """
library(mclust)
set.seed(0)
seconds <- system.time(
  found <- mclustBootstrapLRT(x, "VVV", nboot = 199, maxG = 2, verbose = FALSE)
)[["elapsed"]]
cat(seconds, mean(found$boot[, 2]))
"""


def items(rng, labels, count, levels):
    chances = rng.dirichlet(np.full(levels, 2.0), (labels.max() + 1, count)).cumsum(axis=2)
    return (chances[labels] < rng.random((len(labels), count, 1))).sum(axis=2).clip(max=levels - 1)


def stepmix_fit(x, k, measurement):
    from stepmix import StepMix

    return StepMix(k, measurement=measurement, **QUIET).fit(x)


def against_stepmix(x, family, measurement):
    def ours():
        import probclust as pc

        fit = pc.fit(pc.Mixture(family(pc), K), x)
        return lambda labels=fit.labels: fit.log_likelihood

    def stepmix():
        model = stepmix_fit(x, K, measurement)
        model.predict(x)
        return lambda: model.score(x) * len(x)

    return {"probclust": ours, "StepMix": stepmix}


def latent_classes(rng):
    x = items(rng, rng.integers(K, size=fresh_size(rng, 100_000)), 20, 4)
    return f"{len(x)} x 20 items of 4 levels, k = {K}", against_stepmix(
        x, lambda pc: pc.Auto(), "categorical"
    )


def mixed(rng):
    labels = rng.integers(K, size=fresh_size(rng, 100_000))
    numbers = rng.normal(size=(K, 6))[labels] + rng.normal(size=(len(labels), 6))
    x = np.hstack([numbers, items(rng, labels, 4, 2), items(rng, labels, 6, 4)])
    x[rng.random(x.shape) < 0.1] = np.nan
    # StepMix sums out gaps only under a diagonal covariance.
    parts = {"gaussian_diag_nan": 6, "binary_nan": 4, "categorical_nan": 6}
    measurement = {model: {"model": model, "n_columns": count} for model, count in parts.items()}
    jobs = against_stepmix(x, lambda pc: pc.Auto(covariance="diag"), measurement)
    return f"{len(x)} x 16 mixed, 10% gaps, k = {K}", jobs


def regression(rng):
    labels = rng.integers(3, size=fresh_size(rng, 50_000))
    x, slopes = rng.normal(size=(len(labels), 3)), rng.normal(0, 0.4, (3, 3))
    y = rng.poisson(np.exp(0.5 + labels + (slopes[labels] * x).sum(axis=1)))

    def ours():
        import probclust as pc

        fit = pc.fit(pc.Mixture(pc.Regression("poisson"), 3), y, covariates=x)
        return lambda labels=fit.labels: fit.log_likelihood

    jobs = {"probclust": ours} | in_r("flexmix", FLEXMIX, np.column_stack([y, x]))
    return f"{len(y)} rows, 3 predictors, k = 3", jobs


def bootstrap(rng):
    x = items(rng, rng.integers(3, size=fresh_size(rng, 2000)), 10, 3)

    def ours():
        import probclust as pc

        return pc.fit(pc.Mixture(pc.Auto(), 3), x).intervals().query("parameter == 'weights'")["sd"].mean()

    def stepmix():
        model = stepmix_fit(x, 3, "categorical")
        return model.bootstrap_stats(x, n_repetitions=200, progress_bar=False)["cw_std"].to_numpy().mean()

    return f"{len(x)} x 10 items, k = 3, a fit and 200 refits", {"probclust": ours, "StepMix": stepmix}


def gaps(rng):
    whole = clusters(rng, 100_000, 10, 8)
    labels, x = start(whole, 8), np.where(rng.random(whole.shape) < 0.1, np.nan, whole)

    def iterate(data):
        import probclust as pc

        return pc.fit(pc.GMM(8), data, pc.EM(tol=0, max_iter=5 * ITERATIONS), init=labels).history[-1]

    jobs = {"probclust": lambda: iterate(x), "probclust, no gaps": lambda: iterate(whole)}
    return f"{len(x)} x 10, 10% gaps, k = 8, {5 * ITERATIONS} iterations", jobs


def ratio_of_gaussians(rng):
    x = clusters(rng, 2000, 4, 2)

    def ours():
        import probclust as pc

        one, two, three = (pc.fit(pc.GMM(k), x) for k in (1, 2, 3))
        return [pc.lrt(one, two), pc.lrt(two, three)][1].replicates.mean()

    return f"{len(x)} x 4, k = 1, 2, 3, 199 replicates", {"probclust": ours} | in_r("mclust", MCLUST, x)


def ratio_of_latent_classes(rng):
    x = np.loadtxt(GSS82, int, delimiter=",", skiprows=1)

    def ours():
        import probclust as pc

        return pc.lrt(*(pc.fit(pc.Mixture(pc.Auto(), k), x) for k in (2, 3))).statistic

    def stepmix():
        from stepmix import StepMix
        from stepmix.bootstrap import blrt

        small, large = (StepMix(k, measurement="categorical", **QUIET) for k in (2, 3))
        blrt(small, large, x, n_repetitions=199)
        return lambda: 2 * len(x) * (large.fit(x).score(x) - small.fit(x).score(x))

    return "gss82, k = 2 against 3, 199 replicates", {"probclust": ours, "StepMix": stepmix}


CASES = [
    Case("latent-classes", latent_classes, 20, patience=900),
    Case("mixed-columns", mixed, 20, patience=900),
    Case("poisson-regression", regression, 10, patience=900),
    Case("bootstrap", bootstrap, 20, patience=900),
    Case("gaussian-gaps", gaps, 0.1),
    Case("lrt-gaussian", ratio_of_gaussians, 5, repeats=3, patience=900),
    *[Case("lrt-gss82", ratio_of_latent_classes, 20, repeats=3, patience=1800)] * GSS82.exists(),
]
