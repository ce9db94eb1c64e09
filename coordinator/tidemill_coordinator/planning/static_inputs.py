"""Matches the partitions of a shuffle with those of the static shuffle that is merged with it.

The hash partitioner divides the range of hashes evenly. So if a shuffle's partition count is a
multiple of the static one, each of its partitions lies within one static partition, and a small
static input does not limit the number of reducers.
"""

from tidemill_proto.job_pb2 import ShuffleRead, StaticRead


def align_partition_count(partition_count: int, static_count: int) -> int:
    return static_count * max(1, partition_count // static_count)


def make_static_read(
    static_shuffle: int, static_count: int, partition: int, partition_count: int
) -> StaticRead:
    ratio = partition_count // static_count
    return StaticRead(
        read=ShuffleRead(shuffle=static_shuffle, partition=partition // ratio),
        filter_partitions=partition_count if ratio > 1 else 0,
    )
