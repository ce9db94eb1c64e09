"""Scheduler unit tests: poison tasks, paused workers and draining workers."""

import pytest

from support import plan_factories as plans
from support.scheduler_harness import SchedulerHarness
from tidemill_coordinator.scheduler import config, events
from tidemill_proto.cluster_pb2 import JobStatus, MapOutputsCopied
from tidemill_proto.job_pb2 import Failure, Progress, RecordLocation

QUARANTINE_SECONDS = config.QUARANTINE_TICKS * config.TICK_SECONDS
HEARTBEAT_TIMEOUT_SECONDS = config.HEARTBEAT_TIMEOUT_TICKS * config.TICK_SECONDS
RECONNECT_TIMEOUT_SECONDS = config.RECONNECT_TIMEOUT_TICKS * config.TICK_SECONDS


def crash_workers_of_first_task(harness, job_id="job"):
    """Crash each worker that starts map-0 of `job_id`, until the task is no longer started."""
    while attempts := [
        attempt
        for attempt in harness.get_running_attempts("map-0")
        if attempt.id.startswith(f"{job_id}-")
    ]:
        harness.disconnect_worker(attempts[0].worker_id)
        harness.advance_time(config.CRASH_RETRY_DELAY_SECONDS)


@pytest.mark.parametrize(("worker_count", "survivor_count"), [(3, 1), (4, 1), (5, 1), (9, 5)])
def test_poison_task_fails_job_and_leaves_workers(worker_count, survivor_count):
    harness = SchedulerHarness(**{f"w{index}": 1 for index in range(worker_count)})
    harness.submit_job(plans.make_map_only_plan(1))
    crash_workers_of_first_task(harness)
    harness.advance_time(QUARANTINE_SECONDS)

    assert "Task map-0 was not retried" in harness.get_status().failure.message
    assert len(harness.get_worker_ids()) == survivor_count


@pytest.mark.parametrize("worker_id", ["a", "new"])
def test_connecting_worker_ends_quarantine(worker_id):
    harness = SchedulerHarness(a=1, b=1, c=1)
    harness.submit_job(plans.make_map_only_plan(1))
    crash_workers_of_first_task(harness)
    assert "map-0 may be crashing them" in harness.get_status().waiting_for
    harness.register_worker(worker_id)
    harness.advance_time(QUARANTINE_SECONDS)
    harness.finish_attempts()
    assert harness.get_status().state == JobStatus.SUCCEEDED


def crash_workers_after_lines(worker_count, line_numbers_by_attempt):
    """Crash the worker of each attempt after it has reported its line numbers. Return the state."""
    harness = SchedulerHarness(**{f"w{index}": 1 for index in range(worker_count)})
    harness.submit_job(plans.make_map_only_plan(1))
    for line_numbers in line_numbers_by_attempt:
        [attempt] = harness.get_running_attempts()
        for line_number in line_numbers:
            location = RecordLocation(position=f"line {line_number * 400:,}")
            harness.progress[attempt.id] = Progress(bytes_done=1, place=location)
            harness.send_heartbeat(attempt.worker_id)
        harness.disconnect_worker(attempt.worker_id)
        harness.advance_time(config.CRASH_RETRY_DELAY_SECONDS)
    harness.advance_time(QUARANTINE_SECONDS)
    harness.finish_attempts()
    return harness.get_status().state


@pytest.mark.parametrize(
    ("worker_count", "line_counts"),
    [(3, [2, 6]), (3, [6, 2]), (3, [0, 4]), (9, [5, 30, 6, 12, 20, 7])],
)
def test_crashes_at_different_records_do_not_fail_job(worker_count, line_counts):
    line_numbers_by_attempt = [range(count) for count in line_counts]
    assert crash_workers_after_lines(worker_count, line_numbers_by_attempt) == JobStatus.SUCCEEDED


@pytest.mark.parametrize(
    ("worker_count", "line_numbers_by_attempt"),
    [
        (3, [range(20), range(22)]),
        (3, [[], [7] * 30]),
        (9, [range(20), range(3), range(19), range(21), range(20)]),
    ],
)
def test_crashes_at_the_same_record_fail_job(worker_count, line_numbers_by_attempt):
    assert crash_workers_after_lines(worker_count, line_numbers_by_attempt) == JobStatus.FAILED


def test_simultaneous_crashes_count_once():
    harness = SchedulerHarness(**dict.fromkeys("abcdef", 1))
    harness.submit_job(plans.make_map_only_plan(1))
    for worker_id in "abcde":
        harness.disconnect_worker(worker_id)
    harness.finish_attempts()
    assert harness.get_status().state == JobStatus.SUCCEEDED


def test_poison_task_does_not_fail_another_job():
    harness = SchedulerHarness(a=2)
    harness.submit_job(plans.make_map_only_plan(1))
    harness.submit_job(plans.make_map_only_plan(1), "other")
    for worker_id in "bcdefg":
        harness.register_worker(worker_id, slots=2)
    crash_workers_of_first_task(harness)
    harness.advance_time(QUARANTINE_SECONDS)
    harness.finish_attempts()

    assert harness.get_status().state == JobStatus.FAILED
    assert harness.get_status("other").state == JobStatus.SUCCEEDED
    assert sum(attempt_id.startswith("other-") for attempt_id in harness.attempts) == 2


def start_reducers():
    """Return a harness whose workers a and b each have one map output and run one reducer."""
    harness = SchedulerHarness(a=1, b=1)
    harness.submit_job(plans.make_linear_plan(2, 4), no_backups=True)
    maps = {attempt.worker_id: attempt for attempt in harness.finish_attempts("map")}
    return harness, maps


def test_paused_worker_keeps_map_output():
    harness, maps = start_reducers()
    harness.advance_time(HEARTBEAT_TIMEOUT_SECONDS + 3, unresponsive=["a"])
    [reducer] = harness.get_running_attempts()
    harness.report_failure(reducer, Failure.SHUFFLE_LOST, lost_attempts=[maps["a"].id])
    assert "reconnect" in harness.get_status().waiting_for

    harness.register_worker("a", map_outputs=[maps["a"]])
    harness.finish_attempts()
    assert harness.get_status().state == JobStatus.SUCCEEDED
    assert len(harness.get_started_tasks("map")) == 2


def test_map_output_of_hung_worker_is_recomputed_after_timeout():
    harness, maps = start_reducers()
    harness.advance_time(HEARTBEAT_TIMEOUT_SECONDS + RECONNECT_TIMEOUT_SECONDS, unresponsive=["a"])
    harness.finish_attempts()
    assert harness.get_status().state == JobStatus.SUCCEEDED
    assert harness.get_started_tasks("map")[2:] == [maps["a"].task_name]


def report_copy(harness, attempts):
    copied = MapOutputsCopied(source_worker_id="a", attempt_ids=[item.id for item in attempts])
    harness.send_event(events.CopyReported("b", copied))


def test_draining_worker_finishes_attempts_and_hands_over_map_output():
    harness, maps = start_reducers()
    harness.send_event(events.DrainRequested("a"))
    [request] = harness.get_sent_messages("b", "copy_map_outputs")
    assert [file.attempt_id for file in request.files] == [maps["a"].id]
    report_copy(harness, [maps["a"]])
    assert harness.get_sent_messages("a", "drained") == []

    harness.report_success(*harness.get_running_attempts(worker_id="a"))
    harness.advance_time(config.TICK_SECONDS)
    assert harness.get_running_attempts(worker_id="a") == []
    assert harness.get_sent_messages("a", "drained") == [True]
    assert harness.get_sent_messages("b", "map_output_locations")[-1].worker_ids == ["b"]

    harness.disconnect_worker("a")
    harness.finish_attempts()
    assert harness.get_status().state == JobStatus.SUCCEEDED
    assert len(harness.get_started_tasks()) == 2 + 4


def test_failed_fetch_from_drained_worker_keeps_copy():
    harness, maps = start_reducers()
    harness.send_event(events.DrainRequested("a"))
    report_copy(harness, [maps["a"]])
    [reducer] = harness.get_running_attempts(worker_id="b")
    harness.report_failure(reducer, Failure.SHUFFLE_LOST, lost_attempts=[maps["a"].id])
    assert len(harness.get_started_tasks("map")) == 2


def test_copied_map_output_survives_coordinator_restart():
    harness, maps = start_reducers()
    harness.send_event(events.DrainRequested("a"))
    report_copy(harness, [maps["a"]])
    harness.disconnect_worker("a")
    harness.restart()
    harness.register_worker("b", map_outputs=maps.values())
    harness.finish_attempts()
    assert harness.get_status().state == JobStatus.SUCCEEDED
    assert len(harness.get_started_tasks("map")) == 2


def test_drain_ends_when_copies_keep_failing():
    harness, _ = start_reducers()
    harness.send_event(events.DrainRequested("a"))
    harness.report_success(*harness.get_running_attempts(worker_id="a"))
    for _ in range(config.MAX_COPY_FAILURES):
        assert harness.get_sent_messages("a", "drained") == []
        report_copy(harness, [])
    assert harness.get_sent_messages("a", "drained") == [True]


def test_status_counts_only_ready_tasks_as_waiting():
    harness = SchedulerHarness(a=2)
    harness.submit_job(plans.make_linear_plan(5, 3))
    assert [stage.tasks_waiting for stage in harness.get_status().stages] == [3, 0]
