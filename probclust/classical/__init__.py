"""The methods without a likelihood. Each goes through `pc.fit`."""

from probclust.classical.archetypes import Archetypes
from probclust.classical.dbscan import DBSCAN, KDistance, k_distance
from probclust.classical.divisive import Divisive
from probclust.classical.fuzzy import FuzzyCMeans
from probclust.classical.hdbscan import HDBSCAN
from probclust.classical.hierarchical import Hierarchical
from probclust.classical.medoids import KMedoids
from probclust.classical.optics import OPTICS
from probclust.classical.som import SOM
from probclust.classical.spectral import Spectral

__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "OPTICS",
    "SOM",
    "Archetypes",
    "Divisive",
    "FuzzyCMeans",
    "Hierarchical",
    "KDistance",
    "KMedoids",
    "Spectral",
    "k_distance",
]
