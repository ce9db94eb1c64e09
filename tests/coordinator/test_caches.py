"""Cache jobs and their readers, driven by scheduler events."""

import pytest

from support import plan_factories as plans
from support.cache_simulation import CacheSimulation
from support.scheduler_harness import SchedulerHarness
from support.scheduler_simulation import run_simulations
from tidemill_coordinator.scheduler import events
from tidemill_core.limits import CACHE_LEASE_SECONDS
from tidemill_core.sizes import GB
from tidemill_proto.cluster_pb2 import JobStatus


@pytest.fixture
def harness():
    return SchedulerHarness(a=1, b=1)


def compute_cache(harness, name="cache", part_bytes=10):
    """Return the attempts that wrote the cache's two parts."""
    harness.submit_job(plans.make_cache_plan(2, 2), name)
    harness.finish_attempts("map")
    return harness.finish_attempts("store", partition_bytes=[part_bytes])


def get_stored_attempts(harness, parts):
    cancelled = harness.get_sent_messages("a", "cancel") + harness.get_sent_messages("b", "cancel")
    return [part for part in parts if part.id not in cancelled]


@pytest.mark.parametrize("join_partitions", [None, 2])
def test_readers_run_beside_their_parts(harness, join_partitions):
    parts = compute_cache(harness)
    for name in ("first", "second", "third"):
        harness.submit_job(plans.make_cache_reader_plan("cache", join_partitions), name)
        harness.finish_attempts("map")
        assert harness.get_placements() == sorted(
            (f"read-{part.task}", part.worker_id) for part in parts
        )
        for attempt in reversed(harness.get_running_attempts()):
            harness.report_success(attempt)
    assert len(harness.get_started_tasks("store")) == 2


def test_lost_part_is_recomputed_when_it_is_read(harness):
    [lost_part] = [part for part in compute_cache(harness) if part.worker_id == "a"]
    harness.disconnect_worker("a")
    assert not harness.get_running_attempts()

    harness.submit_job(plans.make_cache_reader_plan("cache"))
    assert "cache" in harness.get_status().waiting_for
    harness.finish_attempts()
    assert harness.get_started_tasks("store")[2:] == [lost_part.task_name]
    assert harness.get_status().state == JobStatus.SUCCEEDED


def test_part_that_changes_resets_its_readers(harness):
    compute_cache(harness)
    harness.submit_job(plans.make_cache_reader_plan("cache"))
    [finished] = harness.get_running_attempts(worker_id="b")
    harness.report_success(finished)
    harness.disconnect_worker("a")
    harness.finish_attempts("map")
    harness.finish_attempts("store", digest=b"other")
    harness.finish_attempts()
    assert harness.get_started_tasks("read").count(finished.task_name) == 2


def test_lease_expires_unless_it_is_renewed(harness):
    compute_cache(harness)
    harness.advance_time(CACHE_LEASE_SECONDS - 1)
    harness.send_event(events.CacheLeasesUpdated(["cache"]))
    harness.advance_time(CACHE_LEASE_SECONDS - 1)
    assert harness.get_status("cache").state == JobStatus.RUNNING
    harness.advance_time(1)
    assert harness.get_status("cache").state == JobStatus.SUCCEEDED
    assert harness.get_sent_messages("a", "job_ended") == ["cache"]


def test_released_cache_serves_its_running_reader(harness):
    parts = compute_cache(harness)
    harness.submit_job(plans.make_cache_reader_plan("cache"))
    harness.send_event(events.CacheLeasesUpdated((), ["cache"]))
    assert get_stored_attempts(harness, parts) == parts
    harness.finish_attempts()
    assert {status.state for status in harness.final_statuses.values()} == {JobStatus.SUCCEEDED}
    assert not harness.state.jobs


def test_least_recently_used_cache_is_evicted_and_recomputed(harness):
    first, second = (compute_cache(harness, name, GB) for name in ("first", "second"))
    harness.submit_job(plans.make_cache_reader_plan("first"), "reader")
    harness.finish_attempts()
    harness.send_heartbeat("a", disk_free_bytes=2 * GB)
    assert get_stored_attempts(harness, first + second) == first + second

    harness.send_heartbeat("a", disk_free_bytes=GB)
    assert get_stored_attempts(harness, first + second) == first
    harness.submit_job(plans.make_cache_reader_plan("second"))
    harness.finish_attempts()
    assert harness.get_status().state == JobStatus.SUCCEEDED


def test_reader_that_arrives_late_gets_the_failure_of_its_cache(harness):
    harness.submit_job(plans.make_cache_plan(1, 1), "cache")
    harness.report_failure(harness.get_running_attempts()[0], message="broken", permanent=True)
    harness.submit_job(plans.make_cache_reader_plan("cache"))
    assert harness.get_status().failure.message == "broken"


def test_readers_are_correct_under_random_faults():
    event_counts = run_simulations(range(120), CacheSimulation)

    for event in ("read", "recomputation", "recovery", "stage_reset"):
        assert event_counts[event] >= 10, f"too few seeds exercise {event}"
