"""The determinism checker behind `tidemill check`: differential testing on an input sample."""

import dataclasses
import math
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any

from tidemill.testing.local_runner import LocalJobRunner, make_even_splitter
from tidemill.testing.memory_input import MemoryBatch, MemoryInputFormat, substitute_memory_inputs
from tidemill.testing.variations import BASELINE, VARIATIONS, Variation, has_combiner
from tidemill_core import storage
from tidemill_core.columnar.batches import Batch
from tidemill_core.errors import InputError
from tidemill_core.formats.base import FileSplit, InputFormat
from tidemill_core.formats.external import ExternalInputFormat, ExternalSplit
from tidemill_core.jobs.compiler import compile_job
from tidemill_core.jobs.physical_plan import FileSource, PhysicalPlan
from tidemill_core.jobs.results import CollectJob, Results, read_results
from tidemill_core.sizes import KB
from tidemill_proto.job_pb2 import Failure, InputFile, JobSpec, Payload, RecordLocation
from tidemill_worker.task import error_classifier

MAX_SAMPLE_FILES = 10
RELATIVE_TOLERANCE = 1e-9
ABSOLUTE_TOLERANCE = 1e-12

# The name of an output, or "" for the main one, with a key and a value.
type OutputRecord = tuple[str, Any, Any]


def diff_results(first: Results, second: Results) -> tuple[list[OutputRecord], list[OutputRecord]]:
    """Return the records that are only in `first`, and those that are only in `second`."""
    groups = _group_by_signature(first), _group_by_signature(second)
    unmatched: tuple[list[OutputRecord], list[OutputRecord]] = ([], [])
    for signature in sorted(groups[0].keys() | groups[1].keys()):
        first_entries, second_entries = (
            sorted(group[signature], key=lambda entry: entry[0]) for group in groups
        )
        while first_entries and second_entries:
            if all(map(_is_close, first_entries[-1][0], second_entries[-1][0], strict=True)):
                del first_entries[-1], second_entries[-1]
            elif first_entries[-1][0] > second_entries[-1][0]:
                unmatched[0].append(first_entries.pop()[1])
            else:
                unmatched[1].append(second_entries.pop()[1])
        unmatched[0].extend(record for _, record in first_entries)
        unmatched[1].extend(record for _, record in second_entries)
    return unmatched


def _is_close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)


def _group_by_signature(results: Results) -> dict[str, list[tuple[list[float], OutputRecord]]]:
    entries_by_signature = defaultdict(list)
    for name, pairs in {"": results, **results.outputs}.items():
        for key, value in pairs:
            floats: list[float] = []
            entries_by_signature[_compute_signature((name, key, value), floats)].append(
                (floats, (name, key, value))
            )
    return entries_by_signature


def _compute_signature(item: Any, floats: list[float]) -> str:
    """Return a canonical string for `item` without its finite floats. Append those to `floats`."""
    fields: Iterable[Any]
    if isinstance(item, float) and math.isfinite(item):
        floats.append(item)
        return "float"
    if isinstance(item, list | tuple):
        fields = item
    elif isinstance(item, Set):
        fields = sorted(item, key=repr)
    elif isinstance(item, Mapping):
        fields = sorted(item.items(), key=lambda entry: repr(entry[0]))
    elif dataclasses.is_dataclass(type(item)):
        fields = [getattr(item, field.name) for field in dataclasses.fields(item)]
    elif repr(item) == object.__repr__(item):
        fields = [item.__getstate__()]
    else:
        return repr(item)
    return (
        f"{type(item).__name__}({', '.join(_compute_signature(field, floats) for field in fields)})"
    )


class SampleRunError(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@dataclass(frozen=True)
class CheckResult:
    variation: Variation
    missing: Sequence[OutputRecord] = ()
    unexpected: Sequence[OutputRecord] = ()
    failure: Failure | None = None

    @property
    def matches_baseline(self) -> bool:
        return not (self.missing or self.unexpected or self.failure)


class DeterminismChecker:
    def __init__(self, job: object, spec: JobSpec, directory: Path, sample_records: int) -> None:
        """Sample the inputs and compute the baseline. Raise SampleRunError if the job fails."""
        self._job = job
        self._payload = spec.payload
        self._directory = directory
        physical_plan = compile_job(job, spec.payload.settings)
        self._has_combiner = has_combiner(physical_plan)
        self._samples_by_source: dict[tuple[tuple[str, ...], str], MemoryInputFormat] = {}
        for stage, stage_proto in zip(physical_plan.stages, spec.plan.stages, strict=True):
            for stage_input, source in zip(stage.inputs, stage_proto.inputs, strict=True):
                if (
                    isinstance(files := stage_input.source, FileSource)
                    and _get_source_key(files) not in self._samples_by_source
                ):
                    # A stream's driver lists its files, so the stage graph has no patterns.
                    patterns = files.patterns if files.is_stream else source.files.patterns
                    listed_files = [file for url in patterns for file in storage.list_inputs(url)]
                    selected_files = [*source.files.files, *listed_files]
                    self._samples_by_source[_get_source_key(files)] = self._read_sample(
                        files, selected_files, sample_records
                    )
        self.sample_record_count = sum(
            file.size for sample in self._samples_by_source.values() for file in sample.files
        )
        self.baseline = self._compute_results(BASELINE)
        # Also run with the job's real output formats, which may reject its records.
        self._run_plan(physical_plan, BASELINE)

    def run_checks(self, check_value_order: bool) -> Iterator[CheckResult]:
        """Yield a result per variation. Stop at the first mismatch, which later ones may repeat."""
        for variation in VARIATIONS:
            if variation.varies_combiner and not self._has_combiner:
                continue
            if variation.reverses_values and not check_value_order:
                continue
            try:
                result = CheckResult(
                    variation, *diff_results(self.baseline, self._compute_results(variation))
                )
            except SampleRunError as error:
                result = CheckResult(variation, failure=error.failure)
            yield result
            if not result.matches_baseline:
                return

    def _read_sample(
        self, source: FileSource, files: Sequence[InputFile], record_count: int
    ) -> MemoryInputFormat:
        files = [file for file in files if file.size]
        selected_files = files[:: ceil(len(files) / MAX_SAMPLE_FILES) or 1]
        try:
            records_per_file = ceil(record_count / max(len(selected_files), 1))
            batches = {
                file.name: list(_read_head(source.format, file, records_per_file))
                for file in selected_files
            }
            if isinstance(source.format, ExternalInputFormat):
                split = ExternalSplit(0, 1, b"", 64 * KB, _raise_error, record_count)
                batches = {source.format.display_name: list(source.format.read_split(split))}
        except Exception as error:
            raise SampleRunError(
                error_classifier.describe_failure(error, RecordLocation())
            ) from None
        return MemoryInputFormat(batches, self._directory, source.format.keys_are_positions)

    def _compute_results(self, variation: Variation) -> Results:
        physical_plan = CollectJob(self._job).compile(self._payload.settings)
        variation.apply_to(physical_plan)
        runner = self._run_plan(physical_plan, variation)
        return read_results(runner.output, runner.counters, physical_plan.named_outputs)

    def _run_plan(self, physical_plan: PhysicalPlan, variation: Variation) -> LocalJobRunner:
        runner = LocalJobRunner(
            physical_plan,
            substitute_memory_inputs(
                physical_plan, lambda source: self._samples_by_source[_get_source_key(source)]
            ),
            Payload(conf=self._payload.conf),
            Path(tempfile.mkdtemp(dir=self._directory)),
            splitter=make_even_splitter(variation.splits),
            default_partition_count=variation.partitions,
        )
        try:
            runner.run_job()
        except (Exception, SystemExit) as error:
            raise SampleRunError(
                error_classifier.describe_failure(error, runner.error_location)
            ) from None
        return runner


def _get_source_key(source: FileSource) -> tuple[tuple[str, ...], str]:
    """Return a key for `source` that is stable across compilations, unlike its format object."""
    return source.patterns, f"{type(source.format)} {getattr(source.format, '__dict__', '')}"


def _raise_error(error: InputError) -> None:
    raise error


def _read_head(format: InputFormat, file: InputFile, record_count: int) -> Iterator[Batch]:
    with storage.open_input(file) as stream:
        split = FileSplit(
            file.name,
            file.size,
            0,
            file.size,
            stream,
            64 * KB,
            _raise_error,
            is_job_output=file.is_job_output,
            partition_types=file.partition_types,
        )
        for batch in format.read(split):
            yield MemoryBatch(batch, slice(0, record_count))
            if (record_count := record_count - len(batch)) <= 0:
                return
