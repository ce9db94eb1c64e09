"""Time `tidemill run --incremental` beside a plain run, and check that their outputs agree.

The job aggregates access logs. Each re-run follows the arrival of 1% of new files.
The targets are 1.15 for the first run and 0.10 for a re-run, relative to the plain run.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import CORES, BenchmarkError, isolation
from benchmarks.cluster import TIDEMILL_COMMAND, DaemonCluster, get_default_environment

LINE_COUNT = 2_500_000
JOB_SOURCE = """
from datetime import datetime
from urllib.parse import parse_qs, urlsplit

import tidemill as tm


def key_by_campaign(offset, line):
    time, url, size = line.split()
    parts = urlsplit(url)
    campaign = parse_qs(parts.query)["campaign"][0]
    return (parts.path, campaign, datetime.fromisoformat(time).weekday()), (1, int(size))


job = tm.read().map(key_by_campaign).reduce_by_key(tm.Sum())
"""


def write_log(directory: Path, index: int, line_count: int) -> None:
    generator = np.random.default_rng(index)
    limits = {"second": 7 * 86_400, "page": 40, "campaign": 5, "user": 10**6, "size": 10**5}
    columns = {name: generator.integers(0, limit, line_count) for name, limit in limits.items()}
    timestamp = pl.from_epoch(pl.col("second") + 1_780_000_000).dt.to_string("%Y-%m-%dT%H:%M:%S")
    line = pl.format(
        "{} https://example.com/page/{}?campaign=c{}&user={} {}",
        timestamp,
        *list(limits)[1:],
    )
    pl.DataFrame(columns).select(line).write_csv(
        directory / f"{index:06}.log", include_header=False
    )


def time_command(
    directory: Path, environment: dict[str, str], *arguments: str
) -> tuple[float, dict]:
    """Return the seconds of `tidemill run` with `arguments`, and the job's report."""
    command = [*TIDEMILL_COMMAND, "run", "job.py", "logs", "--json", *arguments]
    start = time.perf_counter()
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if result.returncode:
        raise BenchmarkError(result.stderr)
    return seconds, json.loads(result.stdout)


def read_lines(output: Path) -> list[str]:
    return sorted(line for part in output.glob("part-*") for line in part.read_text().splitlines())


def compare_runs(directory: Path, environment: dict[str, str], options: argparse.Namespace) -> None:
    (directory / "job.py").write_text(JOB_SOURCE)
    (logs := directory / "logs").mkdir()
    line_count = max(1, int(LINE_COUNT * options.scale) // options.files)
    for index in range(options.files):
        write_log(logs, index, line_count)
    # Otherwise only the first run would compete with the input's writeback.
    os.sync()
    incremental = "-o", "incremental", "--incremental"
    first_seconds, first_report = time_command(directory, environment, *incremental)
    rerun_durations = []
    step = max(1, options.files // 100)
    for start in range(options.files, options.files + options.runs * step, step):
        for index in range(start, start + step):
            write_log(logs, index, line_count)
        seconds, report = time_command(directory, environment, *incremental)
        rerun_durations.append(seconds)
    plain_seconds, plain_report = time_command(directory, environment, "-o", "plain")
    if read_lines(directory / "incremental") != read_lines(directory / "plain"):
        raise BenchmarkError("The incremental output differs from that of the plain run.")

    print("| Run | Input (MB) | Reused splits | Seconds | Relative to plain, per byte |")
    print("|---|--:|--:|--:|--:|")
    for name, seconds, run_report in (
        ("Plain", plain_seconds, plain_report),
        ("First incremental", first_seconds, first_report),
        ("Re-run with 1% new", statistics.median(rerun_durations), report),
    ):
        input_bytes, reuse = run_report["counters"]["bytes_read"], run_report["reuse"]
        reused = f"{reuse['reused_splits']} of {reuse['splits']}" if reuse else ""
        ratio = seconds / input_bytes / (plain_seconds / plain_report["counters"]["bytes_read"])
        print(f"| {name} | {input_bytes / 2**20:.0f} | {reused} | {seconds:.2f} | {ratio:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.incremental", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="fraction of the input size")
    parser.add_argument("--files", type=int, default=100, help="input files in the first run")
    parser.add_argument("--runs", type=int, default=3, help="re-runs, whose median is shown")
    parser.add_argument("--daemons", action="store_true", help="use a real cluster, with uploads")
    options = parser.parse_args()
    if min(options.files, options.runs) < 1:
        parser.error("--files and --runs must be 1 or more")
    isolation.enter_loopback_namespace()
    print(f"{isolation.pin_to_cores()}\n")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tidemill-")))
        environment = get_default_environment() | {"XDG_CACHE_HOME": os.fspath(directory / "cache")}
        if options.daemons:
            daemons = stack.enter_context(DaemonCluster(CORES))
            environment |= {"TIDEMILL_CLUSTER": daemons.address, "TIDEMILL_TOKEN": daemons.token}
        compare_runs(directory, environment, options)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
