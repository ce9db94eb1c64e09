"""Runs a job in this process on inputs that a test supplies."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tidemill.reports import FailureReport
from tidemill.testing.local_runner import LocalBatch, LocalJobRunner, make_even_splitter
from tidemill.testing.memory_input import MemoryInputFormat, substitute_memory_inputs
from tidemill_core.columnar.batches import ObjectBatch
from tidemill_core.errors import UsageError
from tidemill_core.formats.external import ExternalInputFormat
from tidemill_core.jobs.physical_plan import FileSource, PhysicalPlan, StageInput
from tidemill_core.jobs.results import CollectJob, Pair, Results, read_results
from tidemill_core.pipelines.continuous.stream import Stream
from tidemill_core.sizes import parse_size
from tidemill_core.validation import check_count, make_argument_error
from tidemill_proto.job_pb2 import Failure, Payload, Settings

# Pairs, the content of a file, or the path of a file or directory.
type Records = Iterable[Pair] | str | bytes | os.PathLike[str]
type Conf = Mapping[str, object] | None


@dataclass(frozen=True)
class LocalOptions:
    """The options of `run_job`."""

    conf: Conf
    splits: int
    reducers: int | None
    memory: str | int
    vectorize: bool

    def __post_init__(self) -> None:
        check_count("splits=", self.splits, minimum=1)


def compile_local_job(job: object, paths: Sequence[str], reducers: int | None) -> PhysicalPlan:
    """For a stream, the first of `paths` replaces the source, even if the job names its own."""
    replaces_source = bool(paths) and isinstance(job, Stream) and job.has_bound_source
    settings = Settings(inputs=paths[replaces_source:], output="output", reducers=reducers)
    plan = CollectJob(job).compile(settings)

    def replace_source(stage_input: StageInput) -> StageInput:
        source = stage_input.source
        if isinstance(source, FileSource) and source.is_stream:
            return replace(stage_input, source=replace(source, patterns=(paths[0],)))
        return stage_input

    for stage in plan.stages if replaces_source else ():
        stage.inputs = tuple(map(replace_source, stage.inputs))
    return plan


def run_local_job(
    job: object, inputs: Sequence[Records], options: LocalOptions, batch: LocalBatch | None = None
) -> Results:
    with tempfile.TemporaryDirectory(prefix="tidemill-test-") as directory_name:
        directory = Path(directory_name)
        memory_inputs_by_path: dict[str, MemoryInputFormat] = {}
        paths = [
            _prepare_input(records, directory / f"input-{input_number}", memory_inputs_by_path)
            for input_number, records in enumerate(inputs, 1)
        ]
        physical_plan = compile_local_job(job, paths, options.reducers)
        if memory_inputs_by_path and any(
            len(patterns) > 1 and memory_inputs_by_path.keys() & patterns
            for patterns in _iter_input_patterns(physical_plan)
        ):
            raise UsageError("The job reads one input. Give its pairs as one list.")
        source = physical_plan.find_stream_source()
        has_pairs = bool(paths) and paths[0] in memory_inputs_by_path
        if source and isinstance(source.format, ExternalInputFormat) and not has_pairs:
            raise UsageError(f"Give the records of {source.format.display_name} as pairs.")
        runner = LocalJobRunner(
            physical_plan,
            substitute_memory_inputs(
                physical_plan,
                lambda source: memory_inputs_by_path.get(next(iter(source.patterns), "")),
            ),
            Payload(
                conf={name: str(value) for name, value in (options.conf or {}).items()},
                no_vectorize=not options.vectorize,
            ),
            directory,
            splitter=make_even_splitter(options.splits),
            memory_bytes=parse_size(options.memory),
            batch=batch,
        )
        try:
            runner.run_job()
        except Exception as error:
            report = FailureReport.from_proto(Failure(place=runner.error_location), "")
            if location := str(report).strip("\n"):
                error.add_note(location)
            raise
        return read_results(runner.output, runner.counters, physical_plan.named_outputs)


def _iter_input_patterns(physical_plan: PhysicalPlan) -> Iterator[tuple[str, ...]]:
    sources = (stage_input.source for stage in physical_plan.stages for stage_input in stage.inputs)
    return (source.patterns for source in sources if isinstance(source, FileSource))


def _prepare_input(
    records: Records, path: Path, memory_inputs_by_path: dict[str, MemoryInputFormat]
) -> str:
    if isinstance(records, os.PathLike):
        return os.fspath(records)
    if isinstance(records, str | bytes):
        path.write_bytes(records.encode() if isinstance(records, str) else records)
    else:
        pairs = to_pairs(records)
        batch = ObjectBatch([key for key, _ in pairs], [value for _, value in pairs])
        memory_inputs_by_path[str(path)] = MemoryInputFormat({path.name: [batch]}, path.parent)
    return str(path)


def to_pairs(records: Iterable[Any]) -> list[Pair]:
    expected = "a list of (key, value) pairs, or for a job or mapper a file's text or Path"
    if not isinstance(records, Iterable):
        raise make_argument_error("The input", records, expected)
    pairs = list(records.items() if isinstance(records, Mapping) else records)
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise make_argument_error("The input", records, expected)
    return pairs
