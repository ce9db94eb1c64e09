"""A cache survives the loss of a worker or of the coordinator, and ends with its connection."""

import tidemill as tm
from support.call_log import CallLog
from support.daemons import wait_until
from tidemill_core.storage import to_url


def list_stored_files(daemons):
    return list(daemons.directory.glob("scratch-*/*/job-*/map-*"))


def test_only_lost_parts_are_computed_again(daemons, workers, tmp_path):
    calls = CallLog(tmp_path)
    with daemons.connect() as client:
        numbers = tm.from_items(range(40), partitions=4)
        cached = numbers.map(calls.make_mapper(lambda _, n: (n, n * n))).cache()
        expected = [(n, n * n) for n in range(40)]
        assert cached.collect(client, backups=False) == expected

        daemons.restart_coordinator()
        daemons.wait_for_workers()
        assert cached.collect(client) == expected
        assert calls.call_count == 40

        lost_count = len(list(daemons.get_scratch_directory(workers[0]).rglob("map-*")))
        assert 0 < lost_count < 4
        workers[0].kill()
        workers[0].wait()
        assert cached.collect(client) == expected
        assert calls.call_count == 40 + 10 * lost_count

        list_stored_files(daemons)[0].write_bytes(b"corrupt")
        assert cached.collect(client) == expected
        assert calls.call_count == 50 + 10 * lost_count
    wait_until(lambda: not list_stored_files(daemons), timeout_seconds=20)


def test_coordinator_detects_changed_files_that_it_lists(client, tmp_path):
    (tmp_path / "a.txt").write_text("a\n")
    lines = tm.read(to_url(tmp_path)).cache()
    assert lines.count(client) == 1
    (tmp_path / "b.txt").write_text("b\nc\n")
    assert lines.count(client) == 3
    assert lines.collect(client).counters.get("bytes_read", 0) == 0
    (tmp_path / "a.txt").unlink()
    assert lines.count(client) == 2
