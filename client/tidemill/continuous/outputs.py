"""Where a stream's batches are committed: by the coordinator, or on the client."""

import posixpath
from contextlib import suppress

from tidemill.connection import Connection
from tidemill_core.storage.committer import OutputCommitter
from tidemill_core.storage.filesystem import translate_os_errors
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.store_client import StoreClient
from tidemill_core.storage.stream_checkpoints import STATE_PREFIX
from tidemill_core.storage.stream_committer import StreamCommitter
from tidemill_proto.continuous_pb2 import CommitRequest, CommitResult
from tidemill_proto.job_pb2 import Output, StagedFile

type StreamOutput = ClusterOutput | ClientOutput


class ClusterOutput:
    """An output that the coordinator and the workers can reach."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._state_directory = ""

    def commit(self, request: CommitRequest) -> CommitResult:
        result: CommitResult = self._connection.call(self._connection.jobs.CommitBatch, request)
        self._state_directory = result.state_directory
        return result

    def get_state_url(self, name: str) -> str:
        return f"{self._state_directory}/{name}"

    def close(self, has_job_ended: bool) -> None:
        pass


class ClientOutput:
    """A client path, for a remote cluster.

    Tasks stage their files in the store, from which each batch is downloaded. The store keeps a
    copy of the current state files for later tasks.
    """

    def __init__(
        self, store: StoreClient, output: Output, job_id: str, local: OutputCommitter
    ) -> None:
        self._store = store
        self._remote = OutputCommitter(output, job_id, store)
        self._local = local
        self._committer = StreamCommitter(local)
        self._store_paths_by_state_name: dict[str, str] = {}

    def commit(self, request: CommitRequest) -> CommitResult:
        with translate_os_errors(f"transfer the output {self._local.display_path}"):
            for file in request.checkpoint.staged_files:
                self._store.call_with_retry(lambda file=file: self._download_file(file))  # type: ignore[misc]
                if file.final_name.startswith(STATE_PREFIX):
                    name = file.final_name.removeprefix(STATE_PREFIX)
                    path = self._remote.get_staged_path(file.staged_name)
                    self._store_paths_by_state_name[name] = path
            result = self._committer.commit(request)
            self._synchronize_state(result)
        return result

    def get_state_url(self, name: str) -> str:
        return self._store.get_url(self._store_paths_by_state_name[name])

    def close(self, has_job_ended: bool) -> None:
        with translate_os_errors(f"clean up beside {self._local.display_path}"):
            self._local.abort_job()
        if has_job_ended:
            # Otherwise the store's retention policy removes it.
            with suppress(OSError):
                self._store.remove(self._remote.parent_directory)

    def _download_file(self, file: StagedFile) -> None:
        source = self._remote.get_staged_path(file.staged_name)
        with LOCAL.create(self._local.get_staged_path(file.staged_name)) as stream:
            stream.writelines(self._store.read_chunks(source, file.size, ""))

    def _synchronize_state(self, result: CommitResult) -> None:
        """Leave exactly the committed state files in the job's directory in the store."""
        paths_by_name = {}
        for file in result.checkpoint.state_files:
            if (path := self._store_paths_by_state_name.get(file.name)) is None:
                path = self._remote.get_staged_path(f"state-{file.name}")
                source = posixpath.join(result.state_directory.removeprefix("file://"), file.name)
                self._upload_file(source, file.size, path)
            paths_by_name[file.name] = path
        self._store_paths_by_state_name = paths_by_name
        used_paths = set(paths_by_name.values())
        for entry in self._store.list_directory(self._remote.attempts_directory):
            if entry.path not in used_paths:
                self._store.remove(entry.path)

    def _upload_file(self, source: str, size: int, target: str) -> None:
        self._store.call_with_retry(
            lambda: self._store.write_files([(target, LOCAL.read_chunks(source, size, ""))])
        )
