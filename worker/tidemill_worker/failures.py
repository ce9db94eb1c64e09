"""Failures specific to a worker: fetch failures, a full scratch disk, stalls and crashes."""

import re
import signal
from collections.abc import Sequence

from tidemill_core.code.tracebacks import is_internal_file
from tidemill_core.errors import StorageError
from tidemill_core.failures import classify_exception, is_disk_full, make_failure
from tidemill_core.sizes import format_size
from tidemill_proto.job_pb2 import Assignment, Failure, RecordLocation

_FAULTHANDLER_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class FetchFailedError(Exception):
    """The map output of `attempt_ids` is missing, corrupt or unreachable."""

    def __init__(self, attempt_ids: Sequence[str], message: str) -> None:
        super().__init__(message)
        self.attempt_ids = attempt_ids


def classify_worker_exception(error: BaseException, default_kind: Failure.Kind) -> Failure:
    """Return the failure for `error` in the daemon or a task. See `classify_exception`."""
    if isinstance(error, FetchFailedError):
        failure = make_failure(error, Failure.SHUFFLE_LOST, str(error))
        failure.lost_attempts.extend(error.attempt_ids)
        return failure
    # A full output disk raises StorageError.
    if is_disk_full(error) and not isinstance(error, StorageError):
        message = (
            f"A disk of the worker is full: {error}. Free space in its scratch directory, or "
            "change that with --scratch (TMPDIR for an embedded cluster)."
        )
        return make_failure(error, Failure.DISK_FULL, message)
    return classify_exception(error, default_kind)


def make_timeout_failure(stall_seconds: float) -> Failure:
    return Failure(
        kind=Failure.STALLED,
        message=f"The task made no progress for {stall_seconds:g} s, and was stopped. If it is "
        "only slow, call context.status() periodically, or raise --stall-timeout.",
    )


def classify_exit_code(exit_code: int | None, is_oom_kill: bool, memory_bytes: int) -> Failure:
    """Return the failure for a task process that exited without reporting an outcome.

    `exit_code` is negative for a signal, and None if the supervisor reported none.
    """
    if exit_code is None:
        message = "The task process failed to start, or its supervisor exited. See the worker log."
        return Failure(kind=Failure.CRASH, message=message)
    if exit_code >= 0:
        return Failure(
            kind=Failure.USER_CODE,
            message=f"The task process exited with status {exit_code} during its task. "
            "Check for a call to os._exit().",
        )
    if exit_code == -signal.SIGKILL and is_oom_kill:
        return Failure(
            kind=Failure.OUT_OF_MEMORY,
            message="The task ran out of memory, and was killed. Use less memory in "
            "your functions, or leave more for them: lower the worker's --slots or --memory (now "
            f"{format_size(memory_bytes)} per slot).",
        )
    signal_number = -exit_code
    name = (
        signal.Signals(signal_number).name
        if signal_number in signal.Signals
        else f"signal {signal_number}"
    )
    description = (signal.strsignal(signal_number) or "").partition(":")[0]
    return Failure(
        kind=Failure.CRASH, message=f"The task process was terminated by {name} ({description})."
    )


def add_failure_location(
    failure: Failure, stack_dump: str, last_location: RecordLocation, assignment: Assignment
) -> None:
    """Set the traceback and location of `failure` from `stack_dump` and `last_location`."""
    if last_location.command and failure.kind == Failure.STALLED:
        failure.place.CopyFrom(last_location)
        failure.message = (
            f"The {last_location.command} neither read nor printed anything for too long, and was "
            "stopped. If it is only slow, have it print `reporter:status:TEXT` to stderr."
        )
        return
    frames = [
        f'  File "{file}", line {line}, in {function}\n'
        for file, line, function in reversed(_FAULTHANDLER_FRAME.findall(stack_dump))
        if not is_internal_file(file) and file != "<frozen runpy>"
    ]
    if frames:
        failure.traceback = "".join(["Traceback (most recent call last):\n", *frames])
    if last_location.ByteSize():
        failure.place.CopyFrom(last_location)
        if failure.kind != Failure.STALLED:
            failure.message += " The location is the last one reported, and may be out of date."
    elif len(assignment.ranges) == 1:
        failure.place.input_file = assignment.ranges[0].file.name
