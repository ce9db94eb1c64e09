"""Assemble JSON spans into traces, and count calls and errors between each pair of services."""

import json
from functools import reduce
from typing import NamedTuple

import tidemill as tm


class Span(NamedTuple):
    span_id: str
    parent_id: str | None
    service: str
    duration_us: int
    is_error: bool


def parse_span(offset, line):
    try:
        record = json.loads(line)
    except json.JSONDecodeError:
        return
    span = Span(
        record["span_id"],
        record.get("parent_id"),
        record["service"],
        record["duration_us"],
        record["tags"].get("status", 200) >= 500,
    )
    yield record["trace_id"], span


def extract_calls(trace_id, spans):
    # Indexing by span_id also removes the duplicates of at-least-once delivery.
    spans_by_id = {span.span_id: span for span in spans}
    for span in spans_by_id.values():
        if span.parent_id is None:
            caller = "(ingress)"
        elif span.parent_id in spans_by_id:
            caller = spans_by_id[span.parent_id].service
        else:
            caller = "(missing parent)"
        if caller != span.service:
            yield (
                (caller, span.service),
                (1, int(span.is_error), span.duration_us, span.duration_us),
            )


def merge_statistics(left, right):
    return left[0] + right[0], left[1] + right[1], left[2] + right[2], max(left[3], right[3])


def combine_calls(edge, statistics):
    yield edge, reduce(merge_statistics, statistics)


def format_edge(edge, statistics):
    call_count, error_count, total_us, max_us = statistics
    yield edge, (call_count, error_count, total_us // call_count, max_us)


job = tm.Job(mapper=parse_span, reducer=extract_calls).then(
    tm.Job(combiner=combine_calls, reducer=[combine_calls, format_edge])
)


def run_in_pyspark(spark, input_path):
    return (
        spark.textFile(input_path, 2)
        .flatMap(lambda line: parse_span(None, line))
        .groupByKey(2)
        .flatMap(lambda pair: extract_calls(*pair))
        .reduceByKey(merge_statistics, 2)
        .flatMap(lambda pair: format_edge(*pair))
        .map(lambda pair: "\t".join(map(str, pair[0] + pair[1])))
    )
