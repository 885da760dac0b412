"""Scores of a clustering: against the data, as `f(data, labels)`, or known classes, as `f(truth, labels)`.

Labels are any hashable values, or a `Fit`. Rows with the label `noise` are left out. Against the data that is
-1 by default, since noise is not a cluster. Against known classes it is None, so that a method cannot gain by
calling the hard rows noise.
"""

from probclust.metrics.calibration import calibration_error
from probclust.metrics.external import ami, ari, contingency, entropy, nmi, purity, rand
from probclust.metrics.internal import (
    between_ss,
    calinski_harabasz,
    davies_bouldin,
    incidence_correlation,
    mean_silhouette,
    silhouette,
    within_ss,
)
from probclust.metrics.networks import modularity

__all__ = [
    "ami",
    "ari",
    "between_ss",
    "calibration_error",
    "calinski_harabasz",
    "contingency",
    "davies_bouldin",
    "entropy",
    "incidence_correlation",
    "mean_silhouette",
    "modularity",
    "nmi",
    "purity",
    "rand",
    "silhouette",
    "within_ss",
]
