"""The multivariate Gaussian, with the 14 covariance models of Celeux and Govaert (1995)."""

from probclust.families.gaussian.family import Gaussian

__all__ = ["Gaussian"]
