"""Lists each key's row numbers, in the order in which the reducer receives them."""

import tidemill as tm


def parse_row(offset, line):
    key, row = line.split()
    yield key, int(row)


def join_rows(key, rows):
    yield key, " ".join(map(str, rows))


job = tm.Job(mapper=parse_row, reducer=join_rows)
