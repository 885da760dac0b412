"""For each built-in family: two planted clusters, and the log density of a row's observed cells by SciPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import integrate, stats
from scipy.special import expit, logsumexp

import probclust as pc


class Case(NamedTuple):
    family: Any
    draw: Callable
    """(rng, labels, covariates) to rows."""
    oracle: Callable
    """(one cluster's params, row, which cells are seen, the row's covariates) to a log density."""
    covariates: tuple = ()


def _cellwise(make):
    def oracle(params, row, seen, covariates):
        frozen = make(params, covariates)
        return (frozen.logpmf if hasattr(frozen.dist, "pmf") else frozen.logpdf)(row)[seen].sum()

    return oracle


def _pick(labels, *rows):
    return np.array(rows, float)[labels]


_MATRICES = np.array([[[1, 0.7, 0.2], [0.7, 1, -0.1], [0.2, -0.1, 0.6]], np.diag([0.5, 2, 1]) + 0.3])


def _normal(rng, labels, degrees=None):
    noise = np.einsum("nij,nj->ni", np.linalg.cholesky(_MATRICES)[labels], rng.normal(size=(len(labels), 3)))
    stretch = 1 if degrees is None else np.sqrt(degrees / rng.chisquare(degrees, (len(labels), 1)))
    return _pick(labels, (10, 0, -3), (15, 4, 1)) + noise * stretch


def _gaussian(params, row, seen, covariates):
    return stats.multivariate_normal(params["mean"][seen], params["covariance"][np.ix_(seen, seen)]).logpdf(
        row[seen]
    )


def _student(params, row, seen, covariates):
    return stats.multivariate_t(
        params["mean"][seen], params["scale"][np.ix_(seen, seen)], params["degrees"]
    ).logpdf(row[seen])


def _categories(rng, labels, _=None):
    """Six items, with 2, 3 and 4 levels."""
    columns = []
    for count in (2, 3, 4, 2, 3, 4):
        chances = np.stack([np.geomspace(6, 1, count), np.geomspace(1, 6, count)])[labels]
        columns.append(
            (chances.cumsum(1) < rng.random((len(labels), 1)) * chances.sum(1, keepdims=True)).sum(1)
        )
    return np.column_stack(columns) * 1.0


def _categorical(params, row, seen, covariates):
    return np.log(params["probabilities"][np.flatnonzero(seen), row[seen].astype(int)]).sum()


def _multinomial(params, row, seen, covariates):
    chances = params["probabilities"][seen]
    return stats.multinomial(row[seen].sum(), chances / chances.sum()).logpmf(row[seen])


def _directions(rng, labels, _):
    both = [
        stats.vonmises_fisher(np.array(mean), 12).rvs(len(labels), rng)
        for mean in ([0.6, 0.8, 0], [0, -0.6, 0.8])
    ]
    return np.where(labels[:, None], both[1], both[0])


def _direction(params, row, seen, covariates):
    density = stats.vonmises_fisher(params["direction"], params["concentration"])
    if seen.all():
        return density.logpdf(row)
    radius = np.sqrt(1 - (row[seen] ** 2).sum())

    def at(*hidden):
        whole = row.copy()
        whole[~seen] = radius * np.array(hidden)
        return density.pdf(whole)

    if seen.sum() == 2:
        return np.log((at(1) + at(-1)) / radius)
    return np.log(
        integrate.fixed_quad(np.vectorize(lambda t: at(np.cos(t), np.sin(t))), 0, 2 * np.pi, n=60)[0]
    )


def _line(labels, covariates):
    terms = np.column_stack([np.ones(len(labels)), covariates["x"] - 50, covariates["arm"] == "treated"])
    return (_pick(labels, (0.3, 0.5, 0.4), (2.2, -0.3, -0.5)) * terms).sum(axis=1)


def _predictor(params, covariates):
    return np.array([params["coef"] @ [1, covariates["x"], covariates["arm"] == "treated"]])


def _mixed(rng, labels, _):
    counts = rng.poisson(_pick(labels, (2,), (7,)))
    return np.hstack([_normal(rng, labels), counts, _categories(rng, labels)[:, :2]])


def _side_by_side(params, row, seen, covariates):
    total = _gaussian(params, row[:3], seen[:3], None) if seen[:3].any() else 0
    total += stats.poisson(params["rate"]).logpmf(row[3]) if seen[3] else 0
    return total + _categorical(params, row[4:], seen[4:], None)


CASES = {
    "gaussian": Case(pc.Gaussian(), lambda rng, z, _: _normal(rng, z), _gaussian),
    "diagonal": Case(pc.Gaussian("diag"), lambda rng, z, _: _normal(rng, z), _gaussian),
    "student": Case(pc.StudentT(), lambda rng, z, _: _normal(rng, z, degrees=4), _student),
    "poisson": Case(
        pc.Poisson(),
        lambda rng, z, _: rng.poisson(_pick(z, (1, 8, 300), (6, 3, 330))),
        _cellwise(lambda p, _: stats.poisson(p["rate"])),
    ),
    "negative_binomial": Case(
        pc.NegativeBinomial(),
        lambda rng, z, _: rng.negative_binomial(4, 4 / (4 + _pick(z, (2, 40, 5), (20, 6, 30)))),
        _cellwise(lambda p, _: stats.nbinom(p["concentration"], 1 / (1 + p["mean"] / p["concentration"]))),
    ),
    "gamma": Case(
        pc.Gamma(),
        lambda rng, z, _: (
            rng.gamma(_pick(z, (0.7, 5, 30), (6, 9, 30))) * _pick(z, (1, 1e-3, 1e4), (1, 3e-3, 2e4))
        ),
        _cellwise(lambda p, _: stats.gamma(p["concentration"], scale=1 / p["rate"])),
    ),
    "beta": Case(
        pc.Beta(),
        lambda rng, z, _: rng.beta(_pick(z, (0.6, 8, 30), (5, 2, 40)), _pick(z, (4, 3, 60), (2, 6, 30))),
        _cellwise(lambda p, _: stats.beta(p["alpha"], p["beta"])),
    ),
    "bernoulli": Case(
        pc.Bernoulli(),
        lambda rng, z, _: rng.random((len(z), 10)) < _pick(z, [0.2] * 10, [0.8] * 10),
        _cellwise(lambda p, _: stats.bernoulli(p["probability"])),
    ),
    "binomial": Case(
        pc.Binomial("trials"),
        lambda rng, z, c: rng.binomial(c["trials"].to_numpy()[:, None], _pick(z, (0.2, 0.7), (0.6, 0.3))),
        _cellwise(lambda p, c: stats.binom(c["trials"], p["probability"])),
        ("trials",),
    ),
    "categorical": Case(pc.Categorical(), _categories, _categorical),
    "multinomial": Case(
        pc.Multinomial(),
        lambda rng, z, _: rng.multinomial(
            rng.integers(15, 40, len(z)), _pick(z, (0.5, 0.3, 0.1, 0.1), (0.1, 0.2, 0.3, 0.4))
        ),
        _multinomial,
    ),
    "direction": Case(pc.VonMisesFisher(), _directions, _direction),
    "linear": Case(
        pc.Regression(offset="offset"),
        lambda rng, z, c: rng.normal(_line(z, c) + c["offset"], 0.2 + 0.1 * z)[:, None],
        _cellwise(lambda p, c: stats.norm(_predictor(p, c) + c["offset"], p["sigma"])),
        ("x", "arm", "offset"),
    ),
    "log_linear": Case(
        pc.Regression("poisson", offset="offset"),
        lambda rng, z, c: rng.poisson(np.exp(_line(z, c) + c["offset"]))[:, None],
        _cellwise(lambda p, c: stats.poisson(np.exp(_predictor(p, c) + c["offset"]))),
        ("x", "arm", "offset"),
    ),
    "logistic": Case(
        pc.Regression("binomial", trials="trials"),
        lambda rng, z, c: rng.binomial(c["trials"], expit(2 * _line(z, c) - 2.5))[:, None],
        _cellwise(lambda p, c: stats.binom(c["trials"], expit(_predictor(p, c)))),
        ("x", "arm", "trials"),
    ),
    "columns": Case(
        pc.Columns({(0, 1, 2): pc.Gaussian(), 3: pc.Poisson(), 4: pc.Categorical(), 5: pc.Categorical()}),
        _mixed,
        _side_by_side,
    ),
}


class Sample(NamedTuple):
    values: np.ndarray
    whole: np.ndarray
    labels: np.ndarray
    covariates: Any


def sample_of(name, n=400, gaps=0.0, seed=0):
    """Cluster 0 has 60% of the rows."""
    rng, case = np.random.default_rng(seed), CASES[name]
    labels = (rng.random(n) < 0.4).astype(int)
    covariates = pd.DataFrame(
        {
            "x": rng.normal(50, 1, n),
            "arm": rng.choice(["control", "treated"], n),
            "offset": rng.uniform(1, 2, n),
            "trials": rng.integers(15, 40, n),
        }
    )
    whole = np.asarray(case.draw(rng, labels, covariates), float)
    values = np.where(rng.random(whole.shape) < gaps, np.nan, whole)
    return Sample(values, whole, labels, covariates[list(case.covariates)] if case.covariates else None)


def log_joint(name, fit, sample):
    """Rows x k, by SciPy from a fit's public parameters."""
    rows = [None] * len(sample.values) if sample.covariates is None else sample.covariates.to_dict("records")
    clusters = [{key: values[cluster] for key, values in fit.params.items()} for cluster in range(fit.k)]
    return np.log(fit.weights) + [
        [
            CASES[name].oracle(params, row, seen, own) if (seen := ~np.isnan(row)).any() else 0
            for params in clusters
        ]
        for row, own in zip(sample.values, rows, strict=True)
    ]


def log_density(name, fit, sample):
    return logsumexp(log_joint(name, fit, sample), axis=1)
