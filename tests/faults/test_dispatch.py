"""Queued attempts and poison tasks, on real daemons."""

import os
import time
from collections import Counter

import psutil
import pytest

import tidemill as tm
from support.daemons import list_attempts, wait_until
from tidemill_proto.cluster_pb2 import AttemptStatus

LINE_COUNT = 200
BLOCKED_LINES = {f"{number:03}" for number in (100, 101, 102)}


def test_tasks_queued_behind_blocked_ones_run_once_elsewhere(client, tmp_path):
    lines = [f"{number:03}" for number in range(LINE_COUNT)]
    (tmp_path / "in").write_text("".join(f"{line}\n" for line in lines))
    calls, release = tmp_path / "calls", tmp_path / "release"
    calls.touch()
    blocked_lines = BLOCKED_LINES

    def record_call(offset, line):
        with calls.open("a") as file:
            file.write(f"{line}\n")
        while line in blocked_lines and not release.exists():
            time.sleep(0.02)
        yield None, line

    # The blocked tasks leave one of the four slots, so one worker cannot run its queue.
    job = client.submit(
        tm.Job(mapper=record_call), tmp_path / "in", tmp_path / "out", split_size=4, backups=False
    )
    try:
        wait_until(lambda: job.status().stages[0].tasks_done == LINE_COUNT - len(BLOCKED_LINES))
    finally:
        release.touch()

    assert job.result(timeout=60).stages[0].retries == 0
    assert sorted(calls.read_text().split()) == lines
    states = Counter(attempt.state for attempt in list_attempts(client, job))
    assert states.keys() <= {AttemptStatus.SUCCEEDED, AttemptStatus.REVOKED}


def test_poison_task_fails_job_and_leaves_one_worker(daemons, client, tmp_path):
    daemons.start_worker()
    daemons.wait_for_workers()
    worker_pids = {worker.pid for worker in daemons.get_live_workers()}
    (tmp_path / "in").write_text("poison\n")

    def kill_worker(offset, line):
        [worker] = [
            item for item in psutil.Process(os.getpid()).parents() if item.pid in worker_pids
        ]
        worker.kill()
        time.sleep(60)

    job = client.submit(tm.Job(mapper=kill_worker), tmp_path / "in", tmp_path / "out")

    with pytest.raises(tm.JobFailed, match="Task map-0 was not retried"):
        job.result(timeout=60)
    assert len(daemons.get_live_workers()) == 1
