"""A file or directory that a path of `tidemill fs` matches."""

from dataclasses import dataclass

from tidemill_core.storage.filesystem import FileEntry, FileSystem
from tidemill_core.storage.local import LOCAL


@dataclass(frozen=True)
class PathMatch:
    filesystem: FileSystem
    entry: FileEntry

    @property
    def url(self) -> str:
        return self.filesystem.get_url(self.entry.path)

    @property
    def display_path(self) -> str:
        return format_path(self.filesystem, self.entry.path)


def format_path(filesystem: FileSystem, path: str) -> str:
    return path if filesystem is LOCAL else filesystem.get_url(path)
