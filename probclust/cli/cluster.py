"""`probclust cluster`: selects a mixture for the rows of a file."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

from probclust.cli.options import ReadOptions, add_shared_options, name_list, ranges, seed
from probclust.errors import InputError

CRITERIA = ("bic", "aic", "icl", "cv")


def add_command(commands: "argparse._SubParsersAction") -> None:
    parser = commands.add_parser(
        "cluster",
        help="find the clusters in a table",
        description="Fits mixtures to the numbers and categories in a file, and ranks them.",
    )
    add = parser.add_argument
    add("--k", type=ranges, default="1-9", help="numbers of clusters: 3, 1-9 or 2,4,6 (default: 1-9)")
    add("--covariance", type=name_list, default="all", metavar="A,B", help="such as full,diag (default: all)")
    add("--by", type=str.lower, choices=CRITERIA, default="bic", help="what to rank by (default: bic)")
    add("--numeric", type=name_list, default=(), metavar="A,B", help="columns to treat as numbers")
    add("--categorical", type=name_list, default=(), metavar="A,B", help="columns to treat as categories")
    add("--weights", metavar="COLUMN", help="the column that holds survey weights")
    add(
        "--sample",
        type=sample_size,
        metavar="ROWS",
        help="rank on so many rows, or 'all' (default: 100000 of a large file)",
    )
    add("--seed", type=seed, default=0, help="seed of the random starts (default: 0)")
    add("--save", type=Path, metavar="MODEL", help="write the best fit to a file, for probclust predict")
    add("--report", type=Path, metavar="PAGE", help="write a self-contained report to an .html file")
    add_shared_options(parser, "the columns to use (default: all but identifiers, dates and free text)")
    parser.set_defaults(run=run)


def sample_size(text: str) -> float:
    if text != "all" and not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"expected a number of rows or 'all', not {text!r}")
    return math.inf if text == "all" else int(text)


def run(arguments: argparse.Namespace) -> str:
    # Imported here so that --help does not wait for pandas and JAX.
    from probclust.cli.large_files import SAMPLE_ROWS, LargeFile
    from probclust.cli.measurements import extract_measurements
    from probclust.cli.reading import is_large, read_table
    from probclust.cli.report import ClusterReport
    from probclust.cli.search import search
    from probclust.cli.writing import RowsFile, check_destinations, write_together

    options = ReadOptions.from_arguments(arguments)
    outputs = {"--out": arguments.out, "--save": arguments.save, "--report": arguments.report}
    check_destinations(outputs, arguments.file)
    size, needs_all = arguments.sample, arguments.weights or arguments.report
    if needs_all and size not in (None, math.inf):
        raise InputError(
            "--weights and --report need all the rows in memory, so cannot be used with --sample"
        )
    size = size or (SAMPLE_ROWS if not needs_all and is_large(arguments.file) else math.inf)
    large = LargeFile(arguments.file, options) if size < math.inf else None
    table = large.sample(int(size), arguments.seed) if large else read_table(arguments.file, options)
    measurements = extract_measurements(
        table, options, arguments.numeric, arguments.categorical, arguments.weights
    )
    comparison = search(measurements, arguments.k, arguments.covariance, arguments.by, arguments.seed)
    fit = large.refit(comparison.best, arguments.seed) if large else comparison.best

    writers: dict[Path, Callable[[Path], object]] = {}
    out = None
    if arguments.out:
        out = RowsFile(
            arguments.out,
            table,
            comparison.best.to_frame(),
            measurements.decimal,
            options.encoding,
            large.labelled(fit) if large else None,
        )
        writers[arguments.out] = out.write
    if arguments.save:
        writers[arguments.save] = fit.save
    report = ClusterReport(
        arguments.file,
        table,
        out,
        measurements,
        comparison,
        arguments.seed,
        arguments.save,
        arguments.report,
        fit,
    )
    if arguments.report:
        from probclust.cli.page import render  # only a page needs matplotlib

        page = render(report)
        writers[arguments.report] = lambda draft: draft.write_bytes(page)
    printed = report.as_json() if arguments.json else report.as_text()
    write_together(writers)  # last, so that any other failure leaves existing files as they were
    return printed
