"""Operator descriptors of a Streaming job. Polars is imported only when a task opens one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tidemill_core.errors import UsageError
from tidemill_core.hadoop_streaming.key_fields import KeyFields, LineLayout
from tidemill_core.hadoop_streaming.task_variables import Assignments
from tidemill_core.runtime.interfaces import Combiner, GroupSink, Operator, Partitioner, Sink

if TYPE_CHECKING:
    import polars as pl

    from tidemill_core.columnar.batches import Batch
    from tidemill_core.columnar.sort import Indices
    from tidemill_core.runtime.task_context import TaskContext

# As in Hadoop, a quote also ends the preceding argument, and an unclosed quote extends to the end.
_ARGUMENT = re.compile(r"""'([^']*)'?|"([^"]*)"?|([^ '"]+)""")


def split_command(text: str, role: str) -> tuple[str, ...]:
    argv = tuple(filter(None, map("".join, _ARGUMENT.findall(text))))
    if not argv:
        raise UsageError(f"-{role} is empty. Pass a command, or omit the option.")
    return argv


@dataclass(frozen=True)
class CommandConfig:
    """Configuration shared by all commands of a job."""

    properties: Mapping[str, str]
    # Already set in the task's environment. Properties must not override them.
    cmdenv_names: frozenset[str]
    client_directory: str
    comparator: KeyFields
    reporter_prefix: bytes
    checks_exit_status: bool
    max_variable_length: int | None

    def _get_fingerprint_state(self) -> object:
        """Omit the job's paths, since a shell glob or `-output -` changes them in every run."""
        suffixes = ("fileinputformat.inputdir", "fileoutputformat.outputdir")
        properties = [item for item in self.properties.items() if not item[0].endswith(suffixes)]
        return vars(self) | {"properties": properties}


@dataclass(frozen=True)
class Command(Operator):
    role: str
    text: str
    argv: tuple[str, ...]
    # Client files that the command appears to reference, for hints in error messages.
    client_files: tuple[str, ...]
    config: CommandConfig
    # From `mapreduce.map.env` and related properties.
    task_variables: Assignments
    # Separates key and value on stdin. If None, a line has only the key or only the value.
    input_separator: bytes | None
    output: LineLayout
    sends_key: bool = True
    runs_without_input: bool = False
    # For a combiner: the layout of the mapper's output.
    map_output: LineLayout = field(default_factory=LineLayout)

    def __str__(self) -> str:
        return f"{self.role} `{self.text}`"

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.hadoop_streaming.command_exec import CommandMapper

        return CommandMapper(self, task, sink)

    def open_reducer(self, task: TaskContext, sink: Sink) -> GroupSink:
        from tidemill_core.hadoop_streaming.command_exec import CommandReducer

        return CommandReducer(self, task, sink)

    def open_combiner(self, task: TaskContext) -> Combiner:
        from tidemill_core.hadoop_streaming.command_exec import CommandCombiner

        return CommandCombiner(self, task)


@dataclass(frozen=True)
class ShuffleSort(Operator):
    """As a mapper, adds the sort keys for `comparator`. As a reducer, is the identity."""

    is_adapter = True

    comparator: KeyFields

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.hadoop_streaming.command_exec import SortKeyExec

        return SortKeyExec(self.comparator, sink)

    def open_reducer(self, task: TaskContext, sink: Sink) -> GroupSink:
        from tidemill_core.hadoop_streaming.command_exec import GroupFlattener

        return GroupFlattener(sink.put, task)


@dataclass(frozen=True)
class AggregateOperator(Operator):
    """`-reducer aggregate`."""

    def open_reducer(self, task: TaskContext, sink: Sink) -> GroupSink:
        from tidemill_core.hadoop_streaming.aggregate import AggregateReducer

        return AggregateReducer(sink)

    def open_combiner(self, task: TaskContext) -> Combiner:
        from tidemill_core.hadoop_streaming.aggregate import AggregateCombiner

        return AggregateCombiner()


class NullOutput(Operator, Sink):
    """NullOutputFormat: discards all records, so that a lazy output creates no files."""

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        return self

    def put(self, batch: Batch) -> None:
        pass


@dataclass(frozen=True)
class HadoopPartitioner(Partitioner):
    # The fields of KeyFieldBasedPartitioner, or None for HashPartitioner.
    fields: KeyFields | None = None
    keys_are_offsets: bool = False

    def assign_partitions(self, key_frame: pl.DataFrame, count: int, /) -> Indices:
        import numpy as np

        from tidemill_core.hadoop_streaming import comparators

        if count == 1:
            return np.zeros(key_frame.height, np.int64)
        hashes = []
        for column in comparators.split_column(comparators.get_key_bytes(key_frame)):
            if self.fields is not None:
                hashes.append(comparators.hash_key_fields(column, self.fields))
            elif self.keys_are_offsets:
                hashes.append(comparators.hash_offsets(column))
            else:
                hashes.append(comparators.hash_texts(column))
        return (np.concatenate(hashes) & 0x7FFFFFFF).astype(np.int64) % count
