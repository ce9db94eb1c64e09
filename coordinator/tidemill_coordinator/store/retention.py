"""Garbage collection of uploads and abandoned staging directories in the store.

A key is a small file that contains a blob name. Its modification time is the blob's last use. A
blob is deleted when no key refers to it.
"""

import posixpath
import re
import threading
import time
from collections.abc import Iterable

from tidemill_core.errors import UsageError
from tidemill_core.storage import store_layout as layout
from tidemill_core.storage.filesystem import FileEntry, FileSystem
from tidemill_core.storage.staging import is_staging_name
from tidemill_core.storage.urls import STORE, parse_store_url
from tidemill_proto.store_pb2 import Upload

_DAY_SECONDS = 24 * 3600
RETENTION_SECONDS = layout.RETENTION_DAYS * _DAY_SECONDS
# A key is rewritten on use only when it is this old, which keeps repeated runs from writing.
_REFRESH_SECONDS = 3600
_KEY = re.compile(r"[0-9a-f]{32}")


class RetentionManager:
    def __init__(self, filesystem: FileSystem) -> None:
        self._filesystem = filesystem
        # Prevents `remove_expired` from deleting a blob that `find_uploads` is returning.
        self._lock = threading.Lock()

    def find_uploads(self, uploads: Iterable[Upload]) -> list[Upload]:
        with self._lock:
            return [Upload(key=upload.key, blob=self._find_blob(upload)) for upload in uploads]

    def _find_blob(self, upload: Upload) -> str:
        if not _KEY.fullmatch(upload.key) or (
            upload.blob and not layout.BLOB_NAME.fullmatch(upload.blob)
        ):
            raise UsageError(f"Invalid upload key {upload.key!r} or blob name {upload.blob!r}.")
        key_path = f"{layout.KEYS}/{upload.key}"
        key = self._filesystem.stat(key_path)
        recorded_blob = self._read_blob_name(key) if key else ""
        blob = upload.blob or recorded_blob
        if not blob:
            return ""
        if not key or blob != recorded_blob or time.time() - key.modified_at > _REFRESH_SECONDS:
            with self._filesystem.create(key_path) as file:
                file.write(blob.encode())
        return blob if self._filesystem.stat(f"{layout.BLOBS}/{blob}") else ""

    def _read_blob_name(self, key: FileEntry) -> str:
        text = (self._filesystem.read_small_file(key.path) or b"").decode(errors="replace")
        return text if layout.BLOB_NAME.fullmatch(text) else ""

    def remove_expired(self, urls_in_use: Iterable[str]) -> None:
        now = time.time()
        retained_paths = set()
        for url in urls_in_use:
            if upload := layout.parse_upload_url(url):
                retained_paths.add(upload.blob_path)
            elif url.startswith(STORE):
                retained_paths.add(posixpath.dirname(parse_store_url(url)))
        with self._lock:
            for key in self._filesystem.list_directory(layout.KEYS):
                if now - key.modified_at > RETENTION_SECONDS:
                    self._filesystem.remove(key.path)
                else:
                    retained_paths.add(f"{layout.BLOBS}/{self._read_blob_name(key)}")
            for blob in self._filesystem.list_directory(layout.BLOBS):
                if blob.path not in retained_paths:
                    self._filesystem.remove(blob.path)
        for directory in self._filesystem.list_directory(layout.OUTPUTS):
            if directory.path in retained_paths or self._contains_committed_output(directory):
                continue
            if now - self._get_last_modified(directory) > RETENTION_SECONDS:
                self._filesystem.remove(directory.path)
        for partial_file in self._filesystem.list_directory(layout.INCOMING):
            if now - partial_file.modified_at > _DAY_SECONDS:
                self._filesystem.remove(partial_file.path)

    def _contains_committed_output(self, directory: FileEntry) -> bool:
        """An unfetched output is the only copy of a job's result, so it never expires."""
        try:
            entries = self._filesystem.list_directory(directory.path)
        except FileNotFoundError:
            return False
        return not all(is_staging_name(entry.name) for entry in entries)

    def _get_last_modified(self, directory: FileEntry) -> float:
        try:
            # S3 directories have no modification time.
            files = list(self._filesystem.walk(directory.path))
        except FileNotFoundError:
            return time.time()
        return max(entry.modified_at for entry in [directory, *files])
