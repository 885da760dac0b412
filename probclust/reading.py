"""The data and per-row arguments of `pc.fit`, as a table of all rows or of a stream's sample."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from probclust.data.context import read_table
from probclust.data.preparation import Prepare
from probclust.data.sources import in_row_order, is_pandas, numeric_array
from probclust.data.streamed import Feed
from probclust.data.streams import Stream, is_large_and_lazy, joined, stream_of
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.geometry.census import take_census
from probclust.geometry.distances import Distance
from probclust.inference.base import Engine
from probclust.inference.bp import BP
from probclust.inference.em import EM
from probclust.inference.vi import VI
from probclust.models.base import Model
from probclust.models.blend.model import LDA
from probclust.models.coupled import CoupledModel
from probclust.models.kmeans import KMeans
from probclust.models.mixture import Mixture
from probclust.team import ALONE, Team

_STREAMED_ARGUMENTS = "frequencies", "covariates"


def read_for(
    model: Model,
    data: Any,
    engine: Engine | None,
    arguments: dict[str, Any],
    team: Team = ALONE,
    searching: bool = True,
    fingerprinted: bool = False,
) -> Table:
    """`arguments` are `prepare` and those with a value for each row."""
    obstacle = _obstacle_to_streaming(model, engine, arguments)
    stream = None if model.reading is not None else stream_of(data)
    if stream is None and not obstacle and is_large_and_lazy(data) and _surely_streams(model, engine):
        stream = Stream(data)
    if stream is None and not team:
        return _in_memory(model, data, **arguments)
    if team and obstacle:
        raise InputError(
            f"{obstacle} cannot be used with devices, which is for mixtures, KMeans and LDA by EM, VI or BP"
        )
    if stream is None and not hasattr(data, "shape"):
        data = numeric_array("data", data)
    resident, stream = stream is None, stream or Stream(data)
    if isinstance(model, LDA):  # its state is as large as its documents, so they are held
        with team.together():
            table = _in_memory(model, data if resident else _all_of(stream), **arguments)
        return replace(table, remarks=table.remarks._replace(team=team))
    if not team and len(first := list(islice(stream.blocks(), 2))) == 1:
        return _in_memory(model, first[0], **arguments)
    if obstacle:
        raise InputError(
            f"{obstacle} needs all the rows in memory: only mixtures and KMeans, by EM or VI, "
            "read them in blocks"
        )
    per_row = {
        name: _by_position(own, stream.source)
        for name in _STREAMED_ARGUMENTS
        if (own := arguments[name]) is not None
    }
    return take_census(Feed(stream, team, per_row, resident), searching, fingerprinted)


def _obstacle_to_streaming(model: Model, engine: Engine | None, arguments: dict[str, Any]) -> str:
    if not isinstance(model, Mixture | KMeans | LDA):
        return str(model)
    if engine is not None and not isinstance(engine, EM | VI | BP):
        return type(engine).__name__
    return next(
        (name for name, own in arguments.items() if own is not None and name not in _STREAMED_ARGUMENTS), ""
    )


def _surely_streams(model: Any, engine: Engine | None) -> bool:
    """Whether VI has a closed form shows only once a model is bound, but that of a plain GMM is known."""
    return not (isinstance(engine, VI) and isinstance(model, Mixture)) or model.is_plain_gaussian


def _all_of(stream: Stream) -> Any:
    if not (blocks := list(stream.blocks())):
        raise InputError("the data has no rows")
    return joined(blocks)


def _by_position(values: Any, source: Any) -> Any:
    """A frame that is in memory has an index to match them by first, as in any other fit."""
    values = in_row_order(values, source.index if is_pandas(source) else None)
    values = values.to_pandas() if hasattr(values, "to_pandas") else values
    return values if is_pandas(values) else np.atleast_1d(values)


def _in_memory(model: Model, data: Any, prepare: Any, **per_row: Any) -> Table:
    if prepare is None:
        return model.read(data, **per_row)
    if isinstance(model, CoupledModel) or model.reading or Distance.is_given_to(model):
        raise InputError(
            f"prepare is for mixtures, KMeans and classical methods on a table of measurements, not {model}"
        )
    raw = read_table(data, per_row["frequencies"], sampling_weights=per_row["sampling_weights"])
    preparation = Prepare.read(prepare).learn(raw)
    table = model.read(preparation.of_table(raw), **per_row)
    return replace(table, remarks=table.remarks._replace(preparation=preparation))
