"""Jobs that change a table which other engines or its owner also change."""

from datetime import UTC, date, datetime

import duckdb
import polars as pl
import pytest

import tidemill as tm

BY_KEY = tm.Parquet(partition_by=["key"])


def write_rows(cluster, path, keys_by_id, mode):
    rows = [{"id": row_id, "key": key} for row_id, key in keys_by_id.items()]
    cluster.run(tm.from_items(rows).write(path, BY_KEY, mode=mode))


def read_keys(cluster, path):
    return {row["id"]: row["key"] for _, row in tm.read(path, tm.Parquet()).collect(cluster)}


def write_with_polars(path, keys):
    pl.DataFrame({"id": range(len(keys)), "key": keys}).write_parquet(path, partition_by="key")


def write_with_duckdb(path, keys):
    frame = duckdb.from_arrow(pl.DataFrame({"id": range(len(keys)), "key": keys}).to_arrow())
    frame.write_parquet(str(path), partition_by=["key"])


@pytest.mark.parametrize("write_table", [write_with_polars, write_with_duckdb])
@pytest.mark.parametrize(
    "keys",
    [
        [date(2026, 3, 1), date(2026, 3, 2)],
        [datetime(2026, 3, 1, 5), datetime(2026, 3, 1, 6)],
        [datetime(2026, 3, 1, 5, tzinfo=UTC), datetime(2026, 3, 1, 6, tzinfo=UTC)],
        [False, True],
        ["a", "é (1+1, b) ~!"],
    ],
    ids=["date", "naive", "aware", "bool", "str"],
)
def test_partition_is_replaced_and_its_column_keeps_one_type(cluster, tmp_path, write_table, keys):
    write_table(path := tmp_path / "t", keys)
    write_rows(cluster, path, {9: keys[1]}, "overwrite_partitions")
    assert read_keys(cluster, path) == {0: keys[0], 9: keys[1]}


@pytest.mark.parametrize(
    ("write_table", "old_key", "new_key", "message"),
    [
        (write_with_duckdb, "03", 3, "key=03 has a string"),
        (write_with_duckdb, 20260301, date(2026, 3, 1), "key=20260301 has a string"),
        (write_with_polars, date(2026, 3, 1), "2026-03-01", "type date"),
    ],
)
def test_partition_value_of_another_type_is_refused(
    cluster, tmp_path, write_table, old_key, new_key, message
):
    write_table(path := tmp_path / "t", [old_key])
    with pytest.raises(tm.JobFailed, match=message):
        write_rows(cluster, path, {9: new_key}, "overwrite_partitions")
    assert read_keys(cluster, path) == {0: old_key}


def test_none_and_empty_string_are_replaced_separately(cluster, tmp_path):
    write_rows(cluster, path := tmp_path / "t", {0: None, 1: ""}, "error")
    write_rows(cluster, path, {2: None}, "overwrite_partitions")
    assert read_keys(cluster, path) == {1: "", 2: None}
    write_rows(cluster, path, {3: ""}, "overwrite_partitions")
    assert read_keys(cluster, path) == {2: None, 3: ""}


def test_renamed_partition_is_read_and_replaced(cluster, tmp_path):
    first_day, second_day = date(2026, 3, 1), date(2026, 3, 2)
    write_rows(cluster, path := tmp_path / "t", {0: first_day}, "append")
    (path / f"key={first_day}").rename(path / f"key={second_day}")
    assert read_keys(cluster, path) == {0: second_day}
    write_rows(cluster, path, {1: second_day}, "overwrite_partitions")
    assert read_keys(cluster, path) == {1: second_day}


def test_repeated_commit_id_is_reported(cluster, tmp_path):
    pipeline = tm.from_items([{"id": 0, "key": 1}]).write(tmp_path / "t", BY_KEY, mode="append")
    first, second = (cluster.run(pipeline, commit_id="day-1") for _ in range(2))
    assert "already has the commit" not in " ".join(first.notes)
    assert "already has the commit 'day-1'" in " ".join(second.notes)
