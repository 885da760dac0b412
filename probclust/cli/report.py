"""What the commands print, for people and as JSON."""

import json
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probclust.cli.measurements import Measurements
from probclust.cli.new_rows import NewRows
from probclust.cli.table import Table, counted
from probclust.cli.writing import RowsFile
from probclust.results.fit import Fit
from probclust.results.summary import text_table
from probclust.selection.comparison import Comparison


@dataclass(frozen=True)
class Report(ABC):
    """What was read and written. Each command adds what it found."""

    file: Path
    table: Table
    out: RowsFile | None

    @property
    @abstractmethod
    def columns(self) -> list[str]: ...

    @property
    @abstractmethod
    def not_used(self) -> dict[str, str]: ...

    @property
    @abstractmethod
    def notes(self) -> list[str]: ...

    @abstractmethod
    def lines(self) -> list[str]: ...

    @abstractmethod
    def members(self) -> dict[str, Any]: ...

    def as_text(self) -> str:
        rows = counted(self.table.n_rows, "row")
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self.not_used.items():
            names_by_reason.setdefault(reason, []).append(name)
        lines = [
            f"Read {rows} from {self.file}.",
            f"Columns used: {', '.join(self.columns)}",
            *(f"Not used: {', '.join(names)} ({reason})" for reason, names in names_by_reason.items()),
            *self.lines(),
        ]
        if self.out:
            written = counted(self.out.table.n_rows, "row")
            lines += ["", f"Wrote {written} to {self.out.path}, adding {', '.join(self.out.added)}."]
        return "\n".join(lines)

    def as_json(self) -> str:
        document = {
            "file": str(self.file),
            "rows": self.table.n_rows,
            "columns": self.columns,
            "not_used": self.not_used,
            "notes": self.notes,
            **self.members(),
            "out": self.out and {"file": str(self.out.path), "added": self.out.added},
        }
        return json_text(document)


@dataclass(frozen=True)
class ClusterReport(Report):
    measurements: Measurements
    comparison: Comparison
    seed: int
    saved: Path | None
    page: Path | None
    fit: Fit  # the best of the comparison, fitted to all rows

    @property
    def columns(self) -> list[str]:
        return [str(name) for name in self.comparison.best.columns]

    @property
    def not_used(self) -> dict[str, str]:
        set_aside = {str(name): reason for name, reason in self.comparison.best.set_aside.items()}
        return self.measurements.not_used | set_aside

    @property
    def notes(self) -> list[str]:
        levels, frame = self.comparison.best.levels, self.measurements.frame
        coded = [
            str(name) for name in levels if frame[name].dtype == float and name not in self.measurements.kinds
        ]
        few = f"Taken as categories, having few whole values (or pass --numeric): {', '.join(coded)}."
        return [*self.table.notes, *self.measurements.notes, *[few] * bool(coded)]

    def lines(self) -> list[str]:
        fit = self.fit
        kinds = {
            "Numeric": [str(name) for name in fit.columns if name not in fit.levels],
            "Categorical": [f"{name} ({counted(len(own), 'level')})" for name, own in fit.levels.items()],
        }
        return [
            *(f"{kind}: {', '.join(names)}" for kind, names in kinds.items() if names),
            *self.notes,
            "",
            self.comparison.summary(),
            "",
            fit.summary(),
            *["", f"Saved the best model to {self.saved}."] * bool(self.saved),
            *["", f"Wrote the report to {self.page}."] * bool(self.page),
        ]

    def members(self) -> dict[str, Any]:
        fit = self.fit
        table = [{"k": None, "covariance": None} | row for row in self.comparison.table.to_dict("records")]
        families = {name: type(family).__name__ for names, family in fit.families.items() for name in names}
        return {
            "families": {name: families[name] for name in fit.columns},
            "levels": fit.levels,
            "seed": self.seed,
            "by": self.comparison.by,
            "table": table,
            "best": {
                "model": str(fit.model),
                "k": fit.k,
                "covariance": table[0]["covariance"],
                "bic": fit.bic,
                "log_likelihood": fit.log_likelihood,
                "n_parameters": fit.n_parameters,
                "converged": fit.converged,
                "weights": fit.weights,
                "params": dict(fit.params),
            },
            "saved": self.saved and str(self.saved),
            "report": self.page and str(self.page),
        }


@dataclass(frozen=True)
class PredictReport(Report):
    model_file: Path
    fit: Fit
    rows: NewRows
    labels: np.ndarray
    places: np.ndarray

    @property
    def columns(self) -> list[str]:
        return self.rows.used

    @property
    def not_used(self) -> dict[str, str]:
        return {name: "not in the model" for name in self.table.names if name not in self.rows.used}

    @property
    def notes(self) -> list[str]:
        return [*self.table.notes, *self.rows.notes]

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels[self.labels >= 0], minlength=self.fit.k)

    def lines(self) -> list[str]:
        sizes = [
            [str(label), f"{size:,}", f"{size / len(self.labels):.3f}"]
            for label, size in enumerate(self.sizes)
        ]
        return [
            *self.notes,
            "",
            f"Assigned by {self.fit.model}, from {self.model_file}:",
            text_table(["cluster", "rows", "share"], sizes),
            *["", "For each row's label, pass --out or --json."] * (self.out is None),
        ]

    def members(self) -> dict[str, Any]:
        return {
            "model": {"file": str(self.model_file), "model": str(self.fit.model), "k": self.fit.k},
            "sizes": self.sizes,
            "labels": self.labels,
            "lines": self.places,
        }


def json_text(document: dict[str, Any]) -> str:
    return json.dumps(_plain(document), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    """Built-in types only, with None for what JSON has no number for."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        return value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value
