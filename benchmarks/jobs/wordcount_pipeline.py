"""The job of `wordcount_sum`, as a pipeline."""

import tidemill as tm


def tokenize(offset, line):
    for word in line.split():
        yield word, 1


job = tm.read().flat_map(tokenize).reduce_by_key(tm.Sum())
