"""Arguments, timestamps, refused operations and changed jobs."""

import json
import operator
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

import tidemill as tm
from tidemill.testing import StreamRunner, run_job
from tidemill_core.errors import ContractError
from tidemill_core.pipelines.naming import derive_job_name
from tidemill_proto.job_pb2 import Settings

EXAMPLE = Path(__file__).parents[2] / "examples" / "page_views.py"
MINUTE = tm.Tumbling(60)


def get_value(key, value):
    return value


def count_windows(source, window=MINUTE, **options):
    return source.window(window, timestamp=get_value, **options).reduce_by_key(tm.Count())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tm.Tumbling(0), "Tumbling's seconds must be a number of seconds or a timedelta"),
        (lambda: tm.Tumbling("60"), "Tumbling's seconds must be"),
        (lambda: tm.Session(float("nan")), "Session's gap must be"),
        (lambda: tm.Sliding(10, every=11), "leaves gaps"),
        (lambda: tm.Sliding(86400, every=1), "more than 10,000 windows"),
        (lambda: tm.read().window(60, timestamp=get_value), "must be tm.Tumbling"),
        (lambda: tm.read().window(MINUTE, timestamp=lambda v: v), r"function of \(key, value\)"),
        (lambda: count_windows(tm.read(), lateness=-1), "lateness= must be"),
        (lambda: tm.read().window(MINUTE, timestamp=get_value).write("out"), "Follow window"),
        (lambda: run_job(tm.read().window(MINUTE, timestamp=get_value), []), "ends with window"),
        (lambda: tm.read_stream(tm.Csv()), r"Use read_stream\(format="),
        (lambda: StreamRunner(tm.read()), "starts with tm.read_stream"),
    ],
)
def test_invalid_argument_is_refused(build, message):
    with pytest.raises(tm.UsageError, match=message):
        build()


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda stream: stream.reduce_by_key(tm.Sum()), r"Put \.window"),
        (lambda stream: stream.aggregate_by_key(0, operator.add, operator.add), r"Put \.window"),
        (lambda stream: stream.group_by_key(), r"Put \.window"),
        (lambda stream: count_windows(stream).reduce_by_key(tm.Sum()), r"tm.read\(output\)"),
        (lambda stream: count_windows(count_windows(stream)), "only one window"),
        (lambda stream: stream.order_by(), "tm.Top"),
        (lambda stream: stream.take(3), "sample"),
        (lambda stream: stream.distinct(), "tm.Distinct"),
        (lambda stream: stream.cogroup(tm.read()), "use join"),
        (lambda stream: stream.union(tm.read()), "pass a list"),
        (lambda stream: stream.cache(), "each batch is read once"),
        (lambda stream: stream.collect(), "cluster.run"),
        (lambda stream: stream.count(), "cluster.run"),
        (lambda stream: stream.join(tm.read(), how="outer"), 'Use "inner"'),
        (lambda stream: stream.join(tm.read_stream()), r"stream.join\(table\)"),
        (lambda stream: tm.read().join(stream), r"stream.join\(table\)"),
        (lambda stream: tm.read().union(stream), "cannot be a stream"),
        (lambda stream: stream.map_reduce(tm.Job(reducer=tm.Sum())), r"Use window\(\)"),
    ],
)
def test_operation_on_whole_stream_is_refused(build, advice):
    with pytest.raises(tm.UsageError, match=advice):
        build(tm.read_stream().map_values(abs))


@pytest.mark.parametrize(
    ("timestamp", "advice"),
    [
        (None, "filter"),
        (float("nan"), "filter"),
        (pd.NaT, "filter"),
        (float("inf"), "out of range"),
        ("2026-01-01T00:00:00", "datetime.fromisoformat"),
        (1_700_000_000_000, "milliseconds: divide it by 1_000"),
        (1.7e18, "nanoseconds"),
        (True, "type bool"),
        (Decimal(5), "type Decimal"),
        (date(2026, 1, 1), "datetime.combine"),
        (datetime.max, "years 1000 to 5000"),
    ],
)
def test_invalid_timestamp_names_the_remedy(timestamp, advice):
    with pytest.raises(ContractError, match=f"timestamp= returned .*{advice}"):
        run_job(count_windows(tm.read()), [("a", timestamp)])


def test_invalid_timestamp_in_vectorized_batch_names_its_record():
    events = [{"page": "a", "time": 5, "bytes": 1}] * 3000
    events[2500] = {"page": "a", "time": 1_700_000_000_000, "bytes": 1}
    stream = StreamRunner(EXAMPLE, splits=1)
    with pytest.raises(ContractError, match="milliseconds") as raised:
        stream.feed("\n".join(map(json.dumps, events)))
    assert "1700000000000" in raised.value.__notes__[0]
    assert "input-1" in raised.value.__notes__[0]
    assert stream.watermark is None


@pytest.mark.parametrize("other", [datetime(2026, 1, 1, tzinfo=UTC), 5])
@pytest.mark.parametrize("splits", [1, 2])
def test_mixed_timestamp_types_are_refused(other, splits):
    with pytest.raises(ContractError, match=r"returned both .*naive datetimes"):
        run_job(
            count_windows(tm.read()), [("a", datetime(2026, 1, 1)), ("a", other)], splits=splits
        )


@pytest.mark.parametrize(
    ("window", "timestamps", "expected"),
    [
        (MINUTE, [1, 2.5, np.int64(3), np.float32(4)], [(0, 4)]),
        (MINUTE, [-0.5, 59.999999, 60.0], [(-60.0, 1), (0.0, 1), (60.0, 1)]),
        (tm.Tumbling(0.1), [0.3, 0.29, 1], [(0.2, 1), (0.3, 1), (1.0, 1)]),
        (tm.Session(timedelta(seconds=2)), [0.5, 2.4, 4.4], [(0.5, 2), (4.4, 1)]),
        (MINUTE, [pd.Timestamp("2026-01-01 00:01:30")], [(datetime(2026, 1, 1, 0, 1), 1)]),
    ],
)
def test_timestamps_select_windows(window, timestamps, expected):
    results = run_job(count_windows(tm.read(), window), [("a", time) for time in timestamps])
    assert repr([(start, count) for (_, start), count in results]) == repr(expected)


@pytest.mark.parametrize(
    ("reducer", "value", "problem"),
    [
        (tm.Sum(), "5", "add the value '5'. Convert text"),
        (tm.Mean(), (1, None), "add the value None. Remove such records"),
        (tm.Max(), None, "compare the value None"),
        ((tm.Count(), tm.Sum(), tm.Min()), (None, 1, None), "compare the value None"),
    ],
)
def test_value_that_reducer_cannot_merge_names_its_record(reducer, value, problem):
    stream = StreamRunner(sum_windows(keep_pair, reducer=reducer))
    with pytest.raises(ContractError, match=problem) as raised:
        stream.feed([("a", (7, value))])
    assert repr((7, value)) in raised.value.__notes__[0]


def test_job_name_has_only_the_user_steps():
    plan = sum_windows(keep_pair).compile(Settings(inputs=["in"], output="out"))
    assert derive_job_name(plan) == "timestamp → map_values → Tumbling(seconds=60) → Sum on in"


def test_check_command_runs_a_stream_as_a_batch_job(tmp_path):
    (tmp_path / "events").write_text(json.dumps({"page": "/", "time": 1, "bytes": 10}))
    command = [sys.executable, "-m", "tidemill", "check", EXAMPLE, tmp_path / "events"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_records_without_keys_share_a_window():
    job = tm.read().window(MINUTE, timestamp=lambda _, line: int(line)).group_by_key()
    assert run_job(job, "1\n2\n61\n") == [((None, 0), ["1", "2"]), ((None, 60), ["61"])]


def test_bounded_window_runs_on_cluster_and_can_be_followed_by_any_step(cluster):
    times = tm.from_pairs([(f"key{n % 7}", n * 3) for n in range(300)], partitions=3)
    sessions = times.window(tm.Session(22), timestamp=get_value).reduce_by_key(
        tm.Count(), reducers=2
    )
    totals = sessions.map(lambda key, count: (key[1] // 9, count)).reduce_by_key(tm.Sum())
    assert totals.order_by().collect(cluster) == [(0, 129), (1, 129), (2, 42)]


def test_joins_surround_a_window():
    names = tm.read_stream("unused/").join(tm.read()).map(lambda _, v: (v[1], v[0]))
    job = count_windows(names).map(lambda key, count: (key[0], count)).join(tm.read(), how="left")
    stream = StreamRunner(job, {1: "Ann", 2: "Bo"}, iter([("Ann", "admin")]))
    assert stream.feed([(1, 5), (2, 6), (3, 7)]) == []
    assert stream.feed([(1, 8), (2, 60)]) == [("Ann", (2, "admin")), ("Bo", (1, None))]


def test_example_writes_rows():
    lines = [json.dumps({"page": "/", "time": time, "bytes": 10}) for time in (1, 2.5, 90)]
    row = {"page": "/", "minute": datetime(1970, 1, 1, tzinfo=UTC), "views": 2, "bytes": 20}
    assert StreamRunner(EXAMPLE).feed("\n".join(lines)) == [(None, row)]


def test_functions_of_a_window_are_vectorized(cluster, tmp_path):
    events = ({"page": f"/{n % 5}", "time": n / 8, "bytes": n} for n in range(4000))
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "events").write_text("\n".join(map(json.dumps, events)))
    report = cluster.run(EXAMPLE, tmp_path / "in", tmp_path / "out", once=True)
    assert report.counters["output_records"] == 5 * 7
    name = " + ".join(["<lambda>"] * 3)
    [mapper] = (each for each in report.vectorization if each.function == name)
    assert mapper.vectorized_records == 4000


def test_late_record_that_json_cannot_store_is_kept_with_another_format(cluster, tmp_path):
    def run_stream(line, late_format=None):
        (tmp_path / "in" / line).write_text(line)
        pairs = tm.read_stream().map(lambda _, text: (int(text), b"\xff"))
        windowed = pairs.window(MINUTE, timestamp=lambda time, _: time, late_format=late_format)
        job = windowed.reduce_by_key(tm.Count())
        return cluster.run(job, tmp_path / "in", tmp_path / "out", once=True)

    (tmp_path / "in").mkdir()
    run_stream("100")
    with pytest.raises(tm.JobFailed, match=r"late_format=tm.Pickle\(\)"):
        run_stream("1")
    assert run_stream("2", tm.Pickle()).counters["late_records"] == 2
    late = run_job(tm.read(format=tm.Pickle()), tmp_path / "out" / "late")
    assert sorted(late) == [(1, b"\xff"), (2, b"\xff")]


class Color(Enum):
    RED = 1
    BLUE = 2


@dataclass(frozen=True)
class Page:
    path: str


def sum_windows(mapper, window=MINUTE, reducer=None, lateness=0):
    windowed = (
        tm.read_stream().map(mapper).window(window, timestamp=lambda _, v: v[0], lateness=lateness)
    )
    return windowed.map_values(lambda value: value[1]).reduce_by_key(reducer or tm.Sum())


def keep_pair(key, value):
    return key, value


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        (sum_windows(keep_pair, tm.Tumbling(30)), r"window was Tumbling\(seconds=60\), and is now"),
        (sum_windows(keep_pair, tm.Session(60)), r"is now Session\(gap=60\)"),
        (sum_windows(keep_pair, reducer=tm.Count()), "aggregation was Sum, and is now Count"),
        (tm.read_stream(), "is now none"),
        (sum_windows(lambda k, v: ((k, 1), v)), r"keys were of type str, .* \(str, number\)"),
        (sum_windows(lambda k, v: (Page(k), v)), r"now of type Page\(str\)"),
        (sum_windows(lambda k, v: (Color.RED, v)), r"now of type Color\(RED, BLUE\)"),
        (sum_windows(lambda k, v: (k, (v[0], (1, 1)))), "values were of type number"),
        (sum_windows(lambda k, v: (k, (datetime(2026, 1, 1), 1))), "timestamps were seconds"),
    ],
)
def test_job_that_does_not_fit_state_is_refused(changed, reason):
    stream = StreamRunner(sum_windows(keep_pair))
    stream.feed([("a", (1, 10))])
    with pytest.raises(tm.UsageError, match=reason):
        stream.resume(changed)
        stream.feed([("a", (2, 20))])
    stream.resume(sum_windows(keep_pair))
    assert stream.feed([("a", (3, 30)), ("a", (60, 0))]) == [(("a", 0), 40)]


def select_key(field, key, value):
    return key[field], value


class PageSelector:
    def __call__(self, key, value):
        return key["page"], value


class UserSelector:
    def __call__(self, key, value):
        return key["user"], value


def call_helper_module(field):
    helpers = ModuleType("helpers")
    helpers.select = (PageSelector if field == "page" else UserSelector).__call__
    return eval("lambda key, value: helpers.select(None, key, value)", {"helpers": helpers})


def wrap_mapper(mapper):
    return lambda key, value: mapper(key, value)


@pytest.mark.parametrize(
    "make_mapper",
    [
        lambda field: lambda key, value: (key[field], value),
        lambda field: lambda key, value, *, field=field: (key[field], value),
        lambda field: partial(select_key, field),
        lambda field: PageSelector() if field == "page" else UserSelector(),
        lambda field: wrap_mapper(partial(select_key, field)),
        call_helper_module,
    ],
    ids=["closure", "default", "partial", "callable object", "decorator", "helper module"],
)
def test_key_type_changed_outside_the_mapper_source_is_refused(make_mapper):
    records = [({"page": "/home", "user": 7}, (1, 10))]
    stream = StreamRunner(sum_windows(make_mapper("page")))
    stream.feed(records)
    stream.resume(sum_windows(make_mapper("user")))
    with pytest.raises(tm.UsageError, match="keys were of type str, and are now of type number"):
        stream.feed(records)


def test_bug_fix_and_new_lateness_are_accepted():
    stream = StreamRunner(sum_windows(lambda key, value: (key.lower(), value)))
    stream.feed([("A", (1, 10))])
    batch = [(None, (2, 0.5))]
    with pytest.raises(AttributeError):
        stream.feed(batch)
    window = tm.Tumbling(timedelta(minutes=1))
    stream.resume(sum_windows(lambda key, value: (key and key.lower(), value), window, lateness=9))
    stream.feed(batch)
    assert stream.watermark == 1
    assert stream.flush() == [((None, 0), 0.5), (("a", 0), 10)]


def test_unchanged_job_may_emit_keys_of_several_types():
    stream = StreamRunner(sum_windows(keep_pair))
    for key in ("a", 1, ("b", 2)):
        stream.feed([(key, (1, 10))])
    assert [key for (key, _), _ in stream.flush()] == ["a", 1, ("b", 2)]
