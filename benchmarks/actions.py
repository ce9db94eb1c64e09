"""Time `count` and `head` on a warm embedded cluster beside PySpark, and check that they agree.

PySpark uses RDDs, except for Parquet, which it reads as a DataFrame.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

import tidemill as tm
from benchmarks import BenchmarkError
from benchmarks.spark_comparison import start_engines

SMALL_ROWS = 1000
LARGE_ROWS = 5_000_000

type Action = Callable[[], object]


def write_inputs(directory: Path, row_count: int) -> tuple[str, str]:
    amounts = np.random.default_rng(1).integers(0, 10**6, row_count)
    table = pl.DataFrame({"id": np.arange(row_count), "amount": amounts}).with_columns(
        level=pl.when(pl.col("amount") % 20 == 0).then(pl.lit("ERROR")).otherwise(pl.lit("INFO"))
    )
    text, parquet = (str(directory / f"{row_count}.{suffix}") for suffix in ("txt", "parquet"))
    table.write_csv(text, separator=" ", include_header=False)
    table.write_parquet(parquet, compression="snappy")
    return text, parquet


def list_cases(spark, directory: Path, row_count: int) -> dict[str, tuple[Action, Action]]:
    """Return the Tidemill action and the PySpark action of each case."""
    text, parquet = write_inputs(directory, row_count)
    context, items = spark.sparkContext, list(range(row_count))

    def read_errors() -> tm.Pipeline:
        return tm.read(text).filter(lambda _, line: "ERROR" in line)

    def read_spark_errors():
        return context.textFile(text).filter(lambda line: "ERROR" in line)

    def get_head_values(pipeline: tm.Pipeline) -> list:
        return [value for _, value in pipeline.head(5)]

    return {
        "count items": (
            lambda: tm.from_items(items).count(),
            lambda: context.parallelize(items).count(),
        ),
        "count lines": (lambda: tm.read(text).count(), lambda: context.textFile(text).count()),
        "filter, count": (lambda: read_errors().count(), lambda: read_spark_errors().count()),
        "count Parquet": (
            lambda: tm.read(parquet, tm.Parquet()).count(),
            lambda: spark.read.parquet(parquet).count(),
        ),
        "head lines": (
            lambda: get_head_values(tm.read(text)),
            lambda: context.textFile(text).take(5),
        ),
        "filter, head": (
            lambda: get_head_values(read_errors()),
            lambda: read_spark_errors().take(5),
        ),
        "head Parquet": (
            lambda: get_head_values(tm.read(parquet, tm.Parquet())),
            lambda: [row.asDict() for row in spark.read.parquet(parquet).head(5)],
        ),
    }


def measure_action(action: Action, run_count: int) -> tuple[object, float]:
    """Return the result of a warm-up run, and the median seconds of `run_count` more."""
    result, durations = action(), []
    for _ in range(run_count):
        start = time.perf_counter()
        action()
        durations.append(time.perf_counter() - start)
    return result, statistics.median(durations)


def compare_cases(cases: dict, row_count: int, run_count: int) -> None:
    """Time each case's Tidemill and PySpark actions, check that they agree, and print a row."""
    for name, actions in cases.items():
        (actual, seconds), (expected, baseline_seconds) = (
            measure_action(action, run_count) for action in actions
        )
        if actual != expected:
            raise BenchmarkError(
                f"{name}: Tidemill gave {actual!s:.200}, and PySpark {expected!s:.200}."
            )
        figures = f"{1000 * seconds:.0f} | {1000 * baseline_seconds:.0f}"
        speedup = baseline_seconds / seconds
        print(f"| {name} | {row_count:,} | {figures} | {speedup:.2f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.actions", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="fraction of the large input size")
    parser.add_argument("--runs", type=int, default=3, help="timed runs, after one to warm up")
    options = parser.parse_args()
    large_rows = int(LARGE_ROWS * options.scale)
    if large_rows < SMALL_ROWS or options.runs < 1:
        parser.error(f"there must be {SMALL_ROWS:,} rows and one run at least")
    with start_engines(options.runs) as (_, spark, directory):
        print("| Case | Rows | Tidemill (ms) | PySpark (ms) | PySpark / Tidemill |")
        print("|---|--:|--:|--:|--:|")
        for row_count in (SMALL_ROWS, large_rows):
            compare_cases(list_cases(spark, directory, row_count), row_count, options.runs)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
