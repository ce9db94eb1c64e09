"""Completes the JobSpec of an incremental job: its fingerprints, and the inputs that it reuses."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from tidemill_core.code.bundler import LoadedJob
from tidemill_core.code.fingerprint import serialize_canonically
from tidemill_core.errors import UsageError
from tidemill_core.formats.external import ExternalInputFormat, ExternalOutputFormat
from tidemill_core.jobs.physical_plan import (
    FileSource,
    OneToOneShuffle,
    OutputSink,
    PhysicalPlan,
    Stage,
)
from tidemill_core.jobs.results import CollectJob
from tidemill_core.limits import STDOUT_FILE_NAME
from tidemill_core.pipelines.actions import HeadJob
from tidemill_core.pipelines.client_data import ClientData
from tidemill_core.pipelines.operators import Sample
from tidemill_core.sizes import MB
from tidemill_core.storage import modes
from tidemill_core.storage.change_tokens import (
    add_change_tokens,
    compute_digest,
    compute_file_digest,
)
from tidemill_proto.job_pb2 import InputFile, JobSpec, Settings

_MAX_SCRIPT_BYTES = MB
# The Hadoop properties whose values differ between two runs of a task on the same split.
_RUN_PROPERTY = re.compile(
    rb"mapred(?:uce)?[._](?:task[._](?:id|partition|attempt[._]id)|(?:tip|job)[._]id"
    rb"|input[._](?:fileinputformat[._]input)?dir)(?![a-z])|mapreduce_job_maps|mapred_map_tasks"
)


def add_incremental_settings(spec: JobSpec, loaded: LoadedJob, plan: PhysicalPlan) -> None:
    """Set `spec.payload.incremental`. All other fields must be set, and no file uploaded yet."""
    payload, incremental = spec.payload, spec.payload.incremental
    if plan.find_stream_source() is not None:
        raise UsageError("A job that uses tm.read_stream resumes by itself. Remove --incremental.")
    if payload.output.table_mode == modes.APPEND:
        raise UsageError(
            "An incremental job writes its whole result each time, so the mode append would "
            "duplicate rows. Use the mode overwrite or overwrite_partitions."
        )
    texts = [source.content for source in payload.code.sources]
    if payload.code.pickled_job:
        texts.append(serialize_canonically(loaded.job))
    # A module may read files beside itself, so its location matters too.
    paths = [(source.path, source.original_path) for source in payload.code.sources]
    incremental.fingerprints.update(
        {
            "code": compute_digest([paths, [hashlib.sha256(text).digest() for text in texts]]),
            "settings": compute_digest(_list_settings(spec, plan)),
            "side files": compute_digest(_list_side_file_versions(spec, loaded)),
            "dependencies": compute_digest(list(payload.code.requirements)),
        }
    )
    is_temporary = isinstance(loaded.job, CollectJob | HeadJob) or payload.output.url.endswith(
        f"/{STDOUT_FILE_NAME}"
    )
    incremental.name = payload.output.url.removeprefix("file://")
    if is_temporary or not incremental.name:
        incremental.name = f"(no path, code {incremental.fingerprints['code'][:12]})"
    if reason := _find_full_run_reason(plan, [*texts, *_read_scripts(spec)]):
        incremental.full_run_reasons.append(reason)
    else:
        _mark_incremental_inputs(spec, plan)


def _list_settings(spec: JobSpec, plan: PhysicalPlan) -> list[object]:
    payload = spec.payload
    settings = Settings()
    settings.CopyFrom(payload.settings)
    settings.ClearField("output")
    settings.ClearField("inputs")
    # The shell expands a glob to other paths in each run. What remains are an MRJob's options.
    patterns = {
        pattern
        for stage in plan.stages
        for source in _iter_file_sources(stage)
        for pattern in source.patterns
    }
    arguments = list(payload.settings.inputs)
    options = [
        argument
        for previous, argument in zip(["", *arguments], arguments, strict=False)
        if argument not in patterns or previous.startswith("-")
    ]
    return [
        settings.SerializeToString(deterministic=True),
        options,
        payload.skip.SerializeToString(),
        payload.no_vectorize,
        payload.output.single_file,
        payload.output.table_mode,
    ]


def _list_side_file_versions(spec: JobSpec, loaded: LoadedJob) -> list[object]:
    declared = [
        (entry.name, entry.unpack, entry.executable, _get_file_version(entry.file))
        for entry in spec.payload.code.side_files
    ]
    # The embedded cluster reads some of these in place, so they are not among the side files.
    return [*declared, *(compute_file_digest(each.path) for each in loaded.file_dependencies)]


def _get_file_version(file: InputFile) -> str:
    path = _get_local_path(file)
    # Tasks read only `file.size` bytes, even if the file has grown since it was listed.
    return f"{file.size} {compute_file_digest(path) if path else (file.url, file.version)}"


def _get_local_path(file: InputFile) -> Path | None:
    return Path(file.url.removeprefix("file://")) if file.url.startswith("file://") else None


def _read_scripts(spec: JobSpec) -> Iterator[bytes]:
    for file in (entry.file for entry in spec.payload.code.side_files):
        if file.size <= _MAX_SCRIPT_BYTES and (path := _get_local_path(file)):
            yield path.read_bytes()


def _find_full_run_reason(plan: PhysicalPlan, code_texts: list[bytes]) -> str:
    """Return why no task of `plan` can be reused, or an empty string."""
    if plan.max_input_bytes:
        return "head() reads only a prefix of the input"
    if match := next(filter(None, map(_RUN_PROPERTY.search, code_texts)), None):
        return f"the job's code names {match[0].decode()}, which differs between runs"
    for stage in plan.stages:
        sink = stage.sink
        is_external = isinstance(sink, OutputSink) and isinstance(sink.format, ExternalOutputFormat)
        if is_external and any(_iter_file_sources(stage)):
            return "the map tasks write to an output that is not files"
        for entry in stage.inputs:
            source = entry.source
            reads_splits = isinstance(source, FileSource) or isinstance(
                source.shuffle, OneToOneShuffle
            )
            if reads_splits and any(isinstance(mapper, Sample) for mapper in entry.mappers):
                return "sample() selects other records if the splits differ"
    return ""


def _iter_file_sources(stage: Stage) -> Iterator[FileSource]:
    return (entry.source for entry in stage.inputs if isinstance(entry.source, FileSource))


def _mark_incremental_inputs(spec: JobSpec, plan: PhysicalPlan) -> None:
    reasons: dict[str, None] = {}
    files: list[InputFile] = []
    for stage, message in zip(plan.stages, spec.plan.stages, strict=True):
        for entry, input_message in zip(stage.inputs, message.inputs, strict=False):
            source = entry.source
            if not isinstance(source, FileSource) or source.sample:
                continue
            if isinstance(source.format, ExternalInputFormat):
                reasons[f"changes to {source.format.display_name} cannot be detected"] = None
            elif isinstance(source.format, ClientData):
                reasons[f"the input of {source.format.source_name} is not in files"] = None
            else:
                input_message.files.is_incremental = True
                files += input_message.files.files
    spec.payload.incremental.full_run_reasons.extend(reasons)
    add_change_tokens(files)
