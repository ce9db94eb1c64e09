"""The daemon's state for one attempt."""

import asyncio
from enum import StrEnum

from tidemill_proto.cluster_pb2 import AttemptReport
from tidemill_proto.job_pb2 import Assignment, Progress
from tidemill_worker.daemon.attempt_log import AttemptLog
from tidemill_worker.processes.stack_reader import StackReader


class AttemptPhase(StrEnum):
    """What an attempt is doing when it has no stack to show. The values are displayed."""

    PREPARING = "preparing the job's code, files and dependencies"
    FETCHING = "fetching map output"
    STARTING = "starting its task process"


class RunningAttempt:
    """An attempt's state, from its assignment until its report is acknowledged."""

    task: asyncio.Task[None]

    def __init__(self, assignment: Assignment) -> None:
        self.id = assignment.attempt_id
        self.assignment = assignment
        self.progress = Progress()
        self.log = AttemptLog()
        # When it got its slot, in `time.monotonic`.
        self.started_at = 0.0
        self.unsynced_paths: list[str] = []
        self.report: AttemptReport | None = None
        # None unless it has a slot.
        self.phase: AttemptPhase | None = None
        # Set while a task process runs it.
        self.stack_reader: StackReader | None = None

    def on_progress(self, progress: Progress) -> None:
        progress.bytes_fetched = self.progress.bytes_fetched
        progress.bytes_to_fetch = self.progress.bytes_to_fetch
        self.progress = progress

    def on_output(self, text: bytes) -> None:
        self.log.append(text)
