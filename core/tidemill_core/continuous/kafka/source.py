"""Plans the batches of a topic in the driver, and detects messages that were lost unread."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import xxhash

from tidemill_core.continuous.kafka.client import KafkaClient, TopicDescription
from tidemill_core.continuous.kafka.format import Kafka
from tidemill_core.continuous.kafka.offsets import (
    POSITION_VERSION,
    KafkaSplit,
    OffsetRange,
    Offsets,
    TopicPosition,
    count_offsets,
    divide_offsets,
    limit_ends,
)
from tidemill_core.continuous.source import SourceBatch, StreamSource
from tidemill_core.errors import InputError

# The least time between two queries of a topic that has no new messages.
IDLE_POLL_SECONDS = 0.1
# confluent-kafka 2.15 leaks about 130 bytes with each description. Tasks check the id in any case.
DESCRIPTION_REFRESH_SECONDS = 5
_MAX_LISTED_LOSSES = 10
_MAX_CLOCK_SKEW_MS = 24 * 3600 * 1000


@dataclass(frozen=True)
class _TopicSnapshot:
    topic_id: str
    first_offsets: dict[int, int]
    # Each is before the first message of any open transaction.
    end_offsets: dict[int, int]


class KafkaSource(StreamSource):
    def __init__(self, options: Kafka) -> None:
        self._options = options
        self._client = KafkaClient(options)
        self._final_snapshot: _TopicSnapshot | None = None
        self._next_poll_at = 0.0
        self._topic: TopicDescription | None = None
        self._described_at = 0.0

    def fix_end(self, offsets: bytes) -> None:
        self._final_snapshot = self._take_snapshot()

    def close(self) -> None:
        self._client.close()

    def plan_batch(self, offsets: bytes, slot_count: int) -> SourceBatch | None:
        time.sleep(max(self._next_poll_at - time.monotonic(), 0))
        snapshot = self._take_snapshot()
        ends = self._get_ends(snapshot)
        if not offsets:
            # Committed on its own, so that a restart neither moves it nor overlooks a loss.
            is_latest = self._options.start == "latest"
            return _make_empty_batch(snapshot, ends if is_latest else snapshot.first_offsets)
        position = TopicPosition.decode(offsets)
        if position.topic_id != snapshot.topic_id:
            self._check_loss_is_accepted(
                offsets,
                f"The topic {self._options.topic} is not the one in the checkpoint: it was deleted "
                "and created again, or servers= names another cluster. Any message of the old "
                f"topic from these offsets on is unread: {_format_offsets(position.offsets)}",
                "the new topic's first messages",
            )
            return _make_empty_batch(snapshot, snapshot.first_offsets)
        # A partition that was added is read from its start.
        starts = dict.fromkeys(snapshot.end_offsets, 0) | position.offsets
        if losses := _describe_losses(starts, snapshot):
            self._topic = self._client.describe_topic()
            if self._topic.id != snapshot.topic_id:
                return self.plan_batch(offsets, slot_count)
            self._check_loss_is_accepted(
                offsets,
                f"{self._options.display_name} has lost messages: {_join_first(losses, '; ')}",
                "the nearest messages that remain",
            )
            remaining_starts = {
                partition: min(max(starts[partition], snapshot.first_offsets[partition]), end)
                for partition, end in snapshot.end_offsets.items()
            }
            return _make_empty_batch(snapshot, starts | remaining_starts)
        ends = {partition: end for partition, end in ends.items() if end > starts[partition]}
        if not ends:
            self._next_poll_at = time.monotonic() + IDLE_POLL_SECONDS
            return None
        batch_ends = self._limit_batch(starts, ends)
        return SourceBatch(
            TopicPosition(POSITION_VERSION, snapshot.topic_id, starts | batch_ends).encode(),
            splits=[
                msgspec.json.encode(KafkaSplit(snapshot.topic_id, ranges))
                for ranges in divide_offsets(starts, batch_ends, slot_count)
            ],
            size=count_offsets(starts, batch_ends),
            backlog=count_offsets(batch_ends, ends),
        )

    def _take_snapshot(self) -> _TopicSnapshot:
        if not self._topic or time.monotonic() > self._described_at + DESCRIPTION_REFRESH_SECONDS:
            self._topic, self._described_at = self._client.describe_topic(), time.monotonic()
        topic = self._topic
        partitions = range(topic.partition_count)
        # In this order, no first offset exceeds its end.
        first_offsets = self._client.list_first_offsets(partitions)
        return _TopicSnapshot(topic.id, first_offsets, self._client.list_end_offsets(partitions))

    def _get_ends(self, snapshot: _TopicSnapshot) -> dict[int, int]:
        final = self._final_snapshot
        if final is None or final.topic_id != snapshot.topic_id:
            return snapshot.end_offsets
        return {
            partition: min(end, final.end_offsets.get(partition, 0))
            for partition, end in snapshot.end_offsets.items()
        }

    def _check_loss_is_accepted(self, offsets: bytes, problem: str, next_messages: str) -> None:
        # Valid for one position, so the option does not also accept a later loss.
        loss_id = xxhash.xxh32_hexdigest(offsets)
        if self._options.accept_loss != loss_id:
            raise InputError(
                f"{problem}. To go on from {next_messages} and keep the job's output and state, "
                f'pass accept_loss="{loss_id}" to tm.Kafka. To start again, use a new output.'
            )

    def _limit_batch(self, starts: Offsets, ends: dict[int, int]) -> dict[int, int]:
        """Return the ends of a batch of the oldest messages, by their Kafka timestamps.

        If one partition ran ahead in time, the watermark would make the others' records late.
        """
        max_count = self._options.max_batch_records
        earliest_ms, latest_ms = 0, int(time.time() * 1000) + _MAX_CLOCK_SKEW_MS
        while (
            len(ends) > 1
            and count_offsets(starts, ends) > max_count
            and earliest_ms + 1 < latest_ms
        ):
            middle_ms = (earliest_ms + latest_ms) // 2
            found = self._client.find_offsets_by_time(ends, middle_ms)
            middle_ends = {
                partition: min(max(found.get(partition, end), starts[partition]), end)
                for partition, end in ends.items()
            }
            if 2 * count_offsets(starts, middle_ends) < max_count:
                earliest_ms = middle_ms
            else:
                latest_ms, ends = middle_ms, middle_ends
        return limit_ends(starts, ends, max_count)


def _make_empty_batch(snapshot: _TopicSnapshot, starts: dict[int, int]) -> SourceBatch:
    return SourceBatch(
        TopicPosition(POSITION_VERSION, snapshot.topic_id, starts).encode(),
        backlog=count_offsets(starts, snapshot.end_offsets),
    )


def _describe_losses(starts: Offsets, snapshot: _TopicSnapshot) -> list[str]:
    losses = []
    for partition, end in sorted(snapshot.end_offsets.items()):
        start, first = starts[partition], snapshot.first_offsets[partition]
        if start < first:
            lost_range = OffsetRange(partition, start, first).describe()
            losses.append(f"{lost_range} expired or were deleted before they were read")
        elif start > end:
            lost_range = OffsetRange(partition, end, start).describe()
            losses.append(f"{lost_range} were read, and then removed by a log truncation")
    return losses


def _format_offsets(offsets: Offsets) -> str:
    return _join_first([f"{offset} in partition {key}" for key, offset in offsets.items()], ", ")


def _join_first(items: Sequence[str], separator: str) -> str:
    omitted_count = len(items) - _MAX_LISTED_LOSSES
    suffix = [f"and {omitted_count:,} more partitions"] if omitted_count > 0 else []
    return separator.join([*items[:_MAX_LISTED_LOSSES], *suffix])
