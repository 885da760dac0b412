"""`MixedMembership` and `LDA`."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from probclust.data.arguments import positive, whole_number
from probclust.data.blocks import round_up
from probclust.data.context import keep_covariates
from probclust.data.sources import numeric_array
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import BuiltIn, Family, check_family
from probclust.families.columns import Columns
from probclust.families.gaussian import Gaussian
from probclust.families.linear import require_cells
from probclust.families.multinomial import Multinomial
from probclust.families.special import is_count
from probclust.families.student import StudentT
from probclust.memory import in_units
from probclust.models.base import Prepared
from probclust.models.blend.emissions import Simplices
from probclust.models.blend.structure import Blend
from probclust.models.blend.vocabularies import Cells, Sections, Text, vocabulary_of
from probclust.models.coupled import MOST_CELLS, CoupledModel
from probclust.models.emissions import Emission

_FIRST_ALPHA, _FIRST_ETA = 0.1, 0.05
_SMALL_ENTRIES = 2**14


class BlendModel(CoupledModel):
    family: Any
    k: int
    alpha: Any
    eta: float | None

    def _check(self) -> None:
        object.__setattr__(self, "k", whole_number("k", self.k))
        if self.eta is not None:
            positive("eta", self.eta)
        if self.alpha is not None:
            alpha = numeric_array("alpha", self.alpha)
            if alpha.shape not in ((), (self.k,)) or not (np.isfinite(alpha) & (alpha > 0)).all():
                raise InputError(f"alpha must be a number above 0, or {self.k} of them, not {self.alpha!r}")
            object.__setattr__(self, "alpha", tuple(alpha.tolist()) if alpha.ndim else float(alpha))

    def _settings(self) -> str:
        names = "alpha", "eta"
        return "".join(f", {name}={value}" for name in names if (value := getattr(self, name)) is not None)

    @property
    def takes_sparse(self) -> bool:
        return isinstance(self.family, BuiltIn) and self.family.takes_sparse

    def require_support(self, table: Table) -> None:
        if isinstance(vocabulary_of(self.family), Text):
            require_cells(
                table, self, lambda x, _: is_count(x), "counts: whole numbers from 0, not tf-idf or shares"
            )
        else:
            self.family.require_support(table)

    def _simplices(self, vocabulary: Sections, table: Table, matrix: Any) -> Simplices:
        given, centre = vocabulary.family.prior_concentration, vocabulary.exists(table)
        eta, first = self.eta or (None if given == 1 else given), _FIRST_ETA
        if eta is None and len(centre) > 1:
            # A flat prior for each of many columns would push clusters apart, and proportions towards the
            # middle.
            pooled = (table.weights @ matrix).reshape(centre.shape) + centre / 2
            centre, first = (
                pooled * (centre.sum(axis=1) / pooled.sum(axis=1))[:, None],
                min(max(pooled.mean() / self.k / 20, 1), 10),
            )
        return Simplices(
            jax.device_put(centre), np.float64(eta or first), np.bool_(eta is None), type(vocabulary)
        )

    def _choose(self, table: Table) -> tuple[Table, Any]:
        for name, given in (("groups", table.context.groups), ("known_labels", table.context.known)):
            if given is not None:
                raise InputError(f"{self} does not use {name}: each row has proportions of its own")
        if table.covariate_layout is not None:
            if not (names := self.family.covariates_used(table)):
                raise InputError(f"{self} does not use covariates")
            table = keep_covariates(table, names)
        return self.family.choose_columns(table)

    def require_room(self, table: Table) -> None:
        self._require_cells(table.n_columns + table.n_rows)

    def _require_cells(self, each: int) -> None:
        if (cells := self.k * each) > MOST_CELLS:
            raise InputError(
                f"{self} would need tables of {cells:,} numbers on this data, each {in_units(8 * cells)} of "
                f"memory, and the limit is {MOST_CELLS:,}"
            )

    def couple(self, table: Table, room: int) -> Blend:
        vocabulary = vocabulary_of(self.family)
        words = (
            vocabulary.exists(table).size
            if isinstance(vocabulary, Sections)
            else table.n_rows * table.n_columns
        )
        self._require_cells(words + table.n_rows)
        matrix, slots = vocabulary.tokens(table), self.k
        if not matrix.nnz:
            raise InputError("every count is 0")
        emission: Emission
        if isinstance(vocabulary, Sections):
            emission = self._simplices(vocabulary, table, matrix)
            slots = (
                round_up(room, 4)
                if table.remarks.team.sum(matrix.nnz) < _SMALL_ENTRIES and room <= 16
                else -(-self.k // 4) * 4
            )
        else:
            from probclust.models.densities import Densities  # it loads NumPyro

            emission = Densities.of(self.family, table, self.k)
        alpha = np.zeros(slots)
        alpha[: self.k] = _FIRST_ALPHA if self.alpha is None else self.alpha
        return Blend(table, vocabulary, emission, matrix, table.weights, self.k, alpha, self.learns_alpha)

    @property
    def learns_alpha(self) -> bool:
        return self.alpha is None and self.k > 1


@dataclass(frozen=True, repr=False)
class MixedMembership(BlendModel):
    """Each row is a blend of `k` clusters, and each of its cells comes from one of them.

    Under `Multinomial` each token has a label, and under `Binomial` each trial. The cells of a row are
    independent given their labels, so a full covariance becomes a diagonal one.

    Args:
        alpha: the Dirichlet prior on each row's proportions: a number, or one for each cluster. By default
            it is learnt.
        eta: a symmetric Dirichlet prior for `Categorical`, `Binomial` and `Multinomial`. By default its
            strength is learnt, and for the first two it is centred on each column's own shares.
    """

    family: Family
    k: int = field()
    alpha: Any = None
    eta: float | None = None

    def __post_init__(self) -> None:
        check_family(self.family)
        self._check()

    def __repr__(self) -> str:
        return f"MixedMembership({self.family!r}, {self.k}{self._settings()})"

    def prepare(self, table: Table) -> Prepared:
        used, layout = self._choose(table)
        settled = replace(self, family=_by_cell(self.family.settled_on(used)))
        if isinstance(vocabulary_of(settled.family), Cells) and (used.sparse or used.n_columns < 2):
            raise InputError(
                f"{self} needs dense rows of at least two cells, to tell their proportions from: use Mixture"
            )
        if isinstance(vocabulary_of(settled.family), Cells) and self.eta is not None:
            raise InputError(f"{self.family} has priors of its own, and takes no eta")
        settled.require_support(used)
        return Prepared(settled, used, layout)


def _by_cell(family: Any) -> Any:
    if isinstance(family, Columns):
        return replace(family, families={names: _by_cell(own) for names, own in family.families.items()})
    full = type(family) in (Gaussian, StudentT) and family.covariance in ("full", "VVV")
    return replace(family, covariance="diag") if full else family


@dataclass(frozen=True, repr=False)
class LDA(BlendModel):
    """Latent Dirichlet allocation of a documents x words matrix of counts, dense or sparse.

    Args:
        alpha: the Dirichlet prior on each document's proportions: a number, or one for each topic.
        eta: the symmetric one on each topic's words. Both are learnt by default.
        length: that of the documents that `sample` draws. By default the data's median.
    """

    k: int = field()
    alpha: Any = None
    eta: float | None = None
    length: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._check()
        if self.length is not None:
            whole_number("length", self.length)

    def __repr__(self) -> str:
        return f"LDA({self.k}{self._settings()})"

    @property
    def family(self) -> Multinomial:
        return Multinomial(total=self.length)

    def prepare(self, table: Table) -> Prepared:
        if any(coding.kind != "boolean" for coding in table.codings.values()):
            raise InputError(
                f"LDA needs counts, but column {next(iter(table.codings))!r} holds no numbers: "
                "count the words "
                "first, with scikit-learn's CountVectorizer or `probclust topics`"
            )
        if table.n_columns < 2:
            raise InputError("LDA needs a documents x words matrix of counts, but the data has one column")
        used, layout = self._choose(table)
        self.require_support(used)
        return Prepared(replace(self, length=self.family.settled_on(used).total), used, layout)
