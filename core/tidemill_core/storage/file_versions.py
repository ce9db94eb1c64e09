"""What each kind of storage's `version` of a file says about its identity and its content.

These are functions and not FileSystem methods, because a client of the store has neither the
libraries nor the credentials for its backing file system.
"""

from collections.abc import Callable
from typing import NamedTuple

# Replaces the modification time in the version of an HDFS file that a writer has not closed.
UNDER_CONSTRUCTION = "-open"


class VersionInfo(NamedTuple):
    # Unchanged by a rename, and different for a copy. Empty if the storage has no such id.
    file_id: str = ""
    # Of the first and last bytes. Empty if `version` has none.
    checksum: str = ""
    is_open_for_writing: bool = False


def _parse_local_version(size: int, version: str) -> VersionInfo:
    # Inode numbers are reused, so the id also has the size, the mtime and the checksum.
    return VersionInfo(f"{size:x}-{version}", checksum=version.split("-")[2])


def _parse_hdfs_version(size: int, version: str) -> VersionInfo:
    # A NameNode never reuses a file id. It is 0 if a gateway does not report it.
    file_id = version.partition("-")[0].lstrip("0")
    return VersionInfo(file_id, is_open_for_writing=version.endswith(UNDER_CONSTRUCTION))


def _parse_s3_version(size: int, version: str) -> VersionInfo:
    # An ETag is neither: with multipart uploads or SSE-KMS, equal content has different ETags.
    return VersionInfo()


_PARSERS_BY_SCHEME: dict[str, Callable[[int, str], VersionInfo]] = {
    "file": _parse_local_version,
    "hdfs": _parse_hdfs_version,
    "s3": _parse_s3_version,
}


def parse_version(backing_url: str, size: int, version: str) -> VersionInfo:
    """Parse a result of `get_size_and_version`. `backing_url` is from `get_backing_url`."""
    return _PARSERS_BY_SCHEME[backing_url.partition(":")[0]](size, version)
