"""Reads a row preview in a subprocess, which is killed if it exceeds its time or memory limit.

A crafted or corrupt file then cannot block, exhaust or crash the coordinator.
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict

import psutil

from tidemill_core.errors import TidemillError, UsageError
from tidemill_core.formats.preview import read_row_preview
from tidemill_core.sizes import MB, format_size
from tidemill_core.storage import open_input
from tidemill_core.storage.store_filesystem import StoreFileSystem
from tidemill_core.system import set_oom_score_adjustment
from tidemill_proto.job_pb2 import InputFile

PREVIEW_ROWS = 100
TIMEOUT_SECONDS = 30
MAX_MEMORY_BYTES = 512 * MB
_POLL_SECONDS = 0.01


def run_preview_process(
    store: StoreFileSystem,
    file: InputFile,
    timeout_seconds: float = TIMEOUT_SECONDS,
    max_memory_bytes: int = MAX_MEMORY_BYTES,
) -> dict[str, object]:
    """Return the fields of the `RowPreview` of `file`. Blocks, and raises UsageError."""

    def make_error(problem: str) -> UsageError:
        return UsageError(f"The preview of {file.name} {problem}. Download the file instead.")

    deadline = time.monotonic() + timeout_seconds
    # -P keeps the working directory out of `sys.path`.
    command = [sys.executable, "-P", "-m", __name__, store.backing_url]
    with subprocess.Popen(
        [*command, file.SerializeToString().hex()], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as process:
        try:
            while (output := _poll_output(process)) is None:
                if time.monotonic() > deadline:
                    raise make_error(f"timed out after {timeout_seconds} s")
                if _get_resident_bytes(process.pid) > max_memory_bytes:
                    raise make_error(f"needs over {format_size(max_memory_bytes)} of memory")
        finally:
            process.kill()
    if process.returncode:
        raise make_error(f"failed with exit status {process.returncode}")
    result: dict[str, object] = json.loads(output)
    if "error" in result:
        raise UsageError(str(result["error"]))
    return result


def _poll_output(process: subprocess.Popen[bytes]) -> bytes | None:
    """Return the output of `process`, or None if it is still running."""
    with suppress(subprocess.TimeoutExpired):
        return process.communicate(timeout=_POLL_SECONDS)[0]
    return None


def _get_resident_bytes(pid: int) -> int:
    # RLIMIT_AS would count the address space that allocators reserve, and macOS ignores it.
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).memory_info().rss
    return 0


def _print_preview(store_url: str, encoded_file: str) -> None:
    set_oom_score_adjustment()
    file = InputFile.FromString(bytes.fromhex(encoded_file))
    try:
        with open_input(file, StoreFileSystem(store_url)) as stream:
            result = asdict(read_row_preview(stream, file.name, file.size, PREVIEW_ROWS))
    except TidemillError as error:
        result = {"error": str(error)}
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    _print_preview(*sys.argv[1:])
