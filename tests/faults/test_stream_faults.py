"""A windowed stream on real daemons, through kills of its client, worker and coordinator."""

import fcntl
import os
import signal

import pytest

from support.command import run_tidemill, start_tidemill
from support.daemons import get_process_tree, wait_until

JOB = """
import fcntl
import os

import tidemill as tm


def parse_line(_, line):
    if line == "barrier":
        barrier = os.environ["BARRIER"]
        os.symlink(str(os.getpid()), f"{barrier}.{os.getpid()}")
        os.rename(f"{barrier}.{os.getpid()}", f"{barrier}.arrived")
        with open(barrier) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
        return
    key, seconds = line.split()
    yield key, int(seconds)


job = (
    tm.read_stream()
    .flat_map(parse_line)
    .window(tm.Tumbling(seconds=10), timestamp=lambda _, seconds: seconds)
    .reduce_by_key(tm.Count())
    .map(lambda key, count: (None, f"{key[0]} {key[1]} {count}"))
)
"""


@pytest.mark.parametrize("root", ["", "store:"])
def test_stream_counts_each_record_once_through_kills(daemons, client, tmp_path, root):
    (tmp_path / "job.py").write_text(JOB)
    job_modified_ns = (tmp_path / "job.py").stat().st_mtime_ns
    store = daemons.directory / "state" / "store"
    directory = store / tmp_path.name if root else tmp_path
    (incoming := directory / "incoming").mkdir(parents=True)
    prefix = root and f"{root}{tmp_path.name}/"
    barrier, arrived = tmp_path / "barrier", tmp_path / "barrier.arrived"
    command = ["run", "job.py", f"{prefix}incoming", "-o", f"{prefix}out", "--no-backups"]
    command += ["--env", f"BARRIER={barrier}"]
    variables = {"TIDEMILL_CLUSTER": daemons.address, "TIDEMILL_TOKEN": daemons.token}
    variables["TIDEMILL_SHORT_CIRCUIT"] = "0"
    batch_indexes = iter(range(100))

    def add_file(*extra_lines):
        index = next(batch_indexes)
        lines = [f"a {5 * index}", f"b {5 * index}", *extra_lines]
        (incoming / ".new").write_text("\n".join(lines))
        (incoming / ".new").rename(incoming / str(index))
        return index + 1

    def wait_for_checkpoint(batch_count):
        path = directory / ".out.tidemill-stream" / f"checkpoint-{batch_count}"
        wait_until(lambda: path.exists() or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()

    def interrupt_batch(inject_fault):
        with barrier.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            batch_count = add_file("barrier")
            wait_until(arrived.is_symlink)
            inject_fault()
        return batch_count

    def replace_workers():
        def runs_task(worker):
            return int(arrived.readlink().name) in [each.pid for each in get_process_tree(worker)]

        # The idle worker is first, since a task that loses two workers is not retried.
        for worker in sorted(daemons.get_live_workers(), key=runs_task):
            worker.kill()
            worker.wait()
        daemons.start_worker(["env", "TIDEMILL_SHORT_CIRCUIT=0"])

    with start_tidemill(*command, cwd=tmp_path, **variables) as process:
        wait_for_checkpoint(add_file())
        for inject_fault in (daemons.restart_coordinator, replace_workers):
            wait_for_checkpoint(interrupt_batch(inject_fault))
            arrived.unlink()
        interrupt_batch(lambda: os.kill(process.pid, signal.SIGSTOP if root else signal.SIGKILL))
        add_file()
        result = run_tidemill(*command, "--once", cwd=tmp_path, **variables)
        assert result.returncode == 0, result.stderr
        if root:
            process.send_signal(signal.SIGCONT)
            assert "has taken over this stream" in process.communicate()[1]
    daemons.workers[-1].kill()
    daemons.workers[-1].wait()
    parts = (directory / "out").glob("part-*")
    lines = sorted(line for part in parts for line in part.read_text().splitlines())
    assert lines == ["a 0 2", "a 10 2", "b 0 2", "b 10 2"]
    # Only the batch of the killed client remains.
    uploads = [*store.glob(".tidemill/blobs/*"), *store.glob(".tidemill/outputs/*/*")]
    assert sum(path.stat().st_mtime_ns >= job_modified_ns for path in uploads) <= 1
    assert [report.state for report in client.jobs(2)] == ["succeeded", "failed"]
