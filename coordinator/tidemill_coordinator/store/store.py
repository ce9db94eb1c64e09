"""The coordinator's storage operations. Every method blocks, so call them in threads."""

import functools
import json
import os
import posixpath
import threading
from collections.abc import Iterable, Sequence

import grpc

from tidemill_coordinator.store.memos import DEFAULT_MAX_BYTES, MemoStore
from tidemill_coordinator.store.retention import RetentionManager
from tidemill_coordinator.store.service import StoreService
from tidemill_core import storage
from tidemill_core.errors import UsageError
from tidemill_core.storage import store_layout as layout
from tidemill_core.storage.committer import OutputCommitter, make_input_overlap_error
from tidemill_core.storage.filesystem import translate_os_errors
from tidemill_core.storage.staging import STAGING_SUFFIX
from tidemill_core.storage.store_filesystem import StoreFileSystem
from tidemill_core.storage.stream_committer import StreamCommitter
from tidemill_core.storage.urls import STORE, is_within, normalize_path, parse_store_url
from tidemill_proto.continuous_pb2 import CommitRequest, CommitResult
from tidemill_proto.job_pb2 import InputFile, Output, StagedFile
from tidemill_proto.store_pb2 import StoreDescription
from tidemill_proto.store_pb2_grpc import add_StoreServicer_to_server


class Store:
    def __init__(
        self,
        location: str | os.PathLike[str],
        embedded: bool = False,
        max_memo_bytes: int = DEFAULT_MAX_BYTES,
    ) -> None:
        url = storage.to_url(location)
        if url.startswith(STORE):
            raise UsageError("--store takes a directory, or an s3:// or hdfs:// URL.")
        self._embedded = embedded
        self._lock = threading.Lock()
        with translate_os_errors(f"use {location} as the store", UsageError):
            self.filesystem = StoreFileSystem(url)
            self._check_version(os.fspath(location))
        self.retention = RetentionManager(self.filesystem)
        self.memos = MemoStore(self.filesystem, max_memo_bytes, embedded)

    def _check_version(self, location: str) -> None:
        marker = self.filesystem.read_small_file(layout.MARKER)
        expected = json.dumps({"format": "tidemill-store", "version": layout.LAYOUT_VERSION})
        if marker not in (None, expected.encode()):
            raise UsageError(
                f"The store {location} is from another version of Tidemill. Use that version, "
                f"or remove {layout.RESERVED[1:]} from it, which contains no user files."
            )
        self.filesystem.make_directory("/", private=True)
        self.filesystem.make_directory(layout.RESERVED, private=True)
        for directory in (layout.INCOMING, layout.BLOBS, layout.KEYS, layout.OUTPUTS):
            self.filesystem.make_directory(directory)
        if marker is None:
            with self.filesystem.create(layout.MARKER) as file:
                file.write(expected.encode())

    @functools.cached_property
    def _probe(self) -> bytes:
        probe = os.urandom(16).hex().encode()
        with self.filesystem.create(layout.PROBE) as file:
            file.write(probe)
        return probe

    def get_description(self) -> StoreDescription:
        url = self.filesystem.backing_url
        if not url.startswith("file:"):
            return StoreDescription(url=url)
        with self._lock:
            return StoreDescription(url=url, probe=self._probe)

    def add_to_server(self, server: grpc.aio.Server) -> None:
        add_StoreServicer_to_server(StoreService(self), server)

    def check_not_reserved(self, path: str) -> None:
        """Raise UsageError unless users may write or remove `path`."""
        layout.check_not_reserved(normalize_path(path, path))

    def list_inputs(self, pattern: str, partition_filter: str = "") -> list[InputFile]:
        return storage.list_inputs(pattern, self.filesystem, partition_filter)

    def check_inputs_unchanged(self, files: Iterable[InputFile]) -> None:
        storage.check_inputs_unchanged(files, self.filesystem)

    def lock_output(self, output: Output, job_id: str, inputs: Sequence[InputFile] = ()) -> None:
        if not output.url:
            return
        acquire_lock = functools.partial(
            storage.lock_output, output, job_id, inputs, self.filesystem, durable=not self._embedded
        )
        if not output.url.startswith(STORE):
            acquire_lock()
            return
        path = parse_store_url(output.url)
        self.check_not_reserved(path)
        if output.client_path and output.overwrite:
            # The client checks the inputs that it listed, but may share this mount.
            real_output = os.path.realpath(output.client_path)
            for file in (file for file in inputs if file.url.startswith("file://")):
                if is_within(os.path.realpath(file.url.removeprefix("file://")), real_output):
                    raise make_input_overlap_error(output.client_path, file)
        with self._lock, translate_os_errors(f"lock {output.client_path or output.url}"):
            if is_within(path, layout.OUTPUTS):
                self._check_no_concurrent_job(output, posixpath.dirname(path))
            acquire_lock()

    def _check_no_concurrent_job(self, output: Output, directory: str) -> None:
        """Raise UsageError if another job is writing to the same client path as `output`.

        Store directories for the same client path have the same name prefix.
        """
        prefix = posixpath.basename(directory).partition("-")[0]
        for other in self.filesystem.list_directory(
            layout.OUTPUTS, lambda name: name.startswith(prefix)
        ):
            try:
                staging = self.filesystem.list_directory(
                    other.path, lambda n: n.endswith(STAGING_SUFFIX)
                )
            except FileNotFoundError:
                continue
            if other.path != directory and any(entry.name.startswith(".") for entry in staging):
                raise UsageError(
                    f"The output {output.client_path} is being written by another job. "
                    "Find it with `tidemill jobs`, and wait for it or kill it."
                )

    def commit_output(self, output: Output, job_id: str, files: Sequence[StagedFile]) -> None:
        if output.url:
            storage.commit_output(output, job_id, files, self.filesystem)

    def commit_batch(self, output: Output, request: CommitRequest) -> CommitResult:
        staging = OutputCommitter(output, request.job_id, self.filesystem)
        return StreamCommitter(staging).commit(request)

    def abort_output(self, output: Output, job_id: str) -> None:
        if output.url:
            storage.abort_output(output, job_id, self.filesystem)

    def remove_expired(self, urls_in_use: Iterable[str]) -> None:
        """Delete expired uploads and abandoned staging directories, except for `urls_in_use`."""
        with translate_os_errors("remove expired files from the store"):
            self.retention.remove_expired(urls_in_use)
