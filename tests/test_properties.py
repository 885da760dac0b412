"""What must hold of every family under every engine, on data that hypothesis chooses.

All data sets are in one padded size class, so that a family and engine compile once.
"""

from dataclasses import replace

import numpy as np
import pytest
from built_in import CASES, Sample, sample_of
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from kinds_of_fit import KINDS
from support import same_partition

import probclust as pc

ENGINES = {
    "EM": pc.EM(tol=0, max_iter=15),
    "hard": pc.EM(tol=0, max_iter=15, hard=True),
    "MAP": pc.EM(tol=0, max_iter=15, map=True),
    "VI": pc.VI(tol=0, max_iter=15),
}
SAMPLERS = {"Gibbs": pc.Gibbs(2, 30, 60), "NUTS": pc.NUTS(1, 40, 40)}
CONJUGATE = (
    "gaussian",
    "diagonal",
    "poisson",
    "bernoulli",
    "binomial",
    "categorical",
    "multinomial",
    "columns",
)
# Those that other tests compile anyway.
QUICK = {("gaussian", "EM"), ("gaussian", "VI"), ("poisson", "EM")}
ROWS = 400  # as in the tests of the families

seeds, gaps = st.integers(0, 2**32), st.sampled_from([0.0, 0.15])
examples = settings(
    max_examples=5,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def pairs(*groups):
    cases = [(name, engine) for names, engines in groups for name in names for engine in engines]
    return pytest.mark.parametrize(
        ("name", "engine"),
        [pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow) for case in cases],
    )


CLOSED_FORMS = (CASES, ["EM"]), (CONJUGATE, ["hard", "MAP", "VI"])


def rows_of(sample, rows):
    covariates = None if sample.covariates is None else sample.covariates.iloc[rows].reset_index(drop=True)
    return Sample(sample.values[rows], sample.whole[rows], sample.labels[rows], covariates)


def fit_to(sample, name, engine, **options):
    """From the planted labels, so that two fits take the same path."""
    model, engine = pc.Mixture(CASES[name].family, 2), (ENGINES | SAMPLERS)[engine]
    return pc.fit(model, sample.values, engine, covariates=sample.covariates, init=sample.labels, **options)


def assert_same(first, second, tolerance):
    assert first.n == second.n and first.n_parameters == second.n_parameters
    assert first.history[-1] == pytest.approx(second.history[-1], rel=tolerance)
    for name, values in (first.params | {"weights": first.weights}).items():
        other = second.weights if name == "weights" else second.params[name]
        np.testing.assert_allclose(values, other, tolerance, tolerance * np.abs(values).max(), err_msg=name)


def tolerance_for(name, engine):
    """The default prior of a Gaussian is scaled by a rough clustering, whose starts pick rows by position."""
    return 2e-2 if engine in ("MAP", "VI") and name in ("gaussian", "diagonal", "columns") else 1e-7


@pairs(*CLOSED_FORMS)
@examples
@given(seed=seeds, gaps=gaps)
def test_the_order_of_the_rows_does_not_matter(name, engine, seed, gaps):
    sample, order = sample_of(name, ROWS, gaps, seed), np.random.default_rng(seed).permutation(ROWS)
    first, second = (fit_to(own, name, engine) for own in (sample, rows_of(sample, order)))
    assert_same(first, second, tolerance := tolerance_for(name, engine))
    np.testing.assert_allclose(first.responsibilities[order], second.responsibilities, atol=10 * tolerance)


@pairs(*CLOSED_FORMS)
@examples
@given(seed=seeds, gaps=gaps)
def test_frequencies_are_repeated_rows(name, engine, seed, gaps):
    sample = sample_of(name, ROWS, gaps, seed)
    counts = np.random.default_rng(seed).permutation(np.repeat([0, 1, 2, 3], [12, ROWS - 20, 4, 4]))
    repeated = fit_to(rows_of(sample, np.repeat(np.arange(ROWS), counts)), name, engine)
    assert_same(fit_to(sample, name, engine, frequencies=counts), repeated, tolerance_for(name, engine))


@pairs(*CLOSED_FORMS)
@examples
@given(seed=seeds, gaps=gaps, noise=st.floats(0.1, 0.9))
def test_the_objective_never_falls(name, engine, seed, gaps, noise):
    assume(not (gaps and (name, engine) == ("multinomial", "VI")))  # not conjugate, so its ELBO is sampled
    sample, rng = sample_of(name, ROWS, gaps, seed), np.random.default_rng([seed, 1])
    labels = np.where(rng.random(ROWS) < noise, rng.integers(2, size=ROWS), sample.labels)
    history = fit_to(sample._replace(labels=labels), name, engine).history
    assert np.diff(history).min(initial=0) > -1e-8 and history[-1] > history[0]


@pairs(
    (["gaussian", "diagonal", "student", "gamma", "linear"], ["EM"]),
    (["gaussian", "diagonal"], ["hard", "MAP", "VI", "Gibbs"]),
)
@examples
@given(seed=seeds, gaps=gaps, powers=st.lists(st.floats(-12, 12), min_size=3, max_size=3))
def test_units_do_not_matter(name, engine, seed, gaps, powers):
    sample = sample_of(name, ROWS, gaps, seed)
    units = 10.0 ** np.array(powers[: sample.values.shape[1]])
    covariates = (
        None
        if sample.covariates is None
        else sample.covariates.assign(offset=sample.covariates["offset"] * units[0])
    )
    scaled = sample._replace(values=sample.values * units, covariates=covariates)
    first, second = (fit_to(own, name, engine) for own in (sample, scaled))
    np.testing.assert_allclose(first.responsibilities, second.responsibilities, atol=1e-6)
    jacobian = (~np.isnan(sample.values)).sum(axis=0) @ np.log(units)
    assert first.log_likelihood == pytest.approx(second.log_likelihood + jacobian, abs=1e-5)


@pairs(*CLOSED_FORMS, (["gaussian", "poisson"], SAMPLERS))
@examples
@given(seed=seeds, gaps=gaps)
def test_a_loaded_fit_is_the_saved_one(name, engine, seed, gaps, tmp_path):
    fit, new = fit_to(sample_of(name, ROWS, gaps, seed), name, engine), sample_of(name, ROWS, gaps, seed + 1)
    fit.save(tmp_path / "fit")
    loaded = pc.load(tmp_path / "fit")
    assert loaded.summary() == fit.summary() and loaded.to_frame().equals(fit.to_frame())
    for member in ("predict_proba", "log_density"):
        first, second = (getattr(own, member)(new.values, covariates=new.covariates) for own in (fit, loaded))
        np.testing.assert_allclose(first, second, atol=1e-7)


@pairs((["gaussian", "poisson"], SAMPLERS))
@examples
@given(seed=seeds)
def test_a_posterior_depends_on_neither_order_nor_repeats(name, engine, seed):
    sample, rng = sample_of(name, ROWS, 0, seed), np.random.default_rng(seed)
    counts = rng.permutation(np.repeat([0, 1, 3], [40, ROWS - 60, 20]))
    weighted = fit_to(sample, name, engine, frequencies=counts)
    repeated = fit_to(rows_of(sample, rng.permutation(np.repeat(np.arange(ROWS), counts))), name, engine)
    for key, values in weighted.params.items():
        assert (np.abs(values - repeated.params[key]) < 1.5 * repeated.draws[key].std(axis=(0, 1))).all(), key


METHODS = {
    "KMeans": lambda unit: pc.KMeans(2),
    "Hierarchical": lambda unit: pc.classical.Hierarchical(2),
    "KMedoids": lambda unit: pc.classical.KMedoids(2),
    "DBSCAN": lambda unit: pc.classical.DBSCAN(unit, 8),
}


@pytest.mark.parametrize("name", METHODS)
@examples
@given(seed=seeds, power=st.integers(-30, 30))
def test_a_method_of_distances_ignores_order_repeats_and_a_common_unit(name, seed, power):
    rng, x = np.random.default_rng(seed), sample_of("gaussian", ROWS, 0, seed).values
    counts = rng.permutation(np.repeat([0, 1, 3], [8, ROWS - 12, 4]))
    rows = rng.permutation(np.repeat(np.arange(ROWS), counts))
    first = pc.fit(METHODS[name](1.0), x, frequencies=counts)
    second = pc.fit(METHODS[name](2.0**power), x[rows] * 2.0**power)
    assert same_partition(first.labels[rows], second.labels)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["EM", "VI"])
@pytest.mark.parametrize("name", ["topics", "grades", "blocks", "mixed_blocks"])
@examples
@given(seed=seeds)
def test_coupled_labels_climb_and_ignore_the_order_of_the_rows(name, engine, seed):
    (model, data, *_), rng = KINDS[name], np.random.default_rng(seed)
    # Priors are otherwise learnt by a search, whose starts pick rows by position.
    model = replace(model, **{prior: 0.5 for prior in ("alpha", "eta") if hasattr(model, prior)})
    order, start = (
        rng.permutation(60),
        np.where(rng.random(60) < 0.3, rng.integers(2, size=60), np.arange(60) // 30),
    )
    moved = data[order][:, order] if name.endswith("blocks") else data[order]
    first, second = (
        pc.fit(model, own, ENGINES[engine], init=init) for own, init in ((data, start), (moved, start[order]))
    )
    assert np.diff(first.history).min() > -1e-8
    orders = [second.responsibilities[:, columns] for columns in ([0, 1], [1, 0])]  # the two are of one size
    assert min(np.abs(first.responsibilities[order] - own).max() for own in orders) < 1e-6
