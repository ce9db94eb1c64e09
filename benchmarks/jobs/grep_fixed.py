"""A map-only filter that keeps about one line in a hundred."""

import re

import tidemill as tm

PATTERN = re.compile("qu[aeiou]")


def keep_matching(offset, line):
    if PATTERN.search(line):
        yield None, line


job = tm.Job(mapper=keep_matching)
