"""Routes that read the content of store files: text, previews and downloads."""

import asyncio
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from tidemill_coordinator.store import Store
from tidemill_coordinator.web.auth import ExpiringTokenStore
from tidemill_coordinator.web.preview_process import run_preview_process
from tidemill_coordinator.web.store_paths import find_entry, get_path_parameter
from tidemill_coordinator.web.text_files import detect_file_format, read_preview, read_text
from tidemill_coordinator.web.zip_stream import stream_directory
from tidemill_core.errors import UsageError
from tidemill_core.formats.text.format import Text
from tidemill_core.storage.filesystem import translate_os_errors
from tidemill_proto.job_pb2 import InputFile

TICKET_TTL_SECONDS = 60
MAX_PREVIEW_PROCESSES = 2


class ContentRoutes:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._files = store.filesystem
        self._paths_by_ticket = ExpiringTokenStore[str](TICKET_TTL_SECONDS)
        self._preview_semaphore = asyncio.Semaphore(MAX_PREVIEW_PROCESSES)

    def get_routes(self) -> list[Route]:
        return [
            Route("/api/preview", self._get_preview),
            Route("/api/text", self._get_text),
            Route("/api/downloads", self._issue_ticket, methods=["POST"]),
            Route("/download/{ticket}", self._download_path),
        ]

    async def _get_preview(self, request: Request) -> Response:
        file = await run_in_threadpool(self._find_file, get_path_parameter(request))
        if not await run_in_threadpool(detect_file_format, self._store, file):
            return JSONResponse(await run_in_threadpool(read_preview, self._store, file))
        async with self._preview_semaphore:
            table = await run_in_threadpool(run_preview_process, self._files, file)
        return JSONResponse({"text": "", "is_binary": True, "is_cut": False, "table": table})

    def _find_file(self, path: str) -> InputFile:
        if find_entry(self._store, path).is_directory:
            raise UsageError(f"{path} is a directory. Name a file.")
        [file] = self._store.list_inputs(self._files.get_url(path))
        return file

    def _get_text(self, request: Request) -> Response:
        path, query = get_path_parameter(request), request.query_params
        options = Text(
            encoding=query.get("encoding", "utf-8"), errors=query.get("errors", "strict")
        )
        return JSONResponse({"path": path, "data": read_text(self._store, path, options)})

    async def _issue_ticket(self, request: Request) -> Response:
        entry = await run_in_threadpool(find_entry, self._store, get_path_parameter(request))
        return JSONResponse({"url": f"download/{self._paths_by_ticket.issue_token(entry.path)}"})

    async def _download_path(self, request: Request) -> Response:
        path = self._paths_by_ticket.pop_value(request.path_params["ticket"])
        if path is None:
            raise HTTPException(403, "The download link is expired or used. Click Download again.")
        return await run_in_threadpool(self._stream_path, path)

    def _stream_path(self, path: str) -> Response:
        entry = find_entry(self._store, path)
        name, headers = entry.name or "store", {}
        with translate_os_errors(f"read {path}"):
            if entry.is_directory:
                chunks = stream_directory(self._files, path, name)
                name += ".zip"
            else:
                size, version = self._files.get_size_and_version(entry)
                chunks = self._files.read_chunks(path, size, version)
                headers["Content-Length"] = str(size)
        # Always an attachment: HTML rendered inline would run with the web UI's origin.
        headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
        return StreamingResponse(chunks, headers=headers, media_type="application/octet-stream")
