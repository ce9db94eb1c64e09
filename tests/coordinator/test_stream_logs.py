"""The log of a continuous job keeps its newest entries."""

from support.coordinator_harness import make_copy_job_spec, run_in_event_loop, start_coordinator
from tidemill_coordinator.job_tracker import JobTracker
from tidemill_coordinator.journal import job_log
from tidemill_proto.cluster_pb2 import AttemptStatus, LogQuery

MAX_LOG_BYTES = 16_000


@run_in_event_loop
async def test_log_drops_its_oldest_entries_through_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(job_log, "MAX_JOB_LOG_BYTES", MAX_LOG_BYTES)
    monkeypatch.setattr(job_log, "MAX_ATTEMPT_LOG_BYTES", 500)
    monkeypatch.setattr(job_log, "_SEGMENT_BYTES", 1000)
    spec = make_copy_job_spec(tmp_path)
    spec.payload.output.is_stream, spec.payload.output.table_mode = True, "append"
    spec.plan.stages[0].inputs[0].files.is_stream = True
    job_id, trackers = None, []

    def create_tracker(*arguments):
        trackers.append(JobTracker(*arguments))
        return trackers[-1]

    monkeypatch.setattr("tidemill_coordinator.server.JobTracker", create_tracker)
    for start, end in [(0, 2000), (2000, 2010), (2010, 5000)]:
        async with start_coordinator(tmp_path) as harness:
            job_id = job_id or (await harness.jobs.Submit(spec)).id
            log = trackers[-1].active_jobs[job_id].log
            for index in range(start, end):
                log.append(attempt := AttemptStatus(id=str(index)), b"%20d" % index)
                log.end_attempt(attempt)
            entries = [each async for each in harness.jobs.ReadLogs(LogQuery(job=job_id))]
        assert [int(entry.text) for entry in entries] == list(range(end - len(entries), end))
        assert 0.8 * MAX_LOG_BYTES < sum(entry.ByteSize() for entry in entries) <= MAX_LOG_BYTES
