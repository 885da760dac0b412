"""The `probclust` command."""

from probclust.cli.program import main

__all__ = ["main"]
