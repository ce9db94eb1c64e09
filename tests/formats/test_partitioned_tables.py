"""`partition_by=`, partition columns, the table modes and `tm.Pickle`, through whole jobs."""

import dataclasses
import importlib.util
import json
import shutil
import subprocess
import sys
from collections import Counter
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import tidemill as tm
from support.requirements import require_dependency
from tidemill.testing import run_job
from tidemill_core.errors import UsageError

FORMATS = [tm.Parquet, tm.Csv, tm.JsonLines]
AWKWARD_VALUES = ["007", "7", "a/b", "x=y", "50%", "%41", "New York", "é:*?", "..", "a\nb", None]
SPARK_READER = """
import json, sys
from benchmarks import isolation
from benchmarks.engines.pyspark_rdds import open_spark_context
isolation.enter_loopback_namespace()
with open_spark_context():
    from pyspark.sql import SparkSession
    rows = SparkSession.builder.getOrCreate().read.parquet(sys.argv[1]).collect()
print(json.dumps(sorted(map(list, rows))))
"""


def write_rows(cluster, rows, path, format, **options):
    return cluster.run(tm.from_items(rows).write(path, format, **options))


def read_rows(cluster, path, format):
    return [row for _, row in tm.read(path, format).collect(cluster)]


def list_parts(path):
    return sorted(str(part.relative_to(path)) for part in path.rglob("part-*"))


def snapshot_files(path):
    return {file: file.is_file() and file.read_bytes() for file in path.rglob("*")}


@pytest.mark.parametrize("format", FORMATS)
def test_partition_values_round_trip_with_their_types(cluster, tmp_path, format):
    codes = [*AWKWARD_VALUES, "", "__HIVE_DEFAULT_PARTITION__"]
    rows = [
        {
            "id": f"{index:02}",
            "code": code,
            "n": index - 1 if index else None,
            "day": date(2026, 3, index + 1),
            "at": datetime(2026, 3, 1, index, 30),
            "flag": index % 2 == 0,
        }
        for index, code in enumerate(codes)
    ]
    write_rows(cluster, rows, tmp_path / "t", format(partition_by=list(rows[0])[1:]))
    actual = sorted(read_rows(cluster, tmp_path / "t", format()), key=lambda row: row["id"])
    assert repr(actual) == repr(rows)


def test_other_engines_read_a_created_and_appended_table(cluster, tmp_path):
    path, format = tmp_path / "t", tm.Parquet(partition_by=["code"])
    rows = [{"id": index, "code": code} for index, code in enumerate(AWKWARD_VALUES)]
    write_rows(cluster, rows[:6], path, format)
    write_rows(cluster, rows[6:], path, format, mode="append")
    assert (path / "code=a%2Fb").is_dir() and (path / "code=New York").is_dir()
    assert pl.read_parquet(path).sort("id").to_dicts() == rows
    query = "select id, code from read_parquet(?) order by id"
    assert duckdb.execute(query, [f"{path}/*/*.parquet"]).fetchall() == list(
        enumerate(AWKWARD_VALUES)
    )
    # PyArrow cannot convert a null partition value to its default categorical type.
    partitioning = ds.partitioning(pa.schema({"code": pa.string()}), flavor="hive")
    frame = pd.read_parquet(path, partitioning=partitioning).sort_values("id")
    assert pl.from_pandas(frame).to_dicts() == rows


def test_spark_reads_a_table(cluster, tmp_path):
    require_dependency(importlib.util.find_spec("pyspark"), "PySpark (`pip install --group spark`)")
    has_tools = all(map(shutil.which, ("java", "unshare", "ip")))
    require_dependency(
        has_tools and not subprocess.call(["unshare", "-rn", "true"]), "Java and network namespaces"
    )
    path, format = tmp_path / "t", tm.Parquet(partition_by=["code"])
    rows = [{"id": index, "code": code} for index, code in enumerate(AWKWARD_VALUES)]
    write_rows(cluster, rows[:2], path, format)
    write_rows(cluster, rows, path, format, mode="overwrite_partitions")
    output = subprocess.check_output(
        [sys.executable, "-c", SPARK_READER, path], cwd=Path(__file__).parents[2]
    )
    assert json.loads(output.splitlines()[-1]) == list(map(list, enumerate(AWKWARD_VALUES)))


def test_thousand_values_from_many_tasks_make_one_file_each(tmp_path):
    source = tmp_path / "numbers.txt"
    source.write_text("".join(f"{number}\n" for number in range(200_000)))
    job = tm.read(source).map(
        lambda _, line: (None, {"n": int(line), "text": line * 40, "k": int(line) % 1000})
    )
    with tm.connect(slots=2, memory="128MB") as cluster:
        report = cluster.run(
            job.write(tmp_path / "t", tm.Parquet(partition_by=["k"])), split_size="300KB"
        )
    assert report.counters["output_records"] == 200_000
    assert len(list_parts(tmp_path / "t")) == 1000
    part = pq.read_table(tmp_path / "t/k=999/part-00000.parquet", partitioning=None)
    assert part["n"].to_pylist() == list(range(999, 200_000, 1000))


def test_reducer_output_is_partitioned_and_parts_share_one_schema(cluster, tmp_path):
    def total(key, values):
        yield None, {"k": key, "n": sum(values), **({"note": "x"} if key == "b" else {})}

    (tmp_path / "in.txt").write_text("a\nb\nb\nc\n")
    job = tm.Job(
        mapper=lambda _, line: [(line, 1)], reducer=total, output=tm.Parquet(partition_by=["k"])
    )
    cluster.run(job, tmp_path / "in.txt", tmp_path / "t", reducers=3)
    assert pl.read_parquet(tmp_path / "t").sort("k").rows() == [
        (1, None, "a"),
        (2, "x", "b"),
        (1, None, "c"),
    ]
    assert run_job(job, "a") == [(None, {"k": "a", "n": 1})]


def test_json_lines_partitions_keep_absent_fields_absent(cluster, tmp_path):
    rows = [{"k": "a", "x": [1]}, {"k": "a", "y": {"z": None}}]
    write_rows(cluster, rows, tmp_path / "t", tm.JsonLines(partition_by=["k"]))
    lines = (tmp_path / "t/k=a/part-00000.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [{"x": [1]}, {"y": {"z": None}}]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"x": 1}], "rows have the fields"),
        ([{"k": 1}], "names every column"),
        ([{"k": 1.5, "x": 1}], "has the type float"),
        ([{"k": "x" * 300, "x": 1}], "too long"),
        ([{"k": 1, "x": 1}, {"k": "1", "x": 1}], "one type"),
    ],
)
def test_invalid_partition_values_fail_the_job(cluster, tmp_path, rows, message):
    with pytest.raises(tm.JobFailed, match=message):
        write_rows(cluster, rows, tmp_path / "t", tm.Csv(partition_by=["k"]))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("format", FORMATS)
def test_modes_change_only_their_files(cluster, tmp_path, format):
    path, output = tmp_path / "t", format(partition_by=["day"])

    def write_day_rows(text, **options):
        rows = [{"day": int(word[1]), "v": word} for word in text.split()]
        cluster.run(tm.from_items(rows).write(path, output), **options)
        return " ".join(row["v"] for row in read_rows(cluster, path, format()))

    assert write_day_rows("a1 a2") == "a1 a2"
    assert write_day_rows("b2 b3", mode="append", commit_id="b") == "a1 a2 b2 b3"
    assert write_day_rows("b2 b3", mode="append", commit_id="b") == "a1 a2 b2 b3"
    assert write_day_rows("c2 c4", mode="overwrite_partitions") == "a1 c2 b3 c4"
    assert len(list_parts(path)) == 4
    assert write_day_rows("d5", mode="overwrite") == "d5"


@pytest.mark.parametrize(
    ("row", "format", "message"),
    [
        ({"k": 1, "n": "1"}, tm.Parquet(partition_by=["k"]), "'n' does not fit its type int64"),
        ({"k": 1, "n": 1.5}, tm.Parquet(partition_by=["k"]), "'n' does not fit its type int64"),
        ({"k": 1, "n": 1, "extra": 1}, tm.Parquet(partition_by=["k"]), "the field 'extra'"),
        ({"k": "1", "n": 1}, tm.Parquet(partition_by=["k"]), "values of type int"),
        ({"k": 1, "n": 1}, tm.Parquet(), r"partition_by=\['k'\]"),
        ({"k": 1, "n": 1}, tm.Csv(partition_by=["k"]), r"has \.parquet files"),
    ],
)
def test_append_that_does_not_fit_changes_nothing(cluster, tmp_path, row, format, message):
    write_rows(cluster, [{"k": 1, "n": 1}], tmp_path / "t", tm.Parquet(partition_by=["k"]))
    before = snapshot_files(tmp_path)
    with pytest.raises(tm.JobFailed, match=message):
        write_rows(cluster, [row], tmp_path / "t", format, mode="append")
    assert snapshot_files(tmp_path) == before


def test_append_to_csv_follows_the_header(cluster, tmp_path):
    path, format = tmp_path / "t", tm.Csv(compression="gzip")
    write_rows(cluster, [{"a": 1, "b": 2, "c": 3}], path, format, mode="append")
    write_rows(cluster, [{"c": 6, "a": 4}], path, format, mode="append")
    assert [list(row.items()) for row in read_rows(cluster, path, tm.Csv())] == [
        [("a", "1"), ("b", "2"), ("c", "3")],
        [("a", "4"), ("b", ""), ("c", "6")],
    ]
    with pytest.raises(tm.JobFailed, match="the field 'd'"):
        write_rows(cluster, [{"d": 1}], path, format, mode="append")


def test_overwrite_partitions_of_a_table_from_another_engine(cluster, tmp_path):
    table = pa.table({"city": ["New York", "Oslo"], "n": pa.array([1, 2], pa.int16())})
    pq.write_to_dataset(table, tmp_path / "t", ["city"])
    rows, format = [{"city": "New York", "n": 3}], tm.Parquet(partition_by=["city"])
    write_rows(cluster, rows, tmp_path / "t", format, mode="overwrite_partitions")
    frame = pl.read_parquet(tmp_path / "t").sort("n")
    assert (frame.rows(), frame.schema["n"]) == ([(2, "Oslo"), (3, "New York")], pl.Int16)
    with pytest.raises(UsageError, match="not in its manifest"):
        write_rows(cluster, rows, tmp_path / "t", format, mode="overwrite")


@pytest.mark.parametrize("format", [tm.Parquet, tm.Csv])
def test_append_to_files_that_store_the_partition_column(cluster, tmp_path, format):
    (directory := tmp_path / "t/k=a").mkdir(parents=True)
    frame = pl.DataFrame({"k": ["a"], "u": ["x"], "v": ["y"]})
    write = frame.write_csv if format is tm.Csv else frame.write_parquet
    write(directory / f"0{format().suffix}")
    row = {"k": "b", "u": "z", "v": "w"}
    write_rows(cluster, [row], tmp_path / "t", format(partition_by=["k"]), mode="append")
    assert read_rows(cluster, tmp_path / "t", format()) == [*frame.to_dicts(), row]


def test_append_with_no_rows_fixes_no_types(cluster, tmp_path):
    (tmp_path / "empty.txt").touch()
    format = tm.Parquet(columns=["n"])
    cluster.run(tm.read(tmp_path / "empty.txt").write(tmp_path / "t", format, mode="append"))
    assert read_rows(cluster, tmp_path / "t", tm.Parquet()) == []
    write_rows(cluster, [{"n": 1}], tmp_path / "t", format, mode="append")
    none = tm.read(tmp_path / "t", tm.Parquet(filters=[("n", "<", 0)]))
    cluster.run(none.write(tmp_path / "t", format, mode="append"))
    assert pl.read_parquet(tmp_path / "t").to_dicts() == [{"n": 1}]


def test_invalid_mode_options_raise(cluster, tmp_path):
    job = tm.from_items([{"k": 1, "n": 1}])
    for path, format, options, message in [
        ("t", tm.Csv(), {"mode": "overwrite_partitions"}, "partition_by="),
        ("t.csv", tm.Csv(), {"mode": "append"}, "is one file"),
        ("t.csv", tm.Csv(partition_by=["k"]), {}, "single file"),
        ("t", tm.Csv(), {"mode": "upsert"}, "must be one of"),
        ("t", tm.Csv(), {"mode": "append", "overwrite": True}, "conflicts"),
        ("t", tm.Csv(), {"commit_id": "1"}, "needs the mode"),
    ]:
        with pytest.raises(UsageError, match=message):
            cluster.run(job.write(tmp_path / path, format), **options)
    assert list(tmp_path.iterdir()) == []


@dataclasses.dataclass
class Visit:
    page: str
    month: int


def test_directories_of_other_engines_become_columns(cluster, tmp_path):
    for directory in ("year=2026/month=03", "year=2026/month=10"):
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "data.csv").write_text("page,user\nhome,ann\n")
    assert read_rows(cluster, tmp_path, tm.Csv()) == [
        {"page": "home", "user": "ann", "year": 2026, "month": month} for month in ("03", "10")
    ]
    typed = tm.Csv(rows=Visit, filters=[("month", "<", 4), ("user", "==", "ann")])
    assert [vars(row) for row in read_rows(cluster, tmp_path, typed)] == [
        {"page": "home", "month": 3}
    ]
    plain = read_rows(cluster, tmp_path, tm.Csv(hive_partitioning=False))
    assert plain == [{"page": "home", "user": "ann"}] * 2


@pytest.mark.parametrize("format", FORMATS)
def test_filters_skip_directories_and_select_rows(cluster, tmp_path, format):
    rows = [{"day": date(2026, 3, day), "n": n, "v": "x"} for day in (1, 2) for n in (9, 10)]
    write_rows(cluster, rows, tmp_path / "t", format(partition_by=["day"]))
    # A damaged file fails any job that lists or reads it.
    next((tmp_path / "t/day=2026-03-01").iterdir()).write_bytes(b"\xff")
    filtered = format(columns=["day"], filters=[("day", ">=", "2026-03-02"), ("n", ">", 9)])
    assert read_rows(cluster, tmp_path / "t", filtered) == [{"day": date(2026, 3, 2)}]
    assert read_rows(cluster, tmp_path / "t", format(filters=[("day", "==", None)])) == []
    with pytest.raises(UsageError, match="has 1 bytes instead of"):
        read_rows(cluster, tmp_path / "t", format())


def test_parquet_schema_sets_the_types_that_are_written_and_read(cluster, tmp_path):
    price = pa.decimal128(9, 2)
    schema = pa.schema([pa.field("id", pa.int16(), False), ("price", price), ("k", pa.int8())])
    output = tm.Parquet(schema=schema, partition_by=["k"])
    write_rows(cluster, [{"k": 3, "id": 1, "price": Decimal("1.5")}], tmp_path / "t", output)
    assert pq.read_schema(tmp_path / "t/k=3/part-00000.parquet") == schema.remove(2)
    evolved = pa.schema({"k": pa.string(), "id": pa.float64(), "added": pa.date32()})
    actual = read_rows(cluster, tmp_path / "t", tm.Parquet(schema=evolved))
    assert repr(actual) == repr([{"k": "3", "id": 1.0, "added": None}])
    for row, message in [({"k": 1, "price": 1}, "not nullable"), ({"k": 1, "id": 2**20}, "int16")]:
        with pytest.raises(tm.JobFailed, match=message):
            write_rows(cluster, [row], tmp_path / "u", output)


def test_pickle_returns_pairs_exactly_from_any_split(cluster, tmp_path):
    values = [Fraction(1, 3), {1: {2.0}}, (True, 1, 1.0), b"\0", None, 2**80, Counter("aab")]
    pairs = [((index, frozenset([index])), values[index % 7]) for index in range(3000)]
    job = tm.from_pairs(pairs)
    cluster.run(job.write(tmp_path / "pairs.pickle"))
    actual = tm.read(tmp_path / "pairs.pickle", tm.Pickle()).collect(cluster, split_size="20KB")
    assert repr(list(actual)) == repr(pairs)
    data = (tmp_path / "pairs.pickle").read_bytes()
    for damaged in (data[:-12], data[:500] + b"?" + data[501:]):
        (tmp_path / "pairs.pickle").write_bytes(damaged)
        with pytest.raises(tm.JobFailed, match="truncated or corrupt"):
            tm.read(tmp_path / "pairs.pickle", tm.Pickle()).collect(cluster)
