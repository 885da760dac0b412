"""Checks that a likelihood is a distribution, and that the closed forms belong to it."""

import math

import jax
import numpy as np
from numpyro.distributions import biject_to
from scipy.stats import multivariate_t

from probclust.families.columns import Columns
from probclust.families.conjugate import Conjugacy
from probclust.families.density import log_probability
from probclust.families.von_mises_fisher import VonMisesFisher
from probclust.inference.em import EM
from probclust.testing.subject import LARGEST_Z, NotApplicableError, Subject, require

_ROWS = 50_000


def normalisation(subject: Subject) -> None:
    """The density adds up to 1."""
    if isinstance(subject.family, Columns | VonMisesFisher):
        raise NotApplicableError("its rows are neither all counts nor free in space")
    try:
        rows = subject.simulate(_ROWS, varied=False).values
    except NotApplicableError:
        rows = subject.table.values
    total, error = (_discrete_total if subject.density.discrete else _continuous_total)(subject, rows)
    if error > 0.05:
        raise NotApplicableError("rows are too varied for the total to be estimated")
    require(
        abs(total - 1) < 1e-3 + LARGEST_Z * error, f"the density adds up to {total:.4f} ± {error:.4f}, not 1"
    )


def _densities(subject: Subject, rows: np.ndarray) -> np.ndarray:
    return np.asarray(
        subject.log_likelihoods(subject.table.of_rows(rows, subject.covariates(len(rows), False)))
    )


def _discrete_total(subject: Subject, rows: np.ndarray) -> tuple[float, float]:
    if rows.shape[1] == 1 and np.ptp(rows) < 10**5:
        reach = 10 * np.ptp(rows) + 1000
        return np.exp(
            _densities(subject, np.arange(rows.min() - reach, rows.max() + reach)[:, None])
        ).sum(), 0
    distinct, times = np.unique(rows, axis=0, return_counts=True)
    unseen = (times == 1).sum()  # by Good and Turing, their share is that of the rows never drawn
    total = np.exp(_densities(subject, distinct)).sum() + unseen / len(rows)
    return total, 2 * math.sqrt(unseen + 1) / len(rows) + (unseen > len(rows) / 2)


def _continuous_total(subject: Subject, rows: np.ndarray) -> tuple[float, float]:
    """By importance sampling from a heavy-tailed fit to the rows, on the unconstrained scale."""
    density = subject.density
    covariates = subject.covariates(1, False)
    support = density.distribution(subject.values, None if covariates is None else covariates[0]).support
    try:
        transform = biject_to(support)
    except (NotImplementedError, TypeError):
        raise NotApplicableError(f"its support, {support}, has no bijector") from None
    free = np.asarray(jax.vmap(transform.inv)(rows.reshape(-1, *density.row_shape)))
    flat = free.reshape(len(free), -1)
    flat = np.clip(flat, *np.quantile(flat[np.isfinite(flat).all(axis=1)], [0.002, 0.998], axis=0))
    scale = flat.std(axis=0)
    proposal = multivariate_t(np.zeros(len(scale)), 1.5 * np.atleast_2d(np.corrcoef(flat.T)), df=3)
    noise = proposal.rvs(4 * _ROWS, subject.rng).reshape(-1, len(scale))
    points = (flat.mean(axis=0) + noise * scale).reshape(-1, *free.shape[1:])
    values = jax.vmap(transform)(points)
    jacobians = np.asarray(jax.vmap(transform.log_abs_det_jacobian)(points, values)).reshape(len(points), -1)
    log_ratios = _densities(subject, np.asarray(values).reshape(len(points), -1)) + jacobians.sum(axis=1)
    ratios = np.nan_to_num(np.exp(log_ratios - proposal.logpdf(noise) + np.log(scale).sum()), posinf=0)
    return ratios.mean(), ratios.std() / math.sqrt(len(ratios))


def sampling(subject: Subject) -> None:
    """Rows are drawn from the density that scores them: the mean gradient is 0."""
    table = subject.simulate(_ROWS // 2)
    if not subject.density.size:
        raise NotApplicableError("it has no parameters")
    gradients = np.asarray(jax.jacfwd(lambda free: subject.log_likelihoods(table, free))(subject.free))
    require(np.isfinite(subject.log_likelihoods(table)).all(), "it draws rows that it gives no density")
    z = gradients.mean(axis=0) / (gradients.std(axis=0) / math.sqrt(len(gradients)) + 1e-300)
    for parameter in subject.density.parameters:
        require(
            np.abs(z[parameter.span]).max() < LARGEST_Z,
            f"its draws and its density disagree about {parameter.name!r}",
        )


def statistics(subject: Subject) -> None:
    """The posterior is the prior times the likelihood, and closed-form EM reaches the maximum."""
    family, table = subject.family, subject.table
    if hasattr(family, "posterior"):
        conjugacy, few = Conjugacy(subject.density.family, table, with_prior=True), table.take(slice(7))
        by_row = jax.vmap(conjugacy.statistics)(jax.numpy.asarray(few.buffer), few.context.covariates)
        sums = by_row[: few.n_rows].sum(axis=0)
        evidences = []
        for _ in range(4):
            free = subject.free + 0.2 * subject.density.spread * subject.rng.standard_normal(
                len(subject.free)
            )
            values = conjugacy.constrain(free)
            joint = log_probability(conjugacy.priors, values) + subject.log_likelihoods(few, free).sum()
            evidences.append(joint - conjugacy.log_posterior(sums, values))
        require(
            np.ptp(evidences) < 1e-6 * (1 + np.abs(evidences).max()),
            "statistics and posterior do not give the prior times the likelihood",
        )
    elif subject.problem.bind("likelihood").differentiable:
        raise NotApplicableError("it has no closed forms")
    closed, general = (subject.fit(one, 1, table).log_likelihood for one in (family, [family]))
    require(
        abs(closed - general) < 1e-3,
        f"its estimate has log-likelihood {closed:.4f}, but the maximum is {general:.4f}",
    )


def recovery(subject: Subject) -> None:
    """A fit to simulated rows is as much likelier than the truth as Wilks's theorem allows."""
    table, size = subject.simulate(2000), subject.density.size
    excess = 2 * (
        subject.fit(subject.family, 1, table).log_likelihood - float(subject.log_likelihoods(table).sum())
    )
    require(excess > -0.01, f"the fit to simulated rows is {-excess / 2:.2f} nats less likely than the truth")
    require(excess < size + 6 * math.sqrt(2 * size) + 15, "the fit to simulated rows is far from the truth")


def monotone_em(subject: Subject) -> None:
    """Plain EM on two clusters never lowers the log-likelihood."""
    if not subject.density.size:
        raise NotApplicableError("it has no parameters")
    table = subject.table
    start = table.values[:, 0].argsort(kind="stable").argsort() >= table.n_rows // 2
    history = subject.fit(subject.family, 2, table, EM(tol=0, max_iter=25), start.astype(np.int32)).history
    fall = -np.diff(history).min(initial=0)
    require(fall < 1e-9 * np.abs(history).max(), f"an iteration lowered the log-likelihood by {fall:.3g}")
