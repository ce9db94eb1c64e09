"""Routes for the cluster summary and the Prometheus metrics."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tidemill_coordinator.services.jobs_api import JobNotFoundError, JobsApi
from tidemill_coordinator.web.parameters import get_integer_parameter
from tidemill_coordinator.web.serializers import Json, serialize_job_summary, serialize_message
from tidemill_proto.cluster_pb2 import JobQuery, ListWorkersRequest, WorkerStatus

_JOB_STATES = ("queued", "running", "committing", "succeeded", "failed", "killed")
_WORKER_GAUGES = {
    "slots": "Tasks that the worker can run at once.",
    "slots_busy": "Tasks that the worker is running.",
    "slot_memory_bytes": "The memory budget of each of the worker's slots.",
    "disk_free_bytes": "Free space in the worker's scratch directory.",
}
_JOB_GAUGES = {
    "progress": "Progress of an unfinished job, from 0 to 1.",
    "tasks": "Tasks that an unfinished job is known to have.",
    "tasks_done": "Completed tasks of an unfinished job.",
}
# By the field of a stream's summary: the name of its gauge, and the help text.
_STREAM_GAUGES = {
    "watermark": ("watermark_seconds", "The event time up to which windows are closed."),
    "records_per_second": ("records_per_second", "The input rate over the last minute."),
    "batch_seconds": ("batch_seconds", "The time from the last batch's planning to its commit."),
    "committed_at": ("last_commit_seconds", "The Unix time of this run's last commit, or 0."),
    "batch_count": ("batches", "Committed batches, including those of earlier runs."),
    "input_records": ("input_records", "Committed input records, including earlier runs."),
    "late_records": ("late_records", "Records that came after their window was closed."),
    "state_bytes": ("state_bytes", "The size of the open windows' state."),
}


class ClusterRoutes:
    def __init__(self, jobs: JobsApi) -> None:
        self._jobs = jobs
        # Summaries of ended jobs are immutable, and each costs a journal read.
        self._ended_by_id: dict[str, Json] = {}

    def get_routes(self) -> list[Route]:
        return [Route("/api/cluster", self._get_cluster), Route("/metrics", self._get_metrics)]

    async def _get_cluster(self, request: Request) -> Response:
        history_limit = get_integer_parameter(request, "past", 100)
        unfinished, ended = self._list_job_ids()
        return JSONResponse(
            {
                "jobs": await self._get_summaries(unfinished + ended[:history_limit]),
                "has_more": len(ended) > history_limit,
                "workers": list(map(serialize_message, await self._list_workers())),
                "now": time.time(),
            }
        )

    async def _get_metrics(self, request: Request) -> Response:
        unfinished, ended = self._list_job_ids()
        gauges = _GaugeCollector(
            await self._get_summaries(unfinished + ended), await self._list_workers()
        )
        return Response(generate_latest(gauges), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def _list_job_ids(self) -> tuple[list[str], list[str]]:
        unfinished, ended = self._jobs.list_job_ids()
        for expired_id in self._ended_by_id.keys() - ended:
            del self._ended_by_id[expired_id]
        return unfinished, ended

    async def _list_workers(self) -> list[WorkerStatus]:
        workers = (await self._jobs.list_workers(ListWorkersRequest())).workers
        return sorted(workers, key=lambda worker: (worker.host, worker.id))

    async def _get_summaries(self, job_ids: Sequence[str]) -> list[Json]:
        summaries = []
        for job_id in job_ids:
            # A job can expire from the history while an earlier one is being read.
            with suppress(JobNotFoundError):
                summaries.append(self._ended_by_id.get(job_id) or await self._read_summary(job_id))
        return summaries

    async def _read_summary(self, job_id: str) -> Json:
        summary = serialize_job_summary(await self._jobs.get_status(JobQuery(job=job_id)))
        if summary["ended_at"]:
            self._ended_by_id[job_id] = summary
        return summary


@dataclass(frozen=True)
class _GaugeCollector:
    jobs: Sequence[Json]
    workers: Sequence[WorkerStatus]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        counts = Counter(job["state"] for job in self.jobs)
        help_text = "Jobs that are unfinished, or still in the history."
        yield _make_gauge(
            "jobs", help_text, "state", {state: counts[state] for state in _JOB_STATES}
        )
        for name, help_text in _JOB_GAUGES.items():
            values = {job["id"]: job[name] for job in self.jobs if not job["ended_at"]}
            yield _make_gauge(f"job_{name}", help_text, "job_id", values)
        yield from self._collect_streams()
        waiting_count = sum(job["tasks_waiting"] for job in self.jobs)
        help_text = "Tasks of all jobs that are ready to run and have no slot."
        yield GaugeMetricFamily("tidemill_tasks_waiting", help_text, waiting_count)
        yield GaugeMetricFamily("tidemill_workers", "Connected workers.", len(self.workers))
        for name, help_text in _WORKER_GAUGES.items():
            values = {worker.id: getattr(worker, name) for worker in self.workers}
            yield _make_gauge(f"worker_{name}", help_text, "worker", values)
        ages = {worker.id: time.time() - worker.last_heartbeat_at for worker in self.workers}
        help_text = "Time since the worker's last heartbeat."
        yield _make_gauge("worker_heartbeat_age_seconds", help_text, "worker", ages)

    def _collect_streams(self) -> Iterator[GaugeMetricFamily]:
        streams = {
            job["id"]: job["stream"] for job in self.jobs if job["stream"] and not job["ended_at"]
        }
        for field, (name, help_text) in _STREAM_GAUGES.items():
            values = {key: each[field] for key, each in streams.items() if each[field] is not None}
            yield _make_gauge(f"stream_{name}", help_text, "job_id", values)
        for unit in ("files", "records"):
            values = {
                key: each["backlog"]
                for key, each in streams.items()
                if each["backlog_unit"] == unit
            }
            help_text = f"Input {unit} that have arrived and are not committed."
            yield _make_gauge(f"stream_backlog_{unit}", help_text, "job_id", values)


def _make_gauge(
    name: str, help_text: str, label: str, values: dict[str, float]
) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"tidemill_{name}", help_text, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
