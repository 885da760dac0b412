"""Distances between rows, and partitions built from them."""
