"""Operator descriptors of an mrjob job. Polars is imported only when a task opens one.

Between two operators, records are pairs, or lines: pairs whose value is a line as bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

from tidemill_core.formats.base import FileSplit, InputFormat
from tidemill_core.formats.compression import CODEC_SUFFIXES
from tidemill_core.formats.text.format import Text
from tidemill_core.mrjob_adapter.api.job import Reader, Writer
from tidemill_core.mrjob_adapter.api.protocol import RawValueProtocol
from tidemill_core.mrjob_adapter.phase import Phase
from tidemill_core.runtime.interfaces import GroupSink, Operator, Sink, UdfStep

if TYPE_CHECKING:
    from tidemill_core.columnar.batches import Batch
    from tidemill_core.runtime.task_context import TaskContext


def uses_protocol(method: Callable[..., Any] | None, protocol_class: type) -> bool:
    """Whether `method` is `read` or `write` of exactly `protocol_class`."""
    return type(getattr(method, "__self__", None)) is protocol_class


class LineInput(InputFormat):
    splittable = True
    unsplittable_suffixes = CODEC_SUFFIXES

    def read(self, split: FileSplit) -> Iterator[Batch]:
        from tidemill_core.mrjob_adapter.lines_exec import read_lines

        return read_lines(split)


class PathInput(InputFormat):
    """Reads the arguments of `mapper_raw`: a local path and a name for each file."""

    def read(self, split: FileSplit) -> Iterator[Batch]:
        from tidemill_core.mrjob_adapter.lines_exec import read_path

        return read_path(split)


class LineOutput(Text):
    def open_writer(self, stream: BinaryIO, task: TaskContext) -> Sink:
        from tidemill_core.mrjob_adapter.lines_exec import LineWriter

        return LineWriter(stream, self.compression)


@dataclass(frozen=True)
class _MethodOperator(Operator):
    phase: Phase

    def __str__(self) -> str:
        return str(self.phase)

    def get_udf_steps(self) -> Sequence[UdfStep]:
        return [("flat_map", self.phase.get_function(self.phase.step))]


@dataclass(frozen=True)
class MapRecords(_MethodOperator):
    """Runs a mapper on pairs, or on the lines that `read` parses."""

    read: Reader | None = None

    @property
    def reads_text(self) -> bool:
        return uses_protocol(self.read, RawValueProtocol)

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.mrjob_adapter.methods_exec import MethodMapper

        return MethodMapper(self, task, sink)


@dataclass(frozen=True)
class ReduceJson(_MethodOperator):
    """Runs a combiner or reducer on the grouped output of `EncodeJson`."""

    has_text_values: bool

    def open_reducer(self, task: TaskContext, sink: Sink) -> GroupSink:
        from tidemill_core.mrjob_adapter.methods_exec import JsonReducer

        return JsonReducer(self, task, sink)


@dataclass(frozen=True)
class ReduceLines(Operator):
    """Runs a combiner or reducer on each run of sorted lines in which `read` finds equal keys."""

    phase: Phase
    read: Reader

    def __str__(self) -> str:
        return str(self.phase)

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.mrjob_adapter.methods_exec import LineReducer

        return LineReducer(self, task, sink)


@dataclass(frozen=True)
class RunCommand(Operator):
    """Pipes lines through a command."""

    phase: Phase
    argv: tuple[str, ...]
    text: str
    is_filter: bool

    def __str__(self) -> str:
        return f"{self.phase.role}_{'pre_filter' if self.is_filter else 'cmd'} `{self.text}`"

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.mrjob_adapter.command_exec import CommandSink

        return CommandSink(self, task, sink)


@dataclass(frozen=True)
class GroupLocally(Operator):
    """Sorts and groups pairs within the map task, for `reducer`.

    The shuffle's combiner does not fit: mrjob's sees each pair exactly once, may change keys, may
    emit from its hooks, and needs no reducer.
    """

    reducer: Operator
    sort_values: bool

    def __str__(self) -> str:
        return str(self.reducer)

    def get_udf_steps(self) -> Sequence[UdfStep]:
        return self.reducer.get_udf_steps()

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.mrjob_adapter.grouping_exec import LocalGrouper

        return LocalGrouper(self.reducer.open_reducer(task, sink), self.sort_values, task)


class _Conversion(Operator):
    is_adapter = True

    def convert_batch(self, batch: Batch) -> Batch:
        raise NotImplementedError

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.mrjob_adapter.lines_exec import ConvertingSink

        return ConvertingSink(self.convert_batch, sink)


class ToJsonTypes(_Conversion):
    """Changes pairs as a round trip through JSON would."""

    def convert_batch(self, batch: Batch) -> Batch:
        from tidemill_core.mrjob_adapter.json_exec import convert_pairs

        return convert_pairs(batch)


@dataclass(frozen=True)
class EncodeJson(_Conversion):
    """Replaces keys by their JSON text, which defines their equality and order in mrjob."""

    encodes_values: bool

    def convert_batch(self, batch: Batch) -> Batch:
        from tidemill_core.mrjob_adapter.json_exec import encode_pairs

        return encode_pairs(batch, self.encodes_values)


@dataclass(frozen=True)
class WriteLines(_Conversion):
    write: Writer

    def convert_batch(self, batch: Batch) -> Batch:
        from tidemill_core.mrjob_adapter.lines_exec import format_lines

        return format_lines(batch, self.write)


class KeyLines(_Conversion):
    """Gives each line its text before the first tab as the key."""

    def convert_batch(self, batch: Batch) -> Batch:
        from tidemill_core.mrjob_adapter.lines_exec import add_line_keys

        return add_line_keys(batch)
