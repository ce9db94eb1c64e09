"""Uploads a job's local inputs to a remote cluster's store, and downloads its output."""

import functools
import hmac
import os
import posixpath
import secrets
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tidemill.connection import Connection
from tidemill.transfer.copier import ParallelCopier, ProgressCallback, translate_transfer_errors
from tidemill.transfer.uploads import upload_files
from tidemill_core.errors import StorageError, TidemillError, UsageError
from tidemill_core.retry import RetryPolicy, call_with_retry
from tidemill_core.storage import store_layout as layout
from tidemill_core.storage.commit_log import CommitLog
from tidemill_core.storage.committer import CLIENT_LOCK_PREFIX, OutputCommitter, OutputLockedError
from tidemill_core.storage.directories import is_visible
from tidemill_core.storage.filesystem import FileEntry, FileSystem, translate_os_errors
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.manifest import Manifest
from tidemill_core.storage.store_client import StoreClient
from tidemill_core.storage.store_filesystem import StoreFileSystem, open_short_circuit_store
from tidemill_core.storage.urls import is_within, parse_store_url, resolve_url, to_url
from tidemill_proto.credentials import write_private_file
from tidemill_proto.job_pb2 import InputFile, Output, StagedFile
from tidemill_proto.store_pb2 import StoreDescription


class TransferManager:
    def __init__(self, connection: Connection) -> None:
        self.store = StoreClient(connection.channel)
        self._committers_by_url: dict[str, OutputCommitter] = {}
        self._description: StoreDescription | None = None

    def upload_files(
        self, files: Sequence[InputFile], progress: ProgressCallback | None = None
    ) -> list[InputFile]:
        """Upload the local `files`. Return their store copies, in order and with the same names."""
        with translate_transfer_errors("upload the job's files"):
            return upload_files(self.store, files, progress)

    def reserve_output(
        self,
        path: str | os.PathLike[str],
        *,
        inputs: Sequence[InputFile] = (),
        overwrite: bool = False,
        single_file: bool = False,
        table_mode: str = "",
        commit_id: str = "",
    ) -> Output:
        """Lock the local `path`, and return an Output in the store for the job to write to."""
        _, client_path = resolve_url(to_url(path))
        with translate_os_errors(f"write the output {client_path}", UsageError):
            name_fields = [
                self._sign_path(client_path),
                "table" if table_mode else _get_output_fingerprint(client_path),
                secrets.token_hex(4),
            ]
        directory = f"{layout.OUTPUTS}/{'-'.join(name_fields)}"
        output = Output(
            url=self.store.get_url(f"{directory}/{posixpath.basename(client_path)}"),
            overwrite=overwrite,
            single_file=single_file,
            client_path=client_path,
            table_mode=table_mode,
            commit_id=commit_id,
        )
        if (locked := self._lock_output(output, inputs)).HasField("table"):
            output.table.CopyFrom(locked.table)
        output.has_earlier_commit = locked.has_earlier_commit
        return output

    def release_output(self, output: Output) -> None:
        if committer := self._committers_by_url.pop(output.url, None):
            with translate_os_errors(f"clean up beside {committer.display_path}"):
                committer.abort_job()

    def take_committer(self, output: Output) -> OutputCommitter:
        """Return the local committer of the reserved `output`. The caller must release its lock."""
        committer = self._committers_by_url.pop(output.url)
        committer.output.allows_existing_table = output.allows_existing_table
        return committer

    def close(self) -> None:
        for url in list(self._committers_by_url):
            self.release_output(Output(url=url))

    def find_stored_outputs(self, urls: Sequence[str]) -> list[str]:
        """Return the `urls`, each from `reserve_output`, that exist in the store."""
        if not urls:
            return []
        with translate_transfer_errors("list the unfetched outputs"):
            # One listing excludes every fetched output without a request for each.
            directories = {entry.path for entry in self.store.list_directory(layout.OUTPUTS)}
            return [
                url
                for url in urls
                if posixpath.dirname(path := parse_store_url(url)) in directories
                and self.store.stat(path)
            ]

    def fetch_output(
        self, output: Output, job_id: str, progress: ProgressCallback | None = None
    ) -> None:
        """Move a finished job's output from the store to `output.client_path`, atomically."""
        try:
            with translate_transfer_errors(f"fetch the output {output.client_path}"):
                self._download_output(output, job_id, progress)
        except (UsageError, StorageError) as error:
            raise StorageError(
                f"{error}\nThe job succeeded, and its output stays in the store until it is "
                f"fetched. Fix the error and run `tidemill watch {job_id}` again, or fetch it "
                f"elsewhere: tidemill fs get {output.url} DESTINATION"
            ) from error
        finally:
            self.release_output(output)

    def _download_output(
        self, output: Output, job_id: str, progress: ProgressCallback | None
    ) -> None:
        source, is_signed = parse_store_url(output.url), self._is_signed(output)
        store = (self._get_short_circuit_store() if is_signed else None) or self.store

        def lock_unless_downloaded() -> bool:
            """Return whether this process has the lock, or False if the output is downloaded."""
            if output.url in self._committers_by_url:
                return True
            if _is_downloaded(store, output, job_id):
                return False
            self._check_output_path(output)
            try:
                _check_not_replaced(output)
                self._lock_output(output, ())
            except UsageError as error:
                if isinstance(error, OutputLockedError) or not _is_downloaded(
                    store, output, job_id
                ):
                    raise
                return False
            return True

        # Wait while the `run` that submitted the job is downloading the same output.
        policy = RetryPolicy(
            retry_on=OutputLockedError,
            retry_if=lambda error: error.job_id.startswith(_get_lock_prefix(output)),
        )
        if not call_with_retry(lock_unless_downloaded, policy):
            if is_signed:
                # A client that was killed just after its commit leaves the store's copy.
                store.remove(posixpath.dirname(source))
            return
        if _is_downloaded(store, output, job_id):
            if is_signed:
                store.remove(posixpath.dirname(source))
            return
        _check_not_replaced(output)
        committer = self._committers_by_url[output.url]
        committer.manifest_job_id = job_id
        # The commit compares the table with the layout that the job's tasks wrote.
        committer.output.ClearField("table")
        if output.HasField("table"):
            committer.output.table.CopyFrom(output.table)
        entries_by_name, types = _list_output_files(store, output, source)
        staged = [
            StagedFile(
                staged_name=str(index), final_name=name, size=entry.size, partition_types=types
            )
            for index, (name, entry) in enumerate(entries_by_name.items())
        ]
        copier = ParallelCopier(sum(file.size for file in staged), progress)

        entries_by_target = {
            committer.get_staged_path(file.staged_name): entries_by_name[file.final_name]
            for file in staged
        }
        # A link takes less time than handing it to a thread.
        copier.run_parallel(
            lambda target: _download_file(store, entries_by_target[target], target, copier),
            [
                target
                for target, entry in entries_by_target.items()
                if not _link_file(store, entry, target, copier)
            ],
        )
        committer.commit_job(staged, may_be_retry=False)
        if is_signed:
            store.remove(posixpath.dirname(source))

    def _get_short_circuit_store(self) -> StoreFileSystem | None:
        # A coordinator that has restarted has a new probe, so refresh a description that fails.
        if self._description and (store := open_short_circuit_store(self._description)):
            return store
        self._description = self.store.get_description()
        return open_short_circuit_store(self._description)

    def _lock_output(self, output: Output, inputs: Sequence[InputFile]) -> Output:
        """Lock the local path, and return the Output for it."""
        local_output = Output()
        local_output.CopyFrom(output)
        local_output.url = LOCAL.get_url(output.client_path)
        committer = OutputCommitter(local_output, _get_lock_prefix(output) + secrets.token_hex(2))
        with translate_os_errors(f"write the output {output.client_path}", UsageError):
            committer.setup_job(inputs, durable=False)
        self._committers_by_url[output.url] = committer
        return local_output

    def _check_output_path(self, output: Output) -> None:
        """Raise UsageError unless it is safe to download to `output.client_path`.

        Any user with the token can set that path. One that this account did not sign must be a new,
        visible directory below the working directory.
        """
        if self._is_signed(output):
            return
        path, working_directory = os.path.realpath(output.client_path), os.getcwd()
        is_visible_path = is_within(path, working_directory) and all(
            map(is_visible, Path(path).relative_to(working_directory).parts)
        )
        if not is_visible_path or os.path.lexists(path) or output.single_file:
            raise UsageError(
                f"The output {output.client_path} was requested by another account or machine."
            )

    def _is_signed(self, output: Output) -> bool:
        return _get_directory_name(output).startswith(self._sign_path(output.client_path))

    def _sign_path(self, client_path: str) -> str:
        return hmac.new(self._account_key, os.fsencode(client_path), "sha256").hexdigest()[:16]

    @functools.cached_property
    def _account_key(self) -> bytes:
        state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        path = Path(state_home, "tidemill", "output-key")
        key = secrets.token_hex(16)
        # If the state directory is not writable, the key is valid only in this process.
        with suppress(OSError):
            if not path.exists():
                write_private_file(path, key)
            return path.read_bytes()
        return key.encode()


def _get_output_fingerprint(path: str) -> str:
    """Return a fingerprint of the output at `path`, which changes when it is replaced."""
    entry = LOCAL.stat(path)
    if entry is None:
        return "none"
    manifest = Manifest.read(LOCAL, path)
    identity: object = (
        manifest and manifest.job_id if entry.is_directory else (entry.size, entry.modified_at)
    )
    if commits := CommitLog(LOCAL, path).read_commits():
        identity = (identity, [commit.job_id for commit in commits])
    return f"{zlib.crc32(repr(identity).encode()):08x}"


def _is_replaced(output: Output) -> bool:
    """Whether something was written to `output.client_path` after the job was submitted."""
    return _get_output_fingerprint(output.client_path) not in (
        "none",
        *_get_directory_name(output).split("-")[1:2],
    )


def _check_not_replaced(output: Output) -> None:
    """Raise UsageError if the path was written after submission, even with `overwrite`."""
    if not output.table_mode and _is_replaced(output):
        raise UsageError(
            f"{output.client_path} was written after this job was submitted, so it will not be "
            "replaced. Move it to download this job's output to that path."
        )


def _is_downloaded(store: FileSystem, output: Output, job_id: str) -> bool:
    if output.table_mode:
        if CommitLog(LOCAL, output.client_path).has_commit(output.commit_id or job_id):
            return True
    elif (manifest := Manifest.read(LOCAL, output.client_path)) and manifest.job_id == job_id:
        return True
    if store.stat(parse_store_url(output.url)):
        return False
    # The file that was there at submission is not this job's output.
    if output.single_file and _is_replaced(output):
        return True
    raise TidemillError(
        f"The output {output.client_path} is no longer in the store: it was fetched or removed "
        "earlier. Run the job again."
    )


def _list_output_files(
    store: FileSystem, output: Output, source: str
) -> tuple[dict[str, FileEntry], dict[str, str]]:
    """Return the files by their final names, and the types of the partition columns."""
    prefix = OutputCommitter(output, "any", store).get_sidecar_prefix()
    sidecars = {
        "_" + entry.name.removeprefix(prefix): entry
        for entry in store.list_directory(posixpath.dirname(source))
        if entry.name.startswith(prefix)
    }
    if output.single_file:
        entry = store.stat(source)
        if entry is None:
            raise StorageError(f"{output.url} was removed from the store.")
        return sidecars | {"file": entry}, {}
    manifest = Manifest.read(store, source)
    if manifest is None:
        raise StorageError(f"{output.url} has no manifest that this release can read.")
    return sidecars | {
        name: FileEntry(f"{source}/{name}", size=size)
        for name, size in manifest.sizes_by_name.items()
    }, manifest.partition_types


def _link_file(store: FileSystem, entry: FileEntry, target: str, copier: ParallelCopier) -> bool:
    """Hard-link `entry` to `target` if they are on one file system, and return whether it was."""
    if isinstance(store, StoreFileSystem):
        with suppress(OSError):
            os.link(store.get_backing_path(entry.path), target)
            os.chmod(target, os.stat(posixpath.dirname(target)).st_mode & 0o666)
            copier.add_progress(entry.size)
            return True
    return False


def _download_file(
    store: FileSystem, entry: FileEntry, target: str, copier: ParallelCopier
) -> None:
    with LOCAL.create(target) as file:
        file.writelines(copier.track_chunks(store.read_chunks(entry.path, entry.size, "")))


def _get_directory_name(output: Output) -> str:
    return posixpath.basename(posixpath.dirname(parse_store_url(output.url)))


def _get_lock_prefix(output: Output) -> str:
    return f"{CLIENT_LOCK_PREFIX}{_get_directory_name(output)[-8:]}-"
