"""State files: their number, the bytes that a batch reads and writes, and damage to them."""

import math
import random

import pytest

import tidemill as tm
from tidemill.testing import StreamRunner
from tidemill_core.errors import InputError
from tidemill_proto.job_pb2 import StateFile
from tidemill_worker.task.continuous.state_file import StateReader
from tidemill_worker.task.continuous.window_state import MIN_TIER_BYTES, find_compaction_start

WINDOWS = [tm.Tumbling(10), tm.Session(10)]


def create_stream(window, lateness=0, **options):
    windowed = tm.read_stream().window(window, timestamp=lambda _, time: time, lateness=lateness)
    return StreamRunner(windowed.reduce_by_key(tm.Count()), splits=1, **options)


def get_file_sizes(stream):
    return {path.name: path.stat().st_size for path in stream.state_directory.iterdir()}


def test_compaction_bounds_file_count_and_rewritten_bytes():
    generator = random.Random(0)
    sizes, input_bytes, written_bytes, max_count = [], 0, 0, 0
    for _ in range(10_000):
        sizes.append(generator.randrange(MIN_TIER_BYTES, 8 * MIN_TIER_BYTES))
        input_bytes += sizes[-1]
        start = find_compaction_start(sizes)
        sizes[start:] = [sum(sizes[start:])]
        written_bytes += sizes[-1]
        max_count = max(max_count, len(sizes))
    assert max_count <= 3 * math.log(10_000, 4) + 3
    assert written_bytes <= (math.log(10_000, 4) + 1) * input_bytes


@pytest.mark.parametrize("window", WINDOWS)
def test_state_stays_flat_while_a_key_stays_active(window):
    stream, totals = create_stream(window, lateness=15), []
    for index in range(40):
        stream.feed([("active", index * 5), *((f"{index}-{n}", index * 5) for n in range(50))])
        sizes = get_file_sizes(stream)
        assert len(sizes) <= 4
        totals.append(sum(sizes.values()))
    assert max(totals[20:]) <= 1.1 * max(totals[:20])


@pytest.mark.parametrize("window", WINDOWS)
def test_batch_reads_and_writes_a_small_part_of_large_state(window, monkeypatch):
    stream = create_stream(window, lateness=10_000, memory="16MB")
    stream.feed([("first", 0), *((f"key{n}", 100 + n // 4) for n in range(20_000))])
    [(name, state_bytes)] = get_file_sizes(stream).items()
    read_lengths, read = [], StateReader._read

    def record_read(self, file, offset, length, checksum):
        read_lengths.append(length)
        return read(self, file, offset, length, checksum)

    monkeypatch.setattr(StateReader, "_read", record_read)

    assert stream.feed([("last", 5000)]) == []
    assert read_lengths == []
    assert stream.feed([("last", 10_010)]) == [(("first", 0), 1)]
    assert 0 < sum(read_lengths) < state_bytes / 10
    sizes = get_file_sizes(stream)
    assert sizes.pop(name) == state_bytes
    assert sum(sizes.values()) < state_bytes / 10


def test_session_larger_than_memory_is_emitted_whole():
    windowed = tm.read_stream().window(tm.Session(2), timestamp=lambda _, time: time)
    stream = StreamRunner(windowed.group_by_key(), splits=1, memory="2MB")
    for start in (0, 2000):
        assert stream.feed([("a", time) for time in range(start, start + 2000)]) == []
    assert stream.feed([("a", 4001), ("b", 0)]) == [(("a", 0), list(range(4000)))]


@pytest.mark.parametrize("offset", [40, -20])
@pytest.mark.parametrize("window", WINDOWS)
def test_corrupt_state_file_is_reported(window, offset):
    stream = create_stream(window)
    stream.feed([("a", 1)])
    [path] = stream.state_directory.iterdir()
    content = bytearray(original := path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"state file .*{path.name} is corrupt"):
        stream.feed([("a", 100)])
    path.write_bytes(original)
    assert [count for _, count in stream.feed([("a", 100)])] == [1]


def test_state_file_of_later_version_is_refused():
    with pytest.raises(InputError, match=r"format version 2.*Upgrade Tidemill"):
        StateReader.from_committed_file(StateFile(metadata=b"\2"))
