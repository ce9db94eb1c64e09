"""The Jobs service: JobsApi over gRPC."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc

from tidemill_coordinator.journal.database import JournalUnavailableError
from tidemill_coordinator.services.jobs_api import JobNotFoundError, JobsApi
from tidemill_core.errors import TidemillError

type RpcContext = grpc.aio.ServicerContext[Any, Any]


class JobsService:
    def __init__(self, jobs: JobsApi) -> None:
        self.Submit = _make_unary_handler(jobs.submit)
        self.GetStatus = _make_unary_handler(jobs.get_status)
        self.Watch = _make_stream_handler(jobs.watch)
        self.ListJobs = _make_unary_handler(jobs.list_jobs)
        self.Kill = _make_unary_handler(jobs.kill)
        self.ListWorkers = _make_unary_handler(jobs.list_workers)
        self.ListAttempts = _make_unary_handler(jobs.list_attempts)
        self.GetStacks = _make_unary_handler(jobs.get_stacks)
        self.ReadLogs = _make_stream_handler(jobs.read_logs)
        self.GetReplay = _make_unary_handler(jobs.get_replay)
        self.UpdateCacheLeases = _make_unary_handler(jobs.update_cache_leases)
        self.RunBatch = _make_unary_handler(jobs.streams.run_batch)
        self.CommitBatch = _make_unary_handler(jobs.streams.commit_batch)
        self.UpdateStream = _make_unary_handler(jobs.streams.update_stream)


def _make_unary_handler[Request, Reply](
    method: Callable[[Request], Awaitable[Reply]],
) -> Callable[[Request, RpcContext], Awaitable[Reply]]:
    async def handle(request: Request, context: RpcContext) -> Reply:
        async with _translate_errors(context):
            return await method(request)

    return handle


def _make_stream_handler[Request, Reply](
    method: Callable[[Request], AsyncIterator[Reply]],
) -> Callable[[Request, RpcContext], Awaitable[None]]:
    async def handle(request: Request, context: RpcContext) -> None:
        async with _translate_errors(context):
            async for reply in method(request):
                await context.write(reply)

    return handle


@asynccontextmanager
async def _translate_errors(context: RpcContext) -> AsyncIterator[None]:
    try:
        yield
    except JobNotFoundError as error:
        await context.abort(grpc.StatusCode.NOT_FOUND, str(error))
    except JournalUnavailableError as error:
        await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
    except TidemillError as error:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
