"""Runs one stream for many batches, and prints the quantities that must not grow."""

import argparse
import random
import statistics
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import BenchmarkError
from benchmarks.cluster import DaemonCluster, get_process_tree
from benchmarks.continuous import events
from benchmarks.jobs import page_views

FILE_RECORDS = 100
FILES_PER_WINDOW = 20
ROW_COUNT = 10
POLL_SECONDS = 0.01
MB = 2**20


def measure_memory_mb(processes: list[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / MB


def list_file_sizes(directory: Path, pattern: str) -> list[int]:
    sizes = []
    for path in directory.glob(pattern):
        with suppress(FileNotFoundError):
            sizes += [path.stat().st_size] * path.is_file()
    return sizes


def measure_resources(cluster: DaemonCluster) -> dict[str, float]:
    workers = [process for worker in cluster.workers for process in get_process_tree(worker)]
    directory = cluster.directory
    return {
        "Client (MB)": measure_memory_mb([psutil.Process()]),
        "Coordinator (MB)": measure_memory_mb(get_process_tree(cluster.coordinator)),
        "Workers (MB)": measure_memory_mb(workers),
        "Journal (KB)": sum(list_file_sizes(directory, "state/journal*")) / 1024,
        "Coordinator files": len(list_file_sizes(directory, "state/**/*")),
        "Scratch files": len(list_file_sizes(directory, "scratch-*/**/*")),
        "State files": len(list_file_sizes(directory, ".output.tidemill-stream/**/*")),
    }


def wait_for_records(handle, record_count: int):
    """Return the stream's progress once it has committed `record_count` records."""
    while (report := handle.status()).stream.input_records < record_count:
        if report.has_ended:
            raise BenchmarkError(f"The stream has {report.state}: {report.failure}")
        time.sleep(POLL_SECONDS)
    return report.stream


def check_output(output: Path, file_count: int) -> None:
    """Generate the input again, as keeping it would add to the client's memory."""
    generator, expected = random.Random(1), Counter()
    for minute in range((file_count - 1) // FILES_PER_WINDOW):
        count = FILE_RECORDS * FILES_PER_WINDOW
        expected += events.compute_count_lines(events.generate_events(generator, minute, count))
    if events.read_lines(events.list_committed_parts(output)) != expected:
        raise BenchmarkError("The stream's output is wrong.")


def run_benchmark(options: argparse.Namespace) -> None:
    """Each file is delivered once the previous one is committed."""
    generator, batch_seconds = random.Random(1), []
    row_interval = max(options.batches // ROW_COUNT, 1)
    with DaemonCluster() as cluster, cluster.connect() as client:
        source, output = cluster.directory / "source", cluster.directory / "output"
        source.mkdir()
        headings = ["Batches", "Median batch (ms)", *measure_resources(cluster)]
        print(f"| {' | '.join(headings)} |\n|{'--:|' * len(headings)}")
        handle = client.submit(page_views.job, source, output)
        for index in range(options.batches):
            minute_events = events.generate_events(
                generator, index // FILES_PER_WINDOW, FILE_RECORDS
            )
            path = events.deliver_file(source, index, minute_events)
            stream = wait_for_records(handle, (index + 1) * FILE_RECORDS)
            batch_seconds.append(stream.batch_seconds)
            if not options.keep_input:
                path.unlink()
            if len(batch_seconds) == row_interval:
                values = [stream.batch_count, 1000 * statistics.median(batch_seconds)]
                values += measure_resources(cluster).values()
                print(f"| {' | '.join(f'{value:,.0f}' for value in values)} |", flush=True)
                batch_seconds.clear()
        handle.stop()
        check_output(output, options.batches)
    print("\nThe output is exact.")
