"""The daemon's handle to one task process: sends requests, and detects stalls and crashes."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from tidemill_core import system
from tidemill_core.framing import encode_frame, pop_frame
from tidemill_proto.job_pb2 import Failure, Outcome, Payload, Progress
from tidemill_proto.task_pb2 import TaskMessage, TaskRequest
from tidemill_worker import failures
from tidemill_worker.processes.fork_server import ForkServer
from tidemill_worker.processes.protocol import DUMP_REQUEST, EXIT_CODE, TaskDescriptors
from tidemill_worker.processes.stack_reader import StackReader
from tidemill_worker.processes.store_proxy import StoreProxy

_READ_BYTES = 256 * 1024
_MAX_STACK_BYTES = 64 * 1024
_TICK_SECONDS = 0.25
_DUMP_WAIT_SECONDS = 0.25
_KILL_TIMEOUT_SECONDS = 5
# After this long with no progress message, the task's own profiler is blocked too.
_BLOCKED_PROFILER_TICKS = 4


class AttemptListener(Protocol):
    unsynced_paths: list[str]

    def on_progress(self, progress: Progress) -> None: ...
    def on_output(self, text: bytes) -> None: ...


class TaskProcess:
    def __init__(self, fork_server: ForkServer, store_proxy: StoreProxy) -> None:
        self._loop = asyncio.get_running_loop()
        self._supervisor_socket, child_supervisor_socket = socket.socketpair()
        self._request_socket, child_request_socket = socket.socketpair()
        self._output_pipe, child_output = os.pipe()
        self._stack_pipe, child_stacks = os.pipe()
        stack_socket, child_stack_socket = socket.socketpair()
        self.stack_reader = StackReader(stack_socket)
        child_descriptors = TaskDescriptors(
            child_supervisor_socket.detach(),
            child_request_socket.detach(),
            child_output,
            child_stacks,
            child_stack_socket.detach(),
        )
        try:
            fork_server.fork_supervisor(child_descriptors)
        finally:
            for descriptor in child_descriptors:
                os.close(descriptor)

        self._store_credential = store_proxy.create_credential()
        self.job_id: str | None = None
        self.is_reusable = True
        # None if the supervisor exited without reporting an exit code.
        self.exit_code: asyncio.Future[int | None] = self._loop.create_future()
        self._has_started = False
        self._listener: AttemptListener | None = None
        self._outcome: asyncio.Future[Outcome | None] = self._loop.create_future()
        self._progress = Progress()
        self._received = bytearray()
        self._silent_ticks = 0
        self._stack_dump = bytearray()
        self._initial_oom_kill_count = 0

        self._request_socket.setblocking(False)
        self._handlers_by_descriptor: dict[int, Callable[[bytes], None]] = {
            self._output_pipe: self._handle_output,
            self._stack_pipe: self._handle_stack_dump,
            stack_socket.fileno(): self.stack_reader.handle_data,
            self._request_socket.fileno(): self._handle_frames,
        }
        for descriptor in self._handlers_by_descriptor:
            os.set_blocking(descriptor, False)
            self._loop.add_reader(descriptor, partial(self._read_descriptor, descriptor))
        self._loop.add_reader(self._supervisor_socket, self._handle_exit)

    async def run_attempt(
        self,
        request: TaskRequest,
        payload: Payload,
        working_directory: Path,
        listener: AttemptListener,
    ) -> Outcome:
        """Return the outcome of `request`. Afterwards, `is_reusable` says if another may follow."""
        frames = b""
        if self.job_id is None:
            self.job_id = request.assignment.job_id
            self._initial_oom_kill_count = system.get_oom_kill_count()
            request.payload.CopyFrom(payload)
            request.payload.environment.update(self._store_credential.environment)
            frames = encode_frame(os.fsencode(working_directory))
        self._store_credential.grant_access(payload, request.assignment)
        self.is_reusable = False
        self._listener = listener
        self._progress, self._silent_ticks = Progress(), 0
        self._outcome = self._loop.create_future()
        frames += encode_frame(request.SerializeToString())
        send_task = self._loop.create_task(self._send_frames(frames))
        try:
            if await self._wait_or_detect_stall(payload):
                return Outcome(
                    failure=await self._kill_stalled_process(request, payload.stall_seconds)
                )
            return self._outcome.result() or Outcome(failure=self._make_exit_failure(request))
        finally:
            send_task.cancel()
            self._listener = None

    def kill(self) -> None:
        self.is_reusable = False
        with suppress(OSError):
            self._supervisor_socket.shutdown(socket.SHUT_WR)

    async def kill_and_wait(self) -> None:
        self.kill()
        # A process in uninterruptible sleep, as on a dead NFS mount, must not block its slot.
        await asyncio.wait([self.exit_code], timeout=_KILL_TIMEOUT_SECONDS)

    async def _send_frames(self, frames: bytes) -> None:
        # If the process has died, its supervisor reports the exit code.
        with suppress(OSError):
            await self._loop.sock_sendall(self._request_socket, frames)

    async def _wait_or_detect_stall(self, payload: Payload) -> bool:
        """Wait for the outcome. Return True if the attempt stalls first."""
        # Count ticks, not clock time, so that suspending the daemon causes no timeout.
        idle_ticks, activity = 0, 0
        while not (await asyncio.wait([self._outcome], timeout=_TICK_SECONDS))[0]:
            is_idle = self._has_started and self._progress.activity == activity
            idle_ticks, activity = idle_ticks + 1 if is_idle else 0, self._progress.activity
            if 0 < payload.stall_seconds <= (idle_ticks - 1) * _TICK_SECONDS:
                return True
            self._silent_ticks += self._has_started
            if payload.profile and self._silent_ticks >= _BLOCKED_PROFILER_TICKS:
                await self._extend_profile()
        return False

    async def _extend_profile(self) -> None:
        """Add the time since the last progress message. The next message replaces the result."""
        progress, seconds = self._progress, self._silent_ticks * _TICK_SECONDS
        self._silent_ticks = 0
        stack = await self.stack_reader.read_stack_from_memory()
        if self._listener and progress is self._progress and not self._outcome.done():
            progress.profile[stack.profile_line] += seconds
            self._listener.on_progress(progress)

    async def _kill_stalled_process(self, request: TaskRequest, stall_seconds: float) -> Failure:
        with suppress(OSError):
            self._supervisor_socket.send(DUMP_REQUEST)
        await asyncio.sleep(_DUMP_WAIT_SECONDS)
        await self.kill_and_wait()
        return self._add_location(failures.make_timeout_failure(stall_seconds), request)

    def _make_exit_failure(self, request: TaskRequest) -> Failure:
        is_oom_kill = system.get_oom_kill_count() > self._initial_oom_kill_count
        failure = failures.classify_exit_code(
            self.exit_code.result(), is_oom_kill, request.memory_bytes
        )
        return self._add_location(failure, request)

    def _add_location(self, failure: Failure, request: TaskRequest) -> Failure:
        stack_dump = self._stack_dump.decode(errors="replace")
        failures.add_failure_location(failure, stack_dump, self._progress.place, request.assignment)
        if stack_dump:
            heading = "Stalled" if failure.kind == Failure.STALLED else "Crashed"
            self._handle_output(f"{heading} here:\n{failure.traceback or stack_dump}".encode())
        return failure

    def _read_descriptor(self, descriptor: int) -> None:
        try:
            chunk = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:
            chunk = b""
        if chunk:
            self._handlers_by_descriptor[descriptor](chunk)
        else:
            self._loop.remove_reader(descriptor)

    def _handle_output(self, text: bytes) -> None:
        if self._listener:
            self._listener.on_output(text)

    def _handle_stack_dump(self, text: bytes) -> None:
        self._stack_dump += text[: _MAX_STACK_BYTES - len(self._stack_dump)]

    def _handle_frames(self, chunk: bytes) -> None:
        self._has_started = True
        self._received += chunk
        while frame := pop_frame(self._received):
            message = TaskMessage.FromString(frame.data)
            self.stack_reader.pid = message.pid or self.stack_reader.pid
            if self._listener is None or self._outcome.done():
                continue
            if message.HasField("outcome"):
                # Drain the pipe now, so that this attempt's output goes to its own log.
                self._read_descriptor(self._output_pipe)
                self.is_reusable = not message.must_exit
                self._listener.unsynced_paths = list(map(os.fsdecode, message.unsynced_paths[:]))
                self._outcome.set_result(message.outcome)
            else:
                self._progress, self._silent_ticks = message.progress, 0
                self._listener.on_progress(message.progress)

    def _handle_exit(self) -> None:
        try:
            data = self._supervisor_socket.recv(EXIT_CODE.size)
        except ConnectionError:
            data = b""
        for descriptor in self._handlers_by_descriptor:
            self._read_descriptor(descriptor)
        for descriptor in (*self._handlers_by_descriptor, self._supervisor_socket.fileno()):
            self._loop.remove_reader(descriptor)
        self._loop.remove_writer(self._request_socket)
        self._supervisor_socket.close()
        self._request_socket.close()
        os.close(self._output_pipe)
        os.close(self._stack_pipe)
        self.stack_reader.close()
        self._store_credential.close()
        self.is_reusable = False
        self.exit_code.set_result(EXIT_CODE.unpack(data)[0] if data else None)
        if not self._outcome.done():
            self._outcome.set_result(None)
