"""Engines: a label rule, a parameter rule and a schedule."""
