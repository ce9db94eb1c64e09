"""Time k-means as a driver loop on cached points beside PySpark, and check that they agree.

Both engines run the same functions. A run reads and caches the points, and then iterates.
"""

import argparse
import math
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import tidemill as tm
from benchmarks import CORES, BenchmarkError
from benchmarks.actions import measure_action
from benchmarks.spark_comparison import start_engines

SMALL_POINTS = 10_000
LARGE_POINTS = 1_000_000
ROUNDS = 5
INITIAL_CENTERS = [(10.0 * index, 10.0 * (index % 3)) for index in range(8)]


def write_points(directory: Path, point_count: int) -> str:
    random = np.random.default_rng(1)
    centers = np.array(INITIAL_CENTERS)[random.integers(len(INITIAL_CENTERS), size=point_count)]
    points = centers + random.normal(2, 4, (point_count, 2))
    path = directory / f"{point_count}.txt"
    pl.from_numpy(points).write_csv(path, separator=" ", include_header=False, float_precision=4)
    return str(path)


def parse_point(line):
    x, y = line.split()
    return float(x), float(y)


def make_assigner(centers):
    indexed_centers = [(index, *center) for index, center in enumerate(centers)]

    def assign_point(point):
        x, y = point
        nearest, min_distance = 0, math.inf
        for index, center_x, center_y in indexed_centers:
            x_offset, y_offset = x - center_x, y - center_y
            if (distance := x_offset * x_offset + y_offset * y_offset) < min_distance:
                nearest, min_distance = index, distance
        return nearest, (x, y, 1)

    return assign_point


def add_totals(left, right):
    return left[0] + right[0], left[1] + right[1], left[2] + right[2]


def compute_centers(totals):
    return [(x / count, y / count) for _, (x, y, count) in sorted(totals)]


def run_tidemill(path: str):
    points, centers = tm.read(path).map_values(parse_point).cache(), INITIAL_CENTERS
    for _ in range(ROUNDS):
        assign_point = make_assigner(centers)
        assigned = points.map(lambda _, point: assign_point(point))  # noqa: B023
        centers = compute_centers(assigned.reduce_by_key(add_totals).collect())
    points.unpersist()
    return centers


def run_pyspark(spark, path: str):
    points, centers = spark.textFile(path, CORES).map(parse_point).cache(), INITIAL_CENTERS
    for _ in range(ROUNDS):
        assigned = points.map(make_assigner(centers))
        centers = compute_centers(assigned.reduceByKey(add_totals, 1).collect())
    points.unpersist()
    return centers


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kmeans", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="fraction of the large input size")
    parser.add_argument("--runs", type=int, default=1, help="timed runs, after one to warm up")
    options = parser.parse_args()
    large_points = int(LARGE_POINTS * options.scale)
    if large_points < SMALL_POINTS or options.runs < 1:
        parser.error(f"there must be {SMALL_POINTS:,} points and one run at least")
    with start_engines(options.runs) as (_, spark, directory):
        print("| Points | Tidemill (s) | PySpark (s) | PySpark / Tidemill |")
        print("|--:|--:|--:|--:|")
        for point_count in (SMALL_POINTS, large_points):
            path = write_points(directory, point_count)
            (actual, seconds), (expected, baseline_seconds) = (
                measure_action(action, options.runs)
                for action in (
                    partial(run_tidemill, path),
                    partial(run_pyspark, spark.sparkContext, path),
                )
            )
            if not np.allclose(actual, expected, rtol=1e-9):
                raise BenchmarkError(f"Tidemill found {actual}, and PySpark {expected}.")
            figures = f"{seconds:.2f} | {baseline_seconds:.2f} | {baseline_seconds / seconds:.2f}x"
            print(f"| {point_count:,} | {figures} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
