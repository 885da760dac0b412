"""Gibbs, VI and custom families against NumPyro and scikit-learn."""

from functools import partial

import numpy as np

from benchmarks.gaussian import ITERATIONS, clusters, start
from benchmarks.harness import Case

STRENGTH, DEGREES, SCALE = 0.01, 3.0, 1.0


def lowest_ess(means, variances, weights):
    """Of chains x draws x k x ... arrays, with each draw's clusters in the order of their first mean."""
    from numpyro.diagnostics import effective_sample_size

    order = np.argsort(means[..., :1], axis=2)
    parts = [np.take_along_axis(np.asarray(one), order, 2) for one in (means, variances, weights[..., None])]
    return effective_sample_size(np.concatenate(parts, axis=-1)).min()


def gibbs(rng, gap):
    """The same model and prior. NumPyro starts at the true centres, or its chains would not share a mode."""
    n, d, k = int(2000 * rng.uniform(0.9, 1.1)), 4, 4
    centres = np.column_stack([gap * np.arange(k), rng.normal(0, 2, (k, d - 1))])
    x = centres[rng.integers(k, size=n)] + rng.normal(size=(n, d))

    def ours():
        import probclust as pc

        prior = {"prior_mean": 0, "prior_strength": STRENGTH, "prior_degrees": DEGREES, "prior_scale": SCALE}
        draws = pc.fit(pc.Mixture(pc.Gaussian("diag", **prior), k), x, pc.Gibbs()).draws
        return lambda: lowest_ess(draws["mean"], np.diagonal(draws["covariance"], 0, 3, 4), draws["weights"])

    built = []

    def numpyro_nuts():
        import jax
        import numpyro
        import numpyro.distributions as dist
        from numpyro.infer import MCMC, NUTS, init_to_value

        def model(x):
            weights = numpyro.sample("weights", dist.Dirichlet(np.ones(k)))
            variances = numpyro.sample("variances", dist.InverseGamma(DEGREES / 2, SCALE / 2).expand([k, d]))
            means = numpyro.sample("means", dist.Normal(0, (variances / STRENGTH) ** 0.5))
            components = dist.Normal(means, variances**0.5).to_event(1)
            numpyro.sample("x", dist.MixtureSameFamily(dist.Categorical(weights), components), obs=x)

        if not built:  # kept, so that warm runs reuse what NumPyro has compiled
            numpyro.set_host_device_count(4)
            values = {"means": centres, "variances": np.ones((k, d)), "weights": np.full(k, 1 / k)}
            kernel = NUTS(model, init_strategy=init_to_value(values=values))
            built.append(MCMC(kernel, num_warmup=500, num_samples=1000, num_chains=4, progress_bar=False))
        built[0].run(jax.random.key(0), x)
        draws = jax.device_get(built[0].get_samples(group_by_chain=True))
        return lambda: lowest_ess(draws["means"], draws["variances"], draws["weights"])

    return f"{n} x {d}, k = {k}, {gap} SD apart", {"probclust": ours, "NumPyro NUTS": numpyro_nuts}


def variational(rng):
    x, k = clusters(rng, 131072, 16, 16, spread=1), 16
    labels = start(x, k)

    def ours():
        import probclust as pc

        fit = pc.fit(pc.GMM(k), x, pc.VI(tol=0, max_iter=ITERATIONS + 1), init=labels)
        assert len(fit.labels) == len(x)
        return fit.elbo / len(x)

    def scikit_learn():
        from sklearn.mixture import BayesianGaussianMixture

        kind = {
            "weight_concentration_prior_type": "dirichlet_distribution",
            "init_params": "random_from_data",
        }
        BayesianGaussianMixture(n_components=k, tol=0, max_iter=ITERATIONS, **kind).fit_predict(x)
        return np.nan  # its bound leaves out the constants

    return f"{len(x)} x 16, k = {k}", {"probclust": ours, "scikit-learn": scikit_learn}


def custom(rng, rows, one_start=False):
    """Student-t clusters. SVI has one good start, and stops when 25 steps change it by under 1e-6 per row."""
    n, k = int(rows * rng.uniform(0.9, 1.1)), 3
    labels = rng.choice(k, n, p=[0.5, 0.3, 0.2])
    x = np.array([0, 6, 13])[labels] + np.array([1, 0.7, 1.5])[labels] * rng.standard_t(5, n)

    centres = np.quantile(x, [0.2, 0.6, 0.9])

    def priors():
        import numpyro.distributions as dist

        return {"df": dist.Gamma(2, 0.1), "loc": dist.Normal(0, 30), "scale": dist.LogNormal(0, 2)}

    def ours():
        import numpyro.distributions as dist

        import probclust as pc

        class Student(pc.Family):
            def prior(self, data):
                return priors()

            def likelihood(self, params):
                return dist.StudentT(**params)

        fit = pc.fit(pc.Mixture(Student(), k), x, init=centres if one_start else None)
        return lambda: fit.log_likelihood / n

    built = []

    def numpyro_svi():
        import jax
        import numpyro
        import numpyro.distributions as dist
        from numpyro.infer import SVI, Trace_ELBO, init_to_value
        from numpyro.infer.autoguide import AutoDelta

        def mixture(weights, **params):
            return dist.MixtureSameFamily(dist.Categorical(weights), dist.StudentT(**params))

        def model(x):
            params = {name: numpyro.sample(name, prior.expand([k])) for name, prior in priors().items()}
            numpyro.sample(
                "x", mixture(numpyro.sample("weights", dist.Dirichlet(np.ones(k))), **params), obs=x
            )

        if not built:
            values = {"loc": centres, "scale": np.ones(k), "df": np.full(k, 10.0)}
            guide = AutoDelta(
                model, init_loc_fn=init_to_value(values=values | {"weights": np.full(k, 1 / k)})
            )
            svi = SVI(model, guide, numpyro.optim.Adam(0.1), Trace_ELBO())
            steps = jax.jit(
                lambda state, x: jax.lax.scan(lambda state, _: svi.update(state, x), state, length=25)
            )
            built.extend([svi, steps, svi.init(jax.random.key(0), x)])
        svi, steps, state = built
        losses = [np.inf]
        while len(losses) < 200:
            state, recent = steps(state, x)
            losses.append(float(recent[-1]) / n)
            if abs(losses[-2] - losses[-1]) < 1e-6:
                break
        return lambda: mixture(**svi.guide.median(svi.get_params(state))).log_prob(x).mean()

    return f"{n} rows, Student-t, k = {k}", {"probclust": ours, "NumPyro SVI": numpyro_svi}


CASES = [
    *(
        Case(f"gibbs-{name}", partial(gibbs, gap=gap), 20, 2, cold_target=5, patience=200, per_objective=True)
        for name, gap in (("apart", 6), ("overlapping", 3))
    ),
    Case("vi", variational, 15),
    Case("custom-large", partial(custom, rows=100_000), 3, repeats=3),
    Case("custom-one-start", partial(custom, rows=100_000, one_start=True), 3, repeats=3),
    Case("custom-small", partial(custom, rows=1000), None, repeats=3, cold_target=1),
]
