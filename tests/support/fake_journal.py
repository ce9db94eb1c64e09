"""A fake journal, for tests that drive the scheduler without the job tracker."""

from tidemill_coordinator.scheduler import events

SAVE_EFFECTS = (events.SaveJob, events.SaveAttempt, events.SavePartitionSums, events.ArchiveJob)


def make_recovery_events(saved):
    """Return the JobRecovered events for `saved`, a list of JobAccepted events and save effects."""
    definitions, records, attempts, sums = {}, {}, {}, {}
    for entry in saved:
        match entry:
            case events.JobAccepted(definition):
                definitions[definition.id] = definition
                attempts[definition.id], sums[definition.id] = {}, {}
            case events.SaveJob(record):
                records[record.id] = record
            case events.SaveAttempt(record):
                attempts[record.assignment.job_id][record.sequence] = record
            case events.SavePartitionSums(job_id, stage_index):
                sums[job_id][stage_index] = entry.to_record()
            case events.ArchiveJob(status):
                del definitions[status.id]
    return [
        events.JobRecovered(
            definition,
            records[job_id],
            list(attempts[job_id].values()),
            list(sums[job_id].values()),
        )
        for job_id, definition in definitions.items()
    ]
