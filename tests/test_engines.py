"""Every family under every engine, and what a posterior fit gives."""

import numpy as np
import pandas as pd
import pytest
from families import Counts, Diagonal, Dice, Line
from support import NAMES, blobs, dataset, from_gallery, planted, same_partition

import probclust as pc

ENGINES = {
    "EM": pc.EM(),
    "VI": pc.VI(),
    "Gibbs": pc.Gibbs(chains=2, warmup=200, draws=400),
    "NUTS": pc.NUTS(chains=2, warmup=200, draws=400),
}
TRUTH = np.repeat([0, 1], [150, 100])


def cases():
    rng = np.random.default_rng(0)
    points, counts = blobs()[:250], rng.poisson(np.where(TRUTH, 40, 2))
    covariates = pd.DataFrame(rng.normal(size=(250, 2)), columns=["dose", "age"])
    response = np.where(TRUTH, 15 - covariates["dose"], 2 * covariates["age"]) + rng.normal(size=250)
    means = {"mean": [[0, 0], [8, 6]]}
    return {name: (pc.Gaussian(name), points, {}, means) for name in NAMES} | {
        "poisson": (pc.Poisson(), counts, {}, {"rate": [2, 40]}),
        "scalar": (Counts(), counts, {}, {"rate": [2, 40]}),
        "vector": (Diagonal(), points, {}, means),
        "simplex": (
            Dice(),
            rng.multinomial(12, np.eye(3)[TRUTH] * 0.85 + 0.05),
            {},
            {"chances": np.eye(3)[:2]},
        ),
        "covariates": (Line(), response, {"covariates": covariates}, {"slope": [[0, 2], [-1, 0]]}),
        "unlike": (
            [pc.Gaussian("diag"), pc.Gaussian("spherical")],
            points * np.where(TRUTH[:, None], 1, [1, 0.3]),
            {},
            {},
        ),
    }


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.quick] * (case == "simplex")) for case in cases()]
)
@pytest.mark.sampled(12)
def test_every_family_under_every_engine(case, engine):
    family, x, keywords, truth = cases()[case]
    fit = pc.fit(pc.Mixture(family, 2), x, ENGINES[engine], **keywords)
    assert same_partition(fit.labels, TRUTH)
    assert fit.converged
    np.testing.assert_allclose(np.sort(fit.weights), [0.4, 0.6], atol=0.02)
    for name, values in truth.items():
        np.testing.assert_allclose(fit.params[name], values, atol=0.3, rtol=0.04)
    np.testing.assert_allclose(fit.predict_proba(x, **keywords), fit.responsibilities, atol=1e-12)
    assert fit.bic == pytest.approx(fit.n_parameters * np.log(250) - 2 * fit.log_density(x, **keywords).sum())
    simulated = fit.sample(250, **keywords)
    assert simulated.shape == np.shape(x)
    assert fit.log_density(simulated, **keywords).mean() == pytest.approx(fit.log_likelihood / 250, abs=0.35)
    assert fit.estimator in fit.summary()
    if engine != "EM":
        for name, values in ({"weights": fit.weights} | fit.params).items():
            np.testing.assert_allclose(fit.draws[name].mean(axis=(0, 1)), values, atol=0.05, rtol=0.01)


@pytest.mark.parametrize("engine", ["EM", "VI", "Gibbs"])
def test_30_a_proper_density(engine):
    fit, grid = pc.fit(pc.GMM(3), dataset("galaxies"), getattr(pc, engine)()), np.linspace(-200, 250, 9001)
    assert np.trapezoid(np.exp(fit.log_density(grid)), grid) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("engine", ["VI", "Gibbs", "NUTS"])
@pytest.mark.sampled(3)
def test_32_same_seed_and_other_units(engine):
    x = planted(200, 2, 2, spread=2, seed=3)[0]
    first, again, rescaled, other = (
        pc.fit(pc.GMM(2, "diag"), data, ENGINES[engine], seed=seed)
        for data, seed in ((x, 1), (x, 1), (x * [1e6, 1e-6] + [1e7, 0], 1), (x, 2))
    )
    np.testing.assert_array_equal(first.draws["mean"], again.draws["mean"])
    assert not np.array_equal(first.draws["mean"], other.draws["mean"])
    np.testing.assert_allclose(rescaled.responsibilities, first.responsibilities, atol=0.03)


@pytest.mark.parametrize("engine", ["VI", "Gibbs"])
def test_the_default_prior_is_weak(engine):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(0, 1, 150), rng.normal(1000, 1, 100)])
    fit = pc.fit(pc.GMM(2), x, ENGINES[engine])
    np.testing.assert_allclose(fit.params["covariance"].ravel(), [x[:150].var(), x[150:].var()], rtol=0.05)


def test_draws_are_relabelled():
    # With two rows in a cluster, chains swap the clusters' numbers all the time.
    fit = pc.fit(pc.GMM(3), [-5.2, -5, -4.7, 0, 0.2, 5, 5.3], pc.Gibbs())
    assert same_partition(fit.labels, [0, 0, 0, 1, 1, 2, 2])
    assert fit.responsibilities.max(axis=1).min() > 0.8
    np.testing.assert_allclose(
        np.sort(np.median(fit.draws["mean"], axis=(0, 1)).ravel()), [-5, 0.1, 5.15], atol=0.3
    )


@pytest.mark.parametrize("engine", [pc.Gibbs, pc.NUTS])
@pytest.mark.sampled(2)
def test_chains_in_different_modes_are_reported_and_not_averaged(engine):
    corner = np.random.default_rng(0).normal(10, 1, (40, 2))
    x = np.vstack([corner * signs for signs in ([1, 1], [1, -1], [-1, 1], [-1, -1])])
    x = np.vstack([x, x[:, ::-1]])  # left from right is exactly as good as top from bottom
    fit = pc.fit(pc.GMM(2, "tied_diag"), x, engine(warmup=200, draws=200))
    assert not fit.converged
    assert "another mode" in fit.summary()
    assert fit.responsibilities.max(axis=1).min() > 0.99


def test_responsibilities_are_averaged_over_the_draws():
    x = planted(60, 1, 2, spread=2, seed=3)[0]
    fit = pc.fit(pc.GMM(2), x, pc.Gibbs(draws=400))
    weights, mean, variance = (
        fit.draws[name].reshape(-1, 1, 2) for name in ("weights", "mean", "covariance")
    )
    joint = weights * np.exp(-((x - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    np.testing.assert_allclose(fit.responsibilities, (joint / joint.sum(axis=2, keepdims=True)).mean(axis=0))
    np.testing.assert_allclose(fit.log_density(x), np.log(joint.sum(axis=2).mean(axis=0)))


@pytest.mark.quick
@pytest.mark.parametrize("engine", ["VI", "Gibbs", "NUTS"])
@pytest.mark.sampled(3)
def test_arviz_reads_the_posterior(engine):
    import arviz
    import matplotlib

    matplotlib.use("agg")
    frame = pd.DataFrame(blobs()[:250], columns=["u", "v"], index=np.arange(250) + 1000)
    fit = pc.fit(pc.GMM(2, "diag"), frame, ENGINES[engine])
    data = fit.to_arviz()
    assert data.posterior["mean"].dims == ("chain", "draw", "cluster", "column")
    assert data.log_likelihood["data"].row.values.tolist() == frame.index.tolist()
    np.testing.assert_array_equal(data.observed_data["data"], frame)
    loo = arviz.loo(data)
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(
        fit.log_likelihood - 9, abs=2.5
    )
    theirs = arviz.summary(data, var_names=["mean"], round_to=6)
    ours = fit.intervals().query("parameter == 'mean'")
    np.testing.assert_allclose(ours["mean"], theirs["mean"], atol=1e-5)
    assert arviz.plot_trace(data, var_names=["weights", "mean"]) is not None
    if engine != "VI":
        assert "lp" in data.sample_stats
        np.testing.assert_allclose(ours["r_hat"], theirs["r_hat"], atol=0.015)
        np.testing.assert_allclose(ours["ess"], theirs["ess_bulk"], rtol=0.15)


@pytest.mark.slow
def test_intervals_and_what_is_kept():
    whole, part = (pc.fit(pc.GMM(2), blobs()[:250], pc.Gibbs(keep=keep)) for keep in (None, ["weights"]))
    assert list(part.draws) == ["weights"]
    table, approximate = whole.intervals(0.9), part.intervals(0.9)
    row = table.set_index(["parameter", "cluster", "element"]).loc["mean", 1, "0"]
    assert [row["lower"], row["upper"]] == pytest.approx(
        np.quantile(whole.draws["mean"][:, :, 1, 0], [0.05, 0.95])
    )
    np.testing.assert_allclose(approximate[["mean", "sd"]], table[["mean", "sd"]])
    np.testing.assert_allclose(approximate["upper"], table["upper"], atol=0.03)
    np.testing.assert_array_equal(part.responsibilities, whole.responsibilities)


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (pc.GMM(3), pc.EM),
        (pc.GMM(3), pc.VI),
        (pc.KMeans(3), pc.EM),
        (pc.Mixture(Diagonal(), 3), pc.EM),
        (pc.Mixture(Diagonal(), 3), pc.VI),
    ],
    ids=str,
)
@pytest.mark.sampled(6)
def test_mini_batches_reach_the_full_fit(model, engine):
    x, labels = planted(60_000, 2, 3, spread=3, seed=1)
    start = np.where(np.arange(len(x)) % 3, labels, np.random.default_rng(0).integers(3, size=len(x)))
    whole, batched = (pc.fit(model, x, engine(batch_size=size), init=start) for size in (None, 500))
    assert batched.converged
    assert batched.history[-1] == pytest.approx(whole.history[-1], rel=5e-6)
    only_batches = pc.fit(model, x, engine(batch_size=500, tol=0, max_iter=1000), init=start)
    np.testing.assert_allclose(
        np.sort(only_batches.params["mean"], 0), np.sort(whole.params["mean"], 0), atol=0.06
    )
    assert only_batches.history[-1] == pytest.approx(whole.history[-1], rel=3e-4)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "tied_spherical"])
@pytest.mark.sampled(6)
def test_map_in_closed_form_is_the_mode_of_the_prior_times_the_likelihood(covariance):
    family = pc.Gaussian(covariance, prior_mean=3, prior_strength=5, prior_degrees=8, prior_scale=[2, 6])
    closed, general = (
        pc.fit(pc.Mixture(one, 2, concentration=4), blobs()[130:165], pc.EM(map=True))
        for one in (family, [family] * 2)
    )
    assert closed.estimator == "MAP"
    np.testing.assert_allclose(closed.weights, general.weights, atol=1e-3)
    for name, values in closed.params.items():
        np.testing.assert_allclose(values, general.params[name], atol=2e-3)


@pytest.mark.parametrize("engine", [pc.VI, pc.Gibbs])
@pytest.mark.parametrize("family", [pc.Gaussian(), Diagonal()], ids=str)
@pytest.mark.sampled(4)
def test_a_dirichlet_process_finds_k(family, engine):
    x, labels = planted(240, 2, 3, spread=10, seed=1)
    fit = pc.fit(pc.DirichletProcess(family, max_k=8), x, engine())
    assert fit.k == max(fit.k_posterior, key=fit.k_posterior.get) == 3
    assert sum(fit.k_posterior.values()) == pytest.approx(1)
    assert (fit.responsibilities.shape, fit.params["mean"].shape, fit.draws["weights"].shape[2]) == (
        (240, 3),
        (3, 2),
        3,
    )
    assert same_partition(fit.labels, labels)
    assert same_partition(fit.partition, labels)
    assert "probability of k" in fit.summary()


@pytest.mark.slow
def test_a_dirichlet_process_finds_one_cluster_in_one_gaussian():
    samples = [np.random.default_rng(seed).normal(size=120) for seed in range(10)]
    assert [pc.fit(pc.DirichletProcess(pc.Gaussian(), 8), x, pc.VI()).k for x in samples] == [1] * 10
    fit = pc.fit(pc.DirichletProcess(pc.Gaussian(), 8), np.concatenate([samples[0], samples[1][:60] + 12]))
    np.testing.assert_allclose(
        fit.params["covariance"].ravel(), [samples[0].var(), samples[1][:60].var()], rtol=0.15
    )
    np.testing.assert_allclose(
        fit.intervals().query("parameter == 'weights'")["mean"], fit.weights, atol=0.01
    )
    assert not hasattr(fit, "bic")


@pytest.mark.slow
def test_dp_means_covers_every_row_with_few_clusters():
    x, labels = planted(2000, 2, 6, spread=30, seed=1)
    fits = {penalty: pc.fit(pc.DPMeans(penalty), x) for penalty in (4, 40, 1e6)}
    assert same_partition(fits[40].labels, labels)
    assert fits[4].k > fits[40].k > fits[1e6].k == 1
    for penalty, fit in fits.items():
        distances = ((x - fit.params["mean"][fit.labels]) ** 2).sum(axis=1)
        assert distances.max() <= penalty
        assert fit.inertia == pytest.approx(distances.sum())


@pytest.mark.parametrize(("name", "engine"), [("annealing", "Annealing"), ("stochastic_em", "StochasticEM")])
@pytest.mark.parametrize("model", [pc.GMM(3), pc.Mixture(Diagonal(), 3), pc.KMeans(3)], ids=str)
def test_gallery_engines_reach_the_maximum(name, engine, model):
    x = planted(300, 2, 3, spread=10, seed=1)[0]
    fit = pc.fit(model, x, getattr(from_gallery("inference", name), engine)())
    assert fit.history[-1] == pytest.approx(pc.fit(model, x).history[-1], abs=1e-3)
    assert fit.converged


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: pc.fit(pc.GMM(2, "VEV"), blobs(), pc.Gibbs()), "'VEV'.*only EM"),
        (lambda: pc.fit(pc.GMM(2, "EVI"), blobs(), pc.NUTS()), "'EVI'.*only EM"),
        (lambda: pc.fit(pc.KMeans(2), blobs(), pc.VI()), "engine is EM"),
        (lambda: pc.fit(pc.DPMeans(2), blobs(), pc.Gibbs()), "engine is EM"),
        (lambda: pc.fit(pc.DPMeans(1e-9), planted(3000, 2, 2)[0]), "raise it"),
        (lambda: pc.fit(pc.DirichletProcess(pc.Gaussian()), blobs(), pc.EM()), "Gibbs and VI"),
        (lambda: pc.fit(pc.DirichletProcess(pc.Gaussian()), blobs(), pc.NUTS()), "Gibbs and VI"),
        (lambda: pc.fit(pc.GMM(2), blobs(), pc.Gibbs(), frequencies=np.full(300, 0.5)), "whole frequencies"),
        (lambda: pc.fit(pc.GMM(2), blobs(), pc.Gibbs(keep=["sigma"])), "'sigma'"),
        (lambda: pc.fit(pc.GMM(2), blobs(), pc.EM(batch_size=9), groups=np.arange(300) // 3), "groups"),
        (lambda: pc.fit(pc.Mixture(pc.Gaussian(prior_scale=-1), 2), blobs(), pc.VI()), "prior_scale"),
        (lambda: pc.fit(pc.GMM(2), blobs()).draws, "no posterior"),
        (lambda: pc.fit(pc.GMM(2), blobs(), pc.VI()).intervals(95), "between 0 and 1"),
        (lambda: pc.fit(pc.GMM(2), planted(20_000, 2, 2)[0], pc.VI()).co_clustering(), "limit is 10,000"),
        (lambda: pc.Gibbs(chains=0), "chains"),
    ],
)
def test_refusals_name_the_cause(call, cause):
    with pytest.raises(pc.InputError, match=cause):
        call()
