"""The CSV reader's dialect detection and type conversion, and the CSV writer."""

import csv
import gzip
import io
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from uuid import UUID

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.formats import JOB_PART, read_batches, read_pairs, read_values, write_pairs
from tidemill_core.errors import ContractError, InputError, UsageError
from tidemill_core.formats import Csv
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.csv import reader

Size = Enum("Size", "SMALL LARGE")
CLEAN = "city,item,count\nOslo,lamp,2\nRiga,desk,10\nLima,pen,5\n"
ROWS = list(csv.DictReader(io.StringIO(CLEAN)))
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture(params=[0, 1 << 30], ids=["polars", "row by row"])
def csv_parser(request, monkeypatch):
    monkeypatch.setattr(reader, "_MIN_POLARS_BYTES", request.param)


DIALECT_VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n") + "\x1a",
    "old mac": CLEAN.replace("\n", "\r"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", ", ").replace("lamp", '"lamp"'),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n \n\n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter on rows": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "empty first column": "," + CLEAN.replace("\n", "\n,"),
    "title": f"Stock report\n{CLEAN}",
    "title as a spreadsheet pads it": f"Stock report,,\n,,\n{CLEAN}",
    "title with commas": "Stock, north, south\n\n" + CLEAN.replace(",", ";"),
    "notes": f"# Exported today\nAuthor:,Kim\n\n{CLEAN}",
    "notes as wide as the table": f"From:,north,south\n\n{CLEAN}",
    "units": f"{HEADER}\n,,(pieces)\n{BODY}",
    "concatenated files": CLEAN.replace("Riga", f"\ufeff{HEADER}\nRiga"),
}


@pytest.mark.parametrize("text", DIALECT_VARIANTS.values(), ids=DIALECT_VARIANTS)
def test_csv_dialect_variants_give_same_rows(csv_parser, text):
    assert (
        read_values(Csv(), text) == read_values(Csv(), text, split_points=range(0, 200, 9)) == ROWS
    )


def test_csv_reads_gzip_and_utf_16():
    assert read_values(Csv(), gzip.compress(CLEAN.encode()), "a.csv.gz") == ROWS
    unicode_text = ("Title\n\n" + CLEAN.replace(",", "\t")).encode("utf-16")
    assert read_values(Csv(encoding="utf-16"), unicode_text) == ROWS


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("", {}, []),
        ("a,b\n", {}, []),
        ("zip\n007\n", {}, [{"zip": "007"}]),
        ("tags\nx\ny\na;b\n", {}, [{"tags": "x"}, {"tags": "y"}, {"tags": "a;b"}]),
        ("a;b\n1,5;2,5\n", {}, [{"a": "1,5", "b": "2,5"}]),
        ("a\tb\n1,2,3\tx\n4,5,6\ty\n", {}, [{"a": "1,2,3", "b": "x"}, {"a": "4,5,6", "b": "y"}]),
        ("a;b, EUR\nx;1,5\n", {}, [{"a": "x", "b, EUR": "1,5"}]),
        (
            "a,b,\nx,y,n/a\nx,y,1\n",
            {"columns": ["column_3"]},
            [{"column_3": "n/a"}, {"column_3": "1"}],
        ),
        (",a\n0,x\n", {}, [{"column_1": "0", "a": "x"}]),
        ("a,a,\n1,2,3\n", {}, [{"a": "1", "a_2": "2", "column_3": "3"}]),
        ("a,b\n x , y\n", {}, [{"a": " x ", "b": " y"}]),
        ('key,value\n"key",value\n', {}, [{"key": "key", "value": "value"}]),
        ("w,n\na,1\nb,1\ntotal,7\n", {"columns": ["n"]}, [{"n": "1"}, {"n": "1"}, {"n": "7"}]),
        ("n\nx^y\n", {}, [{"n": "x^y"}]),
        ("1,2\n", {"header": False}, [{"column_1": "1", "column_2": "2"}]),
        ("1,2\n", {"header": ["a", "b"], "types": {"b": int}}, [{"a": "1", "b": 2}]),
        ("x,y\na,b\n1,2\n", {"skip": 1}, [{"a": "1", "b": "2"}]),
        ("a,b,c\n1\n", {"pad": True}, [{"a": "1", "b": "", "c": ""}]),
        ('a\tb\n"x\t"\n', {"quote": None}, [{"a": '"x', "b": '"'}]),
        (
            "Unit Price,ID\n1,2\n",
            {"columns": ["id", "unit_price"]},
            [{"id": "2", "unit_price": "1"}],
        ),
        (
            "a,b\nx,1\ny,2\nTotal,3\n",
            {"totals": "skip", "columns": ["b"]},
            [{"b": "1"}, {"b": "2"}],
        ),
        (
            "a,b,c\nx,y,1\nTotal,,1\n",
            {"totals": "keep", "columns": ["a"]},
            [{"a": "x"}, {"a": "Total"}],
        ),
    ],
)
def test_csv_detects_delimiter_and_columns(csv_parser, text, options, rows):
    assert read_values(Csv(**options), text) == rows


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN + "Rome,ink", {}, "line 5: the row has 2 fields, and the table has 3.*pad=True"),
        (CLEAN + "Rome,ink,red,1\n", {}, "line 5: the row has 4 fields.*must be in quotes"),
        (CLEAN + 'Rome,"ink,1\nBern,pen,2\n', {}, "line 5: a quote opens.*truncated"),
        (CLEAN + '"Big" Apple,ink,1\n', {}, "line 5: text follows a closing quote.*quote=None"),
        (CLEAN + "Total,,17\n", {}, 'line 5: this looks like a row of totals.*totals="skip"'),
        ("name\nLee, Kim\nDoe, Jo\n", {}, "header of .* is ambiguous.*skip=1.*delimiter="),
        (f"{HEADER}\n,,many\n{BODY}", {}, "line 2 contains units, pass skip=2"),
        (f"Stock,2026,\n{CLEAN}", {}, "header of .* is ambiguous.*skip=1"),
        ("a,b;c\n1,2;3\n", {}, "could be ',' or ';'"),
        (CLEAN, {"types": {"price": float}}, "no column like 'price'.*'city', 'item', 'count'"),
        ("ID,Id\n1,2\n", {"columns": ["id"]}, "more than one column like 'id'"),
        (b"caf\xe9,b\n1,2\n", {}, "byte 3 .*cp1252"),
        (b"a,b\n1,caf\xe9\n", {}, "byte 9 .*cp1252"),
        (CLEAN.encode("utf-16"), {}, "byte 0 .*utf-16"),
        (CLEAN.encode("utf-16-le"), {}, "NUL bytes.*utf-16-le"),
    ],
)
def test_csv_malformed_file_error_names_cause(csv_parser, text, options, message):
    for split_points in ((), range(0, 99, 7)):
        with pytest.raises(InputError, match=message) as caught:
            read_values(Csv(**options), text, "stock.csv", split_points=split_points)
        assert "stock.csv" in str(caught.value)


def read_column(value_type, *cells, delimiter="\t", **options):
    text = f"id{delimiter}x\n" + "".join(f"1{delimiter}{cell}\n" for cell in cells)
    return [row["x"] for row in read_values(Csv(types={"x": value_type}, **options), text)]


@pytest.mark.parametrize(
    ("value_type", "cells", "expected"),
    [
        (int, ["1", "-2", "", "+3"], [1, -2, None, 3]),
        (
            int,
            [" 7 ", "12.0", "1,200", "1 000", "N/A", "9" * 30],
            [7, 12, 1200, 1000, None, 10**30 - 1],
        ),
        (float, ["1.5", "1e3", "1.234", "-inf", ""], [1.5, 1000.0, 1.234, float("-inf"), None]),
        (float, ["1,234", "0,5", "1.000,25"], [1.234, 0.5, 1000.25]),
        (
            float,
            ["1,234", "$1,000.25", "(3.5)", "\u22122", "\uff11"],
            [1234.0, 1000.25, -3.5, -2.0, 1.0],
        ),
        (Decimal, ["0.10", "12,34,567.5"], [Decimal("0.10"), Decimal("1234567.5")]),
        (bool, ["TRUE", "no", "1"], [True, False, True]),
        (
            date,
            ["2026-02-01", "2026/2/1", "1.2.2026", "1 Feb 2026", "February 1st, 2026"],
            [date(2026, 2, 1)] * 5,
        ),
        (date, ["01/02/2026", "13/02/2026"], [date(2026, 2, 1), date(2026, 2, 13)]),
        (date, ["01/02/2026", "2/13/2026"], [date(2026, 1, 2), date(2026, 2, 13)]),
        (datetime, ["2/13/2026 2:30 PM"], [datetime(2026, 2, 13, 14, 30)]),
        (datetime, ["2026-02-13T02:30Z"], [datetime(2026, 2, 13, 2, 30, tzinfo=UTC)]),
        (time, ["9:05", "12:00 am"], [time(9, 5), time()]),
        (Size, ["small", "LARGE"], [Size.SMALL, Size.LARGE]),
        (UUID, ["0" * 32], [UUID(int=0)]),
        (list[int], ["[1, 2]"], [[1, 2]]),
        (str | None, ["", "NA"], [None, "NA"]),
        (str.upper, ["na"], ["NA"]),
    ],
)
def test_csv_parses_declared_types(csv_parser, value_type, cells, expected):
    assert repr(read_column(value_type, *cells)) == repr(expected)


@pytest.mark.parametrize(
    ("value_type", "cells", "delimiter", "message"),
    [
        (float, ["1,234"], "\t", r"line 2: 'x' \('1,234'\) could be 1.234 or 1234.*decimal="),
        (float, ["1.234"], ";", "could be 1.234 or 1234"),
        (int, ["1.000"], ",", "could be 1.000 or 1000"),
        (int, ["1", "2.5"], ",", "line 3.*not an integer"),
        (int, ["1.23457E+11"], ",", "all its digits"),
        (float, ["12%"], ",", "not a number"),
        (float, ["1_0"], ",", "not a number"),
        (date, ["01/02/2026"], ",", "could be 2026-02-01 or 2026-01-02.*date_format="),
        (date, ["13/02/26"], ",", "date_format="),
        (date, ["2026-02-30"], ",", "not a date"),
        (date, ["46027"], ",", "is a number"),
        (date, ["2026-02-01 10:00"], ",", "has a time of day"),
        (bool, ["maybe"], ",", "none of true"),
    ],
)
def test_csv_rejects_invalid_or_ambiguous_cells(csv_parser, value_type, cells, delimiter, message):
    with pytest.raises(InputError, match=message):
        read_column(value_type, *cells, delimiter=delimiter)


def test_csv_options_resolve_ambiguous_cells(csv_parser):
    assert read_column(float, "1.234", "2", decimal=",") == [1234.0, 2.0]
    assert read_column(float, "1.234", delimiter=";", decimal=".") == [1.234]
    assert read_column(date, "01/02/26", date_format="%d/%m/%y") == [date(2026, 2, 1)]
    assert read_column(datetime, "1/2/2026 9:00", date_format="%m/%d/%Y") == [
        datetime(2026, 1, 2, 9)
    ]
    with pytest.raises(InputError, match="not a number if the decimal mark is ','"):
        read_column(float, "1.5", decimal=",")


@dataclass(frozen=True, kw_only=True)
class Stock:
    item_name: str
    count: int
    price: float | None
    size: Size = Size.SMALL
    tags: list[str] = field(default_factory=list)

    def __post_init__(self):
        if self.count < 0:
            raise ValueError("negative count")


def test_csv_dataclass_rows_reject_only_invalid_rows(csv_parser):
    text = "COUNT,Item Name,price,size,other\n1,a,,,x\n,b,1,,x\n-1,c,1,,x\n4,d,2.5,large,x\n"
    rejected = []
    assert read_values(Csv(rows=Stock), text, reject=rejected.append) == [
        Stock(item_name="a", count=1, price=None),
        Stock(item_name="d", count=4, price=2.5, size=Size.LARGE),
    ]
    assert [error.position for error in rejected] == [text.index(",b"), text.index("-1")]
    assert "line 3: 'count' has no value" in str(rejected[0])
    assert "negative count" in str(rejected[1])


def test_csv_batch_has_typed_columns(csv_parser):
    format = Csv(types={"count": int, "day": date, "price": Decimal, "none": float})
    [batch] = read_batches(format, b"city,count,day,price,none\nOslo,2,2026-01-02,1.50,\n")
    assert batch.to_frame().rows() == [("Oslo", 2, date(2026, 1, 2), Decimal("1.50"), None)]
    assert batch.to_frame().dtypes == [pl.String, pl.Int64, pl.Date, pl.Decimal(38, 2), pl.Float64]


def test_csv_sample_needs_no_prescan():
    data = b"a,b\n" + b'1,"x"\n' * 100
    split = FileSplit("a", len(data), 300, 330, io.BytesIO(data), 1000, print, None)
    assert [row for batch in Csv().read(split) for row in batch.values()] == [
        {"a": "1", "b": "x"}
    ] * 5


def test_csv_writer_adds_late_column_to_header():
    pairs = [(None, {"a": "x\ny"}), (None, {"b": 1.5, "a": None}), (None, {"c": [1]})]
    for batch_bytes in (1, 1000):
        assert write_pairs(Csv(), pairs, batch_bytes) == b'a,b,c\n"x\ny",,\n,1.5,\n,,[1]\n'


def test_csv_writer_applies_options():
    pairs = [("a,b", Decimal("1.5")), ("c", -0.25)]
    assert write_pairs(Csv(delimiter=";", decimal=","), pairs) == b"key;value\na,b;1,5\nc;-0,25\n"
    assert (
        write_pairs(Csv(header=["w", "n"], encoding="utf-8-sig"), [("é", 1)])
        == "\ufeffw,n\né,1\n".encode()
    )
    assert (
        write_pairs(Csv(header=False, date_format="%d.%m.%Y"), [(date(2026, 2, 1), 1)])
        == b"01.02.2026,1\n"
    )
    assert write_pairs(Csv(columns=["b", "a"]), [(None, {"a": 1})]) == b"b,a\n,1\n"
    assert write_pairs(Csv(columns=["b", "a"]), []) == b"b,a\n"
    with pytest.raises(ContractError, match="field 'c'"):
        write_pairs(Csv(columns=["a"]), [(None, {"c": 1})])
    with pytest.raises(ContractError, match="quote=None"):
        write_pairs(Csv(quote=None), pairs)


def test_csv_writer_escapes_formulas_but_not_numbers():
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=1", "'=1"]
    literals = ["-5", "+1.5e3", "-", "a=b", "'tis", -5, -1e-9, Decimal("-1.50")]
    pairs = [(None, {"=name": cell}) for cell in formulas + literals]
    data = write_pairs(Csv(), pairs)
    cells = [row[0] for row in csv.reader(io.StringIO(data.decode()))]
    assert cells == ["'=name", *(f"'{text}" for text in formulas), *map(str, literals)]
    assert read_values(Csv(), data, **JOB_PART) == [
        {"=name": str(cell)} for cell in formulas + literals
    ]
    assert write_pairs(Csv(escape_formulas=False), pairs[:1]) == b"=name\n=1+1\n"


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.integers(1, 3), st.sampled_from([None, ";", "\t"]), st.data())
def test_csv_round_trip_preserves_rows(width, delimiter, data):
    cell = st.text("x1=-' ,;\t|\"\r\n", max_size=4)
    names = ["a", "b", "c"][:width]
    rows = data.draw(st.lists(st.fixed_dictionaries(dict.fromkeys(names, cell)), max_size=5))
    written = write_pairs(Csv(delimiter=delimiter), [(None, row) for row in rows])
    assert [row for _, row in read_pairs(Csv(), written, **JOB_PART)] == rows
    format = Csv(multiline=delimiter == "\t", escape_formulas=True)
    assert [row for _, row in read_pairs(format, written)] == rows


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": "::"},
        {"decimal": ";"},
        {"types": {"a": "int"}},
        {"rows": dict},
        {"columns": "a"},
        {"header": 0},
    ],
)
def test_csv_rejects_invalid_options(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Csv(**options)


@pytest.mark.parametrize("count", [2, 990, 1010])
@pytest.mark.parametrize("total", ["Total,x,{}", "total,x,{}", ",Total,{}", "Total,x,1"])
def test_csv_detects_total_row_at_any_offset(csv_parser, count, total):
    text = "kind,note,n\n" + "a,1,1\n" * count + total.replace("x", "0").format(count) + "\n"
    for split_points in ((), [len(text) - 20]):
        rows = read_values(Csv(types={"n": int}, totals="skip"), text, split_points=split_points)
        assert sum(row["n"] for row in rows) == count
        with pytest.raises(InputError, match="row of totals"):
            read_values(Csv(), text, split_points=split_points)


def test_csv_distinguishes_totals_from_words(csv_parser):
    text = "k,n\na,1\nb,2\nTotal,3\nc,4.4\nd,5\nTotal,9\n"
    assert [row["k"] for row in read_values(Csv(totals="skip"), text)] == list("abcd")
    with pytest.raises(InputError, match="row of totals"):
        read_values(Csv(), "k,n\na,1.4\nb,2.3\ntotal,4\n")
    assert len(read_values(Csv(), "word,n\n" + "a,1\n" * 1010 + "total,7\n")) == 1011


@pytest.mark.parametrize(
    ("text", "value_type"),
    [
        ("b,c\n1,2.500\n1,3\n", int),
        ("b;c\n1;2,500\n", int),
        ('b,c\n"1,5",1.234\n', float),
        ('b,c\n1,"1,5"\n1,2.5\n1,1.234\n', float),
        ("b;c\n1.5;1,234\n", float),
    ],
)
def test_csv_rejects_ambiguous_decimal_separator(csv_parser, text, value_type):
    with pytest.raises(InputError, match=r"'c' .* could be .*decimal="):
        read_values(Csv(types={"b": float, "c": value_type}), text)


def test_csv_full_width_title_is_not_header():
    table = "x,y\n1,2\n3,4\n"
    for title in ("# made by me, today\n", "# one, two\n# three, four\n"):
        assert read_values(Csv(), title + table) == read_values(Csv(), table)
    for text in (f"Report, 2026\n{table}", f"A,B\n{table}", "Report, 2026\nname,city\nAl,Oslo\n"):
        with pytest.raises(InputError, match=r"(is ambiguous|may not be a header).*skip=1"):
            read_values(Csv(), text)
    for text in ("# x, y\n1,2\n3,4\n5,6\n", "name,age\nAl,unknown\nBo,3\nCy,4\n"):
        assert len(read_values(Csv(), text)) == 3


def test_long_field_is_read_after_the_global_field_size_limit_is_lowered(csv_parser):
    note = "a," * 100_000
    # A task gets Python's default from a submitting script that has imported `csv`.
    previous_limit = csv.field_size_limit(131_072)
    try:
        rows = read_values(Csv(), f'id,note\n1,short\n2,"{note}"\n')
    finally:
        csv.field_size_limit(previous_limit)
    assert rows == [{"id": "1", "note": "short"}, {"id": "2", "note": note}]
