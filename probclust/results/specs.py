"""Models, families and engines as a name and arguments. A user's own are kept by their description only."""

import copy
import dataclasses
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probclust.data.codings import plain
from probclust.data.preparation import Prepare
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.auto import Auto
from probclust.families.base import Components, Family
from probclust.families.beta import Beta
from probclust.families.binomial import Bernoulli, Binomial
from probclust.families.categorical import Categorical
from probclust.families.clusters import OpaqueClusters
from probclust.families.columns import Columns
from probclust.families.gamma import Gamma
from probclust.families.gaussian import Gaussian
from probclust.families.multinomial import Multinomial
from probclust.families.negative_binomial import NegativeBinomial
from probclust.families.poisson import Poisson
from probclust.families.regression import Regression
from probclust.families.student import StudentT
from probclust.families.uniform import Uniform
from probclust.families.von_mises_fisher import VonMisesFisher
from probclust.geometry.distances import Distance
from probclust.inference.base import Engine, Problem, Solution
from probclust.inference.bp import BP
from probclust.inference.em import EM
from probclust.inference.gibbs import Gibbs
from probclust.inference.nuts import NUTS
from probclust.inference.vi import VI
from probclust.models.blend.model import LDA, MixedMembership
from probclust.models.kmeans import KMeans
from probclust.models.mixture import Mixture
from probclust.models.network.model import MMSB, SBM
from probclust.models.potts.model import Potts
from probclust.models.unbounded import DirichletProcess, DPMeans
from probclust.runtime import Class, pytree, static

_FAMILIES = (
    Auto,
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Columns,
    Gamma,
    Gaussian,
    Multinomial,
    NegativeBinomial,
)
_OTHERS = Poisson, Regression, StudentT, Uniform, VonMisesFisher, Mixture, KMeans, DirichletProcess, DPMeans
_KNOWN: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *_FAMILIES,
        *_OTHERS,
        LDA,
        MixedMembership,
        SBM,
        MMSB,
        Potts,
        BP,
        EM,
        VI,
        Gibbs,
        NUTS,
        Distance,
        Prepare,
    )
}


def saveable(kind: Class) -> Class:
    """For the dataclasses of the parts below this one."""
    _KNOWN[kind.__name__] = kind
    return kind


@dataclass(frozen=True, repr=False)
class _Described:
    name: str
    text: str

    def __repr__(self) -> str:
        return self.text


class AbsentEngine(_Described, Engine):
    def solve(self, problem: Problem) -> Solution:
        raise InputError(f"{self} is a custom engine, whose code is not saved with a fit")


class AbsentFamily(_Described, Family):
    def refusal(self) -> InputError:
        return InputError(f"{self} is a custom family, whose code is not saved: use pc.load(path, model=...)")

    def settled_on(self, table: Table) -> Family:
        raise self.refusal()

    def likelihood(self, params: Any) -> Any:
        raise self.refusal()

    def read_clusters(self, table: Table, params: dict[str, np.ndarray]) -> OpaqueClusters:
        return _AbsentClusters(self, table, params)


class _AbsentClusters(OpaqueClusters):
    def restored(self, count: int) -> tuple[Any, Any]:
        return _Absent(self.family), np.zeros(count)

    def simulate(self, *arguments: Any, **options: Any) -> Any:
        raise self.family.refusal()

    means = simulate


@pytree
class _Absent(Components):
    family: AbsentFamily = static()

    def reading(self, *arguments: Any) -> Any:
        raise self.family.refusal()

    width = row_cost = form = describe = reading  # type: ignore[assignment]


def to_spec(thing: Any) -> dict[str, Any]:
    name = type(thing).__name__
    if _KNOWN.get(name) is type(thing):
        fields = (one.name for one in dataclasses.fields(thing) if not one.metadata.get("private"))
        return {"type": name, "arguments": {field: getattr(thing, field) for field in fields}}
    if isinstance(thing, Family | Engine):
        kind = "custom family" if isinstance(thing, Family) else "custom engine"
        return {
            "type": kind,
            "arguments": {"name": thing.name if isinstance(thing, _Described) else name, "text": repr(thing)},
        }
    if name == "Gamma":  # NumPyro's, as the prior of a rate
        return {
            "type": "Gamma prior",
            "arguments": {"concentration": thing.concentration, "rate": thing.rate},
        }
    return {"type": "text", "arguments": {"text": str(thing)}}


def from_spec(spec: Mapping[str, Any]) -> Any:
    if spec["type"] == "Gamma prior":
        import numpyro.distributions as dist

        return dist.Gamma(*(np.asarray(spec["arguments"][name]) for name in ("concentration", "rate")))
    makers: dict[str, Any] = _KNOWN | {
        "custom family": AbsentFamily,
        "custom engine": AbsentEngine,
        "text": lambda text: text,
    }
    return makers[spec["type"]](**spec["arguments"])


def with_code_of(saved: Any, given: Any) -> Any:
    """The saved model, with the user's own families taken from the `given` one."""
    if type(given).__name__ != type(saved).__name__ or given.most_clusters != saved.most_clusters:
        raise InputError(f"model is {given}, but the file holds a fit of {saved}")
    if isinstance(saved, SBM) and saved.attributes is not None:
        return replace(saved, attributes=_graft(saved.attributes, given.attributes))
    if not isinstance(saved, Mixture | DirichletProcess | MixedMembership | Potts):
        return saved
    if not isinstance(saved.family, tuple):
        return replace(saved, family=_graft(saved.family, given.family))
    if not isinstance(given.family, tuple):
        raise InputError(f"model is {given}, but the file holds a fit of {saved}")
    return replace(saved, family=[_graft(*pair) for pair in zip(saved.family, given.family, strict=True)])


def _graft(saved: Family, given: Any) -> Family:
    if isinstance(saved, AbsentFamily):
        if type(given).__name__ != saved.name:
            raise InputError(f"model has {given} where the saved fit has {saved}")
        return copy.deepcopy(given)
    if not isinstance(saved, Columns):
        return saved
    assigned = getattr(given, "families", None) or getattr(given, "overrides", None) or {}

    def family_of(name: Hashable) -> Any:
        keys = ((key, key if isinstance(key, tuple | range) else ()) for key in assigned)
        return next((assigned[key] for key, names in keys if name in map(plain, (key, *names))), None)

    return replace(
        saved, families={names: _graft(own, family_of(names[0])) for names, own in saved.families.items()}
    )
