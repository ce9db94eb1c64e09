"""`filters=` selects the same rows from columns, from objects and with row group statistics."""

import io
import operator
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tidemill as tm
from support.formats import read_values
from tidemill_core.errors import InputError, UsageError

NAN = float("nan")
VALUES_BY_COLUMN = {
    "int": [-(2**63), -1, 0, 7, 2**53 + 1, 2**63 - 1],
    "float": [-0.0, 0.1, 7.0, 1e300, NAN],
    "str": ["", "7", "Z", "a", "é", "\U0001f600"],
    "bool": [False, True],
    "date": [date(1, 1, 1), date(2026, 3, 1), date(2026, 3, 2)],
    "time": [datetime(2026, 3, 1, tzinfo=UTC), datetime(2026, 3, 1, 0, 0, 0, 1, tzinfo=UTC)],
    "decimal": [Decimal("-1.5"), Decimal("0.1"), Decimal("7.0")],
}
OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda cell, values: any(cell == value for value in values),
    "not in": lambda cell, values: all(cell != value for value in values),
}


def write_parquet(rows, row_group_size):
    stream = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), stream, row_group_size=row_group_size)
    return stream.getvalue()


def make_condition(generator):
    column, name = generator.choice(list(VALUES_BY_COLUMN)), generator.choice(list(OPERATORS))
    literals = [value for value in VALUES_BY_COLUMN[column] if value is not NAN]
    if name.endswith("in"):
        return column, name, generator.sample([*literals, None], generator.randrange(3))
    return column, name, generator.choice(literals + [None] * (name in ("==", "!=")))


def is_met(row, column, name, value):
    if row[column] is None:
        return (name == "==" and value is None) or (name == "in" and None in value)
    return OPERATORS[name](row[column], value)


def test_random_filters_select_the_rows_that_python_does():
    generator = random.Random(15)
    rows = [
        {"id": index} | {n: generator.choice([*v, None]) for n, v in VALUES_BY_COLUMN.items()}
        for index in range(24)
    ]
    data = write_parquet(rows, row_group_size=3)
    for _ in range(150):
        filters = [
            [make_condition(generator) for _ in range(generator.randint(1, 2))]
            for _ in range(generator.randint(1, 2))
        ]
        expected = [
            {"id": row["id"]}
            for row in rows
            if any(all(is_met(row, *condition) for condition in each) for each in filters)
        ]
        assert read_values(tm.Parquet(columns=["id"], filters=filters), data) == expected, filters


@pytest.mark.parametrize("options", [{}, {"types": {"n": int}}])
def test_row_groups_outside_the_filter_are_not_read(options):
    data = bytearray(write_parquet([{"n": n} for n in range(20)], row_group_size=10))
    data[4:24] = bytes(20)
    filtered = tm.Parquet(filters=[("n", ">", 17)], **options)
    assert read_values(filtered, bytes(data)) == [{"n": 18}, {"n": 19}]
    with pytest.raises(InputError, match="corrupt"):
        read_values(tm.Parquet(filters=[("n", ">", 7)], **options), bytes(data))


def test_filter_errors_name_the_column():
    with pytest.raises(InputError, match="cannot compare 'ten' in the column 'n'"):
        read_values(tm.Csv(filters=[("n", ">", 9)]), "id,n\na,10\nb,ten\n")
    with pytest.raises(InputError, match="filters= has the column 'm'"):
        read_values(tm.Csv(filters=[("m", ">", 9)]), "id,n\na,10\n")
    with pytest.raises(InputError, match="line 3: 'n'"):
        read_values(tm.Csv(types={"n": int}, filters=[("n", ">", 9)]), "id,n\na,1\nb,ten\n")


@pytest.mark.parametrize(
    "filters",
    ["n > 1", ("n", ">", 1), [("n", "~", 1)], [("n", "in", "ab")], [("n", "<", None)], [[]]],
)
def test_invalid_filters_raise(filters):
    with pytest.raises(UsageError):
        tm.Parquet(filters=filters)
