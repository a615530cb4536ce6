"""Benchmarks: ratios from one run, with the answers checked. Run `python -m bench`."""
