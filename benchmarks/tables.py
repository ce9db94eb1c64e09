"""Time partitioned writes on a warm embedded cluster beside PySpark, and check that they agree.

Both read Parquet. PySpark uses DataFrames, and the faster of writing directly and repartitioning by
the partition column first counts.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import tidemill as tm
from benchmarks import CORES, BenchmarkError
from benchmarks.actions import measure_action
from benchmarks.spark_comparison import start_engines

SMALL_ROWS = 10_000
LARGE_ROWS = 4_000_000


def write_input(path: Path, row_count: int, value_count: int) -> None:
    generator = np.random.default_rng(1)
    pl.DataFrame(
        {
            "id": np.arange(row_count),
            "shop": generator.integers(0, value_count, row_count),
            "amount": generator.integers(0, 10**6, row_count) / 100,
            "user": generator.integers(0, 10**5, row_count),
        }
    ).with_columns(user=pl.format("user-{}", "user")).write_parquet(
        path, compression="snappy", row_group_size=250_000
    )


def write_with_tidemill(cluster: tm.Cluster, source: Path, output: Path) -> None:
    format = tm.Parquet(partition_by=["shop"])
    cluster.run(tm.read(source, tm.Parquet()).write(output, format, mode="overwrite"))


def write_with_spark(spark, source: Path, output: Path, repartitions: bool) -> None:
    frame = spark.read.parquet(str(source))
    frame = frame.repartition(CORES, "shop") if repartitions else frame
    frame.write.partitionBy("shop").parquet(str(output), mode="overwrite")


def read_table(directory: Path) -> pl.DataFrame:
    return pl.read_parquet(directory / "*/*.parquet", hive_partitioning=True).sort("id")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tables", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="fraction of the large input size")
    parser.add_argument("--runs", type=int, default=1, help="timed runs, after one to warm up")
    parser.add_argument("--values", type=int, default=100, help="partitions of the large input")
    options = parser.parse_args()
    large_rows = int(LARGE_ROWS * options.scale)
    if min(large_rows, options.runs, options.values) < 1:
        parser.error("there must be one row, one run and one value at least")
    with start_engines(options.runs) as (cluster, spark, directory):
        source, actual, expected = (directory / name for name in ("in", "tidemill", "spark"))
        print("| Rows | Partitions | Tidemill (s) | PySpark (s) | PySpark / Tidemill |")
        print("|--:|--:|--:|--:|--:|")
        for row_count, value_count in ((SMALL_ROWS, 10), (large_rows, options.values)):
            write_input(source, row_count, value_count)
            write = partial(write_with_tidemill, cluster, source, actual)
            _, seconds = measure_action(write, options.runs)
            baseline_seconds = min(
                measure_action(
                    partial(write_with_spark, spark, source, expected, each), options.runs
                )[1]
                for each in (False, True)
            )
            if not read_table(actual).equals(read_table(expected)):
                raise BenchmarkError(f"The tables of {row_count:,} rows differ.")
            figures = f"{seconds:.2f} | {baseline_seconds:.2f} | {baseline_seconds / seconds:.2f}x"
            print(f"| {row_count:,} | {value_count:,} | {figures} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
