"""What a map task reports to the coordinator: its digest, and its sample of keys."""

import io
import random

import numpy as np
import pytest

import tidemill as tm
from tidemill_coordinator.limits import MAX_STAGE_RESULT_BYTES
from tidemill_core.columnar.batches import ObjectBatch
from tidemill_core.jobs.physical_plan import Ordering, Shuffle
from tidemill_core.runtime.collector import OutputCollector
from tidemill_core.runtime.task_context import TaskContext
from tidemill_proto.job_pb2 import Assignment
from tidemill_worker.task import range_sampler
from tidemill_worker.task.memory_budget import MemoryBudget
from tidemill_worker.task.partitioners import create_partitioner
from tidemill_worker.task.shuffle_writer import SortShuffleWriter
from tidemill_worker.task.spill_writer import SpillWriter


def compute_digest(pairs, memory_bytes=2**28, combiner=None, partitioner=None):
    budget = MemoryBudget(memory_bytes)
    task = TaskContext(batch_bytes=budget.batch_bytes)
    partitioner = create_partitioner(Shuffle(partitioner=partitioner), [], task)
    writer = SpillWriter(io.BytesIO(), partitioner, 3, budget.block_bytes)
    combiner = combiner and combiner.open_combiner(task)
    sorter = SortShuffleWriter(
        task, Ordering(), combiner, writer, budget.get_sort_buffer_bytes(False)
    )
    collector = OutputCollector(task, sorter)
    for pair in pairs:
        collector.write(*pair)
    collector.close()
    sorter.close()
    return writer.digest.digest(), sorter.early_spill_count


@pytest.mark.parametrize(
    ("make_value", "combiner"),
    [
        (lambda index: 1, tm.Sum()),
        (lambda index: 1 if index < 2000 else index, tm.Sum()),
        (lambda index: (index, "text") if index < 3000 else [None, 0.5, "a"][index % 3], None),
    ],
)
def test_digest_is_independent_of_memory(make_value, combiner):
    pairs = [(f"key {index % 3000}", make_value(index)) for index in range(5000)]
    digest, spill_count = compute_digest(pairs, 2**18, combiner)
    assert spill_count > 0
    assert compute_digest(pairs, 2**28, combiner) == (digest, 0)


def test_digest_depends_on_keys_values_and_partitions():
    outputs = [
        [("a", 1), ("b", 2)],
        [("a", 2), ("b", 1)],
        [("a", 1), ("c", 2)],
        [("a", 1), ("b", 2), ("b", 2)],
        [("a", 1), ("b", 2), ("b", None)],
        [("a", 1), ("b", 2.0)],
        [("a", (1, 2)), ("a", (3, 4))],
        [("a", (1, 4)), ("a", (3, 2))],
    ]
    digests = [compute_digest(pairs) for pairs in outputs]
    digests += [compute_digest(outputs[0], partitioner=lambda k, n, p=p: p) for p in range(3)]
    assert len(set(digests)) == len(digests)


def test_samples_of_many_tasks_fit_limit_and_balance_partitions():
    task_count = 300
    generator = random.Random(0)
    keys = [f"user-{generator.getrandbits(40):013}" for _ in range(4000)]
    results = []
    for task_index in range(task_count):
        assignment = Assignment(task=task_index, stage_tasks=task_count, partitions=1000)
        sampler = range_sampler.RangeSampler(TaskContext(assignment=assignment), Ordering())
        sampler.put(ObjectBatch(keys, [None] * len(keys)))
        results.append(sampler.serialize_quantiles())
    assert sum(map(len, results)) < MAX_STAGE_RESULT_BYTES
    boundaries = [
        boundary.decode() for boundary in range_sampler.compute_range_boundaries(results, 1000)
    ]
    assert np.bincount(np.searchsorted(boundaries, keys, "right")).max() <= 6
