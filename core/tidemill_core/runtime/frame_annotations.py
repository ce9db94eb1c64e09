"""Tells a stack dump what Tidemill's own frames are doing on behalf of the job.

An annotation reads the local variables of its function's frame, from another thread and only when
a stack is requested, so the function itself pays nothing.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

from tidemill_proto.stacks_pb2 import TaskStack

type Variables = Mapping[str, Any]

# By the id of the code object, whose hash would be slow.
_annotations_by_code_id: dict[int, FrameAnnotation] = {}


@dataclass(frozen=True, kw_only=True)
class FrameAnnotation:
    """A decorator that leaves its function unchanged. The callbacks must not mutate anything."""

    # Returns the file, line and function of the user code that runs without a Python frame.
    get_user_frame: Callable[[Variables], tuple[str, int, str]] | None = None
    # Returns the fields of the stack that identify the current input.
    describe_input: Callable[[Variables], TaskStack] | None = None
    # The frame and its callees have only interrupted the task, so stacks omit them.
    is_signal_handler: bool = False

    def __call__[F: Callable[..., Any]](self, function: F) -> F:
        _annotations_by_code_id[id(function.__code__)] = self
        return function


def find_annotation(code: CodeType) -> FrameAnnotation | None:
    return _annotations_by_code_id.get(id(code))
