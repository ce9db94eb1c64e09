"""Total order by the first ten characters, with no Python for each record."""

import polars as pl

import tidemill as tm


@tm.batch
def split_key(lines):
    return lines.select(key=pl.col("value").str.slice(0, 10), value=pl.col("value").str.slice(10))


job = tm.Job(mapper=split_key, total_order=True)
