"""The output is that of a sequential run, whatever the splits, reducers and memory."""

import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

import tidemill as tm
from support import random_records
from support.pickled_output import read_parts
from support.reference_mapreduce import get_rank, group_pairs
from tidemill.testing.local_runner import LocalJobRunner, make_even_splitter
from tidemill.testing.memory_input import substitute_memory_inputs
from tidemill_proto.job_pb2 import Payload, Settings

# Without daemons, memory budgets can be so small that a few records cause spills, multi-pass merges
# and spilled groups.
execution_configs = st.fixed_dictionaries(
    {
        "splitter": st.sampled_from([1, 2, 5]).map(make_even_splitter),
        "default_partition_count": st.integers(1, 4),
        "memory_bytes": st.sampled_from([1, 2000, 20_000, 2**29]),
    }
)


@st.composite
def draw_emitted_pairs(draw, keys=random_records.key_lists, values=random_records.value_lists):
    """Draw the pairs that the mapper emits for each input line."""
    pair = st.tuples(st.sampled_from(draw(keys)), st.sampled_from(draw(values)))
    return draw(st.lists(st.lists(pair, max_size=6), min_size=1, max_size=10))


def write_line_numbers(directory, lines):
    (directory / "in").write_text("".join(f"{number}\n" for number in range(len(lines))))
    return directory / "in"


def run_locally(lines, config, **options):
    with tempfile.TemporaryDirectory() as name:
        job = tm.Job(mapper=lambda _, line: lines[int(line)], output=tm.Pickle(), **options)
        input_path = str(write_line_numbers(Path(name), lines))
        plan = job.compile(Settings(inputs=[input_path], output="out"))
        local = LocalJobRunner(
            plan,
            substitute_memory_inputs(plan, lambda _: None),
            Payload(),
            Path(name),
            **config,
        )
        local.run_job()
        return read_parts(local.output), local.counters


def flatten_lists(lists):
    return [item for items in lists for item in items]


def list_values(key, values):
    assert repr(list(values)) == repr([values[index] for index in range(len(values))])
    yield key, list(values)


def assert_parts_equal(parts, expected):
    """Compare by repr, so that types must match too."""
    for part in parts:
        assert [get_rank(key) for key, _ in part] == sorted(get_rank(key) for key, _ in part)
    assert repr(sorted(flatten_lists(parts), key=lambda pair: get_rank(pair[0]))) == repr(expected)


@random_records.make_seeded_settings(100)
@given(draw_emitted_pairs(), execution_configs)
def test_reducer_receives_each_key_once_with_values_in_input_order(lines, config):
    parts, counters = run_locally(lines, config, reducer=list_values)
    expected = group_pairs(flatten_lists(lines))
    assert_parts_equal(parts, expected)
    assert counters["map_input_records"] == len(lines)
    assert (
        counters["map_output_records"]
        == counters["reduce_input_records"]
        == len(flatten_lists(lines))
    )
    assert counters["reduce_input_groups"] == counters["output_records"] == len(expected)


@random_records.make_seeded_settings(40)
@given(draw_emitted_pairs(), execution_configs)
def test_combiner_receives_every_value(lines, config):
    def wrap(key, values):
        for value in values:
            yield key, value if type(value) is dict and "seen" in value else {"seen": value}

    parts, _ = run_locally(lines, config, combiner=wrap, reducer=list_values)
    assert_parts_equal(
        parts, group_pairs((key, {"seen": value}) for key, value in flatten_lists(lines))
    )


@random_records.make_seeded_settings(30)
@given(
    draw_emitted_pairs(values=st.sampled_from([[1], [None], [1] * 9 + [True]])), execution_configs
)
def test_mostly_constant_values_reach_combiner_in_order(lines, config):
    def collect_values(key, values):
        yield key, flatten_lists(value if type(value) is list else [value] for value in values)

    parts, _ = run_locally(lines, config, combiner=collect_values, reducer=collect_values)
    assert_parts_equal(parts, group_pairs(flatten_lists(lines)))


def test_sum_of_duplicates_keeps_first_of_equal_keys():
    keys = [1.0, 1, "a", None, ("a", True), ("a", 1), "", 2**70, random_records.Size.SMALL]
    lines = [[(key, 1) for key in keys] * 3000] * 12
    config = {
        "splitter": make_even_splitter(1),
        "default_partition_count": 2,
        "memory_bytes": 2**27,
    }
    parts, _ = run_locally(lines, config, reducer=tm.Sum())
    assert_parts_equal(
        parts, [(key, sum(values)) for key, values in group_pairs(flatten_lists(lines))]
    )


def test_combiner_output_can_exceed_memory():
    def emit_unchanged(key, values):
        return [(key, value) for value in values]

    lines = [[(key, 1) for key in "abc"] * 10_000] * 10 + [[("a", 2), ("b", 3)]]
    config = {
        "splitter": make_even_splitter(1),
        "default_partition_count": 2,
        "memory_bytes": 2**23,
    }
    for input_lines in (lines[:-1], lines):
        parts, _ = run_locally(
            input_lines, config, combiner=emit_unchanged, reducer=lambda k, v: [(k, list(v))]
        )
        assert_parts_equal(parts, group_pairs(flatten_lists(input_lines)))


@random_records.make_seeded_settings(40)
@given(
    draw_emitted_pairs(values=random_records.draw_uniform_lists([st.integers(), st.booleans()], 5)),
    execution_configs,
)
def test_built_in_sum_matches_python_sum(lines, config):
    parts, _ = run_locally(lines, config, reducer=tm.Sum())
    assert_parts_equal(
        parts, [(key, sum(values)) for key, values in group_pairs(flatten_lists(lines))]
    )


@random_records.make_seeded_settings(40)
@given(draw_emitted_pairs(), execution_configs, st.booleans())
def test_total_order_sorts_across_parts(lines, config, descending):
    parts, _ = run_locally(lines, config, total_order=True, descending=descending)
    groups = group_pairs(flatten_lists(lines))[:: -1 if descending else 1]
    assert repr(flatten_lists(parts)) == repr(
        [(key, value) for key, values in groups for value in values]
    )


@random_records.make_seeded_settings(40)
@given(
    draw_emitted_pairs(
        values=random_records.key_lists
        | random_records.draw_uniform_lists(
            [st.floats(), st.integers(-5, 5), st.integers(-(2**63), 2**63 - 1)], 6
        )
    ),
    execution_configs,
    st.booleans(),
)
def test_sort_values_orders_values_ascending(lines, config, with_combiner):
    combiner = (lambda key, values: [(key, value) for value in values]) if with_combiner else None
    parts, _ = run_locally(lines, config, combiner=combiner, reducer=list_values, sort_values=True)
    expected = [
        (key, sorted(values, key=get_rank)) for key, values in group_pairs(flatten_lists(lines))
    ]
    assert_parts_equal(parts, expected)


@random_records.make_seeded_settings(40)
@given(
    draw_emitted_pairs(
        keys=random_records.draw_uniform_lists(
            [st.tuples(st.text("ab", max_size=2), random_records.keys)], 9
        )
    ),
    execution_configs,
)
def test_group_by_orders_values_by_full_key(lines, config):
    parts, _ = run_locally(lines, config, reducer=list_values, group_by=lambda key: key[0])
    by_whole_key = [
        (key[0], value) for key, values in group_pairs(flatten_lists(lines)) for value in values
    ]
    assert_parts_equal(parts, group_pairs(by_whole_key))


@random_records.make_seeded_settings(30)
@given(draw_emitted_pairs(keys=random_records.value_lists), execution_configs)
def test_map_only_job_preserves_record_order(lines, config):
    parts, _ = run_locally(lines, config)
    assert repr(flatten_lists(parts)) == repr(flatten_lists(lines))


@random_records.make_seeded_settings(25)
@given(lines=draw_emitted_pairs(), split_size=st.integers(1, 30), reducers=st.integers(1, 4))
def test_cluster_output_matches_reference(cluster, lines, split_size, reducers):
    job = tm.Job(
        mapper=lambda _, line: lines[int(line)],
        reducer=lambda key, values: [(key, values)],
        reducers=reducers,
        output=tm.Pickle(),
    )
    with tempfile.TemporaryDirectory() as name:
        input_path = write_line_numbers(Path(name), lines)
        cluster.run(job, input_path, Path(name, "out"), split_size=split_size)
        assert_parts_equal(read_parts(Path(name, "out")), group_pairs(flatten_lists(lines)))
