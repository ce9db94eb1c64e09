"""Completes the JobSpec of a continuous job, and opens its source."""

import hashlib
import os

from tidemill_core.continuous.directory_source import DirectorySource
from tidemill_core.continuous.source import StreamFormat, StreamSource
from tidemill_core.errors import UsageError
from tidemill_core.formats.external import ExternalInputFormat
from tidemill_core.jobs.physical_plan import FileSource, OutputSink, PhysicalPlan
from tidemill_core.limits import STDOUT_FILE_NAME
from tidemill_core.storage import is_client_path, modes, to_url
from tidemill_core.storage.filesystem import FileSystem
from tidemill_core.storage.urls import is_within
from tidemill_proto.job_pb2 import JobSpec


def add_stream_settings(spec: JobSpec, plan: PhysicalPlan, source: FileSource) -> None:
    """Make `spec`, whose output is otherwise complete, a continuous job."""
    output = spec.payload.output
    if plan.external_output is not None:
        raise UsageError(
            f"A stream writes parts to a directory, and not {plan.external_output.display_name}."
        )
    if plan.single_file:
        name = "stdout" if plan.output.endswith(STDOUT_FILE_NAME) else f"one file, {plan.output}"
        raise UsageError(f"A stream appends parts to a directory, so it cannot write {name}.")
    if output.overwrite or output.table_mode == modes.OVERWRITE_PARTITIONS or output.commit_id:
        raise UsageError(
            "A stream only appends, so it takes no commit id and cannot overwrite. To start it "
            f"again, remove {plan.output}."
        )
    if spec.payload.settings.HasField("reducers") and not spec.payload.settings.reducers:
        raise UsageError("A stream needs all of its shuffles. Remove --reducers 0.")
    for pattern in source.patterns:
        if is_within(output.url, to_url(pattern)):
            raise UsageError(
                f"The output {plan.output} is in the input {pattern}, so the stream would read "
                "its own output. Choose another output."
            )
    output.is_stream = True
    output.allows_existing_table = output.table_mode == modes.APPEND
    output.table_mode = modes.APPEND
    spec.plan.signature.update(plan.state_signature, source=_get_source_id(source, plan.output))


def compute_format_digest(plan: PhysicalPlan) -> str:
    """Return a value that changes with the arguments of the output format."""
    formats = [stage.sink.format for stage in plan.stages if isinstance(stage.sink, OutputSink)]
    return hashlib.sha256(repr(formats).encode()).hexdigest()[:16]


def open_source(source: FileSource, store: FileSystem | None) -> StreamSource:
    if isinstance(source.format, StreamFormat):
        return source.format.open_source()
    if isinstance(source.format, ExternalInputFormat):
        raise UsageError(f"A stream cannot follow {source.format.display_name}.")
    return DirectorySource(source.patterns, store)


def _get_source_id(source: FileSource, output: str) -> str:
    if isinstance(source.format, StreamFormat):
        return source.format.source_id

    def describe_pattern(pattern: str) -> str:
        if not (is_client_path(pattern) and is_client_path(output)):
            return to_url(pattern)
        # A relative path lets the user move a directory that has both the input and the output.
        path, output_path = (to_url(each).removeprefix("file://") for each in (pattern, output))
        return os.path.relpath(path, os.path.dirname(output_path))

    return ", ".join(map(describe_pattern, source.patterns))
