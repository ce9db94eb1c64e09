"""An incremental run equals a full run, and maps only the files that are new or changed."""

import os
import sqlite3
from contextlib import closing

import pytest

import tidemill as tm
from support.call_log import CallLog
from support.incremental import count_mapped_splits, run_and_compare, write_log


def parse_line(offset, line, context):
    key, number = line.split()
    context.count("custom", int(number))
    yield key, int(number)


def to_pair(offset, line):
    key, number = line.split()
    return key, int(number)


def join_values(key, values):
    yield key, ",".join(map(str, values))


def key_by_length(key, text):
    yield len(text) % 3, key


def write_large_numbers(offset, line, context):
    key, number = to_pair(offset, line)
    context.write_to("large", key, number) if number > 500 else context.write(key, number)


def to_row(offset, line):
    key, number = to_pair(offset, line)
    return None, {"key": key, "number": number}


GROUP_JOB = tm.Job(mapper=parse_line, reducer=join_values, reducers=2)
JOBS = {
    "value order": GROUP_JOB,
    "two steps": GROUP_JOB.then(tm.Job(mapper=key_by_length, reducer=join_values)),
    "map only": tm.Job(mapper=parse_line),
    "named output": tm.Job(mapper=write_large_numbers, outputs={"large": tm.Text()}),
    "total order": tm.Job(mapper=parse_line, reducer=join_values, total_order=True, reducers=3),
    "pure total order": tm.read().map(to_pair).order_by(lambda key, number: key, reducers=3),
    "cached pipeline": tm.read().map(to_pair).cache().reduce_by_key(tm.Sum()),
}


@pytest.mark.parametrize("name", JOBS)
def test_only_new_and_changed_files_are_mapped(cluster, logs, tmp_path, name):
    output = tmp_path / "out"
    assert cluster.run(JOBS[name], logs, output, incremental=True).reuse.reused_splits == 0

    write_log(logs, "a.log")
    write_log(logs, "e.log")
    (logs / "b.log").unlink()
    reuse = run_and_compare(cluster, JOBS[name], logs, output)

    assert (reuse.splits, reuse.reused_splits) == (4, 2)
    assert reuse.miss_reasons == {"new or changed input": 2}


def test_reused_split_calls_no_mapper_and_keeps_all_counters(cluster, logs, tmp_path):
    calls = CallLog(tmp_path)
    job = tm.read().map(calls.make_mapper(to_pair)).reduce_by_key(tm.Sum())
    first, second = (cluster.run(job, logs, tmp_path / "out", incremental=True) for _ in range(2))
    assert calls.call_count == 60
    assert second.counters == first.counters


def test_rewrite_with_same_size_and_modification_time_is_noticed(cluster, logs, tmp_path):
    path = logs / "large.log"
    write_log(logs, path.name, 20_000)
    os.utime(path, (1, 1))
    cluster.run(GROUP_JOB, logs, tmp_path / "out", incremental=True)

    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(b"k", 50_000))
        file.write(b"z")
    os.utime(path, (1, 1))

    assert count_mapped_splits(run_and_compare(cluster, GROUP_JOB, logs, tmp_path / "out")) == 1


@pytest.mark.parametrize("broadcast", [False, True])
def test_join_notices_change_of_either_side(cluster, logs, tmp_path, broadcast):
    write_log(tmp_path / "right", "r.log", 5)
    right = tm.read(tmp_path / "right").map(to_pair)
    job = tm.read(logs).map(to_pair).join(right, broadcast=broadcast)
    cluster.run(job, None, tmp_path / "out", incremental=True)

    write_log(logs, "a.log")
    assert count_mapped_splits(run_and_compare(cluster, job, None, tmp_path / "out")) == 1

    write_log(tmp_path / "right", "r.log", 9)
    reuse = run_and_compare(cluster, job, None, tmp_path / "out")
    assert reuse.miss_reasons == {"new or changed input": 1} | (
        {"changed broadcast input": 4} if broadcast else {}
    )


def test_split_csv_with_quoted_newlines(cluster, tmp_path):
    (directory := tmp_path / "rows").mkdir()
    job = tm.read(directory, tm.Csv()).map(lambda _, row: (row["id"][-1], row["text"]))
    job = job.group_by_key()
    for name in "ba":
        rows = (f'n{index},"{name}\n{index},x\n"\n' for index in range(100))
        (directory / f"{name}.csv").write_text("id,text\n" + "".join(rows))
        reuse = run_and_compare(cluster, job, None, tmp_path / "out", split_size=500)
    assert (reuse.splits, reuse.reused_splits) == (6, 3)


def test_new_partition_count_repartitions_memos(cluster, tmp_path):
    logs, output = tmp_path / "logs", tmp_path / "out"
    job = tm.Job(mapper=lambda offset, line: [(line[:2], line[2:6])], reducer=join_values)
    write_log(logs, "b.log")
    first = cluster.run(job, logs, output, incremental=True)

    (logs / "a.log").write_text(f"k1 {'x' * 5000}\n" * 1000)
    assert run_and_compare(cluster, job, logs, output).reused_splits == 1
    assert (first.stages[-1].tasks, len(list(output.glob("part-*")))) == (1, 2)
    assert count_mapped_splits(run_and_compare(cluster, job, logs, output)) == 0


@pytest.mark.parametrize(
    ("job", "output_name"),
    [
        (tm.read().map(to_row), "out.csv"),
        (tm.read().map(to_row).write(format=tm.JsonLines(partition_by=["key"])), "out"),
        (tm.Job(mapper=lambda offset, line, context: [(line, context.task_id[:3])]), "out"),
    ],
    ids=["single file", "partitioned", "task id"],
)
def test_output_that_depends_on_task_index(cluster, logs, tmp_path, job, output_name):
    output = tmp_path / output_name
    cluster.run(job, logs, output, incremental=True)

    write_log(logs, "e.log")
    reuse = run_and_compare(cluster, job, logs, output)

    assert reuse.miss_reasons == {"changed task index": 1, "new or changed input": 1}


def test_parts_with_different_columns_are_unified(cluster, tmp_path):
    (directory := tmp_path / "rows").mkdir()
    job = tm.read(directory, tm.JsonLines()).write(format=tm.Csv())
    for name in "ba":
        (directory / f"{name}.jsonl").write_text(f'{{"id": 1, "{name}": 2}}\n')
        report = cluster.run(job, None, tmp_path / "out", incremental=True)
    assert report.reuse.reused_splits == 1
    parts = [path.read_text() for path in sorted((tmp_path / "out").glob("part-*"))]
    assert parts == ["id,a,b\n1,2,\n", "id,a,b\n1,,2\n"]


def test_skipped_records_are_restored(cluster, logs, tmp_path):
    (logs / "c.log").write_text("malformed\n")
    cluster.run(GROUP_JOB, logs, tmp_path / "out", incremental=True, skip_bad_records=1)
    (logs / "b.log").unlink()
    reuse = run_and_compare(cluster, GROUP_JOB, logs, tmp_path / "out", skip_bad_records=1)
    assert count_mapped_splits(reuse) == 0
    assert [path.name for path in (tmp_path / "out").glob("_skipped*")] == [
        "_skipped-map-00000.jsonl"
    ]


def test_action_reuses_memos(cluster, logs, tmp_path):
    calls = CallLog(tmp_path)
    pipeline = tm.read(logs).map(calls.make_mapper())
    assert pipeline.count(cluster, incremental=True) == 60
    write_log(logs, "a.log")
    assert pipeline.count(cluster, incremental=True) == 80
    assert calls.call_count == 80


def test_database_source_is_read_in_full(cluster, logs, tmp_path):
    url = f"sqlite:///{tmp_path}/names.db"
    names = tm.read(format=tm.Sql(url, table="names")).map(lambda _, row: (row["key"], row["name"]))
    job = tm.read(logs).map(to_pair).join(names)
    for key in ("k1", "k2"):
        with closing(sqlite3.connect(tmp_path / "names.db", autocommit=True)) as database:
            database.execute("create table if not exists names (key text, name text)")
            database.execute("insert into names values (?, 'x')", [key])
        reuse = run_and_compare(cluster, job, None, tmp_path / "out")
    assert reuse.reused_splits == 3
    [reason] = reuse.full_run_reasons
    assert "names" in reason and "cannot be detected" in reason


def test_sample_runs_in_full(cluster, logs, tmp_path):
    reuse = run_and_compare(cluster, tm.read().sample(0.5), logs, tmp_path / "out")
    assert reuse.format_lines() == [
        "Reused nothing.",
        "  Read in full: sample() selects other records if the splits differ.",
    ]


def test_append_mode_is_refused(cluster, logs, tmp_path):
    with pytest.raises(tm.UsageError, match="would duplicate rows"):
        cluster.run(GROUP_JOB, logs, tmp_path / "out", incremental=True, mode="append")
