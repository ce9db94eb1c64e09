"""Streams a directory as a ZIP archive, with one chunk of one file in memory at a time."""

import time
import zipfile
from collections.abc import Iterator

from tidemill_core.formats.compression import get_codec_for_file
from tidemill_core.storage.filesystem import FileEntry, FileSystem
from tidemill_core.storage.staging import is_staging_name

_MIN_ZIP_TIME = (1980, 1, 1, 0, 0, 0)
_MAX_ZIP_TIME = (2107, 12, 31, 23, 59, 58)


class _ChunkBuffer:
    """A stream with no `seek`, so that `zipfile` writes each checksum after its data."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._chunks.append(data)
        return len(data)

    def drain_chunks(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass


def stream_directory(filesystem: FileSystem, directory: str, root_name: str) -> Iterator[bytes]:
    """List `directory` now, and return the chunks of an archive that has it as `root_name`.

    If a listed file changes, the iterator raises before the archive's index, so that a mix of two
    outputs is never a valid archive.
    """
    files = sorted(filesystem.walk(directory, lambda name: not is_staging_name(name)))
    versions = list(map(filesystem.get_size_and_version, files))

    def generate_chunks() -> Iterator[bytes]:
        buffer = _ChunkBuffer()
        with zipfile.ZipFile(buffer, "w") as archive:
            for file, (size, version) in zip(files, versions, strict=True):
                name = root_name + file.path.removeprefix(directory.rstrip("/"))
                with archive.open(_make_member_info(name, file, size), "w") as member:
                    for chunk in filesystem.read_chunks(file.path, size, version):
                        member.write(chunk)
                        yield buffer.drain_chunks()
        yield buffer.drain_chunks()

    return generate_chunks()


def _make_member_info(name: str, file: FileEntry, size: int) -> zipfile.ZipInfo:
    # Windows would take a backslash for a separator, so that `..\x` would leave the directory.
    name = name.replace("\\", "%5C").encode(errors="replace").decode()
    modified_at = min(max(time.localtime(file.modified_at)[:6], _MIN_ZIP_TIME), _MAX_ZIP_TIME)
    info = zipfile.ZipInfo(name, modified_at)
    # `zipfile` selects ZIP64 from this size.
    info.file_size = size
    info.external_attr = 0o100644 << 16
    # Level 0 instead of ZIP_STORED, whose end a streaming reader cannot find without its size.
    info.compress_type = zipfile.ZIP_DEFLATED
    info.compress_level = 0 if get_codec_for_file(name) or name.endswith(".parquet") else 1
    return info
