"""Total order by the first ten characters, through a Python mapper and reducer."""

import tidemill as tm


def split_key(offset, line):
    yield line[:10], line[10:]


def emit_each(key, payloads):
    for payload in payloads:
        yield key, payload


job = tm.Job(mapper=split_key, reducer=emit_each, total_order=True)
