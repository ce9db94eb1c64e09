"""Scheduler unit tests: the cause that each retry records."""

from support import plan_factories as plans
from support.scheduler_harness import SchedulerHarness
from tidemill_coordinator.scheduler.config import (
    HEARTBEAT_TIMEOUT_TICKS,
    RECONNECT_TIMEOUT_TICKS,
    TICK_SECONDS,
)
from tidemill_proto.job_pb2 import Failure


def get_reasons(harness):
    return [
        (attempt.task_name, attempt.retry_cause.reason)
        for attempt in harness.attempts.values()
        if attempt.HasField("retry_cause")
    ]


def test_retry_names_failed_attempt_after_restart():
    harness = SchedulerHarness(a=1)
    harness.submit_job(plans.make_linear_plan(1, 1))
    first = harness.report_failure(*harness.get_running_attempts(), message="OSError: a\nb")
    [second] = harness.get_running_attempts()
    harness.disconnect_worker("a")

    harness.restart()
    harness.register_worker("b")

    [third] = harness.get_running_attempts()
    assert get_reasons(harness) == [
        ("map-0", "Attempt 1 failed: OSError: a"),
        ("map-0", "Attempt 2 was lost: Worker a on a.host disconnected."),
    ]
    assert (second.retry_cause.attempt_id, third.retry_cause.attempt_id) == (first.id, second.id)
    assert (second.worker_host, third.worker_host) == ("a.host", "b.host")


def test_rerun_after_fetch_failure_names_reader():
    harness = SchedulerHarness(a=1)
    harness.submit_job(plans.make_linear_plan(1, 1))
    [writer] = harness.finish_attempts("map")

    harness.report_failure(
        *harness.get_running_attempts(), Failure.SHUFFLE_LOST, lost_attempts=[writer.id]
    )

    assert get_reasons(harness) == [
        ("map-0", "Its output was lost: reduce-0 could not fetch it from a on a.host.")
    ]


def test_rerun_after_timeout_names_host():
    harness = SchedulerHarness(a=1)
    harness.submit_job(plans.make_linear_plan(1, 1))
    harness.finish_attempts("map")
    harness.register_worker("b")

    seconds = (HEARTBEAT_TIMEOUT_TICKS + RECONNECT_TIMEOUT_TICKS + 1) * TICK_SECONDS
    harness.advance_time(seconds, unresponsive=["a"])

    assert get_reasons(harness) == [("map-0", "Its output was lost: Worker a on a.host timed out.")]


def test_rerun_after_changed_input_names_earlier_stage():
    harness = SchedulerHarness(a=1)
    harness.submit_job(plans.make_linear_plan(1, 2))
    harness.finish_attempts("map")
    finished = harness.report_success(*harness.get_running_attempts())
    harness.disconnect_worker("a")
    harness.register_worker("b")

    harness.finish_attempts("map", digest=b"other")
    harness.finish_attempts()

    expected = "An earlier stage ran again and produced different output."
    assert (finished.task_name, expected) in get_reasons(harness)
