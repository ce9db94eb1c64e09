"""Serializes protobuf messages for the JSON API. Field and enum names become public keys."""

import statistics
import time
from collections.abc import Sequence
from itertools import batched
from typing import Any

from google.protobuf.message import Message

from tidemill_core import counters
from tidemill_proto.cluster_pb2 import JobStatus, StageStatus
from tidemill_proto.continuous_pb2 import StreamProgress

type Json = dict[str, Any]

MAX_PARTITION_BARS = 100
_MAX_ERROR_CHARACTERS = 200
_MAX_EXACT_JS_INTEGER = 2**53


def serialize_message(message: Message, *, exclude: str = "") -> Json:
    """Return `message` as JSON, without the field `exclude`.

    Unlike protobuf's JSON mapping, int64 values stay numbers and enum names are lowercase.
    """
    fields: Json = {}
    for field in message.DESCRIPTOR.fields:
        if field.name == exclude:
            continue
        value = getattr(message, field.name)
        if field.has_presence and not message.HasField(field.name):
            value = None
        elif field.enum_type:
            value = field.enum_type.values_by_number[value].name.lower()
        elif field.message_type and field.message_type.GetOptions().map_entry:
            value = {key: _serialize_value(item) for key, item in value.items()}
        else:
            value = (
                list(map(_serialize_value, value)) if field.is_repeated else _serialize_value(value)
            )
        fields[field.name] = value
    return fields


def serialize_job_summary(job: JobStatus) -> Json:
    stages = [stage for stage in job.stages if not stage.dropped]
    is_stream = job.HasField("stream")
    has_started = any(
        stage.attempts_running or stage.tasks_done or stage.retries for stage in stages
    )
    is_queued = job.state == JobStatus.RUNNING and not (has_started or is_stream)
    progress = sum(map(_compute_progress, stages)) / max(len(stages), 1)
    return {
        "id": job.id,
        "name": job.name or job.id,
        "state": "queued" if is_queued else JobStatus.State.Name(job.state).lower(),
        "submitted_at": job.submitted_at,
        "ended_at": job.ended_at,
        "progress": 1.0 if job.state == JobStatus.SUCCEEDED else progress,
        "loop_round": job.loop_round,
        "loop_round_limit": job.loop_round_limit,
        "tasks": sum(stage.tasks for stage in stages),
        "tasks_done": sum(stage.tasks_done for stage in stages),
        "tasks_waiting": sum(stage.tasks_waiting for stage in stages),
        "waiting_for": job.waiting_for,
        "stream": _serialize_stream(job.stream) if is_stream else None,
        "error": job.failure.message.partition("\n")[0][:_MAX_ERROR_CHARACTERS],
    }


def _serialize_stream(progress: StreamProgress) -> Json:
    return {
        **serialize_message(progress),
        "input_records": progress.total_counters.get(counters.MAP_INPUT_RECORDS, 0),
        "late_records": progress.total_counters.get(counters.LATE_RECORDS, 0),
    }


def serialize_job_details(job: JobStatus) -> Json:
    return {
        **serialize_message(job, exclude="stages"),
        **serialize_job_summary(job),
        "now": time.time(),
        "stages": list(map(_serialize_stage, job.stages)),
        "built_in_counters": [name for name in counters.BUILT_IN if name in job.counters],
    }


def _serialize_stage(stage: StageStatus) -> Json:
    return {
        **serialize_message(stage, exclude="partition_bytes"),
        "progress": _compute_progress(stage),
        "partitions": _summarize_partitions(list(stage.partition_bytes))
        if stage.partition_bytes
        else None,
    }


def _compute_progress(stage: StageStatus) -> float:
    if 0 < stage.tasks == stage.tasks_done:
        return 1.0
    if stage.bytes_total:
        return min(stage.bytes_done / stage.bytes_total, 0.99)
    return stage.tasks_done / max(stage.tasks, 1)


def _summarize_partitions(sizes: Sequence[int]) -> Json:
    per_bar = -(-len(sizes) // MAX_PARTITION_BARS)
    # Each bar is the maximum of its partitions, because a mean would hide skew.
    bar_partitions = [
        max(indexes, key=sizes.__getitem__)
        for indexes in batched(range(len(sizes)), per_bar, strict=False)
    ]
    bars = [sizes[index] for index in bar_partitions]
    return {
        "count": len(sizes),
        "median": statistics.median_low(sizes),
        "largest": max(bars),
        "per_bar": per_bar,
        "bars": bars,
        "bar_partitions": bar_partitions,
    }


def _serialize_value(value: object) -> object:
    if isinstance(value, Message):
        return serialize_message(value)
    return str(value) if isinstance(value, int) and abs(value) > _MAX_EXACT_JS_INTEGER else value
