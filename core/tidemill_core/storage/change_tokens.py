"""Change tokens, by which an incremental job recognizes a file of an earlier run.

`InputFile.version` is not sufficient for a local file, whose modification time can be reset.
"""

import hashlib
import os
import stat
import time
from collections.abc import Iterable

from tidemill_core.errors import UsageError
from tidemill_core.sizes import MB
from tidemill_core.storage.filesystem import FileSystem, translate_os_errors
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.urls import resolve_url
from tidemill_proto.job_pb2 import InputFile

# The kernel stamps files once per timer tick. FAT and some NFS servers keep only whole seconds.
_TICK_SECONDS = 0.02
_COARSE_TICK_SECONDS = 2
_MAX_HASHED_FILE_BYTES = 16 * MB


def add_change_tokens(files: Iterable[InputFile], store: FileSystem | None = None) -> None:
    """Set `change_token` in each of `files` that has none. Call before any of them is read."""
    wait_seconds = 0.0
    for file in (file for file in files if not file.change_token):
        filesystem, path = resolve_url(file.url, store)
        with translate_os_errors(f"read {file.name}", UsageError):
            if filesystem is store:
                filesystem, path = filesystem.resolve_location(path)
            if filesystem is not LOCAL:
                file.change_token = f"{file.url} {file.version}"
                continue
            status = os.stat(path)
        file.change_token = _format_file_status(status)
        tick_seconds = _TICK_SECONDS if status.st_ctime_ns % 10**7 else _COARSE_TICK_SECONDS
        wait_seconds = max(
            wait_seconds, min(tick_seconds, status.st_ctime + tick_seconds - time.time())
        )
    # A write in the tick of the previous one keeps the ctime, so reads must follow that tick.
    time.sleep(wait_seconds)


def _format_file_status(status: os.stat_result) -> str:
    return f"{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"


def compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()[:32]


def compute_file_digest(path: str | os.PathLike[str]) -> str:
    """Return a value that changes with the local file `path`, or with a directory's names."""
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return compute_digest(sorted(os.listdir(path)))
        if not stat.S_ISREG(status.st_mode):
            return "not a file"
        if status.st_size > _MAX_HASHED_FILE_BYTES:
            return _format_file_status(status)
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError as error:
        return type(error).__name__
