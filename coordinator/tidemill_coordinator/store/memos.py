"""The memo sets of incremental jobs: their manifests, garbage collection and size limit.

A memo set is a directory with a manifest and one memo per task. Tasks read and write the memos, and
treat a missing one as a cache miss, so any file here may be removed at any time.
"""

import hashlib
import logging
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from tidemill_coordinator.planning.stable_splits import build_manifest
from tidemill_core.errors import TidemillError, UsageError
from tidemill_core.sizes import GB, parse_size
from tidemill_core.storage import store_layout as layout
from tidemill_core.storage.change_tokens import add_change_tokens
from tidemill_core.storage.filesystem import FileEntry, FileSystem
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.memo_files import CorruptMemoError, open_memo, write_memo
from tidemill_proto.job_pb2 import Incremental, InputFile
from tidemill_proto.journal_pb2 import JobDefinition
from tidemill_proto.memo_pb2 import MemoManifest
from tidemill_proto.store_pb2 import MemoSet, MemoSets

DEFAULT_MAX_BYTES = 10 * GB
LIMIT_VARIABLE = "TIDEMILL_MEMO_LIMIT"
_MANIFEST_NAME = "manifest"
_SET_ID_LENGTH = 12
_SET_ID = re.compile(f"[0-9a-f]{{{_SET_ID_LENGTH}}}")

log = logging.getLogger(__name__)


def read_memo_limit() -> int:
    try:
        return min(parse_size(os.environ.get(LIMIT_VARIABLE) or DEFAULT_MAX_BYTES), 2**63)
    except UsageError as error:
        raise UsageError(f"{LIMIT_VARIABLE}: {error}") from None


class MemoStore:
    """Every method blocks, so call them in threads."""

    def __init__(self, store: FileSystem, max_bytes: int, is_embedded: bool) -> None:
        self._store = store
        self._max_bytes = max_bytes
        self._filesystem, self._root = store, layout.MEMOS
        if is_embedded:
            # The store of an embedded cluster is removed when its client exits.
            cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
            self._filesystem, self._root = LOCAL, os.path.abspath(f"{cache_home}/tidemill/memos")

    def prepare_job(self, incremental: Incremental, files: Iterable[InputFile]) -> MemoManifest:
        """Complete `incremental` and `files`, and return the manifest of the previous run."""
        if self._filesystem is LOCAL:
            self._make_root_private()
        add_change_tokens(files, self._store)
        directory = self._get_directory(incremental)
        incremental.directory_url = self._filesystem.get_url(directory)
        incremental.max_bytes = self._max_bytes
        return self._read_manifest(directory)

    def _make_root_private(self) -> None:
        # If it cannot be created, each task reports that it could not save its memo.
        with suppress(OSError):
            LOCAL.make_directory(self._root, private=True)
            # Memos contain the job's data, and pickles that its tasks load.
            if os.stat(self._root).st_uid != os.geteuid():
                raise UsageError(
                    f"{self._root} belongs to another user, so an incremental job cannot keep its "
                    "data there. Set XDG_CACHE_HOME to a directory that you own."
                )
            os.chmod(self._root, 0o700)

    def begin_run(self, definition: JobDefinition) -> None:
        """Record the splits of `definition`, and remove the memos of all other splits."""
        directory = self._get_directory(definition.spec.payload.incremental)
        inputs = (entry for stage in definition.stages for entry in stage.inputs)
        names = {_MANIFEST_NAME, *(split.memo_name for entry in inputs for split in entry.splits)}
        with _log_storage_errors():
            self._filesystem.make_directory(directory, private=True)
            url = self._filesystem.get_url(f"{directory}/{_MANIFEST_NAME}")
            write_memo(url, build_manifest(definition).SerializeToString(), store=self._store)
            for entry in self._filesystem.list_directory(directory, lambda name: name not in names):
                self._filesystem.remove(entry.path)

    def enforce_limit(self) -> None:
        """Evict the least recently used sets, and then the newest memos of the last one."""
        with _log_storage_errors():
            sets = self._list_files_by_set()
            excess = sum(file.size for files in sets.values() for file in files) - self._max_bytes
            while excess > 0 and len(sets) > 1:
                directory, files = sets.popitem()
                self._filesystem.remove(directory)
                excess -= sum(file.size for file in files)
            files = [file for files in sets.values() for file in files]
            for file in sorted(files, key=lambda f: (f.name == _MANIFEST_NAME, -f.modified_at)):
                if excess > 0:
                    self._filesystem.remove(file.path)
                    excess -= file.size

    def list_sets(self) -> MemoSets:
        response = MemoSets(max_bytes=self._max_bytes)
        for directory, files in self._list_files_by_set().items():
            manifest = self._read_manifest(directory)
            response.sets.add(
                id=posixpath.basename(directory),
                name=manifest.name,
                job_name=manifest.job_name,
                memo_count=sum(file.name != _MANIFEST_NAME for file in files),
                size=sum(file.size for file in files),
                used_at=_get_last_use(files),
            )
        return response

    def remove_set(self, memo_set: MemoSet) -> None:
        if not _SET_ID.fullmatch(memo_set.id):
            raise UsageError(f"{memo_set.id[:64]!r} is not the id of a memo set.")
        self._filesystem.remove(f"{self._root}/{memo_set.id}")

    def _get_directory(self, incremental: Incremental) -> str:
        digest = hashlib.sha256(incremental.name.encode()).hexdigest()
        return f"{self._root}/{digest[:_SET_ID_LENGTH]}"

    def _read_manifest(self, directory: str) -> MemoManifest:
        url = self._filesystem.get_url(f"{directory}/{_MANIFEST_NAME}")
        try:
            with open_memo(url, self._store) as reader:
                return MemoManifest.FromString(reader.header)
        except OSError, TidemillError, CorruptMemoError:
            return MemoManifest()

    def _list_files_by_set(self) -> dict[str, list[FileEntry]]:
        """Return the files in the directory of each set, most recently used first."""
        files_by_set: dict[str, list[FileEntry]] = defaultdict(list)
        with suppress(FileNotFoundError):
            for entry in self._filesystem.list_directory(self._root, _is_set_id):
                # Another embedded cluster may be removing it.
                with suppress(FileNotFoundError, NotADirectoryError):
                    for file in self._filesystem.list_directory(entry.path):
                        files_by_set[entry.path].append(file)
        return dict(sorted(files_by_set.items(), key=lambda item: -_get_last_use(item[1])))


def _is_set_id(name: str) -> bool:
    return bool(_SET_ID.fullmatch(name))


def _get_last_use(files: Iterable[FileEntry]) -> float:
    # Every run rewrites the manifest.
    return max(file.modified_at for file in files)


@contextmanager
def _log_storage_errors() -> Iterator[None]:
    """A job's result does not depend on its memos, so their errors must not fail it."""
    try:
        yield
    except (OSError, TidemillError) as error:
        log.warning("Cannot update the memos of an incremental job: %s", error)
