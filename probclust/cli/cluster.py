"""`probclust cluster`: selects a Gaussian mixture for the rows of a file."""

import argparse
from pathlib import Path

from probclust.cli.options import ReadOptions, add_read_options, name_list, ranges
from probclust.errors import InputError

LARGEST_SEED = 2**32 - 1


def add_command(commands: "argparse._SubParsersAction") -> None:
    parser = commands.add_parser(
        "cluster",
        help="find the clusters in a table",
        description="Fits Gaussian mixtures to the rows of a file, and ranks them by BIC.",
    )
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a CSV, TSV or Parquet file")
    add("--k", type=ranges, default="1-9", help="numbers of clusters: 3, 1-9 or 2,4,6 (default: 1-9)")
    add("--covariance", type=name_list, default="all", metavar="A,B", help="such as full,diag (default: all)")
    add("--seed", type=_seed, default=0, help="seed of the random starts (default: 0)")
    add("--out", type=Path, help="write the rows and their clusters to a .csv, .tsv or .parquet file")
    add("--json", action="store_true", help="print the result as JSON")
    add_read_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> str:
    # Imported here so that --help does not wait for pandas and JAX.
    import probclust as pc
    from probclust.cli.measurements import extract_measurements
    from probclust.cli.reading import read_table
    from probclust.cli.report import Report
    from probclust.cli.writing import check_destination, free_names, write_results

    options = ReadOptions.from_arguments(arguments)
    if arguments.out:
        check_destination("--out", arguments.out, arguments.file)
    table = read_table(arguments.file, options)
    measurements = extract_measurements(table, options)
    comparison = pc.select(
        pc.GMM,
        measurements.frame,
        k=_cluster_counts(arguments.k, rows=len(table.places)),
        covariance="all" if "all" in arguments.covariance else list(arguments.covariance),
        seed=arguments.seed,
    )
    results = comparison.best.to_frame() if arguments.out else None
    added = [] if results is None else free_names(list(results.columns), table.names)
    report = Report(arguments.file, table, measurements, comparison, arguments.seed, arguments.out, added)
    printed = report.as_json() if arguments.json else report.as_text()
    # Last, so that any other failure leaves an existing file as it was.
    if results is not None:
        write_results(
            arguments.out, table, results.set_axis(added, axis=1), measurements.decimal, options.encoding
        )
    return printed


def _cluster_counts(spans: tuple[range, ...], rows: int) -> list[int]:
    counts = sorted({k for span in spans for k in span[:rows] if k <= rows})
    if not counts:
        raise InputError(f"--k asks for more clusters than there are rows ({rows})")
    return counts


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) > LARGEST_SEED:
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 to {LARGEST_SEED}, not {text!r}")
    return int(text)
