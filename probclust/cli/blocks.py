"""`probclust blocks`: selects a stochastic block model for an edge list."""

import argparse
from collections.abc import Callable
from pathlib import Path

from probclust.cli.options import (
    ReadOptions,
    add_decimal_option,
    add_layout_options,
    add_output_options,
    name_list,
    ranges,
    seed,
)

CORRECTIONS = {"yes": [True], "no": [False], "both": [True, False]}
KINDS = {
    "directed": "a link runs from the first node to the second",
    "undirected": "a link has no direction",
    "bipartite": "the two columns hold different kinds of node",
}


def add_command(commands: "argparse._SubParsersAction") -> None:
    parser = commands.add_parser(
        "blocks",
        help="find the blocks of nodes in a list of edges",
        description="Fits stochastic block models to a network, and ranks them.",
    )
    add = parser.add_argument
    add("file", type=Path, metavar="EDGES", help="a CSV, TSV, space-separated or Parquet file: an edge a row")
    add("--k", type=ranges, default="1-10", help="numbers of blocks: 3, 1-10 or 2,4,6 (default: 1-10)")
    add(
        "--degree-correction",
        type=str.lower,
        choices=CORRECTIONS,
        default="both",
        help="whether the nodes of a block may differ in degree (default: both are tried)",
    )
    add("--by", type=str.lower, choices=("icl", "cv"), default="icl", help="what to rank by (default: icl)")
    add("--seed", type=seed, default=0, help="seed of the random starts and the folds (default: 0)")
    add("--save", type=Path, metavar="MODEL", help="write the best fit to a file, for probclust.load")
    add_output_options(parser, "the nodes and their blocks")

    group = parser.add_argument_group(
        "the kind of graph (default: directed if only some pairs are both ways)"
    ).add_mutually_exclusive_group()
    for kind, meaning in KINDS.items():
        group.add_argument(f"--{kind}", dest="kind", action="store_const", const=kind, help=meaning)

    reading = parser.add_argument_group("reading the file")
    add = reading.add_argument
    add("--columns", type=_two_names, metavar="SOURCE,TARGET", help="the columns that hold an edge's ends")
    add("--weights", metavar="COLUMN", help="the column that counts the links (default: one named weight)")
    add("--unweighted", action="store_true", help="take any weight above 0, and repeated rows, as one link")
    add_decimal_option(reading)
    add_layout_options(reading)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> str:
    # Imported here so that --help does not wait for pandas and JAX.
    from probclust.cli.block_report import BlockReport
    from probclust.cli.block_search import find_blocks
    from probclust.cli.edges import read_edges
    from probclust.cli.writing import RowsFile, check_destinations, write_together

    options = ReadOptions.from_arguments(arguments)
    check_destinations({"--out": arguments.out, "--save": arguments.save}, arguments.file)
    edges = read_edges(arguments.file, options, arguments.weights, not arguments.unweighted)
    corrections = CORRECTIONS[arguments.degree_correction]
    blocks = find_blocks(edges, arguments.kind, arguments.k, corrections, arguments.by, arguments.seed)

    writers: dict[Path, Callable[[Path], object]] = {}
    out = None
    if arguments.out:
        out = RowsFile(arguments.out, blocks.nodes, blocks.results, edges.decimal, options.encoding)
        writers[arguments.out] = out.write
    if arguments.save:
        writers[arguments.save] = blocks.fit.save
    report = BlockReport(arguments.file, edges.table, out, edges, blocks, arguments.seed, arguments.save)
    printed = report.as_json() if arguments.json else report.as_text()
    write_together(writers)
    return printed


def _two_names(text: str) -> tuple[str, ...]:
    if len(names := name_list(text)) != 2:
        raise argparse.ArgumentTypeError(f"expected two different names, as in source,target, not {text!r}")
    return names
