"""Real Tidemill daemons on loopback, for benchmarks to use, measure and kill."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

import psutil

import tidemill as tm
from benchmarks import CORES, BenchmarkError
from tidemill_proto.credentials import ClusterKeys

TIDEMILL_COMMAND = (sys.executable, "-m", "tidemill")
READY_PREFIX = "Listening on "
START_TIMEOUT_SECONDS = 60
STOP_TIMEOUT_SECONDS = 15
POLL_SECONDS = 0.02
LOG_TAIL_CHARACTERS = 4000


def get_default_environment() -> dict[str, str]:
    """Return `os.environ` without the variables that select a cluster or change a default."""
    # An installed wheel has its bytecode, so a checkout must be allowed to write its own.
    excluded_prefixes = ("TIDEMILL_", "PYTHONDONTWRITEBYTECODE")
    return {
        name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)
    }


def get_process_tree(daemon: subprocess.Popen) -> list[psutil.Process]:
    """Return the process of `daemon`, followed by its descendants."""
    root = psutil.Process(daemon.pid)
    return [root, *root.children(recursive=True)]


def get_task_processes(worker: subprocess.Popen) -> list[psutil.Process]:
    """Return the task processes of `worker`: worker > fork server > supervisor > task."""
    generation = [psutil.Process(worker.pid)]
    for _ in range(3):
        parents, generation = generation, []
        for parent in parents:
            with suppress(psutil.NoSuchProcess):
                generation += parent.children()
    return generation


@contextmanager
def suspend_processes(processes: Sequence[psutil.Process]) -> Iterator[None]:
    """Suspend `processes` for the duration of a `with` block, as if their machine hung."""
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


class DaemonCluster:
    """A coordinator and single-slot workers that run for the duration of a `with` block.

    `coordinator` is the current coordinator process. `workers` lists all worker processes in start
    order, including exited ones. State, scratch and logs are written to `directory`, which defaults
    to a temporary directory that is removed on exit.
    """

    address: str
    token: str
    directory: Path
    coordinator: subprocess.Popen

    def __init__(
        self,
        workers: int = CORES,
        worker_options: Sequence[str] = (),
        directory: Path | None = None,
        coordinator_options: Sequence[str] = (),
        coordinator_launcher: Sequence[str] = (),
    ) -> None:
        self.workers: list[subprocess.Popen] = []
        self._initial_worker_count = workers
        self._worker_options = worker_options
        self._coordinator_options = coordinator_options
        self._coordinator_launcher = coordinator_launcher
        self._requested_directory = directory
        self._logs_by_process: dict[subprocess.Popen, Path] = {}

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self.directory = self._requested_directory or Path(
                cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tidemill-cluster-"))
            )
            self.directory.mkdir(parents=True, exist_ok=True)
            cleanup.callback(self._stop_all)
            self._start_coordinator("127.0.0.1:0")
            self.token = ClusterKeys.read(self.directory / "state").token.encode()
            for _ in range(self._initial_worker_count):
                self.start_worker()
            self.wait_for_workers()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def connect(self):
        """Return a client of this cluster, for use in a `with` block."""
        return tm.connect(self.address, token=self.token)

    def start_worker(self, launcher: Sequence[str] = ()) -> subprocess.Popen:
        """Start a worker, without waiting for it to register: see `wait_for_workers`.

        `launcher` is a command that execs its arguments, such as `env NAME=VALUE`.
        """
        scratch = self.directory / f"scratch-{len(self.workers)}"
        options = ["--cluster", self.address, "--slots", "1", "--scratch", str(scratch)]
        options += self._worker_options
        worker = self._spawn_daemon("worker", options, launcher, TIDEMILL_TOKEN=self.token)
        self.workers.append(worker)
        return worker

    def get_live_workers(self) -> list[subprocess.Popen]:
        return [worker for worker in self.workers if worker.poll() is None]

    def get_scratch_directory(self, worker: subprocess.Popen) -> Path:
        return self.directory / f"scratch-{self.workers.index(worker)}"

    def wait_for_workers(self) -> None:
        """Wait until the coordinator lists as many workers as are running now."""
        running = self.get_live_workers()
        with self.connect() as client:
            self._wait_until(
                lambda: len(client.workers()) == len(running),
                f"{len(running)} workers",
                [self.coordinator, *running],
            )

    def restart_coordinator(self) -> subprocess.Popen:
        """Kill the coordinator, if it still runs, and start another on its state and port."""
        self.coordinator.kill()
        self.coordinator.wait()
        self._start_coordinator(self.address)
        return self.coordinator

    def read_log(self, daemon: subprocess.Popen) -> str:
        """Return everything that `daemon` has written to stdout and stderr."""
        return self._logs_by_process[daemon].read_text(errors="replace")

    def _start_coordinator(self, listen: str) -> None:
        options = ["--state", str(self.directory / "state"), "--listen", listen]
        self.coordinator = self._spawn_daemon(
            "coordinator", [*options, *self._coordinator_options], self._coordinator_launcher
        )
        self._wait_until(self._read_listen_address, "the coordinator", [self.coordinator])
        self.address = self._read_listen_address()

    def _read_listen_address(self) -> str:
        for line in self.read_log(self.coordinator).splitlines(keepends=True):
            if line.startswith(READY_PREFIX) and line.endswith("\n"):
                return line.removeprefix(READY_PREFIX).split()[0]
        return ""

    def _spawn_daemon(
        self, role: str, options: Sequence[str], launcher: Sequence[str] = (), **variables: str
    ) -> subprocess.Popen:
        # A file, because a pipe that nobody reads would fill up and block the daemon.
        log_path = self.directory / f"{len(self._logs_by_process)}-{role}.log"
        with log_path.open("wb") as log:
            daemon = subprocess.Popen(
                [*launcher, *TIDEMILL_COMMAND, role, *options],
                env=get_default_environment() | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._logs_by_process[daemon] = log_path
        return daemon

    def _wait_until(
        self, is_ready: Callable[[], object], description: str, daemons: Sequence[subprocess.Popen]
    ) -> None:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not is_ready():
            exited = [daemon for daemon in daemons if daemon.poll() is not None]
            if exited or time.monotonic() > deadline:
                problem = "A daemon exited" if exited else "Timed out"
                logs = [
                    self.read_log(daemon)[-LOG_TAIL_CHARACTERS:] for daemon in exited or daemons
                ]
                raise BenchmarkError(
                    "\n".join([f"{problem} while waiting for {description}:", *logs])
                )
            time.sleep(POLL_SECONDS)

    def _stop_all(self) -> None:
        for daemon in reversed(self._logs_by_process):
            # SIGTERM would drain a worker first.
            daemon.send_signal(signal.SIGINT)
            try:
                daemon.wait(STOP_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                daemon.kill()
                daemon.wait()
