"""Text formatting for the terminal: escaping, truncation, durations and counts."""

import re

# Control characters, line separators, bidirectional overrides and surrogates.
_CONTROL_CHARACTERS = re.compile("[\0-\x08\n-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Select Graphic Rendition. grep and GCC follow each one with Erase in Line.
_COLOR_CODES = re.compile(r"\x1b\[[0-9;:]*m(?:\x1b\[K)?")


def escape_control_characters(text: str, *, multiline: bool = False) -> str:
    """Return `text` with control characters as Python escapes. `multiline` keeps newlines."""
    if multiline:
        return "\n".join(map(escape_control_characters, text.replace("\r\n", "\n").split("\n")))
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def remove_color_codes(text: str) -> str:
    return _COLOR_CODES.sub("", text)


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def format_duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{max(seconds, 0):.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s"


def format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
