"""Fits the mixtures that suit a file's columns, and ranks them."""

from collections.abc import Hashable, Sequence
from typing import Any

import probclust as pc
from probclust.cli.measurements import Measurements, nothing_to_cluster
from probclust.data.context import read_table
from probclust.errors import InputError
from probclust.families.auto import roles_of
from probclust.families.gaussian.codes import CODES, code_of
from probclust.selection.comparison import Comparison


def search(
    measurements: Measurements, spans: Sequence[range], covariances: Sequence[str], by: str, seed: int
) -> Comparison:
    """The table has a column `covariance` only if the model has a Gaussian part."""
    frame, weights = measurements.frame, measurements.weights
    table = read_table(frame, sampling_weights=weights)
    roles = roles_of(table)
    kinds = {name: _kind(measurements, name, role) for name, role in roles.items() if role != "constant"}
    if not kinds:
        reasons = measurements.not_used | dict.fromkeys(frame.columns, "constant")
        raise nothing_to_cluster(reasons, "Clusters need a column that varies")
    numbers = tuple(name for name, kind in kinds.items() if kind == "number")
    categories = tuple(name for name, kind in kinds.items() if kind == "category" != roles[name])

    def family(covariance: str) -> pc.Auto:
        overrides: dict[Hashable, Any] = {categories: pc.Categorical()} if categories else {}
        if any(roles[name] != "number" for name in numbers):
            overrides[numbers] = pc.Gaussian(covariance)  # all of them, to keep the Gaussian joint
        return pc.Auto(overrides or None, covariance=covariance)

    def model(k: int, covariance: str = "full") -> pc.Mixture:
        return pc.Mixture(family(covariance), k)

    used = family("full").choose_columns(table)[0].columns
    grid: dict[str, Any] = {"k": cluster_counts(spans, len(frame))}
    if distinct := _distinct_covariances(covariances, len(set(numbers).intersection(used))):
        grid["covariance"] = distinct
    return pc.select(model, frame, by=by, seed=seed, sampling_weights=weights, **grid)


def _kind(measurements: Measurements, name: Any, role: str) -> str:
    if name in measurements.kinds or role in ("number", "category"):
        return measurements.kinds.get(name, role)
    # Auto would set it aside, but the user named it: its values alone decide.
    cells = measurements.frame[name]
    if cells.dtype != float or roles_of(read_table(cells.to_numpy()))[0] == "category":
        return "category"
    return "number"


def cluster_counts(
    spans: Sequence[range], rows: int, clusters_name: str = "clusters", rows_name: str = "rows"
) -> list[int]:
    counts = sorted({k for span in spans for k in span[:rows] if k <= rows})
    if not counts:
        raise InputError(f"--k asks for more {clusters_name} than there are {rows_name} ({rows})")
    return counts


def _distinct_covariances(names: Sequence[str], n_columns: int) -> list[str]:
    """The first name of each model. In one column only the volume, a code's first letter, is left to vary."""
    distinct: dict[str, str] = {}
    for name in CODES if "all" in names else names:
        code = code_of(name)
        distinct.setdefault(code if n_columns > 1 else code[0], name)
    return list(distinct.values()) if n_columns else []
