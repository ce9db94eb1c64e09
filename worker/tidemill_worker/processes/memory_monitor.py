"""A user-space OOM killer, which kills the largest task shortly before the cgroup's memory limit.

With `memory.oom.group`, which Kubernetes sets, the kernel's would kill the worker too.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from tidemill_core import system
from tidemill_core.sizes import GB, format_size

log = logging.getLogger(__name__)

# Tasks keep allocating between a measurement and the kill, so this much of the limit stays free.
_RESERVE_FRACTION = 1 / 8
_MAX_RESERVE_BYTES = 2 * GB
# The poll interval is the time in which tasks could reach the reserve at this rate.
_ALLOCATION_BYTES_PER_CORE_SECOND = 8 * GB
_MIN_POLL_SECONDS = 0.004
_MAX_POLL_SECONDS = 1.0
_EXIT_TIMEOUT_SECONDS = 1.0


@contextmanager
def run_memory_monitor() -> Iterator[None]:
    """Monitor this worker's tasks in a thread, so that a busy event loop delays no kill."""
    cgroup = system.find_memory_cgroup()
    if cgroup is None:
        log.warning("the memory monitor is off, as no cgroup limits this worker's memory")
        yield
        return
    stopped = threading.Event()
    thread = threading.Thread(target=_monitor_cgroup, args=(cgroup, stopped), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def _monitor_cgroup(cgroup: system.MemoryCgroup, stopped: threading.Event) -> None:
    bytes_per_second = _ALLOCATION_BYTES_PER_CORE_SECOND * system.get_usable_cores()
    poll_seconds = 0.0
    while not stopped.wait(min(max(poll_seconds, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS)):
        available_bytes = _get_available_bytes(cgroup)
        poll_seconds = available_bytes / bytes_per_second
        if available_bytes < 0 and (task := _kill_largest_task()):
            # Its memory is released gradually, and must not count against another task.
            deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
            while task.is_running() and time.monotonic() < deadline:
                time.sleep(_MIN_POLL_SECONDS)


def _get_available_bytes(cgroup: system.MemoryCgroup) -> float:
    # Kubernetes can resize a running container.
    limit_bytes = cgroup.read_limit_bytes()
    reserve_bytes = min(limit_bytes * _RESERVE_FRACTION, _MAX_RESERVE_BYTES)
    return limit_bytes - reserve_bytes - cgroup.read_unreclaimable_bytes()


def _kill_largest_task() -> psutil.Process | None:
    """Kill the task whose processes have the most resident memory, and return its main process."""
    processes_by_task = _list_task_processes()
    if not processes_by_task:
        return None
    sizes = {task: sum(map(_get_resident_bytes, tree)) for task, tree in processes_by_task.items()}
    largest = max(sizes, key=sizes.__getitem__)
    system.record_oom_kill()
    for process in processes_by_task[largest]:
        with suppress(psutil.Error):
            process.kill()
    log.warning(
        "killed task process %d, which used %s, to stay below the cgroup's memory limit",
        *(largest.pid, format_size(sizes[largest])),
    )
    return largest


def _list_task_processes() -> dict[psutil.Process, list[psutil.Process]]:
    """Map each task process to itself and all other descendants of its supervisor."""
    daemon = psutil.Process()
    paths: dict[int, tuple[psutil.Process, ...]] = {daemon.pid: ()}
    trees_by_supervisor: dict[psutil.Process, list[psutil.Process]] = {}
    # A parent precedes its children: fork server, supervisor, task process.
    for process in daemon.children(recursive=True):
        with suppress(psutil.Error, KeyError):
            path = paths[process.pid] = (*paths[process.ppid()], process)
            if len(path) > 2:
                trees_by_supervisor.setdefault(path[1], []).append(process)
    return {tree[0]: tree for tree in trees_by_supervisor.values()}


def _get_resident_bytes(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0
