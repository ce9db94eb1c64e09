"""Sets up this process like a task process. Only for commands, since the job stays loaded."""

import os
import pdb
import tempfile
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from types import TracebackType

from tidemill.connection import Connection
from tidemill_core import storage
from tidemill_core.code.bundler import translate_user_errors
from tidemill_core.code.tracebacks import get_user_frames
from tidemill_core.formats.external import CLIENT_DIRECTORY_VARIABLE
from tidemill_core.storage.store_client import StoreClient
from tidemill_proto.job_pb2 import Code
from tidemill_worker.daemon.side_files import localize_side_files
from tidemill_worker.task.process_pools import load_job_for_pools


@contextmanager
def enter_task_environment(code: Code) -> Iterator[tuple[object, Path]]:
    """Localize the side files, load `code`, and yield the job and a scratch directory."""
    with tempfile.TemporaryDirectory(prefix="tidemill-local-") as scratch:
        working_directory = Path(scratch, "working")
        working_directory.mkdir()
        localize_side_files(
            code.side_files, working_directory, storage.open_input, threading.Event()
        )
        os.environ.setdefault(CLIENT_DIRECTORY_VARIABLE, os.getcwd())
        with chdir(working_directory):
            with translate_user_errors("Loading the job"):
                job = load_job_for_pools(code, working_directory)
            yield job, Path(scratch)


def use_cluster_store(connection: Connection) -> StoreClient:
    """Return the store behind `connection`, and resolve this process's `store:` paths to it."""
    store = StoreClient(connection.channel)
    storage.set_default_store(store)
    return store


def debug_user_code(error: BaseException) -> None:
    """Open pdb in the innermost user frame of `error`."""
    if isinstance(error.__cause__, StopIteration):
        error = error.__cause__
    traceback = None
    for frame, line in reversed(get_user_frames(error)):
        traceback = TracebackType(traceback, frame, frame.f_lasti, line)
    pdb.post_mortem(traceback or error.__traceback__)
