"""Traceback filtering that keeps the user's frames and hides Tidemill's."""

import contextlib
import importlib
import os
import re
from collections.abc import Iterable
from traceback import StackSummary, TracebackException, walk_tb
from types import FrameType

TIDEMILL_PACKAGES = frozenset(
    {"tidemill", "tidemill_coordinator", "tidemill_core", "tidemill_proto", "tidemill_worker"}
)

_CORE_DIRECTORY = os.path.dirname(os.path.dirname(__file__))
_ROOT = os.path.dirname(_CORE_DIRECTORY)
_CHECKOUT = os.path.dirname(_ROOT)
# Installed packages share a parent directory. In a checkout, each has a different one.
_INTERNAL_PREFIXES = (
    "<frozen importlib",
    importlib.__file__,
    contextlib.__file__,
    *(os.path.join(_ROOT, package, "") for package in TIDEMILL_PACKAGES),
    *(
        os.path.join(_CHECKOUT, package.partition("_")[2] or "client", package, "")
        for package in TIDEMILL_PACKAGES
    ),
)


def is_internal_file(filename: str) -> bool:
    """Whether `filename` belongs to Tidemill, importlib or contextlib."""
    return filename.startswith(_INTERNAL_PREFIXES)


def _filter_user_frames[F](frames: Iterable[tuple[F, str, str]]) -> list[F]:
    """Return the user frames in `frames`, whose items are (frame, file name, function name)."""
    user_stack: list[F] = []
    for frame, filename, function in frames:
        if not is_internal_file(filename):
            user_stack.append(frame)
        elif function == "flush":
            # The upstream function only triggered the flush, so it did not cause the error.
            user_stack.clear()
    return user_stack


def get_user_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """Return the user frames of `error`, each with its line number."""
    entries = walk_tb(error.__traceback__)
    return _filter_user_frames(
        (entry, entry[0].f_code.co_filename, entry[0].f_code.co_name) for entry in entries
    )


def format_user_traceback(error: BaseException) -> str:
    report = TracebackException.from_exception(error)
    pending = [report]
    while pending:
        exception = pending.pop()
        exception.stack = StackSummary.from_list(
            _filter_user_frames((f, f.filename, f.name) for f in exception.stack)
        )
        pending += filter(
            None, [exception.__cause__, exception.__context__, *(exception.exceptions or ())]
        )
    return mask_url_passwords("".join(report.format()))


def mask_url_passwords(text: str) -> str:
    """Mask passwords in `text`, such as a source line that has a database URL."""
    return re.sub(r"(://[^\s:/@'\"]*:)[^\s/]+@", r"\1***@", text)
