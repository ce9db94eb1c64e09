"""Prints messages and task logs, with their control characters escaped."""

import sys
from typing import TYPE_CHECKING

from tidemill.text_format import escape_control_characters, remove_color_codes

if TYPE_CHECKING:
    from tidemill.reports import LogLine


def print_message(text: str) -> None:
    """Print `text` to stderr, since stdout is reserved for results."""
    print(escape_control_characters(text, multiline=True), file=sys.stderr, flush=True)


def format_attempt_label(task: str, attempt: int) -> str:
    return f"{task}.{attempt}" if attempt > 1 else task


def format_log_line(line: LogLine) -> str:
    label = format_attempt_label(line.task, line.attempt)
    return escape_control_characters(f"{label} | {remove_color_codes(line.text)}")
