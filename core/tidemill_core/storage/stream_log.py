"""A continuous job's entry in the commit log of its output.

A manifest for each batch would grow without bound. Instead, a part's name has its batch's index,
and the log has one empty file, which each commit renames:

    _tidemill-commits-1/stream/STREAM-N     the batches before N are committed
    part-stream-STREAM-INDEX-00000.csv
"""

import posixpath
import re
from typing import NamedTuple

from tidemill_core.storage.commit_log import CommitLog
from tidemill_core.storage.filesystem import FileSystem
from tidemill_core.storage.manifest import STREAM_PART

MAX_LISTING_ATTEMPTS = 10
_POSITION_NAME = re.compile(r"([0-9a-f]{8})-([0-9]+)")


class StreamPosition(NamedTuple):
    stream_id: str
    batch_count: int

    def includes_part(self, path: str) -> bool:
        match = STREAM_PART.match(posixpath.basename(path))
        return match is not None and match[1] == self.stream_id and int(match[2]) < self.batch_count

    @property
    def last_batch_tag(self) -> str:
        """The text after "part-" in the names of the last batch's parts."""
        return f"stream-{self.stream_id}-{self.batch_count - 1:010}"


class StreamLog:
    def __init__(self, filesystem: FileSystem, log: CommitLog) -> None:
        self._filesystem = filesystem
        self._directory = f"{log.path}/stream"

    def read_position(self) -> StreamPosition | None:
        # An object store's rename is a copy and a deletion, so it may have left two files.
        return max(self._list_positions(), default=None)

    def create_position(self, position: StreamPosition) -> None:
        self._filesystem.make_directory(self._directory)
        with self._filesystem.create(self._get_path(position)):
            pass
        self._filesystem.sync_directory(self._directory)
        self._filesystem.sync_directory(posixpath.dirname(self._directory))

    def advance_position(self, position: StreamPosition) -> None:
        """Raise FileNotFoundError unless the log is at the batch before `position`."""
        previous = position._replace(batch_count=position.batch_count - 1)
        for outdated in self._list_positions() if not self._filesystem.supports_directories else ():
            if outdated < previous:
                self._filesystem.remove(self._get_path(outdated))
        self._filesystem.rename(self._get_path(previous), self._get_path(position))
        self._filesystem.sync_directory(self._directory)

    def _list_positions(self) -> list[StreamPosition]:
        if not self._filesystem.stat_directory(self._directory):
            return []
        # A listing misses the file if a commit renames it between the scan and the stat.
        for _ in range(MAX_LISTING_ATTEMPTS):
            names = (entry.name for entry in self._filesystem.list_directory(self._directory))
            if matches := [*filter(None, map(_POSITION_NAME.fullmatch, names))]:
                break
        return [StreamPosition(match[1], int(match[2])) for match in matches]

    def _get_path(self, position: StreamPosition) -> str:
        return f"{self._directory}/{position.stream_id}-{position.batch_count}"
