"""The IPC channels between the daemon, one supervisor and its task process."""

import signal
import struct
from typing import NamedTuple

# The supervisor's only message: an exit status, or a negated signal number.
EXIT_CODE = struct.Struct("<i")
# The daemon's only request: the supervisor sends DUMP_SIGNAL to get the task's stack trace.
DUMP_REQUEST = b"d"
DUMP_SIGNAL = signal.SIGUSR2
# Requests on the stack socket. The reply to a sample has only `profile_line`.
STACK_REQUEST = b"s"
SAMPLE_REQUEST = b"p"
# It is ignored by default, so it is harmless if user code resets the signal handlers.
RELEASE_GIL_SIGNAL = signal.SIGURG


class TaskDescriptors(NamedTuple):
    """The child's ends of three socket pairs and two pipes."""

    # The supervisor kills the task process when the daemon's end of this socket closes.
    supervisor_socket: int
    # Frames in: the working directory's path, then TaskRequests. Frames out: TaskMessages.
    request_socket: int
    # The task's stdout and stderr.
    output_pipe: int
    # Stack dumps from faulthandler.
    stack_pipe: int
    # Requests in, and frames of TaskStacks out.
    stack_socket: int
