"""Streams from directories on the embedded cluster, from Python and from the command line."""

import json
import os
import signal
from dataclasses import dataclass

import pytest

import tidemill as tm
from support.command import run_tidemill, start_tidemill
from support.daemons import list_attempts, wait_until

NUMBERS = tm.read_stream().map(lambda _, line: (int(line), 1))


@pytest.fixture
def incoming(tmp_path):
    (directory := tmp_path / "incoming").mkdir()
    return directory


def add_file(directory, name, *lines):
    (temporary := directory / ".new").write_text("".join(f"{line}\n" for line in lines))
    temporary.rename(directory / name)


def read_lines(output):
    return sorted(line for part in output.glob("part-*") for line in part.read_text().splitlines())


def wait_for_batches(handle, count):
    def has_batches():
        report = handle.status()
        assert not report.has_ended, report.failure
        return report.stream.batch_count >= count

    wait_until(has_batches)


def test_batches_are_one_job_with_the_same_processes(cluster, incoming, tmp_path):
    job = tm.read_stream().map(lambda _, line: (line, os.getpid()))
    earlier_ids = {report.id for report in cluster.jobs()}
    handle = cluster.submit(job, incoming, output := tmp_path / "out")
    batch_count = 3 * cluster.workers()[0].slots
    for index in range(batch_count):
        add_file(incoming, str(index), index)
        wait_for_batches(handle, index + 1)
    assert {report.id for report in cluster.jobs()} - earlier_ids == {handle.id}
    assert tm.read(output).count(cluster) == batch_count
    report = handle.stop()
    assert (report.state, report.counters["map_input_records"]) == ("succeeded", batch_count)
    assert len({line.split("\t")[1] for line in read_lines(output)}) <= batch_count // 3
    assert sorted(os.listdir(tmp_path)) == [".out.tidemill-stream", "incoming", "out"]


def test_once_resumes_until_the_output_is_removed(cluster, incoming, tmp_path):
    output = tmp_path / "out"
    for name, expected_count in [("1", 1), (None, 0), ("2", 1)]:
        if name:
            add_file(incoming, name, name)
        report = cluster.run(NUMBERS, incoming, output, once=True)
        assert report.counters.get("map_input_records", 0) == expected_count
    assert read_lines(output) == ["1\t1", "2\t1"]
    output.rename(tmp_path / "old")
    cluster.run(NUMBERS, incoming, output, once=True)
    assert read_lines(output) == ["1\t1", "2\t1"]


def test_bad_record_fails_with_its_position_and_the_run_continues(cluster, incoming, tmp_path):
    add_file(incoming, "a", 1)
    handle = cluster.submit(NUMBERS, incoming, output := tmp_path / "out")
    wait_for_batches(handle, 1)
    add_file(incoming, "b", 2, "three")
    with pytest.raises(tm.JobFailed, match=r"(?s)three.*incoming/b"):
        handle.result()
    assert read_lines(output) == ["1\t1"]
    add_file(incoming, "b", 2, 3)
    cluster.run(NUMBERS, incoming, output, once=True)
    assert read_lines(output) == ["1\t1", "2\t1", "3\t1"]
    add_file(incoming, "c", 4, "five")
    cluster.run(NUMBERS, incoming, output, once=True, skip_bad_records=1)
    [skipped] = tmp_path.glob("_out.skipped-*")
    assert (json.loads(skipped.read_text())["record"], len(read_lines(output))) == ("five", 4)


@pytest.mark.parametrize("format", [tm.Parquet, tm.Csv])
def test_partitioned_output_keeps_its_columns(cluster, incoming, tmp_path, format):
    job = tm.read_stream(format=tm.JsonLines()).write(format=format(partition_by=["day"]))
    handle = cluster.submit(job, incoming, output := tmp_path / "out")
    rows = [{"day": 1, "a": "x", "b": "y"}, {"b": "z", "day": 2, "a": "w"}]
    for index, row in enumerate(rows):
        add_file(incoming, str(index), json.dumps(row))
        wait_for_batches(handle, index + 1)
    read_rows = [row for _, row in tm.read(output, format()).collect(cluster)]
    assert read_rows == rows
    assert list(read_rows[0]) == list(read_rows[1])
    handle.stop()


@dataclass
class Note:
    id: int
    note: str | None


@pytest.mark.parametrize("declaration", [{"types": {"note": str}}, {"rows": Note}])
def test_first_rows_cannot_leave_a_parquet_column_without_a_type(
    cluster, incoming, tmp_path, declaration
):
    rows, output = tm.read_stream(format=tm.JsonLines()), tmp_path / "out"
    add_file(incoming, "a", '{"id": 1, "note": null}')
    with pytest.raises(tm.JobFailed, match=r"(?s)'note' has only None.*same command resumes"):
        cluster.run(rows.write(format=tm.Parquet()), incoming, output, once=True)
    assert not list(output.glob("part-*"))
    cluster.run(rows.write(format=tm.Parquet(**declaration)), incoming, output, once=True)
    assert tm.read(output, tm.Parquet()).count(cluster) == 1


@pytest.mark.parametrize(
    ("old_format", "new_format", "new_row"),
    [
        (tm.Parquet(), tm.Parquet(types={"note": str}), {"id": 2, "note": "x"}),
        (tm.Parquet(), tm.Parquet(types={"id": float}), {"id": 2.5}),
        (tm.Csv(), tm.Csv(columns=["id", "note"]), {"id": "2", "note": "x"}),
    ],
)
def test_columns_change_with_a_new_format_and_no_parts(
    cluster, incoming, tmp_path, old_format, new_format, new_row
):
    def run_stream(format):
        job = tm.read_stream(format=tm.JsonLines()).write(format=format)
        cluster.run(job, incoming, output, once=True)

    def read_rows(directory):
        return [row for _, row in tm.read(directory, type(old_format)()).collect(cluster)]

    output, archive = tmp_path / "out", tmp_path / "archive"
    add_file(incoming, "a", '{"id": 1}')
    run_stream(old_format)
    add_file(incoming, "b", json.dumps(new_row))
    with pytest.raises(tm.JobFailed, match="move the existing parts"):
        run_stream(new_format)
    archive.mkdir()
    for part in output.glob("part-*"):
        part.move_into(archive)
    with pytest.raises(tm.JobFailed, match="declare the new columns"):
        run_stream(old_format)
    run_stream(new_format)
    add_file(incoming, "c", json.dumps(new_row))
    run_stream(new_format)
    assert read_rows(output) == [new_row] * 2
    assert [int(row["id"]) for row in read_rows(archive)] == [1]


@pytest.mark.parametrize("broadcast", [True, False])
def test_stream_joins_a_static_table(cluster, incoming, tmp_path, broadcast):
    (table_path := tmp_path / "names.csv").write_text("id,name\n1,a\n1,b\n2,c\n")
    names = tm.read(table_path, tm.Csv()).map(lambda _, row: (int(row["id"]), row["name"]))
    job = NUMBERS.join(names.reduce_by_key(max), broadcast=broadcast).map_values(lambda v: v[1])
    handle = cluster.submit(job, incoming, output := tmp_path / "out")
    for number in (1, 2, 3):
        add_file(incoming, str(number), number)
        wait_for_batches(handle, number)
    assert handle.stop().counters["map_input_records"] == 3
    assert read_lines(output) == ["1\tb", "2\tc"]
    task_names = [attempt.task_name for attempt in list_attempts(cluster, handle)]
    assert task_names.count("map-0") == 1


def test_joins_reuse_their_own_tables_in_later_batches(cluster, incoming, tmp_path):
    small, large = tm.from_pairs({1: "a", 2: "b", 3: "c"}), tm.from_pairs({0: "x" * 2**23})
    job = (
        NUMBERS.join(small)
        .join(tm.from_pairs({2: None}), how="anti")
        .map(lambda _, values: (0, values[1]))
        .join(large)
        .map(lambda _, values: (values[0], len(values[1])))
    )
    handle = cluster.submit(job, incoming, output := tmp_path / "out")
    for index in range(3):
        add_file(incoming, str(index), 1, 2, 3)
        wait_for_batches(handle, index + 1)
    handle.stop()
    assert read_lines(output) == [f"a\t{2**23}"] * 3 + [f"c\t{2**23}"] * 3


def test_second_driver_takes_over(cluster, incoming, tmp_path):
    first = cluster.submit(NUMBERS, incoming, output := tmp_path / "out")
    with pytest.raises(tm.UsageError, match=f"being written by job {first.id}"):
        cluster.submit(NUMBERS, incoming / "*.txt", output)
    second = cluster.submit(NUMBERS, incoming, output)
    assert f"Job {second.id} has taken over" in first.wait().failure.message
    add_file(incoming, "a", 1)
    wait_for_batches(second, 1)
    assert cluster.job(second.id).kill().state == "killed"
    assert read_lines(output) == ["1\t1"]
    with pytest.raises(tm.UsageError, match=r"its source was incoming, and is now incoming/\*"):
        cluster.run(NUMBERS, incoming / "*.txt", output, once=True)


def test_stream_adds_to_other_output_only_in_append_mode(cluster, incoming, tmp_path):
    cluster.run(tm.from_pairs([(0, 1)]), None, output := tmp_path / "out")
    add_file(incoming, "a", 1)
    with pytest.raises(tm.UsageError, match="is not that of a stream"):
        cluster.run(NUMBERS, incoming, output, once=True)
    cluster.run(NUMBERS, incoming, output, once=True, mode="append")
    assert tm.read(output).count(cluster) == 2


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("out.csv", {}, "cannot write one file"),
        ("out", {"overwrite": True}, "cannot overwrite"),
        ("out", {"reducers": 0}, "needs all of its shuffles"),
        ("incoming/out", {}, "would read its own output"),
    ],
)
def test_invalid_output_or_option_is_refused(cluster, incoming, tmp_path, output, options, message):
    with pytest.raises(tm.UsageError, match=message):
        cluster.run(NUMBERS, incoming, tmp_path / output, once=True, **options)
    assert list(tmp_path.rglob("*")) == [incoming]


def test_command_runs_until_interrupted_and_resumes(incoming, tmp_path):
    (tmp_path / "job.py").write_text("import tidemill as tm\njob = tm.read_stream().values()\n")
    command = ["run", "job.py", "incoming", "-o", "out"]
    with start_tidemill(*command, cwd=tmp_path) as process:
        add_file(incoming, "a", 1)
        wait_until(lambda: read_lines(tmp_path / "out"))
        os.killpg(process.pid, signal.SIGINT)
        assert "the same command resumes it" in process.communicate()[1]
    add_file(incoming, "b", 2)
    result = run_tidemill(*command, "--once", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert read_lines(tmp_path / "out") == ["1", "2"]
