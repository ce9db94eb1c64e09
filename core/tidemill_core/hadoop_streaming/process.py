"""A command's subprocess. One selector loop serves all three pipes, which prevents deadlock."""

import errno
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Buffer, Callable, Mapping
from pathlib import Path
from typing import IO

from tidemill_core import system
from tidemill_core.errors import ContractError, TidemillError, UsageError
from tidemill_core.formats.text.line_splitter import LINE_SPLITTER, MAX_RECORD_BYTES
from tidemill_core.hadoop_streaming.command import Command
from tidemill_core.hadoop_streaming.executable import SHELL, find_program, get_basename_hint
from tidemill_core.hadoop_streaming.reporter import StderrReporter
from tidemill_core.runtime.frame_annotations import FrameAnnotation
from tidemill_core.runtime.task_context import TaskContext, escape_surrogates
from tidemill_core.sizes import KB, format_size
from tidemill_proto.job_pb2 import RecordLocation
from tidemill_proto.stacks_pb2 import TaskStack

PIPE_BYTES = 256 * KB
_POLL_SECONDS = 0.5
STDOUT_CLOSE_TIMEOUT_SECONDS = 5
# Delay after a small read, because waking for each small write costs more than parsing it.
_SMALL_READ_BYTES = 16 * KB
_READ_DELAY_SECONDS = 0.001
_SHELL_OPERATORS = frozenset({"|", "<", ">", ">>", "&&", "||", ";", "2>&1"})


_waits_for_command = FrameAnnotation(
    get_user_frame=lambda variables: ("", 0, str(variables["self"]._command)),
    describe_input=lambda variables: TaskStack(place=variables["self"]._location),
)


class CommandFailed(TidemillError):
    """A command failed. As in Hadoop, the task is retried."""


class CommandProcess:
    """A running command. `on_lines` receives complete stdout lines, each terminated by LF."""

    def __init__(
        self,
        command: Command,
        environment: Mapping[str, str],
        task: TaskContext,
        on_lines: Callable[[bytes], None],
    ) -> None:
        self._command = command
        self._location = RecordLocation(
            command=escape_surrogates(str(command)), input_file=escape_surrogates(task.input_file)
        )
        self._task = task
        self._on_lines = on_lines
        self._reporter = StderrReporter(task, command.config.reporter_prefix)
        self._stdout_buffer = bytearray()
        self._scanned_bytes = 0
        self._has_no_shebang = False
        self._child = child = self._spawn_child(environment)
        assert child.stdin and child.stdout and child.stderr
        self._stdin, self._stdout, self._stderr = child.stdin, child.stdout, child.stderr
        os.set_blocking(self._stdin.fileno(), False)
        for pipe in (self._stdin, self._stdout):
            system.set_pipe_size(pipe.fileno(), PIPE_BYTES)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._stdin, selectors.EVENT_WRITE)
        self._selector.register(self._stdout, selectors.EVENT_READ)
        self._selector.register(self._stderr, selectors.EVENT_READ)

    def _spawn_child(self, environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
        def popen(*argv: str) -> subprocess.Popen[bytes]:
            pipe = subprocess.PIPE
            return subprocess.Popen(
                argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env=environment
            )

        command = self._command
        argv = [find_program(command.argv, command.role, environment), *command.argv[1:]]
        try:
            return popen(*argv)
        except OSError as error:
            if error.errno == errno.ENOEXEC:
                # Java and POSIX shells use the same fallback.
                self._has_no_shebang = True
                return popen(SHELL, *argv)
            message = f"The {command} cannot start: {error.strerror}."
            if error.errno == errno.E2BIG:
                advice = (
                    "Properties are environment variables: ship a long one as a file with -files."
                )
                raise UsageError(f"{message} {advice}") from None
            raise CommandFailed(message) from None

    @_waits_for_command
    def write(self, data: Buffer) -> None:
        """Write `data` to stdin. Discard it if the command has closed stdin, as `head` does."""
        self._task.get_current_location = lambda: self._location
        unwritten = memoryview(data)
        while unwritten and not self._stdin.closed:
            for ready, _ in self._selector.select():
                if ready.fileobj is not self._stdin:
                    self._read_pipe(ready.fd)
                    continue
                try:
                    unwritten = unwritten[self._stdin.write(unwritten) or 0 :]
                except BrokenPipeError:
                    self._close_pipe(self._stdin)
                self._task.report_progress()
        if self._stdin.closed and self._child.poll() and self._command.config.checks_exit_status:
            self.finish()

    @_waits_for_command
    def finish(self) -> None:
        self._task.get_current_location = lambda: self._location
        self._close_pipe(self._stdin)
        idle_seconds = 0.0
        while self._selector.get_map():
            has_exited = self._child.poll() is not None
            events = self._selector.select(_POLL_SECONDS)
            for ready, _ in events:
                self._read_pipe(ready.fd)
            idle_seconds = idle_seconds + _POLL_SECONDS if has_exited and not events else 0
            # A daemon that the command has started may keep stderr open indefinitely.
            if idle_seconds and self._stdout.closed:
                self._close_pipe(self._stderr)
            elif (
                idle_seconds and self._child.returncode and self._command.config.checks_exit_status
            ):
                break
            elif idle_seconds >= STDOUT_CLOSE_TIMEOUT_SECONDS:
                # Continuing would lose any further output of that process.
                raise ContractError(
                    f"The {self._command} has exited, but a process that it started still holds "
                    "its stdout. If that prints records, end the command with `wait`. If not, "
                    "start it with `>/dev/null`."
                )
        self._selector.close()
        self._reporter.handle_chunk(b"")
        if (status := self._child.wait()) and self._command.config.checks_exit_status:
            raise CommandFailed(self._describe_failure(status))
        if self._stdout_buffer and not self._stdout_buffer.endswith((b"\n", b"\r")):
            self._stdout_buffer += b"\n"
        self._flush_lines(len(self._stdout_buffer))

    def kill(self) -> None:
        """Kill the process. Thread-safe."""
        self._child.kill()

    def release(self) -> None:
        self._child.wait()
        self._selector.close()
        for pipe in (self._stdin, self._stdout, self._stderr):
            pipe.close()

    def _close_pipe(self, pipe: IO[bytes]) -> None:
        if not pipe.closed:
            self._selector.unregister(pipe)
            pipe.close()

    def _read_pipe(self, descriptor: int) -> None:
        is_stdout = not self._stdout.closed and descriptor == self._stdout.fileno()
        chunk = os.read(descriptor, PIPE_BYTES)
        self._task.report_progress()
        if not chunk:
            self._close_pipe(self._stdout if is_stdout else self._stderr)
        elif not is_stdout:
            self._reporter.handle_chunk(chunk)
        else:
            self._stdout_buffer += chunk
            if len(self._stdout_buffer) >= self._task.batch_bytes:
                self._flush_lines(
                    LINE_SPLITTER.find_last_boundary(self._stdout_buffer, self._scanned_bytes)
                )
        if 0 < len(chunk) < _SMALL_READ_BYTES:
            time.sleep(_READ_DELAY_SECONDS)

    def _flush_lines(self, byte_count: int) -> None:
        lines = bytes(memoryview(self._stdout_buffer)[:byte_count])
        del self._stdout_buffer[:byte_count]
        self._scanned_bytes = max(len(self._stdout_buffer) - 1, 0)
        if len(self._stdout_buffer) > MAX_RECORD_BYTES:
            raise ContractError(
                f"The {self._command} printed over {format_size(MAX_RECORD_BYTES)} with no line "
                "break. End each record with one."
            )
        if b"\r" in lines:
            lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if lines:
            self._on_lines(lines)

    def _describe_failure(self, status: int) -> str:
        outcome = f"exited with status {status}"
        if status < 0:
            outcome = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        location = f" on {self._task.input_file}" if self._task.input_file else ""
        parts = [f"The {self._command} {outcome}{location}.", *self._get_hints()]
        if tail := self._reporter.get_tail():
            parts += ["Its stderr ended with:", *(f"  {line}" for line in tail)]
        return "\n".join(parts)

    def _get_hints(self) -> list[str]:
        command = self._command
        hints = [
            get_basename_hint(name)
            or f"{name} was not shipped with the job, so tasks lack it. Add `-files {name}`, "
            f"and call it {Path(name).name} in the command."
            for name in command.client_files
            if not os.path.exists(name)
        ]
        if self._has_no_shebang:
            hints.append(f"{command.argv[0]} has no #! line, so {SHELL} ran it.")
        if _SHELL_OPERATORS.intersection(command.argv):
            hints.append('Commands do not run in a shell. For pipes, write: bash -c "a | b"')
        if Path(command.argv[0]).name in ("grep", "egrep", "fgrep") and self._child.poll() == 1:
            hints.append(
                "grep exits with 1 when no line matches. To allow that, add "
                "`-D stream.non.zero.exit.is.failure=false`."
            )
        return hints
