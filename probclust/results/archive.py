"""Saving and loading a fit. The format (docs/saving.md) holds reported values, never internal state."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from probclust.data.blocks import capacity
from probclust.data.codings import coding_of, plain
from probclust.data.layout import Layout
from probclust.data.preparation import Preparation
from probclust.data.remarks import Remarks
from probclust.data.scales import signature
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.inference.base import Draws, Outcome
from probclust.memory import TooLargeError
from probclust.models.base import Model
from probclust.models.coupled import CoupledModel
from probclust.results.consistency import check_document, rehearse
from probclust.results.container import DOCUMENT, decode, read_header, write_document
from probclust.results.coupled_fit import CoupledFit
from probclust.results.fit import Fit, frozen
from probclust.results.image_fit import ImageFit
from probclust.results.kinds import fit_type
from probclust.results.mixture_fit import MixtureFit, Totals
from probclust.results.partial_fits import StreamedFit
from probclust.results.predictor import Predictor
from probclust.results.specs import from_spec, to_spec, with_code_of
from probclust.runtime import scope

FORMAT, VERSION = "probclust fit", 1
_RUN = (
    "converged",
    "estimator",
    "hard",
    "starts",
    "starts_at_best",
    "collapse",
    "averaged",
    "elbo",
    "k_posterior",
)
_OUTCOME = "constants", "history", "converged", "estimator", "starts", "starts_at_best", "elbo"
_DRAWS = "named", "means", "deviations", "sampler", "trusted"


def _path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file name, not a {type(path).__name__}")
    return Path(path)


def save(fit: Fit, path: Any) -> None:
    path, table, streamed = _path(path), fit._table, isinstance(fit, StreamedFit)
    if isinstance(fit, MixtureFit):
        own = _mixture_record(fit)
    else:
        own = _coupled_record(fit) if isinstance(fit, CoupledFit) else fit._record()
    remarks = table.remarks._replace(frequencies=np.array([fit.n])) if streamed else table.remarks
    labels = np.zeros(1, int) if streamed else fit.labels
    rows = {
        "index": None if streamed else _index_record(table.index),
        "counted": None if streamed else table.counted,
        **{name: getattr(remarks, name) for name in ("frequencies", "sampling_weights", "groups", "classes")},
        "signature": signature(table),
        "labels": fit._grid.gather(labels) if isinstance(fit, ImageFit) else labels,
    }
    document = {
        "format": FORMAT,
        "version": VERSION,
        "model": fit.model,
        "settled_model": fit._settled,
        "engine": fit.engine,
        "columns": _layout_record(fit._layout),
        "covariates": table.covariate_layout and _layout_record(table.covariate_layout),
        **own,
        "rows": rows | own["rows"],
    }
    if (preparation := remarks.preparation) is not None:
        document["preparation"] = vars(preparation) | {"layout": _layout_record(preparation.layout)}
    write_document(path, document, to_spec)


def _mixture_record(fit: MixtureFit) -> dict[str, Any]:
    solution = fit._solution
    posterior = None if solution.posterior is None else solution.posterior.get()
    if isinstance(fit, StreamedFit):  # one row stands in for all
        own, rows = {"streamed": True}, {"entropy": np.zeros(1), "responsibilities": fit.weights[None]}
    else:
        shares: Any = None if solution.hard and fit._table.counted is None else fit.responsibilities
        own, rows = {}, {"entropy": fit.entropy, "responsibilities": shares}
    return own | {
        "weights": fit.weights,
        "params": fit.params,
        "sizes": fit.sizes,
        "undetermined": fit.undetermined,
        "unseen": fit._unseen,
        "run": {name: getattr(solution, name) for name in _RUN} | {"history": fit.history},
        "totals": fit._totals._asdict() if hasattr(fit, "log_likelihood") else None,
        "measures": fit._measures if hasattr(fit, "log_likelihood") else None,
        "n_parameters": getattr(fit, "n_parameters", None),
        "rows": {"gaps": fit._n_gaps, **rows},
        "posterior": posterior and _draws_record(posterior, fit, fit._predictor.draw_count),
        "bootstraps": {key: _draws_record(draws, fit, key[0]) for key, draws in fit._bootstraps.items()},
    }


def _coupled_record(fit: Any) -> dict[str, Any]:
    def record(draws: Draws | None) -> Any:
        return draws and {name: getattr(draws, name) for name in _DRAWS}

    outcome = fit._solution
    return {
        "weights": outcome.weights,
        "params": outcome.params,
        "run": {name: getattr(outcome, name) for name in _OUTCOME},
        "facts": {name.lstrip("_"): getattr(fit, name) for name in fit._saved},
        "rows": {"responsibilities": getattr(fit, fit._by_row)},
        "column_responsibilities": getattr(fit, "column_responsibilities", None),
        "posterior": record(outcome.posterior and outcome.posterior.get()),
        "chains": record(vars(fit).get("_chains")),
    }


def read_fit(path: Any, model: Model | None) -> Fit:
    path = _path(path)
    try:
        with path.open("rb") as file:
            document = _read(file, path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    try:
        if model is not None:
            document |= {"model": model, "settled_model": with_code_of(document["settled_model"], model)}
        settled, layout = document["settled_model"], _layout(document["columns"])
        restore = (
            _restore_coupled if isinstance(settled, CoupledModel) else getattr(settled, "restore", _restore)
        )
        fit = restore(document, _hollow_table(document, layout), layout)
        rehearse(fit)
        return fit
    except Exception as error:  # an edited value can fail in any way, in any library
        if model is not None and isinstance(error, InputError):
            raise
        raise _damaged(path, error) from error


def _damaged(path: Path, error: BaseException) -> InputError:
    if isinstance(error, TooLargeError):
        return error
    return InputError(f"{path} is damaged ({type(error).__name__}: {error})")


def _is_fit(header: Any) -> bool:
    return isinstance(header, dict) and header.get("format") == FORMAT


def _read(file: Any, path: Path) -> dict[str, Any]:
    header: Any = None
    try:
        if zipped := zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                if DOCUMENT in archive.namelist():
                    header = read_header(archive, os.fstat(file.fileno()).st_size)
                if _is_fit(header) and header["version"] <= VERSION:
                    check_document(document := decode(header, archive, from_spec))
                    return document
    except Exception as error:
        raise _damaged(path, error) from error
    file.seek(0)
    if not zipped and file.read(2) in (b"PK", b""):
        raise InputError(f"{path} is cut short: it was not copied whole")
    if not _is_fit(header):
        raise InputError(f"{path} is not a saved probclust fit")
    raise InputError(
        f"{path} has format version {header['version']}, and this probclust reads up to {VERSION}: upgrade it"
    )


def _restore(document: Mapping[str, Any], table: Table, layout: Layout) -> Fit:
    rows, run, model = document["rows"], dict(document["run"]), document["settled_model"]
    history, sizes = run.pop("history"), document["sizes"]
    predictor = Predictor.restore(
        {"weights": document["weights"], **document["params"]},
        model,
        table,
        shares=sizes / sizes.sum(),
        **run,
    )
    if (record := document["posterior"]) is not None:
        predictor.take_posterior(
            _draws(record), run["averaged"], None if document["n_parameters"] is not None else len(sizes)
        )
    streamed = document.get("streamed", False)
    fit = (StreamedFit if streamed else MixtureFit)(
        document["model"], document["engine"], predictor.solution, table, layout, model, _has_data=False
    )
    fit._bootstraps.update({key: _draws(own) for key, own in document["bootstraps"].items()})
    labels, shares = rows["labels"], rows["responsibilities"]
    arrays = {"sizes": sizes, "history": history}
    if not streamed:
        arrays |= {"labels": labels, "entropy": rows["entropy"]} | (
            {} if shares is None else {"responsibilities": shares}
        )
    for array in arrays.values():
        array.flags.writeable = False
    totals = document["totals"] and Totals(**document["totals"])
    vars(fit).update(
        arrays,
        _predictor=predictor,
        _counted_labels=table.of_counted(labels),  # hard responsibilities follow from them, if asked for
        _totals=totals,
        _n_parameters=document["n_parameters"],
        _n_gaps=rows["gaps"],
        undetermined=document["undetermined"],
        _unseen=document["unseen"],
        _measures=document["measures"],
    )
    return fit


def _restore_coupled(document: Mapping[str, Any], table: Table, layout: Layout) -> Fit:
    model, shares = document["settled_model"], document["rows"]["responsibilities"]
    fitted = table.of_counted(shares)
    if (of_columns := document["column_responsibilities"]) is not None:
        fitted = np.block(
            [
                [fitted, np.zeros((len(fitted), of_columns.shape[1]))],
                [np.zeros((len(of_columns), fitted.shape[1])), of_columns],
            ]
        )
    posterior, chains = (own and Draws(None, 1, **own) for own in (document["posterior"], document["chains"]))
    outcome = Outcome(
        document["weights"],
        document["params"],
        fitted,
        **document["run"],
        posterior=posterior,
    )
    fit = fit_type(model)(
        document["model"], document["engine"], outcome, table, layout, model, _has_data=False
    )
    vars(fit).update(
        {name: document["facts"][name.lstrip("_")] for name in fit._saved} | {fit._by_row: frozen(shares)}
    )
    vars(fit).update({} if chains is None else {"_chains": chains})
    return fit


def _hollow_table(document: Mapping[str, Any], layout: Layout) -> Table:
    """All that is known of the rows but their values."""
    rows, covariates = document["rows"], document["covariates"]
    counted, groups, columns = rows["counted"], rows["groups"], tuple(layout.names)
    n_rows = len(rows["labels"]) if counted is None else int(counted.sum())
    names = None if groups is None else np.arange(groups.max() + 1)
    remarks = Remarks(
        rows["frequencies"], rows["sampling_weights"], None, groups, None, names, rows["classes"]
    )
    if (record := document.get("preparation")) is not None:
        remarks = remarks._replace(preparation=Preparation(**record | {"layout": _layout(record["layout"])}))
    fields = remarks.divide(counted)
    if covariates is not None:
        fields["covariate_layout"] = _layout(covariates)
        fields["context"] = fields["context"]._replace(covariates=np.zeros((1, len(covariates["kept"]))))
    buffer = np.broadcast_to(np.nan, (capacity(n_rows), len(columns)))
    described = {"flat": layout.flat, "codings": layout.codings, "remarks": remarks, "counted": counted}
    table = Table(
        buffer, n_rows=n_rows, columns=columns, largest=0, index=_index(rows["index"]), **described, **fields
    )
    table.remember("signature", lambda: rows["signature"])
    return table


def _draws_record(draws: Draws, fit: MixtureFit, count: int) -> dict[str, Any]:
    with scope():
        scoring = draws.describe_chains(fit._solution.structure, count)
    return {name: getattr(draws, name) for name in _DRAWS} | {"scoring": scoring}


def _draws(record: Mapping[str, Any]) -> Draws:
    return Draws(None, 1, **{name: record[name] for name in _DRAWS}, described=record["scoring"])


def _layout_record(layout: Layout) -> dict[str, Any]:
    codings = {name: layout.codings[name] for name in layout.names if name in layout.codings}
    return {
        "columns": tuple(map(plain, layout.columns)),
        **{name: getattr(layout, name) for name in ("named", "kept", "set_aside", "rebuild", "flat")},
        "codings": {name: {"kind": coding.kind, "levels": coding.labels} for name, coding in codings.items()},
    }


def _layout(record: Mapping[str, Any]) -> Layout:
    return Layout(
        **{**record, "codings": {name: coding_of(**own) for name, own in record["codings"].items()}}
    )


def _index_record(index: Any) -> Any:
    if index is None:
        return None
    import pandas as pd

    def level(values: Any) -> dict[str, Any]:
        if isinstance(values, pd.RangeIndex):
            return {"name": plain(values.name), "range": [values.start, values.stop, values.step]}
        zone = getattr(values, "tz", None)
        cells = values.to_numpy() if zone is None else values.tz_convert(None).to_numpy()
        if cells.dtype.kind == "O":
            cells = np.where(values.isna(), None, cells)
        return {"name": plain(values.name), "values": cells, "zone": zone and str(zone)}

    return [level(index.get_level_values(number)) for number in range(index.nlevels)]


def _index(record: Any) -> Any:
    if record is None:
        return None
    import pandas as pd

    def level(own: Mapping[str, Any]) -> Any:
        if "range" in own:
            return pd.RangeIndex(*own["range"], name=own["name"])
        values = pd.Index(own["values"], name=own["name"], tupleize_cols=False)
        return values.tz_localize("UTC").tz_convert(own["zone"]) if own["zone"] else values

    levels = list(map(level, record))
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
