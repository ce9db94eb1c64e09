"""What a job's tasks are executing. `tidemill stack --json` prints these fields."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tidemill.reports import copy_fields
from tidemill.text_format import escape_control_characters, format_count, format_duration
from tidemill_proto import stacks_pb2


@dataclass(frozen=True)
class StackFrame:
    # Empty for a command.
    file: str
    # Zero for a command or JavaScript.
    line: int
    function: str
    source: str

    @classmethod
    def from_proto(cls, frame: stacks_pb2.StackFrame) -> Self:
        return cls(**copy_fields(cls, frame))

    def __str__(self) -> str:
        location = f"{self.file}:{self.line}" if self.line else self.file
        return f"{location} {self.function}".lstrip()


@dataclass(frozen=True)
class TaskStack:
    task: str
    attempt: int
    attempt_id: str
    worker_id: str
    seconds: float
    # Such as "running the job's code" or "fetching map output".
    activity: str
    # Innermost first. `library_frames` are those that the first of `user_frames` has called.
    user_frames: list[StackFrame]
    library_frames: list[StackFrame]
    input_file: str
    position: str
    record: str
    key: str
    # If nonzero, the task processes this many records or keys at once, from `position` or `key`.
    batch_records: int
    # In a vectorized function: the value for which it is calling a Python operation.
    argument: str
    # The last text that the task passed to `context.status`.
    status: str
    # What is missing or out of date, and why.
    note: str

    @classmethod
    def from_proto(cls, attempt: stacks_pb2.AttemptStack) -> Self:
        stack = attempt.stack
        return cls(
            **copy_fields(
                cls,
                stack,
                task=attempt.task_name,
                attempt=attempt.number,
                attempt_id=attempt.attempt_id,
                worker_id=attempt.worker_id,
                seconds=attempt.seconds,
                status=attempt.status,
                user_frames=list(map(StackFrame.from_proto, stack.user_frames)),
                library_frames=list(map(StackFrame.from_proto, stack.library_frames)),
                input_file=stack.place.input_file,
                position=stack.place.position,
                record=stack.place.record,
                key=stack.place.key,
            )
        )

    def __str__(self) -> str:
        return "\n".join(map(escape_control_characters, self._format_lines()))

    def _format_lines(self) -> Iterator[str]:
        yield (
            f"{self.task}.{self.attempt} on {self.worker_id}, "
            f"for {format_duration(self.seconds)}: {self.activity}"
        )
        for frame in self.user_frames:
            yield f"  {frame}"
            if frame.source:
                yield f"      {frame.source}"
        batch = format_count(self.batch_records, "key" if self.key else "record")
        details = {
            "batch": f"{batch}, beginning at" if self.batch_records else "",
            "file": self.input_file,
            "position": self.position,
            "record": self.record,
            "key": self.key,
            "argument": self.argument,
            "status": self.status,
            "note": self.note,
        }
        yield from (f"  {label + ':':<9} {text}" for label, text in details.items() if text)
        for index, frame in enumerate(self.library_frames):
            yield f"  {'' if index else 'inside:':<9} {frame}"


@dataclass(frozen=True)
class StackReport:
    # The attempts that have run longest, oldest first.
    tasks: list[TaskStack]
    # How many more are running.
    omitted_tasks: int
    # Seconds by line, the slowest first. Empty unless a profile was requested.
    profile: dict[str, float]

    @classmethod
    def from_proto(cls, stacks: stacks_pb2.JobStacks) -> Self:
        return cls(
            list(map(TaskStack.from_proto, stacks.attempts)),
            stacks.omitted_attempts,
            dict(sorted(stacks.profile.items(), key=lambda item: -item[1])),
        )

    def __str__(self) -> str:
        omitted = [f"And {format_count(self.omitted_tasks, 'other task')}."]
        return "\n\n".join([*map(str, self.tasks), *omitted * bool(self.omitted_tasks)])
