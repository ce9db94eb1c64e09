"""Rewrites a memoized map output file for another partition count, or other range boundaries."""

from collections.abc import Callable
from pathlib import Path

from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_proto.task_pb2 import Run
from tidemill_worker.shuffle.index import read_data_size
from tidemill_worker.task.merge_input import remove_partition_prefix
from tidemill_worker.task.merger import read_runs
from tidemill_worker.task.spill_writer import SpillWriter


def repartition_map_output(
    source: Path,
    spill_writer: SpillWriter,
    *,
    is_merge_input: bool,
    buffer_bytes: int,
    on_read: Callable[[int], None],
) -> None:
    """Write the groups of the map output file `source` to `spill_writer`.

    The file has each key's values in input order, and the sort is stable, so that order is kept.
    """
    with source.open("rb") as file:
        all_runs = Run(path=str(source), length=read_data_size(file))
    blocks: list[GroupedBatch] = []
    buffered_bytes = 0

    def spill_blocks() -> None:
        groups = GroupedBatch.concat(blocks)
        blocks.clear()
        spill_writer.write_spill(groups.sort_by_key())

    for block in read_runs([all_runs], on_read):
        blocks.append(remove_partition_prefix(block)[0] if is_merge_input else block)
        buffered_bytes += block.coarse_estimated_bytes
        if buffered_bytes > buffer_bytes:
            spill_blocks()
            buffered_bytes = 0
    if blocks:
        spill_blocks()
