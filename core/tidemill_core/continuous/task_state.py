"""How a task of a micro-batch reads and replaces the state files of its partition.

State files are immutable. A batch's new files, removals and timestamps are committed together with
its output, and those of a failed attempt are discarded.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

from tidemill_core.runtime.task_context import TaskContext
from tidemill_core.storage import open_input
from tidemill_core.storage.stream_checkpoints import STATE_PREFIX
from tidemill_proto.job_pb2 import InputFile, StateFile


def list_state_files(task: TaskContext) -> Sequence[StateFile]:
    """Return the committed files of the partition that `task` reduces, oldest first."""
    return task.assignment.batch.state_files


def open_state_file(file: StateFile) -> BinaryIO:
    """Return a seekable stream of `file`, which may be on any file system."""
    return open_input(InputFile(url=file.url, name=file.name, size=file.size))


@contextmanager
def create_state_file(task: TaskContext) -> Iterator[tuple[BinaryIO, StateFile]]:
    """Yield the stream of a new file, and its record, for `metadata` to be set."""
    assert task.create_output is not None
    assignment, files = task.assignment, task.batch_output.added_state_files
    partition = assignment.read.partition
    name = f"{assignment.batch.index}-{partition}-{len(files)}-{assignment.attempt_id}"
    file = files.add(name=name, partition=partition)
    with task.create_output(STATE_PREFIX + name) as stream:
        yield stream, file
        file.size = stream.tell()


def remove_state_file(task: TaskContext, file: StateFile) -> None:
    """Drop the committed `file` from the state. It stays readable until the batch is committed."""
    task.batch_output.removed_state_names.append(file.name)
