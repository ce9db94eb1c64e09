"""Real daemons on loopback, and functions to inspect them."""

import socket
import time
from contextlib import ExitStack

import psutil
from benchmarks.cluster import TIDEMILL_COMMAND, DaemonCluster, get_process_tree, suspend_processes

from tidemill_core.storage.manifest import is_manifest_file
from tidemill_proto.cluster_pb2 import AttemptQuery

__all__ = [
    "TIDEMILL_COMMAND",
    "DaemonCluster",
    "find_free_ports",
    "get_process_tree",
    "is_alive",
    "list_attempts",
    "read_output_lines",
    "suspend_processes",
    "wait_until",
]


def wait_until(condition, timeout_seconds=60):
    """Poll `condition` and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition is false after {timeout_seconds} s"
        time.sleep(0.02)
    return value


def find_free_ports(count):
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def list_attempts(client, job):
    connection = client.connection
    return list(connection.call(connection.jobs.ListAttempts, AttemptQuery(job=job.id)).attempts)


def read_output_lines(output):
    """Return the sorted lines of `output`, which must contain only parts and its manifest."""
    parts = set(output.glob("part-*"))
    assert (output / "_SUCCESS").exists()
    assert all(is_manifest_file(path.name) for path in set(output.iterdir()) - parts)
    return sorted(line for part in parts for line in part.read_text().splitlines())
