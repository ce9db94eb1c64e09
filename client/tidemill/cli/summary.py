"""Formats the summary that is printed when a job ends, and the output of `tidemill status`."""

import os
import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from tidemill.cluster import Cluster
from tidemill.display.messages import format_attempt_label
from tidemill.display.progress import (
    format_loop_round,
    format_progress,
    format_wait_reason,
    iter_stage_progress,
)
from tidemill.display.stream_progress import format_stream_table
from tidemill.reports import JobReport, RunningTask
from tidemill.text_format import (
    escape_control_characters,
    format_count,
    format_duration,
    truncate_text,
)
from tidemill_core import counters
from tidemill_core.errors import TidemillError
from tidemill_core.formats.compression import CorruptDataError, get_codec_for_file
from tidemill_core.sizes import KB, format_size
from tidemill_core.storage import list_inputs, open_input
from tidemill_core.storage.filesystem import FileSystem
from tidemill_proto.job_pb2 import InputFile

LINE_WIDTH = 80
PREVIEW_LINES = 5
PREVIEW_BYTES = 64 * KB
MAX_PROFILE_LINES = 15
MAX_RUNNING_TASK_LINES = 5
_BYTE_COUNTERS = (counters.SHUFFLE_BYTES, counters.BYTES_READ, counters.BYTES_WRITTEN)


def print_summary(cluster: Cluster, report: JobReport) -> None:
    print("\n".join([*_format_report_lines(report), *_format_output(cluster, report)]))


def format_report(report: JobReport) -> str:
    return "\n".join(_format_report_lines(report))


def print_status(report: JobReport, running_tasks: Sequence[RunningTask]) -> None:
    lines = [*_format_report_lines(report)]
    if running_tasks:
        lines.append(
            "Running longest:" if len(running_tasks) > MAX_RUNNING_TASK_LINES else "Running:"
        )
    for task in running_tasks[:MAX_RUNNING_TASK_LINES]:
        label = format_attempt_label(task.name, task.attempt)
        if task.is_speculative:
            label += " (backup)"
        line = f"  {label} on {task.worker_id}, for {format_duration(task.seconds)}"
        lines.append(
            truncate_text(
                escape_control_characters(f"{line}: {task.status}" if task.status else line),
                LINE_WIDTH,
            )
        )
    inputs = truncate_text(" ".join(report.inputs), 3 * LINE_WIDTH)
    if inputs:
        lines.append(f"Input: {escape_control_characters(inputs)}")
    output_path = format_display_path(report.output)
    if report.unfetched_url:
        url = escape_control_characters(report.unfetched_url)
        lines += [
            f"Output: not fetched. It is still in the store, at {url}",
            f"  To fetch it to {output_path}: tidemill watch {report.id}",
            f"  To discard it: tidemill fs rm -r {shlex.quote(url)}",
        ]
    elif report.output:
        lines.append(f"Output: {output_path}")
    if report.failure:
        lines.append(str(report.failure))
    print("\n".join(lines))


def format_display_path(path: str) -> str:
    with suppress(FileNotFoundError):
        path = path.removeprefix(f"{os.getcwd()}/")
    return escape_control_characters(path)


def _format_report_lines(report: JobReport) -> Iterator[str]:
    duration = format_duration(report.seconds)
    yield report.title + {
        "succeeded": f" succeeded in {duration}.",
        "failed": f" failed after {duration}.",
        "killed": f" was killed after {duration}.",
    }.get(report.state, f" is {report.state}, after {duration}.")
    if report.stream:
        yield from format_stream_table(report.stream)
    elif report.state == "succeeded":
        yield from _format_stage_times(report)
    if report.state != "succeeded":
        for progress in iter_stage_progress(report):
            time_left = progress.seconds_left and f"{format_duration(progress.seconds_left)} left"
            yield f"  {progress.label}: {format_progress(progress, time_left or '')}"
    if report.loop_round:
        yield f"Loop: {format_loop_round(report)}"
    if report.waiting_for:
        yield from textwrap.wrap(format_wait_reason(report), LINE_WIDTH, subsequent_indent="  ")
    if report.reuse:
        yield from report.reuse.format_lines()
    yield from _format_counters(report.counters)
    yield from _format_vectorization(report)
    yield from format_profile(report.profile)
    for note in report.notes:
        yield from textwrap.wrap(
            f"Note: {escape_control_characters(note)}", LINE_WIDTH, subsequent_indent="  "
        )
    if skipped := report.counters.get(counters.SKIPPED_RECORDS):
        location = "_*skipped-*.jsonl at the output" if report.output else "the job's logs"
        yield f"Skipped {format_count(skipped, 'bad record')}: see {location}."


def _format_stage_times(report: JobReport) -> Iterator[str]:
    width = max((len(escape_control_characters(stage.name)) for stage in report.stages), default=0)
    for stage in report.stages:
        retries = f", {format_count(stage.retries, 'retry', 'retries')}" if stage.retries else ""
        name = escape_control_characters(stage.name)
        yield (
            f"  {name:<{width}}  {format_duration(stage.seconds):>7}  "
            f"{format_count(stage.tasks, 'task')}{retries}"
        )


def _format_counters(values_by_name: Mapping[str, int]) -> Iterator[str]:
    names = [name for name in counters.BUILT_IN if values_by_name.get(name)]
    names += [name for name in values_by_name if name not in counters.BUILT_IN]
    rows = [
        (
            escape_control_characters(name),
            format_size(values_by_name[name])
            if name in _BYTE_COUNTERS
            else f"{values_by_name[name]:,}",
        )
        for name in names
    ]
    if rows:
        yield "Counters:"
        width = min(max(len(name) + len(value) for name, value in rows), LINE_WIDTH - 4)
        yield from (f"  {name}  {value.rjust(max(width - len(name), 0))}" for name, value in rows)


def _format_vectorization(report: JobReport) -> Iterator[str]:
    if report.vectorization:
        yield "Vectorized:"
    for function in report.vectorization:
        percent = 100 * function.vectorized_records // max(function.input_records, 1)
        reason = f" (interpreted: {function.reason})" if function.reason else ""
        line = escape_control_characters(f"{percent:4}%  {function.function}{reason}")
        yield from textwrap.wrap(line, LINE_WIDTH, initial_indent=" ", subsequent_indent=" " * 8)


def format_profile(seconds_by_function: Mapping[str, float]) -> Iterator[str]:
    total = sum(seconds_by_function.values())
    if total:
        yield "Profile, summed over all tasks:"
        for function, seconds in list(seconds_by_function.items())[:MAX_PROFILE_LINES]:
            yield f"  {seconds:8.2f} s {seconds / total:4.0%}  {format_display_path(function)}"


def _read_preview(file: InputFile, store: FileSystem | None) -> bytes:
    if not file.size:
        return b""
    with open_input(file, store) as stream:
        if codec := get_codec_for_file(file.name):
            return next(filter(None, codec.decompress(stream.read, PREVIEW_BYTES)), b"")
        return stream.read(PREVIEW_BYTES)


def _format_output(cluster: Cluster, report: JobReport) -> Iterator[str]:
    if not report.output:
        return
    header = f"Output: {format_display_path(report.output)}"
    store = cluster.client_files.store
    # The job has succeeded even if this machine cannot read the output location.
    try:
        files = list_inputs(report.output, store)
        preview = next(filter(None, (_read_preview(file, store) for file in files)), b"")
    except TidemillError, OSError, CorruptDataError:
        yield header
        return
    if not preview:
        yield f"{header} (its main output is empty)"
        return
    header += (
        f" ({format_count(len(files), 'file')}, {format_size(sum(file.size for file in files))})"
    )
    if b"\0" in preview:
        yield header
        return
    yield f"{header}, which begins:"
    for line in preview.splitlines()[:PREVIEW_LINES]:
        yield truncate_text(
            f"  {escape_control_characters(line.decode(errors='replace'))}", LINE_WIDTH
        )
