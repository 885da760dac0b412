"""Plots, by matplotlib. Each draws on `ax`, or on a new figure, and returns the axes."""

from probclust.plot.assessments import ppc, scores
from probclust.plot.blends import proportions, top_words
from probclust.plot.classical import dendrogram, eigenvalues, k_distance, reachability, simplex, u_matrix
from probclust.plot.curves import elbow, gap, stability
from probclust.plot.images import segmentation
from probclust.plot.matrices import contingency, similarity
from probclust.plot.networks import adjacency, block_matrix
from probclust.plot.profiles import profile
from probclust.plot.scatter import clusters
from probclust.plot.silhouettes import silhouette

__all__ = [
    "adjacency",
    "block_matrix",
    "clusters",
    "contingency",
    "dendrogram",
    "eigenvalues",
    "elbow",
    "gap",
    "k_distance",
    "ppc",
    "profile",
    "proportions",
    "reachability",
    "scores",
    "segmentation",
    "silhouette",
    "similarity",
    "simplex",
    "stability",
    "top_words",
    "u_matrix",
]
