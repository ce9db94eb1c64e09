"""MapReduce for Python.

import tidemill as tm

def tokenize(offset, line):
    for word in line.split():
        yield word, 1

with tm.connect() as cluster:
    cluster.run(tm.Job(mapper=tokenize, reducer=tm.Sum()), "books/", "counts")
"""

# Public names are imported lazily, on first access, to keep start-up fast.
import importlib

import tidemill_proto  # noqa: F401  Configures gRPC, and must be imported before it.

# Importing `typing` for this constant would take longer than the rest of this module.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tidemill import testing as testing
    from tidemill.cluster import Cluster as Cluster
    from tidemill.cluster import connect as connect
    from tidemill.job_handle import JobHandle as JobHandle
    from tidemill.pipeline import Pipeline as Pipeline
    from tidemill.pipeline import from_frame as from_frame
    from tidemill.pipeline import from_items as from_items
    from tidemill.pipeline import from_pairs as from_pairs
    from tidemill.pipeline import read as read
    from tidemill.reports import JobFailed as JobFailed
    from tidemill.reports import JobReport as JobReport
    from tidemill_core.continuous.kafka.format import Kafka as Kafka
    from tidemill_core.errors import ClusterUnreachable as ClusterUnreachable
    from tidemill_core.errors import TidemillError as TidemillError
    from tidemill_core.errors import UsageError as UsageError
    from tidemill_core.formats import Csv as Csv
    from tidemill_core.formats import FilePart as FilePart
    from tidemill_core.formats import Format as Format
    from tidemill_core.formats import JsonLines as JsonLines
    from tidemill_core.formats import KeyValueText as KeyValueText
    from tidemill_core.formats import NoOutput as NoOutput
    from tidemill_core.formats import Parquet as Parquet
    from tidemill_core.formats import Pickle as Pickle
    from tidemill_core.formats import SequenceFile as SequenceFile
    from tidemill_core.formats import Sql as Sql
    from tidemill_core.formats import Text as Text
    from tidemill_core.formats import WholeFiles as WholeFiles
    from tidemill_core.jobs.job import Input as Input
    from tidemill_core.jobs.job import Job as Job
    from tidemill_core.jobs.job import Mapper as Mapper
    from tidemill_core.jobs.job import Reducer as Reducer
    from tidemill_core.jobs.job import Step as Step
    from tidemill_core.jobs.results import Results as Results
    from tidemill_core.operators.aggregates import Count as Count
    from tidemill_core.operators.aggregates import Distinct as Distinct
    from tidemill_core.operators.aggregates import Max as Max
    from tidemill_core.operators.aggregates import Mean as Mean
    from tidemill_core.operators.aggregates import Min as Min
    from tidemill_core.operators.aggregates import Sum as Sum
    from tidemill_core.operators.aggregates import Top as Top
    from tidemill_core.operators.batch_udf import batch as batch
    from tidemill_core.pipelines.continuous.stream import Stream as Stream
    from tidemill_core.pipelines.continuous.stream import read_stream as read_stream
    from tidemill_core.pipelines.continuous.windows import Session as Session
    from tidemill_core.pipelines.continuous.windows import Sliding as Sliding
    from tidemill_core.pipelines.continuous.windows import Tumbling as Tumbling
    from tidemill_core.runtime.context import Context as Context
    from tidemill_core.side_files import file as file

_NAMES_BY_MODULE = {
    "tidemill.cluster": ["Cluster", "connect"],
    "tidemill.job_handle": ["JobHandle"],
    "tidemill.pipeline": ["Pipeline", "from_frame", "from_items", "from_pairs", "read"],
    "tidemill.reports": ["JobFailed", "JobReport"],
    "tidemill_core.continuous.kafka.format": ["Kafka"],
    "tidemill_core.side_files": ["file"],
    "tidemill_core.runtime.context": ["Context"],
    "tidemill_core.errors": ["ClusterUnreachable", "TidemillError", "UsageError"],
    "tidemill_core.formats": [
        "Csv",
        "FilePart",
        "Format",
        "JsonLines",
        "KeyValueText",
        "NoOutput",
        "Parquet",
        "Pickle",
        "SequenceFile",
        "Sql",
        "Text",
        "WholeFiles",
    ],
    "tidemill_core.jobs.job": ["Input", "Job", "Mapper", "Reducer", "Step"],
    "tidemill_core.operators.aggregates": ["Count", "Distinct", "Max", "Mean", "Min", "Sum", "Top"],
    "tidemill_core.operators.batch_udf": ["batch"],
    "tidemill_core.jobs.results": ["Results"],
    "tidemill_core.pipelines.continuous.stream": ["Stream", "read_stream"],
    "tidemill_core.pipelines.continuous.windows": ["Session", "Sliding", "Tumbling"],
}
_MODULES_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES_BY_NAME)

    def __getattr__(name: str) -> object:
        if name == "testing":
            return importlib.import_module("tidemill.testing")
        if name not in _MODULES_BY_NAME:
            raise AttributeError(f"module 'tidemill' has no attribute {name!r}", name=name)
        globals()[name] = getattr(importlib.import_module(_MODULES_BY_NAME[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
