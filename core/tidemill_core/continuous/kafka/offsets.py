"""A stream's position in a topic, and the division of the offsets after it into tasks."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import msgspec

from tidemill_core.errors import UsageError

POSITION_VERSION = 1
# A task with fewer messages spends most of its time on connecting.
MIN_SPLIT_RECORDS = 10_000

type Offsets = Mapping[int, int]


class OffsetRange(NamedTuple):
    partition: int
    start: int
    # Exclusive.
    end: int

    def describe(self) -> str:
        return f"offsets {self.start} to {self.end - 1} of partition {self.partition}"


class TopicPosition(msgspec.Struct, frozen=True):
    """This is a stored format."""

    version: int
    topic_id: str
    # By partition: the first offset that has not been read.
    offsets: dict[int, int]

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        if (version := msgspec.json.decode(data)["version"]) != POSITION_VERSION:
            raise UsageError(
                f"The checkpoint's Kafka offsets have version {version}, and this Tidemill reads "
                f"version {POSITION_VERSION}. Upgrade Tidemill."
            )
        return msgspec.json.decode(data, type=cls)


class KafkaSplit(msgspec.Struct, frozen=True):
    topic_id: str
    ranges: list[OffsetRange]


def count_offsets(starts: Offsets, ends: Offsets) -> int:
    return sum(end - starts[partition] for partition, end in ends.items())


def limit_ends(starts: Offsets, ends: Offsets, max_count: int) -> dict[int, int]:
    """Return ends for at most `max_count` offsets, of which each partition has its proportion."""
    total = count_offsets(starts, ends)
    if total <= max_count:
        return dict(ends)
    limited_ends = {}
    cumulative_count = 0
    for partition, end in ends.items():
        # Rounding the cumulative counts makes the shares add up exactly.
        allocated_count = cumulative_count * max_count // total
        cumulative_count += end - starts[partition]
        share = cumulative_count * max_count // total - allocated_count
        limited_ends[partition] = starts[partition] + share
    return limited_ends


def divide_offsets(starts: Offsets, ends: Offsets, slot_count: int) -> Sequence[list[OffsetRange]]:
    """Return each task's ranges. Tasks get equal counts, and a partition's offsets in order."""
    total = count_offsets(starts, ends)
    task_count = max(min(slot_count, total // MIN_SPLIT_RECORDS), 1)
    task_size = -(-total // task_count)
    tasks: list[list[OffsetRange]] = []
    free_count = 0
    for partition, end in sorted(ends.items()):
        start = starts[partition]
        while start < end:
            if not free_count:
                tasks.append([])
                free_count = task_size
            count = min(end - start, free_count)
            tasks[-1].append(OffsetRange(partition, start, start + count))
            start += count
            free_count -= count
    return tasks
