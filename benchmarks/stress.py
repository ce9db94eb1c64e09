"""Stress tests: a very large record, a skewed key, and very many files, tasks or jobs."""

import argparse
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks import REPOSITORY, BenchmarkError, datasets, isolation
from benchmarks.cluster import DaemonCluster, get_process_tree
from benchmarks.engines import dask_bags
from benchmarks.peak_memory import measure_time_and_peak_memory
from benchmarks.workloads import small_files
from tidemill_core.sizes import MB

WORDCOUNT = REPOSITORY / "examples/wordcount.py"
JOBS = REPOSITORY / "benchmarks/jobs"
TASK_COUNT = 2000
SKEW_REPETITIONS = 3


def _read_lines(output: Path) -> list[str]:
    return [
        line for part in sorted(output.glob("part-*")) for line in part.read_text().splitlines()
    ]


def _check_counts(sources: Iterable[Path], output: Path) -> None:
    words = Counter(word for source in sources for word in source.read_text().split())
    if sorted(_read_lines(output)) != sorted(f"{word}\t{count}" for word, count in words.items()):
        raise BenchmarkError(f"The counts in {output} are wrong.")


def _measure_and_format(cluster: DaemonCluster, function) -> str:
    seconds, peak = measure_time_and_peak_memory(cluster, function)
    return f"{seconds:.1f} s, {peak / MB:.0f} MB in a task process"


def run_long_record(cluster: DaemonCluster, client, directory: Path) -> str:
    source, line = directory / "line", "0123456789" * 20 * datasets.MEGABYTE
    source.write_text(line + "\n")
    result = _measure_and_format(
        cluster, lambda: client.run(JOBS / "sort_records.py", source, directory / "out")
    )
    if _read_lines(directory / "out") != [f"{line[:10]}\t{line[10:]}"]:
        raise BenchmarkError("The long record differs in the output.")
    return f"A record of 200 MB through a shuffle: {result}"


def run_many_files(cluster: DaemonCluster, client, directory: Path) -> str:
    source = small_files.WORKLOAD.dataset.materialize(
        directory, 100_000 / small_files.FILE_COUNT, 1
    )
    result = _measure_and_format(cluster, lambda: client.run(WORDCOUNT, source, directory / "out"))
    _check_counts(source.iterdir(), directory / "out")
    return f"Word count of 100,000 files: {result}"


def run_many_reducers(cluster: DaemonCluster, client, directory: Path) -> str:
    source = datasets.ZIPF_TEXT.materialize(directory, 0.2, 1)
    result = _measure_and_format(
        cluster, lambda: client.run(WORDCOUNT, source, directory / "out", reducers=TASK_COUNT)
    )
    _check_counts([source], directory / "out")
    return f"Word count of 50 MB with {TASK_COUNT:,} reducers: {result}"


def run_many_maps(cluster: DaemonCluster, client, directory: Path) -> str:
    source, line = directory / "lines", "one line\n"
    source.write_text(line * TASK_COUNT)
    started = time.perf_counter()
    report = client.run(JOBS / "grep_fixed.py", source, directory / "out", split_size=len(line))
    seconds = time.perf_counter() - started
    if not report.stages[0].tasks == report.counters["map_input_records"] == TASK_COUNT:
        raise BenchmarkError("The job did not have a task for each line.")
    with dask_bags.start_engine() as dask:
        dask_client = dask.get_client()
        for _ in range(2):
            started = time.perf_counter()
            dask_client.gather(dask_client.map(lambda _: None, range(TASK_COUNT), pure=False))
            dask_seconds = time.perf_counter() - started
    return (
        f"{TASK_COUNT:,} maps of one line: {seconds:.1f} s. "
        f"As many empty tasks in Dask: {dask_seconds:.1f} s"
    )


def run_wide_shuffle(cluster: DaemonCluster, client, directory: Path, scale: float = 1) -> str:
    map_count, reducer_count = round(5000 * scale), round(1000 * scale)
    # Each map has records for most reducers, and each key has records in many maps.
    lines_per_map, key_count = reducer_count, 20 * reducer_count
    row_count, source = map_count * lines_per_map, directory / "rows"
    keys = np.random.default_rng(0).integers(key_count, size=row_count)
    # The offsets give all lines one length, so that each split has `lines_per_map` of them.
    frame = pl.DataFrame({"key": keys + 10**6, "row": np.arange(row_count) + 10**8})
    frame.write_csv(source, separator=" ", include_header=False)
    split_bytes = source.stat().st_size // map_count
    started = time.perf_counter()
    report = client.run(
        JOBS / "collect_rows.py",
        source,
        directory / "out",
        reducers=reducer_count,
        split_size=split_bytes,
    )
    seconds = time.perf_counter() - started
    rows_by_key = np.split(np.argsort(keys, kind="stable"), np.cumsum(np.bincount(keys))[:-1])
    expected = [
        f"{key + 10**6}\t{' '.join(map(str, (rows + 10**8).tolist()))}"
        for key, rows in enumerate(rows_by_key)
        if len(rows)
    ]
    if sorted(_read_lines(directory / "out")) != expected:
        raise BenchmarkError("A key's values are wrong, or are not in input order.")
    if (report.stages[0].tasks, report.stages[-1].tasks) != (map_count, reducer_count):
        raise BenchmarkError(f"The job did not have {map_count} maps and {reducer_count} reducers.")
    lines = [
        f"{map_count:,} maps, {reducer_count:,} reducers and {row_count:,} records "
        f"on {len(cluster.workers)} workers: {seconds:.1f} s"
    ]
    lines += [
        f"  {stage.name}: {stage.tasks:,} tasks made {stage.fetch_requests:,} requests for "
        f"{stage.fetched_runs:,} runs of {stage.bytes_fetched // stage.fetched_runs:,} bytes "
        f"on average, in {stage.seconds:.1f} s"
        for stage in report.stages[1:]
    ]
    return "\n".join(lines)


def run_skew(cluster: DaemonCluster, client, directory: Path, scale: float = 1) -> str:
    row_count, key_count = round(8_000_000 * scale), round(200_000 * scale)
    names = directory / "names"
    names.write_text("".join(f"{key} name{key}\n" for key in range(key_count)))
    even_keys = np.random.default_rng(0).integers(key_count, size=row_count)
    keys_by_case = {"even": even_keys, "skewed": np.where(np.arange(row_count) % 2, even_keys, 7)}
    for case, keys in keys_by_case.items():
        frame = pl.DataFrame({"row": np.arange(row_count), "key": keys, "cents": 100 + keys % 900})
        frame.write_csv(directory / case, separator=" ", include_header=False)
    lines = [f"{row_count:,} records, with even keys and with one key in half of them:"]
    for job, other_inputs, check_output in (
        ("join_pipeline", [names], _check_joined_rows),
        ("sum_cents", [], _check_sums),
    ):
        seconds_by_case, task_counts = defaultdict(list), {}
        for case, keys in [*keys_by_case.items()] * SKEW_REPETITIONS:
            inputs, output = [*other_inputs, directory / case], directory / "out"
            started = time.perf_counter()
            report = client.run(JOBS / f"{job}.py", inputs, output, overwrite=True)
            seconds_by_case[case].append(time.perf_counter() - started)
            task_counts[case] = report.stages[-1].tasks
            data = b"".join(part.read_bytes() for part in output.glob("part-*"))
            frame = pl.read_csv(data, separator="\t", has_header=False)
            if not check_output(frame.sort(frame.columns[0]), keys):
                raise BenchmarkError(f"The output of {job} is wrong for {case} keys.")
        even, skewed = (statistics.median(seconds_by_case[case]) for case in keys_by_case)
        lines.append(
            f"  {job}: {even:.1f} s with {task_counts['even']} reduce tasks, and {skewed:.1f} s "
            f"with {task_counts['skewed']}. The ratio is {skewed / even:.2f}"
        )
    return "\n".join(lines)


def _check_joined_rows(output: pl.DataFrame, keys: np.ndarray) -> bool:
    rows, names, cents = output.get_columns()
    return (
        np.array_equal(rows, np.arange(len(keys)))
        and np.array_equal(names.str.strip_prefix("name").cast(int), keys)
        and np.array_equal(cents, 100 + keys % 900)
    )


def _check_sums(output: pl.DataFrame, keys: np.ndarray) -> bool:
    distinct_keys, counts = np.unique(keys, return_counts=True)
    expected = np.transpose([distinct_keys, counts * (100 + distinct_keys % 900)])
    return np.array_equal(output.to_numpy(), expected)


def _count_one_line(client, directory: Path, number: int) -> None:
    source, output = directory / f"line-{number}", directory / f"out-{number}"
    source.write_text(f"job {number} is job {number}\n")
    client.run(WORDCOUNT, source, output)
    _check_counts([source], output)


def run_concurrent_jobs(cluster: DaemonCluster, client, directory: Path) -> str:
    with ThreadPoolExecutor(200) as threads:
        job = partial(_count_one_line, client, directory)
        result = _measure_and_format(cluster, lambda: list(threads.map(job, range(1, 201))))
    return f"200 jobs submitted at once: {result}"


def run_sequential_jobs(cluster: DaemonCluster, client, directory: Path) -> str:
    lines = ["1,000 jobs in a row:"]
    for number in range(1, 1001):
        _count_one_line(client, directory, number)
        if number in (100, 500, 1000):
            # Let the last job's processes exit and the pre-forked ones start.
            time.sleep(2)
            lines.append(f"  after {number:5,}: {_describe_resource_usage(cluster)}")
    return "\n".join(lines)


def _describe_resource_usage(cluster: DaemonCluster) -> str:
    def format_total_size(paths: Iterable[Path]) -> str:
        return f"{sum(path.stat().st_size for path in paths if path.is_file()) / MB:.1f} MB"

    daemons = [cluster.coordinator, *cluster.workers]
    processes = [process for daemon in daemons for process in get_process_tree(daemon)]
    memory = [psutil.Process(daemon.pid).memory_info().rss // MB for daemon in daemons]
    return (
        f"daemon RSS {memory} MB; {len(processes)} processes; "
        f"{sum(process.num_fds() for process in processes)} open files; "
        f"state {format_total_size(cluster.directory.glob('state/**/*'))}; "
        f"scratch {format_total_size(cluster.directory.glob('scratch-*/**/*'))}"
    )


CASES = {
    "long-record": run_long_record,
    "many-files": run_many_files,
    "many-reducers": run_many_reducers,
    "many-maps": run_many_maps,
    "wide-shuffle": run_wide_shuffle,
    "skew": run_skew,
    "jobs-at-once": run_concurrent_jobs,
    "jobs-in-a-row": run_sequential_jobs,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stress", description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="default: all")
    names = parser.parse_args().cases or CASES
    isolation.enter_loopback_namespace()
    isolation.pin_to_cores()
    for name in names:
        with (
            tempfile.TemporaryDirectory(prefix="tidemill-stress-") as directory,
            DaemonCluster() as cluster,
            cluster.connect() as client,
        ):
            _count_one_line(client, Path(directory), 0)
            print(CASES[name](cluster, client, Path(directory)), flush=True)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
