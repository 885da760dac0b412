"""Runs towards a fixed point of a coupled structure, and the search that every engine starts from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from probclust.errors import InputError
from probclust.inference.base import Outcome, Problem
from probclust.models.coupled import Coupled, Rule, Start, State
from probclust.runtime import parallel_map

BELIEFS = Rule("omit")

_MOST_MOMENTUM = 0.9
_LEAST_ITERATIONS = 9
_SEARCH_COST = 4e10  # by default, starts and their variations get about a second of one core each
_TYPICAL_RUN = 60
_BULKY_COST = 5e9  # of a sweep whose state takes hundreds of megabytes
_SCREENING = 24, 300  # iterations for all starts, and for those that may yet win
_OPTIMISM, _MARGIN = 5, 20
_LEARNING_SHARE = 0.25  # learning hyperparameters before the clusters have parted would keep them together
_SCREENING_SHARE = 0.01
_LEAST_GAIN = 1e-8  # for each observation


class Run(NamedTuple):
    state: State
    history: list[float]
    converged: bool = False
    learning_from: int = 0
    """The iteration at which hyperparameters began to move, if they have."""

    @property
    def objective(self) -> float:
        """That of a run which has not settled can be too high by chance."""
        return self.history[-1] if self.converged else min(self.history[-(len(self.history) // 10 + 1) :])


def gain_to_come(history: list[float]) -> float:
    """Exact if the objective nears its limit like 1/t, as it does on text, and too high if it is faster."""
    if len(history) < _LEAST_ITERATIONS:
        return np.inf
    last = np.array(history[-(len(history) // 6 * 2 + 1) :])
    older, newer = np.ptp(last[: len(last) // 2 + 1]), np.ptp(last[len(last) // 2 :])
    # While gains grow, the run is leaving a saddle.
    return 2 * np.ptp(last) * (1 if newer <= older else 10)


def _next_gains(history: list[float]) -> float:
    """For an objective that creeps on in ways that do not matter: about that of five more sweeps."""
    return 2.5 * np.ptp(history[-3:]) if len(history) >= _LEAST_ITERATIONS else np.inf


@dataclass
class Ascent:
    """`restarts` and `tol` may be None, to suit what a sweep costs."""

    structure: Coupled
    problem: Problem
    restarts: int | None = None
    tol: float | None = None
    max_iter: int = 5000
    reached: list[float] = field(default_factory=list)

    def _tolerance(self, objective: float, share: float = 0) -> float:
        n, gained = self.structure.n, abs(objective - self.structure.floor) * self.structure.propagates
        own = self.structure.tolerance(gained) if self.tol is None else self.tol * n
        return max(own, share * gained, _LEAST_GAIN * n * (self.tol is None))

    def climb(self, run: Run, rule: Rule, share: float = 0, rival: float = -np.inf) -> Run:
        """With Nesterov's momentum, which starts afresh when the objective falls.

        Where the rule has a true objective, such a step is dropped as well. A run with no hope of reaching
        its `rival` is left.
        """
        state, history, learning, streak = run.state, list(run.history), run.learning_from, 0
        del run  # its state may be large
        plain = self.tol == 0 or rule.hard or not self.structure.propagates
        journal, loop = self.problem.journal, None
        while len(history) < self.max_iter:
            if journal and history and not loop:  # only after a sweep has the state its lasting layout
                loop = journal.loop(
                    state, history, learning, str((rule, share, rival, self.tol, self.max_iter))
                )
                if saved := loop.resumed((state, np.zeros(0), 0, 0)):
                    state, objectives, learning, streak = saved
                    history = objectives.tolist()
            elif loop and loop.due():
                loop.save((state, np.array(history), learning, streak))
            momentum = 0 if plain else min(max(streak - 1, 0) / (streak + 2), _MOST_MOMENTUM)
            moved, objective = self.structure.sweep(state, rule, momentum, learning > 0)
            self.problem.progress.advance()
            fell = bool(history) and not objective >= history[-1]
            # Without a true objective a steady fall is no fault, but a turn is a sign of overshooting.
            turned = fell and not (rule == BELIEFS and len(history) > 1 and history[-1] < history[-2])
            streak = 0 if turned else streak + 1
            if fell and momentum and (rule != BELIEFS or not np.isfinite(objective)):
                continue
            if not np.isfinite(objective):
                raise InputError(
                    f"the objective of {self.problem.model} is not finite: some value is impossible "
                    "in every cluster"
                )
            state = moved
            history.append(objective)
            to_come = gain_to_come(history) if self.structure.propagates else _next_gains(history)
            if objective + _OPTIMISM * to_come + _MARGIN < rival:
                break
            if rule == BELIEFS and not learning and self.structure.propagates:
                gained = objective - self.structure.floor
                if to_come <= max(_LEARNING_SHARE * gained, -1e-4 * gained, _LEAST_GAIN * self.structure.n):
                    learning, streak = len(history), 0
            elif (
                self.tol != 0
                and to_come <= self._tolerance(objective, share)
                and len(history) >= learning + self.structure.least_iterations
            ):
                return Run(state, history, True, learning)
        return Run(state, history, False, learning)

    def _from(self, start: Start, share: float = 0, learnt: State | None = None) -> Run:
        return self.climb(Run(self.structure.begin(start, learnt), []), BELIEFS, share)

    def search(self) -> Run:
        """The best fixed point of belief propagation, with the hyperparameters learnt."""
        run = self._best()
        state = None if self.tol == 0 else self.structure.debiased(run.state, self.problem.key(0))
        return run if state is None else self.climb(Run(state, [], learning_from=1), BELIEFS)

    def _best(self) -> Run:
        structure, seed = self.structure, self.problem.seed

        def start(number: int) -> Start:
            return structure.start(number, np.random.default_rng([seed, number]))

        if self.problem.start is not None:
            return self._from(self.problem.start)
        affordable = int(
            np.clip(
                _SEARCH_COST // (_TYPICAL_RUN * structure.cost), structure.least_starts, structure.most_starts
            )
        )
        count = 1 if structure.k == 1 else self.restarts or affordable
        if count == 1:
            return self._from(start(0))
        best = self._race([partial(start, number) for number in range(count)], None)
        rng, left = np.random.default_rng([seed, count, 0]), max(count, affordable)
        while left > 0 and (varied := structure.variations(best.state, rng)[:left]):
            rival = self._race([lambda one=one: one for one in varied], best)  # type: ignore[misc]
            left -= len(varied)
            if rival.objective <= best.objective + replace(self, tol=None)._tolerance(
                best.objective, _SCREENING_SHARE / 2
            ):
                break
            best = rival
        self.reached[:] = [objective - best.objective for objective in self.reached]
        return self.climb(best._replace(history=[]) if self.tol == 0 else best, BELIEFS)

    def _race(self, starts: list[Callable[[], Start]], leader: Run | None) -> Run:
        """The best of the `leader` and the starts, which run a few at a time so that few states are held."""
        heats, finals = (replace(self, tol=None, max_iter=min(self.max_iter, most)) for most in _SCREENING)
        learnt, cost = leader and leader.state, self.structure.cost
        step = 8 if _TYPICAL_RUN * cost < _SEARCH_COST else 2 if cost < _BULKY_COST else 1

        def finish(rival: float, run: Run) -> Run:
            return run if run.converged else finals.climb(run, BELIEFS, _SCREENING_SHARE, rival)

        for first in range(0, len(starts), step):
            runs = parallel_map(
                lambda start: heats._from(start(), _SCREENING_SHARE, learnt), starts[first : first + step]
            )
            rival = max((run.objective for run in (*runs, leader) if run and run.converged), default=-np.inf)
            runs = parallel_map(partial(finish, rival), runs)
            self.reached += [run.objective for run in runs]
            leader = max((run for run in (leader, *runs) if run), key=lambda run: run.objective)
            del runs
        assert leader is not None
        return leader

    def start(self) -> State:
        """A state for other rules: the search's, or the user's `init` with hyperparameters learnt from it."""
        state = replace(self, tol=None, max_iter=Ascent.max_iter).search().state
        return state if self.problem.start is None else self.structure.begin(self.problem.start, state)

    def follow(self, rule: Rule, batch_size: int | None) -> Run:
        """The run of a rule that has a true objective."""
        if not self.structure.propagates and batch_size is None and rule == Rule("maximise"):
            return self.search()
        if batch_size is None or batch_size >= self.problem.table.n_rows:
            return self.climb(Run(self.start(), []), rule)
        if self.problem.start is not None:
            raise InputError(
                "batch_size cannot be used with init for this model: its batches make their own start"
            )
        rng, steps = (
            np.random.default_rng([self.problem.seed, 0, 0]),
            self.max_iter if self.tol == 0 else None,
        )
        state = self.structure.follow_batches(
            lambda part: replace(self, structure=part).start(), rule, batch_size, steps, rng
        )
        return replace(self, max_iter=1 if steps else self.max_iter).climb(Run(state, []), rule)

    def outcome(self, run: Run, rule: Rule, estimator: str) -> Outcome:
        same = self._tolerance(run.objective, _SCREENING_SHARE / 2)
        return Outcome(
            *self.structure.estimate(run.state, rule),
            history=np.array(run.history),
            converged=run.converged,
            estimator=estimator,
            starts=max(len(self.reached), 1),
            starts_at_best=max(sum(abs(gap) <= same for gap in self.reached), 1),
            source=(self.structure, run.state),
        )
