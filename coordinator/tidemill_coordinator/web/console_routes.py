"""The route that builds and submits a job from the console's JSON description.

Jobs consist only of Tidemill's own classes. Scripts are evaluated by tasks, never here.
"""

import os
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tidemill_coordinator.services.jobs_api import JobsApi
from tidemill_coordinator.store import Store
from tidemill_coordinator.web.parameters import read_json_body
from tidemill_coordinator.web.serializers import Json, serialize_job_details
from tidemill_coordinator.web.store_paths import list_matches, parse_store_path
from tidemill_coordinator.web.text_files import read_prefix
from tidemill_core.code.bundler import bundle_job_object
from tidemill_core.errors import UsageError
from tidemill_core.formats.base import InputFormat
from tidemill_core.formats.text.format import Text
from tidemill_core.javascript import javascript_job
from tidemill_core.jobs.compiler import compile_job
from tidemill_core.jobs.job import Job
from tidemill_core.limits import DEFAULT_STALL_SECONDS
from tidemill_core.pipelines import pig
from tidemill_core.pipelines.stage_labels import build_labeled_graph
from tidemill_core.sizes import KB, MB, format_size
from tidemill_core.storage.filesystem import translate_os_errors
from tidemill_core.storage.urls import is_within
from tidemill_proto.job_pb2 import JobSpec, Output, Payload, Settings

MAX_STEPS = 32
MAX_SCRIPT_BYTES = 1 * MB
_MAX_TAKE_COUNT = 2**31
_MAX_HEADER_BYTES = 64 * KB


class ConsoleRoutes:
    def __init__(self, jobs: JobsApi, store: Store) -> None:
        self._jobs = jobs
        self._store = store

    def get_routes(self) -> list[Route]:
        return [Route("/api/jobs", self._submit_job, methods=["POST"])]

    async def _submit_job(self, request: Request) -> Response:
        spec = await run_in_threadpool(self._build_spec, await read_json_body(request))
        return JSONResponse(serialize_job_details(await self._jobs.submit(spec)))

    def _build_spec(self, description: Json) -> JobSpec:
        match description:
            case {"inputs": [_, *_] as inputs, "steps": [*steps], "output": str(output)}:
                settings = Settings(
                    inputs=map(self._get_store_url, inputs), output=self._get_store_url(output)
                )
            case _:
                raise UsageError("A job needs `inputs` (a list), `steps` (a list) and `output`.")
        if len(steps) > MAX_STEPS:
            raise UsageError(f"`steps` has {len(steps)} entries. The limit is {MAX_STEPS}.")
        pig_steps = list(map(self._parse_step, steps))
        scripts = [step["script"] for step in steps if step["kind"] == "map_reduce"]
        self._check_output_is_new(parse_store_path(output), inputs, scripts)
        input_format = self._choose_input_format(description, settings.inputs[0], pig_steps)
        schema = _parse_schema(description, "columns")
        job = pig.build_job(input_format, pig_steps, settings.output, schema)
        physical_plan = compile_job(job, settings)
        payload = Payload(
            code=bundle_job_object(job).code,
            settings=settings,
            output=Output(url=settings.output, single_file=physical_plan.single_file),
            stall_seconds=DEFAULT_STALL_SECONDS,
        )
        return JobSpec(
            submission_id=os.urandom(16).hex(),
            name=physical_plan.name,
            plan=build_labeled_graph(physical_plan),
            payload=payload,
        )

    def _check_output_is_new(self, output: str, inputs: list[str], scripts: list[str]) -> None:
        url = self._store.filesystem.get_url(output)
        with translate_os_errors(f"write the output {url}", UsageError):
            if not self._store.filesystem.stat(output):
                return
        # The advice to remove the output must not destroy what the job reads.
        for role, patterns in (("input", inputs), ("script", scripts)):
            for pattern in patterns:
                for entry in list_matches(self._store, parse_store_path(pattern)):
                    if is_within(entry.path, output) or is_within(output, entry.path):
                        raise UsageError(
                            f"The output {url} overlaps the {role} {pattern}. "
                            "Choose another output."
                        )
        raise UsageError(f"The output {url} exists. Choose another, or #rm -r it first.")

    def _choose_input_format(
        self, description: Json, input_url: str, steps: list[pig.PigStep]
    ) -> InputFormat:
        text_format = Text(
            encoding=description.get("encoding", "utf-8"),
            errors=description.get("errors", "strict"),
        )
        columns = _parse_schema(description, "input_columns")
        # A script gets the lines as they are stored.
        if not columns or (steps and isinstance(steps[0], Job)):
            return text_format
        files = self._store.list_inputs(input_url)
        head = read_prefix(self._store, files[0], _MAX_HEADER_BYTES) if files else b""
        return pig.choose_input_format(bytes(head), columns, text_format)

    def _get_store_url(self, path: object) -> str:
        if not isinstance(path, str):
            raise UsageError(f"A path must be a string, not {type(path).__name__}.")
        return self._store.filesystem.get_url(parse_store_path(path))

    def _parse_step(self, step: object) -> pig.PigStep:
        match step:
            case {"kind": "map_reduce", "script": str(script)}:
                return self._read_script_job(parse_store_path(script))
            case {"kind": "order_by", "columns": [*columns], "by": [_, *_] as terms}:
                return pig.OrderBy(
                    tuple(map(_parse_column, columns)), tuple(map(_parse_sort_term, terms))
                )
            case {"kind": "take", "count": int(count)} if 0 < count <= _MAX_TAKE_COUNT:
                return pig.TakeStep(count)
        raise UsageError(
            "A step is a map_reduce with a `script`, an order_by with `columns` and `by`, "
            f"or a take with a `count` from 1 to {_MAX_TAKE_COUNT:,}."
        )

    def _read_script_job(self, path: str) -> Job:
        matches = list_matches(self._store, path)
        if not matches:
            raise UsageError(f"The script {path} is not in the store. Upload it with fs.put().")
        if matches[0].path != path or matches[0].is_directory:
            raise UsageError(f"The script {path} must be one file.")
        [file] = self._store.list_inputs(self._store.filesystem.get_url(path))
        content = read_prefix(self._store, file, MAX_SCRIPT_BYTES)
        if len(content) > MAX_SCRIPT_BYTES:
            raise UsageError(f"The script {path} is over {format_size(MAX_SCRIPT_BYTES)}.")
        try:
            return javascript_job(content.decode("utf-8-sig"), path[1:])
        except UnicodeDecodeError as error:
            raise UsageError(
                f"The script {path} is not UTF-8 text at byte {error.start:,}. Save it as UTF-8."
            ) from None


def _parse_schema(description: Json, field: str) -> tuple[pig.PigColumn, ...]:
    if not isinstance(columns := description.get(field) or [], list):
        raise UsageError(f"`{field}` must be a list.")
    return tuple(map(_parse_column, columns))


def _parse_column(column: Any) -> pig.PigColumn:
    match column:
        case {"name": str(name), "type": str(type_name)} if type_name in pig.PARSERS_BY_TYPE:
            return pig.PigColumn(name, type_name)
    raise UsageError(f"A column has a `name`, and a `type` of {', '.join(pig.PARSERS_BY_TYPE)}.")


def _parse_sort_term(term: Any) -> tuple[str, bool]:
    match term:
        case {"name": str(name), "descending": bool(descending)}:
            return name, descending
    raise UsageError("Each entry of `by` has a column's `name`, and `descending` as true or false.")
