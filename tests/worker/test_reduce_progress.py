"""A reducer's progress follows what it has consumed, also inside one group."""

import pytest

import tidemill as tm
from tidemill.testing import run_job
from tidemill_core.columnar.spilled_group import SpilledValueList
from tidemill_worker.task import reduce_progress
from tidemill_worker.task.attempt import AttemptRunner

HOT_COUNT = 20_000
PAIRS = [("a", 0)] * 2000 + [("hot", number) for number in range(HOT_COUNT)] + [("z", 0)] * 3000


@pytest.fixture
def measure_progress(monkeypatch):
    """A function that polls the running attempt twice, as its progress thread would."""
    attempts, run_attempt = [], AttemptRunner.run
    monkeypatch.setattr(
        AttemptRunner, "run", lambda self: attempts.append(self) or run_attempt(self)
    )
    monkeypatch.setattr(reduce_progress, "MAX_SEARCH_TIME_SHARE", float("inf"))
    return lambda: [attempts[-1].measure_progress() for _ in range(2)][-1]


@pytest.mark.parametrize("sort_values", [False, True])
@pytest.mark.parametrize(("memory", "values_type"), [("512MB", list), ("4MB", SpilledValueList)])
def test_progress_follows_the_position_in_a_group(
    measure_progress, memory, values_type, sort_values
):
    samples = {}

    def sample_progress(key, values):
        for value in values:
            if key == "hot" and value % 6000 == 1000:
                assert type(values) is values_type
                samples[value] = measure_progress()
        yield key, len(values)

    run_job(tm.Job(reducer=sample_progress, sort_values=sort_values), PAIRS, memory=memory)

    assert list(samples) == [1000, 7000, 13_000, 19_000]
    for index, progress in samples.items():
        # The total is extrapolated until the last block is read.
        tolerance = 0.001 if values_type is list else 0.1
        expected = pytest.approx((2000 + index) / len(PAIRS), abs=tolerance)
        assert progress.bytes_done / progress.bytes_total == expected
        assert (progress.heavy_keys[0].key, progress.heavy_keys[0].records) == ("'hot'", HOT_COUNT)
    assert samples[1000].records_left - samples[7000].records_left == 6000


def test_progress_follows_the_key_among_small_groups(measure_progress):
    def sample_progress(key, values):
        if key % 250 == 0:
            yield key, measure_progress().records_left

    results = run_job(tm.Job(reducer=sample_progress), [(key, 1) for key in range(1000)])
    assert results == [(0, 1000), (250, 750), (500, 500), (750, 250)]


def test_progress_follows_a_function_after_group_by_key(measure_progress):
    def sample_progress(values):
        return [measure_progress().records_left for value in values if value == 5000]

    pipeline = tm.read().flat_map(lambda _, line: PAIRS).group_by_key()
    results = run_job(pipeline.map_values(sample_progress), "one line\n")
    assert dict(results) == {"a": [], "hot": [len(PAIRS) - 7000], "z": []}
