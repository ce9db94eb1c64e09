"""Values that a job computes as it loads, and files that it reads besides its split."""

import os

import pytest

import tidemill as tm
from support.incremental import run_and_compare, write_log

# The dependency tracker cannot observe `readlink`, like the clock or a database.
HEADER = """
import functools, os
import tidemill as tm

def read_tag():
    return os.readlink({link!r})
"""
MAP_LINES = "\njob = tm.read().map_values(tag_line)"
SOURCES_BY_REFERENCE = {
    "global": "TAG = read_tag()\ntag_line = lambda line: [TAG for _ in line][0]" + MAP_LINES,
    "helper": "import helper\ntag_line = lambda line: helper.TAG" + MAP_LINES,
    "default": "tag_line = functools.cache(lambda line, tag=read_tag(): tag)" + MAP_LINES,
    "closure": "tag_line = (lambda tag: lambda line: tag)(read_tag())" + MAP_LINES,
    "class": """
class Tagger(tm.Mapper):
    tag = read_tag()
    def map(self, offset, line):
        yield line, self.tag
job = tm.Job(mapper=Tagger)
""",
}
STABLE_SOURCE = """
import dataclasses, enum, logging, os, pathlib, random, re, sqlite3, threading, time
from random import choice
import numpy, polars, pydantic
import tidemill as tm

class Color(enum.Enum):
    RED = 1

class Model(pydantic.BaseModel):
    color: Color = Color.RED

@dataclasses.dataclass(frozen=True)
class Row:
    text: str = ""

VALUES = [
    Model(), Row(), re.compile("a"), logging.getLogger("job"), threading.Lock(), choice,
    sqlite3.connect(":memory:"), numpy.arange(9), polars.DataFrame({"a": ["b"]}),
    list(set("abcdefgh")), {Color.RED, Row("a"), Row("b")}, pathlib.Path.cwd(), __file__,
    os.environ, pydantic.TypeAdapter(Model),
]
STARTED_AT = time.time()

def count_values(offset, line):
    yield line, len(VALUES)

def sum_counts(line, counts):
    yield line, sum(counts) * (STARTED_AT > 0)

job = tm.Job(mapper=count_values, reducer=sum_counts)
"""


@pytest.mark.parametrize("reference", SOURCES_BY_REFERENCE)
def test_changed_constant_is_noticed(cluster, logs, tmp_path, reference):
    header = HEADER.format(link=str(link := tmp_path / "link"))
    (tmp_path / "helper.py").write_text(header + "TAG = read_tag()")
    (job_file := tmp_path / "job.py").write_text(header + SOURCES_BY_REFERENCE[reference])
    link.symlink_to("a")
    cluster.run(job_file, logs, tmp_path / "out", incremental=True)
    link.unlink()
    link.symlink_to("b")
    reuse = run_and_compare(cluster, job_file, logs, tmp_path / "out")
    assert reuse.miss_reasons == {"changed constants": 3}


def test_equal_constants_and_reducer_constants_keep_memos(logs, tmp_path, cache_home):
    (job_file := tmp_path / "job.py").write_text(STABLE_SOURCE)
    for _ in range(2):
        # The tasks of one cluster are forked from one process, so their object ids may be equal.
        with tm.connect(slots=1) as cluster:
            reuse = cluster.run(job_file, logs, tmp_path / "out", incremental=True).reuse
    assert reuse.reused_splits == 3


def test_cached_lookup_file_that_is_also_input_is_noticed(logs, tmp_path, cache_home):
    lookup_path, lookup_cache = logs / "a.log", []

    def get_lookup_text(line):
        if not lookup_cache:
            lookup_cache.append(lookup_path.read_text())
        return lookup_cache[0]

    with tm.connect(slots=1) as cluster:
        for tag in "ab":
            # The largest split runs first.
            lookup_path.write_text(tag * 1000)
            run_and_compare(cluster, tm.read().map_values(get_lookup_text), logs, tmp_path / "out")


def test_file_that_custom_format_opens_is_not_dependency_of_other_splits(cluster, logs, tmp_path):
    class WholeFile(tm.Format):
        def records(self, file):
            yield os.path.basename(file.path), len(file.path.read_text())

    job = tm.read(format=WholeFile())
    write_log(logs, "a.log", 100)
    write_log(logs, "c.log", 100)
    cluster.run(job, logs, tmp_path / "out", incremental=True)
    for name in ("a.log", "c.log"):
        (logs / name).unlink()
    assert run_and_compare(cluster, job, logs, tmp_path / "out").reused_splits == 3
