"""The supervisor of one task process. It runs no user code, so it can always clean up."""

import os
import select
import signal
from collections.abc import Callable
from contextlib import suppress

from tidemill_core import system
from tidemill_worker.processes.protocol import DUMP_SIGNAL, EXIT_CODE, TaskDescriptors

_REAP_INTERVAL_SECONDS = 0.05


def supervise_task(
    descriptors: TaskDescriptors, run_task: Callable[[TaskDescriptors], None]
) -> None:
    """Fork a child that calls `run_task`. The parent returns after all descendants have exited."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    system.set_child_subreaper()
    task_pid = os.fork()
    if task_pid == 0:
        os.close(descriptors.supervisor_socket)
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        system.set_parent_death_signal(signal.SIGKILL)
        run_task(descriptors)
        return
    for descriptor in set(descriptors) - {descriptors.supervisor_socket}:
        os.close(descriptor)
    exit_code = TaskSupervisor(task_pid, descriptors.supervisor_socket).wait_for_exit()
    with suppress(ConnectionError):
        os.write(descriptors.supervisor_socket, EXIT_CODE.pack(exit_code))


class TaskSupervisor:
    def __init__(self, task_pid: int, supervisor_socket: int) -> None:
        self._task_pid = task_pid
        self._supervisor_socket = supervisor_socket
        self._exit_code: int | None = None
        self._wakeup_reader, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)

    def wait_for_exit(self) -> int:
        self._reap_children()
        while self._exit_code is None:
            if self._supervisor_socket in self._wait_readable([self._supervisor_socket], None):
                if not self._read_request():
                    os.kill(self._task_pid, signal.SIGKILL)
                    break
                os.kill(self._task_pid, DUMP_SIGNAL)
            self._reap_children()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._task_pid, signal.SIGKILL)
        while self._reap_children():
            if not self._wait_readable([], _REAP_INTERVAL_SECONDS):
                _kill_descendants()
        assert self._exit_code is not None
        return self._exit_code

    def _read_request(self) -> bytes:
        try:
            return os.read(self._supervisor_socket, 1)
        except ConnectionError:
            return b""

    def _wait_readable(self, descriptors: list[int], timeout_seconds: float | None) -> list[int]:
        ready, _, _ = select.select([self._wakeup_reader, *descriptors], [], [], timeout_seconds)
        if self._wakeup_reader in ready:
            os.read(self._wakeup_reader, 4096)
        return ready

    def _reap_children(self) -> bool:
        """Reap the exited children, and return whether any child remains."""
        try:
            while (wait_result := os.waitpid(-1, os.WNOHANG))[0]:
                if wait_result[0] == self._task_pid:
                    self._exit_code = os.waitstatus_to_exitcode(wait_result[1])
        except ChildProcessError:
            return False
        return True


def _kill_descendants() -> None:
    """Kill all descendants, including those that left the task's process group."""
    import psutil

    for descendant in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            descendant.kill()
