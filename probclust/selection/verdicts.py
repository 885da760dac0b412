"""`Check`: what a predictive check found."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probclust.data.table import Table
from probclust.errors import InputError
from probclust.results.export import as_arviz
from probclust.results.summary import Summarised, counted, text_table
from probclust.selection.discrepancies import Statistic

if TYPE_CHECKING:
    import pandas as pd

_EXPORTED_CELLS = 2**27
_ROUNDING = 1e-13


class Measured(NamedTuple):
    """Replicates x places. The data's value changes with the replicate if it depends on the draw."""

    statistic: Statistic
    observed: np.ndarray
    replicated: np.ndarray

    def extremity(self) -> tuple[np.ndarray, int]:
        """A score for the data and then each replicate, high at a fault; and the data's worst place.

        The data is scored as one of the replicates, so that under the model all are exchangeable.
        """
        values = np.vstack([self.observed.mean(axis=0), self.replicated])
        values = np.where(np.ptp(values, axis=0) > _ROUNDING * np.abs(values).max(axis=0), values, 0)
        if values.shape[1] == 1:
            sides = (1, -1) if self.statistic.low else (1,)
            return np.max([_tail_scores(side * values[:, 0]) for side in sides], axis=0), 0
        scores = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300)
        scores = np.abs(scores) if self.statistic.low else scores
        return _tail_scores(scores.max(axis=1)), int(scores[0].argmax())


def _tail_scores(values: np.ndarray) -> np.ndarray:
    """Ranks, which mean the same for statistics of any shape.

    Each statistic has a highest value, so that one is scored by its lead, relative to the gaps behind it.
    """
    ordered = np.sort(values)
    scores = np.searchsorted(ordered, values - _ROUNDING * np.abs(values)).astype(np.float64)
    lead, behind = ordered[-1] - ordered[-2], ordered[-2] - ordered[-min(len(values), 10)]
    return scores + (scores == len(values) - 1) * lead / (behind + 1e-3 * lead + 1e-300)


def _share_at_least(values: np.ndarray, value: float) -> float:
    return float((values >= value - 1e-9).mean())


@dataclass(frozen=True, eq=False, repr=False)
class Check(Summarised):
    """A model's replicates against the data."""

    kind: str
    """"posterior predictive", "parametric bootstrap", "plug-in" or "prior predictive"."""
    level: float
    _model: str
    _measured: Mapping[str, Measured]
    _table: Table
    _replicate: Callable[[int], Table]
    _numbers: tuple[int, ...]

    @cached_property
    def _records(self) -> list[dict[str, Any]]:
        extremities = {name: one.extremity() for name, one in self._measured.items()}
        # The check is judged by its worst statistic: the single-step method of Westfall and Young (1993),
        # which allows for their number and their dependence.
        overall = np.max([scores for scores, _ in extremities.values()], axis=0)

        def record(name: str) -> dict[str, Any]:
            (statistic, observed, replicated), (scores, place) = self._measured[name], extremities[name]
            observed, replicated = observed[:, place], replicated[:, place]
            margin = _ROUNDING * np.abs(observed)
            above = ((replicated > observed + margin).sum() + (replicated >= observed - margin).sum() + 1) / 2
            adjusted = _share_at_least(overall, scores[0])
            passed = adjusted > self.level + 1e-12
            words = (
                statistic.high
                if observed.mean() >= np.median(replicated) or not statistic.low
                else statistic.low
            )
            return {
                "statistic": name,
                "where": statistic.where[place],
                "observed": observed.mean(),
                "expected": replicated.mean(),
                **dict(zip(("lower", "upper"), np.quantile(replicated, [0.025, 0.975]), strict=True)),
                "p_value": float(above / (len(replicated) + 1))
                if len(statistic.where) == 1
                else _share_at_least(scores, scores[0]),
                "adjusted": adjusted,
                "passed": passed,
                "meaning": "" if passed else words.replace("{}", statistic.where[place]),
            }

        return [record(name) for name in self._measured]

    @property
    def table(self) -> "pd.DataFrame":
        """One row for each statistic, at the column or pair `where` it is most extreme."""
        import pandas as pd

        return pd.DataFrame(self._records)

    @property
    def p_values(self) -> dict[str, float]:
        """The share of replicates whose statistic is above the data's; over many columns, more extreme."""
        return {record["statistic"]: record["p_value"] for record in self._records}

    @property
    def passed(self) -> bool:
        """Under a true model it is False at most `level` of the time, however many statistics there are."""
        return not self.failures

    @property
    def failures(self) -> list[str]:
        """What failed, in plain words."""
        return [record["meaning"] for record in self._records if not record["passed"]]

    @property
    def replicated(self) -> dict[str, np.ndarray]:
        """Each statistic in every replicate, at the place that the table shows."""
        places = (
            self._measured[one["statistic"]].statistic.where.index(one["where"]) for one in self._records
        )
        return {
            name: one.replicated[:, place].copy()
            for (name, one), place in zip(self._measured.items(), places, strict=True)
        }

    def to_arviz(self) -> Any:
        """Up to 1 GB of replicates as `posterior_predictive` or `prior_predictive`, and `observed_data`."""
        import xarray

        table = self._table
        if (cells := table.n_rows * table.n_columns) > _EXPORTED_CELLS:
            raise InputError(
                f"one replicate has {cells:,} cells, and at most {_EXPORTED_CELLS:,} are exported"
            )
        values = [
            table.numbers(self._replicate(number).dense(slice(None)))
            for number in self._numbers[: _EXPORTED_CELLS // cells]
        ]
        coords = {"row": np.arange(table.n_rows), "column": [str(name) for name in table.columns]}
        sampled = {"chain": [0], "draw": np.arange(len(values))}
        return as_arviz(
            {
                "prior_predictive"
                if self.kind == "prior predictive"
                else "posterior_predictive": xarray.Dataset(
                    {"data": (("chain", "draw", "row", "column"), np.array(values)[None])}, sampled | coords
                ),
                "observed_data": xarray.Dataset(
                    {"data": (("row", "column"), np.array(table.numbers(table.dense(slice(None)))))}, coords
                ),
            }
        )

    def summary(self) -> str:
        header = list(self._records[0])[:-1]
        rows = [
            [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in list(one.values())[:-1]]
            for one in self._records
        ]
        verdict = "passed" if self.passed else "FAILED"
        lines = [f"{self._model} {verdict} a {self.kind} check of {counted(len(self._numbers), 'replicate')}"]
        lines += [f"- {failure[0].upper()}{failure[1:]}." for failure in self.failures]
        if self.kind == "plug-in":
            lines.append("The replicates were not refitted, so this check passes too easily.")
        return "\n".join([*lines, text_table(header, rows)])
