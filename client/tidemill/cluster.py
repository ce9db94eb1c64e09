"""`connect` and the `Cluster` client. Imports are lazy, so an embedded cluster starts early."""

# Keeps `inspect.signature` from evaluating the names that are imported under TYPE_CHECKING.
from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Self, Unpack

from tidemill.options import PathLike, SubmitOptions
from tidemill_core.errors import TidemillError, UsageError

if TYPE_CHECKING:
    from tidemill.caches import CacheRegistry, CacheSubmitter
    from tidemill.connection import Connection
    from tidemill.continuous.handle import StreamHandle
    from tidemill.embedded.launcher import EmbeddedCluster
    from tidemill.job_handle import JobHandle
    from tidemill.reports import JobReport, WorkerReport
    from tidemill.transfer.job_files import JobFiles
    from tidemill_core.jobs.physical_plan import PhysicalPlan
    from tidemill_proto.cluster_pb2 import JobStatus
    from tidemill_proto.job_pb2 import JobSpec

WINDOWS_ADVICE = (
    "Tidemill runs on Linux and macOS. On Windows, install it inside WSL (`wsl --install`), "
    "or run it with Docker (`docker compose up`)."
)
_KILL_TIMEOUT_SECONDS = 5

# The open results of `connect`, oldest first, with the thread that opened each.
_open_clusters: weakref.WeakKeyDictionary[Cluster, threading.Thread] = weakref.WeakKeyDictionary()
# For actions outside any `connect`, by the values of TIDEMILL_CLUSTER and TIDEMILL_TOKEN.
_shared_clusters: dict[tuple[str | None, str | None], Cluster] = {}
_registry_lock = threading.RLock()


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    slots: int | None = None,
    memory: str | int | None = None,
) -> Cluster:
    """Connect to the cluster at `address` or TIDEMILL_CLUSTER, or else start an embedded one.

    `token` defaults to TIDEMILL_TOKEN. `slots` (concurrent tasks) and `memory` (the budget per
    slot) apply only to an embedded cluster.
    """
    cluster = _create_cluster(address, token, slots, memory)
    with _registry_lock:
        _open_clusters[cluster] = threading.current_thread()
    return cluster


def get_default_cluster() -> Cluster:
    """Return the newest open cluster of this thread or else the main one, or a shared cluster."""
    with _registry_lock:
        for thread in (threading.current_thread(), threading.main_thread()):
            for cluster, owner in reversed(list(_open_clusters.items())):
                if owner is thread and cluster.is_open:
                    return cluster
        _check_not_in_task()
        key = os.environ.get("TIDEMILL_CLUSTER"), os.environ.get("TIDEMILL_TOKEN")
        if key not in _shared_clusters or not _shared_clusters[key].is_alive:
            _shared_clusters[key] = _create_cluster(None, None, None, None)
        return _shared_clusters[key]


def _check_not_in_task() -> None:
    from tidemill_core.code.import_state import importing_job
    from tidemill_core.side_files import is_task_process

    if is_task_process() and not importing_job.get():
        raise UsageError(
            "A function of the job calls an action, such as count() or collect(), which would run "
            "another job for each call. Run the action first and use its result, or use join."
        )


def _create_cluster(
    address: str | None, token: str | None, slots: int | None, memory: str | int | None
) -> Cluster:
    if sys.platform == "win32":
        raise UsageError(WINDOWS_ADVICE)
    from tidemill_core.code.import_state import importing_job

    if importing_job.get():
        raise UsageError(
            "A module of the job calls tm.connect() at import time, and so would each of its "
            'tasks. Put that call under `if __name__ == "__main__":`.'
        )
    if address := address or os.environ.get("TIDEMILL_CLUSTER"):
        if slots is not None or memory is not None:
            raise UsageError(
                f"slots and memory apply only to the embedded cluster. For {address}, "
                "pass them to `tidemill worker`."
            )
        from tidemill.connection import Connection

        return Cluster(connection=Connection(address, token))
    from tidemill.embedded.launcher import EmbeddedCluster

    return Cluster(embedded=EmbeddedCluster(slots, memory))


class Cluster:
    """The client that `connect` returns. Closing it kills its streams, and any embedded jobs."""

    def __init__(
        self, *, connection: Connection | None = None, embedded: EmbeddedCluster | None = None
    ) -> None:
        self._connection = connection
        self._embedded = embedded
        self._connect_lock = threading.Lock()
        self._is_closed = False
        # Called with "upload" or "download", the bytes transferred and the total bytes.
        self.on_transfer: Callable[[str, int, int], object] = lambda *progress: None
        self._client_files: JobFiles | None = None
        self._caches: CacheRegistry | None = None
        self._owner_pid = os.getpid()
        # A job may own temporary input files, which an embedded cluster reads in place.
        self._jobs_by_id: dict[str, object] = {}
        # Set if the process exits right after a submission, so that it cannot drive a stream.
        self.is_detached = False
        self._stream_handles: list[StreamHandle] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        while self._stream_handles and self.is_open:
            if (handle := self._stream_handles.pop()).is_driving:
                self.kill_with_timeout(lambda: handle)
        self._is_closed = True
        if self._caches:
            self._caches.close(release=not self.is_embedded)
        if self._client_files:
            self._client_files.close()
        if self._connection:
            self._connection.close()
        if self._embedded:
            self._embedded.stop()
        self._jobs_by_id.clear()

    @property
    def is_open(self) -> bool:
        """False after `close`, and in a forked child, where gRPC channels do not work."""
        return not self._is_closed and self._owner_pid == os.getpid()

    @property
    def is_alive(self) -> bool:
        return self.is_open and not (self._embedded and self._embedded.has_exited)

    @property
    def is_embedded(self) -> bool:
        return self._embedded is not None

    @property
    def connection(self) -> Connection:
        """The connection to the coordinator. Blocks until an embedded cluster has started."""
        if self._is_closed:
            raise UsageError("The cluster is closed. Use it inside its `with tm.connect()` block.")
        with self._connect_lock:
            if self._connection is None:
                assert self._embedded is not None
                self._connection = self._embedded.connect()
        return self._connection

    @property
    def client_files(self) -> JobFiles:
        from tidemill.transfer.job_files import LocalJobFiles, RemoteJobFiles

        connection = self.connection
        with self._connect_lock:
            if self._client_files is None:
                self._client_files = (
                    LocalJobFiles()
                    if self.is_embedded
                    else RemoteJobFiles(connection, lambda *progress: self.on_transfer(*progress))
                )
        return self._client_files

    def run(
        self,
        job: object,
        inputs: PathLike | Sequence[PathLike] | None = None,
        output: PathLike | None = None,
        **options: Unpack[SubmitOptions],
    ) -> JobReport:
        """Run `job`, or the job file at that path, and return its final report.

        Raise JobFailed unless it succeeds. Ctrl-C kills the job. On a terminal and in a notebook,
        it shows the job's progress and what its tasks print.
        """
        from tidemill.display.monitor import monitor_job

        with monitor_job(self) as wait_for_result:
            handle = self.submit(job, inputs, output, **options)
            try:
                return wait_for_result(handle)
            except KeyboardInterrupt as interrupt:
                self.kill_with_timeout(lambda: handle)
                # The frames inside gRPC would fill a notebook's screen.
                raise interrupt.with_traceback(None) from None
            finally:
                self._jobs_by_id.pop(handle.id, None)

    def submit(
        self,
        job: object,
        inputs: PathLike | Sequence[PathLike] | None = None,
        output: PathLike | None = None,
        **options: Unpack[SubmitOptions],
    ) -> JobHandle:
        """Submit `job`, or the job file at that path, and return a handle once it is accepted."""
        from tidemill.submission import to_path_list

        cache_handles: list[JobHandle] = []

        def submit_cache_job(
            cache_job: object, cache_options: SubmitOptions, job_ids: Mapping[str, str]
        ) -> str:
            cache_handles.append(self._submit_job(cache_job, [], "", cache_options, job_ids))
            return cache_handles[-1].id

        cache_jobs = self._bind_caches(job, options, submit_cache_job)
        handle = self._submit_job(
            job, to_path_list(inputs), os.fspath(output or ""), options, cache_jobs
        )
        handle.cache_handles = cache_handles
        if self.is_embedded:
            self._jobs_by_id[handle.id] = job
        return handle

    def _bind_caches(
        self, job: object, options: SubmitOptions, submit: CacheSubmitter
    ) -> Mapping[str, str]:
        """Return the cache job of each cached pipeline in `job`, and submit the missing ones."""
        from tidemill_core.jobs.compiler import list_cache_jobs

        jobs = list_cache_jobs(job)
        # Skipped records go to the job's output. With no reducers, most of a pipeline is cut off.
        skips_records = options.get("skip_bad_records") or options.get("skip_unreadable_records")
        if not jobs or skips_records or options.get("reducers") == 0:
            return {}
        # Memos are made from input files, so the steps before a cache must be in the job itself.
        if options.get("incremental"):
            return {}
        from tidemill.caches import CacheRegistry

        connection = self.connection
        with self._connect_lock:
            self._caches = caches = self._caches or CacheRegistry(connection)
        return caches.bind_caches(jobs, options, submit)

    def _submit_job(
        self,
        job: object,
        inputs: Sequence[str],
        output: str,
        options: SubmitOptions,
        cache_jobs: Mapping[str, str],
    ) -> JobHandle:
        from tidemill.job_handle import JobHandle
        from tidemill.submission import build_spec_and_plan

        spec, plan = build_spec_and_plan(
            job, inputs, output, options, lambda: self.client_files.store, cache_jobs
        )
        if plan.find_stream_source() is not None:
            return self._submit_stream(spec, plan, once=options.get("once", False))
        if options.get("once"):
            raise UsageError("--once is for a job that uses tm.read_stream, and this one does not.")
        return JobHandle(self, self._submit_spec(spec))

    def _submit_stream(self, spec: JobSpec, plan: PhysicalPlan, *, once: bool) -> JobHandle:
        from tidemill.connection import RECONNECT_TIMEOUT_SECONDS
        from tidemill.continuous.handle import StreamHandle
        from tidemill.continuous.submission import (
            add_stream_settings,
            compute_format_digest,
            open_source,
        )
        from tidemill_core.storage.store_client import StoreClient

        if self.is_detached:
            raise UsageError("A stream runs only as long as its command does. Remove --detach.")
        stream_input = plan.find_stream_source()
        assert stream_input is not None
        add_stream_settings(spec, plan, stream_input)
        # A stream outlasts an outage of the store for as long as it does one of the coordinator.
        store = (
            None
            if self.is_embedded
            else StoreClient(self.connection.channel, RECONNECT_TIMEOUT_SECONDS)
        )
        source = open_source(stream_input, store)
        try:
            handle = StreamHandle(self, self._submit_spec(spec), source, store)
        except BaseException:
            source.close()
            raise
        self._stream_handles = [*(each for each in self._stream_handles if each.is_driving), handle]
        return handle.start_driver(spec, compute_format_digest(plan), once=once)

    def _submit_spec(self, spec: JobSpec) -> JobStatus:
        from tidemill.job_handle import JobHandle

        connection = self.connection

        def send_spec() -> JobStatus:
            status: JobStatus = connection.call(connection.jobs.Submit, spec)
            return status

        self.client_files.prepare_submission(spec)
        try:
            return send_spec()
        except TidemillError:
            self.client_files.release_output(spec.payload.output)
            raise
        except KeyboardInterrupt:
            # The job may have been accepted. Submit is idempotent, so resending returns its id.
            self.kill_with_timeout(lambda: JobHandle(self, send_spec()))
            raise

    def job(self, job_id: str = "latest") -> JobHandle:
        """Return the handle for `job_id`, which is an id, a unique prefix of one, or "latest"."""
        from tidemill.job_handle import JobHandle
        from tidemill_proto.cluster_pb2 import JobQuery

        connection = self.connection
        return JobHandle(self, connection.call(connection.jobs.GetStatus, JobQuery(job=job_id)))

    def jobs(self, limit: int = 100) -> list[JobReport]:
        """Return the reports of up to `limit` jobs, newest first."""
        from tidemill.reports import JobReport
        from tidemill_proto.cluster_pb2 import ListJobsRequest

        response = self.connection.call(self.connection.jobs.ListJobs, ListJobsRequest(limit=limit))
        unfetched_ids = self.client_files.find_unfetched(response.jobs)
        reports = [
            JobReport.from_proto(job, is_unfetched=job.id in unfetched_ids) for job in response.jobs
        ]
        return sorted(reports, key=lambda job: -job.submitted_at)

    def workers(self) -> list[WorkerReport]:
        """Return a report for each live worker."""
        from tidemill.reports import WorkerReport
        from tidemill_proto.cluster_pb2 import ListWorkersRequest

        response = self.connection.call(self.connection.jobs.ListWorkers, ListWorkersRequest())
        return [WorkerReport.from_proto(worker) for worker in response.workers]

    def kill_with_timeout(self, get_handle: Callable[[], JobHandle]) -> JobReport | None:
        """Kill `get_handle()` and return its report, or None if the coordinator is unavailable."""
        from tidemill.connection import limit_reconnect_timeout

        try:
            with limit_reconnect_timeout(_KILL_TIMEOUT_SECONDS):
                return get_handle().kill()
        except TidemillError:
            return None
