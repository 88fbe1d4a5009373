"""Each stage beside its baseline, in one run: `python -m benchmarks --help`."""
