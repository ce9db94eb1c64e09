"""A repartitioned map output file has the groups of one that was written in that layout."""

import pytest

from tidemill_core.columnar.batches import ObjectBatch
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.sizes import KB
from tidemill_proto.job_pb2 import Success
from tidemill_proto.task_pb2 import Run
from tidemill_worker.shuffle.index import find_runs
from tidemill_worker.task.merger import read_runs
from tidemill_worker.task.partitioners import HashPartitioner
from tidemill_worker.task.repartitioner import repartition_map_output
from tidemill_worker.task.spill_writer import SpillWriter


def write_spills(writer):
    for start in range(0, 3000, 1000):
        values = list(range(start, start + 1000))
        batch = ObjectBatch([f"k{value % 50}" for value in values], values)
        groups = GroupedBatch.from_pairs(batch.get_key_columns(), batch.get_value_columns())
        writer.write_spill(groups.sort_by_key())


def write_map_output(path, partition_count, write, is_merge_input=False):
    with path.open("wb") as file:
        writer = SpillWriter(
            file, HashPartitioner(), partition_count, KB, is_merge_input=is_merge_input
        )
        write(writer)
        writer.run_writer.finish_file(Success())
    return path


def read_partition(path, partition):
    with path.open("rb") as file:
        runs = [Run(path=str(path), **run._asdict()) for run in find_runs(file, partition)]
    groups = GroupedBatch.concat(list(read_runs(runs, lambda _: None))).sort_by_key()
    pairs = groups.to_pairs()
    return list(zip(pairs.keys(), pairs.values(), strict=True))


@pytest.mark.parametrize("is_merge_input", [False, True])
@pytest.mark.parametrize("buffer_bytes", [2 * KB, 1000 * KB])
def test_repartitioning_keeps_value_order(tmp_path, is_merge_input, buffer_bytes):
    source = write_map_output(tmp_path / "source", 12, write_spills, is_merge_input)

    def repartition(writer):
        repartition_map_output(
            source,
            writer,
            is_merge_input=is_merge_input,
            buffer_bytes=buffer_bytes,
            on_read=lambda _: None,
        )

    actual = write_map_output(tmp_path / "actual", 3, repartition)
    expected = write_map_output(tmp_path / "expected", 3, write_spills)
    for partition in range(3):
        assert read_partition(actual, partition) == read_partition(expected, partition)
