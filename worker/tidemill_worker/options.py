"""A worker's startup options. This module imports little."""

from dataclasses import dataclass
from pathlib import Path

from tidemill_proto.credentials import Token


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    # The coordinator's address.
    cluster: str
    token: Token
    # Default: one per usable core.
    slots: int | None = None
    # The memory budget per slot. Default: computed from the machine's or container's memory.
    memory_bytes: int | None = None
    # The parent of the worker's private scratch directory. Default: $TMPDIR, or /var/tmp.
    scratch: Path | None = None
    # The shuffle service's address. Default: an ephemeral port on the interface that routes to
    # the coordinator.
    listen: str | None = None
    # HOST or HOST:PORT for other workers to connect to, if it differs from `listen`.
    advertise: str | None = None
    # Further names under which HDFS may list this host's blocks.
    host_aliases: tuple[str, ...] = ()
    # Whether to run the memory monitor even if the cgroup's memory.oom.group is 0.
    monitors_memory: bool = False
    # How long SIGTERM may drain the worker before it exits.
    drain_timeout_seconds: float = 0.0
