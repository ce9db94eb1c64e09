"""The offsets of a DirectorySource: a record of every file that was read and still exists.

They are a version byte, and Zstandard-compressed lines of JSON: a file's key, which is
"DIRECTORY INDEX:RELATIVE PATH", and the fields of its FileRecord. Version 1 had no `version` field,
and an empty `checksum` and `file_id` unless the file was local.
"""

import json
from collections.abc import Iterable
from compression import zstd
from typing import NamedTuple

from tidemill_core.errors import UsageError

_OFFSETS_VERSION = b"\x02"
_READABLE_VERSIONS = (b"\x01", _OFFSETS_VERSION)


class FileRecord(NamedTuple):
    size: int
    # Of the first and last bytes, so it does not change if the file is touched or copied.
    checksum: str
    # See VersionInfo.
    file_id: str
    version: str = ""

    def has_same_content(self, current: FileRecord) -> bool:
        """Whether `current`, which was later found at the same path, has this file's content."""
        if not self.checksum:
            return self.size == current.size
        if not self.file_id:
            return self.version == current.version
        return (self.size, self.checksum) == (current.size, current.checksum)


def encode_line(key: str, record: FileRecord) -> bytes:
    return json.dumps([key, *record]).encode()


def decode_record(line: bytes) -> FileRecord:
    return FileRecord(*json.loads(line)[1:])


def encode_offsets(lines: Iterable[bytes]) -> bytes:
    return _OFFSETS_VERSION + zstd.compress(b"\n".join(lines), 1)


def decode_offsets(offsets: bytes) -> dict[str, bytes]:
    """Return each file's line by its key. Lines stay encoded, since every batch writes them all."""
    if offsets[:1] not in _READABLE_VERSIONS:
        raise UsageError("The stream's checkpoint needs a later release of Tidemill.")
    return {json.loads(line)[0]: line for line in zstd.decompress(offsets[1:]).splitlines()}
