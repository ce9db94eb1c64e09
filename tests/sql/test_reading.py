"""`tm.Sql` as an input."""

import itertools
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

import tidemill as tm
from tidemill.submission import build_spec
from tidemill_core.formats.external import ExternalSplit
from tidemill_core.formats.sql.urls import parse_url


def raise_error(error):
    raise error


def read_splits(format, count=1):
    """Return the rows of each split, read in this process."""
    boundaries = format.compute_boundaries() if count > 1 else b""
    splits = (ExternalSplit(index, count, boundaries, 4096, raise_error) for index in range(count))
    return [[row for batch in format.read_split(s) for row in batch.values()] for s in splits]


_random = random.Random(1)
VALUES_BY_CASE = {
    "skewed": ("bigint", [2 ** _random.randrange(62) + i for i in range(400)]),
    "nulls": ("integer", [None if i % 5 == 0 else i for i in range(400)]),
    "dates": ("date", [str(date(2026, 1, 1) + timedelta(i * i // 50)) for i in range(400)]),
    "times": ("timestamptz", [f"2026-03-01 10:00:00.{i:06}+02" for i in range(400)]),
    "text": ("char(12)", [f"'; {{{_random.randrange(999)}}}é" for _ in range(400)]),
    "floats": ("double precision", [1 + _random.random() * 1e-13 for _ in range(400)]),
    "decimals": ("numeric", [f"{i}.01" for i in range(400)]),
    "uuids": ("uuid", [str(UUID(int=_random.getrandbits(128))) for _ in range(400)]),
}


def test_splits_are_balanced_and_have_each_row_once(database):
    for case, (column_type, values) in VALUES_BY_CASE.items():
        database.create_table(case, f"id integer, value {column_type}", enumerate(values))

        splits = read_splits(database.make_format(case, partition_column="value"), 4)

        assert sorted(row["id"] for rows in splits for row in rows) == list(range(400)), case
        assert max(map(len, splits)) <= 120, case


def test_degenerate_partition_columns_give_each_row_once(database):
    cases = [[], [None] * 5, [7] * 5, [None] * 9 + [1], [1, None] + [5] * 20 + [9]]
    for index, values in enumerate(cases):
        database.create_table(f"t{index}", "id integer, value integer", enumerate(values))
        format = database.make_format(f"t{index}", partition_column="value", partitions=3)

        splits = read_splits(format, 3)

        assert sorted(row["id"] for row in itertools.chain(*splits)) == list(range(len(values)))


def test_large_postgres_table_is_sampled_by_page(postgres):
    postgres.execute("CREATE TABLE wide (id integer, padding text) WITH (fillfactor = 10)")
    postgres.execute("INSERT INTO wide SELECT i, repeat('x', 500) FROM generate_series(1, 2500) i")

    splits = read_splits(postgres.make_format("wide", partition_column="id", columns=["id"]), 2)

    assert sorted(row["id"] for row in itertools.chain(*splits)) == list(range(1, 2501))
    assert min(map(len, splits)) > 800


def test_query_parameters_are_bound(database, cluster):
    text = "'; DROP TABLE notes; --"
    rows = [(i, text if i % 2 else "other", "2026-03-01") for i in range(1200)]
    database.create_table("notes", "id integer, body text, day date", rows)
    first, second = ("?", "?") if database.is_sqlite else ("$1", "$2")
    format = database.make_format(
        query=f"SELECT id FROM notes WHERE body = {first} AND day = {second} -- odd ids\n;",
        parameters=[text, date(2026, 3, 1)],
        partition_column="id",
        partitions=2,
    )

    pairs = tm.read(format=format).order_by(lambda _, row: row["id"]).collect(cluster, reducers=2)

    assert pairs == [(None, {"id": i}) for i in range(1, 1200, 2)]


def test_postgres_types_become_python_values(postgres):
    postgres.execute("CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN price AS numeric(5, 2)")
    values_by_expression = {
        "-10000.0010::numeric": Decimal("-10000.0010"),
        "1.5::price": Decimal("1.50"),
        "1.5::money": Decimal("1.50"),
        "2::smallint": 2,
        "'calm'::mood": "calm",
        "'10.0.0.0/8'::cidr": "10.0.0.0/8",
        f"'{UUID(int=5)}'::uuid": UUID(int=5),
        """'{"a": [1, null]}'::jsonb""": {"a": [1, None]},
        "ARRAY[[1, 2], [3, NULL]]": [[1, 2], [3, None]],
        "ARRAY[true, false]": [True, False],
        "ARRAY['2026-03-01'::date]": [date(2026, 3, 1)],
        "'2026-03-01 12:00+02'::timestamptz": datetime(2026, 3, 1, 10, tzinfo=UTC),
        "'infinity'::timestamp": datetime.max,
        "'-infinity'::date": date.min,
        "'10:00:01.5'::time": time(10, 0, 1, 500_000),
        "'-1 day 0.000001 s'::interval": timedelta(-1, 0, 1),
        "'\\x00ff'::bytea": b"\0\xff",
        "row(1, 'a')": "(1,a)",
        "NULL::numeric": None,
    }
    columns = ", ".join(f"{sql} AS c{i}" for i, sql in enumerate(values_by_expression))

    [[row]] = read_splits(postgres.make_format(query=f"SELECT {columns}"))

    assert list(row.values()) == list(values_by_expression.values())


def test_sqlite_values_keep_their_own_types(sqlite):
    values = [None] * 2000 + [2**53 + 1, 1.5, "text", b"\0"]
    sqlite.create_table("mixed", "value", [(value,) for value in values])

    splits = read_splits(sqlite.make_format("mixed", partition_column="value"), 480)

    actual = [row["value"] for row in itertools.chain(*splits)]
    assert sorted(map(repr, actual)) == sorted(map(repr, values))


def test_rows_are_dataclasses_and_unreadable_ones_can_be_skipped(database, cluster):
    @dataclass
    class Sale:
        day: date
        amount: int

    rows = [("2026-03-01", 5, "x"), ("soon", 6, "y")]
    database.create_table("sales", "day text, amount integer, unused text", rows)
    sales = tm.read(format=database.make_format("sales", rows=Sale))

    pairs = sales.map(lambda _, sale: (sale.day, sale.amount)).collect(
        cluster, skip_unreadable_records=1
    )

    assert pairs == [(date(2026, 3, 1), 5)]


def test_actions_work_on_a_table(sqlite, cluster):
    sqlite.create_table("numbers", "n integer", [(n,) for n in range(50)])
    numbers = tm.read(format=sqlite.make_format("numbers", partition_column="n"))

    assert numbers.count(cluster) == 50
    assert numbers.head(2, cluster) == [(None, {"n": 0}), (None, {"n": 1})]
    assert len(numbers.head(60, cluster)) == 50


def test_errors_name_the_problem(database):
    database.create_table("orders", "id integer", [(1,)])

    with pytest.raises(tm.UsageError, match=r"Cannot read table absent: .*(exist|no such table)"):
        read_splits(database.make_format("absent"))
    with pytest.raises(tm.UsageError, match=r"'ID2' is not in table orders, .* \['id'\]"):
        read_splits(database.make_format("orders", partition_column="ID2"), 2)


def test_error_in_the_middle_of_a_result_fails_the_read(postgres):
    query = "SELECT 1 / (9000 - i) FROM generate_series(1, 9000) AS i"

    with pytest.raises(tm.TidemillError, match="division by zero"):
        read_splits(postgres.make_format(query=query))


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("mysql://u:hunter2@host/db", {"table": "t"}),
        ("postgresql://u:hunter2@x@host/db", {"table": "t"}),
        ("postgresql://u:hunter2/x@host/db", {"table": "t"}),
        ("sqlite:///:memory:", {"table": "t"}),
        ("postgresql://u:hunter2@host/db", {}),
        ("postgresql://u:hunter2@host/db", {"table": "t", "partitions": 2}),
        ("postgresql://u:hunter2@host/db", {"table": "t", "parameters": [1]}),
    ],
)
def test_invalid_options_are_rejected_without_the_password(url, options):
    with pytest.raises(tm.UsageError) as raised:
        tm.Sql(url, **options)

    assert "hunter2" not in str(raised.value)


def test_every_spelling_of_a_password_is_a_secret():
    url = "postgresql+psycopg://u:a%40b@[::1]:5,host/db?sslmode=require&password=hunter2"

    assert parse_url(url).secrets == ("a%40b", "a@b", "hunter2")
    assert "hunter2" not in repr(tm.Sql(url, table="t"))


def test_passwords_are_found_in_a_job_that_does_not_use_them(tmp_path):
    urls = ["postgresql://u:p%C3%A9@host/db", "postgres://host/db?user=u&password=hunter2"]
    (tmp_path / "job.py").write_text(f"import tidemill as tm\nURLS = {urls}\njob = tm.Job()")

    spec = build_spec(tmp_path / "job.py", [__file__], "output", {}, lambda: None)

    assert set(spec.payload.secrets) == {"p%C3%A9", "pé", "hunter2"}
