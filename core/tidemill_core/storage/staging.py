"""The staging directory of an output, which is in the same parent. For the output `out`:

    .out.tidemill/claim         the output lock (see output_lock.py)
    .out.tidemill/job-ID/       files written by the job's task attempts
    .out.tidemill/new/          the committed attempts' files under their final names
    .out.tidemill/old           a backup of the output being replaced
    .out.tidemill/commit.json   the plan of a commit into a table

The last three exist only during a commit.
"""

import os
import posixpath
import re
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress

from tidemill_core.errors import StorageError, UsageError
from tidemill_core.storage.filesystem import FileSystem
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.output_lock import read_lock
from tidemill_core.storage.urls import resolve_url
from tidemill_proto.job_pb2 import Output, StagedFile

STAGING_SUFFIX = ".tidemill"
MAX_CONCURRENT_MOVES = 16


def get_staging_directory(path: str) -> str:
    parent, name = posixpath.split(path)
    return posixpath.join(parent, f".{name}{STAGING_SUFFIX}")


def is_staging_name(name: str) -> bool:
    """Whether `name` is that of a staging directory, in use or being deleted."""
    suffix = re.escape(STAGING_SUFFIX)
    return re.fullmatch(rf"\..+{suffix}|{suffix}-ended-.+", name, re.DOTALL) is not None


def list_parent_directories(root: str, names: Iterable[str]) -> list[str]:
    """Return `root` and the directories between it and the relative `names`, parents first."""
    directories = {root}
    for name in names:
        while name := posixpath.dirname(name):
            directories.add(f"{root}/{name}")
    return sorted(directories)


def validate_name(name: str, *, allow_nested: bool = False) -> str:
    parts = name.split("/")
    if {"", ".", ".."} & set(parts) or "\0" in name or (len(parts) > 1 and not allow_nested):
        raise UsageError(f"{name!r} is not a valid file name in an output.")
    return name


class StagedOutput:
    """The paths of one job's output and of its staged files."""

    def __init__(self, output: Output, job_id: str, store: FileSystem | None = None) -> None:
        self.output = output
        self.job_id = validate_name(job_id)
        # Differs from `job_id` when a client locks the output to download it.
        self.manifest_job_id = job_id
        self.filesystem, path = resolve_url(output.url, store)
        self.path = self.filesystem.resolve_path(path)
        self.display_path = output.client_path or output.url.removeprefix("file://")
        self._store = store
        self.parent_directory, self._name = posixpath.split(self.path)
        if not self._name:
            raise UsageError(
                f"The output {self.display_path} is a root directory. Use a subdirectory."
            )
        self.staging_directory = get_staging_directory(self.path)
        self._trash_directory = posixpath.join(
            self.parent_directory, f"{STAGING_SUFFIX}-ended-{job_id}"
        )
        self.attempts_directory = self.get_attempts_directory(job_id)
        self.new_directory = f"{self.staging_directory}/new"

    def get_attempts_directory(self, job_id: str) -> str:
        return f"{self.staging_directory}/job-{job_id}"

    def get_staged_path(self, staged_name: str) -> str:
        return f"{self.attempts_directory}/{validate_name(staged_name)}"

    def has_lock(self) -> bool:
        lock, _, _ = read_lock(self.filesystem, self.staging_directory)
        return lock is not None and lock.job_id == self.job_id

    def get_sidecar_prefix(self) -> str:
        """Return the name prefix of sidecar files: `_skipped-1` becomes `_out.csv.skipped-1`."""
        return f"_{self._name}."

    def get_sidecar_name(self, final_name: str) -> str:
        return self.get_sidecar_prefix() + final_name[1:].replace("/", "-")

    def check_file_size(self, path: str, file: StagedFile) -> None:
        entry = self.filesystem.stat(path)
        if entry is None or entry.size != file.size:
            raise StorageError(
                f"Cannot publish the output {self.display_path}: {file.final_name} is missing "
                f"or truncated in {self.filesystem.get_url(self.staging_directory)}. "
                "Every worker must have access to that directory."
            )

    def check_staged_sizes(self, staged: Sequence[StagedFile]) -> None:
        entries = self.filesystem.list_directory(self.attempts_directory)
        sizes = {entry.name: entry.size for entry in entries}
        for file in staged:
            if sizes.get(file.staged_name) != file.size:
                self.check_file_size(self.get_staged_path(file.staged_name), file)

    def make_directories(self, directories: Sequence[str]) -> None:
        """Create the result of `list_parent_directories`."""
        for directory in directories:
            self.filesystem.make_directory(directory)
        for directory in directories[1:]:
            parent, name = posixpath.split(directory)
            # A disk that ignores case, as on macOS, would merge two partitions.
            if self.filesystem.stat(f"{parent}/{name.swapcase()}") and not any(
                self.filesystem.list_directory(parent, name.__eq__)
            ):
                raise UsageError(
                    f"The output {self.display_path} cannot have the directory {name}, because its "
                    "file system ignores case and has another spelling of it. Convert the "
                    "partition values to one case."
                )

    def move_file(self, file: StagedFile, target: str) -> None:
        """Move the staged `file` to `target`, unless an interrupted commit already has."""
        if self.filesystem.stat(source := self.get_staged_path(file.staged_name)):
            self.filesystem.rename(source, target)
        self.check_file_size(target, file)

    def copy_permissions(self, path: str) -> None:
        """Give `path` the owner, group and mode of the local output that it replaces."""
        if self.filesystem is not LOCAL or not os.path.exists(self.path):
            return
        replaced = os.stat(self.path)
        mode = replaced.st_mode & 0o777
        if os.path.isdir(path):
            mode |= replaced.st_mode & (stat.S_ISGID | stat.S_ISVTX) | stat.S_IRWXU
        elif stat.S_ISDIR(replaced.st_mode):
            mode &= 0o666
        try:
            os.chown(path, replaced.st_uid if os.geteuid() == 0 else -1, replaced.st_gid)
        except OSError:
            # The group bits were granted to a different group.
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        # Some mounts, such as FAT and SMB, have no per-file modes.
        with suppress(PermissionError):
            os.chmod(path, mode)

    def empty_trash(self) -> None:
        # On NFS this fails while a stale attempt has a file open, which must not fail the job.
        with suppress(OSError):
            self.filesystem.remove(self._trash_directory)

    def release_lock(self) -> None:
        if self.filesystem.supports_directories:
            # Rename first, so that no stale attempt adds a file during the deletion.
            self.empty_trash()
            self.filesystem.rename(self.staging_directory, self._trash_directory)
            self.empty_trash()
            return
        for directory in (self.attempts_directory, self.new_directory, self.staging_directory):
            self.filesystem.remove(directory)
