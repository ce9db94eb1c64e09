"""gRPC client of the coordinator's store, for clients and worker daemons but not for tasks."""

import errno
import io
import queue
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import grpc

from tidemill_core.retry import RetryPolicy, call_with_retry
from tidemill_core.storage.filesystem import (
    CHUNK_BYTES,
    FileChangedError,
    FileEntry,
    FileSystem,
    NameFilter,
    RandomAccessReader,
    decode_error,
    make_os_error,
)
from tidemill_core.storage.remote_io import RangeReader, open_chunked_writer
from tidemill_core.storage.urls import STORE
from tidemill_proto import store_pb2 as pb
from tidemill_proto.store_pb2_grpc import StoreStub

_UPLOADS_PER_CALL = 2000
_UNAVAILABLE_MESSAGE = "The coordinator is unavailable"


class CoordinatorUnavailable(ConnectionError):
    """The coordinator is unreachable, or disconnected during a call. Retryable."""


class CoordinatorTimeout(OSError):
    """The coordinator was unavailable for the whole retry timeout. Not retryable."""


def _to_os_error(error: grpc.RpcError) -> OSError:
    if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
        return decode_error(error.details() or "")
    if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        return CoordinatorUnavailable(errno.ECONNRESET, _UNAVAILABLE_MESSAGE)
    return make_os_error(errno.EIO, error.details() or error.code().name)


@contextmanager
def _translate_rpc_errors() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise _to_os_error(error) from error


def _decode_entries(message: pb.StoreEntries) -> list[FileEntry]:
    return [
        FileEntry(e.path, e.is_directory, e.size, e.modified_at, e.version) for e in message.entries
    ]


class StoreClient(FileSystem):
    def __init__(self, channel: grpc.Channel, retry_timeout_seconds: float = 30) -> None:
        """Idempotent calls are retried for `retry_timeout_seconds` during an outage."""
        self._stub = StoreStub(channel)
        self._retry_policy = RetryPolicy(
            retry_on=CoordinatorUnavailable, timeout_seconds=retry_timeout_seconds
        )

    def call_with_retry[T](self, call: Callable[[], T]) -> T:
        """Return the result of the idempotent `call`, or raise CoordinatorTimeout."""
        try:
            return call_with_retry(_translate_rpc_errors()(call), self._retry_policy)
        except CoordinatorUnavailable:
            raise CoordinatorTimeout(errno.ETIMEDOUT, _UNAVAILABLE_MESSAGE) from None

    def get_description(self) -> pb.StoreDescription:
        return self.call_with_retry(lambda: self._stub.Describe(pb.StoreEmpty()))  # type: ignore[no-any-return]

    def find_uploads(self, uploads: list[pb.Upload]) -> list[str]:
        """Return the blob name of each upload, or "" for one that the store does not have."""

        def find_batch(start: int) -> list[str]:
            request = pb.Uploads(uploads=uploads[start : start + _UPLOADS_PER_CALL])
            response = self.call_with_retry(lambda: self._stub.FindUploads(request))
            return [upload.blob for upload in response.uploads]

        return [
            blob
            for start in range(0, len(uploads), _UPLOADS_PER_CALL)
            for blob in find_batch(start)
        ]

    def list_memo_sets(self) -> pb.MemoSets:
        return self.call_with_retry(lambda: self._stub.ListMemoSets(pb.StoreEmpty()))  # type: ignore[no-any-return]

    def remove_memo_set(self, memo_set: pb.MemoSet) -> None:
        self.call_with_retry(lambda: self._stub.RemoveMemoSet(memo_set))

    def get_url(self, path: str) -> str:
        return STORE + path[1:]

    def get_backing_url(self) -> str:
        return self.get_description().url

    def _stat_all(self, paths: list[str]) -> list[FileEntry]:
        return _decode_entries(
            self.call_with_retry(lambda: self._stub.Stat(pb.StorePaths(paths=paths)))
        )

    def stat(self, path: str) -> FileEntry | None:
        return next(iter(self._stat_all([path])), None)

    def _list_entries(self, directory: str, recursive: bool) -> list[FileEntry]:
        request = pb.StoreListRequest(directory=directory, recursive=recursive)
        return self.call_with_retry(
            lambda: [e for m in self._stub.List(request) for e in _decode_entries(m)]
        )

    def list_directory(self, directory: str, name_filter: NameFilter = bool) -> list[FileEntry]:
        return [entry for entry in self._list_entries(directory, False) if name_filter(entry.name)]

    def walk(self, directory: str, name_filter: NameFilter = bool) -> Iterator[FileEntry]:
        for entry in self._list_entries(directory, True):
            if all(map(name_filter, entry.path.removeprefix(directory).strip("/").split("/"))):
                yield entry

    def get_size_and_version(self, file: FileEntry) -> tuple[int, str]:
        entry = file if file.version else self.stat(file.path)
        if entry is None:
            raise make_os_error(errno.ENOENT)
        return entry.size, entry.version

    def read_ranges(self, ranges: pb.StoreRanges) -> Generator[bytes]:
        def start_call() -> tuple[Any, pb.StoreChunk | None]:
            call = self._stub.Read(ranges)
            return call, next(call, None)

        call, chunk = self.call_with_retry(start_call)
        try:
            with _translate_rpc_errors():
                while chunk is not None:
                    yield chunk.data
                    chunk = next(call, None)
        finally:
            call.cancel()

    def read_small_files(self, paths: list[str]) -> list[bytes]:
        """Return the content of each of `paths`, using two RPCs in total."""
        entries = self._stat_all(paths)
        if len(entries) != len(paths):
            raise FileChangedError
        return self.read_ranges_fully(
            [
                pb.StoreRange(path=e.path, size=e.size, version=e.version, end=e.size)
                for e in entries
            ]
        )

    def read_ranges_fully(self, ranges: list[pb.StoreRange]) -> list[bytes]:
        request = pb.StoreRanges(ranges=ranges)
        buffer = io.BytesIO(self.call_with_retry(lambda: b"".join(self.read_ranges(request))))
        return [buffer.read(part.end - part.start) for part in ranges]

    def open(self, path: str, size: int, version: str) -> RandomAccessReader:
        def fetch_range(start: int, end: int) -> Generator[bytes]:
            requested_range = pb.StoreRange(
                path=path, size=size, version=version, start=start, end=end
            )
            return self.read_ranges(pb.StoreRanges(ranges=[requested_range]))

        return RangeReader(size, fetch_range)

    @contextmanager
    def _open_write_stream(self) -> Iterator[Callable[[pb.StoreWriteChunks], None]]:
        chunks: queue.Queue[pb.StoreWriteChunks] = queue.Queue(4)

        def drain_queue() -> Iterator[pb.StoreWriteChunks]:
            with suppress(queue.ShutDown):
                while True:
                    yield chunks.get()

        def send_message(chunk: pb.StoreWriteChunks) -> None:
            try:
                chunks.put(chunk)
            except queue.ShutDown:
                with _translate_rpc_errors():
                    call.result()
                raise make_os_error(errno.EPIPE) from None

        call = self._stub.Write.future(drain_queue())
        call.add_done_callback(lambda _: chunks.shutdown(immediate=True))
        try:
            yield send_message
            chunks.shutdown()
            with _translate_rpc_errors():
                call.result()
        finally:
            call.cancel()

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        with self._open_write_stream() as send_message:

            def send_chunk(data: bytes, last: bool = False) -> None:
                send_message(
                    pb.StoreWriteChunks(
                        chunks=[pb.StoreWriteChunk(path=path, data=data, last=last)]
                    )
                )

            with open_chunked_writer(send_chunk) as file:
                yield file
            send_chunk(b"", last=True)

    def write_files(self, files: Iterable[tuple[str, Iterable[bytes]]]) -> None:
        """Write the (path, chunks) `files` in one RPC, batching small files into one message."""
        with self._open_write_stream() as send_message:
            message, message_bytes = pb.StoreWriteChunks(), 0
            for path, chunks in files:
                message.chunks.add(path=path)
                for data in chunks:
                    message.chunks.add(data=data)
                    message_bytes += len(data)
                    if message_bytes >= CHUNK_BYTES:
                        send_message(message)
                        message, message_bytes = pb.StoreWriteChunks(), 0
                message.chunks.add(last=True)
            send_message(message)

    def make_directory(self, path: str, *, private: bool = False) -> None:
        self.call_with_retry(lambda: self._stub.MakeDirectory(pb.StorePath(path=path)))

    def rename(self, source: str, target: str) -> None:
        with _translate_rpc_errors():
            self._stub.Rename(pb.StoreRename(source=source, target=target))

    def remove(self, path: str) -> None:
        self.call_with_retry(lambda: self._stub.Remove(pb.StorePath(path=path)))
