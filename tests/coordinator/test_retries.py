"""Scheduler unit tests: placement and delay of retries, and the first-error diagnostic."""

import pytest

from support import plan_factories as plans
from support.scheduler_harness import SchedulerHarness
from tidemill_coordinator.scheduler.config import SAME_WORKER_RETRY_DELAY_SECONDS, TICK_SECONDS
from tidemill_proto.cluster_pb2 import JobStatus
from tidemill_proto.job_pb2 import Failure, RecordLocation


@pytest.fixture
def harness():
    """map-0 has failed on worker a, and map-1 occupies worker b."""
    harness = SchedulerHarness(a=1, b=1)
    harness.submit_job(plans.make_map_only_plan(2))
    failure = {"message": "ValueError: x\nadvice", "place": RecordLocation(input_file="in.txt")}
    harness.report_failure(
        *harness.get_running_attempts(worker_id="a"), fingerprint="same", **failure
    )
    return harness


def test_first_retry_runs_on_the_same_worker_after_the_delay(harness):
    harness.advance_time(SAME_WORKER_RETRY_DELAY_SECONDS - TICK_SECONDS)
    assert harness.get_placements() == [("map-1", "b")]
    harness.advance_time(TICK_SECONDS)
    assert harness.get_placements() == [("map-0", "a"), ("map-1", "b")]


def test_second_retry_runs_on_the_same_worker_after_the_delay(harness):
    harness.advance_time(SAME_WORKER_RETRY_DELAY_SECONDS)
    harness.report_failure(*harness.get_running_attempts(worker_id="a"), fingerprint="same")
    assert harness.get_placements() == [("map-1", "b")]
    harness.advance_time(SAME_WORKER_RETRY_DELAY_SECONDS)
    assert harness.get_placements() == [("map-0", "a"), ("map-1", "b")]


@pytest.mark.parametrize("is_worker_faulty", [True, False])
def test_error_repeated_on_one_worker_is_retried_on_another(harness, is_worker_faulty):
    for _ in range(2):
        harness.advance_time(SAME_WORKER_RETRY_DELAY_SECONDS)
        harness.report_failure(*harness.get_running_attempts(worker_id="a"), fingerprint="same")
    harness.advance_time(10 * SAME_WORKER_RETRY_DELAY_SECONDS)
    assert harness.get_placements() == [("map-1", "b")]

    harness.report_success(*harness.get_running_attempts())
    if is_worker_faulty:
        harness.report_success(*harness.get_running_attempts(worker_id="b"))
    else:
        harness.report_failure(*harness.get_running_attempts(worker_id="b"), fingerprint="same")
    assert harness.get_status().state == (
        JobStatus.SUCCEEDED if is_worker_faulty else JobStatus.FAILED
    )


def test_unfetchable_map_reruns_on_its_worker_after_the_delay():
    harness = SchedulerHarness(b=1)
    harness.submit_job(plans.make_map_only_plan(1), name="other")
    harness.register_worker("a", slots=1)
    harness.submit_job(plans.make_linear_plan(1, 1))
    [map_attempt] = harness.get_running_attempts(worker_id="a")
    harness.report_success(map_attempt)
    [reduce_attempt] = harness.get_running_attempts(worker_id="a")
    harness.report_failure(reduce_attempt, Failure.SHUFFLE_LOST, lost_attempts=[map_attempt.id])
    assert not harness.get_running_attempts(worker_id="a")
    harness.advance_time(SAME_WORKER_RETRY_DELAY_SECONDS)
    assert ("map-0", "a") in harness.get_placements()


def test_first_error_diagnostic_is_immediate_and_survives_restart(harness):
    expected = ["First error, in map-0 on worker a, reading in.txt: ValueError: x"]
    assert harness.get_status().notes == expected
    harness.report_failure(*harness.get_running_attempts(worker_id="b"), message="a later error")
    harness.restart()
    assert harness.get_status().notes == expected


def test_failed_job_has_no_first_error_diagnostic(harness):
    harness.report_failure(*harness.get_running_attempts(), permanent=True)
    assert harness.get_status().notes == []
