"""A job that is submitted as an object computes what its functions compute in the script."""

import decimal
import random
import subprocess
import sys

import numpy as np
import pytest

import tidemill as tm
from support.daemons import read_output_lines


def collect_draws(cluster, write_file, draw):
    path = write_file("numbers.txt", "line\n" * 40)
    pipeline = tm.read(path).map(lambda offset, line: (offset, float(draw())))
    return [number for _, number in sorted(pipeline.collect(cluster, split_size=50))]


@pytest.mark.parametrize(
    "draw",
    [
        random.random,
        random.Random().random,
        random.SystemRandom().random,
        np.random.rand,
        np.random.default_rng().random,
        np.random.RandomState().rand,
    ],
)
def test_tasks_and_jobs_draw_distinct_numbers(cluster, write_file, draw):
    draws = [
        *collect_draws(cluster, write_file, draw),
        *collect_draws(cluster, write_file, draw),
        draw(),
    ]

    assert len(set(draws)) == 81


@pytest.mark.parametrize("create_generator", [random.Random, np.random.default_rng])
def test_seeded_generator_is_reproducible(cluster, write_file, create_generator):
    first, second = (
        collect_draws(cluster, write_file, create_generator(7).random) for _ in range(2)
    )

    assert first == second
    assert first[0] == create_generator(7).random()
    assert len(set(first)) == 40


def test_decimal_context_and_numpy_error_mode_reach_tasks(cluster, write_file):
    def round_to_cents(offset, line):
        return str(decimal.Decimal(line).quantize(decimal.Decimal("0.01"))), np.geterr()["divide"]

    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP), np.errstate(divide="raise"):
        pairs = tm.read(write_file("in.txt", "2.665")).map(round_to_cents).collect(cluster)

    assert pairs == [("2.67", "raise")]


SCRIPT = """
import dataclasses, functools, typing
import tidemill as tm
import helper

if typing.TYPE_CHECKING:
    from collections.abc import Iterator
    from absent import Label

type Labels = list[Label]

@dataclasses.dataclass
class Row:
    label: Label
    labels: list[Label]

class Pair(typing.NamedTuple):
    label: Label

class Plain:
    count: int

@functools.singledispatch
def describe(item: Label):
    return "other"

@describe.register
def _(item: list) -> Label:
    return "+".join(map(describe, item))

@describe.register
def _(item: str | bytes):
    return "text"

@helper.describe.register
def _(item: int):
    return "registered"

class Visitor:
    @functools.singledispatchmethod
    def visit(self, item):
        return "other"

    @visit.register
    def _(self, item: int):
        return "integer"

def mapper(offset, line: Labels) -> Iterator[tuple[None, str]]:
    yield None, describe([line, 1])
    yield None, helper.describe(1)
    yield None, Visitor().visit(1)
    yield None, Row(Pair("row").label, []).label
    yield None, typing.get_type_hints(Plain)["count"].__name__

with tm.connect(slots=1) as cluster:
    cluster.run(tm.Job(mapper=mapper), "in.txt", "out")
"""


def test_single_dispatch_and_lazy_annotations_survive_pickling(write_file, project):
    write_file(
        "helper.py", "import functools\n@functools.singledispatch\ndef describe(item): return 0"
    )
    write_file("in.txt", "a")

    result = subprocess.run(
        [sys.executable, write_file("script.py", SCRIPT)], capture_output=True, text=True
    )

    assert result.returncode == 0, result.stderr
    assert sorted(read_output_lines(project / "out")) == [
        "int",
        "integer",
        "registered",
        "row",
        "text+other",
    ]


SLOTS_SCRIPT = """
import collections, dataclasses, typing
import tidemill as tm

Size = collections.namedtuple("Size", "length")

class Visit(typing.NamedTuple):
    page: str
    size: Size

@dataclasses.dataclass(slots=True, frozen=True)
class Total:
    length: int = 0

def mapper(offset, line):
    yield Visit(line, Size(len(line))), Total(len(line))

def reducer(visit, totals):
    yield visit.page, (hasattr(visit.size, "__dict__"), hasattr(totals[0], "__dict__"))

with tm.connect(slots=1) as cluster:
    report = cluster.run(tm.Job(mapper=mapper, reducer=reducer), "in.txt", "out")
assert report.vectorization[0].vectorized_records == 3000, report.vectorization
"""


def test_classes_of_a_script_keep_their_slots_and_are_vectorized(write_file, project):
    write_file("in.txt", "home\n" * 3000)
    subprocess.run([sys.executable, write_file("script.py", SLOTS_SCRIPT)], cwd=project, check=True)
    assert read_output_lines(project / "out") == ["home\tFalse\tFalse"]
