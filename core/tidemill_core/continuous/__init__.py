"""Continuous jobs: streams that run as a sequence of micro-batches."""
