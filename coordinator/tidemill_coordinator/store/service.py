"""The store's gRPC service. Each RPC runs its blocking I/O in a dedicated thread."""

import asyncio
import errno
import hashlib
import itertools
import posixpath
from collections.abc import AsyncIterator, Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import grpc

from tidemill_core.errors import TidemillError
from tidemill_core.storage import store_layout as layout
from tidemill_core.storage.filesystem import CHUNK_BYTES, FileEntry, encode_error, make_os_error
from tidemill_core.storage.urls import normalize_path
from tidemill_proto import store_pb2 as pb
from tidemill_proto.store_pb2_grpc import StoreServicer

if TYPE_CHECKING:
    from tidemill_coordinator.store.store import Store

type StoreRpcContext = grpc.aio.ServicerContext[Any, Any]

_ENTRIES_PER_MESSAGE = 2000


class _CallExecutor:
    """Runs one RPC's steps serially, so that cleanup never overlaps a cancelled step."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, "store")

    def run[T](self, step: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        future = asyncio.wrap_future(self.thread.submit(step, *arguments))
        # Retrieve the exception of a prefetch that fails after the RPC has ended.
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        return future


@asynccontextmanager
async def _serve_call(
    context: StoreRpcContext, clean_up: Callable[[], object] = lambda: None
) -> AsyncIterator[_CallExecutor]:
    executor = _CallExecutor()
    try:
        yield executor
    except (OSError, TidemillError) as error:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, encode_error(error))
    finally:
        executor.thread.submit(clean_up)
        executor.thread.shutdown(wait=False)


def _encode_entries(entries: Iterable[FileEntry]) -> pb.StoreEntries:
    message = pb.StoreEntries()
    for entry in entries:
        try:
            message.entries.add(
                path=entry.path,
                is_directory=entry.is_directory,
                size=entry.size,
                modified_at=entry.modified_at,
                version=entry.version,
            )
        except UnicodeEncodeError:
            raise make_os_error(errno.EILSEQ, f"The name {entry.path!a} is not UTF-8") from None
    return message


class _UploadReceiver:
    """Writes the files of one stream."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._file_stack: ExitStack | None = None
        self._directories: set[str] = set()

    def write_message(self, message: pb.StoreWriteChunks) -> None:
        for chunk in message.chunks:
            self._write_chunk(chunk)

    def sync_directories(self) -> None:
        for directory in self._directories:
            self._store.filesystem.sync_directory(directory)

    def _write_chunk(self, chunk: pb.StoreWriteChunk) -> None:
        if self._file_stack is None:
            self._open_file(normalize_path(chunk.path, chunk.path))
        assert self._file_stack is not None
        data = chunk.data
        self._file.write(data)
        if self._blob:
            self._hash.update(data)
        if chunk.last:
            received_blob = layout.make_blob_name(self._hash.hexdigest(), self._file.tell())
            if self._blob and self._blob != received_blob:
                raise make_os_error(errno.ESTALE)
            file_stack, self._file_stack = self._file_stack, None
            file_stack.close()

    def _open_file(self, path: str) -> None:
        directory, name = posixpath.split(path)
        self._blob = name if directory == layout.BLOBS else ""
        if not self._blob and not layout.MEMO_PATH.fullmatch(path):
            self._store.check_not_reserved(path)
        self._directories.add(directory)
        self._hash = hashlib.sha256()
        self._file_stack = ExitStack()
        self._file = self._file_stack.enter_context(self._store.filesystem.create(path))

    def discard_partial_file(self) -> None:
        if self._file_stack is not None:
            with suppress(OSError), self._file_stack:
                raise make_os_error(errno.ECANCELED)


class StoreService(StoreServicer):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._filesystem = store.filesystem

    async def Describe(
        self, request: pb.StoreEmpty, context: StoreRpcContext
    ) -> pb.StoreDescription:
        async with _serve_call(context) as executor:
            return await executor.run(self._store.get_description)

    async def Stat(self, request: pb.StorePaths, context: StoreRpcContext) -> pb.StoreEntries:
        async with _serve_call(context) as executor:
            return await executor.run(_encode_entries, filter(None, map(self._stat, request.paths)))

    def _stat(self, path: str) -> FileEntry | None:
        entry = self._filesystem.stat(path)
        if entry is None or entry.is_directory:
            return entry
        size, version = self._filesystem.get_size_and_version(entry)
        return entry._replace(size=size, version=version)

    async def List(
        self, request: pb.StoreListRequest, context: StoreRpcContext
    ) -> AsyncIterator[pb.StoreEntries]:
        list_entries = (
            self._filesystem.walk if request.recursive else self._filesystem.list_directory
        )
        async with _serve_call(context) as executor:
            entries = await executor.run(list_entries, request.directory)
            batches = itertools.batched(entries, _ENTRIES_PER_MESSAGE, strict=False)
            while message := await executor.run(next, map(_encode_entries, batches), None):
                yield message

    async def Read(
        self, request: pb.StoreRanges, context: StoreRpcContext
    ) -> AsyncIterator[pb.StoreChunk]:
        chunks = self._read_chunks(request)
        async with _serve_call(context, chunks.close) as executor:
            pending_read = executor.run(next, chunks, None)
            while chunk := await pending_read:
                pending_read = executor.run(next, chunks, None)
                yield chunk

    def _read_chunks(self, request: pb.StoreRanges) -> Generator[pb.StoreChunk]:
        buffers: list[bytes] = []
        buffered_bytes = 0
        for requested_range in request.ranges:
            for data in self._filesystem.read_chunks(
                requested_range.path,
                requested_range.size,
                requested_range.version,
                requested_range.start,
                requested_range.end,
            ):
                buffers.append(data)
                buffered_bytes += len(data)
                if buffered_bytes >= CHUNK_BYTES:
                    yield pb.StoreChunk(data=b"".join(buffers))
                    buffers, buffered_bytes = [], 0
        if buffers:
            yield pb.StoreChunk(data=b"".join(buffers))

    async def Write(
        self, messages: AsyncIterator[pb.StoreWriteChunks], context: StoreRpcContext
    ) -> pb.StoreEmpty:
        receiver = _UploadReceiver(self._store)
        async with _serve_call(context, receiver.discard_partial_file) as executor:
            pending_write = None
            async for message in messages:
                if pending_write:
                    await pending_write
                pending_write = executor.run(receiver.write_message, message)
            if pending_write:
                await pending_write
            await executor.run(receiver.sync_directories)
        return pb.StoreEmpty()

    async def _run_mutation(
        self, context: StoreRpcContext, mutation: Callable[..., None], *paths: str
    ) -> pb.StoreEmpty:
        async with _serve_call(context) as executor:
            for path in paths:
                self._store.check_not_reserved(path)
            await executor.run(mutation, *paths)
        return pb.StoreEmpty()

    async def MakeDirectory(self, request: pb.StorePath, context: StoreRpcContext) -> pb.StoreEmpty:
        if request.path == "/":
            return pb.StoreEmpty()
        return await self._run_mutation(context, self._filesystem.make_directory, request.path)

    async def Rename(self, request: pb.StoreRename, context: StoreRpcContext) -> pb.StoreEmpty:
        return await self._run_mutation(
            context, self._filesystem.rename, request.source, request.target
        )

    async def Remove(self, request: pb.StorePath, context: StoreRpcContext) -> pb.StoreEmpty:
        return await self._run_mutation(context, self._filesystem.remove, request.path)

    async def FindUploads(self, request: pb.Uploads, context: StoreRpcContext) -> pb.Uploads:
        async with _serve_call(context) as executor:
            return pb.Uploads(
                uploads=await executor.run(self._store.retention.find_uploads, request.uploads)
            )

    async def ListMemoSets(self, request: pb.StoreEmpty, context: StoreRpcContext) -> pb.MemoSets:
        async with _serve_call(context) as executor:
            return await executor.run(self._store.memos.list_sets)

    async def RemoveMemoSet(self, request: pb.MemoSet, context: StoreRpcContext) -> pb.StoreEmpty:
        async with _serve_call(context) as executor:
            await executor.run(self._store.memos.remove_set, request)
        return pb.StoreEmpty()
