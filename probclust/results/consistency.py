"""Whether the parts of a saved document fit together. A zip's checksums notice damage, but not edits.

Every size that the document declares is held to one that the file really stores, so nothing that is later
built from it can be much larger than the file.
"""

import math
import numbers
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from probclust.data.preparation import Prepare
from probclust.errors import InputError
from probclust.inference.base import Engine
from probclust.models.base import Model
from probclust.models.coupled import BETWEEN, CoupledModel
from probclust.models.mixture import Mixture
from probclust.models.network.model import BlockModel
from probclust.models.potts.model import Potts
from probclust.results.blend_fit import BlendFit
from probclust.results.coupled_fit import CoupledFit
from probclust.results.fit import Fit
from probclust.results.image_fit import ImageFit
from probclust.results.mixture_fit import MixtureFit
from probclust.runtime import scope

Record = Mapping[str, Any]
_NONE, _NUMBER = type(None), numbers.Real
_LARGEST_COUNT = 2**63
_RUN = {
    "converged": bool,
    "estimator": str,
    "hard": bool,
    "averaged": bool,
    "starts": int,
    "starts_at_best": int,
    "collapse": str,
    "elbo": _NUMBER | _NONE,
}
_BY_FITTED_ROW = "core", "strengths", "reachability", "core_distances", "ordering", "embedding"


def _require(holds: Any, name: str) -> None:
    if not holds:
        raise ValueError(f"{name} does not match the rest of the fit")


def _array(name: str, value: Any, kinds: str, *shape: Any) -> np.ndarray:
    """In `shape`, None is any length above 0, and a last `...` any further axes."""
    _require(isinstance(value, np.ndarray) and value.dtype.kind in kinds, name)
    axes = value.shape
    if shape[-1:] == (...,):
        shape, axes = shape[:-1], axes[: len(shape) - 1]
    _require(len(axes) == len(shape), name)
    _require(
        all(own > 0 if size is None else own == size for own, size in zip(axes, shape, strict=True)), name
    )
    return value


def _within(name: str, values: np.ndarray, low: float, high: float = _LARGEST_COUNT) -> None:
    _require(not values.size or low <= values.min() <= values.max() <= high, name)


def _types(record: Record, kinds: Record) -> None:
    for name in kinds.keys() & record.keys():
        _require(isinstance(record[name], kinds[name]), name)


def _amounts(name: str, values: Any, *shape: Any) -> np.ndarray:
    _within(name, _array(name, values, "f", *shape), -1e-6, np.finfo(float).max)
    return values


def check_document(document: Record) -> None:
    """Raises `ValueError`, or the error of reading a part that is absent or of the wrong type."""
    model = document["settled_model"]
    _require(isinstance(model, Model) and type(document["model"]) is type(model), "model")
    _require(isinstance(document["engine"], Engine | None), "engine")
    d = _layout(document["columns"])
    if document["covariates"] is not None:
        _layout(document["covariates"])
    if document.get("preparation") is not None:
        _preparation(document["preparation"], len(document["columns"]["columns"]))
    n, fitted = _rows(document["rows"])
    if isinstance(model, CoupledModel):
        _coupled(document, model, n, d)
    elif hasattr(model, "restore"):
        _classical(document, n, fitted, d)
    else:
        _mixture(document, n, d)


def _layout(record: Record) -> int:
    """The number of columns that are kept."""
    _types(record, {"columns": tuple, "named": bool, "flat": bool, "set_aside": dict})
    columns, kept = record["columns"], _array("kept", record["kept"], "i", None)
    _within("kept", kept, 0, len(columns) - 1)
    names = {columns[position] for position in kept}
    _require(len(names) == len(kept) and len(set(columns)) == len(columns), "columns")
    _require(record["set_aside"].keys() <= set(columns) - names, "set_aside")
    if record["rebuild"] is not None:
        _array("rebuild", record["rebuild"], "f", 1 + len(kept), len(record["set_aside"]))
    for name, coding in record["codings"].items():
        levels = coding["levels"]
        _require(name in names and isinstance(levels, list) and len(set(levels)) > 0, "codings")
    return len(kept)


def _preparation(record: Record, width: int) -> None:
    _require(isinstance(record["settings"], Prepare), "preparation")
    d = _layout(record["layout"])
    for name in ("shift", "unit"):
        _array(name, record[name], "f", d)
    if record["axes"] is None:
        _require(d == width and record["variance_shares"] is None, "preparation")
    else:
        _array("axes", record["axes"], "f", width, d)
        _array("variance_shares", record["variance_shares"], "f", width)


def _rows(rows: Record) -> tuple[int, int]:
    """The number of all rows, and of those that were fitted."""
    n = fitted = len(_array("labels", rows["labels"], "i", None))
    if rows["counted"] is not None:
        _require(fitted := int(_array("counted", rows["counted"], "b", n).sum()), "counted")
    for name in ("frequencies", "sampling_weights"):
        if rows[name] is not None:
            weights = _amounts(name, rows[name], n)
            _require((weights if rows["counted"] is None else weights[rows["counted"]]).all(), name)
    if rows["groups"] is not None:
        _within("groups", _array("groups", rows["groups"], "i", n), 0, n - 1)
    _array("signature", rows["signature"], "f", None)
    _require(isinstance(rows["classes"], tuple), "classes")
    for level in () if rows["index"] is None else rows["index"]:
        values = range(*level["range"]) if "range" in level else level["values"]
        _require(isinstance(level["name"], Hashable) and len(values) == n, "index")
    return n, fitted


def _clusters(document: Record) -> int:
    """The number of clusters."""
    k = len(_amounts("weights", document["weights"], None))
    _require(document["weights"].sum() > 0 and len(document["rows"]["classes"]) <= k, "weights")
    _within("labels", document["rows"]["labels"], 0, k - 1)
    _types(document["run"], _RUN)
    _require(_array("history", document["run"]["history"], "f", ...).ndim == 1, "history")
    return k


def _draws(record: Record, estimate: Record) -> None:
    """A Dirichlet process has draws of more clusters than it reports."""
    trusted = _array("trusted", record["trusted"], "b", None)
    _require(trusted.any() and record["named"].keys() <= record["means"].keys(), "draws")
    _require(record["deviations"].keys() == record["means"].keys(), "deviations")
    chains, room = len(trusted), _array("weights", record["means"]["weights"], "f", None, None).shape[1]
    _require(room >= len(estimate["weights"]), "draws")
    for name, means in record["means"].items():
        _array(name, means, "f", chains, ...)
        _array(name, record["deviations"][name], "f", *means.shape)
        if name in estimate:
            clusters = room if len(estimate[name]) == len(estimate["weights"]) else len(estimate[name])
            _require(means.shape[1:] == (clusters, *estimate[name].shape[1:]), name)
    for group in (record["named"], record.get("scoring", {})):
        lengths = {
            _array(name, own, "f", chains, None, *record["means"][name].shape[1:]).shape[1]
            for name, own in group.items()
        }
        _require(len(lengths) <= 1, "draws")
    lengths = {_array(name, own, "fib", chains, None).shape[1] for name, own in record["sampler"].items()}
    _require(len(lengths) <= 1, "sampler")


def _mixture(document: Record, n: int, d: int) -> None:
    k, rows, run, model = _clusters(document), document["rows"], document["run"], document["settled_model"]
    _require(k == getattr(model, "k", k) <= model.most_clusters, "k")
    _require(_amounts("sizes", document["sizes"], k).sum() > 0, "sizes")
    params = document["params"]
    for name, values in params.items():
        _array(name, values, "fib", k, ...)
    for name, mask in document["undetermined"].items():
        _array(name, mask, "b", *params[name].shape)
    _array("unseen", document["unseen"], "b", k, d)
    _array("entropy", rows["entropy"], "f", n)
    if rows["responsibilities"] is not None or not run["hard"] or rows["counted"] is not None:
        _amounts("responsibilities", rows["responsibilities"], n, k)
    _types(rows | document, {"gaps": int, "n_parameters": int | None, "measures": tuple | None})
    _require(document["measures"] is None or len(document["measures"]) == d, "measures")
    for record in (document["totals"], run["k_posterior"]):
        _types(record or {}, dict.fromkeys(record or {}, _NUMBER))
    _require(document["posterior"] is not None or not run["averaged"], "posterior")
    _require(not isinstance(model, Mixture) or document["n_parameters"] is not None, "n_parameters")
    posterior = [] if document["posterior"] is None else [document["posterior"]]
    for record in (*posterior, *document["bootstraps"].values()):
        _draws(record, {"weights": document["weights"], **params})


def _coupled(document: Record, model: Any, n: int, d: int) -> None:
    k, facts, params = _clusters(document), document["facts"], document["params"]
    ks = model.ks if isinstance(model, BlockModel) else (model.k,)
    _require(k == sum(ks), "k")
    for name, values in params.items():  # the attributes of a bipartite graph belong to its rows' blocks
        _array(name, values, "f", *((k, k) if name == BETWEEN else (ks[0], ...)))
    _amounts("responsibilities", document["rows"]["responsibilities"], n, ks[0])
    constants = document["run"]["constants"]
    _types(constants, dict.fromkeys(constants, _NUMBER))
    _types(facts, dict.fromkeys(("log_likelihood", "n", "n_tokens"), _NUMBER) | {"n_parameters": int})
    for record in (document["posterior"], document["chains"]):
        if record is not None:
            _draws(record, {"weights": document["weights"], **params})
    _require((document["column_responsibilities"] is not None) == (len(ks) == 2), "column_responsibilities")
    if isinstance(model, BlockModel):
        _network(document, ks, n, d)
    elif isinstance(model, Potts):
        _frame(facts["frame"], n)
    else:
        _require((_amounts("alpha", params["alpha"], k) > 0).all(), "alpha")
        _amounts("sizes", facts["sizes"], k)


def _network(document: Record, ks: tuple[int, ...], n: int, d: int) -> None:
    facts = document["facts"]["facts"]
    _require(document["rows"]["counted"] is None and (len(ks) == 2 or n == d), "nodes")
    if len(ks) == 2:
        _amounts("column_responsibilities", document["column_responsibilities"], d, ks[1])
    _types(facts, {"links": int, "loops": int, "held_out": int, "weight": _NUMBER})
    if not isinstance(facts["presence"], _NUMBER):
        _amounts("presence", facts["presence"], ks[0], ks[-1])
    for degrees, count in zip(facts["degrees"], (n, d), strict=True):
        _amounts("degrees", degrees, count)


def _frame(frame: Record, n: int) -> None:
    _types(frame, {"shape": tuple, "channel_axis": int | None, "alpha": bool})
    shape = frame["shape"]
    _require(len(shape) in (2, 3) and all(type(side) is int and side > 0 for side in shape), "shape")
    pixels = math.prod(shape) if frame["mask"] is None else _array("mask", frame["mask"], "b", *shape).sum()
    _require(pixels == n, "mask")


def _classical(document: Record, n: int, fitted: int, d: int) -> None:
    found, rows = document["found"], document["rows"]
    _types(found, _RUN | {"k": int})
    k = found["k"]
    _within("labels", _array("labels", found["labels"], "i", fitted), -1, k - 1)
    _within("labels", rows["labels"], -1, k - 1)
    _require(np.asarray(found["history"], float).ndim == 1, "history")
    for name, values in found["params"].items():
        _array(name, values, "fi", *((k,) if name == "row" else (k, d)))
    if "memberships" in rows:
        _amounts("memberships", rows["memberships"], n, k)
    if "memberships" in rows or found["memberships"] is not None:
        _amounts("memberships", found["memberships"], fitted, k)
    for name, value in found["facts"].items():
        if name in _BY_FITTED_ROW:
            _array(name, value, "b" if name == "core" else "fi", fitted, *[None] * (name == "embedding"))
    if found["measure"] is not None:
        _measure(found["measure"], d)


def _measure(record: Record, d: int) -> None:
    _types(record, {"name": str, "p": _NUMBER, "unknown": _NUMBER})
    for name in ("weights", "floors"):
        _array(name, record[name], "f", d)
    if not isinstance(record["shift"], _NUMBER):
        _array("shift", record["shift"], "f", d)
    if record["scale"] is not None:
        scale = _array("scale", record["scale"], "f", d, ...)
        _require(scale.ndim <= 2 and 0 < scale.shape[-1] <= d, "scale")  # a whitener drops the flat axes
    for position, ranks in record["ranks"].items():
        _require(position in range(d), "ranks")
        _array("ranks", ranks, "f", None)


def rehearse(fit: Fit) -> None:
    """Only a family or a method knows the shapes of its parameters. So use them, on one row."""
    fit.summary()
    covariates = fit._table.context.covariates
    row = fit._table.description.of_rows(
        np.zeros((1, len(fit.columns))), None if covariates is None else covariates[:1]
    )
    with scope(), suppress(InputError):  # what needs the data, or a custom family's code, is refused
        if isinstance(fit, MixtureFit | ImageFit):
            structure, params = (
                fit._restored
                if isinstance(fit, ImageFit)
                else (fit._solution.structure, fit._solution.params)
            )
            scores = jax.eval_shape(
                lambda own, params, blocks: own.log_joint(params, blocks.block(0)),
                structure.reading(row),
                params,
                row.as_block(),
            )
            _require(scores.shape == (structure.slots, row.capacity), "params")
            getattr(fit, "_smoothed", None)
        elif isinstance(fit, BlendFit):
            words = fit._vocabulary.tokens(row).shape[1]
            _require(fit._vocabulary.logs(row, fit.params).shape == (words, fit.k), "params")
        elif not isinstance(fit, CoupledFit):
            fit.to_frame()
            # A row of zeros has no cosine distance, and one with gaps would be refused unused.
            centres = [np.nan_to_num(own[:1]) for own in fit.params.values() if own.ndim == 2]
            fit._labels_of(row.of_rows(centres[0], None) if centres else row)
