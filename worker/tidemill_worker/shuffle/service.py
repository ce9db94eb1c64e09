"""The registry of this worker's map output files, and the gRPC service that serves them."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import grpc

from tidemill_proto.channels import CHUNK_BYTES
from tidemill_proto.cluster_pb2 import (
    FetchChunk,
    FetchedRun,
    FetchFileRequest,
    FetchRequest,
    FileChunk,
)
from tidemill_proto.cluster_pb2_grpc import ShuffleServiceServicer
from tidemill_proto.task_pb2 import Run
from tidemill_worker.shuffle.file_transfer import read_file_chunks
from tidemill_worker.shuffle.index import CorruptShuffleFileError, find_runs


class MapOutputFile(NamedTuple):
    job_id: str
    path: Path


class MapOutputRegistry:
    """Maps attempt ids to files, so that no path is ever built from a request."""

    def __init__(self) -> None:
        self.files_by_attempt: dict[str, MapOutputFile] = {}

    def find_runs(self, request: FetchRequest) -> tuple[list[Run], list[str]]:
        """Return the requested runs, and the attempts whose files are missing or corrupt."""
        runs, missing = [], []
        key_range = request.key_range if request.HasField("key_range") else None
        for attempt_id in request.attempt_ids:
            output_file = self.files_by_attempt.get(attempt_id)
            if output_file is None or output_file.job_id != request.job_id:
                missing.append(attempt_id)
                continue
            try:
                with output_file.path.open("rb", buffering=0) as file:
                    extents = find_runs(file, request.partition, key_range)
            except OSError, CorruptShuffleFileError:
                missing.append(attempt_id)
                continue
            runs += [
                Run(path=str(output_file.path), offset=offset, length=length, attempt_id=attempt_id)
                for offset, length in extents
            ]
        return runs, missing


class ShuffleService(ShuffleServiceServicer):
    def __init__(self, map_outputs: MapOutputRegistry) -> None:
        self._map_outputs = map_outputs

    async def Fetch(
        self, request: FetchRequest, context: grpc.aio.ServicerContext[FetchRequest, FetchChunk]
    ) -> AsyncIterator[FetchChunk]:
        chunks = self._generate_chunks(request)
        try:
            while chunk := await asyncio.to_thread(next, chunks, None):
                yield chunk
        except OSError as error:
            await context.abort(grpc.StatusCode.DATA_LOSS, f"cannot read map output: {error}")

    async def FetchFile(
        self,
        request: FetchFileRequest,
        context: grpc.aio.ServicerContext[FetchFileRequest, FileChunk],
    ) -> AsyncIterator[FileChunk]:
        output_file = self._map_outputs.files_by_attempt.get(request.attempt_id)
        if output_file is None or output_file.job_id != request.job_id:
            await context.abort(grpc.StatusCode.NOT_FOUND, "no such map output")
        try:
            async for chunk in read_file_chunks(output_file.path):
                yield chunk
        except OSError as error:
            await context.abort(grpc.StatusCode.DATA_LOSS, f"cannot read map output: {error}")

    def _generate_chunks(self, request: FetchRequest) -> Iterator[FetchChunk]:
        runs, missing = self._map_outputs.find_runs(request)
        if missing:
            yield FetchChunk(missing_attempts=missing)
            return
        data_chunks = _read_runs(runs)
        run_headers = [FetchedRun(attempt_id=run.attempt_id, length=run.length) for run in runs]
        yield FetchChunk(runs=run_headers, data=next(data_chunks, b""))
        for data in data_chunks:
            yield FetchChunk(data=data)


def _read_runs(runs: Sequence[Run]) -> Iterator[bytes]:
    """Yield the concatenated `runs` in chunks of CHUNK_BYTES. The last may be shorter."""
    parts: list[bytes] = []
    remaining_chunk_bytes = CHUNK_BYTES
    for path, file_runs in groupby(runs, lambda run: run.path):
        with open(path, "rb", buffering=0) as file:
            for run in file_runs:
                file.seek(run.offset)
                remaining_run_bytes = run.length
                while remaining_run_bytes:
                    part = file.read(min(remaining_run_bytes, remaining_chunk_bytes))
                    if not part:
                        raise OSError(f"the file of attempt {run.attempt_id} is truncated")
                    parts.append(part)
                    remaining_run_bytes -= len(part)
                    remaining_chunk_bytes -= len(part)
                    if not remaining_chunk_bytes:
                        yield b"".join(parts)
                        parts, remaining_chunk_bytes = [], CHUNK_BYTES
    if parts:
        yield b"".join(parts)
