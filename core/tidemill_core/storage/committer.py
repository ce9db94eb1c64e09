"""The output committer, which locks a job's output and publishes it atomically.

Each commit step is idempotent, so an interrupted commit can resume from any point.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

from tidemill_core.errors import StorageError, UsageError
from tidemill_core.storage.filesystem import FileSystem, translate_os_errors
from tidemill_core.storage.manifest import SUCCESS
from tidemill_core.storage.output_lock import LOCK_FILE_NAME, acquire_lock
from tidemill_core.storage.output_replacer import OutputReplacer
from tidemill_core.storage.staging import StagedOutput, validate_name
from tidemill_core.storage.stream_committer import StreamCommitter
from tidemill_core.storage.table_committer import TableCommitter
from tidemill_core.storage.urls import STORE, is_url_within
from tidemill_proto.job_pb2 import InputFile, Output, StagedFile

# Prefix of the job id with which a client locks the local path of a download.
CLIENT_LOCK_PREFIX = "client-"


class OutputLockedError(UsageError):
    """The running job `job_id` has the lock on the output."""

    def __init__(self, message: str, job_id: str) -> None:
        super().__init__(message)
        self.job_id = job_id


def lock_output(
    output: Output,
    job_id: str,
    inputs: Sequence[InputFile] = (),
    store: FileSystem | None = None,
    *,
    durable: bool = False,
) -> None:
    """Lock `output` for `job_id`, or raise UsageError. Job ids must be unique across clusters.

    The lock is released when this process exits, unless `durable` is true. If the job changes an
    existing table, this sets `output.table`.
    """
    committer = OutputCommitter(output, job_id, store)
    with translate_os_errors(f"write the output {committer.display_path}", UsageError):
        committer.setup_job(inputs, durable)


@contextmanager
def create_staged_file(
    output: Output, job_id: str, staged_name: str, store: FileSystem | None = None
) -> Iterator[BinaryIO]:
    """Open a staged file for `commit_output`. An OSError raised by the block is not translated."""
    committer = OutputCommitter(output, job_id, store)
    action = f"write to the output {committer.display_path}"
    path = committer.get_staged_path(staged_name)
    with translate_os_errors(action):
        # Bypass the store's directory of incoming files, so that the partial file of a killed
        # attempt is deleted with the job's staging directory.
        filesystem, path = committer.filesystem.resolve_location(path)
    error_in_block = None
    try:
        with filesystem.create(path) as file:
            try:
                yield file
            except OSError as error:
                error_in_block = error
                raise
        # On an object store, deleting the staging directory does not block a stale attempt.
        if not filesystem.supports_directories and not committer.has_lock():
            filesystem.remove(path)
            raise StorageError(f"Cannot {action}: the job has ended.")
    except OSError as error:
        if error is error_in_block:
            raise
        with translate_os_errors(action):
            raise


def commit_output(
    output: Output, job_id: str, files: Sequence[StagedFile], store: FileSystem | None = None
) -> None:
    """Publish the staged `files` and delete all other staged files. Idempotent."""
    committer = OutputCommitter(output, job_id, store)
    with translate_os_errors(f"publish the output {committer.display_path}"):
        committer.commit_job(files)


def abort_output(output: Output, job_id: str, store: FileSystem | None = None) -> None:
    """Delete the staged files of `job_id` and release its lock, if any. Idempotent."""
    committer = OutputCommitter(output, job_id, store)
    with translate_os_errors(f"clean up beside the output {committer.display_path}"):
        committer.abort_job()


def make_input_overlap_error(output: str, file: InputFile) -> UsageError:
    return UsageError(
        f"The output {output} contains the input {file.name or file.url}, "
        "so it will not be overwritten. Choose another output."
    )


class OutputCommitter(StagedOutput):
    """Sets up, commits or aborts one job's output."""

    @property
    def _changes_table(self) -> bool:
        # A job whose output is downloaded writes a new directory. Its client changes the table.
        is_downloaded = self.output.client_path and self.output.url.startswith(STORE)
        return bool(self.output.table_mode) and not is_downloaded

    def setup_job(self, inputs: Sequence[InputFile], durable: bool) -> None:
        if self.has_lock():
            self.filesystem.make_directory(self.attempts_directory)
            return
        self.check_no_input_overlap(inputs)
        if not self.filesystem.stat(self.staging_directory):
            # Reject an existing output before creating any file.
            self._check_existing_output()
        lock = acquire_lock(self.filesystem, self.staging_directory, self.job_id, durable=durable)
        if lock.job_id != self.job_id and lock.job_id.startswith(CLIENT_LOCK_PREFIX):
            raise OutputLockedError(
                f"The output {self.display_path} is being written by another job, whose client "
                f"(process {lock.pid} on {lock.host}) has not downloaded it yet. Wait for that "
                "`tidemill run`, or in Python call result() on the job's handle, since wait() "
                "does not download the output.",
                lock.job_id,
            )
        if lock.job_id != self.job_id:
            raise OutputLockedError(
                f"The output {self.display_path} is being written by job {lock.job_id}"
                f"{' from ' + lock.host if lock.host else ''}. Wait for it or kill it. If its "
                f"cluster will not restart, remove "
                f"{self.filesystem.get_url(self.staging_directory)}",
                lock.job_id,
            )
        try:
            self._recover_commit()
            for entry in self.filesystem.list_directory(self.staging_directory):
                if not entry.name.startswith(LOCK_FILE_NAME):
                    self.filesystem.remove(entry.path)
            self._check_existing_output()
            self.filesystem.make_directory(self.attempts_directory)
        except UsageError:
            self.release_lock()
            raise

    def check_no_input_overlap(self, inputs: Sequence[InputFile]) -> None:
        # Without `overwrite` too, as the error for an existing output would advise that option.
        only_adds_files = self.output.table_mode and not self.output.overwrite
        if only_adds_files or not self.filesystem.stat(self.path):
            return
        for file in inputs:
            if is_url_within(file.url, self.output.url, self._store):
                raise make_input_overlap_error(self.display_path, file)

    def _check_existing_output(self) -> None:
        if not self._changes_table:
            OutputReplacer(self).check_replaceable()
            return
        table = TableCommitter(self)
        if (layout := table.find_layout()) is None:
            self.output.ClearField("table")
        else:
            self.output.table.CopyFrom(layout)
        self.output.has_earlier_commit = bool(self.output.commit_id) and table.is_published()

    def commit_job(self, staged: Sequence[StagedFile], *, may_be_retry: bool = True) -> None:
        """Publish `staged`. If `may_be_retry`, first check whether it is already published."""
        if self.output.is_stream:
            # Each of its batches has been committed.
            self.abort_job()
            return
        names = [validate_name(file.final_name, allow_nested=True) for file in staged]
        if len({SUCCESS, *names}) <= len(names):
            raise UsageError(f"Two files of the output {self.display_path} have the same name.")
        table, replacer = TableCommitter(self), OutputReplacer(self)
        if self._changes_table:
            is_published = table.is_published()
        else:
            is_published = may_be_retry and replacer.is_published(staged)
        if not is_published:
            if not self.has_lock():
                raise StorageError(
                    f"Cannot publish the output {self.display_path}: "
                    f"{self.filesystem.get_url(self.staging_directory)} "
                    "was removed while the job ran."
                )
            (table if self._changes_table else replacer).publish(staged)
        self.filesystem.sync_directory(self.parent_directory)
        if self.has_lock():
            if self._changes_table:
                table.recover()
            self.release_lock()
        self.empty_trash()

    def abort_job(self) -> None:
        if self.has_lock():
            self._recover_commit()
            self.release_lock()
        self.empty_trash()

    def _recover_commit(self) -> None:
        # The interrupted job may have had another mode than this one.
        OutputReplacer(self).recover()
        TableCommitter(self).recover()
        StreamCommitter(self).recover()
