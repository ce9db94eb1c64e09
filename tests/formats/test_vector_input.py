"""Readers give the same values as vectors, as frames and as objects."""

import json
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

import tidemill as tm
from support.formats import read_batches, read_values
from tidemill.testing import run_job
from tidemill_core.errors import ContractError, InputError
from tidemill_core.vectorizer.columns import from_batch
from tidemill_core.vectorizer.operations.json_objects import JsonObjects
from tidemill_core.vectorizer.vectors import Record

GOOD_LINES = [json.dumps({"id": n, "name": f"é{n}", "tags": [n]}) for n in range(200)]
UNUSUAL_LINES = [
    '{"tags": [], "name": null}',
    '{"\\u0069d": 1, "name": "x", "name": "y", "tags": []}',
    '{"id": 1, "name": "x", "tags": [], "extra": 1e999}',
    '{"id": 1, "name": "x", "tags": [], "extra": NaN}',
    '{"id": 1, "name": "a\tb", "tags": []}',
    "",
]
BAD_LINES = [
    '{"id": 1, "tags": [1,]}',
    '{"id": 1, "name": "\\x"}',
    '{"id": 1} {"id": 2}',
    '{"id": 1, "tags": [{}\n{"id": 2}]} {}',
    '{"id": 1, "tags": [' + "9" * 5000 + "]}",
]


def read_json_batches(line, **options):
    data = "\n".join([*GOOD_LINES, line, *GOOD_LINES]).encode()
    return read_batches(tm.JsonLines(), data, batch_bytes=2000, **options)


@pytest.mark.parametrize("line", UNUSUAL_LINES)
def test_json_projection_keeps_values(line):
    expected = [row for batch in read_json_batches(line) for row in batch.values()]
    vectors = [from_batch(batch, ("id", "absent"))[1] for batch in read_json_batches(line)]
    assert sum(isinstance(vector, JsonObjects) for vector in vectors) > len(vectors) // 2
    assert repr([row for vector in vectors for row in vector.to_objects()]) == repr(expected)
    for vector in vectors:
        if isinstance(vector, JsonObjects):
            ids = [item for item in vector.get_field("id").to_objects() if type(item) is int]
            assert ids == [row["id"] for row in vector.to_objects() if "id" in row]


@pytest.mark.parametrize("line", UNUSUAL_LINES)
def test_json_frames_do_not_depend_on_earlier_requests(line):
    expected = [batch.to_frame() for batch in list(read_json_batches(line))]
    actual = [batch.to_frame() for batch in read_json_batches(line)]
    for frame, expected_frame in zip(actual, expected, strict=True):
        assert frame.schema == expected_frame.schema
        assert frame.equals(expected_frame)


@pytest.mark.parametrize("id_text", ["1.5", "true", '"1"', "null", str(2**63)])
def test_json_frames_with_mixed_types_do_not_depend_on_earlier_requests(id_text):
    def describe_frame(batch):
        try:
            frame = batch.to_frame()
        except ContractError as error:
            return str(error)
        return frame.schema, frame.rows()

    line = f'{{"id": {id_text}, "name": "x", "tags": [1]}}'
    expected = list(map(describe_frame, list(read_json_batches(line))))
    assert list(map(describe_frame, read_json_batches(line))) == expected


@pytest.mark.parametrize("line", BAD_LINES, ids=range(len(BAD_LINES)))
@pytest.mark.parametrize("consume", [lambda b: from_batch(b, ("id",)), lambda b: b.to_frame()])
def test_json_reader_rejects_bad_line_in_unread_field(line, consume):
    with pytest.raises(InputError, match="line 201: "):
        for batch in read_json_batches(line):
            consume(batch)


def test_json_projection_stops_if_whole_rows_are_needed():
    projected_count = 0
    for batch in read_json_batches(GOOD_LINES[0]):
        vector = from_batch(batch, ("id",))[1]
        vector.to_objects()
        projected_count += len(vector) * isinstance(vector, JsonObjects)
    assert 0 < projected_count < len(GOOD_LINES) * 0.75


def select_tags(offset, row, context):
    try:
        if row["id"] % 3 == 0:
            yield row.get("name"), row
    except KeyError:
        context.count("no id")


def test_json_job_equals_interpreter(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text("\n".join((GOOD_LINES * 100 + UNUSUAL_LINES[:3]) * 3))
    job = tm.Job(input=tm.JsonLines(), mapper=select_tags)
    actual, expected = run_job(job, path), run_job(job, path, vectorize=False)
    assert actual == expected
    assert actual.counters["no id"] == expected.counters["no id"] == 3


@dataclass(slots=True, kw_only=True)
class Sale:
    day: date
    time: datetime
    price: Decimal
    count: int | None


def test_csv_dataclass_rows_are_vectors_of_their_fields():
    rows = [f"2026-01-0{n % 9 + 1},2026-01-01 10:00:0{n % 9},-0{n}.50,{n or ''}" for n in range(99)]
    data = "\n".join(["day,time,price,count", *rows]).encode()
    [batch] = read_batches(tm.Csv(rows=Sale), data)
    vector = from_batch(batch)[1]
    assert isinstance(vector, Record)
    # Blocks this small are parsed cell by cell.
    expected = read_values(tm.Csv(rows=Sale), data, batch_bytes=200)
    assert repr(vector.to_objects()) == repr(batch.values()) == repr(expected)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_line_series_equals_lines(ending):
    lines = ["", "short", "é" * 20, "", "last"]
    for text in (ending.join(lines), ending.join(lines) + ending):
        [batch] = read_batches(tm.Text(), text.encode())
        assert batch.get_value_series().equals(pl.Series(lines))


@pytest.mark.parametrize(
    ("value_type", "text", "value", "odd_text", "odd_value"),
    [
        (int, "12", 12, str(10**30), 10**30),
        (float, "1.5", 1.5, "$1,234.50", 1234.5),
        (bool, "yes", True, " F ", False),
        (Decimal, "-0.50", Decimal("-0.50"), "(2.10)", Decimal("-2.10")),
        (date, "2026-03-01", date(2026, 3, 1), "2 March 2026", date(2026, 3, 2)),
        (
            datetime,
            "2026-03-01 10:00:00",
            datetime(2026, 3, 1, 10),
            "2026-03-01T09:00:00Z",
            datetime(2026, 3, 1, 9, tzinfo=UTC),
        ),
    ],
)
def test_large_column_with_a_few_odd_cells(value_type, text, value, odd_text, odd_value):
    cells = [text] * 3000 + [odd_text, "N/A", "", "junk"] + [text] * 3000
    data = "id,cell\n" + "".join(f'{index},"{cell}"\n' for index, cell in enumerate(cells))
    errors = []
    options = tm.Csv(types={"cell": value_type | None})
    batches = list(read_batches(options, data.encode(), reject=errors.append))
    expected = [value] * 3000 + [odd_value, None, None] + [value] * 3000
    for rows in (
        [row for batch in batches for row in batch.values()],
        [row for batch in batches for row in from_batch(batch)[1].to_objects()],
    ):
        assert repr([row["cell"] for row in rows]) == repr(expected)
    [error] = errors
    assert "line 3,005: 'cell' ('junk')" in str(error)
