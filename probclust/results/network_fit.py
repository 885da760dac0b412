"""The `Fit` of `SBM` and `MMSB`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from probclust.data.arguments import read_seed, whole_number
from probclust.data.context import read_new
from probclust.data.graphs import node_names, read_graph, read_pairs, without_loops
from probclust.data.sources import is_pandas, require_columns
from probclust.data.table import Table
from probclust.errors import InputError, NotAvailableError
from probclust.families.auto import Auto
from probclust.families.base import read_clusters
from probclust.families.special import log_gamma
from probclust.inference.base import Draws
from probclust.inference.rows import log_joint_of
from probclust.memory import require_sample_memory
from probclust.models.base import Prepared
from probclust.models.coupled import BETWEEN, Start
from probclust.models.membership import log_softmax
from probclust.models.network.attributes import read_attributes
from probclust.models.network.labelled import log_degrees
from probclust.models.network.links import Network
from probclust.models.network.model import MMSB, BlockModel
from probclust.models.population import Population
from probclust.results import report, summary
from probclust.results.coupled_fit import CoupledFit
from probclust.results.fit import frozen
from probclust.results.linking import Linker
from probclust.runtime import scope

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_BLOCKS = 12


@dataclass(frozen=True, eq=False, repr=False)
class NetworkFit(CoupledFit):
    """Members with a value for each row are about the nodes, or of a bipartite graph about its rows.

    `params["affinity"]` is k x k: the expected weight of a link between two nodes, at the mean degree.
    """

    _settled: BlockModel

    _saved = "log_likelihood", "n", "n_parameters", "_icl", "_facts", "_labels_of"

    @property
    def _mixed(self) -> bool:
        return isinstance(self._settled, MMSB)

    @property
    def _score_kind(self) -> str:  # type: ignore[override]
        kind = f"{self.kind} graph" + " with attributes" * (self._table.covariate_layout is not None)
        return f"a block model's score on a {kind}"

    @property
    def _criteria(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("cv", "elbo") if self._mixed else ("icl", "cv", "elbo", "bic", "aic")

    @property
    def _sound_criterion(self) -> tuple[str, str]:  # type: ignore[override]
        if self._mixed:
            return "cv", "MMSB has parameters for every node"
        return "icl", "the likelihood of a block model is only a bound"

    @property
    def _measures(self) -> tuple[str, ...]:
        return ("count",) * self._table.n_columns

    # The graph

    @property
    def _network(self) -> Network:
        return self._settled.network(self._data("this"))

    @property
    def kind(self) -> str:
        """ "undirected", "directed" or "bipartite"."""
        return (
            "bipartite" if self._settled.bipartite else "directed" if self._settled.directed else "undirected"
        )

    @cached_property
    def _facts(self) -> dict[str, Any]:
        network, loops = (
            self._network,
            0 if self._settled.bipartite else np.count_nonzero(self._table.values.diagonal()),
        )
        scales = (
            network.propensities(True) * (network.degrees.sum(axis=1) / network.roles.sum(axis=1))[:, None]
        )
        return {
            "links": len(network.weights),
            "weight": float(network.weights.sum()),
            "presence": 1.0 if network.binary else self._presence(),
            "loops": int(loops),
            "held_out": network.hidden.shape[1],
            "degrees": [own[side > 0] for own, side in zip(scales, network.roles, strict=True)],
        }

    def _presence(self) -> np.ndarray:
        """Between each two blocks, the linked pairs for a unit of weight."""
        weights = self._table.values if self._settled.bipartite else without_loops(self._table.values)
        linked, total = (self.responsibilities.T @ (own @ self._receivers) for own in (weights > 0, weights))
        return (linked + 0.5) / (total + 0.5)

    @property
    def self_loops(self) -> int:
        """How many were set aside."""
        return self._facts["loops"]

    @cached_property
    def n(self) -> float:
        """The number of pairs of nodes that could be linked."""
        return float(self._network.n_pairs)

    # The blocks

    @property
    def k(self) -> int:
        return self._settled.ks[0]

    @property
    def _others(self) -> slice:
        """The blocks that receive links."""
        return slice(-self._settled.ks[-1], None)

    @property
    def weights(self) -> np.ndarray:
        return frozen(self._solution.weights[: self.k])

    @property
    def params(self) -> dict[str, np.ndarray]:
        """`affinity`, and the parameters of any attributes."""
        own = super().params
        return {name: values[: self.k] for name, values in own.items()} | {
            BETWEEN: own[BETWEEN][: self.k, self._others]
        }

    @property
    def alpha(self) -> float:
        if not self._mixed:
            raise NotAvailableError(f"only MMSB has an alpha, not {self.model}")
        return self._solution.constants["alpha"]

    @cached_property
    def responsibilities(self) -> np.ndarray:
        """Nodes x k: the probability of each block, or under `MMSB` its proportion."""
        return frozen(self._solution.responsibilities[: self._table.n_rows, : self.k])

    @property
    def sizes(self) -> np.ndarray:
        return frozen(self.responsibilities.sum(axis=0))

    @property
    def _receivers(self) -> np.ndarray:
        return self._solution.responsibilities[-self._table.n_columns :, self._others]

    @property
    def column_responsibilities(self) -> np.ndarray:
        """Those of a bipartite graph's columns."""
        if not self._settled.bipartite:
            raise NotAvailableError("only a bipartite graph has blocks for its columns")
        return frozen(self._receivers)

    @property
    def column_labels(self) -> np.ndarray:
        return frozen(self.column_responsibilities.argmax(axis=1))

    def column_frame(self) -> "pd.DataFrame":
        """`to_frame` for a bipartite graph's columns."""
        shares = self.column_responsibilities
        entropy = -(shares * np.log(np.maximum(shares, 1e-300))).sum(axis=1)
        return report.label_frame(self.column_labels, shares, entropy, node_names(self._table, True)[1])

    def _posterior(self, member: str) -> Draws:
        return self._of_rows(super()._posterior(member))

    @property
    def _plausible(self) -> Draws:
        return self._of_rows(super()._plausible)

    def _of_rows(self, draws: Draws) -> Draws:
        """Without the blocks and the nodes of a bipartite graph's columns, but for their affinities."""
        cuts = {BETWEEN: self._others} | dict.fromkeys(
            ("responsibilities", "proportions"), slice(self._table.n_rows)
        )

        def cut(arrays: Any, axis: int) -> dict[str, np.ndarray]:
            lead = (slice(None),) * axis
            return {name: own[(*lead, slice(self.k), cuts.get(name, ...))] for name, own in arrays.items()}

        return replace(
            draws, named=cut(draws.named, 2), means=cut(draws.means, 1), deviations=cut(draws.deviations, 1)
        )

    @cached_property
    def _attributes(self) -> Any:
        used, layout, family = read_attributes(
            self._table, getattr(self._settled, "attributes", None) or Auto()
        )
        own = {name: values for name, values in self.params.items() if name != BETWEEN}
        return read_clusters(family, used.description, own), layout

    @cached_property
    def _labels_of(self) -> dict[str, Any]:
        """What is said of the attributes: their parameters' elements, and the lines of the summary."""
        if self._table.covariate_layout is None:
            return {"elements": {}, "lines": []}
        clusters, layout = self._attributes
        with scope():
            title, profile = clusters.headline()
        lines = [f"Set aside attribute {name!r}: {reason}" for name, reason in layout.set_aside.items()]
        elements = {name: clusters.elements(name) for name in clusters.params}
        return {
            "elements": elements,
            "lines": ["", *lines, summary.cluster_table(self, title, profile, clusters.table.codings)],
        }

    def _elements(self, name: str) -> list[str]:
        shared = {"weights": [""], BETWEEN: list(map(str, range(self._settled.ks[-1])))}
        return (shared | self._labels_of["elements"])[name]

    # The scores

    @cached_property
    def log_likelihood(self) -> float:
        """For `SBM` a lower bound, at the fitted rates. For `MMSB`, the value at the nodes' proportions."""
        if self._mixed:
            return float(self._scores_of(self._network, 1).sum())
        with scope():
            structure, state = self._solution.source
            return structure.bound(state)

    def _scores_of(self, network: Network, scale: float) -> np.ndarray:
        """Each row's Poisson log-likelihood of some links, at `scale` times the fitted rates."""
        linker, shift = self._linker, network.n_nodes - self._table.n_columns
        logs = network.weights * np.log(
            scale * linker.rates(network.sources, network.targets - shift)
        ) - log_gamma(network.weights + 1)
        ends = (network.sources, network.targets)[: 1 + network.undirected]
        scores = (
            sum(np.bincount(own, logs, self._table.n_rows) for own in ends) / len(ends)
            - scale * linker.row_totals()
        )
        first, second = network.hidden
        return scores + scale * np.bincount(first, linker.rates(first, second - shift), self._table.n_rows)

    @cached_property
    def n_parameters(self) -> int:
        """The rates, the weights or proportions, any attributes', and one for each corrected degree."""
        structure: Any = self._solution.source[0]
        ks, sides = np.array(structure.ks), np.array(structure.network.sides)
        degrees = (sides.sum() - len(sides)) * (1 + (self.kind == "directed")) * structure.corrected
        own = sum(density.size for density in structure.densities) * self.k
        return int(
            structure.blocks.exists.sum() + (ks - 1) @ (sides if self._mixed else sides**0) + degrees + own
        )

    @cached_property
    def _icl(self) -> float | None:
        if self._mixed:
            return None
        (structure, state), network = self._solution.source, self._network
        labels = self._solution.order[self._solution.responsibilities.argmax(axis=1)]  # type: ignore[index]
        with scope():
            log_joint = structure.log_joint(labels) + structure.attribute_evidence(state, labels)
        if self._settled.degree_corrected:
            ends = list(zip(network.degrees, network.roles, strict=True))[: 2 - network.undirected]
            log_joint += sum(log_degrees(degrees[side > 0]) for degrees, side in ends)
        return -2 * log_joint

    @property
    def icl(self) -> float:
        """-2 log p(links, labels), with the rates and weights integrated out. Lower is better."""
        if self._icl is None:
            raise NotAvailableError(
                "a node is a blend of blocks, with no label to be sure of, so there is no ICL"
            )
        return self._icl

    def _pointwise(self, criterion: str) -> np.ndarray:
        return self._scores_of(self._network, 1)

    def _held_out(self, table: Table, seed: int) -> np.ndarray:
        """Of links that were left out of the fit, at the rates at which they would have been."""
        network = self._settled.network(table)
        return self._scores_of(network, network.weights.sum() / self._facts["weight"])

    # Pairs and new nodes

    @cached_property
    def _linker(self) -> Linker:
        degrees = tuple(self._facts["degrees"]) if self._settled.degree_corrected else None
        binary = self._facts["links"] == self._facts["weight"]
        return Linker(
            (self.responsibilities, self._receivers),
            degrees,
            self.params[BETWEEN],
            self.kind,
            binary,
            self._mixed,
        )

    def link_probability(self, pairs: Any) -> np.ndarray:
        """The probability of a link from the first node of each pair to the second, given the nodes' blocks.

        Nodes are given by name, or by position if they have none.
        """
        names = node_names(self._table, bool(self._settled.bipartite))
        linker = replace(self._linker, affinity=self._linker.affinity * self._facts["presence"])
        return linker.probabilities(*read_pairs("pairs", pairs, *names))

    def sample(self, n: int | None = None, seed: Any = 0) -> Any:
        """A new graph as a CSR array: on the fitted nodes, or on `n` others that are drawn from them."""
        rng, linker = np.random.default_rng(read_seed(seed)), self._linker
        if n is not None and whole_number("n", n) != self._table.n_rows:
            # The rates stay as they are, so the links grow with the pairs.
            ends = self._table.n_columns if self._settled.bipartite else min(n, 2**63)
            require_sample_memory(n, self.k + ends * self._facts["weight"] / self.n)
            linker = linker.of_nodes(rng.integers(self._table.n_rows, size=n))
        return linker.simulate(rng).astype(np.int64)

    def predict_proba(self, new: Any, *, covariates: Any = None) -> np.ndarray:
        """The responsibilities of new nodes, from a matrix of their links to the fitted nodes or columns."""
        if self._mixed:
            raise NotAvailableError("MMSB gives proportions only to the nodes that it was fitted on")
        new = new.to_frame().T if is_pandas(new) and new.ndim == 1 else new
        if is_pandas(new) and self._table.index is not None:
            names = node_names(self._table, bool(self._settled.bipartite))[1]
            by_text = {str(name): name for name in new.columns}
            require_columns(list(map(str, names)), by_text)
            new = new[[by_text[str(name)] for name in names]]
        new = new.reshape(1, -1) if hasattr(new, "toarray") and new.ndim == 1 else new
        links = read_graph(
            np.atleast_2d(new) if np.ndim(new) == 1 else new, bipartite=True, weighted=self._settled.weighted
        ).matrix
        if links.shape[1] != self._table.n_columns:
            raise InputError(
                f"new must have a column for each of the {self._table.n_columns} fitted nodes, not "
                f"{links.shape[1]}"
            )
        linker = self._linker
        rates = linker.shares[1] @ linker.affinity.T
        if linker.degrees is not None:  # given its degree, only where its links go says anything
            logs = links @ np.log(rates / (linker.propensities(1) @ rates))
        elif linker.binary:
            logs = links @ (np.log(rates) - np.log1p(-rates)) + np.log1p(-rates).sum(axis=0)
        else:
            logs = links @ np.log(rates) - rates.sum(axis=0)
        if covariates is not None:
            logs = logs + self._attribute_logs(covariates, len(logs))
        return np.exp(log_softmax(logs + np.log(self.weights), axis=1))

    def _attribute_logs(self, covariates: Any, n_nodes: int) -> np.ndarray:
        """Nodes x k, but for a constant in each row."""
        if self._table.covariate_layout is None:
            raise InputError("the model was fitted without covariates")
        if not self._has_data:
            raise NotAvailableError("the attributes' levels and scales are not saved with a fit")
        clusters, layout = self._attributes
        table = read_new(layout, clusters.table, covariates)
        if table.n_input_rows != n_nodes:
            raise InputError(f"covariates has {table.n_input_rows} rows, but there are {n_nodes} new nodes")
        params = {name: own[None] for name, own in clusters.params.items()}
        with scope():
            structure, own = Population(
                clusters.table, params | {"weights": np.ones((1, self.k))}, clusters.family
            ).first_restored()
            logs = np.zeros((n_nodes, self.k))
            logs[... if table.counted is None else table.counted] = log_joint_of(structure, own, table).T
        return logs

    def predict(self, new: Any, *, covariates: Any = None) -> np.ndarray:
        return self.predict_proba(new, covariates=covariates).argmax(axis=1)

    def _start_for(self, prepared: Prepared, table: Table) -> Start:
        if (table.n_rows, table.n_columns) != (self._table.n_rows, self._table.n_columns):
            raise InputError(
                f"init is a fit to {self._table.n_rows} nodes, but the data has {table.n_rows} rows"
            )
        own, given = self._table.index, table.index
        if own is not None and given is not None and not own.equals(given) and given.isin(own).all():
            return Start(self.responsibilities[own.get_indexer(given)])
        same = getattr(prepared.model, "ks", None) == self._settled.ks
        return Start(self._solution.responsibilities if same else self.responsibilities)

    def summary(self) -> str:
        facts, count = self._facts, summary.counted
        nodes = (
            count(self._table.n_rows, "node")
            if self.kind != "bipartite"
            else f"{count(self._table.n_rows, 'row')} and {count(self._table.n_columns, 'column')}"
        )
        weight = f" of total weight {facts['weight']:,.0f}" * (facts["weight"] > facts["links"])
        scores = [f"ELBO {self.elbo:.2f}"] if hasattr(self, "elbo") else []
        if self._mixed:
            scores += [f"log-likelihood {self.log_likelihood:.2f}", f"alpha {self.alpha:.3g}"]
        else:
            scores += [f"log-likelihood at least {self.log_likelihood:.2f}", f"ICL {self.icl:.2f}"]
        lines = [
            f"{self.model} on {nodes} with {count(facts['links'], self.kind + ' link')}{weight}, by "
            f"{self.estimator}",
            ", ".join([*scores, f"relative entropy {self.relative_entropy:.3f}"]),
            summary.describe_run(self),
            *[f"Set aside {count(facts['loops'], 'self-loop')}"] * bool(facts["loops"]),
            *[f"{count(facts['held_out'], 'pair')} held out"] * bool(facts["held_out"]),
            *summary.known_classes(self),
        ]
        affinity = self.params[BETWEEN][:_SHOWN_BLOCKS, :_SHOWN_BLOCKS]
        rows = [
            [str(block), f"{self.sizes[block]:.1f}", *(f"{one:.2g}" for one in own)]
            for block, own in enumerate(affinity)
        ]
        table = summary.text_table(["block", "size", *map(str, range(affinity.shape[1]))], rows)
        beyond = ["(more blocks in .params)"] * (affinity.size < self.params[BETWEEN].size)
        return "\n".join([*lines, "", "Sizes and affinities:", table, *beyond, *self._labels_of["lines"]])
