"""Deterministic simulation: injects random faults, then checks that every job ends correctly.

PYTHONPATH=tests python -m support.scheduler_simulation SEEDS [FIRST_SEED]
"""

import re
import sys
from collections import Counter, defaultdict, deque
from copy import deepcopy
from random import Random

from support import plan_factories as plans
from support.fake_journal import SAVE_EFFECTS, make_recovery_events
from support.fake_worker import FakeWorker, merge_lineages, needs_another_round
from support.scheduler_invariants import check_invariants
from tidemill_coordinator.scheduler import config, events
from tidemill_coordinator.scheduler.scheduler import apply_event
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_proto.cluster_pb2 import JobStatus
from tidemill_proto.job_pb2 import Failure
from tidemill_proto.journal_pb2 import JobRecord

JOB_COUNT = 3
MAX_FAULT_FREE_ROUNDS = 300
TICKS_PER_HEARTBEAT = 6


class Simulation:
    def __init__(self, seed):
        self.random = Random(seed)
        self.now = 1000.0
        self.state = SchedulerState(incarnation=1)
        self.workers = {}
        self.streams = {}
        # Transactions that are not written yet, each with the actions that wait for it.
        self.pending_transactions = deque()
        # Written transactions, and how many of them would survive a power failure.
        self.written_transactions = []
        self.synced_count = 0
        self.storage_steps = []
        # What a coordinator leaves when it is taken over: open streams, and started storage steps.
        self.stale_connections = set()
        self.stale_storage_steps = []
        # The ids of the attempts that workers have run to the end, by (job id, stage, task).
        self.finished_attempt_ids = defaultdict(list)
        self.plans = {}
        self.random_jobs = set()
        # By cache job: added to its stage indexes in lineages, which its readers inherit.
        self.stage_offsets = Counter()
        self.staged = {}
        self.committed = {}
        self.aborted = set()
        self.ended = {}
        self.killed = set()
        # As (job id, stage, task): tasks that crash their worker instead of finishing.
        self.poison_tasks = set()
        self.removed_worker_ids = set()
        self.failures_by_task = Counter()
        self.event_counts = Counter()

    def run(self, faults=None):
        for _ in range(self.random.randint(1, 3)):
            self.add_worker()
        self.submit_job()
        # Each seed uses a subset of the faults, so that some seeds stress a single one.
        faults = faults or self.random.sample(FAULTS, self.random.randint(1, len(FAULTS)))
        for _ in range(self.random.randrange(20, 70)):
            if len(self.ended) == JOB_COUNT:
                break
            if not self.state.jobs:
                self.submit_job()
            if self.random.random() < 0.4:
                self.random.choice(faults)(self)
            self.run_round(step_probability=0.6)
        self.run_without_faults()
        self.check_final_states()

    def send_event(self, event):
        effects = apply_event(self.state, event, self.now)
        check_invariants(self.state)
        saves = [event] if isinstance(event, events.JobAccepted) else []
        actions = []
        for effect in effects:
            if isinstance(effect, SAVE_EFFECTS):
                saves.append(effect)
            elif isinstance(effect, events.SendMessage):
                actions.append((self.streams[effect.worker_id], effect.message))
            elif isinstance(effect, events.DisconnectWorker):
                self.close_stream(effect.worker_id)
                self.event_counts["timeout"] += 1
            else:
                actions.append((None, effect))
        if saves or actions:
            self.pending_transactions.append((saves, actions))

    def write_journal(self):
        while self.pending_transactions:
            saves, actions = self.pending_transactions.popleft()
            self.written_transactions.append(saves)
            for save in saves:
                self.record_save(save)
            for connection, action in actions:
                (connection.to_worker if connection else self.storage_steps).append(action)

    def record_save(self, save):
        match save:
            case events.JobAccepted(definition):
                self.plans[definition.id] = definition.spec.plan
                self.synced_count = len(self.written_transactions)
            case events.SaveJob(record):
                if record.phase in (JobRecord.COMMITTING, JobRecord.ABORTING):
                    self.synced_count = len(self.written_transactions)
                self.event_counts["stage_reset"] += any(
                    stage.epoch and not stage.converged for stage in record.stages
                )
            case events.SaveAttempt(record):
                self.event_counts["speculation"] += record.status.backup
            case events.ArchiveJob(status):
                assert self.ended.setdefault(status.id, status).state == status.state

    def run_round(self, step_probability):
        """Let the journal, storage and each worker take each step with `step_probability`."""

        def should_step():
            return self.random.random() < step_probability

        if should_step():
            self.write_journal()
        if self.storage_steps and should_step():
            self.run_storage_step(self.storage_steps.pop(0))
        if self.stale_storage_steps and should_step():
            self.apply_storage_step(self.stale_storage_steps.pop(0))
            self.event_counts["stale_storage_step"] += 1
        for worker in list(self.workers.values()):
            if not worker.is_suspended:
                is_stale = worker.connection in self.stale_connections
                if (is_stale or not worker.connection) and should_step():
                    worker.connect()
                while worker.connection and worker.connection.to_worker and should_step():
                    worker.handle_message(worker.connection.to_worker.popleft())
                for attempt_id in list(worker.running)[: worker.slots]:
                    if worker.id in self.workers and should_step():
                        assignment = worker.running[attempt_id]
                        task = assignment.job_id, assignment.stage, assignment.task
                        self.finished_attempt_ids[task].append(attempt_id)
                        worker.finish_attempt(attempt_id)
            while worker.connection and worker.connection.to_coordinator and should_step():
                self.receive_message(worker, worker.connection.to_coordinator.popleft())

    def receive_message(self, worker, message):
        if worker.connection in self.stale_connections:
            return
        match message.WhichOneof("kind"):
            case "registration":
                self.streams[worker.id] = worker.connection
                self.send_event(events.WorkerJoined(message.registration))
            case "heartbeat":
                self.send_event(events.HeartbeatReceived(worker.id, message.heartbeat))
            case "revoked":
                self.send_event(events.AttemptRevoked(worker.id, message.revoked))
            case "draining":
                self.send_event(events.DrainRequested(worker.id))
            case "map_outputs_copied":
                self.send_event(events.CopyReported(worker.id, message.map_outputs_copied))
            case "report":
                self.send_event(events.AttemptReported(worker.id, deepcopy(message.report)))

    def run_storage_step(self, step):
        self.apply_storage_step(step)
        self.send_event(events.StorageStepEnded(step))

    def apply_storage_step(self, step):
        if isinstance(step, events.CommitOutput):
            assert step.job_id not in self.aborted
            files = list(step.files)
            assert self.committed.setdefault(step.job_id, files) == files
        elif isinstance(step, events.AbortOutput):
            assert step.job_id not in self.committed
            self.aborted.add(step.job_id)

    def tick(self):
        self.now += config.TICK_SECONDS
        self.send_event(events.Tick())
        if self.state.tick_count % TICKS_PER_HEARTBEAT == 0:
            for worker in self.workers.values():
                if not worker.is_suspended:
                    worker.send_heartbeat()

    def close_stream(self, worker_id):
        connection = self.streams.pop(worker_id)
        worker = self.workers.get(worker_id)
        if worker and worker.connection is connection:
            worker.connection = None

    def choose_worker(self):
        if not self.workers:
            self.add_worker()
        return self.random.choice(list(self.workers.values()))

    def add_worker(self):
        self.event_counts["workers"] += 1
        name = f"w{self.event_counts['workers']}"
        self.workers[name] = FakeWorker(self, name, slots=self.random.randint(1, 2))

    def submit_job(self):
        if self.event_counts["jobs"] == JOB_COUNT:
            return
        self.event_counts["jobs"] += 1
        draw_count = lambda: self.random.randint(1, 3)  # noqa: E731
        plan_factories = [
            lambda: plans.make_map_only_plan(
                2 * draw_count(), hosts=lambda index: [f"host{index % 4}"]
            ),
            lambda: plans.make_linear_plan(2 * draw_count(), 2 * draw_count()),
            lambda: plans.make_linear_plan(
                draw_count(), *[self.random.randrange(3) for _ in range(draw_count() + 1)]
            ),
            lambda: plans.make_loop_plan(
                draw_count(), draw_count() + 1, [self.random.randint(1, 2), draw_count()]
            ),
            lambda: plans.make_total_order_plan(draw_count(), draw_count()),
            lambda: plans.make_broadcast_plan(draw_count(), draw_count()),
            lambda: plans.make_static_join_plan(draw_count(), draw_count()),
            lambda: plans.make_branching_plan(draw_count(), draw_count()),
        ]
        name = f"job{self.event_counts['jobs']}"
        if self.random.random() < 0.5:
            self.random_jobs.add(name)
        job_plan, priority = self.random.choice(plan_factories)(), self.random.randint(-5, 5)
        self.send_event(
            events.JobAccepted(plans.make_definition(job_plan, name, priority=priority))
        )

    def kill_job(self):
        if self.state.jobs and self.random.random() < 0.1:
            self.killed.add(job_id := self.random.choice(list(self.state.jobs)))
            self.send_event(events.KillRequested(job_id))

    def break_stream(self, worker=None):
        worker = worker or self.choose_worker()
        worker.connection = None
        # The coordinator may notice only at the heartbeat timeout or the next registration.
        if worker.id in self.streams and self.random.random() < 0.7:
            del self.streams[worker.id]
            self.send_event(events.WorkerLost(worker.id))

    def kill_worker(self):
        self.remove_worker(self.choose_worker())
        if self.random.random() < 0.7:
            self.add_worker()

    def remove_worker(self, worker):
        self.removed_worker_ids.add(worker.id)
        self.break_stream(self.workers.pop(worker.id))

    def drain_worker(self):
        worker = self.choose_worker()
        worker.is_draining = True
        worker.send(draining=True)
        if self.random.random() < 0.7:
            self.add_worker()

    def poison_task(self):
        if self.state.jobs and self.random.random() < 0.2:
            self.poison_tasks.add((self.random.choice(list(self.state.jobs)), 0, 0))

    def toggle_suspended(self):
        worker = self.choose_worker()
        worker.is_suspended = not worker.is_suspended

    def advance_time(self):
        """Advance the clock and deliver messages, without finishing any attempt."""
        for _ in range(self.random.choice([1, 2, 11, 18])):
            self.tick()
            for worker in self.workers.values():
                while worker.connection and worker.connection.to_coordinator:
                    self.receive_message(worker, worker.connection.to_coordinator.popleft())

    def crash_coordinator(self):
        if self.random.random() < 0.3:
            del self.written_transactions[
                self.random.randint(self.synced_count, len(self.written_transactions)) :
            ]
        for worker in self.workers.values():
            worker.connection = None
        self.recover_from_journal()

    def take_over(self):
        """Replace a suspended coordinator. Unlike a crash, that closes no stream.

        Until a worker follows, it still receives what was sent, and what it sends is lost.
        """
        if self.random.random() < 0.5:
            # The suspension came just after a transaction, and before its messages were delivered.
            self.write_journal()
        self.stale_connections.update(
            worker.connection for worker in self.workers.values() if worker.connection
        )
        self.stale_storage_steps += self.storage_steps
        self.event_counts["takeover"] += bool(self.state.jobs)
        self.recover_from_journal()

    def recover_from_journal(self):
        self.pending_transactions.clear()
        self.storage_steps.clear()
        self.streams.clear()
        self.state = SchedulerState(self.state.incarnation + 1)
        for recovered in make_recovery_events(
            save for saves in self.written_transactions for save in saves
        ):
            self.send_event(recovered)
            self.event_counts["recovery"] += 1

    def disrupt_messages(self):
        """Drop, duplicate or delay a message, if the protocol tolerates that for its kind."""
        if connection := self.choose_worker().connection:
            queue = self.random.choice([connection.to_coordinator, connection.to_worker])
            kind = queue[0].WhichOneof("kind") if queue else None
            if kind in ("report", "heartbeat", "acknowledged", "cancel"):
                message = queue.popleft()
                queue.extend([message] * self.random.randrange(3))
            elif kind == "assignment":
                queue.popleft()
                connection.assignments_received += 1

    def lose_file(self):
        worker = self.choose_worker()
        if worker.map_outputs:
            del worker.map_outputs[self.random.choice(list(worker.map_outputs))]

    def fill_disk(self):
        self.choose_worker().send_heartbeat(disk_free_bytes=0)

    def fail_attempt(self):
        worker = self.choose_worker()
        for attempt_id, assignment in list(worker.running.items())[:1]:
            self.failures_by_task[assignment.job_id, assignment.stage, assignment.task] += 1
            kind = self.random.choice([Failure.CRASH, Failure.DISK_FULL])
            worker.finish_attempt(attempt_id, Failure(kind=kind))

    def run_without_faults(self):
        if all(worker.is_draining for worker in self.workers.values()):
            self.add_worker()
        for worker in self.workers.values():
            worker.is_suspended = False
        for _ in range(MAX_FAULT_FREE_ROUNDS):
            if not (self.state.jobs or self.pending_transactions):
                break
            self.run_round(step_probability=1)
            if not (self.pending_transactions or self.storage_steps):
                self.tick()
        assert not self.state.jobs, "the faults have stopped, but a job does not end"
        # Registering again cleans up after any message that a worker missed.
        for worker in self.workers.values():
            worker.connect()
        for _ in range(3):
            self.run_round(step_probability=1)
        assert not any(
            fake_worker.map_outputs
            or fake_worker.running
            or fake_worker.reports
            or fake_worker.jobs
            for fake_worker in self.workers.values()
        )

    def check_final_states(self):
        assert self.ended.keys() == self.plans.keys()
        for job_id, status in self.ended.items():
            self.event_counts[JobStatus.State.Name(status.state)] += 1
            if status.state == JobStatus.SUCCEEDED:
                self.check_output(status, self.plans[job_id], self.committed[job_id])
            elif status.state == JobStatus.KILLED:
                assert job_id in self.killed
            elif status.failure.kind == Failure.WORKER_LOST:
                self.event_counts["poison"] += any(task[0] == job_id for task in self.poison_tasks)
                crashed_ids = set(re.findall(r"\bw\d+", status.failure.message))
                assert len(crashed_ids) >= config.MAX_CRASHES_FOR_LAST_WORKER, status.failure
                assert self.removed_worker_ids or self.event_counts["timeout"], status.failure
            else:
                failures = [n for task, n in self.failures_by_task.items() if task[0] == job_id]
                assert max(failures, default=0) >= config.MAX_TASK_FAILURES, status.failure

    def check_output(self, status, plan, files):
        lineage = merge_lineages(self.staged[file.staged_name] for file in files)
        assert sorted(file.final_name for file in files) == sorted(
            f"part-{number}" for number in range(len(files))
        )
        task_count = 0
        has_converged = False
        for index, (stage, stage_status) in enumerate(zip(plan.stages, status.stages, strict=True)):
            if stage.HasField("repeat"):
                read = {task: value for task, value in lineage.items() if task[0] < index}
                has_converged = has_converged or not needs_another_round(read, index)
                assert stage_status.dropped == has_converged
            if not stage.result:
                task_indexes = sorted(task for stage_index, task in lineage if stage_index == index)
                assert task_indexes == list(range(stage_status.tasks))
                assert stage_status.dropped or stage_status.tasks_done == stage_status.tasks > 0
                task_count += len(task_indexes)
        self.check_counters(status, task_count)

    def check_counters(self, status, task_count):
        assert status.counters["tasks"] == task_count


FAULTS = [
    Simulation.add_worker,
    Simulation.submit_job,
    Simulation.kill_job,
    Simulation.break_stream,
    Simulation.kill_worker,
    Simulation.drain_worker,
    Simulation.poison_task,
    Simulation.toggle_suspended,
    Simulation.advance_time,
    Simulation.crash_coordinator,
    Simulation.take_over,
    Simulation.disrupt_messages,
    Simulation.lose_file,
    Simulation.fill_disk,
    Simulation.fail_attempt,
]


def run_simulations(seeds, simulation_class=Simulation):
    """Return, for each event name, the number of `seeds` in which the event occurred."""
    event_counts = Counter()
    for seed in seeds:
        simulation = simulation_class(seed)
        try:
            simulation.run()
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
        event_counts.update(name for name, count in simulation.event_counts.items() if count)
    return event_counts


if __name__ == "__main__":
    count, first = map(int, [*sys.argv[1:], 0][:2])
    event_counts_by_name = run_simulations(range(first, first + count))
    print(f"{count} seeds passed. Seeds with each event: {dict(event_counts_by_name)}")
