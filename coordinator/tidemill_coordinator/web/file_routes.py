"""Routes that list, create and remove store paths. Synchronous handlers run in a thread pool."""

import asyncio
import posixpath
from collections.abc import AsyncIterator, Iterator
from pathlib import PurePosixPath

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tidemill_coordinator.services.jobs_api import JobsApi
from tidemill_coordinator.store import Store
from tidemill_coordinator.web.parameters import get_boolean_parameter, get_integer_parameter
from tidemill_coordinator.web.serializers import Json
from tidemill_coordinator.web.store_paths import (
    get_path_parameter,
    list_matches,
    make_not_found_error,
    parse_store_path,
)
from tidemill_core.errors import UsageError
from tidemill_core.storage.filesystem import FileEntry, translate_os_errors
from tidemill_core.storage.listing import matches_star_pattern
from tidemill_core.storage.staging import STAGING_SUFFIX
from tidemill_core.storage.urls import is_within
from tidemill_core.storage.writers import OutputWriter, check_no_writer

MAX_ENTRIES = 10_000
UPLOAD_TIMEOUT_SECONDS = 60


class FileRoutes:
    def __init__(self, jobs: JobsApi, store: Store) -> None:
        self._jobs = jobs
        self._store = store
        self._files = store.filesystem

    def get_routes(self) -> list[Route]:
        return [
            Route("/api/files", self._describe_path),
            Route("/api/files", self._upload_file, methods=["PUT"]),
            Route("/api/files", self._handle_removal, methods=["DELETE"]),
            Route("/api/writers", self._list_writers),
            Route("/api/folders", self._make_directory, methods=["POST"]),
        ]

    def _describe_path(self, request: Request) -> Response:
        path = get_path_parameter(request)
        matches = self._select_entries(request, path)
        if not matches:
            raise make_not_found_error(path)
        offset = get_integer_parameter(request, "offset", 0)
        limit = get_integer_parameter(request, "limit", 1000, MAX_ENTRIES)
        if matches[0].path != path:
            description, children = {"path": path, "is_pattern": True}, matches
        elif matches[0].is_directory:
            description = _serialize_entry(matches[0])
            with translate_os_errors(f"list {path}"):
                children = self._files.list_directory(path, _is_listed)
            children.sort(key=lambda e: (not e.is_directory, e.name.casefold(), e.name))
        else:
            return JSONResponse(_serialize_entry(matches[0]))
        page = list(map(_serialize_entry, children[offset : offset + limit]))
        return JSONResponse(description | {"entries": page, "total": len(children)})

    def _select_entries(self, request: Request, path: str) -> list[FileEntry]:
        """Return the entry at `path`, or with `glob=true` the matches of its `*` wildcards."""
        if get_boolean_parameter(request, "glob") and "*" in path:
            matches = list_matches(self._store, path)
            return [entry for entry in matches if matches_star_pattern(entry.path, path)]
        with translate_os_errors(f"read {path}", UsageError):
            entry = self._files.stat(path)
        return [entry] if entry else []

    def _make_directory(self, request: Request) -> Response:
        path = get_path_parameter(request)
        self._store.check_not_reserved(path)
        if any(name.isspace() for name in path.split("/")):
            raise UsageError(f"The path {path!r} has a blank name. Choose another name.")
        with translate_os_errors(f"create the directory {path}", UsageError):
            if get_boolean_parameter(request, "exclusive") and self._files.stat(path):
                raise HTTPException(409, f"{path} exists. Choose another name.")
            self._files.make_directory(path)
        return JSONResponse({"path": path})

    async def _list_writers(self, request: Request) -> Response:
        path = get_path_parameter(request)
        writers = [
            {"id": writer.job_id, "name": writer.job_name, "output": writer.output_path}
            for writer in self._jobs.list_writers()
            if is_within(writer.output_path, path) or is_within(path, writer.output_path)
        ]
        return JSONResponse({"writers": writers})

    async def _handle_removal(self, request: Request) -> Response:
        writers = [] if get_boolean_parameter(request, "force") else self._jobs.list_writers()
        return await run_in_threadpool(self._remove_paths, request, writers)

    def _remove_paths(self, request: Request, writers: list[OutputWriter]) -> Response:
        """Remove every `path` of the query, or none if one of them is missing or protected."""
        entries_by_path = {
            entry.path: entry
            for text in request.query_params.getlist("path") or ["/"]
            for entry in self._resolve_removal(request, parse_store_path(text))
        }
        for path in entries_by_path:
            check_no_writer(path, writers)
        removed: list[str] = []
        for path, entry in entries_by_path.items():
            if any(str(parent) in entries_by_path for parent in PurePosixPath(path).parents):
                continue
            progress = f" after removing {', '.join(removed)}" if removed else ""
            with translate_os_errors(f"remove {path}{progress}", UsageError):
                self._files.remove(path)
            removed.append(_serialize_entry(entry)["path"])
        return JSONResponse({"removed": removed})

    def _resolve_removal(self, request: Request, path: str) -> list[FileEntry]:
        """Return the entries that `path` selects. Raises unless all of them may be removed."""
        self._store.check_not_reserved(path)
        entries = self._select_entries(request, path)
        if not entries and not get_boolean_parameter(request, "force"):
            raise make_not_found_error(path)
        with translate_os_errors(f"remove {path}", UsageError):
            for entry in entries:
                self._store.check_not_reserved(entry.path)
                must_be_empty = entry.is_directory and not get_boolean_parameter(
                    request, "recursive"
                )
                if must_be_empty and self._files.list_directory(entry.path):
                    raise UsageError(
                        f"The directory {entry.path} is not empty. Use `#rm -r` to remove it."
                    )
        return entries

    async def _upload_file(self, request: Request) -> Response:
        path = get_path_parameter(request)
        chunks = _iterate_from_thread(request.stream(), asyncio.get_running_loop())
        await run_in_threadpool(
            self._write_file, path, chunks, get_boolean_parameter(request, "overwrite")
        )
        return JSONResponse({"path": path})

    def _write_file(self, path: str, chunks: Iterator[bytes], overwrite: bool) -> None:
        self._store.check_not_reserved(path)
        with translate_os_errors(f"write {path}", UsageError):
            self._check_can_create(path, overwrite)
            self._files.make_directory(posixpath.dirname(path))
            with self._files.create(path) as file:
                for chunk in chunks:
                    file.write(chunk)
                # Another client may have created `path` during the upload.
                self._check_can_create(path, overwrite)

    def _check_can_create(self, path: str, overwrite: bool) -> None:
        entry = self._files.stat(path)
        if entry and entry.is_directory:
            raise HTTPException(409, f"{path} is a directory. Choose another name.")
        if entry and not overwrite:
            raise HTTPException(409, f"{path} exists. Choose another name, or overwrite it.")


def _is_listed(name: str) -> bool:
    """Return whether to list `name`. Staging directories of running jobs are hidden."""
    return not (name.startswith(".") and name.endswith(STAGING_SUFFIX))


def _serialize_entry(entry: FileEntry) -> Json:
    # A file copied directly into the store's directory may have a name that is not UTF-8.
    path = entry.path.encode(errors="replace").decode()
    return {
        "path": path,
        "name": posixpath.basename(path),
        "is_folder": entry.is_directory,
        "size": entry.size,
        "modified_at": entry.modified_at,
    }


def _iterate_from_thread(
    chunks: AsyncIterator[bytes], loop: asyncio.AbstractEventLoop
) -> Iterator[bytes]:
    """Yield `chunks` in a worker thread, reading each one on `loop`."""

    async def read_chunk() -> bytes | None:
        try:
            async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
                return await anext(chunks, None)
        except TimeoutError:
            raise HTTPException(408, "The upload timed out. Send the file again.") from None

    while (chunk := asyncio.run_coroutine_threadsafe(read_chunk(), loop).result()) is not None:
        yield chunk
