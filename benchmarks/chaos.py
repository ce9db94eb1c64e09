"""Run jobs while daemons and tasks are killed and suspended at random, and check every output.

Several jobs run at a time. One counts towards --jobs only if it was unfinished during a fault.
"""

import argparse
import os
import random
import shutil
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from inspect import ismethod
from itertools import cycle
from pathlib import Path

import psutil

import tidemill as tm
from benchmarks import REPOSITORY, BenchmarkError
from benchmarks.cluster import (
    POLL_SECONDS,
    DaemonCluster,
    get_process_tree,
    get_task_processes,
    suspend_processes,
)
from benchmarks.outputs import OutputFingerprint, check_output
from benchmarks.standby_cluster import StandbyCluster
from benchmarks.workload import Workload
from benchmarks.workloads import WORKLOADS_BY_NAME

WORKER_COUNT = 3
MAP_COUNT = 12
REDUCER_COUNT = 6
# The last value exceeds the heartbeat timeout.
SUSPEND_SECONDS = (0.2, 1, 2, 12)
# The last value exceeds the lease timeout.
DATABASE_OUTAGE_SECONDS = (0.2, 1, 5)
MAX_JITTER_SECONDS = 0.2
MAX_RUN_SECONDS = 300


@dataclass
class FaultInjector:
    """Each public method injects one fault, and returns whether it found a target."""

    cluster: DaemonCluster
    random: random.Random

    def kill_worker(self) -> bool:
        worker = self._choose_worker()
        worker.kill()
        worker.wait()
        self.cluster.start_worker()
        return True

    def kill_worker_and_its_tasks(self) -> bool:
        worker = self._choose_worker()
        for process in get_process_tree(worker):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        worker.wait()
        self.cluster.start_worker()
        return True

    def stop_worker(self) -> bool:
        worker = self._choose_worker()
        worker.terminate()
        worker.wait()
        self.cluster.start_worker()
        return True

    def kill_coordinator(self) -> bool:
        self.cluster.restart_coordinator()
        return True

    def suspend_worker(self) -> bool:
        return self._suspend_daemon(self._choose_worker())

    def suspend_coordinator(self) -> bool:
        return self._suspend_daemon(self.cluster.coordinator)

    def kill_task_processes(self) -> bool:
        processes = get_task_processes(self._choose_worker())
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return bool(processes)

    def corrupt_map_output(self) -> bool:
        paths = sorted(
            self.cluster.get_scratch_directory(self._choose_worker()).glob("*/job-*/map-*")
        )
        with (
            suppress(IndexError, ValueError, OSError),
            self.random.choice(paths).open("r+b") as file,
        ):
            offset = self.random.randrange(file.seek(0, os.SEEK_END))
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 0xFF]), offset)
            return True
        return False

    def _choose_worker(self):
        return self.random.choice(self.cluster.get_live_workers())

    def _suspend_daemon(self, daemon) -> bool:
        with suspend_processes(get_process_tree(daemon)):
            time.sleep(self.random.choice(SUSPEND_SECONDS))
        return True


@dataclass(kw_only=True)
class TakeoverInjector(FaultInjector):
    cluster: StandbyCluster
    database: object
    # From each fault until the client has followed and every worker has registered again.
    takeover_seconds: list[float] = field(default_factory=list)
    client: tm.Cluster

    def kill_coordinator(self) -> bool:
        self.cluster.coordinator.kill()
        self._wait_for_takeover()
        self.cluster.replace_exited_coordinators()
        return True

    def suspend_coordinator(self) -> bool:
        with suspend_processes(get_process_tree(self.cluster.coordinator)):
            self._wait_for_takeover()
        return True

    def stop_coordinator(self) -> bool:
        stopped = self.cluster.coordinator
        stopped.terminate()
        self._wait_for_takeover()
        stopped.wait()
        self.cluster.replace_exited_coordinators()
        return True

    def crash_database(self) -> bool:
        self.database.stop()
        time.sleep(self.random.choice(DATABASE_OUTAGE_SECONDS))
        self.database.start()
        self.cluster.wait_for_active()
        return True

    def _wait_for_takeover(self) -> None:
        started_at = time.monotonic()
        self.cluster.wait_for_active([self.cluster.get_standby()])
        while len(self.client.workers()) < WORKER_COUNT:
            if time.monotonic() - started_at > MAX_RUN_SECONDS:
                raise BenchmarkError("The workers have not followed a takeover.")
            time.sleep(POLL_SECONDS)
        self.takeover_seconds.append(time.monotonic() - started_at)


def list_faults(injector: FaultInjector) -> list[str]:
    return [name for name in dir(injector) if name[0] != "_" and ismethod(getattr(injector, name))]


@dataclass
class Trial:
    """A workload with its expected output fingerprint and counters."""

    workload: Workload
    input_path: Path
    fingerprint: OutputFingerprint
    counters: dict[str, int] | None = None

    @property
    def name(self) -> str:
        return self.workload.name

    def submit(self, client, output: Path):
        split_size = self.input_path.stat().st_size // MAP_COUNT + 1
        return client.submit(
            self.workload.job,
            self.input_path,
            output,
            split_size=split_size,
            reducers=REDUCER_COUNT,
        )

    def check_result(self, report, output: Path) -> None:
        if check_output(self.workload, output) != self.fingerprint:
            raise BenchmarkError("the output differs from a sequential run's")
        if self.counters not in (None, report.counters):
            raise BenchmarkError(f"the counters are {report.counters}, not {self.counters}")
        shutil.rmtree(output)


def run_sequentially(workload: Workload, input_path: Path, output: Path) -> OutputFingerprint:
    values_by_key = defaultdict(list)
    for line in input_path.read_text().splitlines():
        for key, value in workload.functions.mapper(None, line):
            values_by_key[key].append(value)
    output.mkdir()
    (output / "_SUCCESS").touch()
    with (output / "part-00000").open("w") as part:
        for key, values in sorted(values_by_key.items()):
            part.writelines(f"{k}\t{v}\n" for k, v in workload.functions.reducer(key, values))
    return check_output(workload, output)


def prepare_trial(name: str, cluster: DaemonCluster, client, options: argparse.Namespace) -> Trial:
    workload = WORKLOADS_BY_NAME[name][0]
    input_path = workload.dataset.materialize(options.data.resolve(), options.scale, seed=1)
    fingerprint = run_sequentially(workload, input_path, cluster.directory / f"sequential-{name}")
    trial = Trial(workload, input_path, fingerprint)
    report = trial.submit(client, cluster.directory / "fault-free").result()
    trial.check_result(report, cluster.directory / "fault-free")
    trial.counters = report.counters
    return trial


@dataclass
class Fault:
    name: str
    started_at: float
    ended_at: float


class ChaosRun:
    """Client threads run one job after another, while the main thread injects faults."""

    def __init__(self, injector: FaultInjector, client, trials: list[Trial]) -> None:
        self.faults: list[Fault] = []
        # The submission and end times of each job whose output and counters were exact.
        self.exact_jobs: list[tuple[float, float]] = []
        self.errors: list[str] = []
        self._injector = injector
        self._client = client
        self._trials = enumerate(cycle(trials))
        self._submission_lock = threading.Lock()
        self._is_stopping = False

    def count_exposed_jobs(self) -> int:
        """Return how many of the exact jobs were unfinished during a fault."""
        return sum(
            any(
                fault.started_at < ended_at and submitted_at < fault.ended_at
                for fault in self.faults
            )
            for submitted_at, ended_at in self.exact_jobs
        )

    def run(self, job_count: int, concurrency: int) -> None:
        with ThreadPoolExecutor(concurrency) as threads:
            clients = [threads.submit(self._run_jobs) for _ in range(concurrency)]
            try:
                while (done_count := self.count_exposed_jobs() + len(self.errors)) < job_count:
                    # Pacing by progress gives each job about two faults on any machine. Four
                    # crashes of one task would correctly fail its job.
                    self._wait_for_jobs(self._injector.random.randint(1, concurrency), clients)
                    name = self._inject_fault()
                    print(f"{done_count} jobs: {name}", file=sys.stderr)
            finally:
                self._is_stopping = True
        for client in clients:
            client.result()

    def _wait_for_jobs(self, job_count: int, clients: list[Future]) -> None:
        target_count = len(self.exact_jobs) + len(self.errors) + job_count
        while len(self.exact_jobs) + len(self.errors) < target_count:
            # A client thread ends only with an error.
            for client in wait(clients, POLL_SECONDS, FIRST_COMPLETED).done:
                client.result()
        time.sleep(self._injector.random.uniform(0, MAX_JITTER_SECONDS))

    def _choose_fault(self) -> str:
        return self._injector.random.choice(list_faults(self._injector))

    def _inject_fault(self) -> str:
        while True:
            name = self._choose_fault()
            started_at = time.time()
            if getattr(self._injector, name)():
                self.faults.append(Fault(name, started_at, time.time()))
                return name

    def _run_jobs(self) -> None:
        while not self._is_stopping:
            try:
                with self._submission_lock:
                    number, trial = next(self._trials)
                    output = self._injector.cluster.directory / f"output-{number}"
                    job = trial.submit(self._client, output)
                report = job.result(MAX_RUN_SECONDS)
                trial.check_result(report, output)
                self.exact_jobs.append((report.submitted_at, report.submitted_at + report.seconds))
            except (BenchmarkError, tm.TidemillError, TimeoutError) as error:
                self.errors.append(f"{output.name}, {trial.name}: {error}")
                print(f"WRONG: {self.errors[-1]}", file=sys.stderr)


def start_cluster(
    stack: ExitStack, options: argparse.Namespace
) -> tuple[FaultInjector, tm.Cluster]:
    generator = random.Random(options.seed)
    if options.no_standby:
        cluster = stack.enter_context(DaemonCluster(WORKER_COUNT, directory=options.logs))
        return FaultInjector(cluster, generator), stack.enter_context(cluster.connect())
    sys.path.append(str(REPOSITORY / "tests"))
    from support import postgres

    if not postgres.find_binary_directory():
        raise BenchmarkError("PostgreSQL is missing. Install its server, or pass --no-standby.")
    database = stack.enter_context(postgres.run_postgres_server())
    cluster = stack.enter_context(
        StandbyCluster(database.create_database(), WORKER_COUNT, directory=options.logs)
    )
    client = stack.enter_context(cluster.connect())
    return TakeoverInjector(
        cluster=cluster, random=generator, database=database, client=client
    ), client


def print_fault_counts(run: ChaosRun, injector: FaultInjector) -> None:
    counts_by_name = Counter(fault.name for fault in run.faults)
    for name in list_faults(injector):
        print(f"{counts_by_name[name]:5}  {name.replace('_', ' ')}")


def run_benchmark(options: argparse.Namespace) -> int:
    """Return the number of jobs that failed or were not exact."""
    with ExitStack() as stack:
        injector, client = start_cluster(stack, options)
        names = "wordcount", "sort"
        trials = [prepare_trial(name, injector.cluster, client, options) for name in names]
        run = ChaosRun(injector, client, trials)
        run.run(options.jobs, options.concurrency)
    exposed_count = run.count_exposed_jobs()
    print(
        f"{exposed_count} of {exposed_count + len(run.errors)} jobs that were unfinished during a "
        f"fault gave the exact output and counters. So did {len(run.exact_jobs) - exposed_count} "
        "that ran between faults."
    )
    print(
        f"Scale {options.scale:g}, seed {options.seed}, {options.concurrency} jobs at a time, "
        f"{len(run.faults)} faults:"
    )
    print_fault_counts(run, injector)
    if isinstance(injector, TakeoverInjector) and (seconds := injector.takeover_seconds):
        print(
            f"{len(seconds)} takeovers. The slowest took {max(seconds):.1f} s, until the client "
            "and all workers had followed."
        )
    return len(run.errors)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--jobs", type=int, default=40)
    parser.add_argument("--concurrency", type=int, default=16, help="jobs at a time")
    parser.add_argument(
        "--scale", type=float, default=0.0002, help="fraction of the full input size"
    )
    parser.add_argument("--seed", type=int, default=1, help="seed of the faults")
    parser.add_argument("--no-standby", action="store_true", help="one coordinator, on SQLite")
    parser.add_argument("--logs", type=Path, help="a new directory to keep state and logs in")
    parser.add_argument("--data", type=Path, default=REPOSITORY / "benchmarks" / "data")
    return parser.parse_args()


if __name__ == "__main__":
    try:
        sys.exit(1 if run_benchmark(parse_options()) else 0)
    except BenchmarkError as error:
        sys.exit(str(error))
