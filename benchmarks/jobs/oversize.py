"""Each record emits `total_bytes` in values of `value_bytes`, all under one key or a few."""

import tidemill as tm


def emit_many(offset, line, context):
    shape, size = context.conf["shape"], int(context.conf["value_bytes"])
    for number in range(int(context.conf["total_bytes"]) // size):
        if shape == "number":
            yield "key", number
        elif shape == "text":
            yield "key", str(number).ljust(size, "x")
        elif shape == "dict":
            yield "key", {"number": number, "text": str(number).ljust(size, "x")}
        else:
            yield str(number % 1000).ljust(size, "x"), number


def read_twice(key, values):
    first, second = (sum(1 for _ in values) for _ in range(2))
    if not first == second == len(values):
        raise ValueError(f"read {first} and {second} of {len(values)} values")
    yield key, first


job = tm.Job(mapper=emit_many, reducer=read_twice)
