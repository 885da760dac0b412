"""The `Fit` of `LDA` and `MixedMembership`."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from probclust.data.arguments import non_negative, read_seed, whole_number
from probclust.data.context import check_covariates_given, read_covariates
from probclust.data.table import Table
from probclust.errors import InputError, NotAvailableError
from probclust.families.clusters import Clusters
from probclust.inference.base import Outcome
from probclust.inference.bootstrap import Resampler
from probclust.inference.bp import BP
from probclust.inference.online import Forgetting, Memory
from probclust.inference.progress import Progress
from probclust.memory import require_sample_memory
from probclust.models.base import Prepared
from probclust.models.blend.model import BlendModel
from probclust.models.blend.posterior import PROPORTIONS
from probclust.models.blend.vocabularies import Cells, Sections, Text, Vocabulary, vocabulary_of
from probclust.models.coupled import Start
from probclust.results import report, summary, topics
from probclust.results.blending import Rows, summarise_draws
from probclust.results.coupled_fit import CoupledFit, solve_coupled
from probclust.results.diagnostics import tails_of
from probclust.results.fit import Fit, frozen
from probclust.results.online_topics import memory_of, more_documents
from probclust.runtime import parallel_map, scope

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_TOPICS, _SHOWN_WORDS = 20, 8
_SETTLED_DRAWS = 20
_PROFILE_DRAWS, _PROFILE_CELLS = 2000, 2**24


@dataclass(frozen=True, eq=False, repr=False)
class BlendFit(CoupledFit):
    """`responsibilities` are each row's proportions, and `weights` the shares of the tokens or cells."""

    _settled: BlendModel

    _score_kind = "the bound of a mixed membership model"
    _criteria = "cv", "elbo", "bic", "aic"
    _sound_criterion = "cv", "the likelihood of a mixed membership model is only a bound"
    _additive = "log_likelihood", "n", "sizes", "_n_tokens"
    _saved = "log_likelihood", "n", "n_parameters", "sizes", "_n_tokens", "_measures", "_was_sparse"

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return vocabulary_of(self._settled.family)

    @cached_property
    def _clusters(self) -> Clusters:
        return self._vocabulary.clusters(self._table, self.params)

    @property
    def alpha(self) -> np.ndarray:
        """The Dirichlet prior on each row's proportions."""
        return self.params["alpha"]

    @property
    def eta(self) -> float:
        """The Dirichlet prior on each cluster's words or levels."""
        if "eta" not in self._solution.constants:
            raise NotAvailableError(f"{self.model} has the priors of its family, and no eta")
        return self._solution.constants["eta"]

    def _elements(self, name: str) -> list[str]:
        return (
            [""]
            if name == "weights"
            else self._clusters.elements("probabilities" if name == "topics" else name)
        )

    # The fitted rows

    @cached_property
    def _lengths(self) -> np.ndarray:
        return self._vocabulary.tokens(self._table).sum(axis=1)

    @property
    def _counts(self) -> np.ndarray:
        return self._table.weights * (self._lengths > 0)

    @cached_property
    def n(self) -> float:
        """The number of rows that are not empty."""
        return float(self._counts.sum())

    @cached_property
    def _n_tokens(self) -> float:
        return float(self._table.weights @ self._lengths)

    @cached_property
    def _measures(self) -> tuple[str, ...]:
        with scope():
            return tuple(self._clusters.measures())

    @cached_property
    def responsibilities(self) -> np.ndarray:
        """Rows x k: each row's proportions. An empty row has the prior's mean."""
        fitted = np.where(self._lengths[:, None] > 0, self._solution.responsibilities, self._prior_mean)
        return frozen(
            self._table.for_all_rows(lambda rows: self._apply(rows).shares, self._prior_mean, fitted)
        )

    @property
    def _prior_mean(self) -> np.ndarray:
        return self.alpha / self.alpha.sum()

    def _apply(self, table: Table) -> Rows:
        if not isinstance(self._vocabulary, Cells):
            self._settled.require_support(table)
        return Rows.of(self._vocabulary, self.params, table)

    # The scores

    @cached_property
    def _bounds(self) -> np.ndarray:
        return self._apply(self._table).bounds(self._solution.responsibilities) + self._vocabulary.base(
            self._table
        )

    @cached_property
    def log_likelihood(self) -> float:
        """A lower bound, at `params`, with the proportions integrated out. Tokens count as ordered."""
        return float(self._table.weights @ self._bounds)

    @cached_property
    def n_parameters(self) -> int:
        """Those of the clusters, and alpha if it is learnt."""
        if isinstance(self._vocabulary, Sections):
            exists = self._vocabulary.exists(self._table)
            each = int(exists.sum()) - len(exists)
        else:
            each = self._solution.source[0].emission.density.size
        return self.k * (each + self._settled.learns_alpha)

    @property
    def icl(self) -> float:
        raise NotAvailableError(
            "a row is a blend of clusters, with no label to be sure of, so there is no ICL"
        )

    def _pointwise(self, criterion: str) -> np.ndarray:
        return self._bounds

    def _held_out(self, table: Table, seed: int) -> np.ndarray:
        return self._apply(table).completion(seed) + self._vocabulary.base(table)

    def perplexity(self, new: Any = None, *, covariates: Any = None, seed: Any = 0) -> float:
        """By document completion: each random half of a row's tokens is scored by the other's proportions.

        Lower is better. Without `new` it is of the fitted rows, which flatters the model.
        """
        table = self._rows("perplexity", new, covariates)
        rows = self._apply(table) if table.n_rows else None
        if rows is None or not rows.matrix.nnz:
            raise InputError("every row is empty, so there is no perplexity")
        return float(
            np.exp(-(table.weights @ rows.completion(read_seed(seed))) / (table.weights @ rows.lengths))
        )

    # New rows

    def _start_for(self, prepared: Prepared, table: Table) -> Start:
        rows = self._select(table)
        shares = prepared.table.of_counted(self._proportions(rows))
        same = isinstance(prepared.model, BlendModel) and type(prepared.model.family) is type(
            self._settled.family
        )
        same = same and prepared.layout.names == self._layout.names and not prepared.table.codings
        return Start(shares, params=self.params if same else None)

    def _proportions(self, table: Table) -> np.ndarray:
        return table.for_all_rows(lambda rows: self._apply(rows).shares, self._prior_mean)

    def predict_proba(self, new: Any, *, covariates: Any = None) -> np.ndarray:
        """The proportions of each row of `new`."""
        return self._proportions(self._read(new, covariates))

    def predict(self, new: Any, *, covariates: Any = None) -> np.ndarray:
        """The largest cluster of each row of `new`."""
        return self.predict_proba(new, covariates=covariates).argmax(axis=1)

    def log_density(self, new: Any, *, covariates: Any = None) -> np.ndarray:
        """The bound that `log_likelihood` adds up, for each row of `new`."""
        table = self._read(new, covariates)
        return table.for_all_rows(lambda rows: self._apply(rows).bounds() + self._vocabulary.base(rows), 0.0)

    @property
    def _can_sample(self) -> bool:
        return (
            self._solution.source is not None
            and self._solution.posterior is None
            and bool((self._table.weights == 1).all())
        )

    def proportions(
        self, new: Any = None, *, level: float = 0.95, seed: Any = 0, covariates: Any = None
    ) -> "pd.DataFrame":
        """The mean, SD and central interval of each proportion of the fitted rows, or of `new` ones.

        They are by Gibbs sampling. For new rows, and for text without MCMC, the clusters are held still.
        """
        import pandas as pd
        from scipy.stats import beta

        tails, seed, known = tails_of(level), read_seed(seed), None
        sampled = self._diagnosis or (self._can_sample and not isinstance(self._vocabulary, Text))
        if new is None and sampled and PROPORTIONS in (draws := self._plausible).named:
            kept = draws.named[PROPORTIONS][draws.trusted]
            table, known = (
                self._table,
                summarise_draws(kept.reshape(-1, *kept.shape[2:]), tails).transpose(2, 0, 1),
            )
        else:
            table = self._rows("proportions", new, covariates)
        prior = beta(self.alpha, np.maximum(self.alpha.sum() - self.alpha, 1e-12))
        empty = np.array([prior.mean(), prior.std(), *map(prior.ppf, tails)])
        values = table.for_all_rows(
            lambda rows: self._apply(rows).spread(tails, seed).swapaxes(0, 1), empty, known
        )
        rows = np.arange(len(values)) if table.index is None else table.index.to_flat_index()
        columns = {"row": np.repeat(rows, self.k), "cluster": np.tile(np.arange(self.k), len(values))}
        names = "mean", "sd", "lower", "upper"
        return pd.DataFrame(
            columns | {name: own.ravel() for name, own in zip(names, values.swapaxes(0, 1), strict=True)}
        )

    def sample(self, n: int, seed: Any = 0, *, covariates: Any = None) -> Any:
        """`n` new rows, each with proportions from the prior. Sparse counts are a CSR array."""
        check_covariates_given(self._table, covariates)
        n, rng = whole_number("n", n, least=0), np.random.default_rng(read_seed(seed))
        require_sample_memory(n, self.k + (1 if self._was_sparse else len(self.columns)))
        shares, vocabulary = rng.dirichlet(self.alpha, n), self._vocabulary
        if isinstance(vocabulary, Text):
            counts = vocabulary.write(np.full(n, vocabulary.family.total), shares, self.params["topics"], rng)
            counts = counts.astype(np.int64)
            return counts if self._was_sparse else self._layout.write(counts.toarray())
        if covariates is not None:
            covariates = read_covariates(covariates, n, self._table.covariate_layout)[0]
        like = self._table.description.of_rows(np.zeros((n, self._table.n_columns)), covariates)
        with scope():
            return self._layout.write(
                vocabulary.simulate(like, shares, self.params, rng) if n else like.values
            )

    @cached_property
    def _was_sparse(self) -> bool:
        return self._table.sparse

    def impute(self, new: Any = None, *, covariates: Any = None) -> Any:
        """The data, or `new` rows, with each gap's conditional mean, or a category's likeliest level."""
        table = self._rows("impute", new, covariates)
        if table.sparse:
            raise InputError("a sparse matrix has no gaps to impute")
        values, shares = table.all_rows(), self.responsibilities if new is None else self._proportions(table)
        # With every cell a gap, no cell is guessed from another of its cluster.
        with scope():
            guesses = self._clusters.expect_gaps(shares, values * np.nan, table.remarks.covariates)
        dropped = table.dropped if new is None else self._layout.others_in(new)
        return self._layout.write(np.where(np.isnan(values), guesses, values), dropped, table.index)

    def _updated(self, batch: Table, forgetting: Forgetting) -> Fit:
        if not isinstance(self._vocabulary, Text) or self.estimator in ("Gibbs", "NUTS"):
            return super()._updated(batch, forgetting)
        with scope():
            outcome, past = more_documents(self, batch, forgetting)
        fit = BlendFit(self.model, self.engine, outcome, batch, self._layout, self._settled, self._room)
        vars(fit).update(_memories=past)
        return fit

    @cached_property
    def _memories(self) -> tuple[Memory, ...]:
        return (memory_of(self),)

    # For a report

    def _topics(self, member: str) -> np.ndarray:
        if "topics" not in self.params:
            raise NotAvailableError(f"{member} is for topics of words, which {self.model} lacks")
        return self.params["topics"]

    def top(
        self, n: int = 10, names: Any = None, *, by: str = "probability", weight: float = 0.6
    ) -> "pd.DataFrame":
        """Each cluster's `n` top columns, with their probability.

        Args:
            names: one for each column, if the data had none.
            by: "relevance" prefers words that are rare in other topics, more so at a lower `weight`.
        """
        if by not in ("probability", "relevance") or non_negative("weight", weight) > 1:
            raise InputError(
                f"by must be 'probability' or 'relevance', and weight from 0 to 1, not {by!r} and {weight!r}"
            )
        scores = (
            topics.relevance(self._topics("relevance"), self.weights, weight) if by == "relevance" else None
        )
        return report.top_columns(self, whole_number("n", n), names, scores)

    def coherence(self, n: int = 10, reference: Any = None) -> np.ndarray:
        """The NPMI, from -1 to 1, of each topic's `n` top words in the fitted or `reference` documents."""
        own, table = self._topics("coherence"), self._rows("coherence", reference, None)
        self._settled.require_support(table)
        if not (documents := self._vocabulary.tokens(table)).nnz:
            raise InputError("every document is empty, so there is no coherence")
        return topics.npmi(own, documents, table.weights, whole_number("n", n, least=2))

    def stability(self, runs: int = 4, *, across: str = "seeds", seed: Any = 0) -> "pd.DataFrame":
        """How alike each cluster is to its match in `runs` fits from other seeds, or in each of the "chains".

        Likeness is the cosine of two topics, each less the mean topic; for other families, the correlation
        of the rows' proportions.
        """
        import pandas as pd

        name = "topics" if "topics" in self.params else PROPORTIONS

        def vectors(own: np.ndarray) -> np.ndarray:
            return own - own.mean(axis=int(name != "topics"), keepdims=True) * (self.k > 1)

        def of(outcome: Outcome) -> np.ndarray:
            return outcome.params.get("topics", outcome.responsibilities.T)

        if across == "chains" and self._diagnosis:
            others = list(self._posterior("stability").means[name])
        elif across == "seeds":
            self._data("stability")
            seeds = np.random.default_rng([read_seed(seed), 3]).integers(
                2**62, size=whole_number("runs", runs)
            )
            with scope(), Progress(None, "stability") as bar:
                found = parallel_map(
                    lambda one: solve_coupled(BP(restarts=1), self._problem(int(one), bar)), list(seeds)
                )
            others = list(map(of, found))
        else:
            raise InputError(f"across must be 'seeds', or 'chains' for a fit by MCMC, not {across!r}")
        own = vectors(of(self._solution))
        likeness = np.array([topics.matched_cosines(own, vectors(other)) for other in others])
        columns = {"weight": self.weights, "mean": likeness.mean(axis=0), "least": likeness.min(axis=0)}
        return pd.DataFrame(columns, pd.RangeIndex(self.k, name="cluster"))

    def profile(
        self, external: Any = None, *, level: float = 0.95, replicates: int = 200, seed: Any = 0
    ) -> "pd.DataFrame":
        """Each cluster's share and parameters, and their differences from the first's, with intervals.

        Args:
            external: variables that were not clustered. Their means are those of a row wholly in the cluster,
                by regression on the proportions, with `replicates` resamples of the rows.
        """
        tails, table = tails_of(level), self._table
        if external is None:
            return report.profile_frame(*self._profiles(), tails)
        outcomes, shares = report.Outcomes(external, table), self._solution.responsibilities
        resampler = Resampler(table, read_seed(seed))

        def profile(shares: np.ndarray, weights: np.ndarray) -> report.Profile:
            return report.sizes_of((weights @ shares)[None], self.n) | outcomes.corrected(shares, weights)

        # The proportions depend on the clusters' parameters, which are uncertain too.
        numbers, draws = range(whole_number("replicates", replicates, least=2)), {}
        if self._can_sample:
            draws = {
                name: own for name, own in self._draws_by_name(_SETTLED_DRAWS).items() if name in self.params
            }
        others = [
            Rows.of(self._vocabulary, self.params | dict(zip(draws, own, strict=True)), table).shares
            for own in zip(*draws.values(), strict=True)
        ] or [shares]
        each = parallel_map(
            lambda one: profile(others[one % len(others)], resampler(one) * table.weights), numbers
        )
        centre = profile(shares, table.weights)
        return report.profile_frame(
            centre, {name: np.concatenate([one[name] for one in each]) for name in centre}, tails
        )

    def _profiles(self) -> tuple[report.Profile, report.Profile]:
        cells = sum(own.size for own in self.params.values())
        draws = self._draws_by_name(int(np.clip(_PROFILE_CELLS // cells, 40, _PROFILE_DRAWS)))
        flat = {name: own.reshape(-1, *own.shape[2:]) for name, own in draws.items() if name in self.params}
        with scope():
            own = self._vocabulary.clusters(self._table, flat).profile()
        spread = report.sizes_of(draws["weights"], self.n) | {
            name: one.reshape(-1, self.k) for name, one in own.items()
        }
        return {name: one.mean(axis=0, keepdims=True) for name, one in spread.items()}, spread

    def _draws_by_name(self, count: int) -> dict[str, np.ndarray]:
        """Up to `count` plausible values of everything."""
        draws = self._plausible
        if draws.named.keys() != draws.means.keys():
            self._data("this", ", and its draws were too large to keep")
        return dict(draws.describe(self._solution.source and self._solution.source[0], count))

    def summary(self) -> str:
        text = isinstance(self._vocabulary, Text)
        rows, columns = ("document", "word") if text else ("row", "column")
        size = f"{summary.counted(self.n, rows)} of {summary.counted(len(self.columns), columns)}"
        tokens = summary.counted(self._n_tokens, self._vocabulary.unit)
        alpha = f"{self.alpha.min():.3g}" + f" to {self.alpha.max():.3g}" * bool(np.ptp(self.alpha))
        scores = [f"ELBO {self.elbo:.1f}"] if hasattr(self, "elbo") else []
        scores += [f"log-likelihood at least {self.log_likelihood:.1f}", f"alpha {alpha}"]
        scores += [f"eta {self.eta:.3g}"] if text else []
        lines = [
            f"{self.model} on {size} ({tokens}), by {self.estimator}",
            ", ".join(scores),
            summary.describe_run(self),
        ]
        lines += [*summary.about_columns(self), *summary.left_out(self), ""]
        if not text:
            with scope():
                return "\n".join([*lines, summary.cluster_table(self, *self._clusters.headline())])
        words = report.largest(self.params["topics"][:_SHOWN_TOPICS], _SHOWN_WORDS)
        lines.append(
            "topic  share  top " + ("words" if self._layout.named else "columns (see .top(names=...))")
        )
        lines += [
            f"{topic:5}  {self.weights[topic]:.3f}  " + " ".join(str(self.columns[word]) for word in own)
            for topic, own in enumerate(words)
        ]
        return "\n".join(
            lines + [f"({self.k - _SHOWN_TOPICS} more topics in .top())"] * (self.k > _SHOWN_TOPICS)
        )
