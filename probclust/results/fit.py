"""`Fit`, the one result type."""

import html
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probclust.data.arguments import read_seed, whole_number
from probclust.data.columns import Layout
from probclust.data.context import read_covariates, with_context
from probclust.data.table import Table
from probclust.errors import InputError, NotAvailableError
from probclust.inference.base import Draws, Engine, Solution
from probclust.models.base import Model
from probclust.models.independent import MixtureStructure
from probclust.models.kmeans import Centres
from probclust.results.diagnostics import Diagnosis, diagnose, interval_table
from probclust.results.export import to_arviz
from probclust.results.partitions import co_clustering, least_variation
from probclust.results.predictor import Predictor, one_hot
from probclust.results.summary import summarise
from probclust.runtime import programs, scope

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

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._solution, self._table.n_rows)

    @property
    def k(self) -> int:
        return self._solution.k

    @property
    def weights(self) -> np.ndarray:
        """The mixing weights. Those of k-means are equal: see `sizes`."""
        return _frozen(self._predictor.weights)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The expected number of observations in each cluster."""
        shares = self._solution.shares[: self.k]
        return _frozen((shares / shares.sum() * self.n).round(9))

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The clusters' parameters by name, with k first. Where there is a posterior, its means."""
        return {name: _frozen(values) for name, values in self._predictor.described.items()}

    # The data

    @property
    def n(self) -> float:
        """The number of observations: the summed frequencies of the rows with values, or the number of
        groups."""
        return self._table.n_labels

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
        return _frozen(self._predictor.for_all_rows(self._table, "responsibilities", known))

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's likeliest cluster."""
        return _frozen(self._predictor.for_all_rows(self._table, "labels", self._counted_labels))

    @cached_property
    def _counted_labels(self) -> np.ndarray:
        solution, table = self._solution, self._table
        if solution.labels is None or len(unsure := np.flatnonzero(solution.labels < 0)) > table.n_rows / 8:
            return self._predictor.for_counted_rows(table, "labels")
        if unsure.size:
            solution.labels[unsure] = self._predictor.for_counted_rows(table.take(unsure), "labels")
        return solution.labels

    @cached_property
    def entropy(self) -> np.ndarray:
        """The entropy of each row's responsibilities in nats, from 0 (certain) to log k."""
        return _frozen(self._predictor.for_all_rows(self._table, "entropy"))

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
        rows = self._predictor.scores(self._table, *_Totals._fields)  # type: ignore[arg-type]
        return _Totals(*(float((values * self._table.label_weights).sum()) for values in rows))

    @property
    def log_likelihood(self) -> float:
        """The total over rows, in nats. Where there is a posterior, of the density averaged over it."""
        self._mixture("log_likelihood")
        return self._totals.log_density

    @property
    def n_parameters(self) -> int:
        structure = self._mixture("n_parameters")
        if self._solution.n_clusters is not None:
            raise NotAvailableError(
                "k varies between the draws, so there is no count of parameters and no BIC"
            )
        return structure.n_parameters()

    @property
    def bic(self) -> float:
        """-2 log L + p log n. Lower is better."""
        self._mixture("BIC")
        return self.n_parameters * float(np.log(self.n)) - 2 * self.log_likelihood

    @property
    def aic(self) -> float:
        """-2 log L + 2 p."""
        self._mixture("AIC")
        return 2 * self.n_parameters - 2 * self.log_likelihood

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

    @property
    def elbo(self) -> float:
        """Under VI, the lower bound on the log evidence."""
        if self._solution.elbo is None:
            raise NotAvailableError(f"only VI has an elbo: this fit is by {self.estimator}")
        return self._solution.elbo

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
        return {name: _frozen(values) for name, values in named.items()}

    def intervals(self, level: float = 0.95) -> "pd.DataFrame":
        """The mean, SD and central credible interval of each parameter; under MCMC, R-hat and ESS too."""
        draws = self._posterior("intervals").of_first(self.k)
        return interval_table(draws, self.k, self.columns, level, chains=bool(draws.sampler))

    @property
    def k_posterior(self) -> dict[int, float]:
        """For a Dirichlet process, the probability of each number of clusters."""
        if self._solution.k_posterior is None:
            raise NotAvailableError(f"only DirichletProcess has a k_posterior, not {self.model}")
        return dict(self._solution.k_posterior)

    def co_clustering(self, new: Any = None, *, covariates: Any = None) -> np.ndarray:
        """The probability that two rows are in one cluster, for the fitted rows or for `new` ones."""
        draws = self._posterior("co_clustering").thinned(max(200, 10**6 // self._table.n_rows))
        table = self._table if new is None else self._read(new, covariates)
        with scope():
            together = co_clustering(self._solution.structure, draws, table)
        if table.counted is None:
            return together
        shares = self._predictor.for_all_rows(table, "responsibilities")
        whole = np.maximum(shares @ shares.T, np.eye(len(shares)))
        whole[np.ix_(table.counted, table.counted)] = together
        return whole

    @cached_property
    def partition(self) -> np.ndarray:
        """The labelling that is nearest, in variation of information, to the posterior's partitions.

        Its clusters are numbered by size, and there may be more or fewer than k. Rows that were not fitted
        get -1.
        """
        table, draws = self._table, self._posterior("partition")
        labels = np.full(table.n_input_rows, -1)
        with scope():
            found = least_variation(self._solution.structure, draws, table, self._counted_labels)
        labels[slice(None) if table.counted is None else table.counted] = found
        return _frozen(labels)

    def to_arviz(self) -> Any:
        """`InferenceData` for ArviZ 0.x and a `DataTree` for 1.x, with the pointwise log-likelihood."""
        with scope():
            return to_arviz(self._solution.structure, self._posterior("to_arviz"), self.draws, self._table)

    # The run

    @cached_property
    def _diagnosis(self) -> Diagnosis | None:
        posterior = self._solution.posterior
        if not isinstance(posterior, Draws) or not posterior.sampler:
            return None
        # Where clusters come and go, one cluster's parameters are not a quantity that chains could agree on.
        return diagnose(posterior, self.k, by_parameter=self._solution.k_posterior is None)

    @property
    def converged(self) -> bool:
        """Under MCMC: all chains are in one mode, R-hat is below 1.05, and at most 1% of draws diverged."""
        return self._solution.converged and (self._diagnosis is None or self._diagnosis.fine)

    @cached_property
    def history(self) -> np.ndarray:
        """The best run's objective at each iteration: log-likelihood plus any log prior, or inertia."""
        structure, history = self._solution.structure, self._solution.history
        return _frozen(structure.inertia(history) if isinstance(structure, Centres) else history)

    @property
    def estimator(self) -> str:
        """One of "maximum likelihood", "hard EM", "MAP", "VI", "Gibbs" and "NUTS"."""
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

    def _read(self, new: Any, covariates: Any, groups: Any = None) -> Table:
        self._check_covariates(covariates)
        programs.review()
        return with_context(self._layout.read(new), covariates, groups, self._table.covariate_layout)

    def _check_covariates(self, covariates: Any) -> None:
        if (covariates is None) != (self._table.covariate_layout is None):
            fitted = "with covariates, so needs them" if covariates is None else "without covariates"
            raise InputError(f"the model was fitted {fitted}")

    def predict(self, new: Any, *, covariates: Any = None, groups: Any = None) -> np.ndarray:
        """The likeliest cluster of each row of `new`. Frames are matched by column name."""
        return self._predictor.for_all_rows(self._read(new, covariates, groups), "labels")

    def predict_proba(self, new: Any, *, covariates: Any = None, groups: Any = None) -> np.ndarray:
        """The responsibilities of each row of `new`."""
        return self._predictor.for_all_rows(self._read(new, covariates, groups), "responsibilities")

    def log_density(self, new: Any, *, covariates: Any = None) -> np.ndarray:
        """The log density of each row of `new` by itself, over `columns`."""
        self._mixture("log_density")
        return self._predictor.for_all_rows(self._read(new, covariates), "log_density")

    def sample(self, n: int, seed: Any = 0, *, covariates: Any = None) -> Any:
        """`n` new rows in the form of the input: a pandas frame if it was a frame, else an array."""
        self._mixture("distribution to sample")
        self._check_covariates(covariates)
        n, rng = whole_number("n", n, least=0), np.random.default_rng(read_seed(seed))
        if covariates is not None:
            covariates = read_covariates(covariates, n, self._table.covariate_layout)[0]
        return self._layout.write(self._predictor.sample(n, covariates, rng))

    # Display

    def summary(self) -> str:
        return summarise(self)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"
