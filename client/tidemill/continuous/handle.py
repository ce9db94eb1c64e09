"""`StreamHandle`, the handle of a continuous job that this process drives."""

from collections.abc import Iterator
from typing import Self

from tidemill.continuous.driver import StreamDriver
from tidemill.continuous.outputs import ClientOutput, ClusterOutput, StreamOutput
from tidemill.job_handle import ClusterClient, JobHandle
from tidemill.reports import JobReport
from tidemill.transfer.job_files import RemoteJobFiles
from tidemill_core.continuous.source import StreamSource
from tidemill_core.storage.store_client import StoreClient
from tidemill_proto.cluster_pb2 import JobStatus
from tidemill_proto.job_pb2 import JobSpec


class StreamHandle(JobHandle):
    def __init__(
        self,
        cluster: ClusterClient,
        status: JobStatus,
        source: StreamSource,
        store: StoreClient | None,
    ) -> None:
        super().__init__(cluster, status)
        files = cluster.client_files
        output: StreamOutput = ClusterOutput(cluster.connection)
        if store and isinstance(files, RemoteJobFiles) and status.output.client_path:
            local_committer = files.take_committer(status.output)
            output = ClientOutput(store, status.output, self.id, local_committer)
        self._driver = StreamDriver(cluster.connection, self.id, source, output, store)

    def start_driver(self, spec: JobSpec, format_digest: str, *, once: bool) -> Self:
        self._driver.start(spec, format_digest, once=once)
        return self

    @property
    def is_driving(self) -> bool:
        return not self._driver.wait_until_closed(0)

    def watch(self, timeout: float | None = None) -> Iterator[JobReport]:
        for report in super().watch(timeout):
            if report.has_ended:
                # The next run needs the driver to have released a local output.
                self._driver.request_stop()
                self._driver.wait_until_closed()
            yield report

    def stop(self, timeout: float | None = None) -> JobReport:
        """Commit the current batch, end the job, and return its final report as `result` does."""
        self._driver.request_stop()
        return self.result(timeout)
