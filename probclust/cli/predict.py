"""`probclust predict`: assigns the rows of a file to the clusters of a saved fit."""

import argparse
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from probclust.cli.options import ReadOptions, add_shared_options
from probclust.errors import InputError


def add_command(commands: "argparse._SubParsersAction") -> None:
    parser = commands.add_parser(
        "predict",
        help="assign new rows to the clusters of a saved model",
        description="Assigns the rows of a file to the clusters of a saved model.",
    )
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from cluster --save or Fit.save")
    add_shared_options(parser, "the columns to look among; for a model without column names, in its order")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> str:
    # Imported here so that --help does not wait for pandas and JAX.
    import numpy as np

    import probclust as pc
    from probclust.cli.new_rows import match_rows
    from probclust.cli.reading import map_parts
    from probclust.cli.report import PredictReport
    from probclust.cli.writing import RowsFile, check_destinations, write_together
    from probclust.data.sources import name_columns
    from probclust.results.network_fit import NetworkFit

    options = ReadOptions.from_arguments(arguments)
    check_destinations({"--out": arguments.out}, arguments.file, arguments.model)
    fit = pc.load(arguments.model)
    if isinstance(fit, NetworkFit):
        raise InputError(
            f"{arguments.model} is a block model of a network, and predict assigns the rows of a table. "
            "For the nodes' blocks, run probclust blocks with --out"
        )

    def score(part: Any) -> tuple[Any, Any, Any]:
        own = match_rows(fit, part, options)
        return part, own, own.score(fit)

    parts = map_parts(score, arguments.file, options)
    table, rows, _ = first = next(parts)
    labels, places, notes = [], [], dict[str, None]()

    def scored() -> Iterator[tuple[Any, Any]]:
        empty = rows.empty  # judged on the whole file, since any one part may have no values
        for part, own, results in chain([first], parts):
            empty = [name for name in empty if name in own.empty]
            labels.append(results["label"].to_numpy(np.int32))
            places.append(part.places if arguments.json else part.places[:0])
            notes.update(dict.fromkeys((*part.notes, *own.notes)))
            yield part, results
        if len(empty) == len(fit.preparation.layout.names if fit.preparation else fit.columns):
            raise InputError(f"every cell is empty in {name_columns(rows.used)}")
        if empty:
            notes[f"Empty, so summed out: {', '.join(empty)}."] = None

    results = scored()
    head = next(results)
    out = arguments.out and RowsFile(
        arguments.out, *head, rows.decimal, options.encoding, chain([head], results)
    )
    if out:
        write_together({out.path: out.write})
    deque(results, maxlen=0)
    table = replace(table, total=sum(map(len, labels)), notes=tuple(notes))
    found = replace(rows, notes=()), np.concatenate(labels), np.concatenate(places)
    report = PredictReport(
        arguments.file, table, out and replace(out, table=table), arguments.model, fit, *found
    )
    return report.as_json() if arguments.json else report.as_text()
