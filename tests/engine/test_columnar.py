"""Keys and values round-trip through columns, and sort in the documented order."""

import io
import random
from datetime import datetime, timedelta, timezone
from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given

from support import random_records
from support.reference_mapreduce import get_rank
from tidemill_core.columnar import block_io, encoder, frame_ops, key_columns, sort, union_columns
from tidemill_core.columnar.batches import ObjectBatch
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.key_encoding import encode_nested_sort_key, encode_sort_key
from tidemill_core.errors import ContractError
from tidemill_core.jobs.physical_plan import Ordering
from tidemill_core.runtime.task_context import TaskContext
from tidemill_worker.task.sort_keys import build_sort_columns


@random_records.make_seeded_settings(150)
@given(random_records.value_lists, random_records.value_lists)
def test_values_round_trip_through_concatenated_frames(first, second):
    concatenated = frame_ops.concat_frames(
        [encoder.encode_objects(first, "v"), encoder.encode_objects(second, "v")]
    )
    assert repr(union_columns.decode_objects(concatenated, "v")) == repr(first + second)


@random_records.make_seeded_settings(150)
@given(random_records.key_lists, random_records.key_lists)
def test_sort_key_is_independent_of_batch(first, second):
    concatenated = key_columns.concat_keys(
        [ObjectBatch(keys, keys).get_key_columns() for keys in (first, second)]
    )
    assert concatenated["order"].to_list() == [encode_sort_key(key) for key in first + second]
    assert repr(key_columns.decode_keys(concatenated)) == repr(first + second)


def test_sort_keys_of_aware_datetimes_equal_scalar_encoding():
    zones = [timezone(timedelta(minutes=minutes)) for minutes in (0, 90, -1439, 1439)]
    times = [datetime.min, datetime.max, datetime(1969, 12, 31, 23, 59, 59, 500)]
    keys = [None, *(time.replace(tzinfo=zone) for time, zone in product(times, zones))] * 9
    sort_keys = ObjectBatch(keys, keys).get_key_columns()["order"]
    assert sort_keys.to_list() == list(map(encode_sort_key, keys))


@random_records.make_seeded_settings(200)
@given(random_records.key_lists)
def test_sort_keys_compare_like_reference(keys):
    inverted = key_columns.invert_bytes(
        pl.Series([encode_nested_sort_key(key) for key in keys])
    ).to_list()
    for (a, a_inverted), (b, b_inverted) in product(zip(keys, inverted, strict=True), repeat=2):
        assert (encode_sort_key(a) == encode_sort_key(b)) == (get_rank(a) == get_rank(b))
        assert (
            (encode_sort_key(a) < encode_sort_key(b))
            == (get_rank(a) < get_rank(b))
            == (a_inverted > b_inverted)
        )


@pytest.mark.parametrize(
    ("scalar", "native"),
    [
        (np.int8(3), 3),
        (np.float32(0.5), 0.5),
        (np.True_, 1),
        (np.str_("a"), "a"),
        ((np.uint64(2**63), "a"), (2**63, "a")),
        (np.datetime64("2026-01-02T03", "ns"), np.datetime64("2026-01-02T03", "s").item()),
    ],
)
def test_sort_key_of_numpy_scalar_equals_native(scalar, native):
    assert encode_sort_key(scalar) == encode_sort_key(native)


@pytest.mark.parametrize("key", [[1], {1}, {"a": 1}, (1, [2]), 1j, object()])
def test_sort_key_rejects_unsupported_types(key):
    key_type = list if isinstance(key, tuple) else type(key)
    with pytest.raises(ContractError, match=f"key of type {key_type.__name__} "):
        encode_sort_key(key)


ROW_GENERATORS = {
    "few distinct": lambda rng: b"w%d" % rng.paretovariate(0.7),
    "random": lambda rng: rng.randbytes(10),
    "long shared prefix": lambda rng: b"x" * 200 + b"%d" % rng.randrange(9000),
    "trailing zeros": lambda rng: rng.randbytes(rng.randrange(3)) + b"\0" * rng.randrange(30),
    "little entropy": lambda rng: bytes(rng.choices(b"\0\xff", k=rng.randrange(60))),
    "all empty": lambda rng: b"",
}


@pytest.mark.parametrize("count", [1, 600, 2000, 20_000])
@pytest.mark.parametrize("make_row", ROW_GENERATORS.values(), ids=ROW_GENERATORS)
def test_sort_rows_is_stable_and_finds_equal_rows(make_row, count):
    rng = random.Random(count)
    column = [make_row(rng) for _ in range(count)]
    rows, starts = sort.sort_rows(pl.Series(column))
    assert rows.tolist() == sorted(range(count), key=column.__getitem__)
    assert [column[row] for row in rows[starts]] == sorted(set(column))


@pytest.mark.parametrize("magnitude", [10, 2**40, 2**63])
@pytest.mark.parametrize("descending", [False, True])
def test_integer_keys_sort_correctly_for_any_range(magnitude, descending):
    numbers = random.Random(1).choices([-magnitude, -1, 0, 7, magnitude - 1], k=20_000)
    batch = ObjectBatch(numbers, list(range(len(numbers))))
    groups = GroupedBatch.from_pairs(
        *build_sort_columns(batch, Ordering(descending=descending), TaskContext())
    )
    pairs = groups.sort_by_key().to_pairs()
    expected = sorted(enumerate(numbers), key=lambda pair: pair[1], reverse=descending)
    assert list(zip(pairs.values(), pairs.keys(), strict=True)) == expected


def test_sort_rows_separates_hash_collisions(monkeypatch):
    monkeypatch.setattr(pl.Series, "hash", lambda self: pl.zeros(len(self), pl.UInt64, eager=True))
    column = [b"%d" % (row % 7) for row in range(20_000)]
    rows, starts = sort.sort_rows(pl.Series(column))
    assert [column[row] for row in rows[starts]] == sorted(set(column))


def test_read_block_detects_any_corrupt_byte(tmp_path):
    batch = ObjectBatch(["a", "b"], [1, 2])
    written = io.BytesIO()
    block_io.BlockWriter(written).write(
        GroupedBatch.from_pairs(batch.get_key_columns(), batch.get_value_columns())
    )
    intact = written.getvalue()
    for offset in range(len(intact)):
        damaged = bytearray(intact)
        damaged[offset] ^= 0x40
        (tmp_path / "run").write_bytes(damaged)
        with (tmp_path / "run").open("rb") as file, pytest.raises(block_io.CorruptBlockError):
            block_io.read_block(file.fileno(), 0, len(intact))
