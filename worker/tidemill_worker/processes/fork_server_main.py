"""The fork server's main loop. It must run no Polars operation: threads do not survive a fork.

On the control socket, a byte with file descriptors attached requests a supervisor. Other bytes are
NUL-terminated paths to remove at exit. An empty path cancels the paths before it.
"""

import gc
import os
import select
import shutil
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress

from tidemill_worker.processes.protocol import TaskDescriptors
from tidemill_worker.processes.supervisor import supervise_task

# A one-line job on an embedded cluster has ended by then.
_IDLE_SECONDS = 0.5


def main() -> None:
    control_socket = socket.socket(fileno=int(sys.argv[1]))
    # Collections would be a tenth of the import time, and find almost no garbage.
    gc.disable()
    from tidemill_worker.processes import preload
    from tidemill_worker.processes.task_main import serve_requests

    preload.preload_modules()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # The kernel then reaps supervisors, and wait() returns only after all have exited.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # Otherwise the first GC in each child would copy every page that contains an object.
    gc.freeze()
    gc.enable()

    cleanup_paths = bytearray()
    is_fully_loaded = False
    while True:
        if not is_fully_loaded and not select.select([control_socket], [], [], _IDLE_SECONDS)[0]:
            preload.preload_large_job_modules()
            gc.freeze()
            is_fully_loaded = True
        byte, descriptors, _, _ = socket.recv_fds(control_socket, 1, len(TaskDescriptors._fields))
        if descriptors:
            _fork_supervisor(control_socket, TaskDescriptors(*descriptors), serve_requests)
        elif byte:
            cleanup_paths += byte
        else:
            break

    with suppress(ChildProcessError):
        os.wait()
    for path in bytes(cleanup_paths).rpartition(b"\0\0")[2].split(b"\0")[:-1]:
        shutil.rmtree(os.fsdecode(path), ignore_errors=True)
    os._exit(0)


def _fork_supervisor(
    control_socket: socket.socket,
    descriptors: TaskDescriptors,
    run_task: Callable[[TaskDescriptors], None],
) -> None:
    # Importing Polars starts one thread, which removes old spill files and then sleeps.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid == 0:
        try:
            control_socket.close()
            supervise_task(descriptors, run_task)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    for descriptor in descriptors:
        os.close(descriptor)


if __name__ == "__main__":
    main()
