"""`Fit`, the one result type: what the fits of all structures share."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from probclust.data.context import read_new, reread
from probclust.data.layout import Layout
from probclust.data.preparation import Preparation
from probclust.data.table import Table
from probclust.errors import InputError, NotAvailableError
from probclust.families.base import Family
from probclust.families.columns import Columns
from probclust.inference.base import Draws
from probclust.inference.online import Forgetting
from probclust.models.base import Model
from probclust.results import report
from probclust.results.diagnostics import Diagnosis, diagnose
from probclust.results.row_files import write_rows
from probclust.results.summary import Summarised
from probclust.runtime import programs

if TYPE_CHECKING:
    import pandas as pd


def frozen(array: Any) -> np.ndarray:
    array = np.asarray(array)
    array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Summarised):
    """A fitted model. It is immutable, and its arrays are NumPy arrays in the data's own units and order.

    Clusters are numbered by decreasing weight. Members with one value per row are computed on first use.
    Each structure has a subclass, which adds the members that only it can have.
    """

    model: Model
    engine: Any
    """None for a classical method."""
    _solution: Any
    _table: Table
    _layout: Layout
    _settled: Model
    _room: int = 0
    _has_data: bool = True
    """A loaded fit has only the description of its table."""

    _score_kind: ClassVar[str] = "the likelihood of a mixture"
    """Only scores of one kind are compared."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    @abstractmethod
    def weights(self) -> np.ndarray:
        """k numbers that add up to 1."""

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The clusters' parameters by name, with k first. Where there is a posterior, its means."""
        return {name: frozen(values) for name, values in self._solution.params.items()}

    @property
    def history(self) -> np.ndarray:
        """The run's objective at each iteration; for an iterative classical method, its loss."""
        return frozen(self._solution.history)

    @property
    @abstractmethod
    def responsibilities(self) -> np.ndarray:
        """Rows x k."""

    @property
    @abstractmethod
    def labels(self) -> np.ndarray:
        """Each row's likeliest cluster."""

    @property
    @abstractmethod
    def entropy(self) -> np.ndarray:
        """That of each row's responsibilities."""

    @property
    @abstractmethod
    def log_likelihood(self) -> float:
        """The total, in nats."""

    @property
    @abstractmethod
    def n(self) -> float:
        """The number of observations in BIC."""

    @property
    def k(self) -> int:
        return self._solution.k

    @property
    def classes(self) -> tuple[Any, ...]:
        """The known label that each cluster stands for, or None."""
        classes = self._table.remarks.classes
        return (*classes, *[None] * (self.k - len(classes)))

    # The data

    def _data(self, member: str, advice: str = "") -> Table:
        if not self._has_data:
            raise NotAvailableError(f"{member} needs the data, which is not saved with a fit{advice}")
        programs.review()
        return self._table

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The names, or positions, of the columns that the model uses."""
        return self._table.columns

    @property
    def preparation(self) -> Preparation | None:
        """What `prepare=` learnt. `columns`, `params` and densities are then those of the prepared rows."""
        return self._table.remarks.preparation

    def _as_prepared(self, data: Any) -> Any:
        return data if self.preparation is None else self.preparation.apply(data)

    def _as_given(self, rows: Any) -> Any:
        return rows if self.preparation is None else self.preparation.invert(rows)

    @property
    def set_aside(self) -> dict[Hashable, str]:
        """The columns that it does not use, with the reason."""
        return dict(self._layout.set_aside)

    @property
    def levels(self) -> dict[Hashable, list[Any]]:
        """Those of each categorical column, in the order of its probabilities."""
        return {name: coding.labels for name, coding in self._table.codings.items()}

    @property
    def families(self) -> dict[tuple[Hashable, ...], Family]:
        """Under `Auto` and `Columns`, the family of each tuple of columns."""
        if not isinstance(family := getattr(self._settled, "family", None), Columns):
            raise NotAvailableError(f"only Auto and Columns have a family for each column, not {self.model}")
        return dict(family.families)

    def to_frame(self) -> "pd.DataFrame":
        """`label`, the responsibilities `p_0`, `p_1`, ... and `entropy`, with the input's index."""
        return report.label_frame(self.labels, self.responsibilities, self.entropy, self._table.index)

    def frames(self) -> Iterator["pd.DataFrame"]:
        """`to_frame()`, a block of rows at a time if they were read so."""
        return iter([self.to_frame()])

    def _responsibility_blocks(self) -> tuple[tuple[int, ...], Iterator[np.ndarray]]:
        return self.responsibilities.shape, iter([self.responsibilities])

    def write(self, path: Any) -> None:
        """Write `frames()` to a Parquet file, or the responsibilities to a .npy file, a block at a time."""
        write_rows(self, path)

    # The scores

    @property
    def pseudo(self) -> bool:
        """Whether the scores are pseudo-likelihoods, as they are with survey weights."""
        return self._table.surveyed

    @property
    def bic(self) -> float:
        """-2 log L + p log n. Lower is better."""
        self._require_likelihood("BIC")
        return self.n_parameters * float(np.log(self.n)) - 2 * self.log_likelihood

    @property
    def aic(self) -> float:
        """-2 log L + 2 p."""
        self._require_likelihood("AIC")
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def elbo(self) -> float:
        """Under VI, the lower bound on the log evidence."""
        if self._solution.elbo is None:
            raise NotAvailableError(f"only VI has an elbo: this fit is by {self.estimator}")
        return self._solution.elbo

    def _require_likelihood(self, member: str) -> None:
        """Or say why there is none."""

    @property
    def inertia(self) -> float:
        raise NotAvailableError(f"only KMeans has inertia: {self.model} has a log_likelihood")

    @abstractmethod
    def _pointwise(self, criterion: str) -> np.ndarray:
        """Each row's part of a score, in nats, but for any penalty."""

    @abstractmethod
    def _held_out(self, table: Table, seed: int) -> np.ndarray:
        """The score of each of the rows, for cross-validation."""

    # The posterior

    def _posterior(self, member: str) -> Draws:
        if self._solution.posterior is None:
            raise NotAvailableError(
                f"a fit by {self.estimator} has no posterior, so no {member}: use VI, Gibbs or NUTS"
            )
        return self._solution.posterior.get()

    @property
    def draws(self) -> dict[str, np.ndarray]:
        """Chains x draws x k x ... for `weights` and each parameter that was kept, relabelled."""
        named = self._posterior("draws").of_first(self.k).named
        return {name: frozen(values) for name, values in named.items()}

    # The run

    @cached_property
    def _diagnosis(self) -> Diagnosis | None:
        posterior = self._solution.posterior
        if not isinstance(posterior, Draws) or not posterior.sampler:
            return None
        # Where clusters come and go, one cluster's parameters are not a quantity that chains could agree on.
        return diagnose(posterior, self.k, by_parameter=not hasattr(self, "k_posterior"))

    @property
    def converged(self) -> bool:
        """Under MCMC: all chains are in one mode, R-hat is below 1.05, and at most 1% of draws diverged."""
        return self._solution.converged and (self._diagnosis is None or self._diagnosis.fine)

    @property
    def estimator(self) -> str:
        """One of "maximum likelihood", "EM", "hard EM", "MAP", "BP", "VI", "Gibbs" and "NUTS"."""
        return self._solution.estimator

    @property
    def starts(self) -> int:
        """How many starts were tried, those made by splitting and merging included."""
        return self._solution.starts

    @property
    def starts_at_best(self) -> int:
        """How many of them were seen to reach this maximum."""
        return self._solution.starts_at_best

    @property
    def collapse(self) -> str:
        """How the maximum-likelihood runs collapsed, if they all did."""
        return ""

    # New rows

    def update(
        self,
        batch: Any,
        *,
        forgetting: float = 1.0,
        window: int | None = None,
        frequencies: Any = None,
        covariates: Any = None,
    ) -> "Fit":
        """A new fit that has also seen these rows, whose clusters keep their numbers.

        Args:
            forgetting: what the weight of all earlier rows is multiplied by. Below 1, the fit follows drift.
            window: remember only this many batches, this one included.
        """
        forget, table = Forgetting(forgetting, window), self._read(batch, covariates, None, frequencies)
        if not table.n_rows:
            raise InputError("the batch has no row with values")
        return self._updated(
            replace(table, remarks=table.remarks._replace(preparation=self.preparation)), forget
        )

    def _updated(self, batch: Table, forgetting: Forgetting) -> "Fit":
        raise NotAvailableError(
            f"update is for mixtures, KMeans and LDA by EM, VI or BP, not {self.model} by {self.estimator}"
        )

    def _read(self, new: Any, covariates: Any, groups: Any = None, frequencies: Any = None) -> Table:
        programs.review()
        table = read_new(self._layout, self._table, self._as_prepared(new), covariates, groups, frequencies)
        if table.sparse and not self._settled.takes_sparse:
            raise InputError("this model needs dense data, not a sparse matrix: pass data.toarray()")
        return table

    def _rows(self, member: str, new: Any, covariates: Any, groups: Any = None) -> Table:
        if new is None and (covariates is not None or groups is not None):
            raise InputError("covariates and groups are for new rows, but none were given")
        return self._data(member, ": pass it") if new is None else self._read(new, covariates, groups)

    def _select(self, table: Table) -> Table:
        """A table that was read for another fit, with this one's columns and covariates."""
        return reread(self._layout, self._table, table)

    def save(self, path: Any) -> None:
        """Write all but the data to one file, for `pc.load`. An existing one is replaced atomically."""
        from probclust.results.archive import save  # it imports this module

        save(self, path)
