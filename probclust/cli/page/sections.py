"""What each section of the page shows. Every list has a limit, so that the page's size has one."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_hex

import probclust as pc
from probclust.cli.page.figures import draw
from probclust.cli.report import ClusterReport
from probclust.errors import InputError
from probclust.plot import assessments, profiles, style
from probclust.results.fit import Fit
from probclust.results.report import SHARE
from probclust.selection.comparison import Comparison
from probclust.selection.criteria import PENALISED
from probclust.selection.discrepancies import Plan

MOST_COLUMNS, MOST_MODELS, MOST_LINES, MOST_CLUSTERS = 40, 15, 60, 20
SURE = 0.8
MOST_REPLICATES, FEWEST_REPLICATES = 200, 40
_REFITTED_CELLS = 2 * 10**8

Section = dict[str, Any]


def replicates_for(fit: Fit) -> int:
    """Fewer for a large table, since each is a refit. A Gaussian's matrix costs as much as its columns."""
    rows, columns = len(fit.labels), len(fit.columns)
    cells = fit.k * (rows * columns + 10 * (columns - len(fit.levels)) ** 2)
    return int(np.clip(_REFITTED_CELLS // cells // 10 * 10, FEWEST_REPLICATES, MOST_REPLICATES))


def data(report: ClusterReport) -> Section:
    fit, frame, not_used = report.comparison.best, report.measurements.frame, report.not_used
    levels, gaps = fit.levels, frame.isna().sum()

    def treatment(name: str) -> str:
        return (
            f"not used: {not_used[name]}" if name in not_used else "category" if name in levels else "number"
        )

    def column(name: str) -> dict[str, Any]:
        found = {"name": name, "treatment": treatment(name), "levels": levels.get(name), "range": None}
        if treatment(name) == "number":
            low, high = frame[name].min(), frame[name].max()
            spread = 10 if low % 1 == high % 1 == 0 else (high - low) / 10
            found["range"] = f"{style.rounded(low, spread)} to {style.rounded(high, spread)}"
        return found | {"gaps": None if name in not_used else gaps[name]}

    others = defaultdict(list)
    for name in report.table.names[MOST_COLUMNS:]:
        others[treatment(name)].append(name)
    return {
        "rows": len(frame),
        "all_columns": len(report.table.names),
        "numbers": len(fit.columns) - len(levels),
        "categories": len(levels),
        "gaps": gaps[list(fit.columns)].sum(),
        "columns": [column(name) for name in report.table.names[:MOST_COLUMNS]],
        "others": list(others.items()),
        "notes": report.notes,
    }


def comparison(found: Comparison) -> Section:
    table = found.table
    ranked = table[table["not_ranked"] == ""]
    rivals = ranked[ranked["k"] != found.best.k]
    # By cross-validation the chosen model need not have the top score, so `delta` is not always from it.
    close = rivals[rivals["delta"] <= np.fmax(2 * rivals["se"], ranked["delta"].iloc[0])]
    return {
        "by": found.by,
        "lower_is_better": found.by in PENALISED,
        "tried": len(table),
        "ranked": len(ranked),
        "ks": sorted(set(table["k"])),
        "at_edge": "k" in found.at_edge,
        "close": sorted(set(close["k"])),
        "models": ranked.head(MOST_MODELS).to_dict("records"),
        "notes": found.notes,
        "plot": draw(pc.plot.scores, found) if len(ranked) > 1 else None,
    }


def segments(fit: Fit, frame: pd.DataFrame, replicates: int, seed: int) -> Section:
    section: Section = {"refusal": "", "plot": None}
    try:
        profile = fit.profile(replicates=replicates, seed=seed)
    except InputError as error:
        profile, section["refusal"] = _estimates(fit), str(error)
    else:
        height = profiles.height_of(profiles.lines_to_draw(profile))
        section["plot"] = draw(pc.plot.profile, profile, height=height) if fit.k <= MOST_CLUSTERS else None
    shares, labelled = profiles.of_sizes(profile, SHARE), np.bincount(fit.labels, minlength=fit.k)
    lines = profiles.numbered_lines(profile[profile["cluster"] < MOST_CLUSTERS])
    merged = fit.merge() if fit.k <= MOST_CLUSTERS else None
    return section | {
        "clusters": [
            {"colour": to_hex(colour), "size": size, "labelled": count, "share": _cell(share, None)}
            for colour, size, count, share in zip(
                style.colours(fit.k), fit.sizes[:MOST_CLUSTERS], labelled, shares.itertuples(), strict=False
            )
        ],
        "lines": [_line(own) for own in profiles.most_different(lines, MOST_LINES)],
        "all_lines": lines["line"].nunique(),
        "merged": merged and merged.members,
        "scatter": draw(pc.plot.clusters, fit, frame, height=4)
        if len(fit.levels) < len(fit.columns)
        else None,
    }


def _estimates(fit: Fit) -> pd.DataFrame:
    """A profile without intervals."""
    variables = {SHARE: fit.weights} | fit._predictor.population.clusters.profile()
    rows = [(*key, *pair) for key, values in variables.items() for pair in enumerate(values)]
    frame = pd.DataFrame(rows, columns=["variable", "level", "cluster", "estimate"], dtype=object)
    return frame.astype({"cluster": int, "estimate": float}).assign(sd=np.nan, lower=np.nan, upper=np.nan)


def _line(own: pd.DataFrame) -> dict[str, Any]:
    name, level, is_share = own[["variable", "level", "is_share"]].iloc[0]
    spread = own["sd"].median() if own["sd"].notna().any() else np.ptp(own["estimate"]) / 10
    cells = {row.cluster: _cell(row, None if is_share else spread) for row in own.itertuples()}
    return {"name": name, "level": None if pd.isna(level) else level, "cells": cells}


def _cell(row: Any, spread: float | None) -> list[str]:
    """The estimate, and the ends of its interval if it has one. Without a `spread` they are shares."""
    values = [value for value in (row.estimate, row.lower, row.upper) if not np.isnan(value)]
    return [f"{value:z.1%}" if spread is None else style.rounded(value, spread) for value in values]


def uncertainty(fit: Fit) -> Section:
    doubtful = fit.responsibilities.max(axis=1) < SURE
    return {
        "sure": SURE,
        "doubtful": doubtful.sum(),
        "by_label": np.bincount(fit.labels[doubtful], minlength=fit.k),
        "table": fit.classification_table().to_numpy()[:MOST_CLUSTERS, :MOST_CLUSTERS],
    }


def checks(fit: Fit, replicates: int, seed: int) -> Section:
    try:
        check = pc.ppc(fit, replicates=replicates, seed=seed)
    except InputError as error:
        return {"refusal": str(error)}
    rows, plan = check.table.to_dict("records"), Plan.of(fit._table, fit._measures, conditional=False)
    for row in rows:
        spread = (row["upper"] - row["lower"]) / 4
        row |= {name: style.rounded(row[name], spread) for name in ("observed", "expected", "lower", "upper")}
    return {
        "refusal": "",
        "check": check,
        "replicates": len(next(iter(check.replicated.values()))),
        "columns_seen": len(plan.names),
        "rows_sampled": None if isinstance(plan.rows, slice) else len(plan.rows),
        "rows": rows,
        "plot": draw(pc.plot.ppc, check, height=assessments.height_of(check)),
    }
