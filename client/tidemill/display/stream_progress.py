"""Formats the progress of a continuous job."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from tidemill.text_format import format_count, format_duration
from tidemill_core.sizes import format_size

if TYPE_CHECKING:
    from tidemill.reports import StreamReport


def format_stream_line(stream: StreamReport) -> str:
    parts = [
        f"{format_count(stream.batch_records, 'record')} in {_format_batch_time(stream)}",
        _format_rate(stream),
        f"backlog {_format_backlog(stream)}",
    ]
    if stream.watermark is not None:
        parts.append(f"watermark {_format_watermark(stream.watermark)}")
    if stream.late_records:
        parts.append(f"{stream.late_records:,} late in all")
    return f"Batch {stream.batch_count:,}: {', '.join(parts)}"


def format_stream_table(stream: StreamReport) -> list[str]:
    rows = {
        "Batches": f"{stream.batch_count:,}, with {format_count(stream.input_records, 'record')}"
    }
    if stream.committed_at:
        rows["Last batch"] = (
            f"{format_count(stream.batch_records, 'record')} in {_format_batch_time(stream)}, "
            f"{format_duration(time.time() - stream.committed_at)} ago"
        )
    rows["Rate"] = _format_rate(stream)
    rows["Backlog"] = _format_backlog(stream)
    if stream.watermark is not None:
        rows["Watermark"] = _format_watermark(stream.watermark)
        rows["Late records"] = f"{stream.late_records:,}"
        state_files = format_count(stream.state_file_count, "file")
        rows["State"] = f"{format_size(stream.state_bytes)} in {state_files}"
    return [f"  {label:<13} {text}" for label, text in rows.items()]


def _format_batch_time(stream: StreamReport) -> str:
    seconds = stream.batch_seconds
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else format_duration(seconds)


def _format_rate(stream: StreamReport) -> str:
    rate = stream.records_per_second
    return f"{rate:,.{1 if 0 < rate < 10 else 0}f} records/s"


def _format_backlog(stream: StreamReport) -> str:
    if not stream.backlog:
        return "none"
    return format_count(stream.backlog, stream.backlog_unit.removesuffix("s"))


def _format_watermark(seconds: float) -> str:
    # A large lateness can put it outside the range of datetime.
    with suppress(ValueError, OverflowError, OSError):
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return str(seconds)
