"""Starts and stops the embedded cluster's process from the client."""

import json
import subprocess
import sys
import weakref
from typing import TYPE_CHECKING

from tidemill.validation import parse_slot_memory, validate_slots
from tidemill_core.errors import ClusterUnreachable, UsageError

if TYPE_CHECKING:
    from tidemill.connection import Connection


class EmbeddedCluster:
    """Starts the cluster process without waiting for it. The process exits when stdin closes."""

    def __init__(self, slots: int | None, memory: str | int | None) -> None:
        settings = {"slots": validate_slots(slots), "memory": parse_slot_memory(memory)}
        self._process = subprocess.Popen(
            # Without -P, a file in the current directory could shadow a module.
            [sys.executable, "-P", "-m", "tidemill.embedded.main", json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Ctrl-C must reach only the client, which then shuts the cluster down cleanly.
            start_new_session=True,
        )
        self.stop = weakref.finalize(self, _stop_process, self._process)

    @property
    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def connect(self) -> Connection:
        from tidemill.connection import Connection

        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line:
            raise ClusterUnreachable("The embedded cluster did not start. Its error is above.")
        startup_message = json.loads(line)
        if "error" in startup_message:
            raise UsageError(startup_message["error"])
        connection = Connection(startup_message["address"], startup_message["token"])
        connection.on_disconnect = _raise_cluster_exited
        return connection


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin is not None and process.stdout is not None
    # Closing stdin is not enough, since a forked child of this process may keep the pipe open.
    process.terminate()
    process.stdin.close()
    process.wait()
    process.stdout.close()


def _raise_cluster_exited() -> None:
    raise ClusterUnreachable(
        "The embedded cluster has died, and its jobs with it. If the machine ran out of memory, "
        "try fewer --slots or less --memory."
    )
