"""`Fit`, the one result type."""

import html
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probclust.data.arguments import read_seed, whole_number
from probclust.data.columns import Layout
from probclust.data.table import Table
from probclust.errors import NotAvailableError
from probclust.inference.base import Engine, Estimator, Solution
from probclust.inference.rows import score_rows
from probclust.models.base import Model
from probclust.models.kmeans import Centres
from probclust.models.mixture import MixtureStructure
from probclust.results.predictor import for_all_rows, for_counted_rows, one_hot
from probclust.results.summary import summarise
from probclust.runtime import scope

if TYPE_CHECKING:
    import pandas as pd


class _Totals(NamedTuple):
    log_density: float
    entropy: float
    log_confidence: float


def _frozen(array: Any) -> np.ndarray:
    array = np.asarray(array)
    array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. It is immutable, and its arrays are NumPy arrays in the data's own units and order.

    Clusters are numbered by decreasing weight. Members with one value per row are computed on first use.
    """

    model: Model
    engine: Engine
    _solution: Solution
    _table: Table
    _layout: Layout

    # The clusters

    @property
    def k(self) -> int:
        return self.model.k

    @cached_property
    def weights(self) -> np.ndarray:
        """The mixing weights. Those of k-means are equal: see `sizes`."""
        return _frozen(self._solution.structure.weights(self._solution.params))

    @cached_property
    def sizes(self) -> np.ndarray:
        """The expected number of observations in each cluster."""
        return _frozen((self._solution.shares[: self.k] * self.n).round(9))

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The clusters' parameters by name, with k first, over `columns`."""
        return dict(self._params)

    @cached_property
    def _params(self) -> dict[str, np.ndarray]:
        with scope():
            described = self._solution.structure.describe(self._solution.params)
        return {name: _frozen(values) for name, values in described.items()}

    # The data

    @property
    def n(self) -> float:
        """The number of observations: the sum of the frequencies of the rows that have values."""
        return self._table.n

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The names, or positions, of the columns that the model uses."""
        return self._table.columns

    @property
    def set_aside(self) -> dict[Hashable, str]:
        """The columns that it does not use, with the reason."""
        return dict(self._layout.set_aside)

    # The rows

    @cached_property
    def responsibilities(self) -> np.ndarray:
        """Rows x k: the probability that each row belongs to each cluster."""
        known = one_hot(self._counted_labels, self.k) if self._solution.hard else None
        return _frozen(for_all_rows(self._solution, self._table, "responsibilities", known))

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's likeliest cluster."""
        return _frozen(for_all_rows(self._solution, self._table, "labels", self._counted_labels))

    @cached_property
    def _counted_labels(self) -> np.ndarray:
        solution, table = self._solution, self._table
        if solution.labels is None or len(unsure := np.flatnonzero(solution.labels < 0)) > table.n_rows / 8:
            return for_counted_rows(solution, table, "labels")
        if unsure.size:
            solution.labels[unsure] = for_counted_rows(
                solution, table.of_rows(table.values[unsure]), "labels"
            )
        return solution.labels

    @cached_property
    def entropy(self) -> np.ndarray:
        """The entropy of each row's responsibilities in nats, from 0 (certain) to log k."""
        return _frozen(for_all_rows(self._solution, self._table, "entropy"))

    def to_frame(self) -> "pd.DataFrame":
        """`label`, the responsibilities `p_0`, `p_1`, ... and `entropy`, with the input's index."""
        import pandas as pd

        shares = {f"p_{cluster}": column for cluster, column in enumerate(self.responsibilities.T)}
        return pd.DataFrame({"label": self.labels, **shares, "entropy": self.entropy}, self._table.index)

    # The scores

    def _mixture(self, member: str) -> MixtureStructure:
        if not isinstance(structure := self._solution.structure, MixtureStructure):
            raise NotAvailableError(
                f"{self.model} has no likelihood, so no {member}: it has inertia. "
                f"Its probabilistic counterpart is GMM({self.k}, covariance='tied_spherical')"
            )
        return structure

    @cached_property
    def _totals(self) -> _Totals:
        solution, table = self._solution, self._table
        with scope():
            rows = score_rows(solution.structure, solution.params, table, *_Totals._fields)  # type: ignore[arg-type]
        return _Totals(*(float((values * table.weights).sum()) for values in rows))

    @property
    def log_likelihood(self) -> float:
        """The total over rows, in nats."""
        self._mixture("log_likelihood")
        return self._totals.log_density

    @property
    def n_parameters(self) -> int:
        return self._mixture("n_parameters").n_parameters()

    @property
    def bic(self) -> float:
        """-2 log L + p log n. Lower is better."""
        return self._mixture("BIC").n_parameters() * float(np.log(self.n)) - 2 * self.log_likelihood

    @property
    def aic(self) -> float:
        """-2 log L + 2 p."""
        return 2 * self._mixture("AIC").n_parameters() - 2 * self.log_likelihood

    @property
    def icl(self) -> float:
        """BIC less twice the sum of the log of each row's largest responsibility. It penalises overlap."""
        self._mixture("ICL")
        return self.bic - 2 * self._totals.log_confidence

    @property
    def relative_entropy(self) -> float:
        """1 - mean entropy / log k: 1 if every row's cluster is certain, 0 if the rows say nothing."""
        self._mixture("relative entropy")
        return 1 - self._totals.entropy / (self.n * float(np.log(self.k))) if self.k > 1 else 1.0

    @property
    def inertia(self) -> float:
        """For k-means, the summed squared distance from each row to its centre."""
        if not isinstance(self._solution.structure, Centres):
            raise NotAvailableError(f"only KMeans has inertia: {self.model} has a log_likelihood")
        return float(self.history[-1])

    # The run

    @property
    def converged(self) -> bool:
        return self._solution.converged

    @cached_property
    def history(self) -> np.ndarray:
        """The best run's objective at each iteration: log-likelihood plus any log prior, or inertia."""
        structure, history = self._solution.structure, self._solution.history
        return _frozen(structure.inertia(history) if isinstance(structure, Centres) else history)

    @property
    def estimator(self) -> Estimator:
        """ "maximum likelihood", "hard EM", or "MAP" when every start collapsed."""
        return self._solution.estimator

    @property
    def collapse(self) -> str:
        """How the maximum-likelihood runs collapsed, if they all did."""
        return self._solution.collapse

    @property
    def starts(self) -> int:
        """How many starts were tried, those made by splitting and merging included."""
        return self._solution.starts

    @property
    def starts_at_best(self) -> int:
        """How many of them were seen to reach this maximum."""
        return self._solution.starts_at_best

    # New rows

    def predict(self, new: Any) -> np.ndarray:
        """The likeliest cluster of each row of `new`. Frames are matched by column name."""
        return for_all_rows(self._solution, self._layout.read(new), "labels")

    def predict_proba(self, new: Any) -> np.ndarray:
        """The responsibilities of each row of `new`."""
        return for_all_rows(self._solution, self._layout.read(new), "responsibilities")

    def log_density(self, new: Any) -> np.ndarray:
        """The log density of each row of `new`, over `columns`."""
        self._mixture("log_density")
        return for_all_rows(self._solution, self._layout.read(new), "log_density")

    def sample(self, n: int, seed: Any = 0) -> Any:
        """`n` new rows with all of the input's columns: a pandas frame if it was a frame, else an array."""
        structure, rng = self._mixture("distribution to sample"), np.random.default_rng(read_seed(seed))
        with scope():
            return self._layout.write(structure.sample(self._solution.params, whole_number("n", n, 0), rng))

    # Display

    def summary(self) -> str:
        return summarise(self)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"
