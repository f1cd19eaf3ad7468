"""Accuracy on real data: `python -m benchmarks.accuracy --help`."""
