"""The daemon's handle to the fork server, from which all task processes are forked.

This module imports little, so that the fork server can load Polars while the daemon is still
loading gRPC. The server side is `fork_server_main`.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

_TASK_VARIABLES = {
    # hash() in user code must be the same in every task on every worker.
    "PYTHONHASHSEED": "0",
    # A slot is one core.
    "POLARS_MAX_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    # jemalloc's background thread would not survive the fork. Polars' freed pages are kept for 3 s
    # for the next spill to reuse, and then returned to the OS instead of being marked as free.
    "_RJEM_MALLOC_CONF": "background_thread:false,dirty_decay_ms:3000,muzzy_decay_ms:0",
    # The same for the copy of jemalloc in PyArrow.
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    # Otherwise glibc would map and unmap each large array, and every page of it would fault again.
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
}
# PYTHONUNBUFFERED is common in containers, and would make Streaming scripts flush every line.
_EXCLUDED_VARIABLE_PREFIXES = ("TIDEMILL_TOKEN", "TIDEMILL_CLUSTER", "PYTHONUNBUFFERED")
_EXIT_TIMEOUT_SECONDS = 5


def _get_proxy_variables() -> dict[str, str]:
    """Return the system proxy settings on macOS, where the lookup can crash a forked process.

    urllib, and so boto3, skips that lookup if any proxy variable is set.
    """
    if sys.platform != "darwin":
        return {}
    from urllib.request import getproxies

    proxies = {"no": "localhost,127.0.0.1,::1"} | getproxies()
    return {f"{scheme.upper()}_PROXY": value for scheme, value in proxies.items()}


def _get_huge_page_variables() -> dict[str, str]:
    """Return settings for transparent huge pages, which avoid most of a task's page faults."""
    if sys.platform != "linux":
        return {}
    # The user's tunables come last, and so take precedence.
    tunables = filter(None, ["glibc.malloc.hugetlb=1", os.environ.get("GLIBC_TUNABLES")])
    return {
        "GLIBC_TUNABLES": ":".join(tunables),
        "_RJEM_MALLOC_CONF": _TASK_VARIABLES["_RJEM_MALLOC_CONF"] + ",thp:always",
    }


class ForkServer:
    def __init__(self, cleanup_directory: os.PathLike[str] | None = None) -> None:
        self._cleanup_directories: list[os.PathLike[str]] = (
            [cleanup_directory] if cleanup_directory else []
        )
        self._start_server()

    def register_cleanup_directory(self, directory: os.PathLike[str]) -> None:
        """Have the fork server remove `directory` if this process dies, once all tasks exit."""
        self._cleanup_directories.append(directory)
        self._send_path(os.path.abspath(directory))

    def fork_supervisor(self, descriptors: Sequence[int]) -> None:
        """Request a supervisor and a task process that inherit `descriptors`. Does not wait."""
        try:
            socket.send_fds(self._control_socket, [b"+"], descriptors)
        except ConnectionError:
            self.close()
            self._start_server()
            socket.send_fds(self._control_socket, [b"+"], descriptors)

    def close(self) -> None:
        """Wait for the fork server to exit, which it does after all of its supervisors."""
        self._send_path("")
        self._control_socket.close()
        # It ignores SIGTERM once its imports finish, and has no supervisors before that.
        self._process.terminate()
        try:
            self._process.wait(_EXIT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _start_server(self) -> None:
        inherited_variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_EXCLUDED_VARIABLE_PREFIXES)
        }
        self._control_socket, child_socket = socket.socketpair()
        with child_socket:
            module = "tidemill_worker.processes.fork_server_main"
            self._process = subprocess.Popen(
                # Without -P, a queue.py in the current directory would shadow the standard module.
                [sys.executable, "-P", "-m", module, str(child_socket.fileno())],
                env=_get_proxy_variables()
                | inherited_variables
                | _TASK_VARIABLES
                | _get_huge_page_variables(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[child_socket.fileno()],
                # Only the daemon may receive Ctrl-C.
                start_new_session=True,
            )
        for directory in self._cleanup_directories:
            self._send_path(os.path.abspath(directory))

    def _send_path(self, path: str) -> None:
        # A dead fork server is restarted by the next `fork_supervisor` call.
        with suppress(OSError):
            self._control_socket.sendall(os.fsencode(path) + b"\0")
