"""The two queries, `views` and `counts`, on Tidemill and on Spark Structured Streaming."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tidemill as tm
from benchmarks import CORES
from benchmarks.continuous import events
from benchmarks.engines import pyspark_rdds
from benchmarks.jobs import page_views
from tidemill_core.version import TIDEMILL_VERSION

SPARK_SETTINGS = {
    "spark.sql.shuffle.partitions": str(CORES),
    # Without Hadoop's native library, the default manager starts processes for each rename.
    "spark.sql.streaming.checkpointFileManagerClass": (
        "org.apache.spark.sql.execution.streaming.checkpointing."
        "FileSystemBasedCheckpointFileManager"
    ),
    "spark.sql.streaming.checkpoint.fileChecksum.enabled": "false",
}


class TidemillStreams:
    name = "Tidemill"
    version = TIDEMILL_VERSION

    def __init__(self, client: tm.Cluster, *, uploads_files: bool) -> None:
        self._client = client
        # Spark's tasks use the directories in place, as Tidemill's do with a URL.
        self._get_location = str if uploads_files else Path.as_uri
        self._jobs_by_query = {"views": page_views.views, "counts": page_views.job}

    def run_once(self, query: str, source: Path, output: Path) -> None:
        locations = map(self._get_location, (source, output))
        self._client.run(self._jobs_by_query[query], *locations, once=True)

    @contextmanager
    def run_continuously(self, query: str, source: Path, output: Path) -> Iterator[None]:
        locations = map(self._get_location, (source, output))
        handle = self._client.submit(self._jobs_by_query[query], *locations)
        try:
            yield
        finally:
            handle.stop()

    def list_committed_parts(self, output: Path) -> list[Path]:
        return events.list_committed_parts(output)


class SparkStreams:
    """The JVM parses, windows and writes. Only the URLs go to Python, in Arrow batches."""

    name = "Spark"

    def __init__(self, session) -> None:
        self.version = session.version
        self._session = session

    def run_once(self, query: str, source: Path, output: Path) -> None:
        writer = self._create_writer(query, source, output)
        writer.trigger(availableNow=True).start().awaitTermination()

    @contextmanager
    def run_continuously(self, query: str, source: Path, output: Path) -> Iterator[None]:
        running_query = self._create_writer(query, source, output).start()
        try:
            yield
        finally:
            running_query.processAllAvailable()
            running_query.stop()

    def list_committed_parts(self, output: Path) -> list[Path]:
        # Each file of the sink's log has a version line, and then a line of JSON for each part.
        logs = output.glob("_spark_metadata/[0-9]*")
        lines = {line for log in logs for line in log.read_text().splitlines()[1:]}
        return list({output / json.loads(line)["path"].rpartition("/")[2] for line in lines})

    def _create_writer(self, query: str, source: Path, output: Path):
        import pyarrow as pa
        from pyspark.sql import functions as sql

        get_section = page_views.get_section

        @sql.arrow_udf("string")
        def get_sections(urls: pa.Array) -> pa.Array:
            return pa.array(map(get_section, urls.to_numpy(zero_copy_only=False)), pa.string())

        frame = self._session.readStream.schema("time long, url string").json(str(source))
        frame = frame.select(get_sections("url").alias("section"), "time")
        if query == "views":
            line = sql.concat_ws("\t", "section", "time")
        else:
            frame = (
                frame.withColumn("time", sql.timestamp_seconds("time"))
                .withWatermark("time", "0 seconds")
                .groupBy("section", sql.window("time", f"{page_views.WINDOW_SECONDS} seconds"))
                .count()
            )
            key = sql.concat_ws(" ", "section", sql.unix_seconds("window.start"))
            line = sql.concat_ws("\t", key, "count")
        return (
            frame.select(line)
            .writeStream.format("text")
            .options(path=str(output), checkpointLocation=f"{output}-checkpoint")
        )


@contextmanager
def start_spark() -> Iterator[SparkStreams]:
    with pyspark_rdds.open_spark_context() as spark:
        from pyspark.sql import SparkSession

        yield SparkStreams(SparkSession(spark, options=SPARK_SETTINGS))
