"""Which `Fit` a coupled model gets."""

from probclust.models.coupled import CoupledModel
from probclust.models.network.model import BlockModel
from probclust.models.potts.model import Potts
from probclust.results.blend_fit import BlendFit
from probclust.results.coupled_fit import CoupledFit
from probclust.results.image_fit import ImageFit
from probclust.results.network_fit import NetworkFit


def fit_type(model: CoupledModel) -> type[CoupledFit]:
    if isinstance(model, Potts):
        return ImageFit
    return NetworkFit if isinstance(model, BlockModel) else BlendFit
