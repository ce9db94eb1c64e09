"""Commits the batches of a continuous job, which has the lock on its output.

1. Write the new checkpoint, which lists the batch's staged files.
2. Move those into the state directory and the table.
3. Advance the stream's position in the commit log. Readers now see the batch.
4. Delete the previous checkpoint, and the state files that the batch replaced.

After a crash, whoever releases or takes the lock completes these steps, so a tool that ignores the
log never sees a part disappear. The batch is undone only if its staged files were deleted.

The next owner of the lock empties the staging directory. Steps 1 to 3 are renames of files that are
then gone, which fences off a writer that was suspended while it lost the lock.
"""

import posixpath
from concurrent.futures import ThreadPoolExecutor

from tidemill_core.errors import StorageError, UsageError
from tidemill_core.formats.table_checks import merge_partition_types
from tidemill_core.storage.commit_log import CommitLog
from tidemill_core.storage.filesystem import FileEntry, translate_os_errors
from tidemill_core.storage.manifest import Manifest, is_partition_part
from tidemill_core.storage.staging import (
    MAX_CONCURRENT_MOVES,
    StagedOutput,
    list_parent_directories,
    validate_name,
)
from tidemill_core.storage.stream_checkpoints import (
    OUTPUT_FORMAT_PROPERTY,
    STATE_PREFIX,
    CheckpointDirectory,
    check_signature,
)
from tidemill_core.storage.stream_log import StreamLog, StreamPosition
from tidemill_core.storage.table_committer import insert_tag
from tidemill_core.storage.table_layout import (
    describe_files,
    find_layout,
    has_parts,
    read_recorded_layout,
    record_layout,
)
from tidemill_proto.continuous_pb2 import Checkpoint, CommitRequest, CommitResult
from tidemill_proto.job_pb2 import StagedFile, TableLayout


class StreamCommitter:
    def __init__(self, staging: StagedOutput) -> None:
        self._staging = staging
        self._filesystem, self._path = staging.filesystem, staging.path
        self._log = CommitLog(self._filesystem, self._path)
        self._stream_log = StreamLog(self._filesystem, self._log)
        self._checkpoints = CheckpointDirectory(self._filesystem, self._path)

    def commit(self, request: CommitRequest) -> CommitResult:
        """Open the stream or commit a batch, as `request` says. Idempotent."""
        staging = self._staging
        with translate_os_errors(f"commit to the output {staging.display_path}"):
            self._check_lock()
            self.recover()
            if request.opens_stream:
                checkpoint = self._open_stream(request.checkpoint)
            else:
                checkpoint = self._commit_batch(request.checkpoint)
                checkpoint.ClearField("source_offsets")
        state_directory = self._filesystem.get_url(self._checkpoints.state_directory)
        return CommitResult(checkpoint=checkpoint, state_directory=state_directory)

    def recover(self) -> None:
        """Complete an interrupted commit, or undo it if some of its files are missing."""
        batch_counts = self._checkpoints.list_batch_counts()
        position = self._stream_log.read_position() if batch_counts else None
        if position is None or position.batch_count + 1 not in batch_counts:
            return
        checkpoint = self._checkpoints.read_checkpoint(position.batch_count + 1)
        if checkpoint is None or checkpoint.stream_id != position.stream_id:
            return
        moves = self._list_moves(checkpoint)
        if all(any(map(self._filesystem.stat, paths)) for _, *paths in moves):
            self._publish_batch(checkpoint, self._checkpoints.list_unused_paths(checkpoint))
        elif previous := self._checkpoints.read_checkpoint(position.batch_count):
            targets = [target for _, _, target in moves]
            for path in (*targets, *self._checkpoints.list_unused_paths(previous)):
                self._filesystem.remove(path)

    def _check_lock(self) -> None:
        staging = self._staging
        if not staging.has_lock():
            raise UsageError(
                f"Cannot commit to the output {staging.display_path}: the job has lost its lock, "
                f"{self._filesystem.get_url(staging.staging_directory)}."
            )

    def _write_checkpoint(self, checkpoint: Checkpoint) -> None:
        staged_path = self._staging.get_staged_path("checkpoint")
        self._checkpoints.stage_checkpoint(checkpoint, staged_path)
        self._check_lock()
        self._checkpoints.install_checkpoint(checkpoint, staged_path)

    def _open_stream(self, initial: Checkpoint) -> Checkpoint:
        display_path = self._staging.display_path
        if (position := self._stream_log.read_position()) is None:
            return self._create_stream(initial)
        checkpoint = self._checkpoints.read_checkpoint(position.batch_count)
        if checkpoint is None or checkpoint.stream_id != position.stream_id:
            raise UsageError(
                f"The output {display_path} was written by a stream, but its checkpoint is not in "
                f"{self._checkpoints.display_path}. Move or restore that directory together with "
                "the output, or choose another output."
            )
        check_signature(checkpoint, initial.signature, f"The stream in {display_path}")
        format_digest = initial.properties.get(OUTPUT_FORMAT_PROPERTY, "")
        # A consumer may remove every part, which alone must not change the columns.
        if format_digest != checkpoint.properties.get(OUTPUT_FORMAT_PROPERTY, "") and not has_parts(
            self._filesystem, self._path
        ):
            self._filesystem.remove(self._log.layout_directory)
            checkpoint.ClearField("table")
            checkpoint.properties[OUTPUT_FORMAT_PROPERTY] = format_digest
        # Another job may have appended the table's first parts.
        if not checkpoint.HasField("table") and (
            table := find_layout(self._filesystem, self._path)
        ):
            checkpoint.table.CopyFrom(table)
        return checkpoint

    def _create_stream(self, checkpoint: Checkpoint) -> Checkpoint:
        if (table := find_layout(self._filesystem, self._path)) is not None:
            if not self._staging.output.allows_existing_table:
                raise UsageError(
                    f"The output {self._staging.display_path} exists, and is not that of a stream. "
                    "Choose another output, or add to it with the mode append."
                )
            checkpoint.table.CopyFrom(table)
        # A checkpoint whose output was deleted is of no use.
        self._checkpoints.reset()
        self._write_checkpoint(checkpoint)
        # The table's recorded layout must belong to a commit.
        self._log.write_commit(checkpoint.stream_id, Manifest(self._staging.manifest_job_id, {}))
        self._stream_log.create_position(StreamPosition(checkpoint.stream_id, 0))
        for directory in (self._path, self._staging.parent_directory):
            self._filesystem.sync_directory(directory)
        return checkpoint

    def _commit_batch(self, checkpoint: Checkpoint) -> Checkpoint:
        staging, batch_count = self._staging, checkpoint.batch_count
        position = self._stream_log.read_position()
        if position == (checkpoint.stream_id, batch_count):
            committed = self._checkpoints.read_checkpoint(batch_count)
            if committed and committed.job_id == staging.job_id:
                return committed
        if position != (checkpoint.stream_id, batch_count - 1):
            raise UsageError(
                f"The output {staging.display_path} was removed or replaced while the stream ran."
            )
        checkpoint.job_id = staging.job_id
        staging.check_staged_sizes(checkpoint.staged_files)
        parts = [file for file in checkpoint.staged_files if not file.final_name.startswith("_")]
        self._update_layout(checkpoint, parts)
        if self._filesystem.supports_directories:
            names = (validate_name(part.final_name, allow_nested=True) for part in parts)
            staging.make_directories(list_parent_directories(self._path, names))
        # Listed before the fence, so that none can belong to a later writer.
        unused_paths = self._checkpoints.list_unused_paths(checkpoint)
        self._write_checkpoint(checkpoint)
        self._publish_batch(checkpoint, unused_paths)
        # Failed and speculative attempts leave files.
        for entry in self._filesystem.list_directory(staging.attempts_directory):
            self._filesystem.remove(entry.path)
        return checkpoint

    def _update_layout(self, checkpoint: Checkpoint, parts: list[StagedFile]) -> None:
        if not checkpoint.HasField("table"):
            files = (
                (FileEntry(self._staging.get_staged_path(part.staged_name), size=part.size), name)
                for part in parts
                if "/" not in (name := part.final_name) or is_partition_part(name)
            )
            if (layout := describe_files(self._filesystem, files)) is None:
                return
            _check_column_types(layout)
            checkpoint.table.CopyFrom(layout)
        types = checkpoint.table.partition_types
        types.update(merge_partition_types([types, *(part.partition_types for part in parts)]))

    def _publish_batch(self, checkpoint: Checkpoint, unused_paths: list[str]) -> None:
        filesystem, moves = self._filesystem, self._list_moves(checkpoint)

        def move_file(file: StagedFile, source: str, target: str) -> None:
            if filesystem.stat(source):
                filesystem.rename(source, target)
            elif not filesystem.stat(target):
                raise StorageError(f"Cannot commit {file.final_name}: {source} was removed.")

        targets = [target for _, _, target in moves]
        prefix = f"{self._path}/"
        names = [target.removeprefix(prefix) for target in targets if target.startswith(prefix)]
        directories = {
            *map(posixpath.dirname, targets),
            *list_parent_directories(self._path, names),
        }
        with ThreadPoolExecutor(MAX_CONCURRENT_MOVES) as pool:
            list(pool.map(lambda move: move_file(*move), moves))
            list(pool.map(filesystem.sync_directory, directories))
        table = checkpoint.table
        if checkpoint.HasField("table") and read_recorded_layout(filesystem, self._log) != table:
            record_layout(filesystem, self._log, table, checkpoint.stream_id)
        position = StreamPosition(checkpoint.stream_id, checkpoint.batch_count)
        self._stream_log.advance_position(position)
        for path in unused_paths:
            filesystem.remove(path)

    def _list_moves(self, checkpoint: Checkpoint) -> list[tuple[StagedFile, str, str]]:
        """Return each file of the last batch, with its staged path and its final path."""
        staging = self._staging
        tag = StreamPosition(checkpoint.stream_id, checkpoint.batch_count).last_batch_tag

        def get_target(name: str) -> str:
            if name.startswith(STATE_PREFIX):
                state_name = validate_name(name.removeprefix(STATE_PREFIX))
                return f"{self._checkpoints.state_directory}/{state_name}"
            if name.startswith("_"):
                sidecar_name = staging.get_sidecar_name(name.replace("-", f"-{tag}-", 1))
                return posixpath.join(staging.parent_directory, sidecar_name)
            return f"{self._path}/{insert_tag(name, tag)}"

        directory = staging.get_attempts_directory(checkpoint.job_id)
        return [
            (file, f"{directory}/{validate_name(file.staged_name)}", get_target(file.final_name))
            for file in checkpoint.staged_files
        ]


def _check_column_types(layout: TableLayout) -> None:
    """A column with no type could never get a value, and the stream could not go on."""
    if layout.suffix == ".parquet":
        from tidemill_core.formats.parquet.reader import list_untyped_columns

        if names := list_untyped_columns(layout):
            raise UsageError(
                f"The column {names[0]!r} has only None or empty lists in the stream's first rows, "
                "which fix the types of its output. Declare its type with schema=, types= or rows=."
            )
