import tracemalloc
from itertools import accumulate

import pytest

import tidemill as tm
from tidemill.testing import run_job
from tidemill_core.columnar import encoder, key_columns, large_values
from tidemill_core.columnar.block_io import BlockWriter, CorruptBlockError, read_block
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.union_columns import KEY, VALUE

LENGTH = large_values.MIN_LENGTH


def make_values():
    text = "é\udc80" + "x" * LENGTH
    return ["a", text, b"y" * LENGTH, (1, text), [text, {}], "b", text]


def emit_values(key, value):
    for item in make_values():
        yield key, item


def compare_values(key, values):
    yield key, list(values) == make_values() and type(values[2]) is bytes


def test_large_values_pass_through_shuffle():
    job = tm.Job(mapper=emit_values, reducer=compare_values)

    assert run_job(job, [("key", None)]) == [("key", True)]


def test_large_value_is_ordered_and_deduplicated_like_any_string():
    text = "m" * LENGTH
    job = tm.Job(mapper=lambda key, value: [(key, value)], reducer=tm.Distinct())

    output = run_job(job, [(1, "z"), (1, text), (1, "a"), (1, text)])

    assert [(value[:2], len(value)) for _, value in output] == [("a", 1), ("mm", LENGTH), ("z", 1)]


def write_block(directory, value):
    with large_values.open_store(directory), (path := directory / "block").open("wb") as file:
        keys = key_columns.add_sort_key(encoder.encode_objects(["key"], KEY))
        groups = GroupedBatch.from_pairs(keys, encoder.encode_objects([value], VALUE))
        assert groups.values.estimated_size() < 1000 < LENGTH <= groups.estimated_bytes
        BlockWriter(file).write(groups)
    return path


def read_groups(path):
    with path.open("rb") as file:
        return read_block(file.fileno(), 0, path.stat().st_size)[0]


def test_block_is_written_and_read_without_copying_large_value(tmp_path):
    text = "x" * (2 * LENGTH)
    tracemalloc.start()
    try:
        path = write_block(tmp_path, text)
        (tmp_path / "reader").mkdir()
        with large_values.open_store(tmp_path / "reader"):
            groups = read_groups(path)
            _, peak_bytes = tracemalloc.get_traced_memory()
            is_equal = groups.decode_values() == [text]
    finally:
        tracemalloc.stop()

    assert is_equal
    assert peak_bytes < LENGTH


@pytest.mark.parametrize("offset", [0, 9, 30, LENGTH // 2])
def test_corrupt_large_value_is_detected(tmp_path, offset):
    path = write_block(tmp_path, "x" * LENGTH)
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)

    with large_values.open_store(tmp_path), pytest.raises(CorruptBlockError):
        read_groups(path)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_long_line_between_short_lines_keeps_its_position(tmp_path, ending):
    lines = [*map(str, range(3000)), "x" * (LENGTH + 3_000_000), *map(str, range(3000))]
    (source := tmp_path / "lines").write_bytes(ending.join([*lines, ""]).encode())
    job = tm.Job(mapper=lambda offset, line: [(offset, len(line))])

    offsets = accumulate((len(line + ending) for line in lines), initial=0)
    assert run_job(job, source) == list(zip(offsets, map(len, lines), strict=False))
