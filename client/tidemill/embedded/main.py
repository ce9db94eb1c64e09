"""The entry point of the embedded cluster's process.

When ready, it writes one line of JSON with its address and token, or with an error. It exits on
SIGTERM or when stdin closes, which happens however the client exits.
"""

import gc
import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote

from tidemill_core.code.import_state import EMBEDDED_CLUSTER_VARIABLE
from tidemill_core.errors import TidemillError
from tidemill_worker.processes.fork_server import ForkServer

# A Unix socket's whole path must fit in about a hundred bytes.
_MAX_SOCKET_DIRECTORY_BYTES = 80


def main() -> None:
    settings = json.loads(sys.argv[1])
    signal.signal(signal.SIGTERM, _interrupt_startup)
    # /tmp is in memory on many systems, and what a task spills must go to a disk.
    os.environ.setdefault("TMPDIR", "/var/tmp")
    os.environ[EMBEDDED_CLUSTER_VARIABLE] = "1"
    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        directory = socket_directory = _make_private_directory(cleanup, None)
        # Removing this directory then also removes the temporary files of killed tasks.
        os.environ["TMPDIR"] = str(directory)
        # Started first, so that it imports Polars while this process imports gRPC.
        fork_server = ForkServer(cleanup_directory=directory)
        cleanup.callback(fork_server.close)
        if not _is_valid_socket_directory(directory):
            socket_directory = _make_private_directory(cleanup, "/tmp")
            fork_server.register_cleanup_directory(socket_directory)
        # Collections would be a tenth of the import time, and find almost no garbage.
        gc.disable()
        from tidemill.embedded.server import serve_cluster

        gc.freeze()
        gc.enable()
        try:
            serve_cluster(
                directory, socket_directory, fork_server, _write_startup_message, **settings
            )
        except TidemillError as error:
            _write_startup_message(error=str(error))
    # Skips interpreter finalization, since the client is waiting for the exit.
    os._exit(0)


def _is_valid_socket_directory(directory: Path) -> bool:
    # gRPC parses the address as a URI and splits the decoded path at commas, so escaping fails.
    path = bytes(directory)
    return len(path) <= _MAX_SOCKET_DIRECTORY_BYTES and quote(path).encode() == path


def _interrupt_startup(*signal_and_frame: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _make_private_directory(cleanup: ExitStack, parent: str | None) -> Path:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    directory = tempfile.mkdtemp(prefix="tidemill-", dir=parent)
    cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    return Path(directory)


def _write_startup_message(**fields: str) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), json.dumps(fields).encode() + b"\n")


if __name__ == "__main__":
    main()
