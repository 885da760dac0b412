"""`probclust predict`: assigns the rows of a file to the clusters of a saved fit."""

import argparse
from pathlib import Path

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
    import probclust as pc
    from probclust.cli.new_rows import match_rows
    from probclust.cli.reading import read_table
    from probclust.cli.report import PredictReport
    from probclust.cli.writing import RowsFile, check_destinations, write_together
    from probclust.results.network_fit import NetworkFit

    options = ReadOptions.from_arguments(arguments)
    check_destinations({"--out": arguments.out}, arguments.file, arguments.model)
    fit = pc.load(arguments.model)
    if isinstance(fit, NetworkFit):
        raise InputError(
            f"{arguments.model} is a block model of a network, and predict assigns the rows of a table. "
            "For the nodes' blocks, run probclust blocks with --out"
        )
    table = read_table(arguments.file, options)
    rows = match_rows(fit, table, options)
    results = rows.score(fit)
    out = arguments.out and RowsFile(arguments.out, table, results, rows.decimal, options.encoding)
    report = PredictReport(
        arguments.file, table, out, arguments.model, fit, rows, results["label"].to_numpy()
    )
    printed = report.as_json() if arguments.json else report.as_text()
    if out:
        write_together({out.path: out.write})
    return printed
