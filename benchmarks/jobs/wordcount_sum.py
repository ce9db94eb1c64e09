"""Word count with the built-in sum."""

import tidemill as tm


def tokenize(offset, line):
    for word in line.split():
        yield word, 1


job = tm.Job(mapper=tokenize, reducer=tm.Sum())
