"""Publishes a job's files as a whole output, in the modes "error" and "overwrite"."""

import posixpath
import re
import zlib
from collections.abc import Iterator, Sequence

from tidemill_core.errors import UsageError
from tidemill_core.formats.table_checks import merge_partition_types
from tidemill_core.storage.commit_log import LOG_DIRECTORY, CommitLog
from tidemill_core.storage.manifest import SUCCESS, Manifest, is_manifest_file
from tidemill_core.storage.staging import (
    MAX_CONCURRENT_MOVES,
    StagedOutput,
    list_parent_directories,
)
from tidemill_proto.job_pb2 import StagedFile

# macOS Finder creates this file in every directory that it displays.
_IGNORED_FILE_NAME = ".DS_Store"
# Dataframe libraries read a directory of these as one table, including files named `_*`.
_TABLE_PART = re.compile(r"[^_].*\.(parquet|csv|tsv|jsonl)(\.\w+)?")


class OutputReplacer:
    def __init__(self, staging: StagedOutput) -> None:
        self._staging = staging
        self._filesystem, self._path, self._output = (
            staging.filesystem,
            staging.path,
            staging.output,
        )
        self._new_directory = staging.new_directory
        self._backup_path = f"{staging.staging_directory}/old"

    def publish(self, staged: Sequence[StagedFile]) -> None:
        if self._output.single_file:
            self._publish_file(staged)
        else:
            self._publish_directory(staged)

    def check_replaceable(self) -> None:
        existing = self._filesystem.stat(self._path)
        if existing is None:
            return
        if not self._output.overwrite:
            raise UsageError(
                f"The output {self._staging.display_path} exists. "
                "Choose another output, or replace it with --overwrite."
            )
        if existing.is_directory:
            problem = self._describe_unlisted_file()
        else:
            problem = "" if self._output.single_file else "is a file, not a job's output directory"
        if problem:
            raise UsageError(
                f"The output {self._staging.display_path} {problem}, so it will not be "
                "overwritten. Choose another output, or remove it yourself."
            )

    def _describe_unlisted_file(self) -> str:
        """Describe a file of the existing output that is not in its manifest, or return ""."""
        manifest = Manifest.read(self._filesystem, self._path)
        manifests = CommitLog(self._filesystem, self._path).read_commits()
        manifests += [manifest] if manifest else []
        listed = {name for each in manifests for name in each.sizes_by_name}
        unlisted = [
            name
            for name in self._list_file_names()
            if name not in listed
            and not is_manifest_file(name)
            and not name.startswith(f"{LOG_DIRECTORY}/")
        ]
        if not unlisted:
            return ""
        # A nested output's part is a clearer example than one of its manifest files.
        name = min(unlisted, key=lambda name: (is_manifest_file(posixpath.basename(name)), name))
        if not manifests:
            return f"contains {name} and has no Tidemill manifest of its own"
        return f"contains {name}, which is not in its manifest"

    def _list_file_names(self) -> Iterator[str]:
        for entry in self._filesystem.walk(self._path, lambda name: name != _IGNORED_FILE_NAME):
            yield entry.path.removeprefix(f"{self._path}/")

    def is_published(self, staged: Sequence[StagedFile]) -> bool:
        if not self._output.single_file:
            manifest = Manifest.read(self._filesystem, self._path)
            return manifest is not None and manifest.job_id == self._staging.manifest_job_id
        main = self._get_main_file(staged)
        if self._filesystem.stat(self._staging.get_staged_path(main.staged_name)):
            return False
        existing = self._filesystem.stat(self._path)
        if existing is None or existing.is_directory or existing.size != main.size:
            return False
        # The staged file was either renamed or deleted. The checksum distinguishes the two.
        checksum = 0
        for chunk in self._filesystem.read_chunks(
            self._path, *self._filesystem.get_size_and_version(existing)
        ):
            checksum = zlib.crc32(chunk, checksum)
        return checksum == main.crc32 if main.HasField("crc32") else not self._output.overwrite

    def _get_main_file(self, staged: Sequence[StagedFile]) -> StagedFile:
        main = [file for file in staged if not file.final_name.startswith("_")]
        if len(main) != 1:
            raise UsageError(
                f"The output {self._staging.display_path} is one file, "
                f"but the job wrote {len(main)}."
            )
        return main[0]

    def _publish_file(self, staged: Sequence[StagedFile]) -> None:
        main = self._get_main_file(staged)
        if self._filesystem.supports_directories:
            self._staging.check_file_size(self._staging.get_staged_path(main.staged_name), main)
            self.check_replaceable()
        else:
            self._prepare_copy(staged)
        self._publish_sidecars([file for file in staged if file != main])
        self._staging.copy_permissions(self._staging.get_staged_path(main.staged_name))
        if (existing := self._filesystem.stat(self._path)) and existing.is_directory:
            self._back_up_existing_output()
            self._filesystem.remove(self._path)
        self._filesystem.rename(self._staging.get_staged_path(main.staged_name), self._path)

    def _publish_directory(self, staged: Sequence[StagedFile]) -> None:
        is_table = any(_TABLE_PART.fullmatch(file.final_name) for file in staged)
        sidecars = [file for file in staged if is_table and file.final_name.startswith("_")]
        contents = [file for file in staged if not (is_table and file.final_name.startswith("_"))]
        if self._filesystem.supports_directories:
            self._assemble_directory(contents)
        else:
            self._prepare_copy(contents)
        if is_table or self._output.overwrite:
            self._publish_sidecars(sidecars)
        if self._filesystem.supports_directories:
            self._publish_by_renaming()
        else:
            self._publish_by_copying(contents)

    def _publish_sidecars(self, staged: Sequence[StagedFile]) -> None:
        """Move `staged` beside the output, and remove an earlier job's sidecar files."""
        prefix = self._staging.get_sidecar_prefix()
        sidecars = {self._staging.get_sidecar_name(file.final_name): file for file in staged}
        sidecar_pattern = re.compile(rf"{re.escape(prefix)}skipped-[\w-]+\.jsonl")
        for entry in self._filesystem.list_directory(
            self._staging.parent_directory, lambda name: bool(sidecar_pattern.fullmatch(name))
        ):
            if entry.name not in sidecars:
                self._filesystem.remove(entry.path)
        for name, file in sidecars.items():
            target = posixpath.join(self._staging.parent_directory, name)
            if self._filesystem.stat(source := self._staging.get_staged_path(file.staged_name)):
                self._staging.copy_permissions(source)
                self._filesystem.rename(source, target)
            self._staging.check_file_size(target, file)

    def _back_up_existing_output(self) -> None:
        """Move the existing output to the backup path, from which a rollback restores it."""
        if not self._filesystem.stat(f"{self._path}/{SUCCESS}"):
            return
        # An object store moves `_SUCCESS` last, so a backup that has one is complete.
        if self._filesystem.stat(f"{self._backup_path}/{SUCCESS}"):
            self._filesystem.remove(self._path)
        else:
            self._filesystem.remove(self._backup_path)
            self._filesystem.rename(self._path, self._backup_path)

    def _build_manifest(self, staged: Sequence[StagedFile]) -> Manifest:
        return Manifest(
            self._staging.manifest_job_id,
            {file.final_name: file.size for file in staged},
            merge_partition_types(file.partition_types for file in staged),
        )

    def _assemble_directory(self, staged: Sequence[StagedFile]) -> None:
        targets = [f"{self._new_directory}/{file.final_name}" for file in staged]
        directories = list_parent_directories(self._new_directory, (f.final_name for f in staged))
        self._staging.make_directories(directories)
        staged_names = {
            entry.name
            for entry in self._filesystem.list_directory(self._staging.attempts_directory)
        }
        for file, target in zip(staged, targets, strict=True):
            if file.staged_name in staged_names:
                self._filesystem.rename(self._staging.get_staged_path(file.staged_name), target)
            self._staging.check_file_size(target, file)
        self._build_manifest(staged).write(self._filesystem, self._new_directory)
        for directory in directories:
            self._filesystem.sync_directory(directory)
        # Check again, since files may have been added to the output while the job ran.
        self.check_replaceable()

    def _publish_by_renaming(self) -> None:
        if self._output.overwrite and self._filesystem.stat(self._path):
            self._staging.copy_permissions(self._new_directory)
            self._filesystem.rename(self._path, self._backup_path)
        self._filesystem.rename(self._new_directory, self._path)

    def _prepare_copy(self, staged: Sequence[StagedFile]) -> None:
        """Write a manifest to `new`. From then on, files at the output belong to this job."""
        if Manifest.read(self._filesystem, self._new_directory) is None:
            self._staging.check_staged_sizes(staged)
            self.check_replaceable()
            self._build_manifest(staged).write(self._filesystem, self._new_directory)

    def _publish_by_copying(self, staged: Sequence[StagedFile]) -> None:
        from concurrent.futures import ThreadPoolExecutor

        def move_file(file: StagedFile) -> None:
            self._staging.move_file(file, f"{self._path}/{file.final_name}")

        self._back_up_existing_output()
        with ThreadPoolExecutor(MAX_CONCURRENT_MOVES) as pool:
            list(pool.map(move_file, staged))
            stale = set(self._list_file_names()) - {file.final_name for file in staged}
            list(pool.map(self._filesystem.remove, [f"{self._path}/{name}" for name in stale]))
        self._build_manifest(staged).write(self._filesystem, self._path)

    def recover(self) -> None:
        """Restore the earlier output if a commit was interrupted."""
        pending_manifest = not self._filesystem.supports_directories and Manifest.read(
            self._filesystem, self._new_directory
        )
        existing = self._filesystem.stat(self._path) if pending_manifest else None
        if (
            existing
            and existing.is_directory
            and not self._filesystem.stat(f"{self._path}/{SUCCESS}")
        ):
            self._filesystem.remove(self._path)
        if self._filesystem.stat(self._backup_path) and not self._filesystem.stat(self._path):
            self._filesystem.rename(self._backup_path, self._path)
