"""Kafka topics as stream sources. Only `format.py` can be imported without the `kafka` extra."""
