"""Continuous jobs: their speed beside Spark's, a long run, and exactly-once output under faults."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks import BenchmarkError
from benchmarks.continuous import chaos, soak, speed


def parse_count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.continuous", description=__doc__)
    modes = parser.add_subparsers(required=True)

    def add_mode(name: str, module) -> argparse.ArgumentParser:
        mode = modes.add_parser(name, help=module.__doc__.splitlines()[0])
        mode.set_defaults(run_benchmark=module.run_benchmark)
        return mode

    mode = add_mode("speed", speed)
    mode.add_argument("--scale", type=float, default=1.0, help="multiple of the backlog's size")
    mode.add_argument("--runs", type=parse_count, default=3, help="timed runs on the backlog")
    mode.add_argument("--arrivals", type=parse_count, default=10, help="timed files")
    mode.add_argument("--no-spark", action="store_true")
    mode.add_argument("--upload", action="store_true", help="copy files through the store")
    mode = add_mode("soak", soak)
    mode.add_argument("--batches", type=parse_count, default=10_000)
    mode.add_argument("--keep-input", action="store_true", help="leave files that were read")
    mode = add_mode("chaos", chaos)
    mode.add_argument("--runs", type=parse_count, default=100)
    mode.add_argument("--concurrency", type=parse_count, default=4, help="runs at a time")
    mode.add_argument("--seed", type=int, default=1, help="seed of the faults")
    mode.add_argument("--no-standby", action="store_true", help="one coordinator, on SQLite")
    mode.add_argument("--logs", type=Path, help="a new directory to keep state and logs in")
    return parser.parse_args(sys.argv[1:] or ["speed"])


if __name__ == "__main__":
    os.environ["TIDEMILL_PROGRESS"] = "0"
    options = parse_options()
    try:
        options.run_benchmark(options)
    except BenchmarkError as error:
        sys.exit(str(error))
