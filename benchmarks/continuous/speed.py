"""Measures throughput on a backlog, and the time from a file's arrival to its committed result."""

import argparse
import random
import shutil
import statistics
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks import BenchmarkError, isolation
from benchmarks.cluster import DaemonCluster
from benchmarks.continuous import events
from benchmarks.continuous.engines import TidemillStreams, start_spark

BACKLOG_RECORDS = 2_000_000
BACKLOG_FILES = 20
ARRIVAL_RECORDS = 1000
WARM_UP_ARRIVALS = 5
# Long enough for both engines to be idle at each arrival, and of random length within it.
ARRIVAL_GAP_SECONDS = (0.3, 0.4)
POLL_SECONDS = 0.005
TIMEOUT_SECONDS = 120
QUERY_LABELS = {"views": "map", "counts": "map, count per window"}


class ExpectedOutput:
    """The lines of each query's output, computed in plain Python as files are added."""

    def __init__(self) -> None:
        self.lines_by_query: dict[str, Counter[str]] = defaultdict(Counter)
        self._open_window_lines: Counter[str] = Counter()

    def add_minute(self, minute_events: list[events.Event]) -> None:
        self.lines_by_query["views"].update(events.compute_view_lines(minute_events))
        self.lines_by_query["counts"].update(self._open_window_lines)
        self._open_window_lines = events.compute_count_lines(minute_events)


def measure_throughput(engines, directory: Path, options: argparse.Namespace) -> dict:
    """Return the median records per second, by query and engine."""
    source, expected, generator = directory / "backlog", ExpectedOutput(), random.Random(1)
    source.mkdir()
    file_records = max(int(BACKLOG_RECORDS * options.scale) // BACKLOG_FILES, 1)
    for minute in range(BACKLOG_FILES):
        minute_events = events.generate_events(generator, minute, file_records)
        events.deliver_file(source, minute, minute_events)
        expected.add_minute(minute_events)
    rates = defaultdict(list)
    for query in QUERY_LABELS:
        for run in range(options.runs + 1):
            for engine in engines:
                output = directory / f"{engine.name}-{query}-{run}"
                started_at = time.perf_counter()
                engine.run_once(query, source, output)
                seconds = time.perf_counter() - started_at
                print(f"{query}: {engine.name}, run {run}: {seconds:.3f} s", file=sys.stderr)
                lines = events.read_lines(engine.list_committed_parts(output))
                if lines != expected.lines_by_query[query]:
                    raise BenchmarkError(f"{engine.name}'s output of {query} is wrong.")
                shutil.rmtree(output)
                # Run 0 warms the page cache and the JVM.
                rates[query, engine.name] += [file_records * BACKLOG_FILES / seconds] * bool(run)
    return {key: statistics.median(values) for key, values in rates.items()}


def measure_latencies(engine, query: str, directory: Path, arrival_count: int) -> list[float]:
    """Each file has the next minute, so its result in `counts` is the previous minute's window."""
    source, output = (directory / f"{engine.name}-{query}-{name}" for name in ("source", "output"))
    source.mkdir()
    expected, generator = ExpectedOutput(), random.Random(1)
    read_parts: set[Path] = set()
    lines: Counter[str] = Counter()
    latencies = []
    with engine.run_continuously(query, source, output):
        for minute in range(WARM_UP_ARRIVALS + arrival_count):
            minute_events = events.generate_events(generator, minute, ARRIVAL_RECORDS)
            expected.add_minute(minute_events)
            expected_count = expected.lines_by_query[query].total()
            time.sleep(generator.uniform(*ARRIVAL_GAP_SECONDS))
            events.deliver_file(source, minute, minute_events)
            arrived_at = listed_at = time.perf_counter()
            while lines.total() < expected_count and listed_at < arrived_at + TIMEOUT_SECONDS:
                time.sleep(POLL_SECONDS)
                new_parts = set(engine.list_committed_parts(output)) - read_parts
                listed_at = time.perf_counter()
                lines.update(events.read_lines(new_parts))
                read_parts |= new_parts
            if lines != expected.lines_by_query[query]:
                raise BenchmarkError(f"{engine.name}'s {query} are wrong after file {minute}.")
            latencies.append(listed_at - arrived_at)
    return latencies[WARM_UP_ARRIVALS:]


def run_benchmark(options: argparse.Namespace) -> None:
    if not options.no_spark:
        isolation.enter_loopback_namespace()
    cores = isolation.pin_to_cores()
    with ExitStack() as stack:
        cluster = stack.enter_context(DaemonCluster())
        client = stack.enter_context(cluster.connect())
        engines = [TidemillStreams(client, uploads_files=options.upload)]
        if not options.no_spark:
            engines.append(stack.enter_context(start_spark()))
        rates = measure_throughput(engines, cluster.directory, options)
        latencies = {
            (query, engine.name): measure_latencies(
                engine, query, cluster.directory, options.arrivals
            )
            for query in QUERY_LABELS
            for engine in engines
        }
    names = [engine.name for engine in engines]
    versions = ", ".join(f"{engine.name} {engine.version}" for engine in engines)
    print(f"{versions}; {cores}; scale {options.scale:g}; all outputs agree\n")
    headings = [*names, *["Tidemill / Spark"] * (len(names) - 1)]
    print(f"| Query | Measure | {' | '.join(headings)} |\n|---|---|{'--:|' * len(headings)}")
    for query, label in QUERY_LABELS.items():
        milliseconds = [[1000 * seconds for seconds in latencies[query, name]] for name in names]
        rows = {
            f"Records/s, median of {options.runs}": [rates[query, name] for name in names],
            f"Latency (ms), median of {options.arrivals}": [*map(statistics.median, milliseconds)],
            "Latency (ms), maximum": [*map(max, milliseconds)],
        }
        for measure, values in rows.items():
            cells = [f"{value:,.0f}" for value in values]
            cells += [f"{values[0] / value:.2f}" for value in values[1:]]
            print(f"| {label} | {measure} | {' | '.join(cells)} |")
