"""The engine's state again, from the reported parameters of a loaded fit."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from probclust.errors import NotAvailableError
from probclust.inference.base import Problem, Solution
from probclust.inference.maxima import Maximum, climber_for
from probclust.inference.progress import Progress
from probclust.models.kmeans import KMeans

if TYPE_CHECKING:
    from probclust.results.mixture_fit import MixtureFit


def resumed(fit: "MixtureFit") -> Solution:
    """One parameter step on a few weighted rows that have each cluster's size, mean and covariance."""
    model: Any = fit._settled
    centres = isinstance(model, KMeans)
    if not (centres or (model.is_plain_gaussian and fit.estimator == "maximum likelihood")):
        raise NotAvailableError(
            "a loaded fit can be updated only if it is of KMeans, LDA, or GMM by maximum "
            "likelihood: for others, "
            "start again with pc.fit(model, rows, init=fit)"
        )
    rows = fit.params["mean"][:, None]
    if not centres:
        steps = np.linalg.cholesky(fit.params["covariance"] * rows.shape[2]).mT
        rows = np.concatenate([rows + steps, rows - steps], axis=1)
    labels = np.repeat(np.arange(fit.k, dtype=np.int32), rows.shape[1])
    table = fit._table.of_rows(rows.reshape(len(labels), -1), None, fit.sizes[labels] / rows.shape[1])
    problem = Problem(model, table, fit.k, 0, labels, Progress(False))
    climber = climber_for(problem.bind("likelihood"), problem)
    (step,) = climber.climb([climber.start(labels)], tol=0, max_iter=1)
    # The statistics wanted are those that made the parameters, and not those of the pass after.
    (first,) = climber.climb([climber.start(labels)], tol=0, max_iter=0)
    solution = Maximum(climber, step, step.objective).solution(fit.estimator)
    return replace(solution, statistics=first.run.statistics(climber.structure))
