"""Parses the command line, runs a sub-command, and turns failures into one line and an exit status."""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from probclust.cli import blocks, cluster, predict, segment, topics
from probclust.cli.cache import keep_programs
from probclust.errors import InputError

FAILED = 2
INTERRUPTED = 130
PIPE_CLOSED = 141
# What a terminal would obey rather than show: controls but the line feed, and changes of direction.
CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    keep_programs()
    parser = _Parser(prog="probclust", description="Clustering as generative models.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    cluster.add_command(commands)
    predict.add_command(commands)
    topics.add_command(commands)
    blocks.add_command(commands)
    segment.add_command(commands)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column's name must not fail a finished run
    try:
        arguments = parser.parse_args(argv)
        print(_visible(arguments.run(arguments)), flush=True)
    except InputError as error:
        return _fail(str(error))
    except BrokenPipeError:
        # Python flushes stdout again at exit, which would print a complaint.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        return _fail("not enough memory")
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _visible(text: str) -> str:
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _fail(message: str) -> int:
    print("probclust: error:", *map(_visible, message.splitlines()), file=sys.stderr)
    return FAILED
