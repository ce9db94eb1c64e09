"""The operations on values, on several pipelines and on partitions match plain Python."""

import operator
import pickle
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidemill as tm
from support.random_records import make_seeded_settings
from support.reference_mapreduce import group_pairs
from tidemill.testing import run_job
from tidemill_core.errors import ContractError
from tidemill_core.jobs.physical_plan import OneToOneShuffle
from tidemill_proto.job_pb2 import Settings

VALUES = st.one_of(st.integers(0, 3), st.none(), st.just([1]), st.just(("a", 2.5)))
PAIRS = st.lists(st.tuples(st.integers(0, 3), VALUES), max_size=30)
MEMORY = st.sampled_from([2000, 2**28])
MANY_PAIRS = [(number % 50, number) for number in range(6000)]


class Totals(NamedTuple):
    amount: float
    count: int


def yield_small_multiples(value):
    for factor in (1, 2):
        if value * factor < 100:
            yield value * factor


def add_field(value):
    row = {"n": value}
    row["double"] = 2 * value
    return row


def reduce_groups(function):
    return [(key, function(values)) for key, values in group_pairs(MANY_PAIRS)]


def append_value(values, value):
    values.append(value)
    return values


VECTORIZED_CASES = {
    "map_values": (lambda p: p.map_values(add_field), [(k, add_field(v)) for k, v in MANY_PAIRS]),
    "key_by": (lambda p: p.key_by(str), [(str(v), v) for _, v in MANY_PAIRS]),
    "keys": (lambda p: p.keys(), [(None, k) for k, _ in MANY_PAIRS]),
    "values": (lambda p: p.values(), [(None, v) for _, v in MANY_PAIRS]),
    "flat_map_values generator": (
        lambda p: p.flat_map_values(yield_small_multiples).key_by(lambda v: -v),
        [(-x, x) for _, v in MANY_PAIRS for x in yield_small_multiples(v)],
    ),
    "flat_map_values list": (
        lambda p: p.flat_map_values(lambda v: [v, -v]).map(lambda k, v: (k + 1, v)),
        [(k + 1, x) for k, v in MANY_PAIRS for x in (v, -v)],
    ),
    "flat_map_values None": (
        lambda p: p.flat_map_values(lambda v: None if v % 4 else (str(v) if v % 8 else [v, 1])),
        [(k, x) for k, v in MANY_PAIRS if not v % 4 for x in (str(v) if v % 8 else [v, 1])],
    ),
    "aggregate_by_key": (
        lambda p: p.aggregate_by_key(
            (0, 0), lambda a, v: (a[0] + v, a[1] + 1), lambda a, b: (a[0] + b[0], a[1] + b[1])
        ),
        reduce_groups(lambda values: (sum(values), len(values))),
    ),
    "cogroup": (
        lambda p: (
            (keyed := p.key_by(lambda v: v // 2))
            .cogroup(keyed.filter(lambda _, v: v < 10))
            .map_values(lambda lists: sum(lists[0]) - len(lists[1]))
        ),
        [(k, 4 * k + 1 - 2 * (k < 5)) for k in range(3000)],
    ),
    "semi join": (
        lambda p: (
            p.join(tm.from_pairs(dict.fromkeys(range(40))), how="semi", broadcast=True)
            .sample(1)
            .map_values(abs)
        ),
        [(k, v) for k, v in MANY_PAIRS if k < 40],
    ),
}


@pytest.mark.parametrize("name", VECTORIZED_CASES)
def test_operation_is_vectorized_and_matches_interpreter(name, cluster, tmp_path):
    build_pipeline, expected = VECTORIZED_CASES[name]
    pipeline = build_pipeline(tm.from_pairs(MANY_PAIRS, partitions=1))

    assert run_job(pipeline, vectorize=False) == expected
    assert pipeline.collect(cluster) == expected
    reports = cluster.job().status().vectorization
    large_reports = [report for report in reports if report.input_records >= 3000]
    assert large_reports
    for report in large_reports:
        assert report.vectorized_records >= report.input_records / 2, report


def test_flat_map_values_drops_none_and_rejects_non_iterable():
    pipeline = tm.read().flat_map_values(lambda value: value)

    assert run_job(pipeline, [(1, None), (2, "ab")]) == [(2, "a"), (2, "b")]
    with pytest.raises(ContractError, match="use map_values"):
        run_job(pipeline, [(1, 5)])


def test_position_keys_stay_positions_through_value_operations():
    lines = tm.read().map_values(str.upper).sample(1).flat_map_values(str.split)

    assert run_job(lines, "a b\nc\n") == [(None, "A"), (None, "B"), (None, "C")]
    with pytest.raises(tm.UsageError, match="cogroup needs keys"):
        run_job(lines.cogroup(lines), "a\n")


@make_seeded_settings(15)
@given(inputs=st.lists(PAIRS, min_size=2, max_size=3), memory=MEMORY)
def test_cogroup_matches_reference(inputs, memory):
    keys = sorted({key for pairs in inputs for key, _ in pairs})
    expected = [(key, tuple([v for k, v in p if k == key] for p in inputs)) for key in keys]

    pipeline = tm.read().cogroup(*(tm.read() for _ in inputs[1:]))

    assert run_job(pipeline, *inputs, memory=memory) == expected


@pytest.mark.parametrize("broadcast", [False, True])
@pytest.mark.parametrize("how", ["semi", "anti"])
@make_seeded_settings(12)
@given(left=PAIRS, right=PAIRS.map(lambda pairs: [p for p in pairs if p[0] % 2]), memory=MEMORY)
def test_filtering_join_matches_reference(how, broadcast, left, right, memory):
    expected = [pair for pair in left if (pair[0] in dict(right)) == (how == "semi")]
    pipeline = tm.read().join(tm.read(), how=how, broadcast=broadcast)

    results = run_job(pipeline, left, right, memory=2**28 if broadcast else memory)

    assert results == (expected if broadcast else sorted(expected, key=lambda pair: pair[0]))


def test_aggregate_by_key_copies_mutable_zero():
    pipeline = tm.read().aggregate_by_key([], append_value, operator.iadd)

    assert run_job(pipeline, MANY_PAIRS, splits=3) == reduce_groups(list)


def test_sample_depends_on_seed_but_not_on_batches_or_use():
    numbers = tm.from_items(range(20_000))
    sampled = numbers.sample(0.1, seed=1)

    expected = run_job(sampled)

    assert 1800 < len(expected) < 2200
    assert run_job(tm.from_items(range(20_000)).sample(0.1, seed=1), memory="1MB") == expected
    assert run_job(sampled.union(sampled)) == expected * 2
    assert run_job(numbers.sample(0.1, seed=2)) != expected
    assert run_job(numbers.sample(0)) == []


def test_sample_is_the_same_on_a_retry(cluster, tmp_path):
    def fail_once(key, value):
        if not (marker := tmp_path / "failed").exists():
            marker.touch()
            raise RuntimeError("first attempt")
        return key, value

    sampled = tm.from_items(range(1000)).repartition(2).sample(0.5)

    assert sampled.map(fail_once).collect(cluster) == sampled.collect(cluster)
    assert sum(stage.retries for stage in cluster.jobs(2)[1].stages) >= 1


def test_repartition_deals_pairs_evenly(cluster, tmp_path):
    pipeline = tm.from_pairs([("same", n) for n in range(90)], partitions=3).repartition(5)

    cluster.run(pipeline.write(tmp_path / "out"))

    parts = [path.read_text().splitlines() for path in tmp_path.glob("out/part-*")]
    assert list(map(len, parts)) == [18] * 5
    assert Counter(line for part in parts for line in part) == {f"same\t{n}": 1 for n in range(90)}


def test_union_of_many_keeps_order():
    first, *others = (tm.from_items([number]) for number in range(30))

    assert run_job(first.union(*others), splits=1) == [(None, n) for n in range(30)]
    assert run_job(first.union(), splits=1) == [(None, 0)]


def test_each_shuffle_has_its_own_reducer_count():
    source = tm.read("in", tm.KeyValueText())
    pipeline = (
        source.reduce_by_key(tm.Sum(), reducers=2)
        .distinct(reducers=3)
        .join(source, reducers=4)
        .cogroup(source, reducers=5)
        .aggregate_by_key(0, max, max, reducers=6)
        .group_by_key()
        .order_by(max, reducers=8)
    )

    shuffles = pipeline.compile(Settings(output="out", reducers=7)).list_shuffles()

    counts = [each.partitions for each in shuffles if not isinstance(each, OneToOneShuffle)]
    assert counts == [2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(
    ("reducer", "values", "expected"),
    [
        (tm.Sum(), [(1, 0.5), (2**70, 1), (3, 1)], (2**70 + 4, 2.5)),
        (tm.Sum(), [((1, 2), 1), ((3, 4), 1)], ((4, 6), 2)),
        (tm.Sum(), [Totals(1.5, 1), Totals(2.0, 1)], Totals(3.5, 2)),
        (tm.Mean(), [(1, 10), (2, 20), (6, 60)], (3.0, 30.0)),
        (tm.Mean(), [Totals(1.0, 1), Totals(2.0, 2)], Totals(1.5, 1.5)),
        (tm.Max(), [(1, 9), (2, 0)], (2, 0)),
        ((tm.Max(), tm.Max()), [(1, 9), Totals(2, 0)], (2, 9)),
        (
            (tm.Sum(), tm.Count(), tm.Mean(), tm.Min(key=len)),
            [(1, None, 1, "bb"), (2, [], 2, "c"), (3, "x", 6, "aaa")],
            (6, 3, 3.0, "c"),
        ),
    ],
)
@pytest.mark.parametrize("memory", [2000, 2**28])
def test_built_in_reducers_on_tuples(reducer, values, expected, memory):
    pipeline = tm.read().reduce_by_key(reducer)

    [(_, result)] = run_job(pipeline, [("k", value) for value in values], memory=memory)

    assert repr(result) == repr(expected)


def test_sum_adds_arrays_in_tuples_and_tuples_of_different_lengths_by_key():
    total = tm.read().reduce_by_key(tm.Sum())
    array = np.array([100, 1], np.int8)

    [(_, (vector, count))] = run_job(total, [(0, (array, 1))] * 3)

    assert (vector.tolist(), count) == ([300, 3], 3)
    assert run_job(total, [(0, (1, 2)), (1, (3,)), (0, (1, 2))]) == [(0, (2, 4)), (1, (3,))]


@pytest.mark.parametrize("reducer", [tm.Sum(), tm.Mean(), (tm.Sum(), tm.Sum())])
@pytest.mark.parametrize("other", [(1, 2, 3), 1, None])
def test_tuple_of_another_shape_raises(reducer, other):
    with pytest.raises(ContractError, match="tuples"):
        run_job(tm.read().reduce_by_key(reducer), [(0, (1, 2)), (0, other)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.map_values(lambda key, value: 0), r"a function of \(value\)"),
        (lambda p: p.sample(1.5), "from 0 to 1"),
        (lambda p: p.repartition(0), "1 or more"),
        (lambda p: p.group_by_key(reducers=0), "reducers="),
        (lambda p: p.join(p, broadcast=True, reducers=2), "has no reducers"),
        (lambda p: p.union([p]), "a pipeline"),
        (lambda p: p.reduce_by_key((tm.Sum(), tm.Top(2))), "A tuple of reducers"),
        (lambda p: p.aggregate_by_key(list, max, max), "a value, such as"),
    ],
)
def test_invalid_argument_raises(call, message):
    with pytest.raises(tm.UsageError, match=message):
        call(tm.read())


def test_loop_of_200_rounds_with_shuffles_runs(cluster):
    pipeline = tm.from_pairs({"a": 0, "b": 1}, partitions=1)
    for _ in range(200):
        pipeline = pipeline.map_values(lambda n: n + 1).reduce_by_key(tm.Sum())

    assert pipeline.collect(cluster) == [("a", 200), ("b", 201)]


def test_loop_of_hundreds_of_operators_in_one_stage_runs(cluster):
    pipeline = tm.from_items([0], partitions=1)
    for _ in range(400):
        pipeline = pipeline.map_values(lambda n: n + 1).sample(1)

    assert pipeline.first(cluster) == (None, 400)


def test_reads_take_the_inputs_in_their_order_of_creation():
    def create_job():
        first, second = tm.read(), tm.read()
        return second.join(first)

    for job in (create_job(), pickle.loads(pickle.dumps(create_job()))):
        assert run_job(job, [("k", "first")], [("k", "second")]) == [("k", ("second", "first"))]
    assert pickle.dumps(create_job()) == pickle.dumps(create_job())
