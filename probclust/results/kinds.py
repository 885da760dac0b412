"""Which `Fit` a coupled model gets."""

from probclust.models.coupled import CoupledModel
from probclust.results.blend_fit import BlendFit
from probclust.results.coupled_fit import CoupledFit


def fit_type(model: CoupledModel) -> type[CoupledFit]:
    return BlendFit
