"""Time reads of a PostgreSQL table beside PySpark's JDBC source, and check that they agree.

Both engines are warm, and read one range of `id` for each core. The server shares those cores.
"""

import argparse
import shutil
import sys
from pathlib import Path

import polars as pl
import psycopg

import tidemill as tm
from benchmarks import CORES, REPOSITORY, BenchmarkError
from benchmarks.actions import Action, compare_cases
from benchmarks.engines import pyspark_rdds
from benchmarks.spark_comparison import start_engines

JDBC_DRIVER = "org.postgresql:postgresql:42.7.8"
SMALL_ROWS = 1000
LARGE_ROWS = 500_000


def create_orders(url: str, row_count: int) -> str:
    table = f"orders_{row_count}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"""
            CREATE TABLE {table} AS SELECT
                id::bigint, 'city ' || id % 500 AS city, (id * 7919::bigint % 10000)::int AS cents,
                date '2026-01-01' + id % 365 AS day, md5(id::text) AS note
            FROM generate_series(1, {row_count}) AS id
        """)
        connection.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id)")
        connection.execute(f"VACUUM ANALYZE {table}")
    return table


def list_cases(
    spark, cluster: tm.Cluster, url: str, row_count: int, output: Path
) -> dict[str, tuple[Action, Action]]:
    """Return the Tidemill action and the PySpark action of each case."""
    table, parameters = create_orders(url, row_count), psycopg.conninfo.conninfo_to_dict(url)
    jdbc_url = "jdbc:postgresql://{host}:{port}/{dbname}".format_map(parameters)
    properties = {name: parameters[name] for name in ("user", "password")}
    # With no fetch size, the driver loads a whole partition into memory.
    properties |= {"driver": "org.postgresql.Driver", "fetchsize": "10000"}

    def read(*columns: str) -> tm.Pipeline:
        source = tm.Sql(url, table=table, partition_column="id", columns=columns or None)
        return tm.read(format=source)

    def read_frame():
        return spark.read.jdbc(jdbc_url, table, "id", 1, row_count, CORES, properties=properties)

    def sum_by_city(source: tm.Pipeline) -> dict:
        pairs = source.map(lambda _, row: (row["city"], row["cents"]))
        return dict(pairs.reduce_by_key(tm.Sum()).collect(cluster))

    def sum_rdd_by_city() -> dict:
        pairs = read_frame().select("city", "cents").rdd.map(lambda row: (row[0], row[1]))
        return pairs.reduceByKey(lambda a, b: a + b).collectAsMap()

    def export(write) -> tuple:
        write()
        summary = pl.scan_parquet(output / "*.parquet").select(pl.len(), pl.col("cents").sum())
        row = summary.collect().row(0)
        shutil.rmtree(output)
        return row

    return {
        "sum by key, beside an RDD": (lambda: sum_by_city(read("city", "cents")), sum_rdd_by_city),
        "sum by key, beside a DataFrame": (
            lambda: sum_by_city(read("city", "cents")),
            lambda: dict(read_frame().groupBy("city").sum("cents").collect()),
        ),
        "export to Parquet": (
            lambda: export(lambda: cluster.run(read().write(output, tm.Parquet()))),
            lambda: export(lambda: read_frame().write.parquet(str(output))),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.database", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiple of the large table size")
    parser.add_argument("--runs", type=int, default=3, help="timed runs, after one to warm up")
    options = parser.parse_args()
    large_rows = int(LARGE_ROWS * options.scale)
    if large_rows <= SMALL_ROWS or options.runs < 1:
        parser.error(f"there must be over {SMALL_ROWS:,} rows, and one run at least")
    sys.path.append(str(REPOSITORY / "tests"))
    from support.maven import resolve_class_path
    from support.postgres import run_postgres_server

    pyspark_rdds.SETTINGS["spark.driver.extraClassPath"] = resolve_class_path(JDBC_DRIVER)
    pyspark_rdds.SETTINGS["spark.sql.shuffle.partitions"] = str(CORES)
    with (
        start_engines(options.runs) as (cluster, spark, directory),
        run_postgres_server() as server,
    ):
        url = server.create_database()
        print("| Case | Rows | Tidemill (ms) | PySpark (ms) | PySpark / Tidemill |")
        print("|---|--:|--:|--:|--:|")
        for row_count in (SMALL_ROWS, large_rows):
            cases = list_cases(spark, cluster, url, row_count, directory / "output")
            compare_cases(cases, row_count, options.runs)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
