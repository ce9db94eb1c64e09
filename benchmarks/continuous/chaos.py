"""Runs streams while their clients and the daemons are killed at random, and checks every output.

Each run is a `tidemill run` command that gets its files one by one. It counts towards --runs only
if it was unfinished during a fault of the cluster.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import tidemill as tm
from benchmarks import BenchmarkError
from benchmarks.chaos import ChaosRun, list_faults, print_fault_counts, start_cluster
from benchmarks.cluster import TIDEMILL_COMMAND, DaemonCluster, get_default_environment
from benchmarks.continuous import events
from benchmarks.jobs import page_views
from benchmarks.jobs.page_views import WINDOW_SECONDS

FILE_COUNT = 6
FILE_RECORDS = 300
LATE_RECORDS_PER_FILE = 10
POLL_SECONDS = 0.02
# Kills are the likeliest to interrupt a commit. Any other fault has the weight 1.
FAULT_WEIGHTS = {"kill_coordinator": 6, "kill_worker": 2, "kill_worker_and_its_tasks": 2}


def generate_files(seed: int) -> list[list[events.Event]]:
    """Return each file's events: those of its own minute, and some of an earlier one."""
    generator = random.Random(seed)
    return [
        events.generate_events(generator, minute, FILE_RECORDS)
        + events.generate_events(generator, max(minute - 2, 0), LATE_RECORDS_PER_FILE)
        for minute in range(FILE_COUNT)
    ]


def get_window_key(section: str, timestamp: int) -> str:
    return f"{section} {timestamp - timestamp % WINDOW_SECONDS}"


def run_batch_job(client: tm.Cluster, files: list[list[events.Event]], source: Path) -> Counter:
    """Return the count of each section in each window but the last, which a stream keeps open."""
    source.mkdir()
    for index, file_events in enumerate(files):
        events.deliver_file(source, index, file_events)
    end_time = events.START_TIME + (FILE_COUNT - 1) * WINDOW_SECONDS
    counts = (
        tm.read(source, tm.JsonLines())
        .map(page_views.parse_view)
        .filter(lambda _, timestamp: timestamp < end_time)
        .map(lambda section, timestamp: (get_window_key(section, timestamp), 1))
        .reduce_by_key(tm.Sum())
    )
    return Counter(dict(counts.collect(client)))


def read_counts(output: Path) -> Counter[str]:
    lines = events.read_lines(events.list_committed_parts(output))
    rows = [line.split("\t") for line in lines.elements()]
    counts = Counter({key: int(count) for key, count in rows})
    if len(counts) != len(rows):
        raise BenchmarkError("a window was emitted twice")
    return counts


@dataclass
class StreamTrial:
    cluster: DaemonCluster
    files: list[list[events.Event]]
    expected_counts: Counter[str]
    random: random.Random
    runs: list[StreamRun] = field(default_factory=list)

    name = "stream"

    def submit(self, client: tm.Cluster, output: Path) -> StreamRun:
        self.runs.append(StreamRun(self, client, output))
        return self.runs[-1]

    def check_result(self, run: StreamRun, output: Path) -> None:
        counts = read_counts(output)
        late_lines = events.read_lines(events.list_committed_parts(output / "late"))
        for record in map(json.loads, late_lines.elements()):
            counts[get_window_key(record["key"], record["value"])] += 1
        if counts != self.expected_counts:
            raise BenchmarkError("the windows and the late records differ from a batch run's")
        totals = run.final_report.stream.input_records, run.final_report.stream.late_records
        expected_totals = sum(map(len, self.files)), (FILE_COUNT - 2) * LATE_RECORDS_PER_FILE
        if totals != expected_totals:
            raise BenchmarkError(f"the input and late counts are {totals}, not {expected_totals}")
        shutil.rmtree(output)


class StreamRun:
    """Has the methods and fields of a job's handle and report that `ChaosRun` uses."""

    def __init__(self, trial: StreamTrial, client: tm.Cluster, output: Path) -> None:
        self.submitted_at = time.time()
        self.seconds = 0.0
        self.kill_count = 0
        # The last line of each command that exited although it was not killed.
        self.exit_messages: list[str] = []
        self._trial, self._client = trial, client
        self._random = random.Random(trial.random.random())
        self._output = output
        self._source = output.with_name(f"{output.name}-source")
        self._log = output.with_name(f"{output.name}.log")
        # Half of the runs commit in the coordinator, and half in the client.
        self._scheme = self._random.choice(["", "file://"])

    def result(self, timeout: float) -> StreamRun:
        deadline = time.monotonic() + timeout
        kill_indices = self._random.sample(range(1, FILE_COUNT), self._random.randint(1, 2))
        self._source.mkdir()
        self._start_command()
        # The shortest time so far from a file's arrival to its result, or else a guess.
        latency_seconds = 1.0
        try:
            for index, file_events in enumerate(self._trial.files):
                events.deliver_file(self._source, index, file_events)
                delivered_at = time.monotonic()
                if index in kill_indices:
                    time.sleep(self._random.uniform(0, latency_seconds))
                    self._kill_command()
                    self._start_command()
                if index:
                    self._wait_for_window(index - 1, deadline)
                    latency_seconds = min(latency_seconds, time.monotonic() - delivered_at)
        finally:
            self._kill_command()
        self.seconds = time.time() - self.submitted_at
        paths = (f"{self._scheme}{path}" for path in (self._source, self._output))
        self.final_report = self._client.run(page_views.job, *paths, once=True)
        return self

    def _start_command(self) -> None:
        cluster = self._trial.cluster
        source, output = (f"{self._scheme}{path}" for path in (self._source, self._output))
        variables = {"TIDEMILL_CLUSTER": cluster.address, "TIDEMILL_TOKEN": cluster.token}
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [*TIDEMILL_COMMAND, "run", page_views.__file__, source, "-o", output],
                env=get_default_environment() | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _kill_command(self) -> None:
        self.kill_count += 1
        self._process.kill()
        self._process.wait()

    def _wait_for_window(self, minute: int, deadline: float) -> None:
        suffix = f" {events.START_TIME + minute * WINDOW_SECONDS}"
        while not any(key.endswith(suffix) for key in read_counts(self._output)):
            if time.monotonic() > deadline:
                raise TimeoutError(f"window {minute} was not emitted: see {self._log}")
            if self._process.poll() is not None:
                self.exit_messages.append(self._log.read_text().rstrip().rpartition("\n")[2])
                print(f"{self._output.name} exited: {self.exit_messages[-1]}", file=sys.stderr)
                self._start_command()
            time.sleep(POLL_SECONDS)


class StreamChaosRun(ChaosRun):
    def _choose_fault(self) -> str:
        names = list_faults(self._injector)
        weights = [FAULT_WEIGHTS.get(name, 1) for name in names]
        return self._injector.random.choices(names, weights)[0]


def run_benchmark(options: argparse.Namespace) -> None:
    files = generate_files(options.seed)
    with ExitStack() as stack:
        injector, client = start_cluster(stack, options)
        expected_counts = run_batch_job(client, files, injector.cluster.directory / "batch-source")
        trial = StreamTrial(injector.cluster, files, expected_counts, random.Random(options.seed))
        chaos = StreamChaosRun(injector, client, [trial])
        chaos.run(options.runs, options.concurrency)
    exposed_count = chaos.count_exposed_jobs()
    print(
        f"{exposed_count} of {exposed_count + len(chaos.errors)} streams that were unfinished "
        "during a fault of the cluster gave the output and counts of a batch run. So did "
        f"{len(chaos.exact_jobs) - exposed_count} whose clients alone were killed."
    )
    exit_count = sum(len(run.exit_messages) for run in trial.runs)
    print(f"{exit_count} commands exited by themselves, and were run again.")
    print(f"Seed {options.seed}, {options.concurrency} streams at a time. Faults:")
    print(f"{sum(run.kill_count for run in trial.runs):5}  kill client")
    print_fault_counts(chaos, injector)
    if chaos.errors:
        raise BenchmarkError(f"{len(chaos.errors)} streams failed or were not exact.")
