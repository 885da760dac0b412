"""Timings against peers. Run `make benchmark`."""
