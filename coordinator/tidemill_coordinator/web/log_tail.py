"""Reads the end of a range of a job's log, up to the size limit of one response."""

from collections.abc import Iterable
from itertools import groupby

from tidemill_coordinator.services.job_logs import LogReader
from tidemill_coordinator.web.serializers import Json, serialize_message
from tidemill_core.sizes import KB
from tidemill_proto.cluster_pb2 import LogText

MAX_RESPONSE_BYTES = 256 * KB
MAX_RESPONSE_ENTRIES = 20_000


async def read_log_tail(reader: LogReader, start: int, end: int) -> Json:
    """Return the last entries of `reader` whose indexes are from `start` to before `end`."""
    end = min(end, await reader.count_entries())
    newest_first: list[LogText] = []
    total_bytes, is_cut = 0, False
    async for index, entry in reader.iter_reversed(start, end):
        total_bytes += len(entry.text)
        if total_bytes > MAX_RESPONSE_BYTES or len(newest_first) == MAX_RESPONSE_ENTRIES:
            start, is_cut = index + 1, True
            break
        newest_first.append(entry)
    entries = _merge_entries(reversed(newest_first))
    return {"entries": entries, "start": start, "cursor": end, "is_cut": is_cut}


def _merge_entries(entries: Iterable[LogText]) -> list[Json]:
    """Merge adjacent `entries` of an attempt, because an entry may end inside a UTF-8 sequence."""
    merged = []
    for _, group in groupby(entries, lambda entry: entry.attempt_id):
        parts = list(group)
        text = b"".join(part.text for part in parts).decode(errors="replace")
        merged.append(serialize_message(parts[0], exclude="text") | {"text": text})
    return merged
