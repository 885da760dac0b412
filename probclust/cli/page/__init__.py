"""The page that `cluster --report` writes."""

from probclust.cli.page.rendering import render

__all__ = ["render"]
