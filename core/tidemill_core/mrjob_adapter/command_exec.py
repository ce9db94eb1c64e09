"""Runs the command of a `_cmd` or `_pre_filter` part, with temporary files as its streams."""

import os
import subprocess
import tempfile
from contextlib import ExitStack
from functools import partial
from typing import IO

from tidemill_core.columnar.batches import Batch
from tidemill_core.hadoop_streaming.executable import find_program
from tidemill_core.hadoop_streaming.process import PIPE_BYTES, CommandFailed
from tidemill_core.hadoop_streaming.reporter import StderrReporter
from tidemill_core.mrjob_adapter.lines_exec import LineBlock, to_block
from tidemill_core.mrjob_adapter.operators import RunCommand
from tidemill_core.runtime.frame_annotations import FrameAnnotation
from tidemill_core.runtime.interfaces import Sink
from tidemill_core.runtime.task_context import TaskContext

_GREP_PROGRAMS = ("grep", "egrep", "fgrep")


class SpoolingSink(Sink):
    """Collects lines in a file, for a consumer that pulls them."""

    def __init__(self, task: TaskContext) -> None:
        self._task = task
        self._files = ExitStack()
        self._spool = self._create_file()

    def _create_file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=self._task.spill_directory)  # noqa: SIM115
        # A subprocess shares the file offset, so this tracks its progress too.
        self._task.progress_probes.append(partial(_get_offset, file.fileno()))
        return self._files.enter_context(file)

    def put(self, batch: Batch) -> None:
        self._spool.write(to_block(batch).data)

    def abort(self) -> None:
        self._files.close()


def _get_offset(descriptor: int) -> int:
    try:
        return os.lseek(descriptor, 0, os.SEEK_CUR)
    except OSError:
        return 0


class CommandSink(SpoolingSink):
    """Runs one process for each input file, or for the task if it reads no file directly."""

    needs_file_boundaries = True

    def __init__(self, command: RunCommand, task: TaskContext, sink: Sink) -> None:
        super().__init__(task)
        self._command = command
        self._sink = sink
        self._output = self._create_file()
        self._range_index = 0

    def end_file(self) -> None:
        self._run_command()
        self._range_index += 1
        if self._command.is_filter:
            self._sink.end_file()

    def close(self) -> None:
        with self._files:
            if not self._range_index:
                self._run_command()

    @FrameAnnotation(get_user_frame=lambda variables: ("", 0, str(variables["self"]._command)))
    def _run_command(self) -> None:
        command, task = self._command, self._task
        environment = os.environ | command.phase.build_variables(task, self._range_index)
        argv = [find_program(command.argv, command.phase.role, environment), *command.argv[1:]]
        reporter = StderrReporter(task, b"reporter:")
        self._spool.flush()
        # A buffered `seek` may leave the descriptor's offset unchanged.
        os.lseek(self._spool.fileno(), 0, os.SEEK_SET)
        with subprocess.Popen(
            argv, 0, stdin=self._spool, stdout=self._output, stderr=subprocess.PIPE, env=environment
        ) as process:
            assert process.stderr is not None
            while chunk := process.stderr.read(PIPE_BYTES):
                reporter.handle_chunk(chunk)
            reporter.handle_chunk(b"")
        # Status 1 of grep means that this split has no match.
        is_grep = command.is_filter or os.path.basename(argv[0]) in _GREP_PROGRAMS
        if process.returncode not in (0, int(is_grep)):
            message = f"The {command} exited with status {process.returncode}."
            raise CommandFailed("\n  ".join([message, *reporter.get_tail()]))
        self._output.seek(0)
        while data := self._output.read(task.batch_bytes) + self._output.readline():
            self._sink.put(LineBlock(data if data.endswith(b"\n") else data + b"\n"))
        for file in (self._spool, self._output):
            file.truncate(0)
            file.seek(0, os.SEEK_END)
