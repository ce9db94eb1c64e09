"""Pipelines match the same operations applied to a list."""

import operator
import random
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidemill as tm
from support.random_records import make_seeded_settings
from support.reference_mapreduce import get_rank, group_pairs
from tidemill.testing import run_job
from tidemill_core.errors import ContractError, UsageError

PAIRS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), max_size=12)
MEMORY = st.sampled_from([2000, 2**28])


def emit_pair_and_swapped(key, value):
    yield key, value
    yield value, key


def increment_odd_values(key, value):
    return [[key, value + 1]] if value % 2 else None


def sum_by_key(pairs):
    return [(key, sum(values)) for key, values in group_pairs(pairs)]


# Each entry applies an operation to a pipeline and to a list.
OPERATIONS = {
    "map": (lambda p: p.map(lambda k, v: (v, k)), lambda pairs: [(v, k) for k, v in pairs]),
    "filter": (lambda p: p.filter(operator.ne), lambda pairs: [(k, v) for k, v in pairs if k != v]),
    "flat_map": (
        lambda p: p.flat_map(emit_pair_and_swapped),
        lambda pairs: [x for p in pairs for x in emit_pair_and_swapped(*p)],
    ),
    "flat_map list": (
        lambda p: p.flat_map(increment_odd_values),
        lambda pairs: [(k, v + 1) for k, v in pairs if v % 2],
    ),
    "flat_map context": (
        lambda p: p.flat_map(lambda k, v, context: context.write(k, -v)),
        lambda pairs: [(k, -v) for k, v in pairs],
    ),
    "sum": (lambda p: p.reduce_by_key(tm.Sum()), sum_by_key),
    "fold": (lambda p: p.reduce_by_key(operator.add), sum_by_key),
    "group": (
        lambda p: p.group_by_key().map(lambda k, values: (k, values[-1])),
        lambda pairs: [(k, values[-1]) for k, values in group_pairs(pairs)],
    ),
    "distinct": (lambda p: p.distinct(), lambda pairs: sorted(set(pairs))),
    "distinct by": (
        lambda p: p.distinct(lambda k, v: v),
        lambda pairs: [(keys[0], v) for v, keys in group_pairs((v, k) for k, v in pairs)],
    ),
    "order": (lambda p: p.order_by(), lambda pairs: sorted(pairs, key=lambda p: p[0])),
    "order down": (
        lambda p: p.order_by(descending=True),
        lambda pairs: sorted(pairs, key=lambda p: p[0], reverse=True),
    ),
    "order by value": (
        lambda p: p.order_by(lambda k, v: v, descending=True),
        lambda pairs: sorted(pairs, key=lambda p: p[1], reverse=True),
    ),
    "take": (lambda p: p.take(3), lambda pairs: pairs[:3]),
    "take none": (lambda p: p.take(0), lambda pairs: []),
    "union": (lambda p: p.union(p), lambda pairs: pairs * 2),
}


@make_seeded_settings(80)
@given(PAIRS, st.lists(st.sampled_from(list(OPERATIONS)), min_size=2, max_size=5), MEMORY)
def test_operation_sequence_matches_list_reference(pairs, names, memory):
    pipeline, expected = tm.read(), pairs
    for name in names:
        pipeline, expected = OPERATIONS[name][0](pipeline), OPERATIONS[name][1](expected)
    assert run_job(pipeline, pairs, memory=memory) == expected


@make_seeded_settings(25)
@given(st.lists(st.integers(0, 9), max_size=60), st.integers(1, 5), st.booleans(), MEMORY)
def test_top_k_is_prefix_of_stable_sort(ranks, count, descending, memory):
    pairs = list(enumerate(ranks))
    top = tm.read().order_by(lambda k, v: v, descending=descending).take(count)
    expected = sorted(pairs, key=lambda pair: pair[1], reverse=descending)[:count]
    assert run_job(top, pairs, memory=memory) == expected


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("count", [7, 2500])
def test_top_k_over_many_batches_matches_sort(count, descending):
    ranks = random.Random(1).choices(range(500), k=6000)
    top = tm.read().order_by(lambda k, v: v, descending=descending).take(count)
    expected = sorted(enumerate(ranks), key=lambda pair: pair[1], reverse=descending)[:count]
    assert run_job(top, enumerate(ranks), memory="512KB") == expected


class LabeledPoint(NamedTuple):
    x: int
    label: str


@dataclass(frozen=True)
class FrozenKey:
    x: int


@pytest.mark.parametrize(
    "factory", [lambda x: LabeledPoint(x, "a"), FrozenKey, lambda x: (((x,),),), Decimal]
)
def test_keys_round_trip_through_value_columns(factory):
    pipeline = tm.read().order_by(lambda k, v: v).distinct().take(9).reduce_by_key(tm.Sum())
    results = run_job(
        pipeline, [(factory(2), 1), (factory(1), 5), (factory(2), 3), (factory(2), 1)]
    )
    assert repr(results) == repr([(factory(1), 5), (factory(2), 4)])


def join_lists(left, right, how):
    joined = [(k, (a, b)) for k, a in left for other, b in right if get_rank(k) == get_rank(other)]
    matched = {get_rank(key) for key, _ in joined}
    if how in ("left", "outer"):
        joined += [(k, (a, None)) for k, a in left if get_rank(k) not in matched]
    if how in ("right", "outer"):
        joined += [(k, (None, b)) for k, b in right if get_rank(k) not in matched]
    return joined


JOIN_INPUTS = st.lists(
    st.tuples(
        st.sampled_from(["a", "b", None, 1, ("a", 1)]),
        st.sampled_from([None, 1, "x", (1, ("y", (2,))), [3], {"k": 1}]),
    ),
    max_size=10,
)


@pytest.mark.parametrize(
    ("how", "broadcast"),
    [
        *((how, False) for how in ("inner", "left", "right", "outer")),
        ("inner", True),
        ("left", True),
    ],
)
@make_seeded_settings(12)
@given(JOIN_INPUTS, JOIN_INPUTS, MEMORY)
def test_join_matches_nested_loop_reference(how, broadcast, left, right, memory):
    joined = tm.read().join(tm.read(), how=how, broadcast=broadcast)
    results = run_job(joined, left, right, memory=2**28 if broadcast else memory, reducers=2)
    assert Counter(map(repr, results)) == Counter(map(repr, join_lists(left, right, how)))


def test_joins_sorts_and_shared_steps_run_on_cluster(cluster, tmp_path):
    (tmp_path / "words").write_text("b a b\nc b a\n" * 100)
    (tmp_path / "names").write_text("a\tAnn\nb\tBob\n")
    counts = (
        tm.read(tmp_path / "words")
        .flat_map(lambda offset, line: [(word, 1) for word in line.split()])
        .reduce_by_key(tm.Sum())
    )
    names = tm.read(tmp_path / "names", tm.KeyValueText())
    results = (
        counts.join(names, how="left", broadcast=True)
        .join(counts.map(lambda word, count: (word, -count)))
        .order_by(lambda word, joined: joined[1])
        .collect(cluster, split_size=500, reducers=2)
    )
    assert results == [
        ("b", ((300, "Bob"), -300)),
        ("a", ((200, "Ann"), -200)),
        ("c", ((100, None), -100)),
    ]
    assert results.counters["map_input_records"] == 202


def test_oversized_broadcast_side_raises():
    joined = tm.read().join(tm.read(), broadcast=True)
    with pytest.raises(ContractError, match="Remove broadcast=True"):
        run_job(joined, [(1, 1)], [(number, "x" * 1000) for number in range(99)], memory="100KB")


def test_position_keys_are_visible_to_udfs_but_dropped():
    lines = tm.read().filter(lambda offset, line: offset > 0)
    assert run_job(lines, "header\nb\na\nb\n") == [(None, "b"), (None, "a"), (None, "b")]
    assert run_job(lines.distinct(), "header\nb\na\nb\n") == [(None, "a"), (None, "b")]
    assert run_job(tm.read().map_reduce(tm.Job(total_order=True)), "ab\nc\n") == [
        (0, "ab"),
        (3, "c"),
    ]


@dataclass
class MutablePoint:
    x: int


def test_distinct_accepts_dicts_lists_and_dataclasses():
    values = [{"a": 1, "b": [2]}, [1], (1,), MutablePoint(1), {1, 2}]
    duplicates = [{"b": [2], "a": 1}, [1], (1,), MutablePoint(1), {2, 1}]
    results = run_job(
        tm.read().distinct(), [(None, value) for value in values + duplicates], splits=10
    )
    assert sorted(repr(value) for _, value in results) == sorted(map(repr, values))


def test_collected_rows_convert_to_frame(cluster, tmp_path):
    (tmp_path / "in.csv").write_text("name,city\nAnn,Oslo\nBob,Rome\nAnn,Oslo\n")
    rows = tm.read(tmp_path / "in.csv", tm.Csv()).distinct()
    frame = rows.order_by(lambda position, row: row["name"]).collect(cluster).frame()
    assert frame.to_dict(as_series=False) == {"name": ["Ann", "Bob"], "city": ["Oslo", "Rome"]}


def test_pipeline_write_sets_output_path(cluster, tmp_path):
    (tmp_path / "in").write_text("b\na\n")
    lines = tm.read(tmp_path / "in", name="sorting").order_by(lambda offset, line: line)
    report = cluster.run(lines.write(tmp_path / "sorted.txt"))
    assert (report.name, (tmp_path / "sorted.txt").read_text()) == ("sorting", "a\nb\n")


def test_zero_reducers_write_first_shuffle_input():
    pipeline = (
        tm.read().flat_map(emit_pair_and_swapped).reduce_by_key(tm.Count()).order_by().take(1)
    )
    assert run_job(pipeline, [(1, 2)], reducers=0) == [(1, 2), (2, 1)]


def test_skipped_record_drops_all_fused_output(cluster, tmp_path):
    (tmp_path / "in").write_text("1 2\n3 x\n4\n")
    words = tm.read(tmp_path / "in").flat_map(lambda _, line: [(w, w) for w in line.split()])
    results = words.map(lambda key, word: (key, int(word))).collect(cluster, skip_bad_records=1)
    assert (results, results.counters["skipped_records"]) == ([("1", 1), ("2", 2), ("4", 4)], 1)


def test_many_adjacent_steps_are_fused():
    pipeline = tm.read()
    for _ in range(40):
        pipeline = pipeline.flat_map(lambda key, value: [(key, value + 1)])
    assert run_job(pipeline, [("k", 0)]) == [("k", 40)]


@pytest.mark.parametrize(
    ("pipeline", "shuffles"),
    [
        (tm.read().flat_map(emit_pair_and_swapped).filter(operator.ne).union(tm.read()), 0),
        (tm.read().reduce_by_key(tm.Sum()).order_by(), 1),
        (tm.read().group_by_key().distinct(), 1),
        (tm.read().order_by(operator.add).map(divmod).take(5), 1),
        (tm.read().join(tm.read().order_by().take(5)), 2),
    ],
)
def test_planner_minimizes_shuffle_count(pipeline, shuffles, capsys):
    pipeline.explain()
    assert capsys.readouterr().out.count("=> shuffle") == shuffles


def test_top_k_shuffles_only_k_records_per_task():
    results = run_job(tm.read().order_by().take(2), [(n, n) for n in range(1000)], splits=3)
    assert (results, results.counters["reduce_input_records"]) == ([(0, 0), (1, 1)], 6)


@pytest.mark.parametrize("returned", ["ab", (1, 2, 3), None, {"a": 1, "b": 2}])
@pytest.mark.parametrize("is_last", [True, False])
def test_map_returning_non_pair_error_names_record(returned, is_last):
    pipeline = tm.read().map(lambda key, value: returned)
    with pytest.raises(ContractError, match=r"(?s)not a \(key, value\) pair.*'the line'"):
        run_job(pipeline if is_last else pipeline.filter(operator.ne), "the line")


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda: tm.read().map(lambda line: line), r"a function of \(key, value\)"),
        (lambda: tm.read(tm.Csv()), "format="),
        (lambda: tm.read().reduce_by_key(sum), r"tm.Sum\(\)"),
        (lambda: tm.read().join("other.txt"), "a pipeline"),
        (lambda: tm.read().join(tm.read(), how="full"), '"outer"'),
        (lambda: tm.read().join(tm.read(), how="outer", broadcast=True), "cannot be"),
        (lambda: tm.read().take(-1), "0 or more"),
        (lambda: tm.read().write("out").take(1), "No step can follow"),
        (lambda: tm.read().union(tm.read().write("out")), "No step can follow"),
        (lambda: tm.read().collect(), "Give tm.read a path"),
    ],
)
def test_pipeline_rejects_invalid_arguments(factory, message):
    with pytest.raises(tm.UsageError, match=message):
        factory()


@pytest.mark.parametrize(
    ("pipeline", "advice"),
    [
        (tm.read().order_by(), "by="),
        (tm.read().filter(lambda _, line: line).distinct().order_by().take(1), "by="),
        (tm.read().join(tm.read()), r"key_by\("),
        (tm.read().map(lambda _, line: (line, 1)).join(tm.read(), broadcast=True), r"key_by\("),
    ],
)
def test_sort_or_join_without_keys_raises(pipeline, advice):
    with pytest.raises((UsageError, tm.JobFailed), match=f"needs keys.*{advice}"):
        run_job(pipeline, *["b\na\n"] * pipeline.unbound_input_count)
