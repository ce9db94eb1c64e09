"""Scheduler unit tests: assignments that are sent ahead, and their revocation."""

import pytest

from support import plan_factories as plans
from support.scheduler_harness import SchedulerHarness
from tidemill_coordinator.scheduler import config, events
from tidemill_proto.cluster_pb2 import JobStatus
from tidemill_proto.message_batches import decompress_message


def start_job(plan, slot_seconds=0.001):
    """Return a harness whose worker, a, has one slot and has finished the first task of `plan`."""
    harness = SchedulerHarness()
    harness.register_worker("a", queue_capacity=3)
    harness.submit_job(plan)
    harness.report_success(*harness.get_running_attempts(), slot_seconds=slot_seconds)
    return harness


def confirm_revocations(harness):
    for attempt_id in harness.get_sent_messages("a", "revoke"):
        harness.send_event(events.AttemptRevoked("a", attempt_id))


@pytest.mark.parametrize(("slot_seconds", "assigned_count"), [(0.001, 4), (0.15, 2), (5, 1)])
def test_queue_length_depends_on_task_duration(slot_seconds, assigned_count):
    harness = start_job(plans.make_map_only_plan(20), slot_seconds)
    assert len(harness.get_running_attempts()) == assigned_count
    [stage] = harness.get_status().stages
    assert (stage.attempts_running, stage.tasks_waiting) == (1, 18)


def test_queues_of_all_workers_share_one_limit(monkeypatch):
    monkeypatch.setattr(config, "MAX_QUEUED_ATTEMPTS", 8)
    harness = SchedulerHarness()
    for name, slots in (("a", 1), ("b", 3)):
        harness.register_worker(name, slots, queue_capacity=100)
    harness.submit_job(plans.make_map_only_plan(100))
    for name in "ab":
        harness.report_success(harness.get_running_attempts(worker_id=name)[0], slot_seconds=0.001)
    assert [len(harness.state.workers.by_id[name].queued) for name in "ab"] == [2, 6]


def test_one_reducer_per_slot_is_queued_to_fetch_ahead():
    harness = start_job(plans.make_linear_plan(1, 5))
    assert harness.get_placements() == [("reduce-0", "a"), ("reduce-1", "a")]


def test_idle_worker_gets_queued_task_only_after_revocation():
    harness = start_job(plans.make_map_only_plan(3))
    harness.register_worker("b")
    assert harness.get_placements() == [("map-1", "a"), ("map-2", "a")]

    confirm_revocations(harness)
    assert harness.get_placements() == [("map-1", "a"), ("map-2", "b")]
    harness.restart()
    harness.register_worker("a", live_attempts=harness.get_running_attempts(worker_id="a"))
    harness.register_worker("b", live_attempts=harness.get_running_attempts(worker_id="b"))
    assert [attempt.number for attempt in harness.finish_attempts()] == [1, 1]
    assert harness.get_status().stages[0].retries == 0


def test_attempt_that_started_before_revocation_runs_once():
    harness = start_job(plans.make_map_only_plan(3))
    harness.register_worker("b")
    harness.finish_attempts()
    assert harness.get_started_tasks() == ["map-0", "map-1", "map-2"]
    assert harness.get_status().state == JobStatus.SUCCEEDED


def test_new_job_does_not_wait_behind_queued_attempts():
    harness = start_job(plans.make_linear_plan(1, 5))
    harness.submit_job(plans.make_map_only_plan(1), "small")
    confirm_revocations(harness)
    harness.now += 60
    harness.report_success(*harness.get_running_attempts())
    assert harness.get_placements() == [("map-0", "a")]


def test_draining_worker_returns_its_queue():
    harness = start_job(plans.make_map_only_plan(20))
    harness.send_event(events.DrainRequested("a"))
    confirm_revocations(harness)
    assert harness.get_placements() == [("map-1", "a")]


def test_queued_attempts_survive_coordinator_restart():
    harness = start_job(plans.make_map_only_plan(20))
    harness.restart()
    harness.register_worker("a", live_attempts=harness.get_running_attempts(), queue_capacity=3)
    assert harness.get_status().stages[0].attempts_running == 1
    harness.finish_attempts()
    assert len(harness.get_started_tasks()) == 20


def test_many_map_output_locations_are_compressed(monkeypatch):
    monkeypatch.setattr("tidemill_proto.message_batches.LARGE_MESSAGE_BYTES", 100)
    harness = SchedulerHarness(a=1)
    harness.submit_job(plans.make_linear_plan(20, 1))
    attempt_ids = [attempt.id for attempt in harness.finish_attempts("map")]
    [compressed] = harness.get_sent_messages("a", "compressed")
    assert decompress_message(compressed).map_output_locations.attempt_ids == attempt_ids
