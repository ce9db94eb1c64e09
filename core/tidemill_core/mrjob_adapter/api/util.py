"""`mrjob.util`: the helpers that jobs use."""

import logging
import os
import shlex
from collections.abc import Iterable
from typing import TextIO

__all__ = ["cmd_line", "file_ext", "log_to_null", "log_to_stream"]


def cmd_line(args: Iterable[object]) -> str:
    return shlex.join(map(str, args))


def file_ext(filename: str) -> str:
    """Return all suffixes of `filename`, such as ".tar.gz"."""
    _, dot, suffixes = os.path.basename(filename).lstrip(".").partition(".")
    return dot + suffixes


def log_to_null(name: str | None = None) -> None:
    logging.getLogger(name).addHandler(logging.NullHandler())


def log_to_stream(
    name: str | None = None,
    stream: TextIO | None = None,
    format: str | None = None,
    level: int | None = None,
    debug: bool = False,
) -> None:
    handler = logging.StreamHandler(stream)
    handler.setFormatter(logging.Formatter(format))
    logger = logging.getLogger(name)
    logger.setLevel(level or (logging.DEBUG if debug else logging.INFO))
    logger.addHandler(handler)
