"""Warm-up work for the fork server and pre-forked processes, to cut first-attempt latency."""

import importlib
import tempfile

from tidemill_core.columnar.batches import ObjectBatch
from tidemill_core.columnar.block_io import BlockWriter, read_block
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.operators.udf_exec import make_call_loop
from tidemill_core.runtime.collector import CombinerOutputCollector, OutputCollector
from tidemill_core.runtime.task_context import TaskContext
from tidemill_worker.task.sinks import NullSink

# Modules that most jobs import lazily.
_COMMON_MODULES = (
    "tidemill_core.jobs.job",
    "tidemill_core.operators.aggregates",
    "tidemill_core.operators.aggregates_exec",
    "tidemill_core.operators.vectorized_exec",
    "tidemill_core.formats.text.reader",
    "tidemill_core.formats.text.writer",
)
_LARGE_JOB_MODULES = (
    "tidemill_core.vectorizer.executor",
    "tidemill_core.formats.csv.reader",
    "tidemill_core.formats.csv.writer",
    "tidemill_core.formats.json_lines.reader",
    "tidemill_core.formats.json_lines.writer",
    "tidemill_core.formats.parquet.reader",
    "tidemill_core.formats.parquet.writer",
    "tidemill_core.formats.sequence_file.reader",
    "tidemill_core.formats.sequence_file.writer",
    "tidemill_core.operators.batch_udf_exec",
    "tidemill_core.pipelines.join_exec",
    "tidemill_core.storage.store_proxy_client",
    # `np.unique` imports it.
    "numpy.ma",
)


def preload_modules() -> None:
    """Import common modules. This starts no threads, so it is safe before a fork."""
    for name in _COMMON_MODULES:
        importlib.import_module(name)
    # Compile and cache the record loop that every Python UDF starts with.
    make_call_loop(print, OutputCollector(TaskContext(), NullSink()))


def preload_large_job_modules() -> None:
    """Import what only larger jobs or a remote cluster need. This too is safe before a fork."""
    for name in _LARGE_JOB_MODULES:
        importlib.import_module(name)
    make_call_loop(print, CombinerOutputCollector(TaskContext(), NullSink()))


def warm_up_polars() -> None:
    """Run a small sort and spill. This starts Polars' threads, so call it after the last fork."""
    batch = ObjectBatch(["b", "a", "b"], [1, 2, 3])
    groups = GroupedBatch.from_pairs(
        batch.get_key_columns(), batch.get_value_columns()
    ).sort_by_key()
    with tempfile.TemporaryFile(buffering=0) as file:
        for chunk in groups.split_by_size(groups.estimated_bytes):
            BlockWriter(file).write(chunk)
        read_block(file.fileno(), 0, file.tell())[0].to_pairs().to_frame()
