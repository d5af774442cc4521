"""Measurements. Each runs from a checkout, as `python -m benchmarks.NAME`."""
