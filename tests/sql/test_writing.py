"""`tm.Sql` as an output, with no faults."""

from dataclasses import make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import tidemill as tm
from support.command import run_tidemill
from tidemill_core.columnar.batches import ObjectBatch
from tidemill_core.errors import ContractError, UsageError
from tidemill_core.runtime.task_context import TaskContext
from tidemill_proto.job_pb2 import Assignment

JOB_ID = "0123456789ab"


def stage_rows(format, attempt_id, rows):
    task = TaskContext(assignment=Assignment(job_id=JOB_ID, attempt_id=attempt_id))
    writer = format.open_task_writer(task)
    for row in rows:
        writer.put(ObjectBatch([None], [writer.snapshot_value(row)]))
    writer.close()
    return writer.result


def write_rows(format, *rows_by_task, mode="append", commit_id=""):
    """Run the commit protocol in this process."""
    format.prepare(JOB_ID, mode)
    try:
        results = [stage_rows(format, str(i), rows) for i, rows in enumerate(rows_by_task)]
        format.publish(JOB_ID, mode, results, commit_id)
    finally:
        format.clean_up(JOB_ID)


def test_modes(database, cluster):
    def run(numbers, **options):
        totals = tm.from_items(numbers, partitions=2).map(lambda _, n: (n % 2, n))
        pipeline = totals.reduce_by_key(tm.Sum()).write(format=database.make_format("totals"))
        report = cluster.run(pipeline, reducers=2, **options)
        assert report.counters["output_records"] == 2
        return database.execute("SELECT key, value FROM totals ORDER BY 1, 2")

    assert run([1, 2, 3]) == [(0, 2), (1, 4)]
    with pytest.raises(tm.JobFailed, match="table totals already exists"):
        run([5, 6])
    assert run([5, 6], mode="append") == [(0, 2), (0, 6), (1, 4), (1, 5)]
    assert run([7, 8], mode="overwrite") == [(0, 8), (1, 7)]
    assert database.list_tables() == ["totals"]


def test_job_can_overwrite_the_table_that_it_reads(database, cluster):
    database.create_table("numbers", "n integer PRIMARY KEY", [(n,) for n in range(100)])
    table = database.make_format("numbers", partition_column="n", partitions=3)
    doubled = tm.read(format=table).map(lambda _, row: (None, {"n": 2 * row["n"]}))

    cluster.run(doubled.write(format=table, mode="overwrite"))

    assert database.execute("SELECT count(*), sum(n) FROM numbers") == [(100, 9900)]


def test_names_and_values_stay_text(database, cluster):
    table, column, text = 'a"; DROP TABLE b; --', 'x" {y}, $1 ?', "'); DELETE FROM b; --"
    database.create_table("b", "n integer", [(1,)])

    write_rows(database.make_format(table), [{column: text}, {column: "z"}])

    source = database.make_format(table, partition_column=column, partitions=2)
    assert tm.read(format=source).collect(cluster) == [(None, {column: t}) for t in (text, "z")]
    assert database.execute("SELECT n FROM b") == [(1,)]


ROW = {
    "flag": True,
    "small": -(2**63),
    "huge": 2**64 + 1,
    "ratio": 0.1,
    "price": Decimal("-10000.0010"),
    "name": "é\t\\N",
    "blob": b"\0\xff",
    "day": date(2026, 3, 1),
    "clock": time(1, 2, 3, 4),
    "naive": datetime(1999, 3, 1, 1, 2, 3, 4),
    "zoned": datetime(2026, 3, 1, tzinfo=UTC),
    "span": timedelta(-1, 2, 3),
    "id": UUID(int=7),
    "items": [1, None],
    "nested": {"a": {"b": "c"}},
    "nothing": None,
}


def test_postgres_stores_every_type_exactly(postgres):
    postgres.execute('CREATE SCHEMA "my.schema"')

    write_rows(postgres.make_format("t", schema="my.schema"), [ROW, dict.fromkeys(ROW)])

    rows = postgres.execute('SELECT * FROM "my.schema".t')
    assert rows == [tuple(ROW.values()), (None,) * len(ROW)]
    assert postgres.list_tables() == ["t"]


def test_frames_and_mixed_time_zones_keep_their_instants(postgres, cluster):
    noon = datetime(2026, 7, 1, 12, tzinfo=UTC)
    zones = [ZoneInfo("Europe/Oslo"), timezone(timedelta(hours=-3, minutes=-30))]
    write_rows(postgres.make_format("t"), [{"at": noon.astimezone(zone)} for zone in zones])
    frame = pl.DataFrame({"at": [noon]}).cast(pl.Datetime("ns", "Asia/Tokyo"))

    cluster.run(tm.from_frame(frame).write(format=postgres.make_format("t"), mode="append"))

    assert postgres.execute("SELECT at FROM t") == [(noon,)] * 3


def test_lone_surrogate_is_reported(database):
    with pytest.raises(ContractError, match="has a lone surrogate"):
        write_rows(database.make_format("t"), [{"text": "\ud800"}])


def test_sqlite_stores_other_types_as_text(sqlite):
    write_rows(sqlite.make_format("t"), [ROW])

    assert sqlite.execute("SELECT huge, price, naive, span, nested, blob FROM t") == [
        (
            *(str(2**64 + 1), "-10000.0010", "1999-03-01 01:02:03.000004"),
            *(-86397.999997, '{"a":{"b":"c"}}', b"\0\xff"),
        )
    ]


def test_tasks_with_different_columns_and_types_make_one_table(database):
    first, second = [{"a": 1, "b": None}, {"a": np.float32(0.5)}], [{"a": 2, "b": "x", "c": 3}]

    write_rows(database.make_format("t"), first, [], second)

    rows = database.execute("SELECT a, b, c FROM t ORDER BY a")
    assert rows == [(0.5, None, None), (1.0, None, None), (2.0, "x", 3)]
    with pytest.raises(ContractError, match="'a' mixes bigint and text"):
        write_rows(database.make_format("u"), [{"a": 1}], [{"a": "x"}])


def test_values_are_converted_to_the_types_of_an_existing_table(postgres):
    postgres.execute("CREATE TYPE mood AS ENUM ('calm')")
    columns = "id serial, m mood, tags text[], grid int[], doc jsonb, n int, code varchar(2)"
    postgres.create_table("t", columns, [])
    format = postgres.make_format("t")
    row = {"m": "calm", "tags": ["a,b"], "grid": [[1], [None]], "doc": 5, "n": 2.0, "code": "ab"}

    write_rows(format, [row])

    assert postgres.execute("SELECT * FROM t") == [(1, *row.values())]
    for lossy_row in ({"n": 2.5}, {"n": Decimal("2.5")}, {"code": "abc"}):
        with pytest.raises(tm.UsageError, match=r"invalid input|too long"):
            write_rows(format, [lossy_row])


@pytest.mark.parametrize("rows", [[{"id": 2}, {"id": 2}], [{"id": 2, "other": 1}]])
def test_failed_overwrite_keeps_the_old_rows(database, rows):
    database.create_table("t", "id integer PRIMARY KEY", [(1,)])

    with pytest.raises(tm.UsageError, match=r"(?i)unique|no column"):
        write_rows(database.make_format("t"), rows, mode="overwrite")

    assert database.execute("SELECT id FROM t") == [(1,)]
    assert database.list_tables() == ["t"]


def test_overwrite_never_cascades_to_another_table(postgres):
    postgres.create_table("parent", "id integer PRIMARY KEY", [(1,)])
    postgres.create_table("child", "id integer REFERENCES parent ON DELETE CASCADE", [(1,)])

    with pytest.raises(tm.UsageError, match="would change the table child"):
        write_rows(postgres.make_format("parent"), [{"id": 1}], mode="overwrite")


def test_output_with_no_rows(database):
    database.create_table("old", "id integer", [(1,)])

    write_rows(database.make_format("old"), [], mode="overwrite")
    write_rows(database.make_format("declared", types={"id": int, "at": datetime}), [])
    write_rows(database.make_format("unknown"), [])

    assert database.list_tables() == ["declared", "old"]
    assert database.execute("SELECT id FROM old UNION ALL SELECT id FROM declared") == []


def test_only_accepted_attempts_are_published_and_only_once(database):
    format = database.make_format("t")
    format.prepare(JOB_ID, "error")
    stage_rows(format, "loser", [{"n": 1}])
    result = stage_rows(format, "winner", [{"n": 2}])

    format.publish(JOB_ID, "error", [result])
    format.publish(JOB_ID, "error", [result])

    assert format.clean_up(JOB_ID) is True
    assert format.clean_up(JOB_ID) is None
    assert database.execute("SELECT n FROM t") == [(2,)]


def test_cleanup_fences_off_late_attempts(database):
    format = database.make_format("t")
    format.prepare(JOB_ID, "append")
    result = stage_rows(format, "first", [{"n": 1}])

    assert format.clean_up(JOB_ID) is False

    with pytest.raises(tm.UsageError, match="has no table _tidemill_"):
        format.publish(JOB_ID, "append", [result])
    with pytest.raises(tm.UsageError, match="has no table _tidemill_"):
        stage_rows(format, "late", [{"n": 1}])
    assert database.list_tables() == []


def test_missing_staged_rows_are_detected(database):
    format = database.make_format("t")
    format.prepare(JOB_ID, "append")
    result = stage_rows(format, "first", [{"n": 1}])
    database.execute(f"DELETE FROM {database.list_tables()[1]}")

    with pytest.raises(tm.UsageError, match="has 0 of the job's 1 rows"):
        format.publish(JOB_ID, "append", [result])


def test_unusable_outputs_are_refused_at_submission(sqlite, cluster, tmp_path):
    items = tm.from_items([1])
    to_table = items.write(format=sqlite.make_format("t"))

    with pytest.raises(tm.UsageError, match="would be unused"):
        cluster.run(to_table, None, tmp_path / "out")
    with pytest.raises(tm.UsageError, match="is for files"):
        cluster.run(to_table, mode="overwrite_partitions")
    with pytest.raises(tm.UsageError, match="no commit id is recorded"):
        cluster.run(items.write(format=tm.NoOutput()), mode="append", commit_id="a")
    with pytest.raises(tm.UsageError, match="A query cannot be an output"):
        cluster.run(items.write(format=sqlite.make_format(query="SELECT 1")))


def test_job_file_with_relative_path_is_checked_without_writing_and_then_run(sqlite, tmp_path):
    sqlite.create_table("orders", "city text", [("Oslo",), ("Oslo",)])
    url = sqlite.url.replace(f"{tmp_path}/", "")
    (tmp_path / "job.py").write_text(
        "import tidemill as tm\n"
        "job = tm.Job(mapper=lambda _, row: [(row['city'], 1)], reducer=tm.Sum(),\n"
        f"    input=tm.Sql({url!r}, table='orders', partition_column='city'),\n"
        f"    output=tm.Sql({url!r}, table='cities'))\n"
    )

    checked = run_tidemill("check", "job.py", cwd=tmp_path)
    assert "A sample of 2 records gives 1." in checked.stdout, checked.stderr
    assert sqlite.list_tables() == ["orders"]

    result = run_tidemill("run", "job.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert sqlite.execute("SELECT * FROM cities") == [("Oslo", 2)]


def test_table_output_follows_caches_joins_sorts_and_loops(sqlite, cluster, tmp_path, capsys):
    sqlite.create_table("orders", "city text, cents integer", [("Oslo", 1), ("Riga", 2)])
    (tmp_path / "cities.csv").write_text("city,country\nOslo,NO\nRiga,LV\n")
    orders = tm.read(format=sqlite.make_format("orders", partition_column="cents"))
    cents = orders.map(lambda _, row: (row["city"], row["cents"])).cache()
    countries = tm.read(tmp_path / "cities.csv", tm.Csv()).map(lambda _, row: tuple(row.values()))

    def double(city, values, context):
        [value] = values
        context.count("changed", int(value < 4))
        yield city, 2 * value

    loop = tm.Job(reducer=double).repeat(9, while_counter="changed")
    joined = cents.map_reduce(loop).join(countries).order_by()
    pipeline = joined.write(format=sqlite.make_format("joined"))
    pipeline.explain()
    cluster.run(pipeline)

    assert sorted(sqlite.execute("SELECT * FROM joined")) == [("Oslo", 8, "NO"), ("Riga", 16, "LV")]
    assert "publish:\n  => table joined" in capsys.readouterr().out


def test_testing_api_reads_the_database_and_does_not_write_it(sqlite):
    sqlite.create_table("orders", "cents integer", [(1,), (2,)])
    orders = tm.read(format=sqlite.make_format("orders", partition_column="cents", partitions=2))

    pairs = tm.testing.run_job(orders.write(format=sqlite.make_format("copy")))

    assert pairs == [(None, {"cents": 1}), (None, {"cents": 2})]
    assert sqlite.list_tables() == ["orders"]


@pytest.mark.parametrize("name", ["loads", "l" * 63])
def test_table_accepts_one_commit_with_each_id(database, name):
    def write_number(number, **options):
        write_rows(database.make_format(name), [{"n": number}], **options)
        return [n for (n,) in database.execute(f"SELECT n FROM {name} ORDER BY n")]

    assert write_number(1, commit_id="a'é") == [1]
    assert write_number(2, commit_id="a'é") == [1]
    with pytest.raises(UsageError, match="no column"):
        write_rows(database.make_format(name), [{"unknown": 0}], commit_id="b")
    assert write_number(3, commit_id="b") == [1, 3]
    assert write_number(4, mode="overwrite") == [4]
    assert database.list_tables() == [name]
    assert write_number(5, commit_id="b") == [4, 5]
    database.execute(f"DROP TABLE {name}")
    assert write_number(6, commit_id="b") == [6]


@pytest.mark.parametrize(
    ("name", "message"), [("public.sales", "schema='public'"), ("Sales", "table='sales'")]
)
def test_other_spelling_of_a_table_creates_no_second_one(postgres, name, message):
    postgres.execute("CREATE TABLE Sales (n integer)")
    with pytest.raises(UsageError, match=message):
        write_rows(postgres.make_format(name), [{"n": 1}])
    assert postgres.list_tables() == ["sales"]


def test_declared_json_column_stores_scalars_of_any_type(postgres, cluster):
    values = ["123", 123, True, "hello", 1.5]
    rows = tm.from_items([{"value": value} for value in values], partitions=1)
    cluster.run(rows.write(format=postgres.make_format("settings", types={"value": dict})))
    assert postgres.execute("SELECT value FROM settings") == [(value,) for value in values]


def test_job_is_named_after_the_table_that_it_reads(sqlite, cluster):
    sqlite.create_table("orders", "n integer", [(1,)])
    pipeline = tm.read(format=sqlite.make_format("orders")).write(format=tm.NoOutput())
    assert cluster.run(pipeline).name == "read on table orders"


def test_skipped_records_of_a_table_output_are_said_to_be_in_the_logs(sqlite, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"n": 1}\n{bad\n')
    (tmp_path / "job.py").write_text(
        "import tidemill as tm\n"
        f"job = tm.read(format=tm.JsonLines()).write(format=tm.Sql({sqlite.url!r}, table='t'))\n"
    )
    result = run_tidemill(
        "run", "job.py", "rows.jsonl", "--skip-unreadable-records", "1", cwd=tmp_path
    )
    assert "Skipped 1 bad record: see the job's logs." in result.stdout
    assert sqlite.execute("SELECT n FROM t") == [(1,)]


@pytest.mark.parametrize("type_name", ["json", "jsonb", "document"])
def test_strings_for_a_json_column_need_a_declared_type(postgres, type_name):
    postgres.execute("CREATE DOMAIN document AS jsonb")
    postgres.create_table("t", f"doc {type_name}", [])
    rows = [{"doc": "123"}, {"doc": None}]

    with pytest.raises(tm.UsageError, match=r"'doc' has the type json.*types=\{'doc': dict\}"):
        write_rows(postgres.make_format("t"), rows)
    for options, expected in [
        ({"types": {"doc": dict}}, "123"),
        ({"types": {"doc": str}}, 123),
        ({"rows": make_dataclass("Row", [("doc", str | None)])}, 123),
    ]:
        write_rows(postgres.make_format("t", **options), rows)
        assert postgres.execute("DELETE FROM t RETURNING doc") == [(expected,), (None,)]
