"""A worker for the simulation. Its tasks compute only their lineage.

A task's lineage maps each task upstream of it, itself included, to the value that this run of that
task drew. Two runs of a random task draw different values, so a lineage with two values for one
task shows that stale data was mixed with new.
"""

import zlib
from collections import deque
from random import Random

from tidemill_proto.cluster_pb2 import (
    AttemptReport,
    Heartbeat,
    MapOutputsCopied,
    RegisterWorker,
    ShuffleEndpoint,
    WorkerMessage,
)
from tidemill_proto.job_pb2 import Failure, Outcome, Progress, StagedFile, Success
from tidemill_proto.partition_sizes import pack_sizes

DEFAULT_FREE_DISK_BYTES = 2**40


def merge_lineages(lineages):
    merged = {}
    for lineage in lineages:
        for task, value in lineage.items():
            assert merged.setdefault(task, value) == value, f"two runs of {task} were mixed"
    return merged


def compute_digest(lineage):
    return zlib.crc32(repr(sorted(lineage.items())).encode())


def needs_another_round(lineage, stage):
    """Return whether the loop round `stage` requests another round after reading `lineage`."""
    return (compute_digest(lineage) + stage) % 3 > 0


def add_frequent_keys(success, partition_count):
    """The keys depend on the digest, so a map with other output changes the slices."""
    random = Random(success.digest)
    for index, sort_key in enumerate([b"a", b"b", b"c"]):
        if records := random.choice([0, 1000, 200_000]):
            partition = index // 2 % partition_count
            success.frequent_keys.add(sort_key=sort_key, partition=partition, records=records)
            success.shuffle_records += records


class SimulatedConnection:
    def __init__(self):
        self.to_coordinator = deque()
        self.to_worker = deque()
        self.assignments_received = 0


class FakeWorker:
    def __init__(self, simulation, name, slots):
        self.simulation = simulation
        self.id = name
        self.slots = slots
        self.host = f"host{simulation.random.randrange(3)}"
        self.queue_capacity = simulation.random.choice([0, 1, 4, 4])
        self.connection = None
        self.is_suspended = False
        self.is_draining = False
        self.running = {}
        self.reports = {}
        self.map_outputs = {}
        self.output_locations = {}
        self.jobs = {}

    def connect(self):
        self.connection = SimulatedConnection()
        registration = RegisterWorker(
            worker_id=self.id,
            hosts=[self.host],
            shuffle=ShuffleEndpoint(address=self.id),
            slots=self.slots,
            queue_capacity=self.queue_capacity,
            live_attempts=[*self.running, *self.reports],
            map_output_attempt_ids=list(self.map_outputs),
            jobs=list(self.jobs),
            is_draining=self.is_draining,
        )
        self.send(registration=registration)
        self.resend_reports()

    def send(self, **kind):
        if self.connection:
            self.connection.to_coordinator.append(WorkerMessage(**kind))

    def resend_reports(self):
        for report in self.reports.values():
            self.send(report=report)

    def send_heartbeat(self, disk_free_bytes=DEFAULT_FREE_DISK_BYTES):
        progress = Progress(bytes_done=self.simulation.random.randrange(3), bytes_total=10)
        live = dict.fromkeys([*self.running, *self.reports], progress)
        heartbeat = Heartbeat(live_attempts=live, disk_free_bytes=disk_free_bytes)
        if self.connection:
            heartbeat.assignments_received = self.connection.assignments_received
        self.send(heartbeat=heartbeat)
        self.resend_reports()

    def handle_message(self, message):
        match message.WhichOneof("kind"):
            case "map_output_locations":
                self.output_locations[
                    message.map_output_locations.job_id, message.map_output_locations.shuffle
                ] = message.map_output_locations
            case "assignment":
                self.connection.assignments_received += 1
                self.jobs[message.assignment.job_id] = None
                self.running[message.assignment.attempt_id] = message.assignment
            case "acknowledged":
                self.reports.pop(message.acknowledged, None)
            case "cancel":
                self.remove_attempt(message.cancel)
            case "revoke" if message.revoke in list(self.running)[self.slots :]:
                self.remove_attempt(message.revoke)
                self.send(revoked=message.revoke)
                self.simulation.event_counts["revocation"] += 1
            case "copy_map_outputs":
                self.copy_map_outputs(message.copy_map_outputs)
            case "drained":
                assert self.is_draining
                self.simulation.event_counts["drained"] += 1
                self.simulation.remove_worker(self)
            case "job_ended":
                self.jobs.pop(message.job_ended, None)
                for attempt_id in [*self.running, *self.reports, *self.map_outputs]:
                    if attempt_id.startswith(f"{message.job_ended}-"):
                        self.remove_attempt(attempt_id)

    def copy_map_outputs(self, request):
        source = self.simulation.workers.get(request.source.address)
        copied = MapOutputsCopied(source_worker_id=request.source_worker_id)
        for file in request.files:
            self.jobs[file.job_id] = None
            if source and not source.is_suspended and file.attempt_id in source.map_outputs:
                self.map_outputs[file.attempt_id] = source.map_outputs[file.attempt_id]
                copied.attempt_ids.append(file.attempt_id)
                self.simulation.event_counts["copy"] += 1
        self.send(map_outputs_copied=copied)

    def remove_attempt(self, attempt_id):
        for by_attempt in (self.running, self.reports, self.map_outputs):
            by_attempt.pop(attempt_id, None)

    def finish_attempt(self, attempt_id, failure=None):
        assignment = self.running[attempt_id]
        if (assignment.job_id, assignment.stage, assignment.task) in self.simulation.poison_tasks:
            self.simulation.remove_worker(self)
            self.simulation.add_worker()
            return
        del self.running[attempt_id]
        outcome = Outcome(failure=failure) if failure else self._run_attempt(assignment)
        self.reports[attempt_id] = AttemptReport(attempt_id=attempt_id, outcome=outcome)
        self.send(report=self.reports[attempt_id])

    def _run_attempt(self, assignment):
        simulation, job_id = self.simulation, assignment.job_id
        reads = [assignment.read] if assignment.HasField("read") else []
        reads += [assignment.static_read.read] if assignment.HasField("static_read") else []
        fetched, missing = [], []
        for read in (*reads, *assignment.broadcast_reads):
            locations = self.output_locations[job_id, read.shuffle]
            outputs = list(zip(locations.attempt_ids, locations.worker_indices, strict=True))
            if read.HasField("slice"):
                outputs = [
                    outputs[index]
                    for maps in read.slice.map_ranges
                    for index in range(maps.start, maps.end)
                ]
            for attempt_id, worker_index in (
                [outputs[read.partition]] if locations.one_to_one else outputs
            ):
                peer = simulation.workers.get(locations.peers[worker_index].address)
                if peer and not peer.is_suspended and attempt_id in peer.map_outputs:
                    fetched.append(peer.map_outputs[attempt_id])
                else:
                    missing.append(attempt_id)
        if missing:
            return Outcome(failure=Failure(kind=Failure.SHUFFLE_LOST, lost_attempts=missing))

        stage = simulation.plans[job_id].stages[assignment.stage]
        lineage = merge_lineages(fetched)
        run_count = 1 if assignment.writes_merge_input else assignment.partitions
        success = Success(counters={"tasks": 1}, partition_sizes=pack_sizes([7] * run_count))
        if stage.HasField("repeat") and needs_another_round(lineage, assignment.stage):
            success.counters["changed"] = 1
        for stage_index, results in zip(stage.needed_results, assignment.results, strict=True):
            lineage = merge_lineages([lineage, {(stage_index, -1): b",".join(results.results)}])
        random_value = simulation.random.randrange(3) if job_id in simulation.random_jobs else 0
        stage_key = assignment.stage + simulation.stage_offsets[job_id]
        lineage[stage_key, assignment.task] = (random_value, assignment.stage_tasks)
        if stage.result:
            success.result = b"%d" % compute_digest(lineage)
        elif stage.output:
            part = f"part-{assignment.part_number}"
            success.files.append(StagedFile(staged_name=assignment.attempt_id, final_name=part))
            simulation.staged[assignment.attempt_id] = lineage
        else:
            success.digest = b"%d" % compute_digest(lineage)
            self.map_outputs[assignment.attempt_id] = lineage
            if assignment.reports_frequent_keys:
                add_frequent_keys(success, assignment.partitions)
        return Outcome(success=success)
