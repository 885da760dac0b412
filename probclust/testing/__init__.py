"""The conformance suite for families."""

from probclust.testing.suite import check_family

__all__ = ["check_family"]
