"""Makes client paths available to a job: directly on an embedded cluster, else by transfer."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tidemill.connection import Connection
from tidemill_core.errors import UsageError
from tidemill_core.storage import is_client_path
from tidemill_core.storage.committer import OutputCommitter
from tidemill_core.storage.filesystem import translate_os_errors
from tidemill_core.storage.urls import STORE
from tidemill_proto.cluster_pb2 import JobStatus
from tidemill_proto.job_pb2 import FileInput, InputFile, JobSpec, Output

type JobFiles = LocalJobFiles | RemoteJobFiles


class LocalJobFiles:
    store = None

    def prepare_submission(self, spec: JobSpec) -> None:
        spec.payload.output.ClearField("client_path")
        patterns = (pattern for source in _iter_file_inputs(spec) for pattern in source.patterns)
        for url in (*patterns, spec.payload.output.url):
            if url.startswith(STORE):
                raise UsageError(f"{url} is in a cluster's store. Name the cluster with --cluster.")

    def fetch_output(self, status: JobStatus) -> None:
        pass

    def find_unfetched(self, statuses: Sequence[JobStatus]) -> set[str]:
        return set()

    def release_output(self, output: Output) -> None:
        pass

    def close(self) -> None:
        pass


class RemoteJobFiles:
    def __init__(
        self, connection: Connection, on_transfer: Callable[[str, int, int], object]
    ) -> None:
        from tidemill.transfer.outputs import TransferManager

        self._transfers = TransferManager(connection)
        self._on_transfer = on_transfer
        self.store = self._transfers.store

    def prepare_submission(self, spec: JobSpec) -> None:
        """Upload the client's files, and replace their URLs in `spec` with those of the copies."""
        files = [file for file in _iter_listed_files(spec) if is_client_path(file.name)]
        output = spec.payload.output
        if output.client_path:
            reserved = self._transfers.reserve_output(
                output.client_path,
                inputs=files,
                overwrite=output.overwrite,
                single_file=output.single_file,
                table_mode=output.table_mode,
                commit_id=output.commit_id,
            )
            output.MergeFrom(reserved)
        elif output.url.startswith("file://"):
            # The coordinator sees only the uploaded copies, so it cannot check for overlap.
            with translate_os_errors(f"write the output {output.url}", UsageError):
                OutputCommitter(output, "any").check_no_input_overlap(files)
        try:
            copies = self._transfers.upload_files(files, partial(self._on_transfer, "upload"))
        except BaseException:
            self.release_output(output)
            raise
        for file, copy in zip(files, copies, strict=True):
            file.CopyFrom(copy)

    def take_committer(self, output: Output) -> OutputCommitter:
        return self._transfers.take_committer(output)

    def fetch_output(self, status: JobStatus) -> None:
        if status.output.client_path and not status.output.is_stream:
            progress = partial(self._on_transfer, "download")
            self._transfers.fetch_output(status.output, status.id, progress)

    def find_unfetched(self, statuses: Sequence[JobStatus]) -> set[str]:
        """Return the ids of succeeded jobs whose output has not been downloaded."""
        ids_by_url = {
            status.output.url: status.id
            for status in statuses
            if status.state == JobStatus.SUCCEEDED and status.output.client_path
        }
        return {ids_by_url[url] for url in self._transfers.find_stored_outputs(list(ids_by_url))}

    def release_output(self, output: Output) -> None:
        if output.client_path:
            self._transfers.release_output(output)

    def close(self) -> None:
        self._transfers.close()


def _iter_file_inputs(spec: JobSpec) -> Iterator[FileInput]:
    for stage in spec.plan.stages:
        yield from (entry.files for entry in stage.inputs if entry.HasField("files"))


def _iter_listed_files(spec: JobSpec) -> Iterator[InputFile]:
    for source in _iter_file_inputs(spec):
        yield from source.files
    yield from (side_file.file for side_file in spec.payload.code.side_files)
