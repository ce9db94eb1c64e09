"""Content-addressed uploads of the client's files to the store.

The store maps cache keys to blobs. A key is a hash of the files' `stat` results, so files that are
unchanged since an earlier run are not read.
"""

import hashlib
import os
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence

from tidemill.transfer.copier import ParallelCopier, ProgressCallback, split_into_batches
from tidemill_core.errors import UsageError
from tidemill_core.sizes import KB, MB
from tidemill_core.storage import store_layout as layout
from tidemill_core.storage.filesystem import FileChangedError, translate_os_errors
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.store_client import StoreClient
from tidemill_proto.job_pb2 import InputFile
from tidemill_proto.store_pb2 import Upload

SMALL_FILE_BYTES = 256 * KB
_TARGET_PACK_BYTES = 2 * MB
_MAX_PACK_BYTES = 4 * MB
# With coarse timestamps, a file newer than this could change and keep the same ctime.
MIN_FILE_AGE_SECONDS = 2


def _get_local_path(file: InputFile) -> str:
    return file.url.removeprefix("file://")


def _make_changed_error(file: InputFile) -> UsageError:
    return UsageError(
        f"{file.name} changed while it was uploaded. Retry when nothing is writing to it."
    )


class _Blob:
    """One large file, or a pack of small ones."""

    def __init__(self, files: list[InputFile]) -> None:
        self.files = files
        self.size = sum(file.size for file in files)
        self.key = self._compute_cache_key()
        self.name = ""

    def _compute_cache_key(self) -> str:
        max_ctime_ns = time.time_ns() - MIN_FILE_AGE_SECONDS * 10**9
        key_fields = []
        for file in self.files:
            try:
                # Unlike mtime, ctime cannot be reset.
                changed_at = os.stat(_get_local_path(file)).st_ctime_ns
            except OSError:
                raise _make_changed_error(file) from None
            if changed_at > max_ctime_ns:
                return ""
            # A fourth field, the content digest, is present only while the file is recent.
            version = "-".join(file.version.split("-")[:3])
            key_fields.append(f"{file.url}\0{file.size}\0{version}\0{changed_at}\0")
        return hashlib.sha256("".join(key_fields).encode()).hexdigest()[:32]

    def read(self) -> Iterator[bytes]:
        for file in self.files:
            with translate_os_errors(f"read {file.name}", UsageError):
                try:
                    yield from LOCAL.read_chunks(_get_local_path(file), file.size, file.version)
                except FileChangedError:
                    raise _make_changed_error(file) from None

    def compute_name(self, copier: ParallelCopier) -> list[bytes] | None:
        """Set `name` from the content hash. Return the content of a pack, or None for one file."""
        content = [b"".join(self.read())] if len(self.files) > 1 else None
        digest = hashlib.sha256()
        for chunk in content or self.read():
            copier.add_progress(0)
            digest.update(chunk)
        if content is None and LOCAL.find_changed_file(
            (_get_local_path(f), f.size, f.version) for f in self.files
        ):
            raise _make_changed_error(self.files[0])
        self.name = layout.make_blob_name(digest.hexdigest(), self.size)
        self.key = self.key or self.name[:32]
        return content


def _group_into_blobs(files: Iterable[InputFile]) -> Iterator[list[InputFile]]:
    """Yield the files of each blob: one large file, or a pack of small files.

    Pack boundaries depend on a hash of the file name, so adding or editing a file changes one pack.
    """
    pack: list[InputFile] = []
    pack_bytes = 0
    for file in files:
        if file.size > SMALL_FILE_BYTES:
            yield [file]
            continue
        pack.append(file)
        pack_bytes += file.size
        name_hash = zlib.crc32(os.path.basename(file.url).encode()) / 2**32
        if name_hash < max(file.size, KB) / _TARGET_PACK_BYTES or pack_bytes >= _MAX_PACK_BYTES:
            yield pack
            pack, pack_bytes = [], 0
    if pack:
        yield pack


def upload_files(
    store: StoreClient, files: Sequence[InputFile], progress: ProgressCallback | None
) -> list[InputFile]:
    blobs = [
        _Blob(group) for group in _group_into_blobs({(f.url, f.version): f for f in files}.values())
    ]
    cacheable_blobs = [blob for blob in blobs if blob.key]
    stored_names = store.find_uploads([Upload(key=blob.key) for blob in cacheable_blobs])
    for blob, name in zip(cacheable_blobs, stored_names, strict=True):
        blob.name = name
    if uncached_blobs := [blob for blob in blobs if not blob.name]:
        copier = ParallelCopier(sum(blob.size for blob in uncached_blobs), progress)
        copier.run_parallel(
            lambda batch: _upload_blobs(store, batch, copier),
            split_into_batches(uncached_blobs, lambda b: b.size),
        )
    urls_by_source = {}
    for blob in blobs:
        offset = 0
        for file in blob.files:
            urls_by_source[file.url, file.version] = layout.make_upload_url(
                blob.name, offset, file.url
            )
            offset += file.size
    return [
        InputFile(
            url=urls_by_source[f.url, f.version],
            name=f.name,
            size=f.size,
            is_job_output=f.is_job_output,
            partition_types=f.partition_types,
            change_token=f.change_token,
        )
        for f in files
    ]


def _upload_blobs(store: StoreClient, blobs: list[_Blob], copier: ParallelCopier) -> None:
    contents = [blob.compute_name(copier) for blob in blobs]
    stored_names = store.find_uploads([Upload(key=blob.key, blob=blob.name) for blob in blobs])
    missing = {}
    for blob, content, is_stored in zip(blobs, contents, stored_names, strict=True):
        if is_stored or blob.name in missing:
            copier.add_progress(blob.size)
        else:
            missing[blob.name] = blob, content

    def write_blobs() -> None:
        store.write_files(
            (f"{layout.BLOBS}/{name}", copier.track_chunks(content or blob.read()))
            for name, (blob, content) in missing.items()
        )

    if missing:
        store.call_with_retry(write_blobs)
