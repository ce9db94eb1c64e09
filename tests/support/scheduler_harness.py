"""Sends events directly to the scheduler, and checks its invariants after each one."""

from support import plan_factories as plans
from support.fake_journal import SAVE_EFFECTS, make_recovery_events
from support.fake_worker import DEFAULT_FREE_DISK_BYTES
from support.scheduler_invariants import check_invariants
from tidemill_coordinator.scheduler import events
from tidemill_coordinator.scheduler.config import TICK_SECONDS
from tidemill_coordinator.scheduler.scheduler import apply_event
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_coordinator.scheduler.status import get_job_status
from tidemill_proto.cluster_pb2 import (
    AttemptReport,
    AttemptStatus,
    Heartbeat,
    RegisterWorker,
    ShuffleEndpoint,
)
from tidemill_proto.job_pb2 import Failure, Outcome, Progress, StagedFile, Success
from tidemill_proto.partition_sizes import pack_sizes


class SchedulerHarness:
    """Attempts are AttemptStatus messages. Storage steps end at once, unless blocked."""

    def __init__(self, **slots_by_worker):
        self.state = SchedulerState(incarnation=1)
        self.now = 1000.0
        self.saved = []
        self.effects = []
        self.attempts = {}
        self.assignments = {}
        self.progress = {}
        self.final_statuses = {}
        self.is_storage_blocked = False
        for name, slots in slots_by_worker.items():
            self.register_worker(name, slots)

    def send_event(self, event):
        effects = apply_event(self.state, event, self.now)
        check_invariants(self.state)
        self.effects += effects
        self.saved += [effect for effect in effects if isinstance(effect, SAVE_EFFECTS)]
        for effect in effects:
            match effect:
                case events.SaveAttempt(record):
                    self.attempts[record.status.id] = record.status
                case events.SendMessage(_, message) if message.HasField("assignment"):
                    self.assignments[message.assignment.attempt_id] = message.assignment
                case events.ArchiveJob(status):
                    self.final_statuses[status.id] = status
        for effect in effects:
            if isinstance(effect, events.StorageStep.__value__) and not self.is_storage_blocked:
                self.send_event(events.StorageStepEnded(effect))

    def submit_job(self, plan, name="job", **fields):
        self.saved.append(event := events.JobAccepted(plans.make_definition(plan, name, **fields)))
        self.send_event(event)

    def register_worker(
        self, name, slots=1, live_attempts=(), map_outputs=(), jobs=(), queue_capacity=0
    ):
        registration = RegisterWorker(
            worker_id=name,
            hosts=[f"{name}.host"],
            shuffle=ShuffleEndpoint(address=name),
            slots=slots,
            queue_capacity=queue_capacity,
            live_attempts=[attempt.id for attempt in live_attempts],
            map_output_attempt_ids=[attempt.id for attempt in map_outputs],
            jobs=jobs,
        )
        self.send_event(events.WorkerJoined(registration))

    def disconnect_worker(self, name):
        self.send_event(events.WorkerLost(name))

    def restart(self):
        self.state = SchedulerState(self.state.incarnation + 1)
        for recovered in make_recovery_events(self.saved):
            self.send_event(recovered)

    def advance_time(self, seconds, unresponsive=()):
        for _ in range(round(seconds / TICK_SECONDS)):
            self.now += TICK_SECONDS
            self.send_event(events.Tick())
            for name in self.get_worker_ids():
                if name not in unresponsive:
                    self.send_heartbeat(name)

    def send_heartbeat(self, name, disk_free_bytes=DEFAULT_FREE_DISK_BYTES):
        live_attempts = {
            attempt.id: self.progress.get(attempt.id, Progress())
            for attempt in self.get_running_attempts(worker_id=name)
        }
        heartbeat = Heartbeat(live_attempts=live_attempts, disk_free_bytes=disk_free_bytes)
        self.send_event(events.HeartbeatReceived(name, heartbeat))

    def report_success(self, attempt, partition_bytes=None, slot_seconds=0, **fields):
        assignment = self.assignments[attempt.id]
        sizes = partition_bytes or [10] * assignment.partitions
        defaults = {"counters": {"tasks": 1}, "partition_sizes": pack_sizes(sizes)}
        if not assignment.partitions:
            part = f"part-{assignment.part_number}"
            defaults["files"] = [StagedFile(staged_name=attempt.id, final_name=part)]
        return self._report_outcome(
            attempt, Outcome(success=Success(**defaults | fields)), slot_seconds
        )

    def report_failure(self, attempt, kind=Failure.USER_CODE, **fields):
        return self._report_outcome(attempt, Outcome(failure=Failure(kind=kind, **fields)))

    def _report_outcome(self, attempt, outcome, slot_seconds=0):
        report = AttemptReport(attempt_id=attempt.id, outcome=outcome, slot_seconds=slot_seconds)
        self.send_event(events.AttemptReported(attempt.worker_id, report))
        return attempt

    def finish_attempts(self, prefix="", **fields):
        """Report success until no task named `prefix`* is running, and return those attempts."""
        finished = []
        while attempts := self.get_running_attempts(prefix):
            finished.append(self.report_success(attempts[0], **fields))
        return finished

    def get_running_attempts(self, prefix="", worker_id=None):
        return [
            attempt
            for attempt in self.attempts.values()
            if attempt.state == AttemptStatus.RUNNING
            and attempt.task_name.startswith(prefix)
            and worker_id in (None, attempt.worker_id)
        ]

    def get_placements(self):
        return sorted(
            (attempt.task_name, attempt.worker_id) for attempt in self.get_running_attempts()
        )

    def get_started_tasks(self, prefix=""):
        return [
            attempt.task_name
            for attempt in self.attempts.values()
            if attempt.task_name.startswith(prefix)
        ]

    def get_worker_ids(self):
        return [worker.id for worker in self.state.workers.by_id.values() if worker.is_connected]

    def get_sent_messages(self, worker_id, kind):
        sends = [effect for effect in self.effects if isinstance(effect, events.SendMessage)]
        messages = [effect.message for effect in sends if effect.worker_id == worker_id]
        return [getattr(message, kind) for message in messages if message.HasField(kind)]

    def get_effects(self, kind):
        return [effect for effect in self.effects if isinstance(effect, kind)]

    def get_status(self, name="job"):
        if name in self.final_statuses:
            return self.final_statuses[name]
        return get_job_status(self.state, self.state.jobs[name], include_partitions=True)
