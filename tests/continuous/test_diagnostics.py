"""What errors, stacks and notices show about a continuous job."""

import threading
import time
from datetime import datetime
from pathlib import Path

import grpc
import pytest

import tidemill as tm
from support.daemons import wait_until


def reject_values(*values):
    raise ValueError("rejected")


AGGREGATIONS = {
    "merge": lambda windowed: windowed.reduce_by_key(reject_values),
    "add": lambda windowed: windowed.aggregate_by_key([], reject_values, reject_values),
    "rank": lambda windowed: windowed.reduce_by_key(tm.Max(key=reject_values)),
}


@pytest.mark.parametrize("window", [tm.Tumbling(60), tm.Session(60)], ids=str)
@pytest.mark.parametrize("aggregation", AGGREGATIONS)
def test_error_in_aggregation_shows_key_and_window_start(cluster, window, aggregation):
    start = datetime(2026, 1, 1)
    pairs = tm.from_pairs([("page", 1), ("page", 2)])
    job = AGGREGATIONS[aggregation](pairs.window(window, timestamp=lambda key, value: start))
    with pytest.raises(tm.JobFailed) as raised:
        job.collect(cluster)
    assert f"key:      {('page', start)!r}" in str(raised.value)


def test_stack_shows_the_window_of_a_later_batch(cluster, tmp_path):
    def merge_slowly(first, second):
        Path(tmp_path, "started").touch()
        time.sleep(600)

    (incoming := tmp_path / "in").mkdir()
    (incoming / "a").write_text("61\n")
    windowed = (
        tm.read_stream()
        .map(lambda _, line: ("page", int(line)))
        .window(tm.Tumbling(60), timestamp=lambda _, seconds: seconds)
    )
    handle = cluster.submit(windowed.reduce_by_key(merge_slowly), incoming, tmp_path / "out")
    try:
        wait_until(lambda: handle.status().stream.batch_count)
        (tmp_path / "b").write_text("62\n200\n")
        (tmp_path / "b").rename(incoming / "b")
        wait_until((tmp_path / "started").exists)
        text = str(handle.get_stacks())
    finally:
        handle.kill()
    assert "merge_slowly" in text and "('page', 60)" in text


class UnavailableError(grpc.RpcError):
    def code(self):
        return grpc.StatusCode.UNAVAILABLE

    def details(self):
        return "connection refused"


def test_threads_report_each_disconnection_once(cluster, monkeypatch):
    notices, connection = [], cluster.connection
    monkeypatch.setattr(connection, "on_disconnect", lambda: notices.append("disconnected"))
    barrier = threading.Barrier(2, timeout=60)

    def fail_first_call(errors):
        barrier.wait()
        if errors:
            raise errors.pop()

    for expected_count in (1, 2):
        thread = threading.Thread(
            target=connection.call, args=[fail_first_call, [UnavailableError()]]
        )
        thread.start()
        connection.call(fail_first_call, [UnavailableError()])
        thread.join()
        assert len(notices) == expected_count
