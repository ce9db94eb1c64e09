"""Job timeouts, the publish and cleanup phases, and the redaction of passwords."""

from support import plan_factories as plans
from support.scheduler_harness import SchedulerHarness
from tidemill_coordinator.redaction import Redactor
from tidemill_coordinator.scheduler import events
from tidemill_coordinator.scheduler.config import CLEANUP_TIMEOUT_SECONDS
from tidemill_proto.cluster_pb2 import JobStatus
from tidemill_proto.job_pb2 import CleanupResult, Failure, FileInput, Stage, StageInput


def start_table_job():
    """Return a harness whose job has finished its maps, and is publishing."""
    no_input = StageInput(files=FileInput(external_split_count=1))
    plan = plans.make_plan(
        plans.make_stage("map", plans.make_file_input(2), output=True),
        plans.make_stage("publish", no_input, result=True, role=Stage.PUBLISH, needed_results=[0]),
        plans.make_stage("cleanup", no_input, result=True, role=Stage.CLEANUP),
    )
    harness = SchedulerHarness(w1=4)
    harness.submit_job(plan)
    harness.is_storage_blocked = True
    harness.finish_attempts("map", result=b"rows", files=[])
    assert harness.get_running_attempts() == []
    harness.is_storage_blocked = False
    harness.send_event(events.StorageStepEnded(events.CheckInputs("job")))
    return harness


def test_timeout_counts_the_time_without_a_coordinator():
    harness = SchedulerHarness()
    definition = plans.make_definition(plans.make_map_only_plan(1), timeout_seconds=60)
    definition.submitted_at = harness.now
    harness.saved.append(events.JobAccepted(definition))
    harness.send_event(harness.saved[-1])
    harness.advance_time(30)
    assert harness.get_status().state == JobStatus.RUNNING

    harness.now += 30
    harness.restart()
    harness.advance_time(1)

    assert harness.get_status().state == JobStatus.FAILED
    assert harness.get_status().failure.kind == Failure.TIMEOUT


def test_publish_follows_the_input_check_and_gets_the_accepted_results():
    harness = start_table_job()

    [publish] = harness.get_running_attempts()

    assert publish.task_name == "publish-0"
    assert harness.assignments[publish.id].results[0].results == [b"rows", b"rows"]


def test_failed_cleanup_does_not_fail_a_published_job():
    harness = start_table_job()
    harness.finish_attempts("publish", files=[])

    harness.report_failure(*harness.get_running_attempts("cleanup"), permanent=True)

    assert harness.get_status().state == JobStatus.SUCCEEDED
    assert "_tidemill_job* may remain" in harness.get_status().notes[0]


def test_kill_is_remembered_across_a_restart_during_the_cleanup():
    harness = start_table_job()
    harness.send_event(events.KillRequested("job"))

    harness.restart()
    harness.register_worker("w2")
    result = CleanupResult(is_published=False).SerializeToString()
    harness.finish_attempts("cleanup", result=result, files=[])

    assert (harness.get_status().state, harness.get_status().notes) == (JobStatus.KILLED, [])


def test_kill_with_no_worker_ends_and_warns_that_the_outcome_is_unknown():
    harness = start_table_job()
    harness.disconnect_worker("w1")

    harness.send_event(events.KillRequested("job"))
    harness.advance_time(CLEANUP_TIMEOUT_SECONDS)

    assert harness.get_status().state == JobStatus.KILLED
    assert "may have been written in full" in harness.get_status().notes[1]


def test_secret_is_redacted_wherever_the_log_is_split():
    text = b"hun hunter2 hunter2hunter"
    for index in range(len(text)):
        redactor = Redactor(["hunter2"])

        chunks = [redactor.redact_log("attempt", chunk) for chunk in (text[:index], text[index:])]

        assert b"".join(chunks) + redactor.flush_log("attempt") == b"hun *** ***hunter"
