"""Options for unattended jobs: timeouts, skipping unreadable records, and jobs with no output."""

import os
import signal

import pytest

import tidemill as tm
from support.command import run_tidemill


def test_timeout_fails_the_job_and_leaves_no_output(write_job_file, project):
    write_job_file("time.sleep(600); yield None, line", "import time")

    result = run_tidemill("run", "job.py", "books", "-o", "out", "--timeout", "0.5")

    assert result.returncode == 1
    assert "did not finish within its timeout of 0.5 s" in result.stderr
    assert not list(project.glob("*out*"))


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1h"])
def test_invalid_timeout_is_rejected(cluster, timeout):
    with pytest.raises(tm.UsageError, match="The timeout must be a number of seconds"):
        tm.from_items([1]).count(cluster, timeout=timeout)


def test_skipping_unreadable_records_does_not_hide_mapper_errors(cluster, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"n": 1}\n{broken\n{"n": 0}\n{broken too\n')
    rows = tm.read(tmp_path / "in.jsonl", tm.JsonLines())

    pairs = rows.collect(cluster, skip_unreadable_records=2)

    assert (len(pairs), pairs.counters["skipped_records"]) == (2, 2)
    with pytest.raises(tm.JobFailed, match="ZeroDivisionError"):
        rows.map(lambda _, row: (1 / row["n"], 1)).collect(cluster, skip_unreadable_records=9)
    with pytest.raises(tm.JobFailed, match="--skip-unreadable-records allows 1"):
        rows.collect(cluster, skip_unreadable_records=1)
    with pytest.raises(tm.JobFailed, match="--skip-unreadable-records allows 10% of 4"):
        rows.collect(cluster, skip_unreadable_records="10%")


def test_job_with_no_output_has_ids_for_its_own_writes(cluster, tmp_path):
    (tmp_path / "in.txt").write_text("line\n")
    ids_path = tmp_path / "ids"

    def record_ids(offset, line, context):
        is_first = not ids_path.exists()
        with ids_path.open("a") as file:
            print(context.job_id, context.task_id, context.attempt_id, file=file)
        if is_first:
            os.kill(os.getpid(), signal.SIGKILL)
        yield "discarded", 1

    report = cluster.run(tm.Job(mapper=record_ids, output=tm.NoOutput()), tmp_path / "in.txt")

    first, retry = (line.split() for line in ids_path.read_text().splitlines())
    assert first[:2] == retry[:2] == [report.id, "map-0"]
    assert first[2] != retry[2]
    assert report.output == ""
    assert sorted(os.listdir(tmp_path)) == ["ids", "in.txt"]
