"""The daemon's side of reading a task process's stack, by the least intrusive method that works.

1. A thread of the process replies, if it gets the GIL.
2. Otherwise a signal makes the task's thread release the GIL, if its C call runs signal handlers,
   as regular expressions do. It is never sent to a sleeping thread, whose system call could fail
   with EINTR.
3. Otherwise the frames are read from the process's memory. That gives no current record.
"""

import asyncio
import socket
import sysconfig
from contextlib import suppress

import psutil

from tidemill_core.code.tracebacks import is_internal_file
from tidemill_core.framing import pop_frame
from tidemill_proto.stacks_pb2 import TaskStack
from tidemill_worker.processes.protocol import RELEASE_GIL_SIGNAL, SAMPLE_REQUEST, STACK_REQUEST
from tidemill_worker.task.stacks import Frame, summarize_frames

_REPLY_TIMEOUT_SECONDS = 0.25
_SIGNALED_REPLY_TIMEOUT_SECONDS = 0.75
_UNRESPONSIVE = "The task process is in a C call that holds the GIL, or is suspended"


class StackReader:
    def __init__(self, connection: socket.socket) -> None:
        # Zero until the process has started.
        self.pid = 0
        self._connection = connection
        self._received = bytearray()
        # At most one request is unanswered. The result is None if the process has exited.
        self._reply: asyncio.Future[TaskStack | None] = asyncio.Future()
        self._reply.set_result(None)

    def handle_data(self, chunk: bytes) -> None:
        self._received += chunk
        while frame := pop_frame(self._received):
            if not self._reply.done():
                self._reply.set_result(TaskStack.FromString(frame.data))

    def close(self) -> None:
        self.pid = 0
        self._connection.close()
        if not self._reply.done():
            self._reply.set_result(None)

    async def read_stack(self, *, is_sample: bool) -> TaskStack | None:
        """Return None if the process is not running. A sample may have only `profile_line`."""
        while self.pid:
            if self._reply.done():
                self._reply = asyncio.Future()
                with suppress(OSError):
                    self._connection.send(SAMPLE_REQUEST if is_sample else STACK_REQUEST)
            reply = self._reply
            await asyncio.wait([reply], timeout=_REPLY_TIMEOUT_SECONDS)
            if not reply.done():
                self._signal_if_computing()
                await asyncio.wait([reply], timeout=_SIGNALED_REPLY_TIMEOUT_SECONDS)
            if not reply.done():
                return await self.read_stack_from_memory()
            # The reply may be to a concurrent request for a sample.
            if (stack := reply.result()) and (is_sample or stack.activity):
                return stack
        return None

    async def read_stack_from_memory(self) -> TaskStack:
        try:
            frames = await asyncio.to_thread(_read_main_thread_frames, self.pid)
        # Besides lacking permission, it may read a stack that is changing.
        except Exception as error:
            note = f"{_UNRESPONSIVE}, and the worker cannot read its memory: {error}"
            return TaskStack(activity="not responding", note=note, profile_line="(not responding)")
        stack = summarize_frames(frames, _is_user_file, lambda *_: "")
        stack.note = f"{_UNRESPONSIVE}."
        return stack

    def _signal_if_computing(self) -> None:
        with suppress(psutil.Error):
            if self.pid and (process := psutil.Process(self.pid)).status() == psutil.STATUS_RUNNING:
                process.send_signal(RELEASE_GIL_SIGNAL)


def _read_main_thread_frames(pid: int) -> list[Frame]:
    # The module behind `python -m asyncio ps`.
    from _remote_debugging import RemoteUnwinder  # type: ignore[import-not-found]

    return [
        Frame(frame.filename, max(frame.lineno or 0, 0), frame.funcname)
        for thread in RemoteUnwinder(pid).get_stack_trace()
        for frame in thread.frame_info
    ]


def _is_user_file(file: str) -> bool:
    """Guess from the path, as only the task process knows the files of the job's code."""
    is_library = file.startswith((sysconfig.get_path("stdlib"), "<frozen")) or "-packages/" in file
    return not (is_library or is_internal_file(file))
