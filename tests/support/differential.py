"""Runs a function both vectorized and interpreted, and compares the results record by record."""

import copy
import itertools
import linecache
import math
import textwrap
from collections import Counter
from unittest import mock

import numpy as np

from tidemill_core.runtime.context import Context
from tidemill_core.runtime.pairs import to_pair, to_pairs
from tidemill_core.runtime.task_context import TaskContext
from tidemill_core.vectorizer import lockstep
from tidemill_core.vectorizer.columns import decode_vector, encode_vector
from tidemill_core.vectorizer.conversion import from_objects
from tidemill_core.vectorizer.program import VectorProgram
from tidemill_core.vectorizer.vectors import Constant, Lists
from tidemill_core.vectorizer.verification import is_same

PRELUDE = """
import bisect, decimal, functools, heapq, html, unicodedata, itertools, json, math, operator, re
import csv, statistics, typing
from urllib.parse import parse_qs, parse_qsl, urlparse, urlsplit
from collections import Counter, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

Point = namedtuple("Point", "x y")

@dataclass
class Box:
    label: object
    size: object = 1

    @property
    def double(self):
        return self.size * 2

    def describe(self, prefix):
        return f"{prefix}{self.label}"

class Span(typing.NamedTuple):
    start: object
    end: object = 0

    @classmethod
    def parse(cls, text):
        return cls(len(text), text)

@dataclass(order=True, frozen=True, slots=True)
class Version:
    major: int
    label: str

@dataclass
class Total:
    count: object

    def __add__(self, other):
        return Total(self.count + other.count)

@functools.cache
def count_letters(text):
    return len(text.replace(" ", ""))

NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)
WORDS = {"a", "tide", "é", ""}
TABLE = {"a": 1, "b": 2.5, "tide": "mill", 1: None}
"""

_TEXT_PARTS = [
    *("a", "b", "ab", "Tide", "mill", "x_1", "0", "7", "42", "-3", "+5", "1.5", "1e3", "007", ".5"),
    *(" ", " ", " ", ",", ",", ":", "=", ".", "-", "  "),
]
_RARE_TEXT_PARTS = [
    *(
        "é",
        "ß",
        "\u017f",
        "Ж",
        "ẞ",
        "“",
        "日",
        "İ",
        "Σ",
        "ǅ",
        "²",
        "٣",
        "K",
        "e\u0301",
        "😀",
        "\ufeff",
        "\\",
        "$",
        '"',
        "\0",
        "_",
    ),
    *("\t", "\n", "\r", "\v", "\x1c", "\x1f", "\x85", "\xa0", "\u2003", "\u3000", "nan", "inf"),
]
_EDGE_INTEGERS = [0, 1, -1, 2**31, 2**53, 2**53 + 1, -(2**53) - 1, 2**62, 2**63 - 1, -(2**63)]
_EDGE_FLOATS = [0.0, -0.0, 0.5, 2.5, -1.5, 2.675, 1e-5, 1e16, 1e308, 5e-324, 2.0**53, 2.0**63]
_file_numbers = itertools.count()


def make_text(rng):
    parts = _TEXT_PARTS + _RARE_TEXT_PARTS * (rng.random() < 0.3)
    return "".join(rng.choices(parts, k=rng.choice([0, 1, 1, 2, 3, 5, 8, 12])))


def make_int(rng):
    if rng.random() < 0.12:
        return rng.choice([*_EDGE_INTEGERS, 2**63, 10**30, rng.getrandbits(62)])
    return rng.randint(-6, 6) if rng.random() < 0.7 else rng.randint(-(10**6), 10**6)


def make_float(rng):
    if rng.random() < 0.2:
        return rng.choice([*_EDGE_FLOATS, math.inf, -math.inf, float("nan")])
    return round(rng.uniform(-100, 100), rng.randint(0, 4)) * rng.choice([1, 1, 1, 1e-9, 1e12])


def make_int64(rng):
    return number if -(2**63) <= (number := make_int(rng)) < 2**63 else 0


def make_ordered_float(rng):
    return 0.1 if math.isnan(number := make_float(rng)) else number


# A single NaN or huge int in a batch of lists keeps the list kernels from running.
NUMBER_MAKERS = (make_int, make_float, make_int64, make_ordered_float)


def make_number_text(rng):
    text = rng.choice([str(make_int(rng)), repr(make_float(rng)), f"{rng.random():.25f}"])
    return rng.choice([text] * 8 + [f" {text}", f"{text}\n", f"+{text}", "1_0", make_text(rng)])


def make_anything(rng):
    makers = [
        make_text,
        make_int,
        make_float,
        lambda rng: rng.choice([None, True, False, (1, "a")]),
    ]
    return rng.choice(makers)(rng)


def compile_function(source, name="function"):
    source = PRELUDE + textwrap.dedent(source)
    filename = f"generated_{next(_file_numbers)}.py"
    linecache.cache[filename] = (0, None, source.splitlines(keepends=True), filename)
    namespace = {"__name__": __name__}
    exec(compile(source, filename, "exec"), namespace)
    return namespace[name]


def make_vector(items):
    """Return `items` as a function would get them from a shuffle."""
    if all(type(item) is list for item in items):
        lengths = np.array([len(item) for item in items])
        return Lists.from_lengths(list, make_vector([i for item in items for i in item]), lengths)
    return decode_vector(encode_vector(from_objects(items), "v"), "v")


def interpret_record(function, key, value):
    task, pairs = TaskContext(), []
    context = Context(task, lambda *pair: pairs.append(copy.deepcopy(pair)), {})
    returned = function(*copy.deepcopy((key, value)), context)
    for pair in () if returned is None else to_pairs(returned):
        context.write(*to_pair(pair))
    return pairs, task.counters


def compare_with_interpreter(function, keys, values):
    """Assert that each vectorized record gives the interpreter's result. Return their number."""
    program = VectorProgram([("flat_map", function)], Context(TaskContext(), None, {}), True)
    vectors = make_vector(keys), make_vector(values)
    with mock.patch.object(lockstep, "BREAK_EVEN_ROWS", 5):
        evaluation = program.evaluate(*vectors, Constant("", len(keys)))
    rows = np.flatnonzero(~evaluation.fallbacks.mask[evaluation.records])
    pairs_by_record = {record: [] for record in np.flatnonzero(~evaluation.fallbacks.mask)}
    pairs = evaluation.pairs.take(rows).to_objects() if len(rows) else []
    for record, pair in zip(evaluation.records[rows], pairs, strict=True):
        pairs_by_record[record].append(pair)
    assert (np.diff(evaluation.records) >= 0).all()
    expected_counters = Counter()
    keys, values = (vector.to_objects() for vector in vectors)
    for record, actual in pairs_by_record.items():
        arguments = keys[record], values[record]
        try:
            expected, counters = interpret_record(function, *arguments)
        except Exception as error:
            raise AssertionError(f"{arguments!r} raises {error!r}, but gave {actual!r}") from None
        assert is_same(actual, expected), f"{arguments!r} gives {expected!r}, not {actual!r}"
        expected_counters.update(counters)
    assert dict(evaluation.sum_counters()) == dict(expected_counters)
    return len(pairs_by_record)
