"""What the fits of coupled structures share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from probclust.data.table import Table
from probclust.errors import NotAvailableError
from probclust.inference.base import Draws, Engine, Outcome, Problem
from probclust.inference.coupled_draws import run_chains, sweeps_from
from probclust.inference.gibbs import Gibbs
from probclust.inference.progress import Progress
from probclust.models.base import Prepared
from probclust.models.coupled import Start
from probclust.results.diagnostics import interval_table, tails_of
from probclust.results.export import to_arviz
from probclust.results.fit import Fit, frozen
from probclust.runtime import scope

if TYPE_CHECKING:
    import pandas as pd


def solve_coupled(engine: Engine, problem: Problem) -> Outcome:
    """In canonical order: by the structure's ranking, but for clusters whose place means something."""
    structure = problem.model.couple(problem.table, problem.room)  # type: ignore[attr-defined]
    outcome = engine.solve_coupled(structure, problem)
    ranked, order, roles = (
        np.argsort(structure.ranking(outcome), kind="stable"),
        np.arange(outcome.k),
        structure.roles,
    )
    for role in set(roles):
        order[roles == role] = ranked[roles[ranked] == role]
    return outcome.reordered(order)


@dataclass(frozen=True, eq=False, repr=False)
class CoupledFit(Fit):
    _solution: Outcome

    _criteria: ClassVar[tuple[str, ...]]
    """Those that it can be ranked by."""
    _sound_criterion: ClassVar[tuple[str, str]]
    """With the reason."""
    _saved: ClassVar[tuple[str, ...]]
    """The members that need the data, and so are saved."""
    _additive: ClassVar[tuple[str, ...]] = ()
    """Those that are sums over the rows."""
    _by_row: ClassVar[str] = "responsibilities"
    """The member that is rows x k."""
    _short_chains: ClassVar[Gibbs] = Gibbs(chains=2, warmup=100, draws=400)

    @property
    def weights(self) -> np.ndarray:
        return frozen(self._solution.weights)

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's largest cluster."""
        return frozen(self.responsibilities.argmax(axis=1))

    @cached_property
    def entropy(self) -> np.ndarray:
        """The entropy of each row's responsibilities in nats, from 0 to log k."""
        shares = self.responsibilities
        return frozen(-(shares * np.log(np.maximum(shares, 1e-300))).sum(axis=1) + 0.0)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The responsibilities, added up over the observations."""
        return frozen(np.einsum("n,nk->k", self._counts, self._solution.responsibilities))

    @property
    def _counts(self) -> np.ndarray:
        return self._table.weights

    @property
    def relative_entropy(self) -> float:
        """1 - mean entropy / log k: 1 if every row is in one cluster, and 0 if it is evenly in all."""
        mean = np.average(self._table.of_counted(self.entropy), weights=self._table.weights)
        return float(1 - mean / np.log(self.k)) if self.k > 1 else 1.0

    def _shared(self) -> "CoupledFit":
        """With the totals of all processes, worked out while all are here to take part."""
        if (team := self._table.remarks.team).size == 1:
            return self
        fit = replace(self, _solution=replace(self._solution, source=None))
        vars(fit).update(team.sum({name: getattr(self, name) for name in self._additive}))
        return fit

    @abstractmethod
    def _start_for(self, prepared: Prepared, table: Table) -> Start:
        """This fit as the `init` of another."""

    @abstractmethod
    def _elements(self, name: str) -> list[str]:
        """A label for each of one cluster's numbers."""

    def _problem(self, seed: int, bar: Progress) -> Problem:
        return Problem(self._settled, self._table, self._room, seed, None, bar)

    @cached_property
    def _chains(self) -> Draws:
        """For a fit that has no posterior: two short Gibbs chains from where it ended."""
        self._data("this", ": ask for it before saving")
        if self._solution.source is None or self._solution.order is None:
            raise NotAvailableError("this needs all the rows, and the fit holds only some: use VI")
        with scope(), Progress(None, "draws") as bar:
            structure, state = self._solution.source
            draws, _ = run_chains(self._short_chains, sweeps_from, structure, state, self._problem(0, bar))
        return draws.reordered(self._solution.order)

    @property
    def _plausible(self) -> Draws:
        return self._chains if self._solution.posterior is None else self._solution.posterior.get()

    def intervals(self, level: float = 0.95) -> "pd.DataFrame":
        """The mean, SD and central interval of each parameter; under MCMC, R-hat and ESS too.

        Without a posterior, they are from two short Gibbs chains that start at the fit.
        """
        tails, draws = tails_of(level), self._plausible
        means = {name: own for name, own in draws.means.items() if name in ("weights", *self.params)}
        return interval_table(replace(draws, means=means), self.k, self._elements, tails, None)

    def to_arviz(self) -> Any:
        """`InferenceData` for ArviZ 0.x and a `DataTree` for 1.x."""
        return to_arviz(None, self._posterior("to_arviz"), self.draws, self._table)
