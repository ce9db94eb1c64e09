"""Runs one step of the commit protocol of a `StagedOutputFormat`."""

import time
from collections.abc import Sequence

from tidemill_core.jobs.physical_plan import CommitSink
from tidemill_core.runtime.task_context import TaskContext
from tidemill_core.storage import modes
from tidemill_proto.job_pb2 import CleanupResult, Output


def run_commit_step(
    sink: CommitSink, output: Output, task: TaskContext, writer_results: Sequence[bytes]
) -> bytes:
    """Return the task's result."""
    if sink.format is None:
        return b""
    job_id = task.assignment.job_id
    mode = modes.OVERWRITE if output.overwrite else output.table_mode or modes.ERROR
    match sink.step:
        case "prepare":
            sink.format.prepare(job_id, mode)
        case "publish":
            # One long statement does the work, so the stall timeout must not end it.
            task.progress_probes.append(time.monotonic_ns)
            sink.format.publish(job_id, mode, writer_results, output.commit_id)
        case "cleanup":
            return CleanupResult(is_published=sink.format.clean_up(job_id)).SerializeToString()
    return b""
