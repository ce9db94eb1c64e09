"""Routes for one job: status, timeline, attempts, log and kill."""

import sys
from collections.abc import Iterable

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tidemill_coordinator.services.jobs_api import JobsApi
from tidemill_coordinator.web.attempt_cache import AttemptCache
from tidemill_coordinator.web.log_tail import read_log_tail
from tidemill_coordinator.web.parameters import get_integer_parameter
from tidemill_coordinator.web.serializers import serialize_job_details, serialize_message
from tidemill_core.limits import MAX_PROFILE_SECONDS
from tidemill_proto.cluster_pb2 import (
    AttemptList,
    AttemptQuery,
    JobQuery,
    JobStatus,
    LogQuery,
)
from tidemill_proto.stacks_pb2 import StackQuery

MAX_ATTEMPTS_PER_RESPONSE = 1000


class JobRoutes:
    def __init__(self, jobs: JobsApi) -> None:
        self._jobs = jobs
        self._attempt_cache = AttemptCache(jobs)

    def get_routes(self) -> list[Route]:
        return [
            Route("/api/jobs/{job}", self._get_details),
            Route("/api/jobs/{job}/timeline", self._get_timeline),
            Route("/api/jobs/{job}/attempts", self._list_attempts),
            Route("/api/jobs/{job}/log", self._get_log),
            Route("/api/jobs/{job}/stacks", self._get_stacks, methods=["POST"]),
            Route("/api/jobs/{job}/kill", self._kill_job, methods=["POST"]),
        ]

    async def _get_status(self, request: Request) -> JobStatus:
        return await self._jobs.get_status(JobQuery(job=request.path_params["job"]))

    async def _get_details(self, request: Request) -> Response:
        return JSONResponse(serialize_job_details(await self._get_status(request)))

    async def _kill_job(self, request: Request) -> Response:
        query = JobQuery(job=request.path_params["job"])
        return JSONResponse(serialize_job_details(await self._jobs.kill(query)))

    async def _get_stacks(self, request: Request) -> Response:
        seconds = get_integer_parameter(request, "profile_seconds", 0, MAX_PROFILE_SECONDS)
        task = request.query_params.get("task", "")
        query = StackQuery(job=request.path_params["job"], task=task, profile_seconds=seconds)
        return JSONResponse(serialize_message(await self._jobs.get_stacks(query)))

    async def _get_timeline(self, request: Request) -> Response:
        job = await self._get_status(request)
        timeline = await self._attempt_cache.get_entry(job).get_timeline(job)
        if timeline["version"] == request.query_params.get("unless"):
            return JSONResponse({"version": timeline["version"]})
        return JSONResponse(timeline)

    async def _list_attempts(self, request: Request) -> Response:
        job = await self._get_status(request)
        job_id = job.id
        offset = get_integer_parameter(request, "offset", 0)
        limit = get_integer_parameter(request, "limit", 0, MAX_ATTEMPTS_PER_RESPONSE) or 100
        filter_name = request.query_params.get("show", "all")
        has_stage = "stage" in request.query_params
        stage = get_integer_parameter(request, "stage", 0) if has_stage else None
        if attempt_id := request.query_params.get("attempt"):
            attempt_list = await self._read_attempts(job_id, [attempt_id], 1)
        elif filter_name == "all" and stage is None:
            query = AttemptQuery(job=job_id, offset=offset, limit=limit)
            attempt_list = await self._jobs.list_attempts(query)
        else:
            selected = await self._attempt_cache.get_entry(job).select_attempts(filter_name, stage)
            ids = [attempt.id for attempt in selected[offset : offset + limit]]
            attempt_list = await self._read_attempts(job_id, ids, len(selected))
        return JSONResponse(serialize_message(attempt_list))

    async def _read_attempts(self, job_id: str, ids: Iterable[str], total: int) -> AttemptList:
        attempt_list = AttemptList(total=total)
        for attempt_id in ids:
            query = AttemptQuery(job=job_id, attempt_id=attempt_id)
            attempt_list.attempts.extend((await self._jobs.list_attempts(query)).attempts)
        return attempt_list

    async def _get_log(self, request: Request) -> Response:
        query = LogQuery(job=request.path_params["job"], task=request.query_params.get("task", ""))
        start = get_integer_parameter(request, "cursor", 0)
        end = get_integer_parameter(request, "before", sys.maxsize)
        return JSONResponse(await read_log_tail(await self._jobs.open_log(query), start, end))
