"""The steps before a total order, and those of a loop's static input, run once for each record."""

import pytest

import tidemill as tm
from support.call_log import CallLog
from tidemill.testing import run_job

NUMBERS = [n * 37 % 150 for n in range(150)]


@pytest.fixture
def calls(tmp_path):
    return CallLog(tmp_path)


@pytest.fixture
def numbers_path(tmp_path):
    (path := tmp_path / "numbers.txt").write_text("".join(f"{n}\n" for n in NUMBERS))
    return path


def test_order_by_runs_earlier_steps_once(cluster, calls, numbers_path):
    numbers = tm.read(numbers_path).map(calls.make_mapper(lambda _, line: (int(line), 1)))
    summed = numbers.reduce_by_key(tm.Sum()).map(calls.make_mapper())
    for pipeline, expected_count in ((numbers, 150), (summed, 450)):
        results = pipeline.order_by(descending=True).collect(cluster, reducers=3, split_size=200)
        assert results == [(n, 1) for n in range(149, -1, -1)]
        assert calls.call_count == expected_count


@pytest.mark.parametrize("output_name", ["parts", "one.txt"])
def test_total_order_of_a_job_runs_its_mapper_once(
    cluster, calls, numbers_path, tmp_path, output_name
):
    parse = calls.make_mapper(lambda _, line: (int(line) % 30, 1))
    job = tm.Job(mapper=lambda *pair: [parse(*pair)], reducer=tm.Count(), total_order=True)
    output = tmp_path / output_name
    cluster.run(job, numbers_path, output, reducers=3 if output_name == "parts" else None)

    parts = sorted(output.glob("part-*")) if output.is_dir() else [output]
    assert all(part.stat().st_size for part in parts)
    assert "".join(part.read_text() for part in parts) == "".join(f"{n}\t5\n" for n in range(30))
    assert calls.call_count == 150


def parse_number(offset, line):
    return int(line), None


def test_steps_without_side_effects_are_not_materialized(cluster, numbers_path, tmp_path):
    job = tm.read(numbers_path).map(parse_number).order_by()
    report = cluster.run(job, None, tmp_path / "output", reducers=2)
    assert [stage.name for stage in report.stages] == ["sample", "map", "reduce"]
    parts = sorted((tmp_path / "output").glob("part-*"))
    assert [int(line.split()[0]) for part in parts for line in part.open()] == list(range(150))


def add_steps(key, values, context):
    values = list(values)
    context.count("unfinished", sum(map(abs, values)) < 30)
    yield key, values[0] * 2 + values[-1]


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("while_counter", [None, "unfinished"])
def test_repeat_maps_its_static_input_once(cluster, calls, numbers_path, is_first, while_counter):
    def make_round(parse):
        static_input = tm.Input(numbers_path, mapper=lambda *pair: [parse(*pair)])
        inputs = [static_input, tm.Input()] if is_first else [tm.Input(), static_input]
        return tm.Job(input=inputs, reducer=add_steps)

    def parse(offset, line):
        return int(line), int(line) % 5 + 1

    state = tm.from_pairs(dict.fromkeys(range(150), 1))
    loop = make_round(calls.make_mapper(parse)).repeat(4, while_counter=while_counter)
    results = state.map_reduce(loop).collect(cluster, reducers=2)

    expected = dict.fromkeys(range(150), 1)
    for _ in range(4):
        groups = {n: [value, n % 5 + 1][:: -1 if is_first else 1] for n, value in expected.items()}
        expected = {n: first * 2 + last for n, (first, last) in groups.items()}
        if while_counter and all(sum(group) >= 30 for group in groups.values()):
            break
    assert dict(results) == expected
    assert calls.call_count == 150
    assert dict(run_job(loop, [(n, 1) for n in range(150)], splits=2)) == expected
