"""Drives a real coordinator, with TLS and its journal, by workers whose tasks take no time.

Each simulated worker has its own connection, heartbeats as a real one does, and reports the size of
every partition. No data is read or shuffled.

    python -m benchmarks.coordinator_scale [--workers 1000] [--maps 100000] [--reducers 1000]
"""

import argparse
import asyncio
import os
import resource
import sys
import time
import uuid
from functools import lru_cache

import psutil

from benchmarks import BenchmarkError
from benchmarks.cluster import DaemonCluster
from tidemill_core.sizes import GB, MB, format_size
from tidemill_proto import cluster_pb2, job_pb2, message_batches, partition_sizes
from tidemill_proto.channels import open_aio_channel
from tidemill_proto.cluster_pb2 import JobQuery, JobStatus, WorkerMessage
from tidemill_proto.cluster_pb2_grpc import JobsStub, WorkersStub
from tidemill_proto.credentials import TlsIdentity, Token
from tidemill_worker.daemon.task_tracker import QUEUE_CAPACITY_PER_SLOT

SPLIT_BYTES = 1 * MB
MAX_CONCURRENT_CONNECTS = 50
MEMORY_SAMPLE_SECONDS = 0.05


# Real workers decompress their copies in parallel, each on its own host.
_decompress_once = lru_cache(maxsize=1)(message_batches.decompress_message)


class SimulatedWorker:
    def __init__(
        self, worker_index: int, slots: int, reducers: int, task_counts: dict[int, int]
    ) -> None:
        """All workers share `task_counts`, by stage. Stage i writes shuffle i."""
        self._registration = cluster_pb2.RegisterWorker(
            worker_id=f"simulated-{worker_index}",
            hosts=[f"host-{worker_index}"],
            shuffle=cluster_pb2.ShuffleEndpoint(
                address="nowhere", certificate=TlsIdentity.generate().certificate
            ),
            slots=slots,
            queue_capacity=slots * QUEUE_CAPACITY_PER_SLOT,
        )
        self._task_counts = task_counts
        self._success = job_pb2.Success(
            counters={f"counter_{index}": 1 for index in range(8)},
            digest=bytes(16),
            partition_sizes=partition_sizes.pack_sizes([SPLIT_BYTES // reducers] * reducers),
        )
        self._outbox: asyncio.Queue[WorkerMessage] = asyncio.Queue()
        self._unacknowledged: dict[str, job_pb2.Progress] = {}
        self._assignment_count = 0
        self.joined = asyncio.Event()

    async def run_session(self, address: str, token: Token) -> None:
        async with open_aio_channel(address, token) as channel, asyncio.TaskGroup() as tasks:
            stream = WorkersStub(channel).Connect()
            await stream.write(WorkerMessage(registration=self._registration))
            response = (await stream.read()).register_response
            self.joined.set()
            tasks.create_task(self._send_heartbeats(response.heartbeat_seconds))
            tasks.create_task(self._send_messages(stream))
            while isinstance(message := await stream.read(), cluster_pb2.CoordinatorMessage):
                self._handle_message(message)
            raise BenchmarkError(
                f"{self._registration.worker_id} was disconnected by the coordinator."
            )

    def _handle_message(self, message: cluster_pb2.CoordinatorMessage) -> None:
        match message.WhichOneof("kind"):
            case "assignment":
                assignment = message.assignment
                self._assignment_count += 1
                self._task_counts[assignment.stage] = assignment.stage_tasks
                report = WorkerMessage()
                report.report.attempt_id = assignment.attempt_id
                report.report.outcome.success.CopyFrom(self._success)
                if not assignment.partitions:
                    report.report.outcome.success.ClearField("partition_sizes")
                self._unacknowledged[assignment.attempt_id] = job_pb2.Progress()
                self._outbox.put_nowait(report)
            case "map_output_locations" if (
                len(message.map_output_locations.attempt_ids)
                != self._task_counts[message.map_output_locations.shuffle]
            ):
                raise BenchmarkError("The map output locations do not list every map task.")
            case "compressed":
                self._handle_message(_decompress_once(message.compressed))
            case "batch":
                for inner_message in message.batch.messages:
                    self._handle_message(inner_message)
            case "acknowledged":
                self._unacknowledged.pop(message.acknowledged, None)

    async def _send_messages(self, stream) -> None:
        while True:
            for message in message_batches.batch_messages(
                await message_batches.drain_queue(self._outbox)
            ):
                await stream.write(message)

    async def _send_heartbeats(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            heartbeat = cluster_pb2.Heartbeat(
                live_attempts=self._unacknowledged,
                disk_free_bytes=GB,
                assignments_received=self._assignment_count,
            )
            self._outbox.put_nowait(WorkerMessage(heartbeat=heartbeat))


def make_job(daemons: DaemonCluster, maps: int, reducers: int) -> job_pb2.JobSpec:
    sparse = daemons.directory / "input"
    with sparse.open("wb") as file:
        file.truncate(maps * SPLIT_BYTES)
    # The coordinator reads all of a recently modified input, to checksum it.
    os.utime(sparse, (0, 0))
    files = job_pb2.FileInput(patterns=[sparse.as_uri()], splittable=True)
    stages = [
        job_pb2.Stage(name="map", inputs=[job_pb2.StageInput(files=files)], shuffle=0),
        job_pb2.Stage(name="reduce", inputs=[job_pb2.StageInput(shuffle=0)], output=True),
    ]
    return job_pb2.JobSpec(
        submission_id=uuid.uuid4().hex,
        plan=job_pb2.Plan(stages=stages, shuffles=[job_pb2.Shuffle(partitions=reducers)]),
        payload=job_pb2.Payload(output=job_pb2.Output(url=(daemons.directory / "output").as_uri())),
        split_bytes=SPLIT_BYTES,
    )


async def run_benchmark(daemons: DaemonCluster, options: argparse.Namespace) -> None:
    token, process = Token.decode(daemons.token), psutil.Process(daemons.coordinator.pid)
    peak_bytes = 0
    task_counts: dict[int, int] = {}

    async def sample_memory() -> None:
        nonlocal peak_bytes
        while True:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            await asyncio.sleep(MEMORY_SAMPLE_SECONDS)

    async with open_aio_channel(daemons.address, token) as channel, asyncio.TaskGroup() as group:
        tasks = [group.create_task(sample_memory())]
        for worker_index in range(options.workers):
            worker = SimulatedWorker(worker_index, options.slots, options.reducers, task_counts)
            tasks.append(group.create_task(worker.run_session(daemons.address, token)))
            if (options.workers - 1 - worker_index) % MAX_CONCURRENT_CONNECTS == 0:
                await worker.joined.wait()

        jobs, cpu_before, started = JobsStub(channel), process.cpu_times(), time.monotonic()
        status = await jobs.Submit(make_job(daemons, options.maps, options.reducers))
        async for latest in jobs.Watch(JobQuery(job=status.id)):
            status = latest
        seconds = time.monotonic() - started
        cpu_seconds = sum(process.cpu_times()[:2]) - sum(cpu_before[:2])
        workers_left = len((await jobs.ListWorkers(cluster_pb2.ListWorkersRequest())).workers)
        for task in tasks:
            task.cancel()

    # A merge stage may lie between the first and the last.
    maps, *later_stages = status.stages
    if status.state != JobStatus.SUCCEEDED or maps.tasks_done != options.maps:
        raise BenchmarkError(f"The job did not run every task. {status.failure.message}")
    map_seconds = maps.ended_at - maps.started_at
    completions = sum(stage.tasks_done for stage in status.stages)
    print(f"{options.workers:,} workers, {maps.tasks:,} maps, {options.reducers:,} reducers")
    print(f"whole job: {seconds:.1f} s, {completions / seconds:,.0f} completions a second")
    print(f"maps: {map_seconds:.1f} s, {maps.tasks / map_seconds:,.0f} completions a second")
    for stage in later_stages:
        print(f"{stage.name}: {stage.tasks:,} tasks, {stage.ended_at - stage.started_at:.1f} s")
    print(f"coordinator's CPU time: {1e6 * cpu_seconds / completions:.0f} µs a task")
    print(f"coordinator's peak memory: {format_size(peak_bytes)}")
    print(f"workers lost: {options.workers - workers_left}")
    print(f"attempts repeated: {sum(stage.retries for stage in status.stages)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=1000)
    parser.add_argument("--slots", type=int, default=1, help="of each worker")
    parser.add_argument("--maps", type=int, default=100_000)
    parser.add_argument("--reducers", type=int, default=1000)
    options = parser.parse_args()
    # The benchmark and the coordinator each need one socket per worker.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (min(hard_limit, 4 * options.workers + 1024), hard_limit)
    )
    try:
        with DaemonCluster(workers=0) as daemons:
            asyncio.run(run_benchmark(daemons, options))
    except* BenchmarkError as errors:
        sys.exit(str(errors.exceptions[0]))


if __name__ == "__main__":
    main()
