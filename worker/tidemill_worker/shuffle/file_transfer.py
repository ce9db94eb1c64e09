"""Copies a whole map output file from a draining worker. Readers verify its checksums later."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

import grpc

from tidemill_proto.channels import CHUNK_BYTES
from tidemill_proto.cluster_pb2 import FetchFileRequest, FileChunk
from tidemill_proto.cluster_pb2_grpc import ShuffleServiceStub

_IDLE_TIMEOUT_SECONDS = 10


async def read_file_chunks(path: Path) -> AsyncIterator[FileChunk]:
    with await asyncio.to_thread(path.open, "rb") as file:
        while data := await asyncio.to_thread(file.read, CHUNK_BYTES):
            yield FileChunk(data=data)


async def download_file(channel: grpc.aio.Channel, request: FetchFileRequest, path: Path) -> None:
    """Write the file of `request` to `path`, or raise OSError."""
    call = ShuffleServiceStub(channel).FetchFile(request)
    try:
        with path.open("wb") as file:
            while chunk := await asyncio.wait_for(call.read(), _IDLE_TIMEOUT_SECONDS):
                await asyncio.to_thread(file.write, chunk.data)
    except grpc.aio.AioRpcError as error:
        raise ConnectionError(error.details() or error.code().name) from None
    finally:
        call.cancel()
