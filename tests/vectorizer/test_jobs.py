"""Whole jobs give the same pairs, counters and errors with and without the vectorizer."""

import json
import random
import re
from dataclasses import dataclass
from datetime import date

import pytest

import tidemill as tm
from tidemill.testing import run_job
from tidemill_core.errors import ContractError
from tidemill_core.vectorizer import executor, verification
from tidemill_core.vectorizer.operations import strings
from tidemill_core.vectorizer.vectors import Numbers

RNG = random.Random(7)
LINES = [
    f"2026-03-{RNG.randint(1, 28):02} user{RNG.randint(1, 40)} {RNG.randint(1, 999)} {RNG.random()}"
    if RNG.random() < 0.97
    else RNG.choice(["", "bad line", "2026-03-01 ü 1_0 nan", f"2026-03-01 big {10**30} 1"])
    for _ in range(12_000)
]
TEXT = "\n".join(LINES)
PATTERN = re.compile(r"(\d+)-(\d+)-\d+ (?P<user>\w+)")


@dataclass(frozen=True)
class Key:
    day: date
    user: str


@dataclass
class Totals:
    count: int
    cents: int

    def add_sale(self, cents):
        self.count += 1
        self.cents = max(self.cents, cents)
        return self

    def merge_totals(self, other):
        self.count += other.count
        self.cents = max(self.cents, other.cents)
        return self


def parse(offset, line, context):
    try:
        day, user, cents, _ = line.split()
        yield Key(date.fromisoformat(day), user), Totals(1, int(cents))
    except ValueError:
        context.count("malformed")
        yield Key(date.min, line), Totals(1, offset % 7)


def add_totals(key, values):
    result = Totals(0, 0)
    for value in values:
        result.count += value.count
        result.cents += value.cents
    yield key, result


class Months(tm.Mapper):
    def setup(self, context):
        self.minimum = int(context.conf["minimum"])

    def map(self, offset, line, context):
        if (match := PATTERN.match(line)) and len(match["user"]) >= self.minimum:
            context.count(f"year {match[1]}")
            context.write(match["user"], offset)

    def cleanup(self):
        yield "end", 0


def summarize(user, offsets):
    yield user, (len(offsets), min(offsets), sorted({offset % 5 for offset in offsets}))


def merge_sales(a, b):
    return {"count": a["count"] + b["count"], "best": max(a["best"], b["best"])}


def read_row(position, row):
    yield row["user"], float(row["share"])


def average(user, shares):
    yield user, sum(shares) / len(shares)


def add_member(members, item):
    members.add(item % 7)
    return members


def get_jobs():
    rows = [line.split() for line in LINES if line.count(" ") == 3]
    csv_text = "day,user,cents,share\n" + "\n".join(map(",".join, rows))
    json_text = "\n".join(json.dumps({"user": row[1], "share": row[3]}) for row in rows)
    sales = (
        tm.read()
        .map(lambda _, line: (None, line.split()))
        .filter(lambda _, fields: len(fields) == 4)
        .map(lambda _, fields: (fields[1], {"count": 1, "best": fields[0]}))
        .reduce_by_key(merge_sales)
    )
    cents = tm.read(format=tm.Csv()).map(lambda _, row: (row["user"], int(row["cents"]) % 999))
    totals = cents.aggregate_by_key(Totals(0, 0), Totals.add_sale, Totals.merge_totals)
    return {
        "mutable accumulator": (totals, csv_text),
        "set accumulator": (cents.aggregate_by_key(set(), add_member, set.union), csv_text),
        "minimum of tuples": (cents.map_values(lambda n: (n % 5, n)).reduce_by_key(min), csv_text),
        "map only": (tm.Job(mapper=parse), TEXT),
        "combiner": (tm.Job(mapper=parse, combiner=add_totals, reducer=add_totals), TEXT),
        "class": (tm.Job(mapper=Months, reducer=summarize), TEXT),
        "pipeline": (sales, TEXT),
        "csv": (tm.Job(input=tm.Csv(), mapper=read_row, reducer=average), csv_text),
        "json": (tm.Job(input=tm.JsonLines(), mapper=read_row, reducer=average), json_text),
    }


@pytest.fixture
def reports(monkeypatch):
    """The report of each function that a task vectorizes, or tries to."""
    reports = []
    create_executor = executor.Executor

    def record_report(*arguments):
        reports.append(arguments[-1])
        return create_executor(*arguments)

    monkeypatch.setattr(executor, "Executor", record_report)
    return reports


@pytest.mark.parametrize("name", get_jobs())
def test_job_gives_same_result_when_vectorized(name, reports):
    job, text = get_jobs()[name]
    expected = run_job(job, text, conf={"minimum": 6}, vectorize=False)
    assert not reports
    actual = run_job(job, text, conf={"minimum": 6})
    assert verification.is_same(list(actual), list(expected))
    for counters in (actual.counters, expected.counters):
        for counter in ("shuffle_bytes", "bytes_written"):
            counters.pop(counter, None)
    assert actual.counters == expected.counters
    assert reports
    for report in reports:
        assert report.vectorized_records > 0.6 * report.input_records, report


def test_error_names_its_record(reports):
    def read_number(offset, line):
        yield None, 100 // int(line)

    text = "1\n" * 5000 + "0\n" + "1\n" * 10
    with pytest.raises(ZeroDivisionError) as raised:
        run_job(tm.Job(mapper=read_number), text, splits=1)
    assert "10000" in "".join(raised.value.__notes__).replace(",", "")
    assert reports[0].vectorized_records == 5010


def test_invalid_key_names_its_record():
    def make_key(offset, line):
        yield line.split() if line == "x y" else line, 1

    with pytest.raises(ContractError, match="type list") as raised:
        run_job(tm.Job(mapper=make_key, reducer=tm.Sum()), "a\n" * 5000 + "x y\n", splits=1)
    assert "x y" in "".join(raised.value.__notes__)


def test_combiner_that_changes_its_key_fails():
    def uppercase_key(word, counts):
        yield word.upper(), sum(counts)

    job = tm.Job(combiner=uppercase_key, reducer=tm.Sum())
    with pytest.raises(ContractError, match="may not change keys"):
        run_job(job, [("a", 1)] * 5000, splits=1)


def test_large_output_of_few_records_is_streamed(reports):
    def count_up(key, limit):
        for number in range(limit):
            yield number % 3, 1

    pairs = [(None, 1)] * 3000 + [(None, 1_600_000)]
    results = run_job(tm.Job(mapper=count_up, reducer=tm.Sum()), pairs, splits=1)
    assert results == [(0, 536_334), (1, 533_333), (2, 533_333)]
    assert "too much" in reports[0].reason


SEEN = set()


def add_to_global(offset, line):
    if line not in SEEN:
        SEEN.add(line)
        yield line, 1


def mutate_alias(offset, line):
    words = []
    alias = words
    words.append(line)
    yield None, alias


def draw_random(offset, line):
    yield line, random.random()


def count_with_while(offset, line):
    while line:
        line = line[1:]
        yield line, 1


def compute_checksum(offset, line):
    checksum = 0
    for character in line * 100:
        checksum = (checksum * 31 + ord(character)) % 997
    yield checksum, 1


@pytest.mark.parametrize(
    ("mapper", "line_offset", "reason"),
    [
        (add_to_global, 2, "modifies SEEN"),
        (mutate_alias, 3, "modifies words"),
        (draw_random, 1, "calls random.random"),
        (count_with_while, 1, "has a `while` loop"),
        (compute_checksum, 3, "depends on the previous iteration"),
    ],
)
def test_report_names_line_that_prevents_vectorization(mapper, line_offset, reason, reports):
    run_job(tm.Job(mapper=mapper), "a b\n" * 3000, splits=1)
    line_number = mapper.__code__.co_firstlineno + line_offset
    assert reports[0].reason.startswith(f"test_jobs.py:{line_number} {reason}")
    assert reports[0].vectorized_records == 0


def test_wrong_kernel_is_detected_and_interpreter_is_used(monkeypatch, reports):
    def measure(offset, line):
        yield len(line), 1

    monkeypatch.setattr(strings, "Numbers", lambda array: Numbers(array + 1))
    job = tm.Job(mapper=measure, reducer=tm.Sum())
    with pytest.raises(executor.VectorizerBug):
        run_job(job, "abc\n" * 3000, splits=1)
    monkeypatch.delenv(executor.STRICT_VARIABLE)
    assert run_job(job, "abc\n" * 3000, splits=1) == [(3, 3000)]
    assert "please report it" in reports[-1].reason


def test_report_names_only_the_users_functions(reports):
    def parse_length(offset, line):
        return line, len(line)

    pipeline = tm.read().map(parse_length).aggregate_by_key(0, max, max)
    assert run_job(pipeline, "abc\n" * 3000, splits=1) == [("abc", 3)]
    assert reports[0].function == "parse_length"
