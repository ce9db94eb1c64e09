"""The scheduler's side of continuous jobs."""

from support import plan_factories as plans
from support.scheduler_harness import SchedulerHarness
from tidemill_coordinator.planning.batch_inputs import plan_batch_inputs
from tidemill_coordinator.scheduler import events
from tidemill_coordinator.scheduler.config import MAX_STREAM_ATTEMPTS
from tidemill_core.limits import STREAM_LEASE_SECONDS
from tidemill_proto.cluster_pb2 import JobStatus
from tidemill_proto.continuous_pb2 import BatchRequest, StreamUpdate
from tidemill_proto.job_pb2 import BatchInput, BatchOutput, StateFile


def submit_stream(harness):
    """The stage `table` is broadcast to `map`, whose shuffle is stateful."""
    stream_input = plans.make_file_input(0)
    stream_input.files.is_stream = True
    plan = plans.make_plan(
        plans.make_stage("table", plans.make_file_input(1), shuffle=0),
        plans.make_stage("map", stream_input, shuffle=1, broadcast_shuffles=[0]),
        plans.make_stage("reduce", 1, output=True),
        partitions=[1, 0],
    )
    plan.shuffles[1].is_stateful = True
    definition = plans.make_definition(plan)
    definition.spec.payload.output.is_stream = True
    harness.saved.append(event := events.JobAccepted(definition))
    harness.send_event(event)


def start_batch(harness, **fields):
    request = BatchRequest(input=BatchInput(state_partitions=2, **fields))
    inputs = plan_batch_inputs(harness.state.jobs["job"].definition, request, 2)
    harness.send_event(events.BatchStarted("job", request.input, inputs))


def test_reducers_get_their_state_files_and_the_new_watermark():
    harness = SchedulerHarness(a=2)
    submit_stream(harness)
    assert not harness.get_running_attempts()
    files = [StateFile(name=str(index), partition=index % 2) for index in range(3)]
    start_batch(harness, watermark=5, state_files=files)
    harness.finish_attempts("table")
    harness.finish_attempts("map", batch=BatchOutput(watermark=7))
    batches = [harness.assignments[each.id].batch for each in harness.finish_attempts("reduce")]
    assert [[file.name for file in batch.state_files] for batch in batches] == [["0", "2"], ["1"]]
    assert {(batch.watermark, batch.next_watermark) for batch in batches} == {(5, 7)}
    assert harness.get_effects(events.BatchEnded) == [events.BatchEnded("job")]
    assert harness.state.jobs["job"].stream.result.counters == {"tasks": 3}


def test_static_stage_runs_again_only_if_its_output_is_lost():
    harness = SchedulerHarness(a=2)
    submit_stream(harness)
    for index in range(4):
        if index == 3:
            harness.disconnect_worker("a")
            harness.register_worker("b", 2)
            assert len(harness.get_started_tasks("table")) == 1
        start_batch(harness, index=index)
        harness.finish_attempts()
    assert len(harness.get_started_tasks("table")) == 2
    assert len(harness.get_effects(events.BatchEnded)) == 4


def test_journal_has_a_bounded_number_of_attempts():
    harness = SchedulerHarness(a=2)
    submit_stream(harness)
    for index in range(MAX_STREAM_ATTEMPTS // 2):
        start_batch(harness, index=index)
        harness.finish_attempts()
    assert len(harness.attempts) > MAX_STREAM_ATTEMPTS
    sequences = {effect.record.sequence for effect in harness.get_effects(events.SaveAttempt)}
    assert len(sequences) == MAX_STREAM_ATTEMPTS
    assert len(harness.state.tasks_by_result) == 4


def test_job_fails_without_heartbeats_from_its_driver():
    harness = SchedulerHarness(a=1)
    submit_stream(harness)
    for _ in range(2):
        harness.advance_time(STREAM_LEASE_SECONDS - 1)
        harness.send_event(events.StreamUpdated(StreamUpdate(job_id="job")))
    assert harness.get_status().state == JobStatus.RUNNING
    harness.advance_time(STREAM_LEASE_SECONDS)
    assert "client that drives the stream" in harness.get_status().failure.message
