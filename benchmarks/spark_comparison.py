"""The set-up of the benchmarks that call Tidemill's and PySpark's APIs in one process."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tidemill as tm
from benchmarks import CORES, isolation
from benchmarks.engines import pyspark_rdds


@contextmanager
def start_engines(run_count: int) -> Iterator[tuple]:
    """Yield a cluster, a Spark session and a temporary directory, after printing the method."""
    os.environ["TIDEMILL_PROGRESS"] = "0"
    isolation.enter_loopback_namespace()
    cores = isolation.pin_to_cores()
    with (
        tempfile.TemporaryDirectory(prefix="tidemill-") as directory,
        pyspark_rdds.open_spark_context(),
        tm.connect(slots=CORES) as cluster,
    ):
        from pyspark.sql import SparkSession

        spark = SparkSession.builder.getOrCreate()
        print(f"pyspark {spark.version}; {cores}; median of {run_count}\n")
        yield cluster, spark, Path(directory)
