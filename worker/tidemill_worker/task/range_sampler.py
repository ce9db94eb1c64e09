"""Samples keys and computes the range partitioner's boundaries, for a total order sort."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from tidemill_core.columnar import key_columns
from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.frame_ops import serialize_ipc
from tidemill_core.columnar.sort import sort_rows
from tidemill_core.jobs.physical_plan import Ordering, SampleSink, Stage
from tidemill_core.runtime.task_context import TaskContext
from tidemill_core.sizes import KB, MB
from tidemill_proto.job_pb2 import Assignment
from tidemill_worker.task.shuffle_writer import KeyValidatingSink
from tidemill_worker.task.sort_keys import build_sort_columns

MAX_SAMPLE_KEYS = 100_000
# A boundary is a key prefix. Keys with a longer common prefix share a partition.
MAX_BOUNDARY_BYTES = 256
QUANTILES_PER_PARTITION = 32
MAX_RESULT_BYTES = 128 * KB
# Shared by a stage's tasks. The coordinator sends all of their results to every map.
STAGE_RESULT_BYTES = 4 * MB


class RangeSampler(KeyValidatingSink):
    def __init__(self, task: TaskContext, ordering: Ordering) -> None:
        self._task = task
        self._ordering = ordering
        self._random = np.random.default_rng(0)
        self._sample = pl.Series("key", dtype=pl.Binary)
        self._sampling_rate = 1.0

    def put(self, batch: Batch) -> None:
        key_frame, _ = build_sort_columns(batch, self._ordering, self._task)
        sampled_keys = self._sample_rows(
            key_columns.get_grouping_keys(key_frame), self._sampling_rate
        )
        # Copy through Python, so that the samples do not keep the batch's buffers alive.
        key_prefixes = sampled_keys.bin.slice(0, MAX_BOUNDARY_BYTES).to_list()
        self._sample.append(pl.Series(key_prefixes, dtype=pl.Binary))
        while len(self._sample) > MAX_SAMPLE_KEYS:
            self._sample, self._sampling_rate = (
                self._sample_rows(self._sample, 0.5).rechunk(),
                self._sampling_rate / 2,
            )

    def _sample_rows(self, column: pl.Series, rate: float) -> pl.Series:
        return column.filter(self._random.random(len(column)) < rate)

    def serialize_quantiles(self) -> bytes:
        """Return evenly spaced keys as Arrow IPC, each weighted by the keys that it represents."""
        if self._sample.is_empty():
            return b""
        sorted_keys = self._sample.gather(sort_rows(self._sample)[0])
        key_bytes = sorted_keys.estimated_size() / len(sorted_keys) + 24
        assignment = self._task.assignment
        task_count = max(assignment.stage_tasks, 1)
        result_bytes = min(MAX_RESULT_BYTES, STAGE_RESULT_BYTES // task_count)
        max_count = max(int(result_bytes / key_bytes), 1)
        count = min(len(sorted_keys), QUANTILES_PER_PARTITION * assignment.partitions, max_count)
        # Each task has its own offset. Otherwise tasks with similar keys would all report the same
        # quantiles, which may be fewer than the partitions.
        offset = len(sorted_keys) * assignment.task // task_count
        quantiles = sorted_keys.gather(
            (np.arange(count) * len(sorted_keys) + offset) // count
        ).to_frame()
        weighted = quantiles.with_columns(weight=len(sorted_keys) / count / self._sampling_rate)
        return serialize_ipc(weighted, "uncompressed")


def find_range_boundaries(stage: Stage, assignment: Assignment) -> Sequence[bytes]:
    """Return the boundaries of the shuffle that `stage` writes. Empty unless it was sampled."""
    for producer, results in zip(stage.needed_results, assignment.results, strict=False):
        if isinstance(producer.sink, SampleSink) and producer.sink.shuffle is stage.sink:
            return compute_range_boundaries(results.results, assignment.partitions)
    return []


def compute_range_boundaries(results: Iterable[bytes], partition_count: int) -> Sequence[bytes]:
    return _merge_quantiles(tuple(results), partition_count)


# A task process runs many tasks of a stage, which all have the same `results`.
@lru_cache(maxsize=1)
def _merge_quantiles(results: tuple[bytes, ...], partition_count: int) -> Sequence[bytes]:
    samples = [pl.read_ipc_stream(result) for result in results if result]
    if not samples:
        return []
    sample = pl.concat(samples).sort("key", "weight")
    weights = sample.get_column("weight").to_numpy()
    targets = np.arange(1, partition_count) * weights.sum() / partition_count
    rows = np.searchsorted(np.cumsum(weights), targets, "right")
    return sample.get_column("key").gather(np.minimum(rows, sample.height - 1)).to_list()
