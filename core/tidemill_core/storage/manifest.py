"""The manifest of an output directory: the job that wrote it, and the size of each file.

Version 1 is JSON in `_SUCCESS`. Polars rejects a directory that contains any non-empty file besides
the parts, so version 2 has an empty `_SUCCESS`, and stores the data in the names of empty files:

    _tidemill-manifest-2-CHECKSUM-INDEX-SEGMENT

The segments, joined in INDEX order, are unpadded URL-safe base64 of zlib-compressed JSON. CHECKSUM
is the CRC-32 of that text, and separates two manifests after one output was copied over another.
The names start with `_` and not with `.`, so that `cp out/* DESTINATION` copies them.
"""

import base64
import json
import posixpath
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tidemill_core.errors import UsageError
from tidemill_core.formats.partitions import strip_partition_directories
from tidemill_core.storage.filesystem import FileSystem

SUCCESS = "_SUCCESS"
_V1_HEADER = ("tidemill-output", 1)
_SEGMENT_PREFIX = "_tidemill-manifest-2-"
_SEGMENT_NAME = re.compile(rf"{re.escape(_SEGMENT_PREFIX)}([0-9a-f]{{8}})-([0-9]+)-([\w-]+)")
# Keeps file names within the 143 bytes that eCryptfs allows.
_SEGMENT_LENGTH = 104
# The groups are a stream's id and a batch's index.
STREAM_PART = re.compile(r"part-stream-([0-9a-f]{8})-([0-9]{10,})-")
_APPENDED_PART = re.compile(rf"part-[0-9]{{8}}T[0-9]{{12}}-|{STREAM_PART.pattern}")


def is_manifest_file(name: str) -> bool:
    """Whether `name`, relative to an output directory, stores part of a manifest."""
    return name == SUCCESS or _SEGMENT_NAME.fullmatch(name) is not None


def is_part_file(path: str) -> bool:
    return posixpath.basename(path).startswith("part-")


def is_appended_part(path: str) -> bool:
    """Whether `path` has the name of a file that a commit log lists once it is committed."""
    return _APPENDED_PART.match(posixpath.basename(path)) is not None


def is_stream_part(path: str) -> bool:
    return STREAM_PART.match(posixpath.basename(path)) is not None


def is_partition_part(name: str) -> bool:
    """Whether `name`, relative to an output directory, is in a `name=value` directory."""
    return "=" in name and "/" in name and not strip_partition_directories(posixpath.dirname(name))


def write_document(filesystem: FileSystem, directory: str, document: object) -> None:
    """Store the JSON `document` in the names of empty files."""
    text = json.dumps(document, sort_keys=True)
    encoded = base64.urlsafe_b64encode(zlib.compress(text.encode(), 9)).rstrip(b"=")
    prefix = f"{_SEGMENT_PREFIX}{zlib.crc32(encoded):08x}"
    for index, start in enumerate(range(0, len(encoded), _SEGMENT_LENGTH)):
        name = f"{prefix}-{index}-{encoded[start : start + _SEGMENT_LENGTH].decode()}"
        with filesystem.create(posixpath.join(directory, name)):
            pass


def decode_documents(names: Iterable[str]) -> list[Any]:
    """Return the complete documents among the file `names` of one directory."""
    segments_by_checksum: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for name in names:
        if match := _SEGMENT_NAME.fullmatch(name):
            segments_by_checksum[match[1]][int(match[2])] = match[3]
    documents = []
    for _, segments in sorted(segments_by_checksum.items()):
        encoded = "".join(segment for _, segment in sorted(segments.items()))
        with suppress(ValueError, zlib.error):
            compressed = base64.urlsafe_b64decode(encoded + "=" * (-len(encoded) % 4))
            documents.append(json.loads(zlib.decompress(compressed)))
    return documents


def decode_manifests(names: Iterable[str]) -> list[Manifest]:
    manifests = []
    for fields in decode_documents(names):
        with suppress(ValueError, KeyError, TypeError):
            job_id, sizes = fields["job"], dict(fields["files"])
            types, removed = dict(fields.get("types", {})), dict(fields.get("removed", {}))
            manifests.append(Manifest(job_id, sizes, types, removed))
    return manifests


@dataclass(frozen=True)
class Manifest:
    job_id: str
    sizes_by_name: dict[str, int]
    # The type name of each partition column.
    partition_types: dict[str, str] = field(default_factory=dict)
    # In a commit log: the earlier files that this job replaced.
    removed_sizes_by_name: dict[str, int] = field(default_factory=dict)

    @property
    def has_main_parts(self) -> bool:
        return any(
            ("/" not in name and not name.startswith("_")) or is_partition_part(name)
            for name in self.sizes_by_name
        )

    def find_unlisted_parts(self, names: Iterable[str]) -> list[str]:
        """Return the `names`, relative to the output directory, of part files not listed here."""
        return sorted(
            name
            for name in names
            if is_part_file(name) and name not in self.sizes_by_name and not is_appended_part(name)
        )

    def write(self, filesystem: FileSystem, directory: str) -> None:
        """Write the manifest. `_SUCCESS` is last, so an interrupted write leaves no manifest."""
        self.write_segments(filesystem, directory)
        with filesystem.create(posixpath.join(directory, SUCCESS)):
            pass

    def write_segments(self, filesystem: FileSystem, directory: str) -> None:
        optional = {"types": self.partition_types, "removed": self.removed_sizes_by_name}
        document = {"job": self.job_id, "files": self.sizes_by_name}
        write_document(filesystem, directory, document | {k: v for k, v in optional.items() if v})

    @staticmethod
    def read(filesystem: FileSystem, directory: str, *, strict: bool = False) -> Manifest | None:
        """Return the manifest, or None unless `directory` has `_SUCCESS` and a complete one.

        If `strict` is true, an incomplete set of segments raises UsageError.
        """
        content = filesystem.read_small_file(posixpath.join(directory, SUCCESS))
        if content is None:
            return None
        return _parse_v1(content) if content else _read_v2(filesystem, directory, strict)


def _parse_v1(content: bytes) -> Manifest | None:
    # Other engines write their own content to `_SUCCESS`.
    with suppress(ValueError, KeyError, TypeError):
        fields = json.loads(content)
        if (fields["format"], fields["version"]) == _V1_HEADER:
            return Manifest(fields["job"], dict(fields["files"]))
    return None


def _read_v2(filesystem: FileSystem, directory: str, strict: bool) -> Manifest | None:
    try:
        entries = filesystem.list_directory(directory)
    except FileNotFoundError:
        return None
    manifests = decode_manifests(entry.name for entry in entries)
    if strict and not manifests and any(_SEGMENT_NAME.fullmatch(e.name) for e in entries):
        raise UsageError(
            f"The job output {filesystem.get_url(directory).removeprefix('file://')} has an "
            "incomplete manifest, so part files may be missing too. Copy it again or rerun its "
            f"job. To read it without the manifest, remove its {SUCCESS}."
        )
    actual_sizes = {entry.name: entry.size for entry in entries}

    def count_mismatches(manifest: Manifest) -> int:
        sizes = manifest.sizes_by_name.items()
        changed_count = sum(
            actual_sizes.get(name) != size for name, size in sizes if "/" not in name
        )
        return changed_count + len(manifest.find_unlisted_parts(actual_sizes))

    # `cp -r` over an earlier output replaces its parts but leaves its segments.
    return min(manifests, key=count_mismatches, default=None)
