"""Writes staged files without `fsync`, and syncs many of them together later.

One commit of the file system's journal then covers a whole batch of files.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tidemill_core import system
from tidemill_core.storage.committer import OutputCommitter, create_staged_file
from tidemill_core.storage.filesystem import translate_os_errors
from tidemill_core.storage.local import LOCAL, open_new_file
from tidemill_proto.job_pb2 import Output


@contextmanager
def create_unsynced_staged_file(
    output: Output, job_id: str, staged_name: str, unsynced_paths: list[str]
) -> Iterator[BinaryIO]:
    """Like `create_staged_file`, but a local file is added to `unsynced_paths`, not synced."""
    committer = OutputCommitter(output, job_id)
    action = f"write to the output {committer.display_path}"
    with translate_os_errors(action):
        filesystem, path = committer.filesystem.resolve_location(
            committer.get_staged_path(staged_name)
        )
        # It needs no temporary name, because only the files of a successful attempt are published.
        file = open_new_file(path) if filesystem is LOCAL else None
    if file is None:
        with create_staged_file(output, job_id, staged_name) as stream:
            yield stream
        return
    try:
        yield file
        with translate_os_errors(action):
            file.close()
    except BaseException:
        with suppress(OSError):
            os.unlink(path)
        with suppress(OSError):
            file.close()
        raise
    unsynced_paths.append(path)


def sync_files(paths: Sequence[str]) -> dict[str, OSError]:
    """Sync the files at `paths` to disk, and return the error of each that failed."""
    errors_by_path: dict[str, OSError] = {}
    # With all writes started, the first `fsync` leaves little for the others to do.
    for step in (_start_writeback, system.sync_to_disk)[len(paths) == 1 :]:
        for path in paths:
            try:
                descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
                try:
                    step(descriptor)
                finally:
                    os.close(descriptor)
            except OSError as error:
                errors_by_path[path] = error
    return errors_by_path


def _start_writeback(descriptor: int) -> None:
    # A length of zero extends to the end of the file.
    system.start_writeback(descriptor, 0, 0)
