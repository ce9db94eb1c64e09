"""Parses the store paths of requests, and finds their entries."""

from starlette.requests import Request

from tidemill_coordinator.services.jobs_api import JobNotFoundError
from tidemill_coordinator.store import Store
from tidemill_core.errors import UsageError
from tidemill_core.storage.filesystem import FileEntry, translate_os_errors
from tidemill_core.storage.listing import expand_glob
from tidemill_core.storage.urls import STORE, is_client_path, normalize_path


def parse_store_path(text: str) -> str:
    """Return the normalized store path for `text`, whose `store:` prefix is optional."""
    if not (is_client_path(text) or text.startswith(STORE)):
        raise UsageError(f"{text} is not in the store. The web UI can only access store paths.")
    return normalize_path(text.removeprefix(STORE), text)


def get_path_parameter(request: Request) -> str:
    return parse_store_path(request.query_params.get("path", "/"))


def find_entry(store: Store, path: str) -> FileEntry:
    with translate_os_errors(f"read {path}", UsageError):
        entry = store.filesystem.stat(path)
    if entry is None:
        raise make_not_found_error(path)
    return entry


def list_matches(store: Store, pattern: str) -> list[FileEntry]:
    """Return the entry at the path `pattern`, or else those that it matches as a glob."""
    with translate_os_errors(f"list {pattern}", UsageError):
        return expand_glob(store.filesystem.get_url(pattern), store.filesystem)


def make_not_found_error(path: str) -> JobNotFoundError:
    return JobNotFoundError(f"The store has no {path}.")
