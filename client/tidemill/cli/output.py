"""Terminal output. Every function here escapes control characters in the text that it prints."""

import dataclasses
import json
from collections.abc import Iterable, Sequence

from tidemill.display.messages import format_log_line as format_log_line
from tidemill.display.messages import print_message as print_message
from tidemill.text_format import escape_control_characters

_is_result_printed = False


def print_reconnect_notice() -> None:
    print_message("Disconnected from the coordinator. Reconnecting...")


def print_json(value: object) -> None:
    """Print `value` as the command's result."""
    global _is_result_printed
    _is_result_printed = True
    _print_encoded(value, indent=2)


def print_json_line(value: object) -> None:
    _print_encoded(value, indent=None)


def print_json_error(message: str, exit_status: int) -> None:
    """Print an error object, unless a result such as a failed job's report has been printed."""
    if not _is_result_printed:
        print_json_line({"state": "error", "error": message, "exit_status": exit_status})


def _print_encoded(value: object, indent: int | None) -> None:
    text = json.dumps(value, default=dataclasses.asdict, indent=indent)
    print(escape_control_characters(text, multiline=True), flush=True)


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    truncated_column: str,
    numeric_columns: Sequence[str],
) -> None:
    """Print one line per row. If the terminal is too narrow, truncate only `truncated_column`."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.text import Text

    lines = [
        headings,
        *([escape_control_characters(cell).replace("\t", " ") for cell in row] for row in rows),
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    console = Console()
    excess = max(sum(widths) + 2 * (len(widths) - 1) - console.width, 0)
    index = headings.index(truncated_column)
    widths[index] = max(widths[index] - excess, len(truncated_column))
    for line in lines:
        cells = []
        for heading, cell, width in zip(headings, line, widths, strict=True):
            text = Text(cell, style="bold" if line is headings else "", overflow="ellipsis")
            text.align("right" if heading in numeric_columns else "left", width)
            cells.append(text)
        row_text = Text("  ").join(cells)
        row_text.rstrip()
        console.print(row_text, soft_wrap=True)
