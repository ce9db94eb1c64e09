"""System calls that differ between Linux and macOS. Those that macOS lacks are no-ops there."""

import functools
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import ctypes

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CGROUPS_FILE = Path("/proc/self/cgroup")
_SYNC_FILE_RANGE_WRITE = 2
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

_recorded_oom_kill_count = 0


def get_usable_cores() -> int:
    """Return the CPU count of this process's affinity mask, capped by its cgroup CPU quota."""
    cores = os.process_cpu_count() or 1
    for cgroup in _list_cgroup_directories("cpu"):
        limit = _read_tokens(cgroup / "cpu.max") or [
            *_read_tokens(cgroup / "cpu.cfs_quota_us"),
            *_read_tokens(cgroup / "cpu.cfs_period_us"),
        ]
        if limit and limit[0].isdecimal():
            cores = min(cores, math.ceil(int(limit[0]) / int(limit[1])))
    return cores


def get_usable_memory_bytes() -> int:
    """Return the physical memory size, capped by the limits of this process's cgroups."""
    memory = _get_physical_bytes()
    for cgroup in _list_cgroup_directories("memory"):
        # Above memory.high the kernel throttles the cgroup, so it is a limit in practice.
        for file_name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limit = _read_tokens(cgroup / file_name)
            if limit and limit[0].isdecimal():
                memory = min(memory, int(limit[0]))
    return memory


class MemoryCgroup(NamedTuple):
    """The files of a cgroup's memory controller, whose names differ between v1 and v2."""

    limit_file: Path
    usage_file: Path
    # The entries of memory.stat that the kernel frees before it kills a process.
    reclaimable_entries: tuple[str, ...]

    def read_limit_bytes(self) -> int:
        limit = "".join(_read_tokens(self.limit_file))
        return int(limit) if limit.isdecimal() else sys.maxsize

    def read_unreclaimable_bytes(self) -> int:
        usage_bytes = int(self.usage_file.read_text())
        entries = _read_counters(self.usage_file.with_name("memory.stat"))
        return usage_bytes - sum(entries.get(name, 0) for name in self.reclaimable_entries)


def find_memory_cgroup() -> MemoryCgroup | None:
    """Return this process's cgroup with the lowest hard limit, if that is below physical memory."""
    versions = [
        ("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")),
        (
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            ("total_active_file", "total_inactive_file"),
        ),
    ]
    cgroups = [
        MemoryCgroup(directory / limit_name, directory / usage_name, entries)
        for directory in _list_cgroup_directories("memory")
        for limit_name, usage_name, entries in versions
    ]
    limited = [cgroup for cgroup in cgroups if cgroup.read_limit_bytes() < _get_physical_bytes()]
    return min(limited, key=MemoryCgroup.read_limit_bytes, default=None)


def is_oom_group_kill_enabled() -> bool:
    """Return whether an OOM kill terminates this process's entire cgroup, as on Kubernetes."""
    return any(
        _read_tokens(cgroup / "memory.oom.group") == ["1"]
        for cgroup in _list_cgroup_directories("memory")
    )


def get_oom_kill_count() -> int:
    """Return the number of OOM kills on this machine since boot, plus those recorded here."""
    return _read_counters(Path("/proc/vmstat")).get("oom_kill", 0) + _recorded_oom_kill_count


def record_oom_kill() -> None:
    """Count a process that this one kills for its memory use."""
    global _recorded_oom_kill_count
    _recorded_oom_kill_count += 1


def set_oom_score_adjustment() -> None:
    """Make this process and its children the OOM killer's first choice."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def set_child_subreaper() -> None:
    """Make this process the parent of its orphaned descendants, instead of init."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def set_parent_death_signal(signal_number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal_number)


def is_open_for_writing(path: str) -> bool:
    """Whether a process has the file open for writing. False if the kernel does not tell.

    Linux refuses a read lease on such a file. It grants leases only to the file's owner and root.
    """
    if sys.platform == "linux":
        import fcntl
        import signal

        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            # A writer that opens the file now raises this signal, and not the fatal SIGIO.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            # A network file system may refuse every lease in the same way.
            return not _is_network_file(descriptor)
        except OSError:
            pass
        finally:
            os.close(descriptor)
    return False


def _is_network_file(descriptor: int) -> bool:
    device = os.fstat(descriptor).st_dev
    device_text = f"{os.major(device)}:{os.minor(device)}"
    for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        if line.split()[2] == device_text:
            return line.partition(" - ")[2].startswith(("nfs", "cifs", "smb"))
    return False


def set_pipe_size(descriptor: int, size: int) -> None:
    """Set a pipe's buffer to `size` bytes, if the kernel's per-user limit allows it."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, size)


@functools.cache
def _load_libc() -> ctypes.CDLL:
    import ctypes

    return ctypes.CDLL(None)


def start_writeback(descriptor: int, start: int, length: int) -> None:
    """Start asynchronous writeback of a byte range, which shortens a later `fsync`."""
    if sys.platform == "linux":
        import ctypes

        byte_range = ctypes.c_int64(start), ctypes.c_int64(length)
        _load_libc().sync_file_range(descriptor, *byte_range, _SYNC_FILE_RANGE_WRITE)


def sync_to_disk(descriptor: int) -> None:
    """Call `os.fsync`, or on macOS F_FULLFSYNC, which also flushes the drive's cache."""
    if sys.platform == "darwin":
        import fcntl

        # Network file systems may not support it.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        _load_libc().prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _list_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup (v1 or v2) and of its ancestors."""
    for line in _read_tokens(_PROCESS_CGROUPS_FILE):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if not controllers or controller in controllers.split(","):
            cgroup = Path(path.lstrip("/"))
            for level in (cgroup, *cgroup.parents):
                yield _CGROUP_ROOT / controllers / level


def _get_physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _read_counters(path: Path) -> dict[str, int]:
    tokens = _read_tokens(path)
    return dict(zip(tokens[::2], map(int, tokens[1::2]), strict=True))


def _read_tokens(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
