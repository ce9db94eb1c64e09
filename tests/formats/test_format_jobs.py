"""The formats in whole jobs, on a cluster."""

import csv
import gzip
import io
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

import tidemill as tm
from support.command import run_tidemill
from support.formats import read_pairs, write_pairs

EXAMPLES = Path(__file__).parents[2] / "examples"
SQLITE_FORMAT_JOB = Path(__file__).parents[1] / "support" / "sqlite_format_job.py"
REVENUE = (
    "month,city,revenue\n2026-01,Lisbon,1298.99\n2026-01,Malmö,756.00\n2026-02,Lisbon,87.50\n"
    "2026-02,Malmö,2100.00\n2026-02,São Paulo,192.80\n2026-03,Malmö,540.00\n"
)
NOTES = [{"id": str(n), "note": f'line\n{n},"quoted"\n' * (n % 4)} for n in range(2000)]


def emit_row(position, row):
    yield None, row


def key_by_id(position, row):
    yield int(row["id"]), row


def emit_rows(key, rows):
    for row in rows:
        yield None, row


def parse_csv(data, delimiter):
    return list(csv.DictReader(io.StringIO(data.decode()), delimiter=delimiter))


def read_output_lines(directory):
    return [
        line for part in sorted(directory.glob("part-*")) for line in part.read_text().splitlines()
    ]


def test_csv_example_reads_standard_and_german_files(cluster, tmp_path):
    clean = EXAMPLES / "data" / "orders.csv"
    with clean.open(newline="") as source, (tmp_path / "B.CSV").open("w", newline="") as saved:
        saved.write("\ufeffBestellungen;;;;;;\r\n;;;;;;\r\n")
        writer = csv.writer(saved, delimiter=";")
        header, *rows = csv.reader(source)
        writer.writerow(name.replace("_", " ").title() for name in header)
        for number, day, city, item, quantity, price, paid in rows:
            day, price = ".".join(day.split("-")[::-1]), price.replace(".", ",")
            writer.writerow([number, day, city, item, quantity, price, paid.upper()])
    for index, path in enumerate((clean, tmp_path / "B.CSV")):
        output = tmp_path / f"{index}.csv"
        cluster.run(EXAMPLES / "monthly_revenue.py", [path], output, split_size=100)
        assert output.read_text() == REVENUE


def test_json_lines_example_summarizes_requests(cluster, tmp_path):
    output = tmp_path / "summary.jsonl"
    cluster.run(EXAMPLES / "request_summary.py", [EXAMPLES / "data" / "requests.jsonl"], output)
    assert output.read_text().splitlines()[2] == (
        '{"path": "/search", "requests": 2, "failed": 1, "users": ["zoë"], '
        '"slowest": {"time": "2026-03-02T09:16:41", "millis": 5004.25}}'
    )


def test_custom_format_reads_its_share_of_each_split(cluster, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop?.db")) as database, database:
        database.execute("CREATE TABLE customers (name, city)")
        rows = [(f"name {n}", "Oslo" if n % 3 else "Riga") for n in range(3000)]
        database.executemany("INSERT INTO customers VALUES (?, ?)", rows)
    report = cluster.run(
        SQLITE_FORMAT_JOB, [tmp_path / "shop?.db"], tmp_path / "out", split_size=9000
    )
    assert sorted(read_output_lines(tmp_path / "out")) == ["Oslo\t2000", "Riga\t1000"]
    assert report.counters["map_input_records"] == 3000


class Settings(tm.Format):
    suffix = ".conf"

    def records(self, file):
        for number, line in enumerate(file.path.read_text().splitlines(), 1):
            name, equals, value = line.partition("=")
            if equals:
                yield name, value
            else:
                file.reject(f"line {number} has no =.", position=number, record=line)

    def save(self, records, path):
        with path.open("w") as file:
            for name, value in records:
                file.write(f"{name}={value}\n")


def test_custom_format_reads_and_writes_in_job(cluster, tmp_path):
    (tmp_path / "in").write_text("b=2\nbad\na=1\n")
    job = tm.Job(input=Settings(), output=Settings(), total_order=True)
    with pytest.raises(tm.JobFailed, match="line 2 has no ="):
        cluster.run(job, [tmp_path / "in"], tmp_path / "out.conf")
    (tmp_path / "in").write_text("b=2\na=1\n")
    cluster.run(job, [tmp_path / "in"], tmp_path / "out.conf")
    assert (tmp_path / "out.conf").read_text() == "a=1\nb=2\n"


def test_custom_format_gets_local_copy_of_remote_file():
    assert read_pairs(Settings(), write_pairs(Settings(), [("a", [1]), ("b", 2)])) == [
        ("a", "[1]"),
        ("b", "2"),
    ]


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("a.csv", lambda path: parse_csv(path.read_bytes(), ",")),
        ("a.tsv.gz", lambda path: parse_csv(gzip.decompress(path.read_bytes()), "\t")),
        ("a.jsonl", lambda path: list(map(json.loads, path.read_text().splitlines()))),
        ("a.parquet", lambda path: pl.read_parquet(path).to_dicts()),
    ],
)
def test_single_file_output_has_one_header(cluster, tmp_path, name, load):
    (tmp_path / "in.csv").write_bytes(write_pairs(tm.Csv(), [(None, row) for row in NOTES]))
    job = tm.Job(mapper=emit_row, input=tm.Csv())
    cluster.run(job, [tmp_path / "in.csv"], tmp_path / name, split_size=15_000)
    assert load(tmp_path / name) == NOTES


@pytest.mark.parametrize("format", [tm.Csv(), tm.JsonLines(), tm.Parquet()], ids=lambda f: f.suffix)
def test_total_order_sorts_rows_into_parts(cluster, tmp_path, format):
    (tmp_path / "in").write_bytes(write_pairs(format, [(None, row) for row in reversed(NOTES)]))
    job = tm.Job(mapper=key_by_id, reducer=emit_rows, total_order=True, input=format, output=format)
    cluster.run(job, [tmp_path / "in"], tmp_path / "out", reducers=3, split_size=20_000)
    parts = [
        read_pairs(format, part.read_bytes()) for part in sorted((tmp_path / "out").glob("part-*"))
    ]
    assert [row for part in parts for _, row in part] == NOTES
    assert sum(map(bool, parts)) > 1


def emit_file_size(name, text):
    yield "whole", (Path(name).name, len(text))


def tag_pair(key, value):
    yield "pairs", (key, value)


def emit_with_source(source, records, context):
    for record in records:
        context.write_to("sources", None, {"source": source})
        yield record


def test_inputs_and_named_outputs_use_separate_formats(cluster, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a").write_text("one\ntwo\n")
    (tmp_path / "notes" / "empty").touch()
    (tmp_path / "pairs").write_bytes(write_pairs(tm.SequenceFile(compression="snappy"), [("k", 5)]))
    job = tm.Job(
        input=[
            tm.Input(format=tm.WholeFiles(), mapper=emit_file_size),
            tm.Input(format=tm.SequenceFile(), mapper=tag_pair),
        ],
        reducer=emit_with_source,
        output=tm.Parquet(),
        outputs={"sources": tm.JsonLines(compression="gzip")},
    )
    output = tmp_path / "out"
    cluster.run(job, [tmp_path / "notes", tmp_path / "pairs"], output, reducers=5)
    assert sorted(pl.read_parquet(output / "*.parquet").rows()) == [
        ("a", 8),
        ("empty", 0),
        ("k", 5),
    ]
    sources = pl.concat(map(pl.read_ndjson, (output / "sources").glob("part-*.jsonl.gz")))
    assert sorted(sources["source"]) == ["pairs", "whole", "whole"]


def test_job_error_names_truncated_file(cluster, tmp_path):
    (tmp_path / "truncated.txt.gz").write_bytes(gzip.compress(b"a\n" * 1000)[:-5])
    with pytest.raises(tm.JobFailed, match=r"truncated\.txt\.gz is truncated"):
        cluster.run(tm.Job(mapper=emit_row), [tmp_path / "truncated.txt.gz"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_custom_format_exception_names_file(cluster, tmp_path):
    (tmp_path / "corrupt.db").write_bytes(b"not a database" * 100)
    with pytest.raises(
        tm.JobFailed, match=r"could not read .*corrupt\.db: DatabaseError"
    ) as raised:
        cluster.run(SQLITE_FORMAT_JOB, [tmp_path / "corrupt.db"], tmp_path / "out")
    assert "database.execute(" in raised.value.failure.traceback


def test_output_without_parts_is_empty_input(cluster, tmp_path):
    (tmp_path / "in").write_text("")
    cluster.run(tm.Job(output=tm.Parquet()), [tmp_path / "in"], tmp_path / "none")
    job = tm.Job(input=tm.Parquet(), reducer=tm.Count(), total_order=True)
    for output in ("out", "out.txt"):
        cluster.run(job, [tmp_path / "none"], tmp_path / output)
    assert (tmp_path / "out/_SUCCESS").exists()
    assert (tmp_path / "out.txt").read_text() == ""


def test_parquet_reads_time_zones_without_system_database(tmp_path):
    timestamp = datetime(2026, 7, 1, 12, tzinfo=UTC)
    column = pl.Series("at", [timestamp]).dt.convert_time_zone("Europe/Oslo")
    column.to_frame().write_parquet(tmp_path / "in.parquet")
    (tmp_path / "job.py").write_text(
        "import tidemill as tm\n"
        "job = tm.Job(input=tm.Parquet(), mapper=lambda _, row: [(None, row['at'])])"
    )
    process = run_tidemill(
        "run", "job.py", "in.parquet", "-o", "out.txt", cwd=tmp_path, PYTHONTZPATH=""
    )
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "out.txt").read_text() == "2026-07-01T14:00:00+02:00\n"
