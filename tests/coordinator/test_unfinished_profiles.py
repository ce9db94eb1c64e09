"""The profiles of attempts that did not succeed."""

from support import plan_factories as plans
from support.scheduler_harness import SchedulerHarness
from tidemill_coordinator.scheduler import events
from tidemill_proto.job_pb2 import Progress


def start_job_with_lost_attempt():
    """Return a harness with one finished, one lost and one running attempt."""
    harness = SchedulerHarness(a=1)
    harness.submit_job(plans.make_map_only_plan(2))
    harness.report_success(harness.get_running_attempts()[0], profile={"job.py:3 parse": 1.0})
    for profile in ({"job.py:3 parse": 2.0}, {"job.py:3 parse": 4.0, "job.py:9 match": 8.0}):
        harness.disconnect_worker("a")
        harness.register_worker("a")
        harness.progress[harness.get_running_attempts()[0].id] = Progress(profile=profile)
        harness.send_heartbeat("a")
    return harness


def test_killed_job_keeps_profile_of_lost_and_running_attempts_across_restart():
    harness = start_job_with_lost_attempt()
    running = harness.get_running_attempts()
    harness.restart()
    harness.register_worker("a", live_attempts=running)
    harness.send_heartbeat("a")

    harness.send_event(events.KillRequested("job"))

    assert harness.final_statuses["job"].profile == {"job.py:3 parse": 7.0, "job.py:9 match": 8.0}


def test_succeeded_job_counts_each_task_once():
    harness = start_job_with_lost_attempt()

    harness.finish_attempts(profile={"job.py:3 parse": 16.0})

    assert harness.final_statuses["job"].profile == {"job.py:3 parse": 17.0}
