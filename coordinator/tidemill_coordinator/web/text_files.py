"""Reads store files as text, with size limits. All functions do blocking I/O."""

import codecs
from collections.abc import Iterator
from functools import partial

from tidemill_coordinator.store import Store
from tidemill_coordinator.web.serializers import Json
from tidemill_coordinator.web.store_paths import list_matches, make_not_found_error
from tidemill_core.errors import UsageError
from tidemill_core.formats.compression import CorruptDataError, get_codec_for_file
from tidemill_core.formats.preview import HEAD_BYTES, detect_row_format
from tidemill_core.formats.text.encoding import make_decode_error
from tidemill_core.formats.text.format import Text
from tidemill_core.runtime.task_context import escape_surrogates
from tidemill_core.sizes import KB, MB, format_size
from tidemill_core.storage import open_input
from tidemill_proto.job_pb2 import InputFile

PREVIEW_BYTES = 64 * KB
MAX_TEXT_BYTES = 32 * MB
_CHUNK_BYTES = 256 * KB


def read_text(store: Store, path: str, options: Text) -> str:
    """Return the concatenated text of the input files that `path` selects, as in a job."""
    if not list_matches(store, path):
        raise make_not_found_error(path)
    texts: list[str] = []
    remaining_bytes = MAX_TEXT_BYTES
    for file in store.list_inputs(store.filesystem.get_url(path)):
        content = read_prefix(store, file, remaining_bytes)
        if format_name := detect_row_format(bytes(content[:HEAD_BYTES])):
            raise UsageError(
                f"{file.name} is in {format_name} format, not text. The Files page shows its rows."
            )
        remaining_bytes -= len(content)
        if remaining_bytes < 0:
            raise UsageError(
                f"{path} is over {format_size(MAX_TEXT_BYTES)}, the limit for reading as text. "
                "Download it instead."
            )
        try:
            text = content.decode(options.encoding, options.errors).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            raise make_decode_error(file.name, options.encoding, error, error.start) from None
        if text:
            # Keeps the last line of one file separate from the first line of the next.
            texts += ["\n", text] if texts and not texts[-1].endswith("\n") else [text]
    # JSON in UTF-8 cannot contain the lone surrogates of errors="surrogateescape".
    return escape_surrogates("".join(texts))


def detect_file_format(store: Store, file: InputFile) -> str | None:
    """Return the name of the binary row format of `file`, or None."""
    with open_input(file, store.filesystem) as stream:
        return detect_row_format(stream.read(HEAD_BYTES))


def read_preview(store: Store, file: InputFile) -> Json:
    content = read_prefix(store, file, PREVIEW_BYTES)
    is_truncated, prefix = len(content) > PREVIEW_BYTES, content[:PREVIEW_BYTES]
    is_utf16 = prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoder = codecs.getincrementaldecoder("utf-16" if is_utf16 else "utf-8-sig")("replace")
    text = decoder.decode(prefix, final=not is_truncated)
    is_binary = "\0" in text
    return {"text": "" if is_binary else text, "is_binary": is_binary, "is_cut": is_truncated}


def read_prefix(store: Store, file: InputFile, limit: int) -> bytearray:
    """Return the decompressed content of `file`, stopping at the first chunk beyond `limit`."""
    content = bytearray()
    codec = get_codec_for_file(file.name)
    with open_input(file, store.filesystem) as stream:
        chunks: Iterator[bytes] = iter(partial(stream.read, _CHUNK_BYTES), b"")
        try:
            for chunk in codec.decompress(stream.read, _CHUNK_BYTES) if codec else chunks:
                content += chunk
                if len(content) > limit:
                    break
        except CorruptDataError as error:
            raise UsageError(f"Cannot decompress {file.name}: {error}.") from None
    return content
