"""An attempt's success is reported only after its output files are synced."""

import asyncio
import errno
import os

from tidemill_core import system
from tidemill_proto.cluster_pb2 import AttemptReport
from tidemill_proto.job_pb2 import Failure, Outcome, Success
from tidemill_worker.daemon.report_batcher import ReportBatcher


def run_batcher(paths, on_report):
    """Add a successful report for each of `paths`, and return the reports that are sent."""

    async def add_and_collect():
        sent = asyncio.Queue()

        def send_report(report):
            on_report(report)
            sent.put_nowait(report)

        batcher = ReportBatcher(send_report, asyncio.create_task)
        for path in paths:
            path.write_text("data")
            report = AttemptReport(attempt_id=path.name, outcome=Outcome(success=Success()))
            batcher.add_report(report, [str(path)], queued_count=10)
        return [await sent.get() for _ in paths]

    return asyncio.run(add_and_collect())


def test_all_files_of_batch_are_synced_before_any_report(tmp_path, monkeypatch):
    steps = []
    monkeypatch.setattr(system, "sync_to_disk", lambda file: steps.append(os.fstat(file).st_ino))
    paths = [tmp_path / name for name in "abc"]

    run_batcher(paths, lambda report: steps.append(report.attempt_id))

    assert steps == [*(path.stat().st_ino for path in paths), "a", "b", "c"]


def test_failed_sync_fails_only_its_attempt(tmp_path, monkeypatch):
    def sync_to_disk(descriptor):
        if os.path.samestat(os.fstat(descriptor), (tmp_path / "b").stat()):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(system, "sync_to_disk", sync_to_disk)

    first, second = run_batcher([tmp_path / "a", tmp_path / "b"], lambda report: None)

    assert first.outcome.HasField("success")
    assert not second.outcome.HasField("success")
    assert (second.outcome.failure.kind, second.outcome.failure.permanent) == (
        Failure.STORAGE,
        True,
    )
