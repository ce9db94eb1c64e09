"""The tasks that read the input's schema, and that give all parts of an output one schema."""

import io
from contextlib import ExitStack
from math import ceil

from tidemill_core import counters, storage
from tidemill_core.formats import Parquet
from tidemill_core.formats.base import SchemaWriter
from tidemill_core.formats.part_schemas import decode_schema, encode_schema, get_output_name
from tidemill_core.jobs.physical_plan import FileSource, OutputSink, PhysicalPlan
from tidemill_core.runtime.task_context import TaskContext
from tidemill_core.storage.staged_parts import locate_staged_part
from tidemill_proto.job_pb2 import Output, StagedFile
from tidemill_worker.task.output_writer import OutputWriter, get_part_format
from tidemill_worker.task.sinks import register_close

# Writers wait for the pre-scan, so it reads the footers of only a few files.
MAX_PRESCAN_FILES = 8


def prescan_columns(source: FileSource, task: TaskContext) -> bytes:
    """Return the distinct columns of the task's Parquet files, as `encode_schema` encodes them."""
    from tidemill_core.formats.parquet.reader import read_columns

    columns: list[bytes] = []
    # `tidemill.testing` replaces the format with records in memory.
    if isinstance(source.format, Parquet):
        files = list({part.file.url: part.file for part in task.assignment.ranges}.values())
        for file in files[:: ceil(len(files) / MAX_PRESCAN_FILES) or 1]:
            with storage.open_input(file) as stream:
                columns += read_columns(stream, file.name, file.partition_types, source.format)
            task.report_progress()
    return encode_schema(dict.fromkeys(columns))


def rewrite_parts(plan: PhysicalPlan, output: Output, task: TaskContext) -> list[StagedFile]:
    """Stage a new file for each assigned part that does not have the unified schema."""
    rewrite, job_id = task.assignment.rewrite, task.assignment.job_id
    if output_name := get_output_name(rewrite.parts[0]):
        format = plan.named_outputs[output_name]
    else:
        format = next(s.sink.format for s in plan.stages if isinstance(s.sink, OutputSink))
        format = get_part_format(format, output)

    probe = format.open_writer(io.BytesIO(), task)
    assert isinstance(probe, SchemaWriter)
    probe.abort()
    columns = probe.unify_columns(decode_schema(rewrite.columns))

    outputs = OutputWriter(output, task, ExitStack(), part="")
    for part in rewrite.parts:
        if (part_columns := decode_schema(part.schema)) == columns:
            continue
        with (
            storage.open_input(locate_staged_part(output, job_id, part)) as source,
            outputs.create_file(part.final_name) as stream,
            ExitStack() as stack,
        ):
            writer = register_close(stack, format.open_writer(stream, task))
            assert isinstance(writer, SchemaWriter)
            writer.copy_part(source, part_columns, columns)
        outputs.files[-1].partition_types.update(part.partition_types)
        task.counters[counters.BYTES_WRITTEN] -= part.size
    return outputs.files
