"""Word count on Polars frames, with no Python for each record.

Run: tidemill run examples/wordcount_batch.py books/ -o out/counts
"""

import polars as pl

import tidemill as tm


@tm.batch
def count_words(lines):
    words = lines.select(key=pl.col("value").str.extract_all(r"\S+").explode(empty_as_null=False))
    return words.group_by("key").len("value")


job = tm.Job(mapper=count_words, reducer=tm.Sum())
