"""Divides a partition among tasks: the input of a merge stage, and a skewed partition of a join.

A slice has whole keys of whole map outputs. Two attempts of a map with the same digest may order
their pairs differently, so a slice of anything smaller could get other pairs after a rerun.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import ceil

from tidemill_coordinator.scheduler import config
from tidemill_coordinator.scheduler.job_state import StageState
from tidemill_proto.job_pb2 import IndexRange, KeyRange, PartitionSlice, SplittableJoin
from tidemill_proto.journal_pb2 import SliceRecord


def plan_slices(stage: StageState, slot_count: int) -> Iterator[SliceRecord]:
    """Yield the slices of `stage`, whose inputs are complete, in the order of its output."""
    for input_index, stage_input in enumerate(stage.plan.inputs):
        shuffle = stage.get_input_shuffle(input_index)
        if shuffle is None or len(shuffle.writers) != 1:
            continue
        if stage.plan.is_merge:
            yield from _slice_merge_input(shuffle.writers[0], input_index, slot_count)
        elif stage_input.HasField("splittable_join") and shuffle.partition_count > 1:
            slicer = _JoinSlicer(shuffle.writers[0], stage_input.splittable_join, input_index)
            yield from slicer.slice_partitions()


def _slice_merge_input(
    writer: StageState, input_index: int, slot_count: int
) -> Iterator[SliceRecord]:
    """Yield the slices for the maps of one input, so that the sides of a join stay separate."""
    sizes = {
        task.index: task.result.shuffle_bytes
        for task in writer.tasks
        if task.input_index == input_index and task.result
    }
    total_bytes = writer.metrics.shuffle_bytes or 1
    wave_count = ceil(total_bytes / (max(slot_count, 1) * config.MAX_MERGE_TASK_BYTES))
    slice_count = round(wave_count * slot_count * sum(sizes.values()) / total_bytes)
    maps = range(min(sizes, default=0), max(sizes, default=-1) + 1)
    for index_range in _divide_maps(maps, sizes, slice_count):
        yield SliceRecord(
            input=input_index,
            slice=PartitionSlice(map_ranges=[index_range]),
            input_bytes=_sum_weights(sizes, index_range),
        )


def _divide_maps(maps: range, weights: Mapping[int, int], count: int) -> list[IndexRange]:
    """Return up to `count` ranges of similar weight that cover `maps`. Each has a map in `weights`.

    The keys of `weights` must be ascending.
    """
    total_weight = sum(weights.values()) or 1
    start_by_range: dict[int, int] = {}
    preceding_weight = 0
    for map_index, weight in weights.items():
        # A map belongs to the range that contains its midpoint.
        range_index = (2 * preceding_weight + weight) * count // (2 * total_weight)
        start_by_range.setdefault(min(range_index, count - 1), map_index)
        preceding_weight += weight
    bounds = [maps.start, *list(start_by_range.values())[1:], maps.stop]
    return [IndexRange(start=start, end=end) for start, end in pairwise(bounds)]


def _sum_weights(weights: Mapping[int, int], maps: IndexRange) -> int:
    return sum(weights.get(map_index, 0) for map_index in range(maps.start, maps.end))


class _JoinSlicer:
    """Slices a partition into the keys before a frequent key, that key, and the keys after it.

    The frequent key is divided further: each slice has a range of the maps of its larger side, and
    all maps of the other side. Every range has the key, so an outer join adds no unmatched row.
    """

    def __init__(self, writer: StageState, join: SplittableJoin, input_index: int) -> None:
        self._input_index = input_index
        self._partition_bytes = writer.record.partition_bytes
        right_count = sum(task.input_index < join.right_input_count for task in writer.tasks)
        self._right_maps = range(right_count)
        self._left_maps = range(right_count, len(writer.tasks))
        self._can_split_right = join.can_split_right
        # By partition and sort key: the record count of each map that reported the key.
        self._records: dict[tuple[int, bytes], dict[int, int]] = defaultdict(dict)
        total_records = 0
        for task in writer.tasks:
            assert task.result is not None
            success = task.result.success
            total_records += success.shuffle_records
            for key in success.frequent_keys:
                self._records[key.partition, key.sort_key][task.index] = key.records
        assert writer.output_shuffle is not None
        mean_records = total_records / writer.output_shuffle.partition_count
        self._slice_records = max(mean_records / 2, config.MIN_JOIN_SLICE_RECORDS)
        self._record_bytes = writer.metrics.shuffle_bytes / max(total_records, 1)

    def slice_partitions(self) -> Iterator[SliceRecord]:
        key_slices_by_partition: dict[int, list[list[SliceRecord]]] = defaultdict(list)
        for (partition, sort_key), records_by_map in sorted(self._records.items()):
            if len(key_slices := self._slice_key(partition, sort_key, records_by_map)) > 1:
                key_slices_by_partition[partition].append(key_slices)
        sizes = Counter(dict(enumerate(self._partition_bytes)))
        for partition, key_slices_list in key_slices_by_partition.items():
            key_bytes = sum(each.input_bytes for slices in key_slices_list for each in slices)
            gap_bytes = max(sizes[partition] - key_bytes, 0) // (len(key_slices_list) + 1)
            start = b""
            for key_slices in key_slices_list:
                key_range = key_slices[0].slice.key_range
                gap = KeyRange(start=start, end=key_range.start)
                yield self._make_gap_slice(partition, gap, gap_bytes)
                yield from key_slices
                start = key_range.end
            yield self._make_gap_slice(partition, KeyRange(start=start), gap_bytes)

    def _slice_key(
        self, partition: int, sort_key: bytes, records_by_map: Mapping[int, int]
    ) -> list[SliceRecord]:
        left, right = (
            {index: records for index, records in records_by_map.items() if index in maps}
            for maps in (self._left_maps, self._right_maps)
        )
        splits_right = self._can_split_right and sum(right.values()) > sum(left.values())
        weights, maps = (right, self._right_maps) if splits_right else (left, self._left_maps)
        slice_count = round(sum(weights.values()) / self._slice_records)
        repeated_side = PartitionSlice.LEFT if splits_right else PartitionSlice.RIGHT
        slices: list[SliceRecord] = []
        if slice_count < 2:
            return slices
        for position, index_range in enumerate(_divide_maps(maps, weights, slice_count)):
            map_ranges: Sequence[IndexRange] = (
                [index_range, _to_index_range(self._left_maps)]
                if splits_right
                else [_to_index_range(self._right_maps), index_range]
            )
            partition_slice = PartitionSlice(
                map_ranges=map_ranges,
                key_range=KeyRange(start=sort_key, end=sort_key + b"\0"),
                repeated_side=repeated_side if position else PartitionSlice.NONE,
            )
            input_bytes = round(_sum_weights(weights, index_range) * self._record_bytes)
            slices.append(self._make_record(partition, partition_slice, input_bytes))
        return slices

    def _make_gap_slice(self, partition: int, key_range: KeyRange, input_bytes: int) -> SliceRecord:
        all_maps = IndexRange(end=self._left_maps.stop)
        partition_slice = PartitionSlice(map_ranges=[all_maps], key_range=key_range)
        return self._make_record(partition, partition_slice, input_bytes)

    def _make_record(
        self, partition: int, partition_slice: PartitionSlice, input_bytes: int
    ) -> SliceRecord:
        return SliceRecord(
            input=self._input_index,
            partition=partition,
            slice=partition_slice,
            input_bytes=input_bytes,
        )


def _to_index_range(indexes: range) -> IndexRange:
    return IndexRange(start=indexes.start, end=indexes.stop)
