"""Clustering as generative models in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from probclust import classical as classical
    from probclust import metrics as metrics
    from probclust import plot as plot
    from probclust import sklearn as sklearn
    from probclust import testing as testing
    from probclust.api import fit as fit
    from probclust.api import load as load
    from probclust.api import segment as segment
    from probclust.checkpoints import Checkpoint as Checkpoint
    from probclust.data.preparation import Prepare as Prepare
    from probclust.data.streams import Stream as Stream
    from probclust.errors import InputError as InputError
    from probclust.families.auto import Auto as Auto
    from probclust.families.base import Family as Family
    from probclust.families.beta import Beta as Beta
    from probclust.families.binomial import Bernoulli as Bernoulli
    from probclust.families.binomial import Binomial as Binomial
    from probclust.families.categorical import Categorical as Categorical
    from probclust.families.columns import Columns as Columns
    from probclust.families.gamma import Gamma as Gamma
    from probclust.families.gaussian import Gaussian as Gaussian
    from probclust.families.multinomial import Multinomial as Multinomial
    from probclust.families.negative_binomial import NegativeBinomial as NegativeBinomial
    from probclust.families.poisson import Poisson as Poisson
    from probclust.families.regression import Regression as Regression
    from probclust.families.student import StudentT as StudentT
    from probclust.families.uniform import Uniform as Uniform
    from probclust.families.von_mises_fisher import VonMisesFisher as VonMisesFisher
    from probclust.geometry.clouds import distances as distances
    from probclust.geometry.distances import Distance as Distance
    from probclust.inference.base import Engine as Engine
    from probclust.inference.bp import BP as BP
    from probclust.inference.em import EM as EM
    from probclust.inference.gibbs import Gibbs as Gibbs
    from probclust.inference.nuts import NUTS as NUTS
    from probclust.inference.steps import Steps as Steps
    from probclust.inference.vi import VI as VI
    from probclust.models.blend.model import LDA as LDA
    from probclust.models.blend.model import MixedMembership as MixedMembership
    from probclust.models.kmeans import KMeans as KMeans
    from probclust.models.mixture import GMM as GMM
    from probclust.models.mixture import Mixture as Mixture
    from probclust.models.network.model import MMSB as MMSB
    from probclust.models.network.model import SBM as SBM
    from probclust.models.potts.model import Potts as Potts
    from probclust.models.unbounded import DirichletProcess as DirichletProcess
    from probclust.models.unbounded import DPMeans as DPMeans
    from probclust.quantising import Quantised as Quantised
    from probclust.quantising import quantise as quantise
    from probclust.results.fit import Fit as Fit
    from probclust.results.segments import Segments as Segments
    from probclust.selection.checks import ppc as ppc
    from probclust.selection.checks import prior_check as prior_check
    from probclust.selection.comparison import Comparison as Comparison
    from probclust.selection.confidences import confidence as confidence
    from probclust.selection.elbows import Elbow as Elbow
    from probclust.selection.elbows import elbow as elbow
    from probclust.selection.gaps import Gap as Gap
    from probclust.selection.gaps import gap as gap
    from probclust.selection.likelihood_ratio import lrt as lrt
    from probclust.selection.ranking import compare as compare
    from probclust.selection.resampling import Stability as Stability
    from probclust.selection.resampling import stability as stability
    from probclust.selection.sweep import select as select
    from probclust.selection.tendency import Hopkins as Hopkins
    from probclust.selection.tendency import hopkins as hopkins
    from probclust.selection.verdicts import Check as Check

__version__ = "0.2.1"

# Names load on first use, so that the command line answers at once and unused parts cost nothing.
_HOMES = {
    "api": ["fit", "load", "segment"],
    "checkpoints": ["Checkpoint"],
    "data.streams": ["Stream"],
    "data.preparation": ["Prepare"],
    "geometry.clouds": ["distances"],
    "geometry.distances": ["Distance"],
    "selection.confidences": ["confidence"],
    "models.potts.model": ["Potts"],
    "quantising": ["Quantised", "quantise"],
    "errors": ["InputError"],
    "families.auto": ["Auto"],
    "families.beta": ["Beta"],
    "families.binomial": ["Bernoulli", "Binomial"],
    "families.categorical": ["Categorical"],
    "families.columns": ["Columns"],
    "families.gamma": ["Gamma"],
    "families.multinomial": ["Multinomial"],
    "families.negative_binomial": ["NegativeBinomial"],
    "families.regression": ["Regression"],
    "families.student": ["StudentT"],
    "families.von_mises_fisher": ["VonMisesFisher"],
    "results.segments": ["Segments"],
    "families.base": ["Family"],
    "families.gaussian": ["Gaussian"],
    "inference.bp": ["BP"],
    "models.blend.model": ["LDA", "MixedMembership"],
    "models.network.model": ["MMSB", "SBM"],
    "inference.em": ["EM"],
    "families.poisson": ["Poisson"],
    "families.uniform": ["Uniform"],
    "inference.base": ["Engine"],
    "inference.gibbs": ["Gibbs"],
    "inference.nuts": ["NUTS"],
    "inference.steps": ["Steps"],
    "inference.vi": ["VI"],
    "models.unbounded": ["DPMeans", "DirichletProcess"],
    "models.kmeans": ["KMeans"],
    "models.mixture": ["GMM", "Mixture"],
    "results.fit": ["Fit"],
    "selection.comparison": ["Comparison"],
    "selection.ranking": ["compare"],
    "selection.checks": ["ppc", "prior_check"],
    "selection.likelihood_ratio": ["lrt"],
    "selection.verdicts": ["Check"],
    "selection.elbows": ["Elbow", "elbow"],
    "selection.gaps": ["Gap", "gap"],
    "selection.resampling": ["Stability", "stability"],
    "selection.sweep": ["select"],
    "selection.tendency": ["Hopkins", "hopkins"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name in ("classical", "metrics", "plot", "sklearn", "testing"):
        return importlib.import_module(f"probclust.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'probclust' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"probclust.{_HOME_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
