"""`probclust topics`: finds the topics of a folder of text files, or of a table's column of text."""

import argparse
from contextlib import suppress
from pathlib import Path

from probclust.cli.options import ReadOptions, add_layout_options, add_output_options, ranges, seed

# In fewer documents, a word that is in only one of them, or in all, may still be what a topic is about.
PRUNED_FROM = 20
MIN_DOCUMENTS, MAX_SHARE = 2, 0.9


def add_command(commands: "argparse._SubParsersAction") -> None:
    parser = commands.add_parser(
        "topics",
        help="find the topics in a folder of text files, or in a column of text",
        description="Counts the words of documents, and fits topics by latent Dirichlet allocation.",
    )
    add = parser.add_argument
    add("path", type=Path, metavar="PATH", help="a folder of text files, or a CSV, TSV or Parquet file")
    add("--k", type=ranges, default="10", help="number of topics, or 5,10,20 to choose among (default: 10)")
    add("--top", type=_count, default=10, metavar="N", help="words to list for each topic (default: 10)")
    add("--seed", type=seed, default=0, help="seed of the random starts and the folds (default: 0)")
    add("--topics-out", type=Path, metavar="FILE", help="write each topic's top words, as --out does")
    add_output_options(parser, "the documents and their proportions")

    add = parser.add_argument_group("counting the words").add_argument
    add(
        "--stop-words",
        default="english",
        metavar="english|none|FILE",
        help="words to leave out (default: english)",
    )
    add(
        "--min-documents",
        type=_count,
        metavar="N",
        help=f"leave out words in fewer documents (default: {MIN_DOCUMENTS}; 1 below {PRUNED_FROM} of them)",
    )
    add(
        "--max-share",
        type=_share,
        metavar="SHARE",
        help=f"leave out words in a larger share (default: {MAX_SHARE}; 1 below {PRUNED_FROM} documents)",
    )

    group = parser.add_argument_group("reading a table (--encoding also applies to a folder)")
    group.add_argument("--column", metavar="NAME", help="the column of text (default: the only free text)")
    add_layout_options(group)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> str:
    # Imported here so that --help does not wait for pandas and JAX.
    from probclust.cli.documents import read_documents
    from probclust.cli.topic_report import TopicReport
    from probclust.cli.topic_search import find_topics
    from probclust.cli.words import STOP_LISTS, count_words, read_stop_words
    from probclust.cli.writing import RowsFile, check_destinations, write_together

    options = ReadOptions.from_arguments(arguments)
    stop_words = read_stop_words(arguments.stop_words, options.encoding)
    documents = read_documents(arguments.path, arguments.column, options)
    inputs = documents.files + [Path(arguments.stop_words)] * (arguments.stop_words not in STOP_LISTS)
    check_destinations({"--out": arguments.out, "--topics-out": arguments.topics_out}, *inputs)

    counts = count_words(documents.texts, stop_words)
    least, most = (MIN_DOCUMENTS, MAX_SHARE) if counts.n_documents >= PRUNED_FROM else (1, 1.0)
    counts = counts.pruned(arguments.min_documents or least, arguments.max_share or most)
    topics = find_topics(counts, arguments.k, arguments.top, arguments.seed)

    style = documents.decimal, options.encoding
    out = arguments.out and RowsFile(arguments.out, documents.table, topics.proportions, *style)
    words_out = arguments.topics_out and RowsFile(
        arguments.topics_out, *topics.word_rows(documents.table.separator), *style
    )
    report = TopicReport(arguments.path, documents, topics, arguments.seed, out, words_out)
    printed = report.as_json() if arguments.json else report.as_text()
    write_together({file.path: file.write for file in (out, words_out) if file})
    return printed


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not {text!r}")
    return int(text)


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a share above 0 and up to 1, such as 0.5, not {text!r}")
