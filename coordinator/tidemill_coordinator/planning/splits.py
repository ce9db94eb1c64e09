"""Input splits and shuffle partition counts."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, groupby, pairwise
from math import ceil
from typing import NamedTuple

from tidemill_coordinator.limits import MAX_SPLITS
from tidemill_core.errors import UsageError
from tidemill_core.sizes import KB, MB, format_size
from tidemill_proto.job_pb2 import FileInput, FileRange, InputFile
from tidemill_proto.journal_pb2 import Split

MIN_SPLIT_BYTES = 256 * KB
MAX_SPLIT_BYTES = 128 * MB
# An input that would need more splits than this gets larger ones.
MAX_AUTOMATIC_SPLITS = 200_000
# Opening a file costs about as much as mapping this many bytes.
FILE_OPEN_COST_BYTES = 16 * KB
MAX_FILES_PER_SPLIT = MAX_SPLIT_BYTES // FILE_OPEN_COST_BYTES
SAMPLE_RANGE_COUNT = 100
SAMPLE_RANGE_BYTES = 32 * KB
MAX_SINGLE_PARTITION_BYTES = 4 * MB
TARGET_PARTITION_BYTES = 256 * MB
MAX_AUTOMATIC_PARTITIONS = 10_000
# A job may be submitted before any worker has joined.
DEFAULT_SLOT_COUNT = 4
# Each split of a database table takes one of its server's connections.
MAX_AUTOMATIC_CONNECTIONS = 16
# Streaming scripts expect a file that Hadoop would not split to stay unsplit.
HADOOP_BLOCK_BYTES = 128 * MB
HADOOP_SPLIT_SLOP = 1.1
HADOOP_DEFAULT_MAPS = 2


class SplitRange(NamedTuple):
    file_index: int
    start: int
    end: int


def compute_splits(source: FileInput, slots: int, split_bytes: int = 0) -> list[Split]:
    """Return at least one split. Concatenated, the splits equal the files of `source` in order.

    If `split_bytes` is 0, the size is chosen to fill `slots` evenly.
    """
    files = list(source.files)
    if source.sample:
        splittable = [_is_splittable(source, file) for file in files]
        return [make_split(files, _choose_sample_ranges(files, splittable))]
    if source.max_split_count and not split_bytes:
        return _split_evenly(source, slots or DEFAULT_SLOT_COUNT)
    splittable = find_splittable_files(source, files)
    split_bytes = split_bytes or choose_source_split_bytes(
        source, files, slots or DEFAULT_SLOT_COUNT
    )
    check_split_count(files, splittable, split_bytes)
    ranges_by_split = groupby(
        _assign_ranges_to_splits(files, splittable, split_bytes), key=lambda pair: pair[0]
    )
    return [
        make_split(files, ranges)
        for _, pairs in ranges_by_split
        for ranges in batched((pair[1] for pair in pairs), MAX_FILES_PER_SPLIT, strict=False)
    ] or [Split()]


def find_splittable_files(source: FileInput, files: Sequence[InputFile]) -> list[bool]:
    """Return whether each of `files`, which are all files of `source`, may have several splits."""
    max_unsplit_bytes = -1.0
    if source.target_split_count:
        max_unsplit_bytes = HADOOP_SPLIT_SLOP * max(
            source.min_split_bytes, min(_get_goal_bytes(source, files), HADOOP_BLOCK_BYTES)
        )
    return [_is_splittable(source, file) and file.size > max_unsplit_bytes for file in files]


def choose_source_split_bytes(source: FileInput, files: Sequence[InputFile], slots: int) -> int:
    split_bytes = _choose_split_bytes(files, slots)
    if source.target_split_count > HADOOP_DEFAULT_MAPS:
        return max(1, min(_get_goal_bytes(source, files), split_bytes))
    return split_bytes


def _get_goal_bytes(source: FileInput, files: Sequence[InputFile]) -> int:
    return ceil(sum(file.size for file in files) / source.target_split_count)


def check_split_count(
    files: Sequence[InputFile], splittable: Sequence[bool], split_bytes: int
) -> None:
    splittable_bytes = sum(
        file.size for file, is_splittable in zip(files, splittable, strict=True) if is_splittable
    )
    if splittable_bytes > MAX_SPLITS * split_bytes:
        raise UsageError(
            f"Splits of {format_size(split_bytes)} would make over {MAX_SPLITS:,} map tasks. "
            "Pass a larger --split-size."
        )


def _is_splittable(source: FileInput, file: InputFile) -> bool:
    return source.splittable and not file.name.lower().endswith(tuple(source.unsplittable_suffixes))


def _split_evenly(source: FileInput, slots: int) -> list[Split]:
    if source.min_split_count > MAX_SPLITS:
        raise UsageError(f"partitions= must be {MAX_SPLITS:,} or fewer.")
    size = source.files[0].size
    count = _round_up_to_full_waves(size / MAX_SPLIT_BYTES, slots)
    count = max(min(count, source.max_split_count), source.min_split_count)
    boundaries = (size * index // count for index in range(count + 1))
    return [Split(files=[0], starts=[start], ends=[end]) for start, end in pairwise(boundaries)]


def truncate_splits(splits: Sequence[Split], source: FileInput, max_bytes: int) -> list[Split]:
    """Return at least one split, with the first `max_bytes` of `splits`.

    A file that cannot be split is included whole.
    """
    truncated = []
    for split in splits:
        if max_bytes <= 0:
            break
        ranges = []
        for index, start, end in zip(split.files, split.starts, split.ends, strict=True):
            if max_bytes > 0:
                if _is_splittable(source, source.files[index]):
                    end = min(end, start + max_bytes)
                ranges.append(SplitRange(index, start, end))
                max_bytes -= end - start
        truncated.append(make_split(source.files, ranges))
    return truncated or [Split()]


def make_external_splits(source: FileInput, slots: int) -> list[Split]:
    """Return the splits of an input that has no files, and record their count in `source`."""
    if source.external_split_count > MAX_SPLITS:
        raise UsageError(f"partitions= must be {MAX_SPLITS:,} or fewer.")
    if not source.external_split_count:
        source.external_split_count = min(slots or DEFAULT_SLOT_COUNT, MAX_AUTOMATIC_CONNECTIONS)
    return [Split()] * source.external_split_count


def make_single_split(source: FileInput) -> Split:
    files = list(source.files)
    return make_split(files, [SplitRange(index, 0, file.size) for index, file in enumerate(files)])


def get_split_size(split: Split) -> int:
    # Slicing a repeated field is several times as fast as iterating over it.
    return sum(split.ends[:]) - sum(split.starts[:])


def iter_split_ranges(split: Split, source: FileInput) -> Iterator[FileRange]:
    for index, start, end in zip(split.files[:], split.starts[:], split.ends[:], strict=True):
        yield FileRange(file=source.files[index], start=start, end=end)


def choose_partition_count(input_bytes: int, slots: int) -> int:
    if input_bytes <= MAX_SINGLE_PARTITION_BYTES:
        return 1
    count_by_size = _round_up_to_full_waves(
        input_bytes / TARGET_PARTITION_BYTES, slots or DEFAULT_SLOT_COUNT
    )
    max_useful_count = input_bytes // MB
    return min(count_by_size, max_useful_count, MAX_AUTOMATIC_PARTITIONS)


def _round_up_to_full_waves(task_count: float, slots: int) -> int:
    """Return `task_count` rounded up to a positive multiple of `slots`."""
    return max(1, ceil(task_count / slots)) * slots


def _choose_split_bytes(files: Sequence[InputFile], slots: int) -> int:
    cost = sum(file.size + FILE_OPEN_COST_BYTES for file in files)
    count = min(
        _round_up_to_full_waves(cost / MAX_SPLIT_BYTES, slots),
        cost // MIN_SPLIT_BYTES,
        MAX_AUTOMATIC_SPLITS,
    )
    return max(MIN_SPLIT_BYTES, ceil(cost / max(1, count)))


def _assign_ranges_to_splits(
    files: Sequence[InputFile], splittable: Sequence[bool], split_bytes: int
) -> Iterator[tuple[object, SplitRange]]:
    """Yield (split label, range) pairs, treating `files` as one concatenated byte sequence."""
    offset = 0
    for index, file in enumerate(files):
        if splittable[index] and len(file.blocks) > 1:
            for block_range in split_at_blocks(index, file, split_bytes):
                yield block_range, block_range
        elif splittable[index] and file.size > min(split_bytes, MIN_SPLIT_BYTES):
            first_boundary = split_bytes - offset % split_bytes
            for start, end in pairwise(
                [0, *range(first_boundary, file.size, split_bytes), file.size]
            ):
                yield (offset + start) // split_bytes, SplitRange(index, start, end)
        else:
            yield (offset + file.size // 2) // split_bytes, SplitRange(index, 0, file.size)
        offset += file.size + FILE_OPEN_COST_BYTES


def split_at_blocks(index: int, file: InputFile, split_bytes: int) -> Iterator[SplitRange]:
    offsets = {block.offset for block in file.blocks if block.offset < file.size}
    for start, end in pairwise(sorted({0, *offsets, file.size})):
        chunk_count = max(1, round((end - start) / split_bytes))
        boundaries = (
            start + (end - start) * chunk_index // chunk_count
            for chunk_index in range(chunk_count + 1)
        )
        yield from (SplitRange(index, *bounds) for bounds in pairwise(boundaries))


def _choose_sample_ranges(
    files: Sequence[InputFile], splittable: Sequence[bool]
) -> list[SplitRange]:
    total_bytes = sum(file.size for file in files)
    step = max(1, ceil(total_bytes / SAMPLE_RANGE_COUNT))
    is_small = step <= SAMPLE_RANGE_BYTES
    ranges = []
    offset = 0
    for index, file in enumerate(files):
        starts = range(-offset % step, file.size, step)
        offset += file.size
        if splittable[index] and not is_small and file.size > SAMPLE_RANGE_BYTES:
            ranges += [
                SplitRange(index, start, min(start + SAMPLE_RANGE_BYTES, file.size))
                for start in starts
            ]
        elif starts or (is_small and len(files) <= SAMPLE_RANGE_COUNT):
            ranges.append(SplitRange(index, 0, file.size))
    return ranges


def make_split(files: Sequence[InputFile], ranges: Sequence[SplitRange]) -> Split:
    return Split(
        files=[split_range.file_index for split_range in ranges],
        starts=[split_range.start for split_range in ranges],
        ends=[split_range.end for split_range in ranges],
        hosts=_get_preferred_hosts(files, ranges),
    )


def _get_preferred_hosts(files: Sequence[InputFile], ranges: Iterable[SplitRange]) -> list[str]:
    """Return the hosts that store over half as many bytes of `ranges` as the best host."""
    bytes_by_host: Counter[str] = Counter()
    for index, start, end in ranges:
        blocks = files[index].blocks
        first = max(0, bisect_right(blocks, start, key=lambda block: block.offset) - 1)
        for block in blocks[first : bisect_left(blocks, end, key=lambda block: block.offset)]:
            overlap = min(end, block.offset + block.length) - max(start, block.offset)
            bytes_by_host.update(dict.fromkeys(block.hosts, overlap))
    max_bytes = max(bytes_by_host.values(), default=0)
    return [host for host, local_bytes in bytes_by_host.items() if 2 * local_bytes > max_bytes]
