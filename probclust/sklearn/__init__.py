"""scikit-learn estimators: `GMM`, `KMeans`, `LDA`, and `Clusterer` for any model.

Each keeps its `Fit` as `fit_`. Whole-number `sample_weight`s are frequencies, and others sampling weights.
"""

from probclust.sklearn.centres import KMeans
from probclust.sklearn.clusterer import Clusterer
from probclust.sklearn.gaussians import GMM
from probclust.sklearn.topics import LDA

__all__ = ["GMM", "LDA", "Clusterer", "KMeans"]
