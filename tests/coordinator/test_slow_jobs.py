"""Scheduler unit tests: what the status says while a job is slow."""

import pytest

from support import plan_factories as plans
from support.coordinator_harness import make_copy_job_spec, run_in_event_loop, start_coordinator
from support.scheduler_harness import SchedulerHarness
from tidemill_coordinator.scheduler import events
from tidemill_core.sizes import MB
from tidemill_proto.cluster_pb2 import JobQuery
from tidemill_proto.job_pb2 import Failure, HeavyKey, Progress, RecordLocation, Success
from tidemill_proto.partition_sizes import pack_sizes


def start_hot_reducer(partition_bytes=(MB, 9 * MB, MB)):
    """Return a harness in which only reduce-1 still runs, and that attempt."""
    harness = SchedulerHarness(a=3)
    harness.submit_job(plans.make_linear_plan(1, 3))
    harness.finish_attempts(
        "map", partition_bytes=partition_bytes, counters={"spilled_records": 100_000}
    )
    harness.advance_time(1)
    harness.finish_attempts("reduce-0", heavy_keys=[HeavyKey(key="'other'", records=2000)])
    harness.finish_attempts("reduce-2")
    return harness, *harness.get_running_attempts()


def report_progress(harness, attempt, percent, **fields):
    harness.progress[attempt.id] = Progress(bytes_done=percent, bytes_total=100, **fields)
    harness.advance_time(1)


def get_seconds_left(harness, stage_index=1):
    stage = harness.get_status().stages[stage_index]
    return stage.seconds_left if stage.HasField("seconds_left") else None


def test_hot_key_and_straggler_are_named_while_running_and_after_kill():
    harness, attempt = start_hot_reducer()
    skew = "Skew in reduce: partition 1 (reduce-1) has 9 MB, and the others 1 MB on average."
    report_progress(harness, attempt, 1, heavy_keys=[HeavyKey(key="'early'", records=1500)])
    assert harness.get_status().notes == [skew]

    hot_key = HeavyKey(key="'hot'", records=90_000)
    report_progress(harness, attempt, 50, heavy_keys=[hot_key], place=RecordLocation(key="'hot'"))
    harness.advance_time(7)
    running = harness.get_status()
    harness.send_event(events.KillRequested("job"))

    for status, verb in ((running, "has"), (harness.get_status(), "had")):
        assert status.notes == [
            f"{skew} Heaviest keys: 'hot' (90,000 records).",
            f"Straggler in reduce: reduce-1 on worker a {verb} run for 10 s, at key 'hot'. "
            "The others took 1.0 s on average.",
        ]
        stage = status.stages[1]
        assert stage.heavy_keys[0] == HeavyKey(key="'hot'", records=90_000, partition=1)
        assert stage.bytes_done == 6.5 * MB


def test_hot_key_is_found_when_its_partition_compresses_to_the_smallest():
    harness, attempt = start_hot_reducer([MB, 1000, MB])
    hot_keys = [HeavyKey(key="'hot'", records=90_000)]
    report_progress(harness, attempt, 10, heavy_keys=hot_keys, records_left=75_000)

    status = harness.get_status()
    assert status.notes == [
        "Skew in reduce: partition 1 (reduce-1) has a key with more records than a reducer's fair "
        "share. Heaviest keys: 'hot' (90,000 records)."
    ]
    assert status.stages[1].bytes_done == status.stages[1].bytes_total // 4
    harness.report_success(attempt, heavy_keys=hot_keys)
    assert harness.get_status().stages[1].heavy_keys[0].records == 90_000


def test_estimate_follows_the_slowest_task_and_ends_when_it_stalls():
    harness, attempt = start_hot_reducer()
    report_progress(harness, attempt, 2)
    assert get_seconds_left(harness) is None
    for percent in (4, 6, 8, 10):
        report_progress(harness, attempt, percent)
    assert get_seconds_left(harness) == 45
    harness.advance_time(4)
    assert get_seconds_left(harness) is None
    report_progress(harness, attempt, 100)
    assert get_seconds_left(harness) is None


def test_estimate_includes_waiting_tasks():
    harness = SchedulerHarness(a=2)
    harness.submit_job(plans.make_map_only_plan(10))
    harness.advance_time(4)
    assert get_seconds_left(harness, 0) is None
    for attempt in harness.get_running_attempts():
        harness.report_success(attempt)
    harness.advance_time(1)
    assert get_seconds_left(harness, 0) == 3 + 3 * 4


def test_lost_maps_do_not_count_as_done_until_they_have_run_again():
    def get_map_progress():
        stage = harness.get_status().stages[0]
        return stage.tasks_done, stage.tasks_recomputing, stage.bytes_done

    harness = SchedulerHarness(a=1)
    harness.submit_job(plans.make_linear_plan(3, 2))
    maps = harness.finish_attempts("map")
    assert get_map_progress() == (3, 0, 3000)

    lost_ids = [attempt.id for attempt in maps[:2]]
    harness.report_failure(
        *harness.get_running_attempts(), Failure.SHUFFLE_LOST, lost_attempts=lost_ids
    )
    assert get_map_progress() == (1, 2, 1000)
    report_progress(harness, *harness.get_running_attempts(), 25)
    assert get_map_progress() == (1, 2, 1250)
    harness.report_success(*harness.get_running_attempts())
    assert get_map_progress() == (2, 1, 2000)
    harness.finish_attempts()
    assert get_map_progress() == (3, 0, 3000)


def test_loop_shows_its_round_and_hides_later_rounds():
    harness = SchedulerHarness(a=1)
    harness.submit_job(plans.make_loop_plan(1, 99, [1]))
    assert harness.get_status().loop_round == 0
    for prefix in ("map", "step1", "step2"):
        harness.finish_attempts(prefix, counters={"changed": 1})

    status = harness.get_status()
    assert (status.loop_round, status.loop_round_limit) == (3, 100)
    shown = [stage.name for stage in status.stages if not stage.dropped]
    assert shown == ["map", "step1", "step2", "step3", "reduce"]
    harness.finish_attempts("step3")
    assert harness.get_status().loop_round == 0


@pytest.mark.parametrize("restart_after", [(), (1,), (2,), (1, 2, 3)])
def test_partition_sizes_do_not_depend_on_restarts(restart_after):
    harness = SchedulerHarness(a=1)
    harness.submit_job(plans.make_linear_plan(4, 3))
    done = []
    for sizes in ([2900, 1, 0], [0, 50, 0], [3, 0, 700], [0, 0, 0]):
        done.append(harness.report_success(*harness.get_running_attempts(), sizes))
        if len(done) in restart_after:
            harness.restart()
            harness.register_worker("a", 1, harness.get_running_attempts(), done)
    assert harness.get_status().stages[1].partition_bytes == [2903, 51, 700]


def test_partition_sums_of_an_earlier_epoch_are_ignored():
    harness = SchedulerHarness(a=1)
    harness.submit_job(plans.make_linear_plan(1, 2, 2))
    [first_map] = harness.finish_attempts("map", digest=b"first")
    harness.report_success(*harness.get_running_attempts(), [1000, 0])
    harness.report_failure(
        *harness.get_running_attempts(), Failure.SHUFFLE_LOST, lost_attempts=[first_map.id]
    )
    rerun = harness.finish_attempts("map", digest=b"second")

    harness.restart()
    harness.register_worker("a", 1, harness.get_running_attempts(), rerun)
    harness.finish_attempts("step1", partition_bytes=[1, 9])
    assert harness.get_status().stages[2].partition_bytes == [2, 18]


@run_in_event_loop
async def test_partition_sums_are_recovered_from_the_journal(tmp_path):
    spec = make_copy_job_spec(tmp_path)
    [map_stage] = spec.plan.stages
    map_stage.inputs.append(map_stage.inputs[0])
    map_stage.shuffle = 0
    spec.plan.stages.append(plans.make_stage("reduce", 0, output=True))
    spec.plan.shuffles.add(partitions=2)
    async with start_coordinator(tmp_path) as harness:
        worker = await harness.register_worker()
        query = JobQuery(job=(await harness.jobs.Submit(spec)).id)
        first = await worker.receive("assignment")
        await worker.report_outcome(first, success=Success(partition_sizes=pack_sizes([900, 1])))
        second = await worker.receive("assignment")
        await harness.coordinator.__aexit__()

    async with start_coordinator(tmp_path) as harness:
        worker = await harness.register_worker(
            live_attempts=[second.attempt_id], map_output_attempt_ids=[first.attempt_id]
        )
        await worker.report_outcome(second, success=Success(partition_sizes=pack_sizes([2, 30])))
        await worker.receive("assignment")
        assert (await harness.jobs.GetStatus(query)).stages[1].partition_bytes == [902, 31]
