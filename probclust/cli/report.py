"""What `probclust cluster` prints, for people and as JSON."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probclust.cli.measurements import Measurements
from probclust.cli.table import Table, counted
from probclust.selection.comparison import Comparison


@dataclass(frozen=True)
class Report:
    file: Path
    table: Table
    measurements: Measurements
    comparison: Comparison
    seed: int
    out: Path | None
    added: list[str]

    @property
    def not_used(self) -> dict[str, str]:
        set_aside = {str(name): reason for name, reason in self.comparison.best.set_aside.items()}
        return self.measurements.not_used | set_aside

    @property
    def notes(self) -> list[str]:
        return [*self.table.notes, *self.measurements.notes]

    def as_text(self) -> str:
        fit = self.comparison.best
        rows = counted(len(self.table.places), "row")
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self.not_used.items():
            names_by_reason.setdefault(reason, []).append(name)
        lines = [
            f"Read {rows} from {self.file}.",
            f"Columns used: {', '.join(map(str, fit.columns))}",
            *(f"Not used: {', '.join(names)} ({reason})" for reason, names in names_by_reason.items()),
            *self.notes,
            "",
            self.comparison.summary(),
            "",
            fit.summary(),
        ]
        if self.out:
            lines += ["", f"Wrote {rows} to {self.out}, adding {', '.join(self.added)}."]
        return "\n".join(lines)

    def as_json(self) -> str:
        fit = self.comparison.best
        document = {
            "file": str(self.file),
            "rows": len(self.table.places),
            "columns": fit.columns,
            "not_used": self.not_used,
            "notes": self.notes,
            "seed": self.seed,
            "table": self.comparison.table.to_dict("records"),
            "best": {
                "model": str(fit.model),
                "k": fit.k,
                "covariance": self.comparison.table["covariance"].iloc[0],
                "bic": fit.bic,
                "log_likelihood": fit.log_likelihood,
                "n_parameters": fit.n_parameters,
                "converged": fit.converged,
                "weights": fit.weights,
                "params": dict(fit.params),
            },
            "out": {"file": str(self.out), "added": self.added} if self.out else None,
        }
        return json.dumps(_plain(document), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    """Built-in types only, with None for what JSON has no number for."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value
