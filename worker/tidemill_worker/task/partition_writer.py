"""Writes the shuffled chunks of `RowPartitioner` to part files, one file at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby, repeat
from operator import itemgetter

from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.formats.rows.partitioner import unpack_chunk
from tidemill_core.formats.table_checks import merge_partition_types
from tidemill_core.jobs.physical_plan import OutputSink
from tidemill_core.runtime.task_context import TaskContext
from tidemill_proto.job_pb2 import Output, StagedFile
from tidemill_worker.task.output_writer import OutputWriter, get_part_format


def write_partitions(
    groups: Iterable[GroupedBatch],
    sink: OutputSink,
    output: Output,
    task: TaskContext,
    input_columns: Sequence[bytes],
) -> list[StagedFile]:
    format = get_part_format(sink.format, output)
    stack = ExitStack()
    outputs = OutputWriter(output, task, stack, "", input_columns)
    for name, pairs in groupby(_iter_pairs(groups), itemgetter(0)):
        types: list[dict[str, str]] = []
        with stack:
            writer = outputs.open_file(name, format, is_copy=sink.is_copy)
            for _, data in pairs:
                batch, partition_types = unpack_chunk(data)
                types.append(partition_types)
                writer.put(batch)
        outputs.files[-1].partition_types.update(merge_partition_types(types))
        task.report_progress()
    return outputs.files


def _iter_pairs(groups: Iterable[GroupedBatch]) -> Iterator[tuple[str, bytes]]:
    for batch in groups:
        for name, values in zip(batch.decode_keys(), batch.iter_value_lists(), strict=True):
            yield from zip(repeat(name), values, strict=False)
