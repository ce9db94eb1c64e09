"""The main loop of a task process, which runs the TaskRequests of one job in sequence."""

import faulthandler
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from tidemill_core import system
from tidemill_core.framing import encode_frame, receive_frame
from tidemill_proto.job_pb2 import Outcome, Progress
from tidemill_proto.task_pb2 import TaskMessage, TaskRequest
from tidemill_worker.processes import preload
from tidemill_worker.processes.protocol import DUMP_SIGNAL, TaskDescriptors
from tidemill_worker.processes.stack_responder import StackResponder
from tidemill_worker.task.process_pools import release_pool_resources
from tidemill_worker.task.runner import TaskRunner

_PROGRESS_INTERVAL_SECONDS = 0.25


def serve_requests(descriptors: TaskDescriptors) -> None:
    _initialize_process(descriptors)
    # The warm-up writes a temporary file, and a full /tmp must not fail the task.
    with suppress(OSError):
        preload.warm_up_polars()
    pid = os.getpid()
    connection = socket.socket(fileno=descriptors.request_socket)
    StackResponder(descriptors.stack_socket)
    reporter = _ProgressReporter(connection)
    # A regular expression holds the GIL and blocks the progress thread, but runs signal handlers.
    signal.signal(DUMP_SIGNAL, lambda *_: reporter.send_progress())
    faulthandler.register(DUMP_SIGNAL, descriptors.stack_pipe, all_threads=False, chain=True)

    # The first frame is the path of the job's working directory.
    if (first_frame := receive_frame(connection)) is None:
        return
    working_directory = Path(os.fsdecode(first_frame.data))
    runner = None
    while frame := receive_frame(connection):
        request = TaskRequest.FromString(frame.data)
        if runner is None:
            os.chdir(working_directory)
            os.environ.update(request.payload.environment, PWD=str(working_directory))
            # `tempfile` and `time` have already cached TMPDIR and TZ.
            tempfile.tempdir = None
            time.tzset()
            runner = TaskRunner(request.payload, working_directory)
        reporter.start_attempt(runner)
        outcome = runner.run_attempt(request)
        for stream in (sys.stdout, sys.stderr):
            # User code may have closed or replaced them.
            with suppress(Exception):
                stream.flush()
        if os.getpid() != pid:
            # This is a child that user code forked. Only the parent reports the outcome.
            return
        reporter.send_outcome(outcome, runner.unsynced_paths)


def _initialize_process(descriptors: TaskDescriptors) -> None:
    system.set_oom_score_adjustment()
    # A daemon started by user code then remains a child, which `_has_children` detects.
    system.set_child_subreaper()
    os.dup2(descriptors.output_pipe, 1)
    os.dup2(descriptors.output_pipe, 2)
    os.close(descriptors.output_pipe)
    os.set_inheritable(descriptors.request_socket, False)
    os.set_inheritable(descriptors.stack_pipe, False)
    # Line-buffered, so that output printed before a crash is not lost.
    sys.stdout, sys.stderr = (
        os.fdopen(descriptor, "w", 1, "utf-8", errors="backslashreplace", closefd=False)
        for descriptor in (1, 2)
    )
    faulthandler.enable(descriptors.stack_pipe, all_threads=False, c_stack=False)
    # Python's own generator is reseeded by a fork, but NumPy's is not.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


class _ProgressReporter:
    """Sends an attempt's progress from a thread, and never after its outcome."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._runner: TaskRunner | None = None
        self._running = threading.Event()
        # The daemon starts the stall timer when it receives this first message.
        self._send_message(TaskMessage(progress=Progress(), pid=os.getpid()))
        threading.Thread(
            target=self._send_progress_periodically, name="tidemill-progress", daemon=True
        ).start()

    def start_attempt(self, runner: TaskRunner) -> None:
        self._runner = runner
        self._running.set()

    def send_outcome(self, outcome: Outcome, unsynced_paths: list[str]) -> None:
        # After a failure, the user's module may be in any state.
        must_exit = outcome.HasField("failure") or _has_children()
        if must_exit:
            release_pool_resources()
        message = TaskMessage(outcome=outcome, must_exit=must_exit)
        if outcome.HasField("success"):
            message.unsynced_paths.extend(map(os.fsencode, unsynced_paths))
        with self._lock:
            self._running.clear()
            self._send_message(message)

    def send_progress(self) -> None:
        with self._lock:
            if self._runner and self._running.is_set():
                self._send_message(TaskMessage(progress=self._runner.get_progress()))

    def _send_message(self, message: TaskMessage) -> None:
        self._connection.sendall(encode_frame(message.SerializeToString()))

    def _send_progress_periodically(self) -> None:
        while self._running.wait():
            time.sleep(_PROGRESS_INTERVAL_SECONDS)
            self.send_progress()
