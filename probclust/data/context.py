"""The data of `pc.fit` with its per-row arguments: weights, covariates, groups and known labels."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from probclust.data.codings import encode, plain
from probclust.data.layout import Layout
from probclust.data.reading import copy_source
from probclust.data.remarks import Remarks
from probclust.data.sources import Source, describe_row, in_row_order, numeric_array, open_source
from probclust.data.table import Table
from probclust.errors import InputError


def read_table(
    data: Any,
    frequencies: Any = None,
    covariates: Any = None,
    groups: Any = None,
    sampling_weights: Any = None,
    known_labels: Any = None,
) -> Table:
    """Check and copy data to fit."""
    source = open_source(data)
    if source.shape[0] == 0:
        raise InputError(f"the data has no rows (shape {source.shape})")
    remarks, layout = _read_remarks(source, covariates, groups, None)
    survey = read_weights("sampling_weights", sampling_weights, source)
    if survey is not None:
        require_same_in_groups("sampling_weights", survey, remarks, source.index)
        survey = survey / survey.max()
    remarks = remarks._replace(frequencies=_read_frequencies(frequencies, source), sampling_weights=survey)
    if known_labels is not None:
        remarks = _with_known_labels(remarks, known_labels, source)
    table = replace(copy_source(source, remarks), covariate_layout=layout)
    if not table.n_rows:
        weighed = remarks.weighing() is not None
        raise InputError("every row with values has frequency 0" if weighed else "every cell is missing")
    return table


def read_new(
    layout: Layout,
    fitted: Table,
    new: Any,
    covariates: Any = None,
    groups: Any = None,
    frequencies: Any = None,
    rows: range | None = None,
) -> Table:
    """New rows, matched to those that were fitted. `rows` is their place in a stream."""
    check_covariates_given(fitted, covariates)
    source = layout.open(new)
    remarks, _ = _read_remarks(source, covariates, groups, fitted.covariate_layout)
    remarks = remarks._replace(
        frequencies=read_weights("frequencies", frequencies, source, rows), row_numbers=rows
    )
    table = layout.recode(copy_source(source, remarks))
    return replace(table, covariate_layout=fitted.covariate_layout, flat=fitted.flat)


def reread(layout: Layout, fitted: Table, table: Table) -> Table:
    """A table that has been read already, matched to one that was fitted."""
    table, covariates = layout.select(table), None
    if fitted.covariate_layout is not None:
        check_covariates_given(fitted, given := table.covariate_layout)
        covariates = given.write(table.remarks.covariates)
        covariates = read_covariates(covariates, table.n_input_rows, fitted.covariate_layout)[0]
    remarks = table.remarks._replace(covariates=covariates, known=None)
    return replace(
        table, remarks=remarks, covariate_layout=fitted.covariate_layout, **remarks.divide(table.counted)
    )


def check_covariates_given(fitted: Table, covariates: Any) -> None:
    if (covariates is None) != (fitted.covariate_layout is None):
        how = "with covariates, so needs them" if covariates is None else "without covariates"
        raise InputError(f"the model was fitted {how}")


def _read_remarks(
    source: Source, covariates: Any, groups: Any, layout: Layout | None
) -> tuple[Remarks, Layout | None]:
    remarks = Remarks()
    if covariates is not None:
        values, layout = read_covariates(in_row_order(covariates, source.index), source.shape[0], layout)
        remarks = remarks._replace(covariates=values)
    if groups is not None:
        codes, names = _group_codes(in_row_order(groups, source.index), source)
        remarks = remarks._replace(groups=codes, group_names=names)
    return remarks, layout


def read_covariates(covariates: Any, n_rows: int, layout: Layout | None) -> tuple[np.ndarray, Layout]:
    """With the `layout` of fitted ones, they are matched to it, and must be whole."""
    try:
        source = layout.open(covariates) if layout else open_source(covariates)
        if source.sparse:
            raise InputError("a sparse matrix cannot be used: pass covariates.toarray()")
        table = copy_source(source, keep_empty_rows=True)
        if layout:
            table = layout.recode(table)
            table.refuse_gaps("covariates are not modelled, so cannot be summed out")
    except InputError as error:
        raise InputError(f"in covariates, {error}") from None
    if table.n_rows != n_rows:
        raise InputError(f"covariates has {table.n_rows} rows, but the data has {n_rows}")
    return table.values.astype(np.float64), layout or Layout.whole(table)


def keep_covariates(table: Table, names: Sequence[Hashable]) -> Table:
    """The table with only the covariates that a model uses, which must be whole."""
    layout: Layout = table.covariate_layout
    kept = np.array(sorted({layout.names.index(name) for name in names}), int)
    values = table.remarks.covariates[:, kept]
    layout = replace(layout, kept=layout.kept[kept])
    for name in layout.names:
        if name in layout.codings and (kind := layout.codings[name].kind) in ("date", "other"):
            raise InputError(f"covariate {name!r} is of type {kind}: convert it to numbers, or leave it out")
    if (missing := np.isnan(values)).any():
        row, column = np.unravel_index(missing.argmax(), missing.shape)
        raise InputError(
            f"covariates are missing in {describe_row(table.index, int(row))}, column "
            f"{layout.names[column]!r}. They are not modelled, so cannot be summed out: drop or fill in the "
            f"rows with gaps ({missing.any(axis=1).sum()} of {len(values)})"
        )
    if len(kept) == table.remarks.covariates.shape[1]:
        return table
    remarks = table.remarks._replace(covariates=values)
    return replace(table, remarks=remarks, covariate_layout=layout, **remarks.divide(table.counted))


def read_weights(name: str, weights: Any, source: Source, rows: range | None = None) -> np.ndarray | None:
    """Those of some `rows` of a stream may all be 0."""
    if weights is None:
        return None
    array = numeric_array(name, in_row_order(weights, source.index)).astype(np.float64)
    if array.shape != source.shape[:1]:
        raise InputError(f"{name} has shape {array.shape}, but the data has {source.shape[0]} rows")
    if (bad := ~(np.isfinite(array) & (array >= 0))).any():
        row = int(bad.argmax())
        place = describe_row(source.index, row) if rows is None else f"row {rows[row]}"
        raise InputError(f"{name} must be finite and not negative, but {place} has {array[row]:g}")
    if rows is None and not array.any():
        raise InputError(f"{name} are all zero")
    return array


def _read_frequencies(frequencies: Any, source: Source) -> np.ndarray | None:
    counts = read_weights("frequencies", frequencies, source)
    if counts is not None and counts.sum() < 1.001 and np.count_nonzero(counts) > 1:
        raise InputError(
            f"frequencies add up to {counts.sum():.3g}: they must be counts, not shares, which are "
            "sampling_weights"
        )
    return counts


def _one_for_each_row(name: str, values: Any, source: Source) -> Any:
    import pandas as pd

    if np.shape(values) != source.shape[:1]:
        raise InputError(
            f"{name} must have one value for each of the {source.shape[0]} rows, not shape {np.shape(values)}"
        )
    return pd.Series(values if isinstance(values, list | pd.Series) else np.asarray(values))


def _group_codes(groups: Any, source: Source) -> tuple[np.ndarray, np.ndarray]:
    codes, names = _one_for_each_row("groups", groups, source).factorize()
    if (codes < 0).any():
        raise InputError(f"groups is missing in {describe_row(source.index, int(codes.argmin()))}")
    return codes, np.asarray(names)


def require_same_in_groups(name: str, values: np.ndarray, remarks: Remarks, index: Any) -> None:
    if remarks.groups is None:
        return
    firsts = np.unique(remarks.groups, return_index=True)[1][remarks.groups]
    if (differs := (values != values[firsts]).reshape(len(values), -1).any(axis=1)).any():
        row = int(differs.argmax())
        raise InputError(
            f"{name} must be the same within a group, but {describe_row(index, row)} differs from "
            f"{describe_row(index, int(firsts[row]))}"
        )


def _with_known_labels(remarks: Remarks, known_labels: Any, source: Source) -> Remarks:
    from pandas.api.types import infer_dtype

    series = _one_for_each_row("known_labels", in_row_order(known_labels, source.index), source)
    series = series.mask(series.isin([-1, "-1"]))
    codes, coding = encode(series, infer_dtype(series))
    known = np.nan_to_num(codes, nan=-1).astype(np.int32)
    if remarks.groups is not None:  # one row can speak for its group
        of_group = np.full(len(remarks.group_names), -1, np.int32)
        of_group[remarks.groups[known >= 0]] = known[known >= 0]
        known = np.where(known >= 0, known, of_group[remarks.groups])
        require_same_in_groups("known_labels", known, remarks, source.index)
    classes = [
        int(one) if isinstance(one, float) and one.is_integer() else plain(one) for one in coding.labels
    ]
    return remarks._replace(known=known, classes=tuple(classes)) if classes else remarks


def number_classes(table: Table, k: int) -> Table:
    """Give each known class its cluster: its own number if all are 0 to k - 1, or else its rank."""
    remarks, classes = table.remarks, table.remarks.classes
    if len(classes) > k:
        raise InputError(f"known_labels has {len(classes)} different classes, but k = {k}")
    if len(classes) < k and (table.context.known[: table.n_rows] >= 0).all():
        raise InputError(f"known_labels puts every row in one of {len(classes)} classes, but k = {k}")
    if not all(type(one) is int and 0 <= one < k for one in classes) or classes[-1] == len(classes) - 1:
        return table
    remarks = remarks._replace(
        known=np.array([*classes, -1], np.int32)[remarks.known],
        classes=tuple(number if number in classes else None for number in range(classes[-1] + 1)),
    )
    return replace(table, remarks=remarks, **remarks.divide(table.counted))
