"""The `Fit` of a model whose labels are independent."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probclust.data.arguments import read_seed, whole_number
from probclust.data.context import check_covariates_given, read_covariates
from probclust.data.table import Table
from probclust.errors import InputError, NotAvailableError
from probclust.families.clusters import unseen_columns
from probclust.inference.base import Draws, Solution
from probclust.inference.bootstrap import bootstrap
from probclust.inference.em import EM
from probclust.inference.online import Forgetting, Memory, first_memory
from probclust.inference.progress import Progress
from probclust.inference.vi import VI
from probclust.memory import require_memory, require_sample_memory
from probclust.models.independent import MixtureStructure
from probclust.models.kmeans import Centres, KMeans
from probclust.models.mixture import Mixture
from probclust.results import report
from probclust.results.diagnostics import interval_table, off_the_bounds, tails_of
from probclust.results.export import to_arviz
from probclust.results.fit import Fit, frozen
from probclust.results.imputation import completed
from probclust.results.new_rows import by_parts
from probclust.results.outliers import outlier_scores
from probclust.results.partitions import co_clustering, least_variation
from probclust.results.predictor import Named, Predictor, one_draw, one_hot
from probclust.results.resuming import resumed
from probclust.results.segments import Segments, merge
from probclust.results.summary import summarise
from probclust.runtime import scope

if TYPE_CHECKING:
    import pandas as pd

_SURPRISE = 5.0  # nats. Half a count gains a row this much only if it meets a probability near 0


class Totals(NamedTuple):
    log_density: float
    entropy: float
    log_confidence: float


@dataclass(frozen=True, eq=False, repr=False)
class MixtureFit(Fit):
    _solution: Solution
    _bootstraps: dict[tuple[int, int], Draws] = field(default_factory=dict, init=False)

    # The clusters

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._solution, self._settled, self._table)

    @property
    def weights(self) -> np.ndarray:
        """The mixing weights. Those of k-means are equal: see `sizes`."""
        return frozen(self._predictor.weights)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The expected number of observations in each cluster."""
        shares = self._solution.shares[: self.k]
        return frozen((shares / shares.sum() * self.n).round(9))

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The clusters' parameters by name, with k first. Where there is a posterior, its means."""
        return {name: frozen(values) for name, values in self._predictor.described.items()}

    @cached_property
    def undetermined(self) -> dict[str, np.ndarray]:
        """For a point estimate, masks of the `params` that the data leaves open or unbounded."""
        table, point = self._table, self._solution.posterior is None
        if not point or not (table.gaps or table.covariates is not None):
            return {}
        with scope():
            return self._predictor.population.undetermined(table, self._counted_responsibilities)

    @property
    def _shown(self) -> dict[str, np.ndarray]:
        """The estimate as one draw, with NaN where it is undetermined."""
        masks = self.undetermined
        estimate = self._predictor.estimate | (
            {"weights": self.sizes / self.sizes.sum()} if self._solution.structure.always_hard else {}
        )
        return {
            name: (np.where(masks[name], np.nan, own) if name in masks else own)[None]
            for name, own in estimate.items()
        }

    @cached_property
    def _unseen(self) -> np.ndarray:
        table = self._table
        if not self.undetermined:
            return np.zeros((self.k, table.n_columns), bool)
        return unseen_columns(table, self._counted_responsibilities * table.weights[:, None])

    # The data

    @property
    def n(self) -> float:
        """The number of observations: the summed frequencies of the rows with values, or the number of
        groups."""
        return self._table.n_labels

    @cached_property
    def _measures(self) -> tuple[str, ...]:
        with scope():
            return tuple(self._predictor.population.clusters.measures())

    @cached_property
    def _n_gaps(self) -> int:
        return int(np.isnan(self._table.values).sum()) if self._table.gaps else 0

    # The rows

    @cached_property
    def responsibilities(self) -> np.ndarray:
        """Rows x k: the probability that each row belongs to each cluster."""
        known = one_hot(self._counted_labels, self.k) if self._solution.hard else None
        return frozen(self._predictor.for_all_rows(self._table, "responsibilities", known))

    @property
    def _counted_responsibilities(self) -> np.ndarray:
        return self._table.of_counted(self.responsibilities)

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's likeliest cluster."""
        return frozen(self._predictor.for_all_rows(self._table, "labels", self._counted_labels))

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
        return frozen(self._predictor.for_all_rows(self._table, "entropy"))

    # The scores

    def _mixture(self, member: str) -> MixtureStructure:
        if not isinstance(structure := self._solution.structure, MixtureStructure):
            raise NotAvailableError(
                f"{self.model} has no likelihood, so no {member}: it has inertia. "
                f"Its probabilistic counterpart is GMM({self.k}, covariance='tied_spherical')"
            )
        return structure

    def _require_likelihood(self, member: str) -> None:
        self._mixture(member)

    @cached_property
    def _totals(self) -> Totals:
        return self._totals_of(self._table)

    def _totals_of(self, table: Table) -> Totals:
        rows = self._predictor.scores(table, *Totals._fields)  # type: ignore[arg-type]
        return Totals(*(float(np.multiply(values, table.label_weights, out=values).sum()) for values in rows))

    @property
    def log_likelihood(self) -> float:
        """The total over rows, in nats. Where there is a posterior, of the density averaged over it."""
        self._mixture("log_likelihood")
        return self._totals.log_density

    @cached_property
    def _n_parameters(self) -> int:
        return self._mixture("n_parameters").n_parameters()

    @property
    def n_parameters(self) -> int:
        self._mixture("n_parameters")
        if self._solution.n_clusters is not None:
            raise NotAvailableError(
                "k varies between the draws, so there is no count of parameters and no BIC"
            )
        return self._n_parameters

    def _pointwise(self, criterion: str) -> np.ndarray:
        wanted: Any = ("log_density", "log_confidence")[: 1 + (criterion == "icl")]
        return np.sum(self._predictor.scores(self._table, *wanted), axis=0)

    def _held_out(self, table: Table, seed: int) -> np.ndarray:
        # Maximum likelihood gives what a cluster has not seen no chance: one such row would decide the score.
        return (self._smoothed or self._predictor).scores(table, "log_density")[0]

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
        return float(self.history[-1]) if isinstance(self._solution.structure, Centres) else super().inertia

    # The posterior

    @property
    def k_posterior(self) -> dict[int, float]:
        """For a Dirichlet process, the probability of each number of clusters."""
        if self._solution.k_posterior is None:
            raise NotAvailableError(f"only DirichletProcess has a k_posterior, not {self.model}")
        return dict(self._solution.k_posterior)

    def co_clustering(self, new: Any = None, *, covariates: Any = None) -> np.ndarray:
        """The probability that two rows are in one cluster, for the fitted rows or for `new` ones."""
        draws = self._posterior("co_clustering").thinned(max(200, 10**6 // self._table.n_rows))
        table = self._rows("co_clustering", new, covariates)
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
        draws, table = self._posterior("partition"), self._data("partition")
        labels = np.full(table.n_input_rows, -1)
        with scope():
            found = least_variation(self._solution.structure, draws, table, self._counted_labels)
        labels[slice(None) if table.counted is None else table.counted] = found
        return frozen(labels)

    def to_arviz(self) -> Any:
        """`InferenceData` for ArviZ 0.x and a `DataTree` for 1.x, with the pointwise log-likelihood."""
        with scope():
            structure = self._solution.structure if self._has_data else None
            return to_arviz(structure, self._posterior("to_arviz"), self.draws, self._table)

    # For a report

    def _bootstrap(self, replicates: int, seed: int) -> Draws:
        key = whole_number("replicates", replicates, least=2), seed
        if key not in self._bootstraps:
            require_memory(2**10 * replicates, f"{replicates:,} replicates", "ask for fewer")
            table = self._data(
                "a bootstrap", ": call intervals() or profile() before saving, with the same arguments"
            )
            with scope(), Progress(None, "bootstrap", "refit", replicates) as bar:
                self._bootstraps[key] = bootstrap(self._solution, table, replicates, seed, bar)
        return self._bootstraps[key]

    def _uncertainty(
        self, count: int, replicates: int, seed: int, optional: bool
    ) -> tuple[Named, Sequence[int]]:
        """Plausible parameters, and for each a resampling of the rows: `count` draws, or a bootstrap's.

        If they are `optional`, a loaded fit makes do with its estimate.
        """
        if self._solution.posterior is not None:
            with scope():
                draws = self._posterior("draws").describe(self._solution.structure, count)
            return draws, range(len(draws["weights"]))
        if optional and not self._has_data:
            estimate = self._predictor.estimate
            return {name: np.broadcast_to(own, (count, *own.shape)) for name, own in estimate.items()}, range(
                count
            )
        refits = self._bootstrap(replicates, seed)
        with scope():
            return refits.describe(self._solution.structure, replicates), refits.sampler["replicate"][
                0
            ].tolist()

    def intervals(self, level: float = 0.95, *, replicates: int = 200, seed: Any = 0) -> "pd.DataFrame":
        """The mean, SD and central interval of each parameter; under MCMC, R-hat and ESS too.

        Without a posterior, the mean is the estimate, and the rest are from `replicates` bootstrap refits.
        """
        tails, elements = tails_of(level), self._predictor.population.elements
        if self._solution.posterior is not None:
            return interval_table(
                self._posterior("intervals").of_first(self.k), self.k, elements, tails, None
            )
        estimate = one_draw(self._shown, 0)
        table = interval_table(
            self._bootstrap(replicates, read_seed(seed)), self.k, elements, tails, estimate
        )
        shares = table["parameter"].isin(list(self._predictor.population.clusters.row_shares()))
        return off_the_bounds(table, shares, self.sizes, tails[0])

    def profile(
        self, external: Any = None, *, level: float = 0.95, replicates: int = 200, seed: Any = 0
    ) -> "pd.DataFrame":
        """Each cluster's size, means and shares, and their differences from the first's, with intervals.

        Args:
            external: variables that were not clustered, with a row for each of the data's. They are profiled
                in place of the model's own, corrected for misclassification.
        """
        return self._profile(np.eye(self.k), external, level, replicates, seed)

    def _profile(
        self, merge: np.ndarray, external: Any, level: float, replicates: int, seed: Any
    ) -> "pd.DataFrame":
        return report.profile(
            self, merge, external, level, whole_number("replicates", replicates, least=2), read_seed(seed)
        )

    def classification_table(self, normalize: str | None = "label") -> "pd.DataFrame":
        """Labels x clusters: the expected counts, or their shares within each "label" or each "cluster"."""
        return report.classification_table(self._table, self.responsibilities, normalize)

    def merge(self, k: int | None = None) -> Segments:
        """The clusters merged into `k` segments by entropy. By default, until none overlap."""
        return merge(self, k)

    def top(self, n: int = 10, names: Any = None) -> "pd.DataFrame":
        """The `n` columns with the highest probability, rate or direction in each cluster."""
        return report.top_columns(self, whole_number("n", n), names)

    # The run

    @cached_property
    def history(self) -> np.ndarray:
        """The best run's objective at each iteration: log-likelihood plus any log prior, or inertia."""
        structure, history = self._solution.structure, self._solution.history
        return frozen(structure.inertia(history) if isinstance(structure, Centres) else history)

    @property
    def collapse(self) -> str:
        """How the maximum-likelihood runs collapsed, if they all did."""
        return self._solution.collapse

    # New rows

    @cached_property
    def _labeller(self) -> Predictor:
        """A likelihood knows nothing beyond its support, but a class for noise should take a far row."""
        structure = self._solution.structure
        noisy = structure.differentiable and structure.noise.any()
        return self._predictor.restored() if noisy else self._predictor

    def _assign(self, table: Table, output: Any) -> np.ndarray:
        """An estimate is smoothed where a level that a cluster never saw would decide a row."""
        result = self._labeller.for_all_rows(table, output)
        if self._smoothed is None:
            return result
        smoothed, plain = (
            own.for_all_rows(table, "log_density") for own in (self._smoothed, self._predictor)
        )
        if (surprising := smoothed > plain + _SURPRISE).any():
            result[surprising] = self._smoothed.for_all_rows(table, output)[surprising]
        return result

    @cached_property
    def _smoothed(self) -> Predictor | None:
        return self._predictor.smoothed(self.sizes * self._table.n / self.n)

    def _for_new_rows(self, score: Any, output: str, new: Any, covariates: Any, groups: Any) -> np.ndarray:
        def compute(rows: Any) -> np.ndarray:
            return score(self._read(rows, covariates, groups), output)

        return by_parts(compute, new) if covariates is None and groups is None else compute(new)

    def predict(self, new: Any, *, covariates: Any = None, groups: Any = None) -> np.ndarray:
        """The likeliest cluster of each row of `new`. Frames are matched by column name."""
        return self._for_new_rows(self._assign, "labels", new, covariates, groups)

    def predict_proba(self, new: Any, *, covariates: Any = None, groups: Any = None) -> np.ndarray:
        """The responsibilities of each row of `new`."""
        return self._for_new_rows(self._assign, "responsibilities", new, covariates, groups)

    def log_density(self, new: Any, *, covariates: Any = None) -> np.ndarray:
        """The log density of each row of `new` by itself, over `columns`."""
        self._mixture("log_density")
        return self._for_new_rows(self._predictor.for_all_rows, "log_density", new, covariates, None)

    def sample(self, n: int, seed: Any = 0, *, covariates: Any = None) -> Any:
        """`n` new rows in the form of the input: a pandas frame if it was a frame, else an array."""
        self._mixture("distribution to sample")
        check_covariates_given(self._table, covariates)
        n, rng = whole_number("n", n, least=0), np.random.default_rng(read_seed(seed))
        require_sample_memory(n, len(self._layout.columns) + self.k)
        if covariates is not None:
            covariates = read_covariates(covariates, n, self._table.covariate_layout)[0]
        return self._as_given(self._layout.write(self._predictor.sample(n, covariates, rng)))

    def impute(
        self,
        new: Any = None,
        *,
        draws: int | None = None,
        seed: Any = 0,
        covariates: Any = None,
        groups: Any = None,
    ) -> Any:
        """The data, or `new` rows, with each gap's conditional mean, or for a category its likeliest level.

        With `draws`, a list of that many copies for multiple imputation. Each has parameters of its own, from
        the posterior or a bootstrap, and draws its gaps.
        """
        self._mixture("impute")
        table, seed = self._rows("impute", new, covariates, groups), read_seed(seed)
        if table.sparse:
            raise InputError("a sparse matrix has no gaps to impute")
        if self.preparation is not None and self.preparation.axes is not None:
            raise InputError("principal components need every cell, so this fit has nothing to impute")
        dropped = table.dropped if new is None else self._layout.others_in(self._as_prepared(new))

        def write(predictor: Predictor, rng: np.random.Generator | None) -> Any:
            rows = completed(predictor, table, rng, self._unseen)
            return self._as_given(self._layout.write(rows, dropped, table.index))

        if draws is None:
            return write(self._labeller, None)
        cells = whole_number("draws", draws) * table.n_input_rows * table.n_columns
        require_memory(8 * cells, f"{draws:,} imputations", "ask for fewer")
        plausible, numbers = self._uncertainty(draws, max(draws, 10), seed, optional=True)
        rng = np.random.default_rng(seed)
        copies = (self._predictor.at(one_draw(plausible, number % len(numbers))) for number in range(draws))
        return [write(own, rng) for own in copies]

    def outlier_scores(self, new: Any = None, *, covariates: Any = None, seed: Any = 0) -> np.ndarray:
        """By how many SDs each row's log density is below that of the model's own rows with the same gaps."""
        self._mixture("outlier scores")
        table = self._rows("outlier_scores", new, covariates)
        return outlier_scores(
            self._predictor.at(self._predictor.estimate), table, np.random.default_rng(read_seed(seed))
        )

    # More rows

    @cached_property
    def _resumable(self) -> Solution:
        return self._solution if self._has_data else resumed(self)

    @property
    def _memories(self) -> tuple[Memory, ...]:
        return (first_memory(self._resumable, self._table)._replace(n=float(self.sizes.sum())),)

    def _updated(self, batch: Table, forgetting: Forgetting) -> Fit:
        from probclust.results.partial_fits import update  # it imports this module

        solution, table = self._solution, self._table
        ascended = isinstance(self.engine, EM) or (
            isinstance(self.engine, VI) and not solution.structure.differentiable
        )
        if not (ascended and isinstance(self._settled, Mixture | KMeans)):
            return super()._updated(batch, forgetting)
        if table.surveyed or table.context.groups is not None:
            raise NotAvailableError("a fit with groups or sampling_weights cannot be updated")
        return update(self, batch, forgetting)

    # Display

    def summary(self) -> str:
        return summarise(self)
