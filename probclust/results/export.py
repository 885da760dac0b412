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


def to_arviz(structure: Structure | None, draws: Draws, named: Mapping[str, np.ndarray], table: Table) -> Any:
    """With a `structure`, the pointwise log-likelihood and the data too."""
    import xarray

    groups, every = ({}, 1) if structure is None else _row_groups(structure, draws, table)
    chains, length = draws.sampler["lp"].shape if draws.sampler else named["weights"].shape[:2]
    sampled = {"chain": np.arange(chains), "draw": np.arange(-(-length // every))}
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
    if draws.sampler:
        scalars = {name: (("chain", "draw"), array[:, ::every]) for name, array in draws.sampler.items()}
        groups["sample_stats"] = xarray.Dataset(scalars, sampled)
    return as_arviz({"posterior": posterior, **groups})


def as_arviz(groups: Mapping[str, Any]) -> Any:
    import arviz
    import xarray

    tree = xarray.DataTree.from_dict(groups)
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree


def _row_groups(structure: Structure, draws: Draws, table: Table) -> tuple[dict[str, Any], int]:
    """The pointwise log-likelihood and the data; and every how many draws the first is for."""
    import xarray

    chains, length = jax.tree.leaves(draws.params)[0].shape[:2]
    step = min(-(-chains * length * table.n_rows // _MOST_POINTWISE_CELLS), max(length // 25, 1))
    params = jax.tree.map(
        lambda leaf: leaf[:, ::step].reshape(chains * -(-length // step), *leaf.shape[2:]), draws.params
    )
    pointwise = DrawScorer(structure, params, table).whole(1).reshape(chains, -1, table.n_rows)
    sampled = {"chain": np.arange(chains), "draw": np.arange(pointwise.shape[1])}

    rows = np.arange(table.n_input_rows) if table.index is None else np.asarray(table.index)
    rows, chosen = rows if table.counted is None else rows[table.counted], np.arange(table.n_rows)
    unit, units = "row", rows
    if table.context.groups is not None:  # leaving one out must leave out a whole group
        copies = 1 if table.context.copies is None else table.context.copies[table.group_firsts]
        unit, units, pointwise = "group", table.group_names, pointwise[..., table.group_firsts] * copies
    elif table.frequencies is not None and not (table.surveyed or (table.frequencies % 1).any()):
        chosen = np.repeat(chosen, table.frequencies.astype(int))
        pointwise, rows, units = pointwise[..., chosen], np.arange(len(chosen)), np.arange(len(chosen))
    elif table.frequencies is not None:
        pointwise = pointwise * table.frequencies
    groups = {
        "log_likelihood": xarray.Dataset(
            {"data": (("chain", "draw", unit), pointwise)}, sampled | {unit: units}
        )
    }
    if not table.sparse:
        coords = {"row": rows, "column": [str(name) for name in table.columns]}
        groups["observed_data"] = xarray.Dataset({"data": (("row", "column"), table.values[chosen])}, coords)
    return groups, step * draws.stride
