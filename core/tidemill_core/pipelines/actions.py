"""The jobs behind the actions `count` and `head`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.external import ExternalInputFormat
from tidemill_core.formats.parquet.format import Parquet
from tidemill_core.jobs.compiler import list_cache_jobs
from tidemill_core.jobs.physical_plan import FileSource, PhysicalPlan, StageInput
from tidemill_core.jobs.results import CollectJob
from tidemill_core.operators.internal import DropKeys
from tidemill_core.pipelines.fusion import FusedCalls
from tidemill_core.runtime.interfaces import Operator, Sink
from tidemill_proto.job_pb2 import Settings

if TYPE_CHECKING:
    from tidemill_core.columnar.batches import Batch
    from tidemill_core.runtime.task_context import TaskContext


class CountRecords(Operator):
    """Emits the number of the task's records, under the key None."""

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.pipelines.selection_exec import CountRecordsExec

        return CountRecordsExec(sink)

    def __str__(self) -> str:
        return "count"


class ParquetRowCounts(Parquet):
    """Reads only the footer of each file, and yields a batch that has nothing but a length."""

    def read(self, split: FileSplit) -> Iterator[Batch]:
        from tidemill_core.pipelines.selection_exec import count_parquet_rows

        return count_parquet_rows(split)


class CountJob(CollectJob):
    """Collects the output of a pipeline that ends with `CountRecords`."""

    def compile(self, settings: Settings) -> PhysicalPlan:
        plan = super().compile(settings)
        plan.stages[-1].inputs = tuple(map(_skip_decoding, plan.stages[-1].inputs))
        return plan


def _skip_decoding(stage_input: StageInput) -> StageInput:
    source = stage_input.source
    # Any option of the format may reject or omit rows.
    if (
        isinstance(source, FileSource)
        and type(source.format) is Parquet
        and source.format == Parquet()
        and isinstance(stage_input.mappers[0], CountRecords)
    ):
        return replace(stage_input, source=replace(source, format=ParquetRowCounts()))
    return stage_input


@dataclass(frozen=True)
class StopAfter(Operator):
    """Emits the task's first `count` pairs, and then stops its input."""

    count: int

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.pipelines.selection_exec import StopAfterExec

        return StopAfterExec(task, sink, self.count)

    def __str__(self) -> str:
        return f"head {self.count}"


@dataclass(frozen=True)
class HeadJob:
    """Collects the first `count` pairs of each task of `job`.

    If `job` reads only files and has no shuffle, only the first `max_input_bytes` are read.
    """

    job: object
    count: int
    max_input_bytes: int
    # If so, a `map` may emit fewer pairs than it receives.
    may_skip_records: bool

    def compile(self, settings: Settings) -> PhysicalPlan:
        plan = CollectJob(self.job).compile(settings)
        plan.stages[-1].inputs = tuple(map(self._insert_limit, plan.stages[-1].inputs))
        formats = (getattr(each.source, "format", None) for each in plan.stages[-1].inputs)
        if not (plan.list_shuffles() or any(isinstance(f, ExternalInputFormat) for f in formats)):
            plan.max_input_bytes = self.max_input_bytes
        return plan

    def list_cache_jobs(self) -> Sequence[object]:
        return list_cache_jobs(self.job)

    def reads_prefix(self) -> bool:
        return bool(self.compile(Settings(output="pairs")).max_input_bytes)

    def _insert_limit(self, stage_input: StageInput) -> StageInput:
        mappers = list(stage_input.mappers)
        index = len(mappers)
        while index and not self.may_skip_records and _is_one_to_one(mappers[index - 1]):
            index -= 1
        mappers.insert(index, StopAfter(self.count))
        return replace(stage_input, mappers=tuple(mappers))


def _is_one_to_one(mapper: Operator) -> bool:
    if isinstance(mapper, FusedCalls):
        return all(call.is_one_to_one for call in mapper.calls)
    return type(mapper) is DropKeys
