"""A real PostgreSQL server on loopback, for tests and benchmarks."""

import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from support.requirements import require_dependency

USER = "tidemill"
START_TIMEOUT_SECONDS = 60
# PostgreSQL refuses to run as root.
_PROCESS_OWNER = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}


def find_binary_directory():
    """Return the directory of `initdb` and `postgres`, or None. Debian keeps it off PATH."""
    candidates = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    return next((Path(path).resolve().parent for path in candidates if path), None)


class PostgresServer:
    """A server with password authentication. It keeps its port and its data across restarts."""

    def __init__(self, directory):
        self.directory = directory
        self.password = secrets.token_hex(12)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.process = None
        self._binaries = find_binary_directory()
        self._database_numbers = itertools.count()
        (directory / "password").write_text(self.password)
        if _PROCESS_OWNER:
            for path in (directory, directory / "password"):
                shutil.chown(path, _PROCESS_OWNER["user"])
        options = f"-D data -U {USER} --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        assert self._spawn("initdb", *options.split()).wait() == 0, self.read_log()

    def _spawn(self, program, *arguments):
        with (self.directory / "server.log").open("ab") as log:
            return subprocess.Popen(
                [self._binaries / program, *arguments],
                cwd=self.directory,
                stdout=log,
                stderr=log,
                **_PROCESS_OWNER,
            )

    def read_log(self):
        return (self.directory / "server.log").read_text()

    def get_url(self, database="postgres"):
        return f"postgresql://{USER}:{self.password}@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        """Create an empty database and return its URL, which includes the password."""
        name = f"test_{next(self._database_numbers)}"
        with psycopg.connect(self.get_url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)

    def start(self):
        """Start the server, and wait until it accepts connections."""
        # fsync only guards against a crash of the operating system.
        options = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories= -c fsync=off"
        self.process = self._spawn("postgres", *options.split())
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while True:
            with suppress(psycopg.OperationalError):
                psycopg.connect(self.get_url()).close()
                return
            assert self.process.poll() is None and time.monotonic() < deadline, self.read_log()
            time.sleep(0.05)

    def stop(self):
        """Stop the server with no checkpoint, so that the next `start` runs crash recovery."""
        if self.process.poll() is None:
            self.resume()
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def suspend(self):
        """Send SIGSTOP to all server processes, so that connections stay open with no replies."""
        self._signal_all(signal.SIGSTOP)

    def resume(self):
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, signal_number):
        self.process.send_signal(signal_number)
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(signal_number)


@contextmanager
def run_postgres_server():
    """Yield a started PostgresServer. Without PostgreSQL, skip the test, or fail it in CI."""
    require_dependency(find_binary_directory(), "the PostgreSQL server (initdb and postgres)")
    # Not pytest's tmp_path, whose parent directory is private to the user that runs the tests.
    with tempfile.TemporaryDirectory(prefix="tidemill-postgres-", dir="/tmp") as directory:
        server = PostgresServer(Path(directory))
        try:
            server.start()
            yield server
        finally:
            server.stop()
