"""A posterior as ArviZ data."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from probclust.data.table import Table
from probclust.inference.averaging import DrawScorer
from probclust.inference.base import Draws
from probclust.models.base import Structure

_MOST_POINTWISE_CELLS = 2**27


def to_arviz(structure: Structure, draws: Draws, named: Mapping[str, np.ndarray], table: Table) -> Any:
    import arviz
    import xarray

    chains, length = jax.tree.leaves(draws.params)[0].shape[:2]
    step = min(-(-chains * length * table.n_rows // _MOST_POINTWISE_CELLS), max(length // 25, 1))
    every = step * draws.stride
    params = jax.tree.map(
        lambda leaf: leaf[:, ::step].reshape(-1 if leaf.size else 0, *leaf.shape[2:]), draws.params
    )
    pointwise = DrawScorer(structure, params, table).whole(1).reshape(chains, -1, table.n_rows)
    sampled = {"chain": np.arange(chains), "draw": np.arange(pointwise.shape[1])}

    rows = np.arange(table.n_input_rows) if table.index is None else np.asarray(table.index)
    rows, values = rows if table.counted is None else rows[table.counted], table.values
    unit, units = "row", rows
    if table.context.groups is not None:  # leaving one out must leave out a whole group
        first_rows = np.unique(table.context.groups[: table.n_rows], return_index=True)[1]
        unit, units, pointwise = "group", table.group_names, pointwise[..., first_rows]
    elif table.frequencies is not None and not (table.frequencies % 1).any():
        repeats = np.repeat(np.arange(table.n_rows), table.frequencies.astype(int))
        pointwise, rows, values = pointwise[..., repeats], np.arange(len(repeats)), values[repeats]
        units = rows
    elif table.frequencies is not None:
        pointwise = pointwise * table.frequencies

    columns = [str(name) for name in table.columns]
    posterior = xarray.Dataset(coords=sampled)
    for name, array in named.items():
        axes = [
            ("column" if axis == 0 else f"column_{axis + 1}")
            if size == len(columns)
            else f"{name}_dim_{axis}"
            for axis, size in enumerate(array.shape[3:])
        ]
        coords = {
            axis: columns if axis.startswith("column") else np.arange(size)
            for axis, size in zip(axes, array.shape[3:], strict=True)
        }
        coords["cluster"] = np.arange(array.shape[2])
        posterior[name] = xarray.DataArray(
            np.array(array[:, ::every]), coords, ("chain", "draw", "cluster", *axes)
        )
    groups = {
        "posterior": posterior,
        "log_likelihood": xarray.Dataset(
            {"data": (("chain", "draw", unit), pointwise)}, sampled | {unit: units}
        ),
        "observed_data": xarray.Dataset(
            {"data": (("row", "column"), np.array(values))}, {"row": rows, "column": columns}
        ),
    }
    if draws.sampler:
        scalars = {name: (("chain", "draw"), array[:, ::every]) for name, array in draws.sampler.items()}
        groups["sample_stats"] = xarray.Dataset(scalars, sampled)
    tree = xarray.DataTree.from_dict(groups)
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree
