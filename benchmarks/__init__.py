"""Measurements of speed and accuracy. Run them from the checkout: `python -m benchmarks.<name> --help`."""
