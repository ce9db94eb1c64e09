"""The documented behaviour of per-record UDFs, on a real cluster."""

import threading
from collections import Counter
from decimal import Decimal

import numpy as np
import pytest

import tidemill as tm
from support.pickled_output import read_parts
from support.random_records import FrozenLabel
from tidemill.testing import run_job
from tidemill_core.errors import UsageError


@pytest.fixture
def run_on_cluster(cluster, tmp_path):
    """Return a function that runs a job on `files`, and returns its parts and its report."""

    def run_job(files, options=None, **job):
        (tmp_path / "in").mkdir()
        for name, text in (files if isinstance(files, dict) else {"a": files}).items():
            (tmp_path / "in" / name).write_text(text)
        job = tm.Job(output=tm.Pickle(), **job)
        report = cluster.run(job, tmp_path / "in", tmp_path / "out", **(options or {}))
        return read_parts(tmp_path / "out"), report

    return run_job


@pytest.fixture
def run_failing_job(run_on_cluster):
    def get_failure(*arguments, **job):
        with pytest.raises(tm.JobFailed) as raised:
            run_on_cluster(*arguments, **job)
        return raised.value.failure

    return get_failure


def tokenize(offset, line):
    return [(word, 1) for word in line.split()]


def list_values(key, values):
    yield key, list(values)


def test_mapper_emits_by_return_or_write(run_on_cluster):
    def mapper(offset, line, context):
        context.write("written", line)
        return iter([["returned", line]]) if line == "a" else None

    parts, _ = run_on_cluster("a\nb\n", mapper=mapper, reducer=list_values)
    assert parts == [[("returned", ["a"]), ("written", ["a", "b"])]]


def test_third_parameter_with_default_is_not_replaced(run_on_cluster):
    parts, _ = run_on_cluster(
        "a\n", mapper=lambda offset, line, suffix="!": [(None, line + suffix)]
    )
    assert parts == [[(None, "a!")]]


@pytest.mark.parametrize(
    "emitted", [["ab"], [{"a": 1, "b": 2}], [(1, 2, 3)], "ab", {("a", "b"): 1}, 7]
)
def test_mapper_emitting_non_pairs_fails_with_advice(run_failing_job, emitted):
    failure = run_failing_job("first\n", mapper=lambda offset, line: emitted)
    assert "yield None, x" in failure.message
    assert failure.record == "'first'"


def test_mapper_returning_single_pair_fails_with_advice(run_failing_job):
    assert "yield key, value" in run_failing_job("a\n", mapper=lambda _, line: (line, 1)).message


@pytest.mark.parametrize("reducer", [None, list_values])
def test_emitted_value_is_snapshotted(run_on_cluster, reducer):
    def mapper(offset, line, context):
        seen = []
        for word in line.split():
            seen.append(word)
            yield 0, seen
            context.write(0, ("nested", seen))
        seen.clear()

    [pairs], _ = run_on_cluster("a b\n", mapper=mapper, reducer=reducer)
    values = pairs[0][1] if reducer else [value for _, value in pairs]
    assert values == [["a"], ("nested", ["a"]), ["a", "b"], ("nested", ["a", "b"])]


@pytest.mark.parametrize("reducer", [None, list_values])
def test_constant_value_run_can_end_at_any_pair(run_on_cluster, reducer):
    expected = [1] * 40_000 + [True, 1, 1.0] + [None] * 40_000 + ["written"] + [None] * 5

    def mapper(offset, line, context):
        for value in expected:
            if value == "written":
                context.write(0, value)
            else:
                yield 0, value

    [pairs], _ = run_on_cluster("a\n", mapper=mapper, reducer=reducer)
    assert repr(pairs[0][1] if reducer else [value for _, value in pairs]) == repr(expected)


def test_invalid_key_error_names_type_and_record(run_failing_job):
    failure = run_failing_job(
        "a\nb c\n", mapper=lambda _, line: [(line.split()[1:] or 0, 1)], reducer=list_values
    )
    assert "key of type list" in failure.message
    assert (failure.position, failure.record) == ("2", "'b c'")


def test_unpicklable_value_error_names_type(run_failing_job):
    failure = run_failing_job(
        "a\n", mapper=lambda _, line: [(1, threading.Lock())], reducer=list_values
    )
    assert "type lock" in failure.message


def test_numpy_keys_reach_reducer_as_native_types(run_on_cluster):
    keys = [np.int32(1), 1, np.float64(1), (np.str_("a"),), ("a",)]
    parts, _ = run_on_cluster(
        "a\n", mapper=lambda *_: [(key, 0) for key in keys], reducer=list_values
    )
    assert repr(parts) == repr([[(1, [0, 0, 0]), (("a",), [0, 0])]])


def test_downstream_error_caught_around_write_still_fails_job(run_failing_job):
    def suppress_errors(offset, line, context):
        for number in range(50_000):
            try:
                context.write(number, number)
            except ZeroDivisionError:
                return

    failure = run_failing_job(
        "a\n", mapper=[suppress_errors, lambda key, value: [(key, 1 / value)]]
    )
    assert "ZeroDivisionError" in failure.message


def test_udf_class_runs_hooks_with_new_instance_per_task(run_on_cluster):
    class CountLines(tm.Mapper):
        def __init__(self):
            self.lines = []

        def setup(self, context):
            context.count("setups")

        def map(self, offset, line):
            self.lines.append(line)

        def cleanup(self):
            yield "lines", len(self.lines)

    class Total(tm.Reducer):
        def reduce(self, key, values, context):
            context.write(context.conf["label"], sum(values))

    options = {"split_size": 4, "conf": {"label": "all"}}
    parts, report = run_on_cluster(
        "a\n" * 20, options, mapper=CountLines(), reducer=Total, reducers=1
    )
    assert parts == [[("all", 20)]]
    assert report.counters["setups"] == 10


def test_chained_mappers_see_input_file(run_on_cluster):
    def tag(key, value, context):
        yield key, value + context.input_file[-1]

    parts, _ = run_on_cluster({"b": "2\n", "a": "1\n"}, mapper=[tag, tag])
    assert parts == [[(0, "1aa"), (0, "2bb")]]


def test_values_are_ordered_by_input_path(run_on_cluster):
    files = {"b": "3\n4\n", "a": "1\n2\n", "c": "5\n"}
    job = {"mapper": lambda _, line: [(0, line)], "reducer": list_values, "reducers": 1}
    assert run_on_cluster(files, {"split_size": 2}, **job)[0] == [[(0, list("12345"))]]


def test_built_in_counters_have_expected_values(run_on_cluster):
    _, report = run_on_cluster("a b a\nc\n", mapper=tokenize, reducer=tm.Sum())
    expected = {
        "bytes_read": 8,
        "map_input_records": 2,
        "map_output_records": 4,
        "combine_input_records": 4,
        "combine_output_records": 3,
        "reduce_input_groups": 3,
        "reduce_input_records": 3,
        "reduce_output_records": 3,
        "output_records": 3,
    }
    assert {name: report.counters[name] for name in expected} == expected


def test_too_many_counters_fail_job(run_failing_job):
    def mapper(offset, line, context):
        context.count(f"line {offset}")

    assert "1,000 counters" in run_failing_job("a\n" * 2000, mapper=mapper).message


def test_combiner_receives_single_values_and_can_drop_keys(run_on_cluster):
    def drop_rare(word, counts):
        if word != "rare":
            yield word, sum(counts)

    parts, _ = run_on_cluster(
        "rare a a\n", mapper=tokenize, combiner=drop_rare, reducer=list_values
    )
    assert parts == [[("a", [2])]]


def test_combiner_changing_key_fails_job(run_failing_job):
    def lower(word, counts):
        yield word.lower(), sum(counts)

    failure = run_failing_job("A a\n", mapper=tokenize, combiner=lower, reducer=list_values)
    assert "received the key 'A' and emitted 'a'" in failure.message


def test_zero_reducers_write_uncombined_map_output(run_on_cluster):
    parts, _ = run_on_cluster("b a b\n", {"reducers": 0}, mapper=tokenize, reducer=tm.Sum())
    assert parts == [[("b", 1), ("a", 1), ("b", 1)]]


def test_custom_partitioner_selects_part(run_on_cluster):
    job = {"mapper": tokenize, "reducer": tm.Sum(), "reducers": 3}
    parts, _ = run_on_cluster(
        "ccc a dddd\n", partitioner=lambda word, count: len(word) % count, **job
    )
    assert parts == [[("ccc", 1)], [("a", 1), ("dddd", 1)], []]


def test_partitioner_out_of_range_error_names_key(run_failing_job):
    job = {"mapper": tokenize, "reducer": tm.Sum(), "reducers": 2}
    failure = run_failing_job("abc\n", partitioner=lambda word, count: len(word), **job)
    assert "returned 3, but the job has 2 reducers" in failure.message
    assert failure.key == "'abc'"


def test_hash_is_equal_across_task_processes(run_on_cluster):
    job = {"mapper": lambda *_: [(hash("word"), 1)], "reducer": tm.Sum(), "reducers": 1}
    [[(_, count)]], _ = run_on_cluster("a\n" * 40, {"split_size": 2}, **job)
    assert count == 40


def test_total_order_balances_sorted_input(run_on_cluster):
    lines = [f"{number:09}" for number in range(400_000)]
    job = {"mapper": lambda _, line: [(line, None)], "total_order": True, "reducers": 4}
    parts, _ = run_on_cluster("\n".join(lines), **job)
    assert [key for part in parts for key, _ in part] == lines
    assert min(map(len, parts)) > len(lines) / 5


def test_duplicate_keys_preserve_value_order(run_on_cluster):
    def mapper(offset, line):
        return ((number % 1000, number) for number in range(700_000))

    def is_in_order(key, values):
        yield key, list(values) == list(range(key, 700_000, 1000))

    [pairs], _ = run_on_cluster("a\n", mapper=mapper, reducer=is_in_order)
    assert Counter(is_ordered for _, is_ordered in pairs) == {True: 1000}


def test_group_larger_than_memory_is_spilled_sequence(tmp_path):
    def mapper(offset, line):
        return ((0, f"{number:01000}") for number in range(20_000))

    def reducer(key, values):
        sums = [sum(map(int, values)) for _ in range(2)]
        yield type(values).__name__, (len(values), sums, int(values[-2]), len(values[5:9]))

    (tmp_path / "in").write_text("a\n")
    job = tm.Job(mapper=mapper, reducer=reducer, output=tm.Pickle())
    with tm.connect(slots=1, memory="64MB") as cluster:
        cluster.run(job, tmp_path / "in", tmp_path / "out")
    total = sum(range(20_000))
    assert read_parts(tmp_path / "out") == [
        [("SpilledValueList", (20_000, [total] * 2, 19_998, 4))]
    ]


def test_skipped_record_output_is_dropped(run_on_cluster, tmp_path):
    def mapper(offset, line, context):
        context.write("written", 1)
        yield "yielded", 1
        yield "sum", int(line)

    parts, report = run_on_cluster(
        "1\nx\n2\n", {"skip_bad_records": 1}, mapper=mapper, reducer=tm.Sum()
    )
    assert parts == [[("sum", 3), ("written", 2), ("yielded", 2)]]
    assert report.counters["skipped_records"] == 1
    [saved] = (tmp_path / "out").glob("_skipped-*")
    assert '"position": 2, "error": "ValueError' in saved.read_text()


def test_exceeding_skip_limit_fails_job(run_failing_job):
    failure = run_failing_job(
        "x\ny\n", {"skip_bad_records": 1}, mapper=lambda _, line: [(int(line), 1)]
    )
    assert "allows 1" in failure.message
    assert failure.record == "'y'"


def test_skipping_covers_named_outputs_and_saved_write(run_on_cluster, tmp_path):
    class Parse(tm.Mapper):
        def setup(self, context):
            self.write = context.write

        def map(self, offset, line, context):
            self.write(None, line)
            context.write_to("side", None, line)
            int(line)

    options = {"skip_bad_records": 1}
    parts, _ = run_on_cluster("1\nx\n3\n", options, mapper=Parse, outputs={"side": tm.Pickle()})
    assert parts == read_parts(tmp_path / "out" / "side") == [[(None, "1"), (None, "3")]]


def test_reducer_error_explains_skipping_scope(run_failing_job):
    job = {"mapper": tokenize, "reducer": lambda word, counts: [(int(word), 1)]}
    assert (
        "only readers and mappers" in run_failing_job("x\n", {"skip_bad_records": 1}, **job).message
    )


@pytest.mark.parametrize("memory", ["512MB", "100KB"])
def test_value_mutations_persist_in_memory_and_on_disk(memory):
    def reducer(key, rows):
        first, middle = next(iter(rows)), rows[500]
        for row in rows:
            row["n"] += 1
        for index in range(0, len(rows), 100):
            rows[index]["n"] += 1
        first["n"] += 1000
        middle["n"] += 10_000
        yield sum(row["n"] for row in rows), (rows == list(rows), isinstance(rows, list))

    results = run_job(tm.Job(reducer=reducer), [(0, {"n": 0})] * 1000, memory=memory)
    assert list(results) == [(12_010, (True, memory == "512MB"))]


@pytest.mark.parametrize("wrap", [float, Decimal, lambda text: ("a", FrozenLabel(float(text), 1))])
def test_hashing_partitioner_sends_all_nans_to_one_reducer(wrap):
    live_keys = []

    def partitioner(key, count):
        live_keys.append(key)  # So that no two NaNs have one address.
        return hash(key) % count

    job = tm.Job(
        mapper=lambda _, line: [(wrap(line), 1)], reducer=tm.Sum(), partitioner=partitioner
    )
    assert [count for _, count in run_job(job, "nan\n" * 20, splits=20, reducers=7)] == [20]


def test_mrjob_hook_name_is_rejected():
    class Ported(tm.Mapper):
        def map(self, key, value): ...
        def mapper_final(self): ...

    with pytest.raises(UsageError, match=r"mapper_final would never be called.*`cleanup`"):
        tm.Job(mapper=Ported)
