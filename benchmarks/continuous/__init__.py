"""Benchmarks of continuous jobs: `python -m benchmarks.continuous`."""
