"""Values with no native column: flat containers, Decimals, and hash aggregation of them."""

import copy
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum
from functools import reduce

import numpy as np
import pytest

import tidemill as tm
from tidemill.testing import run_job
from tidemill_core.columnar import encoder, union_columns
from tidemill_core.columnar.batches import ObjectBatch
from tidemill_core.columnar.record_buffer import ObjectColumn
from tidemill_core.operators import hash_aggregator, udf_exec
from tidemill_core.operators.udf import UdfOperator
from tidemill_core.runtime.collector import OutputCollector
from tidemill_core.runtime.optimizations import DISABLE_VARIABLE, Optimization
from tidemill_core.runtime.task_context import TaskContext
from tidemill_worker.task.sinks import NullSink


@dataclass
class Visit:
    users: set
    amount: Decimal


class Level(IntEnum):
    LOW = 1


FLAT_VALUES = [
    ([1, None, True, "\ud800", (2**70, -0.0)], "list"),
    ({1}, "set"),
    (set(), "set"),
    (frozenset([("a", 1)]), "frozenset"),
    ({2: "b", 1: None}, "dict"),
    (Counter(b=0, a=-1), "counter"),
    (Decimal("1.50"), "decimal"),
    (Decimal("-0E+3"), "decimal"),
    (Decimal("sNaN12"), "decimal"),
    (np.arange(6, dtype=np.int8).reshape(2, 3), "ndarray"),
    (np.array(1.5, np.float32), "ndarray"),
    (np.empty((0, 2), bool), "ndarray"),
]
OTHER_VALUES = [
    [[1]],
    [(1, [2])],
    [bytearray(b"a"), np.float64(1)],
    {Level.LOW},
    {1: [2]},
    Counter({Decimal(1): 2}),
    defaultdict(int, a=1),
    set(range(100)),
    np.arange(3, dtype=">i4"),
    np.array(["a"]),
    np.ma.array([1, 2], mask=[0, 1]),
    (1, {2}),
    Visit({"a"}, Decimal("0.10")),
    *((1, {f"word {index}": index}) for index in range(8)),
    None,
]


@pytest.mark.parametrize(("value", "tag"), FLAT_VALUES, ids=[tag for _, tag in FLAT_VALUES])
def test_flat_value_round_trips_without_pickle(value, tag):
    frame = encoder.encode_objects([value, None, value], "v")
    assert frame.columns == ["v", f"v.{tag}"]
    assert repr(union_columns.decode_objects(frame, "v")) == repr([value, None, value])


@pytest.mark.parametrize("seed", range(10))
def test_mixed_values_keep_types_through_shuffle(seed):
    generator = random.Random(seed)
    candidates = generator.sample([value for value, _ in FLAT_VALUES] + OTHER_VALUES, 3 * seed + 1)
    values = generator.choices(candidates, k=200)
    job = tm.Job(
        mapper=lambda key, index: [(key, values[index])],
        reducer=lambda key, group: [(key, repr(list(group)))],
    )
    assert run_job(job, [(0, index) for index in range(200)]) == [(0, repr(values))]


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("initial", "mutate"),
    [
        (set(), lambda members, n: members.add(n)),
        (Counter(), lambda counts, n: counts.update([n])),
        ({0: []}, lambda lists, n: lists[0].append(n)),
        ([(0, [])], lambda pairs, n: pairs[0][1].append(n)),
        (np.zeros(1), lambda array, n: array.fill(n)),
    ],
)
def test_container_is_snapshotted_when_emitted(initial, mutate, is_nested):
    def emit_states(key, value):
        container = copy.deepcopy(initial)
        for number in range(5):
            mutate(container, number)
            yield number, (1, container) if is_nested else container

    expected = [repr(pair) for pair in emit_states(0, 0)]
    job = tm.Job(mapper=emit_states, reducer=lambda key, values: [(key, values[0])])
    assert list(map(repr, run_job(job, [(0, 0)]))) == expected


# Python's equality differs from key equality on these.
KEYS = [1, 1.0, True, Decimal(1), Level.LOW, float("nan"), float("nan"), (1, "a"), (1.0, "a"), None]


def extend_list(left, right):
    left += right
    return left


def add_fields(left, right):
    return left[0] + right[0], left[1] | right[1]


AGGREGATIONS = [
    (lambda n: [n], extend_list),
    (lambda n: [n] if n % 3000 else [[n]], extend_list),
    (lambda n: Counter({n % 7: 1}), lambda left, right: left + right),
    (lambda n: (Decimal(n) / 100, {n % 5}), add_fields),
    # Division has no column kernel, so these Decimals are objects.
    (lambda n: Decimal(n) / 8 if n < 5000 or n > 9000 else n, lambda left, right: left + right),
    (lambda n: np.array([n, 1]), np.add),
]


@pytest.fixture
def combined_windows(monkeypatch):
    """The pair count of each window that hash aggregation has combined."""
    pair_counts = []
    combine_groups = hash_aggregator.HashAggregator._combine_groups

    def record_window(aggregator, keys, starts, values):
        pair_counts.append(len(values))
        combine_groups(aggregator, keys, starts, values)

    monkeypatch.setattr(hash_aggregator.HashAggregator, "_combine_groups", record_window)
    monkeypatch.setattr(hash_aggregator, "WINDOW_PAIRS", 2500)
    return pair_counts


@pytest.mark.parametrize("vectorize", [False, True])
@pytest.mark.parametrize(("make_value", "merge"), AGGREGATIONS)
def test_hash_aggregation_preserves_results_and_counters(
    make_value, merge, vectorize, combined_windows, monkeypatch
):
    def emit_value(key, number):
        yield key, make_value(number)

    def merge_values(key, values):
        yield key, reduce(merge, values)

    job = tm.Job(mapper=emit_value, combiner=merge_values, reducer=merge_values)
    pairs = [(KEYS[number % len(KEYS)], number) for number in range(12_000)]
    actual = run_job(job, pairs, splits=1, vectorize=vectorize)
    assert combined_windows
    combined_windows.clear()
    monkeypatch.setenv(DISABLE_VARIABLE, "hash_aggregation")
    expected = run_job(job, pairs, splits=1, vectorize=vectorize)
    assert not combined_windows
    assert repr(list(actual)) == repr(list(expected))
    for name in ("map_output_records", "combine_input_records", "combine_output_records"):
        assert actual.counters[name] == expected.counters[name]


def test_reduce_by_key_uses_hash_aggregation(combined_windows):
    job = tm.read().map(lambda key, number: (key, [number])).reduce_by_key(extend_list)
    assert run_job(job, [(0, n) for n in range(6000)], splits=1) == [(0, list(range(6000)))]
    assert combined_windows == [2500, 2500]


def aggregate_batches(keys, batch_size, value_bytes=100):
    """Return the size of each batch that a HashAggregator emits."""
    task, sink, sizes = TaskContext(), NullSink(), []
    sink.put = lambda batch: sizes.append(len(batch))
    combiner = UdfOperator(lambda key, values: [(key, values[0])], "reduce").open_combiner(task)
    aggregator = hash_aggregator.HashAggregator(task, combiner.get_object_combiner(), sink)
    for start in range(0, len(keys), batch_size):
        chunk = keys[start : start + batch_size]
        values = ObjectColumn([{1}] * len(chunk), batch_bytes=value_bytes * len(chunk))
        aggregator.put(ObjectBatch(chunk, values))
    aggregator.close()
    return sizes


@pytest.mark.parametrize("batch_size", [700, 4000])
def test_windows_are_independent_of_batch_size(batch_size, combined_windows):
    # A full window has 1,250 values for each of 2 keys, which are combined in 10 chunks.
    assert aggregate_batches([0, 1] * 3000, batch_size) == [20, 20, 1000]


def test_window_of_large_values_ends_at_memory_limit(combined_windows):
    aggregate_batches([0] * 4400, 200, value_bytes=8000)
    assert combined_windows == [2200, 2200]


def test_hash_aggregation_stops_after_distinct_keys(combined_windows):
    assert aggregate_batches([*range(2500), *[0] * 5000], 2500) == [2500] * 3
    assert not combined_windows


def test_combiner_error_in_hash_aggregation_names_key(combined_windows):
    def reject_key(key, values):
        yield key, {1 // key}

    job = tm.Job(mapper=lambda key, n: [(key, {n})], combiner=reject_key, reducer=reject_key)
    with pytest.raises(ZeroDivisionError) as raised:
        run_job(job, [(n % 2, n) for n in range(3000)], splits=1)
    assert combined_windows == [2500]
    assert "key" in raised.value.__notes__[-1].lower()
    assert raised.value.__notes__[-1].rstrip().endswith("0")


@pytest.mark.parametrize("memory", ["1MB", "256MB"])
def test_group_by_key_passes_unshared_values(memory):
    def add_index(key, sets):
        for index, members in enumerate(sets):
            members.add(-index)
        return key, (type(sets), sum(map(len, sets)))

    job = tm.read().group_by_key().map(add_index)
    assert run_job(job, [("a", {1})] * 5000, memory=memory) == [("a", (list, 10_000))]


@pytest.mark.parametrize("disabled_names", ["", ",".join(Optimization)])
def test_switch_disables_inlining_even_for_one_record(disabled_names, monkeypatch):
    monkeypatch.setenv(DISABLE_VARIABLE, disabled_names)
    inlined = []
    compile_loop = udf_exec.compile_inlined_loop
    monkeypatch.setattr(
        udf_exec,
        "compile_inlined_loop",
        lambda *args: inlined.append(args[0]) or compile_loop(*args),
    )

    def tokenize(offset, line):
        for word in line.split():
            yield word, 1

    assert run_job(tm.Job(mapper=tokenize, reducer=tm.Sum()), "a b a") == [("a", 2), ("b", 1)]
    assert bool(inlined) == (not disabled_names)


def test_unknown_optimization_is_rejected(monkeypatch):
    monkeypatch.setenv(DISABLE_VARIABLE, "inliner")
    with pytest.raises(tm.UsageError, match="unknown optimization 'inliner'"):
        run_job(tm.Job(reducer=tm.Count()), "a")


@pytest.mark.parametrize("disabled_names", ["", "constant_values"])
def test_switch_disables_constant_values(disabled_names, monkeypatch):
    monkeypatch.setenv(DISABLE_VARIABLE, disabled_names)
    collector = OutputCollector(TaskContext(), NullSink())
    collector.write("a", 1)
    assert collector.take_batch().get_constant_value() == (None if disabled_names else (1,))
