"""Reads ranges of offsets in a task. Transactions and compaction leave gaps in a range."""

import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing
from itertools import filterfalse, groupby
from operator import methodcaller
from typing import Any

import msgspec
from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from tidemill_core.columnar.batches import Batch
from tidemill_core.continuous.kafka.batches import MessageDecoder
from tidemill_core.continuous.kafka.client import POLL_SECONDS, KafkaClient
from tidemill_core.continuous.kafka.format import Kafka
from tidemill_core.continuous.kafka.offsets import KafkaSplit, OffsetRange
from tidemill_core.errors import InputError
from tidemill_core.formats.external import ExternalSplit

# The first block is small, as the size of its messages is unknown.
_FIRST_BLOCK_MESSAGES = 64
_MAX_BLOCK_MESSAGES = 65_536
_MISSING_DATA_ERRORS = (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE)


def read_split(options: Kafka, split: ExternalSplit) -> Iterator[Batch]:
    if not split.descriptor:
        return
    descriptor = msgspec.json.decode(split.descriptor, type=KafkaSplit)
    block_bytes = split.batch_bytes // 2
    decoder = MessageDecoder(options, split.reject)
    with closing(KafkaClient(options)) as client, closing(client.create_consumer()) as consumer:
        blocks = _RangeReader(options, client, consumer, descriptor.ranges).read_blocks(block_bytes)
        yield from filter(len, map(decoder.decode_block, blocks))
        # A new topic of the same name has other messages at these offsets.
        if client.describe_topic().id != descriptor.topic_id:
            raise InputError(
                f"The topic {options.topic} was deleted and created again while a batch read it. "
                "Run the job again to see how to go on."
            )


class _RangeReader:
    """Fetches all ranges at once, to save round trips. No two share a partition."""

    def __init__(
        self, options: Kafka, client: KafkaClient, consumer: Consumer, ranges: list[OffsetRange]
    ) -> None:
        self._options = options
        self._client = client
        self._consumer = consumer
        self._remaining_by_partition = {each.partition: each for each in ranges}

    def read_blocks(self, block_bytes: int) -> Iterator[list[Message]]:
        remaining = self._remaining_by_partition.values()
        self._consumer.assign(
            [TopicPartition(self._options.topic, each.partition, each.start) for each in remaining]
        )
        block_length = _FIRST_BLOCK_MESSAGES
        while remaining:
            if messages := self._fetch_messages(block_length):
                mean_bytes = sum(map(len, messages)) // len(messages) + 1
                block_length = min(block_bytes // mean_bytes + 1, _MAX_BLOCK_MESSAGES)
                yield messages

    def _fetch_messages(self, max_count: int) -> list[Message]:
        """Wait until some range advances, and return its messages, of which there may be none."""
        deadline = time.monotonic() + self._options.timeout
        offset_count = self._count_remaining_offsets()
        messages: list[Message] = []
        while self._count_remaining_offsets() == offset_count:
            self._client.check_access()
            if time.monotonic() > deadline:
                raise self._client.convert_error(KafkaError(KafkaError._TIMED_OUT))
            events = self._consumer.consume(min(max_count, offset_count), POLL_SECONDS)
            for partition, group in groupby(events, Message.partition):
                messages += self._handle_events(partition, list(group))
        return messages

    def _count_remaining_offsets(self) -> int:
        return sum(end - start for _, start, end in self._remaining_by_partition.values())

    def _handle_events(self, partition: Any, events: list[Any]) -> list[Message]:
        """Advance the range of `partition` past `events`, and return the messages in it."""
        remaining = self._remaining_by_partition.get(partition)
        messages, next_offset = events, 0
        if errors := list(filter(Message.error, events)):
            messages = list(filterfalse(Message.error, events))
        for event in errors:
            if event.error().code() == KafkaError._PARTITION_EOF:
                next_offset = event.offset()
            elif event.error().code() not in _MISSING_DATA_ERRORS:
                # The library retries transient errors itself. It may skip data after others.
                raise self._client.convert_error(event.error())
            elif remaining:
                raise InputError(
                    f"{self._options.display_name}: {remaining.describe()} were deleted, in whole "
                    "or in part, while a batch read them. Run the job again to see how to go on."
                )
        if remaining is None:
            return []
        if messages:
            next_offset = max(next_offset, messages[-1].offset() + 1)
        if next_offset >= remaining.end:
            del self._remaining_by_partition[partition]
            self._consumer.pause([TopicPartition(self._options.topic, partition)])
        elif next_offset > remaining.start:
            self._remaining_by_partition[partition] = remaining._replace(start=next_offset)
        return messages[: bisect_left(messages, remaining.end, key=methodcaller("offset"))]
