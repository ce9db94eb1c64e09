"""Summarizes a task's stack as an activity, the user's frames and a line of a profile.

The daemon imports this module too, so it must not import Polars.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from types import FrameType
from typing import NamedTuple

from tidemill_core.code.tracebacks import is_internal_file, mask_url_passwords
from tidemill_core.failures import truncate_middle
from tidemill_core.runtime.frame_annotations import find_annotation
from tidemill_core.runtime.task_context import escape_surrogates
from tidemill_proto.stacks_pb2 import StackFrame, TaskStack

OUTSIDE_USER_CODE = "(reading, sorting and writing)"
MAX_USER_FRAMES = 20
MAX_LIBRARY_FRAMES = 5
MAX_TEXT_CHARACTERS = 1000

_RUNNING_USER_CODE = "running the job's code"
_RUNNING_VECTORIZED = "running a vectorized function"
# The innermost of Tidemill's frames whose path contains one of these determines the activity.
_ACTIVITY_BY_PATH = {
    "/vectorizer/statements.py": _RUNNING_VECTORIZED,
    "/vectorizer/executor.py": _RUNNING_VECTORIZED,
    "/vectorized_exec.py": "converting records",
    "/javascript/": "running JavaScript",
    "/hadoop_streaming/process.py": "waiting for a command",
    "/mrjob_adapter/command_exec.py": "waiting for a command",
    "udf_exec.py": _RUNNING_USER_CODE,
    "/runtime/collector.py": "encoding the emitted pairs",
    "/task/input_reader.py": "reading input",
    "/task/merger.py": "merging sorted runs",
    "/task/grouper.py": "grouping values by key",
    "/task/shuffle_writer.py": "sorting and writing map output",
    "/task/commit_steps.py": "committing the output",
    "/task/process_pools.py": "loading the job",
    "writer.py": "writing output",
    "_exec.py": "running a built-in operator",
}


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    # It represents user code that has no Python frame, such as a vectorized function.
    is_virtual: bool = False


def iter_python_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield `frame` and its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def skip_signal_handlers(innermost_frame: FrameType | None) -> FrameType | None:
    """Return the frame that Tidemill's signal handlers interrupted, or else `innermost_frame`."""
    for frame in iter_python_frames(innermost_frame):
        if (annotation := find_annotation(frame.f_code)) and annotation.is_signal_handler:
            innermost_frame = frame.f_back
    return innermost_frame


def iter_frames(innermost_frame: FrameType | None) -> Iterator[Frame]:
    """Yield the frames from `innermost_frame` outward, with the virtual ones."""
    previous_function = None
    for frame in iter_python_frames(innermost_frame):
        code = frame.f_code
        yield Frame(code.co_filename, frame.f_lineno or 0, code.co_qualname)
        if (annotation := find_annotation(code)) and annotation.get_user_frame:
            # A frame that has returned since the stack was taken may have lost its variables.
            with suppress(KeyError):
                file, line, function = annotation.get_user_frame(frame.f_locals)
                # The vectorizer has a frame for each enclosing statement of one function.
                if (file, function) != previous_function:
                    previous_function = file, function
                    yield Frame(file, line, function, is_virtual=True)


def describe_current_input(innermost_frame: FrameType | None) -> TaskStack:
    """Return the record, key or batch of the innermost operator that has one."""
    stack = TaskStack()
    for frame in iter_python_frames(innermost_frame):
        if (annotation := find_annotation(frame.f_code)) and annotation.describe_input:
            # The record's repr is user code, and the task may have moved on.
            with suppress(Exception):
                stack.MergeFrom(annotation.describe_input(frame.f_locals))
            if stack.HasField("place"):
                break
    return stack


def get_profile_line(frames: Iterable[Frame], is_user_file: Callable[[str], bool]) -> str:
    """Return the profile entry of `frames`. Time in a library counts for the calling line."""
    is_in_tidemill = False
    for file, line, function, is_virtual in frames:
        if is_virtual or (not is_in_tidemill and is_user_file(file)):
            location = f"{file}:{line}" if line else file
            return escape_surrogates(mask_url_passwords(f"{location} {function}".lstrip()))
        if is_internal_file(file):
            # The frames further out belong to an upstream operator.
            if function.endswith(".put"):
                break
            is_in_tidemill = True
    return OUTSIDE_USER_CODE


def summarize_frames(
    frames: Sequence[Frame],
    is_user_file: Callable[[str], bool],
    get_source_line: Callable[[str, int], str],
) -> TaskStack:
    """Return the stack for `frames`, which are innermost first."""
    user_indexes = [
        index for index, frame in enumerate(frames) if frame.is_virtual or is_user_file(frame.file)
    ]
    library_frames = frames[: user_indexes[0]] if user_indexes else frames
    default_activity = _RUNNING_USER_CODE if user_indexes else "running Tidemill's code"
    return TaskStack(
        activity=next(_iter_activities(library_frames), default_activity),
        user_frames=[
            _make_frame_message(frame, get_source_line(frame.file, frame.line))
            for frame in (frames[index] for index in user_indexes[:MAX_USER_FRAMES])
        ],
        library_frames=[
            _make_frame_message(frame._replace(file=_strip_import_root(frame.file)))
            for frame in library_frames[:MAX_LIBRARY_FRAMES]
        ],
        profile_line=get_profile_line(frames, is_user_file),
    )


def _iter_activities(frames: Iterable[Frame]) -> Iterator[str]:
    for frame in frames:
        if is_internal_file(frame.file):
            module_path = frame.file.rpartition("/tidemill_")[2]
            yield from (text for path, text in _ACTIVITY_BY_PATH.items() if path in module_path)


def _strip_import_root(file: str) -> str:
    return min((file.removeprefix(f"{root}/") for root in sys.path if root), key=len, default=file)


def _make_frame_message(frame: Frame, source: str = "") -> StackFrame:
    file, function, source = (
        truncate_middle(mask_url_passwords(text), MAX_TEXT_CHARACTERS)
        for text in (frame.file, frame.function, source.strip())
    )
    return StackFrame(file=file, line=frame.line, function=function, source=source)
