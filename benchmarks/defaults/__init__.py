"""The defaults beside boosted trees: `python -m benchmarks.defaults --help`."""
