"""The layout of the store's reserved directory, /.tidemill. All other paths belong to users.

A blob is content-addressed. It is one uploaded file, or a pack of concatenated small files.
"""

import re
import zlib
from typing import NamedTuple

from tidemill_core.errors import UsageError

LAYOUT_VERSION = 1
RESERVED = "/.tidemill"
MARKER = f"{RESERVED}/store.json"
PROBE = f"{RESERVED}/probe"
# Followed by the id that a PostgreSQL journal has for its store.
STORE_ID_PREFIX = f"{RESERVED}/id-"
INCOMING = f"{RESERVED}/incoming"
BLOBS = f"{RESERVED}/blobs"
KEYS = f"{RESERVED}/keys"
# Outputs that clients have not downloaded yet, one per subdirectory.
OUTPUTS = f"{RESERVED}/outputs"
# The memos of incremental jobs, one set per subdirectory.
MEMOS = f"{RESERVED}/memos"
MEMO_PATH = re.compile(rf"{re.escape(MEMOS)}/[0-9a-f]+/[0-9a-f]+")

RETENTION_DAYS = 7
BLOB_NAME = re.compile(r"[0-9a-f]{32}-(\d{1,19})")
_UPLOAD_URL = re.compile(rf"store:({re.escape(BLOBS[1:])}/{BLOB_NAME.pattern})/(\d+)-[0-9a-f]+")


class UploadedFile(NamedTuple):
    blob_path: str
    blob_size: int
    offset: int


def check_not_reserved(path: str) -> None:
    """Raise UsageError unless users may write or remove the normalized `path`."""
    is_reserved = f"{path.lower()}/".startswith(f"{RESERVED}/")
    if path == "/" or (is_reserved and not path.startswith(f"{OUTPUTS}/")):
        raise UsageError(f"store:{path[1:]} is reserved by Tidemill. Use another path.")


def make_blob_name(sha256: str, size: int) -> str:
    return f"{sha256[:32]}-{size}"


def make_upload_url(blob: str, offset: int, source_url: str) -> str:
    """Return an upload's URL. The hash of `source_url` distinguishes files with equal content."""
    return f"store:{BLOBS[1:]}/{blob}/{offset}-{zlib.crc32(source_url.encode()):x}"


def parse_upload_url(url: str) -> UploadedFile | None:
    match = _UPLOAD_URL.fullmatch(url)
    return match and UploadedFile(f"/{match[1]}", int(match[2]), int(match[3]))
