"""Side files (a distributed cache): their names in the working directory, and `tm.file`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from tidemill_core.errors import UsageError

_resolve_side_file: Callable[[str], Path] = Path
_working_directory: Path | None = None


def file(name: str | os.PathLike[str]) -> Path:
    """Return the path of the side file `name`, on the client or in a task.

    `name` is as in the job's `files=`, or the base name of a file given with `--files`.
    """
    return _resolve_side_file(os.fspath(name))


@dataclass(frozen=True)
class SideFileEntry:
    source: str
    name: str
    unpack: bool = False

    @classmethod
    def parse(cls, entry: str | os.PathLike[str]) -> Self:
        """Parse `entry`, which is `path`, `path#name`, or `archive#directory/` to extract it."""
        text = os.fspath(entry)
        source, separator, name = text.rpartition("#")
        if not separator or os.path.exists(text):
            return cls(text, _get_default_name(text))
        if not _is_contained_path(name):
            raise UsageError(
                f"In the side file {text!r}, the name after # must be inside the task's "
                "working directory, such as words.txt or model/."
            )
        return cls(source, str(PurePosixPath(name)), unpack=name.endswith("/"))


@contextmanager
def use_client_side_files(
    job_directory: Path, extra_entries: Sequence[SideFileEntry]
) -> Iterator[None]:
    global _resolve_side_file
    extra_by_name = {entry.name: Path(entry.source).absolute() for entry in extra_entries}
    previous_resolver, _resolve_side_file = (
        _resolve_side_file,
        lambda name: extra_by_name.get(name, job_directory / name),
    )
    try:
        yield
    finally:
        _resolve_side_file = previous_resolver


def use_task_side_files(working_directory: Path) -> None:
    def resolve_side_file(name: str) -> Path:
        path = working_directory / _get_default_name(name)
        if not path.exists():
            raise FileNotFoundError(
                f"{name} was not sent with the job. Add files=[{name!r}] to the job, "
                "or name it with --files."
            )
        return path

    global _resolve_side_file, _working_directory
    _resolve_side_file, _working_directory = resolve_side_file, working_directory


def is_task_process() -> bool:
    return _working_directory is not None


def get_side_file_name(path: str | os.PathLike[str]) -> str:
    """Return `path` relative to the task's working directory, or "" if it is outside."""
    if _working_directory is None:
        return ""
    name = os.path.relpath(
        os.path.realpath(_working_directory / path), os.path.realpath(_working_directory)
    )
    return name if _is_contained_path(name) else ""


def _get_default_name(path: str) -> str:
    is_relative = ":" not in path and _is_contained_path(path)
    return str(PurePosixPath(path)) if is_relative else PurePosixPath(path).name


def _is_contained_path(name: str) -> bool:
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts
