"""The store proxy: gives task processes, which have no token, access to their own store files.

It has its own threads and gRPC channel, so that data transfers never delay a heartbeat.
"""

import errno
import functools
import posixpath
import secrets
import socket
import tempfile
import threading
from collections import OrderedDict
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self

from google.protobuf.message import DecodeError

from tidemill_core.errors import UsageError
from tidemill_core.storage.committer import OutputCommitter
from tidemill_core.storage.filesystem import make_os_error
from tidemill_core.storage.staged_parts import locate_staged_part
from tidemill_core.storage.store_client import StoreClient
from tidemill_core.storage.store_layout import parse_upload_url
from tidemill_core.storage.store_proxy_client import FrameChannel
from tidemill_core.storage.urls import STORE, STORE_PROXY_VARIABLE, parse_store_url
from tidemill_proto import store_pb2 as pb
from tidemill_proto.credentials import Token
from tidemill_proto.failover import FailoverChannel
from tidemill_proto.job_pb2 import Assignment, InputFile, Payload

MAX_CONNECTIONS = 512
_RETRY_TIMEOUT_SECONDS = 60
# A file up to this size is prefetched in one batch with the assignment's next small files.
_SMALL_RANGE_BYTES = 64 * 1024
_MAX_BATCH_RANGES = 64


class _AttemptPermissions:
    """The store paths that one attempt may read and write, computed lazily."""

    def __init__(self, payload: Payload, assignment: Assignment, store: StoreClient) -> None:
        self._payload = payload
        self._assignment = assignment
        self._store = store
        self._prefetched_by_path: dict[str, bytes] = {}

    @functools.cached_property
    def _readable_paths(self) -> set[str]:
        files = [part.file for part in self._assignment.ranges]
        files += [side_file.file for side_file in self._payload.code.side_files]
        files += [InputFile(url=file.url) for file in self._assignment.batch.state_files]
        output, job_id = self._payload.output, self._assignment.job_id
        if output.url.startswith(STORE):
            parts = self._assignment.rewrite.parts
            files += [locate_staged_part(output, job_id, part, self._store) for part in parts]
        return {
            upload.blob_path
            if (upload := parse_upload_url(file.url))
            else parse_store_url(file.url)
            for file in files
            if file.url.startswith(STORE)
        }

    @functools.cached_property
    def _small_files(self) -> OrderedDict[str, pb.StoreRange]:
        return OrderedDict(
            (path, pb.StoreRange(path=path, size=file.size, version=file.version, end=file.size))
            for file in (part.file for part in self._assignment.ranges)
            if file.url.startswith(STORE) and file.version and file.size <= _SMALL_RANGE_BYTES
            for path in [parse_store_url(file.url)]
        )

    def read_range(self, requested_range: pb.StoreRange, frames: FrameChannel) -> None:
        path = requested_range.path
        # A task copies its own staged files to its memo.
        if not (
            path in self._readable_paths or (self._assignment.memo.url and self._is_writable(path))
        ):
            raise make_os_error(errno.EACCES, "It is not an input of this task")
        if requested_range.path in self._small_files:
            self._prefetch_batch(requested_range.path)
        if (data := self._prefetched_by_path.get(requested_range.path)) is not None:
            frames.send(data[requested_range.start : requested_range.end])
            return
        with closing(self._store.read_ranges(pb.StoreRanges(ranges=[requested_range]))) as chunks:
            for chunk in chunks:
                frames.send(chunk)

    def _prefetch_batch(self, first_path: str) -> None:
        pending_ranges = self._small_files
        batch = [pending_ranges.pop(first_path)]
        while pending_ranges and len(batch) < _MAX_BATCH_RANGES:
            batch.append(pending_ranges.popitem(last=False)[1])
        self._prefetched_by_path = {}
        # After an error, each file is read separately so that the error names the right one.
        with suppress(OSError):
            contents = self._store.read_ranges_fully(batch)
            self._prefetched_by_path = dict(zip((f.path for f in batch), contents, strict=True))

    def _is_writable(self, path: str) -> bool:
        output, assignment = self._payload.output, self._assignment
        directory, name = posixpath.split(path)
        return self._store.get_url(path) == assignment.memo.url or (
            output.url.startswith(STORE)
            and directory
            == OutputCommitter(output, assignment.job_id, self._store).attempts_directory
            and name.startswith(f"{assignment.attempt_id}.")
        )

    def write_file(self, path: str, frames: FrameChannel) -> None:
        if not self._is_writable(path):
            raise make_os_error(errno.EACCES, "It is not an output of this task")
        # The upload cannot be retried, so first wait until the coordinator is available.
        self._store.get_description()
        self._store.write_files([(path, frames.receive())])


class ProxyCredential:
    """The key with which one task process authenticates to the proxy."""

    def __init__(self, proxy: StoreProxy, socket_path: str) -> None:
        self._proxy = proxy
        self._key = secrets.token_hex(16)
        self.environment = {STORE_PROXY_VARIABLE: f"{self._key}:{socket_path}"}

    def grant_access(self, payload: Payload, assignment: Assignment) -> None:
        """Replace this key's permissions with those for `assignment`."""
        self._proxy.permissions_by_key[self._key] = _AttemptPermissions(
            payload, assignment, self._proxy.store
        )

    def close(self) -> None:
        self._proxy.permissions_by_key.pop(self._key, None)


class StoreProxy:
    def __init__(self, cluster_address: str, token: Token) -> None:
        self._resources = ExitStack()
        channel = self._resources.enter_context(FailoverChannel(cluster_address, token))
        self.store = StoreClient(channel, _RETRY_TIMEOUT_SECONDS)
        self.permissions_by_key: dict[str, _AttemptPermissions] = {}
        self._connection_limit = threading.Semaphore(MAX_CONNECTIONS)
        self._is_closing = False

    def __enter__(self) -> Self:
        # Not under $TMPDIR or the scratch directory, because a socket's path must be short.
        directory = tempfile.TemporaryDirectory(
            prefix="tidemill-proxy-", dir="/tmp", ignore_cleanup_errors=True
        )
        self.directory = Path(self._resources.enter_context(directory))
        self._socket_path = str(self.directory / "socket")
        self._listener = self._resources.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(self._socket_path)
        self._listener.listen(MAX_CONNECTIONS)
        threading.Thread(target=self._accept_connections, name="store-proxy", daemon=True).start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._is_closing = True
        self.permissions_by_key.clear()
        # Closing a socket does not wake a thread that is blocked in accept().
        with suppress(OSError), socket.socket(socket.AF_UNIX) as wakeup_socket:
            wakeup_socket.connect(self._socket_path)
        self._resources.close()

    def create_credential(self) -> ProxyCredential:
        return ProxyCredential(self, self._socket_path)

    def _accept_connections(self) -> None:
        while not self._is_closing:
            self._connection_limit.acquire()
            try:
                connection, _ = self._listener.accept()
            except OSError:
                self._connection_limit.release()
            else:
                threading.Thread(
                    target=self._serve_connection, args=[connection], daemon=True
                ).start()

    def _serve_connection(self, connection: socket.socket) -> None:
        frames = FrameChannel(connection)
        try:
            self._handle_request(
                pb.StoreProxyRequest.FromString(next(frames.receive(), b"")), frames
            )
            frames.send_end()
        except (OSError, DecodeError, UsageError, ValueError) as error:
            with suppress(OSError):
                frames.send_error(error if isinstance(error, OSError) else OSError(str(error)))
        finally:
            connection.close()
            self._connection_limit.release()

    def _handle_request(self, request: pb.StoreProxyRequest, frames: FrameChannel) -> None:
        permissions = self.permissions_by_key.get(request.key)
        if permissions is None:
            raise make_os_error(errno.EACCES, "This process runs no task")
        if request.HasField("describe"):
            frames.send(self.store.get_description().SerializeToString())
        elif request.HasField("write"):
            permissions.write_file(request.write, frames)
        else:
            for requested_range in request.read.ranges:
                permissions.read_range(requested_range, frames)
