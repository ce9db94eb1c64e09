"""The commit log of a table: an output directory that jobs append to.

    _tidemill-commits-1/KEY/       one commit's manifest: the files that it adds and removes
    _tidemill-commits-1/KEY/done   the commit point
    _tidemill-commits-1/layout/    a TableLayout, valid once the commit that wrote it is done

KEY is a hash of the commit's id. Each added file has a unique name, so commits need no order, and
a writer reads none of the earlier ones. Like a manifest, the log consists of empty files.
"""

import hashlib
import posixpath
from collections import defaultdict

from tidemill_core.errors import UsageError
from tidemill_core.storage.filesystem import FileSystem
from tidemill_core.storage.manifest import Manifest, decode_manifests

LOG_DIRECTORY = "_tidemill-commits-1"
_DONE = "done"


class CommitLog:
    def __init__(self, filesystem: FileSystem, table_directory: str) -> None:
        self._filesystem = filesystem
        self.path = posixpath.join(table_directory, LOG_DIRECTORY)
        self.layout_directory = f"{self.path}/layout"

    def exists(self) -> bool:
        return self._filesystem.stat_directory(self.path) is not None

    def get_commit_directory(self, commit_id: str) -> str:
        return f"{self.path}/{hashlib.sha256(commit_id.encode()).hexdigest()[:24]}"

    def has_commit(self, commit_id: str) -> bool:
        return self._filesystem.stat(f"{self.get_commit_directory(commit_id)}/{_DONE}") is not None

    def write_commit(self, commit_id: str, manifest: Manifest) -> None:
        filesystem, directory = self._filesystem, self.get_commit_directory(commit_id)
        filesystem.make_directory(directory)
        manifest.write_segments(filesystem, directory)
        filesystem.sync_directory(self.path)
        filesystem.sync_directory(directory)
        with filesystem.create(f"{directory}/{_DONE}"):
            pass
        filesystem.sync_directory(directory)

    def read_commits(self) -> list[Manifest]:
        """Return the manifests of the commits that are done."""
        names_by_directory: defaultdict[str, list[str]] = defaultdict(list)
        for entry in self._filesystem.walk_paths(self.path, bool) if self.exists() else ():
            names_by_directory[posixpath.dirname(entry.path)].append(entry.name)
        return [
            self._decode_commit(directory, names)
            for directory, names in sorted(names_by_directory.items())
            if _DONE in names
        ]

    def _decode_commit(self, directory: str, names: list[str]) -> Manifest:
        # A listing that overlaps the commit can have its last file and lack an earlier one.
        manifests = decode_manifests(names) or decode_manifests(
            entry.name for entry in self._filesystem.list_directory(directory)
        )
        if not manifests:
            raise UsageError(
                f"The commit {self._filesystem.get_url(directory).removeprefix('file://')} is "
                "incomplete, so part files may be missing too. Copy the table again. To read "
                f"all of its files as they are, remove its {LOG_DIRECTORY}."
            )
        return manifests[0]
