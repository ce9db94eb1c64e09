"""Merge stages and sliced joins on real daemons. The thresholds are the product's own."""

import fcntl

import pytest

import tidemill as tm
from support.daemons import read_output_lines, wait_until
from tidemill_core import counters

FILE_COUNT = 4
ROWS_PER_FILE = 60_000
FREQUENT_KEY = 500
SMALL_KEYS = range(300, 1200)


def get_large_key(row):
    return FREQUENT_KEY if row % 4 else row % 1009


def parse_pair(offset, line):
    key, value = line.split()
    return int(key), int(value)


def format_pair(key, value):
    return 0, f"{key} {value}"


def emit_each(key, values):
    for value in values:
        yield key, value


def write_pairs(directory, pairs, file_count):
    directory.mkdir()
    size = len(pairs) // file_count
    for index in range(file_count):
        lines = (f"{key} {value}\n" for key, value in pairs[index * size : (index + 1) * size])
        (directory / f"{index:04}").write_text("".join(lines))
    return directory


@pytest.fixture(scope="module")
def join_inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("join")
    large = [(get_large_key(row), row) for row in range(FILE_COUNT * ROWS_PER_FILE)]
    small = [(key, -key) for key in SMALL_KEYS]
    return write_pairs(directory / "large", large, FILE_COUNT), write_pairs(
        directory / "small", small, 1
    )


@pytest.mark.parametrize(
    ("how", "is_left_skewed"), [("outer", True), ("outer", False), ("semi", True)]
)
def test_sliced_join_equals_unsliced_join(client, join_inputs, tmp_path, how, is_left_skewed):
    left, right = join_inputs if is_left_skewed else reversed(join_inputs)
    joined = tm.read(left).map(parse_pair).join(tm.read(right).map(parse_pair), how=how, reducers=3)
    joined = joined.map(format_pair)
    # One key receives all pairs, in the order of the join's tasks.
    gathered = joined.map_reduce(tm.Job(reducer=emit_each, reducers=1))
    sliced = client.run(gathered, [], tmp_path / "sliced", split_size="1MB")
    # A job that sets its reducer count gets that many parts, so it is not sliced.
    unsliced = client.run(joined, [], tmp_path / "unsliced", split_size="1MB")

    assert unsliced.stages[1].tasks == 3
    assert sliced.stages[1].tasks > 5
    parts = sorted((tmp_path / "unsliced").glob("part-*"))
    expected = [line for part in parts for line in part.read_text().splitlines()]
    assert (tmp_path / "sliced/part-00000").read_text().splitlines() == expected
    last_stage_counters = {
        counters.REDUCE_INPUT_GROUPS: 1,
        counters.REDUCE_INPUT_RECORDS: len(expected),
        counters.REDUCE_OUTPUT_RECORDS: len(expected),
    }
    for name, amount in last_stage_counters.items():
        assert sliced.counters[name] - amount == unsliced.counters[name]


def test_sliced_join_survives_worker_loss_and_restart(
    daemons, client, workers, join_inputs, tmp_path
):
    large, small = join_inputs
    lock_path, arrived_path = tmp_path / "lock", tmp_path / "arrived"
    last_row = FILE_COUNT * ROWS_PER_FILE - 1

    def block_at_last_row(key, value):
        if value[0] == last_row:
            arrived_path.touch()
            with lock_path.open() as shared_lock:
                fcntl.flock(shared_lock, fcntl.LOCK_SH)
        return key, value

    joined = tm.read(large).map(parse_pair).join(tm.read(small).map(parse_pair), reducers=3)
    job = joined.map(block_at_last_row).map_values(sum).reduce_by_key(tm.Sum(), reducers=1)
    with lock_path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        handle = client.submit(job, [], tmp_path / "out", split_size="1MB", backups=False)
        wait_until(lambda: arrived_path.exists() and handle.status().stages[1].tasks_done >= 4)
        daemons.restart_coordinator()
        wait_until(lambda: len(client.workers()) == len(workers))
        workers[0].kill()
        workers[0].wait()
    report = handle.result(timeout=120)

    totals = {}
    for row in range(last_row + 1):
        if (key := get_large_key(row)) in SMALL_KEYS:
            totals[key] = totals.get(key, 0) + row - key
    assert report.stages[1].tasks > 5
    assert read_output_lines(tmp_path / "out") == sorted(
        f"{key}\t{total}" for key, total in totals.items()
    )


def emit_mixed_keys(offset, line):
    key, value = map(int, line.split())
    yield (f"key{key}" if value < 3000 or key % 2 else key), value


def emit_values(key, values):
    yield key, ",".join(map(str, values))


@pytest.mark.parametrize("options", [{}, {"total_order": True, "descending": True}])
def test_merged_shuffle_keeps_input_order(client, tmp_path, options):
    pairs = [(row * 7919 % 600, row) for row in range(6000)]
    source = write_pairs(tmp_path / "in", pairs, 200)
    job = tm.Job(mapper=emit_mixed_keys, reducer=emit_values, reducers=250, **options)

    report = client.run(job, source, tmp_path / "out", split_size=100)

    values_by_key = {}
    for key, value in pairs:
        [(mapped_key, _)] = emit_mixed_keys(0, f"{key} {value}")
        values_by_key.setdefault(mapped_key, []).append(str(value))
    assert sorted(read_output_lines(tmp_path / "out")) == sorted(
        f"{key}\t{','.join(values)}" for key, values in values_by_key.items()
    )
    merge, reduce = report.stages[-2:]
    assert (merge.name, merge.tasks) == ("merge", 4)
    assert reduce.fetch_requests <= 2 * reduce.tasks
    assert reduce.tasks // 2 < reduce.fetched_runs <= merge.tasks * reduce.tasks
    assert report.counters[counters.REDUCE_INPUT_RECORDS] == len(pairs)


def test_collect_reads_a_merged_shuffle(client, tmp_path):
    pairs = [(row % 50, row) for row in range(400)]
    source = write_pairs(tmp_path / "in", pairs, 200)
    grouped = tm.read(source).map(parse_pair).group_by_key(reducers=250)

    results = grouped.collect(client, split_size=100, name="merged collect")

    assert dict(results) == {key: list(range(key, 400, 50)) for key in range(50)}
    [report] = [job for job in client.jobs() if job.name == "merged collect"]
    assert "merge" in [stage.name for stage in client.job(report.id).status().stages]
