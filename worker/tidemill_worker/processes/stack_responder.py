"""A thread of the task process that answers the daemon's requests for the task's stack."""

import linecache
import select
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

from tidemill_core.code.importer import user_files
from tidemill_core.framing import encode_frame
from tidemill_core.runtime.frame_annotations import FrameAnnotation
from tidemill_proto.stacks_pb2 import TaskStack
from tidemill_worker.processes.protocol import RELEASE_GIL_SIGNAL, SAMPLE_REQUEST
from tidemill_worker.task import stacks

# With the default of 5 ms, samples would be biased toward the lines that release the GIL.
_SAMPLING_SWITCH_SECONDS = 0.0002
# A profile has ended if no sample is requested for this long.
_SAMPLING_IDLE_SECONDS = 0.25
_MAX_PAUSE_SECONDS = 0.1
_PAUSE_POLL_SECONDS = 0.001


class StackResponder:
    """Create it on the task's thread, which must be the main thread."""

    def __init__(self, descriptor: int) -> None:
        self._connection = socket.socket(fileno=descriptor)
        self._connection.set_inheritable(False)
        self._task_thread_id = threading.get_ident()
        signal.signal(RELEASE_GIL_SIGNAL, self._wait_for_reply)
        signal.siginterrupt(RELEASE_GIL_SIGNAL, False)
        threading.Thread(target=self._serve_requests, name="tidemill-stacks", daemon=True).start()

    @FrameAnnotation(is_signal_handler=True)
    def _wait_for_reply(self, *_: object) -> None:
        """Release the GIL until the thread has replied. A signal handler must not take a lock."""
        poller, deadline = select.poll(), time.monotonic() + _MAX_PAUSE_SECONDS
        poller.register(self._connection, select.POLLIN)
        while poller.poll(0) and time.monotonic() < deadline:
            time.sleep(_PAUSE_POLL_SECONDS)

    def _serve_requests(self) -> None:
        with suppress(OSError):
            while request := self._connection.recv(1, socket.MSG_PEEK):
                if request == SAMPLE_REQUEST:
                    self._serve_samples()
                else:
                    self._send_reply(request)

    def _serve_samples(self) -> None:
        switch_seconds = sys.getswitchinterval()
        sys.setswitchinterval(_SAMPLING_SWITCH_SECONDS)
        self._connection.settimeout(_SAMPLING_IDLE_SECONDS)
        with suppress(TimeoutError):
            self._send_reply(SAMPLE_REQUEST)
            while request := self._connection.recv(1, socket.MSG_PEEK):
                self._send_reply(request)
        self._connection.settimeout(None)
        sys.setswitchinterval(switch_seconds)

    def _send_reply(self, request: bytes) -> None:
        reply = self._capture_stack(request == SAMPLE_REQUEST)
        self._connection.sendall(encode_frame(reply.SerializeToString()))
        # Until now, the unread request has told the signal handler that a reply is due.
        self._connection.recv(1)

    def _capture_stack(self, is_sample: bool) -> TaskStack:
        frame = stacks.skip_signal_handlers(sys._current_frames()[self._task_thread_id])
        frames, is_user_file = stacks.iter_frames(frame), user_files.__contains__
        if is_sample:
            return TaskStack(profile_line=stacks.get_profile_line(frames, is_user_file))
        frame_list = list(frames)
        stack = stacks.describe_current_input(frame)
        stack.MergeFrom(stacks.summarize_frames(frame_list, is_user_file, _get_source_line))
        return stack


def _get_source_line(file: str, line: int) -> str:
    """Return a line of the job's code, which is in memory. No file is opened."""
    return linecache.getline(file, line) if file in user_files else ""
