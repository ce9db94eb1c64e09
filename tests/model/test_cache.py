"""`cache()` runs the steps before it once, and changes no result."""

import gc
import operator
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal

import polars as pl
import pytest

import tidemill as tm
from support.call_log import CallLog
from support.daemons import wait_until
from tidemill.submission import build_spec
from tidemill.testing import run_job
from tidemill_core.errors import UsageError


@pytest.fixture
def calls(tmp_path):
    return CallLog(tmp_path)


def get_cache_job(cluster, name):
    return next(job for job in cluster.jobs() if job.name == f"{name} (cache)")


def test_actions_share_one_computation_until_unpersist(cluster, calls, tmp_path):
    numbers = tm.from_items(range(30), partitions=3, name="shared")
    cached = numbers.map(calls.make_mapper(lambda _, n: (n % 4, n))).cache()
    assert calls.call_count == 0

    assert cached.count(cluster) == 30
    assert cached.head(3, cluster) == [(0, 0), (1, 1), (2, 2)]
    cluster.run(cached.values().write(tmp_path / "all.txt"))
    assert (tmp_path / "all.txt").read_text().split() == list(map(str, range(30)))
    assert calls.call_count == 30

    cached.unpersist()
    wait_until(lambda: get_cache_job(cluster, "shared").state == "succeeded")
    assert cached.count(cluster) == 30
    assert calls.call_count == 60


def test_changed_input_or_conf_is_computed_again(cluster, tmp_path):
    def add_suffix(offset, line, context):
        context.count("lines")
        yield None, line + context.conf.get("suffix", "")

    (tmp_path / "a.txt").write_text("a\n")
    lines = tm.read(tmp_path).flat_map(add_suffix).cache()
    upper = lines.map_values(str.upper).cache()
    assert upper.collect(cluster) == [(None, "A")]
    lines.unpersist()

    (tmp_path / "b.txt").write_text("b\n")
    results = upper.collect(cluster)
    assert results == [(None, "A"), (None, "B")]
    assert results.counters["lines"] == 2
    assert upper.collect(cluster, conf={"suffix": "x"}) == [(None, "AX"), (None, "BX")]


def test_cache_is_computed_again_with_its_first_globals(cluster):
    numbers = tm.from_pairs({"n": 0}).cache()
    for increment in (1, 10, 100):
        previous = numbers
        numbers = numbers.map_values(lambda n: n + increment).cache()  # noqa: B023
        numbers.count(cluster)
        previous.unpersist()
    assert numbers.collect(cluster, reducers=1) == [("n", 111)]


def test_unreferenced_cache_is_released(monkeypatch):
    monkeypatch.setattr("tidemill.caches.RENEWAL_INTERVAL_SECONDS", 0.05)
    with tm.connect(slots=1) as client:
        kept, dropped = (tm.from_items([1], name=name).cache() for name in ("kept", "dropped"))
        assert kept.union(dropped).count(client) == 2
        del dropped
        gc.collect()
        wait_until(lambda: get_cache_job(client, "dropped").state == "succeeded")
        assert get_cache_job(client, "kept").state == "running"


def test_cached_table_is_read_once(cluster, calls, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript("create table orders (id integer); insert into orders values (7)")
    orders = tm.read(format=tm.Sql(f"sqlite:///{tmp_path}/shop.db", table="orders"))
    cached = orders.map(calls.make_mapper()).cache()
    assert cached.count(cluster) == 1
    assert cached.collect(cluster) == [(0, {"id": 7})]
    assert calls.call_count == 1


def test_reader_declares_the_password_of_its_cache(tmp_path):
    table = tm.Sql("postgresql://ann:p%40ss@localhost/shop", table="orders")
    cached = tm.read(format=table).cache()
    cache_jobs = {job.handle.id: "stored" for job in cached.list_cache_jobs()}
    spec = build_spec(cached, [], str(tmp_path / "output"), {}, lambda: None, cache_jobs)
    assert [stage.inputs[0].HasField("shuffle") for stage in spec.plan.stages] == [True]
    assert set(table.list_secrets()) <= set(spec.payload.secrets)


def test_error_in_cached_step_fails_the_action(cluster):
    cached = tm.from_items([1, 0]).map_values(lambda n: 1 // n).cache().filter(operator.ne).cache()
    with pytest.raises(tm.JobFailed, match="ZeroDivisionError"):
        cached.count(cluster)


def test_killing_the_action_stops_its_cache(cluster, tmp_path):
    cached = tm.from_items([60], name="slow").map_values(time.sleep).cache()
    cluster.submit(cached, None, tmp_path / "output").kill()
    wait_until(lambda: get_cache_job(cluster, "slow").state == "killed", timeout_seconds=30)


def test_unpersist_needs_the_cached_pipeline():
    with pytest.raises(UsageError, match="that cache"):
        tm.read().cache().filter(operator.ne).unpersist()


@dataclass
class Point:
    x: int


@pytest.mark.parametrize("memory", [2000, 2**28])
def test_pairs_keep_their_order_and_types(memory):
    keys = [[1], None, "b", "a", (2, 1.5), Point(1), Decimal("1.10"), {"k": 1}, True, 1]
    pairs = [(key, value) for key in keys for value in keys]
    assert repr(run_job(tm.read().cache(), pairs, memory=memory, splits=3)) == repr(pairs)


def test_cached_file_reads_as_the_file_does(cluster, tmp_path):
    @tm.batch
    def double_amounts(frame):
        return frame.select(key="name", value=pl.col("amount").cast(int) * 2)

    (tmp_path / "rows.csv").write_text("name,amount\na,1\nb,2\n")
    rows = tm.read(tmp_path / "rows.csv", tm.Csv())
    cached = rows.cache()
    for add_steps in (
        lambda each: each,
        lambda each: each.flat_map(double_amounts),
        lambda each: each.map(lambda position, row: (position, row["name"])),
    ):
        assert add_steps(cached).collect(cluster) == add_steps(rows).collect(cluster)
    with pytest.raises(tm.JobFailed, match="needs keys"):
        cached.order_by().collect(cluster)


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer", "semi", "anti"])
def test_join_beside_a_cache_equals_the_shuffled_join(how):
    memory = 3000 if how == "outer" else 2**28

    def build_joins(cache):
        source = tm.read()
        grouped = cache(source.reduce_by_key(tm.Top(2), reducers=2))
        shifted = cache(source.map(lambda key, value: (key + 3, -value)))
        return [
            grouped.join(shifted, how=how),
            source.join(grouped.filter(lambda key, _: key % 2).cache(), how=how),
            shifted.join(source, how=how).join(shifted, how=how),
        ]

    pairs = [(index * 7 % 11, index) for index in range(25)]
    joins = build_joins(lambda each: each.cache()), build_joins(lambda each: each)
    for cached, uncached in zip(*joins, strict=True):
        actual, expected = (
            sorted(run_job(each, pairs, memory=memory, splits=2), key=lambda pair: pair[0])
            for each in (cached, uncached)
        )
        assert actual == expected


def test_join_does_not_shuffle_a_partitioned_cache(cluster):
    links = tm.from_pairs([(n % 50, n) for n in range(500)]).group_by_key(reducers=2).cache()
    joined = links.join(tm.from_pairs({3: "a", 70: "b"})).collect(cluster)
    assert joined == [(3, (list(range(3, 500, 50)), "a"))]
    assert joined.counters["spilled_records"] == 2


def test_large_side_gets_more_reducers_than_a_small_cache_has_partitions(cluster, tmp_path):
    (tmp_path / "large.txt").write_text("".join(f"{n} {'x' * 5000}\n" for n in range(1000)))
    large = tm.read(tmp_path / "large.txt").map(lambda _, line: (int(line.split()[0]), 1))
    small = tm.from_pairs({n: n for n in range(990, 1020)}).reduce_by_key(max).cache()
    with tm.connect(slots=2) as two_slots:
        joined = small.join(large, how="left").collect(two_slots)
        assert two_slots.jobs()[0].stages[-1].tasks == 2
    assert sorted(joined) == [(n, (n, 1 if n < 1000 else None)) for n in range(990, 1020)]
