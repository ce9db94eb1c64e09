"""The keyed state of windowed aggregations."""
