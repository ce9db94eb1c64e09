"""Batches queued stream messages, because gRPC's cost is mostly per message."""

import asyncio
from collections.abc import Iterator, Sequence
from compression import zstd
from itertools import batched, groupby

from tidemill_proto.cluster_pb2 import CoordinatorMessage, WorkerMessage

LARGE_MESSAGE_BYTES = 64 * 1024
MAX_BATCH_MESSAGES = 256


async def drain_queue[M](outbox: asyncio.Queue[M]) -> list[M]:
    """Wait until `outbox` is not empty, then remove and return all of its items."""
    return [await outbox.get(), *(outbox.get_nowait() for _ in range(outbox.qsize()))]


def is_large(message: CoordinatorMessage | WorkerMessage) -> bool:
    return not message.HasField("batch") and message.ByteSize() > LARGE_MESSAGE_BYTES


def compress_if_large(message: CoordinatorMessage) -> CoordinatorMessage:
    """Return the message to send in place of `message`, which goes to many workers."""
    if not is_large(message):
        return message
    return CoordinatorMessage(compressed=zstd.compress(message.SerializeToString()))


def decompress_message(compressed: bytes) -> CoordinatorMessage:
    return CoordinatorMessage.FromString(zstd.decompress(compressed))


def batch_messages[M: (CoordinatorMessage, WorkerMessage)](messages: Sequence[M]) -> Iterator[M]:
    """Yield `messages` in order, combined into batches. A large message is not batched."""
    for large, run in groupby(messages, is_large):
        for group in batched(run, 1 if large else MAX_BATCH_MESSAGES, strict=False):
            if len(group) == 1:
                yield group[0]
            else:
                batch = type(group[0])()
                batch.batch.messages.extend(group)
                yield batch
